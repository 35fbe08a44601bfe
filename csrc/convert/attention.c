// Attention and RotaryEmbedding. Both are worked out on [..., heads, length, width].
#include <float.h>
#include <math.h>

#include "convert/rules.h"
#include "tensor/masks.h"

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, VALID_KEYS };
enum { HEADS = -3, LENGTH, WIDTH };
enum { MOST_STORED_PLACES = 1024 };

// The axis is counted from the back. One that the value lacks has the size 1, as in broadcasting.
static ox_sym dim(const ox_draft *d, ox_id value, int axis) {
    const ox_type *type = ox_type_of(d->g, value);
    return type->rank == OX_NO_RANK ? OX_UNKNOWN : type->rank + axis < 0 ? 1 : type->dims[type->rank + axis];
}

// Replaces `count` axes, from `axis` on, with axes of these sizes.
static ox_id with_axes(const ox_draft *d, ox_id x, int axis, int count, const ox_sym *sizes, int size_count) {
    const ox_type *type = ox_type_of(d->g, x);
    if (type->rank < -axis || type->rank >= OX_MAX_RANK)
        return ox_fail(&d->g->error, OX_E_TRACE, "a rank is not known, or is too high");
    ox_sym dims[OX_MAX_RANK];
    int rank = 0;
    for (int i = -type->rank; i < 0; i++) {
        for (int j = 0; i == axis && j < size_count; j++)
            dims[rank++] = sizes[j];
        if (i < axis || i >= axis + count)
            dims[rank++] = dim(d, x, i);
    }
    return ox_draft_reshape(d, x, rank, dims);
}

// Makes one axis of this one and the one before it.
static ox_id merged(const ox_draft *d, ox_id x, int axis) {
    ox_sym size = ox_sym_mul(&d->g->syms, dim(d, x, axis - 1), dim(d, x, axis));
    return with_axes(d, x, axis - 1, 2, &size, 1);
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
    if (d->is_formula || ox_draft_rank(d, input) == 4)
        return x;
    ox_sym count = ox_sym_of(ox_draft_int(d, count_name, 1));
    ox_sym sizes[] = {count, ox_sym_floordiv(&d->g->syms, dim(d, x, WIDTH), count)};
    return transposed(d, with_axes(d, x, WIDTH, 1, sizes, 2), OX_INTS(0, 2, 1, 3));
}

// Back to the layout of the first input.
static ox_id merge_heads(const ox_draft *d, ox_id x) {
    bool is_split = d->is_formula || ox_draft_rank(d, 0) == 4;
    return is_split ? x : merged(d, transposed(d, x, OX_INTS(0, 2, 1, 3)), WIDTH);
}

// Splits the heads into a group for each head of the keys, against which it then broadcasts.
static ox_id in_groups(const ox_draft *d, ox_id x, ox_id query, ox_id keys) {
    ox_sym heads = dim(d, query, HEADS);
    ox_sym sizes[] = {dim(d, keys, HEADS), ox_sym_floordiv(&d->g->syms, heads, dim(d, keys, HEADS))};
    if (dim(d, x, HEADS) == 1) {
        const ox_type *type = ox_type_of(d->g, x);
        bool is_shared =
            type->rank < 4 || ox_sym_product(&d->g->syms, type->dims, (size_t)type->rank - 3) == 1;
        return is_shared ? x : unsqueezed(d, x, OX_INTS(HEADS));
    }
    if (dim(d, x, HEADS) != heads) { // a mask that may have one head
        OX_BECAUSE(expand_needs_full_shape);
        x = OX_WRITE(d, Expand, ox_arg(x),
                     ox_type_of(d->g, x)->rank == 4 ? OX_INTS(1, heads, 1, 1) : OX_INTS(heads, 1, 1));
    }
    return with_axes(d, x, HEADS, 1, sizes, 2);
}

static ox_id as_columns(const ox_draft *d, ox_id keys) {
    int rank = ox_type_of(d->g, keys)->rank;
    ox_sym order[OX_MAX_RANK];
    for (int i = 0; i < rank; i++)
        order[i] = i < rank - 2 ? i : i == rank - 2 ? i + 1 : i - 1;
    return transposed(d, keys, ox_arg_syms(order, rank < 0 ? 0 : (size_t)rank));
}

static ox_id scaled(const ox_draft *d, ox_id query) {
    const ox_attr *given = ox_attrs_find(d->attrs, "scale");
    ox_sym width = dim(d, query, WIDTH);
    if (given || ox_sym_is_const(width)) {
        double scale = given ? given->real : width ? pow((double)width, -0.5) : 1;
        return scale == 1 ? query : OX_COMBINE(d, Mul, query, ox_draft_number(d, scale, query));
    }
    ox_id real = ox_cast(d->g, ox_sym_value(d->g, width, false), OX_FLOAT64);
    ox_id scale = OX_WRITE(d, Pow, ox_arg(real), ox_arg_real(-0.5));
    return OX_COMBINE(d, Mul, query, ox_cast(d->g, scale, ox_draft_dtype(d, QUERY)));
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

// Whether `x` is at most `lead` past `y`.
static ox_id is_within(const ox_draft *d, ox_id x, ox_id y, int64_t lead) {
    return lead ? OX_WRITE(d, LessOrEqual, ox_arg(OX_COMBINE(d, Sub, x, y)), ox_arg_int(lead))
                : OX_COMBINE(d, LessOrEqual, x, y);
}

// The highest number of a float mask that hides a key.
static double hiding_number(const ox_draft *d) {
    OX_BECAUSE(attention_hides_lowest_float); // but to torch, and so to a formula, it is a number
    ox_dtype dtype = d->is_formula ? OX_UNDEFINED : ox_draft_dtype(d, QUERY);
    return dtype == OX_FLOAT32 ? -FLT_MAX : dtype == OX_FLOAT16 ? -65504 : -INFINITY;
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
        is_seen = both(d, is_seen, is_within(d, columns, rows, ahead));
    return behind < 0 ? is_seen : both(d, is_seen, is_within(d, rows, columns, behind));
}

// Whether the scores have the mask's size along an axis, even without the mask.
static bool scores_have(const ox_draft *d, ox_id query, ox_id keys, ox_id mask, int axis) {
    ox_sym size = dim(d, mask, axis);
    return size != OX_UNKNOWN && size == (axis == WIDTH ? dim(d, keys, LENGTH) : dim(d, query, axis));
}

// The mask without an Expand that adding it does anyway, or 0 if it hides nothing.
static ox_id least_mask(const ox_draft *d, ox_id query, ox_id keys) {
    ox_graph *g = d->g;
    ox_id mask = d->inputs[MASK];
    int rank = ox_type_of(g, mask)->rank;
    if (!mask || rank == OX_NO_RANK || rank > ox_type_of(g, query)->rank)
        return mask;
    const ox_node *expand = ox_producer(g, mask, OX_OP_Expand);
    ox_id inner = expand ? ox_node_inputs(g, expand)[0] : mask;
    bool is_dropped = ox_type_of(g, mask)->dtype == OX_BOOL && ox_mask_truth(g, mask) == OX_YES;
    for (int axis = -rank; axis < 0; axis++) {
        ox_sym kept = is_dropped ? 1 : dim(d, inner, axis);
        if (kept == OX_UNKNOWN ||
            (kept != dim(d, mask, axis) && !(kept == 1 && scores_have(d, query, keys, mask, axis))))
            return mask;
    }
    return is_dropped ? 0 : inner;
}

// The same as `as_bias`, but a comparison of positions is turned round to say what is hidden.
static ox_id as_causal_bias(const ox_draft *d, ox_id is_seen) {
    const ox_node *node = ox_producer(d->g, is_seen, OX_OP_LessOrEqual);
    bool is_swapped = !node;
    node = node ? node : ox_producer(d->g, is_seen, OX_OP_GreaterOrEqual);
    if (!OX_TARGET(causal_where_misfolded) || !node ||
        ox_type_of(d->g, ox_node_inputs(d->g, node)[0])->dtype != OX_INT64)
        return as_bias(d, is_seen);
    ox_id low = ox_node_inputs(d->g, node)[is_swapped];
    ox_id is_hidden = OX_COMBINE(d, Greater, low, ox_node_inputs(d->g, node)[!is_swapped]);
    return OX_WRITE(d, Where, ox_arg(is_hidden), ox_arg(ox_draft_number(d, -INFINITY, d->inputs[QUERY])),
                    ox_arg(ox_draft_number(d, 0, d->inputs[QUERY])));
}

// A query that may see nothing gives zeros, not NaN.
static bool may_be_blind(const ox_draft *d) {
    ox_id mask = d->inputs[MASK];
    if (d->inputs[VALID_KEYS] || ox_draft_int(d, "left_window_size", -1) >= 0)
        return true;
    if (!mask)
        return false;
    ox_dtype dtype = ox_draft_dtype(d, MASK);
    return ox_draft_int(d, "is_causal", 0) || ox_draft_int(d, "right_window_size", -1) >= 0 ||
           (dtype != OX_BOOL && dtype != ox_draft_dtype(d, QUERY)) ||
           !ox_mask_has_no_blind_row(d->g, mask, hiding_number(d), true);
}

// What the mask and the positions add to the scores, or 0 if nothing.
static ox_id bias_of(const ox_draft *d, ox_id query, ox_id keys, bool is_blind) {
    ox_id bias = d->inputs[MASK];
    if (bias && ox_draft_dtype(d, MASK) != OX_BOOL)
        bias = ox_cast(d->g, bias, ox_draft_dtype(d, QUERY));
    else if (bias)
        bias = is_blind ? as_bias(d, bias) : as_causal_bias(d, bias);
    ox_id is_seen = visibility(d, query, keys);
    if (!is_seen)
        return bias;
    return bias ? OX_COMBINE(d, Add, bias, as_causal_bias(d, is_seen)) : as_causal_bias(d, is_seen);
}

static ox_id weights_of(const ox_draft *d, ox_id scores) {
    ox_dtype dtype = ox_draft_dtype(d, QUERY);
    ox_operand precision = ox_named("to", ox_arg_int(ox_draft_int(d, "softmax_precision", dtype)));
    ox_id precise = precision.integer == dtype ? scores : OX_WRITE(d, Cast, ox_arg(scores), precision);
    return ox_cast(d->g, OX_WRITE(d, Softmax, ox_arg(precise), ox_named("axis", ox_arg_int(-1))), dtype);
}

static ox_id any_in_row(const ox_draft *d, ox_id flags) {
    if (!ox_type_of(d->g, flags)->rank)
        return flags;
    OX_BECAUSE(empty_bool_reduction_refused);
    OX_BECAUSE(reductions_lose_rank);
    OX_BECAUSE(cast_to_bool_keeps_number);
    ox_id count = OX_WRITE(d, ReduceSum, ox_arg(ox_cast(d->g, flags, OX_INT32)), OX_INTS(-1));
    return OX_WRITE(d, Greater, ox_arg(count), ox_arg_int(0));
}

static ox_id without_blind_rows(const ox_draft *d, ox_id x, ox_id bias) {
    ox_id is_seen = d->inputs[MASK];
    if (!is_seen || ox_draft_dtype(d, MASK) != OX_BOOL || bias != as_bias(d, is_seen))
        is_seen =
            OX_APPLY(d, Not, OX_COMBINE(d, LessOrEqual, bias, ox_draft_number(d, hiding_number(d), bias)));
    OX_BECAUSE(shared_scalar_breaks_fusion);     // so this 0 is a vector, unlike that of the bias
    ox_dtype dtype = ox_type_of(d->g, x)->dtype; // undefined after a failure
    ox_operand zero = ox_arg_int(0);
    if (dtype)
        zero = ox_arg(ox_graph_constant(d->g, ox_type_tensor(d->g, dtype, 1, &(ox_sym){1}), &(uint64_t){0},
                                        ox_dtype_bytes(dtype, 1)));
    return OX_WRITE(d, Where, ox_arg(any_in_row(d, is_seen)), ox_arg(x), zero);
}

// As a formula it takes any rank from 2 on, and the leading axes broadcast. Heads then share keys only if
// `kv_num_heads` is given, whatever its value.
void ox_expand_attention(ox_draft *d) {
    ox_id query = split_heads(d, QUERY, "q_num_heads");
    ox_id keys = joined(d, d->inputs[PAST_KEY], split_heads(d, KEY, "kv_num_heads"), LENGTH);
    ox_id values = joined(d, d->inputs[PAST_VALUE], split_heads(d, VALUE, "kv_num_heads"), LENGTH);
    ox_draft_give(d, 1, keys);
    ox_draft_give(d, 2, values);
    d->inputs[MASK] = least_mask(d, query, keys);
    bool is_blind = may_be_blind(d);
    ox_id bias = bias_of(d, query, keys, is_blind);
    ox_id addend = bias;
    bool is_grouped = (!d->is_formula || ox_attrs_find(d->attrs, "kv_num_heads")) &&
                      dim(d, keys, HEADS) != dim(d, query, HEADS) && dim(d, keys, HEADS) != 1;
    if (is_grouped) {
        addend = bias ? in_groups(d, bias, query, keys) : 0;
        query = in_groups(d, query, query, keys);
        keys = unsqueezed(d, keys, OX_INTS(HEADS));
        values = unsqueezed(d, values, OX_INTS(HEADS));
    }
    ox_id stages[4]; // as `qk_matmul_output_mode` numbers them
    query = scaled(d, query);
    stages[0] = stages[1] = OX_COMBINE(d, MatMul, query, as_columns(d, keys));
    if (ox_attrs_float(d->attrs, "softcap", 0) > 0) {
        ox_id cap = ox_draft_number(d, ox_attrs_float(d->attrs, "softcap", 0), query);
        stages[1] = OX_COMBINE(d, Mul, OX_APPLY(d, Tanh, OX_COMBINE(d, Div, stages[0], cap)), cap);
    }
    stages[2] = addend ? OX_COMBINE(d, Add, stages[1], addend) : stages[1];
    stages[3] = weights_of(d, stages[2]);
    ox_id y = OX_COMBINE(d, MatMul, stages[3],
                         d->is_formula ? values : ox_cast(d->g, values, ox_draft_dtype(d, QUERY)));
    y = is_grouped ? merged(d, y, HEADS) : y;
    ox_draft_give(d, 0, merge_heads(d, is_blind ? without_blind_rows(d, y, bias) : y));
    if (d->output_count < 4)
        return;
    uint64_t mode = (uint64_t)ox_draft_int(d, "qk_matmul_output_mode", 0);
    ox_id shown = stages[mode < OX_COUNT(stages) ? mode : 0];
    shown = is_grouped ? merged(d, shown, HEADS) : shown;
    ox_draft_give(d, 3, mode == 3 && is_blind ? without_blind_rows(d, shown, bias) : shown);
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

static ox_id columns_of(const ox_draft *d, ox_id x, ox_sym start, ox_sym end) {
    return OX_WRITE(d, Slice, ox_arg(x), ox_arg_sym(start), ox_arg_sym(end), ox_arg_int(3));
}

// A cache's row for each position.
static ox_id rows_of(const ox_draft *d, uint32_t cache) {
    return d->inputs[3] ? OX_COMBINE(d, Gather, d->inputs[cache], d->inputs[3]) : d->inputs[cache];
}

// The factors for the first and the second feature of each pair, in the features' order, for all heads.
static ox_id paired(const ox_draft *d, ox_id first, ox_id second) {
    if (!ox_draft_int(d, "interleaved", 0))
        return unsqueezed(d, joined(d, first, second, -1), OX_INTS(HEADS));
    first = unsqueezed(d, first, OX_INTS(-1));
    ox_id pairs = joined(d, first, unsqueezed(d, second, OX_INTS(-1)), -1);
    return unsqueezed(d, merged(d, pairs, -1), OX_INTS(HEADS));
}

// Each feature's partner, in its place.
static ox_id swapped(const ox_draft *d, ox_id x, ox_sym width) {
    ox_operand along = ox_named("axis", ox_arg_int(-1));
    bool is_interleaved = ox_draft_int(d, "interleaved", 0);
    if (is_interleaved && ox_sym_is_const(width) && width <= MOST_STORED_PLACES) {
        ox_sym places[MOST_STORED_PLACES];
        for (ox_sym i = 0; i < width; i++)
            places[i] = i % 2 ? i - 1 : i + 1;
        return OX_WRITE(d, Gather, ox_arg(x), ox_arg_syms(places, (size_t)width), along);
    }
    if (is_interleaved)
        x = with_axes(d, x, WIDTH, 1, (ox_sym[]){ox_sym_floordiv(&d->g->syms, width, 2), 2}, 2);
    const ox_schema *even_split = ox_schema_at(OX_OP_Split, 13); // later ones allow a shorter last part
    ox_results halves = ox_convert_call(d->g, even_split, OX_OPERANDS(ox_arg(x), along), 2, true);
    ox_id y = joined(d, ox_result(halves, 1), ox_result(halves, 0), -1);
    return is_interleaved ? merged(d, y, -1) : y;
}

// With the signs in the tables, which all layers share, a rotation is one swap and a multiply-add.
void ox_expand_rotary_embedding(ox_draft *d) {
    ox_id whole = split_heads(d, 0, "num_heads");
    ox_sym width = dim(d, whole, WIDTH);
    ox_sym turned = ox_sym_of(ox_draft_int(d, "rotary_embedding_dim", 0));
    turned = turned ? turned : width;
    ox_id x = turned == width ? whole : columns_of(d, whole, 0, turned);
    ox_id cosine = rows_of(d, 1);
    ox_id sine = rows_of(d, 2);
    ox_id own = OX_COMBINE(d, Mul, x, paired(d, cosine, cosine));
    ox_id signed_sine = paired(d, OX_APPLY(d, Neg, sine), sine);
    ox_id y = OX_COMBINE(d, Add, own, OX_COMBINE(d, Mul, swapped(d, x, turned), signed_sine));
    if (turned != width)
        y = joined(d, y, columns_of(d, whole, turned, INT64_MAX), WIDTH);
    ox_draft_give(d, 0, merge_heads(d, y));
}
