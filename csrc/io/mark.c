// Decides what a written model holds.
#include "io/writer.h"

static void mark_outputs(ox_writer *w, ox_id body) {
    const ox_id_vec *outputs = &ox_body_at(w->g, body)->outputs;
    for (uint32_t i = 0; i < outputs->count; i++)
        w->value_marks[outputs->items[i]] |= OX_LIVE | OX_IS_OUTPUT;
}

static void mark_bodies(ox_writer *w, const ox_attr *attrs) {
    for (uint32_t i = 0; i < ox_attrs_count(attrs); i++) {
        if (attrs[i].kind == OX_ATTR_GRAPH)
            mark_outputs(w, attrs[i].id);
        for (uint32_t j = 0; attrs[i].kind == OX_ATTR_GRAPHS && j < attrs[i].count; j++)
            mark_outputs(w, attrs[i].ids[j]);
    }
}

// Follows a disputed size through the root. It is not followed through bodies: all of them are blurred.
static void blur_from(ox_writer *w, ox_id first) {
    const ox_graph *g = w->g;
    for (ox_id value = ox_node_at(g, first)->first_output; value < g->values.count; value++)
        if (ox_value_at(g, value)->body != OX_ROOT)
            w->value_marks[value] |= OX_BLURRED;
    for (ox_id id = first; id < g->nodes.count; id++) {
        const ox_node *node = ox_node_at(g, id);
        bool is_blurred = node->flags & OX_NODE_DISPUTED || node->schema->function;
        for (uint32_t i = 0; i < node->input_count; i++)
            is_blurred |= (w->value_marks[ox_node_inputs(g, node)[i]] & OX_BLURRED) != 0;
        for (uint32_t i = 0; i < ox_attrs_count(node->attrs); i++)
            is_blurred |= node->attrs[i].kind == OX_ATTR_GRAPH;
        for (uint32_t i = 0; is_blurred && i < node->output_count; i++)
            w->value_marks[node->first_output + i] |= OX_BLURRED;
    }
}

void ox_writer_mark(ox_writer *w) {
    const ox_graph *g = w->g;
    uint8_t *marks = w->value_marks;
    ox_id first_disputed = 0;
    mark_outputs(w, OX_ROOT);
    for (ox_id id = g->nodes.count; --id;) {
        const ox_node *node = ox_node_at(g, id);
        uint8_t used = 0;
        for (uint32_t i = 0; i < node->output_count; i++)
            used |= marks[node->first_output + i];
        if (!(used & OX_LIVE))
            continue;
        w->node_marks[id] |= OX_LIVE;
        const ox_id *inputs = ox_node_inputs(g, node);
        for (uint32_t i = 0; i < node->input_count; i++)
            marks[inputs[i]] |= OX_LIVE;
        if (node->schema->flags & OX_SCHEMA_RANDOM) // as is every op that takes a body
            mark_bodies(w, node->attrs);
        if (node->flags & OX_NODE_DISPUTED)
            first_disputed = id;
    }
    if (first_disputed)
        blur_from(w, first_disputed);
}
