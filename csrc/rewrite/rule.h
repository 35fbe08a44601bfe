// What rules are written with. A rule is a pattern (pattern.h) and a handler that checks its condition and
// records its replacement. It returns 0 to decline, and the matcher then tries the next way to match:
//
//     OX_REWRITE(double_negation, "Neg(Neg(x))") {
//         return OX_GOT(x);
//     }
//     OX_FAMILY(ox_clean_logic, .stages = OX_EVERY_STAGE, OX_RULES(&double_negation));
//
// Each node is tried as soon as it is recorded, so its inputs are in their canonical form already. So is a
// replacement. One that the recorder refuses for its opset, dtypes or shapes counts as declined.
//
// A family is listed in optimize.c, and each rule has examples in tests/rewrite/ (see rule_cases.py).
// Recording moves the graph's vectors: keep ids and copies of nodes, not pointers.
#ifndef OX_REWRITE_RULE_H
#define OX_REWRITE_RULE_H

#include "rewrite/constant.h"
#include "rewrite/derive.h"
#include "rewrite/match.h"

typedef struct {
    const char *name, *pattern;
    ox_match_handler *handler;
} ox_rewrite;

// The passes of `optimize`, in order. Cleaning is done once more if fusing has changed anything.
typedef enum {
    OX_CLEANING = 1,  // it knows only the sizes that are certain (certain_sizes.h)
    OX_FUSING = 2,    // sizes of one name are equal. To depend on that, ox_sym_rely on the size's value
    OX_FINISHING = 4, // the same, and the last: for forms that would hide a pattern from a fusion
    OX_EVERY_STAGE = 7,
} ox_stage;

typedef enum { OX_FOR_ONNX, OX_FOR_RUNTIME } ox_rewrite_target;

typedef struct {
    const ox_rewrite *const *rules; // ends in NULL. Earlier ones are tried first
    uint8_t stages;
    bool is_for_runtime; // it records ops that only the runtime has
    bool compares_sizes; // and adds no guard, so it is only for cleaning, and leaves guards' nodes alone
} ox_family;

#define OX_REWRITE(name, pattern)                                    \
    static ox_match_handler name##_handler;                          \
    static const ox_rewrite name = {#name, pattern, name##_handler}; \
    static ox_id name##_handler(ox_graph *g, ox_match *m)
#define OX_RULES(...)                      \
    .rules = (const ox_rewrite *const[]) { \
        __VA_ARGS__, NULL                  \
    }
#define OX_FAMILY(name, ...) const ox_family name = {__VA_ARGS__}

// In a handler: the value that has this name in the pattern; and OX_EMIT, followed by the rules.
#define OX_GOT(name) ((void)g, ox_matched(m, #name))
#define OX_MAKE(op, ...) ox_simplify(m, OX_EMIT(g, op, __VA_ARGS__))

// ---- optimize.c

// What the rules make of a value that a handler has recorded.
ox_id ox_simplify(ox_match *m, ox_id value);

// How many inputs of nodes, and outputs, the value is. This is an estimate, which may decide whether a
// rewrite pays and never whether it is right.
uint32_t ox_reader_count(const ox_match *m, ox_id value);
static inline bool ox_is_read_once(const ox_match *m, ox_id value) {
    return ox_reader_count(m, value) <= 1;
}

// For a replacement with further results: where the value is an output of the graph, the equal `successor`
// takes its place. Both are of the same body.
void ox_supersede(ox_match *m, ox_id value, ox_id successor);
bool ox_is_superseded(const ox_match *m, ox_id value);

// Whether the root goes on to be compared, or rounded to an integer, so that its last bit may count.
bool ox_must_be_exact(const ox_match *m);

// Whether a result of the model may depend on the sign of a zero in the root.
bool ox_shows_sign_of_zero(const ox_match *m);

// Whether a handler has recorded the root, and not the source.
bool ox_is_replacement(const ox_match *m);

ox_rewrite_target ox_target_of(const ox_match *m);
ox_derivation *ox_derivation_of(const ox_match *m);

// ---- rule.c

// A copy of the node that makes the value.
static inline ox_node ox_maker(const ox_graph *g, ox_id value) {
    return *ox_node_at(g, ox_value_at(g, value)->origin);
}

// 0 if it is absent.
static inline ox_id ox_input(const ox_graph *g, const ox_node *node, uint32_t position) {
    return position < node->input_count ? ox_node_inputs(g, node)[position] : 0;
}

static inline int ox_rank(const ox_graph *g, ox_id value) {
    return ox_type_of(g, value)->rank;
}

static inline ox_dtype ox_dtype_of(const ox_graph *g, ox_id value) {
    return ox_type_of(g, value)->dtype;
}

// Whether both are tensors of one dtype and of one known shape.
bool ox_have_one_type(const ox_graph *g, ox_id a, ox_id b);

// An integer attribute or its default; `fallback` if there is neither.
int64_t ox_node_int(const ox_node *node, const char *name, int64_t fallback);

// A Transpose's permutation. False if its rank is not known.
bool ox_permutation(const ox_graph *g, const ox_node *transpose, ox_shape *order);

// The value as it would be if its node had another input at `position`, and these attributes.
ox_id ox_remake(ox_match *m, ox_id value, uint32_t position, ox_id input, const ox_attr *attrs);

// A constant that is computed from `origin`, which may be a weight and then lends it its name. Release
// `data.source` afterwards.
ox_id ox_computed_constant(ox_match *m, ox_id origin, const ox_type *type, ox_data data);

// ---- clean_reshapes.c

// `x` with these dims, in at most one node that computes no size; 0 if that is not right for every size.
// `open_axis` is -1, or an axis whose size the caller may leave undefined where the others give 0.
ox_id ox_reshaped(ox_match *m, ox_id x, int rank, const ox_sym *dims, int open_axis);

// Whether the node only gives its first input another shape, by operands that inference knows.
bool ox_is_known_reshape(ox_graph *g, const ox_node *node);
#define OX_RESHAPES "Reshape|Squeeze|Unsqueeze|Flatten"

#endif
