// Transposes, slices and concatenations that follow one another.
#include "rewrite/rule.h"

OX_REWRITE(axes_in_order, "Transpose(x)") {
    ox_node node = ox_maker(g, m->root);
    ox_shape order;
    bool is_in_order = ox_permutation(g, &node, &order);
    for (int i = 0; i < order.rank; i++)
        is_in_order &= order.dims[i] == i;
    return is_in_order ? OX_GOT(x) : 0;
}

// `x` after the permutations of `first` and of the root.
static ox_id permuted_twice(ox_graph *g, ox_match *m, ox_id x, ox_id first) {
    ox_node nodes[] = {ox_maker(g, first), ox_maker(g, m->root)};
    ox_shape inner;
    ox_shape outer;
    if (!x || !ox_permutation(g, &nodes[0], &inner) || !ox_permutation(g, &nodes[1], &outer) || !inner.rank)
        return 0;
    for (int i = 0; i < outer.rank; i++)
        outer.dims[i] = inner.dims[outer.dims[i]];
    return OX_EMIT(g, Transpose, ox_arg(x), ox_named("perm", ox_arg_syms(outer.dims, (size_t)outer.rank)));
}

OX_REWRITE(two_transposes, "Transpose(inner: Transpose(x))") {
    return permuted_twice(g, m, OX_GOT(x), OX_GOT(inner));
}

OX_REWRITE(
    transposes_around_elementwise,
    "Transpose(middle: (Relu|LeakyRelu|Sigmoid|HardSigmoid|HardSwish|Tanh|Gelu|Elu|Erf|Exp|Log|Sqrt|Neg|Abs|"
    "Softplus|Cast|Clip(inner: Transpose(x), ...) | Add|Sub|Mul|Div|Pow(inner: Transpose(x), #c)))") {
    ox_node middle = ox_maker(g, OX_GOT(middle));
    if (!ox_is_read_once(m, OX_GOT(middle)) || ox_rank(g, OX_GOT(middle)) != ox_rank(g, OX_GOT(x)) ||
        (OX_GOT(c) && ox_element_count(ox_type_of(g, OX_GOT(c))) != 1))
        return 0;
    uint32_t position = ox_input(g, &middle, 0) != OX_GOT(inner);
    return permuted_twice(g, m, ox_remake(m, OX_GOT(middle), position, OX_GOT(x), middle.attrs),
                          OX_GOT(inner));
}

OX_REWRITE(transposes_around_pair,
           "Transpose(middle: Add|Sub|Mul|Div(first: Transpose(a), second: Transpose(b)))") {
    ox_node middle = ox_maker(g, OX_GOT(middle));
    if (!ox_is_read_once(m, OX_GOT(middle)) || ox_rank(g, OX_GOT(a)) != ox_rank(g, OX_GOT(b)) ||
        ox_maker(g, OX_GOT(first)).attrs != ox_maker(g, OX_GOT(second)).attrs)
        return 0;
    ox_id inputs[] = {OX_GOT(a), OX_GOT(b)};
    ox_id pair = ox_result(ox_append(g, &(ox_node_spec){middle.schema, middle.attrs, inputs, 2, 1, true}), 0);
    return permuted_twice(g, m, ox_simplify(m, pair), OX_GOT(first));
}

OX_REWRITE(transpose_into_gemm, "(Gemm(a: Transpose(x), ...) | Gemm(_, Transpose(x), ...))") {
    if (ox_rank(g, OX_GOT(x)) != 2) // else the axes may be in order
        return 0;
    ox_node gemm = ox_maker(g, m->root);
    const char *flag = OX_GOT(a) ? "transA" : "transB";
    const ox_attr *attrs = ox_attrs_with(g, gemm.attrs, flag, ox_arg_int(!ox_node_int(&gemm, flag, 0)));
    return ox_remake(m, m->root, !OX_GOT(a), OX_GOT(x), attrs);
}

// Appends a Slice's starts, ends, axes and steps. False if they are not numbers, or an axis is taken.
static bool add_bounds(ox_graph *g, ox_node slice, ox_shape lists[4], uint64_t *axes) {
    ox_integers given[4];
    int rank = ox_rank(g, slice.first_output);
    for (uint32_t i = 0; i < 4; i++)
        if (!ox_are_numbers(given[i] = ox_integers_at(g, &slice, i + 1)) || rank == OX_NO_RANK)
            return false;
    for (int j = 0; j < given[0].count; j++) {
        ox_sym axis = given[2].count ? (given[2].items[j] + rank) % rank : j;
        ox_sym items[] = {given[0].items[j], given[1].items[j], axis, given[3].count ? given[3].items[j] : 1};
        if (*axes >> axis & 1)
            return false;
        *axes |= (uint64_t)1 << axis;
        for (int i = 0; i < 4; i++)
            lists[i].dims[lists[i].rank++] = items[i];
    }
    return true;
}

OX_REWRITE(slices_of_other_axes, "Slice(inner: Slice(x, ...), ...)") {
    ox_shape lists[4] = {{0}};
    uint64_t axes = 0;
    if (!ox_is_read_once(m, OX_GOT(inner)) || !add_bounds(g, ox_maker(g, OX_GOT(inner)), lists, &axes) ||
        !add_bounds(g, ox_maker(g, m->root), lists, &axes) || !axes)
        return 0;
    ox_operand operands[5] = {ox_arg(OX_GOT(x))};
    for (int i = 0; i < 4; i++)
        operands[i + 1] = ox_arg_syms(lists[i].dims, (size_t)lists[i].rank);
    return ox_emit(g, OX_OP_Slice, operands, g->opset < 10 ? 4 : 5);
}

static int concat_axis(const ox_graph *g, const ox_node *concat) {
    int rank = ox_rank(g, concat->first_output);
    return rank > 0 ? (int)((ox_node_int(concat, "axis", 0) + rank) % rank) : -1;
}

// An empty constant goes, and a Concat along the same axis hands over its own operands.
OX_REWRITE(concat_of_concats, "Concat(...)") {
    enum { MOST = 64 };
    ox_node node = ox_maker(g, m->root);
    ox_operand parts[MOST + 1];
    uint32_t count = 0;
    bool has_changed = false;
    int axis = concat_axis(g, &node);
    if (axis < 0 || ox_value_at(g, m->root)->content) // sizes have rules of their own
        return 0;
    for (uint32_t i = 0; i < node.input_count; i++) {
        ox_id part = ox_input(g, &node, i);
        const ox_node *inner = ox_producer(g, part, OX_OP_Concat);
        bool merges = inner && concat_axis(g, inner) == axis && ox_is_read_once(m, part);
        bool is_empty = ox_value_at(g, part)->kind == OX_VALUE_DATA && !ox_type_of(g, part)->dims[axis];
        has_changed |= merges || is_empty;
        for (uint32_t j = 0; j < (merges ? inner->input_count : !is_empty); j++) {
            if (count == MOST)
                return 0;
            parts[count++] = ox_arg(merges ? ox_input(g, inner, j) : part);
        }
    }
    parts[count] = ox_named("axis", ox_arg_int(axis));
    return has_changed && count ? ox_emit(g, OX_OP_Concat, parts, count + 1) : 0;
}

OX_FAMILY(ox_clean_layout, .stages = OX_EVERY_STAGE,
          OX_RULES(&axes_in_order, &two_transposes, &transposes_around_elementwise, &transposes_around_pair,
                   &transpose_into_gemm, &slices_of_other_axes, &concat_of_concats));
