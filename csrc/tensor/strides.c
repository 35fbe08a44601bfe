// The strides that a view would have in PyTorch. They decide whether `reshape` and `contiguous` give an alias
// or a copy. They are worked out for large symbolic sizes, and if those need a copy, for the smallest too:
// an axis of size 1 is in nobody's way.
#include "tensor/tensor.h"

enum { LONGEST_CHAIN = 64 };

typedef struct {
    ox_graph *g;
    bool at_least;          // which of the two trials this is
    bool is_symbolic;       // whether any size was
    bool is_doubtful;       // whether this trial may miss sizes that allow an alias
    const int64_t *strides; // the base's, or NULL if it is contiguous
} trial;

typedef struct {
    const ox_type *type;
    uint64_t sizes[OX_MAX_RANK], strides[OX_MAX_RANK];
} layout;

static ox_sym least_but_zero(void *syms, ox_sym symbol) {
    int64_t least = ox_sym_lower(syms, symbol);
    return least > 1 ? least : 1;
}

static uint64_t sample(trial *t, ox_sym size) {
    ox_syms *syms = &t->g->syms;
    if (ox_sym_is_const(size))
        return (uint64_t)size;
    t->is_symbolic = true;
    if (!t->at_least)
        return (uint64_t)ox_sym_info(syms, size)->samples[OX_SYM_SAMPLES - 1];
    size = ox_sym_substitute(syms, syms, size, least_but_zero, syms);
    t->is_doubtful |= size < 1; // such as `n - 1`, which is 1 at the next size
    return (uint64_t)size;
}

static void measure(trial *t, layout *view, const ox_type *type) {
    view->type = type;
    for (int i = 0; i < type->rank; i++)
        view->sizes[i] = sample(t, type->dims[i]);
}

// NOLINTBEGIN(clang-analyzer-core.*): `measure` and `follow` fill in as many axes as the type has
static bool is_contiguous(const layout *view) {
    uint64_t expected = 1;
    for (int i = view->type->rank - 1; (unsigned)i < OX_MAX_RANK; expected *= view->sizes[i--])
        if (view->sizes[i] != 1 && view->strides[i] != expected)
            return false;
    return true;
}

// Each run of axes that lie evenly in memory must become whole axes of the new shape.
static bool reshape(const layout *from, layout *to) {
    int old_axis = from->type->rank - 1;
    uint64_t stride = 1;
    uint64_t left = 1; // the elements of the current run that no new axis covers yet
    for (int axis = to->type->rank - 1; (unsigned)axis < OX_MAX_RANK; axis--) {
        uint64_t size = to->sizes[axis];
        for (; size > 1 && left % size != 0 && (unsigned)old_axis < OX_MAX_RANK; old_axis--) {
            if (from->sizes[old_axis] == 1)
                continue;
            if (left == 1)
                stride = from->strides[old_axis];
            else if (from->strides[old_axis] != stride * left)
                return false;
            left *= from->sizes[old_axis];
        }
        to->strides[axis] = stride;
        stride *= size;
        left /= size ? size : 1;
    }
    return true;
}

static void follow_part(trial *t, const ox_node *node, const layout *from, layout *to) {
    ox_graph *g = t->g;
    const ox_id *inputs = ox_node_inputs(g, node);
    for (int i = 0; i < to->type->rank; i++) {
        to->strides[i] = from->strides[i];
        // At other sizes, the part may be the whole axis.
        t->is_doubtful |= t->at_least && to->sizes[i] != from->sizes[i] &&
                          ox_sym_equal(&g->syms, to->type->dims[i], from->type->dims[i]) != OX_NO;
    }
    const ox_content *steps = node->input_count > 4 ? ox_value_at(g, inputs[4])->content : NULL;
    for (uint32_t i = 0; steps && i < steps->count; i++)
        to->strides[ox_value_at(g, inputs[3])->content->items[i].sym] *= sample(t, steps->items[i].sym);
}

static bool follow(trial *t, const ox_node *node, const layout *from, layout *to) {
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
        if (rank >= from->type->rank) // it takes the positions of a shortened chain
            return false;
        for (int i = 0; i < rank; i++)
            to->strides[i] = from->strides[i + (i >= axis)];
        return true;
    }
    case OX_OP_Expand:
        for (int i = 0, own = from->type->rank - rank; i < rank; i++, own++)
            to->strides[i] = (unsigned)own < OX_MAX_RANK && from->type->dims[own] == to->type->dims[i]
                                 ? from->strides[own]
                                 : 0;
        return true;
    case OX_OP_Split:
    case OX_OP_Slice: follow_part(t, node, from, to); return true;
    default: return reshape(from, to);
    }
}

// NOLINTEND(clang-analyzer-core.*)

typedef struct {
    ox_id links[LONGEST_CHAIN]; // from the view back to the link that follows the base
    int length;
    const ox_type *base;
} chain;

static bool read_chain(const ox_graph *g, ox_part_of_base part, chain *c) {
    if (!ox_value_is_visible(g, part.view)) // a view with known elements outlives its nodes
        return false;
    c->length = 0;
    for (ox_id link = part.view; !ox_tensor_is_base(g, link, part.base);) {
        if (c->length == LONGEST_CHAIN)
            return false;
        c->links[c->length++] = link;
        link = ox_tensor_link_before(g, link, part.base);
    }
    c->base = ox_type_of(g, part.base);
    return c->base->rank != OX_NO_RANK;
}

static ox_sym number_at(const ox_graph *g, ox_id value, uint32_t index) {
    const ox_content *content = ox_value_at(g, value)->content;
    return content && index < content->count ? content->items[index].sym : OX_UNKNOWN;
}

static bool advance(int64_t *offset, const layout *from, int64_t axis, ox_sym position) {
    int64_t size = (int64_t)from->sizes[axis];
    if (!ox_sym_is_const(position))
        return false;
    position += position < 0 ? size : 0;
    *offset += (position < 0 ? 0 : position < size ? position : size - 1) * (int64_t)from->strides[axis];
    return true;
}

// Moves the offset to the link's first element.
static bool follow_offset(const ox_graph *g, ox_id link, const layout *from, int64_t *offset) {
    const ox_node *node = ox_tensor_node_of(g, link);
    const ox_id *inputs = ox_node_inputs(g, node);
    int64_t axis = ox_attrs_int(node->attrs, "axis", 0);
    bool ok = true;
    if (node->schema->op == OX_OP_Gather)
        return advance(offset, from, axis, number_at(g, inputs[1], 0));
    for (ox_id part = node->first_output; node->schema->op == OX_OP_Split && part < link; part++)
        *offset += ox_type_of(g, part)->dims[axis] * (int64_t)from->strides[axis];
    for (uint32_t i = 0; ok && node->schema->op == OX_OP_Slice && number_at(g, inputs[3], i) != OX_UNKNOWN;
         i++)
        ok = advance(offset, from, number_at(g, inputs[3], i), number_at(g, inputs[1], i));
    return ok;
}

// `diagonal` flattens matrices, whatever their strides, and slices them with a step of one row and one more.
static bool follow_diagonal(const ox_graph *g, ox_id link, const layout *from, layout *to, int64_t *offset) {
    const ox_node *node = ox_tensor_node_of(g, link);
    const ox_id *inputs = ox_node_inputs(g, node);
    int last = to->type->rank - 1;
    if (node->schema->op != OX_OP_Slice || node->input_count < 5 || last < 0 ||
        from->type->rank != last + 2 || number_at(g, inputs[3], 0) != last ||
        number_at(g, inputs[3], 1) != OX_UNKNOWN)
        return false;
    ox_sym start = number_at(g, inputs[1], 0);
    int64_t columns = (int64_t)from->sizes[last + 1];
    if (!ox_sym_is_const(start) || start < 0 || !columns || number_at(g, inputs[4], 0) != columns + 1 ||
        start % columns + (int64_t)to->sizes[last] > columns)
        return false;
    for (int i = 0; i < last; i++) {
        if (to->sizes[i] != from->sizes[i])
            return false;
        to->strides[i] = from->strides[i];
    }
    to->strides[last] = from->strides[last] + from->strides[last + 1];
    if (offset)
        *offset += start / columns * (int64_t)from->strides[last] +
                   start % columns * (int64_t)from->strides[last + 1];
    return true;
}

// The view's layout, which is one of the two; NULL if it has none.
static layout *walk(trial *t, const chain *c, layout layouts[2], int64_t *offset) {
    layout *current = layouts;
    measure(t, current, c->base);
    uint64_t stride = 1;
    for (int i = c->base->rank - 1; (unsigned)i < OX_MAX_RANK; stride *= current->sizes[i--])
        current->strides[i] = t->strides ? (uint64_t)t->strides[i] : stride;
    for (int i = c->length; i--;) {
        layout *next = &layouts[current == layouts];
        const ox_value *link = ox_value_at(t->g, c->links[i]);
        measure(t, next, link->type);
        const ox_node *node = ox_node_at(t->g, link->origin);
        bool ok = follow(t, node, current, next);
        if (!ok && i && node->schema->op == OX_OP_Reshape) {
            measure(t, next, ox_type_of(t->g, c->links[--i]));
            ok = !t->is_symbolic && follow_diagonal(t->g, c->links[i], current, next, offset);
        } else if (ok && offset) {
            ok = !t->is_symbolic && follow_offset(t->g, c->links[i], current, offset);
        }
        if (!ok)
            return NULL;
        current = next;
    }
    return offset && t->is_symbolic ? NULL : current;
}

static ox_proof try_sizes(trial *t, const chain *c, const ox_type *reshaped) {
    layout layouts[2];
    const layout *view = walk(t, c, layouts, NULL);
    if (!view)
        return OX_MAYBE;
    layout *other = &layouts[view == layouts];
    if (reshaped)
        measure(t, other, reshaped);
    return (reshaped ? reshape(view, other) : is_contiguous(view)) ? OX_YES : OX_NO;
}

ox_proof ox_tensor_shares_memory(ox_graph *g, ox_part_of_base part, const int64_t *strides,
                                 const ox_type *reshaped) {
    chain c;
    if (!read_chain(g, part, &c))
        return OX_MAYBE;
    trial t = {.g = g, .strides = strides};
    ox_proof shares = try_sizes(&t, &c, reshaped);
    if (shares != OX_NO || !t.is_symbolic)
        return shares;
    t.at_least = true;
    return try_sizes(&t, &c, reshaped) == OX_NO && !t.is_doubtful ? OX_NO : OX_MAYBE;
}

bool ox_tensor_locate(ox_graph *g, ox_part_of_base part, const int64_t *strides, ox_place *place) {
    chain c;
    layout layouts[2] = {0};
    place->offset = 0;
    const layout *view = read_chain(g, part, &c)
                             ? walk(&(trial){.g = g, .strides = strides}, &c, layouts, &place->offset)
                             : NULL;
    for (int i = 0; view && i < view->type->rank; i++)
        place->strides[i] = (int64_t)view->strides[i];
    return view != NULL;
}
