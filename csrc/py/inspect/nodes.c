// A graph as the tables that _inspect/nodes.py reads: the nodes and names of the model as it is written.
#include "io/encoding.h"
#include "io/notes.h"
#include "ir/loaded.h"
#include "py/inspect/debug.h"
#include "trace/live.h"
#include "trace/tie.h"

// Making a Python object may run finalizers or other threads, which must not meet the ties. So the tables
// are first copied into plain memory.
typedef struct {
    uint32_t start, size; // in `text`
} span;

typedef struct {
    ox_node node; // its inputs are in `ids`
    span name;
    bool is_tie, is_written;
} listed_node;

typedef struct {
    uint32_t first_id, node_count, input_count, output_count; // one after the other in `ids`
    bool is_in_function;
} listed_body;

typedef struct {
    ox_graph *g;
    listed_node *nodes;
    listed_body *bodies;
    span *value_names;
    uint32_t node_count, body_count, value_count;
    ox_id_vec ids;
    ox_text text;
} listing;

static void add_ids(listing *l, const ox_id *ids, uint32_t count) {
    for (uint32_t i = 0; i < count; i++)
        (void)ox_vec_push(&l->g->error, &l->ids, ids[i]);
}

static span end_span(const listing *l, size_t start) {
    return (span){(uint32_t)start, (uint32_t)(l->text.size - start)};
}

// Without marks, a literal keeps the number that `Tensor.name` gives it.
static void name_values(listing *l, const uint8_t *value_marks) {
    uint32_t literal_count = 0;
    for (ox_id id = 1; id < l->value_count; id++) {
        const ox_value *value = ox_value_at(l->g, id);
        size_t start = l->text.size;
        if (value_marks && value_marks[id] & OX_LIVE && value->kind == OX_VALUE_DATA && !value->name)
            ox_text_format(&l->text, OX_LITERAL_STEM "%c%u", OX_LITERAL_MARK, literal_count++);
        else if (value->name || !l->g->loaded)
            ox_value_name(l->g, id, &l->text);
        l->value_names[id] = end_span(l, start);
    }
}

// The reader gives a subgraph that returns an outer value an Identity, which the file does not have.
static ox_id as_written(const ox_graph *g, ox_id id) {
    const ox_value *value = ox_value_at(g, id);
    if (!g->loaded || value->kind != OX_VALUE_NODE || g->loaded->nodes.items[value->origin].size)
        return id;
    const ox_node *node = ox_node_at(g, value->origin);
    return node->input_count ? ox_node_inputs(g, node)[0] : id;
}

static ox_id tied_or_itself(const ox_tied_values *pairs, ox_id value) {
    for (uint32_t i = 0; i < pairs->count; i++)
        if (pairs->items[i].value == value)
            return pairs->items[i].tied;
    return value;
}

static void list_node(listing *l, ox_id id, const ox_ties *ties, const uint8_t *node_marks) {
    const ox_graph *g = l->g;
    const ox_node *node = ox_node_at(g, id);
    size_t start = l->text.size;
    ox_node_name(l->g, id, &l->text);
    l->nodes[id] = (listed_node){*node, end_span(l, start), !g->loaded && ox_is_tie(g, node),
                                 g->loaded ? g->loaded->nodes.items[id].size > 0
                                           : !node_marks || node_marks[id] & OX_LIVE};
    l->nodes[id].node.first_input = l->ids.count;
    int stage = ties->stages && l->nodes[id].is_written ? ties->stages[id] : OX_EARLY;
    for (uint32_t i = 0; i < node->input_count; i++) {
        ox_id input = ox_node_inputs(g, node)[i];
        input = stage == OX_LAST ? tied_or_itself(&ties->handed_last, input) : input;
        input = stage == OX_EARLY ? input : tied_or_itself(&ties->handed_on, input);
        add_ids(l, &input, 1);
    }
}

static void list_body(listing *l, ox_id id, const ox_ties *ties, const uint8_t *value_marks) {
    const ox_graph *g = l->g;
    const ox_body *body = ox_body_at(g, id);
    listed_body *listed = &l->bodies[id];
    *listed = (listed_body){.first_id = l->ids.count};
    listed->is_in_function =
        id != OX_ROOT && (!body->parent || body->function == id || l->bodies[body->parent].is_in_function);
    if (value_marks && id != OX_ROOT && !(body->outputs.count && value_marks[body->outputs.items[0]]))
        return; // its node is not written
    static const uint8_t order[] = {OX_EARLY, OX_MIDDLE, OX_LAST};
    const uint8_t *stages = id == OX_ROOT ? ties->stages : NULL;
    for (uint32_t turn = 0; turn < (stages ? OX_COUNT(order) : 1); turn++)
        for (ox_id node = body->first_node; node < ox_body_end(g, id); node++)
            if (ox_node_at(g, node)->body == id && l->nodes[node].is_written &&
                (!stages || stages[node] == order[turn]))
                add_ids(l, &node, 1);
    listed->node_count = l->ids.count - listed->first_id;
    listed->input_count = body->inputs.count;
    listed->output_count = body->outputs.count;
    add_ids(l, body->inputs.items, body->inputs.count);
    for (uint32_t i = 0; i < body->outputs.count; i++)
        add_ids(l, &(ox_id){as_written(g, body->outputs.items[i])}, 1);
}

// A trace that is still open, or has no outputs, shows all that it has recorded.
static void fill(listing *l) {
    ox_graph *g = l->g;
    bool is_pruned = !g->loaded && !g->is_recording && ox_body_at(g, OX_ROOT)->outputs.count;
    ox_ties ties = {.first_node = g->nodes.count};
    if (is_pruned)
        ox_tie_root(g, &ties);
    l->node_count = g->nodes.count;
    l->body_count = g->bodies.count;
    l->value_count = g->values.count;
    l->nodes = ox_zeroed(&g->error, l->node_count, sizeof *l->nodes);
    l->bodies = ox_zeroed(&g->error, l->body_count, sizeof *l->bodies);
    l->value_names = ox_zeroed(&g->error, l->value_count, sizeof *l->value_names);
    uint8_t *value_marks = is_pruned ? ox_zeroed(&g->error, (size_t)l->value_count + l->node_count, 1) : NULL;
    uint8_t *node_marks = value_marks ? value_marks + l->value_count : NULL;
    if (!g->error.status) {
        for (uint32_t i = 0; value_marks && i < g->defaults.count; i++)
            value_marks[g->defaults.items[i]] = OX_LIVE;
        if (value_marks)
            ox_mark_live(g, OX_ROOT, (ox_marks){value_marks, node_marks, 0, 0});
        name_values(l, value_marks);
        for (ox_id id = 1; id < l->node_count; id++)
            list_node(l, id, &ties, node_marks);
        for (ox_id id = OX_ROOT; id < l->body_count; id++)
            list_body(l, id, &ties, value_marks);
    }
    ox_free(value_marks);
    ox_untie_root(g, &ties);
}

static PyObject *text_of(const listing *l, span name) {
    return oxpy_str((ox_bytes){name.size && l->text.data ? l->text.data + name.start : "", name.size});
}

static PyObject *id_tuple(const listing *l, uint32_t first, uint32_t count) {
    PyObject *tuple = PyTuple_New(count);
    for (uint32_t i = 0; tuple && i < count; i++) {
        PyObject *id = l->ids.items ? PyLong_FromUnsignedLong(l->ids.items[first + i]) : PyErr_NoMemory();
        if (id)
            PyTuple_SET_ITEM(tuple, i, id);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}

// An output that is left out has no name.
static PyObject *output_tuple(listing *l, const ox_node *node) {
    uint32_t first = l->ids.count;
    for (ox_id id = node->first_output; id < node->first_output + node->output_count; id++)
        add_ids(l, &(ox_id){l->value_names[id].size ? id : 0}, 1);
    PyObject *tuple = l->g->error.status ? PyErr_NoMemory() : id_tuple(l, first, node->output_count);
    l->ids.count = first;
    return tuple;
}

static PyObject *node_row(listing *l, uint32_t id) {
    const listed_node *listed = &l->nodes[id];
    const ox_node *node = &listed->node;
    if (!id || (l->g->loaded && !listed->is_written))
        Py_RETURN_NONE;
    const ox_schema *schema = node->schema;
    return Py_BuildValue("NNNNNNIIO", oxpy_str((ox_bytes){schema->name, strlen(schema->name)}),
                         oxpy_str((ox_bytes){schema->domain, strlen(schema->domain)}),
                         text_of(l, listed->name), oxpy_str(ox_graph_string(l->g, node->scope)),
                         id_tuple(l, node->first_input, node->input_count), output_tuple(l, node),
                         node->attrs ? ox_key_id(node->attrs) : 0, schema->function,
                         listed->is_tie ? Py_True : Py_False);
}

static PyObject *body_row(listing *l, uint32_t id) {
    const listed_body *body = &l->bodies[id];
    uint32_t first_input = body->first_id + body->node_count;
    return Py_BuildValue("NNNO", id_tuple(l, body->first_id, body->node_count),
                         id_tuple(l, first_input, body->input_count),
                         id_tuple(l, first_input + body->input_count, body->output_count),
                         body->is_in_function ? Py_True : Py_False);
}

static PyObject *name_row(listing *l, uint32_t id) {
    return text_of(l, l->value_names[id]);
}

static PyObject *table(listing *l, PyObject *(*row)(listing *, uint32_t), uint32_t count) {
    PyObject *list = PyErr_Occurred() ? NULL : PyList_New(0);
    for (uint32_t id = 0; list && id < count; id++)
        oxpy_append(&list, row(l, id));
    return list;
}

// list_nodes(graph): (a NodeRow or None by node, a BodyRow by body, a name by value)
static PyObject *list_nodes(PyObject *Py_UNUSED(module), PyObject *args) {
    oxpy_graph *graph;
    if (!PyArg_ParseTuple(args, "O!", oxpy.graph_type, &graph))
        return NULL;
    oxpy_call call = oxpy_begin_on(graph);
    listing l = {.g = call.g, .text.error = &call.g->error};
    fill(&l);
    PyObject *result = call.g->error.status ? NULL
                                            : Py_BuildValue("NNN", table(&l, node_row, l.node_count),
                                                            table(&l, body_row, l.body_count),
                                                            table(&l, name_row, l.value_count));
    void *blocks[] = {l.nodes, l.bodies, l.value_names, l.ids.items, l.text.data};
    for (uint32_t i = 0; i < OX_COUNT(blocks); i++)
        ox_free(blocks[i]);
    return oxpy_end(&call, result);
}

// node_attributes(graph, the number of a set, a function from the number of a body): a dict
static PyObject *node_attributes(PyObject *Py_UNUSED(module), PyObject *args) {
    oxpy_graph *graph;
    ox_id set;
    PyObject *make_body;
    if (!PyArg_ParseTuple(args, "O!IO", oxpy.graph_type, &graph, &set, &make_body))
        return NULL;
    if (set > graph->g.attr_sets.keys.count)
        return PyErr_Format(PyExc_IndexError, "the graph has no such attributes");
    oxpy_call call = oxpy_begin_on(graph);
    const ox_attr *attrs = set ? ox_table_key(&call.g->attr_sets, set) : NULL;
    return oxpy_end(&call, oxpy_attributes(graph, attrs, make_body));
}

// stand_in(graph, value, name, type): a Tensor that shows a value of a finished graph under another name or
// type than it has there. It is a value that no node makes or reads.
static PyObject *stand_in(PyObject *Py_UNUSED(module), PyObject *args) {
    oxpy_graph *graph;
    ox_id origin;
    ox_bytes name;
    PyObject *text;
    PyObject *type;
    if (!PyArg_ParseTuple(args, "O!IOO", oxpy.graph_type, &graph, &origin, &text, &type) ||
        !oxpy_text(text, "a name", &name))
        return NULL;
    if (origin >= graph->g.values.count || graph->g.is_recording)
        return PyErr_Format(PyExc_ValueError, "expected a value of a finished graph");
    oxpy_call call = oxpy_begin_on(graph);
    ox_value value = {.origin = origin};
    value.type = type == Py_None ? ox_type_of(call.g, origin) : oxpy_type(graph, type, Py_None);
    ox_text marked = {.error = &call.g->error};
    ox_text_append(&marked, &(char){OXPY_STAND_IN_MARK}, 1);
    ox_text_append(&marked, name.data, name.size);
    value.name = call.g->error.status ? 0 : ox_graph_intern(call.g, marked.data, marked.size);
    ox_free(marked.data);
    return oxpy_end(&call,
                    value.type && value.name ? oxpy_wrap(graph, ox_graph_add_value(call.g, value)) : NULL);
}

// extent(graph): (whether it is recording, its counts of nodes, of values if it is, and of inputs and
// outputs)
static PyObject *extent(PyObject *Py_UNUSED(module), PyObject *args) {
    const oxpy_graph *graph;
    if (!PyArg_ParseTuple(args, "O!", oxpy.graph_type, &graph))
        return NULL;
    const ox_graph *g = &graph->g;
    const ox_body *root = ox_body_at(g, OX_ROOT);
    return Py_BuildValue("OIIII", g->is_recording ? Py_True : Py_False, g->nodes.count,
                         g->is_recording ? g->values.count : 0, root->inputs.count, root->outputs.count);
}

PyMethodDef oxpy_node_functions[] = {
    {"list_nodes", list_nodes, METH_VARARGS, NULL},
    {"node_attributes", node_attributes, METH_VARARGS, NULL},
    {"stand_in", stand_in, METH_VARARGS, NULL},
    {"extent", extent, METH_VARARGS, NULL},
    {0},
};
