#include "io/writer.h"

static bool is_streamed(const ox_attr *attr) {
    return attr->kind == OX_ATTR_TENSOR || attr->kind == OX_ATTR_TENSORS || attr->kind == OX_ATTR_GRAPH ||
           attr->kind == OX_ATTR_GRAPHS;
}

// All of an attribute but its tensors and graphs. One that holds a type may not go into the pieces.
static void put_fields(ox_writer *w, const ox_attr *attr, ox_text *out) {
    ox_wire_field(out, OX_ATTRIBUTE_NAME, ox_wire_text(attr->name));
    switch (attr->kind) {
    case OX_ATTR_FLOAT: ox_wire_float(out, OX_ATTRIBUTE_F, attr->real); break;
    case OX_ATTR_INT: ox_wire_integer(out, OX_ATTRIBUTE_I, attr->integer); break;
    case OX_ATTR_STRING: ox_wire_field(out, OX_ATTRIBUTE_S, (ox_bytes){attr->string, attr->count}); break;
    case OX_ATTR_FLOATS:
        for (uint32_t i = 0; i < attr->count; i++)
            ox_wire_float(out, OX_ATTRIBUTE_FLOATS, attr->reals[i]);
        break;
    case OX_ATTR_INTS:
        for (uint32_t i = 0; i < attr->count; i++)
            ox_wire_integer(out, OX_ATTRIBUTE_INTS, attr->integers[i]);
        break;
    case OX_ATTR_STRINGS:
        for (uint32_t i = 0; i < attr->count; i++)
            ox_wire_field(out, OX_ATTRIBUTE_STRINGS, attr->strings[i]);
        break;
    case OX_ATTR_TYPE:
        ox_wire_field(out, OX_ATTRIBUTE_TP, ox_writer_piece(w, ox_writer_type(w, attr->type, false)));
        break;
    default: break;
    }
    ox_wire_integer(out, OX_ATTRIBUTE_TYPE, attr->kind);
    if (attr->kind == OX_ATTR_SPARSE_TENSOR) {
        ox_wire_field(out, OX_ATTRIBUTE_SPARSE_TENSOR, (ox_bytes){attr->string, attr->count});
        ox_writer_needs_ir(w, 6);
    }
}

bool ox_writer_encode_attrs(ox_writer *w, const ox_attr *attrs, ox_span *span) {
    *span = w->attrs[ox_key_id(attrs)];
    if (span->size)
        return true;
    for (uint32_t i = 0; i < ox_attrs_count(attrs); i++)
        if (is_streamed(&attrs[i]) || attrs[i].kind == OX_ATTR_TYPE) // a type is a piece of its own
            return false;
    size_t start = w->pieces.size;
    for (uint32_t i = 0; i < ox_attrs_count(attrs); i++) {
        size_t fields = ox_wire_begin(&w->pieces, OX_NODE_ATTRIBUTE);
        put_fields(w, &attrs[i], &w->pieces);
        ox_wire_end(&w->pieces, fields);
    }
    *span = w->attrs[ox_key_id(attrs)] = ox_writer_end_piece(w, start);
    return true;
}

void ox_write_attrs(ox_writer *w, const ox_attr *attrs) {
    const ox_bytes no_name = {0};
    for (const ox_attr *attr = attrs; attr < attrs + ox_attrs_count(attrs); attr++) {
        ox_wire_frame frame = ox_wire_open(w->out, OX_NODE_ATTRIBUTE, 0);
        put_fields(w, attr, &w->out->bytes);
        if (attr->kind == OX_ATTR_TENSOR)
            ox_write_tensor(w, OX_ATTRIBUTE_T, attr->id, no_name);
        if (attr->kind == OX_ATTR_GRAPH)
            ox_write_graph(w, OX_ATTRIBUTE_G, attr->id, ox_wire_text(attr->name));
        for (uint32_t i = 0; attr->kind == OX_ATTR_TENSORS && i < attr->count; i++)
            ox_write_tensor(w, OX_ATTRIBUTE_TENSORS, attr->ids[i], no_name);
        for (uint32_t i = 0; attr->kind == OX_ATTR_GRAPHS && i < attr->count; i++)
            ox_write_graph(w, OX_ATTRIBUTE_GRAPHS, attr->ids[i], ox_wire_text(attr->name));
        ox_wire_close(w->out, frame);
    }
}
