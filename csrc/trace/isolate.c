#include "trace/isolate.h"

#include "base/hash.h"

enum {
    USUAL_OPSET = 21,    // a newer one is used only if a node needs it, because runtimes lag behind
    DEEPEST_BODY = 256,  // subgraphs and function calls together
    SEED_MASK = 0xFFFFFF // what a float attribute holds exactly
};

typedef struct {
    ox_isolation *result;
    const ox_graph *from;
    ox_graph *to;
    ox_table copies; // from {kind, id} to the id of the copy
    int depth, function_depth;
} copier;

typedef enum { VALUE, EMBEDDED, BODY } copy_kind;

// NULL if memory has run out.
static ox_id *copy_of(copier *c, copy_kind kind, ox_id id) {
    const void *key = ox_table_intern(&c->copies, (ox_id[]){kind, id}, 2 * sizeof(ox_id));
    return key ? ox_key_payload(key, ox_id) : NULL;
}

// Static sizes stay only in bodies: a loop that runs zero times takes the shapes of its results from them.
typedef enum { KEEP_DTYPE, KEEP_RANK, KEEP_SIZES } detail;

static const ox_type *copy_type(copier *c, const ox_type *type, detail kept) {
    if (type->element)
        return ox_type_container(c->to, type->kind, type->dtype,
                                 copy_type(c, type->element, kept == KEEP_RANK ? KEEP_DTYPE : kept));
    if (type->kind == OX_TYPE_UNKNOWN)
        return c->to->unknown_type;
    ox_sym dims[OX_MAX_RANK];
    int rank = kept == KEEP_DTYPE ? OX_NO_RANK : type->rank;
    for (int i = 0; i < rank; i++)
        dims[i] = kept == KEEP_SIZES && ox_sym_is_const(type->dims[i]) ? type->dims[i] : OX_UNKNOWN;
    return (type->kind == OX_TYPE_SPARSE ? ox_type_sparse : ox_type_tensor)(c->to, type->dtype, rank, dims);
}

static ox_id embed(copier *c, ox_id value) {
    ox_id *copy = copy_of(c, EMBEDDED, value);
    if (copy && !*copy)
        *copy = ox_graph_add_data(c->to, copy_type(c, ox_type_of(c->from, value), KEEP_SIZES),
                                  *ox_data_of(c->from, value));
    return copy ? *copy : 0;
}

static ox_id add_input(copier *c, ox_id body, const ox_type *type) {
    ox_id_vec *inputs = &ox_body_at(c->to, body)->inputs;
    type = ox_type_with_symbols(c->to, type);
    ox_id value = ox_graph_add_value(
        c->to, (ox_value){.type = type, .origin = inputs->count, .body = body, .kind = OX_VALUE_INPUT});
    return value && ox_vec_push(&c->to->error, inputs, value) ? value : 0;
}

static ox_id copy_operand(copier *c, ox_id id) {
    const ox_value *value = ox_value_at(c->from, id);
    if (value->kind == OX_VALUE_DATA && (c->function_depth || (c->depth && value->content)))
        return embed(c, id);
    ox_id *copy = id ? copy_of(c, VALUE, id) : NULL;
    if (!copy || *copy)
        return copy ? *copy : 0;
    ox_isolation *result = c->result;
    const ox_type *type = result->real_type ? result->real_type(result->context, c->to, id) : NULL;
    if (!type || value->type->element)
        type = copy_type(c, value->type, KEEP_RANK);
    result->is_untyped |= !type->element && !type->dtype;
    return *copy = ox_vec_push(&c->to->error, &result->reads, id) ? add_input(c, OX_ROOT, type) : 0;
}

static ox_id copy_body(copier *c, ox_id id);

static void copy_attr(copier *c, ox_attr *attr) {
    if (attr->kind == OX_ATTR_TYPE)
        attr->type = copy_type(c, attr->type, KEEP_SIZES);
    if (attr->kind == OX_ATTR_TENSOR || attr->kind == OX_ATTR_GRAPH)
        attr->id = attr->kind == OX_ATTR_TENSOR ? embed(c, attr->id) : copy_body(c, attr->id);
    if (attr->kind != OX_ATTR_TENSORS && attr->kind != OX_ATTR_GRAPHS)
        return;
    ox_id *ids = ox_arena_array(&c->to->arena, ox_id, attr->count);
    for (uint32_t i = 0; ids && i < attr->count; i++)
        ids[i] = attr->kind == OX_ATTR_TENSORS ? embed(c, attr->ids[i]) : copy_body(c, attr->ids[i]);
    attr->ids = ids;
}

// The op's `seed` attribute, if this node draws random numbers.
static const ox_attr_formal *seed_formal(const ox_node *node) {
    const ox_schema *schema = node->schema;
    if (!(schema->flags & OX_SCHEMA_RANDOM) || (schema->op == OX_OP_Dropout && node->input_count < 3))
        return NULL;
    for (uint32_t i = 0; i < schema->attr_count; i++)
        if (strcmp(schema->attrs[i].name, "seed") == 0)
            return &schema->attrs[i];
    return NULL;
}

static const ox_attr *copy_attrs(copier *c, const ox_node *node) {
    uint32_t count = ox_attrs_count(node->attrs);
    ox_attr *attrs = ox_arena_array(&c->to->scratch, ox_attr, count + 1);
    if (!attrs)
        return NULL;
    for (uint32_t i = 0; i < count; i++) {
        attrs[i] = node->attrs[i];
        copy_attr(c, &attrs[i]);
    }
    const ox_attr_formal *formal = seed_formal(node);
    c->result->is_random |= formal != NULL;
    if (formal && !ox_attrs_find(node->attrs, "seed")) {
        uint32_t seed = (uint32_t)ox_hash_mix(c->result->seed, c->to->nodes.count) & SEED_MASK;
        attrs[count] = (ox_attr){.name = formal->name, .kind = formal->kind, .integer = 0};
        if (formal->kind == OX_ATTR_FLOAT)
            attrs[count++].real = (float)seed;
        else
            attrs[count++].integer = seed;
    }
    return ox_attrs_intern(c->to, attrs, count);
}

static const ox_schema *copy_schema(copier *c, const ox_schema *schema) {
    if (!schema->domain[0] && schema->op != OX_OP_COUNT && schema->since > c->to->opset)
        c->to->opset = schema->since;
    if (!schema->function)
        return schema;
    const void *key = ox_table_intern(&c->to->functions, &schema->function, sizeof schema->function);
    if (!key)
        return schema;
    ox_schema **copy = &ox_key_payload(key, ox_function_entry)->schema;
    if (!*copy && (*copy = ox_arena_copy(&c->to->arena, schema, sizeof *schema))) {
        c->function_depth++;
        (*copy)->function = copy_body(c, schema->function);
        c->function_depth--;
    }
    return *copy;
}

static void copy_node(copier *c, ox_id id) {
    ox_graph *to = c->to;
    const ox_node *node = ox_node_at(c->from, id);
    ox_node copy = {.schema = copy_schema(c, node->schema),
                    .attrs = copy_attrs(c, node),
                    .input_count = node->input_count,
                    .output_count = node->output_count,
                    .flags = node->flags & OX_NODE_MISINFERRED,
                    .body = to->body};
    copy.first_input = to->operands.count;
    for (uint32_t i = 0; i < node->input_count; i++) {
        ox_id input = copy_operand(c, ox_node_inputs(c->from, node)[i]);
        (void)ox_vec_push(&to->error, &to->operands, input);
    }
    copy.first_output = to->values.count;
    for (ox_id output = node->first_output; output < node->first_output + node->output_count; output++) {
        const ox_value *value = ox_value_at(c->from, output);
        ox_id *slot = copy_of(c, VALUE, output);
        const ox_type *type =
            ox_type_with_symbols(to, copy_type(c, value->type, c->depth ? KEEP_SIZES : KEEP_DTYPE));
        if (slot)
            *slot = ox_graph_add_value(
                to,
                (ox_value){.type = type, .origin = to->nodes.count, .body = to->body, .kind = value->kind});
    }
    (void)(ox_vec_push(&to->error, &to->nodes, copy) && ox_vec_push(&to->error, &c->result->nodes, id));
}

static void fill_body(copier *c, ox_id id) {
    ox_graph *to = c->to;
    const ox_body *body = ox_body_at(c->from, id);
    for (uint32_t i = 0; i < body->inputs.count; i++) {
        ox_id *slot = copy_of(c, VALUE, body->inputs.items[i]);
        if (slot)
            *slot =
                add_input(c, to->body, copy_type(c, ox_type_of(c->from, body->inputs.items[i]), KEEP_SIZES));
    }
    for (ox_id node = body->first_node; node < body->end_node && !to->error.status; node++)
        if (ox_node_at(c->from, node)->body == id)
            copy_node(c, node);
    for (uint32_t i = 0; i < body->outputs.count; i++) {
        ox_id output = copy_operand(c, body->outputs.items[i]);
        (void)ox_vec_push(&to->error, &ox_body_at(to, to->body)->outputs, output);
    }
}

static ox_id copy_body(copier *c, ox_id id) {
    ox_graph *to = c->to;
    ox_id *copy = copy_of(c, BODY, id);
    if (!copy || *copy)
        return copy ? *copy : 0;
    if (c->depth == DEEPEST_BODY)
        return ox_fail(&to->error, OX_E_TRACE, "bodies and functions are nested more than %d deep", c->depth);
    ox_id outer = to->body;
    if (!ox_vec_push(&to->error, &to->bodies, (ox_body){.parent = outer, .first_node = to->nodes.count}))
        return 0;
    *copy = to->body = to->bodies.count - 1;
    c->depth++;
    fill_body(c, id);
    c->depth--;
    ox_body_at(to, *copy)->end_node = to->nodes.count;
    to->body = outer;
    return *copy;
}

bool ox_isolate(ox_isolation *self, ox_id node) {
    const ox_graph *from = self->from;
    ox_graph *to = &self->to;
    if (!ox_graph_init(to, from->opset < USUAL_OPSET ? from->opset : USUAL_OPSET))
        return false;
    to->mixes_opsets = from->mixes_opsets;
    to->name = ox_graph_intern(to, "node", strlen("node"));
    for (uint32_t i = 0; i < from->domains.count; i++)
        (void)ox_vec_push(&to->error, &to->domains, from->domains.items[i]);
    copier c = {.result = self, .from = from, .to = to};
    ox_table_init(&c.copies, &to->scratch, sizeof(ox_id));
    copy_node(&c, node);
    ox_table_free(&c.copies);
    if (to->error.status)
        return false;
    const ox_node *copy = ox_node_at(to, to->nodes.count - 1);
    for (ox_id output = copy->first_output; output < copy->first_output + copy->output_count; output++)
        if (ox_value_at(to, output)->kind == OX_VALUE_NODE)
            (void)ox_vec_push(&to->error, &ox_body_at(to, OX_ROOT)->outputs, output);
    return !to->error.status;
}

void ox_isolation_free(ox_isolation *self) {
    ox_free(self->reads.items);
    ox_free(self->nodes.items);
    ox_graph_free(&self->to);
}
