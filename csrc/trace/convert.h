// Moves a node from the opset that it was written for into the trace's, keeping its meaning.
#ifndef OX_TRACE_CONVERT_H
#define OX_TRACE_CONVERT_H

#include "trace/record.h"

ox_results ox_convert_foreign(ox_graph *g, const ox_node_spec *spec, int version);

// Appends the node, or whatever keeps its meaning in this trace, and returns `spec->output_count` values.
// They need not be the outputs of one node, nor new. `spec->schema` is the op's signature at `version` of its
// domain. Attributes are interned in `g` and of the right kinds; bodies among them are closed.
static inline ox_results ox_convert(ox_graph *g, const ox_node_spec *spec, int version) {
    const ox_schema *schema = spec->schema;
    bool is_own = schema->since <= g->opset && g->opset <= schema->until && !schema->domain[0] &&
                  !(schema->flags & OX_SCHEMA_REMOVED);
    return is_own ? ox_append(g, spec) : ox_convert_foreign(g, spec, version);
}

#endif
