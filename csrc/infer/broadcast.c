// Broadcasting of sizes that may be symbolic.
#include "infer/rule.h"

// Sizes that may be 0 or 1 broadcast to no simple expression, so each set of them gets a symbol.
// In `g->broadcasts`, a sorted set has its symbol as the payload, and that symbol alone has the set's id.
enum { MAX_MEMBERS = 16 };

static uint32_t add_member(ox_sym *set, uint32_t count, ox_sym member) {
    uint32_t at = 0;
    while (at < count && set[at] < member)
        at++;
    if (at < count && set[at] == member)
        return count;
    memmove(set + at + 1, set + at, (count - at) * sizeof *set);
    set[at] = member;
    return count + 1;
}

static uint32_t add_members(const ox_graph *g, ox_sym *set, uint32_t count, ox_sym size) {
    const void *entry = ox_table_find(&g->broadcasts, &size, sizeof size);
    if (!entry || !*ox_key_payload(entry, int64_t))
        return add_member(set, count, size);
    const ox_sym *members = ox_table_key(&g->broadcasts, (ox_id)*ox_key_payload(entry, int64_t));
    for (size_t i = 0; i < ox_key_size(members) / sizeof *members; i++)
        count = add_member(set, count, members[i]);
    return count;
}

static ox_sym symbol_for(ox_graph *g, ox_sym a, ox_sym b) {
    ox_sym set[2 * MAX_MEMBERS];
    uint32_t count = add_members(g, set, add_members(g, set, 0, a), b);
    const void *entry = ox_table_intern(&g->broadcasts, set, count * sizeof *set);
    if (!entry)
        return OX_UNKNOWN;
    ox_sym *symbol = ox_key_payload(entry, ox_sym);
    if (*symbol == 0 || *symbol == OX_UNKNOWN) {
        *symbol = ox_sym_fresh(&g->syms, 0, OX_NO_MAX);
        bool absorbs = count <= MAX_MEMBERS && *symbol != OX_UNKNOWN;
        const void *back = absorbs ? ox_table_intern(&g->broadcasts, symbol, sizeof *symbol) : NULL;
        if (back)
            *ox_key_payload(back, int64_t) = ox_key_id(entry);
    }
    return *symbol;
}

typedef struct {
    ox_syms *syms;
    ox_sym size;
} size_of_one;

static ox_sym at_one(void *context, ox_sym sym) {
    return sym == ((const size_of_one *)context)->size ? 1 : sym;
}

static ox_sym extremum_at_one(void *context, ox_sym_kind kind, ox_sym a, ox_sym b) {
    ox_syms *syms = ((const size_of_one *)context)->syms;
    return (kind == OX_SYM_MIN ? ox_sym_min : ox_sym_max)(syms, at_one(context, a), at_one(context, b));
}

// Whether `other` is 1 wherever `size` is, as the lengths of `y[:n]` and `y[-n:]` are for a long `y`. Then
// `size` never stretches, and is the result.
static bool is_one_with(ox_syms *syms, ox_sym other, ox_sym size) {
    size_of_one one = {syms, size};
    other = ox_sym_settle(syms, syms, other, at_one, extremum_at_one, &one);
    return other == size || (ox_sym_at_most(syms, other, 1) == OX_YES && ox_sym_lower(syms, other) >= 1);
}

ox_sym ox_broadcast_dim(ox_graph *g, ox_sym a, ox_sym b) {
    if (a == b || b == 1)
        return a;
    if (a == 1)
        return b;
    bool a_stays = ox_differ(g, a, 1);
    bool b_stays = ox_differ(g, b, 1);
    if (a_stays && b_stays) {
        if (ox_differ(g, a, b))
            ox_fail(&g->error, OX_E_SHAPE, "sizes %s and %s do not broadcast", ox_sym_text(g, a),
                    ox_sym_text(g, b));
        return ox_more_telling(g, a, b);
    }
    if (a_stays || b_stays)
        return a_stays ? a : b;
    if (a == OX_UNKNOWN || b == OX_UNKNOWN)
        return OX_UNKNOWN;
    if (is_one_with(&g->syms, b, a))
        return a;
    if (is_one_with(&g->syms, a, b))
        return b;
    if (ox_sym_lower(&g->syms, a) >= 1 && ox_sym_lower(&g->syms, b) >= 1)
        return ox_sym_max(&g->syms, a, b);
    return symbol_for(g, a, b);
}

void ox_shape_broadcast(ox_rule *r, ox_shape *shape, int rank, const ox_sym *dims) {
    if (rank == OX_NO_RANK || shape->rank == OX_NO_RANK) {
        shape->rank = OX_NO_RANK;
        return;
    }
    while (shape->rank < rank && !ox_failed(r))
        ox_shape_insert(r, shape, 0, 1);
    for (int i = 0; i < rank && !ox_failed(r); i++) {
        ox_sym *dim = &shape->dims[shape->rank - rank + i];
        ox_sym result = ox_broadcast_dim(r->g, *dim, dims[i]);
        r->call->has_new_symbols |= result != *dim && result != dims[i];
        *dim = result;
    }
}
