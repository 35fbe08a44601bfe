// Published models may rely on what their runtime lets pass. These keep such a model running once it is
// called.
#include "inline/inliner.h"

enum { FIRST_WITH_OUTPUT_DTYPE = 21 };

// Plain arithmetic gives the same bits as a DequantizeLinear.
static ox_id dequantized_plainly(ox_graph *g, ox_id value) {
    const ox_node *node = ox_producer(g, value, OX_OP_DequantizeLinear);
    if (!node || node->input_count != 3)
        return value;
    ox_id x = ox_node_inputs(g, node)[0];
    ox_id scale = ox_node_inputs(g, node)[1];
    ox_id zero = ox_node_inputs(g, node)[2];
    bool is_affected = ox_type_of(g, x)->dtype == OX_INT8 && ox_value_at(g, x)->kind != OX_VALUE_DATA;
    if (!is_affected || ox_type_of(g, x)->rank < 1 || ox_type_of(g, value)->dtype != OX_FLOAT32 ||
        ox_type_of(g, scale)->dtype != OX_FLOAT32 || ox_type_size(g, ox_type_of(g, scale)) != 1)
        return value;
    ox_id real = ox_cast(g, x, OX_FLOAT32);
    ox_id steps = OX_EMIT(g, Sub, ox_arg(real), ox_arg(ox_cast(g, zero, OX_FLOAT32)));
    return OX_EMIT(g, Mul, ox_arg(steps), ox_arg(scale));
}

void ox_inline_legalize(ox_inliner *in, const ox_node *node, int version, ox_id *inputs) {
    ox_graph *g = in->g;
    uint32_t count = node->input_count;
    switch (count ? node->schema->op : OX_OP_COUNT) {
    case OX_OP_STFT: // a real signal without its last axis
        if (OX_TARGET(ranks_are_loose) && ox_type_of(g, inputs[0])->rank == 2)
            inputs[0] = OX_EMIT(g, Unsqueeze, ox_arg(inputs[0]), ox_named("axes", ox_arg_int(2)));
        break;
    case OX_OP_Range: // vectors of one element, which fail once they are constants
        for (uint32_t i = 0; i < count; i++)
            if (OX_TARGET(ranks_are_loose) && ox_type_of(g, inputs[i])->rank == 1)
                inputs[i] = OX_EMIT(g, Squeeze, ox_arg(inputs[i]), ox_named("axes", ox_arg_int(0)));
        break;
    case OX_OP_MaxPool:
    case OX_OP_Reshape:
    case OX_OP_Slice:
    case OX_OP_Squeeze:
    case OX_OP_Transpose:
    case OX_OP_Unsqueeze: // it is moved past these, unless their result is quantized again
        if (OX_TARGET(int8_dequantize_moved) && version < FIRST_WITH_OUTPUT_DTYPE &&
            g->opset >= FIRST_WITH_OUTPUT_DTYPE && !(in->value_marks[node->first_output] & OX_IS_QUANTIZED))
            inputs[0] = dequantized_plainly(g, inputs[0]);
        break;
    default: break;
    }
}
