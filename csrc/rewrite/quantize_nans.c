// Activations are rounded in runs that share a step, and that passes over a NaN unless its whole run is NaN.
// It usually is: a product or a norm spreads a NaN over its row, and few ops between two products make one.
#include "rewrite/constant.h"
#include "rewrite/quantize.h"

enum { MOST_NODES = 64, FARTHEST_TOTAL = 6 };

static ox_sym last_size(const ox_graph *g, ox_id value) {
    const ox_type *type = ox_type_of(g, value);
    return type->rank > 0 ? type->dims[type->rank - 1] : type->rank ? OX_UNKNOWN : 1;
}

// Whether the value follows from a sum over each row, as the factor of a written-out norm does.
static bool is_row_total(const ox_graph *g, ox_id value) {
    for (int i = 0; i < FARTHEST_TOTAL && ox_value_at(g, value)->kind == OX_VALUE_NODE; i++) {
        const ox_node *node = ox_node_at(g, ox_value_at(g, value)->origin);
        if (last_size(g, value) != 1 || !node->input_count)
            return false;
        if (node->schema->op == OX_OP_ReduceMean)
            return true;
        const ox_id *inputs = ox_node_inputs(g, node);
        value = inputs[node->input_count > 1 && ox_value_at(g, inputs[0])->kind == OX_VALUE_DATA];
    }
    return false;
}

static bool fills(const ox_graph *g, ox_id id, int64_t run, int *budget) {
    const ox_value *value = ox_value_at(g, id);
    ox_sym width = last_size(g, id);
    if (!id || value->kind == OX_VALUE_DATA || width == 1 ||
        (value->type->dtype && !ox_dtype_is_float(value->type->dtype)))
        return true;
    if (value->kind != OX_VALUE_NODE || !ox_sym_is_const(width) || run < 1 || width % run || --*budget < 0)
        return false;
    const ox_node *node = ox_node_at(g, value->origin);
    const ox_id *inputs = ox_node_inputs(g, node);
    int last = value->type->rank - 1;
    switch (node->schema->op) {
    case OX_OP_DequantizeLinear:
    case OX_OP_Gemm:
    case OX_OP_LayerNormalization:
    case OX_OP_MatMul:
    case OX_OP_RMSNormalization:
    case OX_OP_SimplifiedLayerNormalization: return true;
    case OX_OP_Attention:
    case OX_OP_MsGroupQueryAttention:
    case OX_OP_MsMultiHeadAttention: {
        int64_t heads = ox_attrs_int(node->attrs, "q_num_heads", ox_attrs_int(node->attrs, "num_heads", 1));
        return last == 3 || (heads > 0 && width / heads % run == 0);
    }
    case OX_OP_Transpose: {
        const ox_attr *order = ox_attrs_find(node->attrs, "perm");
        return order && order->integers[last] == last && fills(g, inputs[0], run, budget);
    }
    case OX_OP_Gather:
    case OX_OP_Slice:
    case OX_OP_Split: {
        ox_sym whole = last_size(g, inputs[0]);
        return ox_type_of(g, inputs[0])->rank > 1 && fills(g, inputs[0], whole, budget);
    }
    case OX_OP_Div:
    case OX_OP_Pow:
        return is_row_total(g, inputs[1]) ||
               (ox_is_constant(g, inputs[1]) && fills(g, inputs[0], run, budget));
    case OX_OP_Where:
        return last_size(g, inputs[0]) == 1 && fills(g, inputs[1], run, budget) &&
               fills(g, inputs[2], run, budget);
    case OX_OP_Mul:
        if (is_row_total(g, inputs[0]) || is_row_total(g, inputs[1]))
            return true;
        break;
    case OX_OP_Add:
    case OX_OP_Cast:
    case OX_OP_Erf:
    case OX_OP_Gelu:
    case OX_OP_Identity:
    case OX_OP_Relu:
    case OX_OP_Reshape:
    case OX_OP_Sigmoid:
    case OX_OP_Sum:
    case OX_OP_Swish:
    case OX_OP_Tanh: break;
    default: return false;
    }
    for (uint32_t i = 0; i < node->input_count; i++)
        if (!fills(g, inputs[i], run, budget))
            return false;
    return true;
}

ox_id ox_row_nans(ox_graph *g, ox_id x, int64_t run) {
    if (g->omits_guards || fills(g, x, run, &(int){MOST_NODES}))
        return 0;
    ox_id total = OX_EMIT(g, ReduceSum, ox_arg(ox_cast(g, x, OX_FLOAT32)),
                          ox_named("axes", ox_arg_syms(&(ox_sym){-1}, 1)));
    return ox_cast(g, OX_EMIT(g, Sub, ox_arg(total), ox_arg(total)), ox_type_of(g, x)->dtype);
}
