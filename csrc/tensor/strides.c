// The strides that a view would have in PyTorch. They decide whether `reshape` and `contiguous` give an alias
// or a copy. A symbolic size stands at one of its sample values.
#include "tensor/tensor.h"

enum { LONGEST_CHAIN = 64 };

typedef struct {
    const ox_type *type;
    uint64_t strides[OX_MAX_RANK];
} layout;

static uint64_t sample(const ox_graph *g, ox_sym size) {
    return (uint64_t)(ox_sym_is_const(size) ? size
                                            : ox_sym_info(&g->syms, size)->samples[OX_SYM_SAMPLES - 1]);
}

static bool is_contiguous(const ox_graph *g, const layout *view) {
    uint64_t expected = 1;
    for (int i = view->type->rank - 1; (unsigned)i < OX_MAX_RANK;
         expected *= sample(g, view->type->dims[i--]))
        if (view->type->dims[i] != 1 && view->strides[i] != expected)
            return false;
    return true;
}

// Each run of axes that lie evenly in memory must become whole axes of the new shape.
static bool reshape(const ox_graph *g, const layout *from, layout *to) {
    int old_axis = from->type->rank - 1;
    uint64_t stride = 1;
    uint64_t left = 1; // the elements of the current run that no new axis covers yet
    for (int axis = to->type->rank - 1; axis >= 0; axis--) {
        uint64_t size = sample(g, to->type->dims[axis]);
        for (; size > 1 && left % size != 0 && (unsigned)old_axis < OX_MAX_RANK; old_axis--) {
            uint64_t old_size = sample(g, from->type->dims[old_axis]);
            if (old_size == 1)
                continue;
            if (left == 1)
                stride = from->strides[old_axis];
            else if (from->strides[old_axis] != stride * left)
                return false;
            left *= old_size;
        }
        to->strides[axis] = stride;
        stride *= size;
        left /= size ? size : 1;
    }
    return true;
}

static bool follow(const ox_graph *g, const ox_node *node, const layout *from, layout *to) {
    const ox_id *inputs = ox_node_inputs(g, node);
    int rank = to->type->rank;
    switch (node->schema->op) {
    case OX_OP_Transpose: {
        const int64_t *order = ox_attrs_find(node->attrs, "perm")->integers;
        for (int i = 0; i < rank; i++)
            to->strides[i] = from->strides[order[i]];
        return true;
    }
    case OX_OP_Gather: {
        int64_t axis = ox_attrs_int(node->attrs, "axis", 0);
        for (int i = 0; i < rank; i++)
            to->strides[i] = from->strides[i + (i >= axis)];
        return true;
    }
    case OX_OP_Expand:
        for (int i = 0, own = from->type->rank - rank; i < rank; i++, own++)
            to->strides[i] = own >= 0 && from->type->dims[own] == to->type->dims[i] ? from->strides[own] : 0;
        return true;
    case OX_OP_Split:
    case OX_OP_Slice: {
        memcpy(to->strides, from->strides, (size_t)rank * sizeof *to->strides);
        const ox_content *steps = node->input_count > 4 ? ox_value_at(g, inputs[4])->content : NULL;
        for (uint32_t i = 0; steps && i < steps->count; i++)
            to->strides[ox_value_at(g, inputs[3])->content->items[i].sym] *= sample(g, steps->items[i].sym);
        return true;
    }
    default: return reshape(g, from, to);
    }
}

ox_proof ox_tensor_shares_memory(const ox_graph *g, ox_id view, ox_id base, const ox_type *reshaped) {
    if (!ox_value_is_visible(g, view)) // a view with known elements outlives its nodes
        return OX_MAYBE;
    ox_id chain[LONGEST_CHAIN];
    int length = 0;
    while (!ox_tensor_is_base(g, view, base)) {
        if (length == LONGEST_CHAIN)
            return OX_MAYBE;
        chain[length++] = view;
        const ox_node *node = ox_node_at(g, ox_value_at(g, view)->origin);
        view = node->schema->op == OX_OP_Reshape ? ox_tensor_before_reshape(g, node, base)
                                                 : ox_node_inputs(g, node)[0];
    }
    layout layouts[2] = {0};
    layout *current = &layouts[length & 1];
    current->type = ox_type_of(g, base);
    if (current->type->rank == OX_NO_RANK)
        return OX_MAYBE;
    uint64_t stride = 1;
    for (int i = current->type->rank - 1; i >= 0; stride *= sample(g, current->type->dims[i--]))
        current->strides[i] = stride;
    while (length--) {
        layout *next = &layouts[length & 1];
        next->type = ox_type_of(g, chain[length]);
        if (!follow(g, ox_node_at(g, ox_value_at(g, chain[length])->origin), current, next))
            return OX_MAYBE;
        current = next;
    }
    layouts[1].type = reshaped;
    return (reshaped ? reshape(g, current, &layouts[1]) : is_contiguous(g, current)) ? OX_YES : OX_NO;
}
