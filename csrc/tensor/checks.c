#include "tensor/checks.h"

#include <math.h>

enum { MOST_EFFORT = 64 }; // values looked at

// A weight's elements may be replaced, so only those of literals and sizes count.
static bool has_natural_elements(const ox_graph *g, ox_id id) {
    const ox_value *value = ox_value_at(g, id);
    const ox_content *content = value->content;
    bool is_literal = (value->kind == OX_VALUE_DATA && !value->name) || ox_producer(g, id, OX_OP_Constant);
    if (is_literal && !content && value->kind == OX_VALUE_DATA && value->type->dtype == OX_INT64) {
        const ox_data *data = ox_data_of(g, id);
        for (size_t i = sizeof(int64_t); !data->source && i <= data->size; i += sizeof(int64_t))
            if (((const int8_t *)data->bytes)[i - 1] < 0)
                return false;
        return !data->source;
    }
    if (!content || value->type->kind != OX_TYPE_TENSOR)
        return false;
    bool has_size = false;
    for (uint32_t i = 0; i < content->count; i++) {
        if (content->is_real ? content->items[i].real < 0 : ox_sym_lower(&g->syms, content->items[i].sym) < 0)
            return false;
        has_size |= !content->is_real && !ox_sym_is_const(content->items[i].sym);
    }
    ox_value_at(g, id)->is_pinned |= has_size;
    return is_literal || has_size;
}

static bool is_natural(const ox_graph *g, ox_id value, int *effort);

static bool are_natural(const ox_graph *g, const ox_node *node, uint32_t first, uint32_t end, int *effort) {
    for (uint32_t i = first; i < end; i++)
        if (i >= node->input_count || !is_natural(g, ox_node_inputs(g, node)[i], effort))
            return false;
    return true;
}

// Sums and products are taken not to overflow.
static bool is_natural(const ox_graph *g, ox_id value, int *effort) {
    const ox_type *type = ox_type_of(g, value);
    if (!value || --*effort < 0)
        return false;
    if (type->dtype == OX_BOOL || (ox_dtype_is_integer(type->dtype) && !ox_dtypes[type->dtype].is_signed) ||
        has_natural_elements(g, value))
        return true;
    if (ox_value_at(g, value)->kind != OX_VALUE_NODE)
        return false;
    const ox_node *node = ox_tensor_node_of(g, value);
    switch (node->schema->op) {
    case OX_OP_Abs:
    case OX_OP_ArgMax:
    case OX_OP_ArgMin:
    case OX_OP_HardSigmoid:
    case OX_OP_NonZero:
    case OX_OP_Relu:
    case OX_OP_Shape:
    case OX_OP_Size: return true;
    case OX_OP_MaxPool:
    case OX_OP_TopK:
    case OX_OP_Unique: return value != node->first_output || are_natural(g, node, 0, 1, effort);
    case OX_OP_Cast: {
        ox_dtype source = ox_type_of(g, ox_node_inputs(g, node)[0])->dtype;
        bool may_wrap = ox_dtype_is_integer(type->dtype) &&
                        (ox_dtype_is_float(source) || ox_dtypes[source].bits >= ox_dtypes[type->dtype].bits);
        return !may_wrap && are_natural(g, node, 0, 1, effort);
    }
    case OX_OP_CumSum:
    case OX_OP_Expand:
    case OX_OP_Flatten:
    case OX_OP_Gather:
    case OX_OP_GatherElements:
    case OX_OP_GatherND:
    case OX_OP_Identity:
    case OX_OP_ReduceSum:
    case OX_OP_Reshape:
    case OX_OP_Slice:
    case OX_OP_Split:
    case OX_OP_Squeeze:
    case OX_OP_Tile:
    case OX_OP_Transpose:
    case OX_OP_Unsqueeze: return are_natural(g, node, 0, 1, effort);
    case OX_OP_Add:
    case OX_OP_Concat:
    case OX_OP_Min:
    case OX_OP_Mul: return are_natural(g, node, 0, node->input_count, effort);
    case OX_OP_Div: return ox_dtype_is_integer(type->dtype) && are_natural(g, node, 0, 2, effort);
    case OX_OP_Max: return are_natural(g, node, 1, 2, effort) || are_natural(g, node, 0, 1, effort);
    case OX_OP_Mod:
        return ox_attrs_int(node->attrs, "fmod", 0) ? are_natural(g, node, 0, 1, effort)
                                                    : are_natural(g, node, 1, 2, effort);
    case OX_OP_Clip:
    case OX_OP_Where: return are_natural(g, node, 1, 3, effort);
    case OX_OP_Range: return are_natural(g, node, 0, 1, effort) && are_natural(g, node, 2, 3, effort);
    default: return false;
    }
}

bool ox_tensor_is_natural(const ox_graph *g, ox_id value) {
    int effort = MOST_EFFORT;
    return is_natural(g, value, &effort);
}

ox_id ox_tensor_natural(ox_graph *g, ox_id value, const char *need) {
    const ox_content *content = ox_value_at(g, value)->content;
    if (g->error.status || !ox_dtype_is_integer(ox_type_of(g, value)->dtype))
        return value;
    for (uint32_t i = 0; content && i < content->count; i++)
        if (ox_sym_is_below(&g->syms, content->items[i].sym, 0))
            return ox_fail(&g->error, OX_E_INDEX, "it needs that %s, but one is %s", need,
                           ox_sym_text(g, content->items[i].sym));
    if (g->omits_guards || ox_tensor_is_natural(g, value))
        return value;
    ox_id comparable = ox_tensor_runnable(g, OX_OP_Less, value);
    return ox_guarded_zero(g, value, ox_count_true(g, ox_integer_less(g, ox_arg(comparable), ox_arg_int(0))),
                           need);
}

bool ox_tensor_may_be_nan(const ox_graph *g, ox_id id) {
    const ox_value *value = ox_value_at(g, id);
    if (g->omits_guards || g->error.status || !ox_dtype_is_float(value->type->dtype))
        return false;
    const ox_node *cast = ox_producer(g, id, OX_OP_Cast);
    ox_dtype source = cast ? ox_type_of(g, ox_node_inputs(g, cast)[0])->dtype : OX_UNDEFINED;
    if (source == OX_BOOL || ox_dtype_is_integer(source))
        return false;
    bool may_be = !value->content || value->kind != OX_VALUE_DATA || value->name;
    for (uint32_t i = 0; !may_be && i < value->content->count; i++)
        may_be = isnan(value->content->items[i].real);
    return may_be;
}

void ox_tensor_guard_broadcast(ox_graph *g, ox_sym size, ox_sym target) {
    if (g->omits_guards || size == 1 || ox_sym_equal(&g->syms, size, target) == OX_YES)
        return;
    if (ox_sym_equal(&g->syms, size, 1) == OX_NO) {
        ox_guard_equal(g, size, target, "broadcasting");
        return;
    }
    ox_operand own = ox_arg(ox_sym_value(g, size, false));
    ox_id is_one = OX_EMIT(g, Equal, own, ox_arg_int(1));
    ox_id is_target = OX_EMIT(g, Equal, own, ox_arg_sym(target));
    ox_guard(g, OX_EMIT(g, Or, ox_arg(is_one), ox_arg(is_target)),
             ox_need(g, "%s is 1 or %s, for broadcasting", ox_sym_text(g, size), ox_sym_text(g, target)));
}
