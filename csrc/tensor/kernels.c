// The dtype that an op is computed in, where it has no kernel for the wanted one.
#include "tensor/tensor.h"

// Whether the op treats the bits of a uint64 as it does those of an int64.
static bool ignores_sign(ox_op op) {
    return op == OX_OP_Where || op == OX_OP_Neg || op == OX_OP_Trilu || op == OX_OP_MatMul ||
           op == OX_OP_Einsum || op == OX_OP_CumSum;
}

ox_dtype ox_tensor_working_dtype(const ox_graph *g, ox_op op, ox_dtype dtype) {
    const ox_schema *schema = dtype == OX_FLOAT32 ? NULL : ox_schema_at(op, g->opset);
    if (!schema || !schema->input_count)
        return dtype;
    uint32_t usable = ox_target_kernels(op) & ox_type_sets[schema->inputs[op == OX_OP_Where].types].tensor;
    const ox_dtype_traits *traits = &ox_dtypes[dtype];
    if (usable >> dtype & 1 || traits->category > OX_IS_FLOAT)
        return dtype;
    if (dtype == OX_BOOL && usable >> OX_UINT8 & 1)
        return OX_UINT8;
    ox_dtype wider = traits->category == OX_IS_FLOAT ? OX_FLOAT32 : traits->bits < 32 ? OX_INT32 : OX_INT64;
    bool is_exact = traits->bits < 64 || (dtype == OX_UINT64 && ignores_sign(op));
    return is_exact && usable >> wider & 1 ? wider : dtype;
}

// The input in the working dtype of an op, which is given by its name.
ox_id ox_tensor_for_op(ox_graph *g, int variant, const ox_operand *args) {
    (void)variant;
    ox_id value = ox_operand_value(g, &args[0], OX_UNDEFINED);
    bool may_differ = ox_type_of(g, value)->dtype != OX_FLOAT32 && args[1].kind == OX_ARG_STRING;
    ox_op op = may_differ ? ox_op_find("", args[1].string) : OX_OP_COUNT;
    return op == OX_OP_COUNT ? value : ox_tensor_runnable(g, op, value);
}
