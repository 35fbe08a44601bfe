// PyTorch's operators, indexing and common methods, lowered to shared nodes that have kernels.
// Like the recorder's calls, each does nothing while an error is pending, and returns value 0 on failure.
//
// A view is a chain of nodes, each of which only moves the elements of its first input. Nothing else
// describes it: the chain is replayed when its base changes, and inverted when the view is written to.
#ifndef OX_TENSOR_TENSOR_H
#define OX_TENSOR_TENSOR_H

#include "trace/record.h"

// ---- functions.def: the functions that are lowered in C

enum { OX_MAX_PARAMETERS = 4 };

// How the result relates to the first argument in PyTorch.
typedef enum {
    OX_GIVES_NEW,         // in memory of its own, laid out row by row
    OX_GIVES_ELEMENTWISE, // in memory of its own, laid out as the operands are
    OX_GIVES_CAST,        // the same, or the argument itself if nothing changes
    OX_GIVES_VIEW,
    OX_GIVES_PART, // a view that may leave gaps
    OX_GIVES_PERMUTED,
    OX_GIVES_RESHAPED,  // a view if the layout allows one, else a copy
    OX_GIVES_FLATTENED, // the same, or the argument itself if nothing changes
} ox_relation;

// `args` has an operand for each parameter; one that was left out is absent. A dtype is its number.
typedef ox_id ox_lowering(ox_graph *g, int variant, const ox_operand *args);
typedef ox_results ox_split_lowering(ox_graph *g, const ox_operand *args);

typedef struct {
    const char *name; // with a leading underscore, it only serves the lowerings that are written in Python
    ox_lowering *lower;
    int variant; // for a lowering that serves several functions; usually an ox_op
    uint8_t relation;
    uint8_t required;
    const char *parameters[OX_MAX_PARAMETERS]; // "*shape" collects the remaining positional arguments
    ox_split_lowering *split;                  // in place of `lower`
} ox_tensor_function;

extern const ox_tensor_function ox_tensor_functions[]; // ends with a NULL name

#define FUNCTION(name, lower, ...) ox_lowering lower;
#define SPLIT(name, split, ...) ox_split_lowering split;
#include "tensor/functions.def"

// ---- arguments.c

// The value of an argument, and its type. Fails, with NULL, unless it is a tensor of known rank.
const ox_type *ox_tensor_ranked(ox_graph *g, const ox_operand *arg, ox_id *value);

// An axis from 0 up. As in PyTorch, a scalar counts as having one.
int ox_tensor_axis(ox_graph *g, const ox_operand *arg, int rank);
// One axis or a list of distinct ones; returns how many. `axes` has room for OX_MAX_RANK.
int ox_tensor_axes(ox_graph *g, const ox_operand *arg, int rank, ox_sym *axes);
bool ox_tensor_flag(ox_graph *g, const ox_operand *arg);

// An integer. A tensor of one element that is not tracked becomes the source of a fresh symbol.
ox_sym ox_tensor_integer(ox_graph *g, const ox_operand *arg);
// A list of sizes, a lone size, or a vector. Constants may be negative.
bool ox_tensor_sizes(ox_graph *g, const ox_operand *arg, ox_shape *shape);

static inline bool ox_tensor_given(const ox_operand *arg) {
    return arg->kind != OX_ARG_ABSENT;
}

// Also for the size of `x[:1]`, which is 1 unless x is empty.
static inline bool ox_tensor_is_one(const ox_graph *g, ox_sym size) {
    return ox_sym_upper(&g->syms, size) == 1;
}

// For a value that is known to come from a node.
static inline const ox_node *ox_tensor_node_of(const ox_graph *g, ox_id value) {
    return ox_node_at(g, ox_value_at(g, value)->origin);
}

// ---- dtypes.c and kernels.c

// The dtype of an elementwise result. Lists among the operands must have been made values.
ox_dtype ox_tensor_promote(ox_graph *g, const ox_operand *operands, size_t count);

// `dtype`, or a wider one if the op has no kernel for it and the wider one gives the same result.
ox_dtype ox_tensor_working_dtype(const ox_graph *g, ox_op op, ox_dtype dtype);

// A constant in place of a computed value whose elements all follow from literals; else the value.
ox_id ox_tensor_fold(ox_graph *g, ox_id value);

// These convert as `Tensor.to` does: a literal, a value, or either.
ox_id ox_tensor_literal(ox_graph *g, const ox_operand *operand, ox_dtype dtype);
ox_id ox_tensor_convert(ox_graph *g, ox_id value, ox_dtype dtype); // of another dtype
static inline ox_id ox_tensor_cast(ox_graph *g, ox_id value, ox_dtype dtype) {
    return ox_type_of(g, value)->dtype == dtype ? value : ox_tensor_convert(g, value, dtype);
}
static inline ox_id ox_tensor_as(ox_graph *g, const ox_operand *operand, ox_dtype dtype) {
    return operand->kind == OX_ARG_VALUE ? ox_tensor_cast(g, operand->id, dtype)
                                         : ox_tensor_literal(g, operand, dtype);
}

// The value in the op's working dtype.
static inline ox_id ox_tensor_runnable(ox_graph *g, ox_op op, ox_id value) {
    return ox_tensor_cast(g, value, ox_tensor_working_dtype(g, op, ox_type_of(g, value)->dtype));
}

// ---- arithmetic.c, choice.c, division.c, products.c and reduce.c

// Variants that are no single op.
enum {
    OX_TENSOR_NOT_EQUAL = OX_OP_COUNT,
    OX_TENSOR_FLOOR_DIVIDE,
    OX_TENSOR_TRUNC_DIVIDE,
    OX_TENSOR_REMAINDER,
    OX_TENSOR_RSQRT,
};

// The variant of `mm` and its kin: the ranks that the two factors must have. That of `matmul` is 0.
#define OX_TENSOR_RANKS(left, right) ((left) * OX_MAX_RANK + (right))

// An op without attributes on values, which leaves nothing to bind.
static inline ox_id ox_tensor_node(ox_graph *g, ox_op op, const ox_id *inputs, uint32_t count) {
    const ox_schema *schema = ox_trace_schema(g, op);
    return schema ? ox_result(ox_append(g, &(ox_node_spec){schema, NULL, inputs, count, 1, true}), 0) : 0;
}
static inline ox_id ox_tensor_apply(ox_graph *g, ox_op op, ox_id a, ox_id b) {
    return ox_tensor_node(g, op, (ox_id[]){a, b}, 2);
}

// Copies the operands with their lists made values, and returns the dtype that they promote to.
ox_dtype ox_tensor_operands(ox_graph *g, const ox_operand *args, size_t count, ox_operand *operands);

// Whether the operand is a Python number, and which.
bool ox_tensor_is_number(const ox_operand *operand, double *number);

// Whether `pow` has integers and an exponent that is no Python number. That takes a loop, which is in Python.
bool ox_tensor_is_integer_power(ox_graph *g, const ox_operand *args);

// ---- equation.c

// The same einsum equation of these values, in the form that every runtime takes. It may transpose them.
ox_operand ox_tensor_plain_equation(ox_graph *g, const ox_operand *equation, ox_operand *operands,
                                    uint32_t count);

// ---- factories.c

// The variant of `full` and its kin. That of `zeros` and `ones` is their number.
enum { OX_TENSOR_GIVEN_FILL = 2 };

ox_id ox_tensor_filled(ox_graph *g, const ox_operand *number, ox_dtype dtype, int rank, const ox_sym *dims);
// The int64 vector 0, 1, ..., end - 1.
ox_id ox_tensor_count_to(ox_graph *g, ox_sym end);

// ---- rearrange.c

// True where Trilu gives 0.
ox_id ox_tensor_outside_triangle(ox_graph *g, ox_id value, ox_operand diagonal, bool is_upper);

// ---- reshape.c, axes.c, permute.c and parts.c

// Zero means zero, and one size may be -1.
ox_id ox_tensor_reshape_to(ox_graph *g, ox_id value, int rank, const ox_sym *dims);
// The input of the reshape that gave this value, which at opset 13 may have taken several nodes. They
// all come after `base`, whose own nodes may look the same.
ox_id ox_tensor_before_reshape(const ox_graph *g, const ox_node *reshape, ox_id base);

ox_id ox_tensor_permute_by(ox_graph *g, ox_id value, int rank, const ox_sym *order);
// An Expand, also of bfloat16, for which it has no kernel.
ox_id ox_tensor_emit_expand(ox_graph *g, ox_id value, ox_operand sizes);
// Broadcasts to exactly this shape, or fails.
ox_id ox_tensor_expand_to(ox_graph *g, ox_id value, int rank, const ox_sym *dims);
// Leaves out the values that are empty along the axis, also from `values`.
ox_id ox_tensor_concat(ox_graph *g, ox_id *values, uint32_t count, int axis);

// Gives a computed value the type that its lowering is known to produce, where inference could not tell.
ox_id ox_tensor_retype(ox_graph *g, ox_id value, const ox_type *type);

// ---- index.c

typedef enum { OX_INDEX_SELECT, OX_INDEX_SLICE, OX_INDEX_NEW_AXIS, OX_INDEX_ELLIPSIS } ox_index_kind;

// One item of a basic index. The position to select is in `start`; the parts of a slice may be absent.
typedef struct {
    ox_index_kind kind;
    ox_operand start, stop, step;
} ox_index;

ox_id ox_tensor_index(ox_graph *g, ox_id value, const ox_index *items, size_t count);
// With a tensor of positions for the item at `place`, which is a whole slice. The result is no view.
ox_id ox_tensor_index_with(ox_graph *g, ox_id value, const ox_index *items, size_t count, size_t place,
                           const ox_operand *positions);

// A Slice of one axis, with ONNX's meaning.
ox_id ox_tensor_slice(ox_graph *g, ox_id value, ox_sym axis, ox_sym start, ox_sym stop, ox_sym step);

// ---- cache.c

// Whether the function's nodes depend on nothing of its first argument but the type, which has this dtype.
static inline bool ox_tensor_goes_by_type(const ox_tensor_function *function, ox_dtype dtype) {
    ox_lowering *lower = function->lower;
    return function->relation >= OX_GIVES_VIEW || lower == ox_tensor_repeat ||
           lower == ox_tensor_arg_extreme || lower == ox_tensor_running ||
           (lower == ox_tensor_reduce && ox_dtype_is_float(dtype)) ||
           (lower == ox_tensor_softmax && dtype == OX_FLOAT32);
}

// The results of such a function, from its first `count` arguments.
ox_results ox_tensor_lower_or_repeat(ox_graph *g, const ox_tensor_function *function, const ox_operand *args,
                                     size_t count);

// All that decides how a view is lowered. One with a count past its room matches nothing.
typedef struct {
    uint64_t words[10], hash, kinds;
    uint32_t count;
    uint32_t size_uses; // of the graph, before the call
} ox_tensor_key;

void ox_tensor_key_start(ox_tensor_key *key, const ox_graph *g, ox_id input, const void *function);
// `tag`, from 0 to 3, tells apart arguments that play different parts.
void ox_tensor_key_add(ox_tensor_key *key, uint32_t tag, const ox_operand *argument);
// No results if the cache has no such call.
ox_results ox_tensor_recall(ox_graph *g, const ox_tensor_key *key, ox_id input);
void ox_tensor_remember(ox_graph *g, const ox_tensor_key *key, ox_id input, ox_results results);

// The node of a view's chain that gave `model`, with another first input.
ox_results ox_tensor_repeat_node(ox_graph *g, ox_id model, ox_id input);

// ---- views.c, strides.c and overlap.c. `view` is at the end of a chain that starts at `base`.

// Whether a chain of views ends here. Inside a function, a Constant node stands in for a literal base.
bool ox_tensor_is_base(const ox_graph *g, ox_id link, ox_id base);

// The same view of another value of the base's type.
ox_id ox_tensor_replay(ox_graph *g, ox_id view, ox_id base, ox_id new_base);

// What the view was taken of.
ox_id ox_tensor_link_before(const ox_graph *g, ox_id view, ox_id base);

// The same view through a chain of bounded length, since each write walks all of it.
ox_id ox_tensor_shorten(ox_graph *g, ox_id view, ox_id base);

// The base, with `update` in place of the view's elements.
ox_id ox_tensor_write_back(ox_graph *g, ox_id view, ox_id base, ox_id update);

// What item assignment stores: the operand in the target's dtype, broadcast to its shape.
ox_id ox_tensor_assigned(ox_graph *g, const ox_operand *operand, ox_id target);

// What an in-place op stores: its result in the target's dtype. Fails where PyTorch refuses that.
ox_id ox_tensor_updated(ox_graph *g, ox_id result, ox_id target);

typedef struct {
    ox_id view, base; // without a view, the whole base
} ox_part_of_base;

// Whether PyTorch would reshape the view without a copy; for NULL, whether the view is contiguous. The base
// has these strides, or for NULL is contiguous. OX_NO holds at all sizes at which there are elements.
ox_proof ox_tensor_shares_memory(ox_graph *g, ox_part_of_base part, const int64_t *strides,
                                 const ox_type *reshaped);

// In elements, from the base's first one.
typedef struct {
    int64_t offset, strides[OX_MAX_RANK];
} ox_place;

// Where the view lies in a base of fixed sizes. False if no strides describe it.
bool ox_tensor_locate(ox_graph *g, ox_part_of_base part, const int64_t *strides, ox_place *place);

// The two may start from different values of one tensor.
bool ox_tensor_may_overlap(ox_graph *g, ox_part_of_base first, ox_part_of_base second);

#endif
