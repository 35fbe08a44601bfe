// The Python line behind each node. Every code object owns a range of site numbers, one for each instruction,
// so noting a site is an addition. Lines are worked out only when an error needs one.
#include "py/inspect/debug.h"

typedef struct {
    ox_id first, count; // both 0 for library code, whose caller is named instead
} site_range;

// Frames of these packages stand between the user's line and the recorder.
static bool is_library(PyFrameObject *frame) {
    static const char *const packages[] = {"oxtrace", "torch", "onnxscript", "onnx_ir"};
    PyObject *globals = PyFrame_GetGlobals(frame);
    PyObject *module = PyMapping_GetItemString(globals, "__name__");
    const char *name = module && PyUnicode_Check(module) ? PyUnicode_AsUTF8(module) : "";
    bool is_found = false;
    for (uint32_t i = 0; name && i < OX_COUNT(packages); i++) {
        size_t size = strlen(packages[i]);
        is_found |= strncmp(name, packages[i], size) == 0 && (name[size] == '.' || !name[size]);
    }
    Py_DECREF(globals);
    Py_XDECREF(module);
    PyErr_Clear(); // without a usable name, it is no library
    return is_found;
}

OX_COLD static const void *add_code(oxpy_graph *graph, PyFrameObject *frame, PyCodeObject *code) {
    oxpy_sites *sites = &graph->sites;
    PyObject *instructions = is_library(frame) ? Py_NewRef(Py_None) : PyCode_GetCode(code);
    const void *key = instructions ? ox_table_intern(&sites->codes, (void *)&code, sizeof(void *)) : NULL;
    size_t count = key && instructions != Py_None ? (size_t)PyBytes_GET_SIZE(instructions) / 2 : 0;
    Py_XDECREF(instructions);
    if (!key) {
        ox_fail_memory(&graph->g.error);
        return NULL;
    }
    Py_INCREF(code);
    if (count && count < UINT32_MAX - sites->count) {
        *ox_key_payload(key, site_range) = (site_range){sites->count + 1, (ox_id)count};
        sites->count += (ox_id)count;
    }
    return key;
}

// The first site of the frame's code, or 0.
static ox_id first_site(oxpy_graph *graph, PyFrameObject *frame) {
    oxpy_sites *sites = &graph->sites;
    PyCodeObject *code = PyFrame_GetCode(frame);
    Py_DECREF(code); // the frame holds it
    if (code == sites->last_code)
        return sites->last_first;
    if (!sites->codes.arena)
        ox_table_init(&sites->codes, &graph->g.arena, sizeof(site_range));
    const void *key = ox_table_find(&sites->codes, (void *)&code, sizeof(void *));
    if (!key && !(key = add_code(graph, frame, code)))
        return 0;
    ox_id first = ox_key_payload(key, site_range)->first;
    if (first) {
        sites->last_code = code;
        sites->last_first = first;
    }
    return first;
}

static ox_id current_site(oxpy_graph *graph) {
    for (PyFrameObject *frame = PyEval_GetFrame(); frame;) {
        ox_id first = first_site(graph, frame);
        if (first)
            return first + (ox_id)PyFrame_GetLasti(frame) / 2;
        frame = PyFrame_GetBack(frame);
        Py_XDECREF(frame); // it is running, so it lives on
    }
    return PyErr_Occurred() ? ox_fail(&graph->g.error, OX_E_HOST, "making a frame failed") : 0;
}

static inline void stamp_nodes(oxpy_graph *graph, ox_id first_node) {
    ox_id site = current_site(graph);
    const ox_node *end = ox_node_at(&graph->g, graph->g.nodes.count);
    for (ox_node *node = ox_node_at(&graph->g, first_node); node < end; node++)
        if (!node->site)
            node->site = site;
}

bool oxpy_compute_nodes(oxpy_graph *graph) {
    ox_graph *g = &graph->g;
    ox_id end = g->nodes.count;
    if (g->body != OX_ROOT || g->error.status || graph->computed_end >= end)
        return !g->error.status;
    stamp_nodes(graph, graph->computed_end);
    PyObject *done = PyObject_CallFunction(graph->on_nodes, "OII", graph, graph->computed_end, end);
    if (!done)
        return ox_fail(&g->error, OX_E_HOST, "computing failed");
    Py_DECREF(done);
    graph->computed_end = end;
    return true;
}

void oxpy_note_nodes(const oxpy_call *call) {
    if (!call->graph->open_lowerings)
        stamp_nodes(call->graph, call->first_node);
    if (OX_UNLIKELY(call->graph->on_nodes) && call->graph->open_calls == 1)
        oxpy_compute_nodes(call->graph);
}

PyObject *oxpy_site(const oxpy_graph *graph, ox_id site) {
    const ox_table *codes = &graph->sites.codes;
    for (ox_id id = 1; id <= codes->keys.count; id++) {
        PyObject *const *key = (PyObject *const *)ox_table_key(codes, id);
        const site_range *range = ox_key_payload(key, site_range);
        if (site - range->first < range->count)
            return Py_BuildValue("OI", *key, 2 * (site - range->first));
    }
    Py_RETURN_NONE;
}

void oxpy_sites_free(oxpy_graph *graph) {
    ox_table *codes = &graph->sites.codes;
    for (ox_id id = 1; id <= codes->keys.count; id++)
        Py_DECREF(*(PyObject *const *)ox_table_key(codes, id));
    ox_table_free(codes);
}
