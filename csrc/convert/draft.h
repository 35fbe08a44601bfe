// What the rules of conversion are written with.
//
// A node moves one version of its op at a time. Where a step has a rule, the rule sees the node as it is
// spelt before the step, already checked, and either edits it or gives its results. Then the step moves
// attributes to inputs or back, and drops the attributes whose values ask for nothing new.
#ifndef OX_CONVERT_DRAFT_H
#define OX_CONVERT_DRAFT_H

#include "convert/convert.h"

typedef struct {
    ox_graph *g;
    const ox_schema *schema; // the version that it has reached
    int target;              // the version of the domain that it is headed for
    const ox_attr *attrs;
    ox_id *inputs; // zeros follow, up to OX_MAX_FORMAL_INPUTS
    uint32_t input_count, output_count;
    bool is_shared;
    bool is_formula; // see `ox_convert_formula`
    ox_operand call; // a formula's operands, as a list
    ox_id *results;  // set by a rule that has recorded something in the node's place
} ox_draft;

// Records the node as it stands, past the current step. The draft is left as it is.
ox_results ox_draft_record(const ox_draft *d);

// Takes the step without its rule.
void ox_draft_cross(ox_draft *d);

// Gives one of the results. Those past the node's outputs are ignored.
void ox_draft_give(ox_draft *d, uint32_t output, ox_id value);

// The reason why the node cannot take the step.
#define OX_REFUSE(d, ...) (void)ox_fail(&(d)->g->error, OX_E_TRACE, __VA_ARGS__)

// Rules write their nodes in one opset, and those are converted in their turn.
enum { OX_RULE_OPSET = 21 };
ox_id ox_draft_write(const ox_draft *d, ox_op op, const ox_operand *operands, size_t count);
#define OX_WRITE(d, op, ...) ox_draft_write(d, OX_OP_##op, OX_OPERANDS(__VA_ARGS__))
#define OX_APPLY(d, op, x) OX_WRITE(d, op, ox_arg(x))
#define OX_COMBINE(d, op, a, b) OX_WRITE(d, op, ox_arg(a), ox_arg(b))
#define OX_INTS(...) \
    ox_arg_syms((const ox_sym[]){__VA_ARGS__}, sizeof((const ox_sym[]){__VA_ARGS__}) / sizeof(ox_sym))

static inline const ox_type *ox_draft_type(const ox_draft *d, uint32_t input) {
    return ox_type_of(d->g, d->inputs[input]);
}

static inline int64_t ox_draft_int(const ox_draft *d, const char *name, int64_t fallback) {
    return ox_attrs_int(d->attrs, name, fallback);
}

// A formula gets the number as it was given, and not rounded to an attribute's float32.
double ox_draft_real(const ox_draft *d, const char *name, float fallback);

static inline bool ox_draft_is(const ox_draft *d, const char *name, const char *fallback, const char *value) {
    return strcmp(ox_attrs_string(d->attrs, name, fallback), value) == 0;
}

// Whether the input is absent, or has no elements.
static inline bool ox_draft_is_empty(const ox_draft *d, uint32_t input) {
    return !d->inputs[input] || ox_type_size(d->g, ox_draft_type(d, input)) == 0;
}

// Both take an absent operand, to remove what was there.
void ox_draft_set_input(ox_draft *d, uint32_t input, ox_operand operand);
void ox_draft_set(ox_draft *d, const char *name, ox_operand operand);

static inline void ox_draft_drop(ox_draft *d, const char *name) {
    ox_draft_set(d, name, ox_arg(0));
}

// An attribute of numbers or strings, as an operand. Absent for NULL.
ox_operand ox_draft_operand(const ox_draft *d, const ox_attr *attr);

// The elements of the input, if all are known while tracing. Otherwise NULL, or with `require` a refusal.
const ox_content *ox_draft_known(const ox_draft *d, uint32_t input);
const ox_content *ox_draft_require(const ox_draft *d, uint32_t input);

// These refuse where the answer is not known, and return 0. An axis is counted from the front.
int ox_draft_rank(const ox_draft *d, uint32_t input);
ox_dtype ox_draft_dtype(const ox_draft *d, uint32_t input);
int64_t ox_draft_axis(const ox_draft *d, int64_t axis);

// The size of an axis, of shape [1], also where the rank is not known.
ox_id ox_draft_size(const ox_draft *d, ox_id value, int64_t axis);

// A scalar of the dtype of `like`, rounded as a Cast would: to infinity if it is too large.
ox_id ox_draft_number(const ox_draft *d, double number, ox_id like);

// Zero means zero.
ox_id ox_draft_reshape(const ox_draft *d, ox_id value, int rank, const ox_sym *dims);

// `value` in the shape of `like`.
ox_id ox_draft_reshape_like(const ox_draft *d, ox_id value, ox_id like);

// Puts the items of `values`, which stand for `axes`, into a list with one item for each axis of the first
// input, `runs` times over. The others are taken from the same places in `filling`. Pads {1, 2} for axis 1
// of a matrix, in 2 runs over zeros, give {0, 1, 0, 2}.
ox_id ox_draft_spread(const ox_draft *d, ox_id values, const ox_sym *axes, uint32_t count, uint32_t runs,
                      ox_id filling);

#endif
