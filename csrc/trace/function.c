#include "trace/function.h"

#include "trace/live.h"

static void claim_sizes(ox_graph *g, ox_id input) {
    const ox_type *type = ox_type_of(g, input);
    for (int i = 0; i < type->rank; i++) {
        ox_sym size = type->dims[i];
        if (!ox_sym_is_const(size) && size != OX_UNKNOWN &&
            ox_sym_info(&g->syms, size)->argument < g->first_local)
            ox_sym_info(&g->syms, size)->argument = input;
    }
}

ox_id ox_function_open(ox_graph *g, const ox_id *arguments, size_t count) {
    ox_id body = ox_body_open(g);
    if (!body)
        return 0;
    ox_body_at(g, body)->function = body;
    g->first_local = g->values.count;
    g->scope = 0; // the definition is shared by calls from any scope
    for (size_t i = 0; i < count && ox_check_visible(g, arguments[i]); i++) {
        ox_id input = ox_body_add_input(g, ox_type_of(g, arguments[i]));
        if (input)
            ox_value_at(g, input)->content = ox_value_at(g, arguments[i])->content;
        claim_sizes(g, input);
    }
    if (!g->error.status)
        return body;
    ox_body_abandon(g);
    return 0;
}

// Turns a closed body into a function, and spells out what it computes in a form that does not depend on
// where in the graph it stands.
typedef struct {
    ox_graph *g;
    ox_id body;
    ox_marks marks;
    ox_id_vec arguments;
    ox_table numbers; // of values, in order of appearance; payload: the input that stands for an outer one
    ox_text form;
} definition;

static void spell(definition *self, uint64_t word) {
    ox_text_append(&self->form, &word, sizeof word);
}

// Returns what stands for the value inside the function.
static ox_id spell_value(definition *self, ox_id value) {
    ox_graph *g = self->g;
    const void *number = value ? ox_table_intern(&self->numbers, &value, sizeof value) : NULL;
    spell(self, number ? ox_key_id(number) : 0);
    if (!number || !ox_value_is_visible(g, value))
        return value;
    ox_id *input = ox_key_payload(number, ox_id);
    ox_id_vec *inputs = &ox_body_at(g, self->body)->inputs;
    if (!*input && ox_vec_push(&g->error, &self->arguments, value)) {
        *input = ox_graph_add_value(g, (ox_value){.type = ox_type_of(g, value),
                                                  .origin = inputs->count,
                                                  .body = self->body,
                                                  .kind = OX_VALUE_INPUT});
        (void)ox_vec_push(&g->error, inputs, *input);
    }
    return *input;
}

static void spell_body(definition *self, ox_id id);

static void spell_attr(definition *self, const ox_attr *attr) {
    ox_text_append(&self->form, attr->name, strlen(attr->name) + 1);
    spell(self, (uint64_t)attr->kind << 32 | attr->count);
    if (attr->kind == OX_ATTR_GRAPH)
        spell_body(self, attr->id);
    else
        spell(self, (uint64_t)attr->integer); // all else is interned
}

static void spell_values(definition *self, ox_id_vec values) {
    spell(self, values.count);
    for (uint32_t i = 0; i < values.count; i++)
        spell_value(self, values.items[i]);
}

static void spell_body(definition *self, ox_id id) {
    ox_graph *g = self->g;
    spell_values(self, ox_body_at(g, id)->inputs);
    // A subgraph is written with its types, so only calls that agree in those can share it.
    bool has_types = id != self->body;
    for (uint32_t i = 0; has_types && i < ox_body_at(g, id)->inputs.count; i++)
        spell(self, (uintptr_t)ox_type_of(g, ox_body_at(g, id)->inputs.items[i]));
    for (ox_id n = ox_body_at(g, id)->first_node; n < ox_body_at(g, id)->end_node; n++) {
        const ox_node *node = ox_node_at(g, n);
        if (node->body != id || !self->marks.nodes[n - self->marks.first_node])
            continue;
        spell(self, (uintptr_t)node->schema);
        spell(self, (uint64_t)node->input_count << 32 | node->output_count);
        spell(self, ox_attrs_count(node->attrs));
        for (ox_id *input = g->operands.items + node->first_input;
             input < ox_node_inputs(g, node) + node->input_count; input++)
            *input = spell_value(self, *input);
        for (uint32_t i = 0; i < ox_attrs_count(node->attrs); i++)
            spell_attr(self, &node->attrs[i]);
        for (uint32_t i = 0; i < node->output_count; i++) {
            spell_value(self, node->first_output + i);
            spell(self, has_types ? (uintptr_t)ox_type_of(g, node->first_output + i) : 0);
        }
    }
    spell_values(self, ox_body_at(g, id)->outputs);
}

static ox_schema *new_schema(ox_graph *g, ox_function_name full) {
    const char *name = full.name;
    const void *entry = ox_table_intern(&g->functions, name, strlen(name));
    ox_schema *schema = NULL;
    while (entry && !g->error.status && (!schema || schema->function)) {
        uint32_t number = ox_key_payload(entry, ox_function_entry)->names_taken++;
        ox_text numbered = {.error = &g->error};
        ox_text_format(&numbered, "%s_%u", name, number);
        schema = ox_schema_open(g, full.domain, number ? ox_text_string(&numbered) : name, full.version);
        ox_free(numbered.data);
    }
    return g->error.status ? NULL : schema;
}

// A definition goes when the call or the body around it is taken back.
static bool still_exists(const ox_graph *g, const ox_schema *schema) {
    return schema && ox_value_at(g, ox_body_at(g, schema->function)->outputs.items[0])->body;
}

static const ox_schema *define(definition *self, ox_function_name name) {
    ox_graph *g = self->g;
    ox_text_append(&self->form, name.name, strlen(name.name) + 1);
    ox_text_append(&self->form, name.domain, strlen(name.domain) + 1);
    spell(self, (uintptr_t)name.attrs);
    spell_body(self, self->body);
    const void *entry =
        g->error.status ? NULL : ox_table_intern(&g->functions, self->form.data, self->form.size);
    if (!entry)
        return NULL;
    ox_key_payload(entry, ox_function_entry)->attrs = name.attrs;
    ox_schema **schema = &ox_key_payload(entry, ox_function_entry)->schema;
    if (still_exists(g, *schema) && (*schema)->function < self->body) // one inside it would go with it
        ox_roll_back(g, ox_body_at(g, self->body)->first_node);
    else if (*schema || (*schema = new_schema(g, name)))
        (*schema)->function = self->body;
    return *schema;
}

static ox_results record_call(definition *self, ox_function_name name) {
    ox_graph *g = self->g;
    bool is_misinferred = ox_mark_live(g, self->body, self->marks) != 0;
    ox_id_vec outputs = ox_body_at(g, self->body)->outputs;
    ox_value *traced = ox_arena_array(&g->scratch, ox_value, outputs.count);
    for (uint32_t i = 0; traced && i < outputs.count; i++)
        traced[i] = *ox_value_at(g, outputs.items[i]);
    const ox_schema *schema = traced ? define(self, name) : NULL;
    if (!schema)
        return (ox_results){0};
    ox_results results = ox_append(g, &(ox_node_spec){schema, name.attrs, self->arguments.items,
                                                      self->arguments.count, outputs.count, false});
    for (uint32_t i = 0; i < results.count; i++) {
        ox_value *result = ox_value_at(g, results.ids[i]);
        result->type = traced[i].type;
        result->content = traced[i].content;
        ox_node_at(g, result->origin)->flags |= is_misinferred ? OX_NODE_MISINFERRED : 0;
        ox_graph_offer_dims(g, results.ids[i]);
    }
    return results;
}

ox_results ox_function_call(ox_graph *g, const char *name, const ox_id *arguments, const ox_id *outputs,
                            size_t output_count) {
    return ox_function_call_as(g, (ox_function_name){OX_FUNCTION_DOMAIN, name, 1, NULL}, arguments, outputs,
                               output_count);
}

ox_results ox_function_call_as(ox_graph *g, ox_function_name name, const ox_id *arguments,
                               const ox_id *outputs, size_t output_count) {
    if (!output_count)
        ox_fail(&g->error, OX_E_TRACE, "the function '%s' returns no tensor", name.name);
    definition self = {.g = g, .marks.first_value = g->first_local, .form.error = &g->error};
    ox_results results = {0};
    if (!(self.body = ox_body_close(g, outputs, output_count)))
        return results;
    const ox_body *body = ox_body_at(g, self.body);
    self.marks.first_node = body->first_node;
    self.marks.values = ox_zeroed(&g->error, g->values.count - self.marks.first_value, 1);
    self.marks.nodes = ox_zeroed(&g->error, body->end_node - body->first_node, 1);
    ox_table_init(&self.numbers, &g->scratch, sizeof(ox_id));
    for (uint32_t i = 0; i < body->inputs.count; i++)
        (void)ox_vec_push(&g->error, &self.arguments, arguments[i]);
    if (!g->error.status)
        results = record_call(&self, name);
    ox_table_free(&self.numbers);
    ox_free(self.marks.values);
    ox_free(self.marks.nodes);
    ox_free(self.arguments.items);
    ox_free(self.form.data);
    return results;
}
