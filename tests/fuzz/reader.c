// A libFuzzer target for the model reader: `make fuzz-reader`. What it accepts is written, read again,
// renamed, called in a new trace, optimized and quantized, and each result is written and read too. For one
// input in four, an allocation fails on the way. The input also serves as its own data file.
#ifndef OX_DEBUG // which the Makefile sets for the whole core, but not for the linter
#define OX_DEBUG
#endif
#include <stdio.h>
#include <stdlib.h>

#include "inline/inline.h"
#include "io/read.h"
#include "ir/loaded.h"
#include "rewrite/optimize.h"
#include "rewrite/quantize.h"
#include "trace/edit.h"
#include "trace/interface.h"

enum { LARGEST_WRITTEN = 64 << 20, MOST_WORK = 100000, LATEST_FAILURE = 2000 };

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

static void read_again(const char *bytes, size_t size) {
    ox_graph g;
    input source;
    require(read_into(&g, &source, bytes, size) || g.error.status == OX_E_MEMORY, &g);
    ox_graph_free(&g);
}

static void write_and_read_again(ox_graph *g) {
    ox_encoding encoding = {.bytes.error = &g->error};
    if (ox_encode_model(g, &(ox_encode_options){0}, &encoding) &&
        ox_encoding_size(&encoding) < LARGEST_WRITTEN) {
        char *bytes = malloc(ox_encoding_size(&encoding) + 1);
        ox_memory_sink sink = ox_memory_sink_at(bytes, &g->error);
        // Derived weights are computed now, and quantizing refuses those that are not finite.
        bool is_written = ox_encoding_stream_model(&encoding, &sink.sink);
        require(is_written ? sink.next == bytes + ox_encoding_size(&encoding) : g->notes && g->error.status,
                g);
        if (is_written)
            read_again(bytes, ox_encoding_size(&encoding));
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

// Like the binding, gives the derivation a trace that has begun. False if there is no memory for it.
static bool begin(ox_graph *g, ox_graph *source, int opset, ox_derivation *d) {
    d->g = g;
    d->source = source;
    if (!ox_graph_init(g, opset))
        return false;
    g->name = ox_graph_intern(g, "model", strlen("model"));
    g->is_recording = true;
    return g->name != 0;
}

// A failure has to say why.
static bool end(ox_graph *g, bool is_derived) {
    require(is_derived || g->error.status, g);
    if (is_derived)
        write_and_read_again(g);
    return !g->error.status;
}

static void optimize(ox_graph *source, int opset, ox_rewrite_target target, size_t pass) {
    static const ox_stage stages[] = {OX_CLEANING, OX_FUSING, OX_CLEANING, OX_FINISHING};
    ox_graph g;
    ox_optimizer o = {.stage = stages[pass], .target = target};
    bool is_derived = begin(&g, source, opset, &o.derivation) && ox_optimize(&o);
    ox_optimizer_free(&o);
    if (end(&g, is_derived) && pass + 1 < OX_COUNT(stages))
        optimize(&g, target == OX_FOR_RUNTIME && opset < 23 ? 23 : opset, target, pass + 1);
    ox_graph_free(&g);
}

static void run_in_turn(void (*work)(void *job, int thread), void *job, int count) {
    for (int i = 0; i < count; i++)
        work(job, i);
}

static void quantize(ox_graph *source, int opset, size_t choice) {
    static const struct {
        int bits, block_size, opset;
    } forms[] = {{8, 0, 11}, {4, 32, 21}, {8, 16, 21}, {4, 3, 21}};
    choice %= OX_COUNT(forms);
    opset = opset < forms[choice].opset ? forms[choice].opset : opset;
    ox_quantization quantization = {forms[choice].bits, forms[choice].block_size,
                                    .threads = {run_in_turn, 2}};
    ox_graph g;
    ox_derivation d = {0};
    if (end(&g, begin(&g, source, opset, &d) && ox_derive_quantized(&d, quantization)))
        optimize(&g, opset, OX_FOR_RUNTIME, 0);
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
            uint64_t choice = ox_hash_bytes(data, size);
            ox_allocations_until_failure = choice >> 8 & 3 ? 0 : (long)((choice >> 32) % LATEST_FAILURE);
            if (choice & 1)
                optimize(&g, own_opset, choice & 2 ? OX_FOR_RUNTIME : OX_FOR_ONNX, 0);
            else
                quantize(&g, own_opset, choice >> 1);
            ox_allocations_until_failure = 0;
        }
    }
    ox_graph_free(&g);
    require(source.store.references == 1, &g);
    return 0;
}
