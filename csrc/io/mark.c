// Decides what a written model holds.
#include "io/writer.h"
#include "target/facts.h"

// Follows a misinferred size through the root. Bodies are not searched: all their sizes are omitted.
static void omit_sizes_from(ox_writer *w, ox_id first) {
    OX_BECAUSE(sizes_misinferred);
    const ox_graph *g = w->g;
    for (ox_id value = ox_node_at(g, first)->first_output; value < g->values.count; value++)
        if (ox_value_at(g, value)->body != OX_ROOT)
            w->value_marks[value] |= OX_SIZES_OMITTED;
    for (ox_id id = first; id < g->nodes.count; id++) {
        const ox_node *node = ox_node_at(g, id);
        bool omits_sizes = node->flags & OX_NODE_MISINFERRED;
        for (uint32_t i = 0; i < node->input_count; i++)
            omits_sizes |= (w->value_marks[ox_node_inputs(g, node)[i]] & OX_SIZES_OMITTED) != 0;
        for (uint32_t i = 0; i < ox_attrs_count(node->attrs); i++)
            omits_sizes |= node->attrs[i].kind == OX_ATTR_GRAPH;
        for (uint32_t i = 0; omits_sizes && i < node->output_count; i++)
            w->value_marks[node->first_output + i] |= OX_SIZES_OMITTED;
    }
}

void ox_writer_mark(ox_writer *w) {
    for (ox_id id = 1; w->options->keeps_unused && id < w->g->nodes.count; id++)
        if (ox_node_at(w->g, id)->body == OX_ROOT)
            w->value_marks[ox_node_at(w->g, id)->first_output] |= OX_LIVE;
    for (uint32_t i = 0; i < w->g->defaults.count; i++)
        w->value_marks[w->g->defaults.items[i]] |= OX_LIVE;
    ox_id first_misinferred = ox_mark_live(w->g, OX_ROOT, (ox_marks){w->value_marks, w->node_marks, 0, 0});
    if (first_misinferred)
        omit_sizes_from(w, first_misinferred);
}
