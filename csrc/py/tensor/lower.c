// Calls a lowering that is written in C on Python objects.
#include "py/tensor/object.h"

const ox_tensor_function *oxpy_function_named(const char *name) {
    const ox_tensor_function *function = ox_tensor_functions;
    while (function->name && strcmp(function->name, name) != 0)
        function++;
    return function;
}

static bool read_argument(oxpy_graph *graph, const char *parameter, PyObject *object, ox_operand *operand) {
    bool is_dtype = parameter[0] == 'd' && strcmp(parameter, "dtype") == 0; // most are spared the call
    if (!is_dtype || object == Py_None)
        return oxpy_operand(graph, object, operand);
    *operand = ox_arg_int(oxpy_dtype(object));
    return operand->integer != 0;
}

// A float that only the model knows takes its dtype from the tensor that it meets, as Python's own would.
static bool read_beside(oxpy_graph *graph, const ox_tensor_function *function, PyObject *const *args,
                        size_t count, size_t index, ox_operand *operand) {
    PyObject *object = args[index];
    PyObject *other = index ? args[0] : count > 1 ? args[1] : NULL;
    if (oxpy_is_tensor(object) || !(Py_TYPE(object)->tp_flags & Py_TPFLAGS_HEAPTYPE) || !other ||
        strcmp(Py_TYPE(object)->tp_name, "SymbolicFloat") != 0 ||
        !PyObject_HasAttrString((PyObject *)Py_TYPE(object), "beside"))
        return read_argument(graph, function->parameters[index], object, operand);
    PyObject *last = args[count - 1] ? args[count - 1] : Py_None;
    PyObject *tensor = PyObject_CallMethod(object, "beside", "sOO", function->name, other, last);
    bool is_read = tensor && oxpy_operand(graph, tensor, operand);
    Py_XDECREF(tensor);
    return is_read;
}

PyObject *oxpy_store_result(PyObject *target, ox_id value) {
    oxpy_tensor *tensor = (oxpy_tensor *)target;
    ox_graph *g = &tensor->graph->g;
    if (tensor->base) // it is written back to its place there
        ox_use_sizes(g, tensor->base->value, OX_ALL_AXES);
    value = ox_tensor_fold(g, ox_tensor_updated(g, value, tensor->value));
    return oxpy_tensor_store(tensor, value) ? Py_NewRef(target) : NULL;
}

static PyObject *wrap_parts(oxpy_graph *graph, ox_results parts, PyObject *const *args) {
    PyObject *tuple = graph->g.error.status ? NULL : PyTuple_New(parts.count);
    for (uint32_t i = 0; tuple && i < parts.count; i++) {
        PyObject *part = oxpy_wrap_result(graph, parts.ids[i], OX_GIVES_PART, args, 1);
        if (part)
            PyTuple_SET_ITEM(tuple, i, part);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}

// Of the one or two values.
static ox_id lower_by_formula(oxpy_graph *graph, const char *name, ox_id first, ox_id second) {
    PyObject *inputs[] = {PyUnicode_FromString(name), NULL, NULL};
    inputs[1] = inputs[0] ? oxpy_wrap(graph, first) : NULL;
    inputs[2] = inputs[1] && second ? oxpy_wrap(graph, second) : NULL;
    size_t count = second ? 3 : 2;
    PyObject *result = inputs[count - 1] ? oxpy_call_python("by_formula", inputs, count, NULL) : NULL;
    ox_id value = result ? oxpy_value(graph, result) : 0;
    Py_XDECREF(inputs[0]);
    Py_XDECREF(inputs[1]);
    Py_XDECREF(inputs[2]);
    Py_XDECREF(result);
    return value;
}

static ox_id lower_integer_power(oxpy_graph *graph, const ox_operand *operands) {
    ox_graph *g = &graph->g;
    ox_operand pair[2];
    ox_dtype dtype = ox_tensor_operands(g, operands, 2, pair);
    ox_id base = ox_tensor_cast(g, ox_tensor_as(g, &pair[0], dtype), OX_INT64);
    ox_id exponent = ox_tensor_as(g, &pair[1], OX_INT64);
    return g->error.status
               ? 0
               : ox_tensor_cast(g, lower_by_formula(graph, "integer_power", base, exponent), dtype);
}

static ox_id lower(oxpy_graph *graph, const ox_tensor_function *function, const ox_operand *operands,
                   size_t count) {
    ox_graph *g = &graph->g;
    ox_dtype dtype = ox_type_of(g, operands[0].kind == OX_ARG_VALUE ? operands[0].id : 0)->dtype;
    if (ox_tensor_goes_by_type(function, dtype))
        return ox_result(ox_tensor_lower_or_repeat(g, function, operands, count), 0);
    if (dtype == OX_FLOAT64 && function->lower == ox_tensor_unary &&
        ox_target_lacks_float64((ox_op)function->variant))
        return lower_by_formula(graph, function->name, operands[0].id, 0);
    if (function->lower == ox_tensor_power && ox_tensor_is_integer_power(g, operands))
        return lower_integer_power(graph, operands);
    return function->lower(g, function->variant, operands);
}

// Whether the function records the same nodes for any sizes, or notes itself which it uses.
static bool ignores_sizes(const ox_tensor_function *function) {
    ox_lowering *lowering = function->lower;
    if (function->relation == OX_GIVES_NEW)
        return lowering == ox_tensor_matmul || lowering == ox_tensor_softmax ||
               lowering == ox_tensor_reduce || lowering == ox_tensor_join ||
               lowering == ox_tensor_masked_fill || lowering == ox_tensor_arg_extreme ||
               lowering == ox_tensor_positions;
    if (function->relation == OX_GIVES_ELEMENTWISE)
        return lowering != ox_tensor_full_like;
    return function->relation == OX_GIVES_CAST || function->relation == OX_GIVES_PERMUTED ||
           lowering == ox_tensor_unsqueeze;
}

static void use_sizes(ox_graph *g, const ox_operand *operands, size_t count) {
    for (const ox_operand *operand = operands; operand < operands + count; operand++) {
        if (operand->kind == OX_ARG_VALUE)
            ox_use_sizes(g, operand->id, OX_ALL_AXES);
        else if (operand->kind == OX_ARG_LIST)
            use_sizes(g, operand->items, operand->count);
    }
}

PyObject *oxpy_lower(oxpy_graph *graph, const ox_tensor_function *function, PyObject *const *args,
                     size_t count, bool in_place) {
    ox_graph *g = &graph->g;
    if (OX_UNLIKELY(function->lower == ox_tensor_join && PyList_Check(args[0]) &&
                    !PyList_CheckExact(args[0]) &&
                    PyObject_HasAttrString(args[0], "__oxtrace_join__"))) // only the model knows its length
        return PyObject_CallMethod(args[0], "__oxtrace_join__", "sO", function->name,
                                   count > 1 && args[1] ? args[1] : Py_None);
    ox_operand operands[OX_MAX_PARAMETERS] = {0};
    size_t read = 0;
    while (read < count && (!args[read] || read_beside(graph, function, args, count, read, &operands[read])))
        read++;
    // Reading a later argument may have run Python code that changed the first in place.
    if (read == count && count > 1 && args[0] && oxpy_is_tensor(args[0]))
        operands[0] = ox_arg(oxpy_tensor_value(graph, (oxpy_tensor *)args[0]));
    if (!ignores_sizes(function))
        use_sizes(g, operands, read);
    PyObject *result = NULL;
    if (read == count && function->split) {
        result = wrap_parts(graph, ox_tensor_lower_or_repeat(g, function, operands, count), args);
    } else if (read == count) {
        ox_id value = lower(graph, function, operands, count);
        result = in_place && args[0] ? oxpy_store_result(args[0], value)
                                     : oxpy_wrap_result(graph, value, function->relation, args, count);
    }
    if (OX_UNLIKELY(!result))
        oxpy_blame_call(g, function->name + (function->name[0] == '_'), operands, read);
    return result;
}
