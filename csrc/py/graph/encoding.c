// The Encoding type: a snapshot of a graph as a model, which can be streamed while other threads run.
#include "py/module.h"

#include "io/encoding.h"

typedef struct {
    PyObject_HEAD
    oxpy_graph *graph; // owns the small data
    ox_encoding encoding;
} encoding_object;

static ox_metadata_entry *read_metadata(ox_graph *g, PyObject *metadata, size_t *count) {
    if (!PyDict_Check(metadata)) {
        ox_fail(&g->error, OX_E_ARGUMENT, "metadata must be a dict, not %s", Py_TYPE(metadata)->tp_name);
        return NULL;
    }
    ox_metadata_entry *entries = ox_arena_array(&g->scratch, ox_metadata_entry, PyDict_GET_SIZE(metadata));
    PyObject *key;
    PyObject *value;
    for (Py_ssize_t position = 0; entries && PyDict_Next(metadata, &position, &key, &value); ++*count) {
        ox_metadata_entry *entry = &entries[*count];
        if (!oxpy_text(key, "a metadata key", &entry->key))
            return NULL;
        if (!PyUnicode_Check(value))
            ox_fail(&g->error, OX_E_ARGUMENT, "the metadata '%s' must be a str, not %s", entry->key.data,
                    Py_TYPE(value)->tp_name);
        if (g->error.status || !oxpy_text(value, "metadata", &entry->value))
            return NULL;
        // Encoding may read a file, and so let other threads change the dict.
        entry->key.data = ox_arena_copy(&g->scratch, entry->key.data, entry->key.size);
        entry->value.data = ox_arena_copy(&g->scratch, entry->value.data, entry->value.size);
    }
    return g->error.status ? NULL : entries;
}

// _encode(metadata, location of the external data or None, keeps_unused). With the third it is for printing.
PyObject *oxpy_graph_encode(oxpy_graph *graph, PyObject *const *args, Py_ssize_t count) {
    ox_encode_options options = {.keeps_unused = count == 3 && args[2] == Py_True,
                                 .reads_no_weights = count == 3};
    if ((count != 3 && !oxpy_expect_arguments(count, 2)) ||
        (args[1] != Py_None && !oxpy_text(args[1], "a location", &options.location)))
        return NULL;
    encoding_object *self = (encoding_object *)PyType_GenericAlloc(oxpy.encoding_type, 0);
    if (!self)
        return NULL;
    self->graph = (oxpy_graph *)Py_NewRef(graph);
    self->encoding.bytes.error = &graph->g.error;
    oxpy_call call = oxpy_begin_on(graph);
    options.metadata = read_metadata(call.g, args[0], &options.metadata_count);
    if (!options.metadata || !ox_encode_model(call.g, &options, &self->encoding))
        Py_CLEAR(self);
    return oxpy_end(&call, (PyObject *)self);
}

static void encoding_dealloc(encoding_object *self) {
    PyObject_GC_UnTrack(self);
    ox_encoding_free(&self->encoding);
    Py_DECREF(self->graph);
    PyObject_GC_Del(self);
    Py_DECREF(oxpy.encoding_type);
}

static int encoding_traverse(encoding_object *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(self->graph);
    return 0;
}

static PyObject *to_bytes(encoding_object *self, PyObject *Py_UNUSED(unused)) {
    uint64_t size = ox_encoding_size(&self->encoding);
    if (size > OX_LARGEST_MODEL)
        return PyErr_Format(
            oxpy.errors[OX_E_VALUE],
            "the model takes %llu bytes, past protobuf's limit of 2 GiB; use save(), which moves the "
            "weights to external data",
            (unsigned long long)size);
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size);
    if (!bytes)
        return NULL;
    ox_will_fill(PyBytes_AS_STRING(bytes), size);
    ox_error error;
    error.status = OX_OK;
    ox_memory_sink sink = ox_memory_sink_at(PyBytes_AS_STRING(bytes), &error);
    if (ox_encoding_stream_model(&self->encoding, &sink.sink))
        return bytes;
    Py_DECREF(bytes);
    return oxpy_raise(&error);
}

typedef struct {
    ox_sink sink;
    PyObject *write;
} callable_sink;

static bool call_write(ox_sink *sink, const void *data, size_t size) {
    if (!size)
        return true;
    PyObject *view = PyMemoryView_FromMemory((char *)data, (Py_ssize_t)size, PyBUF_READ);
    PyObject *result = view ? PyObject_CallOneArg(((callable_sink *)sink)->write, view) : NULL;
    // A traceback may keep the view, but the memory does not outlive this call.
    PyObject *type;
    PyObject *value;
    PyObject *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    Py_XDECREF(view ? PyObject_CallMethod(view, "release", NULL) : NULL);
    if (type)
        PyErr_Restore(type, value, traceback);
    Py_XDECREF(view);
    Py_XDECREF(result);
    return (!PyErr_Occurred() && PyErr_CheckSignals() == 0) ||
           ox_fail(sink->error, OX_E_HOST, "writing failed");
}

static PyObject *stream(encoding_object *self, bool (*part)(const ox_encoding *, ox_sink *),
                        PyObject *write) {
    ox_error error = {0};
    callable_sink sink = {{call_write, &error, false}, write};
    return part(&self->encoding, &sink.sink) ? Py_NewRef(Py_None) : oxpy_raise(&error);
}

static PyObject *write_model(encoding_object *self, PyObject *write) {
    return stream(self, ox_encoding_stream_model, write);
}

static PyObject *write_external(encoding_object *self, PyObject *write) {
    return stream(self, ox_encoding_stream_external, write);
}

// {offset in the external file: value id}
static PyObject *external_values(encoding_object *self, PyObject *Py_UNUSED(unused)) {
    PyObject *dict = PyDict_New();
    for (uint32_t i = 0; dict && i < self->encoding.external.count; i++) {
        PyObject *offset = PyLong_FromUnsignedLongLong(self->encoding.external.items[i].offset);
        PyObject *value = PyLong_FromUnsignedLong(self->encoding.external.items[i].value);
        if (!offset || !value || PyDict_SetItem(dict, offset, value) < 0)
            Py_CLEAR(dict);
        Py_XDECREF(offset);
        Py_XDECREF(value);
    }
    return dict;
}

static PyObject *get_size(encoding_object *self, void *is_external) {
    return PyLong_FromUnsignedLongLong(is_external ? self->encoding.external_size
                                                   : ox_encoding_size(&self->encoding));
}

static PyGetSetDef properties[] = {
    {"size", (getter)get_size, NULL, NULL, NULL},
    {"external_size", (getter)get_size, NULL, NULL, "external"},
    {0},
};

static PyMethodDef methods[] = {
    {"to_bytes", OXPY_METHOD(to_bytes), METH_NOARGS, NULL},
    {"write_model", OXPY_METHOD(write_model), METH_O, NULL},
    {"write_external", OXPY_METHOD(write_external), METH_O, NULL},
    {"external_values", OXPY_METHOD(external_values), METH_NOARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {{Py_tp_dealloc, encoding_dealloc},
                              {Py_tp_traverse, encoding_traverse},
                              {Py_tp_getset, properties},
                              {Py_tp_methods, methods},
                              {0}};

PyType_Spec oxpy_encoding_spec = {"oxtrace._core.Encoding", sizeof(encoding_object), 0,
                                  Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                                  slots};
