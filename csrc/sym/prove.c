// Proofs of order. A claim is "this is not negative". It is proved by its bounds, or by putting, in place of
// one atom, something that can only lower the whole, and proving that.
#include "sym/internal.h"

static bool is_nonnegative(ox_syms *syms, ox_sym claim);

// A claim seen as slope*atom + rest.
typedef struct {
    ox_sym slope, rest;
    bool is_rising; // the slope is never negative; otherwise it is never positive
} line;

static bool holds_at(ox_syms *syms, line claim, ox_sym value) {
    return is_nonnegative(syms,
                          ox_sym_add_scaled(syms, claim.rest, 1, ox_sym_expand(syms, claim.slope, value)));
}

static bool holds_for_floordiv(ox_syms *syms, line claim, ox_sym a, ox_sym b) {
    // b*(a // b) lies in [a - b + 1, a].
    ox_sym multiple = claim.is_rising ? ox_sym_affine(syms, 1, ox_sym_add_scaled(syms, a, -1, b), 1) : a;
    if (ox_sym_is_const(b)) {
        // An integer is not negative if b times it is above -b.
        claim.rest = ox_sym_affine(syms, b, claim.rest, b - 1);
        return holds_at(syms, claim, multiple);
    }
    ox_division per_multiple = ox_sym_long_divide(syms, claim.slope, b);
    if (per_multiple.remainder == 0 &&
        holds_at(syms, (line){.slope = per_multiple.quotient, .rest = claim.rest}, multiple))
        return true;
    return !claim.is_rising && ox_sym_lower(syms, a) >= 0 && holds_at(syms, claim, a);
}

static bool holds_for_mod(ox_syms *syms, line claim, ox_sym a, ox_sym b) {
    return !claim.is_rising &&
           ((!ox_sym_is_const(b) && holds_at(syms, claim, ox_sym_affine(syms, 1, b, -1))) ||
            (ox_sym_lower(syms, a) >= 0 && holds_at(syms, claim, a)));
}

static bool holds_by_operands(ox_syms *syms, line claim, const ox_expr *atom) {
    if (atom->kind == OX_SYM_SYMBOL)
        return false;
    ox_sym a = atom->args[0], b = atom->args[1];
    switch (atom->kind) {
    case OX_SYM_FLOORDIV: return ox_sym_lower(syms, b) >= 0 && holds_for_floordiv(syms, claim, a, b);
    case OX_SYM_MOD: return ox_sym_lower(syms, b) >= 0 && holds_for_mod(syms, claim, a, b);
    default:
        if ((atom->kind == OX_SYM_MIN) == claim.is_rising)
            return holds_at(syms, claim, b) && holds_at(syms, claim, a);
        return holds_at(syms, claim, b) || holds_at(syms, claim, a);
    }
}

static bool holds_without(ox_syms *syms, ox_sym whole, ox_sym atom) {
    ox_division split = ox_sym_long_divide(syms, whole, atom);
    line claim = {split.quotient, split.remainder, is_nonnegative(syms, split.quotient)};
    if (!claim.is_rising && !is_nonnegative(syms, ox_sym_affine(syms, -1, claim.slope, 0)))
        return false;
    if (holds_by_operands(syms, claim, ox_sym_expr(syms, atom)))
        return true;
    int64_t bound = claim.is_rising ? ox_sym_lower(syms, atom) : ox_sym_upper(syms, atom);
    return bound != OX_NO_MIN && bound != OX_NO_MAX && holds_at(syms, claim, ox_sym_of(bound));
}

// The claim's atom with the highest index below `limit`, or OX_UNKNOWN. An atom comes before its operands
// that way, and so gets the chance to cancel against them. A lone symbol is left to the bounds.
static ox_sym next_atom(const ox_syms *syms, ox_sym claim, ox_sym limit) {
    ox_sym best = OX_UNKNOWN;
    for (uint32_t i = 1, terms = ox_sym_term_count(syms, claim); i < terms; i++) {
        ox_sym monomial = ox_sym_term(syms, claim, i).monomial;
        if (ox_sym_is(syms, monomial, OX_SYM_SYMBOL))
            continue;
        uint32_t count;
        const ox_sym *factors = ox_sym_factors(syms, &monomial, &count);
        for (uint32_t j = 0; j < count; j++)
            if (factors[j] > best && factors[j] < limit)
                best = factors[j];
    }
    return best;
}

static bool has_counterexample(const ox_syms *syms, ox_sym a, int gap, ox_sym b) {
    for (int point = 0; point < OX_SYM_SAMPLES; point++) {
        ox_sym left = ox_sym_sample(syms, a, point), right = ox_sym_sample(syms, b, point);
        if (left != OX_UNKNOWN && right != OX_UNKNOWN && (gap ? left >= right : left > right))
            return true;
    }
    return false;
}

static bool is_nonnegative(ox_syms *syms, ox_sym claim) {
    if (ox_sym_lower(syms, claim) >= 0)
        return true;
    if (!ox_sym_is_expr(claim) || has_counterexample(syms, 0, 0, claim) || !ox_sym_enter(syms))
        return false;
    bool holds = false;
    ox_sym atom = 0;
    while (!holds && (atom = next_atom(syms, claim, atom)) != OX_UNKNOWN && ox_sym_spend(syms))
        holds = holds_without(syms, claim, atom);
    ox_sym_leave(syms);
    return holds;
}

bool ox_sym_proves(ox_syms *syms, ox_sym a, int gap, ox_sym b) {
    if (a == OX_UNKNOWN || b == OX_UNKNOWN || has_counterexample(syms, a, gap, b))
        return false;
    if (ox_sym_is_below(syms, a, ox_sym_lower(syms, b)) || (ox_sym_is_const(a) && ox_sym_is_const(b)))
        return true;
    return is_nonnegative(syms, ox_sym_affine(syms, 1, ox_sym_add_scaled(syms, b, -1, a), -gap));
}

bool ox_sym_is_bounded_by(const ox_syms *syms, ox_sym a, ox_sym b) {
    if (a == OX_UNKNOWN || b == OX_UNKNOWN)
        return false;
    int64_t least = ox_sym_lower(syms, b);
    if (least == OX_NO_MAX || ox_sym_is_below(syms, a, least + 1))
        return true;
    // Slices say "from the very start" with an index like INT64_MIN, which no symbol makes up for.
    int64_t offset = ox_sym_term(syms, a, 0).coefficient;
    if (offset >= 0 || offset + INT64_MAX > least || ox_sym_term_count(syms, a) != 2)
        return false;
    ox_term term = ox_sym_term(syms, a, 1);
    return term.coefficient == 1 && ox_sym_is(syms, term.monomial, OX_SYM_SYMBOL);
}

ox_proof ox_sym_at_most(ox_syms *syms, ox_sym a, ox_sym b) {
    if (ox_sym_is_bounded_by(syms, a, b) || ox_sym_proves(syms, a, 0, b))
        return OX_YES;
    return ox_sym_proves(syms, b, 1, a) ? OX_NO : OX_MAYBE;
}

ox_proof ox_sym_less(ox_syms *syms, ox_sym a, ox_sym b) {
    ox_proof opposite = ox_sym_at_most(syms, b, a);
    return opposite == OX_MAYBE ? OX_MAYBE : opposite == OX_YES ? OX_NO : OX_YES;
}

ox_proof ox_sym_equal(ox_syms *syms, ox_sym a, ox_sym b) {
    if (a == OX_UNKNOWN || b == OX_UNKNOWN)
        return OX_MAYBE;
    if (a == b || (ox_sym_is_const(a) && ox_sym_is_const(b)))
        return a == b ? OX_YES : OX_NO;
    if (ox_sym_proves(syms, a, 1, b) || ox_sym_proves(syms, b, 1, a))
        return OX_NO;
    ox_sym difference = ox_sym_sub(syms, a, b);
    if (!ox_sym_is_expr(difference))
        return difference == OX_UNKNOWN ? OX_MAYBE : difference == 0 ? OX_YES : OX_NO;
    if (ox_sym_term(syms, difference, 0).coefficient % ox_sym_coefficient_gcd(syms, difference, 0) != 0)
        return OX_NO;
    return ox_sym_proves(syms, difference, 0, 0) && ox_sym_proves(syms, 0, 0, difference) ? OX_YES : OX_MAYBE;
}
