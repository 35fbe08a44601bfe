// Nodes that change only a shape: they go, merge, or get a constant in place of a computed target.
#include "rewrite/rule.h"

// The axes of `longer` that are 1 and that `shorter` lacks, if that is all the difference. Else -1.
static int extra_ones(int long_rank, const ox_sym *longer, int short_rank, const ox_sym *shorter,
                      ox_sym *axes) {
    int count = 0;
    for (int i = 0; i < long_rank; i++) {
        if (i - count < short_rank && longer[i] == shorter[i - count])
            continue;
        if (longer[i] != 1)
            return -1;
        axes[count++] = i;
    }
    return long_rank - count == short_rank ? count : -1;
}

// A 0 copies the input's size. A -1 has no value where the other sizes give 0.
static bool constant_target(ox_graph *g, const ox_type *from, int rank, const ox_sym *dims, int open_axis,
                            ox_sym *target) {
    int open = -1;
    for (int i = 0; i < rank; i++) {
        bool is_number = ox_sym_is_const(dims[i]) && dims[i] > 0;
        target[i] = is_number ? dims[i] : i < from->rank && from->dims[i] == dims[i] ? 0 : -1;
        if (target[i] == -1 && open >= 0)
            return false;
        open = target[i] == -1 ? i : open;
    }
    for (int i = 0; open >= 0 && open != open_axis && i < rank; i++)
        if (!target[i] && ox_sym_less(&g->syms, 0, dims[i]) != OX_YES)
            return false;
    return true;
}

ox_id ox_reshaped(ox_match *m, ox_id x, int rank, const ox_sym *dims, int open_axis) {
    ox_graph *g = m->g;
    const ox_type *from = ox_type_of(g, x);
    ox_sym list[OX_MAX_RANK];
    if (rank == OX_NO_RANK)
        return 0;
    if (from->rank != OX_NO_RANK) {
        bool grows = rank > from->rank;
        int count = grows ? extra_ones(rank, dims, from->rank, from->dims, list)
                          : extra_ones(from->rank, from->dims, rank, dims, list);
        ox_operand axes = ox_named("axes", ox_arg_syms(list, count > 0 ? (size_t)count : 0));
        if (count >= 0)
            return !count  ? x
                   : grows ? OX_MAKE(Unsqueeze, ox_arg(x), axes)
                           : OX_MAKE(Squeeze, ox_arg(x), axes);
    }
    return constant_target(g, from, rank, dims, open_axis, list)
               ? OX_MAKE(Reshape, ox_arg(x), ox_arg_syms(list, (size_t)rank))
               : 0;
}

bool ox_is_known_reshape(ox_graph *g, const ox_node *node) {
    return ox_integers_at(g, node, 1).count >= 0;
}

// Where a Reshape has a -1 that fails beside a size of 0; else -1. With `allowzero` a runtime may find a
// size.
static int open_axis_of(ox_graph *g, const ox_node *node) {
    ox_integers target = ox_integers_at(g, node, 1);
    bool is_strict = node->schema->op == OX_OP_Reshape && !ox_node_int(node, "allowzero", 0);
    for (int i = 0; is_strict && i < target.count; i++)
        if (target.items[i] == -1)
            return i;
    return -1;
}

static ox_id in_shape_of_root(ox_graph *g, ox_match *m, ox_id x) {
    ox_node node = ox_maker(g, m->root);
    const ox_type *type = ox_type_of(g, m->root);
    return ox_is_known_reshape(g, &node) ? ox_reshaped(m, x, type->rank, type->dims, open_axis_of(g, &node))
                                         : 0;
}

OX_REWRITE(same_shape, OX_RESHAPES "|Expand(x, _)") {
    ox_node node = ox_maker(g, m->root);
    return ox_have_one_type(g, OX_GOT(x), m->root) && ox_is_known_reshape(g, &node) ? OX_GOT(x) : 0;
}

OX_REWRITE(two_reshapes, OX_RESHAPES "(inner: " OX_RESHAPES "(x, _), _)") {
    ox_node inner = ox_maker(g, OX_GOT(inner));
    ox_node outer = ox_maker(g, m->root);
    if (!ox_is_known_reshape(g, &inner))
        return 0;
    ox_id direct = in_shape_of_root(g, m, OX_GOT(x));
    bool copies_no_size = outer.schema->op == OX_OP_Reshape && ox_node_int(&outer, "allowzero", 0);
    ox_integers target = ox_integers_at(g, &outer, 1);
    for (int i = 0; i < target.count; i++) // beside a 0, what a -1 gives depends on the input's shape
        copies_no_size &= target.items[i] != -1 || ox_sym_is_const(ox_type_of(g, m->root)->dims[i]);
    copies_no_size &= target.count >= 0;
    return direct || !copies_no_size ? direct : ox_remake(m, m->root, 0, OX_GOT(x), outer.attrs);
}

OX_REWRITE(computed_target, "Reshape(x, target)") {
    return ox_value_at(g, OX_GOT(target))->kind == OX_VALUE_NODE ? in_shape_of_root(g, m, OX_GOT(x)) : 0;
}

// A 1 keeps an axis as it is.
OX_REWRITE(computed_expansion, "Expand(x, target)") {
    const ox_type *type = ox_type_of(g, OX_GOT(x));
    ox_integers target = ox_integers_of(g, OX_GOT(target));
    ox_sym sizes[OX_MAX_RANK];
    if (target.count < 0 || ox_are_numbers(target) || type->rank == OX_NO_RANK)
        return 0;
    for (int i = 0; i < target.count; i++) {
        int axis = i + type->rank - target.count;
        sizes[i] = axis >= 0 && type->dims[axis] == target.items[i] ? 1 : target.items[i];
        if (!ox_sym_is_const(sizes[i]))
            return 0;
    }
    return OX_EMIT(g, Expand, ox_arg(OX_GOT(x)), ox_arg_syms(sizes, (size_t)target.count));
}

// Whether the node's result keeps its shape if `input` takes the place of the input at `position`.
static bool broadcasts_alike(const ox_graph *g, const ox_node *node, uint32_t position, ox_id input) {
    const ox_type *result = ox_type_of(g, node->first_output);
    for (int back = 1; back <= result->rank; back++) {
        bool is_given = false;
        for (uint32_t i = 0; i < node->input_count; i++) {
            const ox_type *type = ox_type_of(g, i == position ? input : ox_input(g, node, i));
            is_given |=
                back <= type->rank && type->dims[type->rank - back] == result->dims[result->rank - back];
        }
        if (!is_given)
            return false;
    }
    return result->rank != OX_NO_RANK;
}

OX_REWRITE(expansion_before_broadcast,
           "Add|Sub|Mul|Div|And|Or|Equal|Less|Greater|LessOrEqual|GreaterOrEqual|Where(...)") {
    ox_node node = ox_maker(g, m->root);
    for (uint32_t i = 0; i < node.input_count; i++) {
        const ox_node *expand = ox_producer(g, ox_input(g, &node, i), OX_OP_Expand);
        if (expand && ox_is_known_reshape(g, expand) && broadcasts_alike(g, &node, i, ox_input(g, expand, 0)))
            return ox_remake(m, m->root, i, ox_input(g, expand, 0), node.attrs);
    }
    return 0;
}

OX_REWRITE(decided_choice, "Where(#condition, a, b)") {
    double condition = ox_number(g, OX_GOT(condition));
    ox_id chosen = condition == 1 ? OX_GOT(a) : condition == 0 ? OX_GOT(b) : 0;
    return ox_have_one_type(g, chosen, m->root) ? chosen : 0;
}

OX_REWRITE(whole_slice, "Slice(x, ...)") {
    ox_node node = ox_maker(g, m->root);
    if (!ox_have_one_type(g, OX_GOT(x), m->root))
        return 0;
    for (uint32_t i = 1; i <= 3; i++)
        if (ox_integers_at(g, &node, i).count < 0)
            return 0;
    ox_integers steps = ox_integers_at(g, &node, 4);
    for (int i = 0; i < steps.count; i++)
        if (steps.items[i] != 1)
            return 0;
    return steps.count >= 0 ? OX_GOT(x) : 0;
}

// As exporters write a linear layer on more than two axes. MatMul takes those as they are.
OX_REWRITE(flattened_product, "Reshape(product: Gemm(rows: " OX_RESHAPES
                              "(x, _), #w, bias?, transA=0, transB=0, alpha=1, beta=1), _)") {
    const ox_type *result = ox_type_of(g, m->root);
    const ox_type *weight = ox_type_of(g, OX_GOT(w));
    ox_node rows = ox_maker(g, OX_GOT(rows));
    ox_node root = ox_maker(g, m->root);
    ox_sym dims[OX_MAX_RANK];
    if (result->rank < 3 || result->dims[result->rank - 1] != weight->dims[1] || weight->dims[0] < 1 ||
        weight->dims[1] < 1 || !ox_is_read_once(m, OX_GOT(product)) || !ox_is_known_reshape(g, &rows) ||
        !ox_is_known_reshape(g, &root) || (OX_GOT(bias) && ox_rank(g, OX_GOT(bias)) != 1))
        return 0;
    memcpy(dims, result->dims, (size_t)result->rank * sizeof *dims);
    dims[result->rank - 1] = weight->dims[0];
    ox_id x = ox_reshaped(m, OX_GOT(x), result->rank, dims, open_axis_of(g, &root));
    ox_id product = x ? OX_MAKE(MatMul, ox_arg(x), ox_arg(OX_GOT(w))) : 0;
    return product && OX_GOT(bias) ? OX_EMIT(g, Add, ox_arg(product), ox_arg(OX_GOT(bias))) : product;
}

// Whether `size` is what a -1 gave beside the entry `other`. ONNX does not let both be 0.
static bool is_open_beside(ox_graph *g, ox_id x, ox_sym size, ox_sym other) {
    const ox_node *transpose = ox_producer(g, x, OX_OP_Transpose);
    const ox_node *reshape = ox_producer(g, transpose ? ox_input(g, transpose, 0) : x, OX_OP_Reshape);
    ox_integers target = reshape ? ox_integers_at(g, reshape, 1) : (ox_integers){0};
    for (int i = 1; i < target.count; i++)
        if (target.items[i] == -1 && ox_type_of(g, reshape->first_output)->dims[i] == size)
            return ox_type_of(g, reshape->first_output)->dims[0] == other;
    return false;
}

// The last two axes are swapped while the others are merged into one. It goes by the targets: a size of 0
// there makes the model fail, unless it is the first or is allowed.
OX_REWRITE(flattened_transpose, "Reshape(Transpose(Reshape(x, merged), perm=[0, 2, 1]), target)") {
    const ox_type *type = ox_type_of(g, OX_GOT(x));
    ox_node outer = ox_maker(g, m->root);
    ox_integers merged = ox_integers_of(g, OX_GOT(merged));
    ox_integers target = ox_integers_of(g, OX_GOT(target));
    int last = type->rank - 1;
    ox_sym order[OX_MAX_RANK];
    if (last < 3 || merged.count != 3 || merged.items[0] != -1 || merged.items[1] != type->dims[last - 1] ||
        merged.items[2] != type->dims[last] || target.count != type->rank)
        return 0;
    for (int i = 0; i <= last; i++) {
        order[i] = i == last ? i - 1 : i == last - 1 ? last : i;
        bool may_copy = (i == 1 || i == 2) && !ox_node_int(&outer, "allowzero", 0) &&
                        ox_sym_less(&g->syms, 0, target.items[i]) != OX_YES &&
                        !(last == 3 && is_open_beside(g, OX_GOT(x), target.items[i], target.items[0]));
        if (target.items[i] != type->dims[order[i]] || may_copy)
            return 0;
    }
    return OX_EMIT(g, Transpose, ox_arg(OX_GOT(x)), ox_named("perm", ox_arg_syms(order, (size_t)type->rank)));
}

// As exporters join the directions of a recurrent layer, and then put the batch first.
OX_REWRITE(joined_directions,
           "Transpose(joined: Reshape(steps: Transpose(LSTM|GRU|RNN(...)), _), perm=[1, 0, 2])") {
    const ox_type *from = ox_type_of(g, OX_GOT(steps));
    const ox_type *to = ox_type_of(g, OX_GOT(joined));
    ox_node reshape = ox_maker(g, OX_GOT(joined));
    if (from->rank != 4 || from->dims[0] != to->dims[0] || from->dims[1] != to->dims[1] ||
        !ox_is_read_once(m, OX_GOT(joined)) || !ox_is_known_reshape(g, &reshape))
        return 0;
    ox_id swapped =
        OX_MAKE(Transpose, ox_arg(OX_GOT(steps)), ox_named("perm", ox_arg_syms((ox_sym[]){1, 0, 2, 3}, 4)));
    return swapped ? ox_reshaped(m, swapped, 3, ox_type_of(g, m->root)->dims, -1) : 0;
}

OX_FAMILY(ox_clean_reshapes, .stages = OX_CLEANING, .compares_sizes = true,
          OX_RULES(&same_shape, &two_reshapes, &flattened_product, &flattened_transpose, &joined_directions,
                   &computed_target, &computed_expansion, &expansion_before_broadcast, &decided_choice,
                   &whole_slice));
