// The rules, by the file that holds them, and the few helpers that one family lends to another.
#ifndef OX_INFER_RULES_H
#define OX_INFER_RULES_H

#include "infer/rule.h"

typedef void ox_rule_function(ox_rule *r);
extern ox_rule_function *const ox_rules[OX_OP_COUNT];

// These run before the rule, and bind the type variables.
bool ox_check_signature(ox_rule *r);
bool ox_check_modes(ox_rule *r);

// attention.c
ox_rule_function ox_rule_attention, ox_rule_flex_attention, ox_rule_linear_attention,
    ox_rule_rotary_embedding, ox_rule_ms_rotary_embedding, ox_rule_ms_multi_head_attention,
    ox_rule_ms_group_query_attention;

// control.c
ox_rule_function ox_rule_if, ox_rule_loop, ox_rule_scan, ox_rule_sequence_map;

// conv.c
ox_rule_function ox_rule_conv, ox_rule_deform_conv, ox_rule_conv_transpose, ox_rule_col2im,
    ox_rule_causal_conv_with_state;

// einsum.c
ox_rule_function ox_rule_einsum;

// elementwise.c
ox_rule_function ox_rule_same_shape, ox_rule_unary, ox_rule_broadcast, ox_rule_equal_shapes, ox_rule_variadic,
    ox_rule_prelu, ox_rule_clip, ox_rule_dropout, ox_rule_identity, ox_rule_cast, ox_rule_bit_cast,
    ox_rule_ms_bias_gelu, ox_rule_ms_bias_split_gelu;
void ox_set_dtype_from(ox_rule *r, const char *attribute, ox_dtype fallback);

// generate.c
ox_rule_function ox_rule_constant, ox_rule_constant_of_shape, ox_rule_range, ox_rule_random, ox_rule_like,
    ox_rule_multinomial;

// image.c
ox_rule_function ox_rule_pad, ox_rule_center_crop_pad, ox_rule_depth_to_space, ox_rule_space_to_depth,
    ox_rule_grid_sample, ox_rule_affine_grid, ox_rule_image_decoder;

// index.c
ox_rule_function ox_rule_gather, ox_rule_gather_elements, ox_rule_scatter_elements, ox_rule_gather_nd,
    ox_rule_scatter_nd, ox_rule_tensor_scatter, ox_rule_one_hot, ox_rule_reverse_sequence, ox_rule_trilu;

// join.c
ox_rule_function ox_rule_concat, ox_rule_split;
void ox_check_parts(ox_rule *r, ox_list sizes, ox_sym whole);

// layout.c
ox_rule_function ox_rule_shape, ox_rule_size, ox_rule_flatten, ox_rule_squeeze, ox_rule_unsqueeze,
    ox_rule_transpose, ox_rule_expand, ox_rule_tile;
bool ox_axis_mask(ox_rule *r, ox_list list, int rank, uint64_t *mask);

// matmul.c
ox_rule_function ox_rule_matmul, ox_rule_gemm, ox_rule_det, ox_rule_grouped_matmul, ox_rule_ms_matmul_n_bits;

// ml.c
ox_rule_function ox_rule_array_feature_extractor, ox_rule_cast_map, ox_rule_category_mapper,
    ox_rule_dict_vectorizer, ox_rule_feature_vectorizer, ox_rule_label_encoder, ox_rule_one_hot_encoder,
    ox_rule_classifier, ox_rule_regressor, ox_rule_zip_map;

// norm.c
ox_rule_function ox_rule_along_axis, ox_rule_cumulative, ox_rule_batch_norm, ox_rule_channel_norm,
    ox_rule_mean_variance_norm, ox_rule_layer_norm, ox_rule_ms_skip_norm;

// pool.c
ox_rule_function ox_rule_pool, ox_rule_max_unpool, ox_rule_global_pool, ox_rule_max_roi_pool,
    ox_rule_roi_align;

// quantize.c
ox_rule_function ox_rule_quantize_linear, ox_rule_dequantize_linear, ox_rule_dynamic_quantize_linear,
    ox_rule_dequantize_packed, ox_rule_pack, ox_rule_unpack;

// recurrent.c
ox_rule_function ox_rule_recurrent;

// reduce.c
ox_rule_function ox_rule_reduce, ox_rule_arg_reduce, ox_rule_loss;

// reshape.c
ox_rule_function ox_rule_reshape;

// resize.c
ox_rule_function ox_rule_resize;

// select.c
ox_rule_function ox_rule_non_zero, ox_rule_compress, ox_rule_unique, ox_rule_top_k,
    ox_rule_non_max_suppression;

// sequence.c
ox_rule_function ox_rule_sequence_empty, ox_rule_sequence_construct, ox_rule_sequence_insert,
    ox_rule_sequence_erase, ox_rule_sequence_at, ox_rule_sequence_length, ox_rule_concat_from_sequence,
    ox_rule_split_to_sequence, ox_rule_optional, ox_rule_optional_get_element, ox_rule_optional_has_element;

// signal.c
ox_rule_function ox_rule_dft, ox_rule_stft, ox_rule_window, ox_rule_mel_weight_matrix;

// slice.c
ox_rule_function ox_rule_slice;

// text.c
ox_rule_function ox_rule_string_normalizer, ox_rule_string_split, ox_rule_tf_idf_vectorizer;

// training.c
ox_rule_function ox_rule_optimizer, ox_rule_gradient;

#endif
