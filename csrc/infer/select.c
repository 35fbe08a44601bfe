// Ops that pick elements by their values, most of them a number that only the data decides.
#include <math.h>

#include "infer/content.h"
#include "infer/rule.h"

// How many elements of an input are not zero, or OX_UNKNOWN.
static ox_sym count_set(const ox_rule *r, uint32_t input) {
    const ox_content *content = ox_in_content(r, input);
    if (!content)
        return ox_type_size(r->g, ox_in(r, input)) == 0 ? 0 : OX_UNKNOWN;
    ox_sym count = 0;
    for (uint32_t i = 0; i < content->count; i++) {
        ox_sym is_zero = content->is_real ? content->items[i].real == 0
                                          : ox_fold_integers(r, OX_OP_Equal, content->items[i].sym, 0);
        count = ox_plus(r, count, ox_minus(r, 1, is_zero));
    }
    return count;
}

OX_RULE(ox_rule_non_zero, NonZero) {
    int rank = ox_in(r, 0)->rank;
    OX_BECAUSE(nonzero_of_scalar_has_a_row);
    if (rank == 0)
        r->call->node_flags |= OX_NODE_MISINFERRED;
    ox_give(r, 0, OX_DIMS(rank == OX_NO_RANK ? OX_UNKNOWN : rank ? rank : 1, count_set(r, 0)));
}

// The input's shape with another size along 'axis', or if there is no such attribute, [size].
static void give_along_axis(ox_rule *r, ox_sym size) {
    ox_shape shape;
    ox_shape_of(&shape, ox_in(r, 0));
    if (r->op != OX_OP_TopK && !ox_attrs_find(r->attrs, "axis")) {
        ox_give(r, 0, 1, &size);
    } else if (shape.rank != OX_NO_RANK) {
        shape.dims[ox_axis(r, ox_int(r, "axis", -1), shape.rank)] = size;
        ox_give_shape(r, 0, &shape);
    }
}

static ox_sym size_along_axis(ox_rule *r, ox_sym fallback) {
    const ox_type *data = ox_in(r, 0);
    if (r->op != OX_OP_TopK && !ox_attrs_find(r->attrs, "axis"))
        return fallback;
    return data->rank == OX_NO_RANK ? OX_UNKNOWN
                                    : ox_dim(data, ox_axis(r, ox_int(r, "axis", -1), data->rank));
}

OX_RULE(ox_rule_compress, Compress) {
    ox_in_rank(r, 0, 1, OX_MAX_RANK);
    ox_sym length = ox_in_dims(r, 1, 1)[0];
    ox_sym available = size_along_axis(r, ox_type_size(r->g, ox_in(r, 0)));
    // What the condition has past the end of the data is ignored.
    give_along_axis(r, ox_sym_at_most(r->syms, length, available) == OX_YES ? count_set(r, 1) : OX_UNKNOWN);
}

// How many different elements input 0 has, or OX_UNKNOWN.
static ox_sym count_distinct(const ox_rule *r) {
    const ox_content *content = ox_in_content(r, 0);
    if (!content || (ox_attrs_find(r->attrs, "axis") && ox_in(r, 0)->rank != 1))
        return OX_UNKNOWN;
    ox_sym count = 0;
    for (uint32_t i = 0; i < content->count; i++) {
        if (content->is_real ? isnan(content->items[i].real) : !ox_sym_is_const(content->items[i].sym))
            return OX_UNKNOWN;
        uint32_t first = 0;
        while (content->is_real ? content->items[first].real != content->items[i].real
                                : content->items[first].sym != content->items[i].sym)
            first++;
        count += first == i;
    }
    return count;
}

OX_RULE(ox_rule_unique, Unique) {
    ox_sym count = ox_symbol_if_unknown(r, count_distinct(r));
    give_along_axis(r, count);
    ox_give(r, 1, 1, &count);
    ox_give(r, 2, OX_DIMS(size_along_axis(r, ox_type_size(r->g, ox_in(r, 0)))));
    ox_give(r, 3, 1, &count);
}

OX_RULE(ox_rule_top_k, TopK) {
    ox_expect(r, 1, OX_DIMS(1));
    ox_sym k = r->since < 10 ? ox_int_from(r, "k", 1, 1) : ox_list_item(ox_list_of(r, NULL, 1), 0);
    ox_sym size = size_along_axis(r, OX_UNKNOWN);
    if (ox_sym_is_below(r->syms, k, 0))
        ox_refuse_as(r, OX_E_VALUE, "'K' cannot be negative");
    if (ox_exceeds(r, k, size))
        ox_refuse(r, "cannot take %s elements of %s", ox_show(r, k), ox_show(r, size));
    give_along_axis(r, ox_symbol_if_unknown(r, k));
    if (r->call->outputs[0].type)
        ox_give_like(r, 1, r->call->outputs[0].type);
}

OX_RULE(ox_rule_non_max_suppression, NonMaxSuppression) {
    const ox_sym *scores = ox_in_dims(r, 1, 3);
    ox_expect(r, 0, OX_DIMS(scores[0], scores[2], 4));
    ox_give(r, 0, OX_DIMS(OX_UNKNOWN, 3));
}
