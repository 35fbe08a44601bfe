// Curves that have no good kernel for float64, as formulas that are exact to its precision.
#include "convert/rules.h"
#include "tensor/tensor.h"

OX_BECAUSE(float64_kernels_missing);

static const double TWO_OVER_ROOT_OF_PI = 1.1283791670955126, ERF_ROUNDS_TO_ONE = 6;

// Gauss's rule of 40 points: those above 0, each with its weight.
static const double GAUSS_RULE[][2] = {
    {0.03877241750605082, 0.0775059479784248},  {0.11608407067525521, 0.07703981816424797},
    {0.1926975807013711, 0.07611036190062624},  {0.2681521850072537, 0.07472316905796826},
    {0.3419940908257585, 0.07288658239580406},  {0.413779204371605, 0.07061164739128678},
    {0.4830758016861787, 0.0679120458152339},   {0.5494671250951282, 0.06480401345660104},
    {0.6125538896679802, 0.06130624249292894},  {0.6719566846141796, 0.05743976909939155},
    {0.7273182551899271, 0.05322784698393682},  {0.7783056514265194, 0.04869580763507223},
    {0.8246122308333117, 0.04387090818567327},  {0.8659595032122595, 0.038782167974472016},
    {0.9020988069688743, 0.033460195282547844}, {0.9328128082786765, 0.0279370069800234},
    {0.9579168192137917, 0.02224584919416696},  {0.9772599499837743, 0.01642105838190789},
    {0.990726238699457, 0.010498284531152813},  {0.9982377097105593, 0.004521277098533191},
};

static ox_id clipped(const ox_draft *d, ox_id x, double low, double high) {
    return OX_WRITE(d, Clip, ox_arg(x), ox_arg_real(low), ox_arg_real(high));
}

static ox_id with_number(const ox_draft *d, ox_op op, ox_id x, double number) {
    return ox_draft_write(d, op, OX_OPERANDS(ox_arg(x), ox_arg_real(number)));
}

static bool is_float64(const ox_draft *d, ox_id x) {
    return ox_type_of(d->g, x)->dtype == OX_FLOAT64;
}

// The defining integral, by Gauss's rule.
ox_id ox_draft_erf(const ox_draft *d, ox_id x) {
    if (!is_float64(d, x))
        return OX_APPLY(d, Erf, x);
    ox_operand rates[OX_COUNT(GAUSS_RULE)];
    ox_operand weights[OX_COUNT(GAUSS_RULE)];
    for (size_t i = 0; i < OX_COUNT(GAUSS_RULE); i++) {
        rates[i] = ox_arg_real(-GAUSS_RULE[i][0] * GAUSS_RULE[i][0]);
        weights[i] = ox_arg_real(GAUSS_RULE[i][1] * TWO_OVER_ROOT_OF_PI);
    }
    ox_id end = clipped(d, x, -ERF_ROUNDS_TO_ONE, ERF_ROUNDS_TO_ONE);
    ox_id square = OX_WRITE(d, Unsqueeze, ox_arg(OX_COMBINE(d, Mul, end, end)), OX_INTS(-1));
    ox_id heights = OX_APPLY(d, Exp, OX_WRITE(d, Mul, ox_arg(square), ox_arg_list(rates, OX_COUNT(rates))));
    ox_id strips = OX_WRITE(d, Mul, ox_arg(heights), ox_arg_list(weights, OX_COUNT(weights)));
    ox_id mean = OX_WRITE(d, ReduceSum, ox_arg(strips), OX_INTS(-1), ox_named("keepdims", ox_arg_int(0)));
    ox_id area = clipped(d, OX_COMBINE(d, Mul, mean, end), -1, 1);
    ox_id is_far = with_number(d, OX_OP_GreaterOrEqual, OX_APPLY(d, Abs, x), ERF_ROUNDS_TO_ONE);
    ox_id sign = with_number(d, OX_OP_Div, end, ERF_ROUNDS_TO_ONE);
    return OX_WRITE(d, Where, ox_arg(is_far), ox_arg(sign), ox_arg(area));
}

ox_id ox_draft_sigmoid(const ox_draft *d, ox_id x) {
    if (!is_float64(d, x) || !OX_TARGET(sigmoid_and_tanh_inexact))
        return OX_APPLY(d, Sigmoid, x);
    return ox_tensor_sigmoid(d->g, OX_OP_Sigmoid, (ox_operand[]){ox_arg(x)});
}

// max(x, 0) + log(1 + small). What the sum loses of the small term is added after the logarithm.
ox_id ox_draft_softplus(const ox_draft *d, ox_id x) {
    if (!is_float64(d, x))
        return OX_APPLY(d, Softplus, x);
    ox_id small = OX_APPLY(d, Exp, OX_APPLY(d, Neg, OX_APPLY(d, Abs, x)));
    ox_id sum = with_number(d, OX_OP_Add, small, 1);
    ox_id lost = OX_COMBINE(d, Sub, small, with_number(d, OX_OP_Sub, sum, 1));
    ox_id bend = OX_COMBINE(d, Add, OX_APPLY(d, Log, sum), OX_COMBINE(d, Div, lost, sum));
    return OX_COMBINE(d, Add, with_number(d, OX_OP_Max, x, 0), bend);
}

// With the slope of HardSwish, 1 / 6.
ox_id ox_draft_hard_sigmoid(const ox_draft *d, ox_id x) {
    if (!is_float64(d, x))
        return OX_WRITE(d, HardSigmoid, ox_arg(x), ox_named("alpha", ox_arg_real(1.0 / 6)));
    return with_number(d, OX_OP_Div, clipped(d, with_number(d, OX_OP_Add, x, 3), 0, 6), 6);
}

// Lowerings ask for these three as formulas, HardSigmoid with that slope. No trace is older than the last
// two.
void ox_expand_erf(ox_draft *d) {
    if (is_float64(d, d->inputs[0]))
        ox_draft_give(d, 0, ox_draft_erf(d, d->inputs[0]));
}

void ox_expand_softplus(ox_draft *d) {
    ox_draft_give(d, 0, ox_draft_softplus(d, d->inputs[0]));
}

void ox_expand_hard_sigmoid(ox_draft *d) {
    ox_draft_give(d, 0, ox_draft_hard_sigmoid(d, d->inputs[0]));
}
