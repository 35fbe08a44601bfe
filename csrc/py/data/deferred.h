// Weights whose data is asked of a Python object, the provider, each time it is needed. `provider.pieces()`
// yields arrays that hold the elements in order, and `provider.array()` returns them all. The garbage
// collector cannot see a source's reference, so a provider must not refer to a graph.
#ifndef OX_PY_DEFERRED_H
#define OX_PY_DEFERRED_H

#include "py/module.h"

// The data of a weight of this type. The caller releases its source, which is NULL on failure.
ox_data oxpy_deferred_data(ox_graph *g, const ox_type *type, PyObject *provider);

// The same of a large array, which is not copied. `name` is the weight's, or NULL.
ox_data oxpy_borrowed_data(ox_graph *g, const ox_type *type, PyArrayObject *array, PyObject *name);

// Whether the provider is a module's weight, which is replaced by another such.
bool oxpy_source_is_parameter(ox_source *source);

// Borrowed; NULL for any other source, or for none.
PyObject *oxpy_source_provider(ox_source *source);

// A new view of the provider's array.
PyArrayObject *oxpy_deferred_array(ox_source *source);

extern PyMethodDef oxpy_deferred_functions[];

#endif
