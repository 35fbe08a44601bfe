// What can be proved of a mask that is built from literals, positions (`arange`) and triangles.
#ifndef OX_TENSOR_MASKS_H
#define OX_TENSOR_MASKS_H

#include "tensor/tensor.h"

// OX_OP_COUNT unless a node makes the value.
static inline ox_op ox_op_of(const ox_graph *g, ox_id value) {
    return ox_value_at(g, value)->kind == OX_VALUE_NODE ? ox_tensor_node_of(g, value)->schema->op
                                                        : OX_OP_COUNT;
}

// An input of the node that makes the value; 0 if it is absent.
static inline ox_id ox_operand_of(const ox_graph *g, ox_id value, uint32_t position) {
    const ox_node *node = ox_tensor_node_of(g, value);
    return position < node->input_count ? ox_node_inputs(g, node)[position] : 0;
}

// OX_YES if every element is true, and OX_NO if none is. It does not compare positions: that was done when
// the comparison was recorded.
ox_proof ox_mask_truth(ox_graph *g, ox_id mask);

// The result of a comparison; or a constant of its shape, as for `arange(n) >= 0`.
ox_id ox_mask_folded(ox_graph *g, ox_id comparison);

// `kept`, broadcast as it would be against `dropped`; 0 if only the run can tell whether they fit.
ox_id ox_mask_broadcast(ox_graph *g, ox_id kept, ox_id dropped);

// Whether each row has a true element, or in a mask of floats one above `hiding`. If `may_be_empty`, a row
// without elements passes too.
bool ox_mask_has_no_blind_row(ox_graph *g, ox_id mask, double hiding, bool may_be_empty);

// Whether a mask of floats is -inf, or NaN, in each column after `row + past`. It pins the weights that it
// reads.
bool ox_mask_hides_later_columns(ox_graph *g, ox_id mask, ox_sym past);

#endif
