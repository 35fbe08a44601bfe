// What control flow, which is written in Python, needs of the recorder.
#include "py/module.h"

#include "trace/body.h"
#include "trace/interface.h"

// annotate(value, dtype, shape)
static PyObject *annotate(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    oxpy_call call;
    if (!oxpy_expect_arguments(count, 3) || !oxpy_begin(&call, "oxtrace.annotate"))
        return NULL;
    ox_id value = oxpy_value(call.graph, args[0]);
    const ox_type *type = value ? oxpy_type(call.graph, args[1], args[2]) : NULL;
    return oxpy_end(&call, type ? oxpy_wrap(call.graph, ox_annotate(call.g, value, type)) : NULL);
}

// as_tensor(object, dtype or None): a new Tensor for any operand. The dtype is only for literals.
static PyObject *as_tensor(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    oxpy_call call;
    ox_operand operand;
    if (!oxpy_expect_arguments(count, 2) || !oxpy_begin(&call, "Making a tensor"))
        return NULL;
    ox_dtype dtype = args[1] == Py_None ? OX_UNDEFINED : oxpy_dtype(args[1]);
    if (PyErr_Occurred() || !oxpy_operand(call.graph, args[0], &operand))
        return oxpy_end(&call, NULL);
    return oxpy_end(&call, oxpy_wrap(call.graph, ox_operand_value(call.g, &operand, dtype)));
}

PyMethodDef oxpy_body_functions[] = {
    OXPY_FAST("annotate", annotate),
    OXPY_FAST("as_tensor", as_tensor),
    {0},
};
