// What inference knows of small tensors: numbers become constants, and sizes are computed once, from the
// shapes of the inputs where that is no more work.
#include <math.h>

#include "rewrite/merge.h"
#include "rewrite/rule.h"
#include "trace/assumptions.h"

enum { COSTLY = 24 }; // nodes

static void pin_inputs(ox_graph *g, const ox_node *node) {
    for (uint32_t i = 0; i < node->input_count; i++)
        if (ox_value_at(g, ox_input(g, node, i))->content)
            ox_value_at(g, ox_input(g, node, i))->is_pinned = true;
}

// Runtimes differ on the larger of 0.0 and -0.0.
static bool may_choose_a_zero(const ox_graph *g, const ox_node *node) {
    ox_op op = node->schema->op;
    bool chooses = op == OX_OP_Min || op == OX_OP_Max || op == OX_OP_Relu || op == OX_OP_Clip;
    for (uint32_t i = 0; chooses && i < node->input_count; i++) {
        const ox_content *content = ox_value_at(g, ox_input(g, node, i))->content;
        for (uint32_t j = 0; content && content->is_real && j < content->count; j++)
            if (content->items[j].real == 0 && signbit(content->items[j].real))
                return true;
    }
    return false;
}

OX_REWRITE(known_numbers, "x") {
    ox_id x = m->root;
    if (!ox_value_at(g, x)->content || !ox_is_constant(g, x))
        return 0;
    ox_node node = ox_maker(g, x);
    if (node.flags & OX_NODE_GUARD || may_choose_a_zero(g, &node)) {
        ox_value_at(g, x)->content = NULL;
        return 0;
    }
    const ox_type *type = ox_type_of(g, x);
    const void *bytes = ox_constant_bytes(g, x, &g->scratch);
    pin_inputs(g, &node);
    size_t size = ox_dtype_bytes(type->dtype, ox_value_at(g, x)->content->count);
    ox_id constant = bytes ? ox_graph_constant(g, type, bytes, size) : 0;
    return constant ? ox_merge_data(ox_merger_of(m), constant) : 0;
}

// The nodes of size arithmetic that lead to the value.
static int present_cost(const ox_graph *g, ox_id value, int limit) {
    if (ox_value_at(g, value)->kind != OX_VALUE_NODE || limit <= 0)
        return 0;
    ox_node node = ox_maker(g, value);
    int cost = 1;
    for (uint32_t i = 0; node.schema->op != OX_OP_Shape && i < node.input_count && cost < limit; i++)
        cost += present_cost(g, ox_input(g, &node, i), limit - cost);
    return cost;
}

// The nodes that ox_sym_value would add.
static int cost_anew(const ox_graph *g, ox_sym size, bool as_vector) {
    const ox_expr_info *info = ox_sym_is_expr(size) ? ox_sym_info(&g->syms, size) : NULL;
    if (!info || ox_value_is_reusable(g, info->as_value[as_vector]))
        return 0;
    if (!info->depth)
        return as_vector && g->opset >= 15 ? 1 : 2;
    const ox_expr *expr = ox_sym_expr(&g->syms, size);
    // A quotient mostly comes from a window, for which the tensor's own shape is surer than a formula.
    if (expr->kind != OX_SYM_SUM && expr->kind != OX_SYM_PRODUCT)
        return COSTLY;
    bool is_sum = expr->kind == OX_SYM_SUM;
    int cost = is_sum && expr->args[0] ? 0 : -1;
    for (uint32_t i = is_sum ? 2 : 0; i < expr->count; i += 1 + is_sum)
        cost += 1 + cost_anew(g, expr->args[i], as_vector) + (is_sum && expr->args[i - 1] != 1);
    return cost;
}

// The sizes as the Shape of one tensor that has them side by side; else 0.
static ox_id part_of_shape(ox_graph *g, ox_integers sizes) {
    int first = 0;
    while (ox_sym_is_const(sizes.items[first]))
        first++;
    const ox_expr_info *info = ox_sym_info(&g->syms, sizes.items[first]);
    const ox_type *type = ox_type_of(g, info->source);
    int start = info->axis - first;
    if (ox_value_at(g, info->source)->kind != OX_VALUE_INPUT || !ox_value_is_reusable(g, info->source) ||
        start < 0 || start + sizes.count > type->rank ||
        memcmp(type->dims + start, sizes.items, (size_t)sizes.count * sizeof(ox_sym)) != 0)
        return 0;
    if (sizes.count == type->rank)
        return OX_EMIT(g, Shape, ox_arg(info->source));
    return g->opset < 15 ? 0
                         : OX_EMIT(g, Shape, ox_arg(info->source), ox_named("start", ox_arg_int(start)),
                                   ox_named("end", ox_arg_int(start + sizes.count)));
}

static ox_id computed_anew(ox_graph *g, ox_match *m, ox_integers sizes) {
    bool as_vector = ox_rank(g, m->root);
    ox_id whole = sizes.count > 1 ? part_of_shape(g, sizes) : 0;
    if (whole)
        return whole;
    ox_node node = ox_maker(g, m->root);
    const ox_node *shape = ox_producer(g, ox_input(g, &node, 0), OX_OP_Shape);
    if (shape && sizes.count == 1 && ox_value_at(g, ox_input(g, shape, 0))->kind == OX_VALUE_INPUT &&
        node.schema->op == OX_OP_Squeeze)
        return 0; // it is read in as few nodes as can be
    int cost = sizes.count > 1;
    for (int i = 0; i < sizes.count; i++)
        cost += ox_sym_is_in_view(g, sizes.items[i]) ? cost_anew(g, sizes.items[i], as_vector) : COSTLY;
    // A tensor that is only measured need not be computed at all.
    bool frees_tensor = node.schema->op == OX_OP_Shape && ox_is_read_once(m, ox_input(g, &node, 0)) &&
                        ox_value_at(g, ox_input(g, &node, 0))->kind == OX_VALUE_NODE;
    if (cost >= COSTLY || (cost > present_cost(g, m->root, COSTLY) && !frees_tensor))
        return 0;
    ox_operand list = ox_arg_syms(sizes.items, (size_t)sizes.count);
    return as_vector ? ox_operand_value(g, &list, OX_INT64) : ox_sym_value(g, sizes.items[0], false);
}

OX_REWRITE(known_sizes, "x") {
    if (!ox_value_at(g, m->root)->content || ox_dtype_of(g, m->root) != OX_INT64)
        return 0;
    ox_integers sizes = ox_integers_of(g, m->root);
    if (sizes.count < 1 || ox_are_numbers(sizes))
        return 0;
    ox_node node = ox_maker(g, m->root);
    pin_inputs(g, &node);
    ox_id earlier = ox_merge_sizes(ox_merger_of(m), m->root);
    ox_id anew = earlier != m->root || ox_rank(g, m->root) > 1 ? 0 : computed_anew(g, m, sizes);
    if (anew)
        ox_prefer_sizes(ox_merger_of(m), m->root, anew);
    return anew ? anew : earlier;
}

OX_REWRITE(one_size_of_shape, "Unsqueeze(Gather(shape: Shape(x), #axis), [0])") {
    ox_node shape = ox_maker(g, OX_GOT(shape));
    ox_integers axis = ox_integers_of(g, OX_GOT(axis));
    if (ox_rank(g, OX_GOT(axis)) || axis.count != 1)
        return 0;
    if (g->opset < 15 || ox_node_int(&shape, "start", 0) || ox_attrs_find(shape.attrs, "end") ||
        axis.items[0] < 0 || axis.items[0] >= ox_rank(g, OX_GOT(x)))
        return OX_EMIT(g, Gather, ox_arg(OX_GOT(shape)), ox_arg_syms(axis.items, 1));
    return OX_EMIT(g, Shape, ox_arg(OX_GOT(x)), ox_named("start", ox_arg_int(axis.items[0])),
                   ox_named("end", ox_arg_int(axis.items[0] + 1)));
}

OX_FAMILY(ox_clean_sizes, .stages = OX_CLEANING, .compares_sizes = true,
          OX_RULES(&known_numbers, &one_size_of_shape, &known_sizes));
