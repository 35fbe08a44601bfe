// Reshapes. In ONNX's target a 0 copies the input's size, and a -1 cannot be worked out beside a size of 0.
// So the target is a constant where that is right at every size, and is otherwise computed at run time.
#include "tensor/checks.h"

// A size that inference found to be a number stays one, as it does for onnx's checker.
static const ox_type *with_static_sizes(ox_graph *g, const ox_type *type, const ox_type *inferred) {
    ox_sym dims[OX_MAX_RANK];
    bool differs = false;
    for (int i = 0; i < type->rank && type->rank == inferred->rank; i++) {
        dims[i] = ox_sym_is_const(inferred->dims[i]) ? inferred->dims[i] : type->dims[i];
        differs |= dims[i] != type->dims[i];
    }
    return differs ? ox_type_tensor(g, type->dtype, type->rank, dims) : type;
}

ox_id ox_tensor_retype(ox_graph *g, ox_id value, const ox_type *type) {
    if (g->error.status)
        return 0;
    ox_value *computed = ox_value_at(g, value);
    if (computed->type != type && computed->kind == OX_VALUE_NODE && !computed->content)
        computed->type = with_static_sizes(g, type, computed->type);
    return value;
}

// The axes of `longer` that hold the 1s which `shorter` lacks; 0 unless they differ in nothing else.
static size_t extra_ones(int long_rank, const ox_sym *longer, int short_rank, const ox_sym *shorter,
                         ox_sym *axes) {
    size_t count = 0;
    int matched = 0;
    for (int i = 0; i < long_rank; i++) {
        if (matched < short_rank && longer[i] == shorter[matched])
            matched++;
        else if (longer[i] == 1)
            axes[count++] = i;
        else
            return 0;
    }
    return matched == short_rank ? count : 0;
}

typedef struct {
    ox_sym own, target;
} counts;

// The element counts less the sizes that both shapes have, which spares multiplying by them. The size at the
// axis `open`, if there is one, is left out too; without one, a 0 stays in, as it makes any counts agree.
static counts unshared_counts(ox_graph *g, const ox_type *type, const ox_shape *target, int open) {
    ox_sym rest[OX_MAX_RANK];
    memcpy(rest, type->dims, (size_t)type->rank * sizeof *rest);
    ox_sym wanted = 1;
    for (int i = 0; i < target->rank; i++) {
        if (i == open)
            continue;
        int match = 0;
        while (match < type->rank && rest[match] != target->dims[i])
            match++;
        if (match < type->rank && (rest[match] != 0 || open >= 0))
            rest[match] = 1;
        else
            wanted = ox_sym_mul(&g->syms, wanted, target->dims[i]);
    }
    return (counts){ox_sym_product(&g->syms, rest, (size_t)type->rank), wanted};
}

// The size that -1 stands for.
static ox_sym wildcard_size(ox_graph *g, counts left, bool *is_exact) {
    ox_sym size = left.target == 1 ? left.own : ox_sym_floordiv(&g->syms, left.own, left.target);
    *is_exact = size != OX_UNKNOWN && ox_sym_mul(&g->syms, size, left.target) == left.own;
    return size;
}

// Opset 13 has no `allowzero`. So the tensor first gets a 0 at each place where the target has one to copy.
static ox_id reshape_through_zeros(ox_graph *g, ox_id value, const ox_shape *target) {
    ox_sym column[OX_MAX_RANK];
    for (int i = 0; i < target->rank; i++)
        column[i] = i ? 1 : -1;
    ox_operand sizes = ox_arg_syms(target->dims, (size_t)target->rank);
    ox_id zeros = OX_EMIT(g, Clip, ox_arg(ox_operand_value(g, &sizes, OX_INT64)), ox_arg(0), ox_arg_int(1));
    value = OX_EMIT(g, Reshape, ox_arg(value), ox_arg_syms(column, (size_t)target->rank));
    for (int i = 1; i < target->rank; i++)
        if (target->dims[i] == 0)
            value = ox_tensor_slice(g, value, i, 0, 0, 1);
    return OX_EMIT(g, Reshape, ox_arg(ox_tensor_emit_expand(g, value, ox_arg(zeros))), sizes);
}

ox_id ox_tensor_before_reshape(const ox_graph *g, const ox_node *reshape, ox_id base) {
    ox_id input = ox_node_inputs(g, reshape)[0];
    if (g->opset >= 14 || input == base)
        return input;
    const ox_node *cast = ox_producer(g, input, OX_OP_Cast);
    const ox_node *node = ox_producer(g, cast ? ox_node_inputs(g, cast)[0] : input, OX_OP_Expand);
    if (!node || !ox_producer(g, ox_node_inputs(g, node)[1], OX_OP_Clip))
        return input;
    while (node->schema->op != OX_OP_Reshape)
        node = ox_tensor_node_of(g, ox_node_inputs(g, node)[0]);
    return ox_node_inputs(g, node)[0];
}

// `open` is the axis that the caller left to -1, if its size is not a constant. With `fits`, the element
// counts are known to agree.
static ox_id emit_reshape(ox_graph *g, ox_id value, const ox_shape *target, int open, bool fits) {
    const ox_type *type = ox_type_of(g, value);
    ox_sym entries[OX_MAX_RANK];
    int computed = -1;
    int computed_count = 0;
    bool copy_may_be_zero = false;
    bool computed_may_be_zero = false;
    for (int i = 0; i < target->rank; i++) {
        ox_sym size = entries[i] = i == open ? -1 : target->dims[i];
        if (i == open || (ox_sym_is_const(size) && size > 0))
            continue;
        bool may_be_zero = ox_sym_lower(&g->syms, size) <= 0;
        if (i < type->rank && type->dims[i] == size) {
            entries[i] = 0;
            copy_may_be_zero |= may_be_zero;
        } else {
            computed = i;
            computed_count++;
            computed_may_be_zero |= may_be_zero;
        }
    }
    if (computed_count == 1 && open < 0 && fits && !copy_may_be_zero) {
        entries[computed] = -1;
        computed_count = 0;
    }
    OX_BECAUSE(computed_size_becomes_minus_one);
    // So no copied size may be 0 either, and counts that do not agree would pass.
    bool may_misfit = computed_count == 1 && open < 0 && !fits && !g->omits_guards;
    if (may_misfit && g->opset < 14 && type->rank != OX_NO_RANK)
        ox_guard_equal(g, ox_type_size(g, type), ox_sym_product(&g->syms, target->dims, (size_t)target->rank),
                       "a reshape");
    if (!computed_count || !(computed_may_be_zero || copy_may_be_zero || (may_misfit && g->opset >= 14)))
        return OX_EMIT(g, Reshape, ox_arg(value), ox_arg_syms(entries, (size_t)target->rank));
    if (g->opset < 14)
        return reshape_through_zeros(g, value, target);
    for (int i = 0; i < target->rank; i++)
        entries[i] = i == open ? -1 : target->dims[i];
    return OX_EMIT(g, Reshape, ox_arg(value), ox_arg_syms(entries, (size_t)target->rank),
                   ox_named("allowzero", ox_arg_int(1)));
}

static ox_id misfit(ox_graph *g, const ox_type *type) {
    return ox_fail(&g->error, OX_E_SHAPE, "%s elements do not fit that shape",
                   ox_sym_text(g, ox_type_size(g, type)));
}

static int find_wildcard(ox_graph *g, int rank, const ox_sym *dims) {
    int wildcard = -1;
    for (int i = 0; i < rank; i++) {
        if (dims[i] == -1 && wildcard < 0)
            wildcard = i;
        else if (dims[i] == OX_UNKNOWN || ox_sym_is_below(&g->syms, dims[i], 0))
            ox_fail(&g->error, OX_E_SHAPE,
                    "a shape may have one -1, and no other negative or overflowing size");
    }
    return wildcard;
}

ox_id ox_tensor_reshape_to(ox_graph *g, ox_id value, int rank, const ox_sym *dims) {
    const ox_type *type = ox_type_of(g, value);
    int open = find_wildcard(g, rank, dims);
    if (g->error.status)
        return 0;
    ox_shape target;
    target.rank = rank;
    memcpy(target.dims, dims, (size_t)rank * sizeof *dims);
    if (type->rank == OX_NO_RANK)
        return open >= 0 && g->opset < 14
                   ? OX_EMIT(g, Reshape, ox_arg(value), ox_arg_syms(dims, (size_t)rank))
                   : emit_reshape(g, value, &target, open, false);
    bool fits = false;
    if (open >= 0) {
        target.dims[open] = wildcard_size(g, unshared_counts(g, type, &target, open), &fits);
        if (target.dims[open] == OX_UNKNOWN || (!fits && ox_sym_is_const(target.dims[open])))
            return misfit(g, type);
        if (ox_sym_is_const(target.dims[open]))
            open = -1;
    }
    if (rank == type->rank && memcmp(target.dims, type->dims, (size_t)rank * sizeof *dims) == 0)
        return value;
    ox_sym axes[OX_MAX_RANK];
    size_t count = rank > type->rank ? extra_ones(rank, target.dims, type->rank, type->dims, axes)
                                     : extra_ones(type->rank, type->dims, rank, target.dims, axes);
    if (count)
        return ox_emit(g, rank > type->rank ? OX_OP_Unsqueeze : OX_OP_Squeeze,
                       OX_OPERANDS(ox_arg(value), ox_arg_syms(axes, count)));
    if (!fits && open < 0) {
        counts left = unshared_counts(g, type, &target, -1);
        ox_proof equal = ox_sym_equal(&g->syms, left.own, left.target);
        if (equal == OX_NO)
            return misfit(g, type);
        fits = equal == OX_YES;
    }
    for (int i = 0; i < rank; i++) // at -1 it would stand for another size than it was traced as
        if (i != open && ox_sym_lower(&g->syms, target.dims[i]) < 0)
            ox_guard_at_most(g, 0, target.dims[i], "a size");
    value = emit_reshape(g, value, &target, open, fits);
    if (memcmp(ox_type_of(g, value)->dims, target.dims, value ? (size_t)rank * sizeof *dims : 0) == 0)
        return value;
    return ox_tensor_retype(g, value, ox_type_tensor(g, type->dtype, rank, target.dims));
}

ox_id ox_tensor_reshape(ox_graph *g, int variant, const ox_operand *args) {
    (void)variant;
    ox_shape target;
    ox_id value = ox_operand_value(g, &args[0], OX_UNDEFINED);
    return ox_tensor_sizes(g, &args[1], &target) ? ox_tensor_reshape_to(g, value, target.rank, target.dims)
                                                 : 0;
}
