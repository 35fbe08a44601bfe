#include "io/reader.h"
#include "trace/guard.h"
#include "trace/tie.h"

static void add_operand(ox_reader *r, ox_id name) {
    ox_graph *g = r->g;
    ox_id value = name ? *ox_graph_holder(g, name) : 0;
    if (name && !value)
        (void)ox_vec_push(&g->error, &r->waiting, (ox_name_use){name, g->operands.count});
    (void)ox_vec_push(&g->error, &g->operands, value);
}

static ox_id add_output(ox_graph *g, ox_value_kind kind) {
    return ox_graph_add_value(
        g, (ox_value){.type = g->unknown_type, .origin = g->nodes.count, .body = g->body, .kind = kind});
}

// Starts a node whose operands and outputs are the next ones to be added.
static ox_node begin_node(const ox_graph *g, const ox_attr *attrs) {
    return (ox_node){
        .attrs = attrs, .first_input = g->operands.count, .first_output = g->values.count, .body = g->body};
}

static void end_node(ox_reader *r, ox_node *node, ox_loaded_node place) {
    ox_graph *g = r->g;
    uint32_t output_count = g->values.count - node->first_output;
    if (output_count > OX_MAX_OUTPUTS)
        ox_refuse_model(r, "a node has %u outputs, past the limit of %d", output_count, OX_MAX_OUTPUTS);
    node->input_count = g->operands.count - node->first_input;
    node->output_count = output_count;
    if (ox_guard_need(g, node))
        node->flags |= OX_NODE_GUARD;
    if (node->flags & OX_NODE_GUARD || (node->schema && ox_is_tie(g, node)))
        ox_body_at(g, g->body)->has_guards = true;
    if (!g->error.status && ox_vec_push(&g->error, &g->nodes, *node))
        (void)ox_vec_push(&g->error, &r->loaded->nodes, place);
}

ox_id ox_read_implied_node(ox_reader *r, ox_op op, const ox_attr *attrs, ox_id input_name) {
    enum { FIRST_WITH_SPARSE = 11 };
    ox_graph *g = r->g;
    int version = g->opset < FIRST_WITH_SPARSE || g->opset > OX_NEWEST_OPSET ? FIRST_WITH_SPARSE : g->opset;
    ox_node node = begin_node(g, attrs);
    node.schema = ox_schema_at(op, version);
    if (input_name)
        add_operand(r, input_name);
    ox_id output = add_output(g, OX_VALUE_NODE);
    end_node(r, &node, (ox_loaded_node){.version = version});
    return g->error.status ? 0 : output;
}

static const ox_attr *read_attrs(ox_reader *r, ox_bytes message) {
    ox_graph *g = r->g;
    size_t count = 0;
    ox_field field;
    OX_EACH_FIELD(g, message, field) {
        count += field.part == OX_NODE_ATTRIBUTE;
    }
    ox_arena_mark mark = ox_arena_position(&g->scratch);
    ox_attr *attrs = ox_arena_array(&g->scratch, ox_attr, count);
    count = 0;
    OX_EACH_FIELD(g, message, field) {
        if (field.part == OX_NODE_ATTRIBUTE)
            ox_read_attr(r, field.bytes, &attrs[count++]);
    }
    const ox_attr *set = g->error.status ? NULL : ox_attrs_intern(g, attrs, count);
    ox_arena_release(&g->scratch, mark);
    return set;
}

// New operands may change an op's types and shapes, so such a node is carried along as a custom op.
static bool outgrows_signature(const ox_graph *g, const ox_node *node) {
    OX_BECAUSE(own_ops_grow_unversioned);
    const ox_schema *schema = node->schema;
    if (!schema || schema->op == OX_OP_COUNT || !schema->domain[0] ||
        strcmp(schema->domain, "com.microsoft") != 0)
        return false;
    for (uint32_t i = 0; i < ox_attrs_count(node->attrs); i++)
        if (!ox_schema_attr(schema, node->attrs[i].name) && strncmp(node->attrs[i].name, "__", 2) != 0)
            return true;
    return g->operands.count - node->first_input > schema->input_count ||
           g->values.count - node->first_output > schema->output_count;
}

void ox_read_node(ox_reader *r, ox_bytes message) {
    ox_graph *g = r->g;
    ox_bytes parts[OX_NODE_METADATA_PROPS + 1] = {0};
    ox_field field;
    OX_EACH_FIELD(g, message, field) {
        parts[field.part < OX_COUNT(parts) ? field.part : 0] = field.bytes;
    }
    ox_known_op op = ox_read_op(r, parts[OX_NODE_DOMAIN], parts[OX_NODE_OP_TYPE], parts[OX_NODE_OVERLOAD]);
    // The attributes go first, because the nodes of a body lie before the node that uses it.
    ox_node node = begin_node(g, parts[OX_NODE_ATTRIBUTE].data ? read_attrs(r, message) : NULL);
    node.schema = op.schema;
    node.scope = ox_read_scope(r, message, parts[OX_NODE_NAME], parts[OX_NODE_METADATA_PROPS].data != NULL);
    // Fields may come in any order, and an input must not be taken for the node's own output.
    OX_EACH_FIELD(g, message, field) {
        if (field.part == OX_NODE_INPUT)
            add_operand(r, ox_reader_string(r, field.bytes));
    }
    OX_EACH_FIELD(g, message, field) {
        if (field.part == OX_NODE_OUTPUT)
            ox_read_define(r, ox_reader_string(r, field.bytes),
                           add_output(g, field.bytes.size ? OX_VALUE_NODE : OX_VALUE_NONE));
    }
    if (outgrows_signature(g, &node))
        node.schema = ox_schema_open(g, op.schema->domain, op.schema->name, op.version);
    end_node(r, &node, (ox_loaded_node){ox_reader_offset(r, message), (uint32_t)message.size, op.version});
}
