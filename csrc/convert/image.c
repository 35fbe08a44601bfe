// Resizing and sampling.
#include "convert/rules.h"

#define COORDINATES "coordinate_transformation_mode"

enum { SHRINKS = 1, GROWS = 2 };

static unsigned scale_directions(const ox_draft *d, uint32_t input) {
    const ox_content *scales = ox_draft_known(d, input);
    unsigned directions = scales ? 0 : SHRINKS | GROWS;
    for (uint32_t i = 0; scales && i < scales->count; i++)
        directions |= scales->items[i].real < 1 ? SHRINKS : scales->items[i].real > 1 ? GROWS : 0;
    return directions;
}

static ox_operand mode_of(const ox_draft *d) {
    return ox_named("mode", ox_arg_string(ox_attrs_string(d->attrs, "mode", "nearest")));
}

static ox_id resize_asymmetric(const ox_draft *d, ox_id x, ox_id scales, const char *rounding) {
    return OX_WRITE(d, Resize, ox_arg(x), ox_arg(0), ox_arg(scales), mode_of(d),
                    ox_named(COORDINATES, ox_arg_string("asymmetric")),
                    ox_named("nearest_mode", ox_arg_string(rounding)));
}

static ox_id call_with_scales(const ox_draft *d, ox_op op, int version) {
    ox_operand operands[] = {ox_arg(d->inputs[0]), ox_arg(d->inputs[1]), mode_of(d)};
    return ox_result(
        ox_convert_call(d->g, ox_schema_at(op, version), operands, OX_COUNT(operands), 1, d->is_shared), 0);
}

void ox_up_upsample(ox_draft *d) {
    ox_draft_give(d, 0,
                  d->g->opset == 10 ? call_with_scales(d, OX_OP_Resize, 10)
                                    : resize_asymmetric(d, d->inputs[0], d->inputs[1], "floor"));
}

void ox_expand_resize(ox_draft *d) {
    if (scale_directions(d, 1) & SHRINKS)
        OX_REFUSE(d, "a scale may be less than 1");
    ox_draft_give(d, 0, call_with_scales(d, OX_OP_Upsample, 9));
}

// Shrinks some axes, then grows the others. A scale just over 1 moves elements, so wherever an axis shrinks,
// the second Resize also doubles an axis of its own.
static ox_id resize_both_ways(const ox_draft *d, ox_id x, ox_id scales) {
    ox_id shrunk = resize_asymmetric(d, x, OX_WRITE(d, Min, ox_arg(scales), ox_arg_real(1)), "ceil");
    OX_BECAUSE(resize_skips_equal_sizes);
    ox_id shrinks = OX_WRITE(d, Less, ox_arg(OX_APPLY(d, ReduceMin, scales)), ox_arg_real(1));
    ox_id extra = OX_WRITE(d, Where, ox_arg(shrinks), ox_arg_real(2), ox_arg_real(1));
    ox_id growth =
        OX_WRITE(d, Concat, ox_arg(extra), ox_arg(OX_WRITE(d, Max, ox_arg(scales), ox_arg_real(1))),
                 ox_named("axis", ox_arg_int(0)));
    ox_id grown = resize_asymmetric(d, OX_WRITE(d, Unsqueeze, ox_arg(shrunk), OX_INTS(0)), growth, "floor");
    return OX_WRITE(d, Gather, ox_arg(grown), ox_arg_int(0));
}

// In opset 10, the nearest neighbour lies below where an axis grows and above where it shrinks.
void ox_up_resize_11(ox_draft *d) {
    ox_id x = d->inputs[0];
    ox_id scales = d->inputs[1];
    unsigned directions = ox_draft_is(d, "mode", "nearest", "nearest") ? scale_directions(d, 1) : GROWS;
    ox_draft_give(d, 0,
                  directions == (SHRINKS | GROWS)
                      ? resize_both_ways(d, x, scales)
                      : resize_asymmetric(d, x, scales, directions == SHRINKS ? "ceil" : "floor"));
}

void ox_down_resize_11(ox_draft *d) {
    unsigned directions = scale_directions(d, 2);
    bool rounds_alike = !ox_draft_is(d, "mode", "nearest", "nearest") || !directions ||
                        (directions == GROWS && ox_draft_is(d, "nearest_mode", "", "floor")) ||
                        (directions == SHRINKS && ox_draft_is(d, "nearest_mode", "", "ceil"));
    if (!ox_draft_is_empty(d, 3))
        OX_REFUSE(d, "'sizes' cannot be given");
    if (!ox_draft_is(d, COORDINATES, "half_pixel", "asymmetric") || !rounds_alike)
        OX_REFUSE(d, "its coordinates or its rounding differ from the only ones there");
    ox_operand mode = mode_of(d);
    d->attrs = NULL;
    ox_draft_set(d, "mode", mode);
    d->inputs[1] = d->inputs[2];
    d->inputs[2] = d->inputs[3] = 0;
}

// Opset 11 has empty tensors where later ones leave an input out.
void ox_up_resize_13(ox_draft *d) {
    if (!ox_draft_is(d, COORDINATES, "", "tf_crop_and_resize"))
        d->inputs[1] = 0;
    d->inputs[ox_draft_is_empty(d, 3) ? 3 : 2] = 0;
    if (ox_draft_is(d, COORDINATES, "", "tf_half_pixel_for_nn"))
        ox_up_tf_half_pixel(d);
}

void ox_down_resize_13(ox_draft *d) {
    for (uint32_t i = 1; i <= 2; i++)
        if (!d->inputs[i])
            ox_draft_set_input(d, i, ox_arg_list(NULL, 0));
}

// For each axis in turn, one of each number.
static ox_id for_each_axis(const ox_draft *d, const ox_sym *numbers, size_t count, ox_dtype dtype) {
    size_t rank = (size_t)ox_draft_rank(d, 0);
    ox_sym items[2 * OX_MAX_RANK];
    for (size_t i = 0; i < count * rank; i++)
        items[i] = numbers[i / rank];
    ox_operand list = ox_arg_syms(items, count * rank);
    return ox_operand_value(d->g, &list, dtype);
}

void ox_down_resize_18(ox_draft *d) {
    const ox_attr *axes = ox_attrs_find(d->attrs, "axes");
    ox_draft_drop(d, "axes");
    for (uint32_t i = 1; axes && axes->count && i <= 3; i++) {
        if (ox_draft_is_empty(d, i))
            continue;
        ox_id filling = i == 1   ? for_each_axis(d, (ox_sym[]){0, 1}, 2, ox_draft_dtype(d, 1))
                        : i == 2 ? for_each_axis(d, (ox_sym[]){1}, 1, OX_FLOAT32)
                                 : OX_APPLY(d, Shape, d->inputs[0]);
        d->inputs[i] = ox_draft_spread(d, d->inputs[i], axes->integers, axes->count, i == 1 ? 2 : 1, filling);
    }
}

// tf2onnx writes tf_half_pixel_for_nn up to opset 18.
void ox_up_resize_19(ox_draft *d) {
    OX_BECAUSE(retired_modes_run);
    if (!ox_draft_is(d, COORDINATES, "", "tf_half_pixel_for_nn") ||
        !ox_draft_is(d, "keep_aspect_ratio_policy", "stretch", "stretch"))
        return;
    ox_down_resize_18(d);
    ox_up_resize_13(d);
}

void ox_up_roi_align(ox_draft *d) {
    ox_draft_set(d, COORDINATES, ox_arg_string("output_half_pixel"));
}

// The default is not the older behaviour, so it is spelt out to be refused.
void ox_down_roi_align(ox_draft *d) {
    ox_draft_set(d, COORDINATES, ox_arg_string(ox_attrs_string(d->attrs, COORDINATES, "half_pixel")));
}

static void rename_mode(ox_draft *d, const char *from, const char *to) {
    if (ox_draft_is(d, "mode", "", from))
        ox_draft_set(d, "mode", ox_arg_string(to));
}

void ox_up_grid_sample(ox_draft *d) {
    rename_mode(d, "bilinear", "linear");
    rename_mode(d, "bicubic", "cubic");
}

void ox_down_grid_sample(ox_draft *d) {
    if (ox_draft_rank(d, ox_draft_type(d, 0)->rank == OX_NO_RANK) != 4)
        OX_REFUSE(d, "the input is not of rank 4");
    rename_mode(d, "linear", "bilinear");
    rename_mode(d, "cubic", "bicubic");
}
