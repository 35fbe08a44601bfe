// Decides which nodes can compute in a narrower float. Most activations are taken to fit. What may not is
//   - a constant that is too large or too small, such as a mask's -3e38, and what is computed from it, up to
//     an op such as Softmax that brings it back;
//   - a square, exponential or sum that is about to be divided, rooted, compared or returned;
//   - a residual stream, from the first layer on whose weights are quantized, or so large that it may
//   overflow;
//   - a probability on its way to a logarithm;
//   - a spectrum, or the integer sum of a quantized layer;
//   - a float that holds a size, a position or an angle, or that becomes an index.
// Four passes find these: forward, backward, forward and backward. Each goes through bodies as they are run.
#include <math.h>

#include "rewrite/lazy.h"
#include "rewrite/precision.h"
#include "rewrite/slots.h"

enum {
    // The first pass: where it comes from.
    IS_ACTIVATION = 1 << 0, // not only from constants and integers
    IS_AFTER_LAYER = 1 << 1,
    // The second: where it goes.
    SHRINKS_SQUARES = 1 << 2,
    SHRINKS_SUMS = 1 << 3,
    IS_ANGLE = 1 << 4,
    IS_EXACT = 1 << 5,
    IS_SCORE = 1 << 6,   // of a Softmax or an attention
    IS_KEPT = 1 << 7,    // a node that stays reads it
    IS_LOGGED = 1 << 13, // so it must not underflow
    IS_NORMED = 1 << 14, // after sums and scales only, as a residual stream is
    // The third: what it may hold.
    IS_POSITION = 1 << 8,
    IS_PARTIAL = 1 << 9,   // within a norm, or a phase that is added up
    IS_EXTREME = 1 << 10,  // by its `size`
    IS_UNSCALED = 1 << 11, // an integer sum, as of a quantized layer, on its way through its scales
    IS_SPECTRUM = 1 << 12, // which spans many powers of ten, up to its logarithm
    IS_LARGE = 1 << 15,    // by what is `typical`

    ORIGINS = IS_ACTIVATION | IS_AFTER_LAYER,
    SHRINKS = SHRINKS_SQUARES | SHRINKS_SUMS,
    USES = SHRINKS | IS_ANGLE | IS_EXACT | IS_SCORE | IS_KEPT | IS_LOGGED | IS_NORMED,
    WIDE = IS_POSITION | IS_PARTIAL | IS_EXTREME | IS_UNSCALED | IS_SPECTRUM | IS_LARGE,
};

enum {
    LARGEST_READ = 256 << 10, // bytes of a weight that is looked at before it is written
    HEADROOM = 4,             // for an activation that is scaled
    OUTLIERS = 4096,          // a trained model's largest activations are up to this many times the typical
    WILD_OUTLIERS = 32768,    // ... or this many, in a model that is known to let some layers' results grow
};

typedef struct ox_value_plan value_plan;

typedef struct {
    ox_graph *g; // the source
    ox_error *error;
    ox_precision precision;
    ox_precision_plan plan;
    double largest, least; // normal numbers of the new dtype
    float outliers;
    bool has_large;
} planner;

// ---- Kinds of op

static bool only_moves(ox_op op) {
    switch (op) {
    case OX_OP_Cast:
    case OX_OP_CastLike:
    case OX_OP_CenterCropPad:
    case OX_OP_Compress:
    case OX_OP_Concat:
    case OX_OP_Constant:
    case OX_OP_ConstantOfShape:
    case OX_OP_DepthToSpace:
    case OX_OP_Expand:
    case OX_OP_Flatten:
    case OX_OP_Gather:
    case OX_OP_GatherElements:
    case OX_OP_GatherND:
    case OX_OP_Identity:
    case OX_OP_Pad:
    case OX_OP_Reshape:
    case OX_OP_ReverseSequence:
    case OX_OP_Scatter:
    case OX_OP_ScatterElements:
    case OX_OP_ScatterND:
    case OX_OP_Slice:
    case OX_OP_SpaceToDepth:
    case OX_OP_Split:
    case OX_OP_Squeeze:
    case OX_OP_TensorScatter:
    case OX_OP_Tile:
    case OX_OP_Transpose:
    case OX_OP_Trilu:
    case OX_OP_Unsqueeze:
    case OX_OP_Where: return true;
    default: return false;
    }
}

static bool is_attention(ox_op op) {
    return op == OX_OP_Attention || op == OX_OP_MsAttention || op == OX_OP_MsMultiHeadAttention ||
           op == OX_OP_MsGroupQueryAttention;
}

static bool is_norm(ox_op op) {
    return op == OX_OP_LayerNormalization || op == OX_OP_RMSNormalization ||
           op == OX_OP_SimplifiedLayerNormalization;
}

// Whether it goes by the order of its numbers, which infinities do not have.
static bool ranks(ox_op op) {
    return op == OX_OP_ArgMax || op == OX_OP_ArgMin || op == OX_OP_TopK || op == OX_OP_Softmax ||
           op == OX_OP_LogSoftmax || op == OX_OP_Less || op == OX_OP_LessOrEqual || op == OX_OP_Greater ||
           op == OX_OP_GreaterOrEqual;
}

// Whether its result is of a usual size, whatever it is given.
static bool is_bounded(ox_op op) {
    switch (op) {
    case OX_OP_Atan:
    case OX_OP_BatchNormalization:
    case OX_OP_Cos:
    case OX_OP_Erf:
    case OX_OP_Exp:
    case OX_OP_GRU:
    case OX_OP_GroupNormalization:
    case OX_OP_HardSigmoid:
    case OX_OP_Hardmax:
    case OX_OP_InstanceNormalization:
    case OX_OP_LSTM:
    case OX_OP_LayerNormalization:
    case OX_OP_Log:
    case OX_OP_LpNormalization:
    case OX_OP_MeanVarianceNormalization:
    case OX_OP_RMSNormalization:
    case OX_OP_Sigmoid:
    case OX_OP_Sign:
    case OX_OP_SimplifiedLayerNormalization:
    case OX_OP_Sin:
    case OX_OP_Softmax:
    case OX_OP_Softsign:
    case OX_OP_Tanh: return true;
    default: return is_attention(op);
    }
}

// Their floats are coordinates or scales, their sums grow with a length, or their draws depend on the dtype.
static bool demands_own_dtype(ox_op op) {
    switch (op) {
    case OX_OP_AffineGrid:
    case OX_OP_Bernoulli:
    case OX_OP_BitCast:
    case OX_OP_BlackmanWindow:
    case OX_OP_DFT:
    case OX_OP_DeformConv:
    case OX_OP_DequantizeLinear:
    case OX_OP_Det:
    case OX_OP_EyeLike:
    case OX_OP_GridSample:
    case OX_OP_HammingWindow:
    case OX_OP_HannWindow:
    case OX_OP_MaxRoiPool:
    case OX_OP_MelWeightMatrix:
    case OX_OP_Multinomial:
    case OX_OP_OneHot:
    case OX_OP_QuantizeLinear:
    case OX_OP_RandomNormal:
    case OX_OP_RandomNormalLike:
    case OX_OP_RandomUniform:
    case OX_OP_RandomUniformLike:
    case OX_OP_Range:
    case OX_OP_RoiAlign:
    case OX_OP_STFT:
    case OX_OP_Unique: return true;
    default: return false;
    }
}

static bool adds_up(ox_op op) {
    return op == OX_OP_ReduceSum || op == OX_OP_ReduceL1 || op == OX_OP_ReduceProd || op == OX_OP_CumSum;
}

static bool adds_or_bounds(ox_op op) {
    return op == OX_OP_Add || op == OX_OP_Sub || op == OX_OP_Sum || op == OX_OP_Max || op == OX_OP_Min ||
           op == OX_OP_Clip || op == OX_OP_Neg || op == OX_OP_Abs;
}

static bool multiplies(ox_op op) {
    return op == OX_OP_Mul || op == OX_OP_MatMul || op == OX_OP_Gemm || op == OX_OP_Einsum ||
           op == OX_OP_Conv || op == OX_OP_ConvTranspose;
}

// ---- Looking at the source

static ox_id input_of(const planner *p, const ox_node *node, uint32_t input) {
    return input < node->input_count ? ox_node_inputs(p->g, node)[input] : 0;
}

static bool is_float(const planner *p, ox_id value) {
    return ox_type_of(p->g, value)->kind == OX_TYPE_TENSOR &&
           ox_is_plain_float(ox_type_of(p->g, value)->dtype);
}

// Some ops read only the type of an input.
static bool reads_floats(const planner *p, const ox_node *node, uint32_t input) {
    ox_op op = node->schema->op;
    return is_float(p, input_of(p, node, input)) && op != OX_OP_Shape && op != OX_OP_Size &&
           !(op == OX_OP_CastLike && input);
}

static uint16_t flags_of(const planner *p, ox_id value) {
    return p->plan.values[value].flags;
}

static uint16_t input_flags(const planner *p, const ox_node *node) {
    uint16_t flags = 0;
    for (uint32_t i = 0; i < node->input_count; i++)
        flags |= reads_floats(p, node, i) ? flags_of(p, input_of(p, node, i)) : 0;
    return flags;
}

// NAN unless it is one known number.
static double number_of(const planner *p, ox_id value) {
    const ox_content *content = ox_value_at(p->g, value)->content;
    if (!content || ox_type_of(p->g, value)->kind != OX_TYPE_TENSOR || content->count != 1)
        return NAN;
    return content->is_real                         ? content->items[0].real
           : ox_sym_is_const(content->items[0].sym) ? (double)content->items[0].sym
                                                    : NAN;
}

// A product that adds nothing up, as that of frequencies and positions, is no layer.
static bool is_layer(const planner *p, const ox_node *node) {
    ox_op op = node->schema->op;
    const ox_type *first = ox_type_of(p->g, input_of(p, node, 0));
    if (op == OX_OP_MatMul)
        return first->rank < 1 || first->dims[first->rank - 1] != 1;
    if (op == OX_OP_Einsum)
        return first->rank != 1;
    if (op == OX_OP_Gather) // an embedding
        return ox_value_at(p->g, input_of(p, node, 0))->kind == OX_VALUE_DATA && first->rank > 1;
    return (multiplies(op) && op != OX_OP_Mul) || op == OX_OP_LSTM || op == OX_OP_GRU || op == OX_OP_RNN ||
           op == OX_OP_DequantizeLinear || op == OX_OP_MatMulInteger || op == OX_OP_ConvInteger ||
           node->schema->domain[0];
}

static bool is_square(const planner *p, const ox_node *node) {
    ox_op op = node->schema->op;
    return op == OX_OP_ReduceSumSquare || (op == OX_OP_Mul && input_of(p, node, 0) == input_of(p, node, 1)) ||
           (op == OX_OP_Pow && !(number_of(p, input_of(p, node, 1)) <= 1));
}

static bool casts_integer_sum(const planner *p, ox_id value) {
    const ox_node *cast = ox_producer(p->g, value, OX_OP_Cast);
    ox_dtype from = cast ? ox_type_of(p->g, input_of(p, cast, 0))->dtype : OX_UNDEFINED;
    return ox_dtype_is_integer(from) && ox_dtypes[from].bits > 8 && flags_of(p, value) & IS_ACTIVATION;
}

bool ox_input_stays(const ox_node *node, uint32_t input, ox_dtype dtype) {
    const ox_schema *schema = node->schema;
    const ox_formal *formal = ox_formal_at(schema->inputs, schema->input_count, input);
    bool is_setting = input && (schema->op == OX_OP_Resize || schema->op == OX_OP_Dropout);
    return is_setting || (formal->types && !(ox_type_sets[formal->types].tensor >> dtype & 1));
}

// The scales of quantized integers count as such demands, and so do the floats in a sequence.
static bool must_stay(const planner *p, const ox_node *node) {
    const ox_schema *schema = node->schema;
    bool is_foreign = schema->domain[0] && strcmp(schema->domain, "com.microsoft") != 0;
    if (ox_keeps(p->precision.keep, p->g, node))
        return true;
    if (ox_slot_count(p->g, node))
        return false;
    if (schema->flags & OX_SCHEMA_NO_RULE || is_foreign || ox_node_body(node, 0))
        return true;
    bool reads_float = false;
    bool gives_float = false;
    for (uint32_t i = 0; i < node->input_count + node->output_count; i++) {
        bool is_input = i < node->input_count;
        ox_id value = is_input ? input_of(p, node, i) : node->first_output + i - node->input_count;
        const ox_type *type = ox_type_of(p->g, value);
        bool is_quantized = type->dtype && ox_dtypes[type->dtype].bits <= 8 && type->dtype != OX_BOOL;
        if (value &&
            (type->kind != OX_TYPE_TENSOR || !type->dtype || (is_quantized && !only_moves(schema->op))))
            return true;
        if (is_input && !reads_float && is_float(p, value) && ox_input_stays(node, i, p->precision.dtype))
            return true;
        *(is_input ? &reads_float : &gives_float) |= is_float(p, value);
    }
    if (p->precision.dtype == OX_FLOAT32 && reads_float && !ox_attrs_find(node->attrs, "dtype"))
        return schema->op == OX_OP_BitCast;
    return demands_own_dtype(schema->op) || (gives_float && !reads_float && !only_moves(schema->op));
}

// ---- The walk

typedef struct {
    bool is_forward;
    void (*node)(planner *p, ox_id id);
    bool (*link)(planner *p, ox_id from, ox_id to); // in the direction of the pass; true if it changed `to`
} pass;

static void walk(planner *p, const pass *how, ox_id body);

static bool link(planner *p, const pass *how, ox_id from, ox_id to) {
    return from && to && (how->is_forward ? how->link(p, from, to) : how->link(p, to, from));
}

static void link_inputs(planner *p, const pass *how, const ox_node *node) {
    for (uint32_t i = 0, count = ox_slot_count(p->g, node); i < count; i++) {
        ox_slot slot = ox_slot_at(p->g, node, i);
        link(p, how, slot.given, slot.argument);
        link(p, how, slot.given, slot.result); // a loop need not run
    }
}

static void link_outputs(planner *p, const pass *how, const ox_node *node) {
    for (uint32_t i = 0, count = ox_slot_count(p->g, node); i < count; i++) {
        ox_slot slot = ox_slot_at(p->g, node, i);
        link(p, how, slot.returned[0], slot.result);
        link(p, how, slot.returned[1], slot.result);
    }
}

static void walk_bodies(planner *p, const pass *how, const ox_node *node) {
    (how->is_forward ? link_inputs : link_outputs)(p, how, node);
    for (bool repeats = true; repeats;) {
        for (uint32_t i = 0; ox_node_body(node, i); i++)
            walk(p, how, ox_node_body(node, i));
        repeats = false;
        for (uint32_t i = 0, count = ox_slot_count(p->g, node); i < count; i++) {
            ox_slot slot = ox_slot_at(p->g, node, i);
            repeats |= link(p, how, slot.returned[0], slot.argument);
        }
    }
    (how->is_forward ? link_outputs : link_inputs)(p, how, node);
}

static void walk(planner *p, const pass *how, ox_id body) {
    ox_id first = ox_body_at(p->g, body)->first_node;
    ox_id end = ox_body_end(p->g, body);
    for (ox_id step = first; step < end && !p->error->status; step++) {
        ox_id id = how->is_forward ? step : end - 1 - (step - first);
        const ox_node *node = ox_node_at(p->g, id);
        if (node->body != body)
            continue;
        if (ox_node_body(node, 0))
            walk_bodies(p, how, node);
        if (!ox_slot_count(p->g, node))
            how->node(p, id);
    }
}

static bool add_flags(planner *p, ox_id value, uint16_t flags) {
    bool is_new = flags & ~flags_of(p, value);
    p->plan.values[value].flags |= flags;
    return is_new;
}

// ---- The first pass

static void find_origins(planner *p, ox_id id) {
    const ox_node *node = ox_node_at(p->g, id);
    uint16_t flags = is_layer(p, node) ? ORIGINS : input_flags(p, node) & ORIGINS;
    if (node->schema->op == OX_OP_Cast) { // an image is no list of positions, and neither is a quantized sum
        ox_id from = input_of(p, node, 0);
        ox_dtype dtype = ox_type_of(p->g, from)->dtype;
        flags |= flags_of(p, from) & ORIGINS;
        flags |= ox_dtypes[dtype].bits <= 8 && dtype != OX_BOOL ? IS_ACTIVATION : 0;
    }
    for (uint32_t i = 0; i < node->output_count; i++)
        add_flags(p, node->first_output + i, flags);
}

static bool link_origins(planner *p, ox_id from, ox_id to) {
    return add_flags(p, to, flags_of(p, from) & ORIGINS);
}

// ---- The second pass

static bool is_term_of_norm(const planner *p, ox_id value) {
    const ox_value *term = ox_value_at(p->g, value);
    const ox_node *node = term->kind == OX_VALUE_NODE ? ox_node_at(p->g, term->origin) : NULL;
    return node && (is_square(p, node) || adds_up(node->schema->op) || node->schema->op == OX_OP_Exp ||
                    node->schema->op == OX_OP_ReduceMean);
}

static uint16_t shrinking_of_input(const planner *p, const ox_node *node, uint32_t input, uint16_t later) {
    ox_op op = node->schema->op;
    ox_id other = input_of(p, node, !input);
    bool has_fixed_partner = !(flags_of(p, other) & IS_ACTIVATION);
    if (op == OX_OP_Div || op == OX_OP_Sqrt || op == OX_OP_Log || op == OX_OP_Log1p ||
        op == OX_OP_Reciprocal || (op == OX_OP_Pow && !is_square(p, node)) || ranks(op))
        return SHRINKS;
    if (is_norm(op))
        return SHRINKS_SUMS;
    if (adds_up(op))
        return later ? SHRINKS : 0;
    if (op == OX_OP_ReduceMean || op == OX_OP_GlobalAveragePool)
        return SHRINKS_SQUARES;
    if (op == OX_OP_Mul)
        return has_fixed_partner ? later | (fabs(number_of(p, other)) >= 1 ? 0 : SHRINKS_SUMS) : 0;
    if (adds_or_bounds(op))
        return has_fixed_partner || is_term_of_norm(p, input_of(p, node, input)) ? later : 0;
    return only_moves(op) || op == OX_OP_ReduceMin || op == OX_OP_ReduceMax ? later : 0;
}

static void find_uses(planner *p, ox_id id) {
    const ox_node *node = ox_node_at(p->g, id);
    ox_op op = node->schema->op;
    uint16_t later = 0;
    for (uint32_t i = 0; i < node->output_count; i++)
        later |= flags_of(p, node->first_output + i);
    bool stays = p->plan.nodes[id] == OX_STAYS;
    bool scales = op == OX_OP_Mul || op == OX_OP_Div || (multiplies(op) && !is_layer(p, node));
    if (later & IS_ANGLE && scales && !(later & IS_AFTER_LAYER))
        add_flags(p, node->first_output, later |= IS_EXACT);
    bool gives_integers = (op == OX_OP_Cast || op == OX_OP_CastLike) &&
                          ox_dtype_is_integer(ox_type_of(p->g, node->first_output)->dtype);
    bool passes = only_moves(op) || adds_or_bounds(op) || op == OX_OP_Mul || op == OX_OP_Resize;
    for (uint32_t i = 0; i < node->input_count; i++) {
        ox_id input = input_of(p, node, i);
        if (!reads_floats(p, node, i))
            continue;
        uint16_t flags = shrinking_of_input(p, node, i, later & SHRINKS);
        flags |= op == OX_OP_Sin || op == OX_OP_Cos ? IS_ANGLE : passes ? later & IS_ANGLE : 0;
        flags |= op == OX_OP_Softmax || op == OX_OP_LogSoftmax || (is_attention(op) && i > 2) ? IS_SCORE
                 : passes ? later & IS_SCORE
                          : 0;
        flags |= (is_norm(op) && !i) || (is_square(p, node) && later & SHRINKS_SQUARES) ? IS_NORMED
                 : passes                                                               ? later & IS_NORMED
                                                                                        : 0;
        flags |= stays ? IS_KEPT : 0;
        flags |= op == OX_OP_Log ? IS_LOGGED : passes ? later & IS_LOGGED : 0;
        flags |= op == OX_OP_Mul && casts_integer_sum(p, input_of(p, node, !i)) ? IS_EXACT : 0;
        bool is_exact = later & IS_EXACT || gives_integers ||
                        (stays && (demands_own_dtype(op) || !(flags_of(p, input) & IS_ACTIVATION))) ||
                        (p->precision.dtype == OX_FLOAT16 && ox_input_stays(node, i, OX_FLOAT16));
        add_flags(p, input, flags | (is_exact && !(flags_of(p, input) & IS_AFTER_LAYER) ? IS_EXACT : 0));
    }
}

static bool link_uses(planner *p, ox_id from, ox_id to) {
    return add_flags(p, to, flags_of(p, from) & (flags_of(p, to) & IS_AFTER_LAYER ? USES & ~IS_EXACT : USES));
}

// ---- The third pass

typedef struct {
    ox_sink sink;
    double largest, squares, count;
    bool takes_sample, has_sample; // the first piece, after which it fails
} measuring_sink;

static bool measure(const void *parameters, ox_rows rows, ox_error *error) {
    ox_dtype dtype = *(const ox_dtype *)parameters;
    (void)error;
    if (dtype == OX_FLOAT64) {
        const double *in = rows.in;
        for (size_t i = 0; i < rows.count; i++) // so that what float32 cannot hold is not taken for infinite
            ((float *)rows.out)[i] = (float)(isinf(in[i]) ? 0 : fmin(fabs(in[i]), 0x1.FFFFFEp127));
    } else {
        ox_floats_load(dtype, rows.in, rows.out, rows.count);
    }
    return true;
}

static bool find_largest(ox_sink *sink, const void *data, size_t size) {
    measuring_sink *self = (measuring_sink *)sink;
    float largest = 0;
    float squares = 0;
    for (size_t i = 0; i < size / sizeof(float); i++) {
        float number = fabsf(((const float *)data)[i]);
        largest = number > largest && number < INFINITY ? number : largest;
        squares += number * number;
    }
    self->squares += squares;
    self->count += (double)size / sizeof(float);
    self->largest = largest > self->largest ? largest : self->largest;
    self->has_sample = self->takes_sample;
    return !self->has_sample || ox_fail(sink->error, OX_E_VALUE, "a sample is enough");
}

static bool is_large(const ox_data *data) {
    return data->source && data->size > LARGEST_READ;
}

// Of a large constant, only the start is read.
static measuring_sink measured(planner *p, ox_id value) {
    ox_graph *g = p->g;
    ox_dtype dtype = ox_type_of(g, value)->dtype;
    measuring_sink sink = {{find_largest, p->error, false}, .takes_sample = is_large(ox_data_of(g, value))};
    if (ox_data_is_costly(ox_data_of(g, value)) || p->error->status)
        return sink;
    ox_arena_mark mark = ox_arena_position(&g->scratch);
    ox_data floats = ox_lazy_data(
        g, ox_data_of(g, value),
        &(ox_row_transform){measure, ox_dtype_bytes(dtype, 1), sizeof(float), &dtype, sizeof dtype});
    if (floats.source || floats.bytes)
        ox_data_stream(&floats, &sink.sink);
    if (sink.has_sample || (p->error->status == OX_E_HOST && p->precision.excuses_failure()))
        p->error->status = OX_OK;
    ox_source_release(floats.source);
    ox_arena_release(&g->scratch, mark);
    p->plan.values[value].typical = sink.count ? (float)sqrt(sink.squares / sink.count) : 0;
    return sink;
}

// The largest finite magnitude in a constant; 1 if that is 0. Of a large one it is only guessed: masks are
// the constants that go to a Softmax, and writing any other that does not fit fails.
static double size_of_data(planner *p, ox_id value) {
    if (is_large(ox_data_of(p->g, value)) && !ox_data_is_costly(ox_data_of(p->g, value)))
        return flags_of(p, value) & IS_SCORE && p->precision.dtype != OX_FLOAT32 ? 2 * p->largest : 1;
    double largest = measured(p, value).largest;
    return largest ? largest : 1;
}

static void set_size(planner *p, ox_id value, double size, double headroom) {
    value_plan *plan = &p->plan.values[value];
    if (plan->flags & IS_EXTREME)
        return;
    plan->size = size > 0 ? fmax(fmin(size, 1e300), 1e-300) : 1;
    plan->overflows = plan->size * headroom > p->largest;
    plan->flags |= plan->overflows || plan->size < p->least ? IS_EXTREME : 0;
}

static double size_of(planner *p, ox_id id) {
    const ox_value *value = ox_value_at(p->g, id);
    ox_id data = value->kind == OX_VALUE_INPUT && value->body == OX_ROOT
                     ? ox_input_default(p->g, value->origin)
                 : value->kind == OX_VALUE_DATA ? id
                                                : 0;
    if (!p->plan.values[id].size && data && is_float(p, data))
        set_size(p, id, size_of_data(p, data), 1);
    return p->plan.values[id].size ? p->plan.values[id].size : 1;
}

// Weights of a usual size are taken to keep activations so. Single numbers count, since they add up.
static double factor_of(planner *p, ox_id value) {
    double size = size_of(p, value);
    bool is_weight = !(flags_of(p, value) & (IS_ACTIVATION | IS_EXTREME)) && isnan(number_of(p, value));
    return is_weight && size < 1000 ? 1 : size;
}

static double size_of_result(planner *p, const ox_node *node) {
    ox_op op = node->schema->op;
    ox_id first = input_of(p, node, 0);
    ox_id second = input_of(p, node, 1);
    const ox_attr *fill = op == OX_OP_Constant || op == OX_OP_ConstantOfShape ? node->attrs : NULL;
    if (fill)
        return fill->kind == OX_ATTR_TENSOR ? size_of(p, fill->id) : fabs(number_of(p, node->first_output));
    if (op == OX_OP_Cast && !is_float(p, first))
        return fabs(number_of(p, first));
    if (is_bounded(op))
        return 1;
    if (multiplies(op) && op != OX_OP_Mul) {
        double product = factor_of(p, first) * factor_of(p, second);
        return fmax(input_flags(p, node) & IS_EXTREME ? product : 1,
                    flags_of(p, input_of(p, node, 2)) & IS_EXTREME ? size_of(p, input_of(p, node, 2)) : 0);
    }
    switch (op) {
    case OX_OP_Mul: return factor_of(p, first) * factor_of(p, second);
    case OX_OP_Div: return factor_of(p, first) / factor_of(p, second);
    case OX_OP_Reciprocal: return 1 / factor_of(p, first);
    case OX_OP_Sqrt: return sqrt(factor_of(p, first));
    case OX_OP_Pow: return pow(factor_of(p, first), number_of(p, second));
    case OX_OP_Clip: return size_of(p, first);
    default: break;
    }
    double size = 0;
    for (uint32_t i = 0; i < node->input_count; i++) {
        double number = number_of(p, input_of(p, node, i));
        bool is_idle_bound = (op == OX_OP_Max && number < 0) || (op == OX_OP_Min && number > 0);
        if (reads_floats(p, node, i) && !is_idle_bound)
            size = fmax(size, size_of(p, input_of(p, node, i)));
    }
    return only_moves(op) || input_flags(p, node) & IS_EXTREME ? size : 1;
}

// Tiny biases do no harm. A tiny number that is added is an epsilon, which a quotient depends on.
static bool is_wide_input(planner *p, const ox_node *node, uint32_t position) {
    ox_id input = input_of(p, node, position);
    ox_op op = node->schema->op;
    if (!reads_floats(p, node, position))
        return false;
    bool is_tiny = size_of(p, input) < p->least;
    bool is_bias =
        op == OX_OP_Add || op == OX_OP_Sub || (position >= 2 && op != OX_OP_Clip && op != OX_OP_Where);
    bool is_harmless = is_tiny && is_bias && !(flags_of(p, input) & (IS_ACTIVATION | SHRINKS)) &&
                       ox_type_size(p->g, ox_type_of(p->g, input)) != 1;
    return flags_of(p, input) & (is_harmless ? WIDE & ~IS_EXTREME : WIDE);
}

static bool gives_positions(const planner *p, const ox_node *node) {
    ox_op op = node->schema->op;
    ox_id result = node->first_output;
    if (flags_of(p, result) & IS_ACTIVATION || !isnan(number_of(p, result)) || is_bounded(op) ||
        op == OX_OP_Sqrt)
        return false;
    bool is_cast = op == OX_OP_Cast || op == OX_OP_CastLike;
    return op == OX_OP_Range || input_flags(p, node) & IS_POSITION ||
           (is_cast && ox_dtype_is_integer(ox_type_of(p->g, input_of(p, node, 0))->dtype));
}

static bool gives_partial(planner *p, const ox_node *node) {
    ox_op op = node->schema->op;
    uint16_t uses = flags_of(p, node->first_output);
    if ((uses & SHRINKS_SQUARES && (is_square(p, node) || op == OX_OP_Exp)) ||
        (uses & SHRINKS_SUMS && adds_up(op)) ||
        (uses & IS_LOGGED && (op == OX_OP_Softmax || op == OX_OP_Sigmoid)))
        return true;
    if (uses & IS_ANGLE &&
        (op == OX_OP_CumSum || (input_flags(p, node) & IS_PARTIAL && !is_bounded(op) && !is_layer(p, node))))
        return true;
    bool has_epsilon = false;
    bool has_activation = false; // that is not partial
    for (uint32_t i = 0; i < node->input_count; i++) {
        uint16_t flags = reads_floats(p, node, i) ? flags_of(p, input_of(p, node, i)) : 0;
        has_epsilon |= flags & IS_EXTREME && size_of(p, input_of(p, node, i)) < p->least;
        has_activation |= (flags & (IS_ACTIVATION | IS_PARTIAL)) == IS_ACTIVATION;
    }
    if (has_epsilon && adds_or_bounds(op) && uses & SHRINKS)
        return true;
    bool inverts = op == OX_OP_Reciprocal || (op == OX_OP_Pow && number_of(p, input_of(p, node, 1)) < 0) ||
                   (op == OX_OP_Div && !(flags_of(p, input_of(p, node, 0)) & IS_ACTIVATION));
    return input_flags(p, node) & IS_PARTIAL && !is_bounded(op) &&
           (only_moves(op) || (!has_activation && (inverts || uses & SHRINKS)));
}

// Whether the value is an integer sum times the scales of its weights, and then times those of its input.
static bool has_both_scales(const planner *p, ox_id value) {
    const ox_node *second = ox_producer(p->g, value, OX_OP_Mul);
    const ox_node *first = second ? ox_producer(p->g, input_of(p, second, 0), OX_OP_Mul) : NULL;
    return first && casts_integer_sum(p, input_of(p, first, 0)) &&
           ox_value_at(p->g, input_of(p, first, 1))->kind == OX_VALUE_DATA &&
           ox_value_at(p->g, input_of(p, second, 1))->kind == OX_VALUE_NODE;
}

static bool gives_unscaled(const planner *p, const ox_node *node) {
    ox_op op = node->schema->op;
    if (only_moves(op) && has_both_scales(p, input_of(p, node, 0)))
        return false;
    return casts_integer_sum(p, node->first_output) ||
           ((only_moves(op) || op == OX_OP_Mul || op == OX_OP_Div) && input_flags(p, node) & IS_UNSCALED);
}

// It passes through a layer only on its way to a logarithm, as through mel filters.
static bool gives_spectrum(const planner *p, const ox_node *node) {
    ox_op op = node->schema->op;
    if (op == OX_OP_DFT || op == OX_OP_STFT)
        return p->precision.dtype == OX_FLOAT16;
    for (uint32_t i = 0; i < node->input_count; i++)
        if (reads_floats(p, node, i) &&
            (flags_of(p, input_of(p, node, i)) & (IS_ACTIVATION | IS_SPECTRUM)) == IS_ACTIVATION)
            return false;
    return input_flags(p, node) & IS_SPECTRUM && !is_bounded(op) &&
           (!is_layer(p, node) || flags_of(p, node->first_output) & SHRINKS);
}

static float typical_of(planner *p, ox_id value) {
    const ox_value *found = ox_value_at(p->g, value);
    if (found->kind == OX_VALUE_DATA && is_float(p, value) && !p->plan.values[value].typical &&
        is_large(ox_data_of(p->g, value)))
        measured(p, value);
    else if (found->kind == OX_VALUE_DATA)
        size_of(p, value); // measures a small one
    return p->plan.values[value].typical;
}

static float typical_result(planner *p, const ox_node *node) {
    ox_op op = node->schema->op;
    ox_id first = input_of(p, node, 0);
    ox_id second = input_of(p, node, 1);
    if (is_norm(op))
        return typical_of(p, second);
    if (input_flags(p, node) & IS_PARTIAL) // the end of a written-out norm
        return 1;
    if (is_attention(op))
        return typical_of(p, input_of(p, node, 2));
    if (is_bounded(op))
        return 1;
    if (op == OX_OP_Mul || op == OX_OP_Div)
        return op == OX_OP_Mul         ? typical_of(p, first) * typical_of(p, second)
               : typical_of(p, second) ? typical_of(p, first) / typical_of(p, second)
                                       : 0;
    if (op == OX_OP_MatMul || op == OX_OP_Gemm) {
        const ox_type *type = ox_type_of(p->g, first);
        if (flags_of(p, second) & IS_ACTIVATION) // a mean of values, by the weights of an attention
            return typical_of(p, second);
        ox_sym terms = type->rank > 0 ? type->dims[type->rank - 1] : OX_UNKNOWN;
        return ox_sym_is_const(terms) && flags_of(p, first) & IS_ACTIVATION && typical_of(p, first)
                   ? typical_of(p, first) * typical_of(p, second) * sqrtf((float)terms)
                   : 0;
    }
    float typical = 0;
    for (uint32_t i = 0; i < node->input_count && !is_layer(p, node); i++)
        if (reads_floats(p, node, i) && (flags_of(p, input_of(p, node, i)) & IS_ACTIVATION || only_moves(op)))
            typical = fmaxf(typical, typical_of(p, input_of(p, node, i)));
    return typical;
}

// Such a layer's weights cannot be measured, and it gives float32 anyway.
static bool ends_quantized_layer(const planner *p, const ox_node *node) {
    ox_op op = node->schema->op;
    return op == OX_OP_MsMatMulIntegerToFloat || op == OX_OP_MsMatMulNBits ||
           flags_of(p, node->first_output) & IS_UNSCALED ||
           (op == OX_OP_MatMul && ox_producer(p->g, input_of(p, node, 1), OX_OP_DequantizeLinear));
}

// Only a model with norms can learn to let a stream grow, as T5 has. The gate before such a layer is wide
// too.
static void find_large(planner *p, const ox_node *node, ox_id result) {
    ox_op op = node->schema->op;
    value_plan *plan = &p->plan.values[result];
    plan->typical = typical_result(p, node);
    bool grows = plan->flags & IS_NORMED && plan->flags & IS_ACTIVATION &&
                 (plan->typical * p->outliers > p->largest || ends_quantized_layer(p, node));
    bool hands_on =
        input_flags(p, node) & IS_LARGE && (only_moves(op) || adds_or_bounds(op) || op == OX_OP_ReduceMean);
    if (!grows && !hands_on)
        return;
    plan->flags |= IS_LARGE;
    plan->overflows = p->has_large = true;
    const ox_value *input = ox_value_at(p->g, input_of(p, node, 0));
    if (is_layer(p, node) && ox_producer(p->g, input_of(p, node, 0), OX_OP_Mul) &&
        p->plan.nodes[input->origin] != OX_STAYS)
        p->plan.nodes[input->origin] = OX_WIDENS;
}

static void find_wide(planner *p, ox_id id) {
    const ox_node *node = ox_node_at(p->g, id);
    bool is_narrowing = p->precision.dtype != OX_FLOAT32;
    bool is_wide = false;
    for (uint32_t i = 0; i < node->input_count; i++)
        is_wide |= is_wide_input(p, node, i);
    for (ox_id result = node->first_output; result < node->first_output + node->output_count; result++) {
        if (!is_float(p, result))
            continue;
        bool is_known = !(flags_of(p, result) & IS_ACTIVATION) || only_moves(node->schema->op);
        set_size(p, result, size_of_result(p, node), is_known ? 1 : HEADROOM);
        add_flags(p, result,
                  (gives_positions(p, node) ? IS_POSITION : 0) |
                      (is_narrowing && gives_partial(p, node) ? IS_PARTIAL : 0));
        add_flags(p, result,
                  (gives_unscaled(p, node) ? IS_UNSCALED : 0) | (gives_spectrum(p, node) ? IS_SPECTRUM : 0));
        if (p->precision.dtype == OX_FLOAT16)
            find_large(p, node, result);
        is_wide |= flags_of(p, result) & (is_narrowing ? WIDE | IS_EXACT : WIDE);
    }
    if (is_wide && p->plan.nodes[id] != OX_STAYS)
        p->plan.nodes[id] = OX_WIDENS;
}

static bool link_wide(planner *p, ox_id from, ox_id to) {
    double size = size_of(p, from);
    uint16_t before = flags_of(p, to);
    if (flags_of(p, from) & IS_EXTREME)
        set_size(p, to, size, HEADROOM);
    add_flags(p, to, flags_of(p, from) & WIDE);
    p->plan.values[to].typical = fmaxf(p->plan.values[to].typical, p->plan.values[from].typical);
    return flags_of(p, to) != before;
}

// ---- The fourth pass

static void find_converted(planner *p, ox_id id) {
    const ox_node *node = ox_node_at(p->g, id);
    uint8_t *precision = &p->plan.nodes[id];
    bool gives_float = false;
    bool is_wanted = false;
    for (ox_id result = node->first_output; result < node->first_output + node->output_count; result++) {
        gives_float |= is_float(p, result);
        is_wanted |= p->plan.values[result].is_converted;
    }
    const ox_value *first = ox_value_at(p->g, input_of(p, node, 0));
    bool reads_weight =
        first->kind == OX_VALUE_DATA && (first->name || ox_data_of(p->g, input_of(p, node, 0))->source);
    if (*precision == OX_FOLLOWS &&
        (p->precision.dtype == OX_FLOAT32 ||
         (gives_float && (!only_moves(node->schema->op) || is_wanted || reads_weight))))
        *precision = OX_CONVERTS;
    if (*precision == OX_WIDENS && gives_float && flags_of(p, node->first_output) & IS_LARGE &&
        is_layer(p, node))
        p->plan.values[input_of(p, node, 1)].is_converted = true; // the weight fits, though its sums may not
    for (uint32_t i = 0; *precision == OX_CONVERTS && i < node->input_count; i++)
        p->plan.values[input_of(p, node, i)].is_converted |=
            reads_floats(p, node, i) &&
            !(flags_of(p, input_of(p, node, i)) & IS_EXACT && ox_input_stays(node, i, OX_FLOAT16));
}

static bool link_converted(planner *p, ox_id from, ox_id to) {
    bool is_new = p->plan.values[from].is_converted && !p->plan.values[to].is_converted &&
                  !(flags_of(p, to) & (WIDE | IS_EXACT));
    p->plan.values[to].is_converted |= is_new;
    return is_new;
}

// All the values of a slot get one dtype. A function takes whatever it is given.
static void fix_slot(planner *p, ox_id id, ox_slot slot) {
    const ox_node *node = ox_node_at(p->g, id);
    ox_id members[] = {slot.argument, slot.returned[0], slot.returned[1], slot.result, slot.given};
    ox_dtype own = OX_UNDEFINED;
    bool is_wide = false;
    for (uint32_t i = 0; i < OX_COUNT(members); i++) {
        own = is_float(p, members[i]) ? ox_type_of(p->g, members[i])->dtype : own;
        is_wide |= members[i] && flags_of(p, members[i]) & (WIDE | IS_EXACT);
    }
    if (!own || node->schema->function)
        return;
    const ox_formal *results = ox_formal_at(node->schema->outputs, node->schema->output_count, 0);
    is_wide |= !(ox_type_sets[results->types].tensor >> p->precision.dtype & 1); // bfloat16 before opset 16
    ox_dtype dtype = p->plan.nodes[id] == OX_STAYS ? own
                     : is_wide                     ? (own == OX_FLOAT64 ? own : OX_FLOAT32)
                                                   : p->precision.dtype;
    for (uint32_t i = 0; i < OX_COUNT(members); i++) {
        p->plan.values[members[i]].is_converted |= members[i] && dtype == p->precision.dtype;
        if (members[i] && i < 3)
            p->plan.values[members[i]].dtype = (uint8_t)dtype;
    }
}

static void fix_bodies(planner *p, ox_id id) {
    const ox_node *node = ox_node_at(p->g, id);
    uint32_t count = ox_slot_count(p->g, node);
    for (uint32_t i = 0; i < count; i++)
        fix_slot(p, id, ox_slot_at(p->g, node, i));
    for (uint32_t i = 0; !count && ox_node_body(node, i); i++) {
        const ox_id_vec *outputs = &ox_body_at(p->g, ox_node_body(node, i))->outputs;
        for (uint32_t j = 0; j < outputs->count; j++)
            if (is_float(p, outputs->items[j]))
                p->plan.values[outputs->items[j]].dtype = (uint8_t)ox_type_of(p->g, outputs->items[j])->dtype;
    }
}

// A weight is stored in the new dtype only if no reader needs it as it is. float32 loses nothing of a
// narrower one.
static void settle_weights(planner *p) {
    for (ox_id id = 1; id < p->g->values.count; id++) {
        const ox_value *value = ox_value_at(p->g, id);
        bool is_input = value->kind == OX_VALUE_INPUT && value->body == OX_ROOT;
        ox_id weight = is_input                       ? ox_input_default(p->g, value->origin)
                       : value->kind == OX_VALUE_DATA ? id
                                                      : 0;
        value_plan *plan = &p->plan.values[id];
        bool is_lossless = p->precision.dtype == OX_FLOAT32 && value->type->dtype != OX_FLOAT64;
        bool fits = !plan->overflows && !(plan->flags & (IS_EXACT | IS_KEPT));
        if (weight && (is_input || plan->size))
            p->plan.values[weight].is_converted =
                is_lossless ? !(plan->flags & IS_KEPT) : fits && plan->is_converted;
    }
}

// A function that is kept in one call may be converted in another, so only its arguments are marked.
static void keep_bodies(planner *p) {
    for (ox_id id = p->g->nodes.count; --id;) {
        const ox_node *node = ox_node_at(p->g, id);
        if (p->plan.nodes[id] != OX_STAYS || !ox_slot_count(p->g, node))
            continue;
        for (uint32_t i = 0; i < node->input_count; i++)
            add_flags(p, input_of(p, node, i),
                      flags_of(p, input_of(p, node, i)) & IS_ACTIVATION ? 0 : IS_KEPT | IS_EXACT);
        for (uint32_t i = 0; !node->schema->function && ox_node_body(node, i); i++) {
            const ox_body *body = ox_body_at(p->g, ox_node_body(node, i));
            for (ox_id inner = body->first_node; inner < body->end_node; inner++)
                if (ox_body_at(p->g, ox_node_at(p->g, inner)->body)->function == body->function)
                    p->plan.nodes[inner] = OX_STAYS;
        }
    }
}

void ox_plan_precision(ox_derivation *d, ox_precision precision, ox_precision_plan plan) {
    bool is_half = precision.dtype == OX_FLOAT16;
    planner p = {d->source,
                 &d->g->error,
                 precision,
                 plan,
                 is_half                          ? 65504
                 : precision.dtype == OX_BFLOAT16 ? 0x1.FEp127
                                                  : 0x1.FFFFFCp127,
                 is_half ? 0x1p-14 : 0x1p-126,
                 .outliers = OUTLIERS};
    const ox_body *root = ox_body_at(p.g, OX_ROOT);
    for (uint32_t i = 0; i < root->inputs.count; i++)
        if (is_float(&p, root->inputs.items[i]) && !ox_input_default(p.g, i))
            add_flags(&p, root->inputs.items[i], IS_ACTIVATION);
    for (ox_id id = 1; id < p.g->nodes.count; id++)
        plan.nodes[id] = must_stay(&p, ox_node_at(p.g, id)) ? OX_STAYS : OX_FOLLOWS;
    walk(&p, &(pass){true, find_origins, link_origins}, OX_ROOT);
    keep_bodies(&p);
    for (uint32_t i = 0; i < root->outputs.count && precision.keeps_io; i++)
        add_flags(&p, root->outputs.items[i],
                  ox_value_at(p.g, root->outputs.items[i])->kind == OX_VALUE_DATA ? IS_KEPT : SHRINKS);
    walk(&p, &(pass){false, find_uses, link_uses}, OX_ROOT);
    walk(&p, &(pass){true, find_wide, link_wide}, OX_ROOT);
    p.outliers = WILD_OUTLIERS;
    if (p.has_large)
        walk(&p, &(pass){true, find_wide, link_wide}, OX_ROOT);
    for (ox_id id = 1; id < p.g->nodes.count; id++)
        fix_bodies(&p, id);
    for (uint32_t i = 0; i < root->outputs.count && !precision.keeps_io; i++)
        plan.values[root->outputs.items[i]].is_converted = true;
    walk(&p, &(pass){false, find_converted, link_converted}, OX_ROOT);
    settle_weights(&p);
}
