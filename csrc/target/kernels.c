// The dtypes that onnxruntime's CPU provider has kernels for.
#include "target/facts.h"

#define BIT(dtype) (1U << OX_##dtype)
// onnxruntime itself runs float16 through float32 wherever it has no kernel for it.
#define FLOATS (BIT(FLOAT16) | BIT(FLOAT32) | BIT(FLOAT64))
#define COMMON (FLOATS | BIT(INT32) | BIT(INT64))
#define BYTES (BIT(INT8) | BIT(UINT8))
#define WIDE_UNSIGNED (BIT(UINT32) | BIT(UINT64))

uint32_t ox_target_kernels(ox_op op) {
    OX_BECAUSE(kernels_missing);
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

bool ox_target_lacks_float64(ox_op op) {
    OX_BECAUSE(float64_kernels_missing);
    return op == OX_OP_Tan || op == OX_OP_Asin || op == OX_OP_Acos || op == OX_OP_Atan || op == OX_OP_Sinh ||
           op == OX_OP_Cosh || op == OX_OP_Asinh || op == OX_OP_Acosh || op == OX_OP_Atanh || op == OX_OP_Erf;
}
