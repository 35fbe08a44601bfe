// Records a callee's subgraph anew, with inputs of the types that its node will give it.
#include "infer/infer.h"
#include "inline/inliner.h"

enum { LOOP_OWN_INPUTS = 2 };

static const ox_type *given_type(const ox_graph *g, const ox_node_spec *spec, uint32_t position) {
    return ox_type_of(g, position < spec->input_count ? spec->inputs[position] : 0);
}

static const ox_type *without_axis(ox_graph *g, const ox_type *type, int64_t axis) {
    if (type->kind != OX_TYPE_TENSOR || axis < -type->rank || axis >= type->rank)
        return ox_type_tensor(g, type->element ? OX_UNDEFINED : type->dtype, OX_NO_RANK, NULL);
    ox_sym dims[OX_MAX_RANK];
    for (int i = 0, kept = 0; i < type->rank; i++)
        if (i != axis && i != axis + type->rank)
            dims[kept++] = type->dims[i];
    return ox_type_tensor(g, type->dtype, type->rank - 1, dims);
}

// In opset 8 the first input is 'sequence_lens', and all the others lead with a batch axis.
static const ox_type *scan_input(ox_graph *g, const ox_node_spec *spec, uint32_t position) {
    bool is_batched = spec->schema->since < 9;
    const ox_type *type = given_type(g, spec, position + is_batched);
    if (is_batched)
        type = without_axis(g, type, 0);
    int64_t from_last = (int64_t)spec->input_count - is_batched - position;
    int64_t scanned = ox_attrs_int(spec->attrs, "num_scan_inputs", 0);
    if (from_last > scanned || from_last < 1)
        return type;
    const ox_attr *axes = ox_attrs_find(spec->attrs, "scan_input_axes");
    return without_axis(g, type,
                        axes && scanned - from_last < axes->count ? axes->integers[scanned - from_last] : 0);
}

// `type` itself if nothing covers both, which the node's own rule reports.
static const ox_type *covering(ox_graph *g, const ox_type *type, const ox_type *other) {
    if (g->error.status)
        return type;
    if (type->kind == OX_TYPE_OPTIONAL && other->kind != OX_TYPE_OPTIONAL)
        other = ox_type_container(g, OX_TYPE_OPTIONAL, OX_UNDEFINED, other);
    const ox_type *either = ox_type_either(g, type, other);
    if (!g->error.status)
        return either;
    ox_forget_disagreement(g);
    return type;
}

static const ox_type *loop_input(ox_inliner *in, const ox_node_spec *spec, ox_id input, uint32_t position) {
    ox_graph *g = in->g;
    if (position < LOOP_OWN_INPUTS) // runtimes give these two the rank that the body declares
        return ox_type_tensor(g, position ? OX_BOOL : OX_INT64, ox_type_of(in->callee, input)->rank == 1,
                              &(ox_sym){1});
    const ox_type *initial = given_type(g, spec, position);
    return in->widened[input] ? covering(g, initial, in->widened[input]) : initial;
}

static const ox_type *input_type(ox_inliner *in, const ox_node_spec *spec, ox_id input, uint32_t position) {
    const ox_type *type = given_type(in->g, spec, position);
    switch (spec->schema->op) {
    case OX_OP_Loop: type = loop_input(in, spec, input, position); break;
    case OX_OP_Scan: type = scan_input(in->g, spec, position); break;
    case OX_OP_SequenceMap: type = type->kind == OX_TYPE_SEQUENCE ? type->element : type; break;
    default: return ox_inline_type(in, ox_type_of(in->callee, input), OX_WITH_ALL);
    }
    return type->element || type->dtype ? type
                                        : ox_inline_type(in, ox_type_of(in->callee, input), OX_WITH_DTYPE);
}

// A Loop's body is first recorded for carried values that keep their shapes. True if one of them did not.
static bool widen(ox_inliner *in, const ox_id_vec *inputs, const ox_node_spec *spec, ox_results outputs) {
    bool has_widened = false;
    for (uint32_t i = LOOP_OWN_INPUTS; i < inputs->count && i <= outputs.count; i++) {
        const ox_type *entering = input_type(in, spec, inputs->items[i], i);
        const ox_type *wider = covering(in->g, entering, ox_type_of(in->g, outputs.ids[i - 1]));
        if (wider == entering)
            continue;
        in->widened[inputs->items[i]] = wider;
        has_widened |= input_type(in, spec, inputs->items[i], i) != entering;
    }
    return has_widened;
}

ox_id ox_inline_body(ox_inliner *in, const ox_frame *frame, ox_id body, const ox_node_spec *spec) {
    ox_graph *g = in->g;
    const ox_id_vec *inputs = &ox_body_at(in->callee, body)->inputs;
    while (ox_body_open(g)) {
        for (uint32_t i = 0; i < inputs->count && !g->error.status; i++)
            in->values[inputs->items[i]] = ox_body_add_input(g, input_type(in, spec, inputs->items[i], i));
        ox_results outputs = ox_inline_nodes(in, frame, body);
        if (spec->schema->op != OX_OP_Loop || !widen(in, inputs, spec, outputs))
            return ox_body_close(g, outputs.ids, outputs.count);
        ox_body_abandon(g);
    }
    return 0;
}
