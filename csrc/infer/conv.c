// Convolutions.
#include "infer/rule.h"
#include "infer/window.h"

typedef struct {
    const ox_sym *x, *w;
    int64_t groups;
    ox_window window;
    ox_shape result; // with its batch size filled in
} convolution;

static bool begin(ox_rule *r, uint32_t weight, convolution *conv) {
    bool x_has_rank = ox_in_rank(r, 0, 3, OX_MAX_RANK);
    if (!ox_in_rank(r, weight, 3, OX_MAX_RANK) && !x_has_rank)
        return false;
    int rank = conv->result.rank = ox_in(r, x_has_rank ? 0 : weight)->rank;
    conv->x = ox_in_dims(r, 0, rank);
    conv->w = ox_in_dims(r, weight, rank);
    conv->groups = ox_int_from(r, "group", 1, 1);
    conv->result.dims[0] = conv->x[0];
    return ox_window_read(r, rank - 2, conv->w + 2, &conv->window);
}

static void check_channels(ox_rule *r, ox_sym given, ox_sym wanted) {
    if (ox_differ(r->g, given, wanted))
        ox_refuse(r, "the input has %s channels, but the weight takes %s", ox_show(r, given),
                  ox_show(r, wanted));
}

static bool convolve(ox_rule *r, uint32_t weight, uint32_t bias, convolution *conv) {
    if (!begin(r, weight, conv))
        return false;
    int first =
        r->op == OX_OP_MsNhwcFusedConv || ox_int(r, "channels_last", 0) ? 1 : 2; // of the spatial axes
    int channels = first == 1 ? conv->result.rank - 1 : 1;
    check_channels(r, conv->x[channels], ox_times(r, conv->w[1], conv->groups));
    ox_divide(r, conv->w[0], conv->groups, "the output channel count");
    ox_expect(r, bias, 1, conv->w);
    conv->result.dims[channels] = conv->w[0];
    for (int i = 0; i < conv->window.count; i++)
        conv->result.dims[i + first] = ox_window_places(r, &conv->window, i, conv->x[i + first]);
    ox_give_shape(r, 0, &conv->result);
    return true;
}

OX_RULE(ox_rule_conv, Conv, ConvInteger, QLinearConv, MsFusedConv, MsNhwcFusedConv, MsQLinearConv) {
    convolution conv;
    if (r->op == OX_OP_QLinearConv || r->op == OX_OP_MsQLinearConv)
        convolve(r, 3, 8, &conv);
    else
        convolve(r, 1, r->op == OX_OP_ConvInteger ? OX_NO_INPUT : 2, &conv);
}

OX_RULE(ox_rule_deform_conv, DeformConv) {
    convolution conv;
    if (!convolve(r, 1, 3, &conv))
        return;
    ox_sym samples = ox_int_from(r, "offset_group", 1, 1);
    for (int i = 0; i < conv.window.count; i++)
        samples = ox_times(r, samples, conv.window.axes[i].kernel);
    conv.result.dims[1] = ox_times(r, samples, conv.window.count);
    ox_expect(r, 2, conv.result.rank, conv.result.dims);
    conv.result.dims[1] = samples;
    ox_expect(r, 4, conv.result.rank, conv.result.dims);
}

static ox_sym transposed_size(ox_rule *r, const ox_window *window, int axis, ox_sym size, ox_sym extra) {
    ox_sym stride = window->axes[axis].stride;
    ox_sym full = ox_plus(r, ox_window_covers(r, window, axis, size), extra);
    if (!window->is_same)
        return full;
    // Padding only takes away, so a kernel shorter than its stride falls short of size * stride.
    ox_sym overhang = ox_minus(r, window->axes[axis].reach, stride);
    ox_sym result = ox_minus(r, full, ox_most(r, ox_plus(r, overhang, extra), 0));
    ox_note_onnx_size(r, result, ox_minus(r, full, ox_most(r, overhang, 0)));
    return result;
}

OX_RULE(ox_rule_conv_transpose, ConvTranspose, MsConvTransposeWithDynamicPads) {
    convolution conv;
    if (!begin(r, 1, &conv))
        return;
    int count = conv.window.count;
    const ox_sym *extra = ox_window_list(r, "output_padding", count, 0).items;
    const ox_sym *wanted = ox_window_list(r, "output_shape", count, 0).items;
    if (ox_attrs_find(r->attrs, "pads") && ox_attrs_find(r->attrs, "auto_pad") &&
        !ox_attr_is(r, "auto_pad", "NOTSET"))
        ox_refuse_as(r, OX_E_VALUE, "takes either 'pads' or 'auto_pad'");
    check_channels(r, conv.x[1], conv.w[0]);
    ox_divide(r, conv.x[1], conv.groups, "the input channel count");
    conv.result.dims[1] = ox_times(r, conv.w[1], conv.groups);
    bool takes_pads = r->op != OX_OP_ConvTranspose;
    ox_expect(r, 2 + takes_pads, 1, &conv.result.dims[1]);
    // They count only without 'auto_pad'.
    if (takes_pads && ox_has(r, 2) && !conv.window.is_same && !ox_attr_is(r, "auto_pad", "VALID")) {
        ox_list pads = ox_list_of(r, NULL, 2);
        for (int i = 0; i < count; i++) {
            conv.window.axes[i].before = ox_list_item(pads, i);
            conv.window.axes[i].after = ox_list_item(pads, count + i);
        }
    }
    for (int i = 0; i < count; i++) {
        conv.result.dims[i + 2] =
            wanted ? wanted[i] : transposed_size(r, &conv.window, i, conv.x[i + 2], extra ? extra[i] : 0);
        if (wanted && ox_sym_is_const(conv.x[i + 2]) && wanted[i] < conv.x[i + 2])
            ox_refuse(r, "onnx does not allow an 'output_shape' smaller than the input; use 'pads'");
    }
    ox_give_shape(r, 0, &conv.result);
}

OX_RULE(ox_rule_col2im, Col2Im) {
    const ox_sym *columns = ox_in_dims(r, 0, 3);
    ox_sym count = ox_agree(r, ox_in_dims(r, 1, 1)[0], ox_in_dims(r, 2, 1)[0],
                            "the lengths of 'image_shape' and 'block_shape'");
    if (!ox_sym_is_const(count))
        return;
    ox_list image = ox_list_of(r, NULL, 1);
    ox_shape shape;
    ox_shape_from_list(r, &shape, (ox_list){2, NULL});
    ox_shape_append(r, &shape, count, image.items);
    ox_window window;
    if (ox_failed(r) || !ox_window_read(r, (int)count, ox_list_of(r, NULL, 2).items, &window))
        return;
    ox_sym block = 1;
    ox_sym places = 1;
    for (int i = 0; i < count; i++) {
        block = ox_times(r, block, window.axes[i].kernel);
        places = ox_times(r, places, ox_window_places(r, &window, i, shape.dims[i + 2]));
    }
    ox_agree(r, columns[2], places, "the input's columns and the image's blocks");
    shape.dims[0] = columns[0];
    shape.dims[1] = ox_divide(r, columns[1], block, "axis 1 of the input");
    ox_give_shape(r, 0, &shape);
}

OX_RULE(ox_rule_causal_conv_with_state, CausalConvWithState) {
    const ox_sym *x = ox_in_dims(r, 0, 3);
    const ox_sym *w = ox_in_dims(r, 1, 3);
    ox_expect(r, 1, OX_DIMS(x[1], 1, OX_UNKNOWN));
    ox_expect(r, 2, OX_DIMS(ox_more_telling(r->g, x[1], w[0])));
    ox_sym state[] = {x[0], x[1], ox_times(r, ox_minus(r, w[2], 1), ox_int_from(r, "dilation", 1, 1))};
    ox_expect(r, 3, 3, state);
    ox_give(r, 0, 3, x);
    ox_give(r, 1, 3, state);
}
