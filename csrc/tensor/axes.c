// Merging, dividing, dropping and adding axes.
#include "tensor/tensor.h"

ox_id ox_tensor_flatten(ox_graph *g, int variant, const ox_operand *args) {
    (void)variant;
    ox_id value;
    const ox_type *type = ox_tensor_ranked(g, &args[0], &value);
    if (!type)
        return 0;
    int first = ox_tensor_given(&args[1]) ? ox_tensor_axis(g, &args[1], type->rank) : 0;
    int last = ox_tensor_given(&args[2]) ? ox_tensor_axis(g, &args[2], type->rank) : type->rank - 1;
    if (type->rank == 0)
        return ox_tensor_reshape_to(g, value, 1, (ox_sym[]){1});
    if (first > last)
        return ox_fail(&g->error, OX_E_VALUE, "start_dim comes after end_dim");
    // Flatten needs no target, and minds no size of 0.
    if (type->rank - (last - first) == 2 && last > first)
        return OX_EMIT(g, Flatten, ox_arg(value), ox_named("axis", ox_arg_int(first ? 1 : last + 1)));
    ox_sym dims[OX_MAX_RANK];
    int rank = 0;
    for (int i = 0; i < type->rank; i++) {
        if (rank && i > first && i <= last)
            dims[rank - 1] = ox_sym_mul(&g->syms, dims[rank - 1], type->dims[i]);
        else
            dims[rank++] = type->dims[i];
    }
    return ox_tensor_reshape_to(g, value, rank, dims);
}

ox_id ox_tensor_unflatten(ox_graph *g, int variant, const ox_operand *args) {
    (void)variant;
    ox_id value;
    const ox_type *type = ox_tensor_ranked(g, &args[0], &value);
    ox_shape parts;
    if (!type || !ox_tensor_sizes(g, &args[2], &parts))
        return 0;
    int axis = ox_tensor_axis(g, &args[1], type->rank);
    int rank = type->rank - 1 + parts.rank;
    if (!type->rank || !parts.rank || rank > OX_MAX_RANK)
        return ox_fail(&g->error, OX_E_SHAPE, "it needs a dim and sizes, and gives at most %d dims",
                       OX_MAX_RANK);
    for (int i = 0; i < parts.rank; i++) {
        if (parts.dims[i] != -1)
            continue;
        parts.dims[i] = 1;
        ox_sym others = ox_sym_product(&g->syms, parts.dims, (size_t)parts.rank);
        parts.dims[i] = ox_sym_floordiv(&g->syms, type->dims[axis], others ? others : 1);
    }
    ox_sym product = ox_sym_product(&g->syms, parts.dims, (size_t)parts.rank);
    if (ox_sym_equal(&g->syms, product, type->dims[axis]) == OX_NO)
        return ox_fail(&g->error, OX_E_SHAPE, "the sizes do not multiply to that of dim %d", axis);
    ox_sym dims[OX_MAX_RANK];
    for (int i = 0; i < rank; i++)
        dims[i] = i < axis                ? type->dims[i]
                  : i < axis + parts.rank ? parts.dims[i - axis]
                                          : type->dims[i - parts.rank + 1];
    return ox_tensor_reshape_to(g, value, rank, dims);
}

ox_id ox_tensor_squeeze(ox_graph *g, int variant, const ox_operand *args) {
    (void)variant;
    ox_id value;
    const ox_type *type = ox_tensor_ranked(g, &args[0], &value);
    if (!type)
        return 0;
    ox_sym axes[OX_MAX_RANK];
    bool has_axes = ox_tensor_given(&args[1]);
    int count = has_axes ? ox_tensor_axes(g, &args[1], type->rank, axes) : type->rank;
    size_t dropped = 0;
    for (int i = 0; i < count && type->rank; i++) {
        ox_sym axis = has_axes ? axes[i] : i;
        ox_proof is_one = ox_sym_equal(&g->syms, type->dims[axis], 1);
        if (is_one == OX_MAYBE && ox_tensor_is_one(g, type->dims[axis]))
            is_one = OX_YES;
        if (is_one == OX_MAYBE)
            return ox_fail(&g->error, OX_E_SHAPE,
                           "the result's rank depends on whether %s is 1; name a dim of size 1, index it "
                           "with 0, or declare oxtrace.Dim(name, min=2)",
                           ox_sym_text(g, type->dims[axis]));
        if (is_one == OX_YES)
            axes[dropped++] = axis;
    }
    return dropped ? OX_EMIT(g, Squeeze, ox_arg(value), ox_arg_syms(axes, dropped)) : value;
}

ox_id ox_tensor_unsqueeze(ox_graph *g, int variant, const ox_operand *args) {
    (void)variant;
    ox_id value;
    const ox_type *type = ox_tensor_ranked(g, &args[0], &value);
    ox_sym axis = type ? ox_tensor_axis(g, &args[1], type->rank + 1) : 0;
    return OX_EMIT(g, Unsqueeze, ox_arg(value), ox_arg_syms(&axis, 1));
}
