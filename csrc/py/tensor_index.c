// `x[key]` and `x[key] = item`. A key that holds lists, masks or tensors with dims goes to Python.
#include "py/tensor.h"

typedef enum { KEY_FAILED, KEY_BASIC, KEY_ADVANCED } key_kind;

static bool is_position(PyObject *object) {
    if (PyLong_Check(object))
        return !PyBool_Check(object);
    if (!oxpy_is_tensor(object))
        return Py_IS_TYPE(object, oxpy.dim_type) || PyArray_IsScalar(object, Integer);
    const ox_type *type = oxpy_tensor_type((oxpy_tensor *)object);
    return type->rank == 0 && ox_dtype_is_integer(type->dtype) && type->dtype != OX_UINT8;
}

static bool read_part(oxpy_graph *graph, PyObject *object, ox_operand *operand) {
    *operand = ox_arg(0);
    return object == Py_None || oxpy_operand(graph, object, operand);
}

static key_kind read_item(oxpy_graph *graph, PyObject *object, ox_index *item) {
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
        return KEY_ADVANCED;
    }
    return ok ? KEY_BASIC : KEY_FAILED;
}

static key_kind select_view(oxpy_graph *graph, PyObject *self, PyObject *key, ox_id *view) {
    bool is_tuple = PyTuple_Check(key);
    size_t count = is_tuple ? (size_t)PyTuple_GET_SIZE(key) : 1;
    ox_index *items = ox_arena_array(&graph->g.scratch, ox_index, count + 1);
    key_kind kind = items ? KEY_BASIC : KEY_FAILED;
    for (size_t i = 0; kind == KEY_BASIC && i < count; i++)
        kind = read_item(graph, is_tuple ? PyTuple_GET_ITEM(key, (Py_ssize_t)i) : key, &items[i]);
    if (kind != KEY_BASIC)
        return kind;
    ox_id value = oxpy_tensor_value(graph, (oxpy_tensor *)self);
    *view = value ? ox_tensor_index(&graph->g, value, items, count) : 0;
    return graph->g.error.status ? KEY_FAILED : KEY_BASIC;
}

static PyObject *end_indexing(const oxpy_call *call, const char *what, PyObject *self, PyObject *result) {
    if (!result && ((oxpy_tensor *)self)->graph == call->graph)
        oxpy_blame_call(call->g, what, OX_OPERANDS(ox_arg(((oxpy_tensor *)self)->value)));
    return oxpy_end(call, result);
}

PyObject *oxpy_tensor_get_item(PyObject *self, PyObject *key) {
    oxpy_call call;
    ox_id view = 0;
    if (!oxpy_begin(&call, "Indexing a Tensor"))
        return NULL;
    key_kind kind = select_view(call.graph, self, key, &view);
    PyObject *result = kind == KEY_ADVANCED ? oxpy_call_python("_tensor.indexing", "get_item",
                                                               (PyObject *[]){self, key}, 2, NULL)
                                            : oxpy_wrap_result(call.graph, view, OX_GIVES_PART, &self, 1);
    return end_indexing(&call, "indexing", self, result);
}

// After `x[key] += 1` has changed x through a view, Python assigns that view to the place where it is
// already.
static bool is_there_already(ox_graph *g, const oxpy_tensor *self, ox_id view, PyObject *object) {
    const oxpy_tensor *item = (oxpy_tensor *)object;
    return oxpy_is_tensor(object) && item->alias == OXPY_VIEW &&
           item->base == (self->alias == OXPY_VIEW ? self->base : self) &&
           ox_tensor_replay(g, item->chain, item->origin, item->base->value) == view;
}

int oxpy_tensor_set_item(PyObject *self, PyObject *key, PyObject *item) {
    oxpy_call call;
    if (!item) {
        PyErr_SetString(oxpy.errors[OX_E_ARGUMENT], "the elements of a Tensor cannot be deleted");
        return -1;
    }
    if (!oxpy_begin(&call, "Assigning to a Tensor"))
        return -1;
    oxpy_tensor *tensor = (oxpy_tensor *)self;
    ox_graph *g = call.g;
    ox_operand operand;
    ox_id view = 0;
    key_kind kind =
        oxpy_operand(call.graph, item, &operand) ? select_view(call.graph, self, key, &view) : KEY_FAILED;
    PyObject *result = NULL;
    if (kind == KEY_ADVANCED)
        result = oxpy_call_python("_tensor.indexing", "set_item", (PyObject *[]){self, key, item}, 3, NULL);
    else if (kind == KEY_BASIC &&
             (is_there_already(g, tensor, view, item) ||
              oxpy_tensor_store(
                  tensor, ox_tensor_fold(g, ox_tensor_write_back(g, view, tensor->value,
                                                                 ox_tensor_assigned(g, &operand, view))))))
        result = Py_NewRef(Py_None);
    result = end_indexing(&call, "assigning to", self, result);
    Py_XDECREF(result);
    return result ? 0 : -1;
}
