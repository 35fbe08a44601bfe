// Minimum and maximum. Slicing nests them, so most of the work is in keeping the nest small.
#include "sym/internal.h"

enum { MAX_CHOICES = 16 };

ox_sym_kind ox_sym_extremum_kind(const ox_syms *syms, ox_term term) {
    return ox_sym_is(syms, term.monomial, OX_SYM_MAX) == (term.coefficient > 0) ? OX_SYM_MAX : OX_SYM_MIN;
}

static bool always_wins(ox_syms *syms, ox_sym_kind kind, ox_sym a, ox_sym b) {
    return kind == OX_SYM_MIN ? ox_sym_proves(syms, a, 0, b) : ox_sym_proves(syms, b, 0, a);
}

// The atom, with shared terms moved outside. A nested one of its kind comes first, and a number last.
static ox_sym undecided(ox_syms *syms, ox_sym_kind kind, ox_sym a, ox_sym b) {
    ox_sym shared = ox_sym_shared_terms(syms, a, 1, b);
    if (shared != 0) {
        ox_sym inner = ox_sym_extremum(syms, kind, ox_sym_add_scaled(syms, a, -1, shared),
                                       ox_sym_add_scaled(syms, b, -1, shared));
        return ox_sym_add_scaled(syms, shared, 1, inner);
    }
    if (ox_sym_is_const(a) && ox_sym_is_const(b))
        return ox_sym_fold(kind, a, b);
    bool in_order = ox_sym_is_const(b) || (!ox_sym_is_const(a) && a < b);
    if (ox_sym_is(syms, a, kind) != ox_sym_is(syms, b, kind))
        in_order = ox_sym_is(syms, a, kind);
    return in_order ? ox_sym_atom(syms, kind, a, b) : ox_sym_atom(syms, kind, b, a);
}

// The operands of one min or max of many, none of which always wins over another.
typedef struct {
    ox_sym_kind kind;
    uint32_t count;
    ox_sym items[MAX_CHOICES];
} choices;

static bool add_choice(ox_syms *syms, choices *list, ox_sym choice) {
    for (uint32_t i = 0; i < list->count; i++)
        if (always_wins(syms, list->kind, list->items[i], choice))
            return true;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < list->count; i++)
        if (!always_wins(syms, list->kind, choice, list->items[i]))
            list->items[kept++] = list->items[i];
    if (kept == MAX_CHOICES)
        return false;
    list->count = kept + 1;
    for (; kept > 0 && (ox_sym_is_const(list->items[kept - 1]) ||
                        (!ox_sym_is_const(choice) && list->items[kept - 1] > choice));
         kept--)
        list->items[kept] = list->items[kept - 1];
    list->items[kept] = choice;
    return true;
}

// A term of that kind. Its coefficient is 0 if there is none.
static ox_term find_nested(const ox_syms *syms, ox_sym_kind kind, ox_sym sym) {
    for (uint32_t i = ox_sym_term_count(syms, sym) - 1; i > 0; i--) {
        ox_term term = ox_sym_term(syms, sym, i);
        if (ox_sym_is_extremum(syms, term.monomial) && ox_sym_extremum_kind(syms, term) == kind)
            return term;
    }
    return (ox_term){0, 1};
}

ox_sym ox_sym_with_operand(ox_syms *syms, ox_sym sum, ox_term term, int side) {
    ox_sym rest = ox_sym_add_scaled(syms, sum, -term.coefficient, term.monomial);
    return ox_sym_add_scaled(syms, rest, term.coefficient, ox_sym_expr(syms, term.monomial)->args[side]);
}

// Within a max, max(a, b) + c offers the choices a + c and b + c.
static bool collect(ox_syms *syms, choices *list, ox_sym sym) {
    if (sym == OX_UNKNOWN || !ox_sym_enter(syms))
        return false;
    ox_term nested = find_nested(syms, list->kind, sym);
    bool complete = nested.coefficient ? collect(syms, list, ox_sym_with_operand(syms, sym, nested, 0)) &&
                                             collect(syms, list, ox_sym_with_operand(syms, sym, nested, 1))
                                       : add_choice(syms, list, sym);
    ox_sym_leave(syms);
    return complete;
}

static ox_sym flattened(ox_syms *syms, ox_sym_kind kind, ox_sym a, ox_sym b) {
    choices list = {.kind = kind};
    if (!collect(syms, &list, b) || !collect(syms, &list, a))
        return OX_UNKNOWN;
    ox_sym result = ox_sym_tidy(syms, list.items[0]);
    for (uint32_t i = 1; i < list.count; i++)
        result = undecided(syms, kind, result, ox_sym_tidy(syms, list.items[i]));
    return result;
}

// min(max(x, low), high) becomes max(min(x, high), low), so that the next clamp merges with this one.
static ox_sym clamped(ox_syms *syms, ox_sym a, ox_sym high) {
    ox_term nested = find_nested(syms, OX_SYM_MAX, a);
    ox_sym low = nested.coefficient ? ox_sym_with_operand(syms, a, nested, 1) : OX_UNKNOWN;
    if (!ox_sym_is_const(low) || low > high)
        return OX_UNKNOWN;
    return ox_sym_extremum(syms, OX_SYM_MAX,
                           ox_sym_extremum(syms, OX_SYM_MIN, ox_sym_with_operand(syms, a, nested, 0), high),
                           low);
}

static ox_sym simplest(ox_syms *syms, ox_sym_kind kind, ox_sym a, ox_sym b) {
    ox_sym winner = always_wins(syms, kind, a, b) ? a : always_wins(syms, kind, b, a) ? b : OX_UNKNOWN;
    if (ox_sym_mentions(syms, winner) <= 1)
        return winner;
    ox_sym form = OX_UNKNOWN;
    for (uint32_t i = 1; kind == OX_SYM_MAX && b == 0 && i < ox_sym_term_count(syms, a); i++)
        if ((form = ox_sym_positive_part(syms, a, ox_sym_term(syms, a, i))) != OX_UNKNOWN &&
            ox_sym_is_shorter(syms, form, a))
            return form;
    if (find_nested(syms, kind, a).coefficient || find_nested(syms, kind, b).coefficient)
        form = flattened(syms, kind, a, b);
    else if (kind == OX_SYM_MIN && ox_sym_is_const(b))
        form = clamped(syms, a, b);
    if (winner != OX_UNKNOWN)
        return ox_sym_is_shorter(syms, form, winner) ? form : winner;
    if (ox_sym_mentions(syms, form) <= ox_sym_mentions(syms, a) + ox_sym_mentions(syms, b))
        return form;
    return undecided(syms, kind, a, b);
}

ox_sym ox_sym_extremum(ox_syms *syms, ox_sym_kind kind, ox_sym a, ox_sym b) {
    if (a == OX_UNKNOWN || b == OX_UNKNOWN || (ox_sym_is_const(a) && ox_sym_is_const(b)))
        return ox_sym_fold(kind, a, b);
    if (a == b)
        return a;
    if (ox_sym_is_const(a))
        return ox_sym_extremum(syms, kind, b, a);
    if (!ox_sym_enter(syms))
        return ox_sym_atom(syms, kind, a, b);
    ox_sym result = simplest(syms, kind, a, b);
    ox_sym_leave(syms);
    return result;
}

static ox_sym least(ox_syms *syms, ox_sym a, ox_sym b) {
    return ox_sym_extremum(syms, OX_SYM_MIN, a, b);
}

static ox_sym most(ox_syms *syms, ox_sym a, ox_sym b) {
    return ox_sym_extremum(syms, OX_SYM_MAX, a, b);
}

ox_sym ox_sym_min(ox_syms *syms, ox_sym a, ox_sym b) {
    if (ox_sym_is_bounded_by(syms, a, b))
        return a;
    return ox_sym_is_bounded_by(syms, b, a) ? b : ox_sym_recall(syms, '<', least, a, b);
}

// The length of a slice is max(end - start, 0), which may have a shorter form even if it is never negative.
static bool may_flatten(const ox_syms *syms, ox_sym a, ox_sym b) {
    return b == 0 && ox_sym_term_count(syms, a) > 2;
}

ox_sym ox_sym_max(ox_syms *syms, ox_sym a, ox_sym b) {
    if (ox_sym_is_bounded_by(syms, b, a) && !may_flatten(syms, a, b))
        return a;
    if (ox_sym_is_bounded_by(syms, a, b) && !may_flatten(syms, b, a))
        return b;
    return ox_sym_recall(syms, '>', most, a, b);
}
