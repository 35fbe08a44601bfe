// A derived graph is a re-trace: each live node of the source goes through the recorder again, into a new
// graph, where it is checked and inferred. With no hooks the result is the same model. Names, scopes, doc
// strings, defaults of inputs, local functions and guards stay, and large weights stay with their owners.
//
// A transformation is a few hooks. Put the derivation first in a struct of your own, and cast it back:
//     static ox_results record(ox_derivation *d, const ox_node_spec *spec) {
//         return spec->schema->op == OX_OP_Identity ? ox_only_result(d->g, spec->inputs[0])
//                                                   : ox_derive_record(d, spec);
//     }
// Hooks run inside bodies and functions too, in the scope of the source's node. They never see a guard or its
// tie. They may record anything, and fail by setting `g`'s error. Names are given at the very end, to the
// values that stand for the source's; what nothing reads is left out.
#ifndef OX_REWRITE_DERIVE_H
#define OX_REWRITE_DERIVE_H

#include "inline/inliner.h"

typedef struct ox_derivation ox_derivation;

typedef struct {
    ox_id weight, heir;
} ox_heir;

// Any may be NULL. All values are the new graph's, unless they are called `original`.
typedef struct {
    // Before the source's inputs are declared. It may say what the source's sizes stand for, in `in.sizes`.
    void (*prepare)(ox_derivation *d);
    // The type of an input, from the one that it would have.
    const ox_type *(*input_type)(ox_derivation *d, ox_id original, const ox_type *type);
    // After the inputs are declared. It may change what stands for them, in `in.values`.
    void (*begin)(ox_derivation *d);
    // Other data to stand for a weight or a literal, which it is asked once. It records no node. Constant
    // nodes have become literals, and so have the tensors of other attributes.
    ox_id (*weight)(ox_derivation *d, ox_id original, ox_id value);
    // Before any node of the source, `d->node`, and before its bodies. It may overwrite the inputs.
    void (*before)(ox_derivation *d, ox_id *inputs, uint32_t count);
    // Records in place of a node, and returns as many results. The node has the signature of the source's
    // opset, and its bodies are recorded. Calls of local functions and decided Ifs do not come here.
    ox_results (*record)(ox_derivation *d, const ox_node_spec *spec);
    // After any node of the source, `d->node`. It may overwrite the results, of which one may be 0.
    void (*after)(ox_derivation *d, ox_id *results, uint32_t count);
    // Whether `after` also gets what stands for a tie, which is not recorded but may be a body's result.
    bool sees_ties;
    // What is to bear the name of an output.
    ox_id (*output)(ox_derivation *d, ox_id original, ox_id value);
    // At the end, for each value of which the source has used fixed sizes as numbers.
    void (*used_sizes)(ox_derivation *d, ox_id original, ox_axis_set axes);
} ox_derive_hooks;

struct ox_derivation {
    ox_inliner in; // set by ox_derive. `in.values` gives what stands for each value of the source, or 0
    ox_graph *g;   // new, and recording; its opset may be above the source's
    ox_graph *source;
    const ox_derive_hooks *hooks;
    void *context; // the hooks' own
    bool expands_functions;
    bool freezes_defaults; // an input that has a default becomes that weight
    bool changes_shapes;   // so the sizes that the source knew are not taken over
    // If there are outputs, only the part that computes these values of the source's root is derived. Then
    // `inputs` come first, followed by those of the source that are still needed.
    ox_id_vec outputs, inputs;

    ox_id node;  // of the source: the one that a hook is called for
    int version; // of its domain

    // Private.
    ox_text text;
    bool drops_guards;
    OX_VEC(ox_heir) heirs;
};

bool ox_derive(ox_derivation *d);

// Records a node as it would be without a hook: in the new graph's opset, and with its meaning kept.
ox_results ox_derive_record(ox_derivation *d, const ox_node_spec *spec);

// New data that is computed from `weight`, which may be a literal. If that is not needed in the end, the new
// one takes over its name; else, and for a second heir, the name gets the suffix: "fc.weight" and "_scale".
// `data.bytes` are copied, and a reference to `data.source` is added. Set `data.layout` if it still holds.
ox_id ox_derive_weight(ox_derivation *d, ox_id weight, const char *suffix, const ox_type *type, ox_data data);

// Has the end of the trace guard that inputs agree on the sizes that they name alike.
void ox_derive_rely_on_names(ox_derivation *d);

// The name of a node of the source, or failing that of its first result, for messages. In the scratch arena.
const char *ox_derive_node_name(ox_derivation *d, ox_id node);

// ---- Shared by the driver's own files

// Whether nothing needs this node of the source. The marks do not tell that in a loaded model's functions.
static inline bool ox_is_left_out(const ox_derivation *d, ox_id node) {
    return !d->in.node_marks[node] && (!d->source->loaded || ox_node_at(d->source, node)->body == OX_ROOT);
}

// cut.c: marks what is derived, in `in.node_marks` and `in.value_marks`.
void ox_derive_mark_cut(ox_derivation *d);
// Once the inputs are declared, takes from them the shapes of values outside the cut.
void ox_derive_measure_outside(ox_derivation *d);

// finish.c: gives names and notes to what is live.
void ox_derive_finish(ox_derivation *d);
// The string of the name that a value of the source is written under.
ox_id ox_derive_name(ox_derivation *d, ox_id original);

#endif
