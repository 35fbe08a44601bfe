// Scan, which in opset 8 runs once for each item of a batch.
#include "convert/rules.h"
#include "trace/body.h"

// Opens a body around one that has just been closed.
static bool open_around(ox_draft *d, ox_id inner) {
    ox_graph *g = d->g;
    if (ox_body_at(g, inner)->parent != g->body)
        OX_REFUSE(d, "its body is in use elsewhere");
    ox_id outer = ox_body_open(g);
    if (!outer)
        return false;
    ox_body_at(g, inner)->parent = outer;
    ox_body_at(g, outer)->first_node = ox_body_at(g, inner)->first_node;
    for (ox_id id = inner; id < outer; id++) {
        ox_body *body = ox_body_at(g, id);
        body->depth = ox_body_at(g, body->parent)->depth + 1;
        if (body->depth > OX_MAX_NESTING)
            OX_REFUSE(d, "its bodies would be nested more than %d deep", OX_MAX_NESTING);
    }
    return true;
}

static const ox_type *item_type(ox_graph *g, const ox_type *batch) {
    return ox_type_tensor(g, batch->dtype, batch->rank > 0 ? batch->rank - 1 : OX_NO_RANK, batch->dims + 1);
}

static ox_id first_steps(const ox_draft *d, ox_id sequence, ox_id length) {
    return OX_WRITE(d, Slice, ox_arg(sequence), OX_INTS(0), ox_arg(length));
}

// Fills up the outputs of a sequence that ended early with zeros.
static ox_id padded(const ox_draft *d, ox_id output, ox_id missing) {
    ox_id rest = OX_WRITE(d, Shape, ox_arg(output), ox_named("start", ox_arg_int(1)));
    ox_operand along = ox_named("axis", ox_arg_int(0));
    ox_id shape = OX_WRITE(d, Concat, ox_arg(missing), ox_arg(rest), along);
    ox_id zeros = OX_COMBINE(d, Expand, ox_draft_number(d, 0, output), shape);
    return OX_WRITE(d, Concat, ox_arg(output), ox_arg(zeros), along);
}

// Scans one item, inside the body of the scan over the batch. `items` are that body's inputs.
static ox_id scan_item(const ox_draft *d, const ox_id *items, bool has_lengths) {
    ox_draft item = *d;
    item.input_count = d->input_count - 1;
    uint32_t states = item.input_count - (uint32_t)ox_draft_int(d, "num_scan_inputs", 1);
    ox_id length = has_lengths ? OX_WRITE(d, Unsqueeze, ox_arg(items[0]), OX_INTS(0)) : 0;
    for (uint32_t i = 0; i < item.input_count; i++) {
        ox_id input = items[i + has_lengths];
        item.inputs[i] = length && i >= states ? first_steps(d, input, length) : input;
    }
    item.inputs[item.input_count] = 0;
    ox_draft_set(&item, "scan_input_directions", ox_draft_operand(d, ox_attrs_find(d->attrs, "directions")));
    ox_draft_drop(&item, "directions");
    ox_results results = ox_draft_record(&item);
    ox_id *outputs = ox_arena_array(&d->g->scratch, ox_id, results.count);
    ox_id missing = length ? OX_COMBINE(d, Sub, ox_draft_size(d, items[item.input_count], 0), length) : 0;
    for (uint32_t i = 0; outputs && i < results.count; i++)
        outputs[i] = length && i >= states ? padded(d, results.ids[i], missing) : results.ids[i];
    return ox_body_close(d->g, outputs, results.count);
}

void ox_up_scan(ox_draft *d) {
    ox_graph *g = d->g;
    bool has_lengths = d->inputs[0] != 0;
    uint32_t count = d->input_count - !has_lengths;
    ox_operand *operands = ox_arena_array(&g->scratch, ox_operand, count + 2);
    ox_id *items = ox_arena_array(&g->scratch, ox_id, count);
    if (!operands || !items || !open_around(d, ox_attrs_find(d->attrs, "body")->id))
        return;
    for (uint32_t i = 0; i < count; i++) {
        operands[i] = ox_arg(d->inputs[i + !has_lengths]);
        items[i] = ox_body_add_input(g, item_type(g, ox_type_of(g, operands[i].id)));
    }
    operands[count] = ox_named("body", ox_arg_body(scan_item(d, items, has_lengths)));
    operands[count + 1] = ox_named("num_scan_inputs", ox_arg_int(count));
    ox_results results = ox_emit_outputs(g, OX_OP_Scan, operands, count + 2, d->output_count);
    for (uint32_t i = 0; i < d->output_count; i++)
        ox_draft_give(d, i, ox_result(results, i));
}

static bool has_any(const ox_draft *d, const char *name, int64_t low, int64_t high) {
    const ox_attr *list = ox_attrs_find(d->attrs, name);
    for (uint32_t i = 0; list && i < list->count; i++)
        if (list->integers[i] >= low && list->integers[i] <= high)
            return true;
    return false;
}

void ox_down_scan_axes(ox_draft *d) {
    if (has_any(d, "scan_input_axes", INT64_MIN, -1) || has_any(d, "scan_output_axes", INT64_MIN, -1))
        OX_REFUSE(d, "an axis is negative");
}

// A batch of one.
void ox_down_scan(ox_draft *d) {
    static const char *const newer[] = {"scan_input_axes", "scan_output_axes", "scan_output_directions"};
    for (uint32_t i = 0; i < OX_COUNT(newer); i++)
        if (!has_any(d, newer[i], 1, INT64_MAX))
            ox_draft_drop(d, newer[i]);
    ox_draft_set(d, "directions", ox_draft_operand(d, ox_attrs_find(d->attrs, "scan_input_directions")));
    ox_draft_drop(d, "scan_input_directions");
    for (uint32_t i = d->input_count++; i; i--)
        d->inputs[i] = OX_WRITE(d, Unsqueeze, ox_arg(d->inputs[i - 1]), OX_INTS(0));
    d->inputs[0] = 0;
    ox_results results = ox_draft_record(d);
    for (uint32_t i = 0; i < d->output_count; i++)
        ox_draft_give(d, i, OX_WRITE(d, Squeeze, ox_arg(ox_result(results, i)), OX_INTS(0)));
}
