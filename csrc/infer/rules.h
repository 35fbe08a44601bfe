// The rules, by the file that holds them, and the few helpers that one family lends to another.
#ifndef OX_INFER_RULES_H
#define OX_INFER_RULES_H

#include "infer/rule.h"

typedef void ox_rule_function(ox_rule *r);
extern ox_rule_function *const ox_rules[OX_OP_COUNT];

// These run before the rule, and bind the type variables.
bool ox_check_signature(ox_rule *r);
bool ox_check_modes(ox_rule *r);

// elementwise.c
ox_rule_function ox_rule_same_shape, ox_rule_unary, ox_rule_broadcast, ox_rule_equal_shapes, ox_rule_variadic,
    ox_rule_prelu, ox_rule_clip, ox_rule_dropout, ox_rule_identity, ox_rule_cast, ox_rule_bit_cast;
void ox_set_dtype_from(ox_rule *r, const char *attribute, ox_dtype fallback);

// generate.c
ox_rule_function ox_rule_constant, ox_rule_constant_of_shape, ox_rule_range, ox_rule_random, ox_rule_like,
    ox_rule_multinomial;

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
ox_rule_function ox_rule_matmul, ox_rule_gemm, ox_rule_det;

// norm.c
ox_rule_function ox_rule_along_axis, ox_rule_cumulative, ox_rule_batch_norm, ox_rule_channel_norm,
    ox_rule_mean_variance_norm, ox_rule_layer_norm;

// reduce.c
ox_rule_function ox_rule_reduce, ox_rule_arg_reduce, ox_rule_loss;

// reshape.c
ox_rule_function ox_rule_reshape;

// slice.c
ox_rule_function ox_rule_slice;

#endif
