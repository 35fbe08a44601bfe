// Rounding divisions, remainders and powers. Integers never pass through a float.
#include <math.h>

#include "tensor/checks.h"

typedef struct {
    ox_id dividend, divisor;
    double number; // the divisor if it is a Python number, else NAN
} division;

static bool is_power_of_two(double number) {
    int exponent;
    return frexp(number, &exponent) == 0.5;
}

// Here the elements of a weight count too, which then cannot be replaced.
static bool is_natural(const ox_graph *g, ox_id value) {
    ox_value *found = ox_value_at(g, value);
    bool all_are = found->content && !found->content->is_real;
    for (uint32_t i = 0; all_are && i < found->content->count; i++)
        all_are = ox_sym_lower(&g->syms, found->content->items[i].sym) >= 0;
    found->is_pinned |= all_are;
    return all_are || ox_tensor_is_natural(g, value);
}

static ox_id integer_floor_quotient(ox_graph *g, division d) {
    if (!ox_dtypes[ox_type_of(g, d.dividend)->dtype].is_signed ||
        (is_natural(g, d.dividend) && is_natural(g, d.divisor)))
        return ox_tensor_apply(g, OX_OP_Div, d.dividend, d.divisor);
    // Taking off the remainder first is shorter, but may overflow next to the smallest integer.
    if (is_power_of_two(d.number) ||
        (ox_value_at(g, d.dividend)->content && ox_value_at(g, d.divisor)->content)) {
        ox_id remainder = ox_tensor_apply(g, OX_OP_Mod, d.dividend, d.divisor);
        return ox_tensor_apply(g, OX_OP_Div, ox_tensor_apply(g, OX_OP_Sub, d.dividend, remainder), d.divisor);
    }
    ox_id quotient = ox_tensor_apply(g, OX_OP_Div, d.dividend, d.divisor);
    ox_id multiple = ox_tensor_apply(g, OX_OP_Mul, quotient, d.divisor);
    ox_id is_too_high;
    if (isnan(d.number)) {
        ox_id rest = ox_tensor_apply(g, OX_OP_Sub, d.dividend, multiple);
        ox_id remainder = ox_tensor_apply(g, OX_OP_Mod, d.dividend, d.divisor);
        is_too_high = ox_tensor_apply(g, OX_OP_Sub, remainder, rest); // the divisor, or 0
        return ox_tensor_apply(g, OX_OP_Sub, quotient, ox_tensor_apply(g, OX_OP_Div, is_too_high, d.divisor));
    }
    is_too_high = ox_tensor_apply(g, d.number > 0 ? OX_OP_Less : OX_OP_Greater, d.dividend, multiple);
    return ox_tensor_apply(g, OX_OP_Sub, quotient, ox_cast(g, is_too_high, ox_type_of(g, quotient)->dtype));
}

// The negated integer over 1 wraps around, where the lowest one over -1 overflows.
static division without_minus_one(ox_graph *g, division d) {
    OX_BECAUSE(division_overflow_crashes);
    const ox_dtype_traits *traits = &ox_dtypes[ox_type_of(g, d.dividend)->dtype];
    if (!traits->is_signed || traits->bits < 32 || !(isnan(d.number) || d.number == -1) ||
        ox_value_at(g, d.dividend)->content || is_natural(g, d.dividend) || is_natural(g, d.divisor))
        return d;
    ox_id is_minus_one = OX_EMIT(g, Equal, ox_arg(d.divisor), ox_arg_int(-1));
    ox_id sign = OX_EMIT(g, Where, ox_arg(is_minus_one), ox_arg(d.divisor), ox_arg_int(1));
    return (division){ox_tensor_apply(g, OX_OP_Mul, d.dividend, sign),
                      ox_tensor_apply(g, OX_OP_Mul, d.divisor, sign), NAN};
}

static ox_id divide_integers(ox_graph *g, int variant, division d) {
    if (d.number == 0)
        return ox_fail(&g->error, OX_E_VALUE, "an integer cannot be divided by zero");
    if (variant == OX_TENSOR_REMAINDER)
        return ox_tensor_apply(g, OX_OP_Mod, d.dividend, d.divisor);
    if (d.number == 1 && variant != OX_OP_Mod)
        return d.dividend;
    d = without_minus_one(g, d);
    if (variant == OX_TENSOR_FLOOR_DIVIDE)
        return integer_floor_quotient(g, d);
    ox_id quotient = ox_tensor_apply(g, OX_OP_Div, d.dividend, d.divisor);
    if (variant == OX_TENSOR_TRUNC_DIVIDE)
        return quotient;
    OX_BECAUSE(fmod_goes_through_float64);
    return ox_tensor_apply(g, OX_OP_Sub, d.dividend, ox_tensor_apply(g, OX_OP_Mul, quotient, d.divisor));
}

// Where C's remainder has another sign than the divisor.
static ox_id signs_differ(ox_graph *g, ox_id rest, division d) {
    if (isnan(d.number))
        rest = ox_tensor_apply(g, OX_OP_Mul, rest, OX_EMIT(g, Sign, ox_arg(d.divisor)));
    return ox_emit(g, d.number < 0 ? OX_OP_Greater : OX_OP_Less, OX_OPERANDS(ox_arg(rest), ox_arg_int(0)));
}

static ox_id divide_floats(ox_graph *g, int variant, division d) {
    ox_id quotient = ox_tensor_apply(g, OX_OP_Div, d.dividend, d.divisor);
    if (variant == OX_TENSOR_TRUNC_DIVIDE) {
        ox_id is_negative = OX_EMIT(g, Less, ox_arg(quotient), ox_arg_int(0));
        ox_id up = OX_EMIT(g, Ceil, ox_arg(quotient));
        return OX_EMIT(g, Where, ox_arg(is_negative), ox_arg(up),
                       ox_arg(OX_EMIT(g, Floor, ox_arg(quotient))));
    }
    if (variant == OX_TENSOR_FLOOR_DIVIDE && d.number == 0)
        return quotient;
    if (variant == OX_TENSOR_FLOOR_DIVIDE && is_power_of_two(fabs(d.number))) {
        ox_id nan_if_infinite = ox_tensor_apply(g, OX_OP_Sub, d.dividend, d.dividend);
        return ox_tensor_apply(g, OX_OP_Sub, OX_EMIT(g, Floor, ox_arg(quotient)), nan_if_infinite);
    }
    ox_id rest = OX_EMIT(g, Mod, ox_arg(d.dividend), ox_arg(d.divisor), ox_named("fmod", ox_arg_int(1)));
    if (variant == OX_OP_Mod)
        return rest;
    ox_id differs = signs_differ(g, rest, d);
    if (variant == OX_TENSOR_REMAINDER)
        return OX_EMIT(g, Where, ox_arg(differs), ox_arg(ox_tensor_apply(g, OX_OP_Add, rest, d.divisor)),
                       ox_arg(rest));
    // The floor of the rounded quotient would make 1.0 // 0.1 be 10, where Python and PyTorch give 9.
    ox_id whole = ox_tensor_apply(g, OX_OP_Div, ox_tensor_apply(g, OX_OP_Sub, d.dividend, rest), d.divisor);
    whole = OX_EMIT(g, Round, ox_arg(whole));
    whole = ox_tensor_apply(g, OX_OP_Sub, whole, ox_cast(g, differs, ox_type_of(g, rest)->dtype));
    if (!isnan(d.number))
        return whole;
    ox_id is_zero = OX_EMIT(g, Equal, ox_arg(d.divisor), ox_arg_int(0));
    return OX_EMIT(g, Where, ox_arg(is_zero), ox_arg(quotient), ox_arg(whole));
}

ox_id ox_tensor_divide(ox_graph *g, int variant, const ox_operand *args) {
    ox_operand pair[2];
    ox_dtype dtype = ox_tensor_operands(g, args, 2, pair);
    if (dtype == OX_BOOL)
        return ox_fail(&g->error, OX_E_DTYPE, "bools have no quotient or remainder; cast them first");
    bool is_float = ox_dtype_is_float(dtype);
    ox_dtype working =
        is_float && dtype != OX_FLOAT64 ? OX_FLOAT32 : ox_tensor_working_dtype(g, OX_OP_Div, dtype);
    division d;
    d.dividend = ox_tensor_cast(g, ox_tensor_as(g, &pair[0], dtype), working);
    d.divisor = ox_tensor_cast(g, ox_tensor_as(g, &pair[1], dtype), working);
    (void)ox_tensor_is_number(&pair[1], &d.number);
    if (!is_float && fabs(d.number) >= 0x1p53) // a double cannot tell it from its neighbours
        d.number = NAN;
    return ox_tensor_cast(g, (is_float ? divide_floats : divide_integers)(g, variant, d), dtype);
}

static bool is_text(const ox_operand *operand, const char *text) {
    return operand->kind == OX_ARG_STRING && strcmp(operand->string, text) == 0;
}

ox_id ox_tensor_div(ox_graph *g, int variant, const ox_operand *args) {
    const ox_operand *mode = &args[2];
    if (!ox_tensor_given(mode))
        return ox_tensor_arithmetic(g, variant, args);
    if (!is_text(mode, "floor") && !is_text(mode, "trunc"))
        return ox_fail(&g->error, OX_E_VALUE, "rounding_mode is None, 'floor' or 'trunc'");
    return ox_tensor_divide(g, is_text(mode, "floor") ? OX_TENSOR_FLOOR_DIVIDE : OX_TENSOR_TRUNC_DIVIDE,
                            args);
}

static ox_id repeated_product(ox_graph *g, ox_id base, int64_t exponent) {
    ox_id product = 0;
    for (; exponent; exponent >>= 1) {
        if (exponent & 1)
            product = product ? ox_tensor_apply(g, OX_OP_Mul, product, base) : base;
        if (exponent > 1)
            base = ox_tensor_apply(g, OX_OP_Mul, base, base);
    }
    return product;
}

bool ox_tensor_is_integer_power(ox_graph *g, const ox_operand *args) {
    double number;
    return !ox_tensor_is_number(&args[1], &number) && ox_operand_category(g, &args[0]) <= OX_IS_INTEGER &&
           ox_operand_category(g, &args[1]) <= OX_IS_INTEGER;
}

ox_id ox_tensor_power(ox_graph *g, int variant, const ox_operand *args) {
    (void)variant;
    ox_operand pair[2];
    ox_dtype dtype = ox_tensor_operands(g, args, 2, pair);
    bool is_float = ox_dtypes[dtype].category >= OX_IS_FLOAT;
    double exponent;
    (void)ox_tensor_is_number(&pair[1], &exponent);
    if (exponent == 1)
        return ox_tensor_as(g, &pair[0], dtype);
    if (!is_float && exponent < 0)
        return ox_fail(&g->error, OX_E_VALUE, "an integer has no negative powers; make one side a float");
    ox_dtype working = ox_tensor_working_dtype(g, OX_OP_Pow, dtype);
    ox_id base = ox_tensor_as(g, &pair[0], working);
    ox_id result;
    if (exponent == 0.5 || exponent == -1)
        result = ox_emit(g, exponent > 0 ? OX_OP_Sqrt : OX_OP_Reciprocal, OX_OPERANDS(ox_arg(base)));
    else if (exponent == -0.5)
        result = OX_EMIT(g, Reciprocal, ox_arg(OX_EMIT(g, Sqrt, ox_arg(base))));
    else if (!is_float && exponent > 0)
        result = repeated_product(g, base, pair[1].integer);
    else
        result = ox_tensor_apply(g, OX_OP_Pow, base, ox_tensor_as(g, &pair[1], working));
    return ox_tensor_cast(g, result, dtype);
}
