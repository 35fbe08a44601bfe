#include "rewrite/replace.h"

#include "trace/live.h"

// Marks what the host records, so that no later match takes it for a part of the source.
static ox_results ask_host(ox_replacer *r, const ox_id *arguments, uint32_t count, const ox_node *node) {
    ox_graph *g = r->derivation.g;
    ox_id first = g->values.count;
    r->match_count++;
    ox_results results = r->replace(r, arguments, count, node);
    for (uint32_t i = 0; i < results.count; i++)
        ox_check_visible(g, results.ids[i] ? results.ids[i] : results.ids[0]);
    while (results.count && r->is_replacement.count < g->values.count && !g->error.status)
        (void)ox_vec_push(&g->error, &r->is_replacement, r->is_replacement.count >= first);
    return g->error.status ? (ox_results){0} : results;
}

static ox_id one_result(ox_replacer *r, const ox_id *arguments, uint32_t count, ox_id kept) {
    ox_results results = ask_host(r, arguments, count, NULL);
    if (results.count > 1)
        ox_fail(&r->derivation.g->error, OX_E_VALUE, "the replacement gives %u values in place of one",
                results.count);
    return results.count ? results.ids[0] : kept;
}

static ox_id on_match(ox_graph *g, ox_match *m) {
    ox_replacer *r = m->context;
    (void)g;
    for (uint32_t slot = r->argument_count + 1; slot < m->pattern->slot_count; slot++)
        if (m->values[slot] < r->is_replacement.count && r->is_replacement.items[m->values[slot]])
            return 0;
    return one_result(r, m->values + 1, r->argument_count, m->root);
}

static ox_id replace_match(ox_replacer *r, ox_id value) {
    ox_graph *g = r->derivation.g;
    const ox_value *found = ox_value_at(g, value);
    ox_op op = found->kind == OX_VALUE_NODE ? ox_node_at(g, found->origin)->schema->op : OX_OP_COUNT;
    for (uint32_t i = 0; i < r->pattern_count; i++) {
        ox_match m = {.pattern = &r->patterns[i], .root = value, .handler = on_match, .context = r};
        ox_id result = m.pattern->root->ops[0]->op == op ? ox_find_match(g, &m) : 0;
        if (result)
            return result;
    }
    return value;
}

// The node is put together from the source's, since the one that was recorded may be a repaired form of it.
static void replace_node(ox_replacer *r, ox_id *results, uint32_t count) {
    ox_derivation *d = &r->derivation;
    ox_graph *g = d->g;
    ox_node node = *ox_node_at(d->source, d->node);
    ox_id *inputs = ox_arena_array(&g->scratch, ox_id, node.input_count);
    for (uint32_t i = 0; inputs && i < node.input_count; i++)
        inputs[i] = ox_inline_value(&d->in, ox_node_inputs(d->source, &node)[i]);
    const ox_value *first = ox_value_at(g, results[0]);
    node.attrs = r->attrs;
    if (node.schema->function) // its attributes are those of the call that was just made
        node.attrs = first->kind == OX_VALUE_NODE ? ox_node_at(g, first->origin)->attrs : NULL;
    ox_results given = g->error.status ? (ox_results){0} : ask_host(r, inputs, node.input_count, &node);
    if (given.count > count)
        ox_fail(&g->error, OX_E_VALUE, "the replacement gives %u values, and the node has %u", given.count,
                count);
    for (uint32_t i = 0; given.count && i < count; i++) {
        if (!ox_result(given, i) && d->in.value_marks[node.first_output + i] & (OX_LIVE | OX_IS_OUTPUT))
            ox_fail(&g->error, OX_E_VALUE,
                    "the replacement does not give the node's output %u, which is used", i);
        results[i] = ox_result(given, i) ? given.ids[i] : results[i];
    }
}

static bool is_wanted_op(const ox_replacer *r, const ox_schema *schema) {
    return r->op && strcmp(schema->name, r->op) == 0 && strcmp(schema->domain, r->domain) == 0;
}

static ox_results record(ox_derivation *d, const ox_node_spec *spec) {
    ((ox_replacer *)d)->attrs = spec->attrs;
    return ox_derive_record(d, spec);
}

static void after(ox_derivation *d, ox_id *results, uint32_t count) {
    ox_replacer *r = (ox_replacer *)d;
    ox_node node = *ox_node_at(d->source, d->node);
    if (is_wanted_op(r, node.schema))
        replace_node(r, results, count);
    else if (r->value - node.first_output < count)
        results[r->value - node.first_output] =
            one_result(r, &results[r->value - node.first_output], 1, results[r->value - node.first_output]);
    // A call or a decided If hands on values that have been seen inside it.
    bool is_new = !node.schema->function && node.schema->op != OX_OP_If;
    for (uint32_t i = 0; r->pattern_count && is_new && i < count && !d->g->error.status; i++)
        results[i] = results[i] ? replace_match(r, results[i]) : 0;
    r->attrs = NULL;
}

// An input or a weight has no node to wait for.
static void begin(ox_derivation *d) {
    ox_replacer *r = (ox_replacer *)d;
    const ox_value *value = ox_value_at(d->source, r->value);
    if (value->kind == OX_VALUE_DATA || (value->kind == OX_VALUE_INPUT && value->body == OX_ROOT)) {
        ox_id own = ox_inline_value(&d->in, r->value);
        ox_id other = own ? one_result(r, &own, 1, own) : 0;
        bool is_literal = ox_value_at(d->g, other)->kind == OX_VALUE_DATA && !ox_value_at(d->g, other)->name;
        if (is_literal && ox_value_at(d->g, own)->kind == OX_VALUE_DATA) { // it takes over the weight's name
            ox_data data = *ox_data_of(d->g, other);
            data.layout =
                ox_type_of(d->g, other) == ox_type_of(d->g, own) ? ox_data_of(d->g, own)->layout : 0;
            other = ox_derive_weight(d, own, "_replaced", ox_type_of(d->g, other), data);
        }
        d->in.values[r->value] = other;
    }
}

bool ox_replace(ox_replacer *r) {
    static const ox_derive_hooks hooks = {.begin = begin, .record = record, .after = after};
    r->derivation.hooks = &hooks;
    r->derivation.changes_shapes = true;
    bool ok = ox_derive(&r->derivation);
    ox_free(r->is_replacement.items);
    return ok;
}
