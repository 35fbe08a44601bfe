// Valid nodes that onnx's checker refuses or misjudges.
#include "trace/repair.h"

static const ox_results untouched;

static bool is_unranked(const ox_type *type) {
    return type->kind == OX_TYPE_TENSOR && type->rank == OX_NO_RANK;
}

static bool is_stored(const ox_graph *g, ox_id value) {
    return ox_value_at(g, value)->kind == OX_VALUE_DATA || ox_producer(g, value, OX_OP_Constant);
}

// A size of 0 keeps the input's.
static ox_results with_shape(ox_graph *g, const ox_node_spec *spec, uint32_t input, const ox_sym *dims,
                             size_t rank) {
    return ox_append_with(g, spec, input,
                          OX_EMIT(g, Reshape, ox_arg(spec->inputs[input]), ox_arg_syms(dims, rank)));
}

// onnx does not look at the elements of what a node computes.
static ox_results with_computed(ox_graph *g, const ox_node_spec *spec, uint32_t input) {
    if (!is_stored(g, ox_spec_input(spec, input)))
        return untouched;
    return ox_append_with(g, spec, input, OX_EMIT(g, Identity, ox_arg(spec->inputs[input])));
}

ox_results ox_repair_attention(ox_graph *g, const ox_node_spec *spec) {
    OX_BECAUSE(attention_needs_query_rank);
    int rank = ox_spec_value(g, spec, 1)->type->rank;
    if (!is_unranked(ox_spec_value(g, spec, 0)->type) || (rank != 3 && rank != 4))
        return untouched;
    return with_shape(g, spec, 0, (ox_sym[]){0, 0, 0, 0}, (size_t)rank);
}

static const ox_type *branch_result(const ox_graph *g, const ox_attr *branch, uint32_t output) {
    const ox_id_vec *outputs = &ox_body_at(g, branch->id)->outputs;
    return ox_type_of(g, output < outputs->count ? outputs->items[output] : 0);
}

static bool has_same_static_shape(const ox_type *a, const ox_type *b) {
    for (int i = 0; i < a->rank && a->rank == b->rank; i++)
        if (a->dims[i] != b->dims[i] && (ox_sym_is_const(a->dims[i]) || ox_sym_is_const(b->dims[i])))
            return false;
    return a->rank == b->rank;
}

ox_results ox_repair_if(ox_graph *g, const ox_node_spec *spec) {
    OX_BECAUSE(if_takes_shape_of_one_branch);
    // Before opset 11 that is any shape, and then only a scalar from 'then_branch' if the other has no rank.
    if (spec->schema->since >= 13 || spec->input_count != 1)
        return untouched;
    const ox_attr *then = ox_attrs_find(spec->attrs, "then_branch");
    const ox_attr *otherwise = ox_attrs_find(spec->attrs, "else_branch");
    bool must_swap = false;
    bool must_stay = false;
    for (uint32_t i = 0; i < spec->output_count; i++) {
        const ox_type *a = branch_result(g, then, i);
        const ox_type *b = branch_result(g, otherwise, i);
        must_swap |= a->rank == 0 && is_unranked(b);
        must_stay |= b->rank == 0 && is_unranked(a);
        bool is_too_old = spec->schema->since < 11 && !has_same_static_shape(a, b);
        if (is_too_old || (must_swap && must_stay))
            ox_fail(&g->error, OX_E_TRACE, "branches that give %s and %s need opset %d or newer",
                    ox_type_text(g, a), ox_type_text(g, b), is_too_old ? 11 : 13);
    }
    if (!must_swap || g->error.status)
        return untouched;
    ox_operand negated = ox_arg(OX_EMIT(g, Not, ox_arg(spec->inputs[0])));
    return ox_call(g, spec->schema,
                   OX_OPERANDS(negated, ox_named("then_branch", ox_arg_body(otherwise->id)),
                               ox_named("else_branch", ox_arg_body(then->id))),
                   spec->output_count, false);
}

ox_results ox_repair_mean_variance_norm(ox_graph *g, const ox_node_spec *spec) {
    OX_BECAUSE(mean_variance_norm_is_float32);
    ox_dtype dtype = ox_spec_value(g, spec, 0)->type->dtype;
    if (spec->schema->since >= 29 || spec->input_count != 1 || spec->output_count != 1 ||
        dtype == OX_FLOAT32 || !dtype ||
        !ox_type_set_allows(&ox_type_sets[spec->schema->inputs->types], ox_spec_value(g, spec, 0)->type))
        return untouched;
    ox_id x = spec->inputs[0];
    if (dtype != OX_FLOAT64)
        return ox_only_result(
            g, ox_cast(g, ox_result(ox_append_with(g, spec, 0, ox_cast(g, x, OX_FLOAT32)), 0), dtype));
    static const ox_sym usual[] = {0, 2, 3};
    const ox_attr *given = ox_attrs_find(spec->attrs, "axes");
    for (uint32_t i = 0; given && i < given->count; i++)
        if (!ox_sym_is_const(given->integers[i]))
            return untouched;
    ox_operand axes =
        ox_named("axes", given ? ox_arg_syms(given->integers, given->count) : ox_arg_syms(usual, 3));
    ox_operand centred = ox_arg(OX_EMIT(g, Sub, ox_arg(x), ox_arg(OX_EMIT(g, ReduceMean, ox_arg(x), axes))));
    ox_id variance = OX_EMIT(g, ReduceMean, ox_arg(OX_EMIT(g, Mul, centred, centred)), axes);
    ox_id spread = OX_EMIT(g, Add, ox_arg(OX_EMIT(g, Sqrt, ox_arg(variance))), ox_arg_real(1e-9));
    return ox_only_result(g, OX_EMIT(g, Div, centred, ox_arg(spread)));
}

ox_results ox_repair_one_hot(ox_graph *g, const ox_node_spec *spec) {
    OX_BECAUSE(one_hot_refuses_scalar);
    int64_t axis = ox_attrs_int(spec->attrs, "axis", -1);
    if (ox_spec_value(g, spec, 0)->type->rank != 0 || (axis != 0 && axis != -1))
        return untouched;
    ox_id row = ox_result(with_shape(g, spec, 0, (ox_sym[]){1}, 1), 0);
    return ox_only_result(g, OX_EMIT(g, Squeeze, ox_arg(row), ox_named("axes", ox_arg_int(axis + 1))));
}

ox_results ox_repair_pad(ox_graph *g, const ox_node_spec *spec) {
    OX_BECAUSE(pad_misreads_axes);
    const ox_value *axes = ox_spec_value(g, spec, 3);
    if (is_unranked(axes->type))
        return with_shape(g, spec, 3, (ox_sym[]){-1}, 1);
    if (axes->type->dtype != OX_INT32 || !axes->content)
        return ox_repair_pad_axes(g, spec);
    return ox_append_with(g, spec, 3, ox_cast(g, spec->inputs[3], OX_INT64));
}

ox_results ox_repair_resize(ox_graph *g, const ox_node_spec *spec) {
    OX_BECAUSE(resize_misreads_lengths);
    const ox_type *sizes = ox_spec_value(g, spec, 3)->type;
    const ox_value *scales = ox_spec_value(g, spec, 2);
    if (sizes->kind != OX_TYPE_TENSOR || (spec->inputs[2] && ox_type_size(g, scales->type) != 0))
        return untouched;
    if (spec->inputs[2] && !is_stored(g, spec->inputs[2]) && scales->type->rank == 1 &&
        scales->type->dtype == OX_FLOAT32)
        return ox_append_with(g, spec, 2, ox_graph_constant(g, scales->type, NULL, 0));
    const ox_attr *axes = ox_attrs_find(spec->attrs, "axes");
    ox_sym count = axes && axes->count ? (ox_sym)axes->count : ox_spec_value(g, spec, 0)->type->rank;
    bool has_unknown_length = is_unranked(sizes) || (sizes->rank == 1 && !ox_sym_is_const(sizes->dims[0]));
    return has_unknown_length && count > 0 ? with_shape(g, spec, 3, &count, 1) : untouched;
}

ox_results ox_repair_split(ox_graph *g, const ox_node_spec *spec) {
    OX_BECAUSE(split_truncates_size);
    const ox_type *x = ox_spec_value(g, spec, 0)->type;
    int64_t axis = ox_attrs_int(spec->attrs, "axis", 0);
    if (axis < -x->rank || axis >= x->rank || x->dims[axis < 0 ? axis + x->rank : axis] <= INT32_MAX)
        return untouched;
    if (ox_attrs_find(spec->attrs, "split"))
        ox_fail(&g->error, OX_E_TRACE, "an axis of 2^31 or more needs opset 13 or newer");
    return with_computed(g, spec, 1);
}

ox_results ox_repair_stft(ox_graph *g, const ox_node_spec *spec) {
    OX_BECAUSE(stft_needs_window_rank);
    return is_unranked(ox_spec_value(g, spec, 2)->type) ? with_shape(g, spec, 2, (ox_sym[]){0}, 1)
                                                        : untouched;
}

ox_results ox_repair_string_normalizer(ox_graph *g, const ox_node_spec *spec) {
    OX_BECAUSE(string_normalizer_needs_fixed_batch);
    const ox_type *x = ox_spec_value(g, spec, 0)->type;
    if (x->rank != 2 || ox_sym_is_const(x->dims[0]))
        return untouched;
    return with_shape(g, spec, 0, (ox_sym[]){1, 0}, 2);
}

ox_results ox_repair_top_k(ox_graph *g, const ox_node_spec *spec) {
    OX_BECAUSE(top_k_refuses_zero);
    const ox_value *k = ox_spec_value(g, spec, 1);
    bool is_zero = k->type->dtype == OX_INT64 && k->type->rank == 1 && k->content && k->content->count == 1 &&
                   k->content->items[0].sym == 0;
    return is_zero ? with_computed(g, spec, 1) : untouched;
}

// The value in the static sizes that it really has. Any other size is copied.
static ox_id with_true_sizes(ox_graph *g, const ox_node_spec *user, ox_id value) {
    const ox_type *type = ox_type_of(g, value);
    ox_sym sizes[OX_MAX_RANK];
    ox_sym count = 1;
    bool has_static_size = false;
    for (int i = 0; i < type->rank; i++) {
        sizes[i] = type->dims[i] > 0 ? type->dims[i] : 0;
        count = ox_sym_mul(&g->syms, count, sizes[i] ? sizes[i] : 1);
        has_static_size |= sizes[i] != 0;
    }
    if (!has_static_size || count == OX_UNKNOWN)
        return value;
    ox_operand list = ox_arg_syms(sizes, (size_t)type->rank);
    ox_id shape = ox_operand_value(g, &list, OX_INT64);
    bool is_that_reshape =
        user->schema->op == OX_OP_Reshape && user->input_count == 2 && user->inputs[1] == shape;
    return is_that_reshape ? value : OX_EMIT(g, Reshape, ox_arg(value), ox_arg(shape));
}

const ox_id *ox_reshape_misinferred(ox_graph *g, const ox_node_spec *spec) {
    OX_BECAUSE(sizes_misinferred);
    ox_id *inputs = ox_arena_array(&g->scratch, ox_id, spec->input_count);
    for (uint32_t i = 0; inputs && i < spec->input_count; i++) {
        const ox_value *value = ox_spec_value(g, spec, i);
        bool is_misinferred =
            value->kind == OX_VALUE_NODE && ox_node_at(g, value->origin)->flags & OX_NODE_MISINFERRED;
        inputs[i] = is_misinferred ? with_true_sizes(g, spec, spec->inputs[i]) : spec->inputs[i];
    }
    return inputs;
}
