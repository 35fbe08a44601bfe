// Checks a node against its signature and works out its outputs. Nothing here adds to the graph's vectors.
#ifndef OX_INFER_INFER_H
#define OX_INFER_INFER_H

#include "schema/schema.h"

typedef struct {
    const ox_type *type;
    const ox_content *content;
} ox_fact;

typedef struct {
    ox_graph *g;
    const ox_schema *schema;
    const ox_attr *attrs; // already of the kinds that the signature names, the required ones present
    const ox_id *inputs;  // 0 for an absent one; the last is present
    uint32_t input_count;
    uint32_t output_count;
    ox_fact *outputs;     // filled in
    uint8_t node_flags;   // filled in
    bool has_new_symbols; // filled in: the outputs are the only place to read some of their dims from
} ox_inference;

// Checks arity, type constraints and shapes. The caller adds the op and its operands to an error's message.
bool ox_infer(ox_inference *call);

// What holds for a value that is of one type or the other, as after an If. Dims that differ become
// OX_UNKNOWN. Fails if no type covers both.
const ox_type *ox_type_either(ox_graph *g, const ox_type *a, const ox_type *b);

// What holds for a value that is of both types. Where both give a dim, the more telling one wins: a number,
// then an expression of named symbols, then `preferred`'s. Fails if they provably disagree.
const ox_type *ox_type_both(ox_graph *g, const ox_type *preferred, const ox_type *other);

// The size that two sizes broadcast to. Fails if they provably do not.
ox_sym ox_broadcast_dim(ox_graph *g, ox_sym a, ox_sym b);

#endif
