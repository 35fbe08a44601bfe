// Permuting and expanding.
#include "tensor/checks.h"

ox_id ox_tensor_permute_by(ox_graph *g, ox_id value, int rank, const ox_sym *order) {
    for (int i = 0; i < rank; i++)
        if (order[i] != i)
            return OX_EMIT(g, Transpose, ox_arg(value), ox_named("perm", ox_arg_syms(order, (size_t)rank)));
    return value;
}

ox_id ox_tensor_transpose(ox_graph *g, int variant, const ox_operand *args) {
    (void)variant;
    ox_id value;
    const ox_type *type = ox_tensor_ranked(g, &args[0], &value);
    if (!type)
        return 0;
    int first = ox_tensor_axis(g, &args[1], type->rank);
    int second = ox_tensor_axis(g, &args[2], type->rank);
    ox_sym order[OX_MAX_RANK];
    for (int i = 0; i < type->rank; i++)
        order[i] = i == first ? second : i == second ? first : i;
    return ox_tensor_permute_by(g, value, type->rank, order);
}

// The variant is the highest rank that it takes.
ox_id ox_tensor_reverse_dims(ox_graph *g, int variant, const ox_operand *args) {
    ox_id value;
    const ox_type *type = ox_tensor_ranked(g, &args[0], &value);
    if (!type || type->rank > variant)
        return ox_fail(&g->error, OX_E_SHAPE, "it takes at most %d dims; use transpose or mT", variant);
    ox_sym order[OX_MAX_RANK];
    for (int i = 0; i < type->rank; i++)
        order[i] = type->rank - 1 - i;
    return ox_tensor_permute_by(g, value, type->rank, order);
}

ox_id ox_tensor_permute(ox_graph *g, int variant, const ox_operand *args) {
    (void)variant;
    ox_id value;
    const ox_type *type = ox_tensor_ranked(g, &args[0], &value);
    ox_sym order[OX_MAX_RANK];
    if (!type || ox_tensor_axes(g, &args[1], type->rank, order) != type->rank)
        return ox_fail(&g->error, OX_E_SHAPE, "it needs each of the tensor's dims once");
    return ox_tensor_permute_by(g, value, type->rank, order);
}

ox_id ox_tensor_movedim(ox_graph *g, int variant, const ox_operand *args) {
    (void)variant;
    ox_id value;
    const ox_type *type = ox_tensor_ranked(g, &args[0], &value);
    if (!type)
        return 0;
    ox_sym sources[OX_MAX_RANK];
    ox_sym destinations[OX_MAX_RANK];
    int count = ox_tensor_axes(g, &args[1], type->rank, sources);
    if (ox_tensor_axes(g, &args[2], type->rank, destinations) != count || g->error.status)
        return ox_fail(&g->error, OX_E_VALUE, "it needs as many destinations as sources");
    ox_sym order[OX_MAX_RANK] = {0};
    uint64_t moved = 0;
    uint64_t taken = 0;
    for (int i = 0; i < count; i++) {
        order[destinations[i]] = sources[i];
        moved |= (uint64_t)1 << sources[i];
        taken |= (uint64_t)1 << destinations[i];
    }
    for (int source = 0, place = 0; source < type->rank; source++) {
        if (moved >> source & 1)
            continue;
        while (taken >> place & 1)
            place++;
        order[place++] = source;
    }
    return ox_tensor_permute_by(g, value, type->rank, order);
}

ox_id ox_tensor_emit_expand(ox_graph *g, ox_id value, ox_operand sizes) {
    ox_dtype dtype = ox_type_of(g, value)->dtype;
    if (dtype != OX_BFLOAT16)
        return OX_EMIT(g, Expand, ox_arg(value), sizes);
    return ox_cast(g, OX_EMIT(g, Expand, ox_arg(ox_cast(g, value, OX_FLOAT32)), sizes), dtype);
}

ox_id ox_tensor_expand_to(ox_graph *g, ox_id value, int rank, const ox_sym *dims) {
    const ox_type *type = ox_type_of(g, value);
    int added = rank - type->rank;
    if (g->error.status || type->rank == OX_NO_RANK || added < 0)
        return ox_fail(&g->error, OX_E_SHAPE, "%s cannot be broadcast to %d dims", ox_type_text(g, type),
                       rank);
    ox_sym sizes[OX_MAX_RANK];
    bool grows = false;
    for (int i = rank; i--;) {
        ox_sym own = i < added ? 1 : type->dims[i - added];
        if (ox_sym_is_below(&g->syms, dims[i], 0) ||
            (own != dims[i] && ox_sym_equal(&g->syms, own, 1) == OX_NO &&
             ox_sym_equal(&g->syms, own, dims[i]) == OX_NO))
            return ox_fail(&g->error, OX_E_SHAPE, "the size %s cannot be broadcast to %s",
                           ox_sym_text(g, own), ox_sym_text(g, dims[i]));
        if (dims[i] == 1 &&
            !ox_tensor_is_one(g, own)) // Expand would keep a larger size, where this must fail
            return ox_fail(&g->error, OX_E_SHAPE, "the size %s cannot be broadcast to 1",
                           ox_sym_text(g, own));
        if (OX_TARGET(expand_to_zero_dropped) && dims[i] == 0 && own == 1 && i >= added) {
            value = ox_tensor_slice(g, value, i - added, 0, 0, 1);
            own = 0;
        }
        if (own != dims[i] && own != 1 && ox_sym_equal(&g->syms, dims[i], 1) == OX_MAYBE)
            ox_tensor_guard_broadcast(g, own, dims[i]); // the same, if only the run tells
        sizes[i] = own == dims[i] ? 1 : dims[i];
        grows |= sizes[i] != 1;
    }
    if (!grows)
        return ox_tensor_reshape_to(g, value, rank, dims);
    OX_BECAUSE(expand_needs_full_shape); // else leading 1s could be left out
    value = ox_tensor_emit_expand(g, value, ox_arg_syms(sizes, (size_t)rank));
    return ox_tensor_retype(g, value, ox_type_tensor(g, type->dtype, rank, dims));
}

ox_id ox_tensor_expand(ox_graph *g, int variant, const ox_operand *args) {
    (void)variant;
    ox_id value;
    const ox_type *type = ox_tensor_ranked(g, &args[0], &value);
    ox_shape target;
    if (!type || !ox_tensor_sizes(g, &args[1], &target))
        return 0;
    int added = target.rank - type->rank;
    for (int i = added; added >= 0 && i < target.rank; i++)
        if (target.dims[i] == -1)
            target.dims[i] = type->dims[i - added];
    return ox_tensor_expand_to(g, value, target.rank, target.dims);
}
