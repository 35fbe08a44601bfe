// Sorts a body whose nodes are out of order. What moves is a block: a node, with the nodes of its bodies
// before it. Blocks keep their order where they can.
#include "io/reader.h"

typedef enum { UNSEEN, STARTED, PLACED } progress;

// By node, from the body's first.
typedef struct {
    ox_id block_start; // for a node of the body itself
    ox_id waiter;      // the block that needs this one placed
    ox_id next_node;   // how far the search for what the block needs has come
    uint32_t next_input;
    ox_id new_id;
    progress progress;
    ox_node node;
    ox_loaded_node place;
} entry;

typedef struct {
    ox_reader *r;
    ox_id body, first, next_id;
    entry *entries;
} sorter;

static entry *entry_of(const sorter *s, ox_id node) {
    return &s->entries[node - s->first];
}

// The next node of the body that the block reads and that has no place yet, or 0.
static ox_id next_need(sorter *s, ox_id block) {
    const ox_graph *g = s->r->g;
    for (entry *e = entry_of(s, block); e->next_node <= block; e->next_node++, e->next_input = 0) {
        const ox_node *node = ox_node_at(g, e->next_node);
        for (; e->next_input < node->input_count; e->next_input++) {
            const ox_value *value = ox_value_at(g, ox_node_inputs(g, node)[e->next_input]);
            if (value->kind != OX_VALUE_NODE || value->body != s->body)
                continue;
            if (entry_of(s, value->origin)->progress == STARTED)
                return ox_refuse_model(s->r, "its nodes form a cycle: '%s' is computed from itself",
                                       ox_reader_text(s->r, value->name));
            if (entry_of(s, value->origin)->progress == UNSEEN)
                return value->origin;
        }
    }
    return 0;
}

static void place_with_needs(sorter *s, ox_id block) {
    while (block && !s->r->g->error.status) {
        entry *e = entry_of(s, block);
        e->progress = STARTED;
        ox_id need = next_need(s, block);
        if (need) {
            entry_of(s, need)->waiter = block;
            block = need;
            continue;
        }
        for (ox_id node = e->block_start; node <= block; node++)
            entry_of(s, node)->new_id = s->next_id++;
        e->progress = PLACED;
        block = e->waiter;
    }
}

static void move_nodes(sorter *s, ox_id first_inner) {
    ox_graph *g = s->r->g;
    for (ox_id id = s->first; id < g->nodes.count; id++) {
        const entry *e = entry_of(s, id);
        g->nodes.items[e->new_id] = e->node;
        s->r->loaded->nodes.items[e->new_id] = e->place;
        for (uint32_t i = 0; i < e->node.output_count; i++)
            ox_value_at(g, e->node.first_output + i)->origin = e->new_id;
    }
    for (ox_id id = first_inner; id < g->bodies.count; id++) {
        ox_body *inner = ox_body_at(g, id);
        ox_id count = inner->end_node - inner->first_node;
        inner->first_node = count ? entry_of(s, inner->first_node)->new_id : s->first;
        inner->end_node = inner->first_node + count;
    }
}

void ox_read_sort(ox_reader *r, ox_id body, ox_id first_inner) {
    ox_graph *g = r->g;
    ox_id first = ox_body_at(g, body)->first_node;
    sorter s = {r, body, first, first, ox_zeroed(&g->error, g->nodes.count - first, sizeof(entry))};
    if (!s.entries)
        return;
    for (ox_id id = first, start = first; id < g->nodes.count; id++) {
        *entry_of(&s, id) = (entry){.block_start = start,
                                    .next_node = start,
                                    .node = *ox_node_at(g, id),
                                    .place = r->loaded->nodes.items[id]};
        if (ox_node_at(g, id)->body == body)
            start = id + 1;
    }
    for (ox_id id = first; id < g->nodes.count; id++)
        if (ox_node_at(g, id)->body == body && entry_of(&s, id)->progress == UNSEEN)
            place_with_needs(&s, id);
    if (!g->error.status)
        move_nodes(&s, first_inner);
    ox_free(s.entries);
}
