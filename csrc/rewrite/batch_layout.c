// Moves the batch from one place in a value to another.
#include "rewrite/batch.h"
#include "tensor/tensor.h"

enum { FIRST_FOR_LOWERINGS = 13 };

ox_batched ox_batch_view(const ox_batcher *b, ox_id value) {
    const ox_type *type = ox_type_of(b->g, value);
    ox_batched x = {
        value, value < b->places.count ? b->places.items[value] : (ox_batch_place){0}, {type->rank, {0}}};
    for (int i = 0; i < type->rank; i++)
        x.slice.dims[i] = type->dims[i];
    if (x.place.is_batched && x.place.axis < type->rank)
        x.slice.dims[x.place.axis] = ox_sym_mul(&b->g->syms, x.place.outer, x.place.inner);
    return x;
}

ox_id ox_batch_keep(ox_batcher *b, ox_id value, ox_batch_place place) {
    const ox_type *type = ox_type_of(b->g, value);
    if (value && place.is_batched && (type->kind != OX_TYPE_SEQUENCE && type->rank <= place.axis))
        ox_batch_refuse(b, "the rank of its result is not known");
    while (b->places.count <= value && ox_vec_push(&b->g->error, &b->places, (ox_batch_place){0}))
        ;
    if (b->g->error.status)
        return 0;
    b->places.items[value] = place;
    return value;
}

ox_shape ox_shape_with_unit(ox_graph *g, const ox_shape *shape, int axis) {
    ox_shape longer = *shape;
    if (shape->rank == OX_MAX_RANK)
        ox_fail(&g->error, OX_E_SHAPE, "the rank would be past the limit of %d", OX_MAX_RANK);
    if (shape->rank == OX_MAX_RANK || axis < 0 || shape->rank < axis)
        return longer;
    memcpy(longer.dims + axis + 1, shape->dims + axis, (size_t)(shape->rank - axis) * sizeof *shape->dims);
    longer.rank++;
    longer.dims[axis] = 1;
    return longer;
}

static ox_sym product(ox_graph *g, const ox_shape *shape, int from, int to) {
    return ox_sym_product(&g->syms, shape->dims + from, (size_t)(to - from));
}

ox_sym ox_batch_head(ox_graph *g, const ox_shape *slice, ox_batch_place place) {
    return ox_sym_mul(&g->syms, product(g, slice, 0, place.axis), place.outer);
}

static ox_sym tail(ox_graph *g, const ox_shape *slice, ox_batch_place place) {
    return ox_sym_mul(&g->syms, place.inner, product(g, slice, place.axis + 1, slice->rank));
}

// OX_UNKNOWN unless there is provably no remainder.
static ox_sym quotient(ox_graph *g, ox_sym a, ox_sym b) {
    ox_sym result = a == b && a != OX_UNKNOWN ? 1 : ox_sym_floordiv(&g->syms, a, b);
    return ox_sym_mul(&g->syms, result, b) == a ? result : OX_UNKNOWN;
}

ox_batch_place ox_batch_locate(ox_graph *g, const ox_batched *x, const ox_shape *slice) {
    ox_sym head = ox_batch_head(g, &x->slice, x->place);
    ox_batch_place alone = {0};
    ox_batch_place shared = {0};
    ox_sym before = 1;
    for (int axis = 0; axis < slice->rank && head != OX_UNKNOWN; axis++) {
        ox_sym outer = quotient(g, head, before);
        ox_sym inner = quotient(g, slice->dims[axis], outer);
        if (outer == 1 && inner == 1) {
            int chosen = alone.is_batched && axis != x->place.axis ? alone.axis : axis;
            alone = (ox_batch_place){true, x->place.is_original && !alone.is_batched, chosen, 1, 1};
        } else if (inner != OX_UNKNOWN && (!shared.is_batched || axis < slice->rank - 1)) {
            shared = (ox_batch_place){true, false, axis, outer, inner}; // layers work along the last axis
        }
        before = ox_sym_mul(&g->syms, before, slice->dims[axis]);
    }
    return alone.is_batched ? alone : shared.is_batched ? shared : ox_batch_leading(slice, 0);
}

// The lowering of `reshape` is right for empty tensors too, but needs a newer opset.
static ox_id reshape(ox_graph *g, ox_id value, int rank, const ox_sym *dims) {
    const ox_type *type = ox_type_tensor(g, ox_type_of(g, value)->dtype, rank, dims);
    if (g->error.status || type == ox_type_of(g, value))
        return value;
    if (g->opset >= FIRST_FOR_LOWERINGS)
        return ox_tensor_reshape_to(g, value, rank, dims);
    ox_sym entries[OX_MAX_RANK];
    int computed = 0;
    for (int i = 0; i < rank; i++) {
        computed += !ox_sym_is_const(dims[i]);
        if (!dims[i]) {
            ox_fail(&g->error, OX_E_TRACE, "reshaping an empty tensor needs opset %d", FIRST_FOR_LOWERINGS);
            return ox_error_needs_newer_opset(&g->error, true);
        }
    }
    for (int i = 0; i < rank; i++)
        entries[i] = computed == 1 && !ox_sym_is_const(dims[i]) ? -1 : dims[i];
    return ox_tensor_retype(g, OX_EMIT(g, Reshape, ox_arg(value), ox_arg_syms(entries, (size_t)rank)), type);
}

static ox_id swap_leading_axes(ox_graph *g, ox_id value, ox_sym first, ox_sym second, ox_sym rest) {
    if (first == 1 || second == 1)
        return value;
    value = reshape(g, value, 3, (ox_sym[]){first, second, rest});
    return OX_EMIT(g, Transpose, ox_arg(value), ox_named("perm", ox_arg_syms((ox_sym[]){1, 0, 2}, 3)));
}

static ox_id reshape_whole(ox_batcher *b, ox_id value, const ox_shape *slice, ox_batch_place place) {
    ox_shape whole = *slice;
    whole.dims[place.axis] =
        ox_sym_product(&b->g->syms, (ox_sym[]){place.outer, b->batching.size, place.inner}, 3);
    return ox_batch_keep(b, reshape(b->g, value, whole.rank, whole.dims), place);
}

// Gives the place's axis the three parts `from`, and broadcasts those to the place's own.
static ox_id expand(ox_batcher *b, ox_id value, const ox_shape *slice, ox_batch_place place,
                    const ox_sym from[3]) {
    ox_graph *g = b->g;
    const ox_sym to[] = {place.outer, b->batching.size, place.inner};
    ox_shape parts = *slice;
    ox_shape sizes = {0};
    int count = 0;
    for (int i = 0; i < 3; i++) {
        if (i != 1 && to[i] == 1)
            continue;
        if (count)
            parts = ox_shape_with_unit(g, &parts, place.axis + count);
        if (g->error.status)
            return 0;
        parts.dims[place.axis + count] = from[i];
        sizes.dims[count++] = from[i] == to[i] ? 1 : to[i];
    }
    for (sizes.rank = count; sizes.rank < parts.rank - place.axis; sizes.rank++)
        sizes.dims[sizes.rank] = 1;
    value = reshape(g, value, parts.rank, parts.dims);
    value = ox_tensor_emit_expand(g, value, ox_arg_syms(sizes.dims, (size_t)sizes.rank));
    return reshape_whole(b, value, slice, place);
}

ox_id ox_batch_arrange(ox_batcher *b, const ox_batched *x, const ox_shape *slice, ox_batch_place place) {
    ox_graph *g = b->g;
    if (g->error.status)
        return 0;
    if (!x->place.is_batched)
        return expand(b, x->id, slice, place, (ox_sym[]){place.outer, 1, place.inner});
    ox_sym from = ox_batch_head(g, &x->slice, x->place);
    ox_sym to = ox_batch_head(g, slice, place);
    ox_id value = x->id;
    if (from != to || from == OX_UNKNOWN) {
        value = swap_leading_axes(g, value, from, b->batching.size, tail(g, &x->slice, x->place));
        value = swap_leading_axes(g, value, b->batching.size, to, tail(g, slice, place));
    }
    return reshape_whole(b, value, slice, place);
}

ox_id ox_batch_spread(ox_batcher *b, const ox_batched *x, const ox_shape *slice, ox_batch_place place) {
    ox_id alone = ox_batch_arrange(b, x, slice, ox_batch_leading(slice, place.axis));
    return expand(b, alone, slice, place, (ox_sym[]){1, b->batching.size, 1});
}
