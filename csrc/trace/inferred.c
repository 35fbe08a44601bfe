// Guards the inferred sizes that are only usually true, where the trace has used them.
#include "trace/assumptions.h"
#include "trace/guard.h"
#include "trace/live.h"

// Why the run may give another size.
enum {
    MAY_ROUND = 1,   // a pool's window may not fit its input, or Resize's product not be exact in float32
    MAY_REPLACE = 2, // a Reshape may copy a dim for a 0, or a Loop make no pass
};

// A sum is taken apart in what is computed from it, so its quotients tell of it too.
static bool is_used(const ox_graph *g, ox_sym size) {
    const ox_expr_info *info = ox_sym_is_expr(size) ? ox_sym_info(&g->syms, size) : NULL;
    if (!info || !info->depth)
        return false;
    const ox_expr *expr = ox_sym_expr(&g->syms, size);
    bool is_relied = info->relied & (OX_RELIES_ON_VALUE | OX_IS_OPERAND);
    for (uint32_t i = 2; expr->kind == OX_SYM_SUM && i < expr->count; i += 2)
        is_relied |= is_used(g, expr->args[i]);
    return is_relied;
}

static bool is_computed_with(const ox_graph *g, ox_sym size) {
    return ox_sym_is_expr(size) && ox_sym_is_relied_on(g, size, OX_IS_COMPUTED_WITH);
}

// How many followed integers it has.
static uint32_t integer_count(const ox_graph *g, ox_id value) {
    const ox_content *content = ox_value_at(g, value)->content;
    return content && !content->is_real && ox_type_of(g, value)->kind == OX_TYPE_TENSOR ? content->count : 0;
}

static ox_sym integer_at(const ox_graph *g, ox_id value, uint32_t i) {
    return i < integer_count(g, value) ? ox_value_at(g, value)->content->items[i].sym : OX_UNKNOWN;
}

static void mark_sizes_in(ox_graph *g, ox_id value) {
    for (uint32_t i = 0; i < integer_count(g, value); i++) {
        ox_sym size = integer_at(g, value, i);
        if (ox_sym_is_expr(size) && ox_sym_info(&g->syms, size)->relied & OX_RELIES_ON_VALUE)
            ox_sym_rely(&g->syms, size, OX_IS_COMPUTED_WITH);
    }
}

// The used sizes that go further than into other sizes and the targets of Reshape.
static void mark_computed_with(ox_graph *g, const ox_id *outputs, size_t count) {
    for (size_t i = 0; i < count; i++)
        mark_sizes_in(g, outputs[i]);
    for (ox_id id = ox_body_at(g, g->body)->first_node; id < g->nodes.count; id++) {
        const ox_node *node = ox_node_at(g, id);
        if (node->input_count && node->schema->op != OX_OP_Reshape && !integer_count(g, node->first_output))
            for (uint32_t i = 0; i < node->input_count; i++)
                mark_sizes_in(g, ox_node_inputs(g, node)[i]);
    }
}

// Whether a 0 at this place of a Reshape's target could copy another size, and the Reshape still succeed.
static bool may_copy(ox_graph *g, const ox_node *node, int axis) {
    const ox_attr *allows_zero = ox_attrs_find(node->attrs, "allowzero");
    const ox_type *data = ox_type_of(g, ox_node_inputs(g, node)[0]);
    const ox_type *result = ox_type_of(g, node->first_output);
    ox_id target = ox_node_inputs(g, node)[1];
    ox_sym size = result->dims[axis];
    if ((allows_zero && allows_zero->integer) || axis >= data->rank || !ox_sym_is_expr(size) ||
        size != integer_at(g, target, (uint32_t)axis) || ox_sym_mod(&g->syms, data->dims[axis], size) == 0)
        return false;
    bool may_stay_empty = false;
    for (int i = 0; i < result->rank; i++)
        may_stay_empty |=
            i != axis && (integer_at(g, target, (uint32_t)i) == -1 || ox_sym_is_expr(result->dims[i]));
    return may_stay_empty &&
           ox_sym_at_most(&g->syms, ox_sym_min(&g->syms, data->dims[axis], 1), size) != OX_YES;
}

static bool is_stacked(const ox_node *node, uint32_t output) {
    return node->schema->op == OX_OP_Loop && output + 2 >= node->input_count;
}

static int own_doubts(const ox_node *node) {
    switch (node->schema->op) {
    case OX_OP_Resize:
    case OX_OP_Upsample: return node->input_count < 4 ? MAY_ROUND : 0;
    case OX_OP_MaxPool:
    case OX_OP_AveragePool:
    case OX_OP_LpPool: return MAY_ROUND;
    case OX_OP_Loop: return is_stacked(node, node->output_count - 1) ? MAY_REPLACE : 0;
    default: return 0;
    }
}

static int inner_doubts(ox_graph *g, const ox_node *node);

static int doubts_in(ox_graph *g, ox_id body) {
    int doubts = 0;
    for (ox_id id = ox_body_at(g, body)->first_node; body && id < ox_body_end(g, body); id++) {
        const ox_node *node = ox_node_at(g, id);
        if (node->body != body)
            continue;
        doubts |= own_doubts(node) | inner_doubts(g, node);
        for (int i = 0; node->schema->op == OX_OP_Reshape && i < ox_type_of(g, node->first_output)->rank; i++)
            doubts |= may_copy(g, node, i) ? MAY_REPLACE : 0;
    }
    return doubts;
}

// A size may be used only after the branch, loop or function that gave it has been closed.
static int inner_doubts(ox_graph *g, const ox_node *node) {
    int doubts = doubts_in(g, node->schema->function);
    for (uint32_t i = 0; i < ox_attrs_count(node->attrs); i++)
        doubts |= node->attrs[i].kind == OX_ATTR_GRAPH ? doubts_in(g, node->attrs[i].id) : 0;
    return doubts;
}

static bool may_round(ox_graph *g, const ox_node *node, int axis, ox_sym size) {
    OX_BECAUSE(pool_takes_short_input);
    const ox_type *input = ox_type_of(g, ox_node_inputs(g, node)[0]);
    if (axis >= input->rank || size == input->dims[axis])
        return false;
    if (node->schema->op == OX_OP_Resize || node->schema->op == OX_OP_Upsample)
        return !ox_sym_is_below(&g->syms, input->dims[axis], (1 << 16) + 1);
    return ox_sym_at_most(&g->syms, ox_sym_min(&g->syms, input->dims[axis], 1), size) != OX_YES;
}

// `inner` is -1 until the node's inner doubts are known, which are the same for all its outputs.
static bool needs_guard(ox_graph *g, const ox_node *node, uint32_t output, int axis, int *inner) {
    const ox_type *type = ox_type_of(g, node->first_output + output);
    ox_sym size = type->dims[axis];
    int used = (is_used(g, size) ? MAY_ROUND : 0) | (is_computed_with(g, size) ? MAY_REPLACE : 0);
    if (!used || type->kind != OX_TYPE_TENSOR)
        return false;
    int own = own_doubts(node) & used;
    if (own & MAY_ROUND)
        return !output && may_round(g, node, axis, size);
    if (own && axis && is_stacked(node, output) && ox_sym_at_most(&g->syms, 1, type->dims[0]) != OX_YES)
        return true;
    if (*inner < 0)
        *inner = inner_doubts(g, node);
    return *inner & used;
}

static void guard_size(ox_graph *g, const ox_node *node, ox_id value, int axis) {
    ox_sym size = ox_type_of(g, value)->dims[axis];
    ox_id inferred = ox_sym_from_parts(g, size);
    if (!inferred && ox_sym_info(&g->syms, size)->source != value && ox_sym_is_in_view(g, size))
        inferred = ox_sym_value(g, size, false);
    if (inferred && ox_op_takes(g, OX_OP_Shape, value))
        ox_guard_same(g, OX_EMIT(g, Gather, ox_arg(OX_EMIT(g, Shape, ox_arg(value))), ox_arg_int(axis)),
                      inferred, ox_need(g, "%s gives the size %s", node->schema->name, ox_sym_text(g, size)));
}

// In terms of sizes, so that repeated layers share one guard. A copied dim changes what a -1 takes, too.
static void guard_target(ox_graph *g, const ox_node *node) {
    const ox_type *result = ox_type_of(g, node->first_output);
    bool rest_is_used = false;
    for (int i = 0; i < result->rank; i++)
        rest_is_used |= integer_at(g, ox_node_inputs(g, node)[1], (uint32_t)i) == -1 &&
                        is_computed_with(g, result->dims[i]);
    for (int i = 0; i < result->rank; i++) {
        if (!(rest_is_used || is_computed_with(g, result->dims[i])) || !may_copy(g, node, i))
            continue;
        ox_sym least = ox_sym_min(&g->syms, ox_type_of(g, ox_node_inputs(g, node)[0])->dims[i], 1);
        if (ox_sym_is_in_view(g, least) && ox_sym_is_in_view(g, result->dims[i]))
            ox_guard_at_most(g, least, result->dims[i], "a Reshape, in which a 0 would copy a dim");
    }
}

// Whether a used size comes back from int32, through which it was followed as if nothing could overflow.
static bool widens_a_size(const ox_graph *g, const ox_node *node) {
    ox_op op = node->schema->op;
    bool is_cast = op == OX_OP_Cast || op == OX_OP_CastLike;
    if (is_cast ? ox_type_of(g, node->first_output)->dtype != OX_INT64
                : op != OX_OP_Range && op != OX_OP_Slice)
        return false;
    for (uint32_t i = op == OX_OP_Slice; i < node->input_count; i++) {
        ox_id input = ox_node_inputs(g, node)[i];
        for (uint32_t j = 0; ox_type_of(g, input)->dtype == OX_INT32 && j < integer_count(g, input); j++)
            if (is_computed_with(g, integer_at(g, input, j)))
                return true;
    }
    return false;
}

static void guard_int32_size(ox_graph *g, ox_sym size) {
    if (ox_sym_is_expr(size) && ox_sym_is_in_view(g, size))
        ox_guard_at_most(g, size, INT32_MAX, "a size in int32");
}

static void guard_int32_sizes(ox_graph *g, ox_id value) {
    for (uint32_t i = 0; ox_type_of(g, value)->dtype == OX_INT32 && i < integer_count(g, value); i++)
        if (is_computed_with(g, integer_at(g, value, i)))
            guard_int32_size(g, integer_at(g, value, i));
}

// A comparison whose answer was proved as if nothing could overflow. The answer may have replaced it.
static bool is_proved(const ox_graph *g, const ox_node *node) {
    if (node->input_count != 2 || ox_type_of(g, node->first_output)->dtype != OX_BOOL)
        return false;
    for (uint32_t i = 0; i < integer_count(g, node->first_output); i++)
        if (ox_sym_is_const(integer_at(g, node->first_output, i)))
            return true;
    return false;
}

static void guard_int32_inputs(ox_graph *g, ox_node node) {
    for (uint32_t side = 0; side < node.input_count; side++) {
        ox_id input = ox_node_inputs(g, &node)[side];
        for (uint32_t i = 0; ox_type_of(g, input)->dtype == OX_INT32 && i < integer_count(g, input); i++)
            guard_int32_size(g, integer_at(g, input, i));
    }
}

static void guard_node(ox_graph *g, ox_node node, bool checks_int32) {
    if (node.schema->op == OX_OP_Reshape)
        guard_target(g, &node);
    if (checks_int32)
        guard_int32_sizes(g, node.first_output);
    if (!own_doubts(&node) && !(node.schema->flags & OX_SCHEMA_RANDOM)) // as is every op that has a body
        return;
    int inner = -1;
    for (uint32_t i = 0; i < node.output_count; i++)
        for (int axis = 0; axis < ox_type_of(g, node.first_output + i)->rank; axis++)
            if (needs_guard(g, &node, i, axis, &inner))
                guard_size(g, &node, node.first_output + i, axis);
}

void ox_guard_inferred_sizes(ox_graph *g, const ox_id *outputs, size_t count) {
    if (g->omits_guards || g->error.status)
        return;
    ox_id first = g->body == OX_ROOT ? 1 : ox_body_at(g, g->body)->first_node;
    ox_id end = g->nodes.count;
    // A guard would bring an unused node to life. Only the root knows its outputs by now.
    uint8_t *live = g->body == OX_ROOT ? ox_zeroed(&g->error, (size_t)end + g->values.count, 1) : NULL;
    if (live)
        ox_mark_live(g, OX_ROOT, (ox_marks){live + end, live, 0, 0});
    mark_computed_with(g, outputs, count);
    bool checks_int32 = false;
    ox_id last_proof = 0;
    for (ox_id id = first; id < end; id++) {
        checks_int32 |= widens_a_size(g, ox_node_at(g, id));
        last_proof = is_proved(g, ox_node_at(g, id)) ? id : last_proof;
    }
    for (ox_id id = first; id < end && !g->error.status; id++) {
        if (ox_node_at(g, id)->body != g->body)
            continue;
        const ox_node *node = ox_node_at(g, id);
        if (id <= last_proof && (node->schema->op == OX_OP_Cast || is_proved(g, node)))
            guard_int32_inputs(g, *node);
        if (!live || live[id])
            guard_node(g, *ox_node_at(g, id), checks_int32);
    }
    ox_free(live);
}
