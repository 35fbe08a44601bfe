// Slice. Its bounds count from the end when negative, and are then clamped to the axis.
#include "infer/content.h"
#include "infer/rule.h"

// A bound this far out lies past the end of any axis that fits in memory.
#define FAR ((ox_sym)1 << 62)

// A bound as a position from `low` up to `size + low`, where `low` is 0 going forwards and -1 backwards.
static ox_sym position(const ox_rule *r, ox_sym bound, ox_sym size, ox_sym low) {
    ox_sym high = ox_sym_add(r->syms, size, low);
    if (ox_sym_is_const(bound) && !ox_sym_is_const(size) && (bound >= FAR || bound <= -FAR))
        return bound > 0 ? high : low;
    if (ox_same(bound, size) || (bound == 0 && low == 0))
        return bound == 0 ? low : high;
    if (ox_sym_lower(r->syms, bound) >= 0)
        return ox_least(r, bound, high);
    if (ox_sym_upper(r->syms, bound) < 0)
        return ox_most(r, ox_sym_add(r->syms, bound, size), low);
    // `size - 1` and `size - 2` are negative only where counting from the end also passes the front.
    ox_sym gap = ox_minus(r, size, bound);
    if (low == 0 && (gap == 1 || gap == 2))
        return ox_most(r, bound, 0);
    ox_sym is_negative = ox_least(r, ox_most(r, ox_minus(r, 0, bound), 0), 1);
    return ox_least(r, ox_most(r, ox_sym_add(r->syms, bound, ox_sym_mul(r->syms, is_negative, size)), low),
                    high);
}

static ox_sym sliced_size(ox_rule *r, ox_sym size, ox_sym start, ox_sym end, ox_sym step, ox_sym *first) {
    bool is_backwards = ox_sym_upper(r->syms, step) < 0;
    *first = OX_UNKNOWN;
    if (step == 0)
        ox_refuse_as(r, OX_E_VALUE, "a step cannot be 0");
    if (size == 0)
        return *first = 0;
    if (!is_backwards && ox_sym_lower(r->syms, step) < 0)
        return OX_UNKNOWN;
    ox_sym span;
    if (is_backwards) {
        // The start stops at the first element, if there is one.
        *first = position(r, start, size, -1);
        if (start != -1 && ox_sym_lower(r->syms, start) < 0)
            *first = ox_least(r, ox_most(r, *first, 0), ox_minus(r, size, 1));
        else if (start == -1)
            *first = ox_minus(r, size, 1);
        ox_sym last = position(r, end, size, -1);
        span = ox_minus(r, *first, last);
        if (OX_TARGET(slice_takes_largest_end_as_open) && (end == INT32_MAX || end == INT64_MAX)) {
            ox_note_onnx_size(r, ox_sym_add(r->syms, *first, 1), span);
            span = ox_sym_add(r->syms, *first, 1);
        }
        step = step == INT64_MIN ? INT64_MAX : ox_minus(r, 0, step);
    } else {
        *first = position(r, start, size, 0);
        bool is_open =
            OX_TARGET(slice_takes_largest_end_as_open) && end == INT32_MAX && !ox_sym_is_const(size);
        ox_sym last = is_open ? size : position(r, end, size, 0);
        if (last == size && ox_sym_lower(r->syms, start) >= 0)
            span = ox_minus(r, size, start);
        else if (last == size && ox_sym_upper(r->syms, start) < 0 && start != INT64_MIN && *first != 0)
            span = ox_least(r, size, ox_minus(r, 0, start));
        else
            span = ox_minus(r, last, *first);
    }
    if (span != size)
        span = ox_most(r, span, 0);
    if (ox_sym_is_const(step) && step >= FAR && (!ox_sym_is_const(span) || span <= step))
        return ox_least(r, span, 1);
    return ox_ceil_over(r, span, step);
}

static int64_t common_count(ox_rule *r, const ox_list *lists, uint32_t list_count) {
    int64_t count = OX_LIST_UNKNOWN;
    for (uint32_t i = 0; i < list_count; i++) {
        if (lists[i].count >= 0 && count >= 0 && lists[i].count != count)
            ox_refuse(r, "'starts', 'ends', 'axes' and 'steps' differ in length");
        if (lists[i].count >= 0)
            count = lists[i].count;
    }
    return count;
}

OX_RULE(ox_rule_slice, Slice) {
    const ox_type *data = ox_in(r, 0);
    enum { STARTS, ENDS, AXES, STEPS };
    ox_list lists[] = {ox_list_of(r, "starts", 1), ox_list_of(r, "ends", 2), ox_list_of(r, "axes", 3),
                       ox_list_of(r, NULL, 4)};
    int64_t count = common_count(r, lists, OX_COUNT(lists));
    if (data->rank == OX_NO_RANK || ox_failed(r))
        return;
    int axes[OX_MAX_RANK];
    if (count > data->rank)
        ox_refuse_as(r, OX_E_INDEX, "there are more bounds than the %d axes", data->rank);
    if (count < 0 || ox_chosen_axes(r, lists[AXES], data->rank, axes) < count) {
        ox_give(r, 0, data->rank, NULL);
        return;
    }
    ox_shape shape;
    ox_shape_of(&shape, data);
    const ox_content *content = ox_in_content(r, 0);
    bool is_tracked = content && content->count;
    int64_t strides[OX_MAX_RANK];
    int64_t offset = 0;
    ox_strides(data, is_tracked ? data->rank : 0, strides);
    for (int i = 0; i < count; i++) {
        ox_sym step = lists[STEPS].count == OX_LIST_ABSENT ? 1 : ox_list_item(lists[STEPS], i);
        ox_sym first;
        ox_sym size = sliced_size(r, data->dims[axes[i]], ox_list_item(lists[STARTS], i),
                                  ox_list_item(lists[ENDS], i), step, &first);
        if (data->dims[axes[i]] > (ox_sym)1 << 53) // onnx counts in float64
            r->call->node_flags |= OX_NODE_MISINFERRED;
        shape.dims[axes[i]] = size;
        is_tracked &= ox_sym_is_const(first) && ox_sym_is_const(step) && ox_sym_is_const(size);
        if (is_tracked) {
            offset += first * strides[axes[i]];
            strides[axes[i]] *= size > 1 ? step : 0;
        }
    }
    ox_give_shape(r, 0, &shape);
    if (is_tracked)
        ox_give_strided(r, 0, offset, strides);
}
