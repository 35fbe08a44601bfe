// A large array is not copied. It is hashed when it is handed over and again whenever it is read, so that a
// change in between is an error and not another model.
#include "py/module.h"

typedef struct {
    ox_source source;
    PyArrayObject *array;
    PyObject *name; // NULL for a literal
    ox_dtype dtype;
    uint64_t layout, fingerprint;
} array_source;

static uint64_t hash_stream(PyArrayObject *array, ox_dtype dtype, ox_sink *next, ox_error *error) {
    ox_hashing_sink hasher = ox_hashing_sink_before(next, error);
    oxpy_array_stream(array, dtype, &hasher.sink);
    return ox_fingerprint_result(&hasher.state);
}

static uint64_t hash_layout(PyArrayObject *array) {
    size_t size = (size_t)PyArray_NDIM(array) * sizeof(npy_intp);
    uint64_t hash = ox_hash_mix(ox_hash_bytes(PyArray_DIMS(array), size),
                                ox_hash_bytes(PyArray_STRIDES(array), size) << 1);
    return ox_hash_mix(hash, (uint64_t)PyArray_TYPE(array) << 1 | PyArray_ISNOTSWAPPED(array));
}

// Reads the elements in the order of memory, and those of a broadcast axis once.
uint64_t oxpy_hash_memory(PyArrayObject *array, ox_dtype dtype, ox_error *error) {
    if (PyArray_IS_C_CONTIGUOUS(array))
        return hash_stream(array, dtype, NULL, error);
    npy_stride_sort_item order[NPY_MAXDIMS];
    npy_intp dims[NPY_MAXDIMS];
    npy_intp strides[NPY_MAXDIMS];
    PyArray_CreateSortedStridePerm(PyArray_NDIM(array), PyArray_STRIDES(array), order);
    for (int i = 0; i < PyArray_NDIM(array); i++) {
        strides[i] = order[i].stride;
        dims[i] = strides[i] ? PyArray_DIM(array, (int)order[i].perm) : 1;
    }
    PyObject *view = PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr *)Py_NewRef(PyArray_DESCR(array)),
                                          PyArray_NDIM(array), dims, strides, PyArray_DATA(array), 0, NULL);
    if (!view)
        return ox_fail(error, OX_E_HOST, "reading an array failed");
    uint64_t hash = hash_stream((PyArrayObject *)view, dtype, NULL, error);
    Py_DECREF(view);
    return hash;
}

static bool fail_changed(const array_source *self, ox_error *error) {
    const char *advice =
        "after it was handed over; large arrays are not copied, so pass a copy of one that will change";
    ox_bytes name;
    if (self->name && !error->status && oxpy_text(self->name, "a name", &name))
        return ox_fail(error, OX_E_TRACE, "the weight '%s' was changed %s", name.data, advice);
    return ox_fail(error, OX_E_TRACE, "a %s constant of %zd elements was changed %s",
                   ox_dtypes[self->dtype].name, PyArray_SIZE(self->array), advice);
}

bool oxpy_source_is_unchanged(ox_source *source, ox_error *error) {
    const array_source *self = (array_source *)source;
    bool is_same = hash_layout(self->array) == self->layout &&
                   oxpy_hash_memory(self->array, self->dtype, error) == self->fingerprint;
    return (is_same && !error->status) || fail_changed(self, error);
}

static bool stream(ox_source *source, ox_sink *sink) {
    const array_source *self = (array_source *)source;
    if (hash_layout(self->array) != self->layout)
        return fail_changed(self, sink->error);
    if (!PyArray_IS_C_CONTIGUOUS(self->array))
        return oxpy_array_stream(self->array, self->dtype, sink) &&
               oxpy_source_is_unchanged(source, sink->error);
    bool is_same = hash_stream(self->array, self->dtype, sink, sink->error) == self->fingerprint;
    return (is_same && !sink->error->status) || fail_changed(self, sink->error);
}

static void destroy(ox_source *source) {
    array_source *self = (array_source *)source;
    Py_DECREF(self->array);
    Py_XDECREF(self->name);
    ox_free(self);
}

ox_source *oxpy_array_source(PyArrayObject *array, ox_dtype dtype, PyObject *name, ox_error *error) {
    uint64_t layout = hash_layout(array); // first, since another thread may reshape it during the hash
    uint64_t fingerprint = oxpy_hash_memory(array, dtype, error);
    array_source *self = error->status ? NULL : ox_resize(error, NULL, sizeof *self);
    if (!self)
        return NULL;
    *self = (array_source){
        {stream, destroy, 1}, (PyArrayObject *)Py_NewRef(array), Py_XNewRef(name), dtype, layout,
        fingerprint};
    return &self->source;
}

PyArrayObject *oxpy_source_array(ox_source *source) {
    return source && source->stream == stream ? ((array_source *)source)->array : NULL;
}

uint64_t oxpy_source_hash(ox_source *source, ox_error *error) {
    const array_source *self = (array_source *)source;
    return PyArray_IS_C_CONTIGUOUS(self->array) ? self->fingerprint
                                                : hash_stream(self->array, self->dtype, NULL, error);
}
