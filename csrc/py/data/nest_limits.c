// Measures arguments before anything reads them. Lists that share their rows, ranges and broadcast arrays can
// stand for far more than the memory holds. No Python code runs here, so nothing changes meanwhile.
#include "py/data/nest.h"

enum { MOST_ITEMS = 10000000, BYTES_PER_ITEM = 32, MOST_REPEATED_GIB = 16 };

// Whether it spans less memory than its elements take, as a broadcast does.
static bool repeats_elements(PyArrayObject *array) {
    double span = (double)PyArray_ITEMSIZE(array);
    for (int i = 0; i < PyArray_NDIM(array); i++)
        span += (double)(PyArray_DIM(array, i) - 1) * fabs((double)PyArray_STRIDE(array, i));
    return span < (double)PyArray_NBYTES(array);
}

bool oxpy_check_repeats(PyArrayObject *array) {
    if (PyArray_NBYTES(array) <= (npy_intp)MOST_REPEATED_GIB << 30 || !repeats_elements(array))
        return true;
    PyErr_Format(oxpy.errors[OX_E_VALUE],
                 "a broadcast array is past the limit of %d GiB; pass its elements once, and expand them",
                 MOST_REPEATED_GIB);
    return false;
}

static bool spend(Py_ssize_t *left, Py_ssize_t items) {
    if (items > *left) {
        PyErr_Format(oxpy.errors[OX_E_VALUE], "a list or range is past the limit of %d items; use an array",
                     MOST_ITEMS);
        return false;
    }
    *left -= items;
    return true;
}

static Py_ssize_t range_length(PyObject *range) {
    Py_ssize_t length = PyObject_Size(range);
    if (length < 0)
        PyErr_Clear(); // it overflows
    return length < 0 ? PY_SSIZE_T_MAX : length;
}

// What reading it copies, in items.
static Py_ssize_t weight_of(PyObject *leaf) {
    if (PyUnicode_Check(leaf))
        return PyUnicode_GET_LENGTH(leaf) / BYTES_PER_ITEM;
    if (PyBytes_Check(leaf))
        return PyBytes_GET_SIZE(leaf) / BYTES_PER_ITEM;
    Py_ssize_t size = PyArray_CheckExact(leaf) ? PyArray_NBYTES((PyArrayObject *)leaf) : 0;
    return size <= OXPY_LARGEST_COPIED ? size / BYTES_PER_ITEM : 0;
}

static bool measure(PyObject *object, int depth, Py_ssize_t *left) {
    bool is_list = PyList_Check(object) || PyTuple_Check(object);
    if (PyArray_CheckExact(object) && !oxpy_check_repeats((PyArrayObject *)object))
        return false;
    if (!is_list && !PyDict_Check(object))
        return spend(left, PyRange_Check(object) ? range_length(object) : depth ? weight_of(object) : 0);
    if (depth == OX_MAX_RANK) {
        PyErr_Format(oxpy.errors[OX_E_SHAPE], "a list is nested more than %d deep", OX_MAX_RANK);
        return false;
    }
    bool ok = spend(left, is_list ? PySequence_Fast_GET_SIZE(object) : PyDict_GET_SIZE(object));
    for (Py_ssize_t i = 0; ok && is_list && i < PySequence_Fast_GET_SIZE(object); i++)
        ok = measure(PySequence_Fast_GET_ITEM(object, i), depth + 1, left);
    PyObject *item;
    for (Py_ssize_t position = 0; ok && !is_list && PyDict_Next(object, &position, NULL, &item);)
        ok = measure(item, depth + 1, left);
    return ok;
}

bool oxpy_check_nest(PyObject *object) {
    Py_ssize_t left = MOST_ITEMS;
    return measure(object, 0, &left);
}
