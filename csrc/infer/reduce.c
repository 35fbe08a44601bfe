// Reductions, and the losses.
#include "infer/content.h"
#include "infer/rule.h"

static void give_reduced(ox_rule *r, uint64_t mask) {
    const ox_type *data = ox_in(r, 0);
    bool keeps = ox_int(r, "keepdims", 1);
    ox_shape shape;
    shape.rank = 0;
    for (int i = 0; i < data->rank; i++)
        if (keeps || !(mask >> i & 1))
            shape.dims[shape.rank++] = mask >> i & 1 ? 1 : data->dims[i];
    ox_give_shape(r, 0, &shape);
}

// Tracks integers that are reduced to one element.
static void track_reduction(ox_rule *r) {
    const ox_content *content = ox_in_content(r, 0);
    ox_op step = r->op == OX_OP_ReduceProd  ? OX_OP_Mul
                 : r->op == OX_OP_ReduceSum ? OX_OP_Add
                 : r->op == OX_OP_ReduceMin ? OX_OP_Min
                 : r->op == OX_OP_ReduceMax ? OX_OP_Max
                                            : OX_OP_COUNT;
    ox_elements elements;
    if (!content || content->is_real || step == OX_OP_COUNT || !ox_track(r, 0, &elements) ||
        elements.count != 1)
        return;
    ox_sym empty = step == OX_OP_Mul ? 1 : step == OX_OP_Add ? 0 : OX_UNKNOWN;
    ox_sym result = content->count ? content->items[0].sym : empty;
    for (uint32_t i = 1; i < content->count; i++)
        result = ox_fold_integers(r, step, result, content->items[i].sym);
    elements.syms[0] = ox_fit_integer(r, ox_out_dtype(r, 0), result);
    ox_give_elements(r, 0, &elements);
}

OX_RULE(ox_rule_reduce, ReduceL1, ReduceL2, ReduceLogSum, ReduceLogSumExp, ReduceMax, ReduceMean, ReduceMin,
        ReduceProd, ReduceSum, ReduceSumSquare) {
    const ox_type *data = ox_in(r, 0);
    ox_list axes = ox_list_of(r, "axes", 1);
    bool keeps = ox_int(r, "keepdims", 1);
    uint64_t mask = ox_int(r, "noop_with_empty_axes", 0) ? 0 : UINT64_MAX;
    bool has_axes = axes.count != OX_LIST_ABSENT && axes.count != 0;
    if (data->rank == OX_NO_RANK) {
        if (!has_axes && mask && !keeps)
            ox_give(r, 0, 0, NULL);
    } else if (!has_axes || ox_axis_mask(r, axes, data->rank, &mask)) {
        give_reduced(r, mask);
        track_reduction(r);
    } else if (keeps) {
        ox_sym dims[OX_MAX_RANK];
        for (int i = 0; i < data->rank; i++)
            dims[i] = data->dims[i] == 1 ? 1 : OX_UNKNOWN;
        ox_give(r, 0, data->rank, dims);
    } else if (axes.count == 1 && data->rank > 0) {
        ox_give(r, 0, data->rank - 1, NULL);
    }
}

OX_RULE(ox_rule_arg_reduce, ArgMax, ArgMin) {
    if (ox_in(r, 0)->rank != OX_NO_RANK)
        give_reduced(r, (uint64_t)1 << ox_axis(r, ox_int(r, "axis", 0), ox_in(r, 0)->rank));
}

OX_RULE(ox_rule_loss, NegativeLogLikelihoodLoss, SoftmaxCrossEntropyLoss) {
    const ox_type *scores = ox_in(r, 0);
    ox_shape shape;
    ox_shape_of(&shape, ox_in(r, 1));
    if (ox_in_rank(r, 0, 2, OX_MAX_RANK)) {
        ox_shape_of(&shape, scores);
        ox_shape_remove(&shape, 1);
        ox_expect(r, 1, shape.rank, shape.dims);
    }
    ox_expect(r, 2, OX_DIMS(ox_dim(scores, 1)));
    ox_give(r, 0, ox_attr_is(r, "reduction", "none") ? shape.rank : 0, shape.dims);
    ox_give_like(r, 1, scores);
}
