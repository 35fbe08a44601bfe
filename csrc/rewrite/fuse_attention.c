// Written-out attention becomes the standard op, by head. attention_layout.c then chooses its layout.
#include <math.h>

#include "rewrite/masks.h"
#include "rewrite/nan_scores.h"

enum { MOST_STEPS = 9 };

// The scores are `softcap(scale * query @ columns) + bias`.
typedef struct {
    ox_id query, columns, bias;
    double scale, softcap;
    bool is_overwritten;              // in places, by a mask
    bool has_floor;                   // so that a query that sees no key gets the mean of the values
    bool is_reshaped;                 // on the way, but for its last two axes
    bool is_widened;                  // to float32, which a mask needs
    bool screens_query, screens_keys; // given: their NaN is to go through the bias, where a mask can hide it
} scores;

static bool is_narrow_or_float(ox_dtype dtype) {
    return dtype == OX_FLOAT32 || dtype == OX_FLOAT16;
}

// If the value is a tensor times a positive number: the tensor, with the number multiplied into `factor`.
static ox_id unscaled(ox_graph *g, ox_id value, double *factor) {
    bool divides = ox_producer(g, value, OX_OP_Div);
    if (!divides && !ox_producer(g, value, OX_OP_Mul))
        return 0;
    ox_node node = ox_maker(g, value);
    uint32_t side = divides || ox_is_constant(g, ox_input(g, &node, 1));
    double number = ox_number(g, ox_input(g, &node, side));
    if (!(number > 0x1p-30 && number < 0x1p30) || !ox_have_one_type(g, value, ox_input(g, &node, !side)))
        return 0;
    *factor *= divides ? 1 / number : number;
    return ox_input(g, &node, !side);
}

static ox_id without_scales(ox_graph *g, ox_id value, double *factor) {
    for (ox_id inner; (inner = unscaled(g, value, factor));)
        value = inner;
    return value;
}

static ox_id plus(ox_graph *g, ox_match *m, ox_id bias, ox_id addend) {
    return bias ? OX_MAKE(Add, ox_arg(bias), ox_arg(addend)) : addend;
}

// As the size of `x[:1]` is, which is 0 for an empty `x`.
static bool is_single(ox_graph *g, ox_sym size) {
    return size != OX_UNKNOWN && ox_sym_at_most(&g->syms, size, 1) == OX_YES;
}

// Whether one of the two is sure to be broadcast, which the op does not do.
static bool is_broadcast(ox_graph *g, ox_sym a, ox_sym b) {
    return is_single(g, a) != is_single(g, b);
}

static bool read_scores(ox_graph *g, ox_match *m, ox_id value, int steps, scores *found);

// The scores at this input of a node that masks them. The op does not repeat them for a larger mask.
static bool read_operand(ox_graph *g, ox_match *m, const ox_node *node, uint32_t input, int steps,
                         scores *found) {
    ox_id operand = ox_input(g, node, input);
    for (int axis = -ox_rank(g, node->first_output); axis < 0; axis++)
        if (is_single(g, ox_dim(g, operand, axis)) && !is_single(g, ox_dim(g, node->first_output, axis)))
            return false;
    return read_scores(g, m, operand, steps, found);
}

// A number this low swallows any score, so putting it in a score's place is the same as adding it.
static bool read_masked(ox_graph *g, ox_match *m, const ox_node *where, int steps, scores *found) {
    for (uint32_t filled = 1; filled <= 2; filled++) {
        ox_id fill = ox_input(g, where, filled);
        if (!(ox_number(g, fill) <= -1e30) || !read_operand(g, m, where, 3 - filled, steps, found))
            continue;
        found->is_overwritten = true;
        found->has_floor |= ox_number(g, fill) > -INFINITY;
        ox_operand rest = found->bias ? ox_arg(found->bias) : ox_arg_real(0);
        found->bias = OX_MAKE(Where, ox_arg(ox_input(g, where, 0)), filled == 1 ? ox_arg(fill) : rest,
                              filled == 1 ? rest : ox_arg(fill));
        return found->bias != 0;
    }
    return false;
}

// The operand of a Tanh, whose result a trace clips to its range; else 0.
static ox_id under_tanh(ox_graph *g, ox_id value) {
    if (ox_producer(g, value, OX_OP_Clip)) {
        ox_node clip = ox_maker(g, value);
        if (ox_number(g, ox_input(g, &clip, 1)) == -1 && ox_number(g, ox_input(g, &clip, 2)) == 1)
            value = ox_input(g, &clip, 0);
    }
    const ox_node *curve = ox_producer(g, value, OX_OP_Tanh);
    return curve ? ox_input(g, curve, 0) : 0;
}

// A soft cap is `cap * tanh(x / cap)`, which is `factor * tanh(inner)` for a cap of that factor.
static bool read_scaled(ox_graph *g, ox_match *m, ox_id inner, double factor, int steps, scores *found) {
    if (under_tanh(g, inner)) {
        if (!read_scores(g, m, under_tanh(g, inner), steps, found) || found->bias || found->softcap)
            return false;
        found->softcap = factor;
    } else if (read_scores(g, m, inner, steps, found)) {
        found->softcap *= factor;
    } else {
        return false;
    }
    found->scale *= factor;
    if (found->bias)
        found->bias = OX_MAKE(Mul, ox_arg(found->bias), ox_arg_real(factor));
    return true;
}

// Models join the axes of the batch and of the heads for a product, and part them for the mask.
static bool follow_reshape(ox_graph *g, ox_match *m, ox_id reshaped, scores *found) {
    ox_node node = ox_maker(g, reshaped);
    const ox_type *from = ox_type_of(g, ox_input(g, &node, 0));
    const ox_type *to = ox_type_of(g, reshaped);
    if (from->rank < 3 || from->rank > 4 || to->rank < 3 || to->rank > 4 || !ox_is_known_reshape(g, &node))
        return false;
    for (int i = 1; i <= 2; i++)
        if (!ox_rely_on_equal(g, from->dims[from->rank - i], to->dims[to->rank - i]))
            return false;
    found->is_reshaped = true;
    if (!found->bias)
        return true;
    ox_id whole = ox_expand_to(g, m, found->bias, from->dims, from->rank);
    found->bias = OX_MAKE(Reshape, ox_arg(whole), ox_arg_syms(to->dims, (size_t)to->rank));
    return found->bias != 0;
}

// Only a mask takes a score so low.
static bool read_clamped(ox_graph *g, ox_match *m, const ox_node *max, int steps, scores *found) {
    ox_id least = ox_input(g, max, 1);
    if (max->input_count != 2 || !(ox_number(g, least) <= -1e30) ||
        !read_scores(g, m, ox_input(g, max, 0), steps, found) || !found->bias)
        return false;
    found->has_floor = true;
    found->bias = OX_MAKE(Max, ox_arg(found->bias), ox_arg(least));
    return found->bias != 0;
}

// The runtime's processors multiply in float32 anyway, so all of the attention may.
static bool read_widened(ox_graph *g, ox_match *m, const ox_node *cast, int steps, scores *found) {
    if (ox_target_of(m) != OX_FOR_RUNTIME || ox_dtype_of(g, cast->first_output) != OX_FLOAT32 ||
        !read_scores(g, m, ox_input(g, cast, 0), steps, found))
        return false;
    found->is_widened = true;
    found->bias =
        found->bias ? OX_MAKE(Cast, ox_arg(found->bias), ox_named("to", ox_arg_int(OX_FLOAT32))) : 0;
    return !g->error.status;
}

// The operand with zeros for the vectors that are not finite.
static ox_id screened(ox_graph *g, ox_match *m, ox_id x, int axis, scores *found) {
    ox_id nan = ox_nan_along(g, m, x, axis);
    found->bias = plus(g, m, found->bias, nan);
    return OX_MAKE(Where, ox_arg(OX_MAKE(IsNaN, ox_arg(nan))), ox_arg_real(0), ox_arg(x));
}

static bool read_product(ox_graph *g, ox_match *m, const ox_node *product, scores *found) {
    *found = (scores){.query = ox_input(g, product, 0),
                      .columns = ox_input(g, product, 1),
                      .scale = 1,
                      .screens_query = found->screens_query,
                      .screens_keys = found->screens_keys};
    if (ox_rank(g, found->query) < 2 || ox_rank(g, found->columns) < 2)
        return false;
    found->query = found->screens_query ? screened(g, m, found->query, -1, found) : found->query;
    found->columns = found->screens_keys ? screened(g, m, found->columns, -2, found) : found->columns;
    return !g->error.status;
}

static bool read_scores(ox_graph *g, ox_match *m, ox_id value, int steps, scores *found) {
    if (ox_value_at(g, value)->kind != OX_VALUE_NODE || !ox_is_read_once(m, value) || ++steps > MOST_STEPS ||
        !is_narrow_or_float(ox_dtype_of(g, value)))
        return false;
    ox_node node = ox_maker(g, value);
    double factor = 1;
    ox_id inner = unscaled(g, value, &factor);
    if (inner)
        return read_scaled(g, m, inner, factor, steps, found);
    switch (node.schema->op) {
    case OX_OP_MatMul: return read_product(g, m, &node, found);
    case OX_OP_Where: return read_masked(g, m, &node, steps, found);
    case OX_OP_Max: return read_clamped(g, m, &node, steps, found);
    case OX_OP_Cast: return read_widened(g, m, &node, steps, found);
    case OX_OP_Reshape:
        return read_scores(g, m, ox_input(g, &node, 0), steps, found) && follow_reshape(g, m, value, found);
    case OX_OP_Add:
        for (uint32_t side = 0; side < 2; side++) {
            if (read_operand(g, m, &node, side, steps, found)) {
                found->bias = plus(g, m, found->bias, ox_input(g, &node, !side));
                return found->bias != 0;
            }
        }
        return false;
    default: return false;
    }
}

static ox_id transposed_matrices(ox_graph *g, ox_match *m, ox_id x) {
    int rank = ox_rank(g, x);
    ox_sym order[] = {0, 1, 2, 3, 4};
    order[rank - 2] = rank - 1;
    order[rank - 1] = rank - 2;
    return OX_MAKE(Transpose, ox_arg(x), ox_named("perm", ox_arg_syms(order, (size_t)rank)));
}

// Scores of rank 3 have one head. Those of rank 5 have their heads in groups that share keys.
static ox_id by_head(ox_graph *g, ox_match *m, ox_id x, int scores_rank) {
    int rank = ox_rank(g, x);
    if (scores_rank == 3 && rank == 3)
        return OX_MAKE(Unsqueeze, ox_arg(x), OX_LIST(1));
    if (scores_rank != 5 || rank < 3)
        return x;
    if (rank < 5)
        return ox_dim(g, x, -3) == 1 && ox_dim(g, x, -4) == 1 ? x : 0;
    if (ox_dim(g, x, 2) == 1)
        return OX_MAKE(Squeeze, ox_arg(x), OX_LIST(2));
    if (!ox_is_fixed(ox_dim(g, x, 1)) || !ox_is_fixed(ox_dim(g, x, 2)))
        return 0;
    return OX_MAKE(
        Reshape, ox_arg(x),
        OX_LIST(ox_dim(g, x, 0), ox_dim(g, x, 1) * ox_dim(g, x, 2), ox_dim(g, x, 3), ox_dim(g, x, 4)));
}

// The heads from which each was repeated, one after the other; else the value itself.
static ox_id unrepeated(ox_graph *g, ox_match *m, ox_id x) {
    const ox_node *reshape = ox_producer(g, x, OX_OP_Reshape);
    reshape = reshape ? reshape : ox_producer(g, x, OX_OP_Squeeze); // of a single head
    ox_id repeated = reshape ? ox_input(g, reshape, 0) : x;
    const ox_node *repeat = ox_producer(g, repeated, OX_OP_Expand);
    repeat = repeat ? repeat : ox_producer(g, repeated, OX_OP_Tile);
    ox_id few = repeat ? ox_input(g, repeat, 0) : 0;
    int rank = reshape ? 5 : 4;
    if (!few || ox_rank(g, few) != rank || ox_rank(g, repeated) != rank || ox_dim(g, few, -3) != 1 ||
        !ox_is_fixed(ox_dim(g, repeated, 1)) || !ox_is_fixed(ox_dim(g, repeated, -3)) ||
        (reshape && (ox_dim(g, few, 1) != ox_dim(g, repeated, 1) ||
                     ox_dim(g, x, OX_HEADS) != ox_dim(g, few, 1) * ox_dim(g, repeated, 2))))
        return x;
    static const int kept[] = {0, -2, -1};
    for (uint32_t i = 0; i < OX_COUNT(kept); i++)
        if (!ox_rely_on_equal(g, ox_dim(g, few, kept[i]), ox_dim(g, x, kept[i])))
            return x;
    return reshape ? OX_MAKE(Squeeze, ox_arg(few), OX_LIST(2)) : few;
}

static bool fits_the_op(ox_graph *g, ox_id query, ox_id keys, ox_id values) {
    OX_BECAUSE(attention_needs_full_operands);
    if (!query || !keys || !values)
        return false;
    ox_sym heads = ox_dim(g, query, OX_HEADS);
    ox_sym shared = ox_dim(g, keys, OX_HEADS);
    return ox_is_fixed(heads) && ox_is_fixed(shared) && heads % shared == 0 &&
           ox_dim(g, values, OX_HEADS) == shared && ox_is_fixed(ox_dim(g, query, OX_WIDTH)) &&
           ox_is_fixed(ox_dim(g, values, OX_WIDTH)) && ox_dim(g, query, OX_BATCH) &&
           ox_dim(g, query, OX_LENGTH) && ox_dim(g, keys, OX_LENGTH) &&
           !is_broadcast(g, ox_dim(g, query, 0), ox_dim(g, keys, 0)) &&
           !is_broadcast(g, ox_dim(g, query, 0), ox_dim(g, values, 0));
}

static bool is_named(const ox_graph *g, ox_sym size) {
    return ox_sym_is_expr(size) && !ox_sym_info(&g->syms, size)->depth &&
           !ox_sym_info(&g->syms, size)->is_fresh;
}

// A batch under another name may be 1, as when many queries look at one memory.
static ox_id with_batch_of(ox_graph *g, ox_match *m, ox_id x, ox_sym batch) {
    ox_sym own = ox_dim(g, x, OX_BATCH);
    return own != batch && is_named(g, own) && is_named(g, batch)
               ? OX_MAKE(Expand, ox_arg(x), OX_LIST(batch, 1, 1, 1))
               : x;
}

static ox_id full_bias(ox_graph *g, ox_match *m, ox_id bias, ox_id query, ox_id keys) {
    ox_sym sizes[] = {OX_UNKNOWN, OX_UNKNOWN, ox_dim(g, query, OX_LENGTH), ox_dim(g, keys, OX_LENGTH)};
    return ox_expand_to(g, m, bias, sizes, 4);
}

static bool read_hiding_nan(ox_graph *g, ox_match *m, ox_id value, ox_id values, scores *found) {
    if (!read_scores(g, m, value, 0, found))
        return false;
    found->screens_query =
        found->is_overwritten && found->has_floor && !ox_is_finite_with(g, found->query, values);
    found->screens_keys = found->is_overwritten && !ox_is_finite_with(g, found->columns, values);
    return !(found->screens_query || found->screens_keys) || read_scores(g, m, value, 0, found);
}

// Scores that were computed with the batch and the heads on one axis, and then parted for good.
static void part_heads(ox_graph *g, ox_match *m, ox_id parted, scores *found) {
    if (!found->is_reshaped || ox_rank(g, parted) != 4 || ox_rank(g, found->query) != 3 ||
        ox_rank(g, found->columns) != 3 || ox_dim(g, parted, OX_BATCH) == OX_UNKNOWN ||
        !ox_is_fixed(ox_dim(g, parted, OX_HEADS)) || !ox_is_fixed(ox_dim(g, found->query, -1)) ||
        !ox_is_fixed(ox_dim(g, found->columns, -2)) ||
        !ox_rely_on_equal(g, ox_dim(g, found->query, 0), ox_dim(g, found->columns, 0)))
        return;
    ox_id operands[] = {found->query, transposed_matrices(g, m, found->columns)};
    for (int i = 0; i < 2 && operands[i]; i++)
        operands[i] = OX_MAKE(Reshape, ox_arg(operands[i]),
                              OX_LIST(ox_dim(g, parted, OX_BATCH), ox_dim(g, parted, OX_HEADS),
                                      ox_dim(g, operands[i], 1), ox_dim(g, operands[i], 2)));
    if (!operands[0] || !operands[1])
        return;
    found->query = operands[0];
    found->columns = transposed_matrices(g, m, operands[1]);
    found->is_reshaped = false;
}

// What weights of 0 give, in place of the NaN of a row of scores.
static ox_id with_zeroed_rows(ox_graph *g, ox_match *m, ox_id y, const scores *found, ox_id values) {
    if (!y || (ox_is_finite_with(g, found->query, values) && ox_is_finite_with(g, found->columns, values) &&
               ox_is_finite_with(g, found->bias, values)))
        return y;
    y = ox_simplify(m, y);
    return OX_EMIT(g, Where, ox_arg(OX_MAKE(IsNaN, ox_arg(y))), ox_arg(ox_nan_along(g, m, values, -2)),
                   ox_arg(y));
}

#define SOFTMAX "Softmax(Cast?(scores), axis=-1)"

// torch's exporters write the second form, in which a query that sees no key gets zeros.
#define WEIGHTS "(softmax: " SOFTMAX " | Where(zeroed: IsNaN(softmax: " SOFTMAX "), 0, softmax))"

OX_REWRITE(written_attention, "MatMul(weights: Reshape?(Cast?(" WEIGHTS "), _), values)") {
    int rank = ox_rank(g, m->root);
    ox_id values = OX_GOT(values);
    scores found = {0};
    if (g->opset < 23 || rank < 3 || rank > 5 || ox_rank(g, values) != rank ||
        !is_narrow_or_float(ox_dtype_of(g, OX_GOT(softmax))) || !ox_is_read_once(m, OX_GOT(weights)) ||
        ox_reader_count(m, OX_GOT(softmax)) > 1U + (OX_GOT(zeroed) != 0) ||
        !read_hiding_nan(g, m, OX_GOT(scores), values, &found))
        return 0;
    if (rank == 4)
        part_heads(g, m, OX_GOT(scores), &found);
    if (ox_rank(g, found.query) != rank || ox_rank(g, found.columns) != rank ||
        ox_dtype_of(g, found.query) != ox_dtype_of(g, values) ||
        (found.bias && ox_rank(g, found.bias) == OX_NO_RANK))
        return 0;
    if ((ox_producer(g, OX_GOT(weights), OX_OP_Reshape) && !follow_reshape(g, m, OX_GOT(weights), &found)) ||
        (found.is_reshaped && (rank != 3 || ox_rank(g, OX_GOT(weights)) != 3)))
        return 0;
    ox_id grouped = without_scales(g, found.query, &found.scale);
    ox_id keys = transposed_matrices(g, m, without_scales(g, found.columns, &found.scale));
    keys = without_scales(g, keys, &found.scale);
    if (rank == 5 &&
        (ox_dim(g, keys, 2) != 1 || ox_dim(g, values, 2) != 1 || ox_dim(g, keys, 1) != ox_dim(g, grouped, 1)))
        return 0;
    ox_id query = by_head(g, m, grouped, rank);
    ox_id bias = found.bias ? by_head(g, m, found.bias, rank) : 0;
    keys = by_head(g, m, keys, rank);
    values = by_head(g, m, values, rank);
    if ((found.bias && !bias) || !fits_the_op(g, query, keys, values) ||
        (bias && ox_dim(g, bias, -3) != 1 && ox_dim(g, bias, -3) != ox_dim(g, query, OX_HEADS)) ||
        (rank == 4 && ox_dim(g, keys, OX_HEADS) != 1 &&
         ox_dim(g, keys, OX_HEADS) != ox_dim(g, query, OX_HEADS)))
        return 0;
    ox_sym query_batch = ox_dim(g, query, OX_BATCH);
    query = with_batch_of(g, m, query, ox_dim(g, keys, OX_BATCH));
    keys = with_batch_of(g, m, keys, query_batch);
    values = with_batch_of(g, m, values, query_batch);
    ox_id *operands[] = {&query, &keys, &values};
    for (uint32_t i = 0; found.is_widened && i < OX_COUNT(operands) && *operands[i]; i++)
        *operands[i] = ox_simplify(m, ox_cast(g, *operands[i], OX_FLOAT32));
    if (bias)
        bias = full_bias(g, m, ox_bias_for_attention(g, m, bias, !OX_GOT(zeroed)), query, keys);
    ox_id y = OX_MAKE(Attention, ox_arg(query), ox_arg(keys), ox_arg(values), ox_arg(bias),
                      ox_named("scale", ox_arg_real(found.scale)),
                      ox_named("softcap", found.softcap ? ox_arg_real(found.softcap) : ox_arg(0)));
    if (y && found.is_widened)
        y = ox_cast(g, ox_simplify(m, y), ox_dtype_of(g, m->root));
    if (y && rank != 4)
        y = rank == 3 ? OX_EMIT(g, Squeeze, ox_arg(y), OX_LIST(1))
                      : OX_EMIT(g, Reshape, ox_arg(y), ox_arg_syms(ox_type_of(g, m->root)->dims, 5));
    return OX_GOT(zeroed) ? with_zeroed_rows(g, m, y, &found, OX_GOT(values)) : y;
}

OX_REWRITE(shared_heads, "Attention(query, keys: Reshape|Squeeze|Expand|Tile(...), values, _)") {
    ox_node node = ox_maker(g, m->root);
    if (node.output_count > 1 || ox_rank(g, m->root) != 4)
        return 0;
    ox_id inputs[] = {OX_GOT(query), unrepeated(g, m, OX_GOT(keys)), unrepeated(g, m, OX_GOT(values)),
                      ox_input(g, &node, 3)};
    if (inputs[1] == OX_GOT(keys) || !fits_the_op(g, inputs[0], inputs[1], inputs[2]))
        return 0;
    const ox_attr *attrs = ox_attrs_with(g, node.attrs, "kv_num_heads", ox_arg(0));
    attrs = ox_attrs_with(g, attrs, "q_num_heads", ox_arg(0));
    return ox_result(ox_append(g, &(ox_node_spec){node.schema, attrs, inputs, node.input_count, 1, true}), 0);
}

// The op itself gives zeros to a query that sees no key.
OX_REWRITE(zeros_for_blind_rows, "Where(sees, y: Attention(_, _, _, bias), 0)") {
    ox_node node = ox_maker(g, OX_GOT(y));
    if (node.output_count > 1 || ox_rank(g, OX_GOT(y)) != 4 || ox_rank(g, m->root) != 4 ||
        !ox_is_read_once(m, OX_GOT(y)) || ox_dtype_of(g, OX_GOT(bias)) == OX_BOOL)
        return 0;
    return ox_remake(m, OX_GOT(y), 3, ox_bias_with_zero_rows(g, m, OX_GOT(bias), OX_GOT(sees)), node.attrs);
}

OX_FAMILY(ox_fuse_attention, .stages = OX_FUSING,
          OX_RULES(&written_attention, &shared_heads, &zeros_for_blind_rows));
