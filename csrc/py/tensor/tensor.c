// The Tensor type: a graph, and the value that the tensor stands for now.
#include "py/tensor/object.h"

#include "io/encoding.h"
#include "py/inspect/debug.h"

// Most tensors die young, so a few spare ones save most allocations.
#ifdef OX_DEBUG // the sanitizers are to see each one freed
enum { MOST_SPARE = 0 };
#else
enum { MOST_SPARE = 64 };
#endif
static oxpy_tensor *spare[MOST_SPARE + 1];
static int spare_count;

PyObject *oxpy_wrap(oxpy_graph *graph, ox_id value) {
    if (!value || graph->g.error.status)
        return NULL;
    oxpy_tensor *tensor =
        spare_count ? (oxpy_tensor *)PyObject_Init((PyObject *)spare[--spare_count], oxpy.tensor_type)
                    : PyObject_GC_New(oxpy_tensor, oxpy.tensor_type);
    if (!tensor)
        return NULL;
    tensor->graph = (oxpy_graph *)Py_NewRef(graph);
    tensor->value = value;
    tensor->body = graph->g.body;
    tensor->alias = OXPY_OWNER;
    tensor->layout = OXPY_CONTIGUOUS;
    tensor->is_parameter = false;
    tensor->view_count = 0;
    tensor->base = NULL;
    tensor->writes = NULL;
    tensor->strides = NULL;
    tensor->check = NULL;
    if (OX_UNLIKELY(graph->detaches))
        ox_value_at(&graph->g, value)->is_detached = true;
    PyObject_GC_Track(tensor);
    return (PyObject *)tensor;
}

PyObject *oxpy_wrap_all(oxpy_graph *graph, const ox_id *values, size_t count) {
    PyObject *tuple = graph->g.error.status ? NULL : PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; tuple && i < count; i++) {
        PyObject *tensor = oxpy_wrap(graph, values[i]);
        if (tensor)
            PyTuple_SET_ITEM(tuple, (Py_ssize_t)i, tensor);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}

static void tensor_dealloc(oxpy_tensor *self) {
    PyObject_GC_UnTrack(self);
    if (self->alias == OXPY_VIEW)
        self->base->view_count--;
    Py_XDECREF(self->base);
    Py_XDECREF(self->check);
    Py_DECREF(self->graph);
    if (spare_count < MOST_SPARE)
        spare[spare_count++] = self;
    else
        PyObject_GC_Del(self);
    Py_DECREF(oxpy.tensor_type);
}

static int tensor_traverse(oxpy_tensor *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(self->graph);
    Py_VISIT(self->base);
    Py_VISIT(self->check);
    return 0;
}

static PyObject *get_dtype(oxpy_tensor *self, void *Py_UNUSED(closure)) {
    const ox_type *type = oxpy_tensor_type(self);
    while (type->element)
        type = type->element;
    return Py_XNewRef(oxpy_numpy_dtype(type->dtype));
}

static PyObject *get_shape(oxpy_tensor *self, void *Py_UNUSED(closure)) {
    ox_use_sizes(&self->graph->g, self->value, OX_ALL_AXES);
    return oxpy_shape(self->graph, oxpy_tensor_type(self));
}

static PyObject *get_ndim(oxpy_tensor *self, void *Py_UNUSED(closure)) {
    int rank = oxpy_tensor_type(self)->rank;
    return rank == OX_NO_RANK ? Py_NewRef(Py_None) : PyLong_FromLong(rank);
}

static PyObject *get_value_type(oxpy_tensor *self, void *Py_UNUSED(closure)) {
    ox_use_sizes(&self->graph->g, self->value, OX_ALL_AXES);
    return oxpy_value_type(self->graph, oxpy_tensor_type(self));
}

static PyObject *get_graph(oxpy_tensor *self, void *Py_UNUSED(closure)) {
    return Py_NewRef(self->graph);
}

static PyObject *get_name(oxpy_tensor *self, void *Py_UNUSED(closure)) {
    oxpy_call call = oxpy_begin_on(self->graph);
    ox_text name = {.error = &call.g->error};
    ox_value_name(call.g, self->value, &name);
    size_t mark = name.size && oxpy_is_stand_in(call.g, ox_value_at(call.g, self->value));
    PyObject *result = oxpy_str((ox_bytes){ox_text_string(&name) + mark, name.size - mark});
    ox_free(name.data);
    return oxpy_end(&call, result);
}

static PyObject *get_by_callback(PyObject *self, void *function) {
    return oxpy_call_python(function, &self, 1, NULL);
}

static PyObject *tensor_repr(oxpy_tensor *self) {
    PyObject *name = get_name(self, NULL);
    if (!name)
        return NULL;
    oxpy_call call = oxpy_begin_on(self->graph);
    bool is_current =
        !self->alias || self->check || (self->alias == OXPY_VIEW && self->seen == self->base->value);
    PyObject *plain = is_current ? oxpy_wrap(self->graph, self->value) : NULL;
    PyObject *elements = plain        ? oxpy_call_python("shown", &plain, 1, NULL)
                         : is_current ? NULL
                                      : PyUnicode_New(0, 0);
    Py_XDECREF(plain);
    PyObject *result = elements ? PyUnicode_FromFormat("Tensor(%R, %s%S)", name,
                                                       ox_type_text(call.g, oxpy_tensor_type(self)), elements)
                                : NULL;
    Py_XDECREF(elements);
    Py_DECREF(name);
    return oxpy_end(&call, result);
}

static PyObject *tensor_new(PyObject *type, PyObject *args, PyObject *keywords) {
    if (keywords && PyDict_GET_SIZE(keywords))
        return PyErr_Format(oxpy.errors[OX_E_ARGUMENT], "Tensor takes no keywords; see oxtrace.tensor");
    return oxpy_delegate(type, "construct", PySequence_Fast_ITEMS(args), (size_t)PyTuple_GET_SIZE(args),
                         NULL);
}

static PyGetSetDef properties[] = {
    {"dtype", (getter)get_dtype, NULL, "The NumPy dtype of the elements; None if it is not known.", NULL},
    {"shape", (getter)get_shape, NULL, "A tuple of int and Dim; None if the rank is not known.", NULL},
    {"ndim", (getter)get_ndim, NULL, "The rank; None if it is not known.", NULL},
    {"name", (getter)get_name, NULL, "The name in the model.", NULL},
    {"value_type", (getter)get_value_type, NULL, "The whole type, also of a sequence, map or optional.",
     NULL},
    {"graph", (getter)get_graph, NULL, "The Graph that it belongs to.", NULL},
    {"producer", get_by_callback, NULL, "The node that makes it; None for an input or a weight.", "producer"},
    {"users", get_by_callback, NULL, "The nodes that read it, those inside bodies included.", "users"},
    {0},
};

enum { MOST_SLOTS = 48 };
static PyType_Slot slots[MOST_SLOTS] = {
    {Py_tp_doc,
     "A value of a traced graph. Its dtype and shape are known now, its elements when the model runs."},
    {Py_tp_new, tensor_new},
    {Py_tp_dealloc, tensor_dealloc},
    {Py_tp_traverse, tensor_traverse},
    {Py_tp_getset, properties},
    {Py_tp_repr, tensor_repr},
    {Py_tp_methods, oxpy_tensor_methods},
    {Py_tp_iter, oxpy_tensor_iterate},
    {Py_mp_length, oxpy_tensor_length},
    {Py_mp_subscript, oxpy_tensor_get_item},
    {Py_mp_ass_subscript, oxpy_tensor_set_item},
    {Py_nb_bool, oxpy_tensor_bool},
    {Py_nb_int, oxpy_tensor_int},
    {Py_nb_index, oxpy_tensor_index},
    {Py_nb_float, oxpy_tensor_float},
};

void oxpy_prepare_tensor_spec(void) {
    PyType_Slot *end = slots;
    while (end->slot && end->slot != Py_nb_add)
        end++;
    oxpy_add_operators(end);
}

PyType_Spec oxpy_tensor_spec = {"oxtrace.Tensor", sizeof(oxpy_tensor), 0,
                                Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC, slots};
