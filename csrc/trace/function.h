// Local functions. Each call is traced anew, for its own types, and shares a definition with an earlier call
// only if it recorded the very same nodes.
#ifndef OX_TRACE_FUNCTION_H
#define OX_TRACE_FUNCTION_H

#include "trace/body.h"

#define OX_FUNCTION_DOMAIN "oxtrace.local"

// Opens a body with one input for each argument. End it with ox_function_call or ox_body_abandon.
ox_id ox_function_open(ox_graph *g, const ox_id *arguments, size_t count);

// Ends the current body, also when an error is pending, and records the call. Whatever the body read from
// outside, weights included, becomes a further argument.
ox_results ox_function_call(ox_graph *g, const char *name, const ox_id *arguments, const ox_id *outputs,
                            size_t output_count);

// What a derived graph keeps of a function's call. The attributes are built into the body already, and hold
// no graph.
typedef struct {
    const char *domain, *name;
    int version;
    const ox_attr *attrs;
} ox_function_name;
ox_results ox_function_call_as(ox_graph *g, ox_function_name name, const ox_id *arguments,
                               const ox_id *outputs, size_t output_count);

#endif
