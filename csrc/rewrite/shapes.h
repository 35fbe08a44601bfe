// A model for other input shapes. It takes two kinds of step: one gives inputs other sizes, and each further
// one frees a size that was 1.
#ifndef OX_REWRITE_SHAPES_H
#define OX_REWRITE_SHAPES_H

#include "rewrite/derive.h"

typedef struct {
    ox_id input;         // of the source
    const ox_type *type; // of the new graph
} ox_new_shape;

// The same nodes on these types. What a name of a size stands for changes in the other inputs too. Where a
// fixed size becomes a symbol, this fails at a node that has the old one built in. With `is_trial`, symbols
// only stand in for other numbers, and it fails only where those would go wrong unnoticed.
bool ox_derive_shapes(ox_derivation *d, const ox_new_shape *shapes, size_t count, bool is_trial);

typedef struct {
    ox_id input; // of the source
    int axis;
} ox_input_axis;

typedef struct {
    ox_sym size;               // of the new graph
    const ox_input_axis *axes; // of the size 1, at most one of each input
    size_t count;
    const ox_input_axis *earlier; // that other steps have freed
    size_t earlier_count;
} ox_batching;

// The model that computes each slice along these axes as the source does. The source is a derived graph
// without local functions.
bool ox_derive_batched(ox_derivation *d, ox_batching batching);

// Whether the expression has one of these symbols in it.
bool ox_sym_mentions(const ox_graph *g, ox_sym size, const ox_sym *symbols, size_t count);

#endif
