#include "trace/live.h"

static inline void mark(ox_marks marks, ox_id value, uint8_t flags) {
    if (value >= marks.first_value)
        marks.values[value - marks.first_value] |= flags;
}

static void mark_outputs(const ox_graph *g, ox_id body, ox_marks marks) {
    const ox_id_vec *outputs = &ox_body_at(g, body)->outputs;
    for (uint32_t i = 0; i < outputs->count; i++)
        mark(marks, outputs->items[i], OX_LIVE | OX_IS_OUTPUT);
    ox_id end = ox_body_at(g, body)->has_guards ? ox_body_end(g, body) : 0;
    for (ox_id id = ox_body_at(g, body)->first_node; id < end; id++)
        if (ox_node_at(g, id)->flags & OX_NODE_GUARD && ox_node_at(g, id)->body == body)
            mark(marks, ox_node_at(g, id)->first_output, OX_IS_GUARD);
}

static void mark_bodies(const ox_graph *g, const ox_node *node, ox_marks marks) {
    mark_outputs(g, node->schema->function, marks);
    for (uint32_t i = 0; i < ox_attrs_count(node->attrs); i++) {
        const ox_attr *attr = &node->attrs[i];
        if (attr->kind == OX_ATTR_GRAPH)
            mark_outputs(g, attr->id, marks);
        for (uint32_t j = 0; attr->kind == OX_ATTR_GRAPHS && j < attr->count; j++)
            mark_outputs(g, attr->ids[j], marks);
    }
}

ox_id ox_mark_live(const ox_graph *g, ox_id body, ox_marks marks) {
    mark_outputs(g, body, marks);
    return ox_mark_needed(g, body, marks);
}

ox_id ox_mark_needed(const ox_graph *g, ox_id body, ox_marks marks) {
    ox_id first_misinferred = 0;
    for (ox_id id = ox_body_end(g, body); id-- > ox_body_at(g, body)->first_node;) {
        const ox_node *node = ox_node_at(g, id);
        uint8_t used = 0;
        for (uint32_t i = 0; i < node->output_count; i++) {
            uint8_t flags = marks.values[node->first_output + i - marks.first_value];
            used |= flags & OX_IS_GIVEN ? 0 : flags;
        }
        if (!(used & (OX_LIVE | OX_IS_GUARD)))
            continue;
        marks.nodes[id - marks.first_node] |= OX_LIVE;
        const ox_id *inputs = ox_node_inputs(g, node);
        for (uint32_t i = 0; i < node->input_count; i++)
            mark(marks, inputs[i], OX_LIVE);
        if (node->schema->flags & OX_SCHEMA_RANDOM) // as is every op that has a body
            mark_bodies(g, node, marks);
        if (node->flags & OX_NODE_MISINFERRED)
            first_misinferred = id;
    }
    return first_misinferred;
}
