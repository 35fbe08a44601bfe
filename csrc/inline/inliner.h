// The state of one call of a graph, shared by the files that inline.
#ifndef OX_INLINE_INLINER_H
#define OX_INLINE_INLINER_H

#include "inline/inline.h"
#include "ir/loaded.h"
#include "trace/body.h"

// A call of a local function. NULL stands for the callee's main graph.
typedef struct ox_frame {
    const struct ox_frame *caller;
    const ox_node *call;
} ox_frame;

// What one of the callee's symbols is in the trace.
typedef struct {
    ox_sym size; // OX_UNKNOWN if the arguments gave it two sizes
    bool is_bound;
} ox_bound_size;

// One of the callee's sets of attributes, once it has been checked against a signature.
typedef struct {
    const ox_schema *schema;
    const ox_attr *attrs;
} ox_imported_attrs;

enum { OX_IS_QUANTIZED = 4 }; // a further mark, after those of live.h: a QuantizeLinear reads the value

typedef struct ox_inliner ox_inliner;

// The steps that a derived graph (rewrite/derive.h) does in its own way. A call has none.
typedef struct {
    ox_id (*data)(ox_inliner *in, ox_id value);
    ox_results (*record)(ox_inliner *in, ox_id node, const ox_node_spec *spec, int version);
    ox_results (*call)(ox_inliner *in, const ox_frame *frame, ox_id node, const ox_id *inputs);
    ox_id (*guard)(ox_inliner *in, const ox_node *node, ox_id violations);
    void (*before)(ox_inliner *in, ox_id node, ox_id *inputs);
    void (*after)(ox_inliner *in, ox_id node);
    void (*after_tie)(ox_inliner *in, ox_id node);
    void (*blame)(ox_inliner *in, ox_id node); // names it in the pending error
} ox_retrace_steps;

struct ox_inliner {
    ox_graph *g, *callee;
    ox_inline_options options;
    const ox_retrace_steps *retrace;
    bool doubts_sizes; // those that the callee declares, since they were for other inputs
    // These are indexed by the callee's ids.
    ox_id *values;
    const ox_type **widened; // of a Loop's carried value that has been seen to change its shape
    ox_bound_size *sizes;
    ox_imported_attrs *attr_sets;
    uint8_t *node_marks, *value_marks;
    uint8_t *open_calls; // of each function

    ox_id body;  // where the call is made
    ox_id scope; // the callee's name, inside the trace's present scope
    ox_id last_scope, last_scope_here;
    uint64_t work_left;
    int depth;
    bool has_custom_op; // from here on, what the callee declares may be all that is known of a size
    bool is_blamed;     // the pending error names its node

    ox_id guard;       // the condition of the innermost branch around the present node, or 0
    bool branch_fails; // that branch cannot run on these arguments, for the reason in `mismatch`
    ox_error mismatch;
};

static inline uint64_t ox_node_work(const ox_node *node) {
    return (uint64_t)1 + node->input_count + node->output_count;
}

// inline.c
// Allocates the tables for `g` and `callee`. Free it also if that fails.
bool ox_inliner_init(ox_inliner *in);
void ox_inliner_free(ox_inliner *in);
// Marks what the callee's outputs and guards need, besides the values that are marked already.
void ox_inline_mark(ox_inliner *in);
// Records the live nodes of the callee's main graph.
void ox_inline_root(ox_inliner *in);
// Records a node of the callee in the trace's opset.
ox_results ox_inline_convert(ox_inliner *in, ox_id node, const ox_node_spec *spec, int version);
// Records the body of a local function where the trace is now.
ox_results ox_inline_expand(ox_inliner *in, const ox_frame *caller, const ox_node *call, const ox_id *inputs);
// What stands for a value of the callee; 0 if it is absent.
ox_id ox_inline_value(ox_inliner *in, ox_id value);
// Records the body's nodes where the trace is now, and returns its outputs.
ox_results ox_inline_nodes(ox_inliner *in, const ox_frame *frame, ox_id body);

// inputs.c
void ox_inline_arguments(ox_inliner *in, const ox_operand *arguments);

// data.c
ox_id ox_inline_data(ox_inliner *in, ox_id value);
// The value of a Constant node; 0, with no error, if it has to stay a node.
ox_id ox_inline_constant(ox_inliner *in, const ox_attr *attrs);

// attrs.c
// Follows references, and moves `frame` to where the attribute was given. NULL if it was not.
const ox_attr *ox_inline_find_attr(const ox_inliner *in, const ox_frame **frame, const ox_attr *attrs,
                                   const char *name);
// Sets `spec->attrs`, recording the bodies among them for the inputs in `spec`.
bool ox_inline_attrs(ox_inliner *in, const ox_frame *frame, const ox_attr *attrs, ox_node_spec *spec);

// body.c
// `spec` has the node's inputs, and the attributes that are not bodies.
ox_id ox_inline_body(ox_inliner *in, const ox_frame *frame, ox_id body, const ox_node_spec *spec);

// branch.c
// Records an If. `spec` has its inputs.
ox_results ox_inline_if(ox_inliner *in, const ox_frame *frame, ox_id id, ox_node_spec *spec, int version);
// Takes back the pending error if it holds only for a branch that need not run, and gives `inputs` unknown
// shapes.
bool ox_inline_defer_mismatch(ox_inliner *in, ox_id *inputs, uint32_t count);

// guards.c
// Records one of the callee's guards, unless the arguments prove it. Returns the 1 that it gives.
ox_id ox_inline_guard(ox_inliner *in, const ox_node *node, ox_id violations);

// used_sizes.c: once the nodes are recorded, notes which of their sizes the callee has used. `check` may be
// NULL, or is called for each such value of the callee.
void ox_inline_used_sizes(ox_inliner *in, void (*check)(ox_inliner *in, ox_id original, ox_axis_set axes));

// legalize.c: may give a node other inputs that mean the same.
void ox_inline_legalize(ox_inliner *in, const ox_node *node, int version, ox_id *inputs);

// types.c
typedef enum { OX_WITH_DTYPE, OX_WITH_RANK, OX_WITH_NAMED_SIZES, OX_WITH_ALL } ox_type_detail;
// One of the callee's types in the trace. What is left out, or not bound, is unknown.
const ox_type *ox_inline_type(ox_inliner *in, const ox_type *type, ox_type_detail detail);
ox_sym ox_inline_sym(ox_inliner *in, ox_sym sym);
// Adds what the callee declares to those results of a node that are new, from `first_value` on.
void ox_inline_declared(ox_inliner *in, const ox_frame *frame, const ox_node *node, ox_id first_value);

// Takes back an error that says only that two things do not agree. True if no error is left.
static inline bool ox_forget_disagreement(ox_graph *g) {
    if (g->error.status == OX_E_SHAPE || g->error.status == OX_E_DTYPE)
        g->error.status = OX_OK;
    return !g->error.status;
}

#endif
