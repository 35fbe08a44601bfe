#include "trace/assumptions.h"

#include <inttypes.h>

#include "infer/infer.h"
#include "trace/guard.h"
#include "trace/interface.h"

static bool is_named(const ox_graph *g, ox_sym size) {
    return ox_sym_is_expr(size) && !ox_sym_info(&g->syms, size)->depth &&
           !ox_sym_info(&g->syms, size)->is_fresh;
}

// Shape lags behind the dtypes, but so does every op that could rely on the sizes of such a tensor.
static bool can_measure(ox_graph *g, ox_id value) {
    return ox_op_takes(g, OX_OP_Shape, value);
}

// Unlike other guards, these cannot be left out when proved, since the proof may rest on the very bound.
static void guard_bound(ox_graph *g, ox_sym size, const char *name, bool is_upper, int64_t bound) {
    ox_operand sides[] = {ox_arg(ox_sym_value(g, size, false)), ox_arg_int(bound)};
    ox_id violated = ox_integer_less(g, sides[is_upper], sides[!is_upper]);
    ox_guard_zero(g, ox_cast(g, violated, OX_INT32),
                  ox_need(g, "%s %s %" PRId64 ", as its Dim declares", name, is_upper ? "<=" : ">=", bound));
}

static void guard_own_bounds(ox_graph *g, ox_sym symbol, uint8_t relied) {
    const ox_expr_info *info = ox_sym_info(&g->syms, symbol);
    if (relied & OX_RELIES_ON_MIN && info->min > 0)
        guard_bound(g, symbol, info->name, false, info->min);
    if (relied & OX_RELIES_ON_MAX && info->max != OX_NO_MAX)
        guard_bound(g, symbol, info->name, true, info->max);
}

void ox_guard_bounds(ox_graph *g, ox_sym size, const ox_expr_info *symbol) {
    if (symbol->relied & OX_RELIES_ON_MIN && symbol->min > 0)
        ox_guard_at_most(g, symbol->min, size, ox_need(g, "the bounds of '%s'", symbol->name));
    if (symbol->relied & OX_RELIES_ON_MAX && symbol->max != OX_NO_MAX)
        ox_guard_at_most(g, size, symbol->max, ox_need(g, "the bounds of '%s'", symbol->name));
}

bool ox_sym_is_relied_on(const ox_graph *g, ox_sym size, uint8_t how) {
    const ox_expr *expr = ox_sym_expr(&g->syms, size);
    const ox_expr_info *info = ox_sym_info(&g->syms, size);
    bool is_relied = info->relied & how;
    for (uint32_t i = 0; info->depth && i < expr->count; i++)
        is_relied |= ox_sym_is_expr(expr->args[i]) && ox_sym_is_relied_on(g, expr->args[i], how);
    return is_relied;
}

// Whether the size at this axis of an input is used, and is read from somewhere else.
static bool is_repeated(const ox_graph *g, ox_id input, int axis) {
    ox_sym size = ox_type_of(g, input)->dims[axis];
    const ox_expr_info *info = ox_sym_is_expr(size) ? ox_sym_info(&g->syms, size) : NULL;
    return info && (info->source != input || info->axis != axis) &&
           ox_sym_is_relied_on(g, size, OX_RELIES_ON_VALUE);
}

// The shapes of the inputs, one after the other, and for each of their sizes the place that it must equal.
typedef struct {
    ox_operand *shapes;
    uint32_t shape_count;
    OX_VEC(ox_sym) places;
    ox_sym *starts; // by the position of an input; 0 if it is not there, else one more than its first place
    ox_text names;
} shape_list;

static ox_sym place_of(ox_graph *g, shape_list *list, ox_id input, int axis) {
    ox_sym *start = &list->starts[ox_value_at(g, input)->origin];
    if (!*start) {
        *start = list->places.count + 1;
        list->shapes[list->shape_count++] = ox_arg(OX_EMIT(g, Shape, ox_arg(input)));
        for (int i = 0; i < ox_type_of(g, input)->rank; i++)
            (void)ox_vec_push(&g->error, &list->places, list->places.count);
    }
    return *start - 1 + axis;
}

// One guard serves all inputs, of which a decoder with a cache has dozens.
static void guard_shared_sizes(ox_graph *g) {
    ox_id_vec inputs = ox_body_at(g, OX_ROOT)->inputs;
    shape_list list = {.shapes = ox_arena_array(&g->scratch, ox_operand, inputs.count + 1),
                       .starts = ox_zeroed(&g->error, inputs.count + 1, sizeof(ox_sym)),
                       .names.error = &g->error};
    for (uint32_t i = 0; i < inputs.count && !g->error.status; i++) {
        const ox_type *type = ox_type_of(g, inputs.items[i]);
        for (int axis = 0; type->kind == OX_TYPE_TENSOR && axis < type->rank; axis++) {
            if (!is_repeated(g, inputs.items[i], axis) || !can_measure(g, inputs.items[i]))
                continue;
            ox_expr_info *info = ox_sym_info(&g->syms, type->dims[axis]);
            if (ox_value_at(g, info->source)->kind != OX_VALUE_INPUT || !can_measure(g, info->source))
                continue;
            ox_sym first = place_of(g, &list, info->source, info->axis);
            ox_sym own = place_of(g, &list, inputs.items[i], axis);
            if (g->error.status || !list.places.items)
                break;
            list.places.items[own] = first;
            if (!(info->relied & OX_IS_COMPARED))
                ox_text_format(&list.names, "%s%s", list.names.size ? ", " : "",
                               ox_sym_text(g, type->dims[axis]));
            info->relied |= OX_IS_COMPARED;
        }
    }
    for (ox_id id = 1; id <= g->syms.exprs.keys.count; id++)
        ox_sym_info(&g->syms, OX_UNKNOWN | id)->relied &= (uint8_t)~OX_IS_COMPARED;
    const char *names = ox_text_finish(&list.names, &g->scratch);
    if (list.shape_count && !g->error.status) {
        list.shapes[list.shape_count] = ox_named("axis", ox_arg_int(0));
        ox_id sizes = ox_emit(g, OX_OP_Concat, list.shapes, list.shape_count + 1);
        ox_id firsts = OX_EMIT(g, Gather, ox_arg(sizes), ox_arg_syms(list.places.items, list.places.count));
        ox_guard_same(g, sizes, firsts, ox_need(g, OX_INPUTS_AGREE "%s", names));
    }
    ox_free(list.places.items);
    ox_free(list.starts);
}

// As for a mask of the size "past + seq".
static void guard_expression(ox_graph *g, ox_sym size) {
    ox_id computed = ox_sym_from_parts(g, size);
    if (computed)
        ox_guard_same(
            g, ox_sym_value(g, size, false), computed,
            ox_need(g, "the input '%s' has the size %s",
                    ox_graph_string(g, ox_value_at(g, ox_sym_info(&g->syms, size)->source)->name).data,
                    ox_sym_text(g, size)));
}

static bool uses_a_size(const ox_graph *g, uint8_t how) {
    for (ox_id id = 1; id <= g->syms.exprs.keys.count; id++)
        if (ox_sym_info(&g->syms, OX_UNKNOWN | id)->relied & how)
            return true;
    return false;
}

void ox_guard_assumptions(ox_graph *g) {
    if (g->omits_guards || g->body != OX_ROOT || g->loaded)
        return;
    ox_id outer_scope = g->scope;
    g->scope = 0;
    if (uses_a_size(g, OX_RELIES_ON_VALUE | OX_IS_OPERAND))
        ox_guard_inferred_sizes(g, ox_body_at(g, OX_ROOT)->outputs.items,
                                ox_body_at(g, OX_ROOT)->outputs.count);
    for (ox_id id = 1, count = g->syms.exprs.keys.count; id <= count && !g->error.status; id++) {
        ox_sym size = OX_UNKNOWN | id;
        const ox_expr_info *info = ox_sym_info(&g->syms, size);
        if (ox_value_is_visible(g, info->source) && !can_measure(g, info->source))
            continue;
        if (info->relied && is_named(g, size) && ox_sym_is_in_view(g, size))
            guard_own_bounds(g, size, info->relied);
        else if (info->depth && ox_value_at(g, info->source)->kind == OX_VALUE_INPUT &&
                 ox_value_is_visible(g, info->source) && ox_sym_is_relied_on(g, size, OX_RELIES_ON_VALUE))
            guard_expression(g, size);
    }
    if (uses_a_size(g, OX_RELIES_ON_VALUE))
        guard_shared_sizes(g);
    g->scope = outer_scope;
}

// Whether the declaration does more than give a size its first name.
static bool claims_size(ox_graph *g, const ox_type *type, int axis) {
    ox_sym size = type->dims[axis];
    for (int i = 0; i < axis; i++)
        if (ox_sym_is_expr(size) && type->dims[i] == size)
            return true;
    return ox_sym_is_const(size) || (size != OX_UNKNOWN && ox_sym_is_in_view(g, size));
}

// A -1 after both shapes keeps those of different ranks from being equal by broadcasting.
static void guard_shape(ox_graph *g, ox_id value, const ox_type *type) {
    ox_sym sizes[OX_MAX_RANK + 1];
    memcpy(sizes, type->dims, (size_t)type->rank * sizeof *sizes);
    sizes[type->rank] = -1;
    bool has_rank = ox_type_of(g, value)->rank != OX_NO_RANK;
    ox_id shape = OX_EMIT(g, Shape, ox_arg(value));
    if (!has_rank)
        shape = OX_EMIT(g, Concat, ox_arg(shape), ox_arg_syms(&sizes[type->rank], 1),
                        ox_named("axis", ox_arg_int(0)));
    ox_operand expected = ox_arg_syms(sizes, (size_t)type->rank + !has_rank);
    ox_guard_same(g, shape, ox_operand_value(g, &expected, OX_INT64),
                  ox_need(g, "a value is %s, as declared", ox_type_text(g, type)));
}

ox_id ox_annotate_checked(ox_graph *g, ox_id value, const ox_type *declared) {
    if (g->omits_guards || g->error.status || declared->kind != OX_TYPE_TENSOR ||
        declared->rank == OX_NO_RANK || !ox_check_visible(g, value))
        return ox_annotate(g, value, declared);
    const ox_type *known = ox_type_of(g, value);
    bool claims_rank = known->rank == OX_NO_RANK;
    bool claims = false;
    uint64_t new_names = 0;
    for (int i = 0; i < declared->rank; i++) {
        ox_sym size = declared->dims[i];
        if (!claims_size(g, declared, i))
            new_names |= (uint64_t)is_named(g, size) << i;
        else if (known->rank != declared->rank || ox_sym_equal(&g->syms, known->dims[i], size) != OX_YES)
            claims = true;
    }
    ox_id result = value;
    // On a copy, since runtimes take a declared shape for granted, and would fold the guard away.
    if (claims || claims_rank) {
        value = ox_annotate(g, value, ox_type_tensor(g, declared->dtype, OX_NO_RANK, NULL));
        result = ox_identity(g, value);
    }
    result = ox_annotate(g, result, declared);
    if (claims && result)
        guard_shape(g, value, ox_type_of(g, result));
    else if (claims_rank)
        ox_guard_same(g, OX_EMIT(g, Size, ox_arg(OX_EMIT(g, Shape, ox_arg(value)))),
                      ox_sym_value(g, declared->rank, false),
                      ox_need(g, "a value has the rank %d, as declared", declared->rank));
    // A name that a body introduces is out of view when the trace ends.
    for (int i = 0; result && g->body != OX_ROOT && i < declared->rank; i++)
        if (new_names >> i & 1)
            guard_own_bounds(g, declared->dims[i], OX_RELIES_ON_MIN | OX_RELIES_ON_MAX);
    return g->error.status ? 0 : result;
}
