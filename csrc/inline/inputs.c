// Checks the arguments of a call against the callee's inputs, and binds the names of its sizes.
#include "infer/infer.h"
#include "inline/inliner.h"
#include "trace/assumptions.h"
#include "trace/guard.h"
#include "trace/interface.h"

static ox_id as_sequence(ox_graph *g, const ox_operand *list, const ox_type *element) {
    if (!list->count)
        return OX_EMIT(g, SequenceEmpty, ox_named("dtype", ox_arg_int(element->dtype)));
    ox_operand *items = ox_arena_array(&g->scratch, ox_operand, list->count);
    for (uint32_t i = 0; items && i < list->count; i++) {
        ox_operand item = ox_operand_item(list, i);
        items[i] = ox_arg(ox_operand_value(g, &item, element->dtype));
    }
    return items ? ox_emit(g, OX_OP_SequenceConstruct, items, list->count) : 0;
}

// A list may stand for a sequence, and a value or None for an optional.
static ox_id as_value(ox_inliner *in, const ox_operand *argument, const ox_type *declared) {
    ox_graph *g = in->g;
    if (declared->kind == OX_TYPE_OPTIONAL) {
        const ox_operand type = {.kind = OX_ARG_TYPE,
                                 .type = ox_inline_type(in, declared->element, OX_WITH_RANK)};
        if (argument->kind == OX_ARG_ABSENT)
            return OX_EMIT(g, Optional, ox_named("type", type));
        ox_id value = as_value(in, argument, declared->element);
        ox_type_kind kind = ox_type_of(g, value)->kind;
        return kind == OX_TYPE_OPTIONAL || kind == OX_TYPE_UNKNOWN ? value
                                                                   : OX_EMIT(g, Optional, ox_arg(value));
    }
    if (argument->kind == OX_ARG_ABSENT)
        return ox_fail(&g->error, OX_E_ARGUMENT, "it is missing");
    if (declared->kind == OX_TYPE_SEQUENCE && ox_operand_is_list(argument))
        return as_sequence(g, argument, declared->element);
    ox_id value = ox_operand_value(g, argument, declared->element ? OX_UNDEFINED : declared->dtype);
    return value && ox_check_visible(g, value) ? value : 0;
}

static bool is_symbol(const ox_graph *g, ox_sym sym) {
    return !ox_sym_is_const(sym) && sym != OX_UNKNOWN && ox_sym_expr(&g->syms, sym)->kind == OX_SYM_SYMBOL;
}

// Models use one name for different sizes, and run all the same. A trace, though, has relied on its names.
static void bind_size(ox_inliner *in, ox_sym symbol, ox_sym size) {
    ox_graph *g = in->g;
    ox_bound_size *bound = &in->sizes[(ox_id)symbol];
    const ox_expr_info *info = ox_sym_info(&in->callee->syms, symbol);
    if (!in->callee->loaded) {
        if (bound->is_bound && ox_sym_equal(&g->syms, bound->size, size) == OX_NO)
            ox_fail(&g->error, OX_E_SHAPE, "'%s' is %s already", info->name, ox_sym_text(g, bound->size));
        else if (ox_sym_is_below(&g->syms, size, info->min) ||
                 ox_sym_less(&g->syms, info->max, size) == OX_YES)
            ox_fail(&g->error, OX_E_SHAPE, "%s is outside the bounds of '%s'", ox_sym_text(g, size),
                    info->name);
        if (in->callee->omits_guards) // else its own guards see to it
            ox_guard_bounds(g, size, info);
        if (bound->is_bound && !g->omits_guards) // check_sizes guards that the two are equal
            return;
    }
    *bound = (ox_bound_size){!bound->is_bound || bound->size == size ? size : OX_UNKNOWN, true};
}

static bool declares_shape(const ox_inliner *in, const ox_type *declared) {
    return !(OX_TARGET(declared_shapes_are_loose) && declared->rank == 0 && in->callee->loaded);
}

static ox_id bind_argument(ox_inliner *in, const ox_operand *argument, const ox_type *declared) {
    ox_graph *g = in->g;
    ox_id value = as_value(in, argument, declared);
    const ox_type *type = ox_type_of(g, value);
    const ox_type *expected = ox_inline_type(
        in, declared, declares_shape(in, declared) && !declared->element ? OX_WITH_RANK : OX_WITH_DTYPE);
    const ox_type *both = value ? ox_type_both(g, type, expected) : type;
    if (value && (g->error.status == OX_E_SHAPE || g->error.status == OX_E_DTYPE))
        g->error.message[0] = '\0'; // the two types, which the blame adds, say it all
    // On a copy, so that the caller's value keeps its type, also if the call fails.
    if (both != type && type->kind != OX_TYPE_SPARSE)
        value = ox_annotate(g, ox_identity(g, value), expected);
    type = ox_type_of(g, value);
    for (int i = 0; i < declared->rank && type->rank == declared->rank && !g->error.status; i++)
        if (is_symbol(in->callee, declared->dims[i]))
            bind_size(in, declared->dims[i], type->dims[i]);
    return value;
}

// A model may have its sizes built into its nodes, so a size that may be another is checked at run time.
static ox_id check_sizes(ox_inliner *in, ox_id value, const ox_type *declared) {
    ox_graph *g = in->g;
    const ox_type *type = ox_type_of(g, value);
    ox_sym kept[OX_MAX_RANK];
    bool is_unproved = false;
    for (int i = 0; i < declared->rank && type->rank == declared->rank; i++) {
        ox_sym size = declared->dims[i];
        bool is_fixed = ox_sym_is_const(size);
        if ((is_fixed || !in->callee->loaded) &&
            ox_sym_equal(&g->syms, ox_inline_sym(in, size), type->dims[i]) == OX_NO)
            return ox_fail(&g->error, OX_E_SHAPE, "axis %d must have the size %s", i,
                           ox_sym_text(g, ox_inline_sym(in, size)));
        ox_sym wanted = ox_inline_sym(in, size);
        if (wanted != OX_UNKNOWN && wanted != type->dims[i] && (is_fixed || !in->callee->loaded))
            ox_guard_equal(g, type->dims[i], wanted,
                           ox_need(g, "%s '%s'",
                                   is_fixed && !in->callee->loaded ? "the Reshape into" : "calling",
                                   ox_graph_string(in->callee, in->callee->name).data));
        kept[i] = is_fixed ? size : 0;
        is_unproved |= is_fixed && size && size != type->dims[i];
    }
    if (!is_unproved || in->callee->loaded)
        return value;
    return OX_EMIT(g, Reshape, ox_arg(value), ox_arg_syms(kept, (size_t)declared->rank));
}

static OX_COLD void blame(ox_inliner *in, ox_id input, const ox_operand *argument) {
    ox_graph *g = in->g;
    ox_graph *callee = in->callee;
    ox_error cause = g->error;
    ox_arena_mark mark = ox_arena_position(&callee->scratch);
    const char *given = ox_operand_text(g, argument);
    g->error.status = OX_OK;
    ox_fail(&g->error, cause.status, "its input '%s' must be %s, not %s%s%s",
            ox_graph_string(callee, ox_value_at(callee, input)->name).data,
            ox_type_text(callee, ox_type_of(callee, input)), given, cause.message[0] ? ": " : "",
            cause.message);
    callee->error.status = OX_OK;
    ox_arena_release(&callee->scratch, mark);
}

void ox_inline_arguments(ox_inliner *in, const ox_operand *arguments) {
    const ox_id_vec *inputs = &ox_body_at(in->callee, OX_ROOT)->inputs;
    // Sizes such as `past + seq` can be checked only once all names are bound.
    for (int is_checking = 0; is_checking < 2; is_checking++) {
        for (uint32_t i = 0; i < inputs->count && !in->g->error.status; i++) {
            ox_id input = inputs->items[i];
            const ox_type *declared = ox_type_of(in->callee, input);
            if (arguments[i].kind == OX_ARG_ABSENT && ox_input_default(in->callee, i))
                continue;
            in->values[input] = is_checking ? check_sizes(in, in->values[input], declared)
                                            : bind_argument(in, &arguments[i], declared);
            if (in->g->error.status)
                blame(in, input, &arguments[i]);
        }
    }
}
