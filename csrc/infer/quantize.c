// Quantization and bit packing.
#include <inttypes.h>

#include "infer/rule.h"

// The scale and the zero point hold one number for the tensor, for each slice along 'axis', or for each
// block.
static void check_parameters(ox_rule *r) {
    const ox_type *x = ox_in(r, 0);
    int64_t block = ox_int_from(r, "block_size", 0, 0);
    for (uint32_t i = 1; i <= 2 && x->rank != OX_NO_RANK; i++) {
        if (!ox_differ(r->g, ox_type_size(r->g, ox_in(r, i)), 1))
            continue;
        int axis = ox_axis(r, ox_int(r, "axis", 1), x->rank);
        ox_shape shape;
        ox_shape_of(&shape, x);
        if (block)
            shape.dims[axis] = ox_ceil_over(r, ox_dim(x, axis), block);
        if (!ox_failed(r))
            ox_expect(r, i, block ? shape.rank : 1, block ? shape.dims : &shape.dims[axis]);
    }
}

OX_RULE(ox_rule_quantize_linear, QuantizeLinear) {
    int64_t named = ox_int(r, "output_dtype", OX_UNDEFINED);
    ox_dtype zero_point = ox_in(r, 2)->dtype;
    if (named && zero_point && named != zero_point)
        ox_refuse_as(r, OX_E_DTYPE, "'output_dtype' must be the type of the zero point");
    ox_set_dtype(r, 0, named ? named : ox_has(r, 2) ? zero_point : OX_UINT8);
    check_parameters(r);
    ox_rule_same_shape(r);
}

OX_RULE(ox_rule_dequantize_linear, DequantizeLinear) {
    int64_t named = ox_int(r, "output_dtype", OX_UNDEFINED);
    ox_set_dtype(r, 0, named ? named : ox_in(r, 1)->dtype);
    check_parameters(r);
    ox_rule_same_shape(r);
}

OX_RULE(ox_rule_dynamic_quantize_linear, DynamicQuantizeLinear) {
    ox_rule_same_shape(r);
    ox_give(r, 1, 0, NULL);
    ox_give(r, 2, 0, NULL);
}

OX_RULE(ox_rule_dequantize_packed, DequantizePacked) {
    static const struct {
        const char *name;
        int16_t elements, bytes; // of a block
    } formats[] = {
        {"q4_0", 32, 18},     {"q4_1", 32, 20},    {"q5_0", 32, 22},     {"q5_1", 32, 24},
        {"q8_0", 32, 34},     {"q8_1", 32, 36},    {"q2_k", 256, 84},    {"q3_k", 256, 110},
        {"q4_k", 256, 144},   {"q5_k", 256, 176},  {"q6_k", 256, 210},   {"q8_k", 256, 292},
        {"iq2_xxs", 256, 66}, {"iq2_xs", 256, 74}, {"iq3_xxs", 256, 98}, {"iq1_s", 256, 50},
        {"iq4_nl", 32, 18},   {"iq3_s", 256, 110}, {"iq2_s", 256, 82},   {"iq4_xs", 256, 136},
        {"iq1_m", 256, 56},   {"tq1_0", 256, 54},  {"tq2_0", 256, 66},   {"mxfp4", 32, 17},
        {"nvfp4", 64, 36},    {"q1_0", 128, 18},   {"q2_0", 64, 18},
    };
    const char *format = ox_attrs_string(r->attrs, "format", "");
    const char *name = strncmp(format, "gguf:", 5) == 0 ? format + 5 : "";
    uint32_t i = 0;
    while (i < OX_COUNT(formats) && strcmp(formats[i].name, name) != 0)
        i++;
    ox_shape shape;
    ox_shape_from_list(r, &shape, ox_list_of(r, "shape", OX_NO_INPUT));
    if (i == OX_COUNT(formats) || shape.rank < 1) {
        ox_refuse_as(r, OX_E_VALUE,
                     "takes a known 'format', such as \"gguf:q4_0\", and a 'shape' of rank 1 or more");
        return;
    }
    ox_set_dtype_from(r, "output_dtype", OX_FLOAT32);
    ox_give_shape(r, 0, &shape);
    ox_sym *last = &shape.dims[shape.rank - 1];
    *last = ox_times(r, ox_divide(r, *last, formats[i].elements, "the last size"), formats[i].bytes);
    ox_expect(r, 0, OX_DIMS(ox_sym_product(r->syms, shape.dims, (size_t)shape.rank)));
}

// The words that `count` codes take.
static ox_sym packed_size(ox_rule *r, ox_sym count, ox_dtype word) {
    bool has_bits = ox_attrs_find(r->attrs, "bits");
    if (has_bits == !!ox_attrs_find(r->attrs, "radix") || has_bits == !!ox_attrs_find(r->attrs, "group_size"))
        ox_refuse_as(r, OX_E_ARGUMENT, "takes either 'bits', or 'radix' and 'group_size'");
    int64_t bits = ox_int_from(r, "bits", 1, 1);
    int64_t radix = ox_int_from(r, "radix", bits <= 8 ? 1 << bits : INT64_MAX, 2);
    int64_t group = ox_int_from(r, "group_size", 1, 1);
    ox_sym codes = radix <= 256 ? 1 : OX_UNKNOWN;
    for (int64_t i = 0; i < group && codes != OX_UNKNOWN; i++)
        codes = ox_sym_mul(r->syms, codes, radix);
    if (codes == OX_UNKNOWN) {
        ox_refuse_as(r, OX_E_VALUE, "a code must fit in 8 bits, and a group in 63");
        return OX_UNKNOWN;
    }
    ox_sym total = ox_times(r, ox_ceil_over(r, count, group), 64 - ox_leading_zeros((uint64_t)codes - 1));
    return word ? ox_ceil_over(r, total, ox_dtypes[word].bits) : OX_UNKNOWN;
}

// The size that packing changes, within a copy of the input's shape; `spare` if that has no rank.
static ox_sym *packed_dim(ox_rule *r, ox_shape *shape, ox_sym *spare) {
    ox_shape_of(shape, ox_in(r, 0));
    return ox_in_rank(r, 0, 1, OX_MAX_RANK) ? &shape->dims[ox_axis(r, ox_int(r, "axis", -1), shape->rank)]
                                            : spare;
}

OX_RULE(ox_rule_pack, Pack) {
    ox_set_dtype_from(r, "output_type", OX_UINT8);
    ox_shape shape;
    ox_sym *dim = packed_dim(r, &shape, &(ox_sym){OX_UNKNOWN});
    *dim = packed_size(r, *dim, ox_out_dtype(r, 0));
    ox_give_shape(r, 0, &shape);
}

OX_RULE(ox_rule_unpack, Unpack) {
    ox_in_dims(r, 1, 0);
    ox_shape shape;
    ox_sym *dim = packed_dim(r, &shape, &(ox_sym){OX_UNKNOWN});
    ox_sym count = ox_in_scalar(r, 1);
    ox_agree(r, *dim, packed_size(r, count, ox_in(r, 0)->dtype),
             "the words given and those that 'count' takes");
    *dim = count;
    ox_give_shape(r, 0, &shape);
}
