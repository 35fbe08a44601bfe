// What a rule works with. A rule reads the types and contents of a node's inputs and its attributes, nothing
// else, and gives OX_UNKNOWN for what it cannot tell. An output that it leaves alone has an unknown rank.
//
// Errors stick, and every helper returns something harmless after one, so a rule need not check each call.
#ifndef OX_INFER_RULE_H
#define OX_INFER_RULE_H

#include "infer/infer.h"
#include "target/facts.h"

typedef struct {
    ox_graph *g;
    ox_syms *syms;
    ox_inference *call;
    const ox_attr *attrs;
    ox_op op;
    int since; // the version of the signature
    uint32_t input_count, output_count;
    uint16_t dtypes[OX_MAX_TYPE_VARIABLES]; // by type variable
} ox_rule;

// Defines the rule `function` of the ops that follow it, named as in ops.gen.h without OX_OP_:
//     OX_RULE(ox_rule_matmul, MatMul, MatMulInteger) { ... }
// The body gets the node as `r`. `make generate` gathers these lines into `ox_rules`.
#define OX_RULE(function, ...) void function(ox_rule *r)

typedef void ox_rule_function(ox_rule *r);
extern ox_rule_function *const ox_rules[OX_OP_COUNT];

// These run before the rule, and bind the type variables.
bool ox_check_signature(ox_rule *r);
bool ox_check_modes(ox_rule *r);

#define ox_refuse(r, ...) ox_fail(&(r)->g->error, OX_E_SHAPE, __VA_ARGS__)
#define ox_refuse_as(r, status, ...) ox_fail(&(r)->g->error, status, __VA_ARGS__)
#define ox_show(r, sym) ox_sym_text((r)->g, sym)

static inline bool ox_failed(const ox_rule *r) {
    return r->g->error.status != OX_OK;
}

// After a refusal of this type for an input or an output, notes whether the op's newest version takes it.
OX_COLD bool ox_note_newer_types(ox_rule *r, bool is_output, uint32_t position, const ox_type *type);

// Inputs. An absent one has the unknown type and no content.

static inline ox_id ox_input_id(const ox_rule *r, uint32_t input) {
    return input < r->input_count ? r->call->inputs[input] : 0;
}

static inline bool ox_has(const ox_rule *r, uint32_t input) {
    return ox_input_id(r, input) != 0;
}

static inline const ox_type *ox_in(const ox_rule *r, uint32_t input) {
    return ox_type_of(r->g, ox_input_id(r, input));
}

static inline const ox_content *ox_in_content(const ox_rule *r, uint32_t input) {
    return ox_value_at(r->g, ox_input_id(r, input))->content;
}

// A negative axis counts from the end. OX_UNKNOWN if there is no such axis.
static inline ox_sym ox_dim(const ox_type *type, int axis) {
    axis += axis < 0 ? type->rank : 0;
    return axis >= 0 && axis < type->rank ? type->dims[axis] : OX_UNKNOWN;
}

const char *ox_input_name(const ox_rule *r, uint32_t input);

OX_COLD void ox_refuse_rank(ox_rule *r, uint32_t input, int min, int max);

// Fails on a rank outside the range. True only if the rank is known and inside it.
static inline bool ox_in_rank(ox_rule *r, uint32_t input, int min, int max) {
    int rank = ox_in(r, input)->rank;
    if (rank >= min && rank <= max)
        return true;
    if (rank != OX_NO_RANK)
        ox_refuse_rank(r, input, min, max);
    return false;
}

// The dims of an input that must have this rank. They are all OX_UNKNOWN if its rank is unknown or wrong.
const ox_sym *ox_in_dims(ox_rule *r, uint32_t input, int rank);

// Fails unless the input can have these dims, or can be broadcast to them.
void ox_expect(ox_rule *r, uint32_t input, int rank, const ox_sym *dims);
void ox_expect_broadcast(ox_rule *r, uint32_t input, int rank, const ox_sym *dims);
// Fails unless the input can have just one element, and returns that element if it is a tracked integer.
ox_sym ox_in_scalar(ox_rule *r, uint32_t input);

// Spells out the last two arguments, `rank` and `dims`, of many functions here.
#define OX_DIMS(...) (int)(sizeof((ox_sym[]){__VA_ARGS__}) / sizeof(ox_sym)), ((ox_sym[]){__VA_ARGS__})

// Attributes, and lists that are an attribute in one opset and an input in another.

enum { OX_LIST_ABSENT = -2, OX_LIST_UNKNOWN = -1, OX_NO_INPUT = INT32_MAX };
typedef struct {
    int64_t count;       // or one of the two above
    const ox_sym *items; // NULL if none is known
} ox_list;

// Either `attribute` may be NULL or `input` OX_NO_INPUT.
ox_list ox_list_of(ox_rule *r, const char *attribute, uint32_t input);

static inline ox_sym ox_list_item(ox_list list, int64_t index) {
    return list.items && index < list.count ? list.items[index] : OX_UNKNOWN;
}

static inline int64_t ox_int(const ox_rule *r, const char *name, int64_t fallback) {
    return ox_attrs_int(r->attrs, name, fallback);
}

// An attribute that must be at least `min`, which is also the result after a failure.
int64_t ox_int_from(ox_rule *r, const char *name, int64_t fallback, int64_t min);
// The items of a list attribute of any kind; 0 if it is absent.
uint32_t ox_attr_length(const ox_rule *r, const char *name);
// Whether a string attribute is present and has this value.
bool ox_attr_is(const ox_rule *r, const char *name, const char *value);

OX_COLD void ox_refuse_axis(ox_rule *r, int64_t axis, int rank);

// The axis counted from the front; 0 after a failure.
static inline int ox_axis(ox_rule *r, int64_t axis, int rank) {
    int64_t from_front = axis < 0 ? axis + rank : axis;
    if (from_front >= 0 && from_front < rank)
        return (int)from_front;
    ox_refuse_axis(r, axis, rank);
    return 0;
}

// Fills `axes`, which has room for OX_MAX_RANK, with distinct axes. False unless all are known and valid.
bool ox_axes(ox_rule *r, ox_list list, int rank, int *axes);
// The same, with every axis if the list is absent. Returns their count, or -1.
int ox_chosen_axes(ox_rule *r, ox_list list, int rank, int *axes);

// Sizes.

// Two sizes that must be equal: the more telling one. `what` names them, in the plural.
ox_sym ox_agree(ox_rule *r, ox_sym a, ox_sym b, const char *what);
ox_sym ox_more_telling(ox_graph *g, ox_sym preferred, ox_sym other);
// Whether two sizes are known to be the same.
static inline bool ox_same(ox_sym a, ox_sym b) {
    return a == b && a != OX_UNKNOWN;
}
// Whether they provably differ.
static inline bool ox_differ(ox_graph *g, ox_sym a, ox_sym b) {
    return a != b && ox_sym_equal(&g->syms, a, b) == OX_NO;
}
static inline bool ox_exceeds(const ox_rule *r, ox_sym a, ox_sym b) {
    return ox_sym_less(r->syms, b, a) == OX_YES;
}

// ox_plus and ox_times are for sizes, and refuse two numbers that overflow. Elements and bounds may do so.
static inline ox_sym ox_unless_overflow(const ox_rule *r, ox_sym result, ox_sym a, ox_sym b) {
    if (OX_UNLIKELY(result == OX_UNKNOWN) && ox_sym_is_const(a) && ox_sym_is_const(b))
        ox_refuse(r, "a size overflows");
    return result;
}
static inline ox_sym ox_plus(const ox_rule *r, ox_sym a, ox_sym b) {
    return ox_unless_overflow(r, ox_sym_add(r->syms, a, b), a, b);
}
static inline ox_sym ox_minus(const ox_rule *r, ox_sym a, ox_sym b) {
    return ox_sym_sub(r->syms, a, b);
}
static inline ox_sym ox_times(const ox_rule *r, ox_sym a, ox_sym b) {
    return ox_unless_overflow(r, ox_sym_mul(r->syms, a, b), a, b);
}

// Refuses a shape whose fixed sizes alone overflow when multiplied, as onnx does whatever the others are.
static inline void ox_check_countable(const ox_rule *r, int rank, const ox_sym *dims) {
    ox_sym count = 1;
    for (int i = 0; i < rank; i++)
        count = dims[i] > 0 ? ox_times(r, count, dims[i]) : count;
}
static inline ox_sym ox_over(const ox_rule *r, ox_sym a, ox_sym b) {
    return ox_sym_floordiv(r->syms, a, b);
}
static inline ox_sym ox_least(const ox_rule *r, ox_sym a, ox_sym b) {
    return ox_sym_min(r->syms, a, b);
}
static inline ox_sym ox_most(const ox_rule *r, ox_sym a, ox_sym b) {
    return ox_sym_max(r->syms, a, b);
}
// Rounds up; `b` is positive.
static inline ox_sym ox_ceil_over(const ox_rule *r, ox_sym a, ox_sym b) {
    return ox_over(r, ox_sym_add(r->syms, a, ox_minus(r, b, 1)), b);
}
// The size, or a fresh symbol if it is OX_UNKNOWN: for a size that several outputs share.
ox_sym ox_symbol_if_unknown(ox_rule *r, ox_sym size);
// A division that must leave no remainder. `what` names `a`.
ox_sym ox_divide(ox_rule *r, ox_sym a, ox_sym b, const char *what);

// Shapes under construction. Appending past OX_MAX_RANK fails.

static inline void ox_shape_of(ox_shape *shape, const ox_type *type) {
    shape->rank = type->rank;
    for (int i = 0; i < type->rank; i++)
        shape->dims[i] = type->dims[i];
}
// `dims` may be NULL, for OX_UNKNOWN.
void ox_shape_append(ox_rule *r, ox_shape *shape, int64_t count, const ox_sym *dims);
void ox_shape_insert(ox_rule *r, ox_shape *shape, int axis, ox_sym dim);
void ox_shape_remove(ox_shape *shape, int axis);
void ox_shape_broadcast(ox_rule *r, ox_shape *shape, int rank, const ox_sym *dims);
// The shape that a list of sizes stands for.
void ox_shape_from_list(ox_rule *r, ox_shape *shape, ox_list list);

// Outputs. One that the node does not have is ignored.

ox_dtype ox_out_dtype(const ox_rule *r, uint32_t output);
// For an output whose dtype no input determines. Call it before giving the shape.
void ox_set_dtype(ox_rule *r, uint32_t output, int64_t dtype);
// `dims` may be NULL, for OX_UNKNOWN.
void ox_give(ox_rule *r, uint32_t output, int rank, const ox_sym *dims);
void ox_give_like(ox_rule *r, uint32_t output, const ox_type *shape);
void ox_give_type(ox_rule *r, uint32_t output, const ox_type *type);

static inline void ox_give_shape(ox_rule *r, uint32_t output, const ox_shape *shape) {
    ox_give(r, output, shape->rank, shape->dims);
}

// Notes that onnx's own inference gives the size `theirs` where the true one is `ours`.
static inline void ox_note_onnx_size(ox_rule *r, ox_sym ours, ox_sym theirs) {
    if (ours != theirs && ox_sym_is_const(theirs))
        r->call->node_flags |= OX_NODE_MISINFERRED;
}

// What one family of rules lends to another.

// Output 0 has the shape of input 0.
void ox_rule_same_shape(ox_rule *r);
// An attribute that must name a dtype; unlike a dtype that is merely unknown, 0 is refused.
void ox_set_dtype_from(ox_rule *r, const char *attribute, ox_dtype fallback);
// Fails unless the sizes can be the parts of `whole`.
void ox_check_parts(ox_rule *r, ox_list sizes, ox_sym whole);
// The axes that a list names, as bits; naming one twice is harmless. False unless all are known and valid.
bool ox_axis_mask(ox_rule *r, ox_list list, int rank, uint64_t *mask);

#endif
