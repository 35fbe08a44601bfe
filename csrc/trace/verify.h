// Checks the invariants that graph.h states. It runs only in debug builds, and aborts on a broken one.
#ifndef OX_TRACE_VERIFY_H
#define OX_TRACE_VERIFY_H

#include "schema/schema.h"

#ifdef OX_DEBUG
void ox_verify(const ox_graph *g);
#else
static inline void ox_verify(const ox_graph *g) {
    (void)g;
}
#endif

#endif
