// Attributes that name one of a few modes.
#include "infer/rule.h"

#define ANY_OP OX_OP_COUNT
#define COORDINATES "half_pixel, pytorch_half_pixel, align_corners, asymmetric, tf_crop_and_resize"

// The first row that fits counts, so an op's newer versions come first. A mode is allowed before its
// opset where exporters write it there and runtimes run it.
OX_BECAUSE(retired_modes_run);
static const struct {
    const char *attribute;
    ox_op op;
    int since;
    const char *choices;
} modes[] = {
    {"activation", OX_OP_CausalConvWithState, 0, "none, silu, swish"},
    {"aggregate_function", ANY_OP, 0, "AVERAGE, SUM, MIN, MAX"},
    {"approximate", ANY_OP, 0, "none, tanh"},
    {"auto_pad", ANY_OP, 0, "NOTSET, SAME_UPPER, SAME_LOWER, VALID"},
    {"case_change_action", ANY_OP, 0, "NONE, LOWER, UPPER"},
    {"cast_to", ANY_OP, 0, "TO_FLOAT, TO_STRING, TO_INT64"},
    {"coordinate_transformation_mode", OX_OP_Resize, 19, COORDINATES ", half_pixel_symmetric"},
    {"coordinate_transformation_mode", OX_OP_Resize, 0, COORDINATES ", tf_half_pixel_for_nn"},
    {"coordinate_transformation_mode", OX_OP_RoiAlign, 0, "half_pixel, output_half_pixel"},
    {"direction", OX_OP_BitShift, 0, "LEFT, RIGHT"},
    {"direction", ANY_OP, 0, "forward, reverse, bidirectional"},
    {"keep_aspect_ratio_policy", ANY_OP, 0, "stretch, not_larger, not_smaller"},
    {"kernel_type", ANY_OP, 0, "LINEAR, POLY, RBF, SIGMOID"},
    {"map_form", ANY_OP, 0, "DENSE, SPARSE"},
    {"mode", OX_OP_DepthToSpace, 0, "DCR, CRD"},
    {"mode", OX_OP_GridSample, 20, "linear, nearest, cubic"},
    {"mode", OX_OP_GridSample, 0, "bilinear, nearest, bicubic"},
    {"mode", OX_OP_Momentum, 0, "standard, nesterov"},
    {"mode", OX_OP_Pad, 0, "constant, reflect, edge, wrap"},
    {"mode", OX_OP_Resize, 11, "nearest, linear, cubic"},
    {"mode", OX_OP_Resize, 0, "nearest, linear"},
    {"mode", OX_OP_RoiAlign, 0, "avg, max"},
    {"mode", OX_OP_SpaceToDepth, 0, "DCR, CRD"},
    {"mode", OX_OP_TensorScatter, 0, "linear, circular"},
    {"mode", OX_OP_TfIdfVectorizer, 0, "TF, IDF, TFIDF"},
    {"mode", OX_OP_Upsample, 0, "nearest, linear"},
    {"nearest_mode", ANY_OP, 0, "round_prefer_floor, round_prefer_ceil, floor, ceil"},
    {"norm", ANY_OP, 0, "MAX, L1, L2"},
    {"padding_mode", ANY_OP, 0, "zeros, border, reflection"},
    {"pixel_format", ANY_OP, 0, "RGB, BGR, Grayscale"},
    {"post_transform", ANY_OP, 0, "NONE, SOFTMAX, LOGISTIC, SOFTMAX_ZERO, PROBIT"},
    {"reduction", OX_OP_NegativeLogLikelihoodLoss, 0, "none, sum, mean"},
    {"reduction", OX_OP_SoftmaxCrossEntropyLoss, 0, "none, sum, mean"},
    {"reduction", ANY_OP, 29, "none, add, mul, max, min, mean"},
    {"reduction", ANY_OP, 0, "none, add, mul, max, min"},
    {"round_mode", ANY_OP, 0, "up, down, nearest"},
    {"update_rule", ANY_OP, 0, "linear, gated, delta, gated_delta"},
};

static bool is_among(const ox_attr *attr, const char *choices) {
    for (;; choices += strlen(", ")) {
        size_t size = strcspn(choices, ",");
        if (size == attr->count && memcmp(choices, attr->string, size) == 0)
            return true;
        choices += size;
        if (!*choices)
            return false;
    }
}

static const char *choices_for(const ox_rule *r, const char *attribute, int opset) {
    for (uint32_t i = 0; i < OX_COUNT(modes); i++)
        if ((modes[i].op == r->op || modes[i].op == ANY_OP) && modes[i].since <= opset &&
            modes[i].attribute[0] == attribute[0] && strcmp(modes[i].attribute, attribute) == 0)
            return modes[i].choices;
    return NULL;
}

// Runtimes disagree on what these mean when they are neither 0 nor 1.
static bool is_switch(const char *attribute) {
    static const char *const switches[] = {
        "allowzero", "ceil_mode", "fmod", "keepdims", "layout", "new_axis", "noop_with_empty_axes",
        "onesided"};
    for (uint32_t i = 0; i < OX_COUNT(switches); i++)
        if (switches[i][0] == attribute[0] && strcmp(switches[i], attribute) == 0)
            return true;
    return false;
}

bool ox_check_modes(ox_rule *r) {
    for (uint32_t i = 0; i < ox_attrs_count(r->attrs); i++) {
        const ox_attr *attr = &r->attrs[i];
        if (attr->kind == OX_ATTR_INT && (uint64_t)attr->integer > 1 && is_switch(attr->name))
            return ox_refuse_as(r, OX_E_VALUE, "'%s' must be 0 or 1", attr->name);
        const char *choices = attr->kind == OX_ATTR_STRING ? choices_for(r, attr->name, r->since) : NULL;
        // Some converters write an empty auto_pad, which runtimes take as the default.
        if (choices && !is_among(attr, choices) && (attr->count || strcmp(attr->name, "auto_pad") != 0)) {
            ox_refuse_as(r, OX_E_VALUE, "'%s' cannot be \"%.60s\" in this opset (allowed: %s)", attr->name,
                         attr->string, choices);
            return ox_error_needs_newer_opset(&r->g->error,
                                              is_among(attr, choices_for(r, attr->name, OX_NEWEST_OPSET)));
        }
    }
    return true;
}
