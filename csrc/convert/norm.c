// Normalizations, and Dropout.
#include "convert/rules.h"

static ox_id mean_over(const ox_draft *d, ox_id x, ox_operand axes) {
    return OX_WRITE(d, ReduceMean, ox_arg(x), axes);
}

// One over the root of the mean square.
static ox_id inverse_deviation(const ox_draft *d, ox_id centred, ox_operand axes) {
    ox_id variance = mean_over(d, OX_COMBINE(d, Mul, centred, centred), axes);
    ox_id epsilon = ox_draft_number(d, ox_attrs_float(d->attrs, "epsilon", 1e-5F), variance);
    return OX_APPLY(d, Reciprocal, OX_APPLY(d, Sqrt, OX_COMBINE(d, Add, variance, epsilon)));
}

static ox_id flattened(const ox_draft *d, ox_id x) {
    return OX_WRITE(d, Reshape, ox_arg(x), OX_INTS(-1));
}

// Without `spatial`, each position is a channel of its own.
void ox_up_batch_norm_9(ox_draft *d) {
    if (ox_draft_int(d, "spatial", 1)) {
        ox_draft_drop(d, "spatial");
        return;
    }
    ox_id x = d->inputs[0];
    ox_id mean = d->inputs[3];
    ox_draft_drop(d, "spatial");
    d->inputs[0] = OX_APPLY(d, Flatten, x);
    for (uint32_t i = 1; i < d->input_count; i++)
        d->inputs[i] = flattened(d, d->inputs[i]);
    ox_results results = ox_draft_record(d);
    for (uint32_t i = 0; i < d->output_count; i++)
        ox_draft_give(d, i, ox_draft_reshape_like(d, ox_result(results, i), i ? mean : x));
}

// Asking for all five outputs used to mean training. The last two are gone: the batch's mean and, as
// runtimes have it, its inverse deviation.
void ox_up_batch_norm_14(ox_draft *d) {
    if (d->output_count == 1)
        return;
    ox_draft_set(d, "training_mode", ox_arg_int(1));
    ox_draft kept = *d;
    kept.output_count = 3;
    ox_results results = ox_draft_record(&kept);
    for (uint32_t i = 0; i < 3; i++)
        ox_draft_give(d, i, ox_result(results, i));
    ox_id x = OX_WRITE(d, Reshape, ox_arg(d->inputs[0]), OX_INTS(0, 0, -1));
    ox_id mean = mean_over(d, x, OX_INTS(0, 2));
    ox_draft_give(d, 3, flattened(d, mean));
    ox_draft_give(d, 4, flattened(d, inverse_deviation(d, OX_COMBINE(d, Sub, x, mean), OX_INTS(0, 2))));
}

void ox_down_batch_norm(ox_draft *d) {
    if (d->output_count == 1)
        return;
    ox_draft_drop(d, "training_mode");
    ox_draft all = *d;
    all.output_count = 5;
    ox_results results = ox_draft_record(&all);
    for (uint32_t i = 0; i < d->output_count; i++)
        ox_draft_give(d, i, ox_result(results, i));
}

// Opset 18 has a scale and a bias for each group, not for each channel, and computes in the input's dtype.
void ox_up_group_norm(ox_draft *d) {
    ox_id channels = ox_draft_size(d, d->inputs[0], 1);
    ox_id members = OX_WRITE(d, Div, ox_arg(channels), ox_arg_int(ox_draft_int(d, "num_groups", 1)));
    ox_operand repeats[] = {ox_arg_int(1), ox_arg(members)};
    for (uint32_t i = 1; i <= 2; i++) {
        ox_id column = OX_WRITE(d, Unsqueeze, ox_arg(d->inputs[i]), OX_INTS(1));
        d->inputs[i] = flattened(d, OX_WRITE(d, Tile, ox_arg(column), ox_arg_list(repeats, 2)));
    }
    if (ox_draft_type(d, 0)->dtype == OX_FLOAT64)
        ox_draft_set(d, "stash_type", ox_arg_int(OX_FLOAT64));
}

// The input in the dtype that the statistics are computed in. Runtimes never narrow a double for that.
static ox_id stashed(const ox_draft *d, ox_id x) {
    int64_t dtype = ox_draft_int(d, "stash_type", OX_FLOAT32);
    if (ox_type_of(d->g, x)->dtype == OX_FLOAT64)
        return x;
    return ox_type_of(d->g, x)->dtype == dtype
               ? x
               : OX_WRITE(d, Cast, ox_arg(x), ox_named("to", ox_arg_int(dtype)));
}

// Multiplies by the second input, and adds the third if there is one.
static ox_id scaled(const ox_draft *d, ox_id normal, ox_id scale, ox_id bias) {
    ox_id y = OX_COMBINE(d, Mul, ox_cast(d->g, normal, ox_draft_dtype(d, 1)), scale);
    return bias ? OX_COMBINE(d, Add, y, bias) : y;
}

void ox_expand_group_norm(ox_draft *d) {
    ox_id x = d->inputs[0];
    ox_operand to_groups = OX_INTS(0, ox_sym_of(ox_draft_int(d, "num_groups", 1)), -1);
    ox_id groups = stashed(d, OX_WRITE(d, Reshape, ox_arg(x), to_groups));
    ox_id centred = OX_COMBINE(d, Sub, groups, mean_over(d, groups, OX_INTS(2)));
    ox_id normal = OX_COMBINE(d, Mul, centred, inverse_deviation(d, centred, OX_INTS(2)));
    ox_operand to_channels[] = {ox_arg_int(0), ox_arg(ox_draft_size(d, x, 1)), ox_arg_int(-1)};
    ox_id y = scaled(d, OX_WRITE(d, Reshape, ox_arg(normal), ox_arg_list(to_channels, 3)),
                     OX_WRITE(d, Unsqueeze, ox_arg(d->inputs[1]), OX_INTS(1)),
                     OX_WRITE(d, Unsqueeze, ox_arg(d->inputs[2]), OX_INTS(1)));
    ox_draft_give(d, 0, ox_draft_reshape_like(d, y, x));
}

// All the axes from `axis` on, counted from the back.
static ox_operand trailing_axes(const ox_draft *d, ox_sym axes[OX_MAX_RANK]) {
    int64_t first = ox_draft_int(d, "axis", -1);
    if (first >= 0)
        first -= ox_draft_rank(d, 0);
    size_t count = first < 0 && first >= -OX_MAX_RANK ? (size_t)-first : 0;
    if (!count)
        OX_REFUSE(d, "'axis' is out of range");
    for (size_t i = 0; i < count; i++)
        axes[i] = first + (int64_t)i;
    return ox_arg_syms(axes, count);
}

void ox_expand_layer_norm(ox_draft *d) {
    ox_sym room[OX_MAX_RANK];
    ox_operand axes = trailing_axes(d, room);
    ox_id x = stashed(d, d->inputs[0]);
    ox_id mean = mean_over(d, x, axes);
    ox_id centred = OX_COMBINE(d, Sub, x, mean);
    ox_id statistics[] = {mean, inverse_deviation(d, centred, axes)};
    ox_draft_give(d, 0, scaled(d, OX_COMBINE(d, Mul, centred, statistics[1]), d->inputs[1], d->inputs[2]));
    for (uint32_t i = 1; i < d->output_count; i++)
        ox_draft_give(d, i,
                      ox_cast(d->g, statistics[i - 1], (ox_dtype)ox_draft_int(d, "stash_type", OX_FLOAT32)));
}

void ox_expand_rms_norm(ox_draft *d) {
    ox_sym room[OX_MAX_RANK];
    ox_id x = stashed(d, d->inputs[0]);
    ox_id normal = OX_COMBINE(d, Mul, x, inverse_deviation(d, x, trailing_axes(d, room)));
    ox_draft_give(d, 0, scaled(d, normal, d->inputs[1], 0));
}

// Records the node, and gives its mask as a change of the one that it has after the step.
static void change_mask(ox_draft *d, ox_op change, ox_dtype dtype) {
    if (d->output_count < 2)
        return;
    ox_results results = ox_draft_record(d);
    ox_id mask = ox_result(results, 1);
    ox_draft_give(d, 0, ox_result(results, 0));
    ox_draft_give(d, 1, change == OX_OP_Not ? OX_APPLY(d, Not, mask) : ox_cast(d->g, mask, dtype));
}

// Before opset 10 the mask has the input's dtype.
void ox_up_dropout_10(ox_draft *d) {
    if (d->output_count > 1)
        change_mask(d, OX_OP_Cast, ox_draft_dtype(d, 0));
}

void ox_down_dropout_10(ox_draft *d) {
    change_mask(d, OX_OP_Cast, OX_BOOL);
}

// Outside training the mask is all true from opset 12 on. Before, it is unspecified, and onnxruntime clears
// it.
void ox_up_dropout_12(ox_draft *d) {
    change_mask(d, OX_OP_Not, OX_BOOL);
}

void ox_down_dropout_12(ox_draft *d) {
    const ox_content *training = d->inputs[2] ? ox_draft_require(d, 2) : NULL;
    if (training && training->count && training->items[0].sym)
        OX_REFUSE(d, "'training_mode' cannot be true");
    d->inputs[1] = d->inputs[2] = 0;
    if (d->output_count < 2)
        return;
    ox_operand fill = ox_arg_bool(true);
    ox_draft_give(d, 0, d->inputs[0]);
    ox_draft_give(d, 1, OX_WRITE(d, Expand, fill, ox_arg(OX_APPLY(d, Shape, d->inputs[0]))));
}
