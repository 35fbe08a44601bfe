#include "py/graph/compose.h"

#include "inline/inline.h"
#include "ir/loaded.h"
#include "py/data/deferred.h"
#include "trace/edit.h"

static oxpy_graph *graph_argument(PyObject *const *args, Py_ssize_t count, Py_ssize_t expected) {
    if (!oxpy_expect_arguments(count, expected))
        return NULL;
    if (PyObject_TypeCheck(args[0], oxpy.graph_type) && (expected < 2 || PyTuple_Check(args[1])))
        return (oxpy_graph *)args[0];
    PyErr_SetString(PyExc_TypeError, "expected a Graph and a tuple");
    return NULL;
}

static PyObject *name_of(const ox_graph *g, ox_id value) {
    return oxpy_str(ox_graph_string(g, ox_value_at(g, value)->name));
}

// parameters(graph): (name, Tensor, whether it may be left out) of each input, listed weights included.
static PyObject *parameters(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    oxpy_graph *graph = graph_argument(args, count, 1);
    PyObject *list = graph ? PyList_New(0) : NULL;
    for (uint32_t i = 0; list && i < ox_body_at(&graph->g, OX_ROOT)->inputs.count; i++) {
        const ox_graph *g = &graph->g;
        ox_id input = ox_body_at(g, OX_ROOT)->inputs.items[i];
        bool is_optional = ox_input_default(g, i) || ox_type_of(g, input)->kind == OX_TYPE_OPTIONAL;
        oxpy_append(&list, Py_BuildValue("NNO", name_of(g, input), oxpy_wrap(graph, input),
                                         is_optional ? Py_True : Py_False));
    }
    return list;
}

// output_names(graph): a loaded model may list one twice.
static PyObject *output_names(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    const oxpy_graph *graph = graph_argument(args, count, 1);
    PyObject *list = graph ? PyList_New(0) : NULL;
    for (uint32_t i = 0; list && i < ox_body_at(&graph->g, OX_ROOT)->outputs.count; i++)
        oxpy_append(&list, name_of(&graph->g, ox_body_at(&graph->g, OX_ROOT)->outputs.items[i]));
    return list;
}

static PyObject *is_loaded(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    const oxpy_graph *graph = graph_argument(args, count, 1);
    return graph ? PyBool_FromLong(graph->g.loaded != NULL) : NULL;
}

static PyObject *input_count(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    const oxpy_graph *graph = graph_argument(args, count, 1);
    return graph ? PyLong_FromUnsignedLong(ox_body_at(&graph->g, OX_ROOT)->inputs.count) : NULL;
}

static bool read_wanted(ox_graph *g, const ox_graph *callee, PyObject *tuple, ox_inline_options *options) {
    Py_ssize_t count = PyTuple_Size(tuple);
    ox_id *wanted = count < 0 ? NULL : ox_arena_array(&g->scratch, ox_id, count);
    for (Py_ssize_t i = 0; wanted && i < count; i++) {
        size_t id = PyLong_AsSize_t(PyTuple_GET_ITEM(tuple, i));
        if (id >= callee->values.count)
            return ox_fail(&g->error, OX_E_VALUE, "no value has that id");
        wanted[i] = (ox_id)id;
    }
    options->wanted = wanted;
    options->wanted_count = (uint32_t)count;
    return wanted != NULL;
}

static PyObject *wrap_wanted(oxpy_graph *graph, ox_results results) {
    PyObject *list = PyList_New(0);
    for (uint32_t i = 0; list && i < results.count; i++)
        oxpy_append(&list, results.ids[i] ? oxpy_wrap(graph, results.ids[i]) : Py_NewRef(Py_None));
    return list;
}

// inline(callee, an argument or None for each of its parameters): a tuple of its outputs.
// With a tuple of its value ids as a third argument: a list of what stands for those, or None.
static PyObject *inline_graph(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    oxpy_graph *callee = graph_argument(args, count, count == 3 ? 3 : 2);
    oxpy_call call;
    if (!callee)
        return NULL;
    if (callee->stage != OXPY_FINISHED)
        return PyErr_Format(oxpy.errors[OX_E_TRACE],
                            "a graph can be called only after its `with` block has ended");
    const ox_id_vec *inputs = &ox_body_at(&callee->g, OX_ROOT)->inputs;
    if (!oxpy_expect_arguments(PyTuple_GET_SIZE(args[1]), inputs->count) ||
        !oxpy_begin(&call, "Calling a graph"))
        return NULL;
    ox_operand *arguments = ox_arena_array(&call.g->scratch, ox_operand, inputs->count);
    for (uint32_t i = 0; arguments && i < inputs->count; i++) {
        if (oxpy_operand(call.graph, PyTuple_GET_ITEM(args[1], i), &arguments[i]))
            continue;
        ox_text what = {.error = &call.g->error};
        ox_id name = ox_value_at(&callee->g, inputs->items[i])->name;
        ox_text_format(&what, "the input '%s' of %s", ox_graph_string(&callee->g, name).data,
                       ox_graph_string(&callee->g, callee->g.name).data);
        oxpy_blame_call(call.g, ox_text_finish(&what, &call.g->scratch), NULL, 0);
        return oxpy_end(&call, NULL);
    }
    ox_inline_options options = {.type_custom_op = oxpy_apply_custom_rule, .context = call.graph};
    if (!arguments || (count == 3 && !read_wanted(call.g, &callee->g, args[2], &options)))
        return oxpy_end(&call, NULL);
    ox_results results = ox_inline(call.g, &callee->g, arguments, options);
    if (call.g->error.status) {
        oxpy_end(&call, NULL);
        return oxpy_moves_to_newest_opset() ? inline_graph(module, args, count) : NULL;
    }
    return oxpy_end(&call, options.wanted ? wrap_wanted(call.graph, results)
                                          : oxpy_wrap_all(call.graph, results.ids, results.count));
}

// rename(graph, (old, new, old, new, ...))
static PyObject *rename_ports(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    oxpy_graph *graph = graph_argument(args, count, 2);
    if (!graph)
        return NULL;
    oxpy_call call = oxpy_begin_on(graph);
    Py_ssize_t pairs = PyTuple_GET_SIZE(args[1]) / 2;
    ox_renaming *renamings = ox_arena_array(&call.g->scratch, ox_renaming, pairs);
    bool ok = renamings != NULL;
    for (Py_ssize_t i = 0; ok && i < pairs; i++)
        ok = oxpy_text(PyTuple_GET_ITEM(args[1], 2 * i), "a name", &renamings[i].from) &&
             oxpy_text(PyTuple_GET_ITEM(args[1], 2 * i + 1), "a name", &renamings[i].to);
    return oxpy_end(&call, ok && ox_rename(call.g, renamings, (size_t)pairs) ? Py_NewRef(Py_None) : NULL);
}

static bool is_weight(const ox_graph *g, size_t id) {
    const ox_value *value = ox_value_at(g, id < g->values.count ? (ox_id)id : 0);
    return value->kind == OX_VALUE_DATA && value->name && value->type->dtype &&
           !ox_data_of(g, (ox_id)id)->is_literal;
}

// weights(graph): (name, value id) of each, those of the main graph first. Those of subgraphs may share
// names.
static PyObject *weights(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    const oxpy_graph *graph = graph_argument(args, count, 1);
    PyObject *list = graph ? PyList_New(0) : NULL;
    for (int in_root = 2; in_root--;)
        for (ox_id id = 1; list && id < graph->g.values.count; id++)
            if (is_weight(&graph->g, id) && (ox_value_at(&graph->g, id)->body == OX_ROOT) == in_root)
                oxpy_append(&list, Py_BuildValue("NI", name_of(&graph->g, id), id));
    return list;
}

static bool read_replacement(oxpy_graph *graph, PyObject *number, PyObject *object,
                             ox_replacement *replacement) {
    ox_graph *g = &graph->g;
    size_t id = PyLong_AsSize_t(number);
    if (!is_weight(g, id))
        return ox_fail(&g->error, OX_E_VALUE, "no weight has that id");
    replacement->weight = (ox_id)id;
    if (oxpy_source_is_parameter(ox_data_of(g, replacement->weight)->source)) {
        replacement->data = oxpy_deferred_data(g, ox_type_of(g, replacement->weight), object);
        return replacement->data.source != NULL;
    }
    PyObject *name = name_of(g, replacement->weight);
    PyArrayObject *array = name ? oxpy_as_array(object) : NULL;
    const ox_type *type = NULL;
    bool ok = array && oxpy_array_data(graph, array, name, &type, &replacement->data);
    Py_XDECREF(name);
    Py_XDECREF(array);
    const ox_value *weight = ox_value_at(g, replacement->weight);
    if (ok && type != weight->type)
        return ox_fail(&g->error, type->dtype == weight->type->dtype ? OX_E_SHAPE : OX_E_DTYPE,
                       "the weight '%s' must be %s, not %s", ox_graph_string(g, weight->name).data,
                       ox_type_text(g, weight->type), ox_type_text(g, type));
    return ok;
}

// replace_weights(graph, (value id, array, value id, array, ...)); a deferred weight takes a provider.
static PyObject *replace_weights(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    oxpy_graph *graph = graph_argument(args, count, 2);
    if (!graph)
        return NULL;
    oxpy_call call = oxpy_begin_on(graph);
    Py_ssize_t pairs = PyTuple_GET_SIZE(args[1]) / 2;
    ox_replacement *replacements = ox_zeroed(&call.g->error, (size_t)pairs, sizeof *replacements);
    bool ok = replacements != NULL;
    for (Py_ssize_t i = 0; ok && i < pairs; i++)
        ok = read_replacement(graph, PyTuple_GET_ITEM(args[1], 2 * i), PyTuple_GET_ITEM(args[1], 2 * i + 1),
                              &replacements[i]);
    ok = ok && ox_replace_weights(call.g, replacements, (size_t)pairs);
    for (Py_ssize_t i = 0; replacements && i < pairs; i++)
        ox_source_release(replacements[i].data.source);
    ox_free(replacements);
    return oxpy_end(&call, ok ? Py_NewRef(Py_None) : NULL);
}

PyMethodDef oxpy_compose_functions[] = {
    OXPY_FAST("parameters", parameters),
    OXPY_FAST("output_names", output_names),
    OXPY_FAST("input_count", input_count),
    OXPY_FAST("is_loaded", is_loaded),
    OXPY_FAST("inline", inline_graph),
    OXPY_FAST("rename", rename_ports),
    OXPY_FAST("weights", weights),
    OXPY_FAST("replace_weights", replace_weights),
    {0},
};
