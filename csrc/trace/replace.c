// Replaces the data of weights. The contents of small ones have been tracked through the graph, so each node
// that they reach is inferred with the old contents and with the new, and must come out with the same types.
#include "infer/infer.h"
#include "trace/edit.h"

typedef struct {
    const ox_content *contents[2]; // the old and the new
    ox_id weight;                  // that it comes from; 0 if the value does not change
} change;

typedef struct {
    ox_graph *g;
    change *changes; // by value
} follower;

static OX_COLD bool refuse(ox_graph *g, ox_id weight) {
    return ox_fail(&g->error, OX_E_VALUE,
                   "the weight '%s' cannot be given other values: shapes or nodes of the graph were worked "
                   "out from them",
                   ox_graph_string(g, ox_value_at(g, weight)->name).data);
}

static void note_change(follower *f, ox_id id, const ox_content *content, ox_id weight) {
    const ox_value *value = ox_value_at(f->g, id);
    if (value->is_pinned)
        refuse(f->g, weight);
    f->changes[id] = (change){{value->content, content}, weight};
}

// Gives the values that change their old or their new contents. Returns a weight that one comes from, or 0.
static ox_id show(follower *f, const ox_id *values, uint32_t count, bool is_new) {
    ox_id weight = 0;
    for (uint32_t i = 0; i < count; i++) {
        const change *c = &f->changes[values[i]];
        if (c->weight) {
            ox_value_at(f->g, values[i])->content = c->contents[is_new];
            weight = c->weight;
        }
    }
    return weight;
}

static ox_id show_to_node(follower *f, const ox_node *node, bool is_new) {
    ox_id weight = show(f, ox_node_inputs(f->g, node), node->input_count, is_new);
    for (uint32_t i = 0; i < ox_attrs_count(node->attrs); i++) {
        const ox_body *body = ox_body_at(f->g, node->attrs[i].kind == OX_ATTR_GRAPH ? node->attrs[i].id : 0);
        ox_id inner = show(f, body->outputs.items, body->outputs.count, is_new);
        weight = weight ? weight : inner;
    }
    return weight;
}

// Each inference makes up its own symbols for the sizes that it cannot tell.
static bool is_new_symbol(ox_sym size, ox_id last_old) {
    return !ox_sym_is_const(size) && (ox_id)size > last_old;
}

static bool is_same_type(const ox_type *a, const ox_type *b, ox_id last_old) {
    if (a->rank != b->rank || a->element != b->element)
        return false;
    for (int i = 0; i < a->rank; i++)
        if (a->dims[i] != b->dims[i] &&
            !(is_new_symbol(a->dims[i], last_old) && is_new_symbol(b->dims[i], last_old)))
            return false;
    return true;
}

// The body of a function is kept for its first call only, so what a call did with contents cannot be redone.
// Floats reach a shape through few ops, and stay replaceable where the graph's functions have none of those.
static bool functions_read_floats(const ox_graph *g) {
    for (ox_id id = 1; id < g->nodes.count; id++) {
        const ox_node *node = ox_node_at(g, id);
        for (uint32_t i = 0; ox_body_at(g, node->body)->function && i < node->input_count; i++) {
            const ox_content *content = ox_value_at(g, ox_node_inputs(g, node)[i])->content;
            ox_op op = node->schema->op;
            if (content && content->is_real &&
                (op == OX_OP_Cast || op == OX_OP_CastLike || op == OX_OP_Resize || op == OX_OP_Upsample ||
                 op == OX_OP_Range || op == OX_OP_OneHot))
                return true;
        }
    }
    return false;
}

static void follow_call(follower *f, const ox_node *call, bool has_float_readers) {
    for (uint32_t i = 0; i < call->input_count; i++) {
        const change *c = &f->changes[ox_node_inputs(f->g, call)[i]];
        if (c->weight && (has_float_readers || !c->contents[0] || !c->contents[0]->is_real))
            refuse(f->g, c->weight);
        for (uint32_t j = 0; c->weight && j < call->output_count; j++)
            if (ox_value_at(f->g, call->first_output + j)->content)
                note_change(f, call->first_output + j, NULL, c->weight);
    }
}

static void follow_node(follower *f, const ox_node *node, ox_id weight) {
    ox_graph *g = f->g;
    ox_fact *facts = ox_arena_array(&g->scratch, ox_fact, 2 * (size_t)node->output_count);
    ox_id last_old = g->syms.exprs.keys.count;
    for (uint32_t is_new = 0; is_new < 2 && !g->error.status; is_new++) {
        show_to_node(f, node, is_new);
        ox_infer(&(ox_inference){.g = g,
                                 .schema = node->schema,
                                 .attrs = node->attrs,
                                 .inputs = ox_node_inputs(g, node),
                                 .input_count = node->input_count,
                                 .output_count = node->output_count,
                                 .outputs = facts + (size_t)is_new * node->output_count});
    }
    show_to_node(f, node, false);
    if (g->error.status)
        ox_error_prefix(&g->error, "the new values of the weight '%s' do not fit a %s node",
                        ox_graph_string(g, ox_value_at(g, weight)->name).data, node->schema->name);
    for (uint32_t i = 0; i < node->output_count && !g->error.status; i++) {
        const ox_fact *next = &facts[node->output_count + i];
        if (!is_same_type(facts[i].type, next->type, last_old))
            refuse(g, weight);
        else if (facts[i].content != next->content)
            note_change(f, node->first_output + i, next->content, weight);
    }
}

static void follow(follower *f, const ox_replacement *replacements, size_t count) {
    ox_graph *g = f->g;
    bool has_changes = false;
    for (size_t i = 0; i < count; i++) {
        ox_id weight = replacements[i].weight;
        const ox_content *content = ox_data_content(g, ox_type_of(g, weight), &replacements[i].data);
        if (content != ox_value_at(g, weight)->content) {
            note_change(f, weight, content, weight);
            has_changes = true;
        }
    }
    bool has_float_readers = has_changes && g->functions.keys.count && functions_read_floats(g);
    for (ox_id id = 1; has_changes && id < g->nodes.count && !g->error.status; id++) {
        const ox_node *node = ox_node_at(g, id);
        ox_id weight = show_to_node(f, node, false);
        ox_arena_mark mark = ox_arena_position(&g->scratch);
        if (weight && node->schema->function)
            follow_call(f, node, has_float_readers);
        else if (weight)
            follow_node(f, node, weight);
        ox_arena_release(&g->scratch, mark);
    }
}

// A weight's first replacement gets memory of its own, which the later ones use again.
static void *room_for(ox_graph *g, const ox_replacement *replacement) {
    const ox_data *old = ox_data_of(g, replacement->weight);
    if (old->is_replaced && old->bytes && old->size == replacement->data.size)
        return (void *)old->bytes;
    return ox_arena_alloc(&g->arena, replacement->data.size);
}

static void replace(ox_graph *g, const ox_replacement *replacement, void *room) {
    ox_data old = *ox_data_of(g, replacement->weight);
    ox_data data = {.bytes = room,
                    .source = replacement->data.source,
                    .size = replacement->data.size,
                    .is_replaced = true,
                    .layout = old.layout};
    if (data.source)
        data.source->references++;
    else if (data.size)
        memcpy(room, replacement->data.bytes, data.size);
    *ox_data_of(g, replacement->weight) = data;
    ox_source_release(old.source);
}

static uint64_t fingerprint_of(ox_graph *g, const ox_data *data) {
    ox_hashing_sink hasher = ox_hashing_sink_before(NULL, &g->error);
    ox_data_stream(data, &hasher.sink);
    return ox_fingerprint_result(&hasher.state);
}

static void check_pin(ox_graph *g, const ox_replacement *replacement) {
    if (!ox_value_at(g, replacement->weight)->is_pinned)
        return;
    ox_data old = *ox_data_of(g, replacement->weight);
    if (fingerprint_of(g, &replacement->data) != fingerprint_of(g, &old))
        refuse(g, replacement->weight);
}

bool ox_replace_weights(ox_graph *g, const ox_replacement *replacements, size_t count) {
    for (size_t i = 0; i < count && !g->error.status; i++)
        check_pin(g, &replacements[i]);
    uint32_t value_count = g->loaded ? 0 : g->values.count;
    follower f = {g, ox_zeroed(&g->error, value_count, sizeof(change))};
    void **rooms = (void **)ox_zeroed(&g->error, count, sizeof *rooms);
    if (value_count && !g->error.status)
        follow(&f, replacements, count);
    for (size_t i = 0; i < count && !g->error.status; i++)
        rooms[i] = replacements[i].data.source ? NULL : room_for(g, &replacements[i]);
    bool ok = !g->error.status;
    for (ox_id id = 1; ok && id < value_count; id++)
        show(&f, &id, 1, true);
    for (size_t i = 0; ok && i < count; i++)
        replace(g, &replacements[i], rooms[i]);
    ox_free(f.changes);
    ox_free((void *)rooms);
    return ok;
}

static const ox_node *first_reader(const ox_graph *g, ox_id value) {
    for (ox_id id = 1; id < g->nodes.count; id++)
        for (uint32_t i = 0; i < ox_node_at(g, id)->input_count; i++)
            if (ox_node_inputs(g, ox_node_at(g, id))[i] == value)
                return ox_node_at(g, id);
    return NULL;
}

ox_id ox_multiplied_transpose(const ox_graph *g, ox_id weight) {
    const ox_node *node = first_reader(g, weight);
    const ox_attr *order =
        node && node->schema->op == OX_OP_Transpose ? ox_attrs_find(node->attrs, "perm") : NULL;
    if (!order || order->count != 2 || order->integers[0] != 1 || node->body != OX_ROOT ||
        ox_value_at(g, node->first_output)->name)
        return 0;
    for (const ox_node *user = node + 1; user < g->nodes.items + g->nodes.count; user++)
        if (user->schema->op == OX_OP_MatMul && ox_node_inputs(g, user)[1] == node->first_output)
            return node->first_output;
    return 0;
}

void ox_store_transposed(ox_graph *g, ox_id weight, ox_id transposed, ox_data data) {
    ox_source_release(ox_data_of(g, weight)->source);
    *ox_data_of(g, weight) = data;
    ox_value *made = ox_value_at(g, weight);
    ox_value *stored = ox_value_at(g, transposed);
    ox_id node = stored->origin;
    stored->kind = OX_VALUE_DATA;
    stored->origin = made->origin;
    stored->name = made->name;
    stored->is_pinned |= made->is_pinned;
    *ox_graph_holder(g, stored->name) = transposed;
    made->kind = OX_VALUE_NODE;
    made->origin = node;
    made->name = 0;
    ox_node_at(g, node)->first_output = weight;
    g->operands.items[ox_node_at(g, node)->first_input] = transposed;
}
