// Floor division and its remainder. Most identities hold for both, so `kind` says which is wanted.
#include "sym/internal.h"

static ox_sym divide(ox_syms *syms, ox_sym_kind kind, ox_sym a, ox_sym b);

// Of (quotient*b + remainder) by b.
static ox_sym divide_rest(ox_syms *syms, ox_sym_kind kind, ox_division split, ox_sym b) {
    ox_sym rest = divide(syms, kind, split.remainder, b);
    return kind == OX_SYM_MOD ? rest : ox_sym_add(syms, split.quotient, rest);
}

// Of factor*a by factor*b.
static ox_sym divide_reduced(ox_syms *syms, ox_sym_kind kind, ox_sym factor, ox_sym a, ox_sym b) {
    ox_sym reduced = divide(syms, kind, a, b);
    return kind == OX_SYM_MOD ? ox_sym_mul(syms, factor, reduced) : reduced;
}

// Takes multiples of a positive number out, leaving a constant in [0, divisor). Other terms are split only
// on request, since (3*n) // 2 reads better than n + n // 2.
OX_OWN_FRAME static ox_division split_multiples(ox_syms *syms, ox_sym a, int64_t divisor, bool split_terms) {
    ox_poly quotient, rest;
    ox_poly_start(&quotient);
    ox_poly_start(&rest);
    for (uint32_t i = 0, count = ox_sym_term_count(syms, a); i < count; i++) {
        ox_term term = ox_sym_term(syms, a, i);
        int64_t whole = term.coefficient / divisor, left = term.coefficient % divisor;
        if (i == 0 && left < 0) {
            whole--;
            left += divisor;
        } else if (i > 0 && left != 0 && !split_terms) {
            whole = 0;
            left = term.coefficient;
        }
        ox_poly_add_term(&quotient, whole, term.monomial);
        ox_poly_add_term(&rest, left, term.monomial);
    }
    return (ox_division){ox_poly_finish(syms, &quotient), ox_poly_finish(syms, &rest)};
}

static bool has_positive_term(const ox_syms *syms, ox_sym sym) {
    for (uint32_t i = 1, count = ox_sym_term_count(syms, sym); i < count; i++)
        if (ox_sym_term(syms, sym, i).coefficient > 0)
            return true;
    return false;
}

// (x // c + rest) // b is (x + c*rest) // (c*b), for b > 0. Returns false if `a` is not of that form.
static bool merge_floordivs(ox_syms *syms, ox_sym a, ox_sym b, ox_sym *result) {
    ox_sym inner = OX_UNKNOWN;
    for (uint32_t i = 1, count = ox_sym_term_count(syms, a); i < count; i++) {
        ox_term term = ox_sym_term(syms, a, i);
        if (!ox_sym_is(syms, term.monomial, OX_SYM_FLOORDIV))
            continue;
        if (inner != OX_UNKNOWN || term.coefficient != 1)
            return false;
        inner = term.monomial;
    }
    if (inner == OX_UNKNOWN)
        return false;
    const ox_sym *args = ox_sym_expr(syms, inner)->args;
    if (a != inner && !(ox_sym_is_const(args[1]) && ox_sym_is_const(b)))
        return false;
    ox_sym rest = ox_sym_expand(syms, args[1], ox_sym_add_scaled(syms, a, -1, inner));
    *result = divide(syms, OX_SYM_FLOORDIV, ox_sym_add(syms, args[0], rest), ox_sym_mul(syms, args[1], b));
    return *result != OX_UNKNOWN;
}

// max(x // 2, 1) // 2 is max(x // 4, 0). Returns false unless dividing each operand saves something.
static bool divide_operands(ox_syms *syms, ox_sym a, ox_sym b, ox_sym *result) {
    if (!ox_sym_is_const(b) || ox_sym_term_count(syms, a) != 2)
        return false;
    ox_term term = ox_sym_term(syms, a, 1);
    if (!ox_sym_is_extremum(syms, term.monomial))
        return false;
    ox_sym first = divide(syms, OX_SYM_FLOORDIV, ox_sym_with_operand(syms, a, term, 0), b);
    ox_sym second = divide(syms, OX_SYM_FLOORDIV, ox_sym_with_operand(syms, a, term, 1), b);
    *result = ox_sym_extremum(syms, ox_sym_extremum_kind(syms, term), first, second);
    return ox_sym_is_expr(*result) && ox_sym_info(syms, *result)->depth <= ox_sym_info(syms, a)->depth;
}

// Modulo b, a term k*(x % c) is k*x wherever b divides k*c.
static ox_sym without_inner_mod(ox_syms *syms, ox_sym a, ox_sym b) {
    for (uint32_t i = 1, count = ox_sym_term_count(syms, a); i < count; i++) {
        ox_term term = ox_sym_term(syms, a, i);
        if (!ox_sym_is(syms, term.monomial, OX_SYM_MOD))
            continue;
        const ox_sym *args = ox_sym_expr(syms, term.monomial)->args;
        if (ox_sym_long_divide(syms, ox_sym_affine(syms, term.coefficient, args[1], 0), b).remainder != 0)
            continue;
        ox_sym rest = ox_sym_add_scaled(syms, a, -term.coefficient, term.monomial);
        ox_sym form = ox_sym_add_scaled(syms, rest, term.coefficient, args[0]);
        return form == OX_UNKNOWN ? a : form;
    }
    return a;
}

// What is left to try once nothing cancels, for a divisor that is not negative.
static ox_sym divide_in_lowest_terms(ox_syms *syms, ox_sym_kind kind, ox_sym a, ox_sym b) {
    ox_sym lowest = ox_sym_lower(syms, a) < 0 ? -1 : 0, result;
    if (ox_sym_is_const(b) && ox_sym_lower(syms, a) != OX_NO_MIN)
        lowest = ox_sym_fold(OX_SYM_FLOORDIV, ox_sym_of(ox_sym_lower(syms, a)), b);
    ox_sym rest = ox_sym_add_scaled(syms, a, -1, ox_sym_expand(syms, lowest, b));
    if (ox_sym_proves(syms, rest, 1, b) && ox_sym_proves(syms, 0, 0, rest))
        return kind == OX_SYM_MOD ? ox_sym_tidy(syms, rest) : lowest;
    if (kind == OX_SYM_FLOORDIV &&
        (merge_floordivs(syms, a, b, &result) || divide_operands(syms, a, b, &result)))
        return result;
    if (kind == OX_SYM_MOD && (rest = without_inner_mod(syms, a, b)) != a)
        return divide(syms, kind, rest, b);
    return ox_sym_atom(syms, kind, a, b);
}

static ox_sym divide_by_number(ox_syms *syms, ox_sym_kind kind, ox_sym a, int64_t b) {
    ox_division split = split_multiples(syms, a, b, kind == OX_SYM_MOD);
    if (split.remainder != a)
        return divide_rest(syms, kind, split, b);
    int64_t factor = ox_sym_coefficient_gcd(syms, a, b);
    if (factor > 1) {
        split = split_multiples(syms, a, factor, false);
        ox_sym reduced = divide_reduced(syms, kind, factor, split.quotient, b / factor);
        return kind == OX_SYM_MOD ? ox_sym_add(syms, reduced, split.remainder) : reduced;
    }
    // Both spellings of rounding up, -(-n // 2) and (n + 1) // 2, come out as the second.
    if (kind == OX_SYM_FLOORDIV && !has_positive_term(syms, a))
        return ox_sym_affine(syms, -1, divide(syms, kind, ox_sym_affine(syms, -1, a, b - 1), b), 0);
    return divide_in_lowest_terms(syms, kind, a, b);
}

static ox_sym divide_by_expression(ox_syms *syms, ox_sym_kind kind, ox_sym a, ox_sym b) {
    ox_division split = ox_sym_long_divide(syms, a, b);
    if (split.remainder == 0 ||
        ox_sym_mentions(syms, split.quotient) + ox_sym_mentions(syms, split.remainder) <
            ox_sym_mentions(syms, a))
        return divide_rest(syms, kind, split, b);
    // What the two share may be one term, or the sum that is left of b without its own common factor.
    ox_sym factor = ox_sym_common_factor(syms, a, b);
    if (factor == 1)
        factor = ox_sym_long_divide(syms, b, ox_sym_common_factor(syms, b, b)).quotient;
    if (factor != 1 && factor != -1 && (split = ox_sym_long_divide(syms, a, factor)).remainder == 0)
        return divide_reduced(syms, kind, factor, split.quotient,
                              ox_sym_long_divide(syms, b, factor).quotient);
    return ox_sym_lower(syms, b) >= 0 ? divide_in_lowest_terms(syms, kind, a, b)
                                      : ox_sym_atom(syms, kind, a, b);
}

static ox_sym divide(ox_syms *syms, ox_sym_kind kind, ox_sym a, ox_sym b) {
    if (a == OX_UNKNOWN || b == OX_UNKNOWN || (ox_sym_is_const(a) && ox_sym_is_const(b)))
        return ox_sym_fold(kind, a, b);
    int64_t least = ox_sym_lower(syms, b), most = ox_sym_upper(syms, b);
    if (least == 0 && most == 0)
        return OX_UNKNOWN;
    if (a == 0 || b == 1)
        return kind == OX_SYM_MOD ? 0 : a;
    if (!ox_sym_enter(syms))
        return ox_sym_atom(syms, kind, a, b);
    ox_sym result;
    if (most <= 0)
        result = divide_reduced(syms, kind, -1, ox_sym_affine(syms, -1, a, 0), ox_sym_affine(syms, -1, b, 0));
    else if (ox_sym_is_const(b))
        result = divide_by_number(syms, kind, a, b);
    else
        result = divide_by_expression(syms, kind, a, b);
    ox_sym_leave(syms);
    return result;
}

ox_sym ox_sym_floordiv(ox_syms *syms, ox_sym a, ox_sym b) {
    return divide(syms, OX_SYM_FLOORDIV, a, b);
}

ox_sym ox_sym_mod(ox_syms *syms, ox_sym a, ox_sym b) {
    return divide(syms, OX_SYM_MOD, a, b);
}
