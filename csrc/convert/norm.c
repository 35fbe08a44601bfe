// Normalizations, and Dropout.
#include "convert/rules.h"

enum { MOST_STORED_GROUPS = 1 << 20 };

static ox_id mean_over(const ox_draft *d, ox_id x, ox_operand axes) {
    return OX_WRITE(d, ReduceMean, ox_arg(x), axes);
}

OX_BECAUSE(fusions_need_exact_forms); // a norm must square with Pow, and divide by this
static ox_id root_mean_square(const ox_draft *d, ox_id x, ox_operand axes) {
    ox_id mean = mean_over(d, OX_COMBINE(d, Pow, x, ox_draft_number(d, 2, x)), axes);
    ox_id epsilon = ox_draft_number(d, ox_draft_real(d, "epsilon", 1e-5F), mean);
    return OX_APPLY(d, Sqrt, OX_COMBINE(d, Add, mean, epsilon));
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
    ox_id deviation = root_mean_square(d, OX_COMBINE(d, Sub, x, mean), OX_INTS(0, 2));
    ox_draft_give(d, 4, flattened(d, OX_APPLY(d, Reciprocal, deviation)));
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

// In the dtype of the scale. Either may be absent.
static ox_id scaled(const ox_draft *d, ox_id y, ox_id scale, ox_id bias) {
    if (scale || bias)
        y = ox_cast(d->g, y, ox_draft_dtype(d, scale ? 1 : 2));
    y = scale ? OX_COMBINE(d, Mul, y, scale) : y;
    return bias ? OX_COMBINE(d, Add, y, bias) : y;
}

static ox_id filled(const ox_draft *d, int number, ox_sym count, ox_dtype dtype) {
    ox_sym *items = ox_arena_array(&d->g->scratch, ox_sym, (size_t)count);
    for (ox_sym i = 0; items && i < count; i++)
        items[i] = number;
    ox_operand list = ox_arg_syms(items, (size_t)count);
    return items ? ox_operand_value(d->g, &list, dtype) : 0;
}

// An input that is a vector, shaped to broadcast along axis 1.
static ox_id per_channel(const ox_draft *d, uint32_t input, int rank) {
    ox_sym dims[OX_MAX_RANK] = {-1};
    for (int i = 1; i < rank - 1; i++)
        dims[i] = 1;
    return d->inputs[input] ? ox_draft_reshape(d, d->inputs[input], rank - 1, dims) : 0;
}

// Normalizes each row of [batch, groups, size]. InstanceNormalization has kernels only for these two dtypes.
static ox_id normalized_groups(const ox_draft *d, ox_id groups, ox_sym count) {
    if (ox_draft_dtype(d, 0) != OX_FLOAT16)
        groups = stashed(d, groups);
    ox_dtype dtype = ox_type_of(d->g, groups)->dtype;
    if ((dtype != OX_FLOAT16 && dtype != OX_FLOAT32) || count > MOST_STORED_GROUPS) {
        ox_id centred = OX_COMBINE(d, Sub, groups, mean_over(d, groups, OX_INTS(2)));
        return OX_COMBINE(d, Div, centred, root_mean_square(d, centred, OX_INTS(2)));
    }
    ox_id ones = filled(d, 1, count, dtype);
    ox_id zeros = filled(d, 0, count, dtype);
    return OX_WRITE(d, InstanceNormalization, ox_arg(groups), ox_arg(ones), ox_arg(zeros),
                    ox_named("epsilon", ox_arg_real(ox_attrs_float(d->attrs, "epsilon", 1e-5F))));
}

void ox_expand_group_norm(ox_draft *d) {
    ox_graph *g = d->g;
    ox_sym count = ox_sym_of(ox_draft_int(d, "num_groups", 1));
    ox_id x = d->inputs[0];
    if (ox_draft_type(d, 0)->rank == OX_NO_RANK) {
        ox_operand by_channel[] = {ox_arg_int(0), ox_arg(ox_draft_size(d, x, 1)), ox_arg_int(-1)};
        x = OX_WRITE(d, Reshape, ox_arg(x), ox_arg_list(by_channel, 3));
    }
    const ox_type *type = ox_type_of(g, x);
    if (g->error.status)
        return;
    ox_sym size = ox_sym_mul(&g->syms, ox_sym_floordiv(&g->syms, type->dims[1], count),
                             ox_sym_product(&g->syms, type->dims + 2, (size_t)type->rank - 2));
    ox_id y = normalized_groups(d, ox_draft_reshape(d, x, 3, (ox_sym[]){type->dims[0], count, size}), count);
    y = ox_draft_reshape(d, y, type->rank, type->dims);
    y = scaled(d, y, per_channel(d, 1, type->rank), per_channel(d, 2, type->rank));
    ox_draft_give(d, 0, x == d->inputs[0] ? y : ox_draft_reshape_like(d, y, d->inputs[0]));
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
    ox_id deviation = root_mean_square(d, centred, axes);
    ox_id scale = d->inputs[1];
    ox_id bias = d->inputs[2];
    if (OX_TARGET(fusions_need_exact_forms) && !bias && d->g->opset >= 8) // opset 7 has no Expand
        bias = OX_COMBINE(d, Expand, ox_draft_number(d, 0, scale), OX_APPLY(d, Shape, scale));
    ox_draft_give(d, 0, scaled(d, OX_COMBINE(d, Div, centred, deviation), scale, bias));
    for (uint32_t i = 1; i < d->output_count; i++)
        ox_draft_give(d, i,
                      ox_cast(d->g, i == 1 ? mean : OX_APPLY(d, Reciprocal, deviation),
                              (ox_dtype)ox_draft_int(d, "stash_type", OX_FLOAT32)));
}

void ox_expand_rms_norm(ox_draft *d) {
    ox_sym room[OX_MAX_RANK];
    ox_id x = stashed(d, d->inputs[0]);
    ox_id normal = OX_COMBINE(d, Div, x, root_mean_square(d, x, trailing_axes(d, room)));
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

// Outside training the mask is all true from opset 12 on. Before, it is unspecified.
void ox_up_dropout_12(ox_draft *d) {
    OX_BECAUSE(old_dropout_mask_is_false);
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
