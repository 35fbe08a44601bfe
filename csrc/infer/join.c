// Concat and Split.
#include <inttypes.h>

#include "infer/content.h"
#include "infer/rule.h"

static void track_concat(ox_rule *r, int axis) {
    ox_elements elements;
    if (!ox_track(r, 0, &elements))
        return;
    const ox_type *out = r->call->outputs[0].type;
    int64_t rows = elements.count ? ox_sym_product(r->syms, out->dims, (size_t)axis) : 0;
    int64_t inner = ox_sym_product(r->syms, out->dims + axis + 1, (size_t)(out->rank - axis - 1));
    uint32_t next = 0;
    for (int64_t row = 0; row < rows; row++) {
        for (uint32_t i = 0; i < r->input_count; i++) {
            const ox_content *content = ox_in_content(r, i);
            ox_sym width = ox_times(r, ox_dim(ox_in(r, i), axis), inner);
            if (!ox_sym_is_const(width) || (!content && elements.is_real && width))
                return;
            for (int64_t j = 0; j < width; j++)
                elements.syms[next++] = content ? content->items[row * width + j].sym : OX_UNKNOWN;
        }
    }
    ox_give_elements(r, 0, &elements);
}

OX_RULE(ox_rule_concat, Concat, MsQLinearConcat) {
    // Each quantized tensor comes with a scale and a zero point, and those of the result come first.
    uint32_t first = r->op == OX_OP_Concat ? 0 : 2;
    uint32_t step = first + 1;
    int rank = OX_NO_RANK;
    for (uint32_t i = first; i < r->input_count && rank == OX_NO_RANK; i += step)
        rank = ox_in(r, i)->rank;
    if (rank == OX_NO_RANK)
        return;
    int axis = ox_axis(r, ox_int(r, "axis", 0), rank);
    ox_sym dims[OX_MAX_RANK];
    for (int j = 0; j < rank; j++)
        dims[j] = j == axis ? 0 : OX_UNKNOWN;
    ox_sym fixed = 0; // may overflow even beside a symbolic part
    for (uint32_t i = first; i < r->input_count; i += step) {
        const ox_sym *part = ox_in_dims(r, i, rank);
        fixed = rank && part[axis] > 0 ? ox_plus(r, fixed, part[axis]) : fixed;
        for (int j = 0; j < rank; j++)
            dims[j] = j == axis ? ox_plus(r, dims[j], part[j])
                                : ox_agree(r, dims[j], part[j], "the sizes off the joined axis");
    }
    ox_give(r, 0, rank, dims);
    if (!first)
        track_concat(r, axis);
}

void ox_check_parts(ox_rule *r, ox_list sizes, ox_sym whole) {
    ox_sym sum = sizes.items || sizes.count == 0 ? 0 : OX_UNKNOWN;
    for (int64_t i = 0; sizes.items && i < sizes.count; i++) {
        if (ox_sym_is_below(r->syms, sizes.items[i], 0))
            ox_refuse(r, "'split' has the negative size %s", ox_show(r, sizes.items[i]));
        sum = ox_plus(r, sum, sizes.items[i]);
    }
    if (ox_differ(r->g, sum, whole))
        ox_refuse(r, "'split' adds up to %s, but the axis has size %s", ox_show(r, sum), ox_show(r, whole));
}

static ox_list split_sizes(ox_rule *r) {
    ox_list sizes = ox_list_of(r, "split", 1);
    bool has_count = ox_attrs_find(r->attrs, "num_outputs");
    if (r->since >= 18 && has_count == (sizes.count != OX_LIST_ABSENT))
        ox_refuse_as(r, OX_E_ARGUMENT, "takes either 'split' or 'num_outputs'");
    int64_t count = ox_int_from(r, "num_outputs", sizes.count, 1);
    if (count >= 0 && count != r->output_count)
        ox_refuse(r, "there are %" PRId64 " parts for %u outputs", count, r->output_count);
    return sizes;
}

OX_RULE(ox_rule_split, Split) {
    const ox_type *data = ox_in(r, 0);
    ox_list sizes = split_sizes(r);
    if (data->rank == OX_NO_RANK)
        return;
    int axis = ox_axis(r, ox_int(r, "axis", 0), data->rank);
    ox_sym whole = ox_dim(data, axis);
    ox_sym part = OX_UNKNOWN;
    ox_sym last = OX_UNKNOWN;
    if (sizes.count != OX_LIST_ABSENT) {
        ox_check_parts(r, sizes, whole);
    } else if (r->since < 18) {
        part = last = ox_divide(r, whole, r->output_count, "the size of the axis");
    } else {
        part = ox_ceil_over(r, whole, r->output_count);
        last = ox_minus(r, whole, ox_times(r, part, r->output_count - 1));
    }
    if (sizes.count == OX_LIST_ABSENT && whole > INT32_MAX) { // onnx divides in 32 bits
        r->call->node_flags |= OX_NODE_MISINFERRED;
    }
    ox_shape shape;
    ox_shape_of(&shape, data);
    int64_t strides[OX_MAX_RANK];
    ox_strides(data, data->rank, strides);
    ox_sym start = 0;
    for (uint32_t i = 0; i < r->output_count && !ox_failed(r); i++) {
        shape.dims[axis] = sizes.count >= 0 ? ox_list_item(sizes, i) : i + 1 < r->output_count ? part : last;
        ox_give_shape(r, i, &shape);
        if (!ox_in_content(r, 0))
            continue;
        ox_sym end = ox_plus(r, start, shape.dims[axis]);
        if (start >= 0 && end >= start && end <= whole && ox_in_content(r, 0)->count)
            ox_give_strided(r, i, start * strides[axis], strides);
        start = end;
    }
}
