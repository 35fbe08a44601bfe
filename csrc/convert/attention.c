// Attention and RotaryEmbedding. Both are worked out on [batch, heads, length, width].
#include <float.h>
#include <math.h>

#include "convert/rules.h"

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, VALID_KEYS };
enum { BATCH, HEADS, LENGTH, WIDTH };

static ox_sym dim(const ox_draft *d, ox_id value, int axis) {
    const ox_type *type = ox_type_of(d->g, value);
    return axis < type->rank ? type->dims[axis] : OX_UNKNOWN;
}

// A 0 copies the size of the same axis.
static ox_id reshaped(const ox_draft *d, ox_id x, ox_operand shape) {
    return OX_WRITE(d, Reshape, ox_arg(x), shape);
}

static ox_id transposed(const ox_draft *d, ox_id x, ox_operand order) {
    return OX_WRITE(d, Transpose, ox_arg(x), ox_named("perm", order));
}

static ox_id unsqueezed(const ox_draft *d, ox_id x, ox_operand axes) {
    return OX_WRITE(d, Unsqueeze, ox_arg(x), axes);
}

static ox_id joined(const ox_draft *d, ox_id first, ox_id second, int axis) {
    return !first ? second
                  : OX_WRITE(d, Concat, ox_arg(first), ox_arg(second), ox_named("axis", ox_arg_int(axis)));
}

static ox_id split_heads(const ox_draft *d, uint32_t input, const char *count_name) {
    ox_id x = d->inputs[input];
    if (ox_draft_rank(d, input) == 4)
        return x;
    ox_sym count = ox_sym_of(ox_draft_int(d, count_name, 1));
    ox_sym width = ox_sym_floordiv(&d->g->syms, dim(d, x, 2), count);
    return transposed(d, reshaped(d, x, OX_INTS(0, 0, count, width)), OX_INTS(0, 2, 1, 3));
}

// Back to the layout of the first input.
static ox_id merge_heads(const ox_draft *d, ox_id x) {
    if (ox_draft_rank(d, 0) == 4)
        return x;
    ox_sym hidden = ox_sym_mul(&d->g->syms, dim(d, x, HEADS), dim(d, x, WIDTH));
    return reshaped(d, transposed(d, x, OX_INTS(0, 2, 1, 3)), OX_INTS(0, 0, hidden));
}

// Repeats each head for the query heads that share it.
static ox_id shared_out(const ox_draft *d, ox_id x, ox_sym heads) {
    if (dim(d, x, HEADS) == heads)
        return x;
    ox_sym repeats = ox_sym_floordiv(&d->g->syms, heads, dim(d, x, HEADS));
    ox_id copies = OX_WRITE(d, Expand, ox_arg(unsqueezed(d, x, OX_INTS(2))), OX_INTS(repeats, 1, 1));
    return OX_WRITE(d, Reshape, ox_arg(copies),
                    OX_INTS(dim(d, x, BATCH), heads, dim(d, x, LENGTH), dim(d, x, WIDTH)),
                    ox_named("allowzero", ox_arg_int(1)));
}

static ox_id root_of_scale(const ox_draft *d, ox_id query) {
    const ox_attr *scale = ox_attrs_find(d->attrs, "scale");
    ox_sym width = dim(d, query, WIDTH);
    if (scale || ox_sym_is_const(width))
        return ox_draft_number(d, scale ? sqrt((double)scale->real) : pow((double)width, -0.25), query);
    ox_id real = ox_cast(d->g, ox_sym_value(d->g, width, false), OX_FLOAT32);
    return ox_cast(d->g, OX_WRITE(d, Pow, ox_arg(real), ox_arg_real(-0.25)), ox_draft_dtype(d, QUERY));
}

static ox_id as_bias(const ox_draft *d, ox_id is_seen) {
    ox_id query = d->inputs[QUERY];
    return OX_WRITE(d, Where, ox_arg(is_seen), ox_arg(ox_draft_number(d, 0, query)),
                    ox_arg(ox_draft_number(d, -INFINITY, query)));
}

static ox_id range(const ox_draft *d, ox_sym start, ox_sym end) {
    return OX_WRITE(d, Range, ox_arg_sym(start), ox_arg_sym(end), ox_arg_int(1));
}

static ox_id both(const ox_draft *d, ox_id first, ox_id second) {
    return first ? OX_COMBINE(d, And, first, second) : second;
}

static ox_id at_most(const ox_draft *d, ox_id x, int64_t limit) {
    return OX_WRITE(d, LessOrEqual, ox_arg(x), ox_arg_int(limit));
}

// Which keys each query sees, going by their positions alone. 0 if it sees all.
static ox_id visibility(const ox_draft *d, ox_id query, ox_id keys) {
    int64_t behind = ox_draft_int(d, "left_window_size", -1);
    int64_t ahead = ox_draft_int(d, "is_causal", 0) ? 0 : ox_draft_int(d, "right_window_size", -1);
    if (behind < 0 && ahead < 0 && !d->inputs[VALID_KEYS])
        return 0;
    ox_sym length = dim(d, query, LENGTH);
    ox_sym past = d->inputs[PAST_KEY] ? dim(d, d->inputs[PAST_KEY], LENGTH) : 0;
    ox_id rows = unsqueezed(d, range(d, past, ox_sym_add(&d->g->syms, past, length)), OX_INTS(1));
    ox_id columns = range(d, 0, dim(d, keys, LENGTH));
    ox_id is_seen = 0;
    if (d->inputs[VALID_KEYS]) {
        ox_id valid = unsqueezed(d, d->inputs[VALID_KEYS], OX_INTS(1, 2, 3));
        is_seen = OX_COMBINE(d, Less, columns, valid);
        if (!d->inputs[PAST_KEY]) // then the queries are the last of the valid keys
            rows = OX_COMBINE(d, Add, rows, OX_WRITE(d, Sub, ox_arg(valid), ox_arg_sym(length)));
    }
    if (ahead >= 0)
        is_seen = both(d, is_seen, at_most(d, OX_COMBINE(d, Sub, columns, rows), ahead));
    return behind < 0 ? is_seen : both(d, is_seen, at_most(d, OX_COMBINE(d, Sub, rows, columns), behind));
}

// What the mask and the positions add to the scores, or 0 if nothing.
static ox_id bias_of(const ox_draft *d, ox_id query, ox_id keys) {
    ox_id bias = d->inputs[MASK];
    if (bias)
        bias = ox_draft_dtype(d, MASK) == OX_BOOL ? as_bias(d, bias)
                                                  : ox_cast(d->g, bias, ox_draft_dtype(d, QUERY));
    ox_id is_seen = visibility(d, query, keys);
    if (!is_seen)
        return bias;
    return bias ? OX_COMBINE(d, Add, bias, as_bias(d, is_seen)) : as_bias(d, is_seen);
}

static ox_id weights_of(const ox_draft *d, ox_id scores, ox_id bias) {
    ox_dtype dtype = ox_draft_dtype(d, QUERY);
    ox_operand precision = ox_named("to", ox_arg_int(ox_draft_int(d, "softmax_precision", dtype)));
    ox_id precise = precision.integer == dtype ? scores : OX_WRITE(d, Cast, ox_arg(scores), precision);
    ox_id weights = ox_cast(d->g, OX_APPLY(d, Softmax, precise), dtype);
    if (!d->inputs[MASK] && !d->inputs[VALID_KEYS] && ox_draft_int(d, "left_window_size", -1) < 0)
        return weights;
    // A query that may see nothing gives zeros, not NaN. To onnxruntime, the lowest float hides a key too.
    ox_id most = OX_WRITE(d, ReduceMax, ox_arg(bias), OX_INTS(-1));
    double lowest = dtype == OX_FLOAT32 ? -FLT_MAX : dtype == OX_FLOAT16 ? -65504 : -INFINITY;
    ox_id sees = OX_COMBINE(d, Greater, most, ox_draft_number(d, lowest, most));
    return OX_WRITE(d, Where, ox_arg(sees), ox_arg(weights), ox_arg_int(0));
}

void ox_expand_attention(ox_draft *d) {
    ox_id query = split_heads(d, QUERY, "q_num_heads");
    ox_id keys = joined(d, d->inputs[PAST_KEY], split_heads(d, KEY, "kv_num_heads"), LENGTH);
    ox_id values = joined(d, d->inputs[PAST_VALUE], split_heads(d, VALUE, "kv_num_heads"), LENGTH);
    ox_sym heads = dim(d, query, HEADS);
    ox_id root = root_of_scale(d, query);
    ox_id columns = transposed(d, shared_out(d, OX_COMBINE(d, Mul, keys, root), heads), OX_INTS(0, 1, 3, 2));
    ox_id stages[4]; // as `qk_matmul_output_mode` numbers them
    stages[0] = stages[1] = OX_COMBINE(d, MatMul, OX_COMBINE(d, Mul, query, root), columns);
    if (ox_attrs_float(d->attrs, "softcap", 0) > 0) {
        ox_id cap = ox_draft_number(d, ox_attrs_float(d->attrs, "softcap", 0), query);
        stages[1] = OX_COMBINE(d, Mul, OX_APPLY(d, Tanh, OX_COMBINE(d, Div, stages[0], cap)), cap);
    }
    ox_id bias = bias_of(d, query, keys);
    stages[2] = bias ? OX_COMBINE(d, Add, stages[1], bias) : stages[1];
    stages[3] = weights_of(d, stages[2], bias);
    uint64_t shown = (uint64_t)ox_draft_int(d, "qk_matmul_output_mode", 0);
    ox_id mixed = OX_COMBINE(d, MatMul, stages[3],
                             ox_cast(d->g, shared_out(d, values, heads), ox_draft_dtype(d, QUERY)));
    ox_draft_give(d, 0, merge_heads(d, mixed));
    ox_draft_give(d, 1, keys);
    ox_draft_give(d, 2, values);
    ox_draft_give(d, 3, stages[shown < OX_COUNT(stages) ? shown : 0]);
}

// The number of keys, of shape [1], unless there is no mask or it is known to cover just those.
static ox_id keys_unlike_mask(const ox_draft *d) {
    if (!d->inputs[MASK])
        return 0;
    ox_id total = ox_draft_size(d, d->inputs[KEY], -2);
    if (d->inputs[PAST_KEY])
        total = OX_COMBINE(d, Add, total, ox_draft_size(d, d->inputs[PAST_KEY], -2));
    const ox_content *known = ox_value_at(d->g, total)->content;
    const ox_type *mask = ox_draft_type(d, MASK);
    return known && mask->rank > 0 && mask->dims[mask->rank - 1] == known->items[0].sym ? 0 : total;
}

// A mask of one column is broadcast in opset 23. Later, a short mask hides the keys that it does not reach.
void ox_up_attention_24(ox_draft *d) {
    ox_id total = keys_unlike_mask(d);
    if (total)
        d->inputs[MASK] = OX_COMBINE(d, Expand, d->inputs[MASK], total);
}

static void pad_mask(ox_draft *d) {
    ox_id total = keys_unlike_mask(d);
    if (!total)
        return;
    ox_id mask = d->inputs[MASK];
    ox_operand pads[] = {ox_arg_int(0), ox_arg(OX_COMBINE(d, Sub, total, ox_draft_size(d, mask, -1)))};
    ox_operand hidden = ox_draft_dtype(d, MASK) == OX_BOOL ? ox_arg_bool(false) : ox_arg_real(-INFINITY);
    d->inputs[MASK] = OX_WRITE(d, Pad, ox_arg(mask), ox_arg_list(pads, 2), hidden, OX_INTS(-1));
}

void ox_down_attention_24(ox_draft *d) {
    pad_mask(d);
    if (d->inputs[VALID_KEYS])
        ox_expand_attention(d);
}

void ox_down_attention_25(ox_draft *d) {
    if (ox_draft_int(d, "left_window_size", -1) < 0 && ox_draft_int(d, "right_window_size", -1) < 0)
        return;
    pad_mask(d);
    ox_expand_attention(d);
}

// Opset 25 refuses head counts that it has no use for, and one cache without the other.
void ox_up_attention_25(ox_draft *d) {
    if (ox_draft_type(d, QUERY)->rank == 4) {
        ox_draft_drop(d, "q_num_heads");
        ox_draft_drop(d, "kv_num_heads");
    }
    if (d->output_count != 2)
        return;
    ox_draft caching = *d;
    caching.output_count = 3;
    ox_results results = ox_draft_record(&caching);
    for (uint32_t i = 0; i < d->output_count; i++)
        ox_draft_give(d, i, ox_result(results, i));
}

static ox_id columns_of(const ox_draft *d, ox_id x, ox_sym start, ox_sym end, int step) {
    return OX_WRITE(d, Slice, ox_arg(x), ox_arg_sym(start), ox_arg_sym(end), ox_arg_int(WIDTH),
                    ox_arg_int(step));
}

// A cache's row for each position, to broadcast over the heads.
static ox_id angles_of(const ox_draft *d, uint32_t cache) {
    ox_id rows = d->inputs[3] ? OX_COMBINE(d, Gather, d->inputs[cache], d->inputs[3]) : d->inputs[cache];
    return unsqueezed(d, rows, OX_INTS(HEADS));
}

void ox_expand_rotary_embedding(ox_draft *d) {
    ox_id x = split_heads(d, 0, "num_heads");
    ox_sym width = dim(d, x, WIDTH);
    ox_sym turned = ox_sym_of(ox_draft_int(d, "rotary_embedding_dim", 0));
    turned = turned ? turned : width;
    ox_sym half = ox_sym_floordiv(&d->g->syms, turned, 2);
    bool is_interleaved = ox_draft_int(d, "interleaved", 0);
    ox_id a = is_interleaved ? columns_of(d, x, 0, turned, 2) : columns_of(d, x, 0, half, 1);
    ox_id b = is_interleaved ? columns_of(d, x, 1, turned, 2) : columns_of(d, x, half, turned, 1);
    ox_id cosine = angles_of(d, 1);
    ox_id sine = angles_of(d, 2);
    ox_id first = OX_COMBINE(d, Sub, OX_COMBINE(d, Mul, a, cosine), OX_COMBINE(d, Mul, b, sine));
    ox_id second = OX_COMBINE(d, Add, OX_COMBINE(d, Mul, a, sine), OX_COMBINE(d, Mul, b, cosine));
    ox_id y;
    if (is_interleaved) {
        ox_id pairs = joined(d, unsqueezed(d, first, OX_INTS(4)), unsqueezed(d, second, OX_INTS(4)), 4);
        y = reshaped(d, pairs, OX_INTS(0, 0, 0, turned));
    } else {
        y = joined(d, first, second, WIDTH);
    }
    if (turned != width)
        y = joined(d, y, columns_of(d, x, turned, INT64_MAX, 1), WIDTH);
    ox_draft_give(d, 0, merge_heads(d, y));
}
