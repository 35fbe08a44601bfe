// The sigmoid. onnxruntime's Sigmoid is only within 2e-7 of it: 0 from -18 down, and at times above 1. Either
// makes the logarithm of a probability infinite or NaN. So it is written out, except as the gate of a SiLU.
#include "tensor/tensor.h"

ox_id ox_tensor_sigmoid(ox_graph *g, int variant, const ox_operand *args) {
    (void)variant;
    ox_id x = ox_operand_value(g, &args[0], OX_UNDEFINED);
    ox_dtype dtype = ox_type_of(g, x)->dtype;
    if (dtype == OX_BOOL || ox_dtype_is_integer(dtype))
        dtype = OX_FLOAT32;
    if (dtype == OX_FLOAT16 || !ox_dtype_is_float(dtype)) // float16 is too coarse to show it
        return OX_EMIT(g, Sigmoid, ox_arg(x));
    x = ox_tensor_cast(g, x, ox_tensor_working_dtype(g, OX_OP_Exp, dtype));
    ox_id odds = OX_EMIT(g, Exp, ox_arg(OX_EMIT(g, Neg, ox_arg(x))));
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
    return before(g, before(g, terms[0], OX_OP_Exp), OX_OP_Neg);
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
