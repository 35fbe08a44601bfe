// A libFuzzer target for the text of dims: `make fuzz-dims`. The input is two texts, split at a newline.
// They go through arithmetic and proofs, and as an input's shape through inference and writing.
#include <stdlib.h>

#include "base/hash.h"
#include "io/encoding.h"
#include "trace/interface.h"
#include "trace/verify.h"

typedef ox_sym operation(ox_syms *syms, ox_sym a, ox_sym b);

static operation *const OPERATIONS[] = {ox_sym_add, ox_sym_sub, ox_sym_mul, ox_sym_floordiv,
                                        ox_sym_mod, ox_sym_min, ox_sym_max};

static void require(bool condition) {
    if (!condition)
        abort();
}

static ox_sym small_size(void *seed, ox_sym symbol) {
    return (ox_sym)((ox_hash_mix(*(uint64_t *)seed, (uint64_t)symbol) >> 32) % 11);
}

// OX_UNKNOWN after an overflow or a division by zero.
static ox_sym value_of(ox_syms *syms, ox_sym sym, uint64_t seed) {
    return ox_sym_substitute(syms, syms, sym, small_size, &seed);
}

static void check_value(ox_syms *syms, ox_sym sym, ox_sym expected, uint64_t seed) {
    ox_sym value = value_of(syms, sym, seed);
    if (value != OX_UNKNOWN && expected != OX_UNKNOWN)
        require(value == expected && ox_sym_lower(syms, sym) <= value && value <= ox_sym_upper(syms, sym));
}

static void check_proof(ox_proof proof, bool truth) {
    require(proof == OX_MAYBE || (proof == OX_YES) == truth);
}

// The text reads back with the same value, unless it cannot be a size and so becomes a name.
static void check_text(ox_syms *syms, ox_sym sym, uint64_t seed) {
    ox_text text = {.error = syms->exprs.arena->error};
    ox_sym_print(syms, sym, &text);
    ox_sym again = ox_sym_parse(syms, text.data, text.size);
    const char *name = ox_sym_is_const(again) || again == OX_UNKNOWN ? NULL : ox_sym_info(syms, again)->name;
    if (!name || ox_key_size(name) != text.size || memcmp(name, text.data, text.size) != 0)
        check_value(syms, again, value_of(syms, sym, seed), seed);
    ox_free(text.data);
}

// A call may be refused, as when a size overflows, but what is recorded must be written.
static void add_output(ox_graph *g, const char *name, ox_id value) {
    if (!g->error.status)
        ox_add_output(g, (ox_bytes){name, strlen(name)}, value);
    g->error.status = OX_OK;
}

static void check_model(ox_bytes first, ox_bytes second) {
    ox_graph graph, *g = &graph;
    require(ox_graph_init(g, OX_NEWEST_OPSET));
    ox_sym dims[2];
    dims[0] = ox_sym_parse(&g->syms, first.data, first.size);
    dims[1] = ox_sym_parse(&g->syms, second.data, second.size);
    if (ox_sym_upper(&g->syms, dims[0]) >= 0 &&
        ox_sym_upper(&g->syms, dims[1]) >= 0) { // as `g.input` demands
        ox_id input = ox_add_input(g, (ox_bytes){"x", 1}, ox_type_tensor(g, OX_FLOAT32, 2, dims));
        require(input != 0);
        ox_operand x = ox_arg(input), rows = ox_arg_sym(ox_type_of(g, input)->dims[0]);
        ox_operand columns = ox_arg_sym(ox_type_of(g, input)->dims[1]);
        add_output(g, "joined", OX_EMIT(g, Concat, x, x, ox_named("axis", ox_arg_int(0))));
        add_output(g, "flat", OX_EMIT(g, Reshape, x, ox_arg_int(-1)));
        add_output(g, "sum", OX_EMIT(g, Add, x, ox_arg(OX_EMIT(g, Transpose, x))));
        add_output(g, "part", OX_EMIT(g, Slice, x, ox_arg_int(1), columns, ox_arg_int(0), ox_arg_int(2)));
        add_output(g, "range", OX_EMIT(g, Range, columns, rows, ox_arg_int(3)));
        ox_verify(g);
        ox_encoding encoding = {.bytes.error = &g->error};
        require(ox_encode_model(g, &(ox_encode_options){0}, &encoding));
        ox_encoding_free(&encoding);
    }
    ox_graph_free(g);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *text = (const char *)data, *newline = size ? memchr(text, '\n', size) : NULL;
    size_t first_size = newline ? (size_t)(newline - text) : size;
    uint64_t seed = ox_hash_bytes(data, size);
    ox_error error = {0};
    ox_arena arena = {.error = &error};
    ox_syms syms;
    ox_syms_init(&syms, &arena);

    ox_sym a = ox_sym_parse(&syms, text, first_size);
    ox_bytes second = newline ? (ox_bytes){newline + 1, size - first_size - 1} : (ox_bytes){"2", 1};
    ox_sym b = ox_sym_parse(&syms, second.data, second.size);
    ox_sym a_value = value_of(&syms, a, seed), b_value = value_of(&syms, b, seed);
    check_text(&syms, a, seed);
    for (uint32_t i = 0; i < OX_COUNT(OPERATIONS); i++) {
        ox_sym result = OPERATIONS[i](&syms, a, b);
        check_value(&syms, result, OPERATIONS[i](&syms, a_value, b_value), seed);
        if (a_value != OX_UNKNOWN && b_value != OX_UNKNOWN)
            check_text(&syms, result, seed);
    }
    if (a_value != OX_UNKNOWN && b_value != OX_UNKNOWN) {
        check_proof(ox_sym_equal(&syms, a, b), a_value == b_value);
        check_proof(ox_sym_less(&syms, a, b), a_value < b_value);
        check_proof(ox_sym_at_most(&syms, a, b), a_value <= b_value);
    }
    require(error.status == OX_OK && syms.nesting == 0);

    ox_syms_free(&syms);
    ox_arena_free(&arena);
    check_model((ox_bytes){text, first_size}, second);
    return 0;
}
