// Picking elements by a tensor of positions.
#include "tensor/checks.h"

ox_id ox_tensor_positions(ox_graph *g, int variant, const ox_operand *args) {
    (void)variant;
    ox_id index = ox_operand_value(g, &args[0], args[0].kind == OX_ARG_SYMS ? OX_INT64 : OX_UNDEFINED);
    ox_dtype dtype = ox_type_of(g, index)->dtype;
    if (!ox_dtype_is_integer(dtype))
        return ox_fail(&g->error, OX_E_DTYPE, "an index must hold integers, not %s", ox_dtypes[dtype].name);
    return dtype == OX_INT32 ? index : ox_tensor_cast(g, index, OX_INT64);
}

static const ox_type *read_index(ox_graph *g, const ox_operand *arg, ox_id *index) {
    ox_operand positions = ox_arg(ox_tensor_positions(g, 0, arg));
    return ox_tensor_ranked(g, &positions, index);
}

// As in PyTorch, a scalar counts as a vector.
static ox_id with_an_axis(ox_graph *g, ox_id value) {
    return ox_type_of(g, value)->rank ? value
                                      : ox_tensor_fold(g, ox_tensor_reshape_to(g, value, 1, (ox_sym[]){1}));
}

ox_id ox_tensor_index_vector(ox_graph *g, int variant, const ox_operand *args) {
    (void)variant;
    ox_id index;
    const ox_type *type = read_index(g, &args[0], &index);
    if (!type || type->rank > 1)
        return ox_fail(&g->error, OX_E_SHAPE, "the index must be a vector");
    return with_an_axis(g, ox_tensor_natural(g, index, "no index is negative"));
}

ox_id ox_tensor_index_select(ox_graph *g, int variant, const ox_operand *args) {
    ox_id value;
    const ox_type *type = ox_tensor_ranked(g, &args[0], &value);
    if (!type)
        return 0;
    ox_operand axis = ox_named("axis", ox_arg_int(ox_tensor_axis(g, &args[1], type->rank)));
    ox_id index = ox_tensor_index_vector(g, variant, &args[2]);
    value = OX_EMIT(g, Gather, ox_arg(with_an_axis(g, value)), ox_arg(index), axis);
    return type->rank ? value : ox_tensor_reshape_to(g, value, 0, type->dims);
}

ox_id ox_tensor_element_index(ox_graph *g, int variant, const ox_operand *args) {
    (void)variant;
    ox_id value;
    ox_id index;
    const ox_type *type = ox_tensor_ranked(g, &args[0], &value);
    const ox_type *own = read_index(g, &args[2], &index);
    if (!type || !own)
        return 0;
    int axis = ox_tensor_axis(g, &args[1], type->rank);
    bool fits = own->rank == type->rank || own->rank + type->rank == 1;
    for (int i = 0; fits && i < own->rank; i++)
        fits = i == axis || own->dims[i] == type->dims[i] ||
               ox_sym_less(&g->syms, type->dims[i], own->dims[i]) != OX_YES;
    return fits ? ox_tensor_natural(g, index, "no index is negative")
                : ox_fail(&g->error, OX_E_SHAPE, "the index does not fit the tensor along dim %d", axis);
}

ox_id ox_tensor_gather(ox_graph *g, int variant, const ox_operand *args) {
    ox_id index = ox_tensor_element_index(g, variant, args);
    ox_id value = with_an_axis(g, ox_operand_value(g, &args[0], OX_UNDEFINED));
    int axis = ox_tensor_axis(g, &args[1], ox_type_of(g, value)->rank);
    const ox_type *own = ox_type_of(g, index);
    value = OX_EMIT(g, GatherElements, ox_arg(value), ox_arg(with_an_axis(g, index)),
                    ox_named("axis", ox_arg_int(axis)));
    return own->rank ? value : ox_tensor_reshape_to(g, value, 0, own->dims);
}
