// Reductions and softmax.
#include "tensor/tensor.h"

// The dtype of the result, which is also the one that the input is converted to.
static ox_dtype reduced_dtype(ox_graph *g, ox_op op, ox_dtype dtype, const ox_operand *wanted) {
    if (ox_tensor_given(wanted))
        dtype = (ox_dtype)wanted->integer;
    bool is_whole = dtype == OX_BOOL || ox_dtype_is_integer(dtype);
    if (is_whole && (op == OX_OP_ReduceMean || op == OX_OP_Softmax || op == OX_OP_LogSoftmax))
        return ox_fail(&g->error, OX_E_DTYPE, "it takes floats, not %s; cast with `.float()`",
                       ox_dtypes[dtype].name);
    return is_whole && op == OX_OP_ReduceSum && !ox_tensor_given(wanted) ? OX_INT64 : dtype;
}

static bool may_be_large(const ox_graph *g, ox_id value) {
    const ox_node *cast = ox_tensor_producer(g, value, OX_OP_Cast);
    ox_dtype source = ox_type_of(g, cast ? ox_node_inputs(g, cast)[0] : value)->dtype;
    const ox_content *content = ox_value_at(g, value)->content;
    bool is_large = !content;
    for (uint32_t i = 0; content && i < content->count; i++)
        is_large |= ox_sym_is_const(content->items[i].sym) ? content->items[i].sym / INT32_MAX != 0
                                                           : content->items[i].sym == OX_UNKNOWN;
    ox_value_at(g, value)->is_pinned |= !is_large;
    return is_large && (ox_dtypes[source].bits >= 32 || ox_dtype_is_float(source));
}

// onnxruntime adds integers up in float64. That is exact for the low 16 bits of each, and for the rest.
static ox_id exact_sum(ox_graph *g, ox_operand *operands, size_t count) {
    ox_id low = OX_EMIT(g, Mod, operands[0], ox_arg_int(1 << 16));
    operands[0].id = ox_tensor_apply(g, OX_OP_Sub, operands[0].id, low);
    ox_id high_sum = ox_emit(g, OX_OP_ReduceSum, operands, count);
    operands[0].id = low;
    return ox_tensor_apply(g, OX_OP_Add, high_sum, ox_emit(g, OX_OP_ReduceSum, operands, count));
}

// ONNX leaves the mean of no elements open, and onnxruntime gives 0. Dividing by 0 then makes it NaN.
static ox_id nan_if_empty(ox_graph *g, ox_id mean, ox_sym elements) {
    ox_sym divisor = ox_sym_min(&g->syms, elements, 1);
    if (divisor == 1)
        return mean;
    ox_operand operand = ox_arg_sym(divisor);
    return ox_tensor_apply(g, OX_OP_Div, mean, ox_tensor_literal(g, &operand, ox_type_of(g, mean)->dtype));
}

ox_id ox_tensor_reduce(ox_graph *g, int variant, const ox_operand *args) {
    ox_op op = (ox_op)variant;
    ox_id value;
    const ox_type *type = ox_tensor_ranked(g, &args[0], &value);
    if (!type)
        return 0;
    ox_sym axes[OX_MAX_RANK];
    int count = ox_tensor_given(&args[1]) ? ox_tensor_axes(g, &args[1], type->rank, axes) : 0;
    bool keeps = ox_tensor_flag(g, &args[2]);
    ox_dtype dtype = reduced_dtype(g, op, type->dtype, &args[3]);
    value = ox_tensor_cast(g, value, dtype);
    if (type->rank == 0)
        return value;
    for (int i = 0; i < (count ? count : type->rank) && (op == OX_OP_ReduceMax || op == OX_OP_ReduceMin); i++)
        if (type->dims[count ? axes[i] : i] == 0)
            return ox_fail(&g->error, OX_E_SHAPE, "an empty dim has no largest or smallest element");
    value = ox_tensor_cast(g, value, ox_tensor_working_dtype(g, op, dtype));
    // The axes count from 0, since onnxruntime ignores a negative one when the tensor is empty.
    ox_operand operands[] = {ox_arg(value), count ? ox_arg_syms(axes, (size_t)count) : ox_arg(0),
                             ox_named("keepdims", ox_arg_int(keeps))};
    if (op == OX_OP_ReduceSum && dtype == OX_INT64 && may_be_large(g, value))
        return exact_sum(g, operands, OX_COUNT(operands));
    value = ox_emit(g, op, operands, OX_COUNT(operands));
    if (op == OX_OP_ReduceMean) {
        ox_sym elements = 1;
        for (int i = 0; i < (count ? count : type->rank); i++)
            if (ox_sym_lower(&g->syms, type->dims[count ? axes[i] : i]) < 1)
                elements = ox_sym_mul(&g->syms, elements, type->dims[count ? axes[i] : i]);
        value = nan_if_empty(g, value, elements);
    }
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
    value = ox_tensor_cast(g, ox_tensor_cast(g, value, dtype), ox_tensor_working_dtype(g, op, dtype));
    if (type->rank == 0)
        value = ox_tensor_reshape_to(g, value, 1, (ox_sym[]){1});
    value = ox_emit(g, op, OX_OPERANDS(ox_arg(value), ox_named("axis", ox_arg_int(axis))));
    return ox_tensor_cast(g, type->rank ? value : ox_tensor_reshape_to(g, value, 0, type->dims), dtype);
}
