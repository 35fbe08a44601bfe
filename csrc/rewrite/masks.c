#include "rewrite/masks.h"

#include <float.h>
#include <math.h>

enum { FARTHEST = 12 };

static ox_op op_of(const ox_graph *g, ox_id value) {
    return ox_value_at(g, value)->kind == OX_VALUE_NODE ? ox_maker(g, value).schema->op : OX_OP_COUNT;
}

static ox_id operand(const ox_graph *g, ox_id value, uint32_t position) {
    ox_node node = ox_maker(g, value);
    return ox_input(g, &node, position);
}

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
    ox_op op = op_of(g, value);
    const void *bytes = ox_small_constant(g, value);
    for (int64_t i = 0; bytes && i < ox_element_count(ox_type_of(g, value)); i++)
        if (ox_element_number(ox_dtype_of(g, value), bytes, (size_t)i) == number)
            return true;
    if (bytes || depth > FARTHEST)
        return !bytes;
    if (op == OX_OP_Where)
        return may_hold(g, operand(g, value, 1), number, depth + 3) ||
               may_hold(g, operand(g, value, 2), number, depth + 3);
    return !only_moves_elements(op) || may_hold(g, operand(g, value, 0), number, depth + 1);
}

static ox_id without_lowest(ox_graph *g, ox_match *m, ox_id bias, int depth) {
    OX_BECAUSE(attention_hides_lowest_float);
    ox_dtype dtype = ox_dtype_of(g, bias);
    if (!may_hold(g, bias, lowest_of(dtype), 0))
        return bias;
    if (op_of(g, bias) == OX_OP_Where && depth < 2) // its choices are smaller than it, and often constant
        return OX_MAKE(Where, ox_arg(operand(g, bias, 0)),
                       ox_arg(without_lowest(g, m, operand(g, bias, 1), depth + 1)),
                       ox_arg(without_lowest(g, m, operand(g, bias, 2), depth + 1)));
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
    if (op_of(g, any) == OX_OP_Cast ||
        (op_of(g, any) == OX_OP_Greater && ox_number(g, operand(g, any, 1)) == 0))
        any = operand(g, any, 0);
    ox_dtype dtype = ox_dtype_of(g, any);
    bool is_sum =
        op_of(g, any) == OX_OP_ReduceSum && (dtype == OX_INT32 || dtype == OX_INT64 || dtype == OX_FLOAT32);
    if (op_of(g, any) != OX_OP_ReduceMax && !is_sum)
        return 0;
    ox_node node = ox_maker(g, any);
    ox_integers axes = ox_integers_at(g, &node, 1);
    ox_id flags = ox_input(g, &node, 0);
    if (axes.count != 1 || (axes.items[0] != -1 && axes.items[0] != ox_rank(g, flags) - 1) ||
        !ox_node_int(&node, "keepdims", 1))
        return 0;
    flags = op_of(g, flags) == OX_OP_Cast && dtype != OX_BOOL ? operand(g, flags, 0) : flags;
    return ox_dtype_of(g, flags) == OX_BOOL ? flags : 0;
}

// Whether the flags are true just where the bias is above -inf, or is NaN.
static bool marks_seen_keys(ox_graph *g, ox_match *m, ox_id flags, ox_id bias) {
    if (op_of(g, bias) == OX_OP_Where && operand(g, bias, 0) == flags)
        return isfinite(ox_number(g, operand(g, bias, 1))) && ox_number(g, operand(g, bias, 2)) == -INFINITY;
    ox_id hidden = op_of(g, flags) == OX_OP_Not ? operand(g, flags, 0) : 0;
    return (op_of(g, hidden) == OX_OP_LessOrEqual || op_of(g, hidden) == OX_OP_Equal) &&
           ox_number(g, operand(g, hidden, 1)) == -INFINITY &&
           without_lowest(g, m, operand(g, hidden, 0), 0) == bias;
}

// Whether the node puts axes of size 1 in front, or broadcasts.
static bool only_broadcasts(const ox_graph *g, ox_id value) {
    ox_op op = op_of(g, value);
    if (op != OX_OP_Unsqueeze && op != OX_OP_Reshape)
        return op == OX_OP_Expand;
    const ox_type *type = ox_type_of(g, value);
    const ox_type *old = ox_type_of(g, operand(g, value, 0));
    return old->rank != OX_NO_RANK && old->rank <= type->rank &&
           memcmp(old->dims, type->dims + type->rank - old->rank, (size_t)old->rank * sizeof(ox_sym)) == 0;
}

ox_id ox_bias_with_zero_rows(ox_graph *g, ox_match *m, ox_id bias, ox_id sees) {
    ox_id flags = flags_under_any(g, sees);
    if (!flags)
        return 0;
    if (only_broadcasts(g, bias)) {
        ox_id inner = ox_bias_with_zero_rows(g, m, operand(g, bias, 0), sees);
        return inner ? ox_remake(m, bias, 0, inner, ox_maker(g, bias).attrs) : 0;
    }
    if (op_of(g, bias) == OX_OP_Add && with_spoilt_blind_rows(g, m, operand(g, bias, 0)) == bias)
        bias = operand(g, bias, 0);
    return marks_seen_keys(g, m, flags, bias) ? bias : 0;
}

// ---- Causality

typedef struct {
    ox_graph *g;
    ox_sym past, queries, keys;
    int fuel;
} grid;

// An integer that is `rows * row + columns * column + offset` all over the scores.
typedef struct {
    int rows, columns;
    ox_sym offset;
} plane;

// The only axis that is not 1, counted from the back; 0 if there is none, or several.
static int only_long_axis(const ox_type *type) {
    int found = 0;
    for (int i = 0; i < type->rank; i++) {
        if (type->dims[i] != 1 && found)
            return 0;
        found = type->dims[i] != 1 ? i - type->rank : found;
    }
    return found;
}

// `axis` is where the scores have the value's only long axis, or 0 if the value broadcasts as it is.
static bool plane_of(grid *at, ox_id value, int axis, plane *found) {
    ox_graph *g = at->g;
    const ox_type *type = ox_type_of(g, value);
    if (--at->fuel < 0 || (type->dtype != OX_INT64 && type->dtype != OX_INT32))
        return false;
    ox_integers known = ox_element_count(type) == 1 ? ox_integers_of(g, value) : (ox_integers){0};
    if (known.count == 1) {
        *found = (plane){0, 0, known.items[0]};
        return found->offset != OX_UNKNOWN;
    }
    ox_op op = op_of(g, value);
    plane other;
    switch (op) {
    case OX_OP_Add:
    case OX_OP_Sub:
        if (!plane_of(at, operand(g, value, 0), axis, found) ||
            !plane_of(at, operand(g, value, 1), axis, &other))
            return false;
        int sign = op == OX_OP_Add ? 1 : -1;
        *found = (plane){found->rows + sign * other.rows, found->columns + sign * other.columns,
                         ox_sym_add(&g->syms, found->offset, ox_sym_mul(&g->syms, other.offset, sign))};
        return true;
    case OX_OP_Unsqueeze:
    case OX_OP_Reshape:
        return only_long_axis(type) && only_long_axis(ox_type_of(g, operand(g, value, 0))) &&
               plane_of(at, operand(g, value, 0), axis ? axis : only_long_axis(type), found);
    case OX_OP_Range:
        axis = axis ? axis : -1;
        if (axis < -2 || ox_number(g, operand(g, value, 2)) != 1 ||
            !plane_of(at, operand(g, value, 0), 0, found))
            return false;
        *(axis == -1 ? &found->columns : &found->rows) = 1;
        return ox_rely_on_equal(g, type->dims[0], axis == -1 ? at->keys : at->queries);
    default: return false;
    }
}

// Whether `low + margin <= high` implies `column <= row + past`.
static bool bounds_columns(grid *at, ox_id low, ox_id high, int margin) {
    ox_syms *syms = &at->g->syms;
    plane a;
    plane b;
    if (!plane_of(at, low, 0, &a) || !plane_of(at, high, 0, &b) || a.columns - b.columns != 1 ||
        b.rows - a.rows != 1)
        return false;
    return ox_rely_on_equal(at->g, at->past, ox_sym_sub(syms, b.offset, ox_sym_add(syms, a.offset, margin)));
}

// Whether the flags can be `truth` only for keys that are not after the query's.
static bool implies_not_later(grid *at, ox_id flags, bool truth) {
    ox_graph *g = at->g;
    ox_op op = op_of(g, flags);
    if (--at->fuel < 0 || op == OX_OP_COUNT)
        return false;
    ox_id a = operand(g, flags, 0);
    ox_id b = operand(g, flags, 1);
    if (op == (truth ? OX_OP_And : OX_OP_Or))
        return implies_not_later(at, a, truth) || implies_not_later(at, b, truth);
    switch (op) {
    case OX_OP_Not: return implies_not_later(at, a, !truth);
    case OX_OP_LessOrEqual: return truth ? bounds_columns(at, a, b, 0) : bounds_columns(at, b, a, 1);
    case OX_OP_Less: return truth ? bounds_columns(at, a, b, 1) : bounds_columns(at, b, a, 0);
    case OX_OP_GreaterOrEqual: return truth ? bounds_columns(at, b, a, 0) : bounds_columns(at, a, b, 1);
    case OX_OP_Greater: return truth ? bounds_columns(at, b, a, 1) : bounds_columns(at, a, b, 0);
    default: return only_broadcasts(g, flags) && implies_not_later(at, a, truth);
    }
}

// Adding anything to -inf leaves it, or gives NaN.
static bool hides_later_keys(grid *at, ox_id bias) {
    ox_graph *g = at->g;
    if (--at->fuel < 0)
        return false;
    if (op_of(g, bias) == OX_OP_Add)
        return hides_later_keys(at, operand(g, bias, 0)) || hides_later_keys(at, operand(g, bias, 1));
    if (op_of(g, bias) != OX_OP_Where)
        return only_broadcasts(g, bias) && hides_later_keys(at, operand(g, bias, 0));
    for (uint32_t hidden = 1; hidden <= 2; hidden++)
        if (ox_number(g, operand(g, bias, hidden)) == -INFINITY &&
            implies_not_later(at, operand(g, bias, 0), hidden == 2))
            return true;
    return false;
}

bool ox_hides_later_keys(ox_graph *g, ox_id bias, ox_sym past) {
    return hides_later_keys(&(grid){g, past, ox_dim(g, bias, -2), ox_dim(g, bias, -1), 200}, bias);
}
