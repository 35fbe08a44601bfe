// Calls one graph in another: its nodes go through the recorder again, for the types of the arguments.
#ifndef OX_INLINE_INLINE_H
#define OX_INLINE_INLINE_H

#include "trace/record.h"

enum {
    OX_MAX_CALL_DEPTH = 100,     // of local functions and subgraphs together
    OX_MAX_EXPANSION = 20000000, // nodes, operands and results that expanding local functions may add
};

typedef struct {
    // If not NULL, may give types to the results of each custom op of a loaded callee. It may record, or
    // fail.
    void (*type_custom_op)(void *context, const ox_node_spec *spec, ox_results results);
    void *context;
    // If not NULL, these values of the callee are the results, with 0 for one in a branch that is not taken.
    const ox_id *wanted;
    uint32_t wanted_count;
} ox_inline_options;

// One argument for each of the callee's inputs; an absent one asks for the default. The callee is finished,
// and only the identities of its data change.
ox_results ox_inline(ox_graph *g, ox_graph *callee, const ox_operand *arguments, ox_inline_options options);

// The nodes, operands and results that a call goes through, counted up to well past the limit. Fails if local
// functions call themselves or nest too deeply.
uint64_t ox_inline_size(const ox_graph *callee, ox_error *error);

#endif
