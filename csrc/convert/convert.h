// Moves a node from the opset that it was written for into the trace's, keeping its meaning.
#ifndef OX_CONVERT_CONVERT_H
#define OX_CONVERT_CONVERT_H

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

static inline ox_results ox_convert_bound(ox_graph *g, const ox_node_spec *spec) {
    return ox_convert(g, spec, spec->schema->since);
}

// Binds the operands, and appends the formula that stands for the op in opsets that lack it, whatever the
// trace's opset. Only the formula's nodes are checked, so a lowering may pass dtypes and ranks that the op
// itself refuses. `spec->schema` is the version whose step down expands the op.
ox_results ox_convert_formula(ox_graph *g, const ox_node_spec *spec, const ox_operand *operands,
                              size_t count);

// Like `ox_call`, for a signature of any opset.
static inline ox_results ox_convert_call(ox_graph *g, const ox_schema *schema, const ox_operand *operands,
                                         size_t count, uint32_t output_count, bool is_shared) {
    return ox_call_through(
        g, ox_convert_bound,
        &(ox_node_spec){.schema = schema, .output_count = output_count, .is_shared = is_shared}, operands,
        count);
}

#endif
