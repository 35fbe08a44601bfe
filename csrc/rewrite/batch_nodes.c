// Records a node on batched inputs: along the route that costs least, or in a way of its own.
#include "rewrite/batch.h"
#include "trace/assumptions.h"
#include "trace/repair.h"

enum { RESHAPED = 1, REPEATED = 4, TRANSPOSED = 16, ENLARGED = 64, NO_WAY = INT32_MAX }; // costs of an input
enum { FIRST_WITH_BATCH_DIMS = 12 };

static const ox_results none;

ox_results ox_batch_refuse(ox_batcher *b, const char *reason) {
    ox_fail(&b->g->error, OX_E_SHAPE, "the size 1 cannot become %s, since %s",
            ox_sym_text(b->g, b->batching.size), reason);
    return none;
}

static ox_batched *views_of(ox_batcher *b, const ox_node_spec *spec) {
    ox_batched *inputs = ox_arena_array(&b->g->scratch, ox_batched, spec->input_count);
    for (uint32_t i = 0; inputs && i < spec->input_count; i++)
        inputs[i] = ox_batch_view(b, spec->inputs[i]);
    if (inputs && spec->schema->op == OX_OP_CastLike) // it gives only its dtype
        inputs[1].place.is_batched = false;
    return inputs;
}

static ox_node_spec with_own_inputs(ox_graph *g, const ox_node_spec *spec, ox_id **inputs) {
    ox_node_spec copy = *spec;
    copy.inputs = *inputs = ox_arena_copy(&g->scratch, spec->inputs, spec->input_count * sizeof(ox_id));
    return copy;
}

// ---- Along a route

// An input's slice with the leading 1s that bring it onto the route, and its axis there.
static int on_route(ox_graph *g, const ox_route *route, uint32_t input, ox_shape *slice) {
    int axis = (int)route->input_axes[input];
    *slice = route->inputs[input].slice;
    for (; axis < 0; axis++)
        *slice = ox_shape_with_unit(g, slice, 0);
    return axis;
}

static ox_sym size_on_route(const ox_route *route, uint32_t input) {
    return route->input_axes[input] < 0 ? 1 : route->inputs[input].slice.dims[route->input_axes[input]];
}

static int cost_of(ox_batcher *b, const ox_route *route, ox_batch_place place, ox_sym size) {
    int cost = 0;
    for (uint32_t i = 0; i < route->spec->input_count; i++) {
        const ox_batched *x = &route->inputs[i];
        if (route->input_axes[i] == OX_OFF_ROUTE) {
            if (x->place.is_batched)
                return NO_WAY;
            continue;
        }
        ox_sym own = size_on_route(route, i);
        if (own != size && !(own == 1 && route->broadcasts[i]))
            return NO_WAY;
        if (!x->place.is_batched) {
            cost += own == 1 && route->broadcasts[i] ? 0 : own == 1 ? REPEATED : ENLARGED;
            continue;
        }
        if (own != size && ox_sym_mentions(b->g, size, b->earlier.items, b->earlier.count))
            return NO_WAY; // that would pair each slice along one axis with each along the other
        ox_shape slice;
        place.axis = on_route(b->g, route, i, &slice);
        if (own != size)
            cost += ENLARGED;
        else if (ox_batch_head(b->g, &slice, place) != ox_batch_head(b->g, &x->slice, x->place))
            cost += TRANSPOSED;
        else if (route->input_axes[i] != x->place.axis)
            cost += RESHAPED + x->place.is_original;
    }
    return cost;
}

typedef struct {
    int number, cost;
    ox_batch_place place;
} choice;

static void consider(ox_batcher *b, const ox_route *route, int number, choice *best) {
    ox_sym size = 1;
    for (uint32_t i = 0; i < route->spec->input_count && size == 1; i++)
        size = size_on_route(route, i);
    // The batch may stay where an input has it, or go before or after the axis.
    for (uint32_t i = 0; i < route->spec->input_count + 2 && best->cost; i++) {
        bool is_kept = i < route->spec->input_count;
        bool leads = i == route->spec->input_count;
        ox_batch_place place = is_kept ? route->inputs[i].place
                                       : (ox_batch_place){true, false, 0, leads ? 1 : size, leads ? size : 1};
        if (is_kept &&
            !(place.is_batched && place.axis == route->input_axes[i] && size_on_route(route, i) == size))
            continue;
        int cost = cost_of(b, route, place, size);
        if (cost < best->cost || (cost == best->cost && cost != NO_WAY && place.is_original))
            *best = (choice){number, cost, place};
    }
}

// The list with one entry replaced.
static ox_id with_entry(ox_graph *g, ox_id list, int position, ox_sym entry) {
    const ox_value *value = ox_value_at(g, list);
    ox_sym count = value->type->dims[0];
    if (!value->content || position < 0 || position >= count || count > OX_MAX_RANK ||
        value->content->items[position].sym == entry)
        return list;
    bool is_constant = value->kind == OX_VALUE_DATA;
    ox_sym kept[OX_MAX_RANK];
    ox_sym added[OX_MAX_RANK];
    for (int i = 0; i < count; i++) {
        kept[i] = i != position;
        added[i] = i == position ? entry : is_constant ? value->content->items[i].sym : 0;
    }
    ox_operand addend = ox_arg_syms(added, (size_t)count);
    return is_constant
               ? ox_operand_value(g, &addend, OX_INT64)
               : OX_EMIT(g, Add, ox_arg(OX_EMIT(g, Mul, ox_arg(list), ox_arg_syms(kept, (size_t)count))),
                         addend);
}

static void adjust_sizes(ox_graph *g, const ox_node_spec *spec, ox_id *inputs, int axis) {
    enum { SIZES = 3 };
    const ox_type *type = ox_type_of(g, inputs[0]);
    if (spec->schema->op == OX_OP_Expand)
        inputs[1] = with_entry(g, inputs[1], axis + (int)ox_type_of(g, inputs[1])->dims[0] - type->rank, 1);
    if (spec->schema->op != OX_OP_Resize || spec->input_count <= SIZES)
        return;
    ox_setting axes = ox_setting_of(g, spec, "axes");
    int position = axes.is_given ? -1 : axis;
    for (uint32_t i = 0; i < axes.count; i++)
        position = axes.items[i] == axis || axes.items[i] == axis - type->rank ? (int)i : position;
    inputs[SIZES] = with_entry(g, inputs[SIZES], position, type->dims[axis]);
}

static ox_results follow(ox_batcher *b, const ox_route *route, ox_batch_place place) {
    ox_id *inputs;
    ox_node_spec spec = with_own_inputs(b->g, route->spec, &inputs);
    ox_sym size = ox_sym_mul(&b->g->syms, place.outer, place.inner);
    for (uint32_t i = 0; inputs && i < spec.input_count; i++) {
        const ox_batched *x = &route->inputs[i];
        if (route->input_axes[i] == OX_OFF_ROUTE ||
            (!x->place.is_batched && route->broadcasts[i] && size_on_route(route, i) == 1))
            continue;
        ox_shape slice;
        ox_batch_place own = place;
        own.axis = on_route(b->g, route, i, &slice);
        own.is_original = x->place.is_original && x->place.axis == own.axis; // the value may stay as it is
        inputs[i] = (size_on_route(route, i) == 1 && size != 1 ? ox_batch_spread
                                                               : ox_batch_arrange)(b, x, &slice, own);
    }
    if (!inputs || b->g->error.status)
        return none;
    adjust_sizes(b->g, &spec, inputs, route->input_axes[0]);
    ox_results results = b->g->error.status ? none : ox_derive_record(b->d, &spec);
    for (uint32_t i = 0; i < results.count; i++) {
        place.axis = (int)route->output_axes[i];
        const ox_type *type = ox_type_of(b->g, results.ids[i]);
        if (type->kind != OX_TYPE_TENSOR || type->rank != 0 || i == 0)
            ox_batch_keep(b, results.ids[i], place);
    }
    return results;
}

// Exporters slice and index the batch axis to take all of it, which leaves each slice as it is.
static bool may_work_along_batch(const ox_route *route) {
    ox_op op = route->spec->schema->op;
    return op == OX_OP_Slice || op == OX_OP_GatherND ||
           (op == OX_OP_Gather && route->inputs[1].slice.rank > 0);
}

// No results, and no error, if it has no route for these inputs.
static ox_results along_route(ox_batcher *b, const ox_node_spec *spec, const ox_batched *inputs) {
    ox_graph *g = b->g;
    ox_route route = {g,
                      spec,
                      inputs,
                      ox_arena_array(&g->scratch, int8_t, spec->input_count),
                      ox_arena_array(&g->scratch, int8_t, spec->output_count),
                      ox_arena_array(&g->scratch, bool, 2 * (size_t)spec->input_count)};
    if (g->error.status)
        return none;
    bool *is_passed = memset(route.broadcasts + spec->input_count, false, spec->input_count);
    choice best = {.cost = NO_WAY};
    bool has_routes = false;
    for (int number = 0, limit = ox_route_limit(&route); number < limit && best.cost; number++) {
        if (!ox_find_route(&route, number))
            continue;
        has_routes = true;
        for (uint32_t i = 0; i < spec->input_count; i++)
            is_passed[i] |= route.input_axes[i] == inputs[i].place.axis;
        consider(b, &route, number, &best);
    }
    for (uint32_t i = 0; i < spec->input_count && !may_work_along_batch(&route); i++)
        if (inputs[i].place.is_batched && inputs[i].place.is_original && !is_passed[i])
            return ox_batch_refuse(b, has_routes || ox_op_reduces(spec->schema->op)
                                          ? "this node works along that axis, and would mix the slices"
                                          : "this node is not known to keep the slices apart");
    return best.cost != NO_WAY && ox_find_route(&route, best.number) ? follow(b, &route, best.place) : none;
}

// ---- Nodes that change the shape alone

static ox_id reshape_slices(ox_batcher *b, const ox_batched *x, const ox_shape *slice) {
    if (slice->rank > 0)
        return ox_batch_arrange(b, x, slice, ox_batch_locate(b->g, x, slice));
    ox_batch_refuse(b, "this node gives a scalar, which has no axis for it");
    return 0;
}

// The shape that the node gives for one slice; without a rank if that is not known or cannot be computed.
static ox_shape slice_result(ox_batcher *b, const ox_node_spec *spec, const ox_batched *inputs) {
    ox_graph *g = b->g;
    ox_id *stand_ins;
    ox_node_spec sliced = with_own_inputs(g, spec, &stand_ins);
    for (uint32_t i = 0; stand_ins && i < spec->input_count; i++)
        if (inputs[i].place.is_batched)
            stand_ins[i] = ox_graph_add_value(
                g, (ox_value){.type = ox_type_tensor(g, ox_type_of(g, inputs[i].id)->dtype,
                                                     inputs[i].slice.rank, inputs[i].slice.dims)});
    const ox_fact *facts = ox_spec_facts(g, &sliced);
    ox_shape shape = {facts ? facts->type->rank : OX_NO_RANK, {0}};
    for (int i = 0; i < shape.rank; i++)
        if (!ox_sym_is_in_view(g, shape.dims[i] = facts->type->dims[i]))
            shape.rank = OX_NO_RANK;
    return shape;
}

// With an axis of its own in front of the slices.
static ox_id in_front(ox_batcher *b, const ox_batched *x, const ox_shape *slice) {
    ox_shape longer = ox_shape_with_unit(b->g, slice, 0);
    return ox_batch_arrange(b, x, &longer, ox_batch_leading(&longer, 0));
}

// Takes the first axis, of the size 1, off the slices.
static ox_id without_front(ox_batcher *b, ox_id value) {
    ox_batched x = ox_batch_view(b, value);
    ox_shape shorter = {x.slice.rank - 1, {0}};
    for (int i = 0; i < shorter.rank; i++)
        shorter.dims[i] = x.slice.dims[i + 1];
    return b->g->error.status ? 0 : reshape_slices(b, &x, &shorter);
}

static ox_id keep_in_front(ox_batcher *b, ox_id value) {
    return ox_batch_keep(b, value, (ox_batch_place){true, false, 0, 1, 1});
}

// The axis that a Squeeze or an Unsqueeze gives the one that holds the batch; -1 if it goes, or is not known.
static int moved_axis(const ox_graph *g, const ox_node_spec *spec, const ox_batched *x, int new_rank) {
    ox_setting axes = ox_setting_of(g, spec, "axes");
    bool adds = spec->schema->op == OX_OP_Unsqueeze;
    int rank = adds ? new_rank : x->slice.rank;
    for (int axis = 0, kept = 0; axes.count && axis < rank; axis++) {
        bool is_listed = false;
        for (uint32_t i = 0; i < axes.count; i++)
            is_listed |= axes.items[i] == axis || axes.items[i] == axis - rank;
        if (!is_listed && (adds ? kept : axis) == x->place.axis)
            return adds ? axis : kept;
        kept += !is_listed;
    }
    return -1;
}

static ox_results record_reshaping(ox_batcher *b, const ox_node_spec *spec, const ox_batched *inputs) {
    ox_graph *g = b->g;
    const ox_batched *x = inputs;
    ox_op op = spec->schema->op;
    if (spec->input_count > 1 && inputs[1].place.is_batched)
        return ox_batch_refuse(b, "the shape that this node gives depends on the data of a slice");
    ox_shape slice = slice_result(b, spec, inputs);
    if (slice.rank == OX_NO_RANK && op == OX_OP_Reshape) {
        ox_id target = OX_EMIT(g, Concat, ox_arg_syms(&b->batching.size, 1), ox_arg(spec->inputs[1]),
                               ox_named("axis", ox_arg_int(0)));
        ox_node_spec whole = *spec;
        whole.inputs = (ox_id[]){in_front(b, x, &x->slice), target};
        ox_id result = g->error.status ? 0 : ox_result(ox_derive_record(b->d, &whole), 0);
        return ox_only_result(g, without_front(b, keep_in_front(b, result)));
    }
    if (slice.rank == OX_NO_RANK)
        return ox_batch_refuse(b, "the rank of this node's result is not known");
    ox_batch_place place = x->place;
    bool is_alone = x->slice.dims[place.axis] == 1;
    place.axis =
        op == OX_OP_Squeeze || (op == OX_OP_Unsqueeze && is_alone) ? moved_axis(g, spec, x, slice.rank) : -1;
    if (place.axis < 0)
        return ox_only_result(g, reshape_slices(b, x, &slice));
    return ox_only_result(g, ox_batch_keep(b, ox_result(ox_derive_record(b->d, spec), 0), place));
}

static ox_results record_measure(ox_graph *g, const ox_node_spec *spec, const ox_shape *slice) {
    int64_t ends[] = {ox_attrs_int(spec->attrs, "start", 0), ox_attrs_int(spec->attrs, "end", slice->rank)};
    for (int i = 0; i < 2; i++) {
        ends[i] += ends[i] < 0 ? slice->rank : 0;
        ends[i] = ends[i] < 0 ? 0 : ends[i] > slice->rank ? slice->rank : ends[i];
    }
    ox_operand sizes =
        spec->schema->op == OX_OP_Size
            ? ox_arg_sym(ox_sym_product(&g->syms, slice->dims, (size_t)slice->rank))
            : ox_arg_syms(slice->dims + ends[0], ends[1] > ends[0] ? (size_t)(ends[1] - ends[0]) : 0);
    return ox_only_result(g, ox_operand_value(g, &sizes, OX_INT64));
}

// ---- Nodes that have no route as they are, but have one with a further axis

static ox_results gather_each(ox_batcher *b, const ox_batched *inputs, const ox_shape *data,
                              const ox_shape *indices, int64_t shared) {
    ox_graph *g = b->g;
    if (g->opset < FIRST_WITH_BATCH_DIMS) {
        ox_batch_refuse(b, "indexing each slice needs opset 12");
        ox_error_needs_newer_opset(&g->error, true);
    }
    ox_id from = in_front(b, &inputs[0], data);
    ox_id at = ox_cast(g, in_front(b, &inputs[1], indices), OX_INT64);
    return ox_only_result(g, keep_in_front(b, OX_EMIT(g, GatherND, ox_arg(from), ox_arg(at),
                                                      ox_named("batch_dims", ox_arg_int(shared + 1)))));
}

// The axes before the indexed one become part of what is gathered, and are moved back afterwards.
static ox_results gather_by_own_indices(ox_batcher *b, const ox_node_spec *spec, const ox_batched *inputs) {
    ox_shape data = inputs[0].slice;
    int64_t axis = ox_attrs_int(spec->attrs, "axis", 0);
    axis += axis < 0 ? data.rank : 0;
    for (; axis > 0 && data.dims[0] == 1; axis--)
        memmove(data.dims, data.dims + 1, (size_t)--data.rank * sizeof *data.dims);
    ox_shape indices = ox_shape_with_unit(b->g, &inputs[1].slice, inputs[1].slice.rank);
    ox_shape slice = slice_result(b, spec, inputs);
    if (axis || slice.rank == OX_NO_RANK)
        return none;
    ox_batched result = ox_batch_view(b, ox_result(gather_each(b, inputs, &data, &indices, 0), 0));
    return b->g->error.status ? none : ox_only_result(b->g, reshape_slices(b, &result, &slice));
}

// The batch goes last, where it is part of what each index writes.
static ox_results scatter_each(ox_batcher *b, const ox_node_spec *spec, const ox_batched *inputs) {
    ox_id *own;
    ox_node_spec whole = with_own_inputs(b->g, spec, &own);
    if (!own || inputs[1].place.is_batched || inputs[0].slice.rank < 1 || inputs[2].slice.rank < 0)
        return none;
    for (uint32_t i = 0; i < 3; i += 2) {
        ox_shape longer = ox_shape_with_unit(b->g, &inputs[i].slice, inputs[i].slice.rank);
        own[i] = ox_batch_arrange(b, &inputs[i], &longer, ox_batch_leading(&longer, longer.rank - 1));
    }
    ox_id scattered = b->g->error.status ? 0 : ox_result(ox_derive_record(b->d, &whole), 0);
    ox_batched result = ox_batch_view(
        b, ox_batch_keep(b, scattered, (ox_batch_place){true, false, inputs[0].slice.rank, 1, 1}));
    ox_batch_place place =
        inputs[0].place.is_batched ? inputs[0].place : ox_batch_leading(&inputs[0].slice, 0);
    return ox_only_result(b->g, ox_batch_arrange(b, &result, &inputs[0].slice, place));
}

static ox_results multiply_each(ox_batcher *b, const ox_node_spec *spec, const ox_batched *inputs) {
    ox_graph *g = b->g;
    ox_shape slice = slice_result(b, spec, inputs);
    if (slice.rank == OX_NO_RANK)
        return none;
    ox_id factors[2];
    for (int i = 0; i < 2; i++) {
        ox_shape matrix =
            inputs[i].slice.rank > 1 ? inputs[i].slice : ox_shape_with_unit(g, &inputs[i].slice, i);
        while (matrix.rank < inputs[!i].slice.rank)
            matrix = ox_shape_with_unit(g, &matrix, 0);
        factors[i] = inputs[i].place.is_batched ? in_front(b, &inputs[i], &matrix)
                     : inputs[i].slice.rank > 1
                         ? inputs[i].id
                         : OX_EMIT(g, Unsqueeze, ox_arg(inputs[i].id), ox_named("axes", ox_arg_int(i)));
    }
    ox_batched result =
        ox_batch_view(b, keep_in_front(b, OX_EMIT(g, MatMul, ox_arg(factors[0]), ox_arg(factors[1]))));
    return g->error.status ? none : ox_only_result(g, reshape_slices(b, &result, &slice));
}

// Gives the node the axes that it works along once there is another in front. False if they are not known.
static bool shift_axes(ox_graph *g, ox_node_spec *spec, ox_id *inputs, int rank) {
    const ox_schema *schema = spec->schema;
    ox_op op = schema->op;
    bool has_list = ox_op_reduces(op) || op == OX_OP_Slice;
    const char *name = has_list ? "axes" : "axis";
    ox_setting axes = ox_setting_of(g, spec, name);
    ox_sym count = axes.count          ? axes.count
                   : op == OX_OP_Slice ? ox_setting_of(g, spec, "starts").count
                   : has_list          ? (ox_sym)rank
                                       : 1;
    bool takes_first = op == OX_OP_ArgMax || op == OX_OP_ArgMin || op == OX_OP_Gather || op == OX_OP_Split ||
                       op == OX_OP_GatherElements || op == OX_OP_ScatterElements;
    bool is_old_softmax =
        (op == OX_OP_Softmax || op == OX_OP_LogSoftmax || op == OX_OP_Hardmax) && schema->since < 13;
    ox_sym shifted[OX_MAX_RANK];
    if (!axes.is_known || !count || count > rank)
        return false;
    for (int i = 0; i < count; i++) {
        ox_sym axis = axes.count ? axes.items[i] : has_list ? i : takes_first ? 0 : is_old_softmax ? 1 : -1;
        if (!ox_sym_is_const(axis))
            return false;
        shifted[i] = axis < 0 ? axis + rank + 1 : axis + 1;
    }
    ox_operand operand = has_list ? ox_arg_syms(shifted, (size_t)count) : ox_arg_int(shifted[0]);
    if (ox_schema_attr(schema, name)) {
        spec->attrs = ox_attrs_with(g, spec->attrs, name, operand);
        return true;
    }
    uint32_t position = op == OX_OP_Slice ? 3 : 1;
    inputs[position] =
        ox_operand_value(g, &operand, op == OX_OP_Slice ? ox_type_of(g, inputs[1])->dtype : OX_INT64);
    spec->input_count = spec->input_count > position ? spec->input_count : position + 1;
    return true;
}

// How many of its first inputs get the further axis; 0 if the op cannot take one.
static uint32_t lifted_inputs(const ox_node_spec *spec) {
    switch (spec->schema->op) {
    case OX_OP_Concat:
    case OX_OP_GatherElements:
    case OX_OP_ScatterElements: return spec->input_count;
    case OX_OP_ArgMax:
    case OX_OP_ArgMin:
    case OX_OP_CumSum:
    case OX_OP_Gather:
    case OX_OP_Hardmax:
    case OX_OP_LayerNormalization:
    case OX_OP_LogSoftmax:
    case OX_OP_LpNormalization:
    case OX_OP_RMSNormalization:
    case OX_OP_Slice:
    case OX_OP_Softmax:
    case OX_OP_Split:
    case OX_OP_TopK: return 1;
    default: return ox_op_reduces(spec->schema->op);
    }
}

static ox_results with_further_axis(ox_batcher *b, const ox_node_spec *spec, const ox_batched *inputs) {
    enum { MOST_SETTINGS = 5 };
    ox_graph *g = b->g;
    ox_node_spec lifted = *spec;
    ox_id *own = ox_arena_array(&g->scratch, ox_id, spec->input_count + MOST_SETTINGS);
    uint32_t count = lifted_inputs(spec);
    for (uint32_t i = 0; own && i < spec->input_count + MOST_SETTINGS; i++)
        own[i] = i < spec->input_count ? spec->inputs[i] : 0;
    lifted.inputs = own;
    if (!own || !count || !shift_axes(g, &lifted, own, inputs[0].slice.rank))
        return none;
    for (uint32_t i = 0; i < count; i++)
        own[i] = inputs[i].slice.rank < 0 ? 0 : in_front(b, &inputs[i], &inputs[i].slice);
    const ox_batched *views = g->error.status ? NULL : views_of(b, &lifted);
    ox_results results = views ? along_route(b, &lifted, views) : none;
    ox_id *ids = ox_arena_array(&g->scratch, ox_id, results.count);
    for (uint32_t i = 0; ids && i < results.count; i++)
        ids[i] = without_front(b, results.ids[i]);
    return g->error.status ? none : (ox_results){ids, results.count};
}

static ox_results without_route(ox_batcher *b, const ox_node_spec *spec, const ox_batched *inputs) {
    ox_op op = spec->schema->op;
    for (uint32_t i = 0; i < spec->input_count; i++)
        if (inputs[i].id && inputs[i].slice.rank == OX_NO_RANK)
            return none;
    if (op == OX_OP_MatMul)
        return multiply_each(b, spec, inputs);
    if (op == OX_OP_Gather && inputs[1].place.is_batched)
        return gather_by_own_indices(b, spec, inputs);
    if (op != OX_OP_GatherND)
        return with_further_axis(b, spec, inputs);
    ox_results results = gather_each(b, inputs, &inputs[0].slice, &inputs[1].slice,
                                     ox_attrs_int(spec->attrs, "batch_dims", 0));
    return ox_only_result(b->g, without_front(b, ox_result(results, 0)));
}

// A Slice that has taken the whole of the batch axis leaves the batch there.
static ox_results back_in_place(ox_batcher *b, ox_results results, ox_batch_place place) {
    ox_batched result = ox_batch_view(b, ox_result(results, 0));
    if (!results.count || !place.is_original || result.place.axis == place.axis ||
        result.slice.dims[place.axis] != 1)
        return results;
    return ox_only_result(b->g, ox_batch_arrange(b, &result, &result.slice, place));
}

static ox_results record_sequence_op(ox_batcher *b, const ox_node_spec *spec, const ox_batched *inputs) {
    ox_op op = spec->schema->op;
    if ((op != OX_OP_SequenceAt && op != OX_OP_SequenceLength) ||
        (op == OX_OP_SequenceAt && inputs[1].place.is_batched))
        return none;
    ox_results results = ox_derive_record(b->d, spec);
    if (op == OX_OP_SequenceAt)
        ox_batch_keep(b, ox_result(results, 0), inputs[0].place);
    return results;
}

ox_results ox_batch_record(ox_batcher *b, const ox_node_spec *spec) {
    ox_graph *g = b->g;
    const ox_batched *inputs = views_of(b, spec);
    if (!inputs)
        return none;
    ox_results results;
    switch (spec->schema->op) {
    case OX_OP_Shape:
    case OX_OP_Size: return record_measure(g, spec, &inputs[0].slice);
    case OX_OP_Flatten:
    case OX_OP_Reshape:
    case OX_OP_Squeeze:
    case OX_OP_Unsqueeze: return record_reshaping(b, spec, inputs);
    case OX_OP_ScatterND: results = scatter_each(b, spec, inputs); break;
    default:
        if (spec->schema->op == OX_OP_CastLike && !inputs[0].place.is_batched)
            return ox_derive_record(b->d, spec);
        results = ox_type_of(g, spec->inputs[0])->kind == OX_TYPE_SEQUENCE
                      ? record_sequence_op(b, spec, inputs)
                      : along_route(b, spec, inputs);
        if (!results.count && !g->error.status)
            results = without_route(b, spec, inputs);
    }
    if (spec->schema->op == OX_OP_Slice && !g->error.status)
        results = back_in_place(b, results, inputs[0].place);
    return g->error.status ? none
           : results.count ? results
                           : ox_batch_refuse(b, "this node is not known to keep the slices apart");
}
