// Finds the earlier node, weight or size that equals a new one. Each function gives that, or else the value
// itself, which it remembers.
#ifndef OX_REWRITE_MERGE_H
#define OX_REWRITE_MERGE_H

#include "rewrite/match.h"

// The host's hash of large data, where it has one without reading it; else 0.
typedef uint64_t ox_known_hash(ox_source *source, ox_error *error);

typedef struct {
    ox_graph *g;
    ox_known_hash *known_hash; // may be NULL
    ox_table nodes, data, sizes;
} ox_merger;

void ox_merger_init(ox_merger *merger, ox_graph *g, ox_arena *arena);
void ox_merger_free(ox_merger *merger);

// Random draws, control flow and unknown ops equal nothing.
ox_id ox_merge_node(ox_merger *merger, ox_id value);
ox_id ox_merge_data(ox_merger *merger, ox_id value);
// By the tracked contents, which are all known.
ox_id ox_merge_sizes(ox_merger *merger, ox_id value);
// From now on `better` stands for the sizes that `value` has.
void ox_prefer_sizes(ox_merger *merger, ox_id value, ox_id better);

// Whether equal inputs give equal results.
bool ox_is_deterministic(const ox_schema *schema);

// optimize.c
ox_merger *ox_merger_of(const ox_match *m);

#endif
