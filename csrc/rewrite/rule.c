#include "rewrite/rule.h"

#include "rewrite/merge.h"

bool ox_have_one_type(const ox_graph *g, ox_id a, ox_id b) {
    return ox_type_of(g, a) == ox_type_of(g, b) && ox_rank(g, a) != OX_NO_RANK;
}

int64_t ox_node_int(const ox_node *node, const char *name, int64_t fallback) {
    const ox_attr *attr = ox_node_attr(node, name);
    return attr && attr->kind == OX_ATTR_INT ? attr->integer : fallback;
}

bool ox_permutation(const ox_graph *g, const ox_node *transpose, ox_shape *order) {
    const ox_attr *given = ox_attrs_find(transpose->attrs, "perm");
    order->rank = ox_rank(g, transpose->first_output);
    for (int i = 0; i < order->rank; i++)
        order->dims[i] = given ? given->integers[i] : order->rank - 1 - i;
    return order->rank != OX_NO_RANK;
}

ox_id ox_remake(ox_match *m, ox_id value, uint32_t position, ox_id input, const ox_attr *attrs) {
    ox_graph *g = m->g;
    ox_node node = ox_maker(g, value);
    uint32_t count = position < node.input_count ? node.input_count : position + 1;
    ox_id *inputs = input ? ox_arena_array(&g->scratch, ox_id, count) : NULL;
    if (!inputs)
        return 0;
    for (uint32_t i = 0; i < count; i++)
        inputs[i] = i == position ? input : ox_input(g, &node, i);
    ox_node_spec spec = {node.schema, attrs, inputs, count, node.output_count, true};
    return ox_simplify(m, ox_result(ox_append(g, &spec), value - node.first_output));
}

ox_id ox_computed_constant(ox_match *m, ox_id origin, const ox_type *type, ox_data data) {
    ox_value_at(m->g, origin)->is_pinned = true;
    ox_id value = ox_derive_weight(ox_derivation_of(m), origin, "_folded", type, data);
    ox_value_at(m->g, value)->is_pinned = value != 0; // it may take over the name, and is not what that meant
    return value && !data.source ? ox_merge_data(ox_merger_of(m), value) : value;
}
