// Turns symbolic sizes into the nodes that compute them at run time.
#include "trace/assumptions.h"
#include "trace/guard.h"

static bool has_source(ox_graph *g, ox_sym sym) {
    ox_id source = ox_sym_info(&g->syms, sym)->source;
    return ox_value_is_visible(g, source) && ox_op_takes(g, OX_OP_Shape, source);
}

// A size in view from which a symbol can be worked out: sum = coefficient*symbol + rest.
typedef struct {
    ox_sym sum, coefficient, rest;
} equation;

static bool can_compute(ox_graph *g, ox_sym sym, bool may_solve);

// For a symbol that inputs have only inside expressions, such as `past` in "past + seq". Those are
// younger than it.
static equation equation_for(ox_graph *g, ox_sym symbol) {
    for (ox_id id = (ox_id)symbol + 1, count = g->syms.exprs.keys.count; id <= count; id++) {
        ox_sym sum = OX_UNKNOWN | id;
        const ox_expr *expr = ox_sym_expr(&g->syms, sum);
        for (uint32_t i = 1; expr->kind == OX_SYM_SUM && i < expr->count; i += 2) {
            if (expr->args[i + 1] != symbol || !has_source(g, sum))
                continue;
            ox_sym rest = ox_sym_sub(&g->syms, sum, ox_sym_mul(&g->syms, expr->args[i], symbol));
            if (rest != OX_UNKNOWN && can_compute(g, rest, false))
                return (equation){sum, expr->args[i], rest};
        }
    }
    return (equation){0};
}

static bool can_compute_parts(ox_graph *g, ox_sym sym, bool may_solve) {
    const ox_expr *expr = ox_sym_expr(&g->syms, sym);
    if (expr->kind == OX_SYM_SYMBOL)
        return may_solve && equation_for(g, sym).sum;
    for (uint32_t i = 0; i < expr->count; i++)
        if (!can_compute(g, expr->args[i], may_solve))
            return false;
    return true;
}

static bool can_compute(ox_graph *g, ox_sym sym, bool may_solve) {
    return ox_sym_is_const(sym) || has_source(g, sym) || can_compute_parts(g, sym, may_solve);
}

static ox_id read_from_source(ox_graph *g, const ox_expr_info *info, bool as_vector) {
    ox_sym axis = info->axis;
    if (axis < 0) {
        ox_id scalar = ox_cast(g, info->source, OX_INT64);
        return as_vector ? OX_EMIT(g, Unsqueeze, ox_arg(scalar), ox_named("axes", ox_arg_int(0))) : scalar;
    }
    if (as_vector && ox_type_of(g, info->source)->rank == 1)
        return OX_EMIT(g, Shape, ox_arg(info->source));
    if (as_vector && g->opset >= 15)
        return OX_EMIT(g, Shape, ox_arg(info->source), ox_named("start", ox_arg_int(axis)),
                       ox_named("end", ox_arg_int(axis + 1)));
    ox_id shape = OX_EMIT(g, Shape, ox_arg(info->source));
    return OX_EMIT(g, Gather, ox_arg(shape), as_vector ? ox_arg_syms(&axis, 1) : ox_arg_int(axis));
}

// Inside a function a size is read from an argument, if one has it, rather than passed in as one more.
static bool find_in_arguments(const ox_graph *g, ox_sym sym, ox_expr_info *place) {
    const ox_id_vec *inputs = &ox_body_at(g, ox_body_at(g, g->body)->function)->inputs;
    if (!inputs->count || place->argument < inputs->items[0])
        return false;
    // A function that was called from this one may have claimed the size since.
    const ox_value *claimant = ox_value_at(g, place->argument);
    bool is_own = claimant->body == ox_body_at(g, g->body)->function;
    for (uint32_t i = is_own ? claimant->origin : 0; i < inputs->count; i++) {
        const ox_type *type = ox_type_of(g, inputs->items[i]);
        for (int axis = 0; axis < type->rank; axis++) {
            if (type->dims[axis] == sym) {
                place->source = inputs->items[i];
                place->axis = (int16_t)axis;
                return true;
            }
        }
    }
    return false;
}

static ox_operand part(ox_graph *g, ox_sym sym, bool as_vector) {
    return ox_sym_is_const(sym) ? ox_arg_int(sym) : ox_arg(ox_sym_value(g, sym, as_vector));
}

static ox_operand binary(ox_graph *g, ox_op op, ox_operand a, ox_operand b) {
    return ox_arg(ox_emit(g, op, OX_OPERANDS(a, b)));
}

static ox_operand rest_of_div(ox_graph *g, ox_operand a, ox_operand b) {
    return binary(g, OX_OP_Sub, a, binary(g, OX_OP_Mul, binary(g, OX_OP_Div, a, b), b));
}

// Python's a % b, at any opset: a guard may need it as the trace ends, when it is too late to refuse a call.
static ox_operand modulo(ox_graph *g, ox_operand a, ox_operand b) {
    if (g->opset >= 10) // the first with Mod
        return binary(g, OX_OP_Mod, a, b);
    return rest_of_div(g, binary(g, OX_OP_Add, rest_of_div(g, a, b), b), b); // which has the sign of b
}

static ox_operand compute_sum(ox_graph *g, const ox_expr *sum, bool as_vector) {
    ox_operand total = ox_arg(0);
    ox_sym constant = sum->args[0];
    for (int subtracting = 0; subtracting < 2; subtracting++) {
        for (uint32_t i = 1; i < sum->count; i += 2) {
            ox_sym coefficient = sum->args[i];
            if ((coefficient == -1) != subtracting)
                continue;
            ox_operand term = part(g, sum->args[i + 1], as_vector);
            if (coefficient != 1 && coefficient != -1)
                term = binary(g, OX_OP_Mul, term, ox_arg_int(coefficient));
            if (subtracting && total.kind == OX_ARG_ABSENT) {
                total = ox_arg_int(constant);
                constant = 0;
            }
            total = total.kind == OX_ARG_ABSENT ? term
                                                : binary(g, subtracting ? OX_OP_Sub : OX_OP_Add, total, term);
        }
    }
    return constant ? binary(g, OX_OP_Add, total, ox_arg_int(constant)) : total;
}

// Whether it has an integer that is no tensor's size, such as an `item()` or a loop's variable.
static bool has_free_integer(const ox_graph *g, ox_sym sym) {
    if (ox_sym_is_const(sym))
        return false;
    const ox_expr *expr = ox_sym_expr(&g->syms, sym);
    const ox_expr_info *info = ox_sym_info(&g->syms, sym);
    if (expr->kind == OX_SYM_SYMBOL) {
        if (!info->source || info->axis >= 0 || info->max != OX_NO_MAX)
            return false;
        const ox_value *source = ox_value_at(g, info->source);
        bool is_first_input = source->kind == OX_VALUE_INPUT && source->origin == 0;
        return !is_first_input || info->min < 0; // else it counts a loop's rounds
    }
    for (uint32_t i = 0; i < expr->count; i++)
        if (has_free_integer(g, expr->args[i]))
            return true;
    return false;
}

static bool is_huge(int64_t number) {
    return number > UINT32_MAX || number < -(int64_t)UINT32_MAX;
}

// Sizes fit 64 bits, and so does a count. But `k *= 3` or `a + b` in a loop outgrows them in a few rounds.
static bool may_overflow(const ox_graph *g, ox_sym sym) {
    const ox_expr *expr = ox_sym_expr(&g->syms, sym);
    const ox_expr_info *info = ox_sym_info(&g->syms, sym);
    if (g->omits_guards || (info->min != OX_NO_MIN && info->max != OX_NO_MAX))
        return false;
    if (expr->kind != OX_SYM_SUM)
        return expr->kind == OX_SYM_PRODUCT && has_free_integer(g, sym);
    uint32_t weight = is_huge(expr->args[0]);
    for (uint32_t i = 1; i < expr->count; i += 2)
        if (is_huge(expr->args[i]) || has_free_integer(g, expr->args[i + 1]))
            weight += expr->args[i] == 1 || expr->args[i] == -1 ? 1 : 2;
    return weight > 1;
}

static ox_operand real_part(ox_graph *g, ox_sym sym, bool as_vector) {
    return ox_sym_is_const(sym) ? ox_arg_real((double)sym)
                                : ox_arg(ox_cast(g, ox_sym_value(g, sym, as_vector), OX_FLOAT64));
}

// Computes a sum or a product again, in float64.
static void guard_overflow(ox_graph *g, const ox_expr *expr, bool as_vector) {
    bool is_sum = expr->kind == OX_SYM_SUM;
    ox_operand total = real_part(g, expr->args[0], as_vector);
    for (uint32_t i = 1; i < expr->count; i += is_sum ? 2 : 1) {
        ox_operand term = real_part(g, expr->args[is_sum ? i + 1 : i], as_vector);
        if (is_sum && expr->args[i] != 1)
            term = binary(g, OX_OP_Mul, term, real_part(g, expr->args[i], as_vector));
        total = is_sum && i == 1 && !expr->args[0] ? term
                                                   : binary(g, is_sum ? OX_OP_Add : OX_OP_Mul, total, term);
    }
    ox_operand magnitude = ox_arg(OX_EMIT(g, Abs, total));
    ox_guard(g, binary(g, OX_OP_Less, magnitude, ox_arg_real(0x1p63)).id, "an int fits 64 bits");
}

static ox_operand solve(ox_graph *g, equation known, bool as_vector) {
    ox_operand multiple = ox_arg(read_from_source(g, ox_sym_info(&g->syms, known.sum), as_vector));
    if (known.rest)
        multiple = binary(g, OX_OP_Sub, multiple, part(g, known.rest, as_vector));
    return known.coefficient == 1 ? multiple : binary(g, OX_OP_Div, multiple, ox_arg_int(known.coefficient));
}

static ox_operand compute(ox_graph *g, ox_sym sym, bool as_vector) {
    const ox_expr *expr = ox_sym_expr(&g->syms, sym);
    if (expr->kind == OX_SYM_SYMBOL) {
        equation known = equation_for(g, sym);
        return known.sum ? solve(g, known, as_vector) : ox_arg(0);
    }
    if (may_overflow(g, sym))
        guard_overflow(g, expr, as_vector);
    if (expr->kind == OX_SYM_SUM)
        return compute_sum(g, expr, as_vector);
    ox_operand a = part(g, expr->args[0], as_vector);
    if (expr->kind == OX_SYM_PRODUCT) {
        for (uint32_t i = 1; i < expr->count; i++)
            a = binary(g, OX_OP_Mul, a, part(g, expr->args[i], as_vector));
        return a;
    }
    ox_operand b = part(g, expr->args[1], as_vector);
    if (expr->kind == OX_SYM_MOD)
        return modulo(g, a, b);
    if (expr->kind == OX_SYM_FLOORDIV) {
        // Div rounds toward zero, so a dividend that may be negative is made a multiple first.
        if (ox_sym_lower(&g->syms, expr->args[0]) < 0 || ox_sym_lower(&g->syms, expr->args[1]) < 0)
            a = binary(g, OX_OP_Sub, a, modulo(g, a, b));
        return binary(g, OX_OP_Div, a, b);
    }
    if (g->opset >= 12) // before it, Min and Max take no integers
        return binary(g, expr->kind == OX_SYM_MIN ? OX_OP_Min : OX_OP_Max, a, b);
    ox_id a_wins = expr->kind == OX_SYM_MIN ? ox_integer_less(g, a, b) : ox_integer_less(g, b, a);
    if (g->opset >= 9) // the first with Where
        return ox_arg(OX_EMIT(g, Where, ox_arg(a_wins), a, b));
    ox_operand lead = binary(g, OX_OP_Mul, binary(g, OX_OP_Sub, a, b), ox_arg(ox_cast(g, a_wins, OX_INT64)));
    return binary(g, OX_OP_Add, b, lead);
}

bool ox_sym_is_in_view(ox_graph *g, ox_sym sym) {
    return can_compute(g, sym, true);
}

ox_id ox_sym_from_parts(ox_graph *g, ox_sym sym) {
    return can_compute_parts(g, sym, false) ? compute(g, sym, false).id : 0;
}

ox_id ox_sym_value(ox_graph *g, ox_sym sym, bool as_vector) {
    if (ox_sym_is_const(sym)) {
        ox_operand literal = as_vector ? ox_arg_syms(&sym, 1) : ox_arg_int(sym);
        return ox_operand_value(g, &literal, OX_INT64);
    }
    if (sym == OX_UNKNOWN)
        return ox_fail(&g->error, OX_E_SHAPE, "a size overflows, or its expression is past the size limit");
    ox_sym_rely(&g->syms, sym, OX_RELIES_ON_VALUE);
    ox_expr_info *info = ox_sym_info(&g->syms, sym);
    if (ox_value_is_reusable(g, info->as_value[as_vector]))
        return info->as_value[as_vector];
    if (!can_compute(g, sym, true))
        return ox_fail(&g->error, OX_E_TRACE,
                       "the size '%s' cannot be computed here: no input or tensor in view has it in its "
                       "shape, and a dtype that Shape takes",
                       ox_sym_text(g, sym));
    // Arithmetic is preferred to the shape of a result, which would have to be computed for its shape alone.
    bool is_read = has_source(g, sym) && (ox_value_at(g, info->source)->kind == OX_VALUE_INPUT ||
                                          !can_compute_parts(g, sym, false));
    ox_expr_info place = *info;
    is_read |= find_in_arguments(g, sym, &place);
    ox_id value = is_read ? read_from_source(g, &place, as_vector) : compute(g, sym, as_vector).id;
    const ox_content *content = ox_content_of_syms(g, &sym, 1);
    if (g->error.status)
        return 0;
    ox_value_at(g, value)->content = content;
    return info->as_value[as_vector] = value;
}
