// What can be proved of a mask that is built from literals, positions (`arange`) and triangles.
#ifndef OX_TENSOR_MASKS_H
#define OX_TENSOR_MASKS_H

#include "tensor/tensor.h"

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

#endif
