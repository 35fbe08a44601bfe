// Graphs and the bodies of functions, and what their names stand for.
#include "io/reader.h"

static ox_id holder(const ox_reader *r, ox_id name) {
    return name ? *ox_graph_holder(r->g, name) : 0;
}

static ox_id own_holder(const ox_reader *r, ox_id name) {
    ox_id value = holder(r, name);
    return ox_value_at(r->g, value)->body == r->g->body ? value : 0;
}

static void bind(ox_reader *r, ox_id name, ox_id value) {
    ox_graph *g = r->g;
    if (!name || !value ||
        (g->body != OX_ROOT && !ox_vec_push(&g->error, &r->hidden, (ox_name_use){name, holder(r, name)})))
        return;
    ox_value_at(g, value)->name = name;
    ox_value_at(g, value)->body = g->body;
    *ox_graph_holder(g, name) = value;
}

void ox_read_define(ox_reader *r, ox_id name, ox_id value) {
    if (own_holder(r, name))
        ox_refuse_model(r, "the value '%s' is defined more than once", ox_reader_text(r, name));
    bind(r, name, value);
}

typedef struct {
    ox_id name;
    const ox_type *type;
} value_info;

static value_info read_value_info(ox_reader *r, ox_bytes message) {
    value_info info = {0, r->g->unknown_type};
    ox_field field;
    OX_EACH_FIELD(r->g, message, field) {
        if (field.part == OX_VALUE_INFO_NAME)
            info.name = ox_reader_string(r, field.bytes);
        else if (field.part == OX_VALUE_INFO_TYPE)
            info.type = ox_read_type(r, field.bytes);
    }
    return info;
}

// A function's inputs and outputs are bare names.
static value_info read_port(ox_reader *r, ox_part part, ox_bytes bytes) {
    value_info info = part == OX_PART_GRAPH ? read_value_info(r, bytes)
                                            : (value_info){ox_reader_string(r, bytes), r->g->unknown_type};
    if (!info.name && part == OX_PART_GRAPH)
        ox_refuse_model(r, "an input or output of a graph has no name");
    if (r->g->body == OX_ROOT)
        info.type = ox_type_with_symbols(r->g, info.type);
    return info;
}

static void read_input(ox_reader *r, value_info info) {
    ox_graph *g = r->g;
    ox_id initializer = own_holder(r, info.name);
    if (ox_value_at(g, initializer)->kind == OX_VALUE_INPUT)
        ox_refuse_model(r, "the input '%s' is listed more than once", ox_reader_text(r, info.name));
    if (initializer && g->body != OX_ROOT && r->loaded->ir_version < 4)
        return;
    ox_id_vec *inputs = &ox_body_at(g, g->body)->inputs;
    ox_id value = ox_graph_add_value(
        g, (ox_value){.type = info.type, .origin = inputs->count, .body = g->body, .kind = OX_VALUE_INPUT});
    if (ox_vec_push(&g->error, inputs, value) && g->body == OX_ROOT)
        (void)ox_vec_push(&g->error, &g->defaults, initializer);
    bind(r, info.name, value);
}

static void declare(ox_reader *r, value_info info) {
    ox_value *value = ox_value_at(r->g, own_holder(r, info.name));
    if (value->kind == OX_VALUE_NODE && info.type != r->g->unknown_type)
        value->type = info.type;
}

static void read_output(ox_reader *r, value_info info) {
    ox_graph *g = r->g;
    declare(r, info);
    ox_id value = own_holder(r, info.name);
    // A subgraph that hands on an outer value depends on it, which only a node can show.
    if (!value && ox_body_at(g, g->body)->parent)
        value = ox_read_implied_node(r, OX_OP_Identity, NULL, info.name);
    if (!value)
        ox_refuse_model(r, "nothing defines the output '%s'", ox_reader_text(r, info.name));
    (void)ox_vec_push(&g->error, &ox_body_at(g, g->body)->outputs, value);
}

static void read_initializer(ox_reader *r, const ox_field *field) {
    ox_id name = 0;
    ox_id value;
    if (field->part == OX_GRAPH_INITIALIZER) {
        value = ox_read_tensor(r, field->bytes, &name);
    } else {
        ox_attr sparse = ox_read_sparse(r, field->bytes, &name);
        value = ox_read_implied_node(r, OX_OP_Constant, ox_attrs_intern(r->g, &sparse, 1), 0);
    }
    if (OX_TARGET(last_initializer_counts) && own_holder(r, name))
        ox_value_at(r->g, own_holder(r, name))->name = 0;
    bind(r, name, value);
}

// Gives the operands that named a value before its node was read their value. True if there were any.
static bool settle_waiting(ox_reader *r, uint32_t first) {
    uint32_t count = r->waiting.count;
    r->waiting.count = first;
    for (uint32_t i = first; i < count; i++) {
        ox_name_use use = r->waiting.items[i];
        if (!(r->g->operands.items[use.id] = own_holder(r, use.name)))
            r->waiting.items[r->waiting.count++] = use;
    }
    if (r->waiting.count > first && !ox_body_at(r->g, r->g->body)->parent)
        ox_refuse_model(r, "a node reads '%s', which nothing defines",
                        ox_reader_text(r, r->waiting.items[first].name));
    return r->waiting.count < count;
}

static const struct {
    uint32_t input, node, value_info, output;
} numbers[] = {{OX_FUNCTION_INPUT, OX_FUNCTION_NODE, OX_FUNCTION_VALUE_INFO, OX_FUNCTION_OUTPUT},
               {OX_GRAPH_INPUT, OX_GRAPH_NODE, OX_GRAPH_VALUE_INFO, OX_GRAPH_OUTPUT}};

// The fields are needed in another order than the file's, so this finds the stretch that holds each sort.
// Returns how many fields there are.
static size_t find_stretches(ox_reader *r, ox_bytes message, ox_bytes stretches[OX_FIELD_NUMBERS]) {
    size_t count = 0;
    ox_field field;
    OX_EACH_FIELD(r->g, message, field) {
        ox_bytes *stretch = &stretches[field.part < OX_FIELD_NUMBERS ? field.part : 0];
        stretch->data = stretch->data ? stretch->data : field.start;
        stretch->size = (size_t)(scanner.rest.data - stretch->data);
        count++;
    }
    return count;
}

#define EACH_NUMBERED(number) OX_EACH_FIELD(g, stretches[number], field) if (field.part == (number))

static void read_fields(ox_reader *r, ox_part part, ox_bytes message) {
    ox_graph *g = r->g;
    bool is_graph = part == OX_PART_GRAPH;
    ox_bytes stretches[OX_FIELD_NUMBERS] = {0};
    ox_field field;
    enum { MOST_FORESEEN = 1 << 16 };
    size_t count = find_stretches(r, message, stretches);
    ox_table_reserve(&g->strings,
                     2 * (count < MOST_FORESEEN ? count : MOST_FORESEEN)); // a node's name, and its result's
    if (g->body == OX_ROOT)
        EACH_NUMBERED(OX_GRAPH_NAME) g->name = ox_reader_string(r, field.bytes);
    if (is_graph) {
        EACH_NUMBERED(OX_GRAPH_INITIALIZER) read_initializer(r, &field);
        EACH_NUMBERED(OX_GRAPH_SPARSE_INITIALIZER) read_initializer(r, &field);
    }
    EACH_NUMBERED(numbers[is_graph].input) read_input(r, read_port(r, part, field.bytes));
    EACH_NUMBERED(numbers[is_graph].node) ox_read_node(r, field.bytes);
    EACH_NUMBERED(numbers[is_graph].value_info) declare(r, read_value_info(r, field.bytes));
    EACH_NUMBERED(numbers[is_graph].output) read_output(r, read_port(r, part, field.bytes));
}

void ox_read_body(ox_reader *r, ox_id body, ox_part part, ox_bytes message) {
    ox_graph *g = r->g;
    if (g->error.status)
        return;
    ox_id first_inner = g->bodies.count;
    uint32_t first_hidden = r->hidden.count;
    uint32_t first_waiting = r->waiting.count;
    g->body = body;
    ox_body_at(g, body)->first_node = g->nodes.count;
    read_fields(r, part, message);
    ox_body_at(g, body)->end_node = g->nodes.count;
    ox_message_place *place =
        !g->error.status && settle_waiting(r, first_waiting) ? ox_reader_place(r, message) : NULL;
    if (place && !g->error.status) {
        place->sorted_body = body;
        ox_read_sort(r, body, first_inner);
    }
    while (r->hidden.count > first_hidden) {
        ox_name_use use = r->hidden.items[--r->hidden.count];
        *ox_graph_holder(g, use.name) = use.id;
    }
}

ox_id ox_read_subgraph(ox_reader *r, ox_bytes message) {
    ox_graph *g = r->g;
    ox_id parent = g->body;
    ox_id body = g->bodies.count;
    uint16_t depth = ox_body_at(g, parent)->depth + 1;
    if (depth > OX_MAX_NESTING)
        return ox_fail_nesting(g);
    if (ox_vec_push(&g->error, &g->bodies, (ox_body){.parent = parent, .depth = depth}))
        ox_read_body(r, body, OX_PART_GRAPH, message);
    g->body = parent;
    return body;
}
