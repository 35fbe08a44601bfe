#include "trace/fed_bools.h"

void ox_mark_fed(ox_graph *g, ox_id value) {
    const ox_type *type = ox_type_of(g, value);
    while (type->kind == OX_TYPE_SEQUENCE || type->kind == OX_TYPE_OPTIONAL)
        type = type->element;
    if (OX_TARGET(bool_bytes_misread) && type->kind == OX_TYPE_TENSOR && type->dtype == OX_BOOL &&
        !g->omits_guards)
        ox_value_at(g, value)->is_fed_bool = true;
}

ox_id ox_normal_bool(ox_graph *g, ox_id value) {
    if (!ox_value_at(g, value)->is_fed_bool || ox_type_of(g, value)->kind != OX_TYPE_TENSOR)
        return value;
    if (value == g->last_fed_bool && ox_value_is_reusable(g, g->last_normal_bool))
        return g->last_normal_bool;             // each layer reads the same mask
    ox_value_at(g, value)->is_fed_bool = false; // for this Cast alone
    ox_id number = ox_cast(g, value, OX_FLOAT32);
    ox_value_at(g, value)->is_fed_bool = true;
    g->last_normal_bool = OX_EMIT(g, Greater, ox_arg(number), ox_arg_real(0));
    g->last_fed_bool = g->last_normal_bool ? value : 0;
    return g->last_normal_bool;
}

const ox_id *ox_normal_inputs(ox_graph *g, const ox_node_spec *spec) {
    ox_op op = spec->schema->op;
    bool feeds_body = spec->schema->function || op == OX_OP_Loop || op == OX_OP_Scan;
    if (op == OX_OP_Shape || op == OX_OP_Size || !(spec->is_shared || feeds_body))
        return spec->inputs;
    ox_id *inputs = ox_arena_array(&g->scratch, ox_id, spec->input_count);
    for (uint32_t i = 0; inputs && i < spec->input_count; i++)
        inputs[i] = ox_normal_bool(g, spec->inputs[i]);
    return inputs;
}

void ox_mark_fed_outputs(ox_graph *g, const ox_node *node) {
    bool reads_fed = false;
    for (uint32_t i = 0; i < node->input_count && node->schema->op != OX_OP_If; i++)
        reads_fed |= ox_value_at(g, ox_node_inputs(g, node)[i])->is_fed_bool;
    for (uint32_t i = 0; reads_fed && i < node->output_count; i++)
        ox_mark_fed(g, node->first_output + i);
}
