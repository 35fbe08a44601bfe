// The driver: walks a node through the versions of its op.
#include "convert/rules.h"
#include "trace/repair.h"

static bool has_arrived(const ox_schema *schema, int target) {
    return schema->since <= target && target <= schema->until;
}

static bool is_oldest(const ox_schema *schema) {
    return schema == &ox_schemas[ox_ops[schema->op].first];
}

static bool own_inputs(ox_draft *d, const ox_id *inputs) {
    size_t room = (size_t)d->input_count + OX_MAX_FORMAL_INPUTS;
    if (!(d->inputs = ox_arena_array(&d->g->scratch, ox_id, room)))
        return false;
    for (size_t i = 0; i < room; i++)
        d->inputs[i] = i < d->input_count ? inputs[i] : 0;
    return true;
}

static ox_draft draft_of(ox_graph *g, const ox_node_spec *spec, int target) {
    return (ox_draft){.g = g,
                      .schema = spec->schema,
                      .target = target,
                      .attrs = spec->attrs,
                      .input_count = spec->input_count,
                      .output_count = spec->output_count,
                      .is_shared = spec->is_shared};
}

static ox_results walk(ox_draft *d) {
    ox_graph *g = d->g;
    while (!g->error.status && !has_arrived(d->schema, d->target)) {
        ox_convert_rule *rule = ox_convert_rule_for(d->schema, d->target);
        if (rule)
            rule(d);
        if (!d->results && !g->error.status && d->target < d->schema->since && !is_oldest(d->schema))
            ox_down_short_floats(d);
        if (d->results)
            return g->error.status ? (ox_results){0} : (ox_results){d->results, d->output_count};
        if (d->target < d->schema->since && is_oldest(d->schema))
            OX_REFUSE(d, "there is no such op in it");
        else if (!g->error.status)
            ox_draft_cross(d);
    }
    if (d->schema->flags & OX_SCHEMA_REMOVED)
        OX_REFUSE(d, "%s was removed in version %d of its domain", d->schema->name, d->schema->since);
    ox_node_spec spec = {d->schema, d->attrs, d->inputs, d->input_count, d->output_count, d->is_shared};
    // A removed version makes a detour, and so may not have reached the trace's opset.
    return g->error.status || d->schema->domain[0] ? ox_append(g, &spec) : ox_convert(g, &spec, d->target);
}

ox_results ox_draft_record(const ox_draft *d) {
    ox_draft copy = *d;
    copy.results = NULL;
    if (d->g->error.status || !own_inputs(&copy, d->inputs))
        return (ox_results){0};
    ox_draft_cross(&copy);
    return walk(&copy);
}

// The signature at the target, if the way there has no rule and the node is spelt the same. Otherwise NULL.
static const ox_schema *respelt(const ox_node_spec *spec, int target) {
    const ox_schema *schema = spec->schema;
    while (!(schema->flags & OX_SCHEMA_REMOVED) && !has_arrived(schema, target)) {
        bool is_up = target > schema->until;
        if ((!is_up && is_oldest(schema)) || ox_convert_rule_for(schema, target))
            return NULL;
        schema += is_up ? 1 : -1;
    }
    if (schema->flags & OX_SCHEMA_REMOVED || schema->input_count < spec->schema->input_count)
        return NULL;
    for (uint32_t i = 0; i < ox_attrs_count(spec->attrs); i++)
        if (!ox_schema_attr(schema, spec->attrs[i].name))
            return NULL;
    return schema;
}

// What stands in for a node may hide what is known of its outputs.
static void restore_facts(ox_graph *g, ox_results results, const ox_fact *facts, ox_id first_new) {
    for (uint32_t i = 0; i < results.count; i++) {
        ox_id value = results.ids[i];
        const ox_type *type = ox_type_of(g, value);
        if (value < first_new || ox_value_at(g, value)->kind != OX_VALUE_NODE || type == facts[i].type)
            continue;
        ox_value_at(g, value)->type = ox_type_both(g, facts[i].type, type);
        ox_graph_offer_dims(g, value);
    }
}

// An empty list of axes or sizes means the default as an attribute, but need not as an input.
static void drop_empty_lists(ox_draft *d) {
    for (uint32_t i = 0; i < d->schema->attr_count; i++) {
        const ox_attr_formal *formal = &d->schema->attrs[i];
        const ox_attr *attr = formal->position ? ox_attrs_find(d->attrs, formal->name) : NULL;
        if (attr && attr->kind == OX_ATTR_INTS && !attr->count && !formal->is_required)
            ox_draft_drop(d, formal->name);
    }
}

// Fails as recording the node in its own opset would, so that rules meet only sound nodes.
static const ox_fact *check(const ox_draft *d) {
    ox_graph *g = d->g;
    for (uint32_t i = 0; i < d->input_count; i++)
        if (d->inputs[i] && !ox_check_visible(g, d->inputs[i]))
            return NULL;
    return ox_spec_facts(
        g, &(ox_node_spec){d->schema, d->attrs, d->inputs, d->input_count, d->output_count, false});
}

static OX_COLD void advise(ox_graph *g, const ox_schema *from, int version) {
    if (g->error.status == OX_E_MEMORY || g->error.status == OX_E_HOST || from->domain[0])
        return;
    char reason[sizeof g->error.message];
    memcpy(reason, g->error.message, sizeof reason);
    char *inner_advice = strstr(reason, "; use oxtrace.trace(");
    if (inner_advice)
        *inner_advice = 0;
    g->error.status = OX_OK;
    bool is_removed = from->flags & OX_SCHEMA_REMOVED;
    bool is_newer = is_removed ? from->until != INT32_MAX : from->since > g->opset;
    int fitting = is_newer ? (is_removed ? from->until + 1 : from->since)
                           : (is_removed ? from->since - 1 : from->until);
    ox_fail(&g->error, OX_E_TRACE,
            "%s of opset %d cannot be written in opset %d (%.500s); use oxtrace.trace(opset=%d) or %s",
            from->name, version < OX_OLDEST_OPSET ? OX_OLDEST_OPSET : version, g->opset, reason, fitting,
            is_newer ? "newer" : "older");
    ox_error_needs_newer_opset(&g->error, is_newer);
}

// The version of its domain that the node is to have.
static int target_of(ox_graph *g, const ox_node_spec *spec) {
    const ox_schema *from = spec->schema;
    if (from->domain[0])
        return ox_convert_ml_target(g, spec);
    if (!(from->flags & OX_SCHEMA_REMOVED))
        return g->opset;
    return from->until < INT32_MAX ? from->until + 1 : from->since;
}

typedef struct {
    ox_node_spec spec; // first, so that a pointer to it is one to the whole
    ox_operand operands;
} formula_call;

static ox_results expand(ox_graph *g, const ox_node_spec *spec) {
    ox_draft draft = draft_of(g, spec, spec->schema->since - 1);
    draft.is_formula = true;
    draft.call = ((const formula_call *)spec)->operands;
    return own_inputs(&draft, spec->inputs) ? walk(&draft) : (ox_results){0};
}

ox_results ox_convert_formula(ox_graph *g, const ox_node_spec *spec, const ox_operand *operands,
                              size_t count) {
    formula_call call = {*spec, ox_arg_list(operands, count)};
    return ox_call_through(g, expand, &call.spec, operands, count);
}

ox_results ox_convert_foreign(ox_graph *g, const ox_node_spec *spec, int version) {
    const ox_schema *from = spec->schema;
    if (g->error.status || from->flags & OX_SCHEMA_OPEN || spec->output_count > OX_MAX_OUTPUTS ||
        (from->domain[0] && strcmp(from->domain, OX_ML_DOMAIN) != 0))
        return ox_append(g, spec);
    int target = target_of(g, spec);
    ox_node_spec moved = *spec;
    if (g->error.status)
        return (ox_results){0};
    moved.schema = respelt(spec, target);
    if (moved.schema) {
        ox_results results = ox_append(g, &moved);
        if (results.count || g->error.status == OX_E_MEMORY)
            return results;
        g->error.status = OX_OK; // the long way tells a faulty node from one that does not fit this opset
    }
    ox_draft draft = draft_of(g, spec, target);
    drop_empty_lists(&draft);
    const ox_fact *facts = own_inputs(&draft, spec->inputs) ? check(&draft) : NULL;
    if (!facts)
        return (ox_results){0};
    ox_id first_new = g->values.count;
    ox_results results = walk(&draft);
    restore_facts(g, results, facts, first_new);
    if (!g->error.status)
        return results;
    advise(g, from, version);
    return (ox_results){0};
}
