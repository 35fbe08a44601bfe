#include "trace/record.h"

#include "base/hash.h"
#include "infer/infer.h"
#include "trace/fed_bools.h"
#include "trace/guard.h"
#include "trace/repair.h"

// The shared nodes, by a hash of what they compute. A slot may be stale: each hit is compared in full.
struct ox_shared {
    uint32_t mask, used;
    struct shared_slot {
        uint32_t hash;
        ox_id node;
    } slots[];
};

static uint32_t hash_node(const ox_node_spec *spec) {
    uint64_t hash = ox_hash_mix((uintptr_t)spec->schema << 16, (uintptr_t)spec->attrs + spec->output_count);
    for (uint32_t i = 0; i < spec->input_count; i++)
        hash = ox_hash_mix(hash, spec->inputs[i]);
    return (uint32_t)hash;
}

static bool can_stand_in(const ox_graph *g, ox_id id, const ox_node_spec *spec) {
    if (id >= g->nodes.count)
        return false;
    const ox_node *node = ox_node_at(g, id);
    return node->schema == spec->schema && node->attrs == spec->attrs &&
           node->input_count == spec->input_count && node->output_count == spec->output_count &&
           ox_value_is_reusable(g, node->first_output) &&
           memcmp(ox_node_inputs(g, node), spec->inputs, spec->input_count * sizeof(ox_id)) == 0;
}

// The slot that has this hash, or else the free one where it goes. Two nodes with one hash share a slot.
static struct shared_slot *slot_for(struct ox_shared *shared, uint32_t hash) {
    uint32_t i = hash & shared->mask;
    while (shared->slots[i].node && shared->slots[i].hash != hash)
        i = (i + 1) & shared->mask;
    return &shared->slots[i];
}

static bool make_room_to_share(ox_graph *g) {
    struct ox_shared *old = g->shared;
    if (old && old->used < old->mask / 2)
        return true;
    size_t count = old ? ((size_t)old->mask + 1) * 2 : 64;
    struct ox_shared *shared = ox_zeroed(&g->error, 1, sizeof *shared + count * sizeof shared->slots[0]);
    if (!shared)
        return false;
    shared->mask = (uint32_t)(count - 1);
    shared->used = old ? old->used : 0;
    for (size_t i = 0; old && i <= old->mask; i++)
        if (old->slots[i].node)
            *slot_for(shared, old->slots[i].hash) = old->slots[i];
    ox_free(old);
    g->shared = shared;
    return true;
}

bool ox_fail_escaped(ox_graph *g, ox_id value) {
    if (!ox_value_at(g, value)->body)
        return ox_fail(&g->error, OX_E_TRACE,
                       "a %s tensor was made by a call that failed, and no longer exists",
                       ox_type_text(g, ox_type_of(g, value)));
    return ox_fail(&g->error, OX_E_TRACE,
                   "a %s tensor has escaped the branch, loop or function body that made it; "
                   "return it from the body instead",
                   ox_type_text(g, ox_type_of(g, value)));
}

ox_domain *ox_find_domain(const ox_graph *g, const char *name) {
    for (uint32_t i = 0; i < g->domains.count; i++)
        if (strcmp(g->domains.items[i].name, name) == 0)
            return &g->domains.items[i];
    return NULL;
}

bool ox_require_domain(ox_graph *g, const char *name, int min_version, int max_version) {
    ox_domain *domain = ox_find_domain(g, name);
    if (!domain && g->domains.count == OX_MAX_DOMAINS)
        return ox_fail(&g->error, OX_E_TRACE, "the graph is past the limit of %d domains", OX_MAX_DOMAINS);
    if (!domain) {
        ox_id string = ox_graph_intern(g, name, strlen(name));
        return string &&
               ox_vec_push(&g->error, &g->domains,
                           (ox_domain){ox_graph_string(g, string).data, min_version, max_version, false});
    }
    if (min_version > domain->max_version || max_version < domain->min_version)
        return ox_fail(&g->error, OX_E_TRACE,
                       "it needs version %d of the domain '%s', but earlier nodes need version %d, "
                       "and a model has only one",
                       min_version, name, domain->min_version);
    if (min_version > domain->min_version)
        domain->min_version = min_version;
    if (max_version < domain->max_version)
        domain->max_version = max_version;
    return true;
}

// The version of another domain that goes best with the trace's opset and with the nodes recorded so far.
static int domain_version(const ox_graph *g, const ox_schema *oldest, const ox_schema *newest) {
    int version = ox_releases[g->opset].ml_opset;
    const ox_domain *domain = ox_find_domain(g, oldest->domain);
    if (domain)
        version = version < domain->min_version   ? domain->min_version
                  : version > domain->max_version ? domain->max_version
                                                  : version;
    if (newest->flags & OX_SCHEMA_REMOVED && version >= newest->since)
        return newest->since - 1;
    return version < oldest->since ? oldest->since : version;
}

const ox_schema *ox_trace_schema(ox_graph *g, ox_op op) {
    const ox_schema *oldest = &ox_schemas[ox_ops[op].first];
    const ox_schema *newest = oldest + ox_ops[op].count - 1;
    const ox_schema *schema =
        ox_schema_at(op, oldest->domain[0] ? domain_version(g, oldest, newest) : g->opset);
    if (schema && !(schema->flags & OX_SCHEMA_REMOVED))
        return schema;
    if (schema == newest)
        ox_fail(&g->error, OX_E_TRACE, "%s was removed in opset %d, and this trace has opset %d",
                schema->name, schema->since, g->opset);
    else
        ox_fail(&g->error, OX_E_TRACE, "%s does not exist in opset %d; use oxtrace.trace(opset=%d) or newer",
                oldest->name, g->opset, schema ? schema[1].since : oldest->since);
    ox_error_needs_newer_opset(&g->error, schema != newest);
    return NULL;
}

bool ox_op_takes(ox_graph *g, ox_op op, ox_id value) {
    const ox_schema *schema = ox_trace_schema(g, op);
    return schema && ox_type_set_allows(&ox_type_sets[schema->inputs->types], ox_type_of(g, value));
}

static ox_id append_node(ox_graph *g, const ox_node_spec *spec) {
    ox_fact *facts = ox_arena_array(&g->scratch, ox_fact, spec->output_count);
    ox_inference inference = {
        g, spec->schema, spec->attrs, spec->inputs, spec->input_count, spec->output_count, facts, 0, false};
    const ox_schema *schema = spec->schema;
    if (!facts || !ox_infer(&inference) || g->error.status ||
        (schema->domain[0] && !ox_require_domain(g, schema->domain, schema->since, schema->until)) ||
        !ox_vec_reserve(&g->error, &g->nodes, 1) ||
        !ox_vec_reserve(&g->error, &g->operands, spec->input_count) ||
        !ox_vec_reserve(&g->error, &g->values, spec->output_count))
        return 0;
    g->has_misinferred |= inference.node_flags & OX_NODE_MISINFERRED;
    ox_id node = g->nodes.count++;
    ox_id first_output = g->values.count;
    g->nodes.items[node] = (ox_node){.schema = schema,
                                     .attrs = spec->attrs,
                                     .first_input = g->operands.count,
                                     .input_count = spec->input_count,
                                     .first_output = first_output,
                                     .output_count = spec->output_count,
                                     .flags = inference.node_flags,
                                     .body = g->body,
                                     .scope = g->scope};
    if (OX_UNLIKELY(g->has_guards) && schema->flags & OX_SCHEMA_RANDOM &&
        ox_holds_guard(g, ox_node_at(g, node))) {
        ox_node_at(g, node)->flags |= OX_NODE_GUARD;
        ox_body_at(g, g->body)->has_guards = true;
    }
    for (uint32_t i = 0; i < spec->input_count; i++)
        g->operands.items[g->operands.count++] = spec->inputs[i];
    for (uint32_t i = 0; i < spec->output_count; i++) {
        g->values.items[g->values.count++] = (ox_value){.type = facts[i].type,
                                                        .content = facts[i].content,
                                                        .origin = node,
                                                        .body = g->body,
                                                        .kind = OX_VALUE_NODE};
        if (inference.has_new_symbols)
            ox_graph_offer_dims(g, first_output + i);
    }
    return node;
}

// Most values are the newest input of only one shared node. That one is found through the value, which spares
// a long graph a cache miss in the table for each node. NULL if out of memory.
static ox_id *first_user(ox_graph *g, const ox_node_spec *spec) {
    ox_id newest = 0;
    for (uint32_t i = 0; i < spec->input_count; i++)
        newest = spec->inputs[i] > newest ? spec->inputs[i] : newest;
    ox_id_vec *users = &g->first_users;
    if (newest >= users->count) {
        if (!ox_vec_reserve(&g->error, users, g->values.capacity - users->count))
            return NULL;
        memset(users->items + users->count, 0, (users->capacity - users->count) * sizeof *users->items);
        users->count = users->capacity;
    }
    return &users->items[newest];
}

static ox_id share_node(ox_graph *g, const ox_node_spec *spec) {
    ox_id *first = first_user(g, spec);
    if (first && !*first)
        return *first = append_node(g, spec);
    if (first && can_stand_in(g, *first, spec))
        return *first;
    if (!first || !make_room_to_share(g))
        return 0;
    uint32_t hash = hash_node(spec);
    struct shared_slot *slot = slot_for(g->shared, hash);
    if (slot->node && can_stand_in(g, slot->node, spec))
        return slot->node;
    ox_id node = append_node(g, spec);
    if (node) {
        g->shared->used += !slot->node;
        *slot = (struct shared_slot){hash, node};
    }
    return node;
}

// A function has no initializers, so its small literals become Constant nodes.
static const ox_id *with_constant_nodes(ox_graph *g, const ox_node_spec *spec) {
    ox_id *inputs = ox_arena_array(&g->scratch, ox_id, spec->input_count);
    for (uint32_t i = 0; inputs && i < spec->input_count; i++) {
        ox_id input = spec->inputs[i];
        const ox_value *value = ox_value_at(g, input);
        bool is_literal = value->kind == OX_VALUE_DATA && !value->name && !ox_data_of(g, input)->source;
        const ox_schema *constant = ox_trace_schema(g, OX_OP_Constant);
        is_literal = is_literal && ox_type_set_allows(&ox_type_sets[constant->outputs[0].types], value->type);
        inputs[i] = is_literal ? OX_EMIT(g, Constant, ox_named("value", ox_arg(input))) : input;
    }
    return inputs;
}

ox_results ox_append(ox_graph *g, const ox_node_spec *spec) {
    ox_results failed = {0};
    if (g->error.status)
        return failed;
    if (spec->output_count > OX_MAX_OUTPUTS) {
        ox_fail(&g->error, OX_E_VALUE, "%u outputs are past the limit of %d", spec->output_count,
                OX_MAX_OUTPUTS);
        return failed;
    }
    bool reads_fed_bool = false;
    for (uint32_t i = 0; i < spec->input_count; i++) {
        if (spec->inputs[i] && !ox_check_visible(g, spec->inputs[i]))
            return failed;
        reads_fed_bool |= ox_value_at(g, spec->inputs[i])->is_fed_bool;
    }
    if (OX_UNLIKELY(ox_repairs[spec->schema->op])) {
        ox_results results = ox_repairs[spec->schema->op](g, spec);
        if (results.count || g->error.status)
            return results;
    }
    ox_node_spec local;
    if (OX_UNLIKELY(g->first_local || g->has_misinferred || reads_fed_bool)) {
        local = *spec;
        if (reads_fed_bool)
            local.inputs = ox_normal_inputs(g, &local);
        if (g->has_misinferred && !g->error.status)
            local.inputs = ox_reshape_misinferred(g, &local);
        if (g->first_local && !g->error.status)
            local.inputs = with_constant_nodes(g, &local);
        spec = &local;
        if (g->error.status)
            return failed;
    }
    ox_id *ids = ox_arena_array(&g->scratch, ox_id, spec->output_count);
    bool is_shared = spec->is_shared && !(spec->schema->flags & OX_SCHEMA_RANDOM);
    ox_id node = !ids ? 0 : is_shared ? share_node(g, spec) : append_node(g, spec);
    if (!node)
        return failed;
    if (OX_UNLIKELY(reads_fed_bool))
        ox_mark_fed_outputs(g, ox_node_at(g, node));
    for (uint32_t i = 0; i < spec->output_count; i++)
        ids[i] = ox_node_at(g, node)->first_output + i;
    return (ox_results){ids, spec->output_count};
}

ox_results ox_emit_outputs(ox_graph *g, ox_op op, const ox_operand *operands, size_t count,
                           uint32_t output_count) {
    const ox_schema *schema = ox_trace_schema(g, op);
    return schema ? ox_call(g, schema, operands, count, output_count, true) : (ox_results){0};
}

ox_id ox_emit(ox_graph *g, ox_op op, const ox_operand *operands, size_t count) {
    return ox_result(ox_emit_outputs(g, op, operands, count, 0), 0);
}

ox_id ox_cast(ox_graph *g, ox_id value, ox_dtype dtype) {
    if (ox_type_of(g, value)->dtype == dtype)
        return value;
    return OX_EMIT(g, Cast, ox_arg(value), ox_named("to", ox_arg_int(dtype)));
}

// Identity takes sequences only from opset 14 on. Before that, an item is added and taken off again.
static ox_id copy_sequence(ox_graph *g, ox_id sequence) {
    const ox_type *type = ox_type_of(g, sequence);
    ox_operand item = type->element->dtype == OX_STRING ? ox_arg_string("") : ox_arg_int(0);
    ox_id longer = OX_EMIT(g, SequenceInsert, ox_arg(sequence), item);
    ox_id copy = ox_result(
        ox_call(g, ox_trace_schema(g, OX_OP_SequenceErase), OX_OPERANDS(ox_arg(longer)), 0, false), 0);
    if (copy) {
        ox_value_at(g, copy)->type = type;
        ox_value_at(g, copy)->content = ox_value_at(g, sequence)->content;
    }
    return copy;
}

ox_id ox_identity(ox_graph *g, ox_id value) {
    if (g->opset < 14 && ox_type_of(g, value)->kind == OX_TYPE_SEQUENCE)
        return copy_sequence(g, value);
    return ox_result(ox_call(g, ox_trace_schema(g, OX_OP_Identity), OX_OPERANDS(ox_arg(value)), 0, false), 0);
}

void ox_roll_back(ox_graph *g, ox_id first_node) {
    while (g->nodes.count > first_node) {
        const ox_node *node = ox_node_at(g, g->nodes.count - 1);
        for (uint32_t i = 0; i < node->output_count; i++)
            if (ox_value_at(g, node->first_output + i)->name)
                return; // an output of the graph was declared on the way, and it must stay
        for (uint32_t i = 0; i < node->output_count; i++) {
            ox_value *value = ox_value_at(g, node->first_output + i);
            *value = (ox_value){.type = value->type};
        }
        g->operands.count = node->first_input;
        g->nodes.count--;
    }
}
