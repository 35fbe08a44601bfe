// Reading what is known of a value while rewriting. Whatever is read is pinned, since nodes are chosen by it.
#ifndef OX_REWRITE_CONSTANT_H
#define OX_REWRITE_CONSTANT_H

#include "trace/record.h"

enum { OX_LARGEST_READ = 64 << 10 }; // bytes; a larger weight is read only while the model is written

// Whether it is data, or a small tensor whose elements inference has worked out.
bool ox_is_constant(const ox_graph *g, ox_id value);

// The elements of a constant of any size, as a file holds them; in `arena` unless the graph has them. NULL
// after a failure, which is on the arena's error record.
const void *ox_constant_bytes(ox_graph *g, ox_id value, ox_arena *arena);

// The same in the scratch arena, or NULL if the value is not a constant within the limit.
const void *ox_small_constant(ox_graph *g, ox_id value);

// The number of elements of a static shape; -1 for any other.
int64_t ox_element_count(const ox_type *type);

// An element of a bool, integer or float type.
double ox_element_number(ox_dtype dtype, const void *bytes, size_t index);

// The one number that a small constant holds in all its elements; NAN if there is none.
double ox_number(ox_graph *g, ox_id value);

typedef struct {
    int count; // -1 if the list is not known; 0 if it is absent. An item may be an expression
    const ox_sym *items;
} ox_integers;

// A known tensor of integers.
ox_integers ox_integers_of(ox_graph *g, ox_id value);

// A list that is a node's input at `position`, or in older opsets its attribute.
ox_integers ox_integers_at(ox_graph *g, const ox_node *node, uint32_t position);

// Whether the list is known, and has no expression.
bool ox_are_numbers(ox_integers list);

#endif
