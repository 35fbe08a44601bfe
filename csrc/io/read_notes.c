#include "io/notes.h"

#include "io/scan.h"
#include "ir/loaded.h"

// The numbers of the fields that are notes, as sets.
enum {
    MODEL_NOTES = 1 << 4 | 1 << 5 | 1 << 6, // domain, model_version, doc_string
    GRAPH_NOTES = 1 << 10 | 1 << 16,        // doc_string, metadata_props; and so are the others
    NODE_NOTES = 1 << 6 | 1 << OX_NODE_METADATA_PROPS,
    TENSOR_NOTES = 1 << OX_TENSOR_DOC_STRING | 1 << 16,
    VALUE_INFO_NOTES = 1 << 3 | 1 << 4,
    FIRST_WITH_METADATA = 10,
};

typedef struct {
    ox_graph *g;
    ox_text fields;
} collector;

// Also finds the field `name_number`, if there is a place for it.
static ox_bytes collect(collector *c, ox_bytes message, uint32_t numbers, uint32_t name_number,
                        ox_bytes *name) {
    ox_field field;
    c->fields.size = 0;
    OX_EACH_FIELD(c->g, message, field) {
        if (ox_field_is_in(&field, numbers))
            ox_text_append(&c->fields, field.start, ox_field_whole(&field).size);
        else if (name && field.part == name_number)
            *name = field.bytes;
    }
    size_t size = c->g->error.status ? 0 : c->fields.size;
    return (ox_bytes){size ? ox_arena_copy(&c->g->arena, c->fields.data, size) : NULL, size};
}

static void read_initializer(collector *c, ox_bytes message) {
    ox_graph *g = c->g;
    uint32_t offset = (uint32_t)(message.data - g->loaded->encoded.data);
    const void *place = ox_table_find(&g->loaded->places, &offset, sizeof offset);
    ox_id value = place ? ox_key_payload(place, ox_message_place)->value : 0;
    if (value && !ox_data_of(g, value)->layout && !ox_value_at(g, value)->is_pinned) // the writer notes those
        g->notes->values.items[value] = collect(c, message, TENSOR_NOTES, 0, NULL);
}

static void read_graph(collector *c, ox_bytes message) {
    ox_graph *g = c->g;
    const ox_body *root = ox_body_at(g, OX_ROOT);
    uint32_t inputs = 0;
    uint32_t outputs = 0;
    ox_field field;
    g->notes->graph = collect(c, message, GRAPH_NOTES, 0, NULL);
    OX_EACH_FIELD(g, message, field) {
        if (field.part == OX_GRAPH_INITIALIZER)
            read_initializer(c, field.bytes);
        else if (field.part == OX_GRAPH_INPUT && inputs < root->inputs.count)
            g->notes->values.items[root->inputs.items[inputs++]] =
                collect(c, field.bytes, VALUE_INFO_NOTES, 0, NULL);
        else if (field.part == OX_GRAPH_OUTPUT && outputs < root->outputs.count)
            g->notes->outputs.items[outputs++] = collect(c, field.bytes, VALUE_INFO_NOTES, 0, NULL);
    }
}

bool ox_read_notes(ox_graph *g) {
    if (!g->loaded || g->notes || !ox_graph_add_notes(g))
        return !g->error.status;
    const struct ox_loaded *loaded = g->loaded;
    collector c = {g, {.error = &g->error}};
    ox_bytes graph = {0};
    g->notes->ir_version = loaded->ir_version < FIRST_WITH_METADATA ? 0 : FIRST_WITH_METADATA;
    g->notes->model = collect(&c, (ox_bytes){loaded->encoded.data, loaded->encoded.size}, MODEL_NOTES,
                              OX_MODEL_GRAPH, &graph);
    read_graph(&c, graph);
    for (ox_id id = 1; id < g->nodes.count; id++) {
        ox_loaded_node place = loaded->nodes.items[id];
        ox_bytes name = {0};
        ox_bytes fields = collect(&c, (ox_bytes){loaded->encoded.data + place.offset, place.size}, NODE_NOTES,
                                  OX_NODE_NAME, &name);
        g->notes->nodes.items[id] = (ox_node_note){ox_graph_intern(g, name.data, name.size), fields};
    }
    ox_free(c.fields.data);
    if (g->error.status)
        g->notes = NULL;
    return !g->error.status;
}
