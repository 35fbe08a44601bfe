#include "rewrite/certain_sizes.h"

#include "infer/infer.h"
#include "rewrite/rule.h"
#include "target/facts.h"

// ---- Sizes that inputs share

static bool is_shared(const ox_graph *g, ox_id input, int axis) {
    ox_sym size = ox_type_of(g, input)->dims[axis];
    const ox_expr_info *info = ox_sym_is_expr(size) ? ox_sym_info(&g->syms, size) : NULL;
    return info && !g->omits_guards && (info->depth || info->source != input || info->axis != axis);
}

// A bit for each axis.
static void forget(ox_graph *g, ox_id value, uint64_t axes) {
    const ox_type *type = ox_type_of(g, value);
    ox_sym dims[OX_MAX_RANK];
    if (!axes)
        return;
    for (int axis = 0; axis < type->rank; axis++)
        dims[axis] = axes >> axis & 1 ? OX_UNKNOWN : type->dims[axis];
    ox_value_at(g, value)->type = ox_type_with_symbols(g, ox_type_tensor(g, type->dtype, type->rank, dims));
    ox_graph_offer_dims(g, value);
}

void ox_set_declared_sizes_aside(ox_derivation *d, ox_arena *arena, ox_declared_sizes *declared) {
    ox_graph *g = d->g;
    ox_id_vec inputs = ox_body_at(g, OX_ROOT)->inputs;
    uint32_t count = d->source->syms.exprs.keys.count + 1;
    *declared = (ox_declared_sizes){ox_arena_array(arena, const ox_type *, inputs.count),
                                    ox_arena_copy(arena, d->in.sizes, count * sizeof *d->in.sizes), count,
                                    g->syms.exprs.keys.count};
    for (uint32_t i = 0; !g->error.status && i < inputs.count; i++) {
        const ox_type *type = declared->input_types[i] = ox_type_of(g, inputs.items[i]);
        uint64_t axes = 0;
        for (int axis = 0; type->kind == OX_TYPE_TENSOR && axis < type->rank; axis++)
            axes |= (uint64_t)is_shared(g, inputs.items[i], axis) << axis;
        forget(g, inputs.items[i], axes);
    }
    for (uint32_t i = 0; i < count; i++) // what the source knew by their names does not count either
        if (ox_sym_is_expr(d->in.sizes[i].size) && ox_sym_info(&g->syms, d->in.sizes[i].size)->source)
            d->in.sizes[i].size = OX_UNKNOWN;
}

void ox_show_declared_sizes(ox_derivation *d, const ox_declared_sizes *declared, ox_id original,
                            ox_id output) {
    ox_graph *g = d->g;
    memcpy(d->in.sizes, declared->bound_sizes, declared->bound_count * sizeof *d->in.sizes);
    if (d->source->loaded || ox_value_at(g, output)->kind != OX_VALUE_NODE) // the driver shows a file's
        return;
    const ox_type *type = ox_inline_type(&d->in, ox_type_of(d->source, original), OX_WITH_ALL);
    type = ox_type_both(g, type, ox_type_of(g, output));
    if (g->error.status) {
        ox_forget_disagreement(g);
    } else if (type != ox_type_of(g, output)) {
        ox_value_at(g, output)->type = type;
        ox_value_at(g, output)->is_declared = true;
    }
}

// Each size that was read came from an input that has it, so the inputs need not agree.
void ox_restore_declared_sizes(ox_graph *g, const ox_declared_sizes *declared) {
    const ox_id_vec *inputs = &ox_body_at(g, OX_ROOT)->inputs;
    for (uint32_t i = 0; i < inputs->count; i++)
        ox_value_at(g, inputs->items[i])->type = declared->input_types[i];
    for (ox_id id = 1; id <= declared->symbol_count; id++)
        ox_sym_info(&g->syms, OX_UNKNOWN | id)->relied &= (uint8_t)~OX_RELIES_ON_VALUE;
}

// ---- Sizes that are usually true

// Whether `size` is 0 wherever `entry` is: as its multiple, or as a size that it was broadcast to.
static bool vanishes_with(ox_graph *g, ox_sym size, ox_sym entry) {
    if (size == entry || ox_sym_mod(&g->syms, size, entry) == 0 ||
        ox_sym_at_most(&g->syms, ox_sym_min(&g->syms, size, 1), entry) == OX_YES)
        return true;
    const ox_expr_info *info = ox_sym_is_expr(size) ? ox_sym_info(&g->syms, size) : NULL;
    return info && info->is_fresh && info->min == 0 && ox_broadcast_dim(g, size, entry) == size;
}

// The axes at which a computed 0 could copy another size, and the Reshape still succeed; then also its -1.
static uint64_t copied_axes(ox_graph *g, const ox_node *reshape) {
    const ox_type *data = ox_type_of(g, ox_input(g, reshape, 0));
    const ox_content *target = ox_value_at(g, ox_input(g, reshape, 1))->content;
    uint64_t copied = 0;
    uint64_t open = 0;
    int may_be_empty = 0;
    for (int i = 0; target && i < (int)target->count && i < OX_MAX_RANK; i++) {
        ox_sym entry = target->items[i].sym;
        bool has_size = data->rank == OX_NO_RANK || i < data->rank;
        open |= (uint64_t)(entry == -1) << i;
        may_be_empty += entry <= 0 || !ox_sym_is_const(entry);
        if (ox_sym_is_expr(entry) && has_size && (i >= data->rank || !vanishes_with(g, data->dims[i], entry)))
            copied |= (uint64_t)1 << i;
    }
    return copied && may_be_empty > 1 ? copied | open : 0;
}

// With `allowzero`, ONNX leaves a -1 beside a 0 undefined. It gets the usual size if each size that may be 0
// is in both shapes.
static uint64_t undefined_axis(ox_graph *g, const ox_node *reshape) {
    OX_BECAUSE(reshape_leaves_zeros_out);
    const ox_type *data = ox_type_of(g, ox_input(g, reshape, 0));
    const ox_content *target = ox_value_at(g, ox_input(g, reshape, 1))->content;
    uint64_t open = 0;
    uint64_t unmatched = 0;
    bool may_be_zero = false;
    bool is_usual = data->rank != OX_NO_RANK;
    for (int axis = 0; axis < data->rank; axis++)
        unmatched |= (uint64_t)(!ox_sym_is_const(data->dims[axis]) || !data->dims[axis]) << axis;
    for (int i = 0; target && i < (int)target->count && i < OX_MAX_RANK; i++) {
        ox_sym entry = target->items[i].sym;
        open |= (uint64_t)(entry == -1) << i;
        if (ox_sym_is_const(entry) && entry)
            continue;
        int axis = 0;
        while (axis < data->rank && !(unmatched >> axis & 1 && data->dims[axis] == entry))
            axis++;
        may_be_zero = true;
        is_usual &= axis < data->rank;
        unmatched &= axis < data->rank ? ~((uint64_t)1 << axis) : unmatched;
    }
    return may_be_zero && (unmatched || !is_usual) ? open : 0;
}

static bool is_doubtful(ox_graph *g, const ox_node *node, ox_id value, int axis) {
    ox_sym size = ox_type_of(g, value)->dims[axis];
    const ox_type *input = ox_type_of(g, ox_input(g, node, 0));
    if (ox_sym_is_const(size))
        return false;
    bool is_changed = axis >= input->rank || size != input->dims[axis];
    switch (node->schema->op) {
    case OX_OP_Resize:
    case OX_OP_Upsample: return is_changed && node->input_count < 4; // the product is taken in float32
    case OX_OP_AveragePool:
    case OX_OP_LpPool:
    case OX_OP_MaxPool: return OX_TARGET(pool_takes_short_input) && is_changed;
    case OX_OP_Loop:
        return axis && value - node->first_output + 2 >= node->input_count; // it may make no pass
    default: return false;
    }
}

// Inference follows sizes through int32 as if nothing could overflow there.
static void forget_narrow_arithmetic(ox_graph *g, ox_value *value) {
    for (uint32_t i = 0; value->content && i < value->content->count; i++) {
        ox_sym item = value->content->items[i].sym;
        if (ox_sym_is_expr(item) && ox_sym_info(&g->syms, item)->depth)
            value->content = NULL;
    }
}

void ox_forget_doubtful_sizes(ox_graph *g, ox_id value) {
    const ox_type *type = ox_type_of(g, value);
    if (ox_value_at(g, value)->kind != OX_VALUE_NODE || type->kind != OX_TYPE_TENSOR)
        return;
    ox_node node = ox_maker(g, value);
    uint64_t axes = node.schema->op != OX_OP_Reshape     ? 0
                    : ox_node_int(&node, "allowzero", 0) ? undefined_axis(g, &node)
                                                         : copied_axes(g, &node);
    for (int axis = 0; axis < type->rank; axis++)
        axes |= (uint64_t)is_doubtful(g, &node, value, axis) << axis;
    forget(g, value, axes);
    if (type->dtype == OX_INT32)
        forget_narrow_arithmetic(g, ox_value_at(g, value));
}
