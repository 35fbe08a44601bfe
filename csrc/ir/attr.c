#include "ir/graph.h"

const ox_attr *ox_attrs_intern(ox_graph *g, const ox_attr *attrs, size_t count) {
    return count ? ox_table_intern(&g->attr_sets, attrs, count * sizeof *attrs) : NULL;
}

const ox_attr *ox_attrs_find(const ox_attr *attrs, const char *name) {
    for (uint32_t i = 0; i < ox_attrs_count(attrs); i++)
        if (attrs[i].name[0] == name[0] && strcmp(attrs[i].name, name) == 0)
            return &attrs[i];
    return NULL;
}

int64_t ox_attrs_int(const ox_attr *attrs, const char *name, int64_t fallback) {
    const ox_attr *attr = ox_attrs_find(attrs, name);
    return attr && attr->kind == OX_ATTR_INT ? attr->integer : fallback;
}

float ox_attrs_float(const ox_attr *attrs, const char *name, float fallback) {
    const ox_attr *attr = ox_attrs_find(attrs, name);
    return attr && attr->kind == OX_ATTR_FLOAT ? attr->real : fallback;
}

const char *ox_attrs_string(const ox_attr *attrs, const char *name, const char *fallback) {
    const ox_attr *attr = ox_attrs_find(attrs, name);
    return attr && attr->kind == OX_ATTR_STRING ? attr->string : fallback;
}
