// Guards: a few standard nodes that make the model fail when it runs, unless a condition holds.
//
// A guard is a Gather from the table [1], at the number of elements that violate the condition. So it gives
// 1, or its index is out of range. Its scope is "guard: " and what is needed, which runtimes show in their
// error. The node has OX_NODE_GUARD, and is live whenever its body is; tie.h makes the body's outputs depend
// on it.
//
// None of these records anything if the condition is proved, or with `g->omits_guards`. A condition that is
// known to be false is an error in either case.
#ifndef OX_TRACE_GUARD_H
#define OX_TRACE_GUARD_H

#include "trace/record.h"

// Every element of the bool tensor must be true. `need` says so in words: "n % 2 == 0".
void ox_guard(ox_graph *g, ox_id condition, const char *need);

// The guard is named "a <= b, for " and the purpose.
void ox_guard_at_most(ox_graph *g, ox_sym a, ox_sym b, const char *purpose);
void ox_guard_equal(ox_graph *g, ox_sym a, ox_sym b, const char *purpose);

// The value, after a check that only its users wait for, and that is left out if it has none. Its scope is
// "guarded: " and the need. To everything but the ties these are plain nodes.
ox_id ox_guarded(ox_graph *g, ox_id value, ox_id condition, const char *need);

// ox_guard and ox_guarded for an integer scalar that must be 0. They are recorded whatever is known of it.
void ox_guard_zero(ox_graph *g, ox_id violations, const char *need);
ox_id ox_guarded_zero(ox_graph *g, ox_id value, ox_id violations, const char *need);
ox_id ox_count_true(ox_graph *g, ox_id flags);

// Two tensors must be equal. This too is recorded whatever is known of them.
void ox_guard_same(ox_graph *g, ox_id a, ox_id b, const char *need);

// Formats the `need` of a guard, in the scratch arena.
const char *ox_need(ox_graph *g, const char *format, ...) OX_PRINTF(2, 3);

// What a node needs, going by its op and scope as for a loaded one; NULL if it is no guard.
const char *ox_guard_need(const ox_graph *g, const ox_node *node);

// Whether the node is the check of an ox_guarded, going by its op and scope.
bool ox_checks_operand(const ox_graph *g, const ox_node *node);

// Whether the node is an If, a Loop or a call that has a guard inside.
bool ox_holds_guard(const ox_graph *g, const ox_node *node);

// a < b for integers, at any opset.
ox_id ox_integer_less(ox_graph *g, ox_operand a, ox_operand b);

#endif
