// `x[key]` and `x[key] = item`. A key with a mask or with several tensors of positions goes to Python, as
// does an assignment to one.
#include "py/tensor/object.h"

typedef enum { ITEM_FAILED, ITEM_BASIC, ITEM_ADVANCED } item_kind;

static bool is_position(PyObject *object) {
    if (PyLong_Check(object))
        return !PyBool_Check(object);
    if (!oxpy_is_tensor(object))
        return Py_IS_TYPE(object, oxpy.dim_type) || PyArray_IsScalar(object, Integer);
    const ox_type *type = oxpy_tensor_type((oxpy_tensor *)object);
    return type->rank == 0 && ox_dtype_is_integer(type->dtype) && type->dtype != OX_UINT8;
}

static bool holds_positions(PyObject *object) {
    if (oxpy_is_tensor(object)) {
        const ox_type *type = oxpy_tensor_type((oxpy_tensor *)object);
        return type->rank > 0 && ox_dtype_is_integer(type->dtype) && type->dtype != OX_UINT8;
    }
    if (PyArray_CheckExact(object))
        return PyArray_NDIM((PyArrayObject *)object) > 0 && PyArray_ISSIGNED((PyArrayObject *)object);
    bool are_ints = PyList_CheckExact(object);
    for (Py_ssize_t i = 0; are_ints && i < PyList_GET_SIZE(object); i++)
        are_ints = PyLong_CheckExact(PyList_GET_ITEM(object, i));
    return are_ints;
}

static bool read_part(oxpy_graph *graph, PyObject *object, ox_operand *operand) {
    *operand = ox_arg(0);
    return object == Py_None || oxpy_operand(graph, object, operand);
}

static item_kind read_item(oxpy_graph *graph, PyObject *object, ox_index *item) {
    bool ok = true;
    if (PySlice_Check(object)) {
        const PySliceObject *slice = (PySliceObject *)object;
        item->kind = OX_INDEX_SLICE;
        ok = read_part(graph, slice->start, &item->start) && read_part(graph, slice->stop, &item->stop) &&
             read_part(graph, slice->step, &item->step);
    } else if (object == Py_None || object == Py_Ellipsis) {
        item->kind = object == Py_None ? OX_INDEX_NEW_AXIS : OX_INDEX_ELLIPSIS;
        item->start = ox_arg(0);
    } else if (is_position(object)) {
        item->kind = OX_INDEX_SELECT;
        ok = oxpy_operand(graph, object, &item->start);
    } else {
        return ITEM_ADVANCED;
    }
    return ok ? ITEM_BASIC : ITEM_FAILED;
}

typedef struct {
    ox_index *items;
    size_t count;
    size_t advanced,
        place;       // how many items are not basic, and the last of those; each stands as a whole slice
    PyObject *other; // that item, borrowed
} parsed_key;

static bool read_key(oxpy_graph *graph, PyObject *object, parsed_key *key) {
    bool is_tuple = PyTuple_Check(object);
    *key = (parsed_key){.count = is_tuple ? (size_t)PyTuple_GET_SIZE(object) : 1};
    key->items = ox_arena_array(&graph->g.scratch, ox_index, key->count + 1);
    for (size_t i = 0; key->items && i < key->count; i++) {
        PyObject *item = is_tuple ? PyTuple_GET_ITEM(object, (Py_ssize_t)i) : object;
        item_kind kind = read_item(graph, item, &key->items[i]);
        if (kind == ITEM_FAILED)
            return false;
        if (kind == ITEM_ADVANCED) {
            key->items[i] = (ox_index){.kind = OX_INDEX_SLICE};
            key->advanced++;
            key->place = i;
            key->other = item;
        }
    }
    return key->items != NULL;
}

static ox_id select_view(oxpy_graph *graph, PyObject *self, const parsed_key *key) {
    ox_id value = oxpy_tensor_value(graph, (oxpy_tensor *)self);
    return value ? ox_tensor_index(&graph->g, value, key->items, key->count) : 0;
}

static PyObject *call_indexing(oxpy_graph *graph, const char *function, PyObject *const *args, size_t count) {
    graph->open_lowerings++;
    PyObject *result = oxpy_call_python(function, args, count, NULL);
    graph->open_lowerings--;
    return result;
}

static PyObject *get_item(oxpy_graph *graph, PyObject *self, PyObject *object) {
    parsed_key key;
    ox_operand positions;
    if (!read_key(graph, object, &key))
        return NULL;
    if (!key.advanced)
        return oxpy_wrap_result(graph, select_view(graph, self, &key), OX_GIVES_PART, &self, 1);
    if (key.advanced > 1 || !holds_positions(key.other))
        return call_indexing(graph, "get_item", (PyObject *[]){self, object}, 2);
    ox_id value =
        oxpy_operand(graph, key.other, &positions) ? oxpy_tensor_value(graph, (oxpy_tensor *)self) : 0;
    value = value ? ox_tensor_index_with(&graph->g, value, key.items, key.count, key.place, &positions) : 0;
    return oxpy_wrap_result(graph, value, OX_GIVES_NEW, NULL, 0);
}

static PyObject *end_indexing(const oxpy_call *call, const char *what, PyObject *self, PyObject *result) {
    if (!result && ((oxpy_tensor *)self)->graph == call->graph)
        oxpy_blame_call(call->g, what, OX_OPERANDS(ox_arg(((oxpy_tensor *)self)->value)));
    return oxpy_end(call, result);
}

PyObject *oxpy_tensor_get_item(PyObject *self, PyObject *key) {
    oxpy_call call;
    if (!oxpy_begin(&call, "Indexing a Tensor"))
        return NULL;
    return end_indexing(&call, "indexing", self, get_item(call.graph, self, key));
}

// After `x[key] += 1` has changed x through a view, Python assigns that view to the place where it is
// already.
static bool is_there_already(ox_graph *g, const oxpy_tensor *self, ox_id view, PyObject *object) {
    const oxpy_tensor *item = (oxpy_tensor *)object;
    return oxpy_is_tensor(object) && item->alias == OXPY_VIEW &&
           item->base == (self->alias == OXPY_VIEW ? self->base : self) &&
           ox_tensor_replay(g, item->chain, item->origin, item->base->value) == view;
}

static PyObject *set_item(oxpy_graph *graph, PyObject *self, PyObject *object, PyObject *item) {
    ox_graph *g = &graph->g;
    oxpy_tensor *tensor = (oxpy_tensor *)self;
    ox_operand operand;
    parsed_key key;
    if (!oxpy_operand(graph, item, &operand) || !read_key(graph, object, &key))
        return NULL;
    if (key.advanced)
        return call_indexing(graph, "set_item", (PyObject *[]){self, object, item}, 3);
    ox_id view = select_view(graph, self, &key);
    if (!view || g->error.status)
        return NULL;
    ox_use_sizes(g, view, OX_ALL_AXES);
    ox_use_sizes(g, tensor->value, OX_ALL_AXES);
    if (is_there_already(g, tensor, view, item))
        Py_RETURN_NONE;
    ox_id whole = ox_tensor_write_back(g, view, tensor->value, ox_tensor_assigned(g, &operand, view));
    return oxpy_tensor_store(tensor, ox_tensor_fold(g, whole)) ? Py_NewRef(Py_None) : NULL;
}

int oxpy_tensor_set_item(PyObject *self, PyObject *key, PyObject *item) {
    oxpy_call call;
    if (!item) {
        PyErr_SetString(oxpy.errors[OX_E_ARGUMENT], "the elements of a Tensor cannot be deleted");
        return -1;
    }
    if (!oxpy_begin(&call, "Assigning to a Tensor"))
        return -1;
    PyObject *result = end_indexing(&call, "assigning to", self, set_item(call.graph, self, key, item));
    Py_XDECREF(result);
    return result ? 0 : -1;
}
