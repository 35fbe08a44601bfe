#include "rewrite/lanes.h"

enum { FARTHEST = 24, MOST_LANES = 1 << 16 };

// The elements in the last axes; 0 unless they are fixed and few.
static int64_t block_size(const ox_type *type, int axes) {
    int64_t size = type->rank >= axes;
    for (int i = type->rank - axes; size && i < type->rank; i++) {
        ox_sym dim = type->dims[i];
        size = ox_sym_is_const(dim) && dim <= MOST_LANES / size ? size * dim : 0;
    }
    return size;
}

// A lane, as seen along one axis of its value.
typedef struct {
    int64_t outer, place, inner, stride;
} position;

// False if the axis is not among the lane's.
static bool position_along(const ox_graph *g, ox_lane lane, int64_t axis, position *at) {
    const ox_type *type = ox_type_of(g, lane.value);
    axis = axis < 0 ? axis + type->rank : axis;
    if (axis < 0 || axis < type->rank - lane.axes || axis >= type->rank)
        return false;
    int64_t stride = block_size(type, type->rank - 1 - (int)axis);
    *at = (position){lane.index / stride / type->dims[axis], lane.index / stride % type->dims[axis],
                     lane.index % stride, stride};
    return true;
}

static ox_sym size_along(const ox_graph *g, ox_id value, int64_t axis) {
    const ox_type *type = ox_type_of(g, value);
    return type->rank == OX_NO_RANK ? OX_UNKNOWN : type->dims[axis < 0 ? axis + type->rank : axis];
}

// Moves the lane to an operand that differs from its value along that axis alone.
static bool move_along(const ox_graph *g, ox_lane *lane, ox_id to, int64_t axis, position at) {
    if (!block_size(ox_type_of(g, to), lane->axes) || at.place < 0 || at.place >= size_along(g, to, axis))
        return false;
    lane->index = (at.outer * size_along(g, to, axis) + at.place) * at.stride + at.inner;
    lane->value = to;
    return true;
}

static bool through_concat(const ox_graph *g, const ox_node *node, ox_lane *lane) {
    int64_t axis = ox_node_int(node, "axis", 0);
    position at;
    if (!position_along(g, *lane, axis, &at))
        return false;
    for (uint32_t i = 0; i < node->input_count; i++) {
        ox_sym size = size_along(g, ox_input(g, node, i), axis);
        if (!ox_sym_is_const(size))
            return false;
        if (at.place < size)
            return move_along(g, lane, ox_input(g, node, i), axis, at);
        at.place -= size;
    }
    return false;
}

static bool through_split(const ox_graph *g, const ox_node *node, ox_lane *lane) {
    int64_t axis = ox_node_int(node, "axis", 0);
    position at;
    if (!position_along(g, *lane, axis, &at))
        return false;
    for (ox_id part = node->first_output; part < lane->value; part++) {
        if (!ox_sym_is_const(size_along(g, part, axis)))
            return false;
        at.place += size_along(g, part, axis);
    }
    return move_along(g, lane, ox_input(g, node, 0), axis, at);
}

static bool through_slice(ox_graph *g, const ox_node *node, ox_lane *lane) {
    ox_integers starts = ox_integers_at(g, node, 1);
    ox_integers axes = ox_integers_at(g, node, 3);
    ox_integers steps = ox_integers_at(g, node, 4);
    position at;
    if (starts.count != 1 || axes.count != 1 || !ox_are_numbers(starts) || !ox_are_numbers(axes) ||
        !ox_are_numbers(steps) || !position_along(g, *lane, axes.items[0], &at))
        return false;
    ox_sym size = size_along(g, ox_input(g, node, 0), axes.items[0]);
    int64_t start = starts.items[0];
    int64_t step = steps.count ? steps.items[0] : 1;
    if (!ox_sym_is_const(size) || start < -size || start >= size || step < -MOST_LANES || step > MOST_LANES)
        return false;
    at.place = (start < 0 ? start + size : start) + at.place * step;
    return move_along(g, lane, ox_input(g, node, 0), axes.items[0], at);
}

static bool through_gather(ox_graph *g, const ox_node *node, ox_lane *lane) {
    int64_t axis = ox_node_int(node, "axis", 0);
    ox_id indices = ox_input(g, node, 1);
    position at;
    const void *bytes = ox_rank(g, indices) == 1 && position_along(g, *lane, axis, &at)
                            ? ox_small_constant(g, indices)
                            : NULL;
    if (!bytes)
        return false;
    at.place = (int64_t)ox_element_number(ox_dtype_of(g, indices), bytes, (size_t)at.place);
    return move_along(g, lane, ox_input(g, node, 0), axis, at);
}

// The last axes of a reshape's operand that hold as many elements hold the same ones. They are chosen so that
// the axes before them are the same too.
static bool through_reshape(const ox_graph *g, const ox_node *node, ox_lane *lane) {
    const ox_type *type = ox_type_of(g, lane->value);
    const ox_type *old = ox_type_of(g, ox_input(g, node, 0));
    int leading = type->rank - lane->axes;
    if (old->rank <= leading || block_size(old, old->rank - leading) != block_size(type, lane->axes) ||
        memcmp(old->dims, type->dims, (size_t)leading * sizeof(ox_sym)) != 0)
        return false;
    *lane = (ox_lane){ox_input(g, node, 0), old->rank - leading, lane->index, lane->sign};
    return true;
}

// The lane of an operand that is broadcast or tiled to the lane's value. False if its sizes are not known.
static bool repeated_lane(const ox_graph *g, ox_lane lane, ox_id operand, ox_lane *found) {
    const ox_type *type = ox_type_of(g, lane.value);
    const ox_type *own = ox_type_of(g, operand);
    *found = (ox_lane){operand, own->rank < lane.axes ? own->rank : lane.axes, 0, lane.sign};
    if (own->rank == OX_NO_RANK || !block_size(own, found->axes))
        return false;
    for (int64_t i = 1, stride = 1; i <= found->axes; i++) {
        found->index += lane.index % type->dims[type->rank - i] % own->dims[own->rank - i] * stride;
        lane.index /= type->dims[type->rank - i];
        stride *= own->dims[own->rank - i];
    }
    return true;
}

static bool through_repeat(const ox_graph *g, const ox_node *node, ox_lane *lane) {
    const ox_type *type = ox_type_of(g, lane->value);
    const ox_type *old = ox_type_of(g, ox_input(g, node, 0));
    ox_lane found;
    if (old->rank != type->rank ||
        memcmp(old->dims, type->dims, (size_t)(type->rank - lane->axes) * sizeof(ox_sym)) != 0 ||
        !repeated_lane(g, *lane, ox_input(g, node, 0), &found))
        return false;
    *lane = found;
    return true;
}

static bool step_back(ox_graph *g, ox_lane *lane) {
    if (ox_value_at(g, lane->value)->kind != OX_VALUE_NODE ||
        !block_size(ox_type_of(g, lane->value), lane->axes))
        return false;
    ox_node node = ox_maker(g, lane->value);
    switch (node.schema->op) {
    case OX_OP_Neg:
        *lane = (ox_lane){ox_input(g, &node, 0), lane->axes, lane->index, -lane->sign};
        return true;
    case OX_OP_Concat: return through_concat(g, &node, lane);
    case OX_OP_Split: return through_split(g, &node, lane);
    case OX_OP_Slice: return through_slice(g, &node, lane);
    case OX_OP_Gather: return through_gather(g, &node, lane);
    case OX_OP_Reshape:
    case OX_OP_Squeeze:
    case OX_OP_Unsqueeze: return through_reshape(g, &node, lane);
    case OX_OP_Expand:
    case OX_OP_Tile: return through_repeat(g, &node, lane);
    default: return false;
    }
}

ox_lane ox_lane_origin(ox_graph *g, ox_lane lane) {
    for (int steps = 0; steps < FARTHEST && step_back(g, &lane); steps++)
        continue;
    return lane;
}

// Of a table that is stored, by its numbers.
static int stored_ratio(ox_graph *g, ox_lane a, ox_lane b) {
    const ox_type *type = ox_type_of(g, a.value);
    const void *bytes = ox_dtype_is_float(type->dtype) ? ox_small_constant(g, a.value) : NULL;
    bool are_equal = bytes != NULL;
    bool are_opposite = bytes != NULL;
    for (int64_t row = 0; bytes && row < ox_element_count(type); row += block_size(type, a.axes)) {
        double x = ox_element_number(type->dtype, bytes, (size_t)(row + a.index));
        double y = ox_element_number(type->dtype, bytes, (size_t)(row + b.index));
        are_equal &= x == y;
        are_opposite &= x == -y;
    }
    return are_equal ? 1 : -are_opposite;
}

// Whether the node treats each lane of its first operand alike, and leaves it in its place.
static bool keeps_lanes(ox_graph *g, const ox_node *node, ox_lane lane) {
    const ox_type *type = ox_type_of(g, lane.value);
    const ox_type *old = ox_type_of(g, ox_input(g, node, 0));
    int leading = old->rank - lane.axes;
    if (leading < 0 || block_size(old, lane.axes) != block_size(type, lane.axes))
        return false;
    ox_shape order;
    ox_integers axes;
    switch (node->schema->op) {
    case OX_OP_Reshape:
    case OX_OP_Squeeze:
    case OX_OP_Unsqueeze: return true;
    case OX_OP_Gather: return (ox_node_int(node, "axis", 0) + old->rank) % old->rank < leading;
    case OX_OP_Transpose:
        ox_permutation(g, node, &order);
        while (leading < order.rank && order.dims[leading] == leading)
            leading++;
        return leading == order.rank;
    case OX_OP_Slice:
        axes = ox_integers_at(g, node, 3);
        for (int i = 0; ox_are_numbers(axes) && i < axes.count; i++)
            if ((axes.items[i] + old->rank) % old->rank >= leading)
                return false;
        return ox_are_numbers(axes) && axes.count;
    default: return false;
    }
}

static int ratio(ox_graph *g, ox_lane a, ox_lane b, int *fuel) {
    a = ox_lane_origin(g, a);
    b = ox_lane_origin(g, b);
    int sign = a.sign * b.sign;
    a.sign = b.sign = 1;
    if (a.value != b.value || a.axes != b.axes || !block_size(ox_type_of(g, a.value), a.axes) || --*fuel < 0)
        return 0;
    if (a.index == b.index)
        return sign;
    if (ox_value_at(g, a.value)->kind != OX_VALUE_NODE)
        return sign * stored_ratio(g, a, b);
    ox_node node = ox_maker(g, a.value);
    ox_op op = node.schema->op;
    if (keeps_lanes(g, &node, a)) {
        a.value = b.value = ox_input(g, &node, 0);
        return sign * ratio(g, a, b, fuel);
    }
    bool is_odd = op == OX_OP_Mul || op == OX_OP_Div || op == OX_OP_Sin || op == OX_OP_Expand;
    if (!is_odd && op != OX_OP_Cast && op != OX_OP_Cos && op != OX_OP_Add && op != OX_OP_Where)
        return 0;
    for (uint32_t i = 0; sign && i < (op == OX_OP_Expand ? 1 : node.input_count); i++) {
        ox_lane first;
        ox_lane second;
        int own = repeated_lane(g, a, ox_input(g, &node, i), &first) &&
                          repeated_lane(g, b, ox_input(g, &node, i), &second)
                      ? ratio(g, first, second, fuel)
                      : 0;
        sign *= is_odd ? own : own == 1;
    }
    return sign;
}

int ox_lane_ratio(ox_graph *g, ox_lane a, ox_lane b) {
    int fuel = 4 * FARTHEST;
    return ratio(g, a, b, &fuel);
}
