// The one matcher, for built-in rules and for users' patterns. It works backwards from a value, and changes
// nothing: whoever else reads a match's inner values still gets them.
#ifndef OX_REWRITE_MATCH_H
#define OX_REWRITE_MATCH_H

#include "rewrite/pattern.h"

typedef struct ox_match ox_match;

// Gives what is to stand for the match's root, or 0 to go on to the next way in which the pattern matches.
typedef ox_id ox_match_handler(ox_graph *g, ox_match *m);

struct ox_match {
    const ox_pattern *pattern;
    ox_id root;
    ox_match_handler *handler;
    void *context;
    ox_id *values; // by slot, in the scratch arena; 0 for what is absent or in another alternative
    // Private.
    ox_graph *g;
    uint32_t steps;
};

// What the handler gave, or 0. The first four fields of `m` are set.
ox_id ox_find_match(ox_graph *g, ox_match *m);

// The value that has this name in a pattern's text.
ox_id ox_matched(const ox_match *m, const char *name);

bool ox_is_commutative(ox_op op);

// The attribute, or its default, or NULL.
const ox_attr *ox_node_attr(const ox_node *node, const char *name);

// Whether a node of this signature would mean the same without the attribute.
bool ox_is_default(const ox_schema *schema, const ox_attr *attr);

#endif
