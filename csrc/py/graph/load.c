// Reads a model from what oxtrace._load gives: bytes, or a file with `size`, `identity` and `read`.
// A large model is read without the GIL, since no other thread has its graph yet. So each callback takes it.
#include "py/graph/compose.h"

#include "io/read.h"
#include "py/gil.h"

enum { LARGEST_READ_WITH_GIL = 256 << 10 };

typedef struct {
    ox_store store;
    PyObject *object;
} python_store;

static bool stream_file(ox_store *store, uint64_t offset, uint64_t size, ox_sink *sink) {
    for (uint64_t end = offset + size; offset < end; offset += OXPY_PIECE_SIZE) {
        Py_ssize_t count = end - offset < OXPY_PIECE_SIZE ? (Py_ssize_t)(end - offset) : OXPY_PIECE_SIZE;
        PyObject *piece = PyObject_CallMethod(((python_store *)store)->object, "read", "Kn",
                                              (unsigned long long)offset, count);
        bool is_whole = piece && PyArray_Check(piece) && PyArray_NBYTES((PyArrayObject *)piece) == count;
        bool ok = is_whole && sink->write(sink, PyArray_DATA((PyArrayObject *)piece), (size_t)count);
        Py_XDECREF(piece);
        if (!ok)
            return ox_fail(sink->error, PyErr_Occurred() ? OX_E_HOST : OX_E_MODEL, "a file was cut short");
    }
    return true;
}

static bool stream(ox_store *store, uint64_t offset, uint64_t size, ox_sink *sink) {
    PyGILState_STATE gil = PyGILState_Ensure();
    bool ok = store->memory ? oxpy_stream_memory(store->memory + offset, size, sink)
                            : stream_file(store, offset, size, sink);
    PyGILState_Release(gil);
    return ok;
}

static void destroy(ox_store *store) {
    PyGILState_STATE gil = PyGILState_Ensure();
    Py_DECREF(((python_store *)store)->object);
    PyGILState_Release(gil);
    ox_free(store);
}

static uint64_t number_attribute(PyObject *object, const char *name) {
    PyObject *number = PyErr_Occurred() ? NULL : PyObject_GetAttrString(object, name);
    uint64_t result = number ? PyLong_AsUnsignedLongLongMask(number) : 0;
    Py_XDECREF(number);
    return result;
}

static ox_store *new_store(PyObject *object, ox_error *error) {
    ox_store store = {.stream = stream, .destroy = destroy, .references = 1};
    if (PyBytes_Check(object)) {
        ox_hashing_sink hasher = ox_hashing_sink_before(NULL, error);
        store.memory = PyBytes_AS_STRING(object);
        store.size = (uint64_t)PyBytes_GET_SIZE(object);
        oxpy_stream_memory(store.memory, store.size, &hasher.sink);
        store.identity = ox_fingerprint_result(&hasher.state);
    } else {
        store.size = number_attribute(object, "size");
        store.identity = number_attribute(object, "identity");
    }
    if (PyErr_Occurred())
        ox_fail(error, OX_E_HOST, "opening a file failed");
    python_store *self = error->status ? NULL : ox_resize(error, NULL, sizeof *self);
    if (!self)
        return NULL;
    *self = (python_store){store, Py_NewRef(object)};
    return &self->store;
}

typedef struct {
    ox_model_files files;
    PyObject *open;
} python_files;

static ox_store *open_location(ox_model_files *files, ox_bytes location, ox_error *error) {
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *file =
        PyObject_CallFunction(((python_files *)files)->open, "y#", location.data, (Py_ssize_t)location.size);
    ox_store *store = file ? new_store(file, error) : NULL;
    if (!file)
        ox_fail(error, OX_E_HOST, "opening a file failed");
    Py_XDECREF(file);
    PyGILState_Release(gil);
    return store;
}

static PyObject *metadata_dict(const ox_metadata *metadata) {
    PyObject *dict = PyDict_New();
    for (uint32_t i = 0; dict && i < metadata->count; i++) {
        PyObject *key = oxpy_str(metadata->items[i].key);
        PyObject *value = key ? oxpy_str(metadata->items[i].value) : NULL;
        if (!value || PyDict_SetItem(dict, key, value) < 0)
            Py_CLEAR(dict);
        Py_XDECREF(key);
        Py_XDECREF(value);
    }
    return dict;
}

// read_model(a new graph, the model, a function from a location to a data file): returns the metadata.
static PyObject *read_model(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (!oxpy_expect_arguments(count, 3))
        return NULL;
    oxpy_graph *graph = (oxpy_graph *)args[0];
    if (!PyObject_TypeCheck(args[0], oxpy.graph_type) || graph->stage != OXPY_NEW ||
        graph->g.values.count > 1)
        return PyErr_Format(PyExc_TypeError, "expected a new Graph");
    graph->stage = OXPY_FINISHED;
    ox_graph *g = &graph->g;
    python_files files = {{new_store(args[1], &g->error), open_location}, args[2]};
    ox_metadata metadata = {0};
    const ox_store *model = files.files.model;
    PyThreadState *thread = model && model->size > LARGEST_READ_WITH_GIL ? PyEval_SaveThread() : NULL;
    bool ok = model && ox_read_model(g, &files.files, &metadata);
    oxpy_take_gil_back(thread);
    PyObject *dict = ok ? metadata_dict(&metadata) : oxpy_raise(&g->error);
    ox_arena_release(&g->scratch, graph->empty_scratch);
    ox_store_release(files.files.model);
    ox_free(metadata.items);
    return dict;
}

PyMethodDef oxpy_load_functions[] = {OXPY_FAST("read_model", read_model), {0}};
