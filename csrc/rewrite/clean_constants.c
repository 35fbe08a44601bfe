// Nodes whose inputs are all constants. A result may be larger than the constants that go with the node only
// up to a limit, so the file hardly grows. Quantized weights stay as they are.
#include "rewrite/evaluate.h"
#include "rewrite/lazy.h"

enum {
    LARGEST_NEW = 16 << 10,
    LARGEST_TRANSPOSED = 64 << 20, // it is in memory twice while it is written
};

// Whether the root is worth storing. Each of its inputs is data, or absent.
static bool pays(const ox_graph *g, const ox_match *m, const ox_node *node) {
    const ox_type *type = ox_type_of(g, m->root);
    int64_t count = ox_element_count(type);
    uint64_t freed = 0;
    for (uint32_t i = 0; i < node->input_count; i++) {
        ox_id input = ox_input(g, node, i);
        if (input &&
            (ox_value_at(g, input)->kind != OX_VALUE_DATA || ox_type_of(g, input)->kind != OX_TYPE_TENSOR))
            return false;
        freed += input && ox_is_read_once(m, input) ? ox_data_of(g, input)->size : 0;
    }
    if (count < 0 || !type->dtype || type->dtype == OX_STRING)
        return false;
    uint64_t size = ox_dtype_bytes(type->dtype, (uint64_t)count);
    // A weight that is cast when the model is loaded is stored narrow on purpose.
    const ox_value *first = ox_value_at(g, ox_input(g, node, 0));
    bool is_narrow = node->schema->op == OX_OP_Cast && first->name && type->rank > 1 &&
                     ox_dtypes[first->type->dtype].bits <= 16;
    return (size <= LARGEST_NEW && !is_narrow) || size <= freed;
}

OX_REWRITE(reshaped_constant, OX_RESHAPES "(#w, _)") {
    ox_node node = ox_maker(g, m->root);
    if (!pays(g, m, &node) || !ox_is_known_reshape(g, &node))
        return 0;
    ox_data data = *ox_data_of(g, OX_GOT(w));
    data.layout = 0;
    return ox_computed_constant(m, OX_GOT(w), ox_type_of(g, m->root), data);
}

typedef struct {
    ox_view view;
    size_t element_size;
} transposition;

static bool transpose(const void *parameters, ox_rows rows, ox_error *error) {
    const transposition *how = parameters;
    (void)error;
    ox_view_copy(&how->view, how->element_size, rows.in, rows.out);
    return true;
}

static ox_id released(ox_match *m, ox_id origin, ox_data data) {
    ox_id value = m->g->error.status ? 0 : ox_computed_constant(m, origin, ox_type_of(m->g, m->root), data);
    ox_source_release(data.source);
    return value;
}

OX_REWRITE(transposed_weight, "Transpose(#w)") {
    ox_node node = ox_maker(g, m->root);
    ox_data data = *ox_data_of(g, OX_GOT(w));
    int bits = ox_dtypes[ox_dtype_of(g, m->root)].bits;
    ox_shape order;
    if (!data.size || data.size > LARGEST_TRANSPOSED || bits % 8 || !pays(g, m, &node) ||
        !ox_permutation(g, &node, &order))
        return 0;
    transposition how = {ox_transposed_view(ox_type_of(g, OX_GOT(w)), &order), (size_t)bits / 8};
    data.layout = 0;
    return released(
        m, OX_GOT(w),
        ox_lazy_data(g, &data, &(ox_row_transform){transpose, data.size, data.size, &how, sizeof how}));
}

static ox_id evaluated(ox_graph *g, ox_match *m, bool (*evaluate)(ox_evaluation *)) {
    ox_node node = ox_maker(g, m->root);
    const ox_type *type = ox_type_of(g, m->root);
    if (!pays(g, m, &node) || ox_dtypes[type->dtype].bits % 8)
        return 0;
    ox_id origin = ox_input(g, &node, 0); // the largest input
    for (uint32_t i = 0; i < node.input_count; i++) {
        ox_id input = ox_input(g, &node, i);
        if (input &&
            (ox_data_of(g, input)->size > OX_LARGEST_READ || ox_data_is_costly(ox_data_of(g, input))))
            return 0;
        origin = input && ox_data_of(g, input)->size > ox_data_of(g, origin)->size ? input : origin;
    }
    ox_array *inputs = ox_arena_array(&g->scratch, ox_array, node.input_count);
    for (uint32_t i = 0; inputs && i < node.input_count; i++)
        inputs[i] =
            (ox_array){ox_type_of(g, ox_input(g, &node, i)), ox_small_constant(g, ox_input(g, &node, i))};
    int64_t count = ox_element_count(type);
    size_t size = ox_dtype_bytes(type->dtype, (uint64_t)count);
    ox_evaluation e = {
        g, node, m->root - node.first_output, inputs, type, ox_arena_alloc(&g->scratch, size), count, false};
    if (g->error.status)
        return 0;
    memset(e.bytes, 0, size);
    if ((count && !evaluate(&e)) || (e.is_rounded && ox_must_be_exact(m)))
        return 0;
    return ox_computed_constant(m, origin, type, (ox_data){.bytes = e.bytes, .size = size});
}

OX_REWRITE(moved_constants, OX_MOVING_OPS ".*(#_, ...)") {
    return evaluated(g, m, ox_evaluate_moves);
}

OX_REWRITE(computed_constants, OX_COMPUTING_OPS "(#_, ...)") {
    return evaluated(g, m, ox_evaluate_numbers);
}

OX_FAMILY(ox_clean_constants, .stages = OX_EVERY_STAGE,
          OX_RULES(&reshaped_constant, &transposed_weight, &moved_constants, &computed_constants));
