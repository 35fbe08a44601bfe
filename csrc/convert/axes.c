// Ops that work along axes.
#include "convert/rules.h"

// Before opset 11, these ops count axes only from the front.
void ox_down_negative_axes(ox_draft *d) {
    const ox_attr *axes = ox_attrs_find(d->attrs, "axes");
    if (ox_draft_int(d, "axis", 0) < 0)
        ox_draft_set(d, "axis", ox_arg_int(ox_draft_axis(d, ox_draft_int(d, "axis", 0))));
    ox_operand *items = axes ? ox_arena_array(&d->g->scratch, ox_operand, axes->count) : NULL;
    if (!items)
        return;
    int64_t added = d->schema->op == OX_OP_Unsqueeze ? axes->count : 0;
    for (uint32_t i = 0; i < axes->count; i++) {
        int64_t axis = axes->integers[i];
        items[i] = ox_arg_int(axis < 0 ? axis + ox_draft_rank(d, 0) + added : axis);
    }
    ox_draft_set(d, "axes", ox_arg_list(items, axes->count));
}

// The axis from `first` on that holds all of their elements, or -1 if several may.
static int only_long_axis(const ox_type *type, int first) {
    int found = -1;
    for (int i = first; i < type->rank; i++) {
        if (type->dims[i] != 1 && found >= 0)
            return -1;
        found = type->dims[i] != 1 ? i : found;
    }
    return found < 0 ? first : found;
}

// Before opset 13, all the axes from `axis` on count as one.
void ox_up_softmax(ox_draft *d) {
    ox_id x = d->inputs[0];
    const ox_type *type = ox_draft_type(d, 0);
    int64_t axis = ox_draft_int(d, "axis", 1);
    if (axis == -1)
        return;
    int alone = type->rank == OX_NO_RANK ? -1 : only_long_axis(type, (int)ox_draft_axis(d, axis));
    ox_draft_set(d, "axis", ox_arg_int(alone));
    if (alone >= 0)
        return;
    d->inputs[0] = OX_WRITE(d, Flatten, ox_arg(x), ox_named("axis", ox_arg_int(axis)));
    ox_draft_give(d, 0, ox_draft_reshape_like(d, ox_result(ox_draft_record(d), 0), x));
}

void ox_down_softmax(ox_draft *d) {
    int64_t axis = ox_draft_int(d, "axis", -1);
    ox_draft_set(d, "axis", ox_arg_int(-1));
    int rank = axis == -1 ? 0 : ox_draft_rank(d, 0);
    int64_t inner = rank ? ox_draft_axis(d, axis) : -1;
    if (inner == rank - 1)
        return;
    ox_sym order[OX_MAX_RANK];
    for (int i = 0; i < rank; i++)
        order[i] = i == inner ? rank - 1 : i == rank - 1 ? inner : i;
    ox_operand swap = ox_named("perm", ox_arg_syms(order, (size_t)rank));
    d->inputs[0] = OX_WRITE(d, Transpose, ox_arg(d->inputs[0]), swap);
    ox_draft_give(d, 0, OX_WRITE(d, Transpose, ox_arg(ox_result(ox_draft_record(d), 0)), swap));
}

// Reducing no axis still squares, or takes the logarithm, so it is done along a new one.
void ox_down_reduce(ox_draft *d) {
    if (ox_draft_int(d, "noop_with_empty_axes", 0) && ox_draft_is_empty(d, 1)) {
        d->inputs[0] = OX_WRITE(d, Unsqueeze, ox_arg(d->inputs[0]), OX_INTS(0));
        ox_draft_set_input(d, 1, OX_INTS(0));
        ox_draft_set(d, "keepdims", ox_arg_int(0));
    }
    ox_draft_drop(d, "noop_with_empty_axes");
}

void ox_up_split(ox_draft *d) {
    if (!ox_draft_is_empty(d, 1))
        return;
    d->inputs[1] = 0;
    ox_draft_set(d, "num_outputs", ox_arg_int(d->output_count));
}

// From opset 18 on, the last part may be smaller than the others.
void ox_down_split(ox_draft *d) {
    if (!ox_attrs_find(d->attrs, "num_outputs"))
        return;
    ox_draft_drop(d, "num_outputs");
    int64_t parts = d->output_count;
    ox_id size = ox_draft_size(d, d->inputs[0], ox_draft_int(d, "axis", 0));
    const ox_content *known = ox_value_at(d->g, size)->content;
    if (known && ox_sym_mod(&d->g->syms, known->items[0].sym, parts) == 0)
        return;
    ox_id padded = OX_WRITE(d, Add, ox_arg(size), ox_arg_int(parts - 1));
    ox_id part = OX_WRITE(d, Div, ox_arg(padded), ox_arg_int(parts));
    ox_id last = OX_COMBINE(d, Sub, size, OX_WRITE(d, Mul, ox_arg(part), ox_arg_int(parts - 1)));
    ox_operand *sizes = ox_arena_array(&d->g->scratch, ox_operand, parts);
    const ox_content *contents[] = {ox_value_at(d->g, part)->content, ox_value_at(d->g, last)->content};
    for (int64_t i = 0; sizes && i < parts; i++) {
        const ox_content *content = contents[i == parts - 1];
        sizes[i] = content && ox_sym_is_const(content->items[0].sym) ? ox_arg_int(content->items[0].sym)
                                                                     : ox_arg(i == parts - 1 ? last : part);
    }
    if (!d->g->error.status)
        ox_draft_set_input(d, 1, ox_arg_list(sizes, (size_t)parts));
}

// The default axis went from the first of the signal's to the last.
void ox_up_dft(ox_draft *d) {
    ox_draft_set(d, "axis", ox_arg_int(ox_draft_int(d, "axis", 1)));
}

void ox_down_dft(ox_draft *d) {
    if (!d->inputs[2])
        ox_draft_set_input(d, 2, ox_arg_int(-2));
}
