// Shared by the files of sym/ only.
//
// An expression is a polynomial over atoms: symbols, and the four kinds with two operands. Terms and factors
// are sorted by index, and an expression's index is above those of its parts. A parameter of type int64_t is
// a plain number, even if it looks tagged.
#ifndef OX_SYM_INTERNAL_H
#define OX_SYM_INTERNAL_H

#include "base/hash.h"
#include "sym/sym.h"

// For functions with a large buffer, to keep it out of the frames of their recursive callers.
#define OX_OWN_FRAME OX_NEVER_INLINE

enum {
    OX_MAX_TERMS = 256,
    OX_MAX_FACTORS = 64,
    OX_MAX_LEAVES = 2048,
    OX_MAX_DEPTH = 64,
    OX_MAX_NESTING = 48, // of rewrites and proofs within one another
    OX_MAX_STEPS = 1000, // of rewrites and proofs for one operation
};

// Takes a step from the budget of the operation in progress, if one is left.
static inline bool ox_sym_spend(ox_syms *syms) {
    if (syms->steps == OX_MAX_STEPS)
        return false;
    syms->steps++;
    return true;
}

// Each rewrite or proof that may recurse runs between these two. If entry is refused, it settles for the
// unsimplified form, or for no proof.
static inline bool ox_sym_enter(ox_syms *syms) {
    if (syms->nesting == 0)
        syms->steps = 0;
    if (syms->nesting == OX_MAX_NESTING || !ox_sym_spend(syms))
        return false;
    syms->nesting++;
    return true;
}
static inline void ox_sym_leave(ox_syms *syms) {
    syms->nesting--;
}

// A model asks for the same few sizes in every layer. Inner steps are not kept: their results depend on the
// effort that is left.
static inline ox_sym ox_sym_recall(ox_syms *syms, char sign, ox_sym (*operation)(ox_syms *, ox_sym, ox_sym),
                                   ox_sym a, ox_sym b) {
    if (syms->nesting)
        return operation(syms, a, b);
    uint64_t hash = (((uint64_t)a * 31 + (uint64_t)b) * 64 + (uint64_t)sign) * OX_HASH_MULTIPLIER;
    struct ox_sym_recent *recent = syms->recent[hash >> (64 - OX_SYM_RECENT_BITS)];
    for (int i = 0; i < OX_SYM_RECENT_WAYS; i++)
        if (recent[i].sign == sign && recent[i].a == a && recent[i].b == b)
            return recent[i].result;
    ox_sym result = operation(syms, a, b);
    if (result != OX_UNKNOWN) {
        memmove(recent + 1, recent, (OX_SYM_RECENT_WAYS - 1) * sizeof *recent);
        *recent = (struct ox_sym_recent){sign, a, b, result};
    }
    return result;
}

static inline bool ox_sym_is(const ox_syms *syms, ox_sym sym, ox_sym_kind kind) {
    return ox_sym_is_expr(sym) && ox_sym_expr(syms, sym)->kind == kind;
}

static inline bool ox_sym_is_extremum(const ox_syms *syms, ox_sym sym) {
    return ox_sym_is(syms, sym, OX_SYM_MIN) || ox_sym_is(syms, sym, OX_SYM_MAX);
}

// How often symbols occur in it, which rewrites try to lower. OX_UNKNOWN counts as the most.
static inline uint32_t ox_sym_mentions(const ox_syms *syms, ox_sym sym) {
    if (ox_sym_is_const(sym))
        return 0;
    return sym == OX_UNKNOWN ? UINT16_MAX : ox_sym_info(syms, sym)->mentions;
}

static inline bool ox_sym_is_shorter(const ox_syms *syms, ox_sym a, ox_sym b) {
    return ox_sym_mentions(syms, a) < ox_sym_mentions(syms, b);
}

// expr.c

// `expr` is in canonical form.
ox_sym ox_sym_intern(ox_syms *syms, const ox_expr *expr);
// Of a kind with two operands, as it stands.
ox_sym ox_sym_atom(ox_syms *syms, ox_sym_kind kind, ox_sym a, ox_sym b);

// bounds.c

// Applies an operation (SUM adds, PRODUCT multiplies) to two numbers, either of which may be OX_UNKNOWN.
ox_sym ox_sym_fold(ox_sym_kind kind, ox_sym a, ox_sym b);
// Brings the bounds and samples of an expression up to date with those of its parts.
void ox_sym_measure(const ox_syms *syms, ox_sym sym);

static inline ox_sym ox_sym_sample(const ox_syms *syms, ox_sym sym, int point) {
    return ox_sym_is_expr(sym) ? ox_sym_info(syms, sym)->samples[point] : sym;
}

// poly.c: ring arithmetic, which never looks inside an atom.

typedef struct {
    int64_t coefficient;
    ox_sym monomial; // an atom, a product, or 1
} ox_term;

// Anything is a sum of terms, of which the first is the constant.
static inline uint32_t ox_sym_term_count(const ox_syms *syms, ox_sym sym) {
    if (!ox_sym_is_expr(sym))
        return 1;
    const ox_expr *expr = ox_sym_expr(syms, sym);
    return expr->kind == OX_SYM_SUM ? expr->count / 2 + 1 : 2;
}

static inline ox_term ox_sym_term(const ox_syms *syms, ox_sym sym, size_t index) {
    if (!ox_sym_is_expr(sym))
        return (ox_term){sym, 1};
    const ox_expr *expr = ox_sym_expr(syms, sym);
    if (expr->kind != OX_SYM_SUM)
        return index ? (ox_term){1, sym} : (ox_term){0, 1};
    return index ? (ox_term){expr->args[2 * index - 1], expr->args[2 * index]} : (ox_term){expr->args[0], 1};
}

// The factors of a monomial, which may point at `monomial` itself.
static inline const ox_sym *ox_sym_factors(const ox_syms *syms, const ox_sym *monomial, uint32_t *count) {
    if (!ox_sym_is(syms, *monomial, OX_SYM_PRODUCT)) {
        *count = ox_sym_is_expr(*monomial);
        return monomial;
    }
    const ox_expr *expr = ox_sym_expr(syms, *monomial);
    *count = expr->count;
    return expr->args;
}

// A sum being built, laid out as its ox_expr. The count is 0 once it has failed.
typedef union {
    ox_expr expr;
    ox_sym room[2 + 2 * OX_MAX_TERMS];
} ox_poly;

void ox_poly_start(ox_poly *poly);
void ox_poly_add_term(ox_poly *poly, int64_t coefficient, ox_sym monomial);
void ox_poly_add(ox_syms *syms, ox_poly *poly, int64_t scale, ox_sym sym);
ox_sym ox_poly_finish(ox_syms *syms, const ox_poly *poly);

ox_sym ox_sym_add_scaled(ox_syms *syms, ox_sym a, int64_t scale, ox_sym b);   // a + scale*b
ox_sym ox_sym_affine(ox_syms *syms, int64_t scale, ox_sym a, int64_t offset); // scale*a + offset
ox_sym ox_sym_expand(ox_syms *syms, ox_sym a, ox_sym b);                      // a*b

// a is quotient*b + remainder, or both are OX_UNKNOWN. The remainder is 0 if b divides a as a polynomial.
typedef struct {
    ox_sym quotient, remainder;
} ox_division;
ox_division ox_sym_long_divide(ox_syms *syms, ox_sym a, ox_sym b);

// The terms of `a`, but for its constant, that `b` has too once they are scaled.
ox_sym ox_sym_shared_terms(ox_syms *syms, ox_sym a, ox_sym scale, ox_sym b);
// The greatest common divisor of `start` and of the coefficients of `sym`, leaving out its constant.
int64_t ox_sym_coefficient_gcd(const ox_syms *syms, ox_sym sym, int64_t start);
// The largest single term that divides both. `b` is not a number.
ox_sym ox_sym_common_factor(ox_syms *syms, ox_sym a, ox_sym b);

// arithmetic.c

// Cancels what ring arithmetic cannot see, as in 2*(n // 2) + n % 2.
ox_sym ox_sym_tidy(ox_syms *syms, ox_sym sym);

// extremum.c

// ox_sym_min or ox_sym_max, for integers of any width.
ox_sym ox_sym_extremum(ox_syms *syms, ox_sym_kind kind, ox_sym a, ox_sym b);
// The kind that a min or max behaves as, given its coefficient: -min(a, b) is max(-a, -b).
ox_sym_kind ox_sym_extremum_kind(const ox_syms *syms, ox_term term);
// The sum, with one of the two operands of `term`, a min or max, in its place.
ox_sym ox_sym_with_operand(ox_syms *syms, ox_sym sum, ox_term term, int side);

// cancel.c

// An equal form of `sum`, in which its term at `index`, a min or a max, may have cancelled.
ox_sym ox_sym_cancel_extremum(ox_syms *syms, ox_sym sum, uint32_t index);
// max(x - m, 0) is max(x - c, 0) if m, the negated `term`, is at its upper bound c wherever that matters.
// Otherwise OX_UNKNOWN.
ox_sym ox_sym_positive_part(ox_syms *syms, ox_sym sum, ox_term term);

// prove.c

// Whether a + gap <= b can be shown, for integers of any width. The gap is 0 or 1.
bool ox_sym_proves(ox_syms *syms, ox_sym a, int gap, ox_sym b);
// Whether a <= b follows from their bounds and from their being computed in int64.
bool ox_sym_is_bounded_by(const ox_syms *syms, ox_sym a, ox_sym b);

// parse.c

// Whether the parser reads this name as one word.
bool ox_sym_is_word(const char *name, size_t size);

#endif
