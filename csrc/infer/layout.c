// Ops that read a shape, or rearrange or repeat axes.
#include <inttypes.h>

#include "infer/content.h"
#include "infer/rule.h"

static int clamp_axis(int64_t axis, int rank) {
    return (int)(axis < -rank ? 0 : axis < 0 ? axis + rank : axis > rank ? rank : axis);
}

OX_RULE(ox_rule_shape, Shape) {
    const ox_type *data = ox_in(r, 0);
    if (data->rank == OX_NO_RANK) {
        ox_give(r, 0, 1, NULL);
        return;
    }
    int start = clamp_axis(ox_int(r, "start", 0), data->rank);
    int end = clamp_axis(ox_int(r, "end", data->rank), data->rank);
    int count = end > start ? end - start : 0;
    ox_give(r, 0, OX_DIMS(count));
    r->call->outputs[0].content = ox_content_of_syms(r->g, data->dims + start, (size_t)count);
}

OX_RULE(ox_rule_size, Size) {
    ox_sym size = ox_type_size(r->g, ox_in(r, 0));
    ox_give(r, 0, 0, NULL);
    if (size != OX_UNKNOWN)
        r->call->outputs[0].content = ox_content_of_syms(r->g, &size, 1);
}

static void check_early_axes(ox_rule *r, ox_list axes) {
    for (int64_t i = 0; r->since < 11 && axes.items && i < axes.count; i++) {
        if (axes.items[i] < 0)
            ox_refuse_as(r, OX_E_INDEX, "a negative axis needs opset 11");
        if (r->op == OX_OP_Squeeze && i && axes.items[i] <= axes.items[i - 1])
            ox_refuse_as(r, OX_E_VALUE, "before opset 11, onnx needs 'axes' in increasing order");
    }
}

OX_RULE(ox_rule_flatten, Flatten) {
    const ox_type *data = ox_in(r, 0);
    int64_t wanted = ox_int(r, "axis", 1);
    check_early_axes(r, (ox_list){1, &wanted});
    if (data->rank == OX_NO_RANK) {
        ox_give(r, 0, OX_DIMS(wanted == 0 ? 1 : OX_UNKNOWN, OX_UNKNOWN));
        return;
    }
    ox_check_countable(r, data->rank, data->dims);
    int axis = wanted == data->rank ? data->rank : ox_axis(r, wanted, data->rank);
    ox_give(r, 0,
            OX_DIMS(ox_sym_product(r->syms, data->dims, (size_t)axis),
                    ox_sym_product(r->syms, data->dims + axis, (size_t)(data->rank - axis))));
    ox_pass_content(r);
}

bool ox_axis_mask(ox_rule *r, ox_list list, int rank, uint64_t *mask) {
    *mask = 0;
    for (int64_t i = 0; i < list.count; i++) {
        if (!ox_sym_is_const(ox_list_item(list, i)))
            return false;
        *mask |= (uint64_t)1 << ox_axis(r, list.items[i], rank);
    }
    return list.count >= 0 && !ox_failed(r);
}

OX_RULE(ox_rule_squeeze, Squeeze) {
    const ox_type *data = ox_in(r, 0);
    ox_list axes = ox_list_of(r, "axes", 1);
    check_early_axes(r, axes);
    bool takes_all_ones = axes.count == OX_LIST_ABSENT || axes.count == 0;
    uint64_t mask = 0;
    if (data->rank == OX_NO_RANK)
        return;
    if (!takes_all_ones && !ox_axis_mask(r, axes, data->rank, &mask)) {
        if (axes.count == 1 && data->rank > 0)
            ox_give(r, 0, data->rank - 1, NULL);
        return;
    }
    ox_shape shape;
    shape.rank = 0;
    for (int i = 0; i < data->rank; i++) {
        bool is_not_one = ox_differ(r->g, data->dims[i], 1);
        if (OX_TARGET(empty_axes_squeeze_all) && axes.count == 0 && data->dims[i] == 1)
            ox_refuse_as(r, OX_E_VALUE,
                         "an empty 'axes' means every 1 to a runtime and none to onnx; name the axes or "
                         "leave it out");
        if (takes_all_ones && !is_not_one && data->dims[i] != 1)
            return;
        if (takes_all_ones ? is_not_one : !(mask >> i & 1))
            shape.dims[shape.rank++] = data->dims[i];
        else if (is_not_one)
            ox_refuse(r, "axis %d has size %s, not 1", i, ox_show(r, data->dims[i]));
    }
    ox_give_shape(r, 0, &shape);
    ox_pass_content(r);
}

OX_RULE(ox_rule_unsqueeze, Unsqueeze) {
    const ox_type *data = ox_in(r, 0);
    ox_list list = ox_list_of(r, "axes", 1);
    check_early_axes(r, list);
    if (data->rank == OX_NO_RANK || list.count < 0)
        return;
    ox_shape shape;
    ox_shape_of(&shape, data);
    ox_shape_append(r, &shape, list.count, NULL);
    int axes[OX_MAX_RANK];
    uint64_t mask;
    if (!ox_axes(r, list, shape.rank, axes) || !ox_axis_mask(r, list, shape.rank, &mask)) {
        ox_give(r, 0, shape.rank, NULL);
        return;
    }
    for (int i = 0, next = 0; i < shape.rank; i++)
        shape.dims[i] = mask >> i & 1 ? 1 : data->dims[next++];
    ox_give_shape(r, 0, &shape);
    ox_pass_content(r);
}

OX_RULE(ox_rule_transpose, Transpose) {
    const ox_type *data = ox_in(r, 0);
    ox_list perm = ox_list_of(r, "perm", OX_NO_INPUT);
    int rank = data->rank;
    if (rank == OX_NO_RANK) {
        ox_give(r, 0, perm.count > 0 && perm.count <= OX_MAX_RANK ? (int)perm.count : OX_NO_RANK, NULL);
        return;
    }
    if (perm.count >= 0 && perm.count != rank) {
        ox_refuse(r, "'perm' has %" PRId64 " axes for rank %d", perm.count, rank);
        return;
    }
    int axes[OX_MAX_RANK];
    for (int i = 0; i < rank; i++) {
        axes[i] = rank - 1 - i;
        if (perm.count >= 0 && ox_list_item(perm, i) < 0)
            ox_refuse_as(r, OX_E_INDEX, "'perm' cannot have a negative axis");
    }
    if (perm.count >= 0 && !ox_axes(r, perm, rank, axes))
        return;
    ox_sym dims[OX_MAX_RANK];
    for (int i = 0; i < rank; i++)
        dims[i] = data->dims[axes[i]];
    ox_give(r, 0, rank, dims);
    if (!ox_in_content(r, 0))
        return;
    int64_t before[OX_MAX_RANK];
    int64_t after[OX_MAX_RANK];
    ox_strides(data, rank, before);
    for (int i = 0; i < rank; i++)
        after[i] = before[axes[i]];
    ox_give_strided(r, 0, 0, after);
}

OX_RULE(ox_rule_expand, Expand) {
    ox_shape target;
    ox_shape shape;
    ox_in_dims(r, 1, 1);
    ox_shape_from_list(r, &target, ox_list_of(r, NULL, 1));
    for (int i = 0; i < target.rank; i++)
        if (ox_sym_is_below(r->syms, target.dims[i], 0))
            ox_refuse(r, "the shape has the negative size %s; 1 keeps an axis as it is",
                      ox_show(r, target.dims[i]));
    ox_shape_of(&shape, ox_in(r, 0));
    ox_shape_broadcast(r, &shape, target.rank, target.dims);
    ox_give_shape(r, 0, &shape);
    if (!ox_in_content(r, 0))
        return;
    int64_t strides[OX_MAX_RANK];
    ox_strides(ox_in(r, 0), shape.rank, strides);
    ox_give_strided(r, 0, 0, strides);
}

static void track_tile(ox_rule *r) {
    const ox_type *data = ox_in(r, 0);
    const ox_content *content = ox_in_content(r, 0);
    ox_elements elements;
    if (!content || !ox_track(r, 0, &elements))
        return;
    const ox_sym *tiled = r->call->outputs[0].type->dims;
    for (uint32_t i = 0; i < elements.count; i++) {
        int64_t offset = 0;
        int64_t stride = 1;
        int64_t index = i;
        for (int axis = data->rank - 1; axis >= 0; axis--) {
            offset += index % data->dims[axis] * stride;
            stride *= data->dims[axis];
            index /= tiled[axis];
        }
        elements.syms[i] = content->items[offset].sym;
    }
    ox_give_elements(r, 0, &elements);
}

OX_RULE(ox_rule_tile, Tile) {
    const ox_type *data = ox_in(r, 0);
    ox_expect(r, 1, OX_DIMS(data->rank == OX_NO_RANK ? OX_UNKNOWN : data->rank));
    ox_list repeats = ox_list_of(r, NULL, 1);
    ox_shape shape;
    ox_shape_from_list(r, &shape, (ox_list){data->rank == OX_NO_RANK ? repeats.count : data->rank, NULL});
    for (int i = 0; i < shape.rank; i++) {
        if (ox_sym_is_below(r->syms, ox_list_item(repeats, i), 0))
            ox_refuse(r, "'repeats' cannot be negative");
        shape.dims[i] = ox_times(r, ox_dim(data, i), ox_list_item(repeats, i));
    }
    ox_give_shape(r, 0, &shape);
    track_tile(r);
}
