// The ops of com.microsoft that carry a state along a sequence. Its two main attention ops are in
// attention.c.
#include "infer/rule.h"

// Projects its input itself, and has keys and values in one cache: [2, batch, heads, length, width].
OX_RULE(ox_rule_ms_attention, MsAttention, MsQAttention) {
    const ox_sym *x = ox_in_dims(r, 0, 3);
    ox_sym heads = ox_int_from(r, "num_heads", 1, 1);
    ox_list sizes = ox_list_of(r, "qkv_hidden_sizes", OX_NO_INPUT);
    ox_sym columns = ox_in_dims(r, 1, 2)[1];
    ox_sym hidden = sizes.count > 0 ? ox_list_item(sizes, 2) : ox_divide(r, columns, 3, "the weight's width");
    uint32_t past = r->op == OX_OP_MsAttention ? 4 : 8;
    ox_sym length = ox_has(r, past) ? ox_in_dims(r, past, 5)[3] : 0;
    if (!ox_has(r, past) || !ox_int(r, "past_present_share_buffer", 0))
        length = ox_plus(r, length, x[1]);
    ox_give(r, 0, OX_DIMS(x[0], x[1], hidden));
    ox_give(r, 1, OX_DIMS(2, x[0], heads, length, ox_divide(r, hidden, heads, "the hidden size")));
}

// The caches of these two are buffers of a fixed length. Without a key, the query holds all three parts.
OX_RULE(ox_rule_ms_buffered_attention, MsDecoderMaskedMultiHeadAttention, MsSparseAttention) {
    const ox_sym *query = ox_in_dims(r, 0, 3);
    ox_sym heads = ox_int_from(r, "num_heads", 1, 1);
    ox_sym all_heads = ox_plus(r, heads, ox_times(r, ox_int_from(r, "kv_num_heads", heads, 1), 2));
    ox_sym width = ox_divide(r, query[2], ox_has(r, 1) ? heads : all_heads, "the hidden size");
    uint32_t past = r->op == OX_OP_MsSparseAttention ? 3 : 5;
    ox_give(r, 0, OX_DIMS(query[0], query[1], ox_times(r, heads, width)));
    for (uint32_t i = 0; i < 2; i++)
        ox_give(r, 1 + i, 4, ox_in_dims(r, past + i, 4));
    if (r->output_count > 3)
        ox_set_dtype(r, 3, ox_out_dtype(r, 0));
    ox_give(r, 3, OX_DIMS(query[0], heads, query[1], OX_UNKNOWN));
}

// With 'state_window', the states of that many last steps are stacked.
static void give_state(ox_rule *r, uint32_t past, ox_shape *state) {
    ox_sym window = ox_int_from(r, "state_window", 0, 0);
    if (window && state->rank != OX_NO_RANK)
        ox_shape_insert(r, state, 0, window);
    if (ox_in(r, past)->rank != OX_NO_RANK)
        ox_shape_of(state, ox_in(r, past));
    ox_give_shape(r, 1, state);
}

OX_RULE(ox_rule_ms_linear_attention, MsLinearAttention) {
    const ox_sym *query = ox_in_dims(r, 0, 3);
    ox_sym query_heads = ox_int_from(r, "q_num_heads", 1, 1);
    ox_sym heads = ox_int_from(r, "kv_num_heads", 1, 1);
    ox_sym width = ox_divide(r, ox_in_dims(r, 2, 3)[2], heads, "the value's last size");
    ox_shape state = {4, {query[0], heads, ox_divide(r, query[2], query_heads, "the hidden size"), width}};
    if (!ox_has(r, 3))
        ox_set_dtype(r, 1, ox_out_dtype(r, 0));
    ox_give(r, 0, OX_DIMS(query[0], query[1], ox_times(r, ox_most(r, query_heads, heads), width)));
    give_state(r, 3, &state);
}

OX_RULE(ox_rule_ms_causal_conv_with_state, MsCausalConvWithState) {
    if (!ox_in_rank(r, 0, 3, OX_MAX_RANK))
        return;
    ox_shape shape;
    ox_shape_of(&shape, ox_in(r, 0));
    ox_sym selected = ox_int_from(r, "input_channels", 0, 0);
    if (selected)
        shape.dims[shape.rank - 1] = selected;
    ox_give_shape(r, 0, &shape);
    ox_give(r, 2, OX_DIMS(shape.dims[0], ox_int_from(r, "state_update_capacity", 0, 0), OX_UNKNOWN));
    bool is_last = ox_int(r, "channels_last", 0);
    shape.dims[is_last ? 1 : shape.rank - 1] =
        ox_times(r, ox_minus(r, ox_dim(ox_in(r, 1), -1), 1), ox_int_from(r, "dilation", 1, 1));
    // These lay the state out in ways that only GPUs know.
    if (ox_int(r, "state_length", 0) || ox_int(r, "state_channels_last", -1) != -1)
        shape.rank = OX_NO_RANK;
    give_state(r, 3, &shape);
}

OX_RULE(ox_rule_ms_varlen_causal_conv_with_state, MsVarlenCausalConvWithState) {
    const ox_sym *state = ox_in_dims(r, 4, 3);
    ox_give(r, 0, 2, ox_in_dims(r, 0, 2));
    ox_give(r, 1, 3, state);
    ox_give(r, 2, OX_DIMS(state[0], ox_int_from(r, "state_update_capacity", 0, 0), state[1]));
}

// The tokens lie along one axis, or along two for batch and length. Without a value, the query is packed.
OX_RULE(ox_rule_ms_gated_delta_net, MsGatedDeltaNet) {
    bool is_packed = !ox_has(r, 2);
    if (!ox_in_rank(r, 0, 3 - is_packed, 4 - is_packed))
        return;
    const ox_type *query = ox_in(r, 0);
    int axes = query->rank - 2 + is_packed;
    ox_sym state[4];
    memcpy(state, ox_in_dims(r, 6, 4), sizeof state);
    if (!is_packed) {
        const ox_sym *value = ox_in_dims(r, 2, query->rank);
        ox_sym batch = ox_has(r, 3) ? ox_minus(r, ox_in_dims(r, 3, 1)[0], 1)
                       : axes == 2  ? query->dims[0]
                                    : OX_UNKNOWN;
        ox_sym implied[] = {batch, value[axes], value[axes + 1], query->dims[axes + 1]};
        for (int i = 0; i < 4; i++)
            state[i] = ox_agree(r, state[i], implied[i], "the sizes of the state and of the other inputs");
    }
    ox_shape result;
    ox_shape_from_list(r, &result, (ox_list){axes, query->dims});
    ox_shape_append(r, &result, 2, &state[1]);
    ox_give_shape(r, 0, &result);
    ox_give(r, 1, 4, state);
    ox_give(r, 2, OX_DIMS(state[0], ox_int(r, "state_update_capacity", 0) ? OX_UNKNOWN : 0));
}

// Their weights are laid out otherwise than LSTM's.
OX_RULE(ox_rule_ms_lstm, MsAttnLSTM, MsDynamicQuantizeLSTM) {
    const ox_sym *x = ox_in_dims(r, 0, 3);
    ox_sym state[] = {ox_attr_is(r, "direction", "bidirectional") ? 2 : 1, x[1],
                      ox_symbol_if_unknown(r, ox_int_from(r, "hidden_size", OX_UNKNOWN, 1))};
    ox_give(r, 0, OX_DIMS(x[0], state[0], state[1], state[2]));
    ox_give(r, 1, 3, state);
    ox_give(r, 2, 3, state);
}
