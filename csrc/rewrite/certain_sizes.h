// Cleaning adds no guard, so it may know of sizes only what holds whenever the model runs. That is less than
// a trace takes for granted. Published models give one name to sizes that differ, such as the lengths of a
// text and of its translation, and inference gives some sizes that are only usually true (trace/inferred.c).
// Each of those gets a symbol of its own here, and the next pass knows them all again.
#ifndef OX_REWRITE_CERTAIN_SIZES_H
#define OX_REWRITE_CERTAIN_SIZES_H

#include "rewrite/derive.h"

typedef struct {
    const ox_type **input_types;
    ox_bound_size *bound_sizes;
    uint32_t bound_count, symbol_count;
} ox_declared_sizes;

// In this order: after the inputs are declared, for each output, and after the derivation has succeeded.
void ox_set_declared_sizes_aside(ox_derivation *d, ox_arena *arena, ox_declared_sizes *declared);
void ox_show_declared_sizes(ox_derivation *d, const ox_declared_sizes *declared, ox_id original,
                            ox_id output);
void ox_restore_declared_sizes(ox_graph *g, const ox_declared_sizes *declared);

// For a value whose node has just been recorded.
void ox_forget_doubtful_sizes(ox_graph *g, ox_id value);

#endif
