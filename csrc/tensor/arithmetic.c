// Elementwise functions.
#include <math.h>

#include "tensor/checks.h"
#include "tensor/masks.h"

bool ox_tensor_is_number(const ox_operand *operand, double *number) {
    bool is_whole = operand->kind == OX_ARG_INTEGER || operand->kind == OX_ARG_BOOL;
    *number = is_whole ? (double)operand->integer : operand->kind == OX_ARG_REAL ? operand->real : NAN;
    return is_whole || operand->kind == OX_ARG_REAL;
}

ox_dtype ox_tensor_operands(ox_graph *g, const ox_operand *args, size_t count, ox_operand *operands) {
    for (size_t i = 0; i < count; i++)
        operands[i] =
            ox_operand_is_list(&args[i]) ? ox_arg(ox_operand_value(g, &args[i], OX_UNDEFINED)) : args[i];
    return ox_tensor_promote(g, operands, count);
}

static ox_id apply_in(ox_graph *g, ox_op op, const ox_operand *pair, ox_dtype dtype) {
    ox_id left = ox_tensor_as(g, &pair[0], dtype);
    return ox_tensor_apply(g, op, left, ox_tensor_as(g, &pair[1], dtype));
}

// PyTorch does not round a number to a narrow dtype before it computes with it.
static ox_dtype dtype_for_number(ox_op op, ox_dtype dtype, const ox_operand *operand) {
    double number;
    if (operand->kind == OX_ARG_VALUE || ox_dtypes[dtype].bits == 64)
        return dtype;
    bool is_number = ox_tensor_is_number(operand, &number);
    if (dtype == OX_FLOAT16 &&
        !(is_number && (number == 0 || (fabs(number) >= 0x1p-14 && fabs(number) <= 65504))))
        return OX_FLOAT32;
    bool wraps = op != OX_OP_Min && op != OX_OP_Max && operand->kind == OX_ARG_INTEGER &&
                 ox_dtype_is_integer(dtype) && !ox_dtype_holds(dtype, operand->integer);
    return wraps ? OX_INT64 : dtype;
}

static bool changes_nothing(ox_op op, ox_dtype dtype, const ox_operand *operand, bool is_right) {
    double number;
    if (operand->kind == OX_ARG_VALUE || !ox_tensor_is_number(operand, &number))
        return false;
    if (number == 1)
        return op == OX_OP_Mul || (op == OX_OP_Div && is_right);
    // Adding 0 to the float -0.0 does change it.
    return number == 0 && !signbit(number) &&
           ((op == OX_OP_Sub && is_right) || (op == OX_OP_Add && ox_dtype_is_integer(dtype)));
}

// The root of `rsqrt`, if the operand is one of that dtype; else 0.
static ox_id inverted_root(const ox_graph *g, const ox_operand *operand, ox_dtype dtype) {
    const ox_node *inverse =
        operand->kind == OX_ARG_VALUE ? ox_producer(g, operand->id, OX_OP_Reciprocal) : NULL;
    ox_id root = inverse ? ox_node_inputs(g, inverse)[0] : 0;
    return ox_producer(g, root, OX_OP_Sqrt) && ox_type_of(g, root)->dtype == dtype ? root : 0;
}

ox_id ox_tensor_arithmetic(ox_graph *g, int variant, const ox_operand *args) {
    ox_op op = (ox_op)variant;
    ox_operand pair[2];
    ox_dtype dtype = ox_tensor_operands(g, args, 2, pair);
    if (op == OX_OP_Sub &&
        (ox_operand_category(g, &pair[0]) == OX_IS_BOOL || ox_operand_category(g, &pair[1]) == OX_IS_BOOL))
        return ox_fail(&g->error, OX_E_DTYPE, "bools cannot be subtracted; use ~ or ^, or cast them first");
    if (op == OX_OP_Div && ox_dtypes[dtype].category < OX_IS_FLOAT)
        dtype = OX_FLOAT32;
    if (dtype == OX_BOOL)
        return apply_in(g, op == OX_OP_Add || op == OX_OP_Max ? OX_OP_Or : OX_OP_And, pair, dtype);
    for (int side = 0; side < 2; side++)
        if (changes_nothing(op, dtype, &pair[side], side))
            return ox_tensor_as(g, &pair[!side], dtype);
    ox_id root = op == OX_OP_Mul && pair[0].kind == OX_ARG_VALUE ? inverted_root(g, &pair[1], dtype) : 0;
    if (OX_TARGET(fusions_need_exact_forms) && root) // as in an RMS norm
        return ox_tensor_apply(g, OX_OP_Div, ox_tensor_as(g, &pair[0], dtype), root);
    ox_dtype working = dtype;
    if (dtype != OX_FLOAT32)
        working = ox_tensor_working_dtype(
            g, op, dtype_for_number(op, dtype_for_number(op, dtype, &pair[0]), &pair[1]));
    return ox_tensor_cast(g, apply_in(g, op, pair, working), dtype);
}

// input + alpha * other, and the same with a minus.
ox_id ox_tensor_scaled(ox_graph *g, int variant, const ox_operand *args) {
    if (!ox_tensor_given(&args[2]))
        return ox_tensor_arithmetic(g, variant, args);
    ox_operand pair[2];
    ox_dtype dtype = ox_tensor_operands(g, args, 2, pair);
    if (ox_operand_category(g, &args[2]) > OX_IS_INTEGER && ox_dtypes[dtype].category <= OX_IS_INTEGER)
        return ox_fail(&g->error, OX_E_DTYPE, "alpha must be an integer for integer tensors");
    ox_operand factors[] = {ox_arg(ox_tensor_as(g, &pair[1], dtype)), args[2]};
    pair[1] =
        ox_arg(ox_tensor_cast(g, ox_tensor_fold(g, ox_tensor_arithmetic(g, OX_OP_Mul, factors)), dtype));
    return ox_tensor_cast(g, ox_tensor_arithmetic(g, variant, pair), dtype);
}

ox_id ox_tensor_compare(ox_graph *g, int variant, const ox_operand *args) {
    ox_operand pair[2];
    ox_dtype dtype = ox_tensor_operands(g, args, 2, pair);
    ox_op op = variant == OX_TENSOR_NOT_EQUAL ? OX_OP_Equal : (ox_op)variant;
    if (variant == OX_TENSOR_NOT_EQUAL && dtype == OX_BOOL)
        return apply_in(g, OX_OP_Xor, pair, dtype);
    if (g->opset < 12 && dtype == OX_INT64 && op != OX_OP_Equal) { // guards compare sizes at any opset
        bool is_swapped = op == OX_OP_Greater || op == OX_OP_LessOrEqual;
        ox_id left = ox_tensor_as(g, &pair[is_swapped], dtype);
        ox_id less = ox_integer_less(g, ox_arg(left), ox_arg(ox_tensor_as(g, &pair[!is_swapped], dtype)));
        return op == OX_OP_Less || op == OX_OP_Greater ? less : OX_EMIT(g, Not, ox_arg(less));
    }
    double number;
    if (dtype == OX_FLOAT16 && ox_tensor_is_number(&pair[1], &number) && fabs(number) >= 65520)
        pair[1] = ox_arg_real(copysign(INFINITY, number)); // what it rounds to
    ox_dtype working = ox_tensor_working_dtype(g, op, dtype);
    for (int side = 0; side < 2 && working != dtype; side++)
        pair[side] = ox_arg(ox_tensor_as(g, &pair[side], dtype));
    ox_id result = apply_in(g, op, pair, working);
    result = working == OX_INT64 ? ox_mask_folded(g, result) : result;
    return variant == OX_TENSOR_NOT_EQUAL ? OX_EMIT(g, Not, ox_arg(result)) : result;
}

// One bit at a time, along a new last axis, for opsets that have no bitwise ops.
static ox_id bitwise_by_parts(ox_graph *g, ox_op logical, const ox_operand *pair, ox_dtype dtype) {
    ox_sym powers[64];
    uint32_t count = ox_dtypes[dtype].bits;
    for (uint32_t i = 0; i < count; i++)
        powers[i] = (ox_sym)((uint64_t)1 << i);
    ox_operand weights = ox_arg_syms(powers, count);
    ox_id bits[2];
    for (int side = 0; side < 2; side++) {
        ox_id number = ox_tensor_cast(g, ox_tensor_as(g, &pair[side], dtype), OX_UINT64);
        ox_id column = OX_EMIT(g, Unsqueeze, ox_arg(number), ox_named("axes", ox_arg_int(-1)));
        ox_id divisors = ox_cast(g, ox_operand_value(g, &weights, OX_INT64), OX_UINT64);
        ox_id shifted = ox_tensor_apply(g, OX_OP_Div, column, divisors);
        bits[side] = ox_cast(g, OX_EMIT(g, Mod, ox_arg(shifted), ox_arg_int(2)), OX_BOOL);
    }
    ox_id terms =
        OX_EMIT(g, Where, ox_arg(ox_tensor_apply(g, logical, bits[0], bits[1])), weights, ox_arg_int(0));
    ox_id sums = OX_EMIT(g, CumSum, ox_arg(terms), ox_arg_int(-1));
    return ox_cast(g, OX_EMIT(g, Gather, ox_arg(sums), ox_arg_int(-1), ox_named("axis", ox_arg_int(-1))),
                   dtype);
}

static ox_id combine_masks(ox_graph *g, ox_op logical, const ox_operand *pair) {
    ox_id sides[] = {ox_tensor_as(g, &pair[0], OX_BOOL), 0};
    sides[1] = ox_tensor_as(g, &pair[1], OX_BOOL);
    for (int side = 0; side < 2; side++) {
        bool is_neutral = ox_mask_truth(g, sides[side]) == (logical == OX_OP_And ? OX_YES : OX_NO);
        ox_id other = is_neutral ? ox_mask_broadcast(g, sides[!side], sides[side]) : 0;
        if (other)
            return other;
    }
    return ox_tensor_apply(g, logical, sides[0], sides[1]);
}

ox_id ox_tensor_bitwise(ox_graph *g, int variant, const ox_operand *args) {
    ox_op logical = (ox_op)variant;
    ox_operand pair[2];
    ox_dtype dtype = ox_tensor_operands(g, args, 2, pair);
    if (dtype == OX_BOOL)
        return combine_masks(g, logical, pair);
    if (!ox_dtype_is_integer(dtype))
        return ox_fail(&g->error, OX_E_DTYPE, "bitwise operators take bools and integers");
    if (g->opset < 18)
        return bitwise_by_parts(g, logical, pair, dtype);
    return apply_in(g,
                    logical == OX_OP_And  ? OX_OP_BitwiseAnd
                    : logical == OX_OP_Or ? OX_OP_BitwiseOr
                                          : OX_OP_BitwiseXor,
                    pair, dtype);
}

static ox_id invert(ox_graph *g, ox_id value, ox_dtype dtype) {
    if (dtype == OX_BOOL)
        return OX_EMIT(g, Not, ox_arg(value));
    if (g->opset >= 18 || !ox_dtype_is_integer(dtype))
        return OX_EMIT(g, BitwiseNot, ox_arg(value));
    return ox_tensor_arithmetic(g, OX_OP_Sub, (ox_operand[]){ox_arg_int(-1), ox_arg(value)});
}

ox_id ox_tensor_unary(ox_graph *g, int variant, const ox_operand *args) {
    ox_op op = variant == OX_TENSOR_RSQRT ? OX_OP_Sqrt : (ox_op)variant;
    ox_id value = ox_operand_value(g, &args[0], OX_UNDEFINED);
    ox_dtype dtype = ox_type_of(g, value)->dtype;
    if (op == OX_OP_Not)
        return invert(g, value, dtype);
    if (dtype == OX_BOOL && op == OX_OP_Neg)
        return ox_fail(&g->error, OX_E_DTYPE, "a bool tensor cannot be negated; use ~");
    if (dtype == OX_BOOL || ox_dtype_is_integer(dtype)) {
        bool needs_sign = op == OX_OP_Abs || op == OX_OP_Relu || (op == OX_OP_Sign && dtype == OX_BOOL);
        if (op == OX_OP_Floor || op == OX_OP_Ceil || op == OX_OP_Round ||
            (needs_sign && !ox_dtypes[dtype].is_signed))
            return value;
        if (op == OX_OP_Relu)
            return ox_tensor_arithmetic(g, OX_OP_Max, (ox_operand[]){ox_arg(value), ox_arg_int(0)});
        if (op != OX_OP_Abs && op != OX_OP_Neg && op != OX_OP_Sign)
            dtype = OX_FLOAT32;
    }
    value = ox_tensor_cast(g, value, ox_tensor_working_dtype(g, op, dtype));
    if (op == OX_OP_Sign && ox_tensor_may_be_nan(g, value)) // the sign of NaN is 0 in PyTorch
        value = OX_EMIT(g, Where, ox_arg(OX_EMIT(g, IsNaN, ox_arg(value))), ox_arg_int(0), ox_arg(value));
    value = ox_tensor_node(g, op, &value, 1);
    return ox_tensor_cast(g, variant == OX_TENSOR_RSQRT ? OX_EMIT(g, Reciprocal, ox_arg(value)) : value,
                          dtype);
}
