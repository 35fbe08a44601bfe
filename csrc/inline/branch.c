// An If of a callee. One of its branches may be meant for other shapes than the arguments have.
#include "inline/inliner.h"

// Keeps every checker from knowing the value's shape, and from folding its way to it.
static ox_id with_hidden_shape(ox_graph *g, ox_id value, ox_id condition) {
    ox_operand shape = ox_arg(OX_EMIT(g, Shape, ox_arg(value)));
    ox_operand flag = ox_arg(OX_EMIT(g, Reshape, ox_arg(condition), ox_arg_syms(&(ox_sym){1}, 1)));
    ox_id all_axes = OX_EMIT(g, Or, ox_arg(OX_EMIT(g, Equal, shape, shape)), flag);
    ox_value_at(g, all_axes)->content = NULL;
    ox_id hidden = OX_EMIT(g, Compress, shape, ox_arg(all_axes), ox_named("axis", ox_arg_int(0)));
    return OX_EMIT(g, Reshape, ox_arg(value), ox_arg(hidden));
}

// The node stays, so that the model fails as the callee would, if the branch is ever taken.
bool ox_inline_defer_mismatch(ox_inliner *in, ox_id *inputs, uint32_t count) {
    ox_graph *g = in->g;
    if (!in->guard || (g->error.status != OX_E_SHAPE && g->error.status != OX_E_INDEX))
        return false;
    in->mismatch = g->error;
    in->branch_fails = true;
    g->error.status = OX_OK;
    for (uint32_t i = 0; i < count && !g->error.status; i++) {
        ox_id hidden =
            ox_type_of(g, inputs[i])->kind == OX_TYPE_TENSOR ? with_hidden_shape(g, inputs[i], in->guard) : 0;
        inputs[i] = hidden ? hidden : inputs[i];
    }
    if (g->error.status && g->error.status != OX_E_MEMORY)
        g->error = in->mismatch;
    return !g->error.status;
}

static ox_id find_branch(ox_inliner *in, const ox_frame **frame, const ox_node *node, const char *name) {
    const ox_attr *attr = ox_inline_find_attr(in, frame, node->attrs, name);
    if (!attr || attr->kind != OX_ATTR_GRAPH || ox_body_at(in->callee, attr->id)->inputs.count ||
        ox_body_at(in->callee, attr->id)->outputs.count != node->output_count)
        return ox_fail(&in->g->error, OX_E_MODEL, "'%s' must be a graph with no inputs and %u outputs", name,
                       node->output_count);
    return attr->id;
}

// -1 if it is not known until the model runs.
static int known_condition(const ox_graph *g, const ox_node_spec *spec) {
    const ox_value *condition = ox_value_at(g, spec->input_count == 1 ? spec->inputs[0] : 0);
    const ox_content *content = condition->content;
    bool is_known = condition->type->dtype == OX_BOOL && content && content->count == 1 &&
                    ox_sym_is_const(content->items[0].sym);
    return is_known ? content->items[0].sym != 0 : -1;
}

ox_results ox_inline_if(ox_inliner *in, const ox_frame *frame, ox_id id, ox_node_spec *spec, int version) {
    ox_graph *g = in->g;
    const ox_node copy = *ox_node_at(in->callee, id);
    const ox_node *node = &copy;
    int taken = known_condition(g, spec);
    const ox_attr_formal *formals = spec->schema->attrs; // 'else_branch', then 'then_branch'
    if (taken >= 0) {
        ox_value_at(g, spec->inputs[0])->is_pinned = true;
        ox_id branch = find_branch(in, &frame, node, formals[taken].name);
        return branch ? ox_inline_nodes(in, frame, branch) : (ox_results){0};
    }
    ox_id outer_guard = in->guard;
    bool outer_fails = in->branch_fails;
    bool both_fail = true;
    ox_attr branches[2] = {0};
    in->guard = spec->input_count ? spec->inputs[0] : 0;
    for (int i = 2; i--;) {
        const ox_frame *owner = frame;
        ox_id branch = find_branch(in, &owner, node, formals[i].name);
        in->branch_fails = false;
        branches[i].name = formals[i].name;
        branches[i].kind = OX_ATTR_GRAPH;
        branches[i].id = ox_inline_body(in, owner, branch, spec);
        both_fail &= in->branch_fails;
    }
    in->guard = outer_guard;
    in->branch_fails = outer_fails || both_fail;
    if (both_fail && !outer_guard)
        ox_fail(&g->error, in->mismatch.status, "neither branch fits: %s", in->mismatch.message);
    spec->attrs = ox_attrs_intern(g, branches, OX_COUNT(branches));
    return g->error.status ? (ox_results){0} : ox_inline_convert(in, id, spec, version);
}
