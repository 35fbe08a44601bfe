// Attention in its several forms, and rotary embeddings.
#include "infer/rule.h"

// The dims of a query, key or value, in the order that a cache has them.
enum { BATCH, HEADS, LENGTH, WIDTH };
typedef struct {
    ox_sym dims[4];
} heads;

// From [batch, heads, length, width], or [batch, length, heads * width] with `count` heads.
static heads heads_of(ox_rule *r, uint32_t input, ox_sym count) {
    const ox_type *type = ox_in(r, input);
    if (!ox_in_rank(r, input, 3, 4))
        return (heads){{OX_UNKNOWN, OX_UNKNOWN, OX_UNKNOWN, OX_UNKNOWN}};
    if (type->rank == 4)
        return (heads){{type->dims[0], type->dims[1], type->dims[2], type->dims[3]}};
    return (heads){
        {type->dims[0], count, type->dims[1], ox_divide(r, type->dims[2], count, "the hidden size")}};
}

static void check_heads(ox_rule *r, heads *q, heads *k, heads *v) {
    ox_sym batch = ox_agree(r, ox_agree(r, q->dims[BATCH], k->dims[BATCH], "the batch sizes"), v->dims[BATCH],
                            "the batch sizes");
    q->dims[BATCH] = k->dims[BATCH] = v->dims[BATCH] = batch;
    k->dims[WIDTH] = ox_agree(r, k->dims[WIDTH], q->dims[WIDTH], "the head sizes of key and query");
    ox_agree(r, k->dims[LENGTH], v->dims[LENGTH], "the lengths of key and value");
}

static void check_groups(ox_rule *r, const heads *q, const heads *k, const heads *v) {
    ox_sym groups = ox_agree(r, k->dims[HEADS], v->dims[HEADS], "the head counts of key and value");
    ox_divide(r, q->dims[HEADS], groups, "the query's head count");
}

static void give_merged(ox_rule *r, const heads *q, ox_sym count, ox_sym width) {
    ox_give(r, 0, OX_DIMS(q->dims[BATCH], q->dims[LENGTH], ox_times(r, count, width)));
}

// Checks a cache against what is added to it, and returns its length.
static ox_sym past_length(ox_rule *r, uint32_t past, heads *added) {
    const ox_sym *dims = ox_in_dims(r, past, 4);
    for (int i = 0; i < 4; i++)
        if (i != LENGTH)
            added->dims[i] =
                ox_agree(r, added->dims[i], dims[i], "the sizes of the cache and of its new part");
    return ox_has(r, past) ? dims[LENGTH] : 0;
}

static ox_sym past_lengths(ox_rule *r, uint32_t past_key, heads *k, heads *v) {
    if (ox_has(r, past_key) != ox_has(r, past_key + 1))
        ox_refuse_as(r, OX_E_ARGUMENT, "takes both 'past_key' and 'past_value', or neither");
    return ox_agree(r, past_length(r, past_key, k), past_length(r, past_key + 1, v),
                    "the lengths of 'past_key' and 'past_value'");
}

// Outputs 1 to 3: the two caches, and the scores.
static void give_present(ox_rule *r, const heads *q, heads *k, heads *v, ox_sym cached, ox_sym seen) {
    if (r->output_count == 1)
        return;
    k->dims[LENGTH] = v->dims[LENGTH] = ox_symbol_if_unknown(r, cached);
    ox_give(r, 1, 4, k->dims);
    ox_give(r, 2, 4, v->dims);
    ox_give(r, 3, OX_DIMS(q->dims[BATCH], q->dims[HEADS], q->dims[LENGTH], seen));
}

static void check_attention_arguments(ox_rule *r, int rank) {
    int head_counts = !!ox_attrs_find(r->attrs, "q_num_heads") + !!ox_attrs_find(r->attrs, "kv_num_heads");
    if (rank == 3 && head_counts < 2)
        ox_refuse_as(r, OX_E_ARGUMENT, "inputs of rank 3 need 'q_num_heads' and 'kv_num_heads'");
    if (r->since < 25)
        return;
    ox_int_from(r, "left_window_size", -1, -1);
    ox_int_from(r, "right_window_size", -1, -1);
    if (rank == 4 && head_counts)
        ox_refuse_as(r, OX_E_ARGUMENT, "inputs of rank 4 take no 'q_num_heads' or 'kv_num_heads'");
    if (r->output_count == 2)
        ox_refuse_as(r, OX_E_ARGUMENT, "gives both 'present_key' and 'present_value', or neither");
    if (ox_has(r, 6) && (ox_has(r, 4) || r->output_count == 3))
        ox_refuse_as(r, OX_E_ARGUMENT, "'nonpad_kv_seqlen' does not go with 'past_key' or 'present_key'");
}

OX_RULE(ox_rule_attention, Attention) {
    int rank = ox_in(r, 0)->rank;
    check_attention_arguments(r, rank);
    for (uint32_t i = 1; i <= 2 && (rank == 3 || rank == 4); i++)
        ox_in_dims(r, i, rank);
    ox_sym groups = ox_int_from(r, "kv_num_heads", OX_UNKNOWN, rank == 3);
    heads q = heads_of(r, 0, ox_int_from(r, "q_num_heads", OX_UNKNOWN, rank == 3));
    heads k = heads_of(r, 1, groups);
    heads v = heads_of(r, 2, groups);
    check_heads(r, &q, &k, &v);
    check_groups(r, &q, &k, &v);
    ox_sym total = ox_plus(r, past_lengths(r, 4, &k, &v), k.dims[LENGTH]);
    // A mask that is too short is padded.
    ox_expect_broadcast(r, 3, OX_DIMS(q.dims[BATCH], q.dims[HEADS], q.dims[LENGTH], OX_UNKNOWN));
    ox_expect(r, 6, 1, &q.dims[BATCH]);
    // onnx reads the value's symbolic sizes as 0, and can leave the past out of the scores.
    const ox_type *value = ox_in(r, 2);
    if ((rank == 3 && value->rank == 3 && !ox_sym_is_const(value->dims[2])) ||
        (r->output_count > 3 && (ox_dim(value, -2) <= 0 || (ox_has(r, 4) && ox_dim(ox_in(r, 4), 2) < 0))))
        r->call->node_flags |= OX_NODE_MISINFERRED;
    if (rank == 3)
        give_merged(r, &q, q.dims[HEADS], v.dims[WIDTH]);
    else if (rank == 4)
        ox_give(r, 0, OX_DIMS(q.dims[BATCH], q.dims[HEADS], q.dims[LENGTH], v.dims[WIDTH]));
    give_present(r, &q, &k, &v, total, total);
}

// A body that changes the scores keeps their type.
static void check_modifier(ox_rule *r, const ox_attr *attr) {
    const ox_body *body = ox_body_at(r->g, attr->id);
    if (body->inputs.count != 1 || body->outputs.count != 1)
        ox_refuse_as(r, OX_E_ARGUMENT, "'%s' must take one tensor and give one", attr->name);
    else
        ox_type_both(r->g, ox_type_of(r->g, body->inputs.items[0]), ox_type_of(r->g, body->outputs.items[0]));
}

OX_RULE(ox_rule_flex_attention, FlexAttention) {
    heads parts[3];
    for (uint32_t i = 0; i < 3; i++)
        memcpy(parts[i].dims, ox_in_dims(r, i, 4), sizeof parts[i].dims);
    check_heads(r, &parts[0], &parts[1], &parts[2]);
    check_groups(r, &parts[0], &parts[1], &parts[2]);
    for (uint32_t i = 0; i < ox_attrs_count(r->attrs); i++)
        if (r->attrs[i].kind == OX_ATTR_GRAPH)
            check_modifier(r, &r->attrs[i]);
    parts[0].dims[WIDTH] = parts[2].dims[WIDTH];
    ox_give(r, 0, 4, parts[0].dims);
}

OX_RULE(ox_rule_linear_attention, LinearAttention) {
    for (uint32_t i = 0; i < 3; i++)
        ox_in_dims(r, i, 3);
    ox_sym query_heads = ox_int_from(r, "q_num_heads", 1, 1);
    ox_sym key_heads = ox_int_from(r, "kv_num_heads", 1, 1);
    ox_sym own_heads = ox_int_from(r, "v_num_heads", 0, 0);
    ox_sym value_heads = own_heads ? own_heads : key_heads;
    ox_sym output_heads = own_heads ? own_heads : query_heads;
    if (own_heads)
        ox_agree(r, query_heads, key_heads, "with 'v_num_heads', the head counts of query and key");
    ox_divide(r, output_heads, key_heads, "the output's head count");
    const char *rule = ox_attrs_string(r->attrs, "update_rule", "gated_delta");
    if (ox_has(r, 4) != !!strstr(rule, "gated") || ox_has(r, 5) != !!strstr(rule, "delta"))
        ox_refuse_as(r, OX_E_ARGUMENT, "'decay' goes with the gated rules and 'beta' with the delta rules");
    heads q = heads_of(r, 0, query_heads);
    heads k = heads_of(r, 1, key_heads);
    heads v = heads_of(r, 2, value_heads);
    check_heads(r, &q, &k, &v);
    q.dims[LENGTH] = ox_agree(r, q.dims[LENGTH], k.dims[LENGTH], "the lengths of query and key");
    ox_sym state[] = {q.dims[BATCH], value_heads, k.dims[WIDTH], v.dims[WIDTH]};
    ox_expect(r, 3, 4, state);
    // 'decay' has a number for each head or for each element of its key; 'beta' for each head or for all.
    for (uint32_t i = 4; i <= 5; i++) {
        ox_sym other = i == 4 ? ox_times(r, value_heads, k.dims[WIDTH]) : 1;
        bool is_by_head = ox_differ(r->g, ox_dim(ox_in(r, i), 2), other);
        ox_expect(r, i, OX_DIMS(q.dims[BATCH], q.dims[LENGTH], is_by_head ? value_heads : OX_UNKNOWN));
    }
    if (!ox_has(r, 3))
        ox_set_dtype(r, 1, ox_out_dtype(r, 0));
    give_merged(r, &q, output_heads, v.dims[WIDTH]);
    ox_give(r, 1, 4, state);
    ox_give(r, 2, OX_DIMS(state[0], q.dims[LENGTH], state[1], state[2], state[3]));
}

OX_RULE(ox_rule_rotary_embedding, RotaryEmbedding) {
    if (ox_in(r, 0)->rank == 3 && !ox_attrs_find(r->attrs, "num_heads"))
        ox_refuse_as(r, OX_E_ARGUMENT, "an input of rank 3 needs 'num_heads'");
    heads x = heads_of(r, 0, ox_int_from(r, "num_heads", OX_UNKNOWN, ox_in(r, 0)->rank == 3));
    ox_sym rotated = ox_int_from(r, "rotary_embedding_dim", 0, 0);
    if (ox_exceeds(r, rotated, x.dims[WIDTH]))
        ox_refuse(r, "'rotary_embedding_dim' is more than the head size %s", ox_show(r, x.dims[WIDTH]));
    ox_sym half = ox_over(r, rotated ? rotated : x.dims[WIDTH], 2);
    for (uint32_t i = 1; i <= 2; i++)
        ox_expect(r, i, ox_has(r, 3) ? 2 : 3, (ox_sym[]){OX_UNKNOWN, OX_UNKNOWN, half} + ox_has(r, 3));
    ox_in_dims(r, 3, 2);
    ox_rule_same_shape(r);
}

OX_RULE(ox_rule_ms_rotary_embedding, MsRotaryEmbedding) {
    ox_in_rank(r, 0, 3, 4);
    ox_in_rank(r, 1, 0, 2);
    ox_expect(r, 3, 2, ox_in_dims(r, 2, 2));
    ox_rule_same_shape(r);
}

// From [batch, length, heads, parts, width].
static heads packed_heads(const ox_type *type) {
    return (heads){{type->dims[0], type->dims[2], type->dims[1], type->dims[4]}};
}

OX_RULE(ox_rule_ms_multi_head_attention, MsMultiHeadAttention) {
    ox_sym count = ox_int_from(r, "num_heads", 1, 1);
    heads q = ox_in(r, 0)->rank == 5 ? packed_heads(ox_in(r, 0)) : heads_of(r, 0, count);
    heads k = ox_in(r, 1)->rank == 5 ? packed_heads(ox_in(r, 1)) : heads_of(r, 1, count);
    if (ox_in(r, 0)->rank == 5)
        k = q;
    heads v = ox_has(r, 2) ? heads_of(r, 2, count) : k;
    check_heads(r, &q, &k, &v);
    ox_sym past = past_lengths(r, 6, &k, &v);
    // With 'past_sequence_length', the cache is a buffer of fixed length that is partly filled.
    ox_sym total = ox_plus(r, ox_has(r, 8) ? ox_in_scalar(r, 8) : past, k.dims[LENGTH]);
    ox_set_dtype(r, 3, ox_out_dtype(r, 0));
    give_merged(r, &q, count, v.dims[WIDTH]);
    give_present(r, &q, &k, &v, ox_has(r, 8) && ox_has(r, 6) ? past : total, total);
}

OX_RULE(ox_rule_ms_group_query_attention, MsGroupQueryAttention) {
    ox_sym count = ox_int_from(r, "num_heads", 1, 1);
    ox_sym groups = ox_int_from(r, "kv_num_heads", 1, 1);
    ox_divide(r, count, groups, "'num_heads'");
    for (uint32_t i = 0; i < 3; i++)
        ox_in_dims(r, i, 3);
    if (ox_has(r, 1) != ox_has(r, 2))
        ox_refuse_as(r, OX_E_ARGUMENT, "takes both 'key' and 'value', or neither");
    heads q = heads_of(r, 0, ox_has(r, 1) ? count : ox_plus(r, count, ox_times(r, groups, 2)));
    heads k = ox_has(r, 1) ? heads_of(r, 1, groups) : q;
    heads v = ox_has(r, 2) ? heads_of(r, 2, groups) : q;
    check_heads(r, &q, &k, &v);
    q.dims[HEADS] = count;
    k.dims[HEADS] = v.dims[HEADS] = groups;
    give_merged(r, &q, count, q.dims[WIDTH]);
    if (ox_int(r, "kv_cache_bit_width", 0) == 4)
        k.dims[WIDTH] = v.dims[WIDTH] = OX_UNKNOWN;
    if (!ox_has(r, 3))
        ox_set_dtype(r, 1, ox_out_dtype(r, 0));
    // The cache grows to the total length, unless it is a buffer that has room already.
    ox_sym past = past_lengths(r, 3, &k, &v);
    ox_sym total = ox_in_scalar(r, 6);
    give_present(r, &q, &k, &v, ox_int(r, "sliding_window_cache", 0) ? past : ox_most(r, past, total), total);
}
