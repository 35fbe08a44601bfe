// Finds what a body's outputs and guards depend on.
#ifndef OX_TRACE_LIVE_H
#define OX_TRACE_LIVE_H

#include "schema/schema.h"

enum {
    OX_LIVE = 1,      // a node that is needed, or a value that one reads
    OX_IS_OUTPUT = 2, // of its body
    OX_IS_GUARD = 16, // the first output of a live node that has OX_NODE_GUARD
    OX_IS_GIVEN = 32, // set beforehand: it does not make its node live
};

// Both arrays are zeroed, and start at the first value and the first node that are of interest.
typedef struct {
    uint8_t *values, *nodes;
    ox_id first_value, first_node;
} ox_marks;

// Marks through subgraphs and called functions. Returns the first live node that is misinferred, or 0.
ox_id ox_mark_live(const ox_graph *g, ox_id body, ox_marks marks);
// The same, from the values that are marked already, and not from the body's own outputs and guards.
ox_id ox_mark_needed(const ox_graph *g, ox_id body, ox_marks marks);

#endif
