// Sums, products and substitution.
#include "sym/internal.h"

static ox_sym mod_by_floordiv(ox_syms *syms, ox_sym a, ox_sym b) {
    return ox_sym_add_scaled(syms, a, -1, ox_sym_expand(syms, b, ox_sym_floordiv(syms, a, b)));
}

static ox_sym with_atom_as(ox_syms *syms, ox_sym sum, ox_sym atom, ox_sym value) {
    ox_division split = ox_sym_long_divide(syms, sum, atom);
    return ox_sym_add_scaled(syms, split.remainder, 1, ox_sym_expand(syms, split.quotient, value));
}

// The sum with another spelling of one atom, in the hope that it cancels.
static ox_sym respelt(ox_syms *syms, ox_sym sum, ox_sym atom) {
    const ox_expr *expr = ox_sym_expr(syms, atom);
    bool is_half = expr->kind == OX_SYM_FLOORDIV && expr->args[1] == 2;
    if ((expr->kind != OX_SYM_MOD && !is_half) || !ox_sym_spend(syms))
        return sum;
    ox_sym a = expr->args[0], b = expr->args[1];
    if (is_half) {
        ox_sym other_half = ox_sym_floordiv(syms, ox_sym_affine(syms, 1, a, 1), 2);
        return with_atom_as(syms, sum, atom, ox_sym_add_scaled(syms, a, -1, other_half));
    }
    ox_sym form = with_atom_as(syms, sum, atom, mod_by_floordiv(syms, a, b));
    if (b != 2 || ox_sym_is_shorter(syms, form, sum))
        return form;
    // a % 2 is also -a % 2, which shows that n + n % 2 rounds up.
    return with_atom_as(syms, sum, atom, mod_by_floordiv(syms, ox_sym_affine(syms, -1, a, 0), b));
}

// An equal form of the sum, found through one of its terms. It is a shorter one, if any was found.
static ox_sym rewritten_at(ox_syms *syms, ox_sym sum, uint32_t index) {
    ox_sym monomial = ox_sym_term(syms, sum, index).monomial, form = sum;
    if (ox_sym_is_extremum(syms, monomial))
        return ox_sym_cancel_extremum(syms, sum, index);
    uint32_t count;
    const ox_sym *factors = ox_sym_factors(syms, &monomial, &count);
    for (uint32_t i = 0; i < count && !ox_sym_is_shorter(syms, form, sum); i++)
        form = respelt(syms, sum, factors[i]);
    return form;
}

ox_sym ox_sym_tidy(ox_syms *syms, ox_sym sym) {
    if (ox_sym_term_count(syms, sym) < 3 || ox_sym_info(syms, sym)->depth < 2 || !ox_sym_enter(syms))
        return sym;
    for (uint32_t i = 1; i < ox_sym_term_count(syms, sym); i++) {
        ox_sym form = rewritten_at(syms, sym, i);
        if (ox_sym_is_shorter(syms, form, sym)) {
            sym = form;
            i = 0;
        }
    }
    // Intervals miss that n - n // 3 is a size, and much depends on the sign.
    if (ox_sym_is_expr(sym) && ox_sym_lower(syms, sym) < 0 && !ox_sym_is_below(syms, sym, 0) &&
        ox_sym_proves(syms, 0, 0, sym))
        ox_sym_info(syms, sym)->min = 0;
    ox_sym_leave(syms);
    return sym;
}

static ox_sym added(ox_syms *syms, ox_sym a, ox_sym b) {
    return ox_sym_tidy(syms, ox_sym_add_scaled(syms, a, 1, b));
}

static ox_sym subtracted(ox_syms *syms, ox_sym a, ox_sym b) {
    return ox_sym_tidy(syms, ox_sym_add_scaled(syms, a, -1, b));
}

static ox_sym multiplied(ox_syms *syms, ox_sym a, ox_sym b) {
    return ox_sym_tidy(syms, ox_sym_expand(syms, a, b));
}

ox_sym ox_sym_add(ox_syms *syms, ox_sym a, ox_sym b) {
    if (ox_sym_is_const(a) && ox_sym_is_const(b))
        return ox_sym_fold(OX_SYM_SUM, a, b);
    if (a == 0 || b == 0)
        return a == 0 ? b : a;
    return ox_sym_recall(syms, '+', added, a, b);
}

ox_sym ox_sym_sub(ox_syms *syms, ox_sym a, ox_sym b) {
    if (ox_sym_is_const(a) && ox_sym_is_const(b))
        return OX_SUB_OVERFLOWS(a, b, &a) ? OX_UNKNOWN : ox_sym_of(a);
    return b == 0 ? a : ox_sym_recall(syms, '-', subtracted, a, b);
}

ox_sym ox_sym_mul(ox_syms *syms, ox_sym a, ox_sym b) {
    if (ox_sym_is_const(a) && ox_sym_is_const(b))
        return ox_sym_fold(OX_SYM_PRODUCT, a, b);
    if (a == 1 || b == 1)
        return a == 1 ? b : a;
    return ox_sym_recall(syms, '*', multiplied, a, b);
}

ox_sym ox_sym_product(ox_syms *syms, const ox_sym *factors, size_t count) {
    ox_sym number = 1, rest = 1;
    for (size_t i = 0; i < count; i++) {
        if (ox_sym_is_const(factors[i]))
            number = ox_sym_fold(OX_SYM_PRODUCT, number, factors[i]);
        else
            rest = ox_sym_mul(syms, rest, factors[i]);
    }
    return ox_sym_mul(syms, number, rest);
}

ox_sym ox_sym_settle(ox_syms *to, const ox_syms *from, ox_sym sym, ox_sym_replacer *replace,
                     ox_sym_chooser *choose, void *context) {
    if (!ox_sym_is_expr(sym))
        return sym;
    const ox_expr *expr = ox_sym_expr(from, sym);
    if (expr->kind == OX_SYM_SYMBOL)
        return replace(context, sym);
    ox_sym result = ox_sym_settle(to, from, expr->args[0], replace, choose, context);
    for (uint32_t i = 1; i < expr->count && result != OX_UNKNOWN; i++) {
        int64_t scale = expr->kind == OX_SYM_SUM ? expr->args[i++] : 1;
        ox_sym part = ox_sym_settle(to, from, expr->args[i], replace, choose, context);
        if (choose && expr->kind >= OX_SYM_MIN)
            return choose(context, expr->kind, result, part);
        switch (expr->kind) {
        case OX_SYM_SUM: result = ox_sym_add_scaled(to, result, scale, part); break;
        case OX_SYM_PRODUCT: result = ox_sym_expand(to, result, part); break;
        case OX_SYM_FLOORDIV: return ox_sym_floordiv(to, result, part);
        case OX_SYM_MOD: return ox_sym_mod(to, result, part);
        case OX_SYM_MIN: return ox_sym_min(to, result, part);
        default: return ox_sym_max(to, result, part);
        }
    }
    return ox_sym_tidy(to, result);
}
