// Attention takes in the transposes around it, and the Concats that extend its cache.
#include <math.h>

#include "rewrite/masks.h"
#include "rewrite/nan_scores.h"

typedef struct {
    ox_node node;
    ox_id query, keys, values, bias; // by head; with a cache, the keys and values are the new ones
    ox_id past[2], present[2];       // of the keys and of the values, or 0
} attention;

// Whether the value is a cache with new entries joined on.
static bool extends_cache(const ox_graph *g, ox_id value) {
    const ox_node *node = ox_producer(g, value, OX_OP_Concat);
    return node && node->input_count == 2 && (ox_node_int(node, "axis", 0) + 4) % 4 == OX_LENGTH &&
           node->body == g->body && ox_value_at(g, ox_input(g, node, 0))->kind == OX_VALUE_INPUT &&
           ox_rank(g, ox_input(g, node, 0)) == 4 && ox_rank(g, ox_input(g, node, 1)) == 4;
}

static bool read_attention(ox_graph *g, ox_match *m, attention *a) {
    *a = (attention){ox_maker(g, m->root), OX_GOT(query), OX_GOT(keys), OX_GOT(values),
                     OX_GOT(bias),         {0},           {0}};
    ox_id *operands[] = {&a->keys, &a->values, &a->query};
    for (uint32_t i = 0; i < OX_COUNT(operands); i++)
        if (ox_rank(g, *operands[i]) != 4 || !ox_is_fixed(ox_dim(g, *operands[i], OX_HEADS)) ||
            !ox_is_fixed(ox_dim(g, *operands[i], OX_WIDTH)))
            return false;
    if (a->node.output_count > 1)
        return false;
    // A cache would shift which keys the op's own masks hide. Its new entries are as many as the queries.
    if (ox_node_int(&a->node, "is_causal", 0) || ox_node_int(&a->node, "left_window_size", -1) >= 0 ||
        ox_node_int(&a->node, "right_window_size", -1) >= 0 || !extends_cache(g, a->keys) ||
        !extends_cache(g, a->values) || ox_is_superseded(m, a->keys) || ox_is_superseded(m, a->values))
        return true;
    ox_node joins[] = {ox_maker(g, a->keys), ox_maker(g, a->values)};
    for (int i = 0; i < 2; i++)
        if (!ox_rely_on_equal(g, ox_dim(g, a->query, OX_LENGTH),
                              ox_dim(g, ox_input(g, &joins[i], 1), OX_LENGTH)))
            return true;
    for (int i = 0; i < 2; i++) {
        a->present[i] = *operands[i];
        a->past[i] = ox_input(g, &joins[i], 0);
        *operands[i] = ox_input(g, &joins[i], 1);
    }
    return true;
}

static ox_id by_position(ox_graph *g, ox_match *m, ox_id x) {
    return ox_join_heads(g, m, ox_swap_heads(g, m, x));
}

// `y` by head. The results after the first are the cache.
static ox_id take_results(ox_graph *g, ox_match *m, const attention *a, ox_id y, ox_results results) {
    if (y && ox_rank(g, y) == 3)
        y = ox_swap_heads(g, m, ox_split_heads(g, m, y, ox_dim(g, a->query, OX_HEADS)));
    for (uint32_t i = 0; y && a->past[0] && i < 2; i++) {
        ox_value_at(g, results.ids[i + 1])->type = ox_type_of(g, a->present[i]); // inference may know less
        ox_supersede(m, a->present[i], results.ids[i + 1]);
    }
    return y;
}

#define ATTENTION "Attention(query, keys, values, bias?)"

OX_REWRITE(layout_into_attention, ATTENTION) {
    attention a;
    if (!read_attention(g, m, &a))
        return 0;
    int swapped = ox_has_swapped_heads(g, a.query) + ox_has_swapped_heads(g, a.keys) +
                  ox_has_swapped_heads(g, a.values);
    if (!swapped && !a.past[0])
        return 0;
    ox_id inputs[] = {a.query, a.keys, a.values, a.bias, a.past[0], a.past[1]};
    const ox_attr *attrs = a.node.attrs;
    if (swapped) { // the result nearly always goes back by position too
        attrs = ox_attrs_with(g, attrs, "q_num_heads", ox_arg_int(ox_dim(g, a.query, OX_HEADS)));
        attrs = ox_attrs_with(g, attrs, "kv_num_heads", ox_arg_int(ox_dim(g, a.keys, OX_HEADS)));
        for (int i = 0; i < 3; i++)
            inputs[i] = by_position(g, m, inputs[i]);
    }
    ox_node_spec spec = {a.node.schema,     attrs, inputs, a.past[0] ? 6 : a.node.input_count,
                         a.past[0] ? 3 : 1, true};
    ox_results results = ox_append(g, &spec);
    return take_results(g, m, &a, ox_result(results, 0), results);
}

OX_FAMILY(ox_attention_layout, .stages = OX_FINISHING, OX_RULES(&layout_into_attention));

// The fusions split and join heads, and so undo the model's own reshapes.
OX_REWRITE(heads_joined_again, OX_RESHAPES "(split: " OX_RESHAPES "(x, _), _)") {
    ox_node outer = ox_maker(g, m->root);
    ox_node inner = ox_maker(g, OX_GOT(split));
    ox_id x = OX_GOT(x);
    int rank = ox_rank(g, x);
    const ox_node *blind_rows = ox_producer(g, x, OX_OP_Where);
    bool is_at_fusion =
        ox_is_replacement(m) || ox_producer(g, x, OX_OP_Attention) ||
        ox_producer(g, blind_rows ? ox_input(g, blind_rows, 2) : x, OX_OP_MsGroupQueryAttention) ||
        ox_producer(g, x, OX_OP_RotaryEmbedding);
    bool is_undone = is_at_fusion && rank >= 3 && ox_have_one_type(g, x, m->root) &&
                     ox_is_known_reshape(g, &outer) && ox_is_known_reshape(g, &inner);
    for (int axis = 0; is_undone && axis < rank; axis++)
        is_undone = ox_rely_on_equal(g, ox_dim(g, x, axis), ox_dim(g, m->root, axis));
    return is_undone ? x : 0;
}

OX_FAMILY(ox_attention_reshapes, .stages = OX_FUSING | OX_FINISHING, OX_RULES(&heads_joined_again));

// A mask that is broadcast only in case a symbolic size is 1. The op fails instead, and saves the copy.
static ox_id unexpanded(const ox_graph *g, ox_id bias) {
    const ox_node *expand = ox_producer(g, bias, OX_OP_Expand);
    ox_id inner = expand ? ox_input(g, expand, 0) : 0;
    return inner && ox_rank(g, inner) == 4 && ox_dim(g, inner, -1) != 1 && ox_dim(g, inner, -2) != 1 ? inner
                                                                                                     : bias;
}

// One int32 for each sequence of the batch.
static ox_id for_each_sequence(ox_graph *g, ox_match *m, const attention *a, ox_sym number) {
    ox_id one = ox_cast(g, ox_sym_value(g, number, true), OX_INT32);
    return OX_MAKE(Expand, ox_arg(ox_simplify(m, one)), OX_LIST(ox_dim(g, a->query, OX_BATCH)));
}

// The queries and keys by position, and the rotary embedding that the op is to give them, if any.
typedef struct {
    ox_id query, keys, cos, sin, positions;
    int64_t is_interleaved;
} rotation;

// A row for each token. The op wants as many rows as there are keys, though it reads none of the others.
static ox_id table_by_token(ox_graph *g, ox_match *m, ox_id table, ox_sym past) {
    OX_BECAUSE(grouped_rotary_is_narrow);
    ox_id rows = OX_MAKE(Reshape, ox_arg(table), OX_LIST(-1, ox_dim(g, table, -1)));
    return OX_MAKE(Pad, ox_arg(rows), OX_LIST(0, 0, past, 0));
}

static bool may_take_over(const ox_graph *g, const ox_node *rotary, ox_id heads) {
    ox_sym width = ox_dim(g, heads, OX_WIDTH);
    int64_t turned = ox_node_int(rotary, "rotary_embedding_dim", 0);
    turned = turned ? turned : width;
    return !ox_input(g, rotary, 3) && ox_node_int(rotary, "num_heads", 0) == ox_dim(g, heads, OX_HEADS) &&
           ox_dim(g, ox_input(g, rotary, 1), -1) == turned / 2 &&
           !(OX_TARGET(grouped_rotary_is_narrow) && (width % 16 || turned % 16));
}

static rotation take_rotation(ox_graph *g, ox_match *m, const attention *a) {
    rotation r = {.query = by_position(g, m, a->query), .keys = by_position(g, m, a->keys)};
    if (!ox_producer(g, r.query, OX_OP_RotaryEmbedding) || !ox_producer(g, r.keys, OX_OP_RotaryEmbedding))
        return r;
    ox_node q = ox_maker(g, r.query);
    ox_node k = ox_maker(g, r.keys);
    ox_id cos = ox_input(g, &q, 1);
    ox_id sin = ox_input(g, &q, 2);
    if (cos != ox_input(g, &k, 1) || sin != ox_input(g, &k, 2) ||
        ox_node_int(&q, "interleaved", 0) != ox_node_int(&k, "interleaved", 0) ||
        !may_take_over(g, &q, a->query) || !may_take_over(g, &k, a->keys))
        return r;
    ox_sym batch = ox_dim(g, a->query, OX_BATCH);
    ox_sym length = ox_dim(g, a->query, OX_LENGTH);
    ox_sym past = ox_dim(g, a->past[0], OX_LENGTH);
    ox_id count = ox_simplify(m, ox_sym_value(g, ox_sym_mul(&g->syms, batch, length), false));
    ox_id tokens = OX_MAKE(Range, ox_arg_int(0), ox_arg(count), ox_arg_int(1));
    return (rotation){ox_input(g, &q, 0),
                      ox_input(g, &k, 0),
                      table_by_token(g, m, cos, past),
                      table_by_token(g, m, sin, past),
                      OX_MAKE(Reshape, ox_arg(tokens), OX_LIST(batch, length)),
                      ox_node_int(&q, "interleaved", 0)};
}

// One number for each row of the bias, laid out for a result by position.
static ox_id beside_result(ox_graph *g, ox_match *m, ox_id rows) {
    return ox_dim(g, rows, OX_HEADS) == 1 ? OX_MAKE(Squeeze, ox_arg(rows), OX_LIST(OX_HEADS))
                                          : ox_swap_heads(g, m, rows);
}

// The result by position, with zeros for each query that sees no key, as one in a prompt's padding. Its NaN
// would reach every other query in the next layer. A NaN in such a row of the bias stays.
static ox_id with_blind_rows(ox_graph *g, ox_match *m, const attention *a, ox_id y) {
    OX_BECAUSE(grouped_attention_spoils_blind_rows);
    ox_id hidden = OX_MAKE(Equal, ox_arg(a->bias), ox_arg_real(-INFINITY));
    ox_operand fill = ox_arg_real(0);
    if (OX_TARGET(grouped_attention_clears_nan_rows) && !ox_is_finite_with(g, a->bias, a->values)) {
        hidden = OX_MAKE(Or, ox_arg(hidden), ox_arg(OX_MAKE(IsNaN, ox_arg(a->bias))));
        ox_id sum = OX_MAKE(ReduceSum, ox_arg(a->bias), OX_LIST(-1)); // -inf or NaN
        fill = ox_arg(beside_result(g, m, OX_MAKE(Div, ox_arg_real(-1), ox_arg(sum))));
    }
    ox_id blind = beside_result(g, m, OX_MAKE(ReduceMin, ox_arg(hidden), OX_LIST(-1)));
    if (ox_dim(g, a->bias, OX_HEADS) == 1)
        return OX_MAKE(Where, ox_arg(blind), fill, ox_arg(y));
    y = ox_split_heads(g, m, y, ox_dim(g, a->query, OX_HEADS));
    return ox_join_heads(g, m, OX_MAKE(Where, ox_arg(blind), fill, ox_arg(y)));
}

// This op can extend a cache in place. It hides later keys itself, and the bias still hides the padding and
// what is past a window.
OX_REWRITE(group_query_attention, ATTENTION) {
    attention a;
    if (!read_attention(g, m, &a) || !a.past[0] || !a.bias || ox_rank(g, a.bias) != 4 ||
        ox_dtype_of(g, a.bias) != ox_dtype_of(g, a.query) ||
        ox_dtype_of(g, a.values) != ox_dtype_of(g, a.query) ||
        ox_attrs_find(a.node.attrs, "softmax_precision"))
        return 0;
    ox_sym width = ox_dim(g, a.query, OX_WIDTH);
    ox_sym queries = ox_dim(g, a.query, OX_LENGTH);
    ox_sym past = ox_dim(g, a.past[0], OX_LENGTH);
    ox_sym total = ox_sym_add(&g->syms, past, queries);
    const ox_attr *scale = ox_attrs_find(a.node.attrs, "scale");
    a.bias = unexpanded(g, a.bias);
    if ((OX_TARGET(grouped_attention_is_narrow) && width % 8) || ox_dim(g, a.values, OX_WIDTH) != width ||
        (scale && !(scale->real > 0)) || !ox_hides_later_keys(g, a.bias, past))
        return 0;
    ox_id last_places = for_each_sequence(g, m, &a, ox_sym_sub(&g->syms, total, 1));
    OX_BECAUSE(grouped_attention_crashes_on_no_batch); // so this Gather fails first
    ox_id length = OX_MAKE(Add, ox_arg(OX_MAKE(Gather, ox_arg(last_places), ox_arg_int(0))), ox_arg_int(1));
    OX_BECAUSE(grouped_attention_is_narrow);
    ox_id counts = for_each_sequence(g, m, &a, queries);
    float softcap = ox_attrs_float(a.node.attrs, "softcap", 0);
    rotation r = take_rotation(g, m, &a);
    ox_results results = ox_emit_outputs(
        g, OX_OP_MsGroupQueryAttention,
        OX_OPERANDS(ox_arg(r.query), ox_arg(r.keys), ox_arg(by_position(g, m, a.values)), ox_arg(a.past[0]),
                    ox_arg(a.past[1]), ox_arg(last_places), ox_arg(length), ox_arg(r.cos), ox_arg(r.sin),
                    ox_arg(r.positions), ox_arg(a.bias),
                    ox_named("do_rotary", r.cos ? ox_arg_int(1) : ox_arg(0)),
                    ox_named("rotary_interleaved", r.is_interleaved ? ox_arg_int(1) : ox_arg(0)),
                    ox_named("query_seqlens", ox_arg(counts)),
                    ox_named("num_heads", ox_arg_int(ox_dim(g, a.query, OX_HEADS))),
                    ox_named("kv_num_heads", ox_arg_int(ox_dim(g, a.keys, OX_HEADS))),
                    ox_named("scale", scale ? ox_arg_real(scale->real) : ox_arg(0)),
                    ox_named("softcap", softcap > 0 ? ox_arg_real(softcap) : ox_arg(0))),
        3);
    ox_id y = with_blind_rows(g, m, &a, ox_result(results, 0));
    return take_results(g, m, &a, y, results);
}

OX_FAMILY(ox_runtime_attention, .stages = OX_FINISHING, .is_for_runtime = true,
          OX_RULES(&group_query_attention));
