#include "schema/schema.h"

ox_op ox_op_find(const char *domain, const char *name) {
    if (strcmp(domain, "ai.onnx") == 0)
        domain = "";
    int low = 0;
    int high = OX_OP_COUNT;
    while (low < high) {
        int middle = (low + high) / 2;
        const ox_schema *schema = &ox_schemas[ox_ops[middle].first];
        int order = strcmp(domain, schema->domain);
        if (order == 0)
            order = strcmp(name, schema->name);
        if (order == 0)
            return (ox_op)middle;
        if (order < 0)
            high = middle;
        else
            low = middle + 1;
    }
    return OX_OP_COUNT;
}

ox_schema *ox_schema_open(ox_graph *g, const char *domain, const char *name, int version) {
    static const ox_formal anything = {"values", 0, 0, OX_OPTIONAL | OX_VARIADIC | OX_HETEROGENEOUS};
    ox_id key[] = {ox_graph_intern(g, domain, strlen(domain)), ox_graph_intern(g, name, strlen(name)),
                   (ox_id)version};
    const void *entry = g->error.status ? NULL : ox_table_intern(&g->schemas, key, sizeof key);
    if (!entry)
        return NULL;
    ox_schema **schema = ox_key_payload(entry, ox_schema *);
    if (!*schema && (*schema = ox_arena_array(&g->arena, ox_schema, 1)))
        **schema = (ox_schema){.domain = ox_graph_string(g, key[0]).data,
                               .name = ox_graph_string(g, key[1]).data,
                               .inputs = &anything,
                               .outputs = &anything,
                               .op = OX_OP_COUNT,
                               .input_count = 1,
                               .output_count = 1,
                               .flags = OX_SCHEMA_OPEN | OX_SCHEMA_NO_RULE | OX_SCHEMA_RANDOM,
                               .since = version,
                               .until = version};
    return *schema;
}

static bool has(uint32_t mask, ox_dtype dtype) {
    return dtype == OX_UNDEFINED ? mask != 0 : mask >> dtype & 1;
}

bool ox_type_set_allows(const ox_type_set *set, const ox_type *type) {
    const ox_type *element = type->element;
    switch (type->kind) {
    case OX_TYPE_TENSOR: return has(set->tensor, type->dtype);
    case OX_TYPE_SEQUENCE:
        return has(element->kind == OX_TYPE_MAP ? set->sequence_of_maps : set->sequence, element->dtype);
    case OX_TYPE_OPTIONAL:
        return element->kind == OX_TYPE_SEQUENCE ? has(set->optional_sequence, element->element->dtype)
                                                 : has(set->optional, element->dtype);
    case OX_TYPE_MAP:
        return (type->dtype == OX_INT64 && has(set->map_from_int64, element->dtype)) ||
               (type->dtype == OX_STRING && has(set->map_from_string, element->dtype));
    // Runtimes make a sparse initializer dense when they load it.
    case OX_TYPE_SPARSE: return has(set->tensor, type->dtype);
    default: return true;
    }
}
