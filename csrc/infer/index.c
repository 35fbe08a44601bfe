// Ops that read or write at indices.
#include "infer/content.h"
#include "infer/rule.h"

static void check_indices(ox_rule *r, ox_sym size) {
    const ox_content *indices = ox_in_content(r, 1);
    for (uint32_t i = 0; indices && i < indices->count; i++) {
        ox_sym index = indices->items[i].sym;
        // The bounds alone settle the usual case, a constant index into a symbolic axis.
        int64_t place = index < 0 ? ~index : index;
        if (ox_sym_is_const(index) ? ox_sym_is_below(r->syms, size, place + (place < OX_NO_MAX))
                                   : ox_sym_at_most(r->syms, size, index) == OX_YES)
            ox_refuse_as(r, OX_E_INDEX, "index %s is out of range for size %s", ox_show(r, index),
                         ox_show(r, size));
    }
}

static void track_gather(ox_rule *r, int axis) {
    const ox_type *data = ox_in(r, 0);
    const ox_content *content = ox_in_content(r, 0);
    const ox_content *indices = ox_in_content(r, 1);
    ox_elements elements;
    if (!content || !indices || !ox_track(r, 0, &elements))
        return;
    int64_t size = data->dims[axis];
    int64_t inner = ox_sym_product(r->syms, data->dims + axis + 1, (size_t)(data->rank - axis - 1));
    for (uint32_t i = 0; i < elements.count; i++) {
        ox_sym index = indices->items[i / inner % indices->count].sym;
        if (!ox_sym_is_const(index))
            return;
        int64_t row = i / inner / indices->count * size + (index < 0 ? index + size : index);
        elements.syms[i] = content->items[row * inner + i % inner].sym;
    }
    ox_give_elements(r, 0, &elements);
}

static void gather(ox_rule *r, int rank, const ox_sym *dims, int axis) {
    const ox_type *indices = ox_in(r, 1);
    if (indices->rank == OX_NO_RANK)
        return;
    check_indices(r, dims[axis]);
    ox_shape shape;
    shape.rank = 0;
    ox_shape_append(r, &shape, axis, dims);
    ox_shape_append(r, &shape, indices->rank, indices->dims);
    ox_shape_append(r, &shape, rank - axis - 1, dims + axis + 1);
    ox_give_shape(r, 0, &shape);
}

OX_RULE(ox_rule_gather, Gather) {
    const ox_type *data = ox_in(r, 0);
    if (!ox_in_rank(r, 0, 1, OX_MAX_RANK))
        return;
    int axis = ox_axis(r, ox_int(r, "axis", 0), data->rank);
    gather(r, data->rank, data->dims, axis);
    if (ox_in(r, 1)->rank != OX_NO_RANK)
        track_gather(r, axis);
}

OX_RULE(ox_rule_ms_gather_block_quantized, MsGatherBlockQuantized) {
    if (!ox_in_rank(r, 0, 2, OX_MAX_RANK))
        return;
    ox_shape data;
    ox_shape_of(&data, ox_in(r, 0));
    int axis = ox_axis(r, ox_int(r, "gather_axis", 0), data.rank);
    int blocked = ox_axis(r, ox_int(r, "quantize_axis", 1), data.rank);
    int64_t bits = ox_int_from(r, "bits", 4, 2);
    int64_t block = ox_int_from(r, "block_size", 128, 0);
    if (bits > 8 || bits & (bits - 1) || block & (block - 1) || (block && block < 16))
        ox_refuse_as(r, OX_E_VALUE, "'bits' must be 2, 4 or 8, and 'block_size' a power of 2 from 16");
    ox_dtype dtype = ox_in(r, 0)->dtype;
    ox_sym *last = &data.dims[data.rank - 1];
    if (dtype == OX_UINT8) // which holds several elements
        *last = ox_times(r, *last, 8 / bits);
    else if (!dtype)
        *last = OX_UNKNOWN;
    ox_agree(r, ox_in_dims(r, 2, data.rank)[blocked], block ? ox_ceil_over(r, data.dims[blocked], block) : 1,
             "the counts of scales and of blocks");
    gather(r, data.rank, data.dims, axis);
}

static void check_element_indices(ox_rule *r) {
    const ox_type *data = ox_in(r, 0);
    if (!ox_in_rank(r, 0, 1, OX_MAX_RANK))
        return;
    int axis = ox_axis(r, ox_int(r, "axis", 0), data->rank);
    const ox_sym *indices = ox_in_dims(r, 1, data->rank);
    for (int i = 0; i < data->rank; i++)
        if (i != axis && ox_exceeds(r, indices[i], data->dims[i]))
            ox_refuse(r, "axis %d of 'indices' has size %s, more than the data's %s", i,
                      ox_show(r, indices[i]), ox_show(r, data->dims[i]));
    check_indices(r, data->dims[axis]);
}

OX_RULE(ox_rule_gather_elements, GatherElements) {
    check_element_indices(r);
    if (ox_in(r, 1)->rank == OX_NO_RANK) {
        ox_give(r, 0, ox_in(r, 0)->rank, NULL);
        return;
    }
    ox_give_like(r, 0, ox_in(r, 1));
    if (ox_in(r, 0)->rank == 1)
        track_gather(r, 0);
}

static void check_reduction(ox_rule *r) {
    ox_dtype dtype = ox_in(r, 0)->dtype;
    if (dtype && !ox_dtype_is_float(dtype) && !ox_dtype_is_integer(dtype) &&
        ox_attr_is(r, "reduction", "mean"))
        ox_refuse_as(r, OX_E_DTYPE, "there is no mean of %s", ox_dtypes[dtype].name);
}

OX_RULE(ox_rule_scatter_elements, Scatter, ScatterElements) {
    check_reduction(r);
    check_element_indices(r);
    ox_expect(r, 2, ox_in(r, 1)->rank, ox_in(r, 1)->dims);
    ox_rule_same_shape(r);
}

// The shape of the slices that the index tuples pick out.
static void picked_shape(ox_rule *r, int64_t batch, ox_shape *shape) {
    const ox_type *data = ox_in(r, 0);
    const ox_type *indices = ox_in(r, 1);
    ox_sym depth = ox_dim(indices, -1);
    shape->rank = OX_NO_RANK;
    bool has_data_rank = ox_in_rank(r, 0, 1, OX_MAX_RANK);
    if (!ox_in_rank(r, 1, 1, OX_MAX_RANK) || !has_data_rank)
        return;
    if (batch >= data->rank || batch >= indices->rank)
        ox_refuse(r, "'batch_dims' must be less than both ranks");
    else if (ox_exceeds(r, depth, data->rank - batch) || (depth == 0 && r->op == OX_OP_GatherND))
        ox_refuse(r, "index tuples of length %s do not fit rank %d", ox_show(r, depth),
                  data->rank - (int)batch);
    if (ox_failed(r) || !ox_sym_is_const(depth))
        return;
    shape->rank = 0;
    ox_shape_append(r, shape, indices->rank - 1, indices->dims);
    ox_shape_append(r, shape, data->rank - batch - depth, data->dims + batch + depth);
    for (int i = 0; i < batch; i++)
        if (ox_differ(r->g, data->dims[i], 1))
            ox_agree(r, data->dims[i], indices->dims[i], "the batch sizes");
}

OX_RULE(ox_rule_gather_nd, GatherND, MsGatherND) {
    ox_shape shape;
    picked_shape(r, ox_int_from(r, "batch_dims", 0, 0), &shape);
    ox_give_shape(r, 0, &shape);
}

OX_RULE(ox_rule_scatter_nd, ScatterND) {
    check_reduction(r);
    ox_shape shape;
    picked_shape(r, 0, &shape);
    ox_expect(r, 2, shape.rank, shape.dims);
    ox_rule_same_shape(r);
}

OX_RULE(ox_rule_tensor_scatter, TensorScatter) {
    const ox_type *cache = ox_in(r, 0);
    if (ox_in_rank(r, 0, 2, OX_MAX_RANK)) {
        int axis = ox_axis(r, ox_int(r, "axis", -2), cache->rank);
        if (axis == 0)
            ox_refuse_as(r, OX_E_INDEX, "'axis' cannot be the batch axis");
        if (ox_exceeds(r, ox_dim(ox_in(r, 1), axis), cache->dims[axis]))
            ox_refuse(r, "the update is longer than the cache");
        ox_shape shape;
        ox_shape_of(&shape, cache);
        shape.dims[axis] = OX_UNKNOWN;
        ox_expect(r, 1, shape.rank, shape.dims);
    }
    ox_expect(r, 2, OX_DIMS(ox_dim(cache, 0)));
    ox_rule_same_shape(r);
}

OX_RULE(ox_rule_one_hot, OneHot) {
    ox_in_scalar(r, 1);
    ox_sym depth = ox_list_item(ox_list_of(r, NULL, 1), 0);
    const ox_content *content = ox_in_content(r, 1);
    if (content && content->is_real && content->count && content->items[0].real > -1 &&
        content->items[0].real < 0x1p62)
        depth = (ox_sym)content->items[0].real;
    if (content && content->is_real && content->count && !ox_sym_is_const(depth))
        ox_refuse_as(r, OX_E_VALUE, "'depth' cannot be %g", content->items[0].real);
    else if (ox_sym_is_below(r->syms, depth, 0))
        ox_refuse_as(r, OX_E_VALUE, "'depth' cannot be %s", ox_sym_text(r->g, depth));
    const ox_content *indices = r->since < 11 ? ox_in_content(r, 0) : NULL;
    for (uint32_t i = 0; indices && i < indices->count; i++)
        if (indices->is_real ? indices->items[i].real <= -1
                             : ox_sym_is_below(r->syms, indices->items[i].sym, 0))
            ox_refuse_as(r, OX_E_INDEX, "a negative index needs opset 11");
    ox_expect(r, 2, OX_DIMS(2));
    ox_shape shape;
    ox_shape_of(&shape, ox_in(r, 0));
    if (shape.rank == OX_NO_RANK)
        return;
    ox_shape_insert(r, &shape, ox_axis(r, ox_int(r, "axis", -1), shape.rank + 1), depth);
    ox_give_shape(r, 0, &shape);
}

OX_RULE(ox_rule_reverse_sequence, ReverseSequence) {
    int64_t batch_axis = ox_int(r, "batch_axis", 1);
    if ((batch_axis != 0 && batch_axis != 1) || ox_int(r, "time_axis", 0) != 1 - batch_axis)
        ox_refuse_as(r, OX_E_VALUE, "of 'batch_axis' and 'time_axis', one must be 0 and the other 1");
    ox_in_rank(r, 0, 2, OX_MAX_RANK);
    ox_expect(r, 1, OX_DIMS(ox_dim(ox_in(r, 0), batch_axis == 1)));
    ox_rule_same_shape(r);
}

OX_RULE(ox_rule_trilu, Trilu) {
    ox_in_rank(r, 0, 2, OX_MAX_RANK);
    ox_in_scalar(r, 1);
    ox_rule_same_shape(r);
}
