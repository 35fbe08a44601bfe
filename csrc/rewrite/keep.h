// The ops and scopes that a lossy step leaves as they are.
#ifndef OX_REWRITE_KEEP_H
#define OX_REWRITE_KEEP_H

#include "schema/schema.h"

// Each name is an op's, or some whole parts of a scope's path: "layer.0/mlp" is in "encoder/layer.0/mlp/fc".
typedef struct {
    const char *const *names;
    uint32_t count;
} ox_keep;

bool ox_keeps(ox_keep keep, const ox_graph *g, const ox_node *node);

// The position of the first name that is no known op and that no node of the graph has; else the count.
uint32_t ox_keep_first_unknown(ox_keep keep, const ox_graph *g);

#endif
