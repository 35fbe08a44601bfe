// Ops that work element by element, casts among them.
#include <math.h>

#include "infer/content.h"
#include "infer/rule.h"

OX_RULE(ox_rule_same_shape, Acos, Acosh, Asin, Asinh, Atan, Atanh, BitwiseNot, Celu, Cos, Cosh, Elu, Erf, Exp,
        Expm1, Gelu, HardSigmoid, HardSwish, IsInf, IsNaN, LeakyRelu, Log, Log1p, Mish, RegexFullMatch, Selu,
        Shrink, Sigmoid, Sin, Sinh, Softplus, Softsign, Swish, Tan, Tanh, ThresholdedRelu, Binarizer, Imputer,
        Normalizer, Scaler, MsGelu, MsQuickGelu) {
    ox_give_like(r, 0, ox_in(r, 0));
}

OX_RULE(ox_rule_unary, Abs, Ceil, Floor, Neg, Not, Reciprocal, Relu, Round, Sign, Sqrt) {
    ox_rule_same_shape(r);
    ox_fold(r);
}

OX_RULE(ox_rule_broadcast, Add, And, BitShift, BitwiseAnd, BitwiseOr, BitwiseXor, Div, Equal, Greater,
        GreaterOrEqual, Less, LessOrEqual, Mod, Mul, Or, Pow, StringConcat, Sub, Where, Xor) {
    const ox_type *last = ox_in(r, r->input_count - 1);
    uint32_t first_other = 0;
    while (first_other < r->input_count && ox_in(r, first_other) == last)
        first_other++;
    if (first_other == r->input_count) {
        ox_give_like(r, 0, last);
    } else {
        ox_shape shape;
        ox_shape_of(&shape, ox_in(r, 0));
        for (uint32_t i = 1; i < r->input_count; i++)
            ox_shape_broadcast(r, &shape, ox_in(r, i)->rank, ox_in(r, i)->dims);
        ox_give_shape(r, 0, &shape);
    }
    ox_fold(r);
}

OX_RULE(ox_rule_equal_shapes, GeGLU, SwiGLU) {
    const ox_type *type = ox_in(r, 0);
    for (uint32_t i = 1; i < r->input_count; i++)
        type = ox_type_both(r->g, type, ox_in(r, i));
    ox_give_like(r, 0, type);
}

OX_RULE(ox_rule_variadic, Max, Mean, Min, Sum) {
    if (r->since < 8)
        ox_rule_equal_shapes(r);
    else
        ox_rule_broadcast(r);
}

OX_RULE(ox_rule_prelu, PRelu) {
    ox_expect_broadcast(r, 1, ox_in(r, 0)->rank, ox_in(r, 0)->dims);
    ox_rule_same_shape(r);
}

OX_RULE(ox_rule_clip, Clip) {
    ox_in_scalar(r, 1);
    ox_in_scalar(r, 2);
    ox_rule_same_shape(r);
    if (r->input_count > 1)
        ox_fold(r);
}

OX_RULE(ox_rule_dropout, Dropout) {
    ox_in_dims(r, 1, 0);
    ox_in_dims(r, 2, 0);
    ox_rule_same_shape(r);
    ox_give_like(r, 1, ox_in(r, 0));
}

OX_RULE(ox_rule_identity, Identity) {
    const ox_type *type = ox_in(r, 0);
    if (type->kind == OX_TYPE_SPARSE)
        ox_give_like(r, 0, type);
    else
        r->call->outputs[0] = (ox_fact){type, ox_in_content(r, 0)};
}

static ox_sym to_integer(const ox_rule *r, ox_dtype dtype, const ox_content *from, uint32_t index) {
    if (!from->is_real) {
        ox_sym value = from->items[index].sym;
        if (dtype == OX_BOOL)
            return ox_fold_integers(r, OX_OP_Not, ox_fold_integers(r, OX_OP_Equal, value, 0), 0);
        return ox_fit_integer(r, dtype, value);
    }
    double value = from->items[index].real;
    if (dtype == OX_BOOL)
        return value != 0;
    // The types narrower than a byte round where the others truncate.
    if (!(fabs(value) < 0x1p63) || (ox_dtypes[dtype].bits < 8 && value != trunc(value)))
        return OX_UNKNOWN;
    return ox_fit_integer(r, dtype, ox_sym_of((int64_t)value));
}

static bool to_real(ox_dtype dtype, const ox_content *from, uint32_t index, double *value) {
    ox_sym integer = from->items[index].sym;
    *value = from->is_real ? from->items[index].real : (double)integer;
    return (from->is_real || (ox_sym_is_const(integer) && fabs(*value) < 0x1p53)) &&
           ox_fit_real(dtype, value);
}

void ox_set_dtype_from(ox_rule *r, const char *attribute, ox_dtype fallback) {
    if (ox_int(r, attribute, 1) == OX_UNDEFINED)
        ox_refuse_as(r, OX_E_DTYPE, "'%s' must name an element type", attribute);
    ox_set_dtype(r, 0, ox_int(r, attribute, fallback));
}

OX_RULE(ox_rule_cast, Cast, CastLike) {
    if (r->op == OX_OP_Cast)
        ox_set_dtype_from(r, "to", OX_UNDEFINED);
    ox_rule_same_shape(r);
    const ox_content *content = ox_in_content(r, 0);
    ox_elements elements;
    if (!content || !ox_track(r, 0, &elements))
        return;
    ox_dtype dtype = ox_out_dtype(r, 0);
    for (uint32_t i = 0; i < elements.count; i++) {
        if (!elements.is_real)
            elements.syms[i] = to_integer(r, dtype, content, i);
        else if (!to_real(dtype, content, i, &elements.reals[i]))
            return;
    }
    ox_give_elements(r, 0, &elements);
}

OX_RULE(ox_rule_bit_cast, BitCast) {
    ox_set_dtype_from(r, "to", OX_UNDEFINED);
    const ox_dtype_traits *from = &ox_dtypes[ox_in(r, 0)->dtype];
    const ox_dtype_traits *to = &ox_dtypes[ox_out_dtype(r, 0)];
    if (from->bits && from->bits != to->bits)
        ox_refuse_as(r, OX_E_DTYPE, "%s and %s differ in width", from->name, to->name);
    ox_rule_same_shape(r);
}

OX_RULE(ox_rule_ms_bias_gelu, MsBiasGelu, MsFastGelu) {
    ox_in_rank(r, 0, 1, OX_MAX_RANK);
    ox_expect(r, 1, OX_DIMS(ox_dim(ox_in(r, 0), -1)));
    ox_rule_same_shape(r);
}

OX_RULE(ox_rule_ms_bias_split_gelu, MsBiasSplitGelu) {
    const ox_sym *x = ox_in_dims(r, 0, 3);
    ox_sym width = ox_agree(r, x[2], ox_in_dims(r, 1, 1)[0], "the last sizes of 'X' and 'bias'");
    ox_give(r, 0, OX_DIMS(x[0], x[1], ox_divide(r, width, 2, "the last size")));
}
