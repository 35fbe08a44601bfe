// Arrays into constants and weights, and back.
#include "py/module.h"

#include "py/data/deferred.h"
#include "py/data/nest.h"
#include "trace/interface.h"

enum { MOST_STRINGS = 1 << 24 };

PyArrayObject *oxpy_as_array(PyObject *object) {
    PyObject *array =
        PyArray_CheckExact(object) ? Py_NewRef(object) : oxpy_call_python("as_array", &object, 1, NULL);
    return (PyArrayObject *)array;
}

// Adds to `size`, and to `strings` unless it is NULL.
static bool take_string(ox_graph *g, PyObject *item, uint64_t *size, ox_text *strings) {
    ox_bytes text;
    if (PyBytes_Check(item))
        text = (ox_bytes){PyBytes_AS_STRING(item), (size_t)PyBytes_GET_SIZE(item)};
    else if (!PyUnicode_Check(item))
        return ox_fail(&g->error, OX_E_DTYPE, "an array of objects must hold strings, not %s",
                       Py_TYPE(item)->tp_name);
    else if (!oxpy_text(item, "a string", &text))
        return false;
    if ((*size += text.size) > INT32_MAX)
        return ox_fail(&g->error, OX_E_VALUE, "an array's strings are past the limit of 2 GiB");
    if (strings)
        ox_data_append_string(strings, text.data, text.size);
    return !g->error.status;
}

static bool take_strings(ox_graph *g, PyArrayObject *array, ox_text *strings) {
    PyArrayIterObject *iterator = (PyArrayIterObject *)PyArray_IterNew((PyObject *)array);
    bool ok = iterator != NULL;
    uint64_t size = 0;
    PyObject *item = NULL;
    for (const char *place = NULL; ok && PyArray_ITER_NOTDONE(iterator);) {
        if (iterator->dataptr != place) // a broadcast string is decoded once
            Py_XSETREF(item, PyArray_GETITEM(array, iterator->dataptr));
        place = iterator->dataptr;
        ok = item && take_string(g, item, &size, strings);
        PyArray_ITER_NEXT(iterator);
    }
    Py_XDECREF(item);
    Py_XDECREF(iterator);
    return ok;
}

// They are measured first, since an array that repeats its strings can stand for more than the memory holds.
static bool read_strings(ox_graph *g, PyArrayObject *array, ox_data *data) {
    if (PyArray_SIZE(array) > MOST_STRINGS)
        return ox_fail(&g->error, OX_E_VALUE, "an array is past the limit of %d strings", MOST_STRINGS);
    ox_text strings = {.error = &g->error};
    bool ok = take_strings(g, array, NULL) && take_strings(g, array, &strings);
    data->size = strings.size;
    data->bytes = ox_text_finish(&strings, &g->scratch);
    return ok && !g->error.status;
}

bool oxpy_array_data(oxpy_graph *graph, PyArrayObject *array, PyObject *name, const ox_type **type,
                     ox_data *data) {
    ox_graph *g = &graph->g;
    *data = (ox_data){0};
    PyArray_Descr *descr = (PyArray_Descr *)Py_NewRef(PyArray_DESCR(array));
    ox_dtype dtype = oxpy_dtype_of_descr(descr);
    bool has_changed = descr != PyArray_DESCR(array);
    Py_DECREF(descr);
    if (!dtype)
        return false;
    if (has_changed)
        return ox_fail(&g->error, OX_E_VALUE, "an array changed while it was being read");
    if (!oxpy_check_repeats(array))
        return false;
    ox_sym dims[OX_MAX_RANK];
    for (int i = 0; i < PyArray_NDIM(array); i++)
        dims[i] = PyArray_DIM(array, i);
    *type = ox_type_tensor(g, dtype, PyArray_NDIM(array), dims);
    if (dtype == OX_STRING)
        return read_strings(g, array, data);
    data->size = ox_dtype_bytes(dtype, (uint64_t)PyArray_SIZE(array));
    if (data->size > OXPY_LARGEST_COPIED)
        return (*data = oxpy_borrowed_data(g, *type, array, name)).source != NULL;
    ox_memory_sink copy = ox_memory_sink_at(ox_arena_alloc(&g->scratch, data->size), &g->error);
    data->bytes = copy.next;
    return !g->error.status && oxpy_array_stream(array, dtype, &copy.sink);
}

// Whether a constant has this type and data; -1 on failure.
static int has_data(oxpy_graph *graph, ox_id value, const ox_type *type, const ox_data *data) {
    const ox_data *own = ox_data_of(&graph->g, value);
    if (ox_type_of(&graph->g, value) != type || own->size != data->size)
        return 0;
    if (!data->source)
        return !own->source && memcmp(own->bytes, data->bytes, data->size) == 0;
    PyObject *provider = oxpy_source_provider(own->source);
    PyObject *other = provider ? Py_NewRef(provider) : oxpy_data_array(graph, value);
    PyObject *answer =
        other ? PyObject_CallMethod(oxpy_source_provider(data->source), "equals", "(O)", other) : NULL;
    int is_same = answer ? answer == Py_True : -1;
    Py_XDECREF(other);
    Py_XDECREF(answer);
    return is_same;
}

static ox_id large_literal(oxpy_graph *graph, const ox_type *type, const ox_data *data) {
    if (!graph->large_literals && !(graph->large_literals = PyDict_New()))
        return 0;
    PyObject *hash = PyObject_CallMethod(oxpy_source_provider(data->source), "key", NULL);
    PyObject *key = hash ? Py_BuildValue("IN", ox_key_id(type), hash) : NULL;
    PyObject *known = key ? PyDict_GetItemWithError(graph->large_literals, key) : NULL;
    ox_id value = known ? (ox_id)PyLong_AsLong(known) : 0;
    int is_same = PyErr_Occurred() ? -1 : value ? has_data(graph, value, type, data) : 0;
    if (is_same == 0) {
        value = ox_graph_add_data(&graph->g, type, *data);
        PyObject *number = value ? PyLong_FromLong(value) : NULL;
        is_same = number ? PyDict_SetItem(graph->large_literals, key, number) : -1;
        Py_XDECREF(number);
    }
    Py_XDECREF(key);
    return is_same < 0 ? 0 : value;
}

ox_id oxpy_array_literal(oxpy_graph *graph, PyArrayObject *array) {
    const ox_type *type;
    ox_data data;
    if (!oxpy_array_data(graph, array, NULL, &type, &data))
        return 0;
    if (!data.source)
        return ox_graph_constant(&graph->g, type, data.bytes, data.size);
    ox_id value = large_literal(graph, type, &data);
    ox_source_release(data.source);
    return value;
}

ox_id oxpy_array_weight(oxpy_graph *graph, PyObject *name, PyArrayObject *array) {
    ox_graph *g = &graph->g;
    ox_bytes text;
    const ox_type *type;
    ox_data data;
    if (!oxpy_text(name, "a weight's name", &text) || !oxpy_array_data(graph, array, name, &type, &data))
        return 0;
    ox_id string = ox_graph_intern(g, text.data, text.size);
    ox_id value = string ? *ox_graph_holder(g, string) : 0;
    bool is_own = ox_value_at(g, value)->kind == OX_VALUE_DATA && !ox_value_at(g, value)->has_borrowed_name;
    int is_same = is_own ? has_data(graph, value, type, &data) : 0;
    if (is_same == 0)
        value = ox_add_weight(g, text, type, data);
    ox_source_release(data.source);
    return is_same < 0 ? 0 : value;
}

static bool fill_strings(PyArrayObject *array, const ox_data *data) {
    const char *cursor = data->bytes;
    for (npy_intp i = 0; i < PyArray_SIZE(array); i++) {
        ox_bytes text = ox_data_next_string(&cursor);
        PyObject *item = PyUnicode_DecodeUTF8(text.data, (Py_ssize_t)text.size, NULL);
        if (!item && PyErr_ExceptionMatches(PyExc_UnicodeDecodeError)) {
            PyErr_Clear(); // models also keep binary data in string tensors
            item = PyBytes_FromStringAndSize(text.data, (Py_ssize_t)text.size);
        }
        if (!item)
            return false;
        Py_XSETREF(((PyObject **)PyArray_DATA(array))[i], item);
    }
    return true;
}

static bool fill_numbers(ox_graph *g, PyArrayObject *array, ox_dtype dtype, const ox_data *data) {
    ox_memory_sink copy = ox_memory_sink_at(PyArray_DATA(array), &g->error);
    if (!ox_data_stream(data, &copy.sink))
        return false;
    // Unpacking from the end overwrites only what has been read.
    unsigned char *bytes = PyArray_DATA(array);
    for (size_t i = ox_dtypes[dtype].bits < 8 ? (size_t)PyArray_SIZE(array) : 0; i--;)
        bytes[i] = (unsigned char)ox_element_load(dtype, bytes, i);
    return true;
}

static PyArrayObject *new_array(ox_graph *g, const ox_type *type, const ox_data *data) {
    npy_intp dims[OX_MAX_RANK];
    for (int i = 0; i < type->rank; i++)
        dims[i] = type->dims[i];
    PyObject *descr = Py_XNewRef(oxpy_numpy_dtype(type->dtype));
    PyArrayObject *array =
        descr ? (PyArrayObject *)PyArray_Empty(type->rank, dims, (PyArray_Descr *)descr, 0) : NULL;
    if (array &&
        !(type->dtype == OX_STRING ? fill_strings(array, data) : fill_numbers(g, array, type->dtype, data)))
        Py_CLEAR(array);
    return array;
}

PyObject *oxpy_data_array(oxpy_graph *graph, ox_id value) {
    ox_graph *g = &graph->g;
    ox_data data = *ox_data_of(g, value);
    if (data.source)
        data.source->references++; // Python code that runs meanwhile could replace the weight
    PyArrayObject *array = oxpy_source_provider(data.source) ? oxpy_deferred_array(data.source)
                                                             : new_array(g, ox_type_of(g, value), &data);
    ox_source_release(data.source);
    if (array)
        PyArray_CLEARFLAGS(array, NPY_ARRAY_WRITEABLE);
    return (PyObject *)array;
}
