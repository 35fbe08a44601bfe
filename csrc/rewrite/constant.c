#include "rewrite/constant.h"

#include <math.h>

static ox_integers tracked_integers(const ox_value *value) {
    const ox_content *content = value->type->kind == OX_TYPE_TENSOR ? value->content : NULL;
    if (!content || content->is_real)
        return (ox_integers){-1, NULL};
    for (uint32_t i = 0; i < content->count; i++)
        if (content->items[i].sym == OX_UNKNOWN)
            return (ox_integers){-1, NULL};
    return (ox_integers){(int)content->count, ox_content_syms(content)};
}

bool ox_are_numbers(ox_integers list) {
    for (int i = 0; i < list.count; i++)
        if (!ox_sym_is_const(list.items[i]))
            return false;
    return list.count >= 0;
}

bool ox_is_constant(const ox_graph *g, ox_id id) {
    const ox_value *value = ox_value_at(g, id);
    if (value->type->kind != OX_TYPE_TENSOR)
        return false;
    return value->kind == OX_VALUE_DATA ||
           (value->content && (value->content->is_real || ox_are_numbers(tracked_integers(value))));
}

static const void *encode(const ox_value *value, ox_arena *arena) {
    const ox_content *content = value->content;
    ox_dtype dtype = value->type->dtype;
    size_t size = ox_dtype_bytes(dtype, content->count);
    void *bytes = ox_arena_alloc(arena, size);
    if (bytes)
        memset(bytes, 0, size);
    for (uint32_t i = 0; bytes && i < content->count; i++) {
        uint64_t bits = (uint64_t)content->items[i].sym;
        if (content->is_real)
            (void)ox_float_encode(dtype, content->items[i].real, &bits); // it is of that dtype
        ox_element_store(dtype, bytes, i, bits);
    }
    return bytes;
}

const void *ox_constant_bytes(ox_graph *g, ox_id id, ox_arena *arena) {
    ox_value *value = ox_value_at(g, id);
    value->is_pinned = true;
    if (value->kind != OX_VALUE_DATA)
        return encode(value, arena);
    ox_data data = *ox_data_of(g, id);
    if (!data.source)
        return data.bytes ? data.bytes : "";
    char *bytes = ox_arena_alloc(arena, data.size);
    ox_memory_sink copy = ox_memory_sink_at(bytes, arena->error);
    return bytes && ox_data_stream(&data, &copy.sink) ? bytes : NULL;
}

const void *ox_small_constant(ox_graph *g, ox_id value) {
    bool is_large = ox_value_at(g, value)->kind == OX_VALUE_DATA &&
                    (ox_data_of(g, value)->size > OX_LARGEST_READ || ox_data_is_costly(ox_data_of(g, value)));
    return is_large || g->error.status || !ox_is_constant(g, value)
               ? NULL
               : ox_constant_bytes(g, value, &g->scratch);
}

int64_t ox_element_count(const ox_type *type) {
    int64_t count = type->rank == OX_NO_RANK ? -1 : 1;
    for (int i = 0; i < type->rank; i++) {
        if (!ox_sym_is_const(type->dims[i]) || (count && type->dims[i] > ((int64_t)1 << 55) / count))
            return -1;
        count *= type->dims[i];
    }
    return count;
}

double ox_element_number(ox_dtype dtype, const void *bytes, size_t index) {
    uint64_t bits = ox_element_load(dtype, bytes, index);
    return ox_dtype_is_float(dtype) ? ox_float_decode(dtype, bits)
           : dtype == OX_UINT64     ? (double)bits
           : dtype == OX_BOOL       ? bits != 0
                                    : (double)ox_element_load_integer(dtype, bytes, index);
}

double ox_number(ox_graph *g, ox_id value) {
    const ox_type *type = ox_type_of(g, value);
    int64_t count = ox_element_count(type);
    bool is_at_hand = ox_value_at(g, value)->kind != OX_VALUE_DATA || !ox_data_of(g, value)->source;
    bool was_pinned = ox_value_at(g, value)->is_pinned;
    if (count < 1 || ox_dtypes[type->dtype].category > OX_IS_FLOAT || !(is_at_hand || count == 1))
        return NAN;
    const void *bytes = ox_small_constant(g, value);
    for (int64_t i = 1; bytes && i < count; i++) {
        if (ox_element_load(type->dtype, bytes, (size_t)i) != ox_element_load(type->dtype, bytes, 0)) {
            ox_value_at(g, value)->is_pinned = was_pinned;
            return NAN;
        }
    }
    return bytes ? ox_element_number(type->dtype, bytes, 0) : NAN;
}

ox_integers ox_integers_of(ox_graph *g, ox_id value) {
    ox_integers list = tracked_integers(ox_value_at(g, value));
    ox_value_at(g, value)->is_pinned |= list.count > 0;
    return value ? list : (ox_integers){0};
}

ox_integers ox_integers_at(ox_graph *g, const ox_node *node, uint32_t position) {
    const ox_schema *schema = node->schema;
    for (uint32_t i = 0; position && i < schema->attr_count; i++) {
        const ox_attr *attr =
            schema->attrs[i].position == position ? ox_attrs_find(node->attrs, schema->attrs[i].name) : NULL;
        if (!attr)
            continue;
        ox_integers list = {attr->kind == OX_ATTR_INTS ? (int)attr->count : -1, attr->integers};
        return ox_are_numbers(list) ? list : (ox_integers){-1, NULL};
    }
    return ox_integers_of(g, position < node->input_count ? ox_node_inputs(g, node)[position] : 0);
}
