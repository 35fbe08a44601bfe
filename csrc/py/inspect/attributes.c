// A node's attributes as Python values.
#include "ir/loaded.h"
#include "py/inspect/debug.h"

static PyObject *body_value(PyObject *make_body, ox_id body) {
    return make_body ? PyObject_CallFunction(make_body, "I", body) : Py_NewRef(Py_None);
}

static PyObject *attr_item(oxpy_graph *graph, const ox_attr *attr, uint32_t i, PyObject *make_body) {
    switch (attr->kind) {
    case OX_ATTR_INT: return PyLong_FromLongLong(attr->integer);
    case OX_ATTR_INTS: return PyLong_FromLongLong(attr->integers[i]);
    case OX_ATTR_FLOAT: return PyFloat_FromDouble(attr->real);
    case OX_ATTR_FLOATS: return PyFloat_FromDouble(attr->reals[i]);
    case OX_ATTR_STRING: return oxpy_str((ox_bytes){attr->string, attr->count});
    case OX_ATTR_STRINGS: return oxpy_str(attr->strings[i]);
    case OX_ATTR_TENSOR: return oxpy_data_array(graph, attr->id);
    case OX_ATTR_TENSORS: return oxpy_data_array(graph, attr->ids[i]);
    case OX_ATTR_GRAPH: return body_value(make_body, attr->id);
    case OX_ATTR_GRAPHS: return body_value(make_body, attr->ids[i]);
    case OX_ATTR_TYPE: return oxpy_value_type(graph, attr->type);
    case OX_ATTR_SPARSE_TENSOR:
        return PyObject_CallFunction((PyObject *)oxpy.sparse_type, "y#", attr->string,
                                     (Py_ssize_t)attr->count);
    case OX_ATTR_REFERENCE: return PyUnicode_FromFormat("@%s", attr->string); // as in ONNX's text syntax
    default: Py_RETURN_NONE;
    }
}

static PyObject *attr_value(oxpy_graph *graph, const ox_attr *attr, PyObject *make_body) {
    if (attr->kind < OX_ATTR_FLOATS || attr->kind > OX_ATTR_GRAPHS)
        return attr_item(graph, attr, 0, make_body);
    PyObject *list = PyList_New(0);
    for (uint32_t i = 0; list && i < attr->count; i++)
        oxpy_append(&list, attr_item(graph, attr, i, make_body));
    return list;
}

PyObject *oxpy_attributes(oxpy_graph *graph, const ox_attr *attrs, PyObject *make_body) {
    PyObject *dict = PyDict_New();
    for (uint32_t i = 0; dict && i < ox_attrs_count(attrs); i++) {
        PyObject *value = attr_value(graph, &attrs[i], make_body);
        if (!value || PyDict_SetItemString(dict, attrs[i].name, value) < 0)
            Py_CLEAR(dict);
        Py_XDECREF(value);
    }
    return dict;
}
