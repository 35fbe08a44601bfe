// A libFuzzer target for the model reader: `make fuzz-reader`. What it accepts is written, read again,
// renamed, and called in a new trace, which is written and read too. The input also serves as its own data
// file.
#include <stdio.h>
#include <stdlib.h>

#include "inline/inline.h"
#include "io/read.h"
#include "ir/loaded.h"
#include "trace/edit.h"
#include "trace/interface.h"

enum { LARGEST_WRITTEN = 64 << 20, MOST_WORK = 100000 };

static void require(bool condition, const ox_graph *g) {
    if (condition)
        return;
    (void)fprintf(stderr, "%s\n", g->error.status ? g->error.message : "a check failed");
    abort();
}

// Leaves nothing in memory, so that the reader's window is used as it is for a file.
typedef struct {
    ox_store store;
    ox_model_files files;
    const char *bytes;
} input;

static bool stream(ox_store *store, uint64_t offset, uint64_t size, ox_sink *sink) {
    if (offset > store->size || size > store->size - offset)
        abort();
    return sink->write(sink, ((input *)store)->bytes + offset, size);
}

static ox_store *open_itself(ox_model_files *files, ox_bytes location, ox_error *error) {
    (void)location;
    (void)error;
    files->model->references++;
    return files->model;
}

// The graph is freed before `source` is.
static bool read_into(ox_graph *g, input *source, const void *bytes, size_t size) {
    *source =
        (input){{.stream = stream, .size = size, .references = 1}, {&source->store, open_itself}, bytes};
    ox_metadata metadata = {0};
    bool ok = ox_graph_init(g, OX_NEWEST_OPSET) && ox_read_model(g, &source->files, &metadata);
    ox_free(metadata.items);
    return ok;
}

static void write_and_read_again(ox_graph *g) {
    ox_encoding encoding = {.bytes.error = &g->error};
    if (ox_encode_model(g, &(ox_encode_options){0}, &encoding) &&
        ox_encoding_size(&encoding) < LARGEST_WRITTEN) {
        char *bytes = malloc(ox_encoding_size(&encoding) + 1);
        ox_memory_sink sink = ox_memory_sink_at(bytes, &g->error);
        require(ox_encoding_stream_model(&encoding, &sink.sink), g);
        require(sink.next == bytes + ox_encoding_size(&encoding), g);
        ox_graph again;
        input source;
        require(read_into(&again, &source, bytes, ox_encoding_size(&encoding)), &again);
        ox_graph_free(&again);
        free(bytes);
    }
    ox_encoding_free(&encoding);
}

static const ox_type *own_type(ox_graph *g, const ox_type *type) {
    if (type->kind == OX_TYPE_UNKNOWN)
        return g->unknown_type;
    if (type->element)
        return ox_type_container(g, type->kind, type->dtype, own_type(g, type->element));
    ox_sym dims[OX_MAX_RANK];
    for (int i = 0; i < type->rank; i++)
        dims[i] = ox_sym_is_const(type->dims[i]) ? type->dims[i] : OX_UNKNOWN;
    return ox_type_tensor(g, type->dtype, type->rank, dims);
}

static ox_bytes numbered(char name[16], char letter, uint32_t number) {
    return (ox_bytes){name, (size_t)snprintf(name, 16, "%c%u", letter, number)};
}

static void call(ox_graph *callee, int opset, int depth) {
    ox_graph g;
    char name[16];
    require(ox_graph_init(&g, opset), &g);
    const ox_id_vec *inputs = &ox_body_at(callee, OX_ROOT)->inputs;
    ox_operand *arguments = ox_arena_array(&g.scratch, ox_operand, inputs->count);
    for (uint32_t i = 0; i < inputs->count; i++) {
        const ox_type *type = own_type(&g, ox_type_of(callee, inputs->items[i]));
        arguments[i] =
            ox_arg(ox_input_default(callee, i) ? 0 : ox_add_input(&g, numbered(name, 'x', i), type));
    }
    ox_results results = ox_inline(&g, callee, arguments, (ox_inline_options){0});
    for (uint32_t i = 0; i < results.count && !g.error.status; i++)
        ox_add_output(&g, numbered(name, 'y', i), results.ids[i]);
    if (!g.error.status)
        write_and_read_again(&g);
    if (!g.error.status && depth)
        call(&g, opset, depth - 1);
    ox_graph_free(&g);
}

static void rename_an_output(ox_graph *g) {
    const ox_id_vec *outputs = &ox_body_at(g, OX_ROOT)->outputs;
    ox_id name = outputs->count ? ox_value_at(g, outputs->items[0])->name : 0;
    if (name && ox_rename(g, &(ox_renaming){ox_graph_string(g, name), {"t", 1}}, 1))
        write_and_read_again(g);
    g->error.status = OX_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    ox_graph g;
    input source;
    if (read_into(&g, &source, data, size)) {
        write_and_read_again(&g);
        require(!g.error.status, &g);
        rename_an_output(&g);
        int own_opset = g.opset < OX_OLDEST_OPSET || g.opset > OX_NEWEST_OPSET ? OX_NEWEST_OPSET : g.opset;
        if (ox_inline_size(&g, &g.error) < MOST_WORK && !g.error.status) {
            call(&g, own_opset, 1);
            call(&g, OX_OLDEST_OPSET + (int)(size % (OX_NEWEST_OPSET - OX_OLDEST_OPSET + 1)), 0);
        }
    }
    ox_graph_free(&g);
    require(source.store.references == 1, &g);
    return 0;
}
