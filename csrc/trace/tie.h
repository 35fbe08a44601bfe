// Ties make outputs depend on guards, since some runtimes leave out the nodes that no output needs. A tie
// multiplies or divides a value by the 1 that the guards give, which changes neither its bits nor its shape.
//
// A runtime that does not check indices goes on past a guard. So ties also take in a verdict, which is 0 if
// any condition is broken. Then the root's float outputs have no finite element, and its integers are hugely
// negative. A body's results can lose such values on their way, and a bool has none. So there the token goes
// through a trap: a broadcast of sizes that fit only if the conditions hold, which those runtimes do check.
//
// A body's ties are recorded when it is closed. Those of the root last only while the model is written: they
// are placed where they cost least, which is known only once all outputs and guards are.
#ifndef OX_TRACE_TIE_H
#define OX_TRACE_TIE_H

#include "trace/record.h"

// What the guard needs that makes the outputs wait for an If, Loop or call whose results they do not use.
#define OX_AWAITS_BODY "the guards inside a body hold"

// The tensor again, computed after `token`, an integer scalar that is 1.
ox_id ox_tie(ox_graph *g, ox_id value, ox_id token);

// What the check of an ox_guarded gives, through a trap if it is in a body. Any other value is handed back.
ox_id ox_trap_check(ox_graph *g, ox_id token);

// Whether the node only hands on its first input, for the sake of a guard. A re-trace drops these.
bool ox_is_tie(const ox_graph *g, const ox_node *node);

// Whether the node is a tie, or computes what one multiplies or divides by.
bool ox_serves_ties(const ox_graph *g, const ox_node *node);

// Ties the outputs of the current body to its guards, in place.
void ox_tie_body(ox_graph *g, ox_id *outputs, size_t count);

typedef struct {
    ox_id value, tied;
} ox_tied_value;

// Nodes are written in stages. The early ones are the guards, what they need, and the ties of `handed_on`.
// The last ones make an output from a smaller value, which is tied in its place.
enum { OX_MIDDLE, OX_EARLY, OX_LAST };

// From the middle on, nodes read `tied` in place of each value of `handed_on`, and the last ones do so for
// `handed_last` too. Tied outputs have taken over the names of their originals.
typedef OX_VEC(ox_tied_value) ox_tied_values;
typedef struct {
    ox_id first_node; // of the ties
    uint8_t *stages;  // by node, up to the end of the graph; NULL if there are no ties
    ox_tied_values handed_on, handed_last, outputs;
    bool had_guards; // the root, before it got `handed_last`
} ox_ties;

// Ties the root's outputs to its guards, for writing. The caller undoes that, also after a failure.
void ox_tie_root(ox_graph *g, ox_ties *ties);
void ox_untie_root(ox_graph *g, ox_ties *ties);

#endif
