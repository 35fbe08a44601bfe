// Tracking the elements of small tensors. Rules move elements as ox_sym words, whatever they hold.
#ifndef OX_INFER_CONTENT_H
#define OX_INFER_CONTENT_H

#include "infer/rule.h"

typedef struct {
    uint32_t count;
    bool is_real;
    union {
        ox_sym syms[OX_MAX_TRACKED_INTEGERS];
        double reals[OX_MAX_TRACKED_INTEGERS];
    };
} ox_elements;

// Sizes `elements` for an output whose type has been given. False if that output cannot be tracked.
bool ox_track(ox_rule *r, uint32_t output, ox_elements *elements);
void ox_give_elements(ox_rule *r, uint32_t output, const ox_elements *elements);

// Gives output 0 the content of input 0, if it has the same elements in the same order.
void ox_pass_content(ox_rule *r);

// The row-major strides of a tracked tensor, aligned to the last of `rank` axes; 0 where it broadcasts.
void ox_strides(const ox_type *type, int rank, int64_t *strides);
// Where element `index` of the tracked `shape` lies under these strides.
int64_t ox_offset(const ox_type *shape, const int64_t *strides, int64_t index);
// Gives an output the elements of input 0 that lie at these strides from `start`.
void ox_give_strided(ox_rule *r, uint32_t output, int64_t start, const int64_t *strides);

// The value if an integer or bool type surely holds it, or OX_UNKNOWN.
ox_sym ox_fit_integer(const ox_rule *r, ox_dtype dtype, ox_sym value);
// Rounds to a float type. False where runtimes might not agree on the result.
bool ox_fit_real(ox_dtype dtype, double *value);

// Works out the content of an elementwise op's output, whose type has been given.
void ox_fold(ox_rule *r);
// One step of an elementwise op on integers or bools; `b` is ignored by the unary ones.
ox_sym ox_fold_integers(const ox_rule *r, ox_op op, ox_sym a, ox_sym b);

#endif
