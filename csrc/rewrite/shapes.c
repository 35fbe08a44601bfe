#include "rewrite/shapes.h"

#include "rewrite/batch.h"
#include "rewrite/old_sizes.h"

typedef struct {
    const ox_new_shape *shapes;
    size_t count;
    bool is_trial;
    ox_old_sizes watched;
} reshaper;

bool ox_sym_mentions(const ox_graph *g, ox_sym size, const ox_sym *symbols, size_t count) {
    if (!ox_sym_is_expr(size))
        return false;
    for (size_t i = 0; i < count; i++)
        if (size == symbols[i])
            return true;
    const ox_expr *expr = ox_sym_expr(&g->syms, size);
    for (uint32_t i = 0; expr->kind != OX_SYM_SYMBOL && i < expr->count; i++)
        if (ox_sym_mentions(g, expr->args[i], symbols, count))
            return true;
    return false;
}

static bool is_watched(const ox_derivation *d, ox_sym size) {
    const reshaper *self = d->context;
    return ox_sym_mentions(d->g, size, self->watched.symbols.items, self->watched.symbols.count);
}

// A trace has relied on its names and their bounds. Other models use one name for several sizes.
static void bind_name(ox_derivation *d, ox_sym symbol, ox_sym size) {
    ox_graph *g = d->g;
    const ox_expr_info *info = ox_sym_info(&d->source->syms, symbol);
    ox_bound_size *bound = &d->in.sizes[(ox_id)symbol];
    if (bound->is_bound && bound->size != size && !d->source->loaded)
        ox_fail(&g->error, OX_E_SHAPE, "the size '%s' cannot become both %s and %s", info->name,
                ox_sym_text(g, bound->size), ox_sym_text(g, size));
    if (ox_sym_is_const(size) && (size < info->min || size > info->max))
        ox_fail(&g->error, OX_E_SHAPE, "%s is outside the bounds of '%s'", ox_sym_text(g, size), info->name);
    if (bound->is_bound)
        return;
    if (ox_sym_is_expr(size) && !ox_sym_info(&g->syms, size)->depth && !d->source->loaded) {
        if (!ox_sym_narrow(&g->syms, size, info->min, info->max))
            ox_fail(&g->error, OX_E_SHAPE, "%s is outside the bounds of '%s'", ox_sym_text(g, size),
                    info->name);
        ox_sym_rely(&g->syms, size,
                    info->relied & (OX_RELIES_ON_MIN | OX_RELIES_ON_MAX | OX_RELIES_ON_VALUE));
    }
    *bound = (ox_bound_size){size, true};
}

// Old exporters list every constant as an input, the targets of Reshapes too.
static bool has_integer_default(const ox_graph *g) {
    for (uint32_t i = 0; i < g->defaults.count; i++)
        if (ox_type_of(g, g->defaults.items[i])->dtype == OX_INT64)
            return true;
    return false;
}

static void bind_names(ox_derivation *d) {
    reshaper *self = d->context;
    bool changes_number = d->expands_functions; // a size of 1 is about to be freed
    for (const ox_new_shape *shape = self->shapes; shape < self->shapes + self->count; shape++) {
        const ox_type *old = ox_type_of(d->source, shape->input);
        for (int i = 0; i < old->rank && old->rank == shape->type->rank; i++) {
            ox_sym size = shape->type->dims[i];
            if (ox_sym_is_const(old->dims[i]) && !ox_sym_is_const(size) &&
                ox_vec_push(&d->g->error, &self->watched.numbers, old->dims[i]))
                (void)ox_vec_push(&d->g->error, &self->watched.symbols, size);
            if (ox_sym_is_expr(old->dims[i]) && !ox_sym_info(&d->source->syms, old->dims[i])->depth)
                bind_name(d, old->dims[i], size);
            else if (old->dims[i] != size)
                d->in.doubts_sizes = changes_number = true;
        }
    }
    d->freezes_defaults = changes_number && has_integer_default(d->source);
}

static const ox_type *input_type(ox_derivation *d, ox_id original, const ox_type *type) {
    const reshaper *self = d->context;
    for (size_t i = 0; i < self->count; i++)
        if (self->shapes[i].input == original)
            return self->shapes[i].type;
    return type;
}

static void refuse(ox_derivation *d, ox_sym size) {
    ox_fail(&d->g->error, OX_E_SHAPE, "it has the old size built in, and would be wrong for %s",
            ((reshaper *)d->context)->is_trial ? "another" : ox_sym_text(d->g, size));
}

// The sizes that the target fixes must all lie before or after the ones that vary: [n, 6] may become [-1, 3],
// but not [2, -1]. And [4 * n, 6] may become [-1, 24].
static void check_reshape(ox_derivation *d, const ox_node_spec *spec, const ox_type *result) {
    ox_graph *g = d->g;
    const ox_type *type = ox_type_of(g, spec->inputs[0]);
    const ox_type *sides[] = {type, result};
    ox_sym before[2] = {1, 1};
    ox_sym after[2] = {1, 1};
    ox_sym varying[2] = {0};
    for (int side = 0; side < 2; side++) {
        for (int i = 0; i < sides[side]->rank; i++) {
            ox_sym size = sides[side]->dims[i];
            if (is_watched(d, size)) {
                varying[side] = size;
                after[side] = 1;
            } else {
                ox_sym *product = varying[side] ? &after[side] : &before[side];
                *product = ox_sym_mul(&g->syms, *product, size);
            }
        }
    }
    const ox_content *target = ox_value_at(g, spec->inputs[1])->content;
    bool is_fixed = target != NULL;
    for (uint32_t i = 0; target && i < target->count; i++)
        is_fixed &= target->items[i].sym != OX_UNKNOWN && !is_watched(d, target->items[i].sym);
    if (!varying[0] || !is_fixed)
        return;
    bool fits = varying[1]
                    ? ox_sym_mod(&g->syms, before[0], before[1]) == 0 &&
                          ox_sym_mod(&g->syms, ox_sym_mul(&g->syms, varying[0], after[0]), after[1]) == 0
                    : ((reshaper *)d->context)->is_trial;
    if (!fits)
        refuse(d, varying[0]);
}

static void check_agreement(ox_derivation *d, ox_sym a, ox_sym b, bool broadcasts) {
    for (int i = 0; i < 2; i++)
        if (is_watched(d, i ? b : a) && ox_sym_is_const(i ? a : b) && !(broadcasts && (i ? a : b) == 1))
            refuse(d, i ? b : a);
}

static ox_sym last_dim(const ox_type *type, int from_end) {
    return from_end < type->rank ? type->dims[type->rank - 1 - from_end] : OX_UNKNOWN;
}

// Inference lets a symbol agree with a number, though the model would then run for that number alone.
static void check_sizes(ox_derivation *d, const ox_node_spec *spec, const ox_type *result) {
    ox_op op = spec->schema->op;
    const ox_type *a = ox_type_of(d->g, spec->inputs[0]);
    const ox_type *b = ox_type_of(d->g, spec->input_count > 1 ? spec->inputs[1] : 0);
    if (op == OX_OP_MatMul)
        check_agreement(d, last_dim(a, 0), last_dim(b, b->rank > 1), false);
    if (op == OX_OP_Gemm)
        check_agreement(d, last_dim(a, (int)ox_attrs_int(spec->attrs, "transA", 0)),
                        last_dim(b, !ox_attrs_int(spec->attrs, "transB", 0)), false);
    int64_t joined = ox_attrs_int(spec->attrs, "axis", 0);
    uint32_t count = ox_op_broadcasts(op) || op == OX_OP_Concat ? spec->input_count : 0;
    for (uint32_t i = 0; i < (op == OX_OP_Expand ? 1 : count); i++)
        for (int axis = 0; axis < result->rank; axis++)
            if (op != OX_OP_Concat || (result->rank - 1 - axis != joined && -1 - axis != joined))
                check_agreement(d, last_dim(ox_type_of(d->g, spec->inputs[i]), axis), last_dim(result, axis),
                                op != OX_OP_Concat);
}

static ox_results record(ox_derivation *d, const ox_node_spec *spec) {
    const reshaper *self = d->context;
    ox_results results = ox_derive_record(d, spec);
    if (!results.count || !self->watched.symbols.count || !spec->input_count)
        return results;
    if (spec->schema->op == OX_OP_Reshape && spec->input_count == 2)
        check_reshape(d, spec, ox_type_of(d->g, results.ids[0]));
    else if (!self->is_trial)
        check_sizes(d, spec, ox_type_of(d->g, results.ids[0]));
    ox_refuse_stale_number(d->g, &self->watched, results.ids[0]);
    return d->g->error.status ? (ox_results){0} : results;
}

static void check_used_sizes(ox_derivation *d, ox_id original, ox_axis_set axes) {
    const ox_type *old = ox_type_of(d->source, original);
    const ox_type *type = ox_type_of(d->g, d->in.values[original]);
    for (int axis = 0; axis < old->rank && old->rank == type->rank; axis++)
        if (axes & ox_axis_bit(axis) && old->dims[axis] != type->dims[axis] && !d->g->error.status &&
            !((reshaper *)d->context)->is_trial)
            ox_fail(&d->g->error, OX_E_SHAPE,
                    "the size %s of '%s' (axis %d) cannot become %s, since it was read while the graph was "
                    "traced "
                    "or optimized, and may be built into its numbers; trace with the new size or a symbolic "
                    "one, and change shapes before you optimize",
                    ox_sym_text(d->source, old->dims[axis]),
                    ox_graph_string(d->g, ox_derive_name(d, original)).data, axis,
                    ox_sym_text(d->g, type->dims[axis]));
}

bool ox_derive_shapes(ox_derivation *d, const ox_new_shape *shapes, size_t count, bool is_trial) {
    static const ox_derive_hooks hooks = {
        .prepare = bind_names, .input_type = input_type, .record = record, .used_sizes = check_used_sizes};
    reshaper self = {.shapes = shapes, .count = count, .is_trial = is_trial};
    d->hooks = &hooks;
    d->context = &self;
    d->changes_shapes = d->source->loaded != NULL;
    bool ok = ox_derive(d);
    d->context = NULL;
    ox_free(self.watched.symbols.items);
    ox_free(self.watched.numbers.items);
    return ok;
}
