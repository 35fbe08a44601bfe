// The state of one encoding, shared by the files that write. Writing never changes what the graph means.
#ifndef OX_IO_WRITER_H
#define OX_IO_WRITER_H

#include "io/wire.h"
#include "trace/live.h"
#include "trace/tie.h"

// A run of `pieces`. Size 0 means not made yet.
typedef struct {
    uint32_t offset, size;
} ox_span;

// Further marks, after those of live.h.
enum {
    OX_SIZES_OMITTED = 4, // the constant ones, because onnx's inference would contradict them
    OX_NAME_CLASHES = 8   // a node whose generated names may be ones that the user chose
};

enum { OX_USUAL_NODE_SIZE = 128 }; // with its value_info

typedef struct {
    ox_graph *g;
    const ox_encode_options *options;
    ox_encoding *out;
    const ox_ties *ties;
    ox_text pieces; // names, and the encodings that are made once; followed by OX_WIRE_SLACK spare bytes
    uint8_t *value_marks, *node_marks;
    ox_span *value_names, *node_names;
    ox_span *types; // by 2 * id + omits_sizes
    ox_span *attrs; // by the id of the set
    int ir_version; // that the content written so far needs
} ox_writer;

static inline ox_bytes ox_writer_piece(const ox_writer *w, ox_span span) {
    return (ox_bytes){w->pieces.data + span.offset, span.size};
}

// The span from `start` to the end of the pieces.
static inline ox_span ox_writer_end_piece(ox_writer *w, size_t start) {
    if (w->pieces.size > OX_LARGEST_MODEL)
        ox_fail(&w->g->error, OX_E_TRACE, "the model is past 2 GiB even without its weights");
    bool is_whole = ox_text_reserve(&w->pieces, OX_WIRE_SLACK) && !w->g->error.status;
    return is_whole ? (ox_span){(uint32_t)start, (uint32_t)(w->pieces.size - start)} : (ox_span){0};
}

static inline void ox_writer_needs_ir(ox_writer *w, int version) {
    if (version > w->ir_version)
        w->ir_version = version;
}

// Marks what is live, and the values whose sizes are omitted.
void ox_writer_mark(ox_writer *w);
// Names all that is live.
void ox_writer_name(ox_writer *w);

// The TypeProto, encoded on first use; empty if too little is known.
ox_span ox_writer_encode_type(ox_writer *w, const ox_type *type, bool omits_sizes);
static inline ox_span ox_writer_type(ox_writer *w, const ox_type *type, bool omits_sizes) {
    ox_span *span = &w->types[2 * (size_t)ox_key_id(type) + omits_sizes];
    if (!span->size)
        *span = ox_writer_encode_type(w, type, omits_sizes);
    return *span;
}

void ox_write_tensor(ox_writer *w, uint32_t field, ox_id value, ox_bytes name);
void ox_write_graph(ox_writer *w, uint32_t field, ox_id body, ox_bytes name);
void ox_write_nodes(ox_writer *w, uint32_t field, ox_id body);
void ox_write_functions(ox_writer *w);
void ox_write_opsets(ox_writer *w, uint32_t field);

// The attribute fields of a node, if they hold no tensor or graph; those go through ox_write_attrs.
bool ox_writer_encode_attrs(ox_writer *w, const ox_attr *attrs, ox_span *span);
void ox_write_attrs(ox_writer *w, const ox_attr *attrs);

#endif
