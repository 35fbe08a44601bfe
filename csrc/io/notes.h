// The notes of a loaded model, which are taken from its bytes only when they are asked for.
#ifndef OX_IO_NOTES_H
#define OX_IO_NOTES_H

#include "ir/notes.h"

// Fills `g->notes` if the graph is loaded and has none yet.
bool ox_read_notes(ox_graph *g);

// Appends the name that a node has in the written model. That of a loaded one may be empty.
void ox_node_name(ox_graph *g, ox_id node, ox_text *text);

// The 17 of "Add_17" or "Split_17.1", or 0.
uint32_t ox_number_in_name(const char *name);

#endif
