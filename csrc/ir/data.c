#include "ir/graph.h"

const char *const ox_layout_notes[OX_LAYOUT_COUNT] = {
    "",
    "oxtrace: transposed",
    "oxtrace: RNN layout",
    "oxtrace: GRU layout",
    "oxtrace: LSTM layout",
    "oxtrace: per channel",
};

bool ox_data_stream(const ox_data *data, ox_sink *sink) {
    return data->source ? data->source->stream(data->source, sink)
                        : sink->write(sink, data->bytes, data->size);
}

static bool write_to_memory(ox_sink *sink, const void *data, size_t size) {
    ox_memory_sink *self = (ox_memory_sink *)sink;
    if (size)
        memcpy(self->next, data, size);
    self->next += size;
    return true;
}

ox_memory_sink ox_memory_sink_at(void *memory, ox_error *error) {
    return (ox_memory_sink){{write_to_memory, error, true}, memory};
}

static bool write_and_hash(ox_sink *sink, const void *data, size_t size) {
    ox_hashing_sink *self = (ox_hashing_sink *)sink;
    if (self->next && !self->next->write(self->next, data, size))
        return false;
    ox_fingerprint_update(&self->state, data, size);
    return true;
}

ox_hashing_sink ox_hashing_sink_before(ox_sink *next, ox_error *error) {
    return (ox_hashing_sink){.sink = {write_and_hash, error, !next || next->is_pure}, .next = next};
}

ox_bytes ox_data_next_string(const char **cursor) {
    uint32_t size;
    memcpy(&size, *cursor, sizeof size);
    *cursor += sizeof size + size;
    return (ox_bytes){*cursor - size, size};
}

void ox_data_append_string(ox_text *data, const char *string, size_t size) {
    if (size > INT32_MAX)
        ox_fail(data->error, OX_E_VALUE, "a string of %zu bytes is past the 2 GiB limit", size);
    ox_text_append(data, &(uint32_t){(uint32_t)size}, sizeof(uint32_t));
    ox_text_append(data, string, size);
}

const ox_content *ox_data_content(ox_graph *g, const ox_type *type, const ox_data *data) {
    ox_dtype dtype = type->dtype;
    ox_category category = ox_dtypes[dtype].category;
    size_t most = category == OX_IS_FLOAT ? OX_MAX_TRACKED_REALS : OX_MAX_TRACKED_INTEGERS;
    if (!data->bytes || type->kind != OX_TYPE_TENSOR || category > OX_IS_FLOAT ||
        data->size > ox_dtype_bytes(dtype, most))
        return NULL;
    ox_sym count = ox_type_size(g, type);
    if (count < 0 || (size_t)count > most)
        return NULL;
    if (category == OX_IS_FLOAT) {
        double reals[OX_MAX_TRACKED_REALS];
        for (size_t i = 0; i < (size_t)count; i++)
            reals[i] = ox_float_decode(dtype, ox_element_load(dtype, data->bytes, i));
        return ox_content_of_reals(g, reals, (size_t)count);
    }
    ox_sym syms[OX_MAX_TRACKED_INTEGERS];
    for (size_t i = 0; i < (size_t)count; i++) {
        int64_t number = ox_element_load_integer(dtype, data->bytes, i);
        syms[i] = dtype == OX_UINT64 && number < 0 ? OX_UNKNOWN : ox_sym_of(number);
    }
    return ox_content_of_syms(g, syms, (size_t)count);
}

ox_id ox_graph_add_data(ox_graph *g, const ox_type *type, ox_data data) {
    const ox_content *content = ox_data_content(g, type, &data);
    if (g->error.status || !ox_vec_push(&g->error, &g->data, data))
        return 0;
    if (data.source)
        data.source->references++;
    return ox_graph_add_value(g, (ox_value){.type = type,
                                            .content = content,
                                            .kind = OX_VALUE_DATA,
                                            .origin = g->data.count - 1,
                                            .body = OX_ROOT});
}

ox_id ox_graph_constant(ox_graph *g, const ox_type *type, const void *bytes, size_t size) {
    ox_arena_mark mark = ox_arena_position(&g->scratch);
    uint64_t *key = ox_arena_alloc(&g->scratch, sizeof *key + size);
    if (!key)
        return 0;
    key[0] = ox_key_id(type);
    if (size)
        memcpy(key + 1, bytes, size);
    const uint64_t *copy = ox_table_intern(&g->constants, key, sizeof *key + size);
    ox_arena_release(&g->scratch, mark);
    if (!copy)
        return 0;
    ox_id *value = ox_key_payload(copy, ox_id);
    if (!*value)
        *value = ox_graph_add_data(g, type, (ox_data){.bytes = copy + 1, .size = size});
    return *value;
}

bool ox_is_literal_name(ox_bytes name) {
    size_t stem = strlen(OX_LITERAL_STEM);
    if (name.size <= stem || memcmp(name.data, OX_LITERAL_STEM, stem) != 0 ||
        name.data[stem] != OX_LITERAL_MARK)
        return false;
    const char *number = name.data + stem + 1;
    size_t digits = strspn(number, "0123456789");
    return digits && !number[digits + strspn(number + digits, "_")]; // underscores avoid a name that is taken
}
