// For a runtime that can only move bfloat16. A node computes in float32 and rounds its results, as a GPU does
// within the node.
#include "rewrite/optimize.h"
#include "rewrite/slots.h"

static bool takes_bfloat16(ox_op op) {
    OX_BECAUSE(kernels_missing);
    switch (op) {
    case OX_OP_BitCast:
    case OX_OP_Cast:
    case OX_OP_CastLike:
    case OX_OP_Concat:
    case OX_OP_Flatten:
    case OX_OP_Gather:
    case OX_OP_Identity:
    case OX_OP_Reshape:
    case OX_OP_Shape:
    case OX_OP_Size:
    case OX_OP_Slice:
    case OX_OP_Split:
    case OX_OP_Squeeze:
    case OX_OP_Transpose:
    case OX_OP_Unsqueeze: return true;
    default: return false;
    }
}

static bool needs_widening(const ox_graph *g, const ox_node *node) {
    bool has_bfloat16 = false;
    for (uint32_t i = 0; i < node->input_count; i++)
        has_bfloat16 |= ox_dtype_of(g, ox_input(g, node, i)) == OX_BFLOAT16;
    for (uint32_t i = 0; has_bfloat16 && i < node->output_count; i++)
        has_bfloat16 = ox_type_of(g, node->first_output + i)->kind != OX_TYPE_SEQUENCE;
    return has_bfloat16 && !takes_bfloat16(node->schema->op) && !ox_node_body(node, 0) &&
           !(node->schema->flags & OX_SCHEMA_NO_RULE);
}

ox_results ox_record_without_bfloat16(ox_derivation *d, const ox_node_spec *spec) {
    ox_graph *g = d->g;
    const ox_node *node = ox_node_at(d->source, d->node);
    if (!needs_widening(d->source, node))
        return ox_derive_record(d, spec);
    ox_node_spec wide = *spec;
    ox_id *values = ox_arena_array(&g->scratch, ox_id, (size_t)spec->input_count + spec->output_count);
    for (uint32_t i = 0; values && i < spec->input_count; i++)
        values[i] = ox_dtype_of(g, spec->inputs[i]) == OX_BFLOAT16 ? ox_cast(g, spec->inputs[i], OX_FLOAT32)
                                                                   : spec->inputs[i];
    wide.inputs = values;
    ox_results results = g->error.status ? (ox_results){0} : ox_derive_record(d, &wide);
    if (!values || !results.count)
        return results;
    ox_id *rounded = values + spec->input_count;
    for (uint32_t i = 0; i < results.count; i++)
        rounded[i] = ox_dtype_of(d->source, node->first_output + i) == OX_BFLOAT16
                         ? ox_cast(g, results.ids[i], OX_BFLOAT16)
                         : results.ids[i];
    return (ox_results){rounded, results.count};
}
