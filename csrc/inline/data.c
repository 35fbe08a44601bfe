// A callee's constants and weights in the trace.
#include <stdatomic.h>

#include "inline/inliner.h"
#include "trace/interface.h"

static uint64_t new_identity(void) {
    static atomic_uint_fast64_t last;
    return atomic_fetch_add(&last, 1) + 1;
}

ox_id ox_inline_data(ox_inliner *in, ox_id id) {
    ox_graph *g = in->g;
    const ox_value *value = ox_value_at(in->callee, id);
    ox_data *original = ox_data_of(in->callee, id);
    ox_bytes name = ox_graph_string(in->callee, value->name);
    if (!value->type->dtype)
        ox_fail(&g->error, OX_E_MODEL, "its tensor '%s' has a data type that this oxtrace does not know",
                name.data);
    const ox_type *type = ox_inline_type(in, value->type, OX_WITH_ALL);
    if (strlen(name.data) != name.size || original->is_literal)
        name.size = 0;
    if (g->error.status)
        return 0;
    if (!name.size && !original->source)
        return ox_graph_constant(g, type, original->bytes, original->size);
    if (!original->identity)
        original->identity = new_identity();
    const void *entry = ox_table_intern(&g->borrowed, (uint64_t[]){original->identity, ox_key_id(type)},
                                        2 * sizeof(uint64_t));
    if (!entry)
        return 0;
    ox_id *known = ox_key_payload(entry, ox_id);
    if (*known && ox_data_of(g, *known)->identity == original->identity)
        return *known;
    ox_data data = {.source = original->source,
                    .size = original->size,
                    .identity = original->identity,
                    .layout = original->layout};
    if (!data.source && !(data.bytes = ox_arena_copy(&g->arena, original->bytes, original->size)))
        return 0;
    *known = ox_graph_add_data(g, type, data);
    if (*known && !in->retrace) // the callee's nodes still rely on its contents
        ox_value_at(g, *known)->is_pinned |= value->is_pinned;
    if (*known && name.size)
        ox_borrow_name(g, *known, name);
    return *known;
}

static ox_id string_constant(ox_graph *g, const ox_type *type, const ox_bytes *strings, uint32_t count) {
    ox_text data = {.error = &g->error};
    for (uint32_t i = 0; i < count; i++)
        ox_data_append_string(&data, strings[i].data, strings[i].size);
    ox_id value = g->error.status ? 0 : ox_graph_constant(g, type, data.data, data.size);
    ox_free(data.data);
    return value;
}

ox_id ox_inline_constant(ox_inliner *in, const ox_attr *attr) {
    ox_graph *g = in->g;
    if (ox_attrs_count(attr) != 1 || attr->kind == OX_ATTR_SPARSE_TENSOR)
        return 0;
    if (attr->kind == OX_ATTR_TENSOR)
        return attr->id;
    bool is_list = attr->kind >= OX_ATTR_FLOATS;
    uint32_t count = is_list ? attr->count : 1;
    uint32_t kind = attr->kind - (is_list ? OX_ATTR_FLOATS - OX_ATTR_FLOAT : 0);
    ox_dtype dtype = kind == OX_ATTR_FLOAT ? OX_FLOAT32 : kind == OX_ATTR_INT ? OX_INT64 : OX_STRING;
    const ox_type *type = ox_type_tensor(g, dtype, is_list, &(ox_sym){count});
    if (dtype == OX_STRING)
        return string_constant(g, type, is_list ? attr->strings : &(ox_bytes){attr->string, attr->count},
                               count);
    return ox_graph_constant(g, type, is_list ? (const void *)attr->string : &attr->integer,
                             ox_dtype_bytes(dtype, count));
}
