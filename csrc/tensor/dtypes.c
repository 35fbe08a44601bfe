// PyTorch's type promotion and conversions, and the folding of what follows from literals.
#include <math.h>

#include "tensor/tensor.h"
#include "trace/repair.h"

enum { MOST_EFFORT = 300 }; // operands to look at before folding

static ox_dtype promote_pair(ox_graph *g, ox_dtype a, ox_dtype b) {
    const ox_dtype_traits *left = &ox_dtypes[a];
    const ox_dtype_traits *right = &ox_dtypes[b];
    if (a == b || !a || !b)
        return a ? a : b;
    if (left->category < right->category || (left->category == right->category && left->bits < right->bits))
        return promote_pair(g, b, a);
    if (left->category == OX_IS_COMPLEX)
        return b == OX_FLOAT64 ? OX_COMPLEX128 : a;
    if (left->category != right->category && left->category != OX_IS_STRING)
        return a;
    if (left->category == OX_IS_FLOAT && right->bits >= 16)
        return left->bits > right->bits ? a : OX_FLOAT32;
    if (left->category == OX_IS_INTEGER && left->bits > right->bits && (left->is_signed || !right->is_signed))
        return a;
    if (left->category == OX_IS_INTEGER && left->bits >= 8 && left->bits < 64)
        return left->bits == 8 ? OX_INT16 : left->bits == 16 ? OX_INT32 : OX_INT64;
    return ox_fail(&g->error, OX_E_DTYPE, "%s and %s have no common dtype; cast one with `to`", left->name,
                   right->name);
}

ox_dtype ox_tensor_promote(ox_graph *g, const ox_operand *operands, size_t count) {
    static const uint8_t defaults[] = {[OX_IS_BOOL] = OX_BOOL,
                                       [OX_IS_INTEGER] = OX_INT64,
                                       [OX_IS_FLOAT] = OX_FLOAT32,
                                       [OX_IS_COMPLEX] = OX_COMPLEX64,
                                       [OX_IS_STRING] = OX_STRING};
    // A later tier counts only if its category is higher.
    enum { WITH_AXES, SCALAR_TENSORS, NUMBERS, TIERS };
    ox_dtype tiers[TIERS] = {OX_UNDEFINED, OX_UNDEFINED, OX_UNDEFINED};
    for (size_t i = 0; i < count; i++) {
        const ox_type *type = operands[i].kind == OX_ARG_VALUE ? ox_type_of(g, operands[i].id) : NULL;
        ox_dtype dtype = type ? type->dtype : defaults[ox_operand_category(g, &operands[i])];
        if (!dtype)
            return ox_fail(&g->error, OX_E_DTYPE, "expected a number or a tensor of known dtype, not %s%s",
                           ox_operand_text(g, &operands[i]), type ? "; see oxtrace.annotate" : "");
        ox_dtype *tier = &tiers[!type ? NUMBERS : type->rank ? WITH_AXES : SCALAR_TENSORS];
        *tier = *tier == dtype || !*tier ? dtype : promote_pair(g, *tier, dtype);
    }
    ox_dtype result = tiers[WITH_AXES];
    for (int tier = SCALAR_TENSORS; tier < TIERS; tier++)
        if (ox_dtypes[tiers[tier]].category > ox_dtypes[result].category)
            result =
                result && !ox_dtype_is_integer(result) ? promote_pair(g, result, tiers[tier]) : tiers[tier];
    return result;
}

// Whether a tracked value owes nothing to a weight, which must stay one. False also if `effort` runs out.
static bool is_of_literals(const ox_graph *g, ox_id id, int *effort) {
    const ox_value *value = ox_value_at(g, id);
    if (value->kind != OX_VALUE_NODE)
        return value->kind != OX_VALUE_DATA || !value->name;
    const ox_node *node = ox_node_at(g, value->origin);
    if (node->schema->op == OX_OP_Shape || node->schema->op == OX_OP_Size)
        return true;
    for (uint32_t i = 0; i < node->input_count; i++)
        if (--*effort < 0 || !is_of_literals(g, ox_node_inputs(g, node)[i], effort))
            return false;
    return true;
}

ox_id ox_tensor_fold(ox_graph *g, ox_id value) {
    const ox_value *computed = ox_value_at(g, value);
    const ox_content *content = computed->content;
    if (!content || computed->kind != OX_VALUE_NODE || computed->type->kind != OX_TYPE_TENSOR ||
        g->error.status)
        return value;
    ox_dtype dtype = computed->type->dtype;
    uint64_t data[OX_MAX_TRACKED_INTEGERS];
    memset(data, 0, content->count * sizeof *data);
    for (uint32_t i = 0; i < content->count; i++) {
        uint64_t bits = (uint64_t)content->items[i].sym;
        if (content->is_real ? !ox_float_encode(dtype, content->items[i].real, &bits)
                             : !ox_sym_is_const(content->items[i].sym))
            return value;
        ox_element_store(dtype, data, i, bits);
    }
    int effort = MOST_EFFORT;
    if (!is_of_literals(g, value, &effort))
        return value;
    ox_value_at(g, value)->is_pinned = true;
    return ox_graph_constant(g, computed->type, data, ox_dtype_bytes(dtype, content->count));
}

ox_id ox_tensor_convert(ox_graph *g, ox_id value, ox_dtype dtype) {
    const ox_node *transpose = ox_producer(g, value, OX_OP_Transpose);
    const int64_t *order = ox_moves_batch_back(transpose);
    if (!order || !ox_dtype_is_float(dtype) || ox_type_of(g, value)->rank < 0 ||
        !ox_value_is_visible(g, value))
        return ox_tensor_fold(g, ox_cast(g, value, dtype));
    OX_BECAUSE(batch_transpose_cast_crashes); // so the Cast goes first
    const ox_type *type = ox_type_of(g, value);
    value = ox_tensor_permute_by(g, ox_cast(g, ox_node_inputs(g, transpose)[0], dtype), type->rank, order);
    return ox_tensor_fold(g, ox_tensor_retype(g, value, ox_type_tensor(g, dtype, type->rank, type->dims)));
}

ox_id ox_tensor_literal(ox_graph *g, const ox_operand *operand, ox_dtype dtype) {
    if (operand->kind == OX_ARG_SYM)
        return ox_cast(g, ox_sym_value(g, operand->sym, false), dtype);
    ox_category category = ox_dtypes[dtype].category;
    ox_operand literal = *operand;
    double number;
    if (category == OX_IS_BOOL && ox_tensor_is_number(operand, &number))
        literal = ox_arg_bool(number != 0);
    else if (category == OX_IS_INTEGER && operand->kind == OX_ARG_REAL)
        literal.real = trunc(operand->real);
    else if (ox_operand_is_list(operand) && ox_operand_category(g, operand) > category)
        return ox_tensor_cast(g, ox_operand_value(g, operand, OX_UNDEFINED), dtype);
    return ox_operand_value(g, &literal, dtype);
}

ox_id ox_tensor_to(ox_graph *g, int variant, const ox_operand *args) {
    ox_dtype dtype = variant ? (ox_dtype)variant : (ox_dtype)args[1].integer;
    return dtype ? ox_tensor_as(g, &args[0], dtype) : ox_operand_value(g, &args[0], OX_UNDEFINED);
}

ox_id ox_tensor_type_as(ox_graph *g, int variant, const ox_operand *args) {
    (void)variant;
    ox_operand other;
    return ox_tensor_as(g, &args[0], ox_tensor_operands(g, &args[1], 1, &other));
}
