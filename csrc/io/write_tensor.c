#include <inttypes.h>
#include <stdio.h>

#include "io/writer.h"
#include "ir/notes.h"
#include "target/facts.h"
#include "trace/record.h"

enum { SMALLEST_EXTERNAL = 1024, NUMBER_ROOM = 24 };

static void pack_external(ox_encoding *out, ox_bytes location, ox_data data, ox_id value) {
    char offset[NUMBER_ROOM];
    char length[NUMBER_ROOM];
    (void)snprintf(offset, sizeof offset, "%" PRIu64, ox_wire_external(out, data, value));
    (void)snprintf(length, sizeof length, "%" PRIu64, data.size);
    const ox_metadata_entry pairs[] = {{ox_wire_text("location"), location},
                                       {ox_wire_text("offset"), ox_wire_text(offset)},
                                       {ox_wire_text("length"), ox_wire_text(length)}};
    for (uint32_t i = 0; i < OX_COUNT(pairs); i++)
        ox_wire_entry(&out->bytes, OX_TENSOR_EXTERNAL_DATA, pairs[i]);
    Pb__TensorProto message = PB__TENSOR_PROTO__INIT;
    OX_WIRE_SET(message, data_location, OX_DATA_LOCATION_EXTERNAL);
    ox_wire_pack(&out->bytes, 0, &message.base);
}

// The constant that a value is, directly or as a loaded model spells one; else 0.
static ox_id constant_behind(const ox_graph *g, ox_id id) {
    const ox_value *value = ox_value_at(g, id);
    if (value->kind == OX_VALUE_INPUT && value->body == OX_ROOT)
        return constant_behind(g, ox_input_default(g, value->origin));
    if (value->kind == OX_VALUE_DATA)
        return id;
    const ox_node *node = ox_producer(g, id, OX_OP_Constant);
    const ox_attr *attr = node ? ox_attrs_find(node->attrs, "value") : NULL;
    return attr && attr->kind == OX_ATTR_TENSOR ? attr->id : 0;
}

// These are the only inputs that onnx's inference reads and that can be longer than a shape.
static ox_id long_inferred_input(const ox_graph *g, const ox_node *node) {
    ox_op op = node->schema->op;
    uint32_t position = op == OX_OP_Split || op == OX_OP_SplitToSequence ? 1
                        : op == OX_OP_OneHot && node->schema->since < 11 ? 0
                                                                         : node->input_count;
    return position < node->input_count ? ox_node_inputs(g, node)[position] : 0;
}

void ox_mark_inside(ox_graph *g) {
    for (uint32_t i = 0; i < g->data.count; i++)
        g->data.items[i].stays_inside = false;
    for (ox_id node = 1; node < g->nodes.count; node++) {
        ox_id constant = constant_behind(g, long_inferred_input(g, ox_node_at(g, node)));
        if (constant)
            ox_data_of(g, constant)->stays_inside = true;
    }
}

OX_BECAUSE(external_data_unread); // so shapes and the like stay inside
bool ox_goes_outside(const ox_graph *g, const ox_encode_options *options, ox_id value) {
    ox_dtype dtype = ox_type_of(g, value)->dtype;
    const ox_data *data = ox_data_of(g, value);
    if (options->reads_no_weights && data->source && data->size && dtype != OX_STRING)
        return true;
    bool may_be_shape =
        ox_dtype_is_integer(dtype) && data->size <= ox_dtype_bytes(dtype, OX_MAX_TRACKED_INTEGERS);
    return options->location.data && dtype != OX_STRING && data->size >= SMALLEST_EXTERNAL && !may_be_shape &&
           !data->stays_inside;
}

void ox_write_tensor_data(const ox_graph *g, const ox_encode_options *options, ox_encoding *out,
                          ox_id value) {
    ox_data data = *ox_data_of(g, value);
    if (ox_type_of(g, value)->dtype == OX_STRING) {
        for (const char *cursor = data.bytes; cursor < (const char *)data.bytes + data.size;)
            ox_wire_field(&out->bytes, OX_TENSOR_STRING_DATA, ox_data_next_string(&cursor));
    } else if (ox_goes_outside(g, options, value)) {
        pack_external(out, options->location, data, value);
    } else {
        ox_wire_data(out, OX_TENSOR_RAW_DATA, data, value);
    }
}

void ox_write_tensor(ox_writer *w, uint32_t field, ox_id id, ox_bytes name) {
    const ox_value *value = ox_value_at(w->g, id);
    const ox_type *type = value->type;
    ox_data data = *ox_data_of(w->g, id);
    ox_writer_needs_ir(w, ox_dtypes[type->dtype].ir_version);
    ox_wire_frame frame = ox_wire_open(w->out, field, name.size + data.size);
    for (int i = 0; i < type->rank; i++)
        ox_wire_integer(&w->out->bytes, OX_TENSOR_DIMS, type->dims[i]);
    ox_wire_integer(&w->out->bytes, OX_TENSOR_DATA_TYPE, type->dtype);
    if (name.size)
        ox_wire_field(&w->out->bytes, OX_TENSOR_NAME, name);
    ox_write_tensor_data(w->g, w->options, w->out, id);
    ox_bytes note = ox_note_of_value(w->g, id);
    if (note.size)
        ox_text_append(&w->out->bytes, note.data, note.size);
    bool is_pinned = value->name && value->is_pinned && !note.size; // an author's doc string stays
    if (data.layout || is_pinned || (value->name && ox_is_literal_name(ox_graph_string(w->g, value->name)))) {
        char doc[64];
        (void)snprintf(doc, sizeof doc, "%s%s", data.layout ? ox_layout_notes[data.layout] : OX_WEIGHT_NOTE,
                       is_pinned ? OX_PINNED_NOTE : "");
        ox_wire_field(&w->out->bytes, OX_TENSOR_DOC_STRING, ox_wire_text(doc));
    }
    ox_wire_close(w->out, frame);
}
