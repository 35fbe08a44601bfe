// What wrapped torch code would otherwise run in Python for each call, each attribute and each pass.
#ifndef OX_PY_REPLAY_H
#define OX_PY_REPLAY_H

#include "py/module.h"

extern PyMethodDef oxpy_match_functions[], oxpy_observe_functions[];

// What a dict has under the object's id, borrowed. NULL if nothing, and then perhaps with an exception.
static inline PyObject *oxpy_by_id(PyObject *dict, PyObject *object) {
    PyObject *id = PyLong_FromVoidPtr(object);
    PyObject *found = id ? PyDict_GetItemWithError(dict, id) : NULL;
    Py_XDECREF(id);
    return found;
}

#endif
