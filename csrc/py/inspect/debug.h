// What the Python code that computes and shows values needs of a graph. It names values and nodes by id.
#ifndef OX_PY_DEBUG_H
#define OX_PY_DEBUG_H

#include "py/module.h"

extern PyMethodDef oxpy_debug_functions[];

// The kinds of item in an outline. An argument is an input of a body.
enum { OXPY_ITEM_NODE, OXPY_ITEM_INPUT, OXPY_ITEM_OUTPUT, OXPY_ITEM_ARGUMENT };
PyObject *oxpy_outline(PyObject *module, PyObject *object);

// (code object, offset of the instruction), or None.
PyObject *oxpy_site(const oxpy_graph *graph, ox_id site);
void oxpy_sites_free(oxpy_graph *graph);

#endif
