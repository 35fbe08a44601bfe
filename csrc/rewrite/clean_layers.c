// Batch norms, scales, shifts and pads go into the layer beside them. A large weight is scaled only while it
// is written. Floats of 16 bits are left alone, since a scaled weight may leave their range.
#include <math.h>

#include "rewrite/lazy.h"
#include "rewrite/rule.h"

enum { LARGEST_COPY = 16 << 10, MOST_CHANNELS = 1 << 16, FARTHEST = 6 };

// y = x * scale + shift, along one axis of x. Either may be NULL.
typedef struct {
    int axis;      // -1 for any, if each is one number
    int64_t count; // 1, or the size of that axis
    const double *scale, *shift;
} affine;

// Element i of a weight belongs to the channel i / run % channels + i / group_size * channels.
typedef struct {
    int64_t run, channels, group_size, row_size;
    bool is_double;
    double factors[];
} scaling;

static bool scale_rows(const void *parameters, ox_rows rows, ox_error *error) {
    const scaling *how = parameters;
    bool overflows = false;
    for (int64_t row = 0, size = how->row_size; row < (int64_t)rows.count; row++) {
        int64_t first = ((int64_t)rows.first + row) * size;
        const double *factors =
            how->factors + first / how->run % how->channels + first / how->group_size * how->channels;
        for (int64_t i = row * size, j = 0; j < size; i++, j++) {
            double old = how->is_double ? ((const double *)rows.in)[i] : ((const float *)rows.in)[i];
            double scaled = old * factors[how->run == 1 ? j : 0];
            if (how->is_double)
                ((double *)rows.out)[i] = scaled;
            else
                scaled = ((float *)rows.out)[i] = (float)scaled;
            overflows |= isinf(scaled) && !isinf(old);
        }
    }
    return !overflows ||
           ox_fail(error, OX_E_VALUE, "a weight overflows with the scale that was folded into it");
}

// The weight's channels lie along `axis`, and in `groups` runs along axis 0.
static ox_id scaled_weight(ox_match *m, ox_id weight, int axis, int64_t groups, const affine *change) {
    ox_graph *g = m->g;
    const ox_type *type = ox_type_of(g, weight);
    ox_data data = *ox_data_of(g, weight);
    int64_t count = ox_element_count(type);
    if (!change->scale)
        return weight;
    if (count < 1 || (data.size > LARGEST_COPY && !ox_is_read_once(m, weight)))
        return 0;
    int64_t channels = type->dims[axis];
    size_t size = sizeof(scaling) + (size_t)(channels * groups) * sizeof(double);
    scaling *how = ox_arena_alloc(&g->scratch, size);
    if (!how)
        return 0;
    *how = (scaling){1, channels, count / groups, 0, type->dtype == OX_FLOAT64};
    for (int i = axis + 1; i < type->rank; i++)
        how->run *= type->dims[i];
    how->row_size = how->run == 1 ? channels : how->run;
    for (int64_t i = 0; i < channels * groups; i++)
        how->factors[i] = change->scale[i % change->count];
    size_t row_size = ox_dtype_bytes(type->dtype, (uint64_t)how->row_size);
    data = ox_lazy_data(g, &data, &(ox_row_transform){scale_rows, row_size, row_size, how, size});
    ox_id scaled = g->error.status ? 0 : ox_computed_constant(m, weight, type, data);
    ox_source_release(data.source);
    return scaled;
}

// NULL unless it is a small constant of finite numbers.
static double *numbers_of(ox_graph *g, ox_id value) {
    int64_t count = ox_element_count(ox_type_of(g, value));
    const void *bytes = count > 0 && count <= MOST_CHANNELS && ox_value_at(g, value)->kind == OX_VALUE_DATA
                            ? ox_constant_bytes(g, value, &g->scratch)
                            : NULL;
    double *numbers = bytes ? ox_arena_array(&g->scratch, double, count) : NULL;
    for (int64_t i = 0; numbers && i < count; i++)
        if (!isfinite(numbers[i] = ox_element_number(ox_dtype_of(g, value), bytes, (size_t)i)))
            return NULL;
    return numbers;
}

// A vector of the dtype of `weight`. `bias` may be absent.
static ox_id changed_bias(ox_match *m, ox_id bias, ox_id weight, int64_t channels, const affine *change) {
    ox_graph *g = m->g;
    ox_dtype dtype = ox_dtype_of(g, weight);
    const ox_type *old_type = ox_type_of(g, bias);
    if (channels < 1 || (bias && (old_type->rank != 1 || old_type->dims[0] != channels)))
        return 0;
    const double *old = bias ? numbers_of(g, bias) : NULL;
    ox_data data = {.size = ox_dtype_bytes(dtype, (uint64_t)channels)};
    void *bytes = old || !bias ? ox_arena_alloc(&g->scratch, data.size) : NULL;
    if (!bytes)
        return 0;
    data.bytes = memset(bytes, 0, data.size);
    for (int64_t i = 0; i < channels; i++) {
        double number = old ? old[i] * (change->scale ? change->scale[i % change->count] : 1) : 0;
        uint64_t bits;
        if (!ox_float_encode(dtype, change->shift ? number + change->shift[i % change->count] : number,
                             &bits))
            return 0;
        ox_element_store(dtype, bytes, (size_t)i, bits);
    }
    const ox_type *type = ox_type_tensor(g, dtype, 1, &channels);
    return bias ? ox_computed_constant(m, bias, type, data) : ox_graph_constant(g, type, bytes, data.size);
}

// A layer's second input is its weight, and its third the bias.
static ox_id changed_layer(ox_match *m, ox_id value, int channel_axis, int weight_axis, int64_t groups,
                           const affine *change) {
    ox_graph *g = m->g;
    ox_node node = ox_maker(g, value);
    ox_id inputs[5] = {0};
    for (uint32_t i = 0; i < OX_COUNT(inputs); i++)
        inputs[i] = ox_input(g, &node, i);
    if (ox_value_at(g, inputs[1])->kind != OX_VALUE_DATA || ox_rank(g, inputs[1]) <= weight_axis ||
        ox_dtype_of(g, inputs[1]) != ox_dtype_of(g, value) ||
        (change->axis >= 0 && change->axis != channel_axis))
        return 0;
    int64_t channels = ox_type_of(g, inputs[1])->dims[weight_axis] * groups;
    bool has_bias = inputs[2] || change->shift;
    if ((change->count > 1 && change->count != channels) ||
        (has_bias && !(inputs[2] = changed_bias(m, inputs[2], inputs[1], channels, change))) ||
        !(inputs[1] = scaled_weight(m, inputs[1], weight_axis, groups, change)))
        return 0;
    if (node.schema->op == OX_OP_MatMul && has_bias)
        return OX_MAKE(Add, ox_arg(OX_MAKE(MatMul, ox_arg(inputs[0]), ox_arg(inputs[1]))), ox_arg(inputs[2]));
    uint32_t count = node.input_count > 3 ? node.input_count : 2U + has_bias;
    return ox_result(ox_append(g, &(ox_node_spec){node.schema, node.attrs, inputs, count, 1, true}), 0);
}

static bool normalizes_by_constants(const ox_node *norm) {
    return norm->output_count == 1 && !ox_node_int(norm, "training_mode", 0) &&
           ox_node_int(norm, "spatial", 1);
}

static ox_id changed(ox_match *m, ox_id value, const affine *change, int depth);

// The bias that follows a MatMul.
static ox_id changed_sum(ox_match *m, const ox_node *sum, const affine *change, int depth) {
    ox_graph *g = m->g;
    uint32_t side = ox_value_at(g, ox_input(g, sum, 0))->kind == OX_VALUE_DATA;
    ox_id product = ox_input(g, sum, side);
    ox_id bias = ox_input(g, sum, !side);
    const ox_type *type = ox_type_of(g, product);
    if (!ox_producer(g, product, OX_OP_MatMul) || type->rank < 1 ||
        (change->axis >= 0 && change->axis != type->rank - 1))
        return 0;
    bias = changed_bias(m, bias, product, type->dims[type->rank - 1], change);
    if (bias && change->scale)
        product = changed(m, product, &(affine){change->axis, change->count, change->scale, NULL}, depth + 1);
    return bias && product ? OX_MAKE(Add, ox_arg(ox_simplify(m, product)), ox_arg(bias)) : 0;
}

// The value after the change, computed by the layer that it comes from; else 0.
static ox_id changed(ox_match *m, ox_id value, const affine *change, int depth) {
    ox_graph *g = m->g;
    if (ox_value_at(g, value)->kind != OX_VALUE_NODE || !ox_is_read_once(m, value) || depth > FARTHEST)
        return 0;
    ox_node node = ox_maker(g, value);
    switch (node.schema->op) {
    case OX_OP_Conv: return changed_layer(m, value, 1, 0, 1, change);
    case OX_OP_ConvTranspose: return changed_layer(m, value, 1, 1, ox_node_int(&node, "group", 1), change);
    case OX_OP_BatchNormalization:
        return normalizes_by_constants(&node) ? changed_layer(m, value, 1, 0, 1, change) : 0;
    case OX_OP_Gemm:
        return ox_attrs_float(node.attrs, "beta", 1) == 1 && ox_rank(g, value) == 2
                   ? changed_layer(m, value, 1, !ox_node_int(&node, "transB", 0), 1, change)
                   : 0;
    case OX_OP_MatMul:
        return ox_rank(g, ox_input(g, &node, 1)) == 2
                   ? changed_layer(m, value, ox_rank(g, value) - 1, 1, 1, change)
                   : 0;
    case OX_OP_Add: return changed_sum(m, &node, change, depth);
    case OX_OP_Reshape:
    case OX_OP_Transpose: // as from the projection of a query to its scale
        return change->axis < 0 && !change->shift
                   ? ox_remake(m, value, 0, changed(m, ox_input(g, &node, 0), change, depth + 1), node.attrs)
                   : 0;
    default: return 0;
    }
}

// A factor far from 1 could overflow a weight, or wipe it out.
static bool is_moderate(double factor) {
    return factor == 0 || (fabs(factor) < 0x1p30 && fabs(factor) > 0x1p-30);
}

static ox_id folded(ox_graph *g, ox_match *m, ox_id x, const affine *change) {
    for (int64_t i = 0; change->scale && i < change->count; i++)
        if (!is_moderate(change->scale[i]))
            return 0;
    return g->error.status ? 0 : changed(m, x, change, 0);
}

static bool may_fold(const ox_graph *g, const ox_match *m, ox_id x) {
    ox_dtype dtype = ox_dtype_of(g, x);
    return (dtype == OX_FLOAT32 || dtype == OX_FLOAT64) && ox_rank(g, x) > 0 && ox_is_read_once(m, x) &&
           ox_rank(g, x) == ox_rank(g, m->root);
}

#define LAYER "Conv|ConvTranspose|Gemm|MatMul|BatchNormalization(_, #_, ...) | Add(MatMul(_, #_), #_)"

OX_REWRITE(batch_norm_into_layer, "BatchNormalization(x: (" LAYER "), #scale, #shift, #mean, #variance)") {
    ox_node norm = ox_maker(g, m->root);
    if (!may_fold(g, m, OX_GOT(x)) || !normalizes_by_constants(&norm) || ox_rank(g, m->root) < 2)
        return 0;
    int64_t count = ox_type_of(g, m->root)->dims[1];
    double *parts[4]; // as in the pattern
    for (uint32_t i = 0; i < 4; i++)
        if (ox_element_count(ox_type_of(g, ox_input(g, &norm, i + 1))) != count ||
            !(parts[i] = numbers_of(g, ox_input(g, &norm, i + 1))))
            return 0;
    for (int64_t i = 0; i < count; i++) {
        parts[0][i] /= sqrt(parts[3][i] + ox_node_attr(&norm, "epsilon")->real);
        parts[1][i] -= parts[2][i] * parts[0][i];
    }
    return folded(g, m, OX_GOT(x), &(affine){1, count, parts[0], parts[1]});
}

OX_REWRITE(arithmetic_into_layer, "Mul|Div|Add|Sub(x: (" LAYER " | Reshape|Transpose(...)), #c)") {
    ox_op op = ox_maker(g, m->root).schema->op;
    const ox_type *type = ox_type_of(g, OX_GOT(c));
    affine change = {-1, ox_element_count(type), NULL, NULL};
    bool scales = op == OX_OP_Mul || op == OX_OP_Div;
    if (!may_fold(g, m, OX_GOT(x)) || (!scales && ox_producer(g, OX_GOT(x), OX_OP_MatMul))) // a usual bias
        return 0;
    for (int i = 0; i < type->rank && change.count > 1; i++)
        change.axis = type->dims[i] == change.count ? i + ox_rank(g, m->root) - type->rank : change.axis;
    if (change.count > 1 && (change.axis < 0 || ox_type_of(g, OX_GOT(x))->dims[change.axis] != change.count))
        return 0;
    bool was_pinned = ox_value_at(g, OX_GOT(c))->is_pinned;
    double *numbers = numbers_of(g, OX_GOT(c));
    for (int64_t i = 0; numbers && i < change.count; i++)
        numbers[i] = op == OX_OP_Div ? 1 / numbers[i] : op == OX_OP_Sub ? -numbers[i] : numbers[i];
    *(scales ? &change.scale : &change.shift) = numbers;
    // Times -1, a sum of 0 is -0.0; a sum of negated terms is not.
    bool may_sign_zeros = false;
    for (int64_t i = 0; numbers && scales && i < change.count; i++)
        may_sign_zeros |= !(numbers[i] > 0);
    ox_id result =
        numbers && !(may_sign_zeros && ox_shows_sign_of_zero(m)) ? folded(g, m, OX_GOT(x), &change) : 0;
    ox_value_at(g, OX_GOT(c))->is_pinned = was_pinned || result;
    return result;
}

// Not the last half of a written-out GELU, which runtimes look for.
OX_REWRITE(scale_before_layer, "Conv|Gemm|MatMul(scaled: Mul|Div(x, #c), #w, ...)") {
    ox_id x = OX_GOT(x);
    if (!may_fold(g, m, OX_GOT(scaled)) || !ox_have_one_type(g, x, OX_GOT(scaled)) ||
        ox_rank(g, OX_GOT(w)) < 2 || ox_element_count(ox_type_of(g, OX_GOT(c))) != 1 ||
        (OX_TARGET(fusions_need_exact_forms) && ox_producer(g, x, OX_OP_Mul)))
        return 0;
    double scale = ox_number(g, OX_GOT(c));
    scale = ox_producer(g, OX_GOT(scaled), OX_OP_Div) ? 1 / scale : scale;
    ox_node node = ox_maker(g, m->root);
    ox_id weight = is_moderate(scale) && scale != 0
                       ? scaled_weight(m, OX_GOT(w), 0, 1, &(affine){-1, 1, &scale, NULL})
                       : 0;
    ox_id inputs[] = {x, weight, ox_input(g, &node, 2)};
    return weight ? ox_result(ox_append(g, &(ox_node_spec){node.schema, node.attrs, inputs, node.input_count,
                                                           1, true}),
                              0)
                  : 0;
}

OX_REWRITE(bias_into_gemm, "Add(product: MatMul(x, w), #bias)") {
    const ox_type *bias = ox_type_of(g, OX_GOT(bias));
    const ox_type *weight = ox_type_of(g, OX_GOT(w));
    if (!may_fold(g, m, OX_GOT(product)) || ox_rank(g, OX_GOT(x)) != 2 || weight->rank != 2 ||
        bias->rank != 1 || bias->dims[0] != weight->dims[1])
        return 0;
    return OX_EMIT(g, Gemm, ox_arg(OX_GOT(x)), ox_arg(OX_GOT(w)), ox_arg(OX_GOT(bias)));
}

// The number that a Pad fills in; NAN if it has another mode.
static double padding_value(ox_graph *g, const ox_node *pad) {
    if (strcmp(ox_attrs_string(pad->attrs, "mode", "constant"), "constant") != 0)
        return NAN;
    return ox_input(g, pad, 2) ? ox_number(g, ox_input(g, pad, 2)) : ox_attrs_float(pad->attrs, "value", 0);
}

// Adds a Pad's amounts to those of a window, which has them for the axes from 2 on.
static bool add_pads(ox_graph *g, const ox_node *pad, int rank, ox_sym *pads) {
    ox_integers amounts = ox_integers_at(g, pad, 1);
    ox_integers axes = ox_integers_at(g, pad, 3);
    if (!ox_are_numbers(amounts) || !ox_are_numbers(axes))
        return false;
    for (int i = 0, count = amounts.count / 2; i < amounts.count; i++) {
        int64_t axis = axes.count ? (axes.items[i % count] + rank) % rank : i % count;
        if (amounts.items[i] < 0 || amounts.items[i] > INT32_MAX || (axis < 2 && amounts.items[i]))
            return false;
        if (axis >= 2)
            pads[(int64_t)(i / count) * (rank - 2) + axis - 2] += amounts.items[i];
    }
    return true;
}

OX_REWRITE(pad_into_window, "Conv|AveragePool|MaxPool(padded: Pad(x, ...), ...)") {
    ox_node node = ox_maker(g, m->root);
    ox_node pad = ox_maker(g, OX_GOT(padded));
    ox_op op = node.schema->op;
    int rank = ox_rank(g, OX_GOT(x));
    const char *mode = ox_attrs_string(node.attrs, "auto_pad", "NOTSET");
    const ox_attr *own = ox_attrs_find(node.attrs, "pads");
    const ox_attr *kernel = ox_attrs_find(node.attrs, "kernel_shape");
    ox_sym pads[2 * OX_MAX_RANK] = {0};
    if (rank < 3 || mode[0] == 'S' || node.output_count > 1 || ox_node_int(&node, "ceil_mode", 0) ||
        padding_value(g, &pad) != (op == OX_OP_MaxPool ? -INFINITY : 0) || !add_pads(g, &pad, rank, pads))
        return 0;
    for (int i = 0; i < 2 * (rank - 2); i++) {
        int64_t amount = own && mode[0] == 'N' ? own->integers[i] : 0;
        pads[i] += amount;
        if ((op == OX_OP_AveragePool && amount && !ox_node_int(&node, "count_include_pad", 0)) ||
            (OX_TARGET(pool_pads_below_kernel) && op != OX_OP_Conv &&
             pads[i] >= kernel->integers[i % (rank - 2)]))
            return 0;
    }
    const ox_attr *dilations = ox_attrs_find(node.attrs, "dilations");
    if (op != OX_OP_Conv && dilations &&
        !ox_is_default(node.schema, dilations)) // a window may miss the input
        return 0;
    const ox_attr *attrs = ox_attrs_with(g, node.attrs, "pads", ox_arg_syms(pads, 2 * (size_t)(rank - 2)));
    attrs = ox_attrs_with(g, attrs, "auto_pad", ox_arg(0));
    if (op == OX_OP_AveragePool)
        attrs = ox_attrs_with(g, attrs, "count_include_pad", ox_arg_int(1));
    return ox_remake(m, m->root, 0, OX_GOT(x), attrs);
}

// They come last, when it is known who else reads a layer, and a fusion has had the first choice of scales.
OX_FAMILY(ox_clean_layers, .stages = OX_FINISHING,
          OX_RULES(&batch_norm_into_layer, &arithmetic_into_layer, &scale_before_layer, &bias_into_gemm,
                   &pad_into_window));
