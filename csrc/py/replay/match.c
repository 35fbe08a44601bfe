// Compares what two runs of the same code have made. Each function gives 1 or 0, or -1 for an error.
#include "py/replay/replay.h"

typedef struct {
    PyObject *stand_ins; // by the id of a logged value
    PyObject *judge;     // of all that is neither an atom nor a nest
} matcher;

static int match(const matcher *self, PyObject *ours, PyObject *logged);

static bool is_atom(PyObject *object) {
    return object == Py_None || PyLong_CheckExact(object) || PyFloat_CheckExact(object) ||
           PyBool_Check(object) || PyUnicode_CheckExact(object);
}

static bool is_sequence(PyObject *object) {
    return PyTuple_Check(object) || PyList_Check(object);
}

static int match_atoms(PyObject *ours, PyObject *logged) {
    if (Py_TYPE(ours) != Py_TYPE(logged))
        return 0;
    if (PyFloat_CheckExact(ours) && isnan(PyFloat_AS_DOUBLE(ours)))
        return isnan(PyFloat_AS_DOUBLE(logged)) != 0;
    return PyObject_RichCompareBool(ours, logged, Py_EQ);
}

// Takes over both references.
static int match_new(const matcher *self, PyObject *ours, PyObject *logged) {
    int is_match = ours && logged ? match(self, ours, logged) : -1;
    Py_XDECREF(ours);
    Py_XDECREF(logged);
    return is_match;
}

static int match_sequences(const matcher *self, PyObject *ours, PyObject *logged) {
    ours = PySequence_Tuple(ours); // which the judge cannot change
    logged = ours ? PySequence_Tuple(logged) : NULL;
    int is_match = logged ? PyTuple_GET_SIZE(ours) == PyTuple_GET_SIZE(logged) : -1;
    for (Py_ssize_t i = 0; is_match > 0 && i < PyTuple_GET_SIZE(ours); i++)
        is_match = match(self, PyTuple_GET_ITEM(ours, i), PyTuple_GET_ITEM(logged, i));
    Py_XDECREF(ours);
    Py_XDECREF(logged);
    return is_match;
}

static int match_dicts(const matcher *self, PyObject *ours, PyObject *logged) {
    int is_match = PyDict_GET_SIZE(ours) == PyDict_GET_SIZE(logged);
    PyObject *key;
    PyObject *value;
    for (Py_ssize_t at = 0; is_match > 0 && PyDict_Next(ours, &at, &key, &value);) {
        Py_INCREF(key);
        Py_INCREF(value);
        PyObject *other = Py_XNewRef(PyDict_GetItemWithError(logged, key));
        is_match = other ? match(self, value, other) : PyErr_Occurred() ? -1 : 0;
        Py_XDECREF(other);
        Py_DECREF(value);
        Py_DECREF(key);
    }
    return is_match;
}

static PyObject *slice_parts(PyObject *slice) {
    const PySliceObject *parts = (PySliceObject *)slice;
    return PyTuple_Pack(3, parts->start, parts->stop, parts->step);
}

static int match_others(const matcher *self, PyObject *ours, PyObject *logged) {
    if (is_sequence(ours) && is_sequence(logged))
        return match_sequences(self, ours, logged);
    if (PyDict_Check(ours) && Py_TYPE(ours) == Py_TYPE(logged))
        return match_dicts(self, ours, logged);
    if (PySlice_Check(ours) && PySlice_Check(logged))
        return match_new(self, slice_parts(ours), slice_parts(logged));
    if (oxpy_by_id(self->stand_ins, logged) == ours)
        return 1;
    PyObject *verdict =
        PyErr_Occurred() ? NULL : PyObject_Vectorcall(self->judge, (PyObject *[]){ours, logged}, 2, NULL);
    int is_match = verdict ? PyObject_IsTrue(verdict) : -1;
    Py_XDECREF(verdict);
    return is_match;
}

static int match(const matcher *self, PyObject *ours, PyObject *logged) {
    if (ours == logged)
        return 1;
    if (is_atom(ours) && is_atom(logged))
        return match_atoms(ours, logged);
    if (Py_EnterRecursiveCall(" in a nest"))
        return -1;
    int is_match = match_others(self, ours, logged);
    Py_LeaveRecursiveCall();
    return is_match;
}

// match_operands(ours, logged, stand_ins, judge)
static PyObject *match_operands(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (!oxpy_expect_arguments(count, 4))
        return NULL;
    int is_match = match(&(matcher){args[2], args[3]}, args[0], args[1]);
    return is_match < 0 ? NULL : PyBool_FromLong(is_match);
}

static PyObject *items_of(PyObject *collection) {
    return PyList_Check(collection) ? Py_NewRef(collection)
                                    : PySequence_Fast(collection, "expected a collection");
}

static int has_same_items(PyObject *a, PyObject *b) {
    a = items_of(a);
    b = a ? items_of(b) : NULL;
    int is_same = b ? PySequence_Fast_GET_SIZE(a) == PySequence_Fast_GET_SIZE(b) : -1;
    for (Py_ssize_t i = 0; is_same > 0 && i < PySequence_Fast_GET_SIZE(a); i++)
        is_same = PySequence_Fast_GET_ITEM(a, i) == PySequence_Fast_GET_ITEM(b, i);
    Py_XDECREF(a);
    Py_XDECREF(b);
    return is_same;
}

static bool has_same_entries(PyObject *a, PyObject *b) {
    PyObject *keys[2];
    PyObject *values[2];
    for (Py_ssize_t at[2] = {0, 0};
         PyDict_Next(a, &at[0], &keys[0], &values[0]) && PyDict_Next(b, &at[1], &keys[1], &values[1]);)
        if (keys[0] != keys[1] || values[0] != values[1])
            return false;
    return true;
}

static int holds_same(PyObject *a, PyObject *b) {
    if (PyList_Check(a) && PyList_Check(b)) // one of unknown length refuses to tell its size
        return has_same_items(a, b);
    Py_ssize_t size = PyObject_Size(a);
    Py_ssize_t other_size = size < 0 ? -1 : PyObject_Size(b);
    if (other_size < 0 || size != other_size)
        return other_size < 0 ? -1 : 0;
    if (PyDict_CheckExact(a) && PyDict_CheckExact(b)) // a subclass may have an order of its own
        return has_same_entries(a, b);
    int is_same = size ? has_same_items(a, b) : 1;
    if (is_same <= 0 || !size || !PyDict_Check(a))
        return is_same;
    a = PyMapping_Values(a);
    b = a ? PyMapping_Values(b) : NULL;
    is_same = b ? has_same_items(a, b) : -1;
    Py_XDECREF(a);
    Py_XDECREF(b);
    return is_same;
}

static PyObject *is_same(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    int answer = oxpy_expect_arguments(count, 2) ? holds_same(args[0], args[1]) : -1;
    return answer < 0 ? NULL : PyBool_FromLong(answer);
}

PyMethodDef oxpy_match_functions[] = {
    OXPY_FAST("match_operands", match_operands),
    OXPY_FAST("is_same", is_same),
    {0},
};
