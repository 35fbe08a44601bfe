// Normalizations, and other ops that keep the shape but work along an axis.
#include "infer/rule.h"

OX_RULE(ox_rule_along_axis, Hardmax, LogCumSumExp, LogSoftmax, LpNormalization, Softmax) {
    bool is_softmax = r->op == OX_OP_Softmax || r->op == OX_OP_LogSoftmax || r->op == OX_OP_Hardmax;
    int rank = ox_in(r, 0)->rank;
    if (rank != OX_NO_RANK)
        ox_axis(r, ox_int(r, "axis", is_softmax && r->since < 13 ? 1 : -1), rank);
    ox_rule_same_shape(r);
}

OX_RULE(ox_rule_cumulative, CumProd, CumSum) {
    ox_sym axis = ox_in_scalar(r, 1);
    if (ox_in_rank(r, 0, 1, OX_MAX_RANK) && ox_sym_is_const(axis))
        ox_axis(r, axis, ox_in(r, 0)->rank);
    ox_rule_same_shape(r);
}

OX_RULE(ox_rule_batch_norm, BatchNormalization) {
    const ox_type *x = ox_in(r, 0);
    ox_in_rank(r, 0, 1, OX_MAX_RANK);
    if (r->since >= 14 && r->output_count != (ox_int(r, "training_mode", 0) ? 3 : 1))
        ox_refuse_as(r, OX_E_ARGUMENT, "has 3 outputs with 'training_mode', and 1 without");
    if (r->since < 14 && r->output_count != 1 && r->output_count != 5)
        ox_refuse_as(r, OX_E_ARGUMENT, "has 1 or 5 outputs, not %u", r->output_count);
    ox_sym channels = x->rank == 1 ? 1 : ox_dim(x, 1);
    for (uint32_t i = 1; i < 5 && ox_int(r, "spatial", 1); i++) {
        ox_expect(r, i, 1, &channels);
        channels = ox_more_telling(r->g, channels, ox_dim(ox_in(r, i), 0));
    }
    ox_rule_same_shape(r);
    for (uint32_t i = 1; i < r->output_count; i++) {
        if (ox_int(r, "spatial", 1))
            ox_give(r, i, 1, &channels);
        else
            ox_give_like(r, i, ox_in(r, 3));
    }
}

OX_RULE(ox_rule_channel_norm, GroupNormalization, InstanceNormalization, LRN) {
    ox_sym channels = ox_dim(ox_in(r, 0), 1);
    ox_in_rank(r, 0, 2, OX_MAX_RANK);
    ox_int_from(r, "size", 1, 1);
    if (r->op == OX_OP_GroupNormalization && r->since < 21) // which scales each group, not each channel
        channels = ox_int_from(r, "num_groups", 1, 1);
    for (uint32_t i = 1; i < r->input_count; i++) {
        ox_expect(r, i, 1, &channels);
        channels = ox_more_telling(r->g, channels, ox_dim(ox_in(r, i), 0));
    }
    ox_divide(r, channels, ox_int_from(r, "num_groups", 1, 1), "the channel count");
    ox_rule_same_shape(r);
}

OX_RULE(ox_rule_mean_variance_norm, MeanVarianceNormalization) {
    ox_list axes = ox_list_of(r, "axes", OX_NO_INPUT);
    uint64_t mask;
    if (ox_in_rank(r, 0, axes.count == OX_LIST_ABSENT ? 4 : 0, OX_MAX_RANK))
        ox_axis_mask(r, axes, ox_in(r, 0)->rank, &mask);
    ox_rule_same_shape(r);
}

OX_RULE(ox_rule_layer_norm, LayerNormalization, RMSNormalization, SimplifiedLayerNormalization) {
    const ox_type *x = ox_in(r, 0);
    if (r->output_count > 1)
        ox_set_dtype(r, 1, ox_int_from(r, "stash_type", OX_FLOAT32, 1));
    if (x->rank == OX_NO_RANK)
        return;
    int axis = ox_axis(r, ox_int(r, "axis", -1), x->rank);
    ox_expect_broadcast(r, 1, x->rank, x->dims);
    ox_expect_broadcast(r, 2, x->rank, x->dims);
    ox_rule_same_shape(r);
    ox_sym dims[OX_MAX_RANK];
    for (int i = 0; i < x->rank; i++)
        dims[i] = i < axis ? x->dims[i] : 1;
    ox_give(r, 1, x->rank, dims);
    ox_give(r, 2, x->rank, dims);
}

OX_RULE(ox_rule_ms_skip_norm, MsSkipLayerNormalization, MsSkipSimplifiedLayerNormalization) {
    const ox_type *x = ox_in(r, 0);
    ox_set_dtype(r, 1, OX_FLOAT32);
    if (!ox_in_rank(r, 0, 2, 3))
        return;
    ox_expect_broadcast(r, 1, x->rank, x->dims);
    for (uint32_t i = 2; i < r->input_count; i++)
        ox_expect(r, i, 1, &x->dims[x->rank - 1]);
    ox_sym statistics[] = {x->dims[0], x->rank == 3 ? x->dims[1] : 1, 1};
    for (uint32_t i = 0; i < r->output_count; i++)
        ox_give(r, i, x->rank, i == 1 || i == 2 ? statistics : x->dims);
}
