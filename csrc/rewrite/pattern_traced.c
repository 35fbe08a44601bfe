// Makes a pattern of what a user's function has traced.
#include "rewrite/constant.h"
#include "rewrite/pattern.h"

typedef struct {
    ox_arena *arena;
    ox_graph *traced;
    const ox_term **terms; // by value
    uint32_t slot_count, term_count;
} builder;

static const ox_term *term_of(builder *b, ox_id value);

static void describe_node(builder *b, ox_term *term, ox_id value) {
    ox_node node = *ox_node_at(b->traced, ox_value_at(b->traced, value)->origin);
    bool has_body = node.schema->function;
    for (uint32_t i = 0; i < ox_attrs_count(node.attrs); i++)
        has_body |= node.attrs[i].kind == OX_ATTR_GRAPH || node.attrs[i].kind == OX_ATTR_GRAPHS;
    if (has_body)
        ox_fail(b->arena->error, OX_E_VALUE,
                "a pattern cannot hold control flow or a local function, and this one has %s",
                node.schema->name);
    term->kind = OX_TERM_NODE;
    term->slot = (uint16_t)b->slot_count++;
    term->output = (int32_t)(value - node.first_output);
    term->ops = (const ox_schema **)ox_arena_copy(b->arena, (void *)&node.schema, sizeof(void *));
    term->op_count = 1;
    term->output_count = node.output_count;
    term->attrs = node.attrs;
    term->attr_count = ox_attrs_count(node.attrs);
    term->parts = ox_arena_array(b->arena, const ox_term *, node.input_count);
    for (; term->parts && term->count < node.input_count; term->count++)
        term->parts[term->count] = term_of(b, ox_node_inputs(b->traced, &node)[term->count]);
}

static const ox_term *term_of(builder *b, ox_id value) {
    if (!value || b->terms[value])
        return b->terms[value];
    if (++b->term_count > OX_MOST_TERMS)
        ox_fail(b->arena->error, OX_E_VALUE, "the pattern is past the limit of %d values", OX_MOST_TERMS);
    ox_term *term = b->arena->error->status ? NULL : ox_term_new(b->arena, OX_TERM_ANY);
    if (!term)
        return NULL;
    term->type = ox_type_of(b->traced, value);
    if (ox_value_at(b->traced, value)->kind == OX_VALUE_INPUT) {
        term->slot = (uint16_t)(ox_value_at(b->traced, value)->origin + 1);
    } else if (ox_is_constant(b->traced, value)) {
        term->kind = OX_TERM_LITERAL;
        term->bytes = ox_constant_bytes(b->traced, value, b->arena);
    } else {
        describe_node(b, term, value);
    }
    return b->terms[value] = term;
}

ox_pattern ox_pattern_of_graph(ox_arena *arena, ox_graph *traced) {
    ox_error *error = arena->error;
    const ox_body *root = ox_body_at(traced, OX_ROOT);
    builder b = {arena, traced, (const ox_term **)ox_zeroed(error, traced->values.count, sizeof(void *)),
                 root->inputs.count + 1, root->inputs.count};
    const ox_term *term = b.terms ? term_of(&b, root->outputs.items[0]) : NULL;
    for (uint32_t i = 0; b.terms && !error->status && i < root->inputs.count; i++)
        if (!b.terms[root->inputs.items[i]])
            ox_fail(error, OX_E_VALUE, "the pattern's result does not depend on its argument '%s'",
                    ox_graph_string(traced, ox_value_at(traced, root->inputs.items[i])->name).data);
    if (term && term->kind != OX_TERM_NODE)
        ox_fail(error, OX_E_VALUE, "a pattern must compute something");
    ox_free((void *)b.terms);
    return (ox_pattern){error->status ? NULL : term, b.slot_count, NULL, traced};
}
