#include "py/data/deferred.h"

#include "trace/edit.h"
#include "trace/interface.h"

#define MOST_ELEMENTS ((int64_t)1 << 40)

typedef struct {
    ox_source source;
    PyObject *provider;
    ox_dtype dtype;
    int64_t count;
    bool is_array;
} deferred_source;

static bool is_array_of(PyObject *object, ox_dtype dtype, int64_t least, int64_t most) {
    PyArrayObject *array = (PyArrayObject *)object;
    if (PyArray_CheckExact(object) && oxpy_dtype_of_descr(PyArray_DESCR(array)) == dtype &&
        PyArray_SIZE(array) >= least && PyArray_SIZE(array) <= most)
        return true;
    if (!PyErr_Occurred())
        PyErr_SetString(oxpy.errors[OX_E_TRACE], "a weight's data does not have its declared type and size");
    return false;
}

PyArrayObject *oxpy_deferred_array(ox_source *source) {
    const deferred_source *self = (deferred_source *)source;
    PyObject *array = PyObject_CallMethod(self->provider, "array", NULL);
    bool fits = array && is_array_of(array, self->dtype, self->count, self->count);
    PyObject *view = fits ? PyArray_View((PyArrayObject *)array, NULL, NULL) : NULL;
    Py_XDECREF(array);
    return (PyArrayObject *)view;
}

// The elements that are still missing after the provider's last piece.
static int64_t stream_pieces(const deferred_source *self, ox_sink *sink) {
    int64_t left = self->count;
    PyObject *pieces = PyObject_CallMethod(self->provider, "pieces", NULL);
    PyObject *iterator = pieces ? PyObject_GetIter(pieces) : NULL;
    for (bool ok = iterator != NULL; ok;) {
        PyObject *piece = PyIter_Next(iterator);
        ok = piece && is_array_of(piece, self->dtype, 0, left);
        left -= ok ? PyArray_SIZE((PyArrayObject *)piece) : 0;
        ok = ok && oxpy_array_stream((PyArrayObject *)piece, self->dtype, sink);
        Py_XDECREF(piece);
    }
    Py_XDECREF(iterator);
    Py_XDECREF(pieces);
    return left;
}

static bool stream(ox_source *source, ox_sink *sink) {
    const deferred_source *self = (deferred_source *)source;
    if (ox_dtypes[self->dtype].bits < 8) { // a piece could end inside a byte
        PyArrayObject *array = oxpy_deferred_array(source);
        if (array)
            oxpy_array_stream(array, self->dtype, sink);
        Py_XDECREF(array);
    } else if (stream_pieces(self, sink) && !PyErr_Occurred()) {
        return ox_fail(sink->error, OX_E_TRACE, "a weight's data is shorter than declared");
    }
    return PyErr_Occurred() ? ox_fail(sink->error, OX_E_HOST, "reading a weight failed")
                            : !sink->error->status;
}

static void destroy(ox_source *source) {
    Py_DECREF(((deferred_source *)source)->provider);
    ox_free(source);
}

PyObject *oxpy_source_provider(ox_source *source) {
    return source && source->stream == stream ? ((deferred_source *)source)->provider : NULL;
}

ox_data oxpy_deferred_data(ox_graph *g, const ox_type *type, PyObject *provider) {
    bool is_numeric = type->kind == OX_TYPE_TENSOR && type->dtype && type->dtype != OX_STRING;
    ox_sym count = is_numeric ? ox_type_size(g, type) : OX_UNKNOWN;
    bool is_static = ox_sym_is_const(count) && count <= MOST_ELEMENTS;
    for (int i = 0; is_static && i < type->rank; i++)
        is_static = ox_sym_is_const(type->dims[i]);
    if (!is_static)
        ox_fail(&g->error, OX_E_SHAPE, "a weight holds at most 2^40 numbers in a fixed shape, not %s",
                ox_type_text(g, type));
    deferred_source *self = g->error.status ? NULL : ox_resize(&g->error, NULL, sizeof *self);
    if (!self)
        return (ox_data){0};
    *self = (deferred_source){{stream, destroy, 1, false}, Py_NewRef(provider), type->dtype, count, false};
    return (ox_data){.source = &self->source, .size = ox_dtype_bytes(type->dtype, (uint64_t)count)};
}

ox_data oxpy_borrowed_data(ox_graph *g, const ox_type *type, PyArrayObject *array, PyObject *name) {
    PyObject *provider =
        oxpy_call_python("constant", (PyObject *[]){(PyObject *)array, name ? name : Py_None}, 2, NULL);
    ox_data data = provider ? oxpy_deferred_data(g, type, provider) : (ox_data){0};
    Py_XDECREF(provider);
    if (data.source)
        ((deferred_source *)data.source)->is_array = true;
    return data;
}

bool oxpy_source_is_parameter(ox_source *source) {
    return oxpy_source_provider(source) && !((deferred_source *)source)->is_array;
}

static PyObject *declare(oxpy_graph *graph, ox_bytes name, const ox_type *type, PyObject *provider,
                         PyObject *layout) {
    ox_graph *g = &graph->g;
    size_t number = PyLong_AsSize_t(layout);
    if (number >= OX_LAYOUT_COUNT)
        return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_ValueError, "there is no layout %R", layout);
    ox_id string = ox_graph_intern(g, name.data, name.size);
    if (string && *ox_graph_holder(g, string))
        Py_RETURN_NONE;
    ox_data data = oxpy_deferred_data(g, type, provider);
    data.layout = (uint8_t)number;
    ox_id value = data.source ? ox_add_weight(g, name, type, data) : 0;
    ox_source_release(data.source);
    oxpy_tensor *tensor = (oxpy_tensor *)oxpy_wrap(graph, value);
    if (tensor)
        tensor->is_parameter = true;
    return (PyObject *)tensor;
}

// deferred_weight(name, dtype, shape, provider, layout): a weight of the active trace; None if the name is
// taken.
static PyObject *deferred_weight(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    oxpy_call call;
    ox_bytes name;
    if (!oxpy_expect_arguments(count, 5) || !oxpy_begin(&call, "a parameter"))
        return NULL;
    const ox_type *type =
        oxpy_text(args[0], "a weight's name", &name) ? oxpy_type(call.graph, args[1], args[2]) : NULL;
    return oxpy_end(&call, type ? declare(call.graph, name, type, args[3], args[4]) : NULL);
}

// NULL for anything but a constant or a weight.
static const ox_data *data_of(PyObject *object) {
    const oxpy_tensor *tensor = (oxpy_tensor *)object;
    bool is_data = Py_IS_TYPE(object, oxpy.tensor_type) &&
                   ox_value_at(&tensor->graph->g, tensor->value)->kind == OX_VALUE_DATA;
    return is_data ? ox_data_of(&tensor->graph->g, tensor->value) : NULL;
}

static PyObject *weight_provider(PyObject *Py_UNUSED(module), PyObject *tensor) {
    const ox_data *data = data_of(tensor);
    PyObject *provider = data ? oxpy_source_provider(data->source) : NULL;
    return Py_NewRef(provider ? provider : Py_None);
}

static PyObject *weight_layout(PyObject *Py_UNUSED(module), PyObject *tensor) {
    const ox_data *data = data_of(tensor);
    return PyLong_FromLong(data ? data->layout : 0);
}

// store_transposed(tensor, provider): if a MatMul reads the weight's transpose, that is stored in its place.
static PyObject *store_transposed(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (!oxpy_expect_arguments(count, 2))
        return NULL;
    if (!data_of(args[0]))
        Py_RETURN_NONE;
    const oxpy_tensor *tensor = (oxpy_tensor *)args[0];
    oxpy_call call = oxpy_begin_on(tensor->graph);
    ox_id transposed = ox_multiplied_transpose(call.g, tensor->value);
    if (transposed) {
        ox_data data = oxpy_deferred_data(call.g, ox_type_of(call.g, tensor->value), args[1]);
        data.layout = OX_LAYOUT_TRANSPOSED;
        if (data.source)
            ox_store_transposed(call.g, tensor->value, transposed, data);
    }
    return oxpy_end(&call, Py_NewRef(Py_None));
}

PyMethodDef oxpy_deferred_functions[] = {
    OXPY_FAST("deferred_weight", deferred_weight),
    OXPY_FAST("store_transposed", store_transposed),
    {"weight_provider", weight_provider, METH_O, NULL},
    {"weight_layout", weight_layout, METH_O, NULL},
    {0},
};
