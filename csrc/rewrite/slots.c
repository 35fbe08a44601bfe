#include "rewrite/slots.h"

enum { LOOP_OWN_INPUTS = 2, FIRST_UNBATCHED_SCAN = 9 };

ox_id ox_node_body(const ox_node *node, uint32_t index) {
    if (node->schema->function)
        return index ? 0 : node->schema->function;
    for (uint32_t i = 0; node->schema->flags & OX_SCHEMA_RANDOM && i < ox_attrs_count(node->attrs); i++) {
        const ox_attr *attr = &node->attrs[i];
        uint32_t count = attr->kind == OX_ATTR_GRAPHS ? attr->count : attr->kind == OX_ATTR_GRAPH;
        if (index < count)
            return attr->kind == OX_ATTR_GRAPH ? attr->id : attr->ids[index];
        index -= count;
    }
    return 0;
}

// The slots are those that are given, then the further results.
typedef struct {
    uint32_t first_input, first_output; // of the body, after those of the Loop itself
    uint32_t given, carried;
} layout;

static layout layout_of(const ox_graph *g, const ox_node *node) {
    uint32_t arguments = ox_body_at(g, ox_node_body(node, 0))->inputs.count;
    switch (node->schema->op) {
    case OX_OP_Loop:
        return (layout){LOOP_OWN_INPUTS, 1, arguments - LOOP_OWN_INPUTS, arguments - LOOP_OWN_INPUTS};
    case OX_OP_Scan:
        return (layout){0, 0, arguments,
                        arguments - (uint32_t)ox_attrs_int(node->attrs, "num_scan_inputs", 0)};
    default: return (layout){0, 0, arguments, 0};
    }
}

uint32_t ox_slot_count(const ox_graph *g, const ox_node *node) {
    ox_op op = node->schema->op;
    if (!node->schema->function && op != OX_OP_If && op != OX_OP_Loop &&
        !(op == OX_OP_Scan && node->schema->since >= FIRST_UNBATCHED_SCAN))
        return 0;
    layout counts = layout_of(g, node);
    return counts.given + (node->output_count > counts.carried ? node->output_count - counts.carried : 0);
}

ox_slot ox_slot_at(const ox_graph *g, const ox_node *node, uint32_t index) {
    layout counts = layout_of(g, node);
    ox_slot slot = {.position = counts.first_input + index};
    if (index < counts.given) {
        slot.given = slot.position < node->input_count ? ox_node_inputs(g, node)[slot.position] : 0;
        slot.argument = ox_body_at(g, ox_node_body(node, 0))->inputs.items[slot.position];
        if (index >= counts.carried)
            return slot;
    }
    uint32_t output = index < counts.given ? index : index - counts.given + counts.carried;
    slot.result = output < node->output_count ? node->first_output + output : 0;
    for (uint32_t i = 0; i < OX_COUNT(slot.returned); i++) {
        const ox_id_vec *outputs = &ox_body_at(g, ox_node_body(node, i))->outputs;
        if (counts.first_output + output < outputs->count)
            slot.returned[i] = outputs->items[counts.first_output + output];
    }
    return slot;
}
