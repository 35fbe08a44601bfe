// Writes a loaded model by copying its own bytes, so that whatever we do not know of stays as it was. Only
// these change on the way: the data of tensors, renamed values, the order of nodes, and the metadata.
#include "io/scan.h"
#include "ir/loaded.h"

enum {
    DATA_FIELDS = OX_TENSOR_TYPED_FIELDS | 1 << OX_TENSOR_STRING_DATA | 1 << OX_TENSOR_RAW_DATA |
        1 << OX_TENSOR_EXTERNAL_DATA | 1 << OX_TENSOR_DATA_LOCATION,
};

typedef struct {
    ox_graph *g;
    const ox_encode_options *options;
    ox_encoding *out;
    bool renames; // not in a function, which has names of its own
} rewriter;

static const ox_message_place *place_of(const rewriter *w, ox_bytes message) {
    uint32_t offset = (uint32_t)(message.data - w->g->loaded->encoded.data);
    const void *key = ox_table_find(&w->g->loaded->places, &offset, sizeof offset);
    return key ? ox_key_payload(key, ox_message_place) : NULL;
}

static void copy(const rewriter *w, const ox_field *field) {
    ox_text_append(&w->out->bytes, field->start, ox_field_whole(field).size);
}

static void write_name(const rewriter *w, const ox_field *field) {
    const ox_id_vec *renamed = &w->g->loaded->renamed;
    const void *name = ox_table_find(&w->g->strings, field->bytes.data, field->bytes.size);
    if (name && ox_key_id(name) < renamed->count)
        ox_wire_field(&w->out->bytes, field->number, ox_graph_string(w->g, renamed->items[ox_key_id(name)]));
    else
        copy(w, field);
}

static void rewrite_fields(const rewriter *w, ox_part part, ox_bytes message);

static void rewrite_field(const rewriter *w, ox_part part, const ox_field *field) {
    if (!ox_part_has_tensors(part) && !(part && w->renames)) {
        copy(w, field);
    } else if (part == OX_PART_NAME) {
        write_name(w, field);
    } else {
        static const ox_encode_options all_inside;
        rewriter inner = {w->g, part == OX_PART_SPARSE ? &all_inside : w->options, w->out,
                          w->renames && part != OX_PART_FUNCTION};
        ox_wire_frame frame = ox_wire_open(w->out, field->number, field->bytes.size);
        rewrite_fields(&inner, part, field->bytes);
        ox_wire_close(w->out, frame);
    }
}

static void rewrite_tensor(const rewriter *w, ox_bytes message, const ox_message_place *place) {
    const ox_data *data = ox_data_of(w->g, place->value);
    bool goes_outside = ox_goes_outside(w->g, w->options, place->value);
    bool is_as_read = !place->is_external && !data->is_replaced && !goes_outside;
    ox_field field;
    OX_EACH_FIELD(w->g, message, field) {
        if (!ox_field_is_in(&field, DATA_FIELDS)) {
            rewrite_field(w, ox_part_of(OX_PART_TENSOR, &field), &field);
        } else if (is_as_read && field.number == place->left_field) {
            ox_wire_data(w->out, field.part, *data, place->value);
        } else if (is_as_read) {
            copy(w, &field);
        }
    }
    if (!is_as_read)
        ox_write_tensor_data(w->g, w->options, w->out, place->value);
    if (place->is_external && !goes_outside) { // as onnx leaves a tensor whose data it has read
        Pb__TensorProto location = PB__TENSOR_PROTO__INIT;
        OX_WIRE_SET(location, data_location, 0);
        ox_wire_pack(&w->out->bytes, 0, &location.base);
    }
}

static void rewrite_sorted(const rewriter *w, ox_part part, ox_bytes message, ox_id body) {
    const ox_graph *g = w->g;
    ox_id next = ox_body_at(g, body)->first_node;
    ox_field field;
    OX_EACH_FIELD(w->g, message, field) {
        if (ox_part_of(part, &field) == OX_PART_NODE) {
            while (ox_node_at(g, next)->body != body || !g->loaded->nodes.items[next].size)
                next++;
            ox_loaded_node node = g->loaded->nodes.items[next++];
            field.bytes = (ox_bytes){g->loaded->encoded.data + node.offset, node.size};
        }
        rewrite_field(w, ox_part_of(part, &field), &field);
    }
}

// Most nodes hold nothing that can change.
static bool is_plain_node(const rewriter *w, ox_bytes node) {
    ox_field field;
    ox_field inner;
    OX_EACH_FIELD(w->g, node, field) {
        for (ox_scanner attribute = {field.bytes, w->g};
             field.part == OX_NODE_ATTRIBUTE && ox_scan(&attribute, &inner);)
            if (ox_part_of(OX_PART_ATTRIBUTE, &inner))
                return false;
    }
    return true;
}

static void rewrite_fields(const rewriter *w, ox_part part, ox_bytes message) {
    bool has_place = part == OX_PART_TENSOR || part == OX_PART_GRAPH || part == OX_PART_FUNCTION;
    const ox_message_place *place = has_place ? place_of(w, message) : NULL;
    ox_field field;
    if (place && part == OX_PART_TENSOR) {
        rewrite_tensor(w, message, place);
    } else if (place) {
        rewrite_sorted(w, part, message, place->sorted_body);
    } else {
        OX_EACH_FIELD(w->g, message, field) {
            ox_part inner = ox_part_of(part, &field);
            bool is_plain = inner == OX_PART_NODE && !w->renames && is_plain_node(w, field.bytes);
            rewrite_field(w, is_plain ? OX_PART_OTHER : inner, &field);
        }
    }
}

void ox_rewrite(ox_graph *g, const ox_encode_options *options, ox_encoding *out, ox_part part,
                ox_bytes message) {
    rewrite_fields(&(rewriter){g, options, out, false}, part, message);
}

static void rewrite_metadata(const rewriter *w, const ox_field *field, ox_metadata_entry entry) {
    const Pb__StringStringEntryProto *old =
        ox_unpack(w->g, &pb__string_string_entry_proto__descriptor, field->bytes, ~0U);
    if (old && ox_bytes_equal(ox_unpacked_bytes(old->key), entry.key) &&
        ox_bytes_equal(ox_unpacked_bytes(old->value), entry.value))
        copy(w, field);
    else
        ox_wire_entry(&w->out->bytes, OX_MODEL_METADATA_PROPS, entry);
}

bool ox_encode_loaded(ox_graph *g, const ox_encode_options *options, ox_encoding *out) {
    rewriter w = {g, options, out, g->loaded->renamed.count != 0};
    ox_bytes model = {g->loaded->encoded.data, g->loaded->encoded.size};
    size_t entries = 0;
    ox_field field;
    (void)ox_text_reserve(&out->bytes, model.size + OX_WIRE_HEADER);
    OX_EACH_FIELD(g, model, field) {
        if (field.part != OX_MODEL_METADATA_PROPS)
            rewrite_field(&w, ox_part_of(OX_PART_MODEL, &field), &field);
        else if (entries < options->metadata_count)
            rewrite_metadata(&w, &field, options->metadata[entries++]);
    }
    for (; entries < options->metadata_count; entries++)
        ox_wire_entry(&out->bytes, OX_MODEL_METADATA_PROPS, options->metadata[entries]);
    return !g->error.status;
}
