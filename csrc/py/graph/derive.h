// Deriving the active trace from a finished graph.
#ifndef OX_PY_DERIVE_H
#define OX_PY_DERIVE_H

#include "py/module.h"
#include "rewrite/derive.h"
#include "rewrite/keep.h"

// Begins a call on the active trace, which must be empty, and sets `d->g` and `d->source`. If it raises, the
// call needs no end.
bool oxpy_derive_begin(oxpy_call *call, PyObject *source, ox_derivation *d);

// The same, then ox_derive and the end of the call. Returns None, or NULL with an exception.
PyObject *oxpy_derive(PyObject *source, ox_derivation *d);

// From a tuple of names, which must outlive it.
bool oxpy_read_keep(ox_graph *g, PyObject *names, ox_keep *keep);

extern PyMethodDef oxpy_derive_functions[];

#endif
