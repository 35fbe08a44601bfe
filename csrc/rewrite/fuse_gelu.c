// GELU is spelt in many ways, but each is the same polynomial in x and in a curve t = erf(p(x)) or
// tanh(p(x)). So the nodes are multiplied out, and the coefficients compared.
#include <math.h>

#include "rewrite/rule.h"

enum { POWERS = 4, DEEPEST = 6 };

typedef struct {
    double of[2][POWERS]; // the coefficient of t^i * x^j
} polynomial;

typedef struct {
    ox_graph *g;
    ox_id x, curve;
} variables;

static bool multiply(polynomial *product, polynomial a, polynomial b) {
    *product = (polynomial){0};
    for (int i = 0; i < 2 * POWERS; i++) {
        for (int j = 0; j < 2 * POWERS; j++) {
            double term = a.of[i / POWERS][i % POWERS] * b.of[j / POWERS][j % POWERS];
            int t = i / POWERS + j / POWERS;
            int x = i % POWERS + j % POWERS;
            if (term != 0 && (t > 1 || x >= POWERS))
                return false;
            if (term != 0)
                product->of[t][x] += term;
        }
    }
    return true;
}

static double scalar(ox_graph *g, ox_id value) {
    return ox_element_count(ox_type_of(g, value)) == 1 ? ox_number(g, value) : NAN;
}

static bool is_arithmetic(ox_op op) {
    return op == OX_OP_Add || op == OX_OP_Mul || op == OX_OP_Div || op == OX_OP_Pow;
}

static bool multiply_out(const variables *v, ox_id value, int depth, polynomial *result) {
    ox_graph *g = v->g;
    *result = (polynomial){0};
    if (value == v->x || value == v->curve) {
        result->of[value == v->curve][value == v->x] = 1;
        return true;
    }
    if (ox_is_constant(g, value))
        return isfinite(result->of[0][0] = scalar(g, value));
    if (ox_value_at(g, value)->kind != OX_VALUE_NODE || depth > DEEPEST)
        return false;
    ox_node node = ox_maker(g, value);
    polynomial a;
    polynomial b;
    if (!is_arithmetic(node.schema->op) || !multiply_out(v, ox_input(g, &node, 0), depth + 1, &a) ||
        !multiply_out(v, ox_input(g, &node, 1), depth + 1, &b))
        return false;
    double number = scalar(g, ox_input(g, &node, 1));
    switch (node.schema->op) {
    case OX_OP_Mul: return multiply(result, a, b);
    case OX_OP_Div: return isfinite(1 / number) && multiply(result, a, (polynomial){{{1 / number}}});
    case OX_OP_Pow:
        return (number == 2 || number == 3) && multiply(result, a, a) &&
               (number == 2 || multiply(result, *result, a));
    default:
        for (int i = 0; i < 2 * POWERS; i++)
            result->of[i / POWERS][i % POWERS] = a.of[i / POWERS][i % POWERS] + b.of[i / POWERS][i % POWERS];
        return true;
    }
}

// Models give the constants to five digits or more.
static bool equals(const variables *v, ox_id value, polynomial expected) {
    double tolerance = ox_dtype_of(v->g, value) == OX_FLOAT16 ? 2e-3 : 2e-5;
    polynomial found;
    if (!multiply_out(v, value, 0, &found))
        return false;
    for (int i = 0; i < 2 * POWERS; i++) {
        double wanted = expected.of[i / POWERS][i % POWERS];
        if (fabs(found.of[i / POWERS][i % POWERS] - wanted) > tolerance * wanted)
            return false;
    }
    return true;
}

// The first operand that is no constant, of an arithmetic node; else 0.
static ox_id varying_operand(const ox_graph *g, ox_id value) {
    if (ox_value_at(g, value)->kind != OX_VALUE_NODE || !is_arithmetic(ox_maker(g, value).schema->op))
        return 0;
    ox_node node = ox_maker(g, value);
    return ox_input(g, &node, ox_is_constant(g, ox_input(g, &node, 0)));
}

#define CURVE "curve: (erf: Erf(inner) | Clip?(Tanh(inner), -1, 1))"
#define GATE "Add((" CURVE " | Mul(" CURVE ", #_)), #_)"
#define SCALED(factor) "(" factor " | Mul|Div(" factor ", _))"

OX_REWRITE(written_gelu, "Mul|Div(" SCALED(GATE) ", _)") {
    static const double ROOT_OF_HALF = 0.70710678118654752;
    static const double ROOT_OF_TWO_OVER_PI = 0.79788456080286536;
    ox_dtype dtype = ox_dtype_of(g, m->root);
    if (dtype != OX_FLOAT32 && dtype != OX_FLOAT16)
        return 0;
    bool is_exact = OX_GOT(erf) != 0;
    polynomial inner = {{{0, ROOT_OF_HALF}}};
    if (!is_exact)
        inner = (polynomial){{{0, ROOT_OF_TWO_OVER_PI, 0, ROOT_OF_TWO_OVER_PI * 0.044715}}};
    variables v = {g, OX_GOT(inner), OX_GOT(curve)};
    for (int depth = 0; depth < DEEPEST && (v.x = varying_operand(g, v.x)); depth++)
        if (ox_have_one_type(g, v.x, m->root) && equals(&v, OX_GOT(inner), inner) &&
            equals(&v, m->root, (polynomial){{{0, 0.5}, {0, 0.5}}}))
            return OX_EMIT(g, Gelu, ox_arg(v.x),
                           ox_named("approximate", is_exact ? ox_arg(0) : ox_arg_string("tanh")));
    return 0;
}

OX_FAMILY(ox_fuse_gelu, .stages = OX_FUSING, OX_RULES(&written_gelu));
