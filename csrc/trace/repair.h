// Nodes that the specification allows and the checker or a runtime trips over (target/facts.def).
// Each is recorded in a form with the same meaning that they get right.
#ifndef OX_TRACE_REPAIR_H
#define OX_TRACE_REPAIR_H

#include "infer/infer.h"
#include "trace/record.h"

// Returns what it recorded in the node's place: no results if the node is fine as it is, or after a failure.
typedef ox_results ox_repair(ox_graph *g, const ox_node_spec *spec);

// By op, with NULL for most, and for an open signature.
extern ox_repair *const ox_repairs[OX_OP_COUNT + 1];

// The node's inputs, with a Reshape after each whose size onnx gets wrong. Without it the checker would
// refuse the nodes that rely on the true size.
const ox_id *ox_reshape_misinferred(ox_graph *g, const ox_node_spec *spec);

// The permutation, if it only moves the first of three or more axes to one of the last two places.
const int64_t *ox_moves_batch_back(const ox_node *transpose);

// ---- What repairs are written with

static inline ox_id ox_spec_input(const ox_node_spec *spec, uint32_t input) {
    return input < spec->input_count ? spec->inputs[input] : 0;
}

static inline const ox_value *ox_spec_value(const ox_graph *g, const ox_node_spec *spec, uint32_t input) {
    return ox_value_at(g, ox_spec_input(spec, input));
}

static inline bool ox_is_in_subgraph(const ox_graph *g) {
    return g->body != OX_ROOT && ox_body_at(g, g->body)->function != g->body;
}

// What the node would give. Fails, with NULL, as recording it would.
const ox_fact *ox_spec_facts(ox_graph *g, const ox_node_spec *spec);

// Records the node with another input, with which its repair must come to an end.
ox_results ox_append_with(ox_graph *g, const ox_node_spec *spec, uint32_t input, ox_id value);

// Records the node with its float16 inputs widened, and narrows its result.
ox_results ox_in_float32(ox_graph *g, const ox_node_spec *spec);

ox_results ox_only_result(ox_graph *g, ox_id value);

// repair_checker.c
ox_repair ox_repair_attention, ox_repair_if, ox_repair_mean_variance_norm, ox_repair_one_hot, ox_repair_pad,
    ox_repair_resize, ox_repair_split, ox_repair_stft, ox_repair_string_normalizer, ox_repair_top_k;
// repair_kernels.c
ox_repair ox_repair_auto_pad, ox_repair_bernoulli, ox_repair_clip, ox_repair_log_of_exp,
    ox_repair_matmul_n_bits, ox_repair_scatter;
// repair_optimizer.c
ox_repair ox_repair_blocked_product, ox_repair_dequantize, ox_repair_gather, ox_repair_matmul, ox_repair_mul,
    ox_repair_pad_axes, ox_repair_relu_clip;

#endif
