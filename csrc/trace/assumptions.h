// Guards for what a trace was told about sizes and could not prove: bounds, shared names and declared shapes.
#ifndef OX_TRACE_ASSUMPTIONS_H
#define OX_TRACE_ASSUMPTIONS_H

#include "trace/record.h"

#define OX_INPUTS_AGREE "the inputs agree on " // and the names, with ", " between them

// For the end of a trace. Guards each declared bound that was relied on, and that inputs agree on each size
// that they share and that was used as a number, and the inferred sizes of the root.
void ox_guard_assumptions(ox_graph *g);

// Guards that `size` keeps to those bounds of a symbol, which may be another graph's, that were relied on.
void ox_guard_bounds(ox_graph *g, ox_sym size, const ox_expr_info *symbol);

// ox_annotate, with a guard for the rank and each size that the declaration adds to what is known.
ox_id ox_annotate_checked(ox_graph *g, ox_id value, const ox_type *declared);

// Whether an expression, or a part of it, has one of these marks.
bool ox_sym_is_relied_on(const ox_graph *g, ox_sym size, uint8_t how);

// inferred.c

// For the end of the present body, which has these outputs. Guards the used sizes that inference had to
// assume.
void ox_guard_inferred_sizes(ox_graph *g, const ox_id *outputs, size_t count);

// sizes.c

// Whether nodes in the current body can compute it, from the shapes of visible tensors.
bool ox_sym_is_in_view(ox_graph *g, ox_sym sym);

// An int64 scalar that computes an expression from its parts, though a tensor may have it as a size; 0 if the
// parts are not in view.
ox_id ox_sym_from_parts(ox_graph *g, ox_sym sym);

#endif
