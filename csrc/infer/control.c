// If, Loop, Scan and SequenceMap. Their bodies are closed, and have been typed while they were traced.
#include <inttypes.h>

#include "infer/rule.h"

// Whether a size means anything outside the body that it was worked out in.
static bool is_visible(const ox_graph *g, ox_sym size) {
    if (ox_sym_is_const(size) || size == OX_UNKNOWN)
        return true;
    const ox_expr *expr = ox_sym_expr(&g->syms, size);
    const ox_expr_info *info = ox_sym_info(&g->syms, size);
    if (ox_value_is_visible(g, info->source))
        return true;
    if (expr->kind == OX_SYM_SYMBOL)
        return !info->source && !info->is_fresh;
    for (uint32_t i = 0; i < expr->count; i++)
        if (!is_visible(g, expr->args[i]))
            return false;
    return true;
}

static const ox_type *seen_from_outside(ox_graph *g, const ox_type *type) {
    if (type->element)
        return ox_type_container(g, type->kind, type->dtype, seen_from_outside(g, type->element));
    if (type->kind == OX_TYPE_UNKNOWN)
        return type;
    ox_sym dims[OX_MAX_RANK];
    for (int i = 0; i < type->rank; i++)
        dims[i] = is_visible(g, type->dims[i]) ? type->dims[i] : OX_UNKNOWN;
    return ox_type_tensor(g, type->dtype, type->rank, dims);
}

static const ox_type *result_of(ox_rule *r, const ox_body *body, uint32_t output) {
    return seen_from_outside(r->g, ox_type_of(r->g, body->outputs.items[output]));
}

// NULL unless the body has these numbers of inputs and outputs.
static const ox_body *body_of(ox_rule *r, const char *name, uint32_t inputs, uint32_t outputs) {
    const ox_body *body = ox_body_at(r->g, ox_attrs_find(r->attrs, name)->id);
    if (body->inputs.count != inputs)
        ox_refuse_as(r, OX_E_ARGUMENT, "'%s' must take %u inputs, not %u", name, inputs, body->inputs.count);
    else if (body->outputs.count != outputs)
        ox_refuse_as(r, OX_E_ARGUMENT, "'%s' must give %u outputs, not %u", name, outputs,
                     body->outputs.count);
    return ox_failed(r) ? NULL : body;
}

static void give_checked(ox_rule *r, uint32_t output, const ox_type *type) {
    if (!ox_type_set_allows(&ox_type_sets[r->call->schema->outputs[0].types], type)) {
        ox_refuse_as(r, OX_E_DTYPE, "cannot give %s in this opset", ox_type_text(r->g, type));
        ox_note_newer_types(r, true, 0, type);
    }
    ox_give_type(r, output, type);
}

static ox_sym only_element(const ox_content *content) {
    return content && content->count == 1 && !content->is_real ? content->items[0].sym : OX_UNKNOWN;
}

static const ox_content *visible_content(ox_rule *r, ox_id value) {
    const ox_content *content = ox_value_at(r->g, value)->content;
    for (uint32_t i = 0; content && !content->is_real && i < content->count; i++)
        if (!is_visible(r->g, content->items[i].sym))
            return NULL;
    return content;
}

OX_RULE(ox_rule_if, If) {
    if (ox_differ(r->g, ox_type_size(r->g, ox_in(r, 0)), 1))
        ox_refuse(r, "the condition must have one element");
    const ox_body *branches[] = {body_of(r, "else_branch", 0, r->output_count),
                                 body_of(r, "then_branch", 0, r->output_count)};
    ox_sym taken = only_element(ox_in_content(r, 0));
    for (uint32_t i = 0; i < r->output_count && branches[0] && branches[1] && !ox_failed(r); i++) {
        const ox_type *type =
            ox_type_either(r->g, result_of(r, branches[1], i), result_of(r, branches[0], i));
        if (ox_failed(r)) {
            ox_error_prefix(&r->g->error, "output %u of the branches", i);
        } else if (taken == 0 || taken == 1) {
            type = ox_type_both(r->g, result_of(r, branches[taken], i), type);
            r->call->outputs[i].content = visible_content(r, branches[taken]->outputs.items[i]);
        }
        give_checked(r, i, type);
    }
}

// The node that makes a value, if it is of this op.
static const ox_node *made_by(const ox_graph *g, ox_id value, ox_op op) {
    const ox_value *made = ox_value_at(g, value);
    const ox_node *node = made->kind == OX_VALUE_NODE ? ox_node_at(g, made->origin) : NULL;
    return node && node->schema->op == op ? node : NULL;
}

static ox_id past_identities(const ox_graph *g, ox_id value) {
    for (const ox_node *node; (node = made_by(g, value, OX_OP_Identity));)
        value = ox_node_inputs(g, node)[0];
    return value;
}

// A sequence that starts empty has no element shape to carry. If the body only inserts into it, it holds what
// is inserted; otherwise this is NULL.
static const ox_type *collected_type(ox_graph *g, ox_id initial, ox_id before, ox_id after) {
    const ox_value *start = ox_value_at(g, initial);
    if (start->type->kind != OX_TYPE_SEQUENCE || !start->content || start->content->items[0].sym != 0)
        return NULL;
    const ox_type *element = NULL;
    after = past_identities(g, after);
    for (const ox_node *node; (node = made_by(g, after, OX_OP_SequenceInsert));) {
        const ox_type *inserted = seen_from_outside(g, ox_type_of(g, ox_node_inputs(g, node)[1]));
        element = element ? ox_type_either(g, element, inserted) : inserted;
        after = past_identities(g, ox_node_inputs(g, node)[0]);
    }
    bool is_known = after == before && element && element->dtype;
    return is_known ? ox_type_container(g, OX_TYPE_SEQUENCE, OX_UNDEFINED, element) : NULL;
}

// A dim that the body hands on as it came keeps its first value, whatever the body calls it.
static const ox_type *carried_type(ox_rule *r, uint32_t input, ox_id before, ox_id after) {
    const ox_type *collected = collected_type(r->g, ox_input_id(r, input), before, after);
    if (collected)
        return collected;
    const ox_type *initial = ox_in(r, input);
    const ox_type *entering = ox_type_of(r->g, before);
    const ox_type *leaving = ox_type_of(r->g, after);
    const ox_type *result = seen_from_outside(r->g, leaving);
    if (leaving->rank > 0 && leaving->rank == entering->rank && leaving->rank == initial->rank) {
        ox_sym dims[OX_MAX_RANK];
        for (int i = 0; i < leaving->rank; i++)
            dims[i] = leaving->dims[i] == entering->dims[i] ? initial->dims[i] : result->dims[i];
        result = ox_type_tensor(r->g, leaving->dtype, leaving->rank, dims);
    }
    // An optional may be filled in by the first pass.
    if (initial->kind == OX_TYPE_OPTIONAL && result->kind != OX_TYPE_OPTIONAL)
        initial = initial->element;
    const ox_type *type = ox_type_either(r->g, initial, result);
    if (ox_failed(r))
        ox_error_prefix(&r->g->error, "a carried value changes its type");
    return type;
}

// The results of each pass, stacked along a new axis.
static const ox_type *stacked(ox_rule *r, const ox_type *type, int64_t axis, ox_sym passes) {
    if (type->element)
        ox_refuse_as(r, OX_E_DTYPE, "only tensors can be stacked, not %s", ox_type_text(r->g, type));
    ox_shape shape;
    ox_shape_of(&shape, type);
    if (shape.rank != OX_NO_RANK)
        ox_shape_insert(r, &shape, ox_axis(r, axis, shape.rank + 1), passes);
    return ox_type_tensor(r->g, type->dtype, shape.rank, shape.dims);
}

static ox_sym trip_count(ox_rule *r, const ox_body *body) {
    ox_id goes_on = body->outputs.items[0];
    bool starts = !ox_has(r, 1) || only_element(ox_in_content(r, 1)) == 1;
    bool never_breaks = only_element(ox_value_at(r->g, goes_on)->content) == 1 ||
                        past_identities(r->g, goes_on) == body->inputs.items[1];
    return ox_symbol_if_unknown(r, starts && never_breaks ? ox_most(r, only_element(ox_in_content(r, 0)), 0)
                                                          : OX_UNKNOWN);
}

OX_RULE(ox_rule_loop, Loop) {
    uint32_t carried = r->input_count > 2 ? r->input_count - 2 : 0;
    if (r->output_count < carried)
        ox_refuse_as(r, OX_E_ARGUMENT, "has %u outputs for %u carried values", r->output_count, carried);
    ox_in_scalar(r, 0);
    ox_in_scalar(r, 1);
    const ox_body *body = body_of(r, "body", carried + 2, r->output_count + 1);
    if (!body)
        return;
    const ox_type *condition = ox_type_of(r->g, body->outputs.items[0]);
    if (condition->element || (condition->dtype && condition->dtype != OX_BOOL))
        ox_refuse_as(r, OX_E_DTYPE, "the body's condition must be bool, not %s",
                     ox_type_text(r->g, condition));
    else if (ox_differ(r->g, ox_type_size(r->g, condition), 1))
        ox_refuse(r, "the body's condition must have one element");
    ox_sym passes = r->output_count > carried ? trip_count(r, body) : OX_UNKNOWN;
    for (uint32_t i = 0; i < r->output_count && !ox_failed(r); i++)
        give_checked(r, i,
                     i < carried
                         ? carried_type(r, i + 2, body->inputs.items[i + 2], body->outputs.items[i + 1])
                         : stacked(r, result_of(r, body, i + 1), 0, passes));
}

static ox_list scan_list(ox_rule *r, const char *name, uint32_t count) {
    ox_list list = ox_list_of(r, name, OX_NO_INPUT);
    if (list.count >= 0 && list.count != count)
        ox_refuse(r, "'%s' must have %u items, not %" PRId64, name, count, list.count);
    return list;
}

// In opset 8 the first input is 'sequence_lens', and all the others lead with a batch axis.
OX_RULE(ox_rule_scan, Scan) {
    uint32_t first = r->since < 9;
    int64_t scanned = ox_int_from(r, "num_scan_inputs", 1, 1);
    if (scanned > r->input_count - first || r->output_count < r->input_count - first - scanned) {
        ox_refuse_as(r, OX_E_ARGUMENT, "'num_scan_inputs' does not fit the numbers of inputs and outputs");
        return;
    }
    uint32_t states = r->input_count - first - (uint32_t)scanned;
    ox_list input_axes = scan_list(r, "scan_input_axes", (uint32_t)scanned);
    ox_list output_axes = scan_list(r, "scan_output_axes", r->output_count - states);
    scan_list(r, first ? "directions" : "scan_input_directions", (uint32_t)scanned);
    scan_list(r, "scan_output_directions", r->output_count - states);
    const ox_body *body = body_of(r, "body", r->input_count - first, r->output_count);
    ox_sym passes = OX_UNKNOWN;
    for (uint32_t i = 0; body && i < scanned; i++) {
        const ox_type *type = ox_in(r, first + states + i);
        if (type->rank == OX_NO_RANK)
            continue;
        int axis = ox_axis(r, input_axes.items ? input_axes.items[i] : first, type->rank);
        passes = ox_agree(r, passes, ox_dim(type, axis), "the lengths of the scanned inputs");
    }
    for (uint32_t i = 0; body && i < r->output_count && !ox_failed(r); i++) {
        const ox_type *type = result_of(r, body, i);
        if (i >= states)
            type = stacked(r, type, output_axes.items ? output_axes.items[i - states] : 0, passes);
        if (first)
            type = stacked(r, type, 0, ox_dim(ox_in(r, r->input_count - 1), 0));
        // A state keeps its shape from pass to pass.
        give_checked(r, i, i < states ? ox_type_both(r->g, ox_in(r, first + i), type) : type);
    }
}

OX_RULE(ox_rule_sequence_map, SequenceMap) {
    const ox_body *body = body_of(r, "body", r->input_count, r->output_count);
    for (uint32_t i = 0; body && i < r->output_count; i++) {
        const ox_type *element = result_of(r, body, i);
        if (element->kind == OX_TYPE_UNKNOWN)
            element = ox_type_tensor(r->g, OX_UNDEFINED, OX_NO_RANK, NULL);
        give_checked(r, i, ox_type_container(r->g, OX_TYPE_SEQUENCE, OX_UNDEFINED, element));
    }
}
