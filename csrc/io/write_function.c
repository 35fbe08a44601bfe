// The local functions that @oxtrace.function made. They are written without types, which vary by call.
#include "io/writer.h"

enum { FUNCTION_ATTRIBUTE = 6 };

static void write_names(ox_writer *w, uint32_t field, const ox_id_vec *values) {
    for (uint32_t i = 0; i < values->count; i++)
        ox_wire_field(&w->out->bytes, field, ox_writer_piece(w, w->value_names[values->items[i]]));
}

void ox_write_functions(ox_writer *w) {
    const ox_graph *g = w->g;
    for (ox_id id = 1; id <= g->functions.keys.count; id++) {
        const ox_function_entry *entry = ox_key_payload(ox_table_key(&g->functions, id), ox_function_entry);
        const ox_schema *schema = entry->schema;
        const ox_body *body = schema ? ox_body_at(g, schema->function) : NULL;
        if (!body || !(w->value_marks[body->outputs.items[0]] & OX_LIVE))
            continue;
        ox_writer_needs_ir(w, 8);
        ox_wire_frame frame = ox_wire_open(w->out, OX_MODEL_FUNCTIONS, 0);
        ox_wire_field(&w->out->bytes, OX_FUNCTION_NAME, ox_wire_text(schema->name));
        write_names(w, OX_FUNCTION_INPUT, &body->inputs);
        write_names(w, OX_FUNCTION_OUTPUT, &body->outputs);
        for (uint32_t i = 0; i < ox_attrs_count(entry->attrs); i++)
            ox_wire_field(&w->out->bytes, FUNCTION_ATTRIBUTE, ox_wire_text(entry->attrs[i].name));
        ox_write_nodes(w, OX_FUNCTION_NODE, schema->function);
        ox_write_opsets(w, OX_FUNCTION_OPSET_IMPORT);
        ox_wire_field(&w->out->bytes, OX_FUNCTION_DOMAIN_FIELD, ox_wire_text(schema->domain));
        ox_wire_close(w->out, frame);
    }
}
