// What a graph shows to the outside: its named inputs, weights and outputs, and the names of its parts.
#ifndef OX_TRACE_INTERFACE_H
#define OX_TRACE_INTERFACE_H

#include "trace/record.h"

bool ox_check_name(ox_graph *g, ox_bytes name);

// A string like `name` that the graph has never seen.
ox_id ox_unused_name(ox_graph *g, ox_id name);

// Gives a called graph's weight its name, or one like it if that is taken.
void ox_borrow_name(ox_graph *g, ox_id weight, ox_bytes name);
// After a call of a graph has failed, frees the names that its weights had taken.
void ox_return_borrowed_names(ox_graph *g, ox_id first_value);

// The string for a name that no input, weight or output holds yet; otherwise 0, with an error.
ox_id ox_claim_name(ox_graph *g, ox_bytes name);

ox_id ox_add_input(ox_graph *g, ox_bytes name, const ox_type *type);

// A named weight with its own copy of `data.bytes`, or a reference to `data.source`.
ox_id ox_add_weight(ox_graph *g, ox_bytes name, const ox_type *type, ox_data data);

// Returns the value that bears the name: `value` itself, or an Identity of it.
ox_id ox_add_output(ox_graph *g, ox_bytes name, ox_id value);

// The value with what `declared` adds to its type. Fails if the two provably disagree.
ox_id ox_annotate(ox_graph *g, ox_id value, const ox_type *declared);

// The scope `name` inside the current one. The caller sets and restores `g->scope`.
ox_id ox_inner_scope(ox_graph *g, ox_bytes name);
// The last part of a scope's path.
const char *ox_scope_name(const ox_graph *g, ox_id scope);

#endif
