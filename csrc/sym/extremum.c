// Minimum and maximum. Slicing nests them, so most of the work is in keeping the nest small.
#include "sym/internal.h"

enum { MAX_CHOICES = 16 };

static ox_sym extremum(ox_syms *syms, ox_sym_kind kind, ox_sym a, ox_sym b);

// The kind that a min or max behaves as, given its coefficient: -min(a, b) is max(-a, -b).
static ox_sym_kind kind_of_term(const ox_syms *syms, ox_term term) {
    return ox_sym_is(syms, term.monomial, OX_SYM_MAX) == (term.coefficient > 0) ? OX_SYM_MAX : OX_SYM_MIN;
}

static bool always_wins(ox_syms *syms, ox_sym_kind kind, ox_sym a, ox_sym b) {
    return kind == OX_SYM_MIN ? ox_sym_proves(syms, a, 0, b) : ox_sym_proves(syms, b, 0, a);
}

static int64_t coefficient_in(const ox_syms *syms, ox_sym sum, ox_sym monomial) {
    for (uint32_t i = 1, count = ox_sym_term_count(syms, sum); i < count; i++) {
        ox_term term = ox_sym_term(syms, sum, i);
        if (term.monomial == monomial)
            return term.coefficient;
    }
    return 0;
}

// The terms of `a`, but for its constant, that `b` has too once they are scaled.
OX_OWN_FRAME static ox_sym shared_terms(ox_syms *syms, ox_sym a, int64_t scale, ox_sym b) {
    ox_poly shared;
    ox_poly_start(&shared);
    for (uint32_t i = 1, count = ox_sym_term_count(syms, a); i < count; i++) {
        ox_term term = ox_sym_term(syms, a, i);
        if (ox_sym_fold(OX_SYM_PRODUCT, scale, term.coefficient) == coefficient_in(syms, b, term.monomial))
            ox_poly_add_term(&shared, term.coefficient, term.monomial);
    }
    return ox_poly_finish(syms, &shared);
}

// The atom, with shared terms moved outside. A nested one of its kind comes first, and a number last.
static ox_sym undecided(ox_syms *syms, ox_sym_kind kind, ox_sym a, ox_sym b) {
    ox_sym shared = shared_terms(syms, a, 1, b);
    if (shared != 0) {
        ox_sym inner = extremum(syms, kind, ox_sym_add_scaled(syms, a, -1, shared),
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

// The index of a term of that kind, or 0.
static uint32_t find_nested(const ox_syms *syms, ox_sym_kind kind, ox_sym sym) {
    for (uint32_t i = ox_sym_term_count(syms, sym) - 1; i > 0; i--) {
        ox_term term = ox_sym_term(syms, sym, i);
        if (ox_sym_is_extremum(syms, term.monomial) && kind_of_term(syms, term) == kind)
            return i;
    }
    return 0;
}

// The sum, with one of the two operands in place of its term at `index`.
static ox_sym with_operand(ox_syms *syms, ox_sym sum, uint32_t index, int side) {
    ox_term term = ox_sym_term(syms, sum, index);
    ox_sym rest = ox_sym_add_scaled(syms, sum, -term.coefficient, term.monomial);
    return ox_sym_add_scaled(syms, rest, term.coefficient, ox_sym_expr(syms, term.monomial)->args[side]);
}

// Within a max, max(a, b) + c offers the choices a + c and b + c.
static bool collect(ox_syms *syms, choices *list, ox_sym sym) {
    if (sym == OX_UNKNOWN || !ox_sym_enter(syms))
        return false;
    uint32_t index = find_nested(syms, list->kind, sym);
    bool complete = index ? collect(syms, list, with_operand(syms, sym, index, 0)) &&
                                collect(syms, list, with_operand(syms, sym, index, 1))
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
    uint32_t index = find_nested(syms, OX_SYM_MAX, a);
    ox_sym low = index ? with_operand(syms, a, index, 1) : OX_UNKNOWN;
    if (!ox_sym_is_const(low) || low > high)
        return OX_UNKNOWN;
    return extremum(syms, OX_SYM_MAX, extremum(syms, OX_SYM_MIN, with_operand(syms, a, index, 0), high), low);
}

static ox_sym simplest(ox_syms *syms, ox_sym_kind kind, ox_sym a, ox_sym b) {
    ox_sym winner = always_wins(syms, kind, a, b) ? a : always_wins(syms, kind, b, a) ? b : OX_UNKNOWN;
    if (ox_sym_mentions(syms, winner) <= 1)
        return winner;
    ox_sym form = OX_UNKNOWN;
    if (find_nested(syms, kind, a) || find_nested(syms, kind, b))
        form = flattened(syms, kind, a, b);
    else if (kind == OX_SYM_MIN && ox_sym_is_const(b))
        form = clamped(syms, a, b);
    if (winner != OX_UNKNOWN)
        return ox_sym_mentions(syms, form) < ox_sym_mentions(syms, winner) ? form : winner;
    if (ox_sym_mentions(syms, form) <= ox_sym_mentions(syms, a) + ox_sym_mentions(syms, b))
        return form;
    return undecided(syms, kind, a, b);
}

static ox_sym extremum(ox_syms *syms, ox_sym_kind kind, ox_sym a, ox_sym b) {
    if (a == OX_UNKNOWN || b == OX_UNKNOWN || (ox_sym_is_const(a) && ox_sym_is_const(b)))
        return ox_sym_fold(kind, a, b);
    if (a == b)
        return a;
    if (ox_sym_is_const(a))
        return extremum(syms, kind, b, a);
    if (!ox_sym_enter(syms))
        return ox_sym_atom(syms, kind, a, b);
    ox_sym result = simplest(syms, kind, a, b);
    ox_sym_leave(syms);
    return result;
}

ox_sym ox_sym_min(ox_syms *syms, ox_sym a, ox_sym b) {
    if (ox_sym_is_bounded_by(syms, a, b))
        return a;
    return ox_sym_is_bounded_by(syms, b, a) ? b : extremum(syms, OX_SYM_MIN, a, b);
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
    return extremum(syms, OX_SYM_MAX, a, b);
}

// n - min(n, 1) is max(n - 1, 0): terms that cancel against an operand move inside.
ox_sym ox_sym_absorb_into_extremum(ox_syms *syms, ox_sym sum, uint32_t index) {
    ox_term term = ox_sym_term(syms, sum, index);
    const ox_sym *args = ox_sym_expr(syms, term.monomial)->args;
    int64_t sign = term.coefficient > 0 ? 1 : -1;
    for (int side = 0; side < 2; side++) {
        ox_sym moved = shared_terms(syms, args[side], ox_sym_of(-term.coefficient), sum);
        if (moved == 0 || !ox_sym_spend(syms))
            continue;
        ox_sym inner[2];
        for (int i = 0; i < 2; i++)
            inner[i] = ox_sym_affine(syms, sign, ox_sym_add_scaled(syms, args[i], -1, moved), 0);
        ox_sym form = ox_sym_add_scaled(syms, sum, -term.coefficient, term.monomial);
        form = ox_sym_add_scaled(syms, form, term.coefficient, moved);
        form = ox_sym_add_scaled(syms, form, sign * term.coefficient,
                                 extremum(syms, kind_of_term(syms, term), inner[0], inner[1]));
        if (ox_sym_mentions(syms, form) < ox_sym_mentions(syms, sum))
            return form;
    }
    return sum;
}

// min(n, k) + max(n - k, 0) is n: if two terms switch operands at the same point and the sum is the same on
// either side of it, then it is just that.
ox_sym ox_sym_cancel_extrema(ox_syms *syms, ox_sym sum, uint32_t index) {
    ox_term term = ox_sym_term(syms, sum, index);
    for (uint32_t i = 1; i < index; i++) {
        ox_term other = ox_sym_term(syms, sum, i);
        if (!ox_sym_is_extremum(syms, other.monomial) ||
            kind_of_term(syms, other) == kind_of_term(syms, term) || !ox_sym_spend(syms))
            continue;
        ox_sym first = ox_sym_affine(syms, term.coefficient, term.monomial, 0);
        ox_sym second = ox_sym_affine(syms, other.coefficient, other.monomial, 0);
        if (first == OX_UNKNOWN || second == OX_UNKNOWN)
            break;
        for (int side = 0; side < 2; side++) {
            ox_sym total = ox_sym_add_scaled(syms, with_operand(syms, first, 1, 0), 1,
                                             with_operand(syms, second, 1, side));
            if (total != ox_sym_add_scaled(syms, with_operand(syms, first, 1, 1), 1,
                                           with_operand(syms, second, 1, !side)))
                continue;
            ox_sym rest = ox_sym_add_scaled(syms, ox_sym_add_scaled(syms, sum, -1, first), -1, second);
            return ox_sym_add_scaled(syms, rest, 1, total);
        }
    }
    return sum;
}
