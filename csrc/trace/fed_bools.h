// NumPy takes any byte but 0 as true, and Pillow's masks hold 255. So lowerings read a bool that was fed
// through a comparison with 0.
#ifndef OX_TRACE_FED_BOOLS_H
#define OX_TRACE_FED_BOOLS_H

#include "trace/record.h"

// Notes that the value comes from a feed, if it can hold a bool.
void ox_mark_fed(ox_graph *g, ox_id value);

// The value with only the bytes 0 and 1: itself, unless it is a fed bool.
ox_id ox_normal_bool(ox_graph *g, ox_id value);

// The inputs that the node is to read. `op.X` keeps its own, unless it hands them to a body.
const ox_id *ox_normal_inputs(ox_graph *g, const ox_node_spec *spec);

// A node that read a fed bool as it was may hand its bytes on.
void ox_mark_fed_outputs(ox_graph *g, const ox_node *node);

#endif
