// For each op, the axes whose elements it keeps apart. Each case here is a claim about the op's meaning: that
// joining inputs along these axes joins the results along those. An op that is not listed has no route.
#include <ctype.h>

#include "rewrite/batch.h"

enum { FIRST_WITH_ONE_SOFTMAX_AXIS = 13, MOST_LETTERS = OX_MAX_RANK + 3 };

bool ox_op_broadcasts(ox_op op) {
    switch (op) {
    case OX_OP_Add:
    case OX_OP_And:
    case OX_OP_BitShift:
    case OX_OP_BitwiseAnd:
    case OX_OP_BitwiseOr:
    case OX_OP_BitwiseXor:
    case OX_OP_Div:
    case OX_OP_Equal:
    case OX_OP_Greater:
    case OX_OP_GreaterOrEqual:
    case OX_OP_Less:
    case OX_OP_LessOrEqual:
    case OX_OP_Max:
    case OX_OP_Mean:
    case OX_OP_Min:
    case OX_OP_Mod:
    case OX_OP_Mul:
    case OX_OP_Or:
    case OX_OP_Pow:
    case OX_OP_StringConcat:
    case OX_OP_Sub:
    case OX_OP_Sum:
    case OX_OP_Where:
    case OX_OP_Xor: return true;
    default: return false;
    }
}

bool ox_op_reduces(ox_op op) {
    return OX_OP_ReduceL1 <= op && op <= OX_OP_ReduceSumSquare;
}

// In its first input; any others are settings.
static bool is_elementwise(ox_op op) {
    switch (op) {
    case OX_OP_Abs:
    case OX_OP_Acos:
    case OX_OP_Acosh:
    case OX_OP_Asin:
    case OX_OP_Asinh:
    case OX_OP_Atan:
    case OX_OP_Atanh:
    case OX_OP_Bernoulli:
    case OX_OP_Binarizer:
    case OX_OP_BitCast:
    case OX_OP_BitwiseNot:
    case OX_OP_Cast:
    case OX_OP_CastLike:
    case OX_OP_CategoryMapper:
    case OX_OP_Ceil:
    case OX_OP_Celu:
    case OX_OP_Clip:
    case OX_OP_Cos:
    case OX_OP_Cosh:
    case OX_OP_Dropout:
    case OX_OP_Elu:
    case OX_OP_Erf:
    case OX_OP_Exp:
    case OX_OP_Expm1:
    case OX_OP_Floor:
    case OX_OP_Gelu:
    case OX_OP_HardSigmoid:
    case OX_OP_HardSwish:
    case OX_OP_Identity:
    case OX_OP_IsInf:
    case OX_OP_IsNaN:
    case OX_OP_LabelEncoder:
    case OX_OP_LeakyRelu:
    case OX_OP_Log:
    case OX_OP_Log1p:
    case OX_OP_Mish:
    case OX_OP_MsGelu:
    case OX_OP_MsQuickGelu:
    case OX_OP_Neg:
    case OX_OP_Not:
    case OX_OP_RandomNormalLike:
    case OX_OP_RandomUniformLike:
    case OX_OP_Reciprocal:
    case OX_OP_RegexFullMatch:
    case OX_OP_Relu:
    case OX_OP_Round:
    case OX_OP_Selu:
    case OX_OP_Shrink:
    case OX_OP_Sigmoid:
    case OX_OP_Sign:
    case OX_OP_Sin:
    case OX_OP_Sinh:
    case OX_OP_Softplus:
    case OX_OP_Softsign:
    case OX_OP_Sqrt:
    case OX_OP_Swish:
    case OX_OP_Tan:
    case OX_OP_Tanh:
    case OX_OP_ThresholdedRelu: return true;
    default: return false;
    }
}

// For an op whose first axis is a batch by its definition: the inputs that have it, a bit for each.
static uint32_t inputs_with_batch(const ox_route *r) {
    const ox_node_spec *spec = r->spec;
    switch (spec->schema->op) {
    case OX_OP_AveragePool:
    case OX_OP_Col2Im:
    case OX_OP_Conv:
    case OX_OP_ConvInteger:
    case OX_OP_ConvTranspose:
    case OX_OP_DepthToSpace:
    case OX_OP_GlobalAveragePool:
    case OX_OP_GlobalLpPool:
    case OX_OP_GlobalMaxPool:
    case OX_OP_GroupNormalization:
    case OX_OP_InstanceNormalization:
    case OX_OP_LRN:
    case OX_OP_LpPool:
    case OX_OP_MsFusedConv:
    case OX_OP_Multinomial:
    case OX_OP_QLinearConv:
    case OX_OP_STFT:
    case OX_OP_SpaceToDepth: return 1;
    case OX_OP_MaxPool: return spec->output_count == 1; // its indices count through the batch
    case OX_OP_BatchNormalization:
        return spec->output_count == 1 && !ox_attrs_int(spec->attrs, "training_mode", 0);
    case OX_OP_Imputer:
    case OX_OP_LinearClassifier:
    case OX_OP_LinearRegressor:
    case OX_OP_Normalizer:
    case OX_OP_SVMClassifier:
    case OX_OP_SVMRegressor:
    case OX_OP_Scaler:
    case OX_OP_TreeEnsemble:
    case OX_OP_TreeEnsembleClassifier:
    case OX_OP_TreeEnsembleRegressor: return r->inputs[0].slice.rank == 2;
    case OX_OP_GridSample: return 3;
    case OX_OP_TensorScatter: return 7;
    case OX_OP_DeformConv: return 1 | 1 << 2 | 1 << 4;
    case OX_OP_RotaryEmbedding: return spec->input_count > 3 ? 1 | 1 << 3 : 7;
    case OX_OP_Attention: return 0x7F;
    case OX_OP_MsSkipLayerNormalization:
    case OX_OP_MsSkipSimplifiedLayerNormalization:
        return r->inputs[0].slice.rank == 3 && r->inputs[1].slice.rank == 3 ? 3 : 0;
    default: return 0;
    }
}

static uint32_t position_of(const ox_node_spec *spec, const char *name) {
    uint32_t position = 0;
    while (position < spec->schema->input_count && strcmp(spec->schema->inputs[position].name, name) != 0)
        position++;
    return position < spec->schema->input_count ? position : spec->input_count;
}

ox_setting ox_setting_of(const ox_graph *g, const ox_node_spec *spec, const char *name) {
    const ox_attr *attr = ox_attrs_find(spec->attrs, name);
    if (attr)
        return attr->kind == OX_ATTR_INTS ? (ox_setting){attr->integers, attr->count, true, true}
                                          : (ox_setting){&attr->integer, 1, true, attr->kind == OX_ATTR_INT};
    uint32_t position = position_of(spec, name);
    ox_id input = position < spec->input_count ? spec->inputs[position] : 0;
    const ox_content *content = ox_value_at(g, input)->content;
    if (!content || content->is_real)
        return (ox_setting){.is_given = input != 0, .is_known = !input};
    return (ox_setting){ox_content_syms(content), content->count, true, true};
}

static int rank_of(const ox_route *r, uint32_t input) {
    return input < r->spec->input_count && r->inputs[input].id ? r->inputs[input].slice.rank : 0;
}

static int axis_attr(const ox_route *r, int64_t fallback, int rank) {
    int64_t axis = ox_attrs_int(r->spec->attrs, "axis", fallback);
    return (int)(axis < 0 ? axis + rank : axis);
}

// Where the axis is in the list: -1 if it is not there, and -2 if that is not known.
static int find_axis(ox_setting axes, int axis, int rank) {
    int found = axes.is_known ? -1 : -2;
    for (uint32_t i = 0; i < axes.count; i++) {
        if (!ox_sym_is_const(axes.items[i]))
            return -2;
        found = axes.items[i] == axis || axes.items[i] == axis - rank ? (int)i : found;
    }
    return found;
}

static bool take(ox_route *r, uint32_t input, int axis) {
    if (input < r->spec->input_count && r->inputs[input].id)
        r->input_axes[input] = (int8_t)axis;
    return 0 <= axis && axis < rank_of(r, input);
}

// The input is aligned at the end with a result of that rank.
static void take_broadcast(ox_route *r, uint32_t input, int axis, int rank) {
    take(r, input, axis - (rank - rank_of(r, input)));
    if (input < r->spec->input_count)
        r->broadcasts[input] = true;
}

static bool give(ox_route *r, int axis) {
    memset(r->output_axes, axis, r->spec->output_count);
    return true;
}

static bool pass_through(ox_route *r, uint32_t inputs, int axis) {
    for (uint32_t i = 0; i < inputs; i++)
        take(r, i, axis);
    return axis < rank_of(r, 0) && give(r, axis);
}

static int largest_rank(const ox_route *r) {
    int rank = 0;
    for (uint32_t i = 0; i < r->spec->input_count; i++)
        rank = rank_of(r, i) > rank ? rank_of(r, i) : rank;
    return rank;
}

static bool broadcast_route(ox_route *r, int axis) {
    int rank = largest_rank(r);
    for (uint32_t i = 0; i < r->spec->input_count; i++)
        take_broadcast(r, i, axis, rank);
    return axis < rank && give(r, axis);
}

static bool reduction_route(ox_route *r, int axis) {
    bool picks = r->spec->schema->op == OX_OP_ArgMax || r->spec->schema->op == OX_OP_ArgMin;
    ox_sym picked = axis_attr(r, 0, rank_of(r, 0));
    ox_setting axes = picks ? (ox_setting){&picked, 1, true, true} : ox_setting_of(r->g, r->spec, "axes");
    if (find_axis(axes, axis, rank_of(r, 0)) != -1 ||
        (!axes.count && !ox_attrs_int(r->spec->attrs, "noop_with_empty_axes", 0)))
        return false;
    int result = axis;
    for (int i = 0; i < axis && !ox_attrs_int(r->spec->attrs, "keepdims", 1); i++)
        result -= find_axis(axes, i, rank_of(r, 0)) >= 0;
    return take(r, 0, axis) && give(r, result);
}

// The routes are the axes of the result.
static bool product_route(ox_route *r, uint32_t second, int axis) {
    bool has_rows = rank_of(r, 0) > 1;
    bool has_columns = rank_of(r, second) > 1;
    int rank = rank_of(r, 0) > rank_of(r, second) ? rank_of(r, 0) : rank_of(r, second);
    give(r, axis);
    if (axis < rank - 2) {
        for (uint32_t i = 0; i <= second; i += second)
            if (rank_of(r, i) > 1)
                take_broadcast(r, i, axis, rank);
        return true;
    }
    if (has_rows && axis == rank - 2)
        return take(r, 0, rank_of(r, 0) - 2);
    return has_columns && axis == rank - 2 + has_rows && take(r, second, rank_of(r, second) - 1);
}

// The letters of a term, with digits for an ellipsis, counted from its end. Returns what follows the term.
static const char *spell_term(const char *term, int rank, char letters[MOST_LETTERS]) {
    size_t size = strcspn(term, ",-");
    int named = 0;
    int count = 0;
    for (size_t i = 0; i < size; i++)
        named += isalpha((unsigned char)term[i]) != 0;
    for (size_t i = 0; i < size && count < OX_MAX_RANK; i++) {
        if (isalpha((unsigned char)term[i]))
            letters[count++] = term[i];
        for (; term[i] == '.' && named < rank && count < OX_MAX_RANK; named++)
            letters[count++] = (char)(rank - named);
    }
    letters[count] = '\0';
    return term + size + (term[size] != '\0');
}

static bool einsum_route(ox_route *r, int axis) {
    const char *term = ox_attrs_string(r->spec->attrs, "equation", "");
    const char *arrow = strstr(term, "->");
    char letters[MOST_LETTERS];
    int ellipsis = 0;
    const char *next = term;
    for (uint32_t i = 0; arrow && i < r->spec->input_count; i++) {
        next = spell_term(next, rank_of(r, i), letters);
        for (const char *c = letters; *c; c++)
            ellipsis = !isalpha((unsigned char)*c) && *c > ellipsis ? *c : ellipsis;
    }
    if (!arrow)
        return false;
    spell_term(arrow + 2, 0, letters);
    spell_term(arrow + 2, (int)strlen(letters) + ellipsis, letters);
    if (axis >= (int)strlen(letters))
        return false;
    char wanted = letters[axis];
    for (uint32_t i = 0; i < r->spec->input_count; i++) {
        term = spell_term(term, rank_of(r, i), letters);
        const char *found = strchr(letters, wanted);
        if (found && strchr(found + 1, wanted))
            return false;
        if (found)
            take(r, i, (int)(found - letters));
    }
    return give(r, axis);
}

// The routes are the axes of the result.
static bool gather_route(ox_route *r, int axis) {
    int gathered = axis_attr(r, 0, rank_of(r, 0));
    give(r, axis);
    if (axis < gathered)
        return take(r, 0, axis);
    return axis < gathered + rank_of(r, 1) ? take(r, 1, axis - gathered)
                                           : take(r, 0, axis - rank_of(r, 1) + 1);
}

static bool gather_nd_route(ox_route *r, int axis) {
    int shared = (int)ox_attrs_int(r->spec->attrs, "batch_dims", 0);
    int leading = rank_of(r, 1) - 1;
    ox_sym depth = leading < 0 ? OX_UNKNOWN : r->inputs[1].slice.dims[leading];
    give(r, axis);
    if (axis < shared)
        take(r, 0, axis);
    if (axis < leading)
        return take(r, 1, axis);
    return ox_sym_is_const(depth) && take(r, 0, axis - leading + shared + (int)depth);
}

// Of an op with a list of settings, one for each of its `axes` or else for each axis: the axis's place in it.
static int place_in_settings(const ox_route *r, int axis) {
    ox_setting axes = ox_setting_of(r->g, r->spec, "axes");
    return axes.is_given ? find_axis(axes, axis, rank_of(r, 0)) : axis;
}

static bool is_number(ox_setting list, int64_t index, ox_sym number) {
    return 0 <= index && index < list.count && list.items[index] == number;
}

static bool slice_skips(const ox_route *r, int axis) {
    ox_setting starts = ox_setting_of(r->g, r->spec, "starts");
    const ox_shape *given = r->spec->input_count > 1 ? &r->inputs[1].slice : NULL;
    ox_sym count = !given ? starts.count : given->rank == 1 ? given->dims[0] : OX_UNKNOWN;
    int setting = place_in_settings(r, axis);
    return setting == -1 || (ox_sym_is_const(count) && setting >= count);
}

static bool pad_skips(const ox_route *r, int axis) {
    ox_setting pads = ox_setting_of(r->g, r->spec, "pads");
    int setting = place_in_settings(r, axis);
    return setting == -1 || (is_number(pads, setting, 0) && is_number(pads, setting + pads.count / 2, 0));
}

// Only the axes before an image's are taken, and batch_nodes.c adjusts the sizes.
static bool resize_skips(const ox_route *r, int axis) {
    const ox_node_spec *spec = r->spec;
    const char *mode = ox_attrs_string(spec->attrs, "coordinate_transformation_mode", "");
    int setting = place_in_settings(r, axis);
    ox_setting sizes = ox_setting_of(r->g, spec, "sizes");
    if (setting == -1)
        return true;
    if (setting < 0 || axis < 0 || axis > 1 || strncmp(mode, "tf_", 3) == 0)
        return false;
    if (sizes.is_given)
        return is_number(sizes, setting, r->inputs[0].slice.dims[axis]) &&
               strcmp(ox_attrs_string(spec->attrs, "keep_aspect_ratio_policy", "stretch"), "stretch") == 0;
    const ox_attr *listed = ox_attrs_find(spec->attrs, "scales");
    uint32_t position = position_of(spec, "scales");
    const ox_content *scales =
        ox_value_at(r->g, position < spec->input_count ? spec->inputs[position] : 0)->content;
    return listed ? (uint32_t)setting < listed->count && listed->reals[setting] == 1
                  : scales && scales->is_real && (uint32_t)setting < scales->count &&
                        scales->items[setting].real == 1;
}

// The routes are the axes of the input. batch_nodes.c adjusts the target.
static bool expand_route(ox_route *r, int axis) {
    ox_setting target = ox_setting_of(r->g, r->spec, "shape");
    ox_sym length = rank_of(r, 1) == 1 ? r->inputs[1].slice.dims[0] : OX_UNKNOWN;
    if (!ox_sym_is_const(length) || !take(r, 0, axis))
        return false;
    int64_t entry = axis + length - rank_of(r, 0);
    return (entry < 0 || is_number(target, entry, 1) ||
            is_number(target, entry, r->inputs[0].slice.dims[axis])) &&
           give(r, entry > axis ? (int)entry : axis);
}

static bool recurrent_route(ox_route *r) {
    enum { LENGTHS = 4, FIRST_STATE = 5, SECOND_STATE = 6 };
    int axis = !ox_attrs_int(r->spec->attrs, "layout", 0);
    take(r, LENGTHS, 0);
    take(r, FIRST_STATE, axis);
    take(r, SECOND_STATE, axis);
    give(r, axis);
    r->output_axes[0] = (int8_t)(2 * axis);
    return take(r, 0, axis);
}

static bool transpose_route(ox_route *r, int axis) {
    ox_setting order = ox_setting_of(r->g, r->spec, "perm");
    return take(r, 0, axis) &&
           give(r, order.is_given ? find_axis(order, axis, rank_of(r, 0)) : rank_of(r, 0) - 1 - axis);
}

static bool norm_route(ox_route *r, int axis) {
    for (uint32_t i = 1; i < r->spec->input_count; i++)
        take_broadcast(r, i, axis, rank_of(r, 0));
    return axis < axis_attr(r, -1, rank_of(r, 0)) && pass_through(r, 1, axis);
}

static bool batch_route(ox_route *r) {
    enum { MASK = 3 };
    uint32_t inputs = inputs_with_batch(r);
    for (uint32_t i = 0; inputs >> i; i++)
        if (inputs >> i & 1)
            take(r, i, 0);
    if (r->spec->schema->op == OX_OP_Attention)
        take_broadcast(r, MASK, 0, 4);
    return inputs && give(r, 0);
}

static bool op_route(ox_route *r, int axis) {
    const ox_node_spec *spec = r->spec;
    int rank = rank_of(r, 0);
    switch (spec->schema->op) {
    case OX_OP_ArgMax:
    case OX_OP_ArgMin: return reduction_route(r, axis);
    case OX_OP_Hardmax:
    case OX_OP_LogSoftmax:
    case OX_OP_Softmax:
        if (spec->schema->since < FIRST_WITH_ONE_SOFTMAX_AXIS)
            return axis < axis_attr(r, 1, rank) && pass_through(r, 1, axis);
        // fall through
    case OX_OP_LpNormalization:
    case OX_OP_TopK: return axis != axis_attr(r, -1, rank) && pass_through(r, 1, axis);
    case OX_OP_Split: return axis != axis_attr(r, 0, rank) && pass_through(r, 1, axis);
    case OX_OP_Concat:
    case OX_OP_GatherElements:
    case OX_OP_Scatter:
    case OX_OP_ScatterElements:
        return axis != axis_attr(r, 0, rank) && pass_through(r, spec->input_count, axis);
    case OX_OP_SplitToSequence: {
        bool drops = spec->input_count < 2 && !ox_attrs_int(spec->attrs, "keepdims", 1);
        int split = axis_attr(r, 0, rank);
        return axis != split && take(r, 0, axis) && give(r, axis - (drops && axis > split));
    }
    case OX_OP_CumProd:
    case OX_OP_CumSum:
    case OX_OP_LogCumSumExp: {
        ox_setting along = ox_setting_of(r->g, spec, "axis");
        return along.is_given && find_axis(along, axis, rank) == -1 && pass_through(r, 1, axis);
    }
    case OX_OP_LayerNormalization:
    case OX_OP_RMSNormalization:
    case OX_OP_SimplifiedLayerNormalization: return norm_route(r, axis);
    case OX_OP_PRelu: take_broadcast(r, 1, axis, rank); return pass_through(r, 1, axis);
    case OX_OP_GeGLU:
    case OX_OP_SwiGLU: return pass_through(r, spec->input_count, axis);
    case OX_OP_MsBiasGelu:
    case OX_OP_MsFastGelu:
    case OX_OP_MsMatMulNBits: return axis < rank - 1 && pass_through(r, 1, axis);
    case OX_OP_Det:
    case OX_OP_Trilu: return axis < rank - 2 && pass_through(r, 1, axis);
    case OX_OP_DequantizeLinear:
    case OX_OP_QuantizeLinear:
        return !ox_attrs_int(spec->attrs, "block_size", 0) &&
               (!rank_of(r, 1) || r->inputs[1].slice.dims[0] == 1 || axis != axis_attr(r, 1, rank)) &&
               pass_through(r, 1, axis);
    case OX_OP_OneHot: return take(r, 0, axis) && give(r, axis + (axis >= axis_attr(r, -1, rank + 1)));
    case OX_OP_MatMul: return product_route(r, 1, axis);
    case OX_OP_MatMulInteger:
        return rank_of(r, 2) < 1 && rank_of(r, 3) < 2 && axis < rank - 1 && product_route(r, 1, axis);
    case OX_OP_QLinearMatMul:
        return rank_of(r, 1) < 1 && rank_of(r, 4) < 2 && rank_of(r, 6) < 1 && axis < rank - 1 &&
               product_route(r, 3, axis);
    case OX_OP_Gemm:
        take_broadcast(r, 2, axis, 2);
        return axis < 2 && give(r, axis) &&
               take(r, (uint32_t)axis,
                    axis ^ (ox_attrs_int(spec->attrs, axis ? "transB" : "transA", 0) != 0));
    case OX_OP_Einsum: return einsum_route(r, axis);
    case OX_OP_Gather: return gather_route(r, axis);
    case OX_OP_GatherND: return gather_nd_route(r, axis);
    case OX_OP_Transpose: return transpose_route(r, axis);
    case OX_OP_Expand: return expand_route(r, axis);
    case OX_OP_Slice: return slice_skips(r, axis) && pass_through(r, 1, axis);
    case OX_OP_Pad: return pad_skips(r, axis) && pass_through(r, 1, axis);
    case OX_OP_Tile:
        return is_number(ox_setting_of(r->g, spec, "repeats"), axis, 1) && pass_through(r, 1, axis);
    case OX_OP_Resize:
    case OX_OP_Upsample: return axis < rank && resize_skips(r, axis) && pass_through(r, 1, axis);
    case OX_OP_GRU:
    case OX_OP_LSTM:
    case OX_OP_RNN: return !axis && recurrent_route(r);
    default: return !axis && batch_route(r);
    }
}

int ox_route_limit(const ox_route *route) {
    int limit = route->spec->schema->op == OX_OP_Einsum ? OX_MAX_RANK : 2 * largest_rank(route);
    for (uint32_t i = 0; i < route->spec->input_count; i++)
        if (rank_of(route, i) == OX_NO_RANK)
            return 0;
    return limit < OX_MAX_RANK ? limit : OX_MAX_RANK;
}

bool ox_find_route(ox_route *route, int number) {
    ox_op op = route->spec->schema->op;
    memset(route->input_axes, OX_OFF_ROUTE, route->spec->input_count);
    memset(route->broadcasts, false, route->spec->input_count);
    return ox_op_broadcasts(op) ? broadcast_route(route, number)
           : is_elementwise(op) ? pass_through(route, 1, number)
           : ox_op_reduces(op)  ? reduction_route(route, number)
                                : op_route(route, number);
}
