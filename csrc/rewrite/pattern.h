// A pattern is a tree of terms, each of which stands for a value. Built-in rules write theirs as text, and a
// user's is taken from a traced graph.
//
//     x                     any value; a name that is used again must be the same value
//     _                     any value, or an absent input
//     #w                    a constant or a weight
//     0.5    ~1.4142        a constant of one element: exactly in its dtype, or to five digits
//     [0, -1]               a constant vector. Axes match from either end, and as attributes in old opsets
//     Mul(x, y)             a node. The operands of a commutative op match in either order
//     Softmax(x, axis=-1)   ... whose attribute has this value, given or by default; the others are free
//     Conv(x, w, b?)        ... whose last input may be absent
//     Concat(x, ...)        ... with any further inputs
//     Mul|Div(x, y)         ... of either op; one of com.microsoft is written MsGelu
//     Cast?(x)              ... or else just its first operand
//     Split.1(x, ...)       ... and its second output; Split.* is any
//     mean: ReduceMean(x)   a name for any of these
//     (Mul(x, x) | Pow(x, 2))
#ifndef OX_REWRITE_PATTERN_H
#define OX_REWRITE_PATTERN_H

#include "trace/record.h"

typedef enum { OX_TERM_ANY, OX_TERM_CONSTANT, OX_TERM_LITERAL, OX_TERM_NODE, OX_TERM_EITHER } ox_term_kind;

enum { OX_ANY_OUTPUT = -1, OX_MOST_TERMS = 400 };

typedef struct ox_term {
    uint8_t kind;
    uint16_t slot;          // where a match keeps its value; 0 for nowhere
    bool may_be_absent;     // as an input
    bool may_be_skipped;    // a node
    bool takes_more_inputs; // a node
    bool is_approximate;    // a literal
    int32_t output;
    uint32_t count, op_count, attr_count;
    uint32_t output_count;        // of a traced node
    const struct ox_term **parts; // the inputs of a node, with NULL for an absent one; the alternatives
    const ox_schema **ops;
    const ox_attr *attrs;
    const ox_type *type; // of a literal; in a traced pattern also what is asked of an argument
    const void *bytes;   // of a literal
} ox_term;

typedef struct {
    const ox_term *root;
    uint32_t slot_count;
    const char **names;     // by slot; NULL if it is traced, and then argument i has slot i + 1
    const ox_graph *traced; // then an attribute that it leaves out must have its default
} ox_pattern;

// Both patterns live in `arena`, and have no root after a failure.
ox_pattern ox_pattern_parse(ox_arena *arena, const char *text);
// The graph's only output as a function of its inputs. The graph must outlast the pattern.
ox_pattern ox_pattern_of_graph(ox_arena *arena, ox_graph *traced);

ox_term *ox_term_new(ox_arena *arena, ox_term_kind kind);

#endif
