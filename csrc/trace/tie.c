#include "trace/tie.h"

#include <math.h>

#include "trace/assumptions.h"
#include "trace/guard.h"
#include "trace/interface.h"
#include "trace/live.h"

#define TIE_SCOPE "oxtrace.guards"

enum {
    USUAL_SIZE = 100,          // of a symbolic dim, for comparing costs
    NEGLIGIBLE_COST = 1 << 14, // elements
    FIRST_WITH_RANGE = 11,
    INTEGER_DROP = 1 << 30, // it fits the 32 bits to which some runtimes narrow an int64
};

static ox_id token_as_integer(ox_graph *g, ox_id token, ox_dtype dtype) {
    if (!OX_TARGET(cast_to_int64_gives_sizes) || dtype != OX_INT64 || ox_type_of(g, token)->dtype == dtype)
        return ox_cast(g, token, dtype);
    return OX_EMIT(g, Gather, ox_arg_syms((ox_sym[]){0, 1}, 2), ox_arg(token));
}

static bool may_lack_rank(const ox_graph *g, ox_id value) {
    OX_BECAUSE(reductions_lose_rank); // and Div needs one
    const ox_node *least = ox_producer(g, value, OX_OP_Min);
    const ox_value *result = ox_value_at(g, least ? ox_node_inputs(g, least)[0] : value);
    ox_op op = result->kind == OX_VALUE_NODE ? ox_node_at(g, result->origin)->schema->op : OX_OP_COUNT;
    return g->opset >= 18 && (op == OX_OP_ReduceMax || op == OX_OP_ReduceMin || op == OX_OP_ReduceL1 ||
                              op == OX_OP_ReduceL2 || op == OX_OP_ReduceLogSumExp || op == OX_OP_ReduceProd);
}

static ox_id tie_node(ox_graph *g, ox_id value, ox_id token) {
    ox_dtype dtype = ox_type_of(g, value)->dtype;
    if (dtype == OX_FLOAT32 && may_lack_rank(g, value)) { // the bound is infinity, or its negative for a 0
        ox_id highest = ox_operand_value(g, &(ox_operand){.kind = OX_ARG_REAL, .real = INFINITY}, dtype);
        ox_id bound =
            OX_EMIT(g, Where, ox_arg(ox_cast(g, token, OX_BOOL)), ox_arg(highest), ox_arg_real(-INFINITY));
        return OX_EMIT(g, Min, ox_arg(value), ox_arg(bound));
    }
    switch (dtype) {
    case OX_FLOAT16:
    case OX_FLOAT32:
    case OX_FLOAT64: return OX_EMIT(g, Div, ox_arg(value), ox_arg(ox_cast(g, token, dtype)));
    case OX_INT32:
    case OX_INT64: return OX_EMIT(g, Mul, ox_arg(value), ox_arg(token_as_integer(g, token, dtype)));
    case OX_BOOL: // as `op.And`, so that it reads a fed bool itself and the nodes that normalize it wait too
        return ox_result(ox_call(g, ox_trace_schema(g, OX_OP_And),
                                 OX_OPERANDS(ox_arg(value), ox_arg(ox_cast(g, token, dtype))), 0, false),
                         0);
    default: break;
    }
    ox_id shape = OX_EMIT(g, Shape, ox_arg(value));
    return shape ? OX_EMIT(g, Reshape, ox_arg(value), ox_arg(tie_node(g, shape, token))) : 0;
}

// Hands on all that is known of the value.
static ox_id like(ox_graph *g, ox_id value, ox_id tied) {
    if (tied) {
        ox_value_at(g, tied)->type = ox_type_of(g, value);
        ox_value_at(g, tied)->content = ox_value_at(g, value)->content;
    }
    return tied;
}

ox_id ox_tie(ox_graph *g, ox_id value, ox_id token) {
    return like(g, value, g->error.status ? 0 : tie_node(g, value, token));
}

bool ox_serves_ties(const ox_graph *g, const ox_node *node) {
    return node->scope && strcmp(ox_scope_name(g, node->scope), TIE_SCOPE) == 0;
}

bool ox_is_tie(const ox_graph *g, const ox_node *node) {
    ox_op op = node->schema->op;
    if (op == OX_OP_Range) // of a trap, which must not spring in a re-trace
        return node->input_count == 3 && node->output_count == 1 && ox_serves_ties(g, node);
    return (op == OX_OP_Div || op == OX_OP_Mul || op == OX_OP_Sub || op == OX_OP_Min || op == OX_OP_And ||
            op == OX_OP_Reshape) &&
           node->input_count == 2 && node->output_count == 1 && ox_serves_ties(g, node);
}

static ox_id scope_of_ties(ox_graph *g) {
    return ox_inner_scope(g, (ox_bytes){TIE_SCOPE, strlen(TIE_SCOPE)});
}

// Records a node as if nothing were known of `count`, as for the guards themselves.
static ox_id emit_on_count(ox_graph *g, ox_op op, ox_id count, ox_operand other) {
    const ox_content *content = ox_value_at(g, count)->content;
    ox_value_at(g, count)->content = NULL;
    ox_id result = ox_emit(g, op, OX_OPERANDS(ox_arg(count), other));
    ox_value_at(g, count)->content = content;
    return result;
}

static bool needs_verdict(ox_graph *g) {
    return !ox_find_domain(g, "com.microsoft"); // the runtime of those ops checks indices
}

// The token again, through a trap: a pair is broadcast against 2 + `violations` numbers. IREE checks only the
// Expand, and OpenVINO only the Add. tract takes no computed shape but a Range's, and the Mod hides that one
// from symbolic shape inference, which would give up.
static ox_id trapped(ox_graph *g, ox_id token, ox_id violations) {
    OX_BECAUSE(indices_unchecked);
    if (g->opset < FIRST_WITH_RANGE || !needs_verdict(g))
        return token;
    g->has_guards = true; // so that a re-trace looks for ties, in a body without guards too
    ox_id end = emit_on_count(g, OX_OP_Add, ox_cast(g, violations, OX_INT32), ox_arg_int(2));
    // It waits for the guard, so that no runtime folds it and then refuses a branch that need not run.
    ox_id zero = OX_EMIT(g, Mul, ox_arg(ox_cast(g, token, OX_INT32)), ox_arg_int(0));
    ox_id numbers = OX_EMIT(g, Range, ox_arg(zero), ox_arg(end), ox_arg_int(1));
    ox_id shape = emit_on_count(g, OX_OP_Mod, OX_EMIT(g, Shape, ox_arg(numbers)), ox_arg_int(INT32_MAX));
    ox_operand ones = ox_arg_syms((ox_sym[]){1, 1}, 2);
    ox_id pair = ox_operand_value(g, &ones, OX_INT32);
    ox_id pairs = OX_EMIT(g, Expand, ox_arg(pair), ox_arg(shape));
    ox_id sums = OX_EMIT(g, Add, ox_arg(numbers), ox_arg(pairs));
    // A written size would get a new name at each saving, and tract would refuse it.
    const ox_id hidden[] = {numbers, pairs, sums};
    for (size_t i = 0; sums && i < OX_COUNT(hidden); i++) {
        ox_value_at(g, hidden[i])->type = ox_type_tensor(g, OX_INT32, OX_NO_RANK, NULL);
        ox_value_at(g, hidden[i])->content = NULL;
    }
    return ox_tie(g, token, OX_EMIT(g, Gather, ox_arg(sums), ox_arg_int(0)));
}

ox_id ox_trap_check(ox_graph *g, ox_id token) {
    const ox_node *check = g->body == OX_ROOT || g->error.status ? NULL : ox_producer(g, token, OX_OP_Gather);
    if (!check || !ox_checks_operand(g, check))
        return token;
    ox_id violations = ox_node_inputs(g, check)[1];
    ox_id outer_scope = g->scope;
    g->scope = 0; // and not the check's own
    g->scope = scope_of_ties(g);
    token = trapped(g, token, violations);
    g->scope = outer_scope;
    return token;
}

static bool can_tie(ox_graph *g, ox_id value) {
    const ox_type *type = ox_type_of(g, value);
    int64_t size = 1;
    for (int i = 0; i < type->rank; i++) // no run gives such a tensor, and Reshape refuses it
        if (type->dims[i] > 0 && OX_MUL_OVERFLOWS(size, type->dims[i], &size))
            return false;
    return type->kind == OX_TYPE_TENSOR && type->dtype && ox_dtypes[type->dtype].bits != 4 &&
           ox_dtypes[type->dtype].bits != 2 && ox_op_takes(g, OX_OP_Reshape, value);
}

// Roughly its number of elements.
static double tie_cost(ox_graph *g, ox_id value) {
    const ox_type *type = ox_type_of(g, value);
    double cost = type->rank == OX_NO_RANK ? pow(USUAL_SIZE, 4) : 1;
    for (int i = 0; i < type->rank; i++)
        cost *= ox_sym_is_const(type->dims[i]) ? (double)type->dims[i] : USUAL_SIZE;
    return value && can_tie(g, value) ? cost : INFINITY;
}

static bool is_guard_of(const ox_graph *g, ox_id node, ox_id body) {
    return ox_node_at(g, node)->flags & OX_NODE_GUARD && ox_node_at(g, node)->body == body;
}

static ox_marks new_marks(ox_graph *g) {
    uint8_t *values = ox_zeroed(&g->error, (size_t)g->values.count + g->nodes.count, 1);
    return (ox_marks){values, values ? values + g->values.count : NULL, 0, 0};
}

// A guard that waits for a result of the node, and reads none of its elements.
static void await_node(ox_graph *g, ox_node node) {
    ox_id result = node.first_output;
    while (result < node.first_output + node.output_count &&
           !(can_tie(g, result) && ox_op_takes(g, OX_OP_Cast, result)))
        result++;
    if (result == node.first_output + node.output_count)
        return;
    if (!ox_op_takes(g, OX_OP_Gather, result))
        result = ox_cast(g, result, OX_INT32);
    ox_id flat = OX_EMIT(g, Reshape, ox_arg(result), ox_arg_syms(&(ox_sym){-1}, 1));
    ox_id nothing = OX_EMIT(g, Gather, ox_arg(flat), ox_arg_syms(&(ox_sym){0}, 0));
    ox_id count = ox_cast(g, nothing, OX_INT32);
    ox_guard_zero(g, OX_EMIT(g, ReduceSum, ox_arg(count), ox_named("keepdims", ox_arg_int(0))),
                  OX_AWAITS_BODY);
}

// The inputs from the first on whose elements the node is sure to wait for, whatever a runtime folds or
// inlines.
static uint32_t awaited_inputs(const ox_node *node) {
    ox_op op = node->schema->op;
    if (op == OX_OP_Shape || op == OX_OP_Size || node->schema->function)
        return 0;
    return op == OX_OP_CastLike || op == OX_OP_If ? 1 : node->input_count;
}

// For each value, a bit for each of the first 64 outputs that is sure to wait for it. NULL if out of memory.
static uint64_t *find_waiting_outputs(ox_graph *g, const ox_id *outputs, size_t count) {
    uint64_t *waiting = ox_zeroed(&g->error, g->values.count, sizeof *waiting);
    for (size_t i = 0; waiting && i < count && i < 64; i++)
        waiting[outputs[i]] |= (uint64_t)1 << i;
    for (ox_id id = g->nodes.count; waiting && id-- > ox_body_at(g, g->body)->first_node;) {
        const ox_node *node = ox_node_at(g, id);
        for (uint32_t i = 1; i < node->output_count; i++)
            waiting[node->first_output] |= waiting[node->first_output + i];
        for (uint32_t i = 0; i < awaited_inputs(node); i++)
            waiting[ox_node_inputs(g, node)[i]] |= waiting[node->first_output];
    }
    return waiting;
}

// An If, Loop or call has tied its own results to the guards inside it. That is not enough for an output that
// uses none of them, or only a shape.
static void await_unused_holders(ox_graph *g, const ox_id *outputs, size_t count) {
    OX_BECAUSE(shapes_are_folded);
    uint64_t *waiting = NULL;
    uint64_t all = count && count <= 64 ? UINT64_MAX >> (64 - count) : 0;
    for (ox_id id = ox_body_at(g, g->body)->first_node, end = g->nodes.count; id < end; id++) {
        ox_node node = *ox_node_at(g, id);
        if (!is_guard_of(g, id, g->body) || !ox_holds_guard(g, &node))
            continue;
        if (!waiting && !(waiting = find_waiting_outputs(g, outputs, count)))
            return;
        if (!all || waiting[node.first_output] != all)
            await_node(g, node);
    }
    ox_free(waiting);
}

// The product of what the guards of the current body give, or 0 if it has none. Enters the scope of ties.
static ox_id join_guards(ox_graph *g, const ox_id *outputs, size_t count) {
    await_unused_holders(g, outputs, count);
    g->scope = scope_of_ties(g);
    ox_id token = 0;
    bool has_guards = false; // those that it once had may have been taken back
    for (ox_id id = ox_body_at(g, g->body)->first_node, end = g->nodes.count; id < end; id++) {
        ox_node node = *ox_node_at(g, id);
        has_guards |= is_guard_of(g, id, g->body);
        if (is_guard_of(g, id, g->body) && !ox_holds_guard(g, &node))
            token = token ? ox_tie(g, token, node.first_output) : node.first_output;
    }
    ox_body_at(g, g->body)->has_guards = has_guards;
    return token;
}

static bool is_live_check(ox_graph *g, ox_id id, const uint8_t *live, ox_id live_count) {
    const ox_node *node = ox_node_at(g, id);
    return id < live_count && live[id] && node->body == g->body && ox_checks_operand(g, node);
}

// The sum over the current body's guards, and the checks of operands that `live` marks; 0 if there are none.
static ox_id all_violations(ox_graph *g, const uint8_t *live, ox_id live_count) {
    ox_id total = 0;
    for (ox_id id = ox_body_at(g, g->body)->first_node, end = g->nodes.count; id < end; id++) {
        const ox_node *node = ox_node_at(g, id);
        if (is_guard_of(g, id, g->body) ? node->schema->op == OX_OP_Gather
                                        : is_live_check(g, id, live, live_count)) {
            ox_id count = ox_cast(g, ox_node_inputs(g, node)[1], OX_INT32);
            total = total ? OX_EMIT(g, Add, ox_arg(total), ox_arg(count)) : count;
        }
    }
    return total;
}

static ox_id with_verdict(ox_graph *g, ox_id token, ox_id violations) {
    OX_BECAUSE(indices_unchecked);
    ox_id verdict = ox_cast(g, emit_on_count(g, OX_OP_Equal, violations, ox_arg_int(0)), OX_INT32);
    return token ? ox_tie(g, token, verdict) : verdict;
}

static bool is_scalar(const ox_graph *g, ox_id value, ox_dtype dtype) {
    return ox_type_of(g, value)->dtype == dtype && ox_type_of(g, value)->rank == 0;
}

void ox_tie_body(ox_graph *g, ox_id *outputs, size_t count) {
    ox_id outer_scope = g->scope;
    ox_id token = join_guards(g, outputs, count);
    if (token)
        token = trapped(g, token, all_violations(g, NULL, 0));
    const ox_body *body = ox_body_at(g, g->body);
    // All of a Loop's results wait for its condition.
    if (count > 1 && body->function != g->body && body->inputs.count >= 2 &&
        is_scalar(g, outputs[0], OX_BOOL) && is_scalar(g, body->inputs.items[0], OX_INT64) &&
        is_scalar(g, body->inputs.items[1], OX_BOOL))
        count = 1;
    for (size_t i = 0; token && i < count; i++)
        if (can_tie(g, outputs[i]))
            outputs[i] = ox_tie(g, outputs[i], token);
    g->scope = outer_scope;
}

// For each value that the later nodes compute, the cheapest of the inputs and early values that it waits for.
// Sizes are left alone, since runtimes work out shapes from them.
static void find_cheapest(ox_graph *g, ox_marks early, ox_id *cheapest) {
    for (ox_id id = 1; id < g->nodes.count; id++) {
        const ox_node *node = ox_node_at(g, id);
        if (node->body != OX_ROOT || early.nodes[id])
            continue;
        ox_id best = 0;
        for (uint32_t i = 0; i < awaited_inputs(node); i++) {
            ox_id input = ox_node_inputs(g, node)[i];
            const ox_value *value = ox_value_at(g, input);
            bool is_early = value->kind == OX_VALUE_INPUT ||
                            (value->kind == OX_VALUE_NODE && early.nodes[value->origin] && !value->content);
            ox_id candidate = is_early ? input : cheapest[input];
            if (candidate && candidate != best && tie_cost(g, candidate) < tie_cost(g, best))
                best = candidate;
        }
        for (ox_id output = node->first_output; output < node->first_output + node->output_count; output++)
            cheapest[output] =
                ox_value_at(g, output)->content && ox_type_of(g, output)->kind == OX_TYPE_TENSOR ? 0 : best;
    }
}

static void swap_output(ox_graph *g, ox_id from, ox_id to) {
    ox_id_vec *outputs = &ox_body_at(g, OX_ROOT)->outputs;
    for (uint32_t i = 0; i < outputs->count; i++)
        if (outputs->items[i] == from)
            outputs->items[i] = to;
    ox_value *old = ox_value_at(g, from);
    ox_value_at(g, to)->name = old->name;
    ox_value_at(g, to)->is_output = true;
    *ox_graph_holder(g, old->name) = to;
    old->name = 0;
    old->is_output = false;
}

// Whether the verdict is to give the output impossible values. That would copy a cache, which grows from an
// input.
static bool shows_verdict(ox_graph *g, ox_id output, bool is_first) {
    ox_dtype dtype = ox_type_of(g, output)->dtype;
    const ox_node *concat = ox_producer(g, output, OX_OP_Concat);
    if (concat && !is_first && ox_value_at(g, ox_node_inputs(g, concat)[0])->kind == OX_VALUE_INPUT)
        return false;
    return ox_value_at(g, output)->kind == OX_VALUE_NODE && can_tie(g, output) &&
           (dtype == OX_FLOAT16 || dtype == OX_FLOAT32 || dtype == OX_FLOAT64 || dtype == OX_INT32 ||
            dtype == OX_INT64);
}

// A size that depends on data costs some runtimes much, so the root has a trap only as a last resort.
static bool needs_trap(ox_graph *g) {
    const ox_id_vec *outputs = &ox_body_at(g, OX_ROOT)->outputs;
    for (uint32_t i = 0; i < outputs->count; i++)
        if (shows_verdict(g, outputs->items[i], i == 0))
            return false;
    return needs_verdict(g);
}

// As ox_tie, but a verdict of 0 makes integers hugely negative, since 0 is a likely index or count.
static ox_id tie_output(ox_graph *g, ox_id output, ox_id verdict) {
    const ox_type *type = ox_type_of(g, output);
    if (type->dtype != OX_INT32 && type->dtype != OX_INT64)
        return ox_tie(g, output, verdict);
    ox_operand drops = ox_arg_syms((ox_sym[]){INTEGER_DROP, 0}, 2);
    ox_id drop = OX_EMIT(g, Gather, ox_arg(ox_operand_value(g, &drops, type->dtype)), ox_arg(verdict));
    return like(g, output, OX_EMIT(g, Sub, ox_arg(output), ox_arg(drop)));
}

static uint32_t count_readers(const ox_graph *g, ox_id value) {
    uint32_t count = 0;
    for (ox_id id = ox_value_at(g, value)->origin + 1; id < g->nodes.count; id++)
        for (uint32_t i = 0; i < ox_node_at(g, id)->input_count; i++)
            count += ox_node_inputs(g, ox_node_at(g, id))[i] == value;
    return count;
}

// The operand that is much smaller than the node's result, and spoils all of it; else 0.
static ox_id narrow_operand(ox_graph *g, const ox_node *node) {
    ox_op op = node->schema->op;
    ox_id value = op == OX_OP_MatMul || op == OX_OP_Gemm || op == OX_OP_Mul
                      ? ox_node_inputs(g, node)[op == OX_OP_Mul]
                      : 0;
    bool is_narrow = value && ox_value_at(g, value)->kind != OX_VALUE_DATA &&
                     ox_type_size(g, ox_type_of(g, value)) != 0 &&
                     2 * tie_cost(g, value) <= tie_cost(g, node->first_output);
    return is_narrow ? value : 0;
}

// A small value that a large output is made from, as a language model's logits are; else 0. The nodes that
// follow it are added to `last`, so no other node may read their results.
static ox_id narrow_source(ox_graph *g, ox_id output, ox_id_vec *last) {
    enum { MOST_NODES = 3 };
    uint32_t start = last->count;
    ox_id value = tie_cost(g, output) < NEGLIGIBLE_COST ? 0 : output;
    while (value && last->count < start + MOST_NODES && ox_value_at(g, value)->kind == OX_VALUE_NODE) {
        const ox_node *node = ox_node_at(g, ox_value_at(g, value)->origin);
        ox_id narrow = narrow_operand(g, node);
        if (!(narrow || node->schema->op == OX_OP_Add || node->schema->op == OX_OP_Reshape) ||
            (value != output && ox_value_at(g, value)->is_output) ||
            count_readers(g, value) != (value != output) ||
            !ox_vec_push(&g->error, last, ox_value_at(g, value)->origin))
            break;
        if (narrow)
            return narrow;
        value = ox_node_inputs(g, node)[0];
    }
    last->count = start;
    return 0;
}

static bool has_value(const ox_tied_values *pairs, ox_id value) {
    for (uint32_t i = 0; i < pairs->count; i++)
        if (pairs->items[i].value == value)
            return true;
    return false;
}

// An early tie is preferred, since then the guard fails before some other node does. `cheapest` is NULL if no
// output has to wait for a guard.
static void choose_ties(ox_graph *g, ox_ties *ties, ox_marks early, const ox_id *cheapest, ox_id_vec *last) {
    enum { IS_CHOSEN = 0x80 };
    const ox_id_vec *outputs = &ox_body_at(g, OX_ROOT)->outputs;
    bool has_verdict = needs_verdict(g);
    bool has_trap = needs_trap(g);
    for (uint32_t i = 0; i < outputs->count; i++) {
        ox_id output = outputs->items[i];
        ox_id source = cheapest ? cheapest[output] : 0;
        double own_cost = ox_value_at(g, output)->kind == OX_VALUE_NODE ? tie_cost(g, output) : INFINITY;
        bool waits = !cheapest || early.values[source] & IS_CHOSEN;
        if (!waits && source && tie_cost(g, source) <= own_cost + NEGLIGIBLE_COST) {
            early.values[source] |= IS_CHOSEN;
            waits = ox_vec_push(&g->error, &ties->handed_on, (ox_tied_value){source, 0});
        }
        bool is_spoilt = has_verdict && shows_verdict(g, output, i == 0);
        bool is_float = ox_dtype_is_float(ox_type_of(g, output)->dtype);
        ox_id narrow = is_spoilt && is_float ? narrow_source(g, output, last) : 0;
        if (narrow && !has_value(&ties->handed_last, narrow))
            (void)ox_vec_push(&g->error, &ties->handed_last, (ox_tied_value){narrow, 0});
        if (!narrow && (is_spoilt || ((has_trap || !waits) && isfinite(own_cost))))
            (void)ox_vec_push(&g->error, &ties->outputs, (ox_tied_value){output, 0});
    }
}

// No node reads these ties until they are written, so they are kept live as guards are.
static void hand_on(ox_graph *g, ox_tied_values *pairs, ox_id token) {
    for (uint32_t i = 0; i < pairs->count; i++)
        if ((pairs->items[i].tied = ox_tie(g, pairs->items[i].value, token)))
            ox_node_at(g, ox_value_at(g, pairs->items[i].tied)->origin)->flags |= OX_NODE_GUARD;
}

static void assign_stages(ox_graph *g, ox_ties *ties, ox_marks early, ox_id early_count,
                          const ox_id_vec *last) {
    ox_marks needed = new_marks(g); // a tie may have shared a later node, such as a Shape
    for (uint32_t i = 0; needed.values && i < ties->handed_on.count; i++)
        needed.values[ties->handed_on.items[i].tied] = OX_LIVE;
    if (needed.values && early.nodes && !g->error.status &&
        (ties->stages = ox_zeroed(&g->error, g->nodes.count, 1))) {
        if (ties->handed_on.count)
            ox_mark_needed(g, OX_ROOT, needed);
        for (ox_id id = 1; id < g->nodes.count; id++)
            ties->stages[id] =
                needed.nodes[id] || (id < early_count && early.nodes[id]) ? OX_EARLY : OX_MIDDLE;
        for (uint32_t i = 0; i < last->count; i++)
            ties->stages[last->items[i]] = OX_LAST;
    }
    ox_free(needed.values);
}

// Which nodes are live, if the root has a check of an operand; else nothing.
static ox_marks marks_for_checks(ox_graph *g) {
    ox_id id = 1;
    while (id < g->nodes.count &&
           !(ox_node_at(g, id)->body == OX_ROOT && ox_checks_operand(g, ox_node_at(g, id))))
        id++;
    ox_marks live = id < g->nodes.count ? new_marks(g) : (ox_marks){0};
    if (live.values)
        ox_mark_live(g, OX_ROOT, live);
    return live;
}

static void record_ties(ox_graph *g, ox_ties *ties, ox_id token, const uint8_t *live, ox_id live_count) {
    ox_id early_count = g->nodes.count;
    ox_marks early = new_marks(g);
    ox_id *cheapest = token && early.values ? ox_zeroed(&g->error, g->values.count, sizeof(ox_id)) : NULL;
    if (cheapest) {
        early.values[token] = OX_LIVE;
        ox_mark_needed(g, OX_ROOT, early);
        find_cheapest(g, early, cheapest);
    }
    ox_id_vec last = {0};
    ox_id violations = g->error.status ? 0 : all_violations(g, live, live_count);
    ox_id final = violations ? with_verdict(g, token, violations) : 0;
    if (final && needs_trap(g)) {
        for (ox_id id = 1; id < live_count; id++) // a check fails first, since its name says what is wrong
            if (is_live_check(g, id, live, live_count))
                final = ox_tie(g, final, ox_node_at(g, id)->first_output);
        final = trapped(g, final, violations);
    }
    if (final) {
        choose_ties(g, ties, early, cheapest, &last);
        hand_on(g, &ties->handed_on, token);
        hand_on(g, &ties->handed_last, final);
        for (uint32_t i = 0; i < ties->outputs.count; i++) {
            ox_tied_value *output = &ties->outputs.items[i];
            if ((output->tied = tie_output(g, output->value, final)))
                swap_output(g, output->value, output->tied);
        }
        ties->had_guards = ox_body_at(g, OX_ROOT)->has_guards;
        ox_body_at(g, OX_ROOT)->has_guards |= ties->handed_last.count > 0;
        assign_stages(g, ties, early, early_count, &last);
    }
    ox_free(last.items);
    ox_free(early.values);
    ox_free(cheapest);
}

void ox_tie_root(ox_graph *g, ox_ties *ties) {
    *ties = (ox_ties){.first_node = g->nodes.count};
    if (g->is_recording) // a model may be written before its trace ends
        ox_guard_assumptions(g);
    if (g->loaded || g->body != OX_ROOT)
        return;
    ox_marks live = marks_for_checks(g);
    ox_id live_count = live.nodes ? g->nodes.count : 0;
    if (live.values || ox_body_at(g, OX_ROOT)->has_guards) {
        ox_id outer_scope = g->scope;
        g->scope = 0;
        const ox_id_vec *outputs = &ox_body_at(g, OX_ROOT)->outputs;
        record_ties(g, ties, join_guards(g, outputs->items, outputs->count), live.nodes, live_count);
        g->scope = outer_scope;
    }
    ox_free(live.values);
}

void ox_untie_root(ox_graph *g, ox_ties *ties) {
    for (uint32_t i = 0; i < ties->outputs.count; i++)
        if (ties->outputs.items[i].tied)
            swap_output(g, ties->outputs.items[i].tied, ties->outputs.items[i].value);
    if (ties->handed_last.count)
        ox_body_at(g, OX_ROOT)->has_guards = ties->had_guards;
    ox_roll_back(g, ties->first_node);
    ox_free(ties->stages);
    ox_free(ties->handed_last.items);
    ox_free(ties->handed_on.items);
    ox_free(ties->outputs.items);
}
