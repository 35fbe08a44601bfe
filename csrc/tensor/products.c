// The matrix product and einsum.
#include "tensor/checks.h"

static bool have_ranks(ox_graph *g, const ox_operand *pair, int left_rank, int right_rank) {
    ox_id value;
    const ox_type *left = ox_tensor_ranked(g, &pair[0], &value);
    const ox_type *right = ox_tensor_ranked(g, &pair[1], &value);
    if (!left || !right || left->rank != left_rank || right->rank != right_rank)
        return ox_fail(&g->error, OX_E_SHAPE, "it takes tensors of %d and %d dims", left_rank, right_rank);
    if (left_rank < 3)
        return true;
    if (ox_sym_equal(&g->syms, left->dims[0], right->dims[0]) == OX_NO)
        return ox_fail(&g->error, OX_E_SHAPE, "the batch sizes differ; `@` broadcasts them");
    ox_guard_equal(g, left->dims[0], right->dims[0], "the batch of bmm");
    return true;
}

ox_id ox_tensor_matmul(ox_graph *g, int variant, const ox_operand *args) {
    ox_operand pair[2];
    ox_dtype dtype = ox_tensor_operands(g, args, 2, pair);
    if (variant && !have_ranks(g, pair, variant / OX_MAX_RANK, variant % OX_MAX_RANK))
        return 0;
    if (pair[0].kind == OX_ARG_VALUE && pair[1].kind == OX_ARG_VALUE &&
        ox_type_of(g, pair[0].id)->dtype != ox_type_of(g, pair[1].id)->dtype)
        return ox_fail(&g->error, OX_E_DTYPE, "both factors must have one dtype; cast one with `to`");
    ox_dtype working = ox_tensor_working_dtype(g, OX_OP_MatMul, dtype);
    ox_id left = ox_tensor_as(g, &pair[0], working);
    ox_id right = ox_tensor_as(g, &pair[1], working);
    return ox_tensor_cast(g, ox_tensor_apply(g, OX_OP_MatMul, left, right), dtype);
}

ox_id ox_tensor_einsum(ox_graph *g, int variant, const ox_operand *args) {
    (void)variant;
    ox_operand list = ox_operand_is_list(&args[1]) ? args[1] : ox_arg_list(&args[1], 1);
    if (args[0].kind != OX_ARG_STRING || !list.count)
        return ox_fail(&g->error, OX_E_ARGUMENT, "it takes an equation, as a str, and its tensors");
    ox_operand *operands = ox_arena_array(&g->scratch, ox_operand, list.count + 1);
    if (!operands)
        return 0;
    for (uint32_t i = 0; i < list.count; i++)
        operands[i] = ox_operand_item(&list, i);
    ox_dtype dtype = ox_tensor_operands(g, operands, list.count, operands);
    bool is_empty = false;
    for (uint32_t i = 0; i < list.count; i++) {
        operands[i] = ox_arg(ox_tensor_runnable(g, OX_OP_Einsum, ox_tensor_as(g, &operands[i], dtype)));
        const ox_type *type = ox_type_of(g, operands[i].id);
        for (int axis = 0; axis < type->rank; axis++)
            is_empty |= type->dims[axis] == 0;
    }
    operands[list.count] = ox_named("equation", ox_tensor_plain_equation(g, &args[0], operands, list.count));
    ox_id result = ox_emit(g, OX_OP_Einsum, operands, list.count + 1);
    const ox_type *type = ox_type_of(g, result);
    ox_operand zero = ox_arg_int(0);
    if (OX_TARGET(empty_einsum_crashes) && is_empty && type->rank != OX_NO_RANK)
        return ox_tensor_filled(g, &zero, dtype, type->rank, type->dims);
    return ox_tensor_cast(g, result, dtype);
}
