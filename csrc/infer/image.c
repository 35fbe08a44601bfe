// Padding, cropping, sampling and other ops on images.
#include <inttypes.h>

#include "infer/content.h"
#include "infer/rule.h"

// Exporters pad lists of sizes.
static void track_pad(ox_rule *r, ox_sym before) {
    const ox_content *content = ox_in_content(r, 0);
    ox_elements elements;
    if (!content || ox_in(r, 0)->rank != 1 || !ox_track(r, 0, &elements) || elements.is_real ||
        before < INT32_MIN || before > INT32_MAX ||
        strcmp(ox_attrs_string(r->attrs, "mode", "constant"), "constant") != 0)
        return;
    ox_sym fill = ox_has(r, 2) ? ox_in_scalar(r, 2) : 0;
    for (int64_t i = 0; i < elements.count; i++)
        elements.syms[i] = i >= before && i - before < content->count ? content->items[i - before].sym : fill;
    ox_give_elements(r, 0, &elements);
}

OX_RULE(ox_rule_pad, Pad) {
    ox_in_dims(r, 1, 1);
    ox_list pads = ox_list_of(r, "pads", 1);
    ox_shape shape;
    ox_shape_of(&shape, ox_in(r, 0));
    if (shape.rank == OX_NO_RANK) {
        if (!ox_has(r, 3) && pads.count >= 0 && pads.count / 2 <= OX_MAX_RANK)
            ox_give(r, 0, (int)(pads.count / 2), NULL);
        return;
    }
    int axes[OX_MAX_RANK];
    int count = ox_chosen_axes(r, ox_list_of(r, NULL, 3), shape.rank, axes);
    if (count >= 0 && pads.count >= 0 && pads.count != 2 * (int64_t)count)
        ox_refuse(r, "'pads' must have %d items, not %" PRId64, 2 * count, pads.count);
    for (int i = 0; i < count; i++)
        shape.dims[axes[i]] =
            ox_plus(r, shape.dims[axes[i]], ox_plus(r, ox_list_item(pads, i), ox_list_item(pads, count + i)));
    ox_give(r, 0, shape.rank, count < 0 ? NULL : shape.dims);
    if (count == 1)
        track_pad(r, ox_list_item(pads, 0));
}

OX_RULE(ox_rule_center_crop_pad, CenterCropPad) {
    ox_shape shape;
    ox_shape_of(&shape, ox_in(r, 0));
    if (shape.rank == OX_NO_RANK)
        return;
    int axes[OX_MAX_RANK];
    int count = ox_chosen_axes(r, ox_list_of(r, "axes", OX_NO_INPUT), shape.rank, axes);
    ox_expect(r, 1, OX_DIMS(count < 0 ? OX_UNKNOWN : count));
    ox_list sizes = ox_list_of(r, NULL, 1);
    for (int i = 0; i < count; i++)
        shape.dims[axes[i]] = ox_list_item(sizes, i);
    ox_give(r, 0, shape.rank, count < 0 ? NULL : shape.dims);
}

OX_RULE(ox_rule_depth_to_space, DepthToSpace) {
    const ox_sym *x = ox_in_dims(r, 0, 4);
    int64_t block = ox_int_from(r, "blocksize", 1, 1);
    ox_sym channels = ox_divide(r, x[1], ox_times(r, block, block), "the channel count");
    ox_give(r, 0, OX_DIMS(x[0], channels, ox_times(r, x[2], block), ox_times(r, x[3], block)));
}

OX_RULE(ox_rule_space_to_depth, SpaceToDepth) {
    const ox_sym *x = ox_in_dims(r, 0, 4);
    int64_t block = ox_int_from(r, "blocksize", 1, 1);
    ox_sym height = ox_divide(r, x[2], block, "the height");
    ox_sym width = ox_divide(r, x[3], block, "the width");
    ox_give(r, 0, OX_DIMS(x[0], ox_times(r, x[1], ox_times(r, block, block)), height, width));
}

OX_RULE(ox_rule_grid_sample, GridSample, MsGridSample) {
    ox_set_dtype(r, 0, ox_in(r, 0)->dtype);
    int rank = r->since < 20 ? 4 : ox_in(r, ox_in(r, 0)->rank == OX_NO_RANK)->rank;
    ox_in_rank(r, 0, 3, OX_MAX_RANK);
    ox_in_rank(r, 1, 3, OX_MAX_RANK);
    if (rank < 3)
        return;
    const ox_sym *x = ox_in_dims(r, 0, rank);
    const ox_sym *grid = ox_in_dims(r, 1, rank);
    ox_agree(r, grid[rank - 1], rank - 2, "the grid's coordinates and the spatial axes");
    ox_shape shape;
    ox_shape_from_list(r, &shape, (ox_list){2, x});
    shape.dims[0] = ox_agree(r, x[0], grid[0], "the batch sizes");
    ox_shape_append(r, &shape, rank - 2, grid + 1);
    ox_give_shape(r, 0, &shape);
}

OX_RULE(ox_rule_affine_grid, AffineGrid) {
    const ox_sym *theta = ox_in_dims(r, 0, 3);
    ox_sym count = ox_agree(r, ox_minus(r, ox_in_dims(r, 1, 1)[0], 2), theta[1],
                            "the spatial axes of 'size' and of 'theta'");
    if (!ox_sym_is_const(count))
        return;
    if (count != 2 && count != 3) {
        ox_refuse(r, "'size' must have 4 or 5 items");
        return;
    }
    ox_expect(r, 0, OX_DIMS(OX_UNKNOWN, count, count + 1));
    ox_list size = ox_list_of(r, NULL, 1);
    ox_sym dims[5] = {ox_agree(r, ox_list_item(size, 0), theta[0], "the batch sizes")};
    for (int i = 1; i <= count; i++)
        dims[i] = ox_list_item(size, i + 1);
    dims[count + 1] = count;
    ox_give(r, 0, (int)count + 2, dims);
}

OX_RULE(ox_rule_image_decoder, ImageDecoder) {
    ox_in_dims(r, 0, 1);
    ox_give(r, 0, OX_DIMS(OX_UNKNOWN, OX_UNKNOWN, ox_attr_is(r, "pixel_format", "Grayscale") ? 1 : 3));
}
