// The dtypes that onnxruntime's CPU provider has kernels for.
#include "tensor/tensor.h"

#define BIT(dtype) (1U << OX_##dtype)
// onnxruntime itself runs float16 through float32 wherever it has no kernel for it.
#define FLOATS (BIT(FLOAT16) | BIT(FLOAT32) | BIT(FLOAT64))
#define COMMON (FLOATS | BIT(INT32) | BIT(INT64))
#define BYTES (BIT(INT8) | BIT(UINT8))
#define WIDE_UNSIGNED (BIT(UINT32) | BIT(UINT64))

static uint32_t kernels(ox_op op) {
    switch (op) {
    case OX_OP_Neg: return COMMON | BIT(INT8) | BIT(INT16);
    case OX_OP_Min:
    case OX_OP_Max:
    case OX_OP_Clip: return COMMON | BYTES | WIDE_UNSIGNED;
    case OX_OP_Where: return COMMON | BIT(UINT8) | BIT(STRING);
    case OX_OP_ReduceMax:
    case OX_OP_ReduceMin:
    case OX_OP_ArgMax:
    case OX_OP_ArgMin: return COMMON | BYTES | BIT(BOOL);
    case OX_OP_Trilu: return COMMON | BIT(BOOL);
    case OX_OP_NonZero: return (COMMON & ~BIT(FLOAT64)) | BIT(BOOL) | BIT(UINT8);
    case OX_OP_Pow:
    case OX_OP_MatMul:
    case OX_OP_Einsum:
    case OX_OP_ReduceSum:
    case OX_OP_ReduceProd:
    case OX_OP_CumSum:
    case OX_OP_CumProd:
    case OX_OP_TopK:
    case OX_OP_Range: return COMMON;
    case OX_OP_Relu: return FLOATS;
    default: return ~BIT(BFLOAT16);
    }
}

bool ox_tensor_lacks_float64(ox_op op) {
    return op == OX_OP_Tan || op == OX_OP_Asin || op == OX_OP_Acos || op == OX_OP_Atan || op == OX_OP_Sinh ||
           op == OX_OP_Cosh || op == OX_OP_Asinh || op == OX_OP_Acosh || op == OX_OP_Atanh || op == OX_OP_Erf;
}

// Whether the op treats the bits of a uint64 as it does those of an int64.
static bool ignores_sign(ox_op op) {
    return op == OX_OP_Where || op == OX_OP_Neg || op == OX_OP_Trilu || op == OX_OP_MatMul ||
           op == OX_OP_Einsum || op == OX_OP_CumSum;
}

ox_dtype ox_tensor_working_dtype(const ox_graph *g, ox_op op, ox_dtype dtype) {
    const ox_schema *schema = dtype == OX_FLOAT32 ? NULL : ox_schema_at(op, g->opset);
    if (!schema || !schema->input_count)
        return dtype;
    uint32_t usable = kernels(op) & ox_type_sets[schema->inputs[op == OX_OP_Where].types].tensor;
    const ox_dtype_traits *traits = &ox_dtypes[dtype];
    if (usable >> dtype & 1 || traits->category > OX_IS_FLOAT)
        return dtype;
    if (dtype == OX_BOOL && usable & BIT(UINT8))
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
