// What the lowerings add so that NaN and bad arguments give PyTorch's result, or its failure, where the bare
// op would pass over them. Without guards they add nothing.
#ifndef OX_TENSOR_CHECKS_H
#define OX_TENSOR_CHECKS_H

#include "tensor/tensor.h"
#include "trace/guard.h"

// Whether no element is negative, as far as a look at where the value comes from can tell. A NaN may be
// there.
bool ox_tensor_is_natural(const ox_graph *g, ox_id value);

// The integers, after a check that none is negative. ONNX counts a negative index from the end.
ox_id ox_tensor_natural(ox_graph *g, ox_id value, const char *need);

static inline bool ox_tensor_may_be_empty(const ox_graph *g, const ox_type *type) {
    for (int i = 0; i < type->rank; i++)
        if (ox_sym_lower(&g->syms, type->dims[i]) < 1)
            return true;
    return false;
}

// False without guards.
bool ox_tensor_may_be_nan(const ox_graph *g, ox_id value);

// Guards that `size` is 1 or `target`.
void ox_tensor_guard_broadcast(ox_graph *g, ox_sym size, ox_sym target);

#endif
