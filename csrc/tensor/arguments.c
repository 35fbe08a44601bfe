// Reads tensors, axes, flags and sizes from operands.
#include "tensor/checks.h"

#include <inttypes.h>

const ox_type *ox_tensor_ranked(ox_graph *g, const ox_operand *arg, ox_id *value) {
    *value = arg->kind == OX_ARG_VALUE ? arg->id : ox_operand_value(g, arg, OX_UNDEFINED);
    const ox_type *type = ox_type_of(g, *value);
    if (type->kind != OX_TYPE_TENSOR && type->kind != OX_TYPE_UNKNOWN)
        ox_fail(&g->error, OX_E_DTYPE, "expected a tensor, not %s", ox_type_text(g, type));
    else if (type->rank == OX_NO_RANK)
        ox_fail(&g->error, OX_E_SHAPE, "the tensor's rank is not known; declare it with oxtrace.annotate");
    return g->error.status ? NULL : type;
}

int ox_tensor_axis(ox_graph *g, const ox_operand *arg, int rank) {
    int count = rank > 0 ? rank : 1;
    if (arg->kind != OX_ARG_INTEGER)
        return ox_fail(&g->error, OX_E_ARGUMENT, "a dim must be an int, not %s", ox_operand_text(g, arg));
    if (arg->integer < -count || arg->integer >= count)
        return ox_fail(&g->error, OX_E_INDEX, "dim %" PRId64 " is out of the range from %d to %d",
                       arg->integer, -count, count - 1);
    return (int)(arg->integer < 0 ? arg->integer + count : arg->integer);
}

int ox_tensor_axes(ox_graph *g, const ox_operand *arg, int rank, ox_sym *axes) {
    ox_operand list = ox_operand_is_list(arg) ? *arg : ox_arg_list(arg, 1);
    uint64_t seen = 0;
    for (uint32_t i = 0; i < list.count; i++) {
        ox_operand item = ox_operand_item(&list, i);
        int axis = ox_tensor_axis(g, &item, rank);
        if (g->error.status || axis >= OX_MAX_RANK || seen >> axis & 1)
            return ox_fail(&g->error, OX_E_VALUE, "dim %d is given twice, or is past the limit", axis);
        seen |= (uint64_t)1 << axis;
        axes[i] = axis;
    }
    return (int)list.count;
}

bool ox_tensor_flag(ox_graph *g, const ox_operand *arg) {
    if (arg->kind == OX_ARG_BOOL || arg->kind == OX_ARG_INTEGER)
        return arg->integer != 0;
    return ox_tensor_given(arg) &&
           ox_fail(&g->error, OX_E_ARGUMENT, "expected True or False, not %s", ox_operand_text(g, arg));
}

// The scalar keeps the symbol as its content, so that each later use gets the same one.
static ox_sym symbol_for(ox_graph *g, ox_id scalar) {
    ox_sym symbol =
        ox_sym_fresh(&g->syms, ox_type_of(g, scalar)->dtype == OX_UINT8 ? 0 : OX_NO_MIN, OX_NO_MAX);
    const ox_content *content = ox_content_of_syms(g, &symbol, 1);
    if (g->error.status || symbol == OX_UNKNOWN)
        return 0;
    ox_expr_info *info = ox_sym_info(&g->syms, symbol);
    info->axis = -1;
    info->source = scalar;
    ox_value_at(g, scalar)->content = content;
    return symbol;
}

ox_sym ox_tensor_integer(ox_graph *g, const ox_operand *arg) {
    if (arg->kind == OX_ARG_SYM || (arg->kind == OX_ARG_INTEGER && ox_sym_is_const(arg->integer)))
        return arg->sym;
    const ox_value *value = ox_value_at(g, arg->kind == OX_ARG_VALUE ? arg->id : 0);
    if (!ox_dtype_is_integer(value->type->dtype) || ox_type_size(g, value->type) != 1)
        return ox_fail(&g->error, OX_E_DTYPE,
                       "expected an int, a Dim or an integer tensor of one element, not %s",
                       ox_operand_text(g, arg));
    ox_id scalar = ox_check_visible(g, arg->id) ? ox_tensor_reshape_to(g, arg->id, 0, value->type->dims) : 0;
    const ox_content *content = ox_value_at(g, scalar)->content;
    if (!content || content->items[0].sym == OX_UNKNOWN)
        return scalar ? symbol_for(g, scalar) : 0;
    ox_value_at(g, scalar)->is_pinned = true;
    return content->items[0].sym;
}

bool ox_tensor_sizes(ox_graph *g, const ox_operand *arg, ox_shape *shape) {
    const ox_type *vector = ox_type_of(g, arg->kind == OX_ARG_VALUE ? arg->id : 0);
    bool is_vector = vector->rank == 1 && ox_sym_is_const(vector->dims[0]) && vector->dims[0] != 1;
    ox_operand list = ox_operand_is_list(arg) ? *arg : ox_arg_list(arg, 1);
    int64_t count = is_vector ? vector->dims[0] : list.count;
    shape->rank = 0;
    if (count > OX_MAX_RANK)
        return ox_fail(&g->error, OX_E_SHAPE, "rank %" PRId64 " is past the limit of %d", count, OX_MAX_RANK);
    for (; shape->rank < count; shape->rank++) {
        ox_operand item = is_vector ? ox_arg(OX_EMIT(g, Gather, *arg, ox_arg_int(shape->rank)))
                                    : ox_operand_item(&list, (uint32_t)shape->rank);
        ox_sym size = ox_tensor_integer(g, &item);
        bool is_from_data = item.kind == OX_ARG_VALUE && ox_sym_lower(&g->syms, size) == OX_NO_MIN;
        if (is_from_data)
            ox_guard_at_most(g, 0, size, "a size");
        shape->dims[shape->rank] = is_from_data ? ox_sym_max(&g->syms, size, 0) : size;
    }
    return !g->error.status;
}
