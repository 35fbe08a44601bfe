#include "ir/loaded.h"
#include "ir/notes.h"

bool ox_graph_init(ox_graph *g, int opset) {
    *g = (ox_graph){.arena.error = &g->error, .scratch.error = &g->error, .opset = opset, .body = OX_ROOT};
    ox_syms_init(&g->syms, &g->arena);
    ox_table_init(&g->strings, &g->arena, sizeof(ox_id));
    ox_table_init(&g->types, &g->arena, 0);
    ox_table_init(&g->blobs, &g->arena, sizeof(ox_id));
    ox_table_init(&g->attr_sets, &g->arena, 0);
    ox_table_init(&g->constants, &g->arena, sizeof(ox_id));
    ox_table_init(&g->schemas, &g->arena, sizeof(void *));
    ox_table_init(&g->broadcasts, &g->arena, sizeof(ox_sym));
    ox_table_init(&g->functions, &g->arena, sizeof(ox_function_entry));
    ox_table_init(&g->borrowed, &g->arena, sizeof(ox_id));
    g->unknown_type = ox_type_container(g, OX_TYPE_UNKNOWN, OX_UNDEFINED, NULL);
    // The scratch arena keeps this first chunk, so that a call which needs little never allocates.
    return g->unknown_type && ox_arena_alloc(&g->scratch, 1) &&
           ox_vec_push(&g->error, &g->values, (ox_value){.type = g->unknown_type}) &&
           ox_vec_push(&g->error, &g->nodes, (ox_node){0}) && ox_vec_push(&g->error, &g->operands, 0) &&
           ox_vec_push(&g->error, &g->bodies, (ox_body){0}) &&
           ox_vec_push(&g->error, &g->bodies, (ox_body){.first_node = 1, .is_open = true});
}

static void free_loaded(struct ox_loaded *loaded) {
    ox_table_free(&loaded->places);
    void *blocks[] = {loaded->encoded.data, loaded->nodes.items, (void *)loaded->default_attrs.items,
                      loaded->renamed.items, loaded};
    for (uint32_t i = 0; i < OX_COUNT(blocks); i++)
        ox_free(blocks[i]);
}

void ox_graph_free(ox_graph *g) {
    if (g->loaded)
        free_loaded(g->loaded);
    for (uint32_t i = 0; i < g->data.count; i++)
        ox_source_release(g->data.items[i].source);
    for (uint32_t i = 0; i < g->bodies.count; i++) {
        ox_free(g->bodies.items[i].inputs.items);
        ox_free(g->bodies.items[i].outputs.items);
    }
    void *blocks[] = {g->values.items,      g->nodes.items,   g->operands.items, g->bodies.items,
                      g->data.items,        g->domains.items, g->memo,           g->shared,
                      g->first_users.items, g->cached_calls,  g->defaults.items};
    for (uint32_t i = 0; i < OX_COUNT(blocks); i++)
        ox_free(blocks[i]);
    ox_table *tables[] = {&g->strings,   &g->types,   &g->blobs,      &g->attr_sets, &g->constants,
                          &g->functions, &g->schemas, &g->broadcasts, &g->borrowed};
    for (uint32_t i = 0; i < OX_COUNT(tables); i++)
        ox_table_free(tables[i]);
    ox_syms_free(&g->syms);
    ox_arena_free(&g->scratch);
    ox_arena_free(&g->arena);
}

static void *zeroed_array(ox_graph *g, uint32_t count, size_t item_size) {
    void *items = ox_arena_alloc(&g->arena, count * item_size);
    return items ? memset(items, 0, count * item_size) : NULL;
}

bool ox_graph_add_notes(ox_graph *g) {
    uint32_t outputs = ox_body_at(g, OX_ROOT)->outputs.count;
    struct ox_notes notes = {
        .nodes = {.items = zeroed_array(g, g->nodes.count, sizeof(ox_node_note)), .count = g->nodes.count},
        .values = {.items = zeroed_array(g, g->values.count, sizeof(ox_bytes)), .count = g->values.count},
        .outputs = {.items = zeroed_array(g, outputs, sizeof(ox_bytes)), .count = outputs},
    };
    g->notes = g->error.status ? NULL : ox_arena_copy(&g->arena, &notes, sizeof notes);
    return g->notes != NULL;
}

void ox_graph_offer_dims(ox_graph *g, ox_id value) {
    const ox_type *type = ox_type_of(g, value);
    for (int axis = 0; axis < type->rank && type->kind == OX_TYPE_TENSOR; axis++) {
        if (ox_sym_is_const(type->dims[axis]) || type->dims[axis] == OX_UNKNOWN)
            continue;
        ox_expr_info *info = ox_sym_info(&g->syms, type->dims[axis]);
        if (!ox_value_is_visible(g, info->source)) {
            info->source = value;
            info->axis = (int16_t)axis;
        }
    }
}

ox_id ox_graph_intern(ox_graph *g, const char *string, size_t size) {
    const void *copy = size ? ox_table_intern(&g->strings, string, size) : NULL;
    return copy ? ox_key_id(copy) : 0;
}
