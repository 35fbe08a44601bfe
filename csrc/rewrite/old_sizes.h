// Finds numbers that were worked out from a fixed size before the model was written, and so would go stale if
// that changed: the 128 in `x.sum(1) / 128`, or the 127 in `x[:, 127]`. A model does not say where its
// numbers came from, so this goes by what they are and where they are used.
#ifndef OX_REWRITE_OLD_SIZES_H
#define OX_REWRITE_OLD_SIZES_H

#include "trace/record.h"

// The symbols that stand in the places of the inputs' fixed sizes, and those sizes.
typedef struct {
    OX_VEC(ox_sym) symbols, numbers;
} ox_old_sizes;

// Fails if the node that makes the value has such a number.
void ox_refuse_stale_number(ox_graph *g, const ox_old_sizes *old, ox_id value);

#endif
