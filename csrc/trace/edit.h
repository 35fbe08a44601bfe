// The two changes that a graph takes after its nodes are recorded or read. Each is made whole or not at all.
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

#endif
