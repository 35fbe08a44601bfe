// The hooks that free a size: inputs, outputs, and the values that pass in and out of bodies.
#include "rewrite/batch.h"

#include "rewrite/slots.h"
#include "trace/guard.h"
#include "trace/interface.h"
#include "trace/tie.h"

typedef struct ox_batch_note {
    ox_batch_place place;     // of an input of a body, or of a result that bodies return
    ox_id slot;               // of a body's output: the value whose place it must take
    bool is_dependent;        // on the data of a slice
    bool is_counted, is_read; // by a guard, and by anything else
} note;

static bool mark_dependent(ox_batcher *b, ox_id from, ox_id to) {
    bool is_new = to && b->notes[from].is_dependent && !b->notes[to].is_dependent;
    b->notes[to].is_dependent |= is_new;
    return is_new;
}

// A carried value may start as a constant and only later hold a batch, which has to be known beforehand.
static void find_dependent(ox_batcher *b, ox_id body) {
    const ox_graph *source = b->d->source;
    for (ox_id id = ox_body_at(source, body)->first_node; id < ox_body_end(source, body); id++) {
        const ox_node *node = ox_node_at(source, id);
        uint32_t slots = ox_slot_count(source, node);
        if (node->body != body || node->schema->op == OX_OP_Shape || node->schema->op == OX_OP_Size)
            continue;
        for (uint32_t i = 0; !slots && i < node->input_count; i++)
            for (uint32_t j = 0; j < node->output_count; j++)
                mark_dependent(b, ox_node_inputs(source, node)[i], node->first_output + j);
        for (uint32_t i = 0; i < slots; i++)
            mark_dependent(b, ox_slot_at(source, node, i).given, ox_slot_at(source, node, i).argument);
        for (bool repeats = slots > 0; repeats;) {
            for (uint32_t i = 0; ox_node_body(node, i); i++)
                find_dependent(b, ox_node_body(node, i));
            repeats = false;
            for (uint32_t i = 0; i < slots; i++) {
                ox_slot slot = ox_slot_at(source, node, i);
                repeats |= mark_dependent(b, slot.returned[0], slot.argument);
                for (int j = 0; j < 3; j++)
                    mark_dependent(b, j < 2 ? slot.returned[j] : slot.argument, slot.result);
            }
        }
    }
}

// A guard counts the elements that are at fault, and may as well count those of all slices.
static void find_counts(ox_batcher *b) {
    const ox_graph *source = b->d->source;
    for (ox_id id = 1; id < source->nodes.count; id++) {
        const ox_node *node = ox_node_at(source, id);
        bool is_guard = ox_checks_operand(source, node) ||
                        (node->schema->op == OX_OP_Gather && node->flags & OX_NODE_GUARD);
        if (ox_serves_ties(source, node) && !ox_is_tie(source, node))
            continue; // it may read a count, but is dropped with the ties
        for (uint32_t i = 0; i < node->input_count; i++) {
            note *input = &b->notes[ox_node_inputs(source, node)[i]];
            *(is_guard ? &input->is_counted : &input->is_read) = true;
        }
    }
}

// An input that has the size already is taken slice by slice too.
static const ox_type *input_type(ox_derivation *d, ox_id original, const ox_type *type) {
    ox_batcher *b = d->context;
    int axis = -1;
    for (size_t i = 0; i < b->batching.count; i++)
        axis = b->batching.axes[i].input == original ? b->batching.axes[i].axis : axis;
    for (int i = 0; i < type->rank && !ox_sym_is_const(b->batching.size); i++) {
        if (type->dims[i] == b->batching.size && axis >= 0)
            ox_batch_refuse(b, "an input would have that size twice");
        axis = type->dims[i] == b->batching.size ? i : axis;
    }
    for (size_t i = 0; i < b->batching.earlier_count; i++) {
        ox_input_axis earlier = b->batching.earlier[i];
        if (earlier.input == original && earlier.axis < type->rank)
            (void)ox_vec_push(&d->g->error, &b->earlier, type->dims[earlier.axis]);
    }
    if (axis < 0 || axis >= type->rank)
        return type;
    ox_sym dims[OX_MAX_RANK];
    memcpy(dims, type->dims, (size_t)type->rank * sizeof *dims);
    dims[axis] = b->batching.size;
    b->notes[original] = (note){.place = {true, true, axis, 1, 1}, .is_dependent = true};
    return ox_type_tensor(d->g, type->dtype, type->rank, dims);
}

static void begin(ox_derivation *d) {
    ox_batcher *b = d->context;
    const ox_id_vec *inputs = &ox_body_at(d->source, OX_ROOT)->inputs;
    for (uint32_t i = 0; i < inputs->count; i++)
        ox_batch_keep(b, d->in.values[inputs->items[i]], b->notes[inputs->items[i]].place);
    find_dependent(b, OX_ROOT);
    find_counts(b);
}

// The first axis of the size 1, or else before the first axis; but not `avoided`.
static ox_batch_place usual_place(ox_batcher *b, const ox_shape *slice, int avoided) {
    int first = avoided == 0;
    for (int axis = 0; axis < slice->rank; axis++)
        if (slice->dims[axis] == 1 && axis != avoided)
            return ox_batch_leading(slice, axis);
    if (first < slice->rank)
        return ox_batch_leading(slice, first);
    ox_batch_refuse(b, "a value that passes through this node's body has no axis for it");
    return (ox_batch_place){0};
}

static int listed_axis(const ox_node *node, const char *name, uint32_t index, int rank) {
    const ox_attr *axes = ox_attrs_find(node->attrs, name);
    int64_t axis = axes && index < axes->count ? axes->integers[index] : 0;
    return (int)(axis < 0 ? axis + rank : axis);
}

static void enter_bodies(ox_batcher *b, const ox_node *node, ox_id *inputs) {
    const ox_graph *source = b->d->source;
    for (uint32_t i = 0, scanned = 0, count = ox_slot_count(source, node); i < count; i++) {
        ox_slot slot = ox_slot_at(source, node, i);
        ox_id leader = slot.argument ? slot.argument : slot.result;
        bool is_scanned = slot.argument && !slot.returned[0];
        ox_batched x = ox_batch_view(b, slot.given ? inputs[slot.position] : 0);
        int along = is_scanned ? listed_axis(node, "scan_input_axes", scanned++, x.slice.rank) : -1;
        b->notes[leader].place = (ox_batch_place){0};
        if (!b->notes[leader].is_dependent)
            continue;
        for (int j = 0; j < 2; j++)
            b->notes[slot.returned[j]].slot = slot.returned[j] ? leader : 0;
        if (!slot.argument || (is_scanned && !x.place.is_batched))
            continue;
        if (x.slice.rank == OX_NO_RANK || (x.place.is_original && x.place.axis == along))
            ox_batch_refuse(b, "this node works along that axis, or on a value whose rank is not known");
        ox_batch_place place =
            x.place.is_batched && x.place.axis != along ? x.place : usual_place(b, &x.slice, along);
        inputs[slot.position] = ox_batch_arrange(b, &x, &x.slice, place);
        place.axis -= is_scanned && place.axis > along;
        b->notes[leader].place = place;
    }
}

static void before(ox_derivation *d, ox_id *inputs, uint32_t count) {
    ox_batcher *b = d->context;
    const ox_node node = *ox_node_at(d->source, d->node);
    ox_op op = node.schema->op;
    d->in.guard = 0; // a refusal is not put off until its branch runs
    for (uint32_t i = 0; i < count; i++) {
        ox_id original = ox_node_inputs(d->source, &node)[i];
        if (ox_value_at(d->source, original)->kind == OX_VALUE_INPUT && inputs[i])
            ox_batch_keep(b, inputs[i], b->notes[original].place);
        if ((op == OX_OP_If || (op == OX_OP_Loop && i < 2)) && ox_batch_view(b, inputs[i]).place.is_batched)
            ox_batch_refuse(b, "whether this node's body runs depends on the data of a slice");
    }
    if (op == OX_OP_Loop &&
        b->notes[ox_body_at(d->source, ox_node_body(&node, 0))->outputs.items[0]].is_dependent)
        ox_batch_refuse(b, "when this loop ends depends on the data of a slice");
    if (!d->g->error.status)
        enter_bodies(b, &node, inputs);
}

static bool returns_batch(ox_batcher *b, const ox_node *node) {
    bool does = false;
    for (uint32_t i = 0; ox_node_body(node, i); i++) {
        const ox_id_vec *outputs = &ox_body_at(b->d->source, ox_node_body(node, i))->outputs;
        for (uint32_t j = 0; j < outputs->count; j++)
            does |= ox_batch_view(b, b->d->in.values[outputs->items[j]]).place.is_batched;
    }
    return does;
}

static ox_results record(ox_derivation *d, const ox_node_spec *spec) {
    ox_batcher *b = d->context;
    const ox_node *node = ox_node_at(d->source, d->node);
    const note *result = &b->notes[node->first_output];
    ox_op op = spec->schema->op;
    bool is_batched = false;
    for (uint32_t i = 0; i < spec->input_count; i++)
        is_batched |= spec->inputs[i] < b->places.count && b->places.items[spec->inputs[i]].is_batched;
    if (ox_slot_count(d->source, node) || (op == OX_OP_ReduceSum && result->is_counted && !result->is_read))
        return ox_derive_record(d, spec);
    if (ox_node_body(node, 0) && (is_batched || returns_batch(b, node)))
        return ox_batch_refuse(b, "this node is not known to keep the slices apart");
    if (is_batched)
        return ox_batch_record(b, spec);
    if (op == OX_OP_Bernoulli || op == OX_OP_Multinomial ||
        (OX_OP_RandomNormal <= op && op <= OX_OP_RandomUniformLike))
        return ox_batch_refuse(b, "all slices would share what this node draws");
    return ox_derive_record(d, spec);
}

static ox_id leave_body(ox_batcher *b, ox_id value, ox_batch_place *wanted) {
    ox_batched x = ox_batch_view(b, value);
    if (!wanted->is_batched && x.slice.rank != OX_NO_RANK)
        *wanted = x.place.is_batched ? x.place : usual_place(b, &x.slice, -1);
    if (wanted->axis < 0 || wanted->axis >= x.slice.rank ||
        x.slice.dims[wanted->axis] != ox_sym_mul(&b->g->syms, wanted->outer, wanted->inner))
        ox_batch_refuse(b, "this node's result leaves its body in another shape each time");
    return ox_batch_arrange(b, &x, &x.slice, *wanted);
}

static void after(ox_derivation *d, ox_id *results, uint32_t count) {
    ox_batcher *b = d->context;
    const ox_node node = *ox_node_at(d->source, d->node);
    for (uint32_t i = 0, stacked = 0, slots = ox_slot_count(d->source, &node); i < slots; i++) {
        ox_slot slot = ox_slot_at(d->source, &node, i);
        ox_id result = slot.result ? results[slot.result - node.first_output] : 0;
        ox_batch_place place = b->notes[slot.argument ? slot.argument : slot.result].place;
        if (!slot.argument && node.schema->op != OX_OP_If)
            place.axis += listed_axis(&node, "scan_output_axes", stacked++, ox_type_of(d->g, result)->rank) <=
                          place.axis;
        if (result && place.is_batched)
            ox_batch_keep(b, result, place);
    }
    for (uint32_t i = 0; i < count; i++)
        if (b->notes[node.first_output + i].slot)
            results[i] = leave_body(b, results[i], &b->notes[b->notes[node.first_output + i].slot].place);
}

// The slices of an output are joined along an axis of the size 1, or along the first. One that is the same
// for all slices is repeated only if it leads with such an axis.
static ox_id arrange_output(ox_derivation *d, ox_id original, ox_id value) {
    ox_batcher *b = d->context;
    ox_batched x = ox_batch_view(b, value);
    if (!x.place.is_batched) {
        bool repeats = x.slice.rank > 1 && x.slice.dims[0] == 1 &&
                       ox_value_at(d->source, original)->kind == OX_VALUE_NODE;
        return repeats ? ox_batch_arrange(b, &x, &x.slice, ox_batch_leading(&x.slice, 0)) : value;
    }
    if (x.slice.rank == OX_NO_RANK || x.slice.dims[x.place.axis] == 1 ||
        (x.place.axis == 0 && x.place.outer == 1))
        return value;
    return ox_batch_arrange(b, &x, &x.slice, usual_place(b, &x.slice, -1));
}

bool ox_derive_batched(ox_derivation *d, ox_batching batching) {
    static const ox_derive_hooks hooks = {.input_type = input_type,
                                          .begin = begin,
                                          .before = before,
                                          .record = record,
                                          .after = after,
                                          .sees_ties = true,
                                          .output = arrange_output};
    ox_batcher b = {d, d->g, batching,
                    .notes = ox_zeroed(&d->g->error, d->source->values.count, sizeof(note))};
    d->hooks = &hooks;
    d->context = &b;
    d->changes_shapes = true;
    bool ok = ox_derive(d);
    d->context = NULL;
    ox_free(b.places.items);
    ox_free(b.earlier.items);
    ox_free(b.notes);
    return ok;
}
