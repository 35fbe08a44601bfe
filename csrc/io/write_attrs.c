#include "io/writer.h"

static bool is_streamed(const ox_attr *attr) {
    return attr->kind == OX_ATTR_TENSOR || attr->kind == OX_ATTR_TENSORS || attr->kind == OX_ATTR_GRAPH ||
           attr->kind == OX_ATTR_GRAPHS;
}

static void set_strings(ox_writer *w, const ox_attr *attr, Pb__AttributeProto *message) {
    message->strings = ox_arena_array(&w->g->scratch, ProtobufCBinaryData, attr->count);
    for (; message->strings && message->n_strings < attr->count; message->n_strings++)
        message->strings[message->n_strings] = ox_wire_binary(attr->strings[message->n_strings]);
}

// All of an attribute but its tensors and graphs.
static void pack(ox_writer *w, const ox_attr *attr, uint32_t field, ox_text *out) {
    ox_arena_mark mark = ox_arena_position(&w->g->scratch);
    Pb__AttributeProto message = PB__ATTRIBUTE_PROTO__INIT;
    OX_WIRE_SET(message, name, ox_wire_binary(ox_wire_text(attr->name)));
    OX_WIRE_SET(message, type, (int32_t)attr->kind);
    ProtobufCBinaryData string = ox_wire_binary((ox_bytes){attr->string, attr->count});
    switch (attr->kind) {
    case OX_ATTR_FLOAT: OX_WIRE_SET(message, f, attr->real); break;
    case OX_ATTR_INT: OX_WIRE_SET(message, i, attr->integer); break;
    case OX_ATTR_STRING: OX_WIRE_SET(message, s, string); break;
    case OX_ATTR_STRINGS: set_strings(w, attr, &message); break;
    case OX_ATTR_FLOATS:
        message.n_floats = attr->count;
        message.floats = (float *)attr->reals;
        break;
    case OX_ATTR_INTS:
        message.n_ints = attr->count;
        message.ints = (int64_t *)attr->integers;
        break;
    case OX_ATTR_SPARSE_TENSOR:
        OX_WIRE_SET(message, sparse_tensor, string);
        ox_writer_needs_ir(w, 6);
        break;
    case OX_ATTR_TYPE: {
        ox_bytes type = ox_writer_piece(w, ox_writer_type(w, attr->type, false));
        if ((type.data = ox_arena_copy(&w->g->scratch, type.data, type.size)))
            OX_WIRE_SET(message, tp, ox_wire_binary(type));
        break;
    }
    default: break;
    }
    ox_wire_pack(out, field, &message.base);
    ox_arena_release(&w->g->scratch, mark);
}

bool ox_writer_encode_attrs(ox_writer *w, const ox_attr *attrs, ox_span *span) {
    *span = w->attrs[ox_key_id(attrs)];
    if (span->size)
        return true;
    for (uint32_t i = 0; i < ox_attrs_count(attrs); i++)
        if (is_streamed(&attrs[i]) || attrs[i].kind == OX_ATTR_TYPE) // a type is a piece of its own
            return false;
    size_t start = w->pieces.size;
    for (uint32_t i = 0; i < ox_attrs_count(attrs); i++)
        pack(w, &attrs[i], OX_NODE_ATTRIBUTE, &w->pieces);
    *span = w->attrs[ox_key_id(attrs)] = ox_writer_end_piece(w, start);
    return true;
}

void ox_write_attrs(ox_writer *w, const ox_attr *attrs) {
    const ox_bytes no_name = {0};
    for (const ox_attr *attr = attrs; attr < attrs + ox_attrs_count(attrs); attr++) {
        ox_wire_frame frame = ox_wire_open(w->out, OX_NODE_ATTRIBUTE, 0);
        pack(w, attr, 0, &w->out->bytes);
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
