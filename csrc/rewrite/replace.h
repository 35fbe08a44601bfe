// A re-trace in which the host gives a replacement for each match of a pattern, of an op, or of one value.
#ifndef OX_REWRITE_REPLACE_H
#define OX_REWRITE_REPLACE_H

#include "rewrite/derive.h"
#include "rewrite/match.h"

typedef struct ox_replacer {
    ox_derivation derivation;

    // What is looked for: one of these three.
    const ox_pattern *patterns; // traced from one function, for arguments of various types
    uint32_t pattern_count, argument_count;
    const char *domain, *op; // the name of an op or a local function
    ox_id value;             // of the source

    // Records the replacement, and returns its results; none to keep the match. `node` is the one that was
    // matched by its op; else NULL. An absent argument is 0.
    ox_results (*replace)(struct ox_replacer *r, const ox_id *arguments, uint32_t count, const ox_node *node);

    uint32_t match_count; // filled in, kept ones included

    // Private.
    OX_VEC(bool) is_replacement; // by value
    const ox_attr *attrs;        // of the node that was recorded last
} ox_replacer;

bool ox_replace(ox_replacer *r);

#endif
