// Reductions, running totals and softmax.
#include <math.h>

#include "tensor/checks.h"
#include "tensor/masks.h"

typedef struct {
    ox_id value;
    const ox_type *type;
    bool keeps_dims, is_total; // a total one names no axes in its node
    int count;
    ox_sym axes[OX_MAX_RANK];
} reduction;

// From `input`, `dim` and `keepdim`. No dims mean all of them.
static bool read_reduction(ox_graph *g, const ox_operand *args, reduction *r) {
    r->type = ox_tensor_ranked(g, &args[0], &r->value);
    if (!r->type)
        return false;
    r->count = ox_tensor_given(&args[1]) ? ox_tensor_axes(g, &args[1], r->type->rank, r->axes) : 0;
    r->keeps_dims = ox_tensor_flag(g, &args[2]);
    r->is_total = !r->count || !r->type->rank;
    for (int i = 0; r->is_total && i < r->type->rank; i++)
        r->axes[i] = i;
    r->count = r->is_total ? r->type->rank : r->count;
    return !g->error.status;
}

static bool has_elements(ox_graph *g, const reduction *r) {
    for (int i = 0; i < r->count; i++)
        if (r->type->dims[r->axes[i]] == 0)
            return ox_fail(&g->error, OX_E_SHAPE, "an empty dim has no largest or smallest element");
    return true;
}

// The result is in the op's working dtype.
static ox_id emit_reduction(ox_graph *g, ox_op op, ox_id value, const reduction *r) {
    if (!r->count)
        return value;
    OX_BECAUSE(empty_reduction_skips_negative_axis); // these count from 0
    return ox_emit(g, op,
                   OX_OPERANDS(ox_arg(ox_tensor_runnable(g, op, value)),
                               r->is_total ? ox_arg(0) : ox_arg_syms(r->axes, (size_t)r->count),
                               ox_named("keepdims", ox_arg_int(r->keeps_dims))));
}

// The dtype of the result, which is also the one that the input is converted to.
static ox_dtype reduced_dtype(ox_graph *g, ox_op op, ox_dtype dtype, const ox_operand *wanted) {
    if (ox_tensor_given(wanted))
        dtype = (ox_dtype)wanted->integer;
    if (dtype != OX_BOOL && !ox_dtype_is_integer(dtype))
        return dtype;
    switch (op) {
    case OX_OP_ReduceMean:
    case OX_OP_Softmax:
    case OX_OP_LogSoftmax:
        return ox_fail(&g->error, OX_E_DTYPE, "it takes floats, not %s; cast with `.float()`",
                       ox_dtypes[dtype].name);
    case OX_OP_ReduceLogSumExp: return OX_FLOAT32;
    case OX_OP_ReduceSum:
    case OX_OP_CumSum: return ox_tensor_given(wanted) ? dtype : OX_INT64;
    default: return dtype;
    }
}

static bool may_be_large(const ox_graph *g, ox_id value) {
    const ox_node *cast = ox_producer(g, value, OX_OP_Cast);
    ox_dtype source = ox_type_of(g, cast ? ox_node_inputs(g, cast)[0] : value)->dtype;
    const ox_content *content = ox_value_at(g, value)->content;
    bool is_large = !content;
    for (uint32_t i = 0; content && i < content->count; i++)
        is_large |= ox_sym_is_const(content->items[i].sym) ? content->items[i].sym / INT32_MAX != 0
                                                           : content->items[i].sym == OX_UNKNOWN;
    ox_value_at(g, value)->is_pinned |= !is_large;
    return is_large && (ox_dtypes[source].bits >= 32 || ox_dtype_is_float(source));
}

// Sums the low 16 bits of each integer apart from the rest, since float64 is exact for both.
static ox_id exact_sum(ox_graph *g, ox_id value, const reduction *r) {
    OX_BECAUSE(integers_go_through_float64);
    ox_id low = OX_EMIT(g, Mod, ox_arg(value), ox_arg_int(1 << 16));
    // Shifted down, the rest cannot overflow until it is shifted back, where it wraps as in PyTorch.
    ox_id high = OX_EMIT(g, Div, ox_arg(ox_tensor_apply(g, OX_OP_Sub, value, low)), ox_arg_int(1 << 16));
    ox_id high_sum =
        OX_EMIT(g, Mul, ox_arg(emit_reduction(g, OX_OP_ReduceSum, high, r)), ox_arg_int(1 << 16));
    return ox_tensor_apply(g, OX_OP_Add, high_sum, emit_reduction(g, OX_OP_ReduceSum, low, r));
}

static ox_id nan_if_empty(ox_graph *g, ox_id mean, ox_id input, const reduction *r) {
    OX_BECAUSE(mean_of_nothing_is_zero);
    int doubtful = 0;
    ox_sym size = 0;
    for (int i = 0; i < r->count; i++) {
        if (ox_sym_lower(&g->syms, r->type->dims[r->axes[i]]) < 1) {
            size = r->type->dims[r->axes[i]];
            doubtful++;
        }
    }
    if (!doubtful)
        return mean;
    // The test of one symbol serves every mean over it. The element count needs no arithmetic, and is as
    // good: if only another axis is empty, so is the mean.
    bool is_symbol = doubtful == 1 && !ox_sym_is_const(size) && !ox_sym_info(&g->syms, size)->depth;
    ox_id count = is_symbol && g->opset >= 15 && ox_type_of(g, mean)->rank ? ox_sym_value(g, size, true)
                                                                           : OX_EMIT(g, Size, ox_arg(input));
    return OX_EMIT(g, Where, ox_arg(ox_tensor_cast(g, count, OX_BOOL)), ox_arg(mean), ox_arg_real(NAN));
}

// 1 for each NaN, else 0.
static ox_id nan_flags(ox_graph *g, ox_id value) {
    ox_operand twice[] = {ox_arg(value), ox_arg(value)};
    ox_id is_nan = OX_TARGET(is_nan_missing) && g->opset >= 11
                       ? ox_tensor_compare(g, OX_TENSOR_NOT_EQUAL, twice)
                       : OX_EMIT(g, IsNaN, ox_arg(value));
    return ox_cast(g, is_nan, OX_FLOAT32);
}

// Whether any of the flags, which are 0 or 1, is set.
static ox_id any_flag(ox_graph *g, ox_id flags, const reduction *r) {
    OX_BECAUSE(reductions_lose_rank);
    OX_BECAUSE(cast_to_bool_keeps_number);
    return OX_EMIT(g, Greater, ox_arg(emit_reduction(g, OX_OP_ReduceSum, flags, r)), ox_arg_int(0));
}

static ox_id extreme(ox_graph *g, ox_op op, ox_id value, const reduction *r) {
    OX_BECAUSE(extremes_skip_nan);
    value = ox_tensor_runnable(g, op, value);
    ox_id result = emit_reduction(g, op, value, r);
    if (!r->count || !ox_tensor_may_be_nan(g, value))
        return result;
    // A sum of magnitudes is no less than any element. It is NaN only if one is, whatever the infinities.
    OX_BECAUSE(is_nan_missing);
    return OX_EMIT(g, Min, ox_arg(result), ox_arg(emit_reduction(g, OX_OP_ReduceL1, value, r)));
}

static bool comes_from_integers(const ox_graph *g, ox_id value) {
    const ox_node *node;
    while ((node = ox_producer(g, value, OX_OP_Unsqueeze)) || (node = ox_producer(g, value, OX_OP_Expand)) ||
           (node = ox_producer(g, value, OX_OP_Cast)))
        value = ox_node_inputs(g, node)[0];
    return !ox_dtype_is_float(ox_type_of(g, value)->dtype);
}

// Floats to add up: in float64 if there may be so many that float32 would drift.
static ox_id summable(ox_graph *g, ox_id value, const reduction *r, bool has_lanes) {
    OX_BECAUSE(long_sums_drift);
    enum { LONGEST = 1 << 16, LONGEST_IN_LANES = 1 << 20, WIDEST_TABLE = 63 };
    uint64_t reduced = 0;
    for (int i = 0; i < r->count; i++)
        reduced |= (uint64_t)1 << r->axes[i];
    double count = 1;
    double width = 1;
    bool is_symbolic = false;
    for (int i = 0; i < r->type->rank; i++) {
        bool is_fixed = ox_sym_is_const(r->type->dims[i]);
        *(reduced >> i & 1 ? &count : &width) *= is_fixed ? (double)r->type->dims[i] : 1;
        is_symbolic |= !is_fixed && reduced >> i & 1;
        has_lanes &= i < r->type->rank - r->count || reduced >> i & 1;
    }
    // A symbolic size runs into the millions for samples, points and the rows of a table. It does not for
    // a layer's features or a mask, whose models are to run where there is no float64.
    bool may_be_long = is_symbolic && !has_lanes && width <= WIDEST_TABLE && !g->omits_guards &&
                       !comes_from_integers(g, value);
    bool is_long = count > (has_lanes ? LONGEST_IN_LANES : LONGEST);
    return is_long || may_be_long ? ox_tensor_cast(g, value, OX_FLOAT64) : value;
}

ox_id ox_tensor_reduce(ox_graph *g, int variant, const ox_operand *args) {
    ox_op op = (ox_op)variant;
    reduction r;
    bool is_extreme = op == OX_OP_ReduceMax || op == OX_OP_ReduceMin;
    if (!read_reduction(g, args, &r) || (is_extreme && !has_elements(g, &r)))
        return 0;
    ox_dtype dtype = reduced_dtype(g, op, r.type->dtype, &args[3]);
    ox_id value = ox_tensor_cast(g, r.value, dtype);
    if (op == OX_OP_ReduceSum && dtype == OX_INT64 && r.count && may_be_large(g, value))
        return exact_sum(g, value, &r);
    for (int i = 0; is_extreme && i < r.count; i++)
        ox_guard_at_most(g, 1, r.type->dims[r.axes[i]], op == OX_OP_ReduceMax ? "a maximum" : "a minimum");
    if (is_extreme)
        return ox_tensor_cast(g, extreme(g, op, value, &r), dtype);
    if (op != OX_OP_ReduceProd && ox_dtype_is_float(dtype))
        value = summable(g, value, &r, true);
    ox_id result = emit_reduction(g, op, value, &r);
    if (op == OX_OP_ReduceMean && r.count)
        result = nan_if_empty(g, result, ox_tensor_runnable(g, op, value), &r);
    return ox_tensor_cast(g, result, dtype);
}

static ox_id any_true(ox_graph *g, ox_id bits, const reduction *r) {
    if (r->count == 1 && r->axes[0] == r->type->rank - 1 &&
        ox_mask_has_no_blind_row(g, bits, -INFINITY, false)) {
        ox_sym dims[OX_MAX_RANK];
        memcpy(dims, r->type->dims, (size_t)r->type->rank * sizeof *dims);
        dims[r->type->rank - 1] = 1;
        ox_operand truth = ox_arg_bool(true);
        return ox_tensor_filled(g, &truth, OX_BOOL, r->type->rank - !r->keeps_dims, dims);
    }
    // A count in floats cannot wrap around, but only the sum of integers is tracked.
    OX_BECAUSE(empty_bool_reduction_refused);
    bool is_tracked = ox_value_at(g, bits)->content && g->opset >= 9;
    return any_flag(g, ox_tensor_cast(g, bits, is_tracked ? OX_INT32 : OX_FLOAT32), r);
}

// `any`, or with the variant ReduceMin `all`.
ox_id ox_tensor_truth(ox_graph *g, int variant, const ox_operand *args) {
    reduction r;
    if (!read_reduction(g, args, &r))
        return 0;
    ox_id bits = ox_tensor_cast(g, r.value, OX_BOOL);
    if (r.count && !(ox_operand_is_list(&args[1]) && !args[1].count)) { // here an empty list means none
        bits = variant == OX_OP_ReduceMax
                   ? any_true(g, bits, &r)
                   : OX_EMIT(g, Not, ox_arg(any_true(g, OX_EMIT(g, Not, ox_arg(bits)), &r)));
    }
    return r.type->dtype == OX_UINT8 ? ox_tensor_cast(g, bits, OX_UINT8) : bits;
}

// `argmax` and `argmin`. Without a dim, the position is that in the flattened tensor.
ox_id ox_tensor_arg_extreme(ox_graph *g, int variant, const ox_operand *args) {
    ox_op op = (ox_op)variant;
    reduction r;
    if (ox_operand_is_list(&args[1]))
        return ox_fail(&g->error, OX_E_ARGUMENT, "it takes one dim, not a list");
    if (!read_reduction(g, args, &r) || !has_elements(g, &r))
        return 0;
    for (int i = 0; !r.is_total && r.count && i < r.type->rank; i++)
        if (i != r.axes[0] && ox_sym_at_most(&g->syms, 1, r.type->dims[i]) != OX_YES) {
            // With no result to compute, the node itself passes an empty dim.
            ox_guard_at_most(g, 1, r.type->dims[r.axes[0]], op == OX_OP_ArgMax ? "a maximum" : "a minimum");
            break;
        }
    bool flattens = r.is_total && r.type->rank != 1;
    ox_id value = flattens ? ox_tensor_reshape_to(g, r.value, 1, (ox_sym[]){-1}) : r.value;
    ox_id input = ox_tensor_runnable(g, op, value);
    reduction along = {
        .keeps_dims = r.keeps_dims && !flattens, .count = 1, .axes[0] = flattens ? 0 : r.axes[0]};
    ox_operand axis = ox_named("axis", ox_arg_int(along.axes[0]));
    ox_operand keepdims = ox_named("keepdims", ox_arg_int(along.keeps_dims));
    value = ox_emit(g, op, OX_OPERANDS(ox_arg(input), axis, keepdims));
    if (ox_tensor_may_be_nan(g, input)) { // then PyTorch gives the place of the first
        ox_id flags = nan_flags(g, input);
        value = OX_EMIT(g, Where, ox_arg(any_flag(g, flags, &along)),
                        ox_arg(OX_EMIT(g, ArgMax, ox_arg(flags), axis, keepdims)), ox_arg(value));
    }
    bool restores_dims = flattens && r.keeps_dims && r.count;
    return restores_dims ? OX_EMIT(g, Unsqueeze, ox_arg(value), ox_arg_syms(r.axes, (size_t)r.count)) : value;
}

// `cumsum`, and `cumprod` where the opset has it.
ox_id ox_tensor_running(ox_graph *g, int variant, const ox_operand *args) {
    ox_op op = (ox_op)variant;
    ox_id value;
    const ox_type *type = ox_tensor_ranked(g, &args[0], &value);
    if (!type)
        return 0;
    int axis = ox_tensor_axis(g, &args[1], type->rank);
    ox_dtype dtype = reduced_dtype(g, op, type->dtype, &args[2]);
    value = ox_tensor_cast(g, value, dtype);
    reduction steps = {.type = type, .count = type->rank > 0, .axes[0] = axis};
    if (op == OX_OP_CumSum && ox_dtype_is_float(dtype))
        value = summable(g, value, &steps, false);
    if (type->rank)
        value = ox_emit(g, op, OX_OPERANDS(ox_arg(ox_tensor_runnable(g, op, value)), ox_arg_int(axis)));
    return ox_tensor_cast(g, value, dtype);
}

ox_id ox_tensor_softmax(ox_graph *g, int variant, const ox_operand *args) {
    ox_op op = (ox_op)variant;
    ox_id value;
    const ox_type *type = ox_tensor_ranked(g, &args[0], &value);
    if (!type)
        return 0;
    int axis = ox_tensor_axis(g, &args[1], type->rank);
    if (g->opset < 13 && axis < type->rank - 1)
        return ox_fail(&g->error, OX_E_TRACE, "over any dim but the last, it needs opset 13 or newer");
    ox_dtype dtype = reduced_dtype(g, op, type->dtype, &args[2]);
    value = ox_tensor_runnable(g, op, ox_tensor_cast(g, value, dtype));
    if (type->rank == 0)
        value = ox_tensor_reshape_to(g, value, 1, (ox_sym[]){1});
    ox_id input = value;
    value = ox_emit(g, op, OX_OPERANDS(ox_arg(value), ox_named("axis", ox_arg_int(axis))));
    OX_BECAUSE(float64_log_softmax_confines_nan);
    if (op == OX_OP_LogSoftmax && dtype == OX_FLOAT64 && ox_tensor_may_be_nan(g, input)) {
        reduction row = {.keeps_dims = true, .count = 1, .axes[0] = axis};
        value = OX_EMIT(g, Where, ox_arg(any_flag(g, nan_flags(g, value), &row)), ox_arg_real(NAN),
                        ox_arg(value));
    }
    return ox_tensor_cast(g, type->rank ? value : ox_tensor_reshape_to(g, value, 0, type->dims), dtype);
}
