// The elements that elementwise ops give on tracked inputs.
#include <math.h>

#include "infer/content.h"

static ox_sym from_proof(ox_proof proof) {
    return proof == OX_MAYBE ? OX_UNKNOWN : proof == OX_YES;
}

// 1 for what is never negative, -1 for what is never positive, or OX_UNKNOWN.
static ox_sym side_of(const ox_rule *r, ox_sym a) {
    return ox_sym_lower(r->syms, a) >= 0 ? 1 : ox_sym_upper(r->syms, a) <= 0 ? -1 : OX_UNKNOWN;
}

// ONNX divides integers towards zero.
static ox_sym truncated_quotient(const ox_rule *r, ox_sym a, ox_sym b) {
    ox_sym b_side = side_of(r, b);
    a = ox_sym_mul(r->syms, a, b_side);
    b = ox_sym_mul(r->syms, b, b_side);
    if (side_of(r, a) == 1 || ox_sym_mod(r->syms, a, b) == 0)
        return ox_over(r, a, b);
    return ox_minus(r, ox_over(r, ox_most(r, a, 0), b), ox_over(r, ox_most(r, ox_minus(r, 0, a), 0), b));
}

static ox_sym power(const ox_rule *r, ox_sym base, ox_sym exponent) {
    ox_sym result = exponent >= 0 && exponent < 64 ? 1 : OX_UNKNOWN;
    for (int i = 0; i < exponent && result != OX_UNKNOWN; i++)
        result = ox_sym_mul(r->syms, result, base);
    OX_BECAUSE(integers_go_through_float64);
    bool is_exact = !ox_sym_is_const(result) || fabs((double)result) < 0x1p53;
    return is_exact ? result : OX_UNKNOWN;
}

ox_sym ox_fold_integers(const ox_rule *r, ox_op op, ox_sym a, ox_sym b) {
    switch (op) {
    case OX_OP_Add: return ox_sym_add(r->syms, a, b);
    case OX_OP_Sub: return ox_minus(r, a, b);
    case OX_OP_Mul: return ox_sym_mul(r->syms, a, b);
    case OX_OP_Div: return truncated_quotient(r, a, b);
    case OX_OP_Pow: return power(r, a, b);
    case OX_OP_Mod:
        if (!ox_int(r, "fmod", 0))
            return ox_sym_mod(r->syms, a, b);
        return ox_minus(r, a, ox_sym_mul(r->syms, b, truncated_quotient(r, a, b)));
    case OX_OP_Min: return ox_least(r, a, b);
    case OX_OP_Max: return ox_most(r, a, b);
    case OX_OP_Neg: return ox_minus(r, 0, a);
    case OX_OP_Abs: return ox_most(r, a, ox_minus(r, 0, a));
    case OX_OP_Relu: return ox_most(r, a, 0);
    case OX_OP_Sign: return ox_least(r, ox_most(r, a, -1), 1);
    case OX_OP_Equal: return from_proof(ox_sym_equal(r->syms, a, b));
    case OX_OP_Less: return from_proof(ox_sym_less(r->syms, a, b));
    case OX_OP_Greater: return from_proof(ox_sym_less(r->syms, b, a));
    case OX_OP_LessOrEqual: return from_proof(ox_sym_at_most(r->syms, a, b));
    case OX_OP_GreaterOrEqual: return from_proof(ox_sym_at_most(r->syms, b, a));
    case OX_OP_Not: return ox_minus(r, 1, a);
    case OX_OP_And: return a == 0 || b == 0 ? 0 : a == 1 ? b : OX_UNKNOWN;
    case OX_OP_Or: return a == 1 || b == 1 ? 1 : a == 0 ? b : OX_UNKNOWN;
    case OX_OP_Xor: return ox_sym_is_const(a) && ox_sym_is_const(b) ? a != b : OX_UNKNOWN;
    default: return OX_UNKNOWN;
    }
}

// Only what IEEE 754 defines to the last bit; NAN for the rest. Float64 has enough bits that rounding its
// result once more gives what float32 would.
static double fold_reals(ox_op op, double a, double b) {
    if (isnan(a) || isnan(b))
        return NAN;
    switch (op) {
    case OX_OP_Add:
    case OX_OP_Sum: return a + b;
    case OX_OP_Sub: return a - b;
    case OX_OP_Mul: return a * b;
    case OX_OP_Div: return b != 0 ? a / b : NAN;
    case OX_OP_Min: return fmin(a, b);
    case OX_OP_Max: return fmax(a, b);
    case OX_OP_Neg: return -a;
    case OX_OP_Abs: return fabs(a);
    case OX_OP_Relu: return fmax(a, 0);
    case OX_OP_Sqrt: return sqrt(a);
    case OX_OP_Reciprocal: return a != 0 ? 1 / a : NAN;
    case OX_OP_Floor: return floor(a);
    case OX_OP_Ceil: return ceil(a);
    case OX_OP_Round: return nearbyint(a);
    case OX_OP_Equal: return a == b;
    case OX_OP_Less: return a < b;
    case OX_OP_Greater: return a > b;
    case OX_OP_LessOrEqual: return a <= b;
    case OX_OP_GreaterOrEqual: return a >= b;
    default: return NAN;
    }
}

// An input's elements, broadcast to the output. False if they are floats that are not tracked.
static bool spread(ox_rule *r, uint32_t input, uint32_t count, ox_elements *elements) {
    const ox_type *out = r->call->outputs[0].type;
    const ox_content *content = ox_in_content(r, input);
    int64_t strides[OX_MAX_RANK];
    if (content)
        ox_strides(ox_in(r, input), out->rank, strides);
    for (uint32_t i = 0; i < count; i++)
        elements->syms[i] = content ? content->items[ox_offset(out, strides, i)].sym : OX_UNKNOWN;
    elements->is_real = ox_dtype_is_float(ox_in(r, input)->dtype);
    return content || (!elements->is_real && ox_in(r, input)->dtype);
}

static bool combine(ox_rule *r, ox_op op, ox_elements *result, const ox_elements *other) {
    ox_dtype dtype = r->call->outputs[0].type->dtype;
    if (result->is_real != other->is_real)
        return false;
    for (uint32_t i = 0; i < result->count; i++) {
        if (!result->is_real) {
            ox_sym_rely(r->syms, result->syms[i], OX_IS_OPERAND);
            ox_sym_rely(r->syms, other->syms[i], OX_IS_OPERAND);
            result->syms[i] =
                ox_fit_integer(r, dtype, ox_fold_integers(r, op, result->syms[i], other->syms[i]));
            continue;
        }
        double value = fold_reals(op, result->reals[i], other->reals[i]);
        if (dtype == OX_BOOL)
            result->syms[i] = isnan(value) ? OX_UNKNOWN : (ox_sym)value;
        else if (ox_fit_real(dtype, &value))
            result->reals[i] = value;
        else
            return false;
    }
    result->is_real &= dtype != OX_BOOL;
    return true;
}

static bool choose(ox_rule *r, ox_elements *result) {
    ox_elements condition;
    ox_elements other;
    if (!spread(r, 0, result->count, &condition) || !spread(r, 1, result->count, result) ||
        !spread(r, 2, result->count, &other))
        return false;
    for (uint32_t i = 0; i < result->count; i++) {
        if (condition.syms[i] == 1 || result->syms[i] == other.syms[i])
            continue;
        if (condition.syms[i] != 0 && result->is_real)
            return false;
        result->syms[i] = condition.syms[i] == 0 ? other.syms[i] : OX_UNKNOWN;
    }
    return true;
}

static bool compute(ox_rule *r, ox_elements *result) {
    if (r->op == OX_OP_Where)
        return choose(r, result);
    if (!spread(r, 0, result->count, result))
        return false;
    if (r->input_count == 1) {
        bool is_variadic = r->call->schema->inputs[0].flags & OX_VARIADIC;
        return is_variadic || combine(r, r->op, result, result);
    }
    ox_elements other;
    for (uint32_t i = 1; i < r->input_count; i++) {
        ox_op op = r->op != OX_OP_Clip ? r->op : i == 1 ? OX_OP_Max : OX_OP_Min;
        if (ox_has(r, i) && !(spread(r, i, result->count, &other) && combine(r, op, result, &other)))
            return false;
    }
    return true;
}

void ox_fold(ox_rule *r) {
    ox_elements result;
    if (!ox_track(r, 0, &result))
        return;
    bool has_content = false;
    for (uint32_t i = 0; i < r->input_count; i++)
        has_content |= ox_in_content(r, i) != NULL;
    if (has_content && compute(r, &result))
        ox_give_elements(r, 0, &result);
}
