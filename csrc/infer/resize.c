// Resize and Upsample. Runtimes scale a size in float32, and onnx's own inference in float64.
#include <inttypes.h>
#include <math.h>

#include "infer/rule.h"

enum { MAX_RATIO_TERM = 64 };

static ox_sym from_real(double size) {
    return size >= 0 && size < 0x1p62 ? (ox_sym)size : OX_UNKNOWN;
}

static ox_sym scaled_size(ox_rule *r, ox_sym size, float scale) {
    if (!(scale > 0) || isinf(scale)) {
        ox_refuse_as(r, OX_E_VALUE, "a scale must be positive, not %g", scale);
        return OX_UNKNOWN;
    }
    if (ox_sym_is_const(size)) {
        ox_sym result = from_real((float)size * scale);
        ox_note_onnx_size(r, result, from_real((double)size * scale));
        return result;
    }
    // A scale that is the float32 of a simple ratio acts as that ratio on sizes up to 2^16 at least, unless
    // it lies so far below the ratio that a whole product is not rounded back up.
    for (int divisor = 1; divisor <= MAX_RATIO_TERM; divisor++) {
        double factor = nearbyint((double)scale * divisor);
        double ratio = factor / divisor;
        if ((float)ratio == scale && (divisor == 1 || factor <= MAX_RATIO_TERM) &&
            scale > ratio * (1 - 0x1p-25))
            return ox_over(r, ox_times(r, size, from_real(factor)), divisor);
    }
    return OX_UNKNOWN;
}

static void apply_scales(ox_rule *r, uint32_t input, const int *axes, int count, ox_shape *shape) {
    const ox_attr *attr = ox_attrs_find(r->attrs, "scales");
    const ox_content *content = ox_in_content(r, input);
    if (attr && attr->count != (uint32_t)count)
        ox_refuse(r, "'scales' must have %d items, not %u", count, attr->count);
    ox_expect(r, input, OX_DIMS(count));
    for (int i = 0; i < count && !ox_failed(r); i++) {
        ox_sym *dim = &shape->dims[axes[i]];
        if (attr || content)
            *dim = scaled_size(r, *dim, attr ? attr->reals[i] : (float)content->items[i].real);
        else
            *dim = OX_UNKNOWN;
    }
}

static void apply_sizes(ox_rule *r, const int *axes, int count, ox_shape *shape) {
    ox_expect(r, 3, OX_DIMS(count));
    ox_list sizes = ox_list_of(r, NULL, 3);
    bool shrinks = ox_attr_is(r, "keep_aspect_ratio_policy", "not_larger");
    if (!shrinks && !ox_attr_is(r, "keep_aspect_ratio_policy", "not_smaller")) {
        for (int i = 0; i < count; i++)
            shape->dims[axes[i]] = ox_list_item(sizes, i);
        return;
    }
    double scale = shrinks ? INFINITY : 0;
    OX_BECAUSE(resize_ignores_negative_axes);
    ox_list listed = ox_list_of(r, "axes", OX_NO_INPUT);
    bool is_known = true;
    for (int i = 0; i < count; i++) {
        is_known &= listed.count <= 0 || ox_list_item(listed, i) >= 0;
        is_known &= ox_list_item(sizes, i) >= 0 && shape->dims[axes[i]] > 0;
        if (is_known)
            scale = (shrinks ? fmin : fmax)(scale, (double)sizes.items[i] / (double)shape->dims[axes[i]]);
    }
    for (int i = 0; i < count; i++) {
        ox_sym *dim = &shape->dims[axes[i]];
        ox_sym result = is_known ? from_real(roundf((float)scale * (float)*dim)) : OX_UNKNOWN;
        if (is_known)
            ox_note_onnx_size(r, result, from_real(round(scale * (double)*dim)));
        *dim = result;
    }
}

// An empty tensor stands for an absent one.
static bool is_given(const ox_rule *r, uint32_t input) {
    return ox_has(r, input) && ox_dim(ox_in(r, input), 0) != 0;
}

OX_RULE(ox_rule_resize, Resize, Upsample) {
    uint32_t scales = r->since >= 11 ? 2 : 1;
    bool has_sizes = is_given(r, 3);
    ox_in_dims(r, scales, 1);
    if (r->since >= 11 &&
        (has_sizes ? ox_differ(r->g, ox_dim(ox_in(r, scales), 0), 0) : !is_given(r, scales)))
        ox_refuse_as(r, OX_E_ARGUMENT, "takes either 'scales' or 'sizes'");
    if (!has_sizes && ox_attrs_find(r->attrs, "keep_aspect_ratio_policy") &&
        !ox_attr_is(r, "keep_aspect_ratio_policy", "stretch"))
        ox_refuse_as(r, OX_E_VALUE, "'keep_aspect_ratio_policy' needs 'sizes'");
    ox_list listed = ox_list_of(r, "axes", OX_NO_INPUT);
    ox_shape shape;
    ox_shape_of(&shape, ox_in(r, 0));
    if (shape.rank == OX_NO_RANK && listed.count <= 0)
        ox_shape_from_list(r, &shape, (ox_list){ox_list_of(r, NULL, has_sizes ? 3 : scales).count, NULL});
    int axes[OX_MAX_RANK];
    if (listed.count == 0)
        listed.count = OX_LIST_ABSENT;
    int count = shape.rank == OX_NO_RANK ? -1 : ox_chosen_axes(r, listed, shape.rank, axes);
    if (count < 0)
        return;
    if (has_sizes)
        apply_sizes(r, axes, count, &shape);
    else
        apply_scales(r, scales, axes, count, &shape);
    ox_give_shape(r, 0, &shape);
}
