// The ops of com.microsoft that embed, hash and generate tokens.
#include "infer/rule.h"

OX_RULE(ox_rule_ms_embed_layer_norm, MsEmbedLayerNormalization, MsQEmbedLayerNormalization) {
    const ox_sym *ids = ox_in_dims(r, 0, 2);
    ox_sym result[] = {ids[0], ids[1], ox_symbol_if_unknown(r, ox_in_dims(r, 2, 2)[1])};
    ox_give(r, 0, 3, result);
    ox_give(r, 1, 1, result);
    ox_give(r, 2, 3, result);
}

OX_RULE(ox_rule_ms_word_conv_embedding, MsWordConvEmbedding) {
    ox_give(r, 0, OX_DIMS(ox_in_dims(r, 0, 2)[0], ox_in_dims(r, 1, 4)[0]));
}

OX_RULE(ox_rule_ms_tokenizer, MsTokenizer) {
    if (!ox_in_rank(r, 0, 1, 2))
        return;
    ox_shape shape;
    ox_shape_of(&shape, ox_in(r, 0));
    ox_shape_append(r, &shape, 1, NULL);
    ox_give_shape(r, 0, &shape);
}

OX_RULE(ox_rule_ms_ngram_hash_mapping, MsNGramHashMapping, MsVarlenNGramHashMapping) {
    bool is_packed = r->op == OX_OP_MsVarlenNGramHashMapping;
    ox_sym history = ox_int_from(r, "max_ngram_size", 2, 2) - 1;
    ox_shape hashes;
    ox_shape_from_list(r, &hashes, (ox_list){2 - is_packed, ox_in_dims(r, 0, 2 - is_packed)});
    ox_sym batch = is_packed ? ox_minus(r, ox_in_dims(r, 3, 1)[0], 1) : hashes.dims[0];
    ox_shape_append(r, &hashes, 1, &(ox_sym){ox_times(r, history, ox_int_from(r, "n_head_per_ngram", 1, 1))});
    ox_give_shape(r, 0, &hashes);
    ox_give(r, 1, OX_DIMS(batch, history));
    ox_give(r, 2, OX_DIMS(batch, history));
    ox_give(r, 3, OX_DIMS(batch, ox_int_from(r, "state_update_capacity", 0, 0), history));
}

OX_RULE(ox_rule_ms_ngram_repeat_block, MsNGramRepeatBlock) {
    ox_in_dims(r, 0, 2);
    ox_give(r, 0, 2, ox_in_dims(r, 1, 2));
}

OX_RULE(ox_rule_ms_bifurcation_detector, MsBifurcationDetector) {
    ox_give(r, 0, OX_DIMS(ox_has(r, 3) ? OX_UNKNOWN : ox_dim(ox_in(r, 1), 0)));
    ox_give_like(r, 1, ox_in(r, 2));
}

// The sequences are padded to 'max_length'. Sampling's logits are given only by some builds.
OX_RULE(ox_rule_ms_greedy_search, MsGreedySearch, MsSampling) {
    ox_give(r, 0, OX_DIMS(ox_in_dims(r, 0, 2)[0], ox_in_scalar(r, 1)));
}

OX_RULE(ox_rule_ms_beam_search, MsBeamSearch, MsWhisperBeamSearch) {
    ox_in_rank(r, 0, 2, 3);
    ox_sym batch = ox_symbol_if_unknown(r, ox_dim(ox_in(r, 0), 0));
    ox_sym returned = ox_symbol_if_unknown(r, ox_in_scalar(r, 4));
    ox_give(r, 0, OX_DIMS(batch, returned, ox_in_scalar(r, 1)));
    ox_give(r, 1, OX_DIMS(batch, returned));
    ox_give(r, 2, OX_DIMS(OX_UNKNOWN, batch, ox_in_scalar(r, 3), OX_UNKNOWN));
    ox_give(r, 4, 1, &batch);
}
