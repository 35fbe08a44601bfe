// A proof walks back from the mask. To show that each row has a true element, it picks a column for each row
// (the first, or the diagonal), and shows that the mask is true along that line. To show that it is causal,
// it shows that it hides all from such a line on.
#include "tensor/masks.h"

#include <math.h>

enum { MOST_EFFORT = 64, MOST_AXES = 8, COLUMN = 0, ROW = 1 }; // axes are counted from the back

typedef enum {
    IS_FALSE,
    IS_TRUE,
    IS_SEEN,   // above `hiding`, or NaN
    IS_HIDDEN, // not above it
} claim;

typedef struct {
    ox_graph *g;
    int effort;
    bool compares_positions;
    double hiding;
    bool is_line; // else the claim is about all elements
    ox_sym rows, columns, shift;
    int slope;          // the line is `column = slope * row + shift`
    bool goes_on;       // the claim is about the columns after the line too
    bool reads_weights; // which pins them; else they are not known, since their elements may be replaced
} proof;

// An integer that is the offset plus a multiple of the index along each axis.
typedef struct {
    ox_sym offset;
    int steps[MOST_AXES];
} plane;

static ox_sym size_at(const ox_type *type, int axis) {
    return axis < type->rank ? type->dims[type->rank - 1 - axis] : 1;
}

static bool has_sizes(const ox_type *type) {
    for (int i = 0; i < type->rank; i++)
        if (type->dims[i] == OX_UNKNOWN)
            return false;
    return type->kind == OX_TYPE_TENSOR && type->rank != OX_NO_RANK;
}

static bool is_literal(const proof *p, ox_id value) {
    const ox_value *found = ox_value_at(p->g, value);
    return found->kind == OX_VALUE_DATA && (!found->name || p->reads_weights);
}

// NaN unless it is a literal of one element.
static double number_of(const proof *p, ox_id value) {
    const ox_content *content = is_literal(p, value) ? ox_value_at(p->g, value)->content : NULL;
    if (!content || content->count != 1)
        return NAN;
    ox_value_at(p->g, value)->is_pinned |= p->reads_weights;
    return content->is_real ? content->items[0].real : (double)content->items[0].sym;
}

// ---- Positions

// The only axis whose size is not 1; else -1.
static int long_axis(const ox_type *type) {
    int found = -1;
    for (int axis = 0; axis < type->rank; axis++) {
        if (size_at(type, axis) != 1 && found >= 0)
            return -1;
        found = size_at(type, axis) != 1 ? axis : found;
    }
    return found;
}

static plane combined(proof *p, plane a, int sign, const plane *b) {
    a.offset = (sign > 0 ? ox_sym_add : ox_sym_sub)(&p->g->syms, a.offset, b->offset);
    for (int axis = 0; axis < MOST_AXES; axis++)
        a.steps[axis] += sign * b->steps[axis];
    return a;
}

static bool plane_of_scalar(proof *p, ox_id id, plane *found) {
    ox_value *value = ox_value_at(p->g, id);
    ox_sym number = value->content->items[0].sym;
    *found = (plane){.offset = number};
    if (ox_sym_is_const(number)
            ? number / INT32_MAX != 0 || (value->kind == OX_VALUE_DATA && !is_literal(p, id))
            : number == OX_UNKNOWN)
        return false; // a large one might make a sum overflow
    value->is_pinned |= value->kind == OX_VALUE_NODE || p->reads_weights;
    return true;
}

// The value as it lies in a tensor of type `frame`: along `axis`, or if that is -1 as it broadcasts.
static bool plane_of(proof *p, ox_id value, const ox_type *frame, int axis, plane *found) {
    ox_graph *g = p->g;
    const ox_value *known = ox_value_at(g, value);
    if (--p->effort < 0 ||
        (known->type->dtype != OX_INT64 && !(p->goes_on && known->type->dtype == OX_INT32)) ||
        !has_sizes(known->type))
        return false;
    if (known->content && known->content->count == 1)
        return plane_of_scalar(p, value, found);
    plane other;
    switch (ox_op_of(g, value)) {
    case OX_OP_Add:
    case OX_OP_Sub:
        if (!plane_of(p, ox_operand_of(g, value, 0), frame, axis, found) ||
            !plane_of(p, ox_operand_of(g, value, 1), frame, axis, &other))
            return false;
        *found = combined(p, *found, ox_op_of(g, value) == OX_OP_Add ? 1 : -1, &other);
        return true;
    case OX_OP_Reshape:
    case OX_OP_Unsqueeze:
        return long_axis(known->type) >= 0 && long_axis(ox_type_of(g, ox_operand_of(g, value, 0))) >= 0 &&
               plane_of(p, ox_operand_of(g, value, 0), frame, axis < 0 ? long_axis(known->type) : axis,
                        found);
    case OX_OP_Range:
        axis = axis < 0 ? COLUMN : axis;
        if (axis >= MOST_AXES || known->type->dims[0] != size_at(frame, axis) ||
            number_of(p, ox_operand_of(g, value, 2)) != 1 ||
            !plane_of(p, ox_operand_of(g, value, 0), frame, -1, found))
            return false;
        found->steps[axis] = known->type->dims[0] != 1;
        return true;
    default: return false;
    }
}

static bool is_never_negative(proof *p, plane at, const ox_type *frame) {
    ox_syms *syms = &p->g->syms;
    if (p->is_line) {
        if (p->goes_on && at.steps[COLUMN] < 0)
            return false;
        at.offset = ox_sym_add(syms, at.offset, ox_sym_mul(syms, at.steps[COLUMN], p->shift));
        at.steps[ROW] += at.steps[COLUMN] * p->slope;
        at.steps[COLUMN] = 0;
    }
    for (int axis = 0; axis < MOST_AXES; axis++) {
        ox_sym size = p->is_line && axis == ROW ? p->rows : size_at(frame, axis);
        if (at.steps[axis] < 0)
            at.offset =
                ox_sym_add(syms, at.offset, ox_sym_mul(syms, at.steps[axis], ox_sym_sub(syms, size, 1)));
    }
    return at.offset != OX_UNKNOWN && ox_sym_at_most(syms, 0, at.offset) == OX_YES;
}

// Whether `low + margin <= high` has this truth.
static bool is_ordered(proof *p, plane low, int margin, plane high, const ox_type *frame, bool truth) {
    plane gap = truth ? combined(p, high, -1, &low) : combined(p, low, -1, &high);
    gap.offset = ox_sym_sub(&p->g->syms, gap.offset, truth ? margin : 1 - margin);
    return is_never_negative(p, gap, frame);
}

static bool comparison_holds(proof *p, ox_id value, bool truth) {
    ox_op op = ox_op_of(p->g, value);
    const ox_type *frame = ox_type_of(p->g, value);
    bool is_swapped = op == OX_OP_Greater || op == OX_OP_GreaterOrEqual;
    plane low;
    plane high;
    return p->compares_positions && plane_of(p, ox_operand_of(p->g, value, is_swapped), frame, -1, &low) &&
           plane_of(p, ox_operand_of(p->g, value, !is_swapped), frame, -1, &high) &&
           is_ordered(p, low, op == OX_OP_Less || op == OX_OP_Greater, high, frame, truth);
}

// ---- Claims

static bool holds(proof *p, ox_id value, claim wanted);

static bool number_fits(const proof *p, double number, claim wanted) {
    return wanted >= IS_SEEN ? (number <= p->hiding) == (wanted == IS_HIDDEN)
                             : (number != 0) == (wanted == IS_TRUE);
}

static bool literal_holds(proof *p, ox_id value, claim wanted) {
    if (!isnan(number_of(p, value)))
        return number_fits(p, number_of(p, value), wanted);
    const ox_type *type = ox_type_of(p->g, value);
    const ox_data *data = ox_data_of(p->g, value);
    if (data->source || (type->dtype != OX_BOOL && type->dtype != OX_FLOAT32))
        return false;
    ox_value_at(p->g, value)->is_pinned |= p->reads_weights;
    int64_t rows = size_at(type, ROW);
    int64_t columns = size_at(type, COLUMN);
    bool is_line = p->is_line && columns > 1 && (!p->slope || rows > 1) && ox_sym_is_const(p->shift);
    int64_t count = (int64_t)(data->size / ox_dtype_bytes(type->dtype, 1));
    for (int64_t start = 0; start < count; start += columns) {
        int64_t first = is_line ? p->slope * (start / columns % rows) + p->shift : 0;
        for (int64_t i = start + first; i < start + (is_line && !p->goes_on ? first + 1 : columns); i++) {
            float number = (float)(type->dtype == OX_BOOL && ((const uint8_t *)data->bytes)[i]);
            if (type->dtype == OX_FLOAT32)
                memcpy(&number, (const float *)data->bytes + i, sizeof number);
            if (!number_fits(p, number, wanted))
                return false;
        }
    }
    return true;
}

static bool triangle_holds(proof *p, ox_id value, claim wanted) {
    ox_graph *g = p->g;
    const ox_type *frame = ox_type_of(g, value);
    bool is_kept_right = holds(p, ox_operand_of(g, value, 0), wanted);
    bool is_zero_right = number_fits(p, 0, wanted);
    if (is_kept_right == is_zero_right || !p->compares_positions)
        return is_kept_right && is_zero_right;
    plane diagonal = {0};
    if (ox_operand_of(g, value, 1) && !plane_of(p, ox_operand_of(g, value, 1), frame, -1, &diagonal))
        return false;
    plane lead = {.steps = {[COLUMN] = size_at(frame, COLUMN) != 1, [ROW] = -(size_at(frame, ROW) != 1)}};
    return ox_attrs_int(ox_tensor_node_of(g, value)->attrs, "upper", 1)
               ? is_ordered(p, diagonal, 0, lead, frame, is_kept_right)
               : is_ordered(p, lead, 0, diagonal, frame, is_kept_right);
}

// Of an op that only moves elements. A line stays one if axes are only added in front, or broadcast.
static bool moved_holds(proof *p, ox_id value, claim wanted) {
    ox_op op = ox_op_of(p->g, value);
    ox_id input = ox_operand_of(p->g, value, 0);
    bool keeps_line = op == OX_OP_Expand || op == OX_OP_Reshape || op == OX_OP_Unsqueeze;
    for (int axis = COLUMN; axis <= ROW && op != OX_OP_Expand; axis++)
        keeps_line &= size_at(ox_type_of(p->g, input), axis) == size_at(ox_type_of(p->g, value), axis);
    bool was_line = p->is_line;
    p->is_line &= keeps_line;
    bool result = holds(p, input, wanted);
    p->is_line = was_line;
    return result;
}

static bool equality_holds(proof *p, ox_id value, bool truth) {
    ox_id input = ox_operand_of(p->g, value, 0);
    double number = number_of(p, ox_operand_of(p->g, value, 1));
    if (number == 0)
        return holds(p, input, truth ? IS_FALSE : IS_TRUE);
    return number == -INFINITY && !truth && holds(p, input, IS_SEEN);
}

static bool holds(proof *p, ox_id value, claim wanted) {
    ox_graph *g = p->g;
    const ox_type *type = ox_type_of(g, value);
    if (--p->effort < 0 || !has_sizes(type))
        return false;
    for (int axis = COLUMN; p->is_line && axis <= ROW; axis++) // any other size might be a 1 that broadcasts
        if (size_at(type, axis) != 1 && size_at(type, axis) != (axis == ROW ? p->rows : p->columns))
            return false;
    if (ox_value_at(g, value)->kind != OX_VALUE_NODE)
        return is_literal(p, value) && literal_holds(p, value, wanted);
    ox_op op = ox_op_of(g, value);
    ox_id first = ox_operand_of(g, value, 0);
    ox_id second = ox_operand_of(g, value, 1);
    switch (op) {
    case OX_OP_Expand:
    case OX_OP_Reshape:
    case OX_OP_Slice:
    case OX_OP_Squeeze:
    case OX_OP_Transpose:
    case OX_OP_Unsqueeze: return moved_holds(p, value, wanted);
    case OX_OP_Cast:
        return wanted < IS_SEEN && (type->dtype == OX_BOOL || ox_type_of(g, first)->dtype == OX_BOOL) &&
               holds(p, first, wanted);
    case OX_OP_Add: // adding anything to -inf leaves it, or gives NaN
        return wanted == IS_HIDDEN && (holds(p, first, wanted) || holds(p, second, wanted));
    case OX_OP_Not: return holds(p, first, wanted == IS_TRUE ? IS_FALSE : IS_TRUE);
    case OX_OP_And:
    case OX_OP_Or:
        return (op == OX_OP_And) == (wanted == IS_TRUE) ? holds(p, first, wanted) && holds(p, second, wanted)
                                                        : holds(p, first, wanted) || holds(p, second, wanted);
    case OX_OP_Where:
        return holds(p, second, wanted)
                   ? holds(p, ox_operand_of(g, value, 2), wanted) || holds(p, first, IS_TRUE)
                   : holds(p, ox_operand_of(g, value, 2), wanted) && holds(p, first, IS_FALSE);
    case OX_OP_Trilu: return triangle_holds(p, value, wanted);
    case OX_OP_Equal: return equality_holds(p, value, wanted == IS_TRUE);
    case OX_OP_Greater:
    case OX_OP_GreaterOrEqual:
    case OX_OP_Less:
    case OX_OP_LessOrEqual: return comparison_holds(p, value, wanted == IS_TRUE);
    default: return false;
    }
}

static ox_proof truth_of(ox_graph *g, ox_id mask, bool compares_positions) {
    for (int truth = 0; truth < 2 && mask && !g->error.status; truth++) {
        proof p = {g, MOST_EFFORT, compares_positions, .hiding = -INFINITY};
        if (holds(&p, mask, truth ? IS_TRUE : IS_FALSE))
            return truth ? OX_YES : OX_NO;
    }
    return OX_MAYBE;
}

ox_proof ox_mask_truth(ox_graph *g, ox_id mask) {
    return truth_of(g, mask, false);
}

ox_id ox_mask_folded(ox_graph *g, ox_id comparison) {
    const ox_type *type = ox_type_of(g, comparison);
    ox_proof truth = type->rank > 0 ? truth_of(g, comparison, true) : OX_MAYBE;
    if (truth != OX_MAYBE)
        ox_use_sizes(g, comparison, OX_ALL_AXES);
    ox_operand element = ox_arg_bool(truth == OX_YES);
    return truth == OX_MAYBE ? comparison : ox_tensor_filled(g, &element, OX_BOOL, type->rank, type->dims);
}

ox_id ox_mask_broadcast(ox_graph *g, ox_id kept, ox_id dropped) {
    const ox_type *own = ox_type_of(g, kept);
    const ox_type *other = ox_type_of(g, dropped);
    if (!kept || !has_sizes(own) || !has_sizes(other))
        return 0;
    ox_use_sizes(g, kept, OX_ALL_AXES);
    ox_use_sizes(g, dropped, OX_ALL_AXES);
    int rank = own->rank > other->rank ? own->rank : other->rank;
    ox_sym dims[OX_MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        ox_sym a = size_at(own, axis);
        ox_sym b = size_at(other, axis);
        if (a != b && a != 1 && b != 1)
            return 0;
        dims[rank - 1 - axis] = a == 1 ? b : a;
    }
    return ox_tensor_expand_to(g, kept, rank, dims);
}

bool ox_mask_has_no_blind_row(ox_graph *g, ox_id mask, double hiding, bool may_be_empty) {
    const ox_type *type = ox_type_of(g, mask);
    if (g->error.status || !has_sizes(type))
        return false;
    claim wanted = type->dtype == OX_BOOL ? IS_TRUE : IS_SEEN;
    proof first = {g, MOST_EFFORT, true, hiding, true, size_at(type, ROW), .columns = size_at(type, COLUMN)};
    proof diagonal = first;
    diagonal.slope = 1;
    diagonal.shift = ox_sym_sub(&g->syms, first.columns, first.rows);
    // Bounds are asked for last, since relying on one costs a guard.
    if ((!ox_sym_is_const(diagonal.shift) || diagonal.shift >= 0) && holds(&diagonal, mask, wanted) &&
        ox_sym_at_most(&g->syms, first.rows, first.columns) == OX_YES)
        return true;
    return holds(&first, mask, wanted) && (may_be_empty || ox_sym_lower(&g->syms, first.columns) > 0);
}

bool ox_mask_hides_later_columns(ox_graph *g, ox_id mask, ox_sym past) {
    const ox_type *type = ox_type_of(g, mask);
    proof later = {g,
                   4 * MOST_EFFORT,
                   true,
                   -INFINITY,
                   true,
                   size_at(type, ROW),
                   size_at(type, COLUMN),
                   ox_sym_add(&g->syms, past, 1),
                   .slope = 1,
                   .goes_on = true,
                   .reads_weights = true};
    return !g->error.status && holds(&later, mask, IS_HIDDEN);
}
