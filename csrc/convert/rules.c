// Which steps have a rule. The tests hold a ledger of all the others, each with the reason why it needs none.
#include "convert/rules.h"

// Steps into later versions have not been compared with their predecessors, and are refused.
enum { REVIEWED_OPSET = 29, REVIEWED_ML_OPSET = 5 };

// A step is named by the newer of its two versions. Down from an op's first version there is no such op.
typedef struct {
    int version;
    ox_convert_rule *up, *down;
} step;

// clang-format off
#define NEGATIVE_AXES {11, NULL, ox_down_negative_axes}
#define SMALL_INTEGERS(version) {version, NULL, ox_down_small_integers}
#define SOFTMAX {NEGATIVE_AXES, {13, ox_up_softmax, ox_down_softmax}}
#define REDUCE NEGATIVE_AXES, {18, NULL, ox_down_reduce}
#define BROADCAST {8, NULL, ox_down_broadcast}
#define EXPAND(version, rule) {{version, NULL, rule}}

static const step steps[OX_OP_COUNT][5] = {
    [OX_OP_Add] = {SMALL_INTEGERS(14)},
    [OX_OP_ArgMax] = {NEGATIVE_AXES},
    [OX_OP_ArgMin] = {NEGATIVE_AXES},
    [OX_OP_Attention] = {{23, NULL, ox_expand_attention}, {24, ox_up_attention_24, ox_down_attention_24},
                         {25, ox_up_attention_25, ox_down_attention_25}},
    [OX_OP_BatchNormalization] = {{9, ox_up_batch_norm_9, NULL}, {14, ox_up_batch_norm_14, ox_down_batch_norm}},
    [OX_OP_CastLike] = EXPAND(15, ox_expand_cast_like),
    [OX_OP_Celu] = EXPAND(12, ox_expand_celu),
    [OX_OP_Clip] = {{11, ox_up_clip, ox_down_clip}},
    [OX_OP_Compress] = {NEGATIVE_AXES},
    [OX_OP_Concat] = {NEGATIVE_AXES},
    [OX_OP_Constant] = {{9, NULL, ox_down_constant}, {12, NULL, ox_down_constant}},
    [OX_OP_DFT] = {{20, ox_up_dft, ox_down_dft}},
    [OX_OP_DequantizeLinear] = {{13, NULL, ox_down_per_axis}, {23, NULL, ox_down_quantize_23}},
    [OX_OP_Div] = {SMALL_INTEGERS(14)},
    [OX_OP_Dropout] = {{10, ox_up_dropout_10, ox_down_dropout_10}, {12, ox_up_dropout_12, ox_down_dropout_12}},
    [OX_OP_Erf] = {{13, ox_up_integers_as_floats, NULL}},
    [OX_OP_Flatten] = {NEGATIVE_AXES},
    [OX_OP_GatherND] = {{29, NULL, ox_down_gather_nd}},
    [OX_OP_GeGLU] = EXPAND(29, ox_expand_gelu),
    [OX_OP_Gelu] = EXPAND(20, ox_expand_gelu),
    [OX_OP_Gemm] = {{11, NULL, ox_down_gemm_11}, {29, NULL, ox_down_gemm_29}},
    [OX_OP_GreaterOrEqual] = EXPAND(12, ox_expand_or_equal),
    [OX_OP_GridSample] = {{20, ox_up_grid_sample, ox_down_grid_sample}},
    [OX_OP_GroupNormalization] = {{21, ox_up_group_norm, ox_expand_group_norm}},
    [OX_OP_HammingWindow] = {{29, ox_up_hamming, ox_down_hamming}},
    [OX_OP_HardSwish] = EXPAND(14, ox_expand_hard_swish),
    [OX_OP_Hardmax] = SOFTMAX,
    [OX_OP_Identity] = {{14, NULL, ox_down_identity}, {16, NULL, ox_down_identity}},
    [OX_OP_LabelEncoder] = {{2, ox_up_label_encoder, NULL}},
    [OX_OP_LayerNormalization] = EXPAND(17, ox_expand_layer_norm),
    [OX_OP_LessOrEqual] = EXPAND(12, ox_expand_or_equal),
    [OX_OP_LogSoftmax] = SOFTMAX,
    [OX_OP_Max] = {BROADCAST},
    [OX_OP_Mean] = {BROADCAST},
    [OX_OP_Min] = {BROADCAST},
    [OX_OP_Mish] = EXPAND(18, ox_expand_mish),
    [OX_OP_Mod] = {{28, NULL, ox_down_mod}},
    [OX_OP_Mul] = {SMALL_INTEGERS(14)},
    [OX_OP_OptionalGetElement] = {{18, NULL, ox_down_optional}},
    [OX_OP_OptionalHasElement] = {{18, NULL, ox_down_optional}},
    [OX_OP_Pad] = {{18, NULL, ox_down_pad}},
    [OX_OP_QuantizeLinear] = {{13, NULL, ox_down_per_axis}, {19, ox_up_quantize, NULL},
                              {21, NULL, ox_down_quantize_21}, {23, NULL, ox_down_quantize_23}},
    [OX_OP_RMSNormalization] = EXPAND(23, ox_expand_rms_norm),
    [OX_OP_ReduceL1] = {REDUCE},
    [OX_OP_ReduceL2] = {REDUCE},
    [OX_OP_ReduceLogSum] = {REDUCE, {28, ox_up_integers_as_floats, NULL}},
    [OX_OP_ReduceLogSumExp] = {REDUCE, {28, ox_up_integers_as_floats, NULL}},
    [OX_OP_ReduceMax] = {REDUCE, SMALL_INTEGERS(12), SMALL_INTEGERS(20)},
    [OX_OP_ReduceMean] = {REDUCE},
    [OX_OP_ReduceMin] = {REDUCE, SMALL_INTEGERS(12), SMALL_INTEGERS(20)},
    [OX_OP_ReduceProd] = {REDUCE},
    [OX_OP_ReduceSum] = {NEGATIVE_AXES, {13, NULL, ox_down_reduce}},
    [OX_OP_ReduceSumSquare] = {REDUCE},
    [OX_OP_Reshape] = {{14, NULL, ox_down_reshape}},
    [OX_OP_Resize] = {{10, NULL, ox_expand_resize}, {11, ox_up_resize_11, ox_down_resize_11},
                      {13, ox_up_resize_13, ox_down_resize_13}, {18, NULL, ox_down_resize_18},
                      {19, ox_up_resize_19, NULL}},
    [OX_OP_RoiAlign] = {{16, ox_up_roi_align, ox_down_roi_align}},
    [OX_OP_RotaryEmbedding] = EXPAND(23, ox_expand_rotary_embedding),
    [OX_OP_Scan] = {{9, ox_up_scan, ox_down_scan}, {11, NULL, ox_down_scan_axes}},
    [OX_OP_Scatter] = {{11, ox_up_scatter, NULL}},
    [OX_OP_ScatterElements] = EXPAND(11, ox_expand_scatter_elements),
    [OX_OP_Shape] = {{15, NULL, ox_down_shape}},
    [OX_OP_Slice] = {{10, NULL, ox_down_slice}, {11, NULL, ox_down_slice_axes}},
    [OX_OP_Softmax] = SOFTMAX,
    [OX_OP_Split] = {NEGATIVE_AXES, {18, ox_up_split, ox_down_split}},
    [OX_OP_Squeeze] = {NEGATIVE_AXES},
    [OX_OP_Sub] = {SMALL_INTEGERS(14)},
    [OX_OP_Sum] = {BROADCAST},
    [OX_OP_SwiGLU] = EXPAND(28, ox_expand_swish),
    [OX_OP_Swish] = EXPAND(24, ox_expand_swish),
    [OX_OP_ThresholdedRelu] = EXPAND(10, ox_expand_thresholded_relu),
    [OX_OP_TreeEnsemble] = EXPAND(5, ox_expand_tree_ensemble),
    [OX_OP_Trilu] = EXPAND(14, ox_expand_trilu),
    [OX_OP_Unsqueeze] = {NEGATIVE_AXES},
    [OX_OP_Upsample] = {{10, ox_up_upsample, NULL}},
};
// clang-format on

static void refuse_unreviewed(ox_draft *d) {
    OX_REFUSE(d, "the op changed in a way that this version of oxtrace does not know");
}

ox_convert_rule *ox_convert_rule_for(const ox_schema *schema, int target) {
    bool is_up = target > schema->until;
    int version = is_up ? schema->until + 1 : schema->since;
    if (version > (schema->domain[0] ? REVIEWED_ML_OPSET : REVIEWED_OPSET))
        return refuse_unreviewed;
    const step *own = steps[schema->op];
    for (uint32_t i = 0; i < OX_COUNT(steps[0]) && own[i].version; i++)
        if (own[i].version == version)
            return is_up ? own[i].up : own[i].down;
    return NULL;
}
