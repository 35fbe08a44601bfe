// Valid nodes that a runtime's kernel refuses or gets wrong.
#include <float.h>
#include <math.h>

#include "trace/repair.h"

static const ox_results untouched;

ox_results ox_repair_bernoulli(ox_graph *g, const ox_node_spec *spec) {
    OX_BECAUSE(bernoulli_inverted);
    ox_dtype own = ox_spec_value(g, spec, 0)->type->dtype;
    if (!ox_dtype_is_float(own) || !ox_spec_facts(g, spec))
        return untouched;
    ox_id p = ox_cast(g, spec->inputs[0], own == OX_FLOAT64 ? own : OX_FLOAT32);
    ox_node_spec draw = {ox_trace_schema(g, OX_OP_RandomUniformLike),
                         ox_attrs_with(g, spec->attrs, "dtype", ox_arg(0)),
                         &p,
                         1,
                         1,
                         false};
    ox_id is_hit = OX_EMIT(g, Less, ox_arg(ox_result(ox_append(g, &draw), 0)), ox_arg(p));
    return ox_only_result(g, ox_cast(g, is_hit, (ox_dtype)ox_attrs_int(spec->attrs, "dtype", own)));
}

// A `min` above `max` makes every result `max`.
ox_results ox_repair_clip(ox_graph *g, const ox_node_spec *spec) {
    float max = ox_attrs_float(spec->attrs, "max", FLT_MAX);
    if (OX_TARGET(clip_needs_ordered_bounds) && ox_attrs_float(spec->attrs, "min", -FLT_MAX) > max) {
        ox_node_spec ordered = *spec;
        ordered.attrs = ox_attrs_with(g, spec->attrs, "min", ox_arg_real(max));
        return ox_append(g, &ordered);
    }
    return ox_repair_relu_clip(g, spec);
}

ox_results ox_repair_log_of_exp(ox_graph *g, const ox_node_spec *spec) {
    OX_BECAUSE(float16_exp_overflows);
    if (g->opset != 18 || ox_spec_value(g, spec, 0)->type->dtype != OX_FLOAT16)
        return untouched;
    ox_results wide = ox_append_with(g, spec, 0, ox_cast(g, spec->inputs[0], OX_FLOAT32));
    return ox_only_result(g, ox_cast(g, ox_result(wide, 0), OX_FLOAT16));
}

ox_results ox_in_float32(ox_graph *g, const ox_node_spec *spec) {
    ox_node_spec wide = *spec;
    ox_id *inputs = ox_arena_array(&g->scratch, ox_id, spec->input_count);
    for (uint32_t i = 0; inputs && i < spec->input_count; i++)
        inputs[i] = ox_spec_value(g, spec, i)->type->dtype == OX_FLOAT16
                        ? ox_cast(g, spec->inputs[i], OX_FLOAT32)
                        : spec->inputs[i];
    wide.inputs = inputs;
    return g->error.status ? untouched
                           : ox_only_result(g, ox_cast(g, ox_result(ox_append(g, &wide), 0), OX_FLOAT16));
}

ox_results ox_repair_scatter(ox_graph *g, const ox_node_spec *spec) {
    OX_BECAUSE(float16_scatter_lacks_arithmetic);
    if (ox_spec_value(g, spec, 0)->type->dtype != OX_FLOAT16)
        return untouched;
    const char *reduction = ox_attrs_string(spec->attrs, "reduction", "none");
    bool computes = strcmp(reduction, "add") == 0 || strcmp(reduction, "mul") == 0;
    return computes && ox_spec_facts(g, spec) ? ox_in_float32(g, spec) : untouched;
}

// Whether the runtime's optimizer is sure to make a constant of the value.
static bool is_folded(const ox_graph *g, ox_id id, int depth) {
    const ox_value *value = ox_value_at(g, id);
    if (value->kind != OX_VALUE_NODE || !depth)
        return value->kind == OX_VALUE_DATA;
    const ox_node *node = ox_node_at(g, value->origin);
    ox_op op = node->schema->op;
    bool is_so = op == OX_OP_Cast || op == OX_OP_Reshape || op == OX_OP_Transpose || op == OX_OP_Unsqueeze ||
                 (op == OX_OP_Mul && value->type->dtype == OX_FLOAT32);
    for (uint32_t i = 0; is_so && i < node->input_count; i++)
        is_so = is_folded(g, ox_node_inputs(g, node)[i], depth - 1);
    return is_so;
}

// Only the kernel that rounds its inputs packs the scales and the zero points, so the exact one is taken.
static bool needs_exact_kernel(const ox_graph *g, const ox_node_spec *spec) {
    enum { ROUNDING_LEVEL = 4, DEEPEST = 6 };
    return ox_attrs_int(spec->attrs, "accuracy_level", 0) == ROUNDING_LEVEL &&
           (!is_folded(g, ox_spec_input(spec, 2), DEEPEST) ||
            (ox_spec_input(spec, 3) && (ox_is_in_subgraph(g) || !is_folded(g, spec->inputs[3], 0))));
}

// Behind a node, the codes become a constant only when the scales do, by folding. In a body, scales of an
// outer graph count as computed. So do those of float16, which the runtime casts after it has folded.
ox_results ox_repair_matmul_n_bits(ox_graph *g, const ox_node_spec *spec) {
    OX_BECAUSE(prepacking_loses_computed_scales);
    if (needs_exact_kernel(g, spec)) {
        ox_node_spec exact = *spec;
        exact.attrs = ox_attrs_with(g, spec->attrs, "accuracy_level", ox_arg(0));
        return ox_append(g, &exact);
    }
    if (ox_spec_value(g, spec, 0)->type->dtype == OX_FLOAT16 && ox_spec_facts(g, spec))
        return ox_in_float32(g, spec);
    bool has_stored_scales = ox_spec_value(g, spec, 2)->kind == OX_VALUE_DATA;
    uint32_t input = has_stored_scales ? 2 : 1;
    const ox_type *type = ox_spec_value(g, spec, input)->type;
    bool is_at_risk = has_stored_scales ? ox_is_in_subgraph(g)
                                        : ox_spec_value(g, spec, 1)->kind == OX_VALUE_DATA &&
                                              ox_spec_value(g, spec, 2)->kind == OX_VALUE_NODE;
    if (!is_at_risk || !ox_spec_facts(g, spec))
        return untouched;
    ox_operand shape = ox_arg_syms(type->dims, (size_t)type->rank);
    return ox_append_with(g, spec, input, OX_EMIT(g, Reshape, ox_arg(spec->inputs[input]), shape));
}

static bool is_dilated(const ox_attr *dilations) {
    for (uint32_t i = 0; dilations && i < dilations->count; i++)
        if (dilations->integers[i] > 1)
            return true;
    return false;
}

// What pads the input without changing a result.
static ox_operand padding_value(ox_graph *g, const ox_node_spec *spec) {
    ox_dtype dtype = ox_spec_value(g, spec, 0)->type->dtype;
    switch (spec->schema->op) {
    case OX_OP_MaxPool:
        return ox_dtype_is_float(dtype) ? ox_arg_real(-INFINITY)
                                        : ox_arg_int(dtype == OX_INT8 ? INT8_MIN : 0);
    case OX_OP_ConvInteger:
    case OX_OP_QLinearConv: return ox_arg(ox_spec_input(spec, 2)); // the zero point
    default: return ox_arg(0);
    }
}

// For pads that the attribute cannot hold.
static ox_results with_pad_node(ox_graph *g, const ox_node_spec *spec, ox_operand pads) {
    if (spec->output_count > 1)
        ox_fail(&g->error, OX_E_TRACE,
                "this dilated window with 'auto_pad' cannot give its indices; pad the input");
    ox_operand x = ox_arg(spec->inputs[0]);
    ox_results results = ox_append_with(g, spec, 0, OX_EMIT(g, Pad, x, pads, padding_value(g, spec)));
    if (spec->schema->op != OX_OP_AveragePool || ox_attrs_int(spec->attrs, "count_include_pad", 0))
        return results;
    // The same average of ones is the share of each window that is no padding.
    ox_id one =
        ox_operand_value(g, &(ox_operand){.kind = OX_ARG_REAL, .real = 1}, ox_type_of(g, x.id)->dtype);
    ox_id ones = OX_EMIT(g, Expand, ox_arg(one), ox_arg(OX_EMIT(g, Shape, x)));
    ox_id share = ox_result(ox_append_with(g, spec, 0, OX_EMIT(g, Pad, ox_arg(ones), pads)), 0);
    return ox_only_result(g, OX_EMIT(g, Div, ox_arg(ox_result(results, 0)), ox_arg(share)));
}

// Spells out the pads of a dilated window.
ox_results ox_repair_auto_pad(ox_graph *g, const ox_node_spec *spec) {
    OX_BECAUSE(same_padding_ignores_dilations);
    const char *mode = ox_attrs_string(spec->attrs, "auto_pad", "");
    const ox_attr *dilations = mode[0] == 'S' ? ox_attrs_find(spec->attrs, "dilations") : NULL;
    const ox_fact *facts = is_dilated(dilations) ? ox_spec_facts(g, spec) : NULL;
    if (!facts)
        return untouched;
    ox_syms *syms = &g->syms;
    const ox_attr *kernel = ox_attrs_find(spec->attrs, "kernel_shape");
    const ox_attr *strides = ox_attrs_find(spec->attrs, "strides");
    const ox_type *x = ox_spec_value(g, spec, 0)->type;
    const ox_type *weight = ox_spec_value(g, spec, spec->schema->op == OX_OP_QLinearConv ? 3 : 1)->type;
    int rank = facts[0].type->rank;
    ox_sym pads[2 * OX_MAX_RANK] = {0}; // of all axes, as Pad takes them
    ox_sym spatial_pads[2 * OX_MAX_RANK];
    bool fits_attribute = true;
    bool is_known = rank > 2;
    for (int axis = 2; axis < rank; axis++) {
        int i = axis - 2;
        ox_sym width = kernel ? kernel->integers[i] : weight->rank == rank ? weight->dims[axis] : OX_UNKNOWN;
        ox_sym stride = strides ? strides->integers[i] : 1;
        // The last window starts this far before the last element.
        ox_sym size = x->rank == rank ? x->dims[axis] : OX_UNKNOWN;
        ox_use_sizes(g, spec->inputs[0], stride == 1 ? 0 : ox_axis_bit(axis));
        ox_sym lead = stride == 1 ? 0 : ox_sym_mod(syms, ox_sym_sub(syms, size, 1), stride);
        ox_sym span = ox_sym_mul(syms, ox_sym_sub(syms, width, 1), dilations->integers[i]);
        ox_sym total = ox_sym_max(syms, ox_sym_sub(syms, span, lead), 0);
        ox_sym less = ox_sym_floordiv(syms, total, 2);
        ox_sym more = ox_sym_sub(syms, total, less);
        bool is_upper = strcmp(mode, "SAME_UPPER") == 0;
        spatial_pads[i] = pads[axis] = is_upper ? less : more;
        spatial_pads[rank - 2 + i] = pads[rank + axis] = is_upper ? more : less;
        is_known &= more != OX_UNKNOWN;
        OX_BECAUSE(pool_pads_below_kernel); // only a pool has no weight
        fits_attribute &= ox_sym_is_const(total) && (spec->input_count > 1 || more < width);
    }
    if (!is_known) {
        ox_fail(&g->error, OX_E_TRACE,
                "'auto_pad' with 'dilations' needs the inputs' shapes; declare them with oxtrace.annotate");
        return untouched;
    }
    ox_node_spec spelt = *spec;
    spelt.attrs =
        ox_attrs_with(g, ox_attrs_with(g, spec->attrs, "auto_pad", ox_arg(0)), "ceil_mode", ox_arg(0));
    spelt.attrs =
        ox_attrs_with(g, spelt.attrs, "pads",
                      fits_attribute ? ox_arg_syms(spatial_pads, 2 * (size_t)(rank - 2)) : ox_arg(0));
    if (fits_attribute)
        return ox_append(g, &spelt);
    ox_results results = with_pad_node(g, &spelt, ox_arg_syms(pads, 2 * (size_t)rank));
    if (results.count && x->rank == rank) // the same sizes, in simpler terms
        ox_value_at(g, results.ids[0])->type = facts[0].type;
    return results;
}
