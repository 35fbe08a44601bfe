// Written-out norms become the standard op. The bare normalization is fused first, with a scale of ones, and
// then takes in the casts, the scale and the bias as they follow.
#include <math.h>

#include "rewrite/rule.h"

// The first of the axes that the node reduces and keeps, counted from the back; 0 unless they are the last.
static int64_t first_reduced_axis(ox_graph *g, ox_id reduction) {
    ox_node node = ox_maker(g, reduction);
    ox_integers axes = ox_integers_at(g, &node, 1);
    int rank = ox_rank(g, ox_input(g, &node, 0));
    if (!ox_are_numbers(axes) || axes.count > rank || !ox_node_int(&node, "keepdims", 1))
        return 0;
    for (int i = 0; i < axes.count; i++) // they are distinct
        if ((axes.items[i] + rank) % rank < rank - axes.count)
            return 0;
    return -axes.count;
}

// The type of a scale for the axes from `axis` on; NULL unless their sizes are fixed and small.
static const ox_type *scale_type(ox_graph *g, ox_id x, int64_t axis) {
    const ox_type *type = ox_type_of(g, x);
    type = ox_type_tensor(g, type->dtype, (int)-axis, type->dims + type->rank + axis);
    int64_t count = type ? ox_element_count(type) : 0;
    return count > 0 && ox_dtype_bytes(type->dtype, (uint64_t)count) <= OX_LARGEST_READ ? type : NULL;
}

static ox_id unscaled_norm(ox_graph *g, ox_op op, ox_id x, int64_t axis, double epsilon) {
    const ox_type *type = scale_type(g, x, axis);
    size_t count = type ? (size_t)ox_element_count(type) : 0;
    size_t size = type ? ox_dtype_bytes(type->dtype, count) : 0;
    void *ones = size ? ox_arena_alloc(&g->scratch, size) : NULL;
    uint64_t bits;
    if (!ones || !ox_float_encode(type->dtype, 1, &bits))
        return 0;
    memset(ones, 0, size);
    for (size_t i = 0; i < count; i++)
        ox_element_store(type->dtype, ones, i, bits);
    return ox_emit(g, op,
                   OX_OPERANDS(ox_arg(x), ox_arg(ox_graph_constant(g, type, ones, size)),
                               ox_named("axis", ox_arg_int(axis)),
                               ox_named("epsilon", ox_arg_real(epsilon))));
}

// What the value is the deviation of from its mean over those axes; else 0.
static ox_id uncentred(ox_graph *g, ox_id value, int64_t axis) {
    const ox_node *difference = ox_producer(g, value, OX_OP_Sub);
    ox_id x = difference ? ox_input(g, difference, 0) : 0;
    ox_id mean = difference ? ox_input(g, difference, 1) : 0;
    const ox_node *reduction = ox_producer(g, mean, OX_OP_ReduceMean);
    return reduction && ox_input(g, reduction, 0) == x && first_reduced_axis(g, mean) == axis ? x : 0;
}

#define SQUARE "(Pow(x, 2) | Mul(x, x))"
#define MEAN_SQUARE "(mean: ReduceMean(" SQUARE ", ...) | Div(mean: ReduceSum(" SQUARE ", ...), #count))"
#define PADDED "Add(" MEAN_SQUARE ", #epsilon)"
#define NUMERATOR "(x | Mul(x, w))"

OX_REWRITE(written_norm, "(Div(" NUMERATOR ", Sqrt(" PADDED ")) | Mul(" NUMERATOR ", (Pow(" PADDED
                         ", -0.5) | Reciprocal(Sqrt(" PADDED ")))))") {
    ox_id x = OX_GOT(x);
    ox_dtype dtype = ox_dtype_of(g, x);
    int64_t axis = first_reduced_axis(g, OX_GOT(mean));
    // An attribute holds epsilon as a float32, which would show in a double.
    if (!axis || (dtype != OX_FLOAT32 && dtype != OX_FLOAT16) || !ox_have_one_type(g, x, m->root) ||
        ox_element_count(ox_type_of(g, OX_GOT(epsilon))) != 1 || !scale_type(g, x, axis))
        return 0;
    double epsilon = ox_number(g, OX_GOT(epsilon));
    if (!(epsilon >= 0) ||
        (OX_GOT(count) && ox_number(g, OX_GOT(count)) != (double)ox_element_count(scale_type(g, x, axis))))
        return 0;
    ox_id whole = uncentred(g, x, axis);
    ox_id norm = whole ? unscaled_norm(g, OX_OP_LayerNormalization, whole, axis, epsilon)
                       : unscaled_norm(g, OX_OP_RMSNormalization, x, axis, epsilon);
    return norm && OX_GOT(w) ? OX_EMIT(g, Mul, ox_arg(norm), ox_arg(OX_GOT(w))) : norm;
}

static int64_t norm_axis(const ox_graph *g, const ox_node *norm) {
    int64_t axis = ox_node_int(norm, "axis", -1);
    return axis < 0 ? axis : axis - ox_rank(g, ox_input(g, norm, 0));
}

static bool may_take_more(const ox_match *m, ox_id value) {
    ox_node norm = ox_maker(m->g, value);
    return norm.output_count == 1 && ox_is_read_once(m, value) && ox_rank(m->g, value) > 0 &&
           ox_node_int(&norm, "stash_type", OX_FLOAT32) == OX_FLOAT32;
}

// The norm with the value as its scale or bias, if that spans just the normalized axes.
static ox_id with_operand(ox_match *m, ox_id value, uint32_t position, ox_id operand) {
    ox_graph *g = m->g;
    ox_node norm = ox_maker(g, value);
    const ox_type *wanted = scale_type(g, value, norm_axis(g, &norm));
    const ox_type *given = ox_type_of(g, operand);
    if (!wanted || !ox_have_one_type(g, value, m->root) || given->rank < wanted->rank ||
        ox_element_count(given) != ox_element_count(wanted) ||
        memcmp(given->dims + given->rank - wanted->rank, wanted->dims,
               (size_t)wanted->rank * sizeof(ox_sym)) != 0)
        return 0;
    if (given != wanted)
        operand = ox_is_constant(g, operand)
                      ? OX_MAKE(Reshape, ox_arg(operand), ox_arg_syms(wanted->dims, (size_t)wanted->rank))
                      : 0;
    return ox_remake(m, value, position, operand, norm.attrs);
}

#define NORM "norm: LayerNormalization|RMSNormalization"

// A weight that happens to be all ones may be given other values later, and so it stays.
static bool are_literal_ones(ox_graph *g, ox_id scale) {
    const ox_value *value = ox_value_at(g, scale);
    return value->kind == OX_VALUE_DATA && (!value->name || ox_data_of(g, scale)->is_literal) &&
           ox_number(g, scale) == 1;
}

OX_REWRITE(scale_into_norm, "Mul(" NORM "(_, #ones), scale)") {
    return may_take_more(m, OX_GOT(norm)) && are_literal_ones(g, OX_GOT(ones))
               ? with_operand(m, OX_GOT(norm), 1, OX_GOT(scale))
               : 0;
}

OX_REWRITE(bias_into_norm, "Add(norm: LayerNormalization(_, _), #bias)") {
    return may_take_more(m, OX_GOT(norm)) ? with_operand(m, OX_GOT(norm), 2, OX_GOT(bias)) : 0;
}

// The op itself computes in float32.
OX_REWRITE(casts_into_norm, "Cast(" NORM "(Cast(x), #ones))") {
    ox_node norm = ox_maker(g, OX_GOT(norm));
    if (ox_dtype_of(g, OX_GOT(x)) != OX_FLOAT16 || ox_dtype_of(g, m->root) != OX_FLOAT16 ||
        ox_dtype_of(g, OX_GOT(norm)) != OX_FLOAT32 || !may_take_more(m, OX_GOT(norm)) ||
        !are_literal_ones(g, OX_GOT(ones)))
        return 0;
    return unscaled_norm(g, norm.schema->op, OX_GOT(x), norm_axis(g, &norm),
                         ox_node_attr(&norm, "epsilon")->real);
}

OX_FAMILY(ox_fuse_norms, .stages = OX_FUSING,
          OX_RULES(&written_norm, &scale_into_norm, &bias_into_norm, &casts_into_norm));
