// What the Python code that computes and shows values needs of a graph. It names values and nodes by id.
#ifndef OX_PY_DEBUG_H
#define OX_PY_DEBUG_H

#include "py/module.h"

extern PyMethodDef oxpy_debug_functions[], oxpy_node_functions[];

// A stand-in's name starts with this, so that the writer does not think the name itself taken.
enum { OXPY_STAND_IN_MARK = '\0' };

static inline bool oxpy_is_stand_in(const ox_graph *g, const ox_value *value) {
    return value->kind == OX_VALUE_NONE && value->name &&
           ox_graph_string(g, value->name).data[0] == OXPY_STAND_IN_MARK;
}

// A dict of numbers, strings, arrays, types and lists. A body is `make_body(id)`, or None if that is NULL.
PyObject *oxpy_attributes(oxpy_graph *graph, const ox_attr *attrs, PyObject *make_body);

// The kinds of item in an outline. An argument is an input of a body.
enum { OXPY_ITEM_NODE, OXPY_ITEM_INPUT, OXPY_ITEM_OUTPUT, OXPY_ITEM_ARGUMENT };
PyObject *oxpy_outline(PyObject *module, PyObject *object);

// (code object, offset of the instruction), or None.
PyObject *oxpy_site(const oxpy_graph *graph, ox_id site);
void oxpy_sites_free(oxpy_graph *graph);

#endif
