// Basic indexing: a Gather for each position, one Slice for all slices, and one Unsqueeze for all new axes.
#include "tensor/checks.h"

typedef struct {
    size_t count;
    bool has_steps;
    ox_sym starts[OX_MAX_RANK], stops[OX_MAX_RANK], axes[OX_MAX_RANK], steps[OX_MAX_RANK];
} slices;

static void add_slice(slices *all, ox_sym axis, ox_sym start, ox_sym stop, ox_sym step) {
    size_t i = all->count++;
    all->axes[i] = axis;
    all->starts[i] = start;
    all->stops[i] = stop;
    all->steps[i] = step;
    all->has_steps |= step != 1;
}

static ox_id emit_slices(ox_graph *g, ox_id value, const slices *all) {
    if (!all->count)
        return value;
    return OX_EMIT(g, Slice, ox_arg(value), ox_arg_syms(all->starts, all->count),
                   ox_arg_syms(all->stops, all->count), ox_arg_syms(all->axes, all->count),
                   all->has_steps ? ox_arg_syms(all->steps, all->count) : ox_arg(0));
}

ox_id ox_tensor_slice(ox_graph *g, ox_id value, ox_sym axis, ox_sym start, ox_sym stop, ox_sym step) {
    slices one;
    one.count = one.has_steps = 0;
    add_slice(&one, axis, start, stop, step);
    return emit_slices(g, value, &one);
}

// Python lets a bound be any integer. One past this is as good as any other, and leaves room to add to it.
#define FARTHEST ((int64_t)1 << 61)

static ox_sym read_bound(ox_graph *g, const ox_operand *bound, ox_sym fallback) {
    if (bound->kind == OX_ARG_UNSIGNED || bound->kind == OX_ARG_HUGE)
        return bound->kind == OX_ARG_HUGE && bound->real < 0 ? -FARTHEST : FARTHEST;
    if (bound->kind == OX_ARG_INTEGER)
        return bound->integer > FARTHEST ? FARTHEST : bound->integer < -FARTHEST ? -FARTHEST : bound->integer;
    return ox_tensor_given(bound) ? ox_tensor_integer(g, bound) : fallback;
}

static bool reaches(ox_graph *g, ox_sym bound, ox_sym size) {
    if (bound == size || bound == INT64_MAX || bound == FARTHEST)
        return true;
    return ox_sym_lower(&g->syms, bound) >= 0 && ox_sym_at_most(&g->syms, size, bound) == OX_YES;
}

static ox_id read_slice(ox_graph *g, ox_id value, const ox_index *item, int axis, ox_sym size, slices *all) {
    ox_syms *syms = &g->syms;
    ox_sym step = read_bound(g, &item->step, 1);
    bool goes_back = ox_sym_is_below(syms, step, 0);
    if (step == 0)
        return ox_fail(&g->error, OX_E_VALUE, "a slice's step cannot be 0");
    if (!goes_back && ox_sym_lower(syms, step) < 0) // as in PyTorch, it has to be positive; 0 fails the run
        step = ox_sym_max(syms, step, 0);
    ox_sym start = read_bound(g, &item->start, goes_back ? -1 : 0);
    ox_sym stop = read_bound(g, &item->stop, goes_back ? INT64_MIN : INT64_MAX);
    if (size == 0) {
        ox_use_sizes(g, value, ox_axis_bit(axis));
        return value;
    }
    bool is_before_front = start != 0 && start != -1 && ox_sym_lower(syms, start) < 0 &&
                           ox_sym_less(syms, ox_sym_add(syms, start, size), 0) != OX_NO;
    if (goes_back && (is_before_front || stop == INT32_MAX)) {
        // Going backwards, Slice moves a start that is before the front up to the first element.
        value = ox_tensor_slice(g, value, axis, -1, INT64_MIN, -1);
        start = ox_sym_sub(syms, -1, start);
        stop = stop == INT64_MIN ? INT64_MAX : ox_sym_sub(syms, -1, stop);
        step = ox_sym_sub(syms, 0, step);
        goes_back = false;
    }
    bool ends_late = !goes_back && stop != INT64_MAX && reaches(g, stop, size);
    bool starts_early = !goes_back && ox_sym_is_const(start) && ox_sym_is_const(size) && start <= -size;
    if (ox_sym_is_const(size) && (ends_late || starts_early || (goes_back && start != -1)))
        ox_use_sizes(g, value, ox_axis_bit(axis));
    start = starts_early ? 0 : start;
    stop = ends_late ? INT64_MAX : stop;
    if (start != 0 || stop != INT64_MAX || step != 1)
        add_slice(all, axis, start, stop, step);
    return value;
}

static bool is_out_of_range(ox_syms *syms, ox_sym position, ox_sym size) {
    int64_t place = position < 0 ? ~position : position;
    if (ox_sym_is_const(position))
        return place == OX_NO_MAX || ox_sym_is_below(syms, size, place + 1);
    return ox_sym_at_most(syms, size, position) == OX_YES ||
           (ox_sym_lower(syms, position) < 0 && ox_sym_is_below(syms, ox_sym_add(syms, position, size), 0));
}

static ox_id select_position(ox_graph *g, ox_id value, const ox_operand *position, int axis, ox_sym size) {
    ox_operand index = *position;
    if (index.kind == OX_ARG_VALUE) {
        index.id = ox_tensor_cast(g, index.id, OX_INT64);
    } else {
        ox_sym at = ox_tensor_integer(g, position);
        if (is_out_of_range(&g->syms, at, size))
            return ox_fail(&g->error, OX_E_INDEX, "index %s is out of range for a dim of size %s",
                           ox_sym_text(g, at), ox_sym_text(g, size));
        index = ox_arg_sym(!ox_sym_is_const(at) && ox_sym_sub(&g->syms, size, 1) == at ? -1 : at);
    }
    return OX_EMIT(g, Gather, ox_arg(value), index, ox_named("axis", ox_arg_int(axis)));
}

static ox_id lower_index(ox_graph *g, ox_id value, const ox_index *items, size_t count) {
    ox_operand input = ox_arg(value);
    const ox_type *type = ox_tensor_ranked(g, &input, &value);
    if (!type)
        return 0;
    size_t kinds[OX_INDEX_ELLIPSIS + 1] = {0};
    for (size_t i = 0; i < count; i++)
        kinds[items[i].kind]++;
    size_t indexed = kinds[OX_INDEX_SELECT] + kinds[OX_INDEX_SLICE];
    if (indexed > (size_t)type->rank || kinds[OX_INDEX_ELLIPSIS] > 1)
        return ox_fail(&g->error, OX_E_INDEX, "there are too many indices for %d dims", type->rank);
    if ((size_t)type->rank - kinds[OX_INDEX_SELECT] + kinds[OX_INDEX_NEW_AXIS] > OX_MAX_RANK)
        return ox_fail(&g->error, OX_E_SHAPE, "the result's rank is past the limit of %d", OX_MAX_RANK);
    slices all;
    all.count = all.has_steps = 0;
    ox_sym new_axes[OX_MAX_RANK];
    int added = 0;
    int kept = 0;
    const ox_sym *size = type->dims;
    for (const ox_index *item = items; item < items + count; item++) {
        if (item->kind == OX_INDEX_SELECT) {
            value = select_position(g, value, &item->start, kept, *size++);
        } else if (item->kind == OX_INDEX_SLICE) {
            value = read_slice(g, value, item, kept++, *size++, &all);
        } else if (item->kind == OX_INDEX_NEW_AXIS) {
            new_axes[added] = kept + added;
            added++;
        } else {
            kept += type->rank - (int)indexed;
            size += type->rank - (int)indexed;
        }
    }
    value = emit_slices(g, value, &all);
    return added ? OX_EMIT(g, Unsqueeze, ox_arg(value), ox_arg_syms(new_axes, (size_t)added)) : value;
}

static inline void add_items(ox_tensor_key *key, const ox_index *items, size_t count) {
    for (const ox_index *item = items; item < items + count; item++) {
        ox_tensor_key_add(key, item->kind, &item->start);
        // An ellipsis or a new axis has no number, so their tags are free for a stop and a step.
        if (item->kind == OX_INDEX_SLICE && ox_tensor_given(&item->stop))
            ox_tensor_key_add(key, OX_INDEX_ELLIPSIS, &item->stop);
        if (item->kind == OX_INDEX_SLICE && ox_tensor_given(&item->step))
            ox_tensor_key_add(key, OX_INDEX_NEW_AXIS, &item->step);
    }
}

ox_id ox_tensor_index(ox_graph *g, ox_id value, const ox_index *items, size_t count) {
    ox_tensor_key key;
    ox_tensor_key_start(&key, g, value, NULL);
    add_items(&key, items, count);
    ox_id view = ox_result(ox_tensor_recall(g, &key, value), 0);
    if (view)
        return view;
    view = lower_index(g, value, items, count);
    ox_tensor_remember(g, &key, value, (ox_results){&view, 1});
    return view;
}

ox_id ox_tensor_index_with(ox_graph *g, ox_id value, const ox_index *items, size_t count, size_t place,
                           const ox_operand *positions) {
    ox_tensor_key key;
    ox_tensor_key_start(&key, g, value, NULL);
    ox_operand where = ox_arg_int((int64_t)place);
    ox_tensor_key_add(&key, 0, positions); // no basic index has a list
    ox_tensor_key_add(&key, 0, &where);
    add_items(&key, items, count);
    ox_id picked = ox_result(ox_tensor_recall(g, &key, value), 0);
    if (picked)
        return picked;
    ox_id view = ox_tensor_index(g, value, items, count);
    // The axis is counted from whichever end has no ellipsis on the way.
    int before = 0;
    int after = 0;
    bool follows_ellipsis = false;
    for (size_t i = 0; i < count; i++) {
        bool gives_axis = items[i].kind == OX_INDEX_SLICE || items[i].kind == OX_INDEX_NEW_AXIS;
        *(i < place ? &before : &after) += gives_axis;
        follows_ellipsis |= i < place && items[i].kind == OX_INDEX_ELLIPSIS;
    }
    int axis = follows_ellipsis ? ox_type_of(g, view)->rank - after : before;
    picked = OX_EMIT(g, Gather, ox_arg(view), ox_arg(ox_tensor_positions(g, 0, positions)),
                     ox_named("axis", ox_arg_int(axis)));
    ox_tensor_remember(g, &key, value, (ox_results){&picked, 1});
    return picked;
}

static ox_id index_along(ox_graph *g, ox_id value, int axis, ox_index item) {
    ox_index items[OX_MAX_RANK];
    for (int i = 0; i < axis; i++)
        items[i] = (ox_index){.kind = OX_INDEX_SLICE};
    items[axis] = item;
    return lower_index(g, value, items, (size_t)axis + 1);
}

ox_id ox_tensor_select(ox_graph *g, int variant, const ox_operand *args) {
    (void)variant;
    ox_id value;
    const ox_type *type = ox_tensor_ranked(g, &args[0], &value);
    int axis = type ? ox_tensor_axis(g, &args[1], type->rank) : 0;
    ox_index item = {.kind = OX_INDEX_SELECT, .start = ox_arg_sym(ox_tensor_integer(g, &args[2]))};
    return index_along(g, value, axis, item);
}

ox_id ox_tensor_narrow(ox_graph *g, int variant, const ox_operand *args) {
    (void)variant;
    ox_syms *syms = &g->syms;
    ox_id value;
    const ox_type *type = ox_tensor_ranked(g, &args[0], &value);
    if (!type || !type->rank)
        return ox_fail(&g->error, OX_E_INDEX, "a scalar has no dims");
    int axis = ox_tensor_axis(g, &args[1], type->rank);
    ox_sym size = type->dims[axis];
    ox_sym start = ox_tensor_integer(g, &args[2]);
    ox_sym length = ox_tensor_integer(g, &args[3]);
    if (ox_sym_lower(syms, start) < 0) {
        ox_sym is_negative = ox_sym_min(syms, ox_sym_max(syms, ox_sym_sub(syms, 0, start), 0), 1);
        start = ox_sym_add(syms, start, ox_sym_mul(syms, size, is_negative));
    }
    ox_sym stop = ox_sym_add(syms, start, length);
    if (stop == OX_UNKNOWN || ox_sym_is_below(syms, start, 0) || ox_sym_is_below(syms, length, 0) ||
        ox_sym_less(syms, size, stop) == OX_YES)
        return ox_fail(&g->error, OX_E_INDEX, "those elements do not fit dim %d", axis);
    ox_guard_at_most(g, 0, start, "narrow");
    ox_index item = {.kind = OX_INDEX_SLICE, .start = ox_arg_sym(start), .stop = ox_arg_sym(stop)};
    // A slice would give fewer elements than were asked for, where this must fail.
    ox_sym dims[OX_MAX_RANK];
    memcpy(dims, type->dims, (size_t)type->rank * sizeof *dims);
    dims[axis] = length;
    return ox_tensor_reshape_to(g, index_along(g, value, axis, item), type->rank, dims);
}
