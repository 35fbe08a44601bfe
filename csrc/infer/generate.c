// Ops that make a tensor out of attributes or a few numbers.
#include <math.h>

#include "infer/content.h"
#include "infer/rule.h"

static void give_list(ox_rule *r, const ox_attr *attr) {
    bool is_list = attr->kind >= OX_ATTR_FLOATS;
    ox_attr_kind kind = is_list ? attr->kind - OX_ATTR_FLOATS + OX_ATTR_FLOAT : attr->kind;
    ox_set_dtype(r, 0, kind == OX_ATTR_FLOAT ? OX_FLOAT32 : kind == OX_ATTR_INT ? OX_INT64 : OX_STRING);
    ox_give(r, 0, is_list, &(ox_sym){attr->count});
    ox_elements elements;
    if (!ox_track(r, 0, &elements))
        return;
    for (uint32_t i = 0; i < elements.count; i++) {
        if (elements.is_real)
            elements.reals[i] = is_list ? attr->reals[i] : attr->real;
        else
            elements.syms[i] = ox_sym_of(is_list ? attr->integers[i] : attr->integer);
    }
    ox_give_elements(r, 0, &elements);
}

OX_RULE(ox_rule_constant, Constant) {
    if (ox_attrs_count(r->attrs) != 1) {
        ox_refuse_as(r, OX_E_ARGUMENT, "takes exactly one attribute that holds its value");
    } else if (r->attrs->kind == OX_ATTR_TENSOR) {
        const ox_value *value = ox_value_at(r->g, r->attrs->id);
        ox_set_dtype(r, 0, value->type->dtype);
        r->call->outputs[0] = (ox_fact){value->type, value->content};
    } else if (r->attrs->kind != OX_ATTR_SPARSE_TENSOR) {
        give_list(r, r->attrs);
    }
}

OX_RULE(ox_rule_constant_of_shape, ConstantOfShape) {
    const ox_attr *attr = ox_attrs_find(r->attrs, "value");
    const ox_value *value = attr ? ox_value_at(r->g, attr->id) : NULL;
    if (value && (value->type->rank != 1 || value->type->dims[0] != 1))
        ox_refuse(r, "'value' must have the shape [1]");
    ox_set_dtype(r, 0, value ? value->type->dtype : OX_FLOAT32);
    ox_shape shape;
    ox_in_dims(r, 0, 1);
    ox_shape_from_list(r, &shape, ox_list_of(r, NULL, 0));
    ox_give_shape(r, 0, &shape);
    ox_elements elements;
    if ((value && !value->content) || !ox_track(r, 0, &elements))
        return;
    for (uint32_t i = 0; i < elements.count; i++)
        elements.syms[i] = value ? value->content->items[0].sym : 0;
    ox_give_elements(r, 0, &elements);
}

static ox_sym real_range_size(ox_rule *r) {
    double numbers[] = {0, 0, 1};
    for (uint32_t i = 0; i < 3 && ox_has(r, i); i++) {
        const ox_content *content = ox_in_content(r, i);
        if (!content || content->count != 1)
            return OX_UNKNOWN;
        numbers[i] = content->items[0].real;
    }
    if (numbers[2] == 0) {
        ox_refuse_as(r, OX_E_VALUE, "'delta' cannot be 0");
        return 0;
    }
    double size = fmax(ceil((numbers[1] - numbers[0]) / numbers[2]), 0);
    if (!(size < 0x1p53))
        return OX_UNKNOWN;
    // onnx subtracts in the inputs' own precision.
    if (ox_out_dtype(r, 0) != OX_FLOAT64 &&
        size != fmax(ceil((float)(numbers[1] - numbers[0]) / numbers[2]), 0))
        r->call->node_flags |= OX_NODE_MISINFERRED;
    return (ox_sym)size;
}

OX_RULE(ox_rule_range, Range, MsRange) {
    // Exporters pass lists of one, which onnx refuses only where all three are stored in the model.
    bool are_stored = r->op == OX_OP_Range;
    for (uint32_t i = 0; i < 3; i++)
        are_stored &= ox_value_at(r->g, ox_input_id(r, i))->kind == OX_VALUE_DATA;
    for (uint32_t i = 0; i < 3 && are_stored; i++)
        ox_in_dims(r, i, 0);
    ox_sym start = ox_in_scalar(r, 0);
    ox_sym span = ox_minus(r, ox_in_scalar(r, 1), start);
    ox_sym delta = ox_has(r, 2) ? ox_in_scalar(r, 2) : 1;
    ox_sym size = OX_UNKNOWN;
    if (delta == 0)
        ox_refuse_as(r, OX_E_VALUE, "'delta' cannot be 0");
    else if (ox_dtype_is_float(ox_out_dtype(r, 0)))
        size = real_range_size(r);
    else if (ox_sym_lower(r->syms, delta) >= 0)
        size = ox_most(r, ox_ceil_over(r, span, delta), 0);
    else if (ox_sym_upper(r->syms, delta) <= 0)
        size = ox_most(r, ox_ceil_over(r, ox_minus(r, 0, span), ox_minus(r, 0, delta)), 0);
    ox_give(r, 0, 1, &size);
    ox_elements elements;
    if (!ox_track(r, 0, &elements) || elements.is_real)
        return;
    for (uint32_t i = 0; i < elements.count; i++)
        elements.syms[i] = ox_sym_add(r->syms, start, ox_sym_mul(r->syms, i, delta));
    ox_give_elements(r, 0, &elements);
}

OX_RULE(ox_rule_random, RandomNormal, RandomUniform) {
    ox_shape shape;
    ox_set_dtype_from(r, "dtype", OX_FLOAT32);
    ox_shape_from_list(r, &shape, ox_list_of(r, "shape", OX_NO_INPUT));
    ox_give_shape(r, 0, &shape);
}

OX_RULE(ox_rule_like, Bernoulli, EyeLike, RandomNormalLike, RandomUniformLike) {
    if (r->op == OX_OP_EyeLike)
        ox_in_dims(r, 0, 2);
    ox_set_dtype_from(r, "dtype", ox_in(r, 0)->dtype);
    ox_rule_same_shape(r);
}

OX_RULE(ox_rule_multinomial, Multinomial) {
    ox_set_dtype_from(r, "dtype", OX_INT32);
    ox_give(r, 0, OX_DIMS(ox_in_dims(r, 0, 2)[0], ox_int_from(r, "sample_size", 1, 0)));
}
