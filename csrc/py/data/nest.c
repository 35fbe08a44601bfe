// Nests of tuples, lists and dicts, taken apart into their leaves and put together again. None is an empty
// nest. Each walk reads a copy of a nest's items, because the Python code that it calls could change them.
#include "py/data/nest.h"

static bool is_sequence(PyObject *tree) {
    return PyTuple_Check(tree) || PyList_Check(tree);
}

static bool is_leaf(PyObject *tree) {
    return !is_sequence(tree) && !PyDict_Check(tree) && tree != Py_None;
}

// A new list. On success the walk is one level deeper, until `leave`.
static PyObject *enter(PyObject *nest) {
    const PySliceObject *slice = PySlice_Check(nest) ? (PySliceObject *)nest : NULL;
    PyObject *items = nest == Py_None     ? PyList_New(0)
                      : slice             ? Py_BuildValue("[OOO]", slice->start, slice->stop, slice->step)
                      : is_sequence(nest) ? PySequence_List(nest)
                                          : PyMapping_Values(nest);
    if (items && Py_EnterRecursiveCall(" in a nest"))
        Py_CLEAR(items);
    return items;
}

static void leave(PyObject *items) {
    Py_LeaveRecursiveCall();
    Py_DECREF(items);
}

typedef PyObject *mapper(PyObject *context, PyObject *tree);

static PyObject *with_items(PyObject *nest, PyObject *items) {
    if (nest == Py_None || PyList_CheckExact(nest))
        return Py_NewRef(nest == Py_None ? nest : items);
    if (PyTuple_CheckExact(nest))
        return PyList_AsTuple(items);
    if (PySlice_Check(nest))
        return PySlice_New(PyList_GET_ITEM(items, 0), PyList_GET_ITEM(items, 1), PyList_GET_ITEM(items, 2));
    if (!PyDict_CheckExact(nest))
        return oxpy_call_python("with_items", (PyObject *[]){nest, items}, 2, NULL);
    PyObject *dict = PyDict_New();
    PyObject *key;
    for (Py_ssize_t i = 0, at = 0; dict && i < PyList_GET_SIZE(items) && PyDict_Next(nest, &at, &key, NULL);
         i++)
        if (PyDict_SetItem(dict, key, PyList_GET_ITEM(items, i)) < 0)
            Py_CLEAR(dict);
    return dict;
}

static PyObject *mapped_items(mapper *map, PyObject *context, PyObject *nest) {
    PyObject *items = enter(nest);
    if (!items)
        return NULL;
    bool ok = true;
    for (Py_ssize_t i = 0; ok && i < PyList_GET_SIZE(items); i++) {
        PyObject *item = map(context, PyList_GET_ITEM(items, i));
        ok = item && PyList_SetItem(items, i, item) == 0;
    }
    PyObject *mapped = ok ? Py_NewRef(items) : NULL;
    leave(items);
    return mapped;
}

static PyObject *map_items(mapper *map, PyObject *context, PyObject *nest) {
    PyObject *items = mapped_items(map, context, nest);
    if (items)
        Py_SETREF(items, with_items(nest, items));
    return items;
}

static PyObject *call_on_leaves(PyObject *function, PyObject *tree) {
    return is_leaf(tree) ? PyObject_CallOneArg(function, tree) : map_items(call_on_leaves, function, tree);
}

// map_leaves(function, tree)
static PyObject *map_leaves(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    return oxpy_expect_arguments(count, 2) && oxpy_check_nest(args[1]) ? call_on_leaves(args[0], args[1])
                                                                       : NULL;
}

static bool is_atom(PyObject *object) {
    return object == Py_None || PyLong_CheckExact(object) || PyFloat_CheckExact(object) ||
           PyBool_Check(object) || PyUnicode_CheckExact(object) || object == Py_Ellipsis;
}

// The arguments of a call are a nest too. There a slice has three items, Python's numbers and strings are
// passed over, and a subclass of dict is a leaf, as is an ONNX sequence: a list with a dtype.
static bool holds_operands(PyObject *value) {
    if (PyList_Check(value))
        return PyList_CheckExact(value) || !PyObject_HasAttrString(value, "dtype");
    return PyTuple_Check(value) || PyDict_CheckExact(value) || PySlice_Check(value);
}

static PyObject *map_argument(PyObject *function, PyObject *value) {
    if (is_atom(value))
        return Py_NewRef(value);
    return holds_operands(value) ? map_items(map_argument, function, value)
                                 : PyObject_CallOneArg(function, value);
}

// map_operands(value, function)
static PyObject *map_operands(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    return oxpy_expect_arguments(count, 2) ? map_argument(args[1], args[0]) : NULL;
}

typedef bool adder(PyObject *found, PyObject *tree);

static bool add_items(adder *add, PyObject *found, PyObject *nest) {
    PyObject *items = enter(nest);
    if (!items)
        return false;
    bool ok = true;
    for (Py_ssize_t i = 0; ok && i < PyList_GET_SIZE(items); i++)
        ok = add(found, PyList_GET_ITEM(items, i));
    leave(items);
    return ok;
}

static PyObject *gathered(adder *add, PyObject *tree) {
    PyObject *found = PyList_New(0);
    if (found && !add(found, tree))
        Py_CLEAR(found);
    return found;
}

static bool add_operands(PyObject *found, PyObject *value) {
    return holds_operands(value) ? add_items(add_operands, found, value)
                                 : is_atom(value) || PyList_Append(found, value) == 0;
}

static PyObject *operands_in(PyObject *Py_UNUSED(module), PyObject *value) {
    return gathered(add_operands, value);
}

static PyObject *next_leaf(PyObject *iterator) {
    PyObject *next = PyIter_Next(iterator);
    if (!next && !PyErr_Occurred())
        PyErr_SetString(oxpy.errors[OX_E_TRACE], "a list or dict grew while its tensors were being traced");
    return next;
}

static PyObject *take_leaves(PyObject *iterator, PyObject *tree) {
    return is_leaf(tree) ? next_leaf(iterator) : map_items(take_leaves, iterator, tree);
}

// What a mutable object holds is a nest of tuples alone, since a list or a dict has an identity of its own.
static bool add_held(PyObject *found, PyObject *value) {
    return PyTuple_Check(value) ? add_items(add_held, found, value) : PyList_Append(found, value) == 0;
}

static PyObject *tuple_leaves(PyObject *Py_UNUSED(module), PyObject *value) {
    return gathered(add_held, value);
}

// A tuple whose items stay the same is not made anew.
static PyObject *take_held(PyObject *iterator, PyObject *value) {
    if (!PyTuple_Check(value))
        return next_leaf(iterator);
    PyObject *items = mapped_items(take_held, iterator, value);
    if (!items)
        return NULL;
    bool is_same = PyList_GET_SIZE(items) == PyTuple_GET_SIZE(value);
    for (Py_ssize_t i = 0; is_same && i < PyList_GET_SIZE(items); i++)
        is_same = PyList_GET_ITEM(items, i) == PyTuple_GET_ITEM(value, i);
    Py_SETREF(items, is_same ? Py_NewRef(value) : with_items(value, items));
    return items;
}

// with_tuple_leaves(value, leaves): takes from an iterator only as many as it needs.
static PyObject *with_tuple_leaves(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    PyObject *iterator = oxpy_expect_arguments(count, 2) ? PyObject_GetIter(args[1]) : NULL;
    PyObject *value = iterator ? take_held(iterator, args[0]) : NULL;
    Py_XDECREF(iterator);
    return value;
}

// with_leaves(tree, leaves)
static PyObject *with_leaves(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    PyObject *iterator =
        oxpy_expect_arguments(count, 2) && oxpy_check_nest(args[0]) ? PyObject_GetIter(args[1]) : NULL;
    PyObject *tree = iterator ? take_leaves(iterator, args[0]) : NULL;
    Py_XDECREF(iterator);
    return tree;
}

// The items of `tree` in the order of `model`'s; None if the two are not nests of one kind.
static PyObject *items_like(PyObject *model, PyObject *tree) {
    if (PyDict_Check(model) && PyDict_Check(tree))
        return oxpy_call_python("values_like", (PyObject *[]){model, tree}, 2, NULL);
    return is_sequence(model) && is_sequence(tree) ? PySequence_List(tree) : Py_NewRef(Py_None);
}

// Appends the leaves of `tree`. Returns whether it is nested as `model` is, or -1 on failure.
static int collect(PyObject *model, PyObject *tree, PyObject *found) {
    if (is_leaf(model) || is_leaf(tree))
        return !is_leaf(model) || !is_leaf(tree) ? 0 : PyList_Append(found, tree) < 0 ? -1 : 1;
    PyObject *models = enter(model);
    if (!models)
        return -1;
    PyObject *items = model == tree ? Py_NewRef(models) : items_like(model, tree);
    int is_like = !items ? -1 : PyList_Check(items) && PyList_GET_SIZE(items) == PyList_GET_SIZE(models);
    for (Py_ssize_t i = 0; is_like == 1 && i < PyList_GET_SIZE(items); i++)
        is_like = collect(PyList_GET_ITEM(models, i), PyList_GET_ITEM(items, i), found);
    Py_XDECREF(items);
    leave(models);
    return is_like;
}

static PyObject *collected(PyObject *model, PyObject *tree) {
    PyObject *found = oxpy_check_nest(tree) ? PyList_New(0) : NULL;
    int is_like = found ? collect(model, tree, found) : -1;
    if (is_like != 1)
        Py_XSETREF(found, is_like ? NULL : Py_NewRef(Py_None));
    return found;
}

// leaves(tree)
static PyObject *leaves(PyObject *Py_UNUSED(module), PyObject *tree) {
    return collected(tree, tree);
}

// leaves_like(model, tree)
static PyObject *leaves_like(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    return oxpy_expect_arguments(count, 2) ? collected(args[0], args[1]) : NULL;
}

// check_nest(object): returns it.
static PyObject *check_nest(PyObject *Py_UNUSED(module), PyObject *object) {
    return oxpy_check_nest(object) ? Py_NewRef(object) : NULL;
}

PyMethodDef oxpy_nest_functions[] = {
    {"check_nest", check_nest, METH_O, NULL},
    {"operands_in", operands_in, METH_O, NULL},
    {"leaves", leaves, METH_O, NULL},
    OXPY_FAST("leaves_like", leaves_like),
    OXPY_FAST("map_leaves", map_leaves),
    OXPY_FAST("map_operands", map_operands),
    OXPY_FAST("with_leaves", with_leaves),
    {"tuple_leaves", tuple_leaves, METH_O, NULL},
    OXPY_FAST("with_tuple_leaves", with_tuple_leaves),
    {0},
};
