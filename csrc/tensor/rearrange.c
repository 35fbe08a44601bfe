// Copies in which the elements are reversed, repeated or partly zeroed.
#include "tensor/tensor.h"

// Without dims, all are flipped, as in NumPy.
ox_id ox_tensor_flip(ox_graph *g, int variant, const ox_operand *args) {
    (void)variant;
    ox_id value;
    const ox_type *type = ox_tensor_ranked(g, &args[0], &value);
    if (!type)
        return 0;
    bool has_axes = ox_tensor_given(&args[1]);
    ox_sym axes[OX_MAX_RANK];
    int count = has_axes ? ox_tensor_axes(g, &args[1], type->rank, axes) : type->rank;
    ox_index items[OX_MAX_RANK];
    for (int i = 0; i < type->rank; i++)
        items[i] = (ox_index){.kind = OX_INDEX_SLICE};
    for (int i = 0; i < count; i++)
        items[has_axes ? axes[i] : i].step = ox_arg_int(-1);
    return ox_tensor_index(g, value, items, (size_t)type->rank);
}

ox_id ox_tensor_repeat(ox_graph *g, int variant, const ox_operand *args) {
    (void)variant;
    ox_id value;
    const ox_type *type = ox_tensor_ranked(g, &args[0], &value);
    ox_shape times;
    if (!type || !ox_tensor_sizes(g, &args[1], &times))
        return 0;
    int added = times.rank - type->rank;
    ox_sym padded[OX_MAX_RANK];
    ox_sym result[OX_MAX_RANK];
    bool is_valid = added >= 0;
    bool only_expands = true;
    for (int i = 0; is_valid && i < times.rank; i++) {
        padded[i] = i < added ? 1 : type->dims[i - added];
        result[i] = padded[i] == 1 ? times.dims[i] : padded[i];
        only_expands &= padded[i] == 1 || times.dims[i] == 1;
        is_valid = ox_sym_upper(&g->syms, times.dims[i]) >= 0;
    }
    if (!is_valid)
        return ox_fail(&g->error, OX_E_SHAPE, "it needs a count from 0 up for each dim");
    if (only_expands)
        return ox_tensor_expand_to(g, value, times.rank, result);
    value = ox_tensor_runnable(g, OX_OP_Tile, ox_tensor_reshape_to(g, value, times.rank, padded));
    value = OX_EMIT(g, Tile, ox_arg(value), ox_arg_syms(times.dims, (size_t)times.rank));
    return ox_tensor_cast(g, value, type->dtype);
}

// 0, 1, ... for each position along one of the last axes.
static ox_id positions(ox_graph *g, ox_id value, int axis) {
    const ox_type *type = ox_type_of(g, value);
    if (type->rank >= 2)
        return ox_tensor_count_to(g, type->dims[type->rank + axis]);
    ox_id size = OX_EMIT(g, Gather, ox_arg(OX_EMIT(g, Shape, ox_arg(value))), ox_arg_int(axis));
    return OX_EMIT(g, Range, ox_arg_int(0), ox_arg(size), ox_arg_int(1));
}

ox_id ox_tensor_outside_triangle(ox_graph *g, ox_id value, ox_operand diagonal, bool is_upper) {
    ox_id rows = OX_EMIT(g, Unsqueeze, ox_arg(positions(g, value, -2)), ox_named("axes", ox_arg_int(1)));
    rows = ox_tensor_given(&diagonal) ? OX_EMIT(g, Add, ox_arg(rows), diagonal) : rows;
    return ox_tensor_fold(
        g, ox_tensor_apply(g, is_upper ? OX_OP_Less : OX_OP_Greater, positions(g, value, -1), rows));
}

// `tril`, or with the variant 1 `triu`.
ox_id ox_tensor_triangle(ox_graph *g, int variant, const ox_operand *args) {
    ox_id value;
    const ox_type *type = ox_tensor_ranked(g, &args[0], &value);
    if (!type || type->rank < 2)
        return ox_fail(&g->error, OX_E_SHAPE, "a triangle needs at least 2 dims");
    ox_sym offset = ox_tensor_given(&args[1]) ? ox_tensor_integer(g, &args[1]) : 0;
    ox_operand diagonal = offset ? ox_arg_sym(offset) : ox_arg(0);
    if (g->opset >= 14) {
        value = OX_EMIT(g, Trilu, ox_arg(ox_tensor_runnable(g, OX_OP_Trilu, value)), diagonal,
                        ox_named("upper", ox_arg_int(variant)));
        return ox_tensor_cast(g, value, type->dtype);
    }
    ox_id is_outside = ox_tensor_outside_triangle(g, value, diagonal, variant);
    return ox_tensor_masked_fill(g, 0, (ox_operand[]){ox_arg(value), ox_arg(is_outside), ox_arg_int(0)});
}
