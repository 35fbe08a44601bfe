// Sequences and optionals.
//
// The content of a tracked sequence is its length and then the dims of each tensor in turn, which all have
// the rank of its element type. So a tensor taken out at a known position has its own shape.
#include <inttypes.h>

#include "infer/rule.h"

typedef struct {
    const ox_type *element;
    int64_t count; // negative if not tracked
    ox_sym items[OX_MAX_TRACKED_INTEGERS];
} members;

static const ox_type *element_of(ox_rule *r) {
    const ox_type *element = ox_in(r, 0)->element;
    return element ? element : ox_type_tensor(r->g, OX_UNDEFINED, OX_NO_RANK, NULL);
}

static void read_members(ox_rule *r, members *m) {
    const ox_content *content = ox_in_content(r, 0);
    m->element = element_of(r);
    m->count = content ? content->items[0].sym : -1;
    if (content)
        memcpy(m->items, content->items, content->count * sizeof(ox_sym));
}

static ox_sym *dims_at(members *m, int64_t position) {
    return m->items + 1 + (position ? position * m->element->rank : 0);
}

// `position` is OX_UNKNOWN, or within the members tracked so far.
static void insert(ox_rule *r, members *m, ox_sym position, const ox_type *type) {
    const ox_type *element = ox_type_either(r->g, m->element, type);
    if (m->count == 0)
        element = ox_type_tensor(r->g, element->dtype, type->rank, type->dims);
    m->element = element;
    int rank = element->rank;
    if (m->count < 0 || position < 0 || rank == OX_NO_RANK ||
        (m->count + 1) * rank >= OX_MAX_TRACKED_INTEGERS) {
        m->count = -1;
        return;
    }
    memmove(dims_at(m, position + 1), dims_at(m, position),
            (size_t)((m->count - position) * rank) * sizeof(ox_sym));
    memcpy(dims_at(m, position), type->dims, (size_t)rank * sizeof(ox_sym));
    m->count++;
}

static void give_members(ox_rule *r, members *m) {
    ox_give_type(r, 0, ox_type_container(r->g, OX_TYPE_SEQUENCE, OX_UNDEFINED, m->element));
    m->items[0] = m->count;
    if (m->count >= 0 && !ox_failed(r))
        r->call->outputs[0].content =
            ox_content_of_syms(r->g, m->items, (size_t)(dims_at(m, m->count) - m->items));
}

// The position that an input names, counted from the front; OX_UNKNOWN unless the sequence is tracked.
static ox_sym position_of(ox_rule *r, const members *m, uint32_t input, int64_t last) {
    ox_sym position = ox_has(r, input) ? ox_in_scalar(r, input) : last;
    if (m->count < 0 || !ox_sym_is_const(position))
        return OX_UNKNOWN;
    if (position >= -m->count && position <= last)
        return position < 0 ? position + m->count : position;
    ox_refuse_as(r, OX_E_INDEX, "position %" PRId64 " is out of range for %" PRId64 " tensors", position,
                 m->count);
    return OX_UNKNOWN;
}

static void start_members(ox_rule *r, members *m, ox_dtype dtype) {
    m->element = ox_type_tensor(r->g, dtype, OX_NO_RANK, NULL);
    m->count = 0;
}

OX_RULE(ox_rule_sequence_empty, SequenceEmpty) {
    int64_t dtype = ox_int(r, "dtype", OX_FLOAT32);
    uint32_t allowed = ox_type_sets[r->call->schema->outputs[0].types].sequence;
    if (dtype < 0 || dtype >= OX_DTYPE_COUNT || !(allowed >> dtype & 1)) {
        ox_refuse_as(r, OX_E_DTYPE, "a sequence cannot have the element type %" PRId64, dtype);
        return;
    }
    members m;
    start_members(r, &m, (ox_dtype)dtype);
    give_members(r, &m);
}

OX_RULE(ox_rule_sequence_construct, SequenceConstruct) {
    members m;
    start_members(r, &m, OX_UNDEFINED);
    for (uint32_t i = 0; i < r->input_count; i++)
        insert(r, &m, m.count, ox_in(r, i));
    give_members(r, &m);
}

OX_RULE(ox_rule_sequence_insert, SequenceInsert) {
    members m;
    read_members(r, &m);
    insert(r, &m, position_of(r, &m, 2, m.count), ox_in(r, 1));
    give_members(r, &m);
}

OX_RULE(ox_rule_sequence_erase, SequenceErase) {
    members m;
    read_members(r, &m);
    ox_sym position = position_of(r, &m, 1, m.count - 1);
    if (position >= 0)
        memmove(dims_at(&m, position), dims_at(&m, position + 1),
                (size_t)(dims_at(&m, m.count) - dims_at(&m, position + 1)) * sizeof(ox_sym));
    m.count = position >= 0 ? m.count - 1 : -1;
    give_members(r, &m);
}

OX_RULE(ox_rule_sequence_at, SequenceAt) {
    members m;
    read_members(r, &m);
    ox_sym position = position_of(r, &m, 1, m.count - 1);
    ox_set_dtype(r, 0, m.element->dtype);
    ox_give(r, 0, m.element->rank, position >= 0 ? dims_at(&m, position) : m.element->dims);
    // Until now these dims may have been on no tensor.
    r->call->has_new_symbols = true;
}

OX_RULE(ox_rule_sequence_length, SequenceLength) {
    ox_give(r, 0, 0, NULL);
    if (ox_in_content(r, 0))
        r->call->outputs[0].content = ox_content_of_syms(r->g, ox_content_syms(ox_in_content(r, 0)), 1);
}

OX_RULE(ox_rule_concat_from_sequence, ConcatFromSequence) {
    members m;
    read_members(r, &m);
    ox_set_dtype(r, 0, m.element->dtype);
    ox_shape shape;
    ox_shape_of(&shape, m.element);
    bool stacks = ox_int(r, "new_axis", 0);
    if (shape.rank == OX_NO_RANK)
        return;
    int axis = ox_axis(r, ox_int(r, "axis", 0), shape.rank + stacks);
    ox_sym total = m.count < 0 ? OX_UNKNOWN : stacks ? m.count : 0;
    for (int64_t i = 0; i < m.count && shape.rank; i++) {
        for (int j = 0; j < shape.rank; j++) {
            if (j == axis && !stacks)
                total = ox_plus(r, total, dims_at(&m, i)[j]);
            else
                shape.dims[j] =
                    ox_agree(r, shape.dims[j], dims_at(&m, i)[j], "the sizes off the joined axis");
        }
    }
    if (stacks)
        ox_shape_insert(r, &shape, axis, total);
    else
        shape.dims[axis] = total;
    ox_give_shape(r, 0, &shape);
}

// Adds `count` parts of one size. Past the first, that changes nothing once they are no longer tracked.
static void add_parts(ox_rule *r, members *m, ox_shape *shape, int axis, ox_sym size, ox_sym count) {
    if (axis >= 0)
        shape->dims[axis] = size;
    const ox_type *type = ox_type_tensor(r->g, ox_in(r, 0)->dtype, shape->rank, shape->dims);
    bool is_tracked = count >= 0 && count < OX_MAX_TRACKED_INTEGERS;
    for (int i = 0; i < (is_tracked ? count : 1); i++)
        insert(r, m, is_tracked ? m->count : OX_UNKNOWN, type);
}

static void split_members(ox_rule *r, members *m) {
    ox_shape shape;
    ox_shape_of(&shape, ox_in(r, 0));
    int axis = ox_axis(r, ox_int(r, "axis", 0), shape.rank);
    ox_sym whole = ox_dim(ox_in(r, 0), axis);
    ox_list sizes = ox_list_of(r, NULL, 1);
    if (!ox_has(r, 1)) {
        bool keeps = ox_int(r, "keepdims", 1);
        if (!keeps)
            ox_shape_remove(&shape, axis);
        add_parts(r, m, &shape, keeps ? axis : -1, 1, whole);
    } else if (ox_in(r, 1)->rank == 0) {
        ox_sym size = ox_list_item(sizes, 0);
        if (ox_sym_is_below(r->syms, size, 1))
            ox_refuse_as(r, OX_E_VALUE, "a scalar 'split' must be positive");
        ox_sym rest = ox_sym_mod(r->syms, whole, size);
        add_parts(r, m, &shape, axis, size, ox_over(r, whole, size));
        add_parts(r, m, &shape, axis, rest, ox_sym_is_const(rest) ? rest != 0 : OX_UNKNOWN);
    } else {
        if (sizes.count == 0)
            ox_refuse_as(r, OX_E_VALUE, "'split' cannot be empty");
        ox_check_parts(r, sizes, whole);
        for (int64_t i = 0; sizes.items && i < sizes.count; i++)
            add_parts(r, m, &shape, axis, sizes.items[i], 1);
        if (!sizes.items)
            add_parts(r, m, &shape, axis, OX_UNKNOWN, sizes.count);
    }
}

OX_RULE(ox_rule_split_to_sequence, SplitToSequence) {
    members m;
    start_members(r, &m, ox_in(r, 0)->dtype);
    if (ox_in_rank(r, 0, 1, OX_MAX_RANK))
        split_members(r, &m);
    else
        m.count = -1;
    give_members(r, &m);
}

OX_RULE(ox_rule_optional, Optional) {
    const ox_attr *declared = ox_attrs_find(r->attrs, "type");
    if (!ox_has(r, 0) && !declared) {
        ox_refuse_as(r, OX_E_ARGUMENT, "needs an input or a 'type'");
        return;
    }
    const ox_type *element = ox_has(r, 0) ? ox_in(r, 0) : declared->type;
    if (element->kind == OX_TYPE_UNKNOWN)
        return;
    ox_give_type(r, 0, ox_type_container(r->g, OX_TYPE_OPTIONAL, OX_UNDEFINED, element));
}

OX_RULE(ox_rule_optional_get_element, OptionalGetElement) {
    const ox_type *type = ox_in(r, 0);
    ox_give_type(r, 0, type->kind == OX_TYPE_OPTIONAL ? type->element : type);
    r->call->has_new_symbols = true;
}

OX_RULE(ox_rule_optional_has_element, OptionalHasElement) {
    ox_give(r, 0, 0, NULL);
}
