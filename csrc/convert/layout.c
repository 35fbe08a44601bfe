// Ops that make, reshape or index tensors.
#include "convert/rules.h"
#include "tensor/tensor.h"

void ox_down_shape(ox_draft *d) {
    if (!d->attrs)
        return;
    ox_sym start = ox_draft_int(d, "start", 0);
    ox_sym end = ox_draft_int(d, "end", INT64_MAX);
    ox_id whole = OX_APPLY(d, Shape, d->inputs[0]);
    ox_operand bounds[] = {ox_arg_int(start), ox_arg_int(end)};
    ox_draft_give(d, 0,
                  start == 0 && end == INT64_MAX ? whole
                                                 : OX_WRITE(d, Slice, ox_arg(whole), bounds[0], bounds[1]));
}

// Whether each size that may be 0 is the input's own, so that copying it changes nothing.
static bool zeros_may_be_copied(const ox_draft *d) {
    const ox_content *shape = ox_value_at(d->g, d->inputs[1])->content;
    const ox_type *type = ox_draft_type(d, 0);
    for (uint32_t i = 0; shape && i < shape->count; i++) {
        ox_sym size = shape->items[i].sym;
        if (ox_sym_equal(&d->g->syms, size, 0) != OX_NO && !((int)i < type->rank && type->dims[i] == size))
            return false;
    }
    return shape != NULL;
}

// Without `allowzero` a 0 copies the input's size, so the input is first given a 0 wherever the shape has
// one.
void ox_down_reshape(ox_draft *d) {
    bool means_zero = ox_draft_int(d, "allowzero", 0);
    ox_draft_drop(d, "allowzero");
    if (!means_zero || zeros_may_be_copied(d))
        return;
    ox_operand along = ox_named("axis", ox_arg_int(0));
    ox_id is_nonzero = ox_cast(d->g, ox_cast(d->g, d->inputs[1], OX_BOOL), OX_INT64);
    ox_id ones = OX_WRITE(d, Add, ox_arg(OX_WRITE(d, Mul, ox_arg(is_nonzero), ox_arg_int(0))), ox_arg_int(1));
    ox_id column =
        OX_COMBINE(d, Reshape, d->inputs[0], OX_WRITE(d, Concat, OX_INTS(-1), ox_arg(ones), along));
    OX_BECAUSE(expand_to_zero_dropped);
    d->inputs[0] = OX_COMBINE(d, Tile, column, OX_WRITE(d, Concat, ox_arg(is_nonzero), OX_INTS(1), along));
}

void ox_down_pad(ox_draft *d) {
    static const ox_sym zeros[2 * OX_MAX_RANK];
    const ox_content *axes = d->inputs[3] ? ox_draft_require(d, 3) : NULL;
    if (!axes)
        return;
    ox_operand none = ox_arg_syms(zeros, 2 * (size_t)ox_draft_rank(d, 0));
    d->inputs[1] = ox_draft_spread(d, d->inputs[1], ox_content_syms(axes), axes->count, 2,
                                   ox_operand_value(d->g, &none, OX_INT64));
    d->inputs[3] = 0;
}

void ox_down_slice_axes(ox_draft *d) {
    const ox_content *axes = d->inputs[3] ? ox_draft_require(d, 3) : NULL;
    if (!axes)
        return;
    ox_sym items[OX_MAX_TRACKED_INTEGERS];
    for (uint32_t i = 0; i < axes->count; i++)
        items[i] = ox_draft_axis(d, axes->items[i].sym);
    ox_operand list = ox_arg_syms(items, axes->count);
    d->inputs[3] = ox_operand_value(d->g, &list, ox_draft_type(d, 3)->dtype);
}

void ox_down_slice(ox_draft *d) {
    const ox_content *steps = d->inputs[4] ? ox_draft_require(d, 4) : NULL;
    for (uint32_t i = 0; steps && i < steps->count; i++)
        if (steps->items[i].sym != 1)
            OX_REFUSE(d, "a step is not 1");
    d->inputs[4] = 0;
}

static void rename_to(ox_draft *d, ox_op op, int version) {
    ox_node_spec spec = {ox_schema_at(op, version), d->attrs, d->inputs, d->input_count, 1, d->is_shared};
    ox_draft_give(d, 0, ox_result(ox_convert(d->g, &spec, version), 0));
}

void ox_up_scatter(ox_draft *d) {
    rename_to(d, OX_OP_ScatterElements, 11);
}

void ox_expand_scatter_elements(ox_draft *d) {
    rename_to(d, OX_OP_Scatter, 10);
}

void ox_down_gather_nd(ox_draft *d) {
    d->inputs[1] = ox_cast(d->g, d->inputs[1], OX_INT64);
}

void ox_expand_trilu(ox_draft *d) {
    ox_id x = d->inputs[0];
    ox_id is_cleared = ox_tensor_outside_triangle(d->g, x, ox_arg(d->inputs[1]), ox_draft_int(d, "upper", 1));
    OX_BECAUSE(kernels_missing);
    ox_draft_give(d, 0,
                  ox_draft_dtype(d, 0) == OX_BOOL
                      ? OX_COMBINE(d, And, OX_APPLY(d, Not, is_cleared), x)
                      : OX_WRITE(d, Where, ox_arg(is_cleared), ox_arg_int(0), ox_arg(x)));
}

// An initializer has every spelling and every type in every opset.
void ox_down_constant(ox_draft *d) {
    if (ox_attrs_count(d->attrs) != 1 || d->attrs->kind == OX_ATTR_SPARSE_TENSOR)
        return;
    ox_operand literal =
        d->attrs->kind == OX_ATTR_TENSOR ? ox_arg(d->attrs->id) : ox_draft_operand(d, d->attrs);
    ox_draft_give(d, 0, ox_operand_value(d->g, &literal, literal.dtype));
}

// From opset 18 on, the input need not be an optional.
void ox_down_optional(ox_draft *d) {
    ox_id x = d->inputs[0];
    ox_type_kind kind = ox_draft_type(d, 0)->kind;
    if (x && (kind == OX_TYPE_OPTIONAL || kind == OX_TYPE_UNKNOWN))
        return;
    ox_operand is_given = ox_arg_bool(x != 0);
    ox_draft_give(d, 0,
                  d->schema->op == OX_OP_OptionalGetElement ? x : ox_operand_value(d->g, &is_given, OX_BOOL));
}

// Sequences and optionals need no Identity to stay what they are.
void ox_down_identity(ox_draft *d) {
    if (ox_draft_type(d, 0)->element)
        ox_draft_give(d, 0, d->inputs[0]);
}
