// Nodes that the specification allows and onnx's own inference, or onnxruntime, trips over.
// Each is recorded in a form with the same meaning that they get right.
#ifndef OX_TRACE_REPAIR_H
#define OX_TRACE_REPAIR_H

#include "infer/infer.h"
#include "trace/record.h"

// Returns what it recorded in the node's place: no results if the node is fine as it is, or after a failure.
typedef ox_results ox_repair(ox_graph *g, const ox_node_spec *spec);

// By op, with NULL for most, and for an open signature.
extern ox_repair *const ox_repairs[OX_OP_COUNT + 1];

// The node's inputs, with a Reshape after each whose size onnx gets wrong. Without it the checker, and
// onnxruntime as it loads, would refuse the nodes that rely on the true size.
const ox_id *ox_reshape_misinferred(ox_graph *g, const ox_node_spec *spec);

// ---- What repairs are written with

static inline ox_id ox_spec_input(const ox_node_spec *spec, uint32_t input) {
    return input < spec->input_count ? spec->inputs[input] : 0;
}

static inline const ox_value *ox_spec_value(const ox_graph *g, const ox_node_spec *spec, uint32_t input) {
    return ox_value_at(g, ox_spec_input(spec, input));
}

// What the node would give. Fails, with NULL, as recording it would.
const ox_fact *ox_spec_facts(ox_graph *g, const ox_node_spec *spec);

// Records the node with another input, with which its repair must come to an end.
ox_results ox_append_with(ox_graph *g, const ox_node_spec *spec, uint32_t input, ox_id value);

ox_results ox_only_result(ox_graph *g, ox_id value);

ox_repair ox_repair_auto_pad;                                                // auto_pad.c
ox_repair ox_repair_clip, ox_repair_gather, ox_repair_matmul, ox_repair_mul; // fusion.c

#endif
