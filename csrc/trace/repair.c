#include "trace/repair.h"

ox_results ox_only_result(ox_graph *g, ox_id value) {
    const ox_id *ids = value ? ox_arena_copy(&g->scratch, &value, sizeof value) : NULL;
    return (ox_results){ids, ids != NULL};
}

ox_results ox_append_with(ox_graph *g, const ox_node_spec *spec, uint32_t input, ox_id value) {
    ox_id *inputs = ox_arena_copy(&g->scratch, spec->inputs, spec->input_count * sizeof(ox_id));
    if (!inputs)
        return (ox_results){0};
    inputs[input] = value;
    ox_node_spec repaired = *spec;
    repaired.inputs = inputs;
    return ox_append(g, &repaired);
}

const ox_fact *ox_spec_facts(ox_graph *g, const ox_node_spec *spec) {
    ox_inference call = {.g = g,
                         .schema = spec->schema,
                         .attrs = spec->attrs,
                         .inputs = spec->inputs,
                         .input_count = spec->input_count,
                         .output_count = spec->output_count,
                         .outputs = ox_arena_array(&g->scratch, ox_fact, spec->output_count)};
    return !g->error.status && ox_infer(&call) && !g->error.status ? call.outputs : NULL;
}

ox_repair *const ox_repairs[OX_OP_COUNT + 1] = {
    [OX_OP_Attention] = ox_repair_attention,
    [OX_OP_AveragePool] = ox_repair_auto_pad,
    [OX_OP_Bernoulli] = ox_repair_bernoulli,
    [OX_OP_Clip] = ox_repair_clip,
    [OX_OP_Conv] = ox_repair_auto_pad,
    [OX_OP_ConvInteger] = ox_repair_auto_pad,
    [OX_OP_DequantizeLinear] = ox_repair_dequantize,
    [OX_OP_Gather] = ox_repair_gather,
    [OX_OP_Gemm] = ox_repair_blocked_product,
    [OX_OP_If] = ox_repair_if,
    [OX_OP_LpPool] = ox_repair_auto_pad,
    [OX_OP_MatMul] = ox_repair_matmul,
    [OX_OP_MaxPool] = ox_repair_auto_pad,
    [OX_OP_MeanVarianceNormalization] = ox_repair_mean_variance_norm,
    [OX_OP_MsMatMulNBits] = ox_repair_matmul_n_bits,
    [OX_OP_Mul] = ox_repair_mul,
    [OX_OP_OneHot] = ox_repair_one_hot,
    [OX_OP_Pad] = ox_repair_pad,
    [OX_OP_QLinearConv] = ox_repair_auto_pad,
    [OX_OP_ReduceLogSumExp] = ox_repair_log_of_exp,
    [OX_OP_Resize] = ox_repair_resize,
    [OX_OP_STFT] = ox_repair_stft,
    [OX_OP_ScatterElements] = ox_repair_scatter,
    [OX_OP_ScatterND] = ox_repair_scatter,
    [OX_OP_Softplus] = ox_repair_log_of_exp,
    [OX_OP_Split] = ox_repair_split,
    [OX_OP_StringNormalizer] = ox_repair_string_normalizer,
    [OX_OP_TopK] = ox_repair_top_k,
};
