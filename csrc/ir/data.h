// The data of constants and weights, as a file holds it: row-major, little-endian, narrow types packed.
// Strings are a uint32 size and the bytes, one after the other. Small data lives in the graph; large data
// stays with its source and is only ever streamed.
#ifndef OX_IR_DATA_H
#define OX_IR_DATA_H

#include "base/hash.h"
#include "ir/type.h"

typedef struct ox_sink {
    bool (*write)(struct ox_sink *sink, const void *data, size_t size);
    ox_error *error;
    bool is_pure; // `write` cannot fail or call the host, so the host's other threads may run meanwhile
} ox_sink;

// Reference-counted, because graphs that call one another share their weights.
typedef struct ox_source {
    // Writes all of the bytes, or sets the sink's error: so also when they are no longer the original ones.
    bool (*stream)(struct ox_source *source, ox_sink *sink);
    void (*destroy)(struct ox_source *source);
    size_t references;
    bool is_costly; // however small, it is computed from a large weight, and so is read only to be written
} ox_source;

static inline void ox_source_release(ox_source *source) {
    if (source && --source->references == 0)
        source->destroy(source);
}

typedef struct {
    const void *bytes; // NULL if there is a source
    ox_source *source;
    uint64_t size;
    uint64_t identity; // the same in every graph that has this very weight; 0 until another graph takes it
    bool is_replaced;  // since it was declared or read
    bool stays_inside; // the model that is being written, because onnx's inference reads it
    bool is_literal;   // of a loaded model: it has a name only because ONNX needs one
    uint8_t layout;    // how it differs from its PyTorch original: an index of ox_layout_notes
} ox_data;

// A file keeps a weight's layout as its doc string, so that its state dict stays PyTorch's. The first is
// empty.
enum {
    OX_LAYOUT_TRANSPOSED = 1,
    OX_LAYOUT_RNN,
    OX_LAYOUT_GRU,
    OX_LAYOUT_LSTM,
    OX_LAYOUT_CHANNELS,
    OX_LAYOUT_COUNT
};
extern const char *const ox_layout_notes[OX_LAYOUT_COUNT];

// Ends the doc string of a weight that may not be given other values.
#define OX_PINNED_NOTE ", pinned"

static inline bool ox_data_is_costly(const ox_data *data) {
    return data->source && data->source->is_costly;
}

bool ox_data_stream(const ox_data *data, ox_sink *sink);

// Fills the memory at `next`, which must have room.
typedef struct {
    ox_sink sink;
    char *next;
} ox_memory_sink;
ox_memory_sink ox_memory_sink_at(void *memory, ox_error *error);

// Hashes what passes through it, after `next` has taken it.
typedef struct {
    ox_sink sink;
    ox_sink *next; // may be NULL
    ox_fingerprint state;
} ox_hashing_sink;
ox_hashing_sink ox_hashing_sink_before(ox_sink *next, ox_error *error);

// Takes the next string off string data.
ox_bytes ox_data_next_string(const char **cursor);
void ox_data_append_string(ox_text *data, const char *string, size_t size);

// The unnamed constant with this type and these bytes, which are copied. Equal ones are one value.
ox_id ox_graph_constant(ox_graph *g, const ox_type *type, const void *bytes, size_t size);

// A written literal is "const@0", "const@1" and so on, and is still no weight when a model of ours is loaded.
// A weight with such a name has a doc string, which tells it apart.
#define OX_PRODUCER "oxtrace"
#define OX_WEIGHT_NOTE "oxtrace: weight"
#define OX_LITERAL_STEM "const"
enum { OX_LITERAL_MARK = '@' };

bool ox_is_literal_name(ox_bytes name);

// A new constant value. `data.bytes` must outlive the graph; a reference to `data.source` is added.
ox_id ox_graph_add_data(ox_graph *g, const ox_type *type, ox_data data);

// The tracked contents of data in memory, or NULL.
const ox_content *ox_data_content(ox_graph *g, const ox_type *type, const ox_data *data);

#endif
