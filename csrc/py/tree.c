// Nests of tuples, lists and dicts, taken apart into their leaves and put together again. None is an empty
// nest. Each walk reads a copy of a nest's items, because the Python code that it calls could change them.
#include "py/nest.h"

static bool is_sequence(PyObject *tree) {
    return PyTuple_Check(tree) || PyList_Check(tree);
}

static bool is_leaf(PyObject *tree) {
    return !is_sequence(tree) && !PyDict_Check(tree) && tree != Py_None;
}

// A new list. On success the walk is one level deeper, until `leave`.
static PyObject *enter(PyObject *nest) {
    PyObject *items = nest == Py_None     ? PyList_New(0)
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

typedef PyObject *leaf_mapper(PyObject *context, PyObject *leaf);

static PyObject *map(leaf_mapper *mapper, PyObject *context, PyObject *tree) {
    if (is_leaf(tree))
        return mapper(context, tree);
    PyObject *items = enter(tree);
    if (!items)
        return NULL;
    bool ok = true;
    for (Py_ssize_t i = 0; ok && i < PyList_GET_SIZE(items); i++) {
        PyObject *item = map(mapper, context, PyList_GET_ITEM(items, i));
        ok = item && PyList_SetItem(items, i, item) == 0;
    }
    PyObject *mapped = !ok                       ? NULL
                       : tree == Py_None         ? Py_NewRef(tree)
                       : PyList_CheckExact(tree) ? Py_NewRef(items)
                       : PyTuple_CheckExact(tree)
                           ? PyList_AsTuple(items)
                           : oxpy_call_python("_tree", "with_items", (PyObject *[]){tree, items}, 2, NULL);
    leave(items);
    return mapped;
}

// map_leaves(function, tree)
static PyObject *map_leaves(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    return oxpy_expect_arguments(count, 2) && oxpy_check_nest(args[1])
               ? map(PyObject_CallOneArg, args[0], args[1])
               : NULL;
}

static PyObject *next_leaf(PyObject *iterator, PyObject *Py_UNUSED(leaf)) {
    PyObject *next = PyIter_Next(iterator);
    if (!next && !PyErr_Occurred())
        PyErr_SetString(oxpy.errors[OX_E_TRACE], "a list or dict grew while its tensors were being traced");
    return next;
}

// with_leaves(tree, leaves)
static PyObject *with_leaves(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    PyObject *iterator =
        oxpy_expect_arguments(count, 2) && oxpy_check_nest(args[0]) ? PyObject_GetIter(args[1]) : NULL;
    PyObject *tree = iterator ? map(next_leaf, iterator, args[0]) : NULL;
    Py_XDECREF(iterator);
    return tree;
}

// The items of `tree` in the order of `model`'s; None if the two are not nests of one kind.
static PyObject *items_like(PyObject *model, PyObject *tree) {
    if (PyDict_Check(model) && PyDict_Check(tree))
        return oxpy_call_python("_tree", "values_like", (PyObject *[]){model, tree}, 2, NULL);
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

PyMethodDef oxpy_tree_functions[] = {
    {"leaves", leaves, METH_O, NULL},
    OXPY_FAST("leaves_like", leaves_like),
    OXPY_FAST("map_leaves", map_leaves),
    OXPY_FAST("with_leaves", with_leaves),
    {0},
};
