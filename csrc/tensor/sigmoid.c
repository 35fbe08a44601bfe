// The sigmoid and tanh take several nodes, so that `log(p)`, `log(1 - p)` and `atanh` stay finite. Inside a
// SiLU or a GELU, which runtimes fuse, they take one.
#include <math.h>

#include "tensor/tensor.h"

OX_BECAUSE(sigmoid_and_tanh_inexact);

// Whether it is a product with the square root of 2 / pi, within that many products.
static bool is_inside_gelu(const ox_graph *g, ox_id value, int depth) {
    const ox_value *found = ox_value_at(g, value);
    if (found->content && found->content->is_real && found->content->count == 1)
        return fabs(found->content->items[0].real - 0.79788456) < 1e-4;
    const ox_node *product = depth ? ox_producer(g, value, OX_OP_Mul) : NULL;
    return product && (is_inside_gelu(g, ox_node_inputs(g, product)[0], depth - 1) ||
                       is_inside_gelu(g, ox_node_inputs(g, product)[1], depth - 1));
}

ox_id ox_tensor_sigmoid(ox_graph *g, int variant, const ox_operand *args) {
    ox_op op = (ox_op)variant;
    ox_id x = ox_operand_value(g, &args[0], OX_UNDEFINED);
    ox_dtype dtype = ox_type_of(g, x)->dtype;
    if (dtype == OX_BOOL || ox_dtype_is_integer(dtype))
        dtype = OX_FLOAT32;
    bool is_too_coarse = dtype == OX_FLOAT16 || (dtype == OX_BFLOAT16 && op == OX_OP_Tanh); // to show it
    if (is_too_coarse || !ox_dtype_is_float(dtype) || (op == OX_OP_Tanh && is_inside_gelu(g, x, 2)))
        return ox_tensor_unary(g, op, args);
    if (op == OX_OP_Tanh)
        return OX_EMIT(g, Clip, ox_arg(ox_tensor_unary(g, op, args)), ox_named("min", ox_arg_real(-1)),
                       ox_named("max", ox_arg_real(1)));
    x = ox_tensor_cast(g, x, ox_tensor_working_dtype(g, OX_OP_Exp, dtype));
    // The cap is the first number whose exponential is infinite. It changes no result, but past it the
    // gradient would be zero times infinity.
    ox_operand cap = ox_named("max", ox_arg_real(dtype == OX_FLOAT64 ? 709.7827128933841 : 88.72284));
    ox_id odds = OX_EMIT(g, Exp, ox_arg(OX_EMIT(g, Clip, ox_arg(OX_EMIT(g, Neg, ox_arg(x))), cap)));
    ox_id total = OX_EMIT(g, Add, ox_arg(odds), ox_arg_int(1));
    return ox_tensor_cast(g, OX_EMIT(g, Reciprocal, ox_arg(total)), dtype);
}

// The first input of the value's node, if that is of this op; else 0.
static ox_id before(const ox_graph *g, ox_id value, ox_op op) {
    const ox_node *node = ox_producer(g, value, op);
    return node ? ox_node_inputs(g, node)[0] : 0;
}

// The z of a float32 sigmoid(z) as it is written above, or 0.
static ox_id logit_of(const ox_graph *g, ox_id value) {
    const ox_node *total = ox_producer(g, before(g, value, OX_OP_Reciprocal), OX_OP_Add);
    if (!total || ox_type_of(g, value)->dtype != OX_FLOAT32)
        return 0;
    const ox_id *terms = ox_node_inputs(g, total);
    const ox_value *one = ox_value_at(g, terms[1]);
    if (one->kind != OX_VALUE_DATA || one->name || one->type->rank || !one->content ||
        one->content->items[0].real != 1)
        return 0;
    ox_id capped = before(g, before(g, terms[0], OX_OP_Exp), OX_OP_Clip);
    return before(g, capped, OX_OP_Neg);
}

static bool is_multiple(const ox_graph *g, ox_id value, ox_id x) {
    const ox_node *product = ox_producer(g, value, OX_OP_Mul);
    return value == x ||
           (product && (ox_node_inputs(g, product)[0] == x || ox_node_inputs(g, product)[1] == x));
}

// In `x * sigmoid(x)` and `x * sigmoid(k * x)`, the gate becomes the op, which runtimes fuse with the
// product.
ox_id ox_tensor_multiply(ox_graph *g, int variant, const ox_operand *args) {
    for (int side = 0; side < 2 && args[0].kind == OX_ARG_VALUE && args[1].kind == OX_ARG_VALUE; side++) {
        ox_id x = args[!side].id;
        ox_id logit = logit_of(g, args[side].id);
        if (logit && is_multiple(g, logit, x) && ox_check_visible(g, args[side].id))
            return ox_tensor_arithmetic(
                g, variant, (ox_operand[]){ox_arg(x), ox_arg(OX_EMIT(g, Sigmoid, ox_arg(logit)))});
    }
    return ox_tensor_arithmetic(g, variant, args);
}
