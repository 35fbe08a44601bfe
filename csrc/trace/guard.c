#include "trace/guard.h"

#include <stdarg.h>
#include <stdio.h>

#include "trace/interface.h"
#include "trace/tie.h"

#define GUARD_PREFIX "guard: "
#define GUARDED_PREFIX "guarded: "

enum { LONGEST_NEED = 300, FIRST_WITH_INTEGER_ORDER = 9 };

const char *ox_need(ox_graph *g, const char *format, ...) {
    enum { ROOM = 2 * LONGEST_NEED };
    char *text = ox_arena_alloc(&g->scratch, ROOM);
    va_list arguments;
    va_start(arguments, format);
    int size = text ? vsnprintf(text, ROOM, format, arguments) : -1;
    va_end(arguments);
    return size < 0 ? "" : text;
}

// A slash would start a new scope, so a division sign stands for it. Line breaks become spaces.
static ox_id scope_for(ox_graph *g, const char *prefix, const char *need) {
    ox_text name = {.error = &g->error};
    ox_text_add(&name, prefix);
    for (size_t i = 0; need[i] && (name.size < LONGEST_NEED || (need[i] & 0xC0) == 0x80); i++) {
        if (need[i] == '/')
            ox_text_add(&name, "\xE2\x88\x95");
        else
            ox_text_append(&name, (unsigned char)need[i] < ' ' ? " " : &need[i], 1);
    }
    ox_id scope = g->error.status ? 0 : ox_inner_scope(g, (ox_bytes){name.data, name.size});
    ox_free(name.data);
    return scope;
}

// The two kinds differ in the dtype of their table, so that they never share a node.
static ox_id check(ox_graph *g, ox_id violations, ox_dtype dtype, const char *prefix, const char *need) {
    ox_operand one = ox_arg_syms(&(ox_sym){1}, 1);
    ox_id table = ox_operand_value(g, &one, dtype);
    ox_id first_node = g->nodes.count;
    // Inference would refuse an index that it knows to be out of range.
    const ox_content *content = ox_value_at(g, violations)->content;
    ox_value_at(g, violations)->content = NULL;
    ox_id token = OX_EMIT(g, Gather, ox_arg(table), ox_arg(violations));
    ox_value_at(g, violations)->content = content;
    if (token && ox_value_at(g, token)->origin >= first_node) {
        ox_id scope = scope_for(g, prefix, need);
        ox_node_at(g, ox_value_at(g, token)->origin)->scope = scope;
        ox_value_at(g, token)->content = NULL;
    }
    return token;
}

void ox_guard_zero(ox_graph *g, ox_id violations, const char *need) {
    ox_id token = g->omits_guards ? 0 : check(g, violations, OX_INT32, GUARD_PREFIX, need);
    if (!token)
        return;
    ox_node *node = ox_node_at(g, ox_value_at(g, token)->origin);
    node->flags |= OX_NODE_GUARD;
    ox_body_at(g, node->body)->has_guards = g->has_guards = true;
}

// Fails if the condition is known to be false.
static bool needs_check(ox_graph *g, ox_id condition, const char *need) {
    ox_value *value = ox_value_at(g, condition);
    if (g->error.status || !ox_check_visible(g, condition))
        return false;
    if (value->type->kind != OX_TYPE_TENSOR || value->type->dtype != OX_BOOL)
        return ox_fail(&g->error, OX_E_DTYPE, "a guard's condition must be a bool, not %s",
                       ox_type_text(g, value->type));
    bool is_proved = value->content || ox_type_size(g, value->type) == 0;
    for (uint32_t i = 0; value->content && i < value->content->count; i++) {
        if (value->content->items[i].sym == 0)
            return ox_fail(&g->error, OX_E_VALUE, "it needs that %s, which is false", need);
        is_proved &= value->content->items[i].sym == 1;
    }
    value->is_pinned |= is_proved && !g->omits_guards;
    return !is_proved && !g->omits_guards;
}

ox_id ox_count_true(ox_graph *g, ox_id flags) {
    ox_id ones = ox_cast(g, flags, OX_INT32);
    return ox_type_of(g, ones)->rank
               ? OX_EMIT(g, ReduceSum, ox_arg(ones), ox_named("keepdims", ox_arg_int(0)))
               : ones;
}

static ox_id differs(ox_graph *g, ox_operand a, ox_operand b, bool are_sizes) {
    if (OX_TARGET(sizes_compared_as_written) && are_sizes && g->opset >= FIRST_WITH_INTEGER_ORDER)
        return OX_EMIT(g, Or, ox_arg(OX_EMIT(g, Less, a, b)), ox_arg(OX_EMIT(g, Less, b, a)));
    return OX_EMIT(g, Not, ox_arg(OX_EMIT(g, Equal, a, b)));
}

static bool is_size(const ox_graph *g, ox_id value) {
    return ox_type_of(g, value)->dtype == OX_INT64 && ox_type_of(g, value)->rank == 0;
}

// The condition, or its opposite. Within logic on scalars, sizes are compared as `differs` does it.
static ox_id restated(ox_graph *g, ox_id condition, bool is_negated, int depth) {
    enum { DEEPEST = 4 };
    const ox_value *value = ox_value_at(g, condition);
    const ox_node *node =
        value->kind == OX_VALUE_NODE && depth < DEEPEST ? ox_node_at(g, value->origin) : NULL;
    ox_op op = node ? node->schema->op : OX_OP_COUNT;
    bool is_pair = (op == OX_OP_Equal || op == OX_OP_And || op == OX_OP_Or) && value->type->rank == 0;
    if (op == OX_OP_Not)
        return restated(g, ox_node_inputs(g, node)[0], !is_negated, depth + 1);
    ox_id a = is_pair ? ox_node_inputs(g, node)[0] : 0;
    ox_id b = is_pair ? ox_node_inputs(g, node)[1] : 0;
    if (is_pair && op == OX_OP_Equal && is_size(g, a)) {
        condition = differs(g, ox_arg(a), ox_arg(b), true);
        is_negated = !is_negated;
    } else if (is_pair && op != OX_OP_Equal) {
        a = restated(g, a, is_negated, depth + 1);
        b = restated(g, b, is_negated, depth + 1);
        return ox_emit(g, (op == OX_OP_And) == is_negated ? OX_OP_Or : OX_OP_And,
                       OX_OPERANDS(ox_arg(a), ox_arg(b)));
    }
    return is_negated ? OX_EMIT(g, Not, ox_arg(condition)) : condition;
}

static ox_id count_violations(ox_graph *g, ox_id condition) {
    return ox_count_true(g, restated(g, condition, true, 0));
}

void ox_guard(ox_graph *g, ox_id condition, const char *need) {
    if (needs_check(g, condition, need))
        ox_guard_zero(g, count_violations(g, condition), need);
}

void ox_guard_same(ox_graph *g, ox_id a, ox_id b, const char *need) {
    ox_guard_zero(g, ox_count_true(g, differs(g, ox_arg(a), ox_arg(b), is_size(g, a))), need);
}

ox_id ox_guarded_zero(ox_graph *g, ox_id value, ox_id violations, const char *need) {
    ox_id tied = ox_tie(g, value, ox_trap_check(g, check(g, violations, OX_INT64, GUARDED_PREFIX, need)));
    ox_value_at(g, tied)->content = NULL; // else it would be folded into a constant
    return tied;
}

ox_id ox_guarded(ox_graph *g, ox_id value, ox_id condition, const char *need) {
    if (!needs_check(g, condition, need))
        return g->error.status ? 0 : value;
    return ox_guarded_zero(g, value, count_violations(g, condition), need);
}

ox_id ox_integer_less(ox_graph *g, ox_operand a, ox_operand b) {
    ox_operand *sides[] = {&a, &b};
    for (int i = 0; i < 2 && g->opset < FIRST_WITH_INTEGER_ORDER; i++)
        *sides[i] = ox_arg(ox_cast(g, ox_operand_value(g, sides[i], OX_INT64), OX_FLOAT64));
    return OX_EMIT(g, Less, a, b);
}

static void guard_sizes(ox_graph *g, ox_sym a, bool is_equality, ox_sym b, const char *purpose) {
    ox_proof proof = g->error.status ? OX_YES : (is_equality ? ox_sym_equal : ox_sym_at_most)(&g->syms, a, b);
    if (proof == OX_YES || (proof == OX_MAYBE && g->omits_guards))
        return;
    const char *need = ox_need(g, "%s %s %s, for %s", ox_sym_text(g, a),
                               is_equality ? "==" : "<=", ox_sym_text(g, b), purpose);
    if (proof == OX_NO)
        ox_fail(&g->error, OX_E_SHAPE, "it needs that %s", need);
    ox_operand left = ox_arg(ox_sym_value(g, a, false));
    ox_operand right = ox_arg(ox_sym_value(g, b, false));
    ox_id violated = is_equality ? differs(g, left, right, true) : ox_integer_less(g, right, left);
    ox_guard_zero(g, ox_cast(g, violated, OX_INT32), need);
}

void ox_guard_at_most(ox_graph *g, ox_sym a, ox_sym b, const char *purpose) {
    guard_sizes(g, a, false, b, purpose);
}

void ox_guard_equal(ox_graph *g, ox_sym a, ox_sym b, const char *purpose) {
    guard_sizes(g, a, true, b, purpose);
}

const char *ox_guard_need(const ox_graph *g, const ox_node *node) {
    if (!node->scope || !node->schema || node->schema->op != OX_OP_Gather || node->input_count != 2 ||
        node->output_count != 1)
        return NULL;
    const char *name = ox_scope_name(g, node->scope);
    return strncmp(name, GUARD_PREFIX, strlen(GUARD_PREFIX)) == 0 ? name + strlen(GUARD_PREFIX) : NULL;
}

bool ox_checks_operand(const ox_graph *g, const ox_node *node) {
    return node->scope && node->schema->op == OX_OP_Gather && node->input_count == 2 &&
           strncmp(ox_scope_name(g, node->scope), GUARDED_PREFIX, strlen(GUARDED_PREFIX)) == 0 &&
           ox_type_of(g, ox_node_inputs(g, node)[1])->rank == 0;
}

bool ox_holds_guard(const ox_graph *g, const ox_node *node) {
    bool holds = ox_body_at(g, node->schema->function)->has_guards;
    for (uint32_t i = 0; i < ox_attrs_count(node->attrs); i++)
        holds |= node->attrs[i].kind == OX_ATTR_GRAPH && ox_body_at(g, node->attrs[i].id)->has_guards;
    return holds;
}
