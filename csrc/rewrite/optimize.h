// One pass of `optimize`: a re-trace in which each node is merged with an equal one, or given to the rules.
#ifndef OX_REWRITE_OPTIMIZE_H
#define OX_REWRITE_OPTIMIZE_H

#include "rewrite/certain_sizes.h"
#include "rewrite/merge.h"
#include "rewrite/rule.h"

typedef struct {
    const ox_rewrite *rule;
    const ox_family *family;
    ox_pattern pattern;
    uint32_t use_count;
} ox_active_rule;

typedef struct {
    ox_derivation derivation;
    ox_stage stage;
    ox_rewrite_target target;
    ox_merger merger; // the caller may set `known_hash`

    OX_VEC(ox_active_rule) rules; // those of this pass, with how often each was used

    // Private.
    ox_arena arena;
    struct ox_rule_link **by_op;
    uint32_t *source_readers;
    uint8_t *source_marks;
    uint8_t marks; // of the source's value that is being derived
    OX_VEC(struct ox_value_state) values;
    ox_declared_sizes declared;
    bool has_begun;
    int depth, fuel;
} ox_optimizer;

// The derivation's graphs, the stage and the target are set. Free it afterwards, also after a failure.
bool ox_optimize(ox_optimizer *o);
void ox_optimizer_free(ox_optimizer *o);

// Ends in NULL.
extern const ox_family *const ox_families[];

// bfloat16.c: a hook that records a node in a form that the runtime has a kernel for.
ox_results ox_record_without_bfloat16(ox_derivation *d, const ox_node_spec *spec);

#endif
