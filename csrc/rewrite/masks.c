#include "rewrite/masks.h"

#include <float.h>
#include <math.h>

#include "tensor/masks.h"

enum { FARTHEST = 12 };

// ---- The numbers in a bias

static double lowest_of(ox_dtype dtype) {
    return dtype == OX_FLOAT16 ? -65504 : -FLT_MAX;
}

static double next_to_lowest(ox_dtype dtype) {
    return dtype == OX_FLOAT16 ? -65472 : nextafterf(-FLT_MAX, 0);
}

static bool only_moves_elements(ox_op op) {
    return op == OX_OP_Expand || op == OX_OP_Unsqueeze || op == OX_OP_Squeeze || op == OX_OP_Reshape ||
           op == OX_OP_Transpose || op == OX_OP_Slice || op == OX_OP_Gather || op == OX_OP_Tile;
}

static bool may_hold(ox_graph *g, ox_id value, double number, int depth) {
    ox_op op = ox_op_of(g, value);
    const void *bytes = ox_small_constant(g, value);
    for (int64_t i = 0; bytes && i < ox_element_count(ox_type_of(g, value)); i++)
        if (ox_element_number(ox_dtype_of(g, value), bytes, (size_t)i) == number)
            return true;
    if (bytes || depth > FARTHEST)
        return !bytes;
    if (op == OX_OP_Where)
        return may_hold(g, ox_operand_of(g, value, 1), number, depth + 3) ||
               may_hold(g, ox_operand_of(g, value, 2), number, depth + 3);
    return !only_moves_elements(op) || may_hold(g, ox_operand_of(g, value, 0), number, depth + 1);
}

static ox_id without_lowest(ox_graph *g, ox_match *m, ox_id bias, int depth) {
    OX_BECAUSE(attention_hides_lowest_float);
    ox_dtype dtype = ox_dtype_of(g, bias);
    if (!may_hold(g, bias, lowest_of(dtype), 0))
        return bias;
    if (ox_op_of(g, bias) == OX_OP_Where && depth < 2) // its choices are smaller than it, and often constant
        return OX_MAKE(Where, ox_arg(ox_operand_of(g, bias, 0)),
                       ox_arg(without_lowest(g, m, ox_operand_of(g, bias, 1), depth + 1)),
                       ox_arg(without_lowest(g, m, ox_operand_of(g, bias, 2), depth + 1)));
    ox_id is_lowest = OX_MAKE(Equal, ox_arg(bias), ox_arg_real(lowest_of(dtype)));
    return OX_MAKE(Where, ox_arg(is_lowest), ox_arg_real(next_to_lowest(dtype)), ox_arg(bias));
}

// Zero times a row's largest element is NaN just where Softmax would give NaN.
static ox_id with_spoilt_blind_rows(ox_graph *g, ox_match *m, ox_id bias) {
    ox_id largest = OX_MAKE(ReduceMax, ox_arg(bias), OX_LIST(-1));
    return OX_MAKE(Add, ox_arg(bias), ox_arg(OX_MAKE(Mul, ox_arg(largest), ox_arg_real(0))));
}

ox_id ox_bias_for_attention(ox_graph *g, ox_match *m, ox_id bias, bool spoils_blind_rows) {
    bool spoils = spoils_blind_rows && may_hold(g, bias, -INFINITY, 0);
    bias = without_lowest(g, m, bias, 0);
    if (ox_rank(g, bias) < 1)
        bias = OX_MAKE(Reshape, ox_arg(bias), OX_LIST(1));
    return spoils ? with_spoilt_blind_rows(g, m, bias) : bias;
}

// ---- Blind rows

// The flags whose last axis `any` reduces and keeps, in one of the spellings of that; else 0.
static ox_id flags_under_any(ox_graph *g, ox_id any) {
    if (ox_op_of(g, any) == OX_OP_Cast ||
        (ox_op_of(g, any) == OX_OP_Greater && ox_number(g, ox_operand_of(g, any, 1)) == 0))
        any = ox_operand_of(g, any, 0);
    ox_dtype dtype = ox_dtype_of(g, any);
    bool is_sum = ox_op_of(g, any) == OX_OP_ReduceSum &&
                  (dtype == OX_INT32 || dtype == OX_INT64 || dtype == OX_FLOAT32);
    if (ox_op_of(g, any) != OX_OP_ReduceMax && !is_sum)
        return 0;
    ox_node node = ox_maker(g, any);
    ox_integers axes = ox_integers_at(g, &node, 1);
    ox_id flags = ox_input(g, &node, 0);
    if (axes.count != 1 || (axes.items[0] != -1 && axes.items[0] != ox_rank(g, flags) - 1) ||
        !ox_node_int(&node, "keepdims", 1))
        return 0;
    flags = ox_op_of(g, flags) == OX_OP_Cast && dtype != OX_BOOL ? ox_operand_of(g, flags, 0) : flags;
    return ox_dtype_of(g, flags) == OX_BOOL ? flags : 0;
}

// Whether the flags are true just where the bias is above -inf, or is NaN.
static bool marks_seen_keys(ox_graph *g, ox_match *m, ox_id flags, ox_id bias) {
    if (ox_op_of(g, bias) == OX_OP_Where && ox_operand_of(g, bias, 0) == flags)
        return isfinite(ox_number(g, ox_operand_of(g, bias, 1))) &&
               ox_number(g, ox_operand_of(g, bias, 2)) == -INFINITY;
    ox_id hidden = ox_op_of(g, flags) == OX_OP_Not ? ox_operand_of(g, flags, 0) : 0;
    return (ox_op_of(g, hidden) == OX_OP_LessOrEqual || ox_op_of(g, hidden) == OX_OP_Equal) &&
           ox_number(g, ox_operand_of(g, hidden, 1)) == -INFINITY &&
           without_lowest(g, m, ox_operand_of(g, hidden, 0), 0) == bias;
}

// Whether the node puts axes of size 1 in front, or broadcasts.
static bool only_broadcasts(const ox_graph *g, ox_id value) {
    ox_op op = ox_op_of(g, value);
    if (op != OX_OP_Unsqueeze && op != OX_OP_Reshape)
        return op == OX_OP_Expand;
    const ox_type *type = ox_type_of(g, value);
    const ox_type *old = ox_type_of(g, ox_operand_of(g, value, 0));
    return old->rank != OX_NO_RANK && old->rank <= type->rank &&
           memcmp(old->dims, type->dims + type->rank - old->rank, (size_t)old->rank * sizeof(ox_sym)) == 0;
}

ox_id ox_bias_with_zero_rows(ox_graph *g, ox_match *m, ox_id bias, ox_id sees) {
    ox_id flags = flags_under_any(g, sees);
    if (!flags)
        return 0;
    if (only_broadcasts(g, bias)) {
        ox_id inner = ox_bias_with_zero_rows(g, m, ox_operand_of(g, bias, 0), sees);
        return inner ? ox_remake(m, bias, 0, inner, ox_maker(g, bias).attrs) : 0;
    }
    if (ox_op_of(g, bias) == OX_OP_Add && with_spoilt_blind_rows(g, m, ox_operand_of(g, bias, 0)) == bias)
        bias = ox_operand_of(g, bias, 0);
    return marks_seen_keys(g, m, flags, bias) ? bias : 0;
}

// ---- Causality

bool ox_hides_later_keys(ox_graph *g, ox_id bias, ox_sym past) {
    ox_sym sizes[] = {past, ox_dim(g, bias, -2), ox_dim(g, bias, -1)};
    bool hides = past != OX_UNKNOWN && ox_mask_hides_later_columns(g, bias, past);
    for (uint32_t i = 0; hides && i < OX_COUNT(sizes); i++)
        ox_sym_rely(&g->syms, sizes[i], OX_RELIES_ON_VALUE);
    return hides;
}
