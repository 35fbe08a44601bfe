#include "rewrite/evaluate.h"

static ox_view whole_view(const ox_type *type) {
    ox_view view = {.rank = type->rank};
    int64_t stride = 1;
    for (int i = type->rank; i--; stride *= type->dims[i]) {
        view.dims[i] = type->dims[i];
        view.strides[i] = stride;
    }
    return view;
}

ox_view ox_broadcast_view(const ox_type *input, const ox_type *shape) {
    ox_view own = whole_view(input);
    ox_view view = whole_view(shape);
    for (int i = 0; i < view.rank; i++) {
        int axis = i + own.rank - view.rank;
        view.strides[i] = axis >= 0 && own.dims[axis] != 1 ? own.strides[axis] : 0;
    }
    return view;
}

ox_view ox_transposed_view(const ox_type *input, const ox_shape *order) {
    ox_view own = whole_view(input);
    ox_view view = own;
    for (int i = 0; i < view.rank; i++) {
        view.dims[i] = own.dims[order->dims[i]];
        view.strides[i] = own.strides[order->dims[i]];
    }
    return view;
}

int64_t ox_view_offset(const ox_view *view, int64_t index) {
    int64_t offset = view->start;
    for (int i = view->rank; i > 0; index /= view->dims[--i])
        offset += index % view->dims[i - 1] * view->strides[i - 1];
    return offset;
}

// A band of rows at a time, so that a transposition reads whole cache lines.
void ox_view_copy(const ox_view *view, size_t element_size, const char *from, char *to) {
    enum { BAND = 16 };
    int64_t width = view->rank > 0 ? view->dims[view->rank - 1] : 1;
    int64_t step = view->rank > 0 ? view->strides[view->rank - 1] : 0;
    int64_t rows = 1;
    for (int i = 0; i < view->rank - 1; i++)
        rows *= view->dims[i];
    for (int64_t first = 0; width && first < rows; first += BAND) {
        int64_t count = rows - first < BAND ? rows - first : BAND;
        int64_t starts[BAND];
        for (int64_t row = 0; row < count; row++)
            starts[row] = ox_view_offset(view, (first + row) * width);
        for (int64_t column = 0; column < width; column++) {
            for (int64_t row = 0; row < count; row++) {
                char *place = to + (size_t)((first + row) * width + column) * element_size;
                const char *element = from + (size_t)(starts[row] + column * step) * element_size;
                if (element_size == sizeof(float)) // the usual size, without a call
                    memcpy(place, element, sizeof(float));
                else
                    memcpy(place, element, element_size);
            }
        }
    }
}

static size_t element_size(const ox_evaluation *e) {
    return ox_dtypes[e->type->dtype].bits / 8;
}

static void put(ox_evaluation *e, int64_t place, const char *from, int64_t index, int64_t count) {
    size_t size = element_size(e);
    memcpy(e->bytes + (size_t)place * size, from + (size_t)index * size, (size_t)count * size);
}

static bool copy(ox_evaluation *e, const ox_view *view) {
    ox_view_copy(view, element_size(e), e->inputs[0].bytes, e->bytes);
    return true;
}

static int axis_of(const ox_evaluation *e) {
    int rank = e->inputs[0].type->rank;
    return (int)((ox_node_int(&e->node, "axis", 0) + rank) % rank);
}

// An index counts from the end if it is negative. -1 if it is out of range.
static int64_t index_at(const ox_array *indices, int64_t place, int64_t size) {
    int64_t index = ox_element_load_integer(indices->type->dtype, indices->bytes, (size_t)place);
    return index < -size || index >= size ? -1 : (index + size) % size;
}

static bool concat(ox_evaluation *e) {
    ox_view view = whole_view(e->type);
    int axis = axis_of(e);
    for (int64_t place = 0, row = 0; place < e->count; row++) {
        for (uint32_t i = 0; i < e->node.input_count; i++) {
            int64_t run = e->inputs[i].type->dims[axis] * view.strides[axis];
            put(e, place, e->inputs[i].bytes, row * run, run);
            place += run;
        }
    }
    return true;
}

static bool gather(ox_evaluation *e) {
    ox_view data = whole_view(e->inputs[0].type);
    int axis = axis_of(e);
    int64_t run = data.strides[axis];
    int64_t count = ox_element_count(e->inputs[1].type);
    for (int64_t i = 0; i < e->count / run; i++) {
        int64_t index = index_at(&e->inputs[1], i % count, data.dims[axis]);
        if (index < 0)
            return false;
        put(e, i * run, e->inputs[0].bytes, (i / count * data.dims[axis] + index) * run, run);
    }
    return true;
}

static bool gather_elements(ox_evaluation *e) {
    ox_view data = whole_view(e->inputs[0].type);
    ox_view view = data;
    int axis = axis_of(e);
    view.strides[axis] = 0;
    for (int i = 0; i < view.rank; i++)
        if ((view.dims[i] = e->type->dims[i]) > data.dims[i] && i != axis)
            return false;
    for (int64_t i = 0; i < e->count; i++) {
        int64_t index = index_at(&e->inputs[1], i, data.dims[axis]);
        if (index < 0)
            return false;
        put(e, i, e->inputs[0].bytes, ox_view_offset(&view, i) + index * data.strides[axis], 1);
    }
    return true;
}

static bool scatter(ox_evaluation *e) {
    const ox_type *indices = e->inputs[1].type;
    ox_view data = whole_view(e->type);
    int64_t depth = indices->dims[indices->rank - 1];
    if (depth < 1 || strcmp(ox_attrs_string(e->node.attrs, "reduction", "none"), "none") != 0)
        return false;
    int64_t run = data.strides[depth - 1];
    put(e, 0, e->inputs[0].bytes, 0, e->count);
    for (int64_t i = 0; i < ox_element_count(indices) / depth; i++) {
        int64_t place = 0;
        for (int64_t axis = 0; axis < depth; axis++) {
            int64_t index = index_at(&e->inputs[1], i * depth + axis, data.dims[axis]);
            if (index < 0)
                return false;
            place += index * data.strides[axis];
        }
        put(e, place, e->inputs[2].bytes, i * run, run);
    }
    return true;
}

// Inference has worked out how many elements there are, and so only the first is left to find.
static bool slice(ox_evaluation *e) {
    ox_view view = whole_view(e->inputs[0].type);
    ox_integers starts = ox_integers_at(e->g, &e->node, 1);
    ox_integers axes = ox_integers_at(e->g, &e->node, 3);
    ox_integers steps = ox_integers_at(e->g, &e->node, 4);
    if (!ox_are_numbers(starts) || !ox_are_numbers(axes) || !ox_are_numbers(steps))
        return false;
    for (int i = 0; i < starts.count; i++) {
        int64_t axis = axes.count ? (axes.items[i] + view.rank) % view.rank : i;
        int64_t size = view.dims[axis];
        int64_t start = starts.items[i] < 0 ? starts.items[i] + size : starts.items[i];
        view.start += (start < 0 ? 0 : start >= size ? size - 1 : start) * view.strides[axis];
        view.dims[axis] = e->type->dims[axis];
        view.strides[axis] *= steps.count && view.dims[axis] > 1 ? steps.items[i] : 1;
    }
    return copy(e, &view);
}

static bool split(ox_evaluation *e) {
    ox_view view = whole_view(e->inputs[0].type);
    int axis = axis_of(e);
    view.dims[axis] = e->type->dims[axis];
    for (uint32_t i = 0; i < e->output; i++)
        view.start += ox_type_of(e->g, e->node.first_output + i)->dims[axis] * view.strides[axis];
    return copy(e, &view);
}

static bool tile(ox_evaluation *e) {
    ox_view data = whole_view(e->inputs[0].type);
    for (int64_t i = 0; i < e->count; i++) {
        int64_t offset = 0;
        int64_t rest = i;
        for (int axis = data.rank; axis--; rest /= e->type->dims[axis])
            offset += rest % data.dims[axis] * data.strides[axis];
        put(e, i, e->inputs[0].bytes, offset, 1);
    }
    return true;
}

static bool pad(ox_evaluation *e) {
    ox_view data = whole_view(e->inputs[0].type);
    ox_integers pads = ox_integers_at(e->g, &e->node, 1);
    if (!ox_are_numbers(pads) || e->node.input_count > 3 || e->node.input_count < 2 ||
        strcmp(ox_attrs_string(e->node.attrs, "mode", "constant"), "constant") != 0)
        return false;
    for (int64_t i = 0; i < e->count; i++) {
        int64_t offset = 0;
        int64_t rest = i;
        for (int axis = data.rank; offset >= 0 && axis--; rest /= e->type->dims[axis]) {
            int64_t index = rest % e->type->dims[axis] - pads.items[axis];
            offset = index < 0 || index >= data.dims[axis] ? -1 : offset + index * data.strides[axis];
        }
        if (offset >= 0)
            put(e, i, e->inputs[0].bytes, offset, 1);
        else if (e->node.input_count == 3)
            put(e, i, e->inputs[2].bytes, 0, 1);
    }
    return true;
}

static bool triangle(ox_evaluation *e) {
    int64_t width = e->type->dims[e->type->rank - 1];
    int64_t height = e->type->dims[e->type->rank - 2];
    int64_t diagonal = e->node.input_count > 1 ? ox_element_load_integer(OX_INT64, e->inputs[1].bytes, 0) : 0;
    bool is_upper = ox_node_int(&e->node, "upper", 1);
    for (int64_t i = 0; i < e->count; i++) {
        int64_t own = i % width - i / width % height;
        if (is_upper ? own >= diagonal : own <= diagonal)
            put(e, i, e->inputs[0].bytes, i, 1);
    }
    return true;
}

static bool choose(ox_evaluation *e) {
    ox_view condition = ox_broadcast_view(e->inputs[0].type, e->type);
    for (int side = 1; side <= 2; side++) {
        ox_view view = ox_broadcast_view(e->inputs[side].type, e->type);
        for (int64_t i = 0; i < e->count; i++)
            if (!e->inputs[0].bytes[ox_view_offset(&condition, i)] == (side == 2))
                put(e, i, e->inputs[side].bytes, ox_view_offset(&view, i), 1);
    }
    return true;
}

static bool fill(ox_evaluation *e) {
    const ox_attr *value = ox_attrs_find(e->node.attrs, "value");
    const char *element = value ? ox_small_constant(e->g, value->id) : NULL;
    for (int64_t i = 0; element && i < e->count; i++)
        put(e, i, element, 0, 1);
    return element || !value;
}

bool ox_evaluate_moves(ox_evaluation *e) {
    ox_shape order;
    ox_view view;
    switch (e->node.schema->op) {
    case OX_OP_Concat: return concat(e);
    case OX_OP_ConstantOfShape: return fill(e);
    case OX_OP_Expand: view = ox_broadcast_view(e->inputs[0].type, e->type); return copy(e, &view);
    case OX_OP_Gather: return gather(e);
    case OX_OP_GatherElements: return gather_elements(e);
    case OX_OP_Pad: return pad(e);
    case OX_OP_ScatterND: return scatter(e);
    case OX_OP_Slice: return slice(e);
    case OX_OP_Split: return split(e);
    case OX_OP_Tile: return tile(e);
    case OX_OP_Transpose:
        ox_permutation(e->g, &e->node, &order);
        view = ox_transposed_view(e->inputs[0].type, &order);
        return copy(e, &view);
    case OX_OP_Trilu: return triangle(e);
    case OX_OP_Where: return choose(e);
    default: return false;
    }
}
