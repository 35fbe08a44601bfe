#include "trace/body.h"

#include "trace/assumptions.h"
#include "trace/fed_bools.h"
#include "trace/tie.h"

ox_id ox_body_open(ox_graph *g) {
    uint16_t depth = ox_body_at(g, g->body)->depth + 1;
    if (g->error.status)
        return 0;
    if (depth > OX_MAX_NESTING)
        return ox_fail(&g->error, OX_E_TRACE,
                       "bodies are nested more than %d deep, which protobuf cannot read", OX_MAX_NESTING);
    if (!ox_vec_push(&g->error, &g->bodies,
                     (ox_body){.parent = g->body,
                               .function = ox_body_at(g, g->body)->function,
                               .outer_scope = g->scope,
                               .outer_first_local = g->first_local,
                               .first_node = g->nodes.count,
                               .depth = depth,
                               .is_open = true}))
        return 0;
    return g->body = g->bodies.count - 1;
}

ox_id ox_body_add_input(ox_graph *g, const ox_type *type) {
    ox_id_vec *inputs = &ox_body_at(g, g->body)->inputs;
    ox_id value = ox_graph_add_value(g, (ox_value){.type = ox_type_with_symbols(g, type),
                                                   .origin = inputs->count,
                                                   .body = g->body,
                                                   .kind = OX_VALUE_INPUT});
    if (!value || !ox_vec_push(&g->error, inputs, value))
        return 0;
    ox_graph_offer_dims(g, value);
    return value;
}

static ox_id leave(ox_graph *g) {
    ox_id id = g->body;
    ox_body *body = ox_body_at(g, id);
    body->is_open = false;
    body->end_node = g->nodes.count;
    g->body = body->parent;
    g->scope = body->outer_scope;
    g->first_local = body->outer_first_local;
    return id;
}

ox_id ox_body_close(ox_graph *g, const ox_id *outputs, size_t count) {
    // A re-trace is still in the scope of its last node. In that of ties, new nodes would pass for ties.
    g->scope = ox_body_at(g, g->body)->function == g->body ? 0 : ox_body_at(g, g->body)->outer_scope;
    ox_guard_inferred_sizes(g, outputs, count);
    if (OX_UNLIKELY(ox_body_at(g, g->body)->has_guards) && !g->error.status) {
        ox_id *tied = ox_arena_copy(&g->scratch, outputs, count * sizeof *outputs);
        if (tied) {
            ox_tie_body(g, tied, count);
            outputs = tied;
        }
    }
    OX_BECAUSE(body_outputs_need_nodes); // so each comes from its own node in the body
    ox_table taken;
    ox_table_init(&taken, &g->scratch, 0);
    for (size_t i = 0; i < count && !g->error.status; i++) {
        ox_id id = ox_normal_bool(g, outputs[i]);
        const ox_value *value = ox_value_at(g, id);
        if (value->kind != OX_VALUE_NODE || value->body != g->body || ox_table_find(&taken, &id, sizeof id))
            id = ox_identity(g, id);
        if (id && ox_table_intern(&taken, &id, sizeof id))
            (void)ox_vec_push(&g->error, &ox_body_at(g, g->body)->outputs, id);
    }
    ox_table_free(&taken);
    if (!g->error.status)
        return leave(g);
    ox_body_abandon(g);
    return 0;
}

void ox_body_abandon(ox_graph *g) {
    ox_roll_back(g, ox_body_at(g, g->body)->first_node);
    leave(g);
}

void ox_body_pause(ox_graph *g) {
    ox_body_at(g, leave(g))->is_paused = true;
}

void ox_body_resume(ox_graph *g, ox_id body) {
    ox_body_at(g, body)->is_open = true;
    ox_body_at(g, body)->is_paused = false;
    g->body = body;
}

void ox_body_dissolve(ox_graph *g, ox_id body) {
    ox_body *dissolved = ox_body_at(g, body);
    for (ox_id id = dissolved->first_node; id < dissolved->end_node && id < g->nodes.count; id++) {
        ox_node *node = ox_node_at(g, id);
        if (node->body != body)
            continue;
        node->body = g->body;
        for (uint32_t i = 0; i < node->output_count; i++)
            ox_value_at(g, node->first_output + i)->body = g->body;
    }
    for (ox_id id = body + 1; id < g->bodies.count; id++) {
        ox_body *inner = ox_body_at(g, id);
        inner->parent = inner->parent == body ? g->body : inner->parent;
        inner->depth = (uint16_t)(ox_body_at(g, inner->parent)->depth + 1);
    }
    ox_body_at(g, g->body)->has_guards |= dissolved->has_guards;
    dissolved->has_guards = dissolved->is_paused = false;
    dissolved->end_node = dissolved->first_node;
}
