// `to` and `contiguous`. Of a dtype, a device and a memory format, only the dtype means anything to a graph.
#include "py/tensor/object.h"

static bool is_named(PyObject *keyword, const char *name) {
    return PyUnicode_CompareWithASCIIString(keyword, name) == 0;
}

// The format of anything else depends on the kernel that computed it.
static bool is_given(const oxpy_tensor *tensor) {
    while (tensor->base)
        tensor = tensor->base;
    return tensor->strides || ox_value_at(&tensor->graph->g, tensor->value)->kind != OX_VALUE_NODE;
}

// PyTorch copies for a format other than the usual one, unless the tensor has it already.
static PyObject *in_format(oxpy_graph *graph, PyObject *tensor, PyObject *format, bool makes_contiguous) {
    PyObject *name = PyObject_Str(format);
    const char *text = name ? PyUnicode_AsUTF8(name) : NULL;
    bool may_copy = text && strstr(text, "channels_last");
    Py_XDECREF(name);
    if (!text)
        return NULL;
    if (!may_copy)
        return makes_contiguous ? oxpy_tensor_contiguous(graph, tensor) : Py_NewRef(tensor);
    oxpy_tensor *copy = (oxpy_tensor *)oxpy_wrap(graph, oxpy_tensor_value(graph, (oxpy_tensor *)tensor));
    if (!copy)
        return NULL;
    copy->layout = OXPY_PERMUTED;
    ox_place place;
    const ox_type *type = oxpy_tensor_type(copy);
    int64_t *strides =
        type->rank > 2 && is_given((oxpy_tensor *)tensor) && oxpy_tensor_locate((oxpy_tensor *)tensor, &place)
            ? ox_arena_array(&graph->g.arena, int64_t, type->rank)
            : NULL;
    if (!strides) {
        oxpy_tensor_mark_possible_alias(copy, (oxpy_tensor *)tensor);
        return (PyObject *)copy;
    }
    bool is_dense = true;                   // which `contiguous` asks for
    bool is_ordered = place.strides[1] > 0; // and this `to`, which takes a tie for the usual format
    int64_t least = 0;
    uint64_t stride = 1;
    for (int i = type->rank; i > 0; i--) { // the channels, then from the last axis back, then the batch
        int axis = i == type->rank ? 1 : i == 1 ? 0 : i;
        strides[axis] = (int64_t)stride;
        is_dense &= type->dims[axis] == 1 || place.strides[axis] == strides[axis];
        is_ordered &= place.strides[axis] >= least && (axis || least != place.strides[1]);
        least = (int64_t)((uint64_t)place.strides[axis] * (uint64_t)type->dims[axis]);
        stride *= (uint64_t)type->dims[axis];
    }
    copy->strides = strides;
    if (!(makes_contiguous ? is_dense : is_ordered))
        return (PyObject *)copy;
    Py_DECREF(copy);
    return Py_NewRef(tensor);
}

PyObject *oxpy_tensor_make_contiguous(PyObject *self, PyObject *const *args, Py_ssize_t count,
                                      PyObject *keywords) {
    Py_ssize_t named = keywords ? PyTuple_GET_SIZE(keywords) : 0;
    if (count + named > 1 || (named && !is_named(PyTuple_GET_ITEM(keywords, 0), "memory_format")))
        return PyErr_Format(oxpy.errors[OX_E_ARGUMENT], "contiguous takes only `memory_format`");
    oxpy_call call = oxpy_begin_on(((oxpy_tensor *)self)->graph);
    return oxpy_end(&call, count + named ? in_format(call.graph, self, args[0], true)
                                         : oxpy_tensor_contiguous(call.graph, self));
}

// Also for the flag `non_blocking`.
static bool is_device(PyObject *object) {
    static const char *const kinds[] = {"cpu", "cuda", "mps", "xpu", "xla", "meta"};
    if (!PyUnicode_Check(object)) {
        const char *type = Py_TYPE(object)->tp_name;
        return object == Py_None || PyBool_Check(object) || strcmp(type, "device") == 0 ||
               strcmp(type, "torch.device") == 0;
    }
    const char *text = PyUnicode_AsUTF8(object);
    size_t size = text ? strcspn(text, ":") : 0;
    for (uint32_t i = 0; text && i < OX_COUNT(kinds); i++)
        if (strlen(kinds[i]) == size && memcmp(kinds[i], text, size) == 0)
            return true;
    return false;
}

// A new reference to the dtype that `to` means by a dtype, a tensor or an array.
static PyObject *dtype_meant(PyObject *object) {
    bool is_dtype = PyArray_DescrCheck(object) || PyType_Check(object) || PyUnicode_Check(object);
    bool has_dtype = !is_dtype && (oxpy_is_tensor(object) || PyObject_HasAttrString(object, "shape"));
    return has_dtype ? PyObject_GetAttrString(object, "dtype") : Py_NewRef(object);
}

static PyObject *cast_to(PyObject *self, PyObject *target) {
    static const ox_tensor_function *astype;
    if (!astype)
        astype = oxpy_function_named("astype");
    oxpy_call call;
    if (!oxpy_begin(&call, "Casting a Tensor"))
        return NULL;
    PyObject *dtype = dtype_meant(target);
    PyObject *result = dtype ? oxpy_lower(call.graph, astype, (PyObject *[]){self, dtype}, 2, false) : NULL;
    Py_XDECREF(dtype);
    result = oxpy_end(&call, result);
    return result ? result : oxpy_retry_as_complex(NULL, "to", (PyObject *[]){self, target}, 2, NULL);
}

// For a call of `to` that casts nothing.
static PyObject *moved(PyObject *self, PyObject *format, PyObject *copy) {
    int copies = copy ? PyObject_IsTrue(copy) : 0;
    if (copies)
        return copies < 0 ? NULL : PyObject_CallMethod(self, "clone", NULL);
    oxpy_call call = oxpy_begin_on(((oxpy_tensor *)self)->graph);
    return oxpy_end(&call, format ? in_format(call.graph, self, format, false) : Py_NewRef(self));
}

PyObject *oxpy_tensor_to(PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords) {
    PyObject *target = NULL;
    PyObject *format = NULL;
    PyObject *copy = NULL;
    for (Py_ssize_t i = 0; keywords && i < PyTuple_GET_SIZE(keywords); i++) {
        PyObject *keyword = PyTuple_GET_ITEM(keywords, i);
        if (is_named(keyword, "dtype"))
            target = args[count + i] == Py_None ? NULL : args[count + i];
        else if (is_named(keyword, "device") || is_named(keyword, "non_blocking"))
            continue;
        else if (is_named(keyword, "memory_format"))
            format = args[count + i];
        else if (is_named(keyword, "copy"))
            copy = args[count + i];
        else
            return PyErr_Format(oxpy.errors[OX_E_ARGUMENT], "Tensor.to takes no argument '%U'", keyword);
    }
    for (Py_ssize_t i = 0; i < count; i++) {
        if (i && PyBool_Check(args[i]) && PyBool_Check(args[i - 1])) // it follows `non_blocking`
            copy = args[i];
        else if (PyArray_DescrCheck(args[i]) || !is_device(args[i]))
            target = args[i];
        if (PyErr_Occurred())
            return NULL;
    }
    PyObject *result = target ? cast_to(self, target) : Py_NewRef(self);
    if (result == self)
        Py_SETREF(result, moved(self, format, copy));
    return result;
}
