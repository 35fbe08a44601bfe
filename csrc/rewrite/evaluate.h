// Computes a node of constants, whose result has a static shape. Where runtimes differ or fail, as on a
// division of integers by zero or the larger of a NaN and a number, it declines.
#ifndef OX_REWRITE_EVALUATE_H
#define OX_REWRITE_EVALUATE_H

#include "rewrite/rule.h"

typedef struct {
    const ox_type *type;
    const char *bytes; // NULL for an absent input
} ox_array;

typedef struct {
    ox_graph *g;
    ox_node node;
    uint32_t output;
    const ox_array *inputs;
    const ox_type *type; // of the result, which is not empty
    char *bytes;         // zeroed
    int64_t count;
    bool is_rounded; // set if a runtime's last bits may be others
} ox_evaluation;

// Where the elements of a result lie in an input, counted in elements.
typedef struct {
    int rank;
    int64_t start, dims[OX_MAX_RANK], strides[OX_MAX_RANK];
} ox_view;

// An input as it is broadcast to a shape.
ox_view ox_broadcast_view(const ox_type *input, const ox_type *shape);
ox_view ox_transposed_view(const ox_type *input, const ox_shape *order);
int64_t ox_view_offset(const ox_view *view, int64_t index);
void ox_view_copy(const ox_view *view, size_t element_size, const char *from, char *to);

// The ops that only move elements, and those that compute with them. Elements take whole bytes.
#define OX_MOVING_OPS                                                                                     \
    "Concat|ConstantOfShape|Expand|Gather|GatherElements|Pad|ScatterND|Slice|Split|Tile|Transpose|Trilu|" \
    "Where"
bool ox_evaluate_moves(ox_evaluation *e);
#define OX_COMPUTING_OPS                                                                                    \
    "Abs|Add|And|Cast|Ceil|Clip|Cos|Div|Equal|Erf|Exp|Floor|Greater|GreaterOrEqual|IsNaN|Less|LessOrEqual|" \
    "Log|MatMul|Max|Min|Mod|Mul|Neg|Not|Or|Pow|Range|Reciprocal|ReduceL2|ReduceMax|ReduceMean|ReduceMin|"   \
    "ReduceProd|ReduceSum|Relu|Round|Sigmoid|Sin|Sqrt|Sub|Sum|Tanh|Xor"
bool ox_evaluate_numbers(ox_evaluation *e);

#endif
