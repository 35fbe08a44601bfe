// Building shapes, and giving them to a node's outputs.
#include <inttypes.h>

#include "infer/rule.h"

ox_sym ox_agree(ox_rule *r, ox_sym a, ox_sym b, const char *what) {
    if (a == b)
        return a;
    if (ox_differ(r->g, a, b))
        ox_refuse(r, "%s differ: %s and %s", what, ox_show(r, a), ox_show(r, b));
    return ox_more_telling(r->g, a, b);
}

ox_sym ox_symbol_if_unknown(ox_rule *r, ox_sym size) {
    r->call->has_new_symbols |= size == OX_UNKNOWN;
    return size == OX_UNKNOWN ? ox_sym_fresh(r->syms, 0, OX_NO_MAX) : size;
}

ox_sym ox_divide(ox_rule *r, ox_sym a, ox_sym b, const char *what) {
    if (ox_differ(r->g, ox_sym_mod(r->syms, a, b), 0))
        ox_refuse(r, "%s, %s, is not a multiple of %s", what, ox_show(r, a), ox_show(r, b));
    return ox_over(r, a, b);
}

void ox_shape_append(ox_rule *r, ox_shape *shape, int64_t count, const ox_sym *dims) {
    if (count > OX_MAX_RANK - shape->rank) {
        ox_refuse(r, "the result's rank is past the limit of %d", OX_MAX_RANK);
        return;
    }
    for (int i = 0; i < count; i++)
        shape->dims[shape->rank++] = dims ? dims[i] : OX_UNKNOWN;
}

void ox_shape_insert(ox_rule *r, ox_shape *shape, int axis, ox_sym dim) {
    ox_shape_append(r, shape, 1, NULL);
    if (ox_failed(r))
        return;
    for (int i = shape->rank - 1; i > axis; i--)
        shape->dims[i] = shape->dims[i - 1];
    shape->dims[axis] = dim;
}

void ox_shape_remove(ox_shape *shape, int axis) {
    if (axis >= shape->rank)
        return;
    shape->rank--;
    for (int i = axis; i < shape->rank; i++)
        shape->dims[i] = shape->dims[i + 1];
}

void ox_shape_from_list(ox_rule *r, ox_shape *shape, ox_list list) {
    shape->rank = list.count < 0 ? OX_NO_RANK : 0;
    if (list.count > 0)
        ox_shape_append(r, shape, list.count, list.items);
}

static const ox_formal *output_formal(const ox_rule *r, uint32_t output) {
    return ox_formal_at(r->call->schema->outputs, r->call->schema->output_count, output);
}

ox_dtype ox_out_dtype(const ox_rule *r, uint32_t output) {
    const ox_formal *formal = output_formal(r, output);
    if (formal->variable)
        return r->dtypes[formal->variable];
    uint32_t allowed = ox_type_sets[formal->types].tensor;
    return allowed && !(allowed & (allowed - 1)) ? (ox_dtype)ox_trailing_zeros(allowed) : OX_UNDEFINED;
}

void ox_set_dtype(ox_rule *r, uint32_t output, int64_t dtype) {
    const ox_formal *formal = output_formal(r, output);
    if (dtype < 0 || dtype >= OX_DTYPE_COUNT) {
        ox_refuse_as(r, OX_E_DTYPE, "%" PRId64 " is not an ONNX element type", dtype);
    } else if (dtype && !(ox_type_sets[formal->types].tensor >> dtype & 1)) {
        const ox_type *type = ox_type_tensor(r->g, (ox_dtype)dtype, 0, NULL);
        ox_refuse_as(r, OX_E_DTYPE, "the output '%s' cannot be %s in this opset", formal->name,
                     ox_dtypes[dtype].name);
        ox_note_newer_types(r, true, output, type);
    } else {
        r->dtypes[formal->variable] = (uint16_t)dtype;
    }
}

void ox_give_type(ox_rule *r, uint32_t output, const ox_type *type) {
    if (output < r->output_count)
        r->call->outputs[output].type = type;
}

void ox_give(ox_rule *r, uint32_t output, int rank, const ox_sym *dims) {
    if (output >= r->output_count || ox_failed(r))
        return;
    ox_shape unknown;
    if (!dims) {
        ox_shape_from_list(r, &unknown, (ox_list){rank, NULL});
        dims = unknown.dims;
    }
    for (int i = 0; i < rank && !ox_failed(r); i++)
        if (dims[i] < 0 && ox_sym_is_below(r->syms, dims[i], 0))
            ox_refuse(r, "axis %d of the result would have the negative size %s", i, ox_show(r, dims[i]));
    if (!ox_failed(r))
        ox_give_type(r, output, ox_type_tensor(r->g, ox_out_dtype(r, output), rank, dims));
}

void ox_give_like(ox_rule *r, uint32_t output, const ox_type *shape) {
    if (output < r->output_count && shape->kind == OX_TYPE_TENSOR && shape->dtype == ox_out_dtype(r, output))
        ox_give_type(r, output, shape);
    else
        ox_give(r, output, shape->rank, shape->dims);
}
