// The recorder, through which every node enters a graph: bind, check, infer, append.
//
// A call made while an error is pending does nothing and returns value 0, and so does one that fails. So a
// lowering is a plain chain of calls, and only whoever started it looks at the graph's error.
#ifndef OX_TRACE_RECORD_H
#define OX_TRACE_RECORD_H

#include "trace/operand.h"

// A call's outputs, in the scratch arena. None if it failed.
typedef struct {
    const ox_id *ids;
    uint32_t count;
} ox_results;

static inline ox_id ox_result(ox_results results, uint32_t index) {
    return index < results.count ? results.ids[index] : 0;
}

// A node whose arguments are bound to its signature.
typedef struct {
    const ox_schema *schema;
    const ox_attr *attrs;
    const ox_id *inputs; // not in the graph's own vectors, which move
    uint32_t input_count, output_count;
    bool is_shared; // an equal node that is in view may stand in for it
} ox_node_spec;

// The node that computes the value, if it is of that op; else NULL. Recording may move it.
static inline const ox_node *ox_producer(const ox_graph *g, ox_id value, ox_op op) {
    const ox_value *found = ox_value_at(g, value);
    const ox_node *node = found->kind == OX_VALUE_NODE ? ox_node_at(g, found->origin) : NULL;
    return node && node->schema->op == op ? node : NULL;
}

// Checks, infers and appends. The signature must be one of the trace's own opset.
ox_results ox_append(ox_graph *g, const ox_node_spec *spec);

// Binds operands to `spec->schema`, and fills in the rest. With an output count of 0 it has its usual
// outputs.
bool ox_bind(ox_graph *g, const ox_operand *operands, size_t count, ox_node_spec *spec);

// Binds, hands the node to `record`, and names the call in an error.
static inline ox_results ox_call_through(ox_graph *g, ox_results (*record)(ox_graph *, const ox_node_spec *),
                                         ox_node_spec *spec, const ox_operand *operands, size_t count) {
    if (g->error.status)
        return (ox_results){0};
    ox_results results = ox_bind(g, operands, count, spec) ? record(g, spec) : (ox_results){0};
    if (OX_UNLIKELY(g->error.status))
        ox_blame_call(g, spec->schema->name, operands, count);
    return results;
}

// Binds and appends.
ox_results ox_call(ox_graph *g, const ox_schema *schema, const ox_operand *operands, size_t count,
                   uint32_t output_count, bool is_shared);

// The signature that `op.X` means in this trace. Fails, naming the opset that has the op, if there is none.
const ox_schema *ox_trace_schema(ox_graph *g, ox_op op);

// Whether the op, in this trace's opset, takes the value as its first input. Ops lag behind the dtypes.
bool ox_op_takes(ox_graph *g, ox_op op, ox_id value);

// NULL if the model does not import it.
ox_domain *ox_find_domain(const ox_graph *g, const char *name);

// Records that the model imports the domain at a version in this range.
bool ox_require_domain(ox_graph *g, const char *name, int min_version, int max_version);

// For lowerings: the op in the trace's opset, recorded once however often it is asked for.
//     ox_id mean = OX_EMIT(g, ReduceMean, ox_arg(x), ox_named("axes", ox_arg_int(-1)));
ox_results ox_emit_outputs(ox_graph *g, ox_op op, const ox_operand *operands, size_t count,
                           uint32_t output_count);
ox_id ox_emit(ox_graph *g, ox_op op, const ox_operand *operands, size_t count);
#define OX_OPERANDS(...) \
    (const ox_operand[]){__VA_ARGS__}, sizeof((const ox_operand[]){__VA_ARGS__}) / sizeof(ox_operand)
#define OX_EMIT(g, op, ...) ox_emit(g, OX_OP_##op, OX_OPERANDS(__VA_ARGS__))

// The value itself if it has that dtype already.
ox_id ox_cast(ox_graph *g, ox_id value, ox_dtype dtype);

// A new Identity node, shared with no other.
ox_id ox_identity(ox_graph *g, ox_id value);

// Fails if the value belongs to a body that has ended, or to a call that failed.
OX_COLD bool ox_fail_escaped(ox_graph *g, ox_id value);
static inline bool ox_check_visible(ox_graph *g, ox_id value) {
    return ox_value_is_visible(g, value) || ox_fail_escaped(g, value);
}

// Takes back the nodes of the current body from `first_node` on. Their values are visible nowhere after it.
void ox_roll_back(ox_graph *g, ox_id first_node);

#endif
