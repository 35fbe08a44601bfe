// Sums in which a min or max cancels against other terms, as it does in the length of a slice.
#include "sym/internal.h"

static ox_sym without_term(ox_syms *syms, ox_sym sum, ox_term term) {
    return ox_sym_add_scaled(syms, sum, -term.coefficient, term.monomial);
}

// min(n, k) + max(n - k, 0) is n: one term takes its first operand just where the other takes a given one,
// and either way the sum is the same.
static ox_sym paired(ox_syms *syms, ox_sym sum, ox_term term, ox_term other) {
    if (!ox_sym_is_extremum(syms, other.monomial) ||
        ox_sym_extremum_kind(syms, other) == ox_sym_extremum_kind(syms, term) || !ox_sym_spend(syms))
        return sum;
    ox_sym first = ox_sym_with_operand(syms, sum, term, 0), second = ox_sym_with_operand(syms, sum, term, 1);
    for (int side = 0; side < 2; side++) {
        ox_sym form = ox_sym_with_operand(syms, first, other, side);
        if (form == ox_sym_with_operand(syms, second, other, !side))
            return form;
    }
    return sum;
}

// n - min(n, 1) is max(n - 1, 0): terms that cancel against an operand move inside.
static ox_sym absorbed(ox_syms *syms, ox_sym sum, ox_term term, int side) {
    const ox_sym *args = ox_sym_expr(syms, term.monomial)->args;
    ox_sym moved = ox_sym_shared_terms(syms, args[side], ox_sym_of(-term.coefficient), sum);
    if (moved == 0 || !ox_sym_spend(syms))
        return sum;
    int64_t sign = term.coefficient > 0 ? 1 : -1;
    ox_sym inner[2];
    for (int i = 0; i < 2; i++)
        inner[i] = ox_sym_affine(syms, sign, ox_sym_add_scaled(syms, args[i], -1, moved), 0);
    ox_sym rest = ox_sym_add_scaled(syms, without_term(syms, sum, term), term.coefficient, moved);
    return ox_sym_add_scaled(syms, rest, sign * term.coefficient,
                             ox_sym_extremum(syms, ox_sym_extremum_kind(syms, term), inner[0], inner[1]));
}

// The form is guessed from the bounds, tried on the samples and then proved. It cannot be above the true
// value, so one direction is enough.
ox_sym ox_sym_positive_part(ox_syms *syms, ox_sym sum, ox_term term) {
    int64_t most = ox_sym_upper(syms, term.monomial);
    if (term.coefficient != -1 || !ox_sym_is_extremum(syms, term.monomial) || most == OX_NO_MAX ||
        most == INT64_MIN || !ox_sym_spend(syms))
        return OX_UNKNOWN;
    ox_sym excess = ox_sym_affine(syms, 1, without_term(syms, sum, term), -most);
    for (int point = 0; point < OX_SYM_SAMPLES; point++)
        if (ox_sym_fold(OX_SYM_MAX, ox_sym_sample(syms, excess, point), 0) !=
            ox_sym_fold(OX_SYM_MAX, ox_sym_sample(syms, sum, point), 0))
            return OX_UNKNOWN;
    ox_sym guess = ox_sym_extremum(syms, OX_SYM_MAX, excess, 0);
    return ox_sym_proves(syms, sum, 0, guess) ? guess : OX_UNKNOWN;
}

ox_sym ox_sym_cancel_extremum(ox_syms *syms, ox_sym sum, uint32_t index) {
    ox_term term = ox_sym_term(syms, sum, index);
    ox_sym form = sum;
    for (uint32_t i = 1; i < index && !ox_sym_is_shorter(syms, form, sum); i++)
        form = paired(syms, sum, term, ox_sym_term(syms, sum, i));
    for (int side = 0; side < 2 && !ox_sym_is_shorter(syms, form, sum); side++)
        form = absorbed(syms, sum, term, side);
    if (ox_sym_is_shorter(syms, form, sum))
        return form;
    form = ox_sym_positive_part(syms, sum, term);
    return form != OX_UNKNOWN && ox_sym_proves(syms, 0, 0, sum) ? form : sum;
}
