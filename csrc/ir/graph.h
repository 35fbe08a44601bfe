// The one graph. Values, nodes and bodies are vectors indexed by ox_id, with a placeholder at index 0.
//
// - Nodes are in execution order. The nodes of a body (a subgraph or a function) lie in one range of the
//   same vector, before the node that uses the body, so one backward pass finds all that is live.
// - A value may be used only while the body that defines it is open. Constants belong to the root.
// - Nothing is ever removed: what is unused is left out when the model is written.
// - Adding to a vector moves it. Keep ids, not pointers, across any call that records.
#ifndef OX_IR_GRAPH_H
#define OX_IR_GRAPH_H

#include "ir/attr.h"
#include "ir/data.h"

typedef struct ox_schema ox_schema;

typedef enum {
    OX_VALUE_NONE,  // index 0: an absent input, or the result of a failed call
    OX_VALUE_INPUT, // of the root or of a body; `origin` is its position
    OX_VALUE_DATA,  // a constant, or with a name a weight; `origin` indexes `data`
    OX_VALUE_NODE,  // `origin` is the node
} ox_value_kind;

// The last bit stands for all further axes too.
typedef uint16_t ox_axis_set;
enum { OX_ALL_AXES = UINT16_MAX };

static inline ox_axis_set ox_axis_bit(int axis) {
    return (ox_axis_set)(1 << (axis < 15 ? axis : 15));
}

typedef struct {
    const ox_type *type;
    const ox_content *content; // NULL if not tracked
    ox_id origin;
    ox_id body;
    ox_id name; // a string; 0 until written, unless the user chose one
    uint8_t kind;
    bool has_borrowed_name : 1; // a called graph's weight, which gives its name up to whoever asks for it
    bool is_pinned : 1;         // nodes were chosen by its contents, which therefore may not be replaced
    bool is_output : 1;         // of a trace
    bool is_fed_bool : 1;       // its true may be any byte but 0; see trace/fed_bools.h
    bool is_detached : 1;       // PyTorch would pass no gradient through it, or another than its own
    bool is_declared : 1;       // its sizes are partly what a loaded model said, which nothing has proved
    ox_axis_set used_sizes;     // see ox_use_sizes
} ox_value;

enum {
    OX_NODE_MISINFERRED = 1, // onnx's own inference gets a size wrong here, so later sizes are not written
    OX_NODE_GUARD = 2, // it is a guard or has one inside, and is live whenever its body is; see trace/guard.h
};

typedef struct {
    const ox_schema *schema;
    const ox_attr *attrs;
    uint32_t first_input, input_count; // in `operands`; an absent input is 0
    ox_id first_output;                // outputs are consecutive values
    uint32_t output_count : 24, flags : 8;
    ox_id body, scope;
    ox_id site; // where the host program recorded it
} ox_node;

enum { OX_ROOT = 1, OX_MAX_OUTPUTS = 1 << 20, OX_MAX_NESTING = 30, OX_MAX_DOMAINS = 1024 };

typedef struct {
    ox_id parent;
    ox_id first_node, end_node;           // `end_node` is set on closing
    ox_id function;                       // the function that it is, or is inside; or 0
    ox_id outer_scope, outer_first_local; // restored on closing
    uint16_t depth;
    bool is_open, is_paused, has_guards;
    ox_id_vec inputs, outputs;
} ox_body;

// The versions of a domain under which every node recorded so far keeps its meaning.
typedef struct {
    const char *name; // interned
    int min_version, max_version;
    bool is_used; // by the model that is being written
} ox_domain;

// The table of local functions has two kinds of key: what a function computes gives its `schema`, and a name
// gives how many definitions have taken it.
typedef struct {
    ox_schema *schema;
    const ox_attr *attrs; // that its calls carry
    uint32_t names_taken;
} ox_function_entry;

struct ox_graph {
    ox_error error;
    ox_arena arena;   // lives as long as the graph
    ox_arena scratch; // released after each call from the host
    ox_syms syms;
    ox_table strings;    // payload: the ox_id of the input, weight or output of that name
    ox_table types;      // ox_type
    ox_table blobs;      // contents and attributes' lists; payload: the int64 vector with those contents
    ox_table attr_sets;  // arrays of ox_attr
    ox_table constants;  // payload: the ox_id of the value
    ox_table schemas;    // ops without a signature; payload: a pointer to the ox_schema
    ox_table broadcasts; // symbols that stand for a broadcast of sizes; private to infer/
    ox_table functions;  // payload: ox_function_entry
    ox_table borrowed;   // weights of called graphs, by identity; by a name, how many have had to avoid it
    struct ox_loaded *loaded; // NULL for a trace
    struct ox_notes *notes;   // NULL for a trace that is derived from no other graph
    const ox_type *unknown_type;

    OX_VEC(ox_value) values;
    OX_VEC(ox_node) nodes;
    ox_id_vec operands;
    OX_VEC(ox_body) bodies;
    OX_VEC(ox_data) data;
    OX_VEC(ox_domain) domains; // other than the default one
    ox_id_vec defaults; // by position: the value that an input of the root has if left out; may be short
    ox_id name;
    uint32_t numbers_used; // by the graphs that this one is derived from, in the names of their nodes
    uint32_t size_uses;    // counts the calls of ox_use_sizes
    int opset;
    bool has_misinferred; // whether any node has had OX_NODE_MISINFERRED
    bool has_guards;      // the same for OX_NODE_GUARD
    bool is_recording;    // so its assumptions are not guarded yet
    bool mixes_opsets;    // its opset was raised after some nodes, so it is only computed node by node
    bool omits_guards;    // the user vouches for the inputs

    // Where the next node goes. A scope is the string of its whole path, "encoder/layer.0".
    ox_id body, scope;
    ox_id first_local;                     // the first value of the function that is being traced, or 0
    ox_id last_fed_bool, last_normal_bool; // what `ox_normal_bool` last took and gave

    // Caches of the layers above, each one heap block.
    struct ox_memo *memo;
    struct ox_shared *shared;
    ox_id_vec first_users;
    struct ox_cached_call *cached_calls;
};

// A graph may not move. Free it also if `init` fails.
bool ox_graph_init(ox_graph *g, int opset);
void ox_graph_free(ox_graph *g);

static inline ox_value *ox_value_at(const ox_graph *g, ox_id value) {
    return &g->values.items[value];
}

static inline const ox_type *ox_type_of(const ox_graph *g, ox_id value) {
    return g->values.items[value].type;
}

static inline ox_node *ox_node_at(const ox_graph *g, ox_id node) {
    return &g->nodes.items[node];
}

static inline const ox_id *ox_node_inputs(const ox_graph *g, const ox_node *node) {
    return g->operands.items + node->first_input;
}

static inline ox_body *ox_body_at(const ox_graph *g, ox_id body) {
    return &g->bodies.items[body];
}

static inline ox_id ox_body_end(const ox_graph *g, ox_id body) {
    return ox_body_at(g, body)->is_open ? g->nodes.count : ox_body_at(g, body)->end_node;
}

// `value` is of the kind OX_VALUE_DATA.
static inline ox_data *ox_data_of(const ox_graph *g, ox_id value) {
    return &g->data.items[g->values.items[value].origin];
}

// 0 if the input of the root has none.
static inline ox_id ox_input_default(const ox_graph *g, uint32_t position) {
    return position < g->defaults.count ? g->defaults.items[position] : 0;
}

static inline bool ox_value_is_visible(const ox_graph *g, ox_id value) {
    return g->bodies.items[g->values.items[value].body].is_open;
}

// Whether it may stand in for an equal value. A function makes its own, so that equal calls record equal
// bodies.
static inline bool ox_value_is_reusable(const ox_graph *g, ox_id value) {
    return value >= g->first_local && ox_value_is_visible(g, value);
}

static inline ox_id ox_graph_add_value(ox_graph *g, ox_value value) {
    return ox_vec_push(&g->error, &g->values, value) ? g->values.count - 1 : 0;
}

// Notes that nodes or numbers may be chosen by the value's sizes along these axes. Those that are fixed may
// then not change. Looking at a finished graph chooses nothing.
static inline void ox_use_sizes(ox_graph *g, ox_id value, ox_axis_set axes) {
    g->values.items[value].used_sizes |= g->is_recording ? axes : 0;
    g->size_uses++;
}

// A symbolic size is read from a tensor that has it. Makes `value` that tensor for each of its dims that has
// no visible one yet.
void ox_graph_offer_dims(ox_graph *g, ox_id value);

ox_id ox_graph_intern(ox_graph *g, const char *string, size_t size);

// String 0 is empty. The bytes end in a NUL.
static inline ox_bytes ox_graph_string(const ox_graph *g, ox_id string) {
    const char *text = string ? ox_table_key(&g->strings, string) : "";
    return (ox_bytes){text, string ? ox_key_size(text) : 0};
}

// The input, weight or output that holds a name, or 0.
static inline ox_id *ox_graph_holder(const ox_graph *g, ox_id name) {
    return ox_key_payload(ox_table_key(&g->strings, name), ox_id);
}

#endif
