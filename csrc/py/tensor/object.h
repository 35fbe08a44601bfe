// What the files of the Tensor type share.
#ifndef OX_PY_TENSOR_OBJECT_H
#define OX_PY_TENSOR_OBJECT_H

#include "py/module.h"
#include "tensor/tensor.h"

// How the elements would lie in PyTorch's memory.
enum {
    OXPY_CONTIGUOUS,
    OXPY_STRIDED,  // a view with gaps or repeats
    OXPY_PERMUTED, // its axes may be in any order
};

static inline bool oxpy_is_tensor(PyObject *object) {
    return Py_IS_TYPE(object, oxpy.tensor_type);
}

static inline const ox_type *oxpy_tensor_type(const oxpy_tensor *tensor) {
    return ox_type_of(&tensor->graph->g, tensor->value);
}

// ---- alias.c

// The Tensor for the result of a function of `args`, of which only the first can have views.
PyObject *oxpy_wrap_result(oxpy_graph *graph, ox_id value, ox_relation relation, PyObject *const *args,
                           size_t count);

// The tensor itself if it is contiguous, else a copy.
PyObject *oxpy_tensor_contiguous(oxpy_graph *graph, PyObject *tensor);

// Makes a new tensor one that PyTorch may or may not keep in the memory of `source`.
void oxpy_tensor_mark_possible_alias(oxpy_tensor *tensor, oxpy_tensor *source);
// Where it lies in the tensor that owns its memory. False unless that is certain.
bool oxpy_tensor_locate(oxpy_tensor *tensor, ox_place *place);

// Gives a tensor that was just read new elements, and with it its base and all other views.
bool oxpy_tensor_store(oxpy_tensor *tensor, ox_id value);

// Turns a tensor into a view of itself, as `unsqueeze_` does.
bool oxpy_tensor_become(oxpy_tensor *tensor, const oxpy_tensor *view);

// ---- lower.c

// Makes the result of an in-place function the new value of `target`, and returns that.
PyObject *oxpy_store_result(PyObject *target, ox_id value);

// Lowers a function of at most OX_MAX_PARAMETERS arguments, of which those left out are NULL.
PyObject *oxpy_lower(oxpy_graph *graph, const ox_tensor_function *function, PyObject *const *args,
                     size_t count, bool in_place);

const ox_tensor_function *oxpy_function_named(const char *name);

// ---- function.c and dispatch.c

typedef struct {
    PyObject_HEAD
    vectorcallfunc call;
    const ox_tensor_function *lowering; // or else ...
    PyObject *python;
    PyObject *name;
    PyObject *parameters; // a tuple of interned names
    int required;
    int relation;
    int positional; // how many parameters of a lowering in C may be given by position
    char collects;  // whether the last of those takes any further arguments
    char in_place;
} oxpy_function;

extern PyObject *oxpy_ignored_keywords; // a tuple of interned names

PyObject *oxpy_function_call(PyObject *object, PyObject *const *args, size_t flags, PyObject *keywords);

// ---- slots and tables

// Writes the slots of the operators, the first of which is Py_nb_add.
void oxpy_add_operators(PyType_Slot *slot);

PyObject *oxpy_tensor_get_item(PyObject *self, PyObject *key);
int oxpy_tensor_set_item(PyObject *self, PyObject *key, PyObject *item);

PyObject *oxpy_tensor_to(PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords);
PyObject *oxpy_tensor_make_contiguous(PyObject *self, PyObject *const *args, Py_ssize_t count,
                                      PyObject *keywords);

int oxpy_tensor_bool(PyObject *self);
PyObject *oxpy_tensor_int(PyObject *self);
PyObject *oxpy_tensor_index(PyObject *self);
PyObject *oxpy_tensor_float(PyObject *self);
Py_ssize_t oxpy_tensor_length(PyObject *self);
PyObject *oxpy_tensor_iterate(PyObject *self);
PyObject *oxpy_tensor_item(PyObject *self, PyObject *unused);
PyObject *oxpy_tensor_array(PyObject *self, PyObject *args, PyObject *keywords);
PyObject *oxpy_tensor_elements(PyObject *module, PyObject *tensor);

extern PyMethodDef oxpy_tensor_methods[], oxpy_tensor_functions[], oxpy_alias_functions[];

// Python lowers a call again if it has a complex argument. Otherwise `result` stands, or if that is NULL, the
// pending error.
OX_COLD PyObject *oxpy_retry_as_complex(PyObject *result, const char *name, PyObject *const *args,
                                        size_t positional, PyObject *keywords);

// Lets `isinstance` take what stands for a Tensor for one.
bool oxpy_set_tensor_metaclass(void);

// Fills in the slots of oxpy_tensor_spec.
void oxpy_prepare_tensor_spec(void);

// Adds the types Function and Method, the functions that are lowered in C, and the ignored keywords.
bool oxpy_add_function_types(PyObject *module);

#endif
