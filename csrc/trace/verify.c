#include "trace/verify.h"

#ifdef OX_DEBUG
#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition) require(condition, #condition, __func__, id)

static void require(bool holds, const char *condition, const char *place, ox_id id) {
    if (holds)
        return;
    (void)fprintf(stderr, "oxtrace: %s(%u): not %s\n", place, id, condition);
    abort();
}

static bool encloses(const ox_graph *g, ox_id outer, ox_id body) {
    while (body && body != outer)
        body = ox_body_at(g, body)->parent;
    return body != 0;
}

static void verify_value(const ox_graph *g, ox_id id) {
    const ox_value *value = ox_value_at(g, id);
    const ox_type *type = value->type;
    REQUIRE(ox_table_key(&g->types, ox_key_id(type)) == type);
    REQUIRE(value->body < g->bodies.count && value->name <= g->strings.keys.count);
    uint64_t size = 1;
    for (int i = 0; i < type->rank; i++) {
        REQUIRE(!ox_sym_is_const(type->dims[i]) || type->dims[i] >= 0);
        // The inputs of an isolated node leave their sizes open.
        REQUIRE(type->dims[i] != OX_UNKNOWN || g->loaded || value->kind == OX_VALUE_INPUT);
        size *= (uint64_t)type->dims[i];
    }
    REQUIRE(!value->content || type->kind != OX_TYPE_TENSOR ||
            (type->rank >= 0 && value->content->count == size));
    if (value->kind == OX_VALUE_NODE) {
        REQUIRE(value->origin && value->origin < g->nodes.count);
        const ox_node *node = ox_node_at(g, value->origin);
        REQUIRE(id - node->first_output < node->output_count && value->body == node->body);
    } else if (value->kind == OX_VALUE_DATA && type->kind == OX_TYPE_TENSOR) {
        REQUIRE(value->origin < g->data.count);
        REQUIRE(type->dtype == OX_STRING || (g->loaded && !type->dtype) ||
                ox_data_of(g, id)->size == ox_dtype_bytes(type->dtype, size));
    }
}

static void verify_node(const ox_graph *g, ox_id id) {
    const ox_node *node = ox_node_at(g, id);
    REQUIRE(node->body && node->body < g->bodies.count);
    REQUIRE(id >= ox_body_at(g, node->body)->first_node && id < ox_body_end(g, node->body));
    REQUIRE((uint64_t)node->first_input + node->input_count <= g->operands.count);
    REQUIRE((uint64_t)node->first_output + node->output_count <= g->values.count);
    for (uint32_t i = 0; i < node->input_count; i++) {
        ox_id input = ox_node_inputs(g, node)[i];
        REQUIRE(input < g->values.count);
        const ox_value *value = ox_value_at(g, input);
        REQUIRE(!input || value->kind == OX_VALUE_DATA || encloses(g, value->body, node->body));
        REQUIRE(value->kind != OX_VALUE_NODE || value->origin < id);
    }
    for (uint32_t i = 0; i < ox_attrs_count(node->attrs); i++) {
        const ox_attr *attr = &node->attrs[i];
        REQUIRE(attr->kind != OX_ATTR_TENSOR || ox_value_at(g, attr->id)->kind == OX_VALUE_DATA);
        REQUIRE(attr->kind != OX_ATTR_GRAPH || ox_body_end(g, attr->id) <= id);
    }
    const ox_schema *schema = node->schema;
    REQUIRE(g->loaded || schema->domain[0] || schema->flags & OX_SCHEMA_OPEN ||
            (schema->since <= g->opset && (g->opset <= schema->until || g->mixes_opsets)));
}

void ox_verify(const ox_graph *g) {
    for (ox_id id = 1; id < g->values.count; id++)
        verify_value(g, id);
    for (ox_id id = 1; id < g->nodes.count; id++)
        verify_node(g, id);
    for (ox_id id = 0; id < ox_body_at(g, OX_ROOT)->outputs.count; id++)
        REQUIRE(ox_value_at(g, ox_body_at(g, OX_ROOT)->outputs.items[id])->body == OX_ROOT);
}
#endif
