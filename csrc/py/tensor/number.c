// A Tensor where Python wants a number, a length or items. That works only for what is known while tracing.
#include "py/tensor/object.h"

static PyObject *element(oxpy_graph *graph, const ox_value *value, uint32_t index) {
    ox_sym sym = value->content->items[index].sym;
    if (value->content->is_real)
        return PyFloat_FromDouble(value->content->items[index].real);
    if (value->type->dtype == OX_BOOL)
        return ox_sym_is_const(sym) ? PyBool_FromLong(sym != 0) : Py_NewRef(Py_None);
    return sym == OX_UNKNOWN ? Py_NewRef(Py_None) : oxpy_wrap_sym(graph, sym);
}

// A flat tuple with None for each element that is not tracked; or None if none is.
PyObject *oxpy_tensor_elements(PyObject *Py_UNUSED(module), PyObject *tensor) {
    if (!oxpy_is_tensor(tensor))
        Py_RETURN_NONE;
    oxpy_call call = oxpy_begin_on(((oxpy_tensor *)tensor)->graph);
    ox_id id = oxpy_tensor_value(call.graph, (oxpy_tensor *)tensor);
    ox_value value = *ox_value_at(call.g, id);
    if (value.type->kind != OX_TYPE_TENSOR)
        value.content = NULL;
    ox_value_at(call.g, id)->is_pinned |= value.content != NULL;
    PyObject *elements = value.content ? PyTuple_New(value.content->count) : Py_NewRef(Py_None);
    for (uint32_t i = 0; elements && value.content && i < value.content->count; i++) {
        PyObject *item = element(call.graph, &value, i);
        if (item)
            PyTuple_SET_ITEM(elements, i, item);
        else
            Py_CLEAR(elements);
    }
    return oxpy_end(&call, elements);
}

static PyObject *only_element(PyObject *self, const char *complaint) {
    PyObject *elements = oxpy_tensor_elements(NULL, self);
    if (!elements)
        return NULL;
    PyObject *item =
        elements != Py_None && PyTuple_GET_SIZE(elements) == 1 ? PyTuple_GET_ITEM(elements, 0) : Py_None;
    if (item == Py_None)
        item = oxpy_meet_unknown()
                   ? PyErr_Format(oxpy.errors[OX_E_TRACE],
                                  "%R has no single value until the model runs, so %s", self, complaint)
                   : NULL;
    Py_XINCREF(item);
    Py_DECREF(elements);
    return item;
}

int oxpy_tensor_bool(PyObject *self) {
    PyObject *item =
        only_element(self, "Python cannot branch on it; use @oxtrace.script, oxtrace.cond or oxtrace.where");
    int truth = item ? PyObject_IsTrue(item) : -1;
    Py_XDECREF(item);
    return truth;
}

PyObject *oxpy_tensor_item(PyObject *self, PyObject *Py_UNUSED(unused)) {
    return only_element(self,
                        "it is no Python number; keep it as a tensor, which also serves as a size or an "
                        "index, cast it with `.long()` or `.float()`, or loop with oxtrace.fori_loop");
}

static PyObject *convert(PyObject *self, unaryfunc conversion) {
    PyObject *item = oxpy_tensor_item(self, NULL);
    PyObject *number = item ? conversion(item) : NULL;
    Py_XDECREF(item);
    return number;
}

PyObject *oxpy_tensor_int(PyObject *self) {
    return convert(self, PyNumber_Long);
}

PyObject *oxpy_tensor_index(PyObject *self) {
    return convert(self, PyNumber_Index);
}

PyObject *oxpy_tensor_float(PyObject *self) {
    return convert(self, PyNumber_Float);
}

PyObject *oxpy_tensor_array(PyObject *self, PyObject *Py_UNUSED(args), PyObject *Py_UNUSED(keywords)) {
    return PyErr_Format(
        oxpy.errors[OX_E_TRACE],
        "%R has no elements until the model runs, so NumPy cannot take it; use oxtrace's functions "
        "on it, or `.numpy()` to see it on the inputs' examples",
        self);
}

Py_ssize_t oxpy_tensor_length(PyObject *self) {
    const ox_type *type = oxpy_tensor_type((oxpy_tensor *)self);
    ox_use_sizes(&((oxpy_tensor *)self)->graph->g, ((oxpy_tensor *)self)->value, ox_axis_bit(0));
    if (type->rank > 0 && ox_sym_is_const(type->dims[0]))
        return type->dims[0];
    if (type->rank == 0)
        PyErr_Format(oxpy.errors[OX_E_DTYPE], "%R is a scalar, which has no length", self);
    else if (oxpy_meet_unknown())
        PyErr_Format(oxpy.errors[OX_E_TRACE],
                     "the length of %R is not known until the model runs; use `.shape[0]`, which is a Dim",
                     self);
    return -1;
}

PyObject *oxpy_tensor_iterate(PyObject *self) {
    oxpy_call call;
    const ox_type *type = oxpy_tensor_type((oxpy_tensor *)self);
    if (type->rank == 0)
        return PyErr_Format(oxpy.errors[OX_E_DTYPE], "%R is a scalar, which cannot be iterated over", self);
    if ((type->rank > 0 && !ox_sym_is_const(type->dims[0]) && !oxpy_meet_unknown()) ||
        !oxpy_begin(&call, "Iterating over a Tensor"))
        return NULL;
    PyObject *rows = oxpy_end(&call, oxpy_lower(call.graph, oxpy_function_named("unbind"), &self, 1, false));
    PyObject *iterator = rows ? PyObject_GetIter(rows) : NULL;
    Py_XDECREF(rows);
    return iterator;
}
