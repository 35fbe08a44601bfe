// A model in another float dtype. A plan says which nodes compute in it; casts go where the dtypes meet.
#ifndef OX_REWRITE_PRECISION_H
#define OX_REWRITE_PRECISION_H

#include "rewrite/derive.h"
#include "rewrite/keep.h"

typedef struct {
    ox_dtype dtype; // float16, bfloat16 or float32
    ox_keep keep;
    bool keeps_io;
    // After a weight could not be read: whether that is because it has no values yet, and so is no failure.
    bool (*excuses_failure)(void);
} ox_precision;

// The source is a trace or a derived graph, since the plan reads its types.
bool ox_derive_precision(ox_derivation *d, ox_precision precision);

// ---- precision_plan.c

typedef enum {
    OX_FOLLOWS,  // it only moves or compares floats, and takes them as they come
    OX_CONVERTS, // to the new dtype
    OX_WIDENS,   // in float32, or float64 if it had that, because of what its numbers may be
    OX_STAYS,    // in the dtypes that it had, because the op or the user demands it
} ox_node_precision;

typedef struct {
    uint8_t *nodes; // ox_node_precision
    struct ox_value_plan {
        double size;    // roughly how large it is, where 1 stands for any activation; 0 until it is known
        float typical;  // the root of its mean square, going by the weights since a norm; or 0
        uint16_t flags; // private
        uint8_t dtype;  // that it must have, as a body's input or output; or 0
        bool is_converted : 1; // some node wants it in the new dtype
        bool overflows : 1;    // the new dtype
    } *values;
} ox_precision_plan;

// Fills a zeroed plan, by the ids of the source.
void ox_plan_precision(ox_derivation *d, ox_precision precision, ox_precision_plan plan);

// Whether an input of the node must stay as it is, though the node may be converted.
bool ox_input_stays(const ox_node *node, uint32_t input, ox_dtype dtype);

#endif
