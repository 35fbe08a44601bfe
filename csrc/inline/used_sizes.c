// A fixed size that has been used as a number leaves no trace in the nodes. So values note that
// (`ox_use_sizes`), and the notes follow them into the graphs that call theirs or are derived from it.
#include "inline/inliner.h"

static bool has_number(const ox_content *content) {
    for (uint32_t i = 0; content && i < content->count; i++)
        if (content->is_real || ox_sym_is_const(content->items[i].sym))
            return true;
    return false;
}

static ox_axis_set fixed_axes(const ox_type *type) {
    ox_axis_set axes = 0;
    for (int axis = 0; axis < type->rank; axis++)
        axes |= ox_sym_is_const(type->dims[axis]) ? ox_axis_bit(axis) : 0;
    return axes;
}

typedef struct {
    ox_axis_set axes;
    bool elements; // those that inference knows, which may be sizes too
} use;

// What is not recorded again answers for its sizes with those of its inputs. So does a function, whose values
// stand for those of any call.
static void hand_back(const ox_inliner *in, const ox_node *node, use *uses, const bool *in_function) {
    const ox_graph *callee = in->callee;
    use later = {node->schema->function && in_function[node->schema->function], false};
    for (ox_id id = node->first_output; id < node->first_output + node->output_count; id++) {
        later.axes |= in->values[id] ? 0 : uses[id].axes;
        later.elements |= uses[id].elements;
    }
    bool measures = node->schema->op == OX_OP_Shape || node->schema->op == OX_OP_Size;
    for (uint32_t i = 0; (later.axes || later.elements) && i < node->input_count; i++) {
        ox_id input = ox_node_inputs(callee, node)[i];
        uses[input].axes |= later.axes || measures ? fixed_axes(ox_type_of(callee, input)) : 0;
        uses[input].elements |= !measures && has_number(ox_value_at(callee, input)->content);
    }
}

void ox_inline_used_sizes(ox_inliner *in, void (*check)(ox_inliner *in, ox_id original, ox_axis_set axes)) {
    const ox_graph *callee = in->callee;
    if (callee->loaded || in->g->error.status)
        return;
    use *uses = ox_zeroed(&in->g->error, callee->values.count, sizeof *uses);
    bool *in_function = ox_zeroed(&in->g->error, callee->bodies.count, sizeof *in_function);
    for (ox_id id = 1; uses && in_function && id < callee->values.count; id++) {
        const ox_value *value = ox_value_at(callee, id);
        uses[id] = (use){value->used_sizes ? value->used_sizes & fixed_axes(value->type) : 0,
                         value->is_pinned && value->kind == OX_VALUE_NODE && has_number(value->content)};
        in_function[ox_body_at(callee, value->body)->function] |= uses[id].axes || uses[id].elements;
    }
    for (ox_id id = callee->nodes.count; uses && in_function && --id;)
        hand_back(in, ox_node_at(callee, id), uses, in_function);
    for (ox_id id = 1; uses && id < callee->values.count && !in->g->error.status; id++) {
        if (!uses[id].axes || !in->values[id])
            continue;
        ox_use_sizes(in->g, in->values[id], uses[id].axes);
        if (check)
            check(in, id, uses[id].axes);
    }
    ox_free(uses);
    ox_free(in_function);
}
