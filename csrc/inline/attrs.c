// A callee's attributes in the trace, checked against the signature, on which inference relies.
#include "inline/inliner.h"

static const ox_attr *follow(const ox_inliner *in, const ox_frame **frame, const ox_attr *attr) {
    while (attr && attr->kind == OX_ATTR_REFERENCE && *frame) {
        const ox_frame *own = *frame;
        const ox_attr *defaults =
            in->callee->loaded->default_attrs.items[own->call->schema->function - OX_ROOT - 1];
        *frame = own->caller;
        const ox_attr *given = follow(in, frame, ox_attrs_find(own->call->attrs, attr->string));
        if (given)
            return given;
        *frame = own;
        return ox_attrs_find(defaults, attr->string);
    }
    return attr;
}

const ox_attr *ox_inline_find_attr(const ox_inliner *in, const ox_frame **frame, const ox_attr *attrs,
                                   const char *name) {
    return follow(in, frame, ox_attrs_find(attrs, name));
}

// The name as the trace will keep it; NULL for an attribute to leave out.
static const char *checked_name(ox_graph *g, const ox_schema *schema, const char *name, uint32_t kind) {
    if (kind == OX_ATTR_REFERENCE || kind == OX_ATTR_TYPES || kind == OX_ATTR_SPARSE_TENSORS || !kind) {
        ox_fail(&g->error, OX_E_MODEL, "the attribute '%s' is %s", name,
                kind == OX_ATTR_REFERENCE ? "a reference outside any function"
                                          : "of a kind that a trace cannot hold");
        return NULL;
    }
    if (schema->flags & OX_SCHEMA_OPEN)
        return ox_graph_string(g, ox_graph_intern(g, name, strlen(name))).data;
    for (const ox_attr_formal *formal = schema->attrs; formal < schema->attrs + schema->attr_count;
         formal++) {
        if (strcmp(formal->name, name) != 0)
            continue;
        if (formal->kind != kind)
            ox_fail(&g->error, OX_E_MODEL, "the attribute '%s' is of the wrong kind", name);
        return formal->name;
    }
    if (strncmp(name, "__", 2) != 0) // ONNX leaves such names to tools
        ox_fail(&g->error, OX_E_MODEL, "the op has no attribute '%s' in the model's opset", name);
    return NULL;
}

static bool is_body(const ox_attr *attr) {
    return attr->kind == OX_ATTR_GRAPH || attr->kind == OX_ATTR_GRAPHS;
}

static ox_id import_id(ox_inliner *in, const ox_frame *frame, const ox_attr *attr, ox_id id,
                       const ox_node_spec *spec) {
    return is_body(attr) ? ox_inline_body(in, frame, id, spec) : ox_inline_value(in, id);
}

static void import_list(ox_inliner *in, const ox_frame *frame, ox_attr *attr, const ox_node_spec *spec) {
    ox_graph *g = in->g;
    bool has_strings = attr->kind == OX_ATTR_STRINGS;
    size_t size = attr->count * (has_strings ? sizeof(ox_bytes) : sizeof(ox_id));
    void *items = ox_arena_alloc(&g->scratch, size);
    for (uint32_t i = 0; i < attr->count && !g->error.status; i++) {
        if (has_strings)
            ((ox_bytes *)items)[i] =
                (ox_bytes){ox_table_intern(&g->blobs, attr->strings[i].data, attr->strings[i].size),
                           attr->strings[i].size};
        else
            ((ox_id *)items)[i] = import_id(in, frame, attr, attr->ids[i], spec);
    }
    attr->string = g->error.status ? NULL : ox_table_intern(&g->blobs, items, size);
}

// Makes what the attribute points to the trace's own.
static void import(ox_inliner *in, const ox_frame *frame, ox_attr *attr, const ox_node_spec *spec) {
    switch (attr->kind) {
    case OX_ATTR_FLOAT:
    case OX_ATTR_INT: break;
    case OX_ATTR_TENSOR:
    case OX_ATTR_GRAPH: attr->id = import_id(in, frame, attr, attr->id, spec); break;
    case OX_ATTR_TYPE: attr->type = ox_inline_type(in, attr->type, OX_WITH_ALL); break;
    case OX_ATTR_STRINGS:
    case OX_ATTR_TENSORS:
    case OX_ATTR_GRAPHS: import_list(in, frame, attr, spec); break;
    default: {
        size_t item_size = attr->kind == OX_ATTR_INTS     ? sizeof(int64_t)
                           : attr->kind == OX_ATTR_FLOATS ? sizeof(float)
                                                          : 1;
        attr->string = ox_table_intern(&in->g->blobs, attr->string, attr->count * item_size);
    }
    }
}

static void check_required(ox_graph *g, const ox_schema *schema, const ox_attr *attrs) {
    for (uint32_t i = 0; i < schema->attr_count; i++)
        if (schema->attrs[i].is_required && !ox_attrs_find(attrs, schema->attrs[i].name))
            ox_fail(&g->error, OX_E_MODEL, "the attribute '%s' is required", schema->attrs[i].name);
}

// Adds either the bodies or the other attributes to `imported`, and returns its new count.
static uint32_t import_some(ox_inliner *in, const ox_frame *frame, const ox_attr *attrs,
                            const ox_node_spec *spec, bool wants_bodies, ox_attr *imported, uint32_t count) {
    for (uint32_t i = 0; i < ox_attrs_count(attrs) && !in->g->error.status; i++) {
        const ox_frame *owner = frame;
        const ox_attr *given = follow(in, &owner, &attrs[i]);
        const char *name = given && is_body(given) == wants_bodies
                               ? checked_name(in->g, spec->schema, attrs[i].name, given->kind)
                               : NULL;
        if (!name || in->g->error.status)
            continue;
        imported[count] = *given;
        imported[count].name = name;
        import(in, owner, &imported[count++], spec);
    }
    return count;
}

static bool is_the_same_each_time(const ox_attr *attrs) {
    for (uint32_t i = 0; i < ox_attrs_count(attrs); i++)
        if (is_body(&attrs[i]) || attrs[i].kind == OX_ATTR_REFERENCE)
            return false;
    return true;
}

bool ox_inline_attrs(ox_inliner *in, const ox_frame *frame, const ox_attr *attrs, ox_node_spec *spec) {
    ox_graph *g = in->g;
    ox_imported_attrs *known = &in->attr_sets[attrs ? ox_key_id(attrs) : 0];
    if (known->schema == spec->schema || (!attrs && !spec->schema->attr_count)) {
        spec->attrs = attrs ? known->attrs : NULL;
        return true;
    }
    ox_attr *imported = ox_arena_array(&g->scratch, ox_attr, ox_attrs_count(attrs));
    // The types of a body's inputs can depend on the other attributes.
    uint32_t count = import_some(in, frame, attrs, spec, false, imported, 0);
    spec->attrs = g->error.status ? NULL : ox_attrs_intern(g, imported, count);
    if (is_the_same_each_time(attrs)) {
        *known = (ox_imported_attrs){spec->schema, spec->attrs};
    } else {
        count = import_some(in, frame, attrs, spec, true, imported, count);
        spec->attrs = g->error.status ? NULL : ox_attrs_intern(g, imported, count);
    }
    check_required(g, spec->schema, spec->attrs);
    return !g->error.status;
}
