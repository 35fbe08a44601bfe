// Resize's tf_half_pixel_for_nn, which opset 13 dropped. Output i is the input nearest to (i + 0.5) / scale.
#include <math.h>

#include "convert/rules.h"

enum { SCALES = 2, SIZES = 3 };

OX_BECAUSE(resize_ties_are_approximate);
static const double TIE_TOLERANCE = 1e-6;

// NaN if it is not known while tracing.
static double known_scale(const ox_draft *d, int axis) {
    const ox_content *given = ox_value_at(d->g, d->inputs[d->inputs[SIZES] ? SIZES : SCALES])->content;
    if (!given || (uint32_t)axis >= given->count)
        return NAN;
    if (given->is_real)
        return given->items[axis].real;
    const ox_type *type = ox_draft_type(d, 0);
    ox_sym from = axis < type->rank ? type->dims[axis] : OX_UNKNOWN;
    ox_sym to = given->items[axis].sym;
    if (ox_sym_is_const(from) && ox_sym_is_const(to))
        return from ? (double)to / (double)from : NAN;
    ox_sym ratio = ox_sym_floordiv(&d->g->syms, to, from);
    return ox_sym_is_const(ratio) && ox_sym_mul(&d->g->syms, ratio, from) == to ? (double)ratio : NAN;
}

// Whether coordinates that fall on a border between two inputs are computed without rounding.
static bool is_exact(double scale) {
    int exponent;
    return scale == floor(scale) || frexp(scale, &exponent) == 0.5;
}

static ox_id as_real_scalar(const ox_draft *d, ox_id list, int index) {
    return ox_cast(d->g, OX_WRITE(d, Gather, ox_arg(list), ox_arg_int(index)), OX_FLOAT32);
}

// The input that each output along the axis comes from, computed in float32 as runtimes do.
static ox_id sources(const ox_draft *d, int axis, bool floors) {
    ox_id from = as_real_scalar(d, OX_APPLY(d, Shape, d->inputs[0]), axis);
    ox_id given = as_real_scalar(d, d->inputs[d->inputs[SIZES] ? SIZES : SCALES], axis);
    ox_id scale = d->inputs[SIZES] ? OX_COMBINE(d, Div, given, from) : given;
    ox_id count = d->inputs[SIZES] ? given : OX_APPLY(d, Floor, OX_COMBINE(d, Mul, from, scale));
    ox_id place =
        OX_COMBINE(d, Div, OX_WRITE(d, Range, ox_arg_real(0.5), ox_arg(count), ox_arg_real(1)), scale);
    ox_id nearest = OX_APPLY(d, Floor, place);
    if (!floors) {
        ox_id past_half = OX_WRITE(d, Sub, ox_arg(OX_COMBINE(d, Sub, place, nearest)), ox_arg_real(0.5));
        ox_id goes_up = OX_WRITE(d, Greater, ox_arg(past_half), ox_arg_real(TIE_TOLERANCE));
        nearest = OX_COMBINE(d, Add, nearest, ox_cast(d->g, goes_up, OX_FLOAT32));
    }
    ox_id last = OX_WRITE(d, Sub, ox_arg(from), ox_arg_real(1));
    return ox_cast(d->g, OX_COMBINE(d, Min, nearest, last), OX_INT64);
}

void ox_up_tf_half_pixel(ox_draft *d) {
    bool floors = ox_draft_is(d, "nearest_mode", "", "floor");
    if (!ox_draft_is(d, "mode", "nearest", "nearest") ||
        !(floors || ox_draft_is(d, "nearest_mode", "round_prefer_floor", "round_prefer_floor")))
        OX_REFUSE(d, "tf_half_pixel_for_nn with this rounding has no equal there");
    ox_sym rank = ox_type_size(d->g, ox_draft_type(d, d->inputs[SIZES] ? SIZES : SCALES));
    if (!ox_sym_is_const(rank) || rank > OX_MAX_RANK)
        rank = ox_draft_rank(d, 0);
    bool all_exact = true;
    for (int axis = 0; axis < rank; axis++)
        all_exact &= is_exact(known_scale(d, axis));
    // half_pixel lies one half lower, which another rounding makes up for, but not in the last bit.
    if (all_exact) {
        ox_draft_set(d, "coordinate_transformation_mode", ox_arg_string("half_pixel"));
        ox_draft_set(d, "nearest_mode", ox_arg_string(floors ? "round_prefer_ceil" : "ceil"));
        return;
    }
    ox_id y = d->inputs[0];
    for (int axis = 0; axis < rank; axis++)
        if (known_scale(d, axis) != 1)
            y = OX_WRITE(d, Gather, ox_arg(y), ox_arg(sources(d, axis, floors)),
                         ox_named("axis", ox_arg_int(axis)));
    ox_draft_give(d, 0, y);
}
