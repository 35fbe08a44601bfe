// What a model says of its parts that does not bear on their meaning: names of nodes, doc strings, metadata.
// A note is a run of encoded fields of the part's own message, which the writer adds as they are.
#ifndef OX_IR_NOTES_H
#define OX_IR_NOTES_H

#include "ir/graph.h"

typedef struct {
    ox_id name; // a string, or 0
    ox_bytes fields;
} ox_node_note;

// The vectors may be short or empty.
struct ox_notes {
    OX_VEC(ox_node_note) nodes;
    OX_VEC(ox_bytes) values;  // of a weight's tensor, or an input's value info
    OX_VEC(ox_bytes) outputs; // by position
    ox_bytes model, graph;
    int ir_version; // that they need
};

static inline ox_node_note ox_note_of_node(const ox_graph *g, ox_id node) {
    return g->notes && node < g->notes->nodes.count ? g->notes->nodes.items[node] : (ox_node_note){0};
}

static inline ox_bytes ox_note_of_value(const ox_graph *g, ox_id value) {
    return g->notes && value < g->notes->values.count ? g->notes->values.items[value] : (ox_bytes){0};
}

static inline ox_bytes ox_note_of_output(const ox_graph *g, uint32_t position) {
    return g->notes && position < g->notes->outputs.count ? g->notes->outputs.items[position] : (ox_bytes){0};
}

// Gives the graph empty notes for all of its present parts.
bool ox_graph_add_notes(ox_graph *g);

#endif
