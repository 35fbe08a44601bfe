// The rules of conversion. `up` leads to a newer version, `down` to an older one, and `expand` writes the op
// with others where it does not exist.
#ifndef OX_CONVERT_RULES_H
#define OX_CONVERT_RULES_H

#include "convert/draft.h"

typedef void ox_convert_rule(ox_draft *d);

// The rule for the step from this version toward the target, or NULL.
ox_convert_rule *ox_convert_rule_for(const ox_schema *schema, int target);

// The version of ai.onnx.ml at which the node fits in. It may move earlier nodes to a newer one.
int ox_convert_ml_target(ox_graph *g, const ox_node_spec *spec);

// axes.c
ox_convert_rule ox_down_negative_axes, ox_up_softmax, ox_down_softmax, ox_down_reduce, ox_up_split,
    ox_down_split, ox_up_dft, ox_down_dft;

// layout.c
ox_convert_rule ox_down_shape, ox_down_reshape, ox_down_pad, ox_down_slice, ox_down_slice_axes, ox_up_scatter,
    ox_expand_scatter_elements, ox_down_gather_nd, ox_expand_trilu, ox_down_constant, ox_down_optional,
    ox_down_identity;

// image.c
ox_convert_rule ox_up_upsample, ox_expand_resize, ox_up_resize_11, ox_down_resize_11, ox_up_resize_13,
    ox_down_resize_13, ox_down_resize_18, ox_up_resize_19, ox_up_roi_align, ox_down_roi_align,
    ox_up_grid_sample, ox_down_grid_sample;

// tf_resize.c
ox_convert_rule ox_up_tf_half_pixel;

// norm.c
ox_convert_rule ox_up_batch_norm_9, ox_up_batch_norm_14, ox_down_batch_norm, ox_up_group_norm,
    ox_expand_group_norm, ox_expand_layer_norm, ox_expand_rms_norm, ox_up_dropout_10, ox_up_dropout_12,
    ox_down_dropout_10, ox_down_dropout_12;

// numbers.c
ox_convert_rule ox_up_clip, ox_down_clip, ox_down_broadcast, ox_down_small_integers, ox_up_integers_as_floats,
    ox_down_mod, ox_down_gemm_11, ox_down_gemm_29, ox_up_hamming, ox_down_hamming, ox_down_per_axis,
    ox_up_quantize, ox_down_quantize_21, ox_down_quantize_23;

// Follows the rule of any step down: 16-bit floats that the older version lacks are computed in float32.
ox_convert_rule ox_down_short_floats;

// elementwise.c
ox_convert_rule ox_expand_gelu, ox_expand_swish, ox_expand_hard_swish, ox_expand_mish, ox_expand_celu,
    ox_expand_thresholded_relu, ox_expand_or_equal, ox_expand_cast_like;

// attention.c
ox_convert_rule ox_expand_attention, ox_up_attention_24, ox_down_attention_24, ox_up_attention_25,
    ox_down_attention_25, ox_expand_rotary_embedding;

// scan.c
ox_convert_rule ox_up_scan, ox_down_scan, ox_down_scan_axes;

// ml.c
ox_convert_rule ox_up_label_encoder;

// trees.c
ox_convert_rule ox_expand_tree_ensemble;

// A TreeEnsemble's attributes as those of a TreeEnsembleRegressor of version 3, or NULL.
const ox_attr *ox_regressor_attrs(ox_graph *g, const ox_attr *attrs, ox_id input);

#endif
