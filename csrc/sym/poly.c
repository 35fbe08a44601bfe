// Polynomials over atoms. No coefficient of an interned sum is 0 or INT64_MIN, or looks tagged.
#include "sym/internal.h"

typedef union {
    ox_expr expr;
    ox_sym room[1 + OX_MAX_FACTORS];
} factor_list;

static void start_product(ox_expr *product) {
    product->kind = OX_SYM_PRODUCT;
    product->count = 0;
}

static ox_sym finish_product(ox_syms *syms, const ox_expr *product) {
    if (product->count < 2)
        return product->count ? product->args[0] : 1;
    return ox_sym_intern(syms, product);
}

// What a merge of two monomials keeps: factors of the first alone, of the second alone, and of both.
typedef struct {
    bool first, second;
    uint32_t shared_copies;
} merge_rule;

static const merge_rule MULTIPLY = {true, true, 2}, DIVIDE = {true, false, 0}, SHARE = {false, false, 1};

static ox_sym merge_monomials(ox_syms *syms, ox_sym a, ox_sym b, merge_rule rule) {
    uint32_t a_count, b_count;
    const ox_sym *as = ox_sym_factors(syms, &a, &a_count), *bs = ox_sym_factors(syms, &b, &b_count);
    if (a == OX_UNKNOWN || b == OX_UNKNOWN || (rule.second && a_count + b_count > OX_MAX_FACTORS))
        return OX_UNKNOWN;
    factor_list list;
    ox_expr *product = &list.expr;
    start_product(product);
    for (uint32_t i = 0, j = 0; i < a_count || j < b_count;) {
        bool in_a = j == b_count || (i < a_count && as[i] <= bs[j]);
        bool in_b = i == a_count || (j < b_count && bs[j] <= as[i]);
        uint32_t copies = in_a && in_b ? rule.shared_copies : in_a ? rule.first : rule.second;
        while (copies--)
            product->args[product->count++] = in_a ? as[i] : bs[j];
        i += in_a;
        j += in_b;
    }
    return finish_product(syms, product);
}

static bool monomial_divides(const ox_syms *syms, ox_sym divisor, ox_sym monomial) {
    uint32_t wanted_count, count, found = 0;
    const ox_sym *wanted = ox_sym_factors(syms, &divisor, &wanted_count);
    const ox_sym *factors = ox_sym_factors(syms, &monomial, &count);
    for (uint32_t i = 0; i < count && found < wanted_count; i++)
        found += factors[i] == wanted[found];
    return found == wanted_count;
}

// By degree, then by factors: an order that multiplication preserves, as long division needs.
static bool monomial_precedes(const ox_syms *syms, ox_sym a, ox_sym b) {
    uint32_t a_count, b_count;
    const ox_sym *as = ox_sym_factors(syms, &a, &a_count), *bs = ox_sym_factors(syms, &b, &b_count);
    if (a_count != b_count)
        return a_count < b_count;
    for (uint32_t i = a_count; i-- > 0;)
        if (as[i] != bs[i])
            return as[i] < bs[i];
    return false;
}

void ox_poly_start(ox_poly *poly) {
    ox_expr *sum = &poly->expr;
    sum->kind = OX_SYM_SUM;
    sum->count = 1;
    sum->args[0] = 0;
}

void ox_poly_add_term(ox_poly *poly, int64_t coefficient, ox_sym monomial) {
    ox_expr *sum = &poly->expr;
    if (monomial == OX_UNKNOWN)
        sum->count = 0;
    if (sum->count == 0 || coefficient == 0)
        return;
    if (monomial == 1) {
        if (OX_ADD_OVERFLOWS(sum->args[0], coefficient, &sum->args[0]))
            sum->count = 0;
        return;
    }
    ox_sym *end = sum->args + sum->count, *at = end;
    while (at > sum->args + 1 && at[-1] > monomial)
        at -= 2;
    size_t tail_size = (size_t)(end - at) * sizeof *at;
    if (at > sum->args + 1 && at[-1] == monomial) {
        if (OX_ADD_OVERFLOWS(at[-2], coefficient, &at[-2])) {
            sum->count = 0;
        } else if (at[-2] == 0) {
            memmove(at - 2, at, tail_size);
            sum->count -= 2;
        }
    } else if (sum->count / 2 == OX_MAX_TERMS) {
        sum->count = 0;
    } else {
        if (tail_size)
            memmove(at + 2, at, tail_size);
        at[0] = coefficient;
        at[1] = monomial;
        sum->count += 2;
    }
}

// Adds factor*sym.
static void add_multiple(ox_syms *syms, ox_poly *poly, ox_term factor, ox_sym sym) {
    if (sym == OX_UNKNOWN)
        poly->expr.count = 0;
    for (uint32_t i = 0, count = ox_sym_term_count(syms, sym); i < count && poly->expr.count; i++) {
        ox_term term = ox_sym_term(syms, sym, i);
        if (OX_MUL_OVERFLOWS(term.coefficient, factor.coefficient, &term.coefficient))
            term.monomial = OX_UNKNOWN;
        else if (factor.monomial != 1 && term.coefficient != 0)
            term.monomial = merge_monomials(syms, term.monomial, factor.monomial, MULTIPLY);
        ox_poly_add_term(poly, term.coefficient, term.monomial);
    }
}

void ox_poly_add(ox_syms *syms, ox_poly *poly, int64_t scale, ox_sym sym) {
    add_multiple(syms, poly, (ox_term){scale, 1}, sym);
}

ox_sym ox_poly_finish(ox_syms *syms, const ox_poly *poly) {
    const ox_expr *sum = &poly->expr;
    if (sum->count == 0 || !ox_sym_is_const(sum->args[0]))
        return OX_UNKNOWN;
    if (sum->count == 1)
        return sum->args[0];
    if (sum->count == 3 && sum->args[0] == 0 && sum->args[1] == 1)
        return sum->args[2];
    for (uint32_t i = 1; i < sum->count; i += 2)
        if (sum->args[i] == INT64_MIN || !ox_sym_is_const(sum->args[i]))
            return OX_UNKNOWN;
    return ox_sym_intern(syms, sum);
}

OX_OWN_FRAME ox_sym ox_sym_add_scaled(ox_syms *syms, ox_sym a, int64_t scale, ox_sym b) {
    ox_poly poly;
    ox_poly_start(&poly);
    ox_poly_add(syms, &poly, 1, a);
    ox_poly_add(syms, &poly, scale, b);
    return ox_poly_finish(syms, &poly);
}

OX_OWN_FRAME ox_sym ox_sym_affine(ox_syms *syms, int64_t scale, ox_sym a, int64_t offset) {
    if (scale == 1 && offset == 0)
        return a;
    ox_poly poly;
    ox_poly_start(&poly);
    ox_poly_add(syms, &poly, scale, a);
    ox_poly_add_term(&poly, offset, 1);
    return ox_poly_finish(syms, &poly);
}

OX_OWN_FRAME ox_sym ox_sym_expand(ox_syms *syms, ox_sym a, ox_sym b) {
    if (a == OX_UNKNOWN || b == OX_UNKNOWN)
        return OX_UNKNOWN;
    if (ox_sym_is_const(a) || ox_sym_is_const(b))
        return ox_sym_is_const(a) ? ox_sym_affine(syms, a, b, 0) : ox_sym_affine(syms, b, a, 0);
    ox_poly poly;
    ox_poly_start(&poly);
    for (uint32_t i = 0, count = ox_sym_term_count(syms, a); i < count; i++) {
        ox_term term = ox_sym_term(syms, a, i);
        if (term.coefficient != 0)
            add_multiple(syms, &poly, term, b);
    }
    return ox_poly_finish(syms, &poly);
}

// The last term, in monomial order, that is a multiple of `divisor`. Its coefficient is 0 if there is none.
static ox_term leading_multiple(const ox_syms *syms, const ox_expr *sum, ox_term divisor) {
    ox_term best = {0, 1};
    for (uint32_t i = 0; i < sum->count; i += 2) {
        ox_term term = i ? (ox_term){sum->args[i - 1], sum->args[i]} : (ox_term){sum->args[0], 1};
        if (term.coefficient != INT64_MIN && term.coefficient % divisor.coefficient == 0 &&
            monomial_divides(syms, divisor.monomial, term.monomial) &&
            !monomial_precedes(syms, term.monomial, best.monomial))
            best = term;
    }
    return best;
}

OX_OWN_FRAME ox_division ox_sym_long_divide(ox_syms *syms, ox_sym a, ox_sym b) {
    const ox_division failed = {OX_UNKNOWN, OX_UNKNOWN};
    ox_poly quotient, rest;
    ox_poly_start(&rest);
    ox_poly_add(syms, &rest, 1, b);
    ox_term lead = leading_multiple(syms, &rest.expr, (ox_term){1, 1});
    if (lead.coefficient == 0)
        return failed;
    ox_poly_start(&quotient);
    ox_poly_start(&rest);
    ox_poly_add(syms, &rest, 1, a);
    for (uint32_t round = 0; round <= OX_MAX_TERMS; round++) {
        ox_term term = leading_multiple(syms, &rest.expr, lead);
        if (term.coefficient == 0)
            break;
        ox_term part = {term.coefficient / lead.coefficient,
                        merge_monomials(syms, term.monomial, lead.monomial, DIVIDE)};
        ox_poly_add_term(&quotient, part.coefficient, part.monomial);
        add_multiple(syms, &rest, (ox_term){-part.coefficient, part.monomial}, b);
    }
    ox_division result = {ox_poly_finish(syms, &quotient), ox_poly_finish(syms, &rest)};
    return result.quotient == OX_UNKNOWN || result.remainder == OX_UNKNOWN ? failed : result;
}

// `a` is not negative, and `b` is not INT64_MIN unless `a` is positive.
static int64_t gcd(int64_t a, int64_t b) {
    while (a != 0) {
        int64_t rest = b % a;
        b = a;
        a = rest < 0 ? -rest : rest;
    }
    return b < 0 ? -b : b;
}

int64_t ox_sym_coefficient_gcd(const ox_syms *syms, ox_sym sym, int64_t start) {
    for (uint32_t i = 1, count = ox_sym_term_count(syms, sym); i < count; i++)
        start = gcd(start, ox_sym_term(syms, sym, i).coefficient);
    return start;
}

static ox_term shared_with_terms(ox_syms *syms, ox_term shared, ox_sym sym) {
    for (uint32_t i = 0, count = ox_sym_term_count(syms, sym); i < count; i++) {
        ox_term term = ox_sym_term(syms, sym, i);
        if (term.coefficient != 0)
            shared = (ox_term){gcd(shared.coefficient, term.coefficient),
                               merge_monomials(syms, shared.monomial, term.monomial, SHARE)};
    }
    return shared;
}

ox_sym ox_sym_common_factor(ox_syms *syms, ox_sym a, ox_sym b) {
    ox_term shared = {ox_sym_coefficient_gcd(syms, b, 0), ox_sym_term(syms, b, 1).monomial};
    shared = shared_with_terms(syms, shared_with_terms(syms, shared, a), b);
    return ox_sym_affine(syms, shared.coefficient, shared.monomial, 0);
}

static int64_t coefficient_in(const ox_syms *syms, ox_sym sum, ox_sym monomial) {
    for (uint32_t i = 1, count = ox_sym_term_count(syms, sum); i < count; i++) {
        ox_term term = ox_sym_term(syms, sum, i);
        if (term.monomial == monomial)
            return term.coefficient;
    }
    return 0;
}

OX_OWN_FRAME ox_sym ox_sym_shared_terms(ox_syms *syms, ox_sym a, ox_sym scale, ox_sym b) {
    ox_poly shared;
    ox_poly_start(&shared);
    for (uint32_t i = 1, count = ox_sym_term_count(syms, a); i < count; i++) {
        ox_term term = ox_sym_term(syms, a, i);
        if (ox_sym_fold(OX_SYM_PRODUCT, scale, term.coefficient) == coefficient_in(syms, b, term.monomial))
            ox_poly_add_term(&shared, term.coefficient, term.monomial);
    }
    return ox_poly_finish(syms, &shared);
}
