// Patterns that a runtime's optimizer fuses to another value, or to a model that does not load. The node
// that completes one is recorded in a form that the optimizer leaves alone. Sound patterns still fuse.
#include <math.h>

#include "trace/repair.h"

enum { FARTHEST = 8 }; // nodes to look back through

static const ox_results untouched;

static ox_id input_of(const ox_graph *g, const ox_node *node, uint32_t input) {
    return node && input < node->input_count ? ox_node_inputs(g, node)[input] : 0;
}

// NAN unless the value is one float that is known.
static double number_of(const ox_graph *g, ox_id value) {
    const ox_content *content = ox_value_at(g, value)->content;
    bool is_number = content && ox_type_of(g, value)->kind == OX_TYPE_TENSOR && content->is_real;
    return is_number && content->count == 1 ? content->items[0].real : NAN;
}

// The input that the node hands on unchanged, or 0.
static ox_id passed_on(const ox_graph *g, const ox_node *node) {
    ox_op op = node->schema->op;
    ox_id first = input_of(g, node, 0);
    double neutral = op == OX_OP_Mul || op == OX_OP_Div;
    switch (op) {
    case OX_OP_Identity:
    case OX_OP_Dropout: return first;
    case OX_OP_Cast:
    case OX_OP_Expand:
    case OX_OP_Slice: return ox_type_of(g, first) == ox_type_of(g, node->first_output) ? first : 0;
    case OX_OP_Add:
    case OX_OP_Mul:
        if (number_of(g, first) == neutral)
            return input_of(g, node, 1);
        // fall through
    case OX_OP_Sub:
    case OX_OP_Div: return number_of(g, input_of(g, node, 1)) == neutral ? first : 0;
    default: return 0;
    }
}

// The producer as the optimizer sees it, which first removes the nodes that change nothing. NULL unless it is
// of that op.
static const ox_node *source(const ox_graph *g, ox_id value, ox_op op) {
    for (int step = 0; step < FARTHEST && ox_value_at(g, value)->kind == OX_VALUE_NODE; step++) {
        const ox_node *node = ox_node_at(g, ox_value_at(g, value)->origin);
        if (node->schema->op == op && (op == OX_OP_Mul || op == OX_OP_Div || !passed_on(g, node)))
            return node;
        value = passed_on(g, node);
    }
    return NULL;
}

static const ox_node *source_of_input(const ox_graph *g, const ox_node *node, uint32_t input, ox_op op) {
    return source(g, input_of(g, node, input), op);
}

// A copy of a float that no fusion reaches across. The optimizer would remove an Identity.
static ox_id fenced(ox_graph *g, ox_id value) {
    return OX_EMIT(g, Sum, ox_arg(value));
}

static bool keeps_dims(const ox_node *mean) {
    return ox_attrs_int(mean->attrs, "keepdims", 1);
}

// Of `x / sqrt(mean(x ** p) + epsilon)`, the mean; else NULL.
static const ox_node *mean_power(const ox_graph *g, const ox_node *quotient) {
    const ox_node *sum = source_of_input(g, source_of_input(g, quotient, 1, OX_OP_Sqrt), 0, OX_OP_Add);
    const ox_node *mean = source_of_input(g, sum, 0, OX_OP_ReduceMean);
    mean = mean ? mean : source_of_input(g, sum, 1, OX_OP_ReduceMean);
    return source_of_input(g, mean, 0, OX_OP_Pow) ? mean : NULL;
}

// The optimizer takes any such quotient times a weight for an RMS norm, or with a Sub before it for a layer
// norm. It looks neither at the power, nor at the order of the Sub, nor at shapes, and it drops the casts
// around a layer norm. `last_cast` lies between the quotient and the product, or is NULL.
static bool is_false_norm(const ox_graph *g, const ox_node *quotient, const ox_node *last_cast) {
    OX_BECAUSE(false_norm_fused);
    const ox_node *mean = mean_power(g, quotient);
    if (!mean)
        return false;
    const ox_type *type = ox_type_of(g, quotient->first_output);
    ox_id power = input_of(g, source_of_input(g, mean, 0, OX_OP_Pow), 1);
    const ox_content *whole =
        ox_dtype_is_integer(ox_type_of(g, power)->dtype) ? ox_value_at(g, power)->content : NULL;
    bool is_square = whole ? whole->count == 1 && whole->items[0].sym == 2 : number_of(g, power) == 2;
    if (!is_square || !keeps_dims(mean) || type->rank < 2 || type->dims[type->rank - 1] == 1)
        return true;
    const ox_node *centred = source_of_input(g, quotient, 0, OX_OP_Sub);
    if (source_of_input(g, source_of_input(g, quotient, 0, OX_OP_Cast), 0, OX_OP_Sub) ||
        source_of_input(g, centred, 0, OX_OP_ReduceMean))
        return true;
    const ox_node *centre = source_of_input(g, centred, 1, OX_OP_ReduceMean);
    if (!centre)
        return false;
    const ox_node *first_cast = source_of_input(g, centred, 0, OX_OP_Cast);
    // Before opset 17 it fuses to an op of its own, which may mix float16 and float32.
    ox_dtype mixed = g->opset < 17 ? OX_FLOAT16 : OX_UNDEFINED;
    return !keeps_dims(centre) || (first_cast && ox_type_of(g, input_of(g, first_cast, 0))->dtype != mixed) ||
           (last_cast && ox_type_of(g, last_cast->first_output)->dtype != mixed);
}

// A first look, since products are among the commonest nodes.
static bool may_be_quotient(const ox_graph *g, ox_id id) {
    const ox_value *value = ox_value_at(g, id);
    const ox_node *node = value->kind == OX_VALUE_NODE ? ox_node_at(g, value->origin) : NULL;
    return node && (node->schema->op == OX_OP_Div || node->schema->op == OX_OP_Cast || passed_on(g, node));
}

ox_results ox_repair_mul(ox_graph *g, const ox_node_spec *spec) {
    for (uint32_t i = 0; i < spec->input_count; i++) {
        ox_id factor = spec->inputs[i];
        if (!may_be_quotient(g, factor))
            continue;
        const ox_node *cast = source(g, factor, OX_OP_Cast);
        const ox_node *quotient = source(g, cast ? input_of(g, cast, 0) : factor, OX_OP_Div);
        if (!quotient || !ox_dtype_is_float(ox_type_of(g, factor)->dtype))
            continue;
        bool is_inverse =
            OX_TARGET(inverse_product_loses_shape) && !cast && number_of(g, input_of(g, quotient, 0)) == 1;
        ox_id divisor = input_of(g, quotient, 1);
        if (is_inverse && ox_type_of(g, divisor) == ox_type_of(g, factor))
            return ox_append_with(g, spec, i, OX_EMIT(g, Reciprocal, ox_arg(divisor)));
        if (is_inverse || is_false_norm(g, quotient, cast))
            return ox_append_with(g, spec, i, fenced(g, factor));
    }
    return untouched;
}

ox_results ox_repair_relu_clip(ox_graph *g, const ox_node_spec *spec) {
    OX_BECAUSE(float64_relu_clip_fails);
    if (ox_spec_value(g, spec, 0)->type->dtype != OX_FLOAT64 || !source(g, spec->inputs[0], OX_OP_Relu))
        return untouched;
    return ox_append_with(g, spec, 0, fenced(g, spec->inputs[0]));
}

// A Cast keeps the Range and the Gather apart.
ox_results ox_repair_gather(ox_graph *g, const ox_node_spec *spec) {
    OX_BECAUSE(range_gather_becomes_slice);
    const ox_value *index = ox_spec_value(g, spec, 1);
    const ox_node *range = ox_producer(g, ox_spec_input(spec, 1), OX_OP_Range);
    if (!range || (index->type->dtype != OX_INT64 && index->type->dtype != OX_INT32))
        return untouched;
    for (int i = 0; i < 2; i++) {
        const ox_content *bound = ox_value_at(g, ox_node_inputs(g, range)[i])->content;
        if (!bound || !bound->count || ox_sym_lower(&g->syms, bound->items[0].sym) < 0)
            return ox_append_with(
                g, spec, 1,
                ox_cast(g, spec->inputs[1], index->type->dtype == OX_INT64 ? OX_INT32 : OX_INT64));
    }
    return untouched;
}

// Gives the pads of all axes. The optimizer may bring the Transpose from afar.
ox_results ox_repair_pad_axes(ox_graph *g, const ox_node_spec *spec) {
    OX_BECAUSE(transpose_breaks_partial_pad);
    const ox_content *axes = ox_spec_value(g, spec, 3)->content;
    int rank = ox_spec_value(g, spec, 0)->type->rank;
    if (ox_spec_value(g, spec, 0)->kind != OX_VALUE_NODE || !axes || (int)axes->count >= rank ||
        !ox_spec_facts(g, spec))
        return untouched;
    const ox_content *known = ox_spec_value(g, spec, 1)->content;
    ox_sym count = axes->count;
    ox_sym places[2 * OX_MAX_RANK]; // in the pads with a 0 after them
    for (int i = 0; i < 2 * rank; i++)
        places[i] = 2 * count;
    for (int i = 0; i < count; i++) {
        if (!ox_sym_is_const(axes->items[i].sym))
            return untouched;
        ox_sym axis = (axes->items[i].sym + rank) % rank;
        places[axis] = i;
        places[rank + axis] = count + i;
    }
    ox_sym amounts[2 * OX_MAX_RANK] = {0};
    bool is_constant = known && known->count == 2 * count;
    for (int i = 0; is_constant && i < 2 * rank; i++)
        is_constant = places[i] == 2 * count || ox_sym_is_const(amounts[i] = known->items[places[i]].sym);
    ox_operand pads = ox_arg_syms(amounts, 2 * (size_t)rank);
    if (!is_constant) {
        ox_id padded = OX_EMIT(g, Pad, ox_arg(spec->inputs[1]), ox_arg_syms((ox_sym[]){0, 1}, 2));
        pads = ox_arg(OX_EMIT(g, Gather, ox_arg(padded), ox_arg_syms(places, 2 * (size_t)rank)));
    }
    ox_id inputs[] = {spec->inputs[0], ox_operand_value(g, &pads, OX_INT64), spec->inputs[2]};
    ox_node_spec full = *spec;
    full.inputs = inputs;
    full.input_count = inputs[2] ? 3 : 2;
    return ox_append(g, &full);
}

const int64_t *ox_moves_batch_back(const ox_node *transpose) {
    const ox_attr *order = transpose ? ox_attrs_find(transpose->attrs, "perm") : NULL;
    if (!order || order->count < 3)
        return NULL;
    for (uint32_t i = 0; i + 2 < order->count; i++)
        if (order->integers[i] != i + 1)
            return NULL;
    return order->integers;
}

static ox_results unfused_batch_move(ox_graph *g, const ox_node_spec *spec) {
    OX_BECAUSE(batch_transpose_float16_crashes);
    for (uint32_t i = 0; i < 2 && ox_spec_value(g, spec, i)->type->dtype == OX_FLOAT16; i++) {
        int rank = ox_spec_value(g, spec, i)->type->rank;
        int other_rank = ox_spec_value(g, spec, !i)->type->rank;
        if (other_rank < 1 || rank == other_rank ||
            !ox_moves_batch_back(ox_producer(g, spec->inputs[i], OX_OP_Transpose)))
            continue;
        ox_operand front = ox_named("axes", ox_arg_int(0));
        ox_results product =
            ox_append_with(g, spec, i, OX_EMIT(g, Unsqueeze, ox_arg(spec->inputs[i]), front));
        return rank < other_rank
                   ? product
                   : ox_only_result(g, OX_EMIT(g, Squeeze, ox_arg(ox_result(product, 0)), front));
    }
    return untouched;
}

// If the value, but for transposes, is a tensor times or over one number: that tensor. Else 0.
static ox_id unscaled(ox_graph *g, ox_id value) {
    for (int step = 0; step < FARTHEST && ox_value_at(g, value)->kind == OX_VALUE_NODE; step++) {
        // A first look, since every MatMul comes here.
        const ox_node *last = ox_node_at(g, ox_value_at(g, value)->origin);
        ox_op op = last->schema->op;
        if (op == OX_OP_Transpose) {
            value = input_of(g, last, 0);
            continue;
        }
        if (op != OX_OP_Mul && op != OX_OP_Div && !passed_on(g, last))
            return 0;
        const ox_node *product = source(g, value, OX_OP_Mul);
        const ox_node *node = product ? product : source(g, value, OX_OP_Div);
        if (product && ox_type_size(g, ox_type_of(g, input_of(g, node, 0))) == 1)
            return input_of(g, node, 1);
        if (node)
            return ox_type_size(g, ox_type_of(g, input_of(g, node, 1))) == 1 ? input_of(g, node, 0) : 0;
        value = input_of(g, source(g, value, OX_OP_Transpose), 0);
    }
    return 0;
}

// The optimizer makes a MatMulNBits of a MatMul or a Gemm with blocks, and in float16 it then casts the
// scales.
ox_results ox_repair_blocked_product(ox_graph *g, const ox_node_spec *spec) {
    OX_BECAUSE(prepacking_loses_computed_scales);
    const ox_node *found = ox_spec_value(g, spec, 0)->type->dtype == OX_FLOAT16
                               ? source(g, ox_spec_input(spec, 1), OX_OP_DequantizeLinear)
                               : NULL;
    if (!found || !ox_attrs_int(found->attrs, "block_size", 0) || !ox_spec_facts(g, spec))
        return untouched;
    ox_node blocks = *found;
    ox_id scales = ox_cast(g, input_of(g, &blocks, 1), OX_FLOAT32);
    ox_id weight = OX_EMIT(g, DequantizeLinear, ox_arg(input_of(g, &blocks, 0)), ox_arg(scales),
                           ox_arg(input_of(g, &blocks, 2)),
                           ox_named("axis", ox_arg_int(ox_attrs_int(blocks.attrs, "axis", 1))),
                           ox_named("block_size", ox_arg_int(ox_attrs_int(blocks.attrs, "block_size", 0))));
    ox_node_spec wide = *spec;
    wide.inputs = (ox_id[]){spec->inputs[0], weight, ox_spec_input(spec, 2)};
    return ox_in_float32(g, &wide);
}

ox_results ox_repair_matmul(ox_graph *g, const ox_node_spec *spec) {
    const ox_value *left = ox_spec_value(g, spec, 0);
    if (spec->input_count != 2 || !ox_dtype_is_float(left->type->dtype))
        return untouched;
    OX_BECAUSE(transpose_times_vector_wrong); // and the optimizer may bring the Transpose from afar
    if (left->kind == OX_VALUE_NODE && left->type->rank > 1 && ox_spec_value(g, spec, 1)->type->rank == 1 &&
        ox_spec_facts(g, spec)) {
        ox_operand last = ox_named("axes", ox_arg_int(ox_spec_value(g, spec, 0)->type->rank - 1));
        ox_id column = OX_EMIT(g, Unsqueeze, ox_arg(spec->inputs[1]), ox_named("axes", ox_arg_int(1)));
        ox_id product = ox_result(ox_append_with(g, spec, 1, column), 0);
        return ox_only_result(g, OX_EMIT(g, Squeeze, ox_arg(product), last));
    }
    for (uint32_t i = 0; i < 2; i++)
        if (OX_TARGET(double_scaling_loses_node) && unscaled(g, unscaled(g, spec->inputs[i])))
            return ox_append_with(g, spec, i, fenced(g, spec->inputs[i]));
    ox_results wide = ox_repair_blocked_product(g, spec);
    return wide.count || g->error.status ? wide : unfused_batch_move(g, spec);
}

// Folding a node that changes nothing gives the body a constant of its own. Only Transpose takes int4.
ox_results ox_repair_dequantize(ox_graph *g, const ox_node_spec *spec) {
    OX_BECAUSE(outer_blocks_fail_to_fuse);
    bool is_at_risk = ox_is_in_subgraph(g) && ox_attrs_int(spec->attrs, "block_size", 0);
    for (uint32_t i = 0; is_at_risk && i < spec->input_count; i++)
        if (ox_spec_value(g, spec, i)->kind == OX_VALUE_DATA && ox_spec_value(g, spec, i)->type->rank == 2)
            return ox_append_with(g, spec, i,
                                  OX_EMIT(g, Transpose, ox_arg(spec->inputs[i]),
                                          ox_named("perm", ox_arg_syms((ox_sym[]){0, 1}, 2))));
    return (ox_results){0};
}
