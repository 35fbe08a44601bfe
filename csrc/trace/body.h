// Subgraphs. Open one, add its inputs, record its nodes, close it, and pass it as an operand.
#ifndef OX_TRACE_BODY_H
#define OX_TRACE_BODY_H

#include "trace/record.h"

// Makes a new body, inside the current one, the place where nodes go.
ox_id ox_body_open(ox_graph *g);

// Adds an input to the current body. Its unknown dims become fresh symbols.
ox_id ox_body_add_input(ox_graph *g, const ox_type *type);

// Ends the current body, also when an error is pending. Returns it, or 0.
ox_id ox_body_close(ox_graph *g, const ox_id *outputs, size_t count);

// Ends the current body and takes back its nodes.
void ox_body_abandon(ox_graph *g);

// Leaves the current body without outputs, until it is resumed or dissolved. What other bodies record
// meanwhile lies within its range of nodes, as the nodes of inner bodies do.
void ox_body_pause(ox_graph *g);
void ox_body_resume(ox_graph *g, ox_id body);

// Makes the nodes of a paused body, which has no inputs, those of the current one around it.
void ox_body_dissolve(ox_graph *g, ox_id body);

#endif
