// Newer elementwise ops, written with older ones.
#include "convert/rules.h"

static const double ROOT_OF_TWO = 1.4142135623730951, ROOT_OF_TWO_OVER_PI = 0.79788456080286536;

static ox_id times(const ox_draft *d, ox_id x, double factor) {
    return factor == 1 ? x : OX_COMBINE(d, Mul, x, ox_draft_number(d, factor, x));
}

static ox_id plus_one(const ox_draft *d, ox_id x) {
    return OX_COMBINE(d, Add, x, ox_draft_number(d, 1, x));
}

// In 16 bits, a chain of ops loses much more than one op does.
static ox_id widened(const ox_draft *d, uint32_t input) {
    ox_dtype dtype = ox_draft_type(d, input)->dtype;
    return ox_cast(d->g, d->inputs[input], ox_dtypes[dtype].bits == 16 ? OX_FLOAT32 : dtype);
}

// Gives the activation, times the second input if the op is a gated one.
static void give_activation(ox_draft *d, ox_id y) {
    if (d->inputs[1])
        y = OX_COMBINE(d, Mul, y, widened(d, 1));
    ox_dtype dtype = ox_draft_type(d, 0)->dtype;
    ox_draft_give(d, 0, dtype ? ox_cast(d->g, y, dtype) : y);
}

OX_BECAUSE(fusions_need_exact_forms);
void ox_expand_gelu(ox_draft *d) {
    ox_id x = widened(d, 0);
    if (ox_draft_is(d, "approximate", "none", "tanh")) {
        ox_id cubic = times(d, OX_COMBINE(d, Pow, x, ox_draft_number(d, 3, x)), 0.044715);
        ox_id curve = OX_APPLY(d, Tanh, times(d, OX_COMBINE(d, Add, x, cubic), ROOT_OF_TWO_OVER_PI));
        ox_id half = times(d, x, 0.5);
        give_activation(d, OX_COMBINE(d, Mul, half, plus_one(d, curve)));
    } else {
        ox_id curve = ox_draft_erf(d, OX_COMBINE(d, Div, x, ox_draft_number(d, ROOT_OF_TWO, x)));
        give_activation(d, times(d, OX_COMBINE(d, Mul, x, plus_one(d, curve)), 0.5));
    }
}

void ox_expand_swish(ox_draft *d) {
    ox_id x = d->inputs[1] ? widened(d, 0) : d->inputs[0]; // a plain SiLU is too short to lose much
    ox_id gate = ox_draft_sigmoid(d, times(d, x, ox_attrs_float(d->attrs, "alpha", 1)));
    give_activation(d, OX_COMBINE(d, Mul, x, gate));
}

void ox_expand_hard_swish(ox_draft *d) {
    ox_id x = widened(d, 0);
    give_activation(d, OX_COMBINE(d, Mul, x, ox_draft_hard_sigmoid(d, x)));
}

void ox_expand_mish(ox_draft *d) {
    ox_id x = widened(d, 0);
    give_activation(d, OX_COMBINE(d, Mul, x, OX_APPLY(d, Tanh, ox_draft_softplus(d, x))));
}

void ox_expand_celu(ox_draft *d) {
    ox_id x = widened(d, 0);
    ox_id alpha = ox_draft_number(d, ox_attrs_float(d->attrs, "alpha", 1), x);
    ox_id growth = OX_APPLY(d, Exp, OX_COMBINE(d, Div, x, alpha));
    ox_id curve = OX_COMBINE(d, Mul, OX_COMBINE(d, Sub, growth, ox_draft_number(d, 1, x)), alpha);
    ox_id below = OX_APPLY(d, Relu, OX_APPLY(d, Neg, curve));
    give_activation(d, OX_COMBINE(d, Sub, OX_APPLY(d, Relu, x), below));
}

void ox_expand_thresholded_relu(ox_draft *d) {
    ox_id x = widened(d, 0);
    ox_id passes = OX_COMBINE(d, Greater, x, ox_draft_number(d, ox_attrs_float(d->attrs, "alpha", 1), x));
    give_activation(d, OX_WRITE(d, Where, ox_arg(passes), ox_arg(x), ox_arg(ox_draft_number(d, 0, x))));
}

// Equal takes floats only from opset 11 on, and NaN is neither less, greater nor equal.
void ox_expand_or_equal(ox_draft *d) {
    bool is_greater = d->schema->op == OX_OP_GreaterOrEqual;
    ox_id high = d->inputs[!is_greater];
    ox_id low = d->inputs[is_greater];
    ox_id fails = OX_COMBINE(d, Less, high, low);
    if (ox_dtype_is_float(ox_draft_dtype(d, 0)))
        fails =
            OX_COMBINE(d, Or, fails, OX_COMBINE(d, Or, OX_APPLY(d, IsNaN, high), OX_APPLY(d, IsNaN, low)));
    ox_draft_give(d, 0, OX_APPLY(d, Not, fails));
}

void ox_expand_cast_like(ox_draft *d) {
    ox_draft_give(d, 0, ox_cast(d->g, d->inputs[0], ox_draft_dtype(d, 1)));
}
