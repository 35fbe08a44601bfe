// Replays, shortens and inverts the chain of nodes between a base and its view.
#include "tensor/checks.h"

enum { LONGEST_RUN = 2, LONGEST_CHAIN = 16 };

static ox_id input_of(const ox_graph *g, ox_id value, uint32_t position) {
    const ox_node *node = ox_tensor_node_of(g, value);
    return position < node->input_count ? ox_node_inputs(g, node)[position] : 0;
}

static ox_id replay_node(ox_graph *g, ox_id old, ox_id input) {
    ox_id position = old - ox_tensor_node_of(g, old)->first_output;
    ox_id value = ox_result(ox_tensor_repeat_node(g, old, input), position);
    const ox_type *type = ox_type_of(g, old);
    ox_dtype dtype = ox_type_of(g, value)->dtype;
    return ox_tensor_retype(g, value,
                            dtype == type->dtype ? type : ox_type_tensor(g, dtype, type->rank, type->dims));
}

ox_id ox_tensor_link_before(const ox_graph *g, ox_id view, ox_id base) {
    const ox_node *node = ox_tensor_node_of(g, view);
    return node->schema->op == OX_OP_Reshape ? ox_tensor_before_reshape(g, node, base) : input_of(g, view, 0);
}

bool ox_tensor_is_base(const ox_graph *g, ox_id link, ox_id base) {
    const ox_node *constant = link == base ? NULL : ox_producer(g, link, OX_OP_Constant);
    return link == base ||
           (constant && constant->attrs->kind == OX_ATTR_TENSOR && constant->attrs->id == base);
}

ox_id ox_tensor_replay(ox_graph *g, ox_id view, ox_id base, ox_id new_base) {
    if (g->error.status || !ox_check_visible(g, view))
        return 0;
    if (new_base == base)
        return view;
    size_t length = 0;
    for (ox_id link = view; !ox_tensor_is_base(g, link, base); link = input_of(g, link, 0))
        length++;
    ox_id *chain = ox_arena_array(&g->scratch, ox_id, length + 1);
    for (size_t i = length; chain && i--; view = input_of(g, view, 0))
        chain[i] = view;
    for (size_t i = 0; chain && i < length; i++)
        new_base = replay_node(g, chain[i], new_base);
    return g->error.status ? 0 : new_base;
}

// Links of one kind merge: any number of reshapes are one, and so are transposes.
static ox_op kind_of(const ox_graph *g, ox_id link) {
    ox_op op = ox_tensor_node_of(g, link)->schema->op;
    return op == OX_OP_Squeeze || op == OX_OP_Unsqueeze ? OX_OP_Reshape : op;
}

static ox_id merge_run(ox_graph *g, ox_id view, ox_id base) {
    const ox_type *type = ox_type_of(g, view);
    ox_op kind = kind_of(g, view);
    ox_sym order[OX_MAX_RANK];
    for (int i = 0; i < type->rank; i++)
        order[i] = i;
    int length = 0;
    ox_id start = view;
    for (; (kind == OX_OP_Reshape || kind == OX_OP_Transpose) && !ox_tensor_is_base(g, start, base) &&
           kind_of(g, start) == kind;
         start = ox_tensor_link_before(g, start, base), length++)
        for (int i = 0; kind == OX_OP_Transpose && i < type->rank; i++)
            order[i] = ox_attrs_find(ox_tensor_node_of(g, start)->attrs, "perm")->integers[order[i]];
    if (length <= LONGEST_RUN)
        return view;
    return kind == OX_OP_Reshape ? ox_tensor_reshape_to(g, start, type->rank, type->dims)
                                 : ox_tensor_permute_by(g, start, type->rank, order);
}

// Any other chain is applied to the positions of the base's elements, and then takes those in one step.
static ox_id by_positions(ox_graph *g, ox_id view, ox_id base) {
    int length = 0;
    for (ox_id link = view; !ox_tensor_is_base(g, link, base); link = input_of(g, link, 0), length++)
        if (kind_of(g, link) == OX_OP_Expand) // a write must still find it, and be refused
            return view;
    const ox_type *type = ox_type_of(g, base);
    if (length <= LONGEST_CHAIN || type->rank == OX_NO_RANK)
        return view;
    ox_sym count = ox_type_size(g, type);
    ox_id positions = ox_tensor_reshape_to(g, ox_tensor_count_to(g, count), type->rank, type->dims);
    positions = ox_tensor_replay(g, view, base, positions);
    ox_id taken = OX_EMIT(g, Gather, ox_arg(ox_tensor_reshape_to(g, base, 1, &count)), ox_arg(positions));
    return ox_tensor_retype(g, taken, ox_type_of(g, view));
}

ox_id ox_tensor_shorten(ox_graph *g, ox_id view, ox_id base) {
    if (!view || ox_tensor_is_base(g, view, base) || ox_type_of(g, view)->rank == OX_NO_RANK)
        return view;
    view = merge_run(g, view, base);
    return g->error.status ? 0 : by_positions(g, view, base);
}

// Puts `update` at the positions, a vector, along one axis.
static ox_id scatter(ox_graph *g, ox_id whole, int axis, ox_id positions, ox_id update) {
    const ox_type *type = ox_type_of(g, update);
    if (g->error.status)
        return 0;
    ox_sym column[OX_MAX_RANK + 1] = {type->dims[axis], 1};
    if (axis == 0) {
        positions = ox_tensor_fold(g, ox_tensor_reshape_to(g, positions, 2, column));
        return OX_EMIT(g, ScatterND, ox_arg(whole), ox_arg(positions), ox_arg(update));
    }
    for (int i = 1; i < type->rank - axis; i++)
        column[i] = 1;
    positions = ox_tensor_fold(g, ox_tensor_reshape_to(g, positions, type->rank - axis, column));
    positions = ox_tensor_fold(g, ox_tensor_expand_to(g, positions, type->rank, type->dims));
    return OX_EMIT(g, ScatterElements, ox_arg(whole), ox_arg(positions), ox_arg(update),
                   ox_named("axis", ox_arg_int(axis)));
}

static ox_id put_selected(ox_graph *g, ox_id view, ox_id whole, ox_id update) {
    ox_sym axis = ox_attrs_int(ox_tensor_node_of(g, view)->attrs, "axis", 0);
    ox_id position = input_of(g, view, 1);
    position = ox_type_of(g, position)->rank
                   ? OX_EMIT(g, Unsqueeze, ox_arg(position), ox_arg_syms((ox_sym[]){-1}, 1))
                   : ox_tensor_fold(g, ox_tensor_reshape_to(g, position, 1, (ox_sym[]){1}));
    if (axis == 0)
        return OX_EMIT(g, ScatterND, ox_arg(whole), ox_arg(position), ox_arg(update));
    return scatter(g, whole, (int)axis, position,
                   OX_EMIT(g, Unsqueeze, ox_arg(update), ox_arg_syms(&axis, 1)));
}

typedef struct {
    ox_sym start, stop, axis, step;
} slice;

static ox_id put_slice(ox_graph *g, ox_id whole, slice s, ox_id update) {
    if (g->error.status)
        return 0;
    const ox_type *type = ox_type_of(g, whole);
    ox_sym length = ox_type_of(g, update)->dims[s.axis];
    if (length == 0)
        return whole;
    if (s.step != 1) {
        ox_id all = ox_tensor_count_to(g, type->dims[s.axis]);
        return scatter(g, whole, (int)s.axis, ox_tensor_slice(g, all, 0, s.start, s.stop, s.step), update);
    }
    ox_id parts[3];
    uint32_t count = 0;
    if (s.start != 0)
        parts[count++] = ox_tensor_slice(g, whole, s.axis, 0, s.start, 1);
    parts[count++] = update;
    bool is_ordered =
        s.start == 0 || (ox_sym_at_most(&g->syms, s.start, s.stop) == OX_YES &&
                         (ox_sym_lower(&g->syms, s.start) >= 0 || ox_sym_upper(&g->syms, s.stop) < 0));
    if (s.stop != INT64_MAX && !g->error.status) {
        ox_sym end =
            is_ordered ? s.stop : ox_sym_add(&g->syms, ox_type_of(g, parts[0])->dims[s.axis], length);
        parts[count++] = ox_tensor_slice(g, whole, s.axis, end, INT64_MAX, 1);
    }
    ox_id joined = ox_tensor_concat(g, parts, count, (int)s.axis);
    return ox_tensor_retype(g, joined, type);
}

static ox_id put_slices(ox_graph *g, ox_id view, ox_id whole, ox_id update) {
    const ox_content *lists[4];
    for (uint32_t i = 0; i < OX_COUNT(lists); i++)
        lists[i] = ox_value_at(g, input_of(g, view, i + 1))->content;
    if (!lists[0] || !lists[1] || !lists[2] || (!lists[3] && input_of(g, view, 4)))
        return ox_fail(&g->error, OX_E_TRACE, "writing to a slice needs opset 13 or newer");
    slice slices[OX_MAX_RANK];
    ox_id outer[OX_MAX_RANK + 1] = {whole};
    uint32_t count = lists[0]->count;
    for (uint32_t i = 0; i < count; i++) {
        slice s = slices[i] = (slice){lists[0]->items[i].sym, lists[1]->items[i].sym, lists[2]->items[i].sym,
                                      lists[3] ? lists[3]->items[i].sym : 1};
        outer[i + 1] = i + 1 < count ? ox_tensor_slice(g, outer[i], s.axis, s.start, s.stop, s.step) : 0;
    }
    while (count--)
        update = put_slice(g, outer[count], slices[count], update);
    return update;
}

static ox_id put_part(ox_graph *g, ox_id view, ox_id update) {
    ox_node split = *ox_tensor_node_of(g, view);
    ox_id *parts = ox_arena_array(&g->scratch, ox_id, split.output_count);
    for (uint32_t i = 0; parts && i < split.output_count; i++)
        parts[i] = split.first_output + i == view ? update : split.first_output + i;
    return parts ? ox_tensor_concat(g, parts, split.output_count, (int)ox_attrs_int(split.attrs, "axis", 0))
                 : 0;
}

static ox_id permute_back(ox_graph *g, ox_id view, ox_id update) {
    const ox_attr *order = ox_attrs_find(ox_tensor_node_of(g, view)->attrs, "perm");
    ox_sym inverse[OX_MAX_RANK] = {0};
    for (uint32_t i = 0; i < order->count; i++)
        inverse[order->integers[i]] = i;
    return ox_tensor_permute_by(g, update, (int)order->count, inverse);
}

ox_id ox_tensor_write_back(ox_graph *g, ox_id view, ox_id base, ox_id update) {
    while (!ox_tensor_is_base(g, view, base) && !g->error.status) {
        ox_op op = ox_tensor_node_of(g, view)->schema->op;
        ox_id whole = ox_tensor_link_before(g, view, base);
        const ox_type *type = ox_type_of(g, whole);
        if (update == view)
            update = whole;
        else if (op == OX_OP_Gather)
            update = put_selected(g, view, whole, update);
        else if (op == OX_OP_Slice)
            update = put_slices(g, view, whole, update);
        else if (op == OX_OP_Split)
            update = ox_tensor_retype(g, put_part(g, view, update), type);
        else if (op == OX_OP_Transpose)
            update = permute_back(g, view, update);
        else if (op == OX_OP_Expand || op == OX_OP_Cast || type->rank == OX_NO_RANK)
            ox_fail(
                &g->error, OX_E_TRACE,
                "the tensor is an expanded view, whose elements share memory; clone it before writing to it");
        else
            update = ox_tensor_reshape_to(g, update, type->rank, type->dims);
        view = whole;
    }
    return g->error.status ? 0 : update;
}

ox_id ox_tensor_assigned(ox_graph *g, const ox_operand *operand, ox_id target) {
    ox_operand input = ox_arg(target);
    const ox_type *type = ox_tensor_ranked(g, &input, &target);
    if (!type)
        return 0;
    ox_id value = ox_tensor_as(g, operand, type->dtype);
    const ox_type *own = ox_type_of(g, value);
    int dropped = 0;
    while (own->rank - dropped > type->rank && own->dims[dropped] == 1)
        dropped++;
    if (dropped)
        value = ox_tensor_reshape_to(g, value, own->rank - dropped, own->dims + dropped);
    return ox_tensor_fold(g, ox_tensor_expand_to(g, value, type->rank, type->dims));
}

ox_id ox_tensor_updated(ox_graph *g, ox_id result, ox_id target) {
    const ox_type *type = ox_type_of(g, target);
    const ox_type *own = ox_type_of(g, result);
    if (own == type || g->error.status)
        return result;
    if (ox_dtypes[own->dtype].category > ox_dtypes[type->dtype].category)
        return ox_fail(&g->error, OX_E_DTYPE, "a %s result cannot be stored in place in a %s tensor",
                       ox_dtypes[own->dtype].name, ox_dtypes[type->dtype].name);
    bool fits = own->rank == type->rank || type->rank == OX_NO_RANK;
    for (int i = 0; fits && i < type->rank; i++)
        fits =
            own->dims[i] == type->dims[i] || ((type->dims[i] != 1 || ox_tensor_is_one(g, own->dims[i])) &&
                                              ox_sym_equal(&g->syms, own->dims[i], type->dims[i]) != OX_NO);
    if (!fits)
        return ox_fail(&g->error, OX_E_SHAPE, "the result, %s, does not have the shape of the tensor itself",
                       ox_type_text(g, own));
    for (int i = 0; i < type->rank; i++) // broadcasting may have stretched a size of 1
        if (own->dims[i] != type->dims[i] && ox_sym_equal(&g->syms, type->dims[i], 1) != OX_NO)
            ox_guard_equal(g, own->dims[i], type->dims[i], "a result that is stored in place");
    return ox_tensor_cast(g, result, type->dtype);
}
