// Nodes that the specification allows and onnx's own inference, or onnxruntime's optimizer, trips over.
// Each is recorded in a form with the same meaning that they get right.
#ifndef OX_TRACE_REPAIR_H
#define OX_TRACE_REPAIR_H

#include "trace/record.h"

// Returns what it recorded in the node's place: no results if the node is fine as it is, or after a failure.
typedef ox_results ox_repair(ox_graph *g, const ox_node_spec *spec);

// By op, with NULL for most, and for an open signature.
extern ox_repair *const ox_repairs[OX_OP_COUNT + 1];

// The node's inputs, with a Reshape after each whose size onnx gets wrong. Without it the checker, and
// onnxruntime as it loads, would refuse the nodes that rely on the true size.
const ox_id *ox_settle_disputes(ox_graph *g, const ox_node_spec *spec);

#endif
