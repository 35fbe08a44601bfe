// PyTorch's type promotion, conversions, and the dtypes that onnxruntime's CPU provider has kernels for.
#include <math.h>

#include "tensor/tensor.h"

enum { MOST_EFFORT = 300 }; // operands to look at before folding

static ox_dtype promote_pair(ox_graph *g, ox_dtype a, ox_dtype b) {
    const ox_dtype_traits *left = &ox_dtypes[a];
    const ox_dtype_traits *right = &ox_dtypes[b];
    if (a == b || !a || !b)
        return a ? a : b;
    if (left->category < right->category || (left->category == right->category && left->bits < right->bits))
        return promote_pair(g, b, a);
    if (left->category == OX_IS_COMPLEX)
        return b == OX_FLOAT64 ? OX_COMPLEX128 : a;
    if (left->category != right->category && left->category != OX_IS_STRING)
        return a;
    if (left->category == OX_IS_FLOAT && right->bits >= 16)
        return left->bits > right->bits ? a : OX_FLOAT32;
    if (left->category == OX_IS_INTEGER && left->bits > right->bits && (left->is_signed || !right->is_signed))
        return a;
    if (left->category == OX_IS_INTEGER && left->bits >= 8 && left->bits < 64)
        return left->bits == 8 ? OX_INT16 : left->bits == 16 ? OX_INT32 : OX_INT64;
    return ox_fail(&g->error, OX_E_DTYPE, "%s and %s have no common dtype; cast one with `to`", left->name,
                   right->name);
}

ox_dtype ox_tensor_promote(ox_graph *g, const ox_operand *operands, size_t count) {
    static const uint8_t defaults[] = {[OX_IS_BOOL] = OX_BOOL,
                                       [OX_IS_INTEGER] = OX_INT64,
                                       [OX_IS_FLOAT] = OX_FLOAT32,
                                       [OX_IS_COMPLEX] = OX_COMPLEX64,
                                       [OX_IS_STRING] = OX_STRING};
    // A later tier counts only if its category is higher.
    enum { WITH_AXES, SCALAR_TENSORS, NUMBERS, TIERS };
    ox_dtype tiers[TIERS] = {OX_UNDEFINED, OX_UNDEFINED, OX_UNDEFINED};
    for (size_t i = 0; i < count; i++) {
        const ox_type *type = operands[i].kind == OX_ARG_VALUE ? ox_type_of(g, operands[i].id) : NULL;
        ox_dtype dtype = type ? type->dtype : defaults[ox_operand_category(g, &operands[i])];
        if (!dtype)
            return ox_fail(&g->error, OX_E_DTYPE, "expected a number or a tensor of known dtype, not %s%s",
                           ox_operand_text(g, &operands[i]), type ? "; see oxtrace.annotate" : "");
        ox_dtype *tier = &tiers[!type ? NUMBERS : type->rank ? WITH_AXES : SCALAR_TENSORS];
        *tier = *tier == dtype || !*tier ? dtype : promote_pair(g, *tier, dtype);
    }
    ox_dtype result = tiers[WITH_AXES];
    for (int tier = SCALAR_TENSORS; tier < TIERS; tier++)
        if (ox_dtypes[tiers[tier]].category > ox_dtypes[result].category)
            result =
                result && !ox_dtype_is_integer(result) ? promote_pair(g, result, tiers[tier]) : tiers[tier];
    return result;
}

// Whether a followed value owes nothing to a weight, which must stay one. False also if `effort` runs out.
static bool is_of_literals(const ox_graph *g, ox_id id, int *effort) {
    const ox_value *value = ox_value_at(g, id);
    if (value->kind != OX_VALUE_NODE)
        return value->kind != OX_VALUE_DATA || !value->name;
    const ox_node *node = ox_node_at(g, value->origin);
    if (node->schema->op == OX_OP_Shape || node->schema->op == OX_OP_Size)
        return true;
    for (uint32_t i = 0; i < node->input_count; i++)
        if (--*effort < 0 || !is_of_literals(g, ox_node_inputs(g, node)[i], effort))
            return false;
    return true;
}

ox_id ox_tensor_fold(ox_graph *g, ox_id value) {
    const ox_value *computed = ox_value_at(g, value);
    const ox_content *content = computed->content;
    if (!content || computed->kind != OX_VALUE_NODE || computed->type->kind != OX_TYPE_TENSOR ||
        g->error.status)
        return value;
    ox_dtype dtype = computed->type->dtype;
    uint64_t data[OX_MAX_FOLLOWED_INTEGERS];
    memset(data, 0, content->count * sizeof *data);
    for (uint32_t i = 0; i < content->count; i++) {
        uint64_t bits = (uint64_t)content->items[i].sym;
        if (content->is_real ? !ox_float_encode(dtype, content->items[i].real, &bits)
                             : !ox_sym_is_const(content->items[i].sym))
            return value;
        ox_element_store(dtype, data, i, bits);
    }
    int effort = MOST_EFFORT;
    if (!is_of_literals(g, value, &effort))
        return value;
    ox_value_at(g, value)->is_pinned = true;
    return ox_graph_constant(g, computed->type, data, ox_dtype_bytes(dtype, content->count));
}

ox_id ox_tensor_literal(ox_graph *g, const ox_operand *operand, ox_dtype dtype) {
    if (operand->kind == OX_ARG_SYM)
        return ox_cast(g, ox_sym_value(g, operand->sym, false), dtype);
    ox_category category = ox_dtypes[dtype].category;
    ox_operand literal = *operand;
    double number;
    if (category == OX_IS_BOOL && ox_tensor_is_number(operand, &number))
        literal = ox_arg_bool(number != 0);
    else if (category == OX_IS_INTEGER && operand->kind == OX_ARG_REAL)
        literal.real = trunc(operand->real);
    else if (ox_operand_is_list(operand) && ox_operand_category(g, operand) > category)
        return ox_tensor_cast(g, ox_operand_value(g, operand, OX_UNDEFINED), dtype);
    return ox_operand_value(g, &literal, dtype);
}

ox_id ox_tensor_to(ox_graph *g, int variant, const ox_operand *args) {
    ox_dtype dtype = variant ? (ox_dtype)variant : (ox_dtype)args[1].integer;
    return dtype ? ox_tensor_as(g, &args[0], dtype) : ox_operand_value(g, &args[0], OX_UNDEFINED);
}

ox_id ox_tensor_type_as(ox_graph *g, int variant, const ox_operand *args) {
    (void)variant;
    ox_operand other;
    return ox_tensor_as(g, &args[0], ox_tensor_operands(g, &args[1], 1, &other));
}

// The input in the working dtype of an op, which is given by its name.
ox_id ox_tensor_for_op(ox_graph *g, int variant, const ox_operand *args) {
    (void)variant;
    ox_id value = ox_operand_value(g, &args[0], OX_UNDEFINED);
    bool may_differ = ox_type_of(g, value)->dtype != OX_FLOAT32 && args[1].kind == OX_ARG_STRING;
    ox_op op = may_differ ? ox_op_find("", args[1].string) : OX_OP_COUNT;
    return op == OX_OP_COUNT ? value : ox_tensor_runnable(g, op, value);
}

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
