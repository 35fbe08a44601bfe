// One node as a graph of its own, so that a runtime can compute it alone. What the node reads becomes inputs,
// weights included, and sizes are left open. So equal nodes give equal models, whatever data they work on.
#ifndef OX_TRACE_ISOLATE_H
#define OX_TRACE_ISOLATE_H

#include "schema/schema.h"

typedef struct {
    ox_graph *from;
    // If not NULL, gives the type in `to` of the real value of an input, or NULL for what is no tensor.
    const ox_type *(*real_type)(void *context, ox_graph *to, ox_id value);
    void *context;
    uint32_t seed; // for random ops that have none; a runtime would give each lone node the same draws

    ox_graph to;     // refers to the data, attributes and signatures of `from`
    ox_id_vec reads; // the values of `from` that the inputs stand for
    ox_id_vec nodes; // the originals of its nodes, from node 1 on
    bool is_random, is_untyped;
} ox_isolation;

// The caller sets the fields before `to`. A failure is on the error record of `to`. Free it in either case.
bool ox_isolate(ox_isolation *self, ox_id node);
void ox_isolation_free(ox_isolation *self);

#endif
