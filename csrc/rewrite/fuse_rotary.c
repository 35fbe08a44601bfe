// A rotary embedding turns each pair of features by an angle. Which features pair up, and that both get the
// same angle, is proved by following each feature (lanes.h), so any way of slicing and joining them will do.
#include "rewrite/heads.h"
#include "rewrite/lanes.h"

enum { WIDEST = 1024 };

static ox_lane feature(ox_graph *g, ox_id x, int64_t index) {
    return ox_lane_origin(g, (ox_lane){x, 1, index, 1});
}

// 1 or -1 if feature i of `a` is feature j of `b` with that sign; else 0.
static int sign_between(ox_graph *g, ox_id a, int64_t i, ox_id b, int64_t j) {
    ox_lane first = feature(g, a, i);
    ox_lane second = feature(g, b, j);
    bool are_same = first.value == second.value && first.axes == second.axes && first.index == second.index;
    return are_same ? first.sign * second.sign : 0;
}

static int table_ratio(ox_graph *g, ox_id table, int64_t i, int64_t j) {
    return ox_lane_ratio(g, (ox_lane){table, 1, i, 1}, (ox_lane){table, 1, j, 1});
}

static bool may_turn(const ox_graph *g, ox_id x) {
    ox_dtype dtype = ox_dtype_of(g, x);
    return g->opset >= 23 && (dtype == OX_FLOAT32 || dtype == OX_FLOAT16) && ox_rank(g, x) == 4 &&
           ox_is_fixed(ox_dim(g, x, -1)) && ox_dim(g, x, -1) <= WIDEST && ox_dim(g, x, -1) % 2 == 0;
}

// The axis of x's heads, 1 or 2, along which the tables are broadcast; 0 if there is none.
static int head_axis(const ox_graph *g, ox_id x, ox_id cos, ox_id sin) {
    if (ox_rank(g, cos) < 1 || ox_rank(g, cos) > 4 || ox_rank(g, sin) < 1 || ox_rank(g, sin) > 4)
        return 0;
    for (int axis = -4; axis < -1; axis++) // nor may x be broadcast to them
        if (ox_dim(g, x, axis) == 1 && (ox_dim(g, cos, axis) != 1 || ox_dim(g, sin, axis) != 1))
            return 0;
    for (int axis = 1; axis <= 2; axis++)
        if (ox_dim(g, cos, axis - 4) == 1 && ox_dim(g, sin, axis - 4) == 1 && ox_is_fixed(ox_dim(g, x, axis)))
            return axis;
    return 0;
}

// As [batch, length, pairs], since the op broadcasts nothing.
static ox_id full_table(ox_graph *g, ox_match *m, ox_id table, ox_id x, int heads) {
    if (ox_rank(g, table) >= 4 - heads)
        table = OX_MAKE(Squeeze, ox_arg(table), OX_LIST(heads - 4));
    return ox_expand_to(g, m, table, (ox_sym[]){ox_dim(g, x, 0), ox_dim(g, x, 3 - heads), OX_UNKNOWN}, 3);
}

// The tables have one column for each pair.
static ox_id rotated(ox_graph *g, ox_match *m, ox_id x, ox_id cos, ox_id sin, bool is_interleaved) {
    int heads = head_axis(g, x, cos, sin);
    if (!heads || !cos || !sin)
        return 0;
    int64_t count = ox_dim(g, x, heads);
    int64_t turned = 2 * ox_dim(g, cos, -1);
    bool swaps = heads == 1 && ox_has_swapped_heads(g, x);
    bool is_by_position = heads == 2 || swaps;
    ox_id input = is_by_position ? ox_join_heads(g, m, swaps ? ox_swap_heads(g, m, x) : x) : x;
    ox_id y =
        OX_EMIT(g, RotaryEmbedding, ox_arg(input), ox_arg(full_table(g, m, cos, x, heads)),
                ox_arg(full_table(g, m, sin, x, heads)),
                ox_named("interleaved", is_interleaved ? ox_arg_int(1) : ox_arg(0)),
                ox_named("num_heads", is_by_position ? ox_arg_int(count) : ox_arg(0)),
                ox_named("rotary_embedding_dim", turned < ox_dim(g, x, -1) ? ox_arg_int(turned) : ox_arg(0)));
    y = is_by_position ? ox_split_heads(g, m, y, count) : y;
    return swaps ? ox_swap_heads(g, m, y) : y;
}

static ox_id first_of_each_pair(ox_graph *g, ox_match *m, ox_id table, bool is_interleaved) {
    int64_t width = ox_dim(g, table, -1);
    return OX_MAKE(Slice, ox_arg(table), OX_LIST(0), OX_LIST(is_interleaved ? width : width / 2), OX_LIST(-1),
                   OX_LIST(1 + is_interleaved));
}

typedef struct {
    ox_id x, cos, partners, sin;
} product_sum;

// Where the sum is a rotation with these pairs: the sign that makes its `sin` the sine of the angle. Else 0.
static int sign_of_sine(ox_graph *g, product_sum sum, bool is_interleaved) {
    int64_t pairs = ox_dim(g, sum.x, -1) / 2;
    int sign = 0;
    for (int64_t pair = 0; pair < pairs; pair++) {
        int64_t i = is_interleaved ? 2 * pair : pair;
        int64_t j = is_interleaved ? i + 1 : i + pairs;
        int first = sign_between(g, sum.partners, i, sum.x, j);
        int second = first ? sign_between(g, sum.partners, j, sum.x, i) : 0;
        if (!second || (pair && sign != -first) || table_ratio(g, sum.cos, i, j) != 1 ||
            first * second * table_ratio(g, sum.sin, i, j) != -1)
            return 0;
        sign = -first;
    }
    return sign;
}

OX_REWRITE(rotation_as_sum, "Add(Mul(x, cos), Mul(partners: Concat|Reshape|Gather(...), sin))") {
    product_sum sum = {OX_GOT(x), OX_GOT(cos), OX_GOT(partners), OX_GOT(sin)};
    ox_sym width = ox_dim(g, sum.x, -1);
    if (!may_turn(g, sum.x) || !ox_have_one_type(g, sum.x, sum.partners) || ox_dim(g, sum.cos, -1) != width ||
        ox_dim(g, sum.sin, -1) != width || !head_axis(g, sum.x, sum.cos, sum.sin))
        return 0;
    for (int is_interleaved = 0; is_interleaved < 2; is_interleaved++) {
        int sign = sign_of_sine(g, sum, is_interleaved);
        if (!sign)
            continue;
        ox_id sin = first_of_each_pair(g, m, sum.sin, is_interleaved);
        return rotated(g, m, sum.x, first_of_each_pair(g, m, sum.cos, is_interleaved),
                       sign < 0 ? OX_MAKE(Neg, ox_arg(sin)) : sin, is_interleaved);
    }
    return 0;
}

// Whether the features of `part` are those of `whole` from `start` on.
static bool is_run_of(ox_graph *g, ox_id part, ox_id whole, int64_t start) {
    int64_t count = ox_dim(g, part, -1);
    bool is_so = ox_rank(g, part) == 4 && ox_is_fixed(count) && start + count <= ox_dim(g, whole, -1);
    for (int64_t i = 0; is_so && i < count; i++)
        is_so = sign_between(g, part, i, whole, start + i) == 1;
    return is_so;
}

// What a Slice or a Split takes the value from, if that can be turned; else 0.
static ox_id whole_of(const ox_graph *g, ox_id part) {
    const ox_node *node = ox_producer(g, part, OX_OP_Slice);
    node = node ? node : ox_producer(g, part, OX_OP_Split);
    return node && may_turn(g, ox_input(g, node, 0)) ? ox_input(g, node, 0) : 0;
}

static ox_id features_of(ox_graph *g, ox_match *m, ox_id x, int64_t count) {
    return x && count < ox_dim(g, x, -1) ? OX_MAKE(Slice, ox_arg(x), OX_LIST(0), OX_LIST(count), OX_LIST(-1))
                                         : x;
}

OX_REWRITE(
    rotation_by_halves,
    "Concat(Sub(Mul(first, cos), Mul(second, sin)), Add(Mul(second, cos), Mul(first, sin)), axis=-1)") {
    ox_sym half = ox_dim(g, OX_GOT(first), -1);
    ox_id x = whole_of(g, OX_GOT(first));
    if (!x || ox_dim(g, OX_GOT(cos), -1) != half || ox_dim(g, OX_GOT(sin), -1) != half ||
        ox_dim(g, OX_GOT(second), -1) != half || !is_run_of(g, OX_GOT(first), x, 0) ||
        !is_run_of(g, OX_GOT(second), x, half))
        return 0;
    return rotated(g, m, features_of(g, m, x, 2 * half), OX_GOT(cos), OX_GOT(sin), false);
}

// The features that are not turned are joined on again.
OX_REWRITE(rotation_of_a_part, "Concat(y: RotaryEmbedding(part, cos, sin), rest, axis=-1)") {
    ox_node node = ox_maker(g, OX_GOT(y));
    ox_id x = whole_of(g, OX_GOT(part));
    ox_sym turned = ox_dim(g, OX_GOT(part), -1);
    if (!x || ox_dim(g, m->root, -1) != ox_dim(g, x, -1) || ox_node_int(&node, "rotary_embedding_dim", 0) ||
        !is_run_of(g, OX_GOT(part), x, 0) || !is_run_of(g, OX_GOT(rest), x, turned))
        return 0;
    return rotated(g, m, x, OX_MAKE(Unsqueeze, ox_arg(OX_GOT(cos)), OX_LIST(1)),
                   OX_MAKE(Unsqueeze, ox_arg(OX_GOT(sin)), OX_LIST(1)), ox_node_int(&node, "interleaved", 0));
}

OX_FAMILY(ox_fuse_rotary, .stages = OX_FUSING,
          OX_RULES(&rotation_as_sum, &rotation_by_halves, &rotation_of_a_part));
