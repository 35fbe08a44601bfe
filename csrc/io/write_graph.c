// Nodes and value infos are all names and cached pieces, so they are framed straight into the output.
#include "io/writer.h"
#include "ir/notes.h"

static size_t names_size(const ox_writer *w, const ox_node *node) {
    const ox_id *inputs = ox_node_inputs(w->g, node);
    size_t size = 0;
    for (uint32_t i = 0; i < node->input_count; i++)
        size += ox_wire_field_size(w->value_names[inputs[i]].size);
    for (uint32_t i = 0; i < node->output_count; i++)
        size += ox_wire_field_size(w->value_names[node->first_output + i].size);
    return size;
}

static char *put_text_field(char *out, uint32_t field, ox_bytes text) {
    out = ox_wire_header(out, field, text.size);
    memcpy(out, text.data, text.size);
    return out + text.size;
}

// Viewers group nodes by this metadata. It is left out where it would raise the IR version.
static const ox_bytes namespace_key = {"namespace", sizeof "namespace" - 1};

static size_t namespace_size(const ox_graph *g, const ox_node *node) {
    if (!node->scope || ox_releases[g->opset].ir_version < 10)
        return 0;
    return ox_wire_field_size(namespace_key.size) + ox_wire_field_size(ox_graph_string(g, node->scope).size);
}

static char *put_namespace(char *out, size_t size, ox_bytes scope) {
    out = put_text_field(ox_wire_header(out, OX_NODE_METADATA_PROPS, size), OX_ENTRY_KEY, namespace_key);
    return put_text_field(out, OX_ENTRY_VALUE, scope);
}

static void write_node(ox_writer *w, uint32_t field, ox_id id) {
    const ox_node *node = ox_node_at(w->g, id);
    ox_span attrs = {0};
    bool is_flat = !node->attrs || ox_writer_encode_attrs(w, node->attrs, &attrs);
    ox_bytes op_type = ox_wire_text(node->schema->name);
    ox_bytes domain = node->schema->domain[0] ? ox_wire_text(node->schema->domain) : (ox_bytes){0};
    ox_bytes note = ox_note_of_node(w->g, id).fields;
    size_t metadata_size = note.size ? 0 : namespace_size(w->g, node);
    size_t size = names_size(w, node) + (metadata_size ? ox_wire_field_size(metadata_size) : 0) +
                  ox_wire_field_size(w->node_names[id].size) + ox_wire_field_size(op_type.size) + attrs.size +
                  note.size + (domain.size ? ox_wire_field_size(domain.size) : 0);
    ox_wire_frame frame = is_flat ? (ox_wire_frame){0} : ox_wire_open(w->out, field, size);
    ox_text *bytes = &w->out->bytes;
    if (!ox_text_reserve(bytes, OX_WIRE_HEADER + size + OX_WIRE_SLACK))
        return;
    char *out = bytes->data + bytes->size;
    if (is_flat)
        out = ox_wire_header(out, field, size);
    const ox_id *inputs = ox_node_inputs(w->g, node);
    for (uint32_t i = 0; i < node->input_count; i++)
        out = ox_wire_copy_field(out, OX_NODE_INPUT, ox_writer_piece(w, w->value_names[inputs[i]]));
    for (uint32_t i = 0; i < node->output_count; i++)
        out = ox_wire_copy_field(out, OX_NODE_OUTPUT,
                                 ox_writer_piece(w, w->value_names[node->first_output + i]));
    out = ox_wire_copy_field(out, OX_NODE_NAME, ox_writer_piece(w, w->node_names[id]));
    out = put_text_field(out, OX_NODE_OP_TYPE, op_type);
    out = ox_wire_copy(out, ox_writer_piece(w, attrs));
    if (domain.size)
        out = put_text_field(out, OX_NODE_DOMAIN, domain);
    if (metadata_size)
        out = put_namespace(out, metadata_size, ox_graph_string(w->g, node->scope));
    bytes->size = (size_t)(out - bytes->data);
    if (note.size)
        ox_text_append(bytes, note.data, note.size);
    if (!is_flat) {
        ox_write_attrs(w, node->attrs);
        ox_wire_close(w->out, frame);
    }
}

static void write_value_info(ox_writer *w, uint32_t field, ox_id value, ox_bytes note) {
    ox_span type = ox_writer_type(w, ox_type_of(w->g, value), w->value_marks[value] & OX_SIZES_OMITTED);
    ox_span name = w->value_names[value];
    size_t size = ox_wire_field_size(name.size) + (type.size ? ox_wire_field_size(type.size) : 0) + note.size;
    ox_text *bytes = &w->out->bytes;
    if ((!type.size && field == OX_GRAPH_VALUE_INFO) ||
        !ox_text_reserve(bytes, OX_WIRE_HEADER + size + OX_WIRE_SLACK))
        return;
    char *out = ox_wire_header(bytes->data + bytes->size, field, size);
    out = ox_wire_copy_field(out, OX_VALUE_INFO_NAME, ox_writer_piece(w, name));
    if (type.size)
        out = ox_wire_copy_field(out, OX_VALUE_INFO_TYPE, ox_writer_piece(w, type));
    bytes->size = (size_t)(out - bytes->data);
    if (note.size)
        ox_text_append(bytes, note.data, note.size);
}

static void write_initializers(ox_writer *w) {
    for (ox_id value = 1; value < w->g->values.count; value++) {
        if (ox_value_at(w->g, value)->kind != OX_VALUE_DATA || !(w->value_marks[value] & OX_LIVE))
            continue;
        ox_writer_needs_ir(w, 4); // before it, every initializer had to be an input too
        ox_write_tensor(w, OX_GRAPH_INITIALIZER, value, ox_writer_piece(w, w->value_names[value]));
    }
}

static bool is_written_in(const ox_writer *w, ox_id node, ox_id body) {
    return w->node_marks[node] & OX_LIVE && ox_node_at(w->g, node)->body == body;
}

static void swap_tied_names(ox_writer *w, const ox_tied_values *pairs) {
    for (uint32_t i = 0; i < pairs->count; i++) {
        ox_tied_value pair = pairs->items[i];
        ox_span name = w->value_names[pair.value];
        w->value_names[pair.value] = w->value_names[pair.tied];
        w->value_names[pair.tied] = name;
    }
}

static void write_stage(ox_writer *w, uint32_t field, uint8_t stage) {
    for (ox_id node = 1; node < w->g->nodes.count; node++)
        if (w->ties->stages[node] == stage && is_written_in(w, node, OX_ROOT))
            write_node(w, field, node);
}

static void write_around_ties(ox_writer *w, uint32_t field) {
    write_stage(w, field, OX_EARLY);
    swap_tied_names(w, &w->ties->handed_on);
    write_stage(w, field, OX_MIDDLE);
    swap_tied_names(w, &w->ties->handed_last);
    write_stage(w, field, OX_LAST);
    swap_tied_names(w, &w->ties->handed_last);
    swap_tied_names(w, &w->ties->handed_on);
}

void ox_write_nodes(ox_writer *w, uint32_t field, ox_id body) {
    if (body == OX_ROOT && w->ties->stages) {
        write_around_ties(w, field);
        return;
    }
    ox_id end = ox_body_end(w->g, body);
    for (ox_id node = ox_body_at(w->g, body)->first_node; node < end; node++)
        if (is_written_in(w, node, body))
            write_node(w, field, node);
}

void ox_write_graph(ox_writer *w, uint32_t field, ox_id id, ox_bytes name) {
    const ox_graph *g = w->g;
    const ox_body *body = ox_body_at(g, id);
    ox_id end = ox_body_end(g, id);
    ox_wire_frame frame =
        ox_wire_open(w->out, field, (uint64_t)(end - body->first_node) * OX_USUAL_NODE_SIZE);
    ox_write_nodes(w, OX_GRAPH_NODE, id);
    ox_wire_field(&w->out->bytes, OX_GRAPH_NAME, name);
    if (id == OX_ROOT)
        write_initializers(w);
    for (uint32_t i = 0; i < body->inputs.count; i++)
        write_value_info(w, OX_GRAPH_INPUT, body->inputs.items[i],
                         ox_note_of_value(g, body->inputs.items[i]));
    for (uint32_t i = 0; i < body->outputs.count; i++)
        write_value_info(w, OX_GRAPH_OUTPUT, body->outputs.items[i],
                         id == OX_ROOT ? ox_note_of_output(g, i) : (ox_bytes){0});
    for (ox_id node = body->first_node; node < end; node++) {
        ox_id first = ox_node_at(g, node)->first_output;
        uint32_t count = is_written_in(w, node, id) ? ox_node_at(g, node)->output_count : 0;
        for (ox_id value = first; value < first + count; value++)
            if (!(w->value_marks[value] & OX_IS_OUTPUT) && w->value_names[value].size)
                write_value_info(w, OX_GRAPH_VALUE_INFO, value, (ox_bytes){0});
    }
    if (id == OX_ROOT && g->notes)
        ox_text_append(&w->out->bytes, g->notes->graph.data, g->notes->graph.size);
    ox_wire_close(w->out, frame);
}
