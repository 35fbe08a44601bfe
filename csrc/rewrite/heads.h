// The two layouts of attention's operands: by head, [batch, heads, length, width], and by position,
// [batch, length, heads * width]. Models compute in the second, and runtimes are faster when given it.
#ifndef OX_REWRITE_HEADS_H
#define OX_REWRITE_HEADS_H

#include "rewrite/rule.h"

enum { OX_BATCH, OX_HEADS, OX_LENGTH, OX_WIDTH };

#define OX_LIST(...) \
    ox_arg_syms((const ox_sym[]){__VA_ARGS__}, sizeof((const ox_sym[]){__VA_ARGS__}) / sizeof(ox_sym))

static inline ox_sym ox_dim(const ox_graph *g, ox_id value, int axis) {
    const ox_type *type = ox_type_of(g, value);
    int place = axis < 0 ? axis + type->rank : axis;
    return type->rank == OX_NO_RANK ? OX_UNKNOWN : place < 0 ? 1 : type->dims[place];
}

static inline bool ox_is_fixed(ox_sym size) {
    return ox_sym_is_const(size) && size > 0 && size <= INT32_MAX;
}

// Whether the two are equal wherever sizes of one name are. The model then checks that those are.
static inline bool ox_rely_on_equal(ox_graph *g, ox_sym a, ox_sym b) {
    if (a == OX_UNKNOWN || ox_sym_equal(&g->syms, a, b) != OX_YES)
        return false;
    ox_sym_rely(&g->syms, a, OX_RELIES_ON_VALUE);
    return true;
}

// Swaps the axes of the heads and of the length.
static inline ox_id ox_swap_heads(ox_graph *g, ox_match *m, ox_id x) {
    return OX_MAKE(Transpose, ox_arg(x), ox_named("perm", OX_LIST(0, 2, 1, 3)));
}

// Whether a value by head comes straight from one by position.
static inline bool ox_has_swapped_heads(const ox_graph *g, ox_id x) {
    const ox_node *node = ox_producer(g, x, OX_OP_Transpose);
    ox_shape order;
    return node && ox_permutation(g, node, &order) && order.rank == 4 &&
           memcmp(order.dims, (ox_sym[]){0, 2, 1, 3}, 4 * sizeof(ox_sym)) == 0;
}

// Between [batch, length, heads, width] and the layout by position.
static inline ox_id ox_join_heads(ox_graph *g, ox_match *m, ox_id x) {
    return x ? OX_MAKE(Reshape, ox_arg(x), OX_LIST(0, 0, ox_dim(g, x, 2) * ox_dim(g, x, 3))) : 0;
}

static inline ox_id ox_split_heads(ox_graph *g, ox_match *m, ox_id x, int64_t heads) {
    return x ? OX_MAKE(Reshape, ox_arg(x), OX_LIST(0, 0, heads, ox_dim(g, x, 2) / heads)) : 0;
}

// The value broadcast to these last sizes, or itself if it is sure to have them. OX_UNKNOWN leaves a size.
static inline ox_id ox_expand_to(ox_graph *g, ox_match *m, ox_id x, const ox_sym *sizes, int count) {
    ox_sym target[4];
    bool has_them = ox_rank(g, x) >= count;
    for (int i = 0; i < count; i++) {
        bool is_there = sizes[i] == OX_UNKNOWN || ox_rely_on_equal(g, sizes[i], ox_dim(g, x, i - count));
        target[i] = is_there ? 1 : sizes[i];
        has_them &= is_there;
    }
    return has_them ? x : OX_MAKE(Expand, ox_arg(x), ox_arg_syms(target, (size_t)count));
}

#endif
