// How values pass in and out of the bodies of an If, a Loop, a Scan or a call of a local function.
#ifndef OX_REWRITE_SLOTS_H
#define OX_REWRITE_SLOTS_H

#include "schema/schema.h"

// Values that hold the same thing at different times, and so must agree. Any of them may be 0. A carried
// value has all four; what is scanned or passed to a function has the first two; the others have the last
// two.
typedef struct {
    ox_id given;       // the node's input at `position`
    ox_id argument;    // the body's input
    ox_id returned[2]; // the body's output, or that of each branch
    ox_id result;      // the node's output
    uint32_t position;
} ox_slot;

// 0 for any other node. The graph is a trace, and so its nodes are checked.
uint32_t ox_slot_count(const ox_graph *g, const ox_node *node);
ox_slot ox_slot_at(const ox_graph *g, const ox_node *node, uint32_t index);

// The bodies of any node, one by one; 0 after the last.
ox_id ox_node_body(const ox_node *node, uint32_t index);

#endif
