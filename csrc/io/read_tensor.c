#include <inttypes.h>

#include "io/reader.h"

enum {
    HEADER_FIELDS = 1 << OX_TENSOR_DIMS | 1 << OX_TENSOR_DATA_TYPE | 1 << OX_TENSOR_DATA_LOCATION,
    LARGEST_FOLLOWED = OX_MAX_TRACKED_INTEGERS * sizeof(int64_t),
};
#define MOST_ELEMENTS ((uint64_t)1 << 55)

typedef struct {
    ox_reader *r;
    ox_bytes message;
    const ox_type *type; // with no dtype if it is one that we do not know, whose data is only kept
    uint64_t count;
    ox_bytes raw;
    const ox_extent *extent;
    bool has_typed_fields, is_pinned;
    ox_message_place place;
    ox_data data;
} tensor;

static bool take_prefix(ox_bytes *text, const char *prefix) {
    size_t size = strlen(prefix);
    if (text->size < size || memcmp(text->data, prefix, size) != 0)
        return false;
    *text = (ox_bytes){text->data + size, text->size - size};
    return true;
}

static void read_doc_string(tensor *t, ox_bytes doc) {
    for (int layout = 0; layout < OX_LAYOUT_COUNT; layout++) {
        ox_bytes rest = doc;
        if (!take_prefix(&rest, layout ? ox_layout_notes[layout] : OX_WEIGHT_NOTE))
            continue;
        t->is_pinned = take_prefix(&rest, OX_PINNED_NOTE);
        t->data.layout = rest.size ? 0 : (uint8_t)layout;
    }
}

static void scan_fields(tensor *t, ox_id *name) {
    ox_reader *r = t->r;
    bool has_note = false;
    ox_field field;
    OX_EACH_FIELD(r->g, t->message, field) {
        uint32_t offset = ox_reader_offset(r, field.bytes);
        const void *left =
            field.part && !field.bytes.size ? ox_table_find(&r->extents, &offset, sizeof offset) : NULL;
        if (left) {
            t->extent = ox_key_payload(left, ox_extent);
            t->place.left_field = (uint8_t)field.part;
            r->extents_taken++;
        } else if (field.part == OX_TENSOR_NAME) {
            *name = ox_reader_string(r, field.bytes);
        } else if (field.part == OX_TENSOR_DOC_STRING) {
            read_doc_string(t, field.bytes);
            has_note = field.bytes.size != 0;
        } else if (field.part == OX_TENSOR_RAW_DATA) {
            t->raw = field.bytes;
        } else {
            t->has_typed_fields |= ox_field_is_in(&field, OX_TENSOR_TYPED_FIELDS);
        }
    }
    t->data.is_literal = r->is_ours && !has_note && ox_is_literal_name(ox_graph_string(r->g, *name));
}

static bool read_header(tensor *t) {
    ox_graph *g = t->r->g;
    const Pb__TensorProto *header = ox_unpack(g, &pb__tensor_proto__descriptor, t->message, HEADER_FIELDS);
    if (!header)
        return false;
    if (header->n_dims > OX_MAX_RANK)
        return ox_refuse_model(t->r, "its rank of %zu is past the limit of %d", header->n_dims, OX_MAX_RANK);
    uint64_t nonzero_count = 1;
    t->count = 1;
    for (size_t i = 0; i < header->n_dims; i++) {
        if (header->dims[i] < 0 || (uint64_t)header->dims[i] > MOST_ELEMENTS / nonzero_count)
            return ox_refuse_model(t->r, "its shape has the impossible size %" PRId64, header->dims[i]);
        nonzero_count *= header->dims[i] ? (uint64_t)header->dims[i] : 1;
        t->count *= (uint64_t)header->dims[i];
    }
    if (header->data_type <= 0)
        return ox_refuse_model(t->r, "it has no data type");
    t->type = ox_type_tensor(g, header->data_type < OX_DTYPE_COUNT ? header->data_type : OX_UNDEFINED,
                             (int)header->n_dims, header->dims);
    t->place.is_external = header->data_location == OX_DATA_LOCATION_EXTERNAL;
    t->data.size = ox_dtype_bytes(t->type->dtype, t->count);
    return !g->error.status;
}

static bool check_amount(tensor *t, uint64_t found, uint64_t needed, const char *unit) {
    return found == needed || ox_refuse_model(t->r,
                                              "its data does not match its shape: %s needs %" PRIu64 " %s, "
                                              "not %" PRIu64,
                                              ox_type_text(t->r->g, t->type), needed, unit, found);
}

static bool check_size(tensor *t, uint64_t size) {
    if (!t->type->dtype)
        t->data.size = size;
    return check_amount(t, size, t->data.size, "bytes");
}

static void take_from_store(tensor *t, ox_store *store, ox_extent extent) {
    ox_graph *g = t->r->g;
    if (!store || !check_size(t, extent.size))
        return;
    t->data.identity = ox_hash_mix(t->data.identity, ox_hash_mix(store->identity, extent.offset));
    if (extent.size > LARGEST_FOLLOWED) {
        t->data.source = ox_store_source(store, extent.offset, extent.size, &g->error);
        return;
    }
    void *bytes = ox_arena_alloc(&g->arena, extent.size);
    if (bytes && ox_store_read(store, extent.offset, extent.size, bytes, &g->error))
        t->data.bytes = bytes;
}

static void read_strings(tensor *t) {
    ox_graph *g = t->r->g;
    ox_text strings = {.error = &g->error};
    uint64_t count = 0;
    ox_field field;
    OX_EACH_FIELD(g, t->message, field) {
        if (field.part == OX_TENSOR_STRING_DATA)
            ox_data_append_string(&strings, field.bytes.data, field.bytes.size);
        count += field.part == OX_TENSOR_STRING_DATA;
    }
    t->data.size = strings.size;
    t->data.bytes = ox_text_finish(&strings, &g->arena);
    if (t->place.is_external || t->extent)
        ox_refuse_model(t->r, "strings cannot be external or raw data");
    check_amount(t, count, t->count, "strings");
}

// The field in which ONNX keeps the values of a dtype, unless they are raw.
static uint32_t typed_field(ox_dtype dtype) {
    switch (dtype) {
    case OX_FLOAT32:
    case OX_COMPLEX64: return OX_TENSOR_FLOAT_DATA;
    case OX_FLOAT64:
    case OX_COMPLEX128: return OX_TENSOR_DOUBLE_DATA;
    case OX_INT64: return OX_TENSOR_INT64_DATA;
    case OX_UINT32:
    case OX_UINT64: return OX_TENSOR_UINT64_DATA;
    default: return OX_TENSOR_INT32_DATA;
    }
}

static void read_typed_fields(tensor *t) {
    ox_graph *g = t->r->g;
    ox_dtype dtype = t->type->dtype;
    const Pb__TensorValues *values =
        ox_unpack(g, &pb__tensor_values__descriptor, t->message, 1U << typed_field(dtype));
    if (!values)
        return;
    // An entry holds one element, one part of a complex number, or one byte of 2-bit or 4-bit elements.
    ox_dtype unit = dtype == OX_COMPLEX64        ? OX_FLOAT32
                    : dtype == OX_COMPLEX128     ? OX_FLOAT64
                    : ox_dtypes[dtype].bits <= 4 ? OX_UINT8
                                                 : dtype;
    uint64_t needed = unit == dtype ? t->count : t->data.size / (ox_dtypes[unit].bits / 8);
    size_t count = values->n_float_data + values->n_int32_data + values->n_int64_data +
                   values->n_double_data + values->n_uint64_data;
    char *bytes = check_amount(t, count, needed, "values") ? ox_arena_alloc(&g->arena, t->data.size) : NULL;
    if (!(t->data.bytes = bytes))
        return;
    const void *as_raw = values->n_float_data    ? (const void *)values->float_data
                         : values->n_double_data ? (const void *)values->double_data
                                                 : values->int64_data;
    if (as_raw) {
        memcpy(bytes, as_raw, t->data.size);
        return;
    }
    memset(bytes, 0, t->data.size);
    uint64_t mask = UINT64_MAX >> (64 - ox_dtypes[unit].bits);
    for (size_t i = 0; i < count; i++)
        ox_element_store(
            unit, bytes, i,
            mask & (values->n_int32_data ? (uint64_t)values->int32_data[i] : values->uint64_data[i]));
}

static void read_data(tensor *t) {
    ox_reader *r = t->r;
    ox_dtype dtype = t->type->dtype;
    t->data.identity = ox_hash_mix(r->files->model->identity, ox_reader_offset(r, t->message));
    if (dtype == OX_STRING) {
        read_strings(t);
    } else if (t->place.is_external) {
        ox_extent extent = {0, t->data.size};
        ox_store *store = ox_read_external(r, t->message, dtype != OX_UNDEFINED, &extent);
        take_from_store(t, store, extent);
    } else if (t->extent) {
        if (t->place.left_field != OX_TENSOR_RAW_DATA && t->place.left_field != typed_field(dtype))
            ox_refuse_model(r, "its values are in the field of another data type");
        take_from_store(t, r->files->model, *t->extent);
    } else if (dtype && t->has_typed_fields && !t->raw.size) {
        read_typed_fields(t);
    } else if (check_size(t, t->raw.size)) {
        t->data.bytes = t->raw.size ? t->raw.data : "";
    }
}

ox_id ox_read_tensor(ox_reader *r, ox_bytes message, ox_id *name) {
    ox_graph *g = r->g;
    if (g->error.status)
        return 0;
    ox_arena_mark mark = ox_arena_position(&g->scratch);
    tensor t = {.r = r, .message = message, .type = g->unknown_type};
    *name = 0;
    scan_fields(&t, name);
    if (read_header(&t))
        read_data(&t);
    ox_message_place *place = g->error.status ? NULL : ox_reader_place(r, message);
    // Contents are tracked only once the data is part of a trace.
    if (place && ox_vec_push(&g->error, &g->data, t.data)) {
        t.place.value = ox_graph_add_value(g, (ox_value){.type = t.type,
                                                         .origin = g->data.count - 1,
                                                         .body = OX_ROOT,
                                                         .kind = OX_VALUE_DATA,
                                                         .is_pinned = t.is_pinned});
        *place = t.place;
    } else {
        ox_source_release(t.data.source);
    }
    ox_arena_release(&g->scratch, mark);
    if (g->error.status)
        return *name ? ox_error_prefix(&g->error, "the tensor '%s'", ox_reader_text(r, *name))
                     : ox_error_prefix(&g->error, "a tensor");
    return t.place.value;
}

void ox_read_tensors_in(ox_reader *r, ox_part part, ox_bytes message, int depth) {
    ox_field field;
    ox_id name;
    if (depth > OX_DEEPEST_MESSAGE)
        ox_fail_nesting(r->g);
    OX_EACH_FIELD(r->g, message, field) {
        ox_part inner = ox_part_of(part, &field);
        if (inner == OX_PART_TENSOR)
            ox_read_tensor(r, field.bytes, &name);
        else if (ox_part_has_tensors(inner))
            ox_read_tensors_in(r, inner, field.bytes, depth + 1);
    }
}
