#include "io/reader.h"

enum {
    NESTED_FIELDS = 1 << OX_ATTRIBUTE_T | 1 << OX_ATTRIBUTE_G | 1 << OX_ATTRIBUTE_TENSORS |
        1 << OX_ATTRIBUTE_GRAPHS | 1 << OX_ATTRIBUTE_SPARSE_TENSOR | 1 << OX_ATTRIBUTE_SPARSE_TENSORS,
    LARGEST_REMEMBERED = 256,
};

static const uint8_t kind_of_field[OX_FIELD_NUMBERS] = {
    [OX_ATTRIBUTE_T] = OX_ATTR_TENSOR,
    [OX_ATTRIBUTE_G] = OX_ATTR_GRAPH,
    [OX_ATTRIBUTE_TENSORS] = OX_ATTR_TENSORS,
    [OX_ATTRIBUTE_GRAPHS] = OX_ATTR_GRAPHS,
    [OX_ATTRIBUTE_SPARSE_TENSOR] = OX_ATTR_SPARSE_TENSOR,
    [OX_ATTRIBUTE_SPARSE_TENSORS] = OX_ATTR_SPARSE_TENSORS,
};

static void set_items(ox_graph *g, ox_attr *attr, const void *items, size_t count, size_t item_size) {
    attr->count = (uint32_t)count;
    attr->string = ox_table_intern(&g->blobs, count ? items : "", count * item_size);
}

ox_attr ox_read_sparse(ox_reader *r, ox_bytes message, ox_id *name) {
    ox_graph *g = r->g;
    ox_field field;
    OX_EACH_FIELD(g, message, field) {
        ox_id unused;
        if (ox_part_of(OX_PART_SPARSE, &field))
            ox_read_tensor(r, field.bytes, field.part == OX_SPARSE_VALUES ? name : &unused);
    }
    ox_attr attr = {.name = "sparse_value", .kind = OX_ATTR_SPARSE_TENSOR};
    ox_encoding whole = {.bytes.error = &g->error};
    ox_rewrite(g, &(ox_encode_options){0}, &whole, OX_PART_SPARSE, message);
    uint64_t size = ox_encoding_size(&whole);
    if (size > r->sparse_room || size > OX_LARGEST_MODEL)
        ox_refuse_model(r, "its sparse tensors are past 2 GiB, or larger than its files");
    r->sparse_room -= size;
    char *bytes = g->error.status ? NULL : ox_resize(&g->error, NULL, size);
    ox_memory_sink copy = ox_memory_sink_at(bytes, &g->error);
    if (bytes && ox_encoding_stream_model(&whole, &copy.sink))
        set_items(g, &attr, bytes, size, 1);
    ox_free(bytes);
    ox_encoding_free(&whole);
    return attr;
}

// Reads the tensors or the graphs, which must be what the attribute says that it holds.
static void read_nested(ox_reader *r, ox_bytes message, ox_attr *attr) {
    ox_graph *g = r->g;
    ox_id_vec ids = {0};
    ox_attr sparse = {0};
    ox_field field;
    OX_EACH_FIELD(g, message, field) {
        ox_part part = ox_part_of(OX_PART_ATTRIBUTE, &field);
        if (!part)
            continue;
        attr->kind = attr->kind ? attr->kind : kind_of_field[field.part];
        if (attr->kind != kind_of_field[field.part])
            ox_refuse_model(r, "the attribute '%s' holds values of two kinds", attr->name);
        ox_id id = 0;
        if (part == OX_PART_SPARSE)
            sparse = ox_read_sparse(r, field.bytes, &id);
        else
            id = part == OX_PART_GRAPH ? ox_read_subgraph(r, field.bytes)
                                       : ox_read_tensor(r, field.bytes, &id);
        (void)ox_vec_push(&g->error, &ids, id);
    }
    if (attr->kind == OX_ATTR_TENSORS || attr->kind == OX_ATTR_GRAPHS) {
        set_items(g, attr, ids.items, ids.count, sizeof(ox_id));
    } else if (attr->kind == OX_ATTR_TENSOR || attr->kind == OX_ATTR_GRAPH ||
               attr->kind == OX_ATTR_SPARSE_TENSOR) {
        attr->count = sparse.count;
        if (ids.count != 1)
            ox_refuse_model(r, "the attribute '%s' must hold one value, not %u", attr->name, ids.count);
        else if (attr->kind == OX_ATTR_SPARSE_TENSOR)
            attr->string = sparse.string;
        else
            attr->id = ids.items[0];
    }
    ox_free(ids.items);
}

// The first IR version had no field for the kind.
static uint32_t apparent_kind(const Pb__AttributeProto *proto) {
    if (proto->type)
        return proto->type > 0 && proto->type <= OX_ATTR_TYPES ? (uint32_t)proto->type : 0;
    return proto->has_f       ? OX_ATTR_FLOAT
           : proto->has_i     ? OX_ATTR_INT
           : proto->has_s     ? OX_ATTR_STRING
           : proto->n_floats  ? OX_ATTR_FLOATS
           : proto->n_ints    ? OX_ATTR_INTS
           : proto->n_strings ? OX_ATTR_STRINGS
                              : 0;
}

static void read_strings(ox_graph *g, const Pb__AttributeProto *proto, ox_attr *attr) {
    ox_bytes *strings = ox_arena_array(&g->scratch, ox_bytes, proto->n_strings);
    for (size_t i = 0; strings && i < proto->n_strings; i++) {
        ox_bytes string = ox_unpacked_bytes(proto->strings[i]);
        strings[i] = (ox_bytes){ox_table_intern(&g->blobs, string.data, string.size), string.size};
    }
    if (strings)
        set_items(g, attr, strings, proto->n_strings, sizeof *strings);
}

static void read_plain(ox_reader *r, const Pb__AttributeProto *proto, ox_attr *attr) {
    ox_graph *g = r->g;
    switch (attr->kind) {
    case OX_ATTR_FLOAT: attr->real = proto->f; break;
    case OX_ATTR_INT: attr->integer = proto->i; break;
    case OX_ATTR_STRING: set_items(g, attr, proto->s.data, proto->s.len, 1); break;
    case OX_ATTR_FLOATS: set_items(g, attr, proto->floats, proto->n_floats, sizeof(float)); break;
    case OX_ATTR_INTS: set_items(g, attr, proto->ints, proto->n_ints, sizeof(int64_t)); break;
    case OX_ATTR_STRINGS: read_strings(g, proto, attr); break;
    case OX_ATTR_TYPE: attr->type = ox_read_type(r, ox_unpacked_bytes(proto->tp)); break;
    default: break;
    }
}

static void decode(ox_reader *r, ox_bytes message, ox_attr *attr) {
    ox_graph *g = r->g;
    ox_arena_mark mark = ox_arena_position(&g->scratch);
    const Pb__AttributeProto *proto =
        ox_unpack(g, &pb__attribute_proto__descriptor, message, ~(uint32_t)NESTED_FIELDS);
    if (!proto)
        return;
    *attr = (ox_attr){.name = ox_reader_text(r, ox_reader_string(r, ox_unpacked_bytes(proto->name))),
                      .kind = apparent_kind(proto)};
    if (proto->ref_attr_name.len) {
        attr->kind = OX_ATTR_REFERENCE;
        attr->string = ox_reader_text(r, ox_reader_string(r, ox_unpacked_bytes(proto->ref_attr_name)));
    }
    read_plain(r, proto, attr);
    ox_arena_release(&g->scratch, mark);
    read_nested(r, message, attr);
}

static bool is_plain(const ox_attr *attr) {
    return attr->kind <= OX_ATTR_STRING || (attr->kind >= OX_ATTR_FLOATS && attr->kind <= OX_ATTR_STRINGS);
}

// A model repeats its attributes, so each plain one is decoded once.
bool ox_read_attr(ox_reader *r, ox_bytes message, ox_attr *attr) {
    bool is_small = message.size <= LARGEST_REMEMBERED;
    const void *known = is_small ? ox_table_find(&r->attrs, message.data, message.size) : NULL;
    if (known) {
        *attr = *ox_key_payload(known, ox_attr);
        return true;
    }
    decode(r, message, attr);
    if (r->g->error.status)
        return false;
    if (is_small && is_plain(attr) && (known = ox_table_intern(&r->attrs, message.data, message.size)))
        *ox_key_payload(known, ox_attr) = *attr;
    return !r->g->error.status;
}
