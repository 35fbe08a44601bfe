// A mask that overwrites scores hides a NaN among them, and so does an IsNaN after the Softmax. Attention
// hides none. That makes no difference if the values then have a NaN too, since even a weight of 0 passes it
// on.
#ifndef OX_REWRITE_NAN_SCORES_H
#define OX_REWRITE_NAN_SCORES_H

#include "rewrite/heads.h"

// Whether an operand of attention is finite wherever its `values` are, as when both are projections of one
// tensor. Constants are taken to be finite, sums not to overflow, and a cache to be one that the model gave.
bool ox_is_finite_with(ox_graph *g, ox_id operand, ox_id values);

// NaN if a number along the axis is not finite, and else 0. The axis stays, with the size 1.
ox_id ox_nan_along(ox_graph *g, ox_match *m, ox_id x, int axis);

#endif
