// The few changes that a graph takes after its nodes are recorded or read. Each is made whole or not at all.
#ifndef OX_TRACE_EDIT_H
#define OX_TRACE_EDIT_H

#include "schema/schema.h"

typedef struct {
    ox_bytes from, to;
} ox_renaming;

// Renames inputs and outputs, all at once. An inner value that has one of the new names gets another.
bool ox_rename(ox_graph *g, const ox_renaming *renamings, size_t count);

typedef struct {
    ox_id weight;
    ox_data data; // of the weight's type; its bytes are copied, and a reference to its source is added
} ox_replacement;

// Fails if a shape, or the choice of a node, has been worked out from values that would change.
bool ox_replace_weights(ox_graph *g, const ox_replacement *replacements, size_t count);

// The weight's transpose, if a node of the root makes that before any other reads the weight, and a MatMul
// multiplies by it; else 0.
ox_id ox_multiplied_transpose(const ox_graph *g, ox_id weight);

// Such a weight and its transpose change roles: that becomes the weight, with this data, and the other is
// made from it. Each value keeps its meaning, and what was noted about it.
void ox_store_transposed(ox_graph *g, ox_id weight, ox_id transposed, ox_data data);

#endif
