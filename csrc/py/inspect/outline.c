// A graph as the tables that _display/outline.py describes, for its summary and its picture.
#include "io/encoding.h"
#include "ir/loaded.h"
#include "py/inspect/debug.h"
#include "trace/live.h"
#include "trace/tie.h"

typedef struct {
    ox_graph *g;
    uint8_t *live_nodes; // NULL if all are shown
    ox_id *makers;       // by value: its item, counted from 1
    ox_table labels, scopes;
    ox_text items, reads, uses; // rows of int64
    ox_id item_count;
    ox_text text;
} outliner;

// Where a body is shown. The scope `path` stands for that of the body's node, `owner`.
typedef struct {
    ox_bytes path, owner;
} box;

#define ADD_ROW(table, ...) ox_text_append(table, (int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}))

// Moves the text into the table.
static ox_bytes take_text(outliner *o, ox_table *table) {
    const char *key = ox_table_intern(table, ox_text_string(&o->text), o->text.size);
    o->text.size = 0;
    return (ox_bytes){key, key ? ox_key_size(key) : 0};
}

static int64_t index_of(ox_bytes taken) {
    return taken.data ? ox_key_id(taken.data) - 1 : 0;
}

static int64_t name_label(outliner *o, ox_id value) {
    ox_value_name(o->g, value, &o->text);
    return index_of(take_text(o, &o->labels));
}

static ox_bytes scope_in(outliner *o, box place, ox_id scope) {
    ox_bytes own = ox_graph_string(o->g, scope);
    size_t shared = place.owner.size;
    if (own.size < shared || memcmp(own.data, place.owner.data, shared) != 0 ||
        (own.size > shared && own.data[shared] != '/'))
        shared = 0;
    ox_text_append(&o->text, place.path.data, place.path.size);
    ox_text_add(&o->text, own.size > shared ? "/" : "");
    ox_text_append(&o->text, own.data + shared, own.size - shared);
    return take_text(o, &o->scopes);
}

static void add_item(outliner *o, int kind, int64_t label, ox_bytes scope) {
    ADD_ROW(&o->items, kind, label, index_of(scope));
    o->item_count++;
}

// Numbers, shapes and axes are no weights.
static void add_use(outliner *o, ox_id id) {
    ox_graph *g = o->g;
    const ox_value *value = ox_value_at(g, id);
    ox_sym count = ox_type_size(g, value->type);
    bool is_literal = !value->name || ox_data_of(g, id)->is_literal;
    if (is_literal && (count <= 1 || value->type->dtype == OX_INT64))
        return;
    int64_t size = (int64_t)ox_data_of(g, id)->size;
    if (value->type->dtype == OX_STRING)
        size -= count * (int64_t)sizeof(uint32_t);
    ADD_ROW(&o->uses, o->item_count, id, is_literal ? -1 : name_label(o, id), count, size);
}

// The next item reads the value.
static void add_read(outliner *o, ox_id id) {
    const ox_value *value = ox_value_at(o->g, id);
    if (o->makers[id])
        ADD_ROW(&o->reads, o->item_count, o->makers[id] - 1, id);
    else if (value->kind == OX_VALUE_DATA)
        add_use(o, id);
    else if (value->kind == OX_VALUE_INPUT && value->body == OX_ROOT)
        add_read(o, ox_input_default(o->g, value->origin));
    else if (o->g->loaded && value->kind == OX_VALUE_NODE && ox_node_at(o->g, value->origin)->input_count)
        add_read(o, ox_node_inputs(o->g, ox_node_at(o->g, value->origin))[0]); // an Identity of the reader's
}

static const ox_id *bodies_of(const ox_attr *attr, uint32_t *count) {
    *count = attr->kind == OX_ATTR_GRAPHS ? attr->count : attr->kind == OX_ATTR_GRAPH;
    return attr->kind == OX_ATTR_GRAPHS ? attr->ids : &attr->id;
}

static void add_body(outliner *o, ox_id id, box place);

static void add_node(outliner *o, ox_id id, ox_bytes scope) {
    ox_graph *g = o->g;
    const ox_node *node = ox_node_at(g, id);
    const ox_attr *attrs = node->attrs;
    uint32_t count;
    for (uint32_t i = 0; i < ox_attrs_count(attrs); i++) {
        for (const ox_id *body = bodies_of(&attrs[i], &count); count--; body++) {
            ox_text_append(&o->text, scope.data, scope.size);
            ox_text_format(&o->text, "/%s_%u %s", node->schema->name, id, attrs[i].name);
            add_body(o, *body, (box){take_text(o, &o->scopes), ox_graph_string(g, node->scope)});
        }
    }
    for (uint32_t i = 0; i < node->input_count; i++)
        add_read(o, ox_node_inputs(g, node)[i]);
    for (uint32_t i = 0; i < ox_attrs_count(attrs); i++) {
        if (node->schema->op == OX_OP_Constant && attrs[i].kind == OX_ATTR_TENSOR)
            add_use(o, attrs[i].id);
        for (const ox_id *body = bodies_of(&attrs[i], &count); count--; body++)
            for (uint32_t j = 0; j < ox_body_at(g, *body)->outputs.count; j++)
                add_read(o, ox_body_at(g, *body)->outputs.items[j]);
    }
    ox_text_add(&o->text, node->schema->name);
    add_item(o, OXPY_ITEM_NODE, index_of(take_text(o, &o->labels)), scope);
    for (uint32_t i = 0; i < node->output_count; i++)
        o->makers[node->first_output + i] = o->item_count;
}

static bool is_shown(const outliner *o, ox_id node) {
    return o->g->loaded ? o->g->loaded->nodes.items[node].size > 0 : !o->live_nodes || o->live_nodes[node];
}

static void add_body(outliner *o, ox_id id, box place) {
    ox_graph *g = o->g;
    const ox_body *body = ox_body_at(g, id);
    ox_id last_scope = 0;
    ox_bytes path = scope_in(o, place, last_scope);
    for (uint32_t i = 0; i < body->inputs.count; i++) {
        if (id == OX_ROOT && ox_input_default(g, i))
            continue;
        add_item(o, id == OX_ROOT ? OXPY_ITEM_INPUT : OXPY_ITEM_ARGUMENT,
                 name_label(o, body->inputs.items[i]), path);
        o->makers[body->inputs.items[i]] = o->item_count;
    }
    for (ox_id n = body->first_node; n < ox_body_end(g, id) && !g->error.status; n++) {
        const ox_node *node = ox_node_at(g, n);
        if (node->body != id || !is_shown(o, n))
            continue;
        path = node->scope == last_scope ? path : scope_in(o, place, node->scope);
        last_scope = node->scope;
        add_node(o, n, path);
    }
}

static void fill(outliner *o) {
    const box root = {{"", 0}, {"", 0}};
    const ox_id_vec *outputs = &ox_body_at(o->g, OX_ROOT)->outputs;
    if (o->live_nodes)
        ox_mark_live(o->g, OX_ROOT, (ox_marks){o->live_nodes + o->g->nodes.count, o->live_nodes, 0, 0});
    add_body(o, OX_ROOT, root);
    for (uint32_t i = 0; i < outputs->count; i++) {
        add_read(o, outputs->items[i]);
        add_item(o, OXPY_ITEM_OUTPUT, name_label(o, outputs->items[i]), scope_in(o, root, 0));
    }
}

static PyObject *string_list(const ox_table *table) {
    PyObject *list = PyList_New(0);
    for (ox_id id = 1; list && id <= table->keys.count; id++) {
        const char *key = ox_table_key(table, id);
        oxpy_append(&list, oxpy_str((ox_bytes){key, ox_key_size(key)}));
    }
    return list;
}

static PyObject *tables(const outliner *o) {
    PyObject *result = PyList_New(0);
    const ox_text *rows[] = {&o->items, &o->reads, &o->uses};
    for (uint32_t i = 0; result && i < OX_COUNT(rows); i++)
        oxpy_append(&result, PyBytes_FromStringAndSize(rows[i]->data, (Py_ssize_t)rows[i]->size));
    for (int i = 0; result && i < 2; i++)
        oxpy_append(&result, string_list(i ? &o->scopes : &o->labels));
    return result;
}

// outline(graph): [items, reads, uses, labels, scopes]
PyObject *oxpy_outline(PyObject *Py_UNUSED(module), PyObject *object) {
    if (!PyObject_TypeCheck(object, oxpy.graph_type))
        return PyErr_Format(PyExc_TypeError, "expected a Graph");
    oxpy_call call = oxpy_begin_on((oxpy_graph *)object);
    ox_graph *g = call.g;
    const ox_text empty = {.error = &g->error};
    outliner o = {.g = g, .items = empty, .reads = empty, .uses = empty, .text = empty};
    ox_ties ties; // so that the nodes are those of the written model
    ox_tie_root(g, &ties);
    o.makers = ox_zeroed(&g->error, g->values.count, sizeof *o.makers);
    if (!g->loaded && ox_body_at(g, OX_ROOT)->outputs.count)
        o.live_nodes = ox_zeroed(&g->error, (size_t)g->nodes.count + g->values.count, 1);
    ox_table_init(&o.labels, &g->scratch, 0);
    ox_table_init(&o.scopes, &g->scratch, 0);
    if (!g->error.status)
        fill(&o);
    PyObject *result = g->error.status ? NULL : tables(&o);
    ox_untie_root(g, &ties);
    ox_table_free(&o.labels);
    ox_table_free(&o.scopes);
    void *blocks[] = {o.makers, o.live_nodes, o.items.data, o.reads.data, o.uses.data, o.text.data};
    for (uint32_t i = 0; i < OX_COUNT(blocks); i++)
        ox_free(blocks[i]);
    return oxpy_end(&call, result);
}
