// What a callee declares, where inference knows less.
//
// A trace's types are proved, and are taken whole. Those of a loaded model are often stale, or use one name
// for different sizes. So after a standard op only the dtype and the rank are taken. After a custom op, so
// are the sizes that it seems to hand on from its inputs, and a guard checks those and the rank.
#include "infer/infer.h"
#include "inline/inliner.h"
#include "trace/assumptions.h"

static ox_sym bound_size(void *context, ox_sym symbol) {
    const ox_bound_size *bound = &((const ox_inliner *)context)->sizes[(ox_id)symbol];
    return bound->is_bound ? bound->size : OX_UNKNOWN;
}

ox_sym ox_inline_sym(ox_inliner *in, ox_sym sym) {
    if (ox_sym_is_const(sym) || sym == OX_UNKNOWN)
        return sym;
    ox_sym size = ox_sym_substitute(&in->g->syms, &in->callee->syms, sym, bound_size, in);
    return ox_sym_is_below(&in->g->syms, size, 0) ? OX_UNKNOWN : size;
}

const ox_type *ox_inline_type(ox_inliner *in, const ox_type *type, ox_type_detail detail) {
    ox_graph *g = in->g;
    if (type->kind == OX_TYPE_UNKNOWN)
        return g->unknown_type;
    if (type->element)
        return ox_type_container(g, type->kind, type->dtype, ox_inline_type(in, type->element, detail));
    ox_sym dims[OX_MAX_RANK];
    int rank = detail == OX_WITH_DTYPE ? OX_NO_RANK : type->rank;
    for (int i = 0; i < rank; i++) {
        ox_type_detail needed = ox_sym_is_const(type->dims[i]) ? OX_WITH_ALL : OX_WITH_NAMED_SIZES;
        dims[i] = detail >= needed ? ox_inline_sym(in, type->dims[i]) : OX_UNKNOWN;
    }
    return (type->kind == OX_TYPE_SPARSE ? ox_type_sparse : ox_type_tensor)(g, type->dtype, rank, dims);
}

static bool is_fresh(const ox_graph *g, ox_sym size) {
    return !ox_sym_is_const(size) && size != OX_UNKNOWN && ox_sym_info(&g->syms, size)->is_fresh;
}

static bool lacks_rank(const ox_type *type) {
    return type->element ? !type->element->dtype : !type->dtype || type->rank == OX_NO_RANK;
}

static bool lacks_a_size(const ox_graph *g, const ox_type *type) {
    for (int i = 0; i < type->rank; i++)
        if (is_fresh(g, type->dims[i]))
            return true;
    return lacks_rank(type);
}

static bool follows_custom_op(const ox_inliner *in, const ox_node *node) {
    bool follows = node->schema->flags & OX_SCHEMA_NO_RULE;
    for (uint32_t i = 0; i < node->input_count; i++) {
        ox_id input = in->values[ox_node_inputs(in->callee, node)[i]];
        follows |= input && lacks_rank(ox_type_of(in->g, input));
    }
    return follows && in->has_custom_op;
}

// How far the declarations around a node can be believed, judging by those of its inputs.
static ox_type_detail credible_detail(ox_inliner *in, const ox_node *node, const ox_type *output) {
    bool is_custom = node->schema->flags & OX_SCHEMA_NO_RULE;
    ox_type_detail detail = OX_WITH_ALL;
    for (uint32_t i = 0; i < node->input_count; i++) {
        ox_id input = ox_node_inputs(in->callee, node)[i];
        const ox_type *declared = ox_type_of(in->callee, input);
        const ox_type *actual = ox_type_of(in->g, in->values[input]);
        if (declared->rank != actual->rank && declared->rank != OX_NO_RANK && actual->rank != OX_NO_RANK)
            return OX_WITH_DTYPE;
        for (int axis = 0; axis < declared->rank && axis < actual->rank; axis++) {
            ox_sym size = declared->dims[axis];
            bool differs = ox_sym_is_const(size) ? size != actual->dims[axis]
                                                 : ox_sym_equal(&in->g->syms, ox_inline_sym(in, size),
                                                                actual->dims[axis]) == OX_NO;
            if (differs)
                detail = OX_WITH_RANK;
        }
        // A batch of 1 is left behind when a model's inputs are made dynamic after its export.
        if (!i && detail == OX_WITH_ALL && actual->rank > 0 && actual->dims[0] != 1 && output->rank > 0 &&
            output->dims[0] == 1 && !ox_sym_is_const(declared->rank > 0 ? declared->dims[0] : OX_UNKNOWN))
            detail = OX_WITH_NAMED_SIZES;
    }
    if (is_custom && output->rank == 0) // often written for "not known"
        return OX_WITH_DTYPE;
    return follows_custom_op(in, node) ? detail : OX_WITH_RANK;
}

static bool has_input_of_size(const ox_inliner *in, const ox_node *node, ox_sym size, int depth) {
    enum { FARTHEST = 8 };
    for (uint32_t i = 0; i < node->input_count; i++) {
        ox_id input = ox_node_inputs(in->callee, node)[i];
        const ox_type *type = ox_type_of(in->g, in->values[input]);
        for (int axis = 0; axis < type->rank; axis++)
            if (type->dims[axis] == size)
                return true;
        // The op that they come from may be further back.
        const ox_value *value = ox_value_at(in->callee, input);
        if (!i && type->rank == OX_NO_RANK && value->kind == OX_VALUE_NODE && depth < FARTHEST &&
            has_input_of_size(in, ox_node_at(in->callee, value->origin), size, depth + 1))
            return true;
    }
    return false;
}

// Any other size may be that of the example with which the model was exported.
static const ox_type *with_handed_on_sizes(ox_inliner *in, const ox_node *node, const ox_type *type) {
    if (type->kind != OX_TYPE_TENSOR)
        return NULL;
    ox_sym dims[OX_MAX_RANK];
    for (int i = 0; i < type->rank; i++)
        dims[i] = has_input_of_size(in, node, type->dims[i], 0) ? type->dims[i] : OX_UNKNOWN;
    return ox_type_tensor(in->g, type->dtype, type->rank, dims);
}

// The sizes that a trace found along the way are the ones found here.
static void bind_new_symbols(ox_inliner *in, const ox_type *declared, const ox_type *type) {
    for (int i = 0; i < declared->rank && declared->rank == type->rank; i++) {
        ox_sym symbol = declared->dims[i];
        if (!ox_sym_is_const(symbol) && symbol != OX_UNKNOWN && !in->sizes[(ox_id)symbol].is_bound)
            in->sizes[(ox_id)symbol] = (ox_bound_size){type->dims[i], true};
    }
}

void ox_inline_declared(ox_inliner *in, const ox_frame *frame, const ox_node *node, ox_id first_value) {
    ox_graph *g = in->g;
    if (!in->callee->loaded && frame) // the types in its functions are those of the first call
        return;
    for (ox_id output = node->first_output; output < node->first_output + node->output_count; output++) {
        ox_id id = in->values[output];
        ox_value *value = ox_value_at(g, id);
        const ox_type *declared = ox_type_of(in->callee, output);
        bool is_traced =
            !in->callee->loaded && !in->doubts_sizes && !ox_value_at(in->callee, output)->is_declared;
        if (!(is_traced ? lacks_a_size(g, value->type) : lacks_rank(value->type)) || id < first_value ||
            value->kind != OX_VALUE_NODE || value->body != g->body)
            continue;
        ox_type_detail detail = is_traced ? OX_WITH_ALL : credible_detail(in, node, declared);
        if ((frame || (in->retrace && !is_traced)) && detail > OX_WITH_RANK)
            detail = OX_WITH_RANK;
        const ox_type *sized = NULL;
        if (!is_traced && !in->retrace && detail >= OX_WITH_RANK && follows_custom_op(in, node)) {
            sized = with_handed_on_sizes(in, node, ox_inline_type(in, declared, detail));
            detail =
                sized && sized->rank > 0 && value->type->rank == OX_NO_RANK ? OX_WITH_DTYPE : OX_WITH_RANK;
        }
        const ox_type *type = ox_inline_type(in, declared, detail);
        if (in->retrace && type->kind == OX_TYPE_TENSOR && !value->type->element && value->type->dtype)
            type =
                ox_type_tensor(g, value->type->dtype, type->rank, type->dims); // a hook may have changed it
        type = ox_type_both(g, value->type, type);
        if (g->error.status) {
            ox_forget_disagreement(g);
            continue;
        }
        value->type = ox_type_with_symbols(g, type);
        ox_graph_offer_dims(g, id);
        if (is_traced && in->depth == 1)
            bind_new_symbols(in, declared, value->type);
        if (sized)
            in->values[output] = ox_annotate_checked(g, id, sized);
    }
}
