// Pools.
#include "infer/rule.h"
#include "infer/window.h"

static ox_sym pooled_size(ox_rule *r, const ox_window *window, int axis, ox_sym size) {
    ox_sym stride = window->axes[axis].stride;
    ox_sym before = window->axes[axis].before;
    if (window->is_same) {
        if (ox_int(r, "ceil_mode", 0))
            r->call->node_flags |= OX_NODE_MISINFERRED;
        return ox_ceil_over(r, size, stride);
    }
    // Each size below is (size + offset) // stride + 1.
    ox_sym offset = ox_minus(r, ox_plus(r, before, window->axes[axis].after), window->axes[axis].reach);
    if (!ox_int(r, "ceil_mode", 0)) {
        // Runtimes divide towards zero, which gives a window that does not quite fit one place.
        ox_sym room = ox_plus(r, size, offset);
        if (ox_sym_is_const(room))
            return ox_plus(r, room / stride, 1);
    } else {
        // Rounding up may add a last window that starts in the padding. It is dropped.
        ox_sym rounded = ox_plus(r, offset, stride - 1);
        offset = ox_most(r, ox_least(r, rounded, before - 1), ox_minus(r, rounded, stride));
        // onnx keeps it before opset 22, and in every opset divides towards zero.
        ox_sym room = ox_plus(r, size, rounded);
        if (ox_sym_is_const(room) && (r->since < 22 || room < 0))
            ox_note_onnx_size(r, ox_over(r, ox_plus(r, size, offset), stride), room / stride);
    }
    return ox_over(r, ox_plus(r, size, ox_plus(r, offset, stride)), stride);
}

// The input's rank follows from 'kernel_shape'.
static bool begin(ox_rule *r, ox_window *window, ox_shape *shape) {
    ox_shape_from_list(r, shape, (ox_list){(int64_t)ox_attr_length(r, "kernel_shape") + 2, NULL});
    if (ox_in_rank(r, 0, 3, OX_MAX_RANK))
        ox_shape_of(shape, ox_in(r, 0));
    return !ox_failed(r) && ox_window_read(r, shape->rank - 2, NULL, window);
}

static int first_spatial_axis(const ox_rule *r) {
    return r->op == OX_OP_MsNhwcMaxPool || ox_int(r, "channels_last", 0) ? 1 : 2;
}

OX_RULE(ox_rule_pool, AveragePool, LpPool, MaxPool, MsMaxpoolWithMask, MsNhwcMaxPool, MsQLinearAveragePool) {
    ox_window window;
    ox_shape shape;
    if (!begin(r, &window, &shape))
        return;
    ox_sym *spatial = shape.dims + first_spatial_axis(r);
    for (int i = 0; i < window.count; i++)
        spatial[i] = pooled_size(r, &window, i, spatial[i]);
    ox_give_shape(r, 0, &shape);
    ox_give_shape(r, 1, &shape);
}

OX_RULE(ox_rule_max_unpool, MaxUnpool) {
    ox_window window;
    ox_shape shape;
    if (!begin(r, &window, &shape))
        return;
    ox_expect(r, 1, shape.rank, shape.dims);
    ox_expect(r, 2, OX_DIMS(shape.rank));
    ox_list wanted = ox_list_of(r, NULL, 2);
    for (int i = 0; i < shape.rank; i++) {
        if (ox_has(r, 2))
            shape.dims[i] = ox_list_item(wanted, i);
        else if (i >= 2)
            shape.dims[i] = ox_window_covers(r, &window, i - 2, shape.dims[i]);
    }
    ox_give_shape(r, 0, &shape);
}

OX_RULE(ox_rule_global_pool, GlobalAveragePool, GlobalLpPool, GlobalMaxPool, MsQLinearGlobalAveragePool) {
    if (!ox_in_rank(r, 0, 2, OX_MAX_RANK))
        return;
    ox_shape shape;
    ox_shape_of(&shape, ox_in(r, 0));
    for (int i = 0; i < shape.rank - 2; i++)
        shape.dims[i + first_spatial_axis(r)] = 1;
    ox_give_shape(r, 0, &shape);
}

OX_RULE(ox_rule_max_roi_pool, MaxRoiPool) {
    ox_list pooled = ox_window_list(r, "pooled_shape", 2, 1);
    ox_expect(r, 1, OX_DIMS(OX_UNKNOWN, 5));
    ox_give(r, 0,
            OX_DIMS(ox_dim(ox_in(r, 1), 0), ox_in_dims(r, 0, 4)[1], ox_list_item(pooled, 0),
                    ox_list_item(pooled, 1)));
}

OX_RULE(ox_rule_roi_align, RoiAlign) {
    ox_sym count = ox_agree(r, ox_in_dims(r, 1, 2)[0], ox_in_dims(r, 2, 1)[0],
                            "the lengths of 'rois' and 'batch_indices'");
    ox_expect(r, 1, OX_DIMS(OX_UNKNOWN, 4));
    ox_give(r, 0,
            OX_DIMS(count, ox_in_dims(r, 0, 4)[1], ox_int_from(r, "output_height", 1, 1),
                    ox_int_from(r, "output_width", 1, 1)));
}
