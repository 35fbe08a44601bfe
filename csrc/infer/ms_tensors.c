// The ops of com.microsoft that work on plain or quantized tensors, and resemble no standard op closely.
#include "infer/rule.h"

OX_RULE(ox_rule_ms_same_shape, MsBranchwiseRMSNorm, MsDequantizeLinear, MsGatedAdd, MsGatedRMSNorm,
        MsHyperConnectionPostMix, MsInverse, MsMRotaryEmbedding, MsMoE, MsQLinearLeakyRelu, MsQLinearSigmoid,
        MsQLinearSoftmax, MsQMoE, MsSampleOp, MsScaledSiLU, MsTrilu) {
    ox_rule_same_shape(r);
}

// Both results have the shape of the first input.
OX_RULE(ox_rule_ms_gates, MsEngramGate, MsLinearAttentionGate) {
    ox_rule_same_shape(r);
    ox_give_like(r, 1, ox_in(r, 0));
}

OX_RULE(ox_rule_ms_quantize_linear, MsQuantizeLinear) {
    if (!ox_has(r, 2))
        ox_set_dtype(r, 0, OX_UINT8);
    ox_rule_same_shape(r);
}

OX_RULE(ox_rule_ms_murmur_hash, MsMurmurHash3) {
    ox_set_dtype(r, 0, ox_int(r, "positive", 1) == 1 ? OX_UINT32 : OX_INT32);
    ox_rule_same_shape(r);
}

// Each operand is followed by its scale and its zero point, except for a condition.
OX_RULE(ox_rule_ms_quantized_broadcast, MsQLinearAdd, MsQLinearMul, MsQLinearWhere) {
    uint32_t first = r->op == OX_OP_MsQLinearWhere;
    ox_shape shape;
    ox_shape_of(&shape, ox_in(r, 0));
    for (uint32_t i = first; i <= first + 3; i += 3)
        ox_shape_broadcast(r, &shape, ox_in(r, i)->rank, ox_in(r, i)->dims);
    ox_give_shape(r, 0, &shape);
}

OX_RULE(ox_rule_ms_expand_dims, MsExpandDims) {
    ox_sym axis = ox_in_scalar(r, 1);
    ox_shape shape;
    ox_shape_of(&shape, ox_in(r, 0));
    if (shape.rank == OX_NO_RANK)
        return;
    ox_shape_insert(r, &shape, ox_sym_is_const(axis) ? ox_axis(r, axis, shape.rank + 1) : 0, 1);
    ox_give(r, 0, shape.rank, ox_sym_is_const(axis) ? shape.dims : NULL);
}

// 'pads' may be a matrix of one row.
OX_RULE(ox_rule_ms_pad, MsPad) {
    ox_shape shape;
    ox_shape_of(&shape, ox_in(r, 0));
    ox_in_rank(r, 1, 1, 2);
    if (shape.rank == OX_NO_RANK)
        return;
    ox_agree(r, ox_type_size(r->g, ox_in(r, 1)), 2 * (ox_sym)shape.rank, "the pads and twice the rank");
    const ox_content *content = ox_failed(r) ? NULL : ox_in_content(r, 1);
    for (int i = 0; content && i < shape.rank; i++)
        shape.dims[i] =
            ox_plus(r, shape.dims[i], ox_plus(r, content->items[i].sym, content->items[shape.rank + i].sym));
    ox_give(r, 0, shape.rank, content ? shape.dims : NULL);
}

OX_RULE(ox_rule_ms_unfold_tensor, MsUnfoldTensor) {
    if (!ox_in_rank(r, 0, 1, OX_MAX_RANK))
        return;
    ox_shape shape;
    ox_shape_of(&shape, ox_in(r, 0));
    ox_sym size = ox_int_from(r, "size", 1, 1);
    ox_sym step = ox_int_from(r, "step", 1, 1);
    ox_sym *length = &shape.dims[ox_axis(r, ox_int(r, "dim", -1), shape.rank)];
    if (ox_exceeds(r, size, *length))
        ox_refuse(r, "'size' is more than the axis has, %s", ox_show(r, *length));
    *length = ox_over(r, ox_plus(r, *length, ox_minus(r, step, size)), step);
    ox_shape_append(r, &shape, 1, &size);
    ox_give_shape(r, 0, &shape);
}

OX_RULE(ox_rule_ms_unique, MsUnique) {
    ox_sym count = ox_symbol_if_unknown(r, OX_UNKNOWN);
    ox_give(r, 0, 1, &count);
    ox_give(r, 1, 1, ox_in_dims(r, 0, 1));
    ox_give(r, 2, 1, &count);
}

OX_RULE(ox_rule_ms_cdist, MsCDist) {
    const ox_sym *a = ox_in_dims(r, 0, 2);
    const ox_sym *b = ox_in_dims(r, 1, 2);
    ox_agree(r, a[1], b[1], "the feature counts");
    ox_give(r, 0, OX_DIMS(a[0], b[0]));
}

OX_RULE(ox_rule_ms_crop_and_resize, MsCropAndResize) {
    ox_expect(r, 1, OX_DIMS(OX_UNKNOWN, 4));
    ox_expect(r, 3, OX_DIMS(2));
    ox_list size = ox_list_of(r, NULL, 3);
    ox_give(r, 0,
            OX_DIMS(ox_dim(ox_in(r, 1), 0), ox_in_dims(r, 0, 4)[1], ox_list_item(size, 0),
                    ox_list_item(size, 1)));
}

OX_RULE(ox_rule_ms_dynamic_time_warping, MsDynamicTimeWarping) {
    ox_in_rank(r, 0, 2, 3);
    ox_give(r, 0, OX_DIMS(2, OX_UNKNOWN));
}

OX_RULE(ox_rule_ms_gather_packed, MsGatherPacked) {
    ox_in_dims(r, 0, 2);
    ox_set_dtype_from(r, "output_dtype", OX_BFLOAT16);
    ox_shape shape;
    ox_shape_of(&shape, ox_in(r, 1));
    if (shape.rank != OX_NO_RANK)
        ox_shape_append(r, &shape, 1, &(ox_sym){ox_int_from(r, "K", 1, 1)});
    ox_give_shape(r, 0, &shape);
}

// The branches are the last axis but one, or else lie side by side in the last.
OX_RULE(ox_rule_ms_hyper_connection_pre_mix, MsHyperConnectionPreMix) {
    ox_sym branches = ox_int_from(r, "num_branches", 0, 0);
    if (!ox_in_rank(r, 0, branches ? 1 : 2, OX_MAX_RANK))
        return;
    ox_shape shape;
    ox_shape_of(&shape, ox_in(r, 0));
    if (branches)
        shape.dims[shape.rank - 1] = ox_divide(r, shape.dims[shape.rank - 1], branches, "the last size");
    else
        ox_shape_remove(&shape, shape.rank - 2);
    ox_give_shape(r, 0, &shape);
}

OX_RULE(ox_rule_ms_moe_group_router, MsMoEGroupRouter) {
    const ox_type *x = ox_in(r, 0);
    bool has_rank = ox_in_rank(r, 0, 1, OX_MAX_RANK);
    ox_sym tokens = has_rank ? ox_sym_product(r->syms, x->dims, (size_t)x->rank - 1) : OX_UNKNOWN;
    ox_sym dims[] = {ox_symbol_if_unknown(r, tokens), ox_symbol_if_unknown(r, ox_in_dims(r, 1, 1)[0])};
    for (uint32_t i = 0; i < r->output_count; i++)
        ox_give(r, i, 2, dims);
}
