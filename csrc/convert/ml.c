// ai.onnx.ml. A model has one version of it, which is settled as nodes arrive.
#include <math.h>

#include "convert/rules.h"

// The last version with TreeEnsembleClassifier and TreeEnsembleRegressor.
enum { WITH_OLDER_TREES = 4 };

// Whether the node stays in its version. From version 3 on, the trees take only a matrix.
static bool must_stay(const ox_graph *g, const ox_node_spec *spec) {
    if (spec->schema->op != OX_OP_LabelEncoder)
        return spec->input_count && ox_type_of(g, spec->inputs[0])->rank == 1;
    OX_BECAUSE(nan_key_found_from_version_4);
    const ox_attr *keys = ox_attrs_find(spec->attrs, "keys_floats");
    for (uint32_t i = 0; keys && i < keys->count; i++)
        if (isnan(keys->reals[i]))
            return true;
    return false;
}

// Whether a recorded node keeps its meaning, as it is spelt, in a newer version.
static bool can_rise(const ox_graph *g, const ox_node *node, int version) {
    const ox_schema *schema = node->schema;
    if (strcmp(schema->domain, OX_ML_DOMAIN) != 0 || schema->until >= version)
        return true;
    if (schema->flags & OX_SCHEMA_OPEN)
        return false;
    const ox_schema *newer = ox_schema_at(schema->op, version);
    ox_node_spec spec = {schema, node->attrs, ox_node_inputs(g, node), node->input_count, 0, false};
    bool is_respelt = schema->op == OX_OP_LabelEncoder && schema->since == 1;
    return !is_respelt && !must_stay(g, &spec) && !(newer->flags & OX_SCHEMA_REMOVED);
}

static bool refuse(ox_graph *g, const ox_schema *older, const char *newer, int version) {
    return ox_fail(&g->error, OX_E_TRACE,
                   "%s needs version %d of '" OX_ML_DOMAIN
                   "', in which this %s of version %d cannot be written, "
                   "and a model has only one",
                   newer, version, older->name, older->since);
}

// The first node that cannot rise to the version, or NULL.
static const ox_schema *obstacle(const ox_graph *g, int version) {
    for (ox_id id = 1; id < g->nodes.count; id++)
        if (!can_rise(g, ox_node_at(g, id), version))
            return ox_node_at(g, id)->schema;
    return NULL;
}

static bool raise_earlier_nodes(ox_graph *g, ox_domain *domain, const ox_schema *cause) {
    int version = cause->since;
    const ox_schema *stuck = obstacle(g, version);
    if (stuck)
        return refuse(g, stuck, cause->name, version);
    domain->min_version = version;
    domain->max_version = INT32_MAX;
    for (ox_id id = 1; id < g->nodes.count; id++) {
        ox_node *node = ox_node_at(g, id);
        if (strcmp(node->schema->domain, OX_ML_DOMAIN) != 0)
            continue;
        if (node->schema->until < version)
            node->schema = ox_schema_at(node->schema->op, version);
        if (node->schema->until < domain->max_version)
            domain->max_version = node->schema->until;
    }
    return true;
}

// Changes all of them or none.
static bool lower_earlier_trees(ox_graph *g, ox_domain *domain, const ox_schema *cause) {
    for (int is_sure = 0; is_sure < 2; is_sure++) {
        for (ox_id id = 1; id < g->nodes.count; id++) {
            ox_node *node = ox_node_at(g, id);
            if (node->schema->since <= WITH_OLDER_TREES || strcmp(node->schema->domain, OX_ML_DOMAIN) != 0)
                continue;
            if (node->schema->op != OX_OP_TreeEnsemble)
                return refuse(g, cause, node->schema->name, node->schema->since);
            ox_arena_mark mark = ox_arena_position(&g->scratch);
            const ox_attr *attrs = ox_regressor_attrs(g, node->attrs, ox_node_inputs(g, node)[0]);
            ox_arena_release(&g->scratch, mark);
            if (!attrs)
                return false;
            if (is_sure) {
                node->schema = ox_schema_at(OX_OP_TreeEnsembleRegressor, WITH_OLDER_TREES);
                node->attrs = attrs;
            }
        }
    }
    domain->min_version = domain->max_version = WITH_OLDER_TREES;
    return true;
}

int ox_convert_ml_target(ox_graph *g, const ox_node_spec *spec) {
    const ox_schema *from = spec->schema;
    const ox_schema *usual = ox_trace_schema(g, from->op);
    if (!usual)
        return 0;
    const ox_schema *to = usual > from && !must_stay(g, spec) ? usual : from;
    ox_domain *domain = ox_find_domain(g, OX_ML_DOMAIN);
    // The first LabelEncoder could not follow a later rise, so it is kept only where it was asked for.
    if (to->op == OX_OP_LabelEncoder && to->since == 1 && !(domain && domain->max_version == 1))
        to++;
    if (!domain)
        return to->since;
    if (to->op == OX_OP_TreeEnsemble && to->since > domain->max_version && obstacle(g, to->since))
        return WITH_OLDER_TREES;
    if (to->since > domain->max_version)
        raise_earlier_nodes(g, domain, to);
    else if (to->until < domain->min_version && to->until == WITH_OLDER_TREES)
        lower_earlier_trees(g, domain, to);
    else if (to->until < domain->min_version)
        refuse(g, to, "an earlier node", domain->min_version);
    return to->since;
}

// The first version maps between strings and their places in a list, whichever way the input's dtype asks.
void ox_up_label_encoder(ox_draft *d) {
    ox_graph *g = d->g;
    bool encodes = ox_draft_dtype(d, 0) == OX_STRING;
    ox_operand classes = ox_draft_operand(d, ox_attrs_find(d->attrs, "classes_strings"));
    ox_operand *names = ox_arena_array(&g->scratch, ox_operand, 2 * (size_t)classes.count);
    if (!classes.count)
        OX_REFUSE(d, "it has no classes");
    if (g->error.status)
        return;
    ox_operand *places = names + classes.count;
    // Of equal strings the last counts, whereas runtimes differ on equal keys.
    ox_table seen;
    ox_table_init(&seen, &g->scratch, 0);
    uint32_t first = classes.count;
    for (uint32_t i = classes.count; i--;) {
        const ox_operand *name = &classes.items[i];
        if (encodes && ox_table_find(&seen, name->string, name->count))
            continue;
        (void)ox_table_intern(&seen, name->string, name->count);
        names[--first] = *name;
        places[first] = ox_arg_int(i);
    }
    ox_table_free(&seen);
    size_t count = classes.count - first;
    ox_draft_drop(d, "classes_strings");
    ox_draft_drop(d, encodes ? "default_string" : "default_int64");
    ox_draft_set(d, encodes ? "keys_strings" : "values_strings", ox_arg_list(names + first, count));
    ox_draft_set(d, encodes ? "values_int64s" : "keys_int64s", ox_arg_list(places + first, count));
}
