#include "convert/draft.h"

#include <math.h>

#include "tensor/tensor.h"

void ox_draft_give(ox_draft *d, uint32_t output, ox_id value) {
    if (!d->results && (d->results = ox_arena_array(&d->g->scratch, ox_id, d->output_count)))
        memset(d->results, 0, d->output_count * sizeof(ox_id));
    if (d->results && output < d->output_count)
        d->results[output] = value;
}

ox_id ox_draft_write(const ox_draft *d, ox_op op, const ox_operand *operands, size_t count) {
    return ox_result(ox_convert_call(d->g, ox_schema_at(op, OX_RULE_OPSET), operands, count, 0, true), 0);
}

double ox_draft_real(const ox_draft *d, const char *name, float fallback) {
    for (uint32_t i = 0; i < d->call.count; i++) {
        const ox_operand *given = &d->call.items[i];
        if (given->kind == OX_ARG_REAL && given->name && strcmp(given->name, name) == 0)
            return given->real;
    }
    return ox_attrs_float(d->attrs, name, fallback);
}

void ox_draft_set_input(ox_draft *d, uint32_t input, ox_operand operand) {
    d->inputs[input] = operand.kind == OX_ARG_ABSENT ? 0 : ox_operand_value(d->g, &operand, OX_UNDEFINED);
    if (d->inputs[input] && input >= d->input_count)
        d->input_count = input + 1;
}

void ox_draft_set(ox_draft *d, const char *name, ox_operand operand) {
    d->attrs = ox_attrs_with(d->g, d->attrs, name, operand);
}

static ox_operand string_operand(const char *string, size_t size) {
    return (ox_operand){.kind = OX_ARG_STRING, .count = (uint32_t)size, .string = string};
}

ox_operand ox_draft_operand(const ox_draft *d, const ox_attr *attr) {
    switch (attr ? attr->kind : 0) {
    case OX_ATTR_INT: return ox_arg_int(attr->integer);
    case OX_ATTR_FLOAT: return ox_arg_real(attr->real);
    case OX_ATTR_STRING: return string_operand(attr->string, attr->count);
    case OX_ATTR_INTS:
    case OX_ATTR_FLOATS:
    case OX_ATTR_STRINGS: break;
    default: return ox_arg(0);
    }
    ox_operand *items = ox_arena_array(&d->g->scratch, ox_operand, attr->count);
    for (uint32_t i = 0; items && i < attr->count; i++)
        items[i] = attr->kind == OX_ATTR_INTS ? ox_arg_int(attr->integers[i])
                   : attr->kind == OX_ATTR_FLOATS
                       ? ox_arg_real(attr->reals[i])
                       : string_operand(attr->strings[i].data, attr->strings[i].size);
    ox_operand list = ox_arg_list(items, items ? attr->count : 0);
    list.dtype = attr->kind == OX_ATTR_INTS     ? OX_INT64
                 : attr->kind == OX_ATTR_FLOATS ? OX_FLOAT32
                                                : OX_STRING;
    return list;
}

const ox_content *ox_draft_known(const ox_draft *d, uint32_t input) {
    const ox_content *content = ox_value_at(d->g, d->inputs[input])->content;
    for (uint32_t i = 0; content && !content->is_real && i < content->count; i++)
        if (!ox_sym_is_const(content->items[i].sym))
            return NULL;
    return content;
}

static const char *input_name(const ox_draft *d, uint32_t input) {
    return ox_formal_at(d->schema->inputs, d->schema->input_count, input)->name;
}

const ox_content *ox_draft_require(const ox_draft *d, uint32_t input) {
    const ox_content *content = ox_draft_known(d, input);
    if (!content)
        OX_REFUSE(d, "'%s' is not a constant", input_name(d, input));
    return content;
}

int ox_draft_rank(const ox_draft *d, uint32_t input) {
    int rank = ox_draft_type(d, input)->rank;
    if (rank != OX_NO_RANK)
        return rank;
    OX_REFUSE(d, "the rank of '%s' is not known", input_name(d, input));
    return 0;
}

ox_dtype ox_draft_dtype(const ox_draft *d, uint32_t input) {
    ox_dtype dtype = ox_draft_type(d, input)->dtype;
    if (!dtype)
        OX_REFUSE(d, "the dtype of '%s' is not known", input_name(d, input));
    return dtype;
}

int64_t ox_draft_axis(const ox_draft *d, int64_t axis) {
    int rank = axis < 0 ? ox_draft_rank(d, 0) : 0;
    return axis < -rank ? 0 : axis + rank;
}

ox_id ox_draft_size(const ox_draft *d, ox_id value, int64_t axis) {
    const ox_type *type = ox_type_of(d->g, value);
    int64_t place = axis < 0 ? axis + type->rank : axis;
    if (place >= 0 && place < type->rank && ox_sym_is_const(type->dims[place]))
        return ox_sym_value(d->g, type->dims[place], true);
    return OX_WRITE(d, Gather, ox_arg(OX_APPLY(d, Shape, value)),
                    OX_INTS(place < 0 || type->rank < 0 ? axis : place));
}

ox_id ox_draft_number(const ox_draft *d, double number, ox_id like) {
    ox_dtype dtype = ox_type_of(d->g, like)->dtype;
    uint64_t bits;
    bool overflows = ox_dtype_is_float(dtype) && !ox_float_encode(dtype, number, &bits);
    ox_operand literal = ox_arg_real(overflows ? number * INFINITY : number);
    if (dtype)
        return ox_operand_value(d->g, &literal, dtype);
    return OX_COMBINE(d, CastLike, ox_operand_value(d->g, &literal, OX_FLOAT64), like);
}

ox_id ox_draft_reshape(const ox_draft *d, ox_id value, int rank, const ox_sym *dims) {
    if (d->g->opset >= 13) // this takes fewer nodes, but newer ones
        return ox_tensor_reshape_to(d->g, value, rank, dims);
    return OX_WRITE(d, Reshape, ox_arg(value), ox_arg_syms(dims, (size_t)rank),
                    ox_named("allowzero", ox_arg_int(1)));
}

ox_id ox_draft_reshape_like(const ox_draft *d, ox_id value, ox_id like) {
    const ox_type *type = ox_type_of(d->g, like);
    bool is_static = type->rank != OX_NO_RANK;
    for (int i = 0; i < type->rank; i++)
        is_static &= ox_sym_is_const(type->dims[i]);
    ox_operand shape =
        is_static ? ox_arg_syms(type->dims, (size_t)type->rank) : ox_arg(OX_APPLY(d, Shape, like));
    return OX_WRITE(d, Reshape, ox_arg(value), shape, ox_named("allowzero", ox_arg_int(1)));
}

ox_id ox_draft_spread(const ox_draft *d, ox_id values, const ox_sym *axes, uint32_t count, uint32_t runs,
                      ox_id filling) {
    int64_t rank = ox_draft_rank(d, 0);
    ox_sym places[2 * OX_MAX_RANK];
    for (int64_t i = 0; i < runs * rank; i++)
        places[i] = (int64_t)runs * count + i;
    for (uint32_t run = 0; run < runs; run++)
        for (uint32_t i = 0; i < count; i++)
            if (axes[i] >= -rank && axes[i] < rank)
                places[run * rank + ox_draft_axis(d, axes[i])] = (int64_t)run * count + i;
    ox_id all = OX_WRITE(d, Concat, ox_arg(values), ox_arg(filling), ox_named("axis", ox_arg_int(0)));
    return OX_WRITE(d, Gather, ox_arg(all), ox_arg_syms(places, (size_t)(runs * rank)));
}
