// What the files of the binding share. A function here that fails returns NULL, 0 or false, with either a
// Python exception or the graph's error set; oxpy_end turns the second into the first.
#ifndef OX_PY_MODULE_H
#define OX_PY_MODULE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL oxpy_numpy_api
#ifndef OXPY_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include "trace/record.h"

typedef enum {
    OXPY_NEW,       // made, but not entered yet
    OXPY_RECORDING, // inside its `with` block
    OXPY_FINISHED,
    OXPY_DIMS_ONLY, // holds the expressions of Dims that were made apart from any trace
} oxpy_stage;

// The code objects that have recorded nodes; private to site.c.
typedef struct {
    ox_table codes;
    PyCodeObject *last_code;
    ox_id last_first, count;
} oxpy_sites;

typedef struct {
    PyObject_HEAD
    ox_graph g;
    oxpy_stage stage;
    uint32_t open_calls;     // the scratch arena is released when the last one ends
    uint32_t open_lowerings; // written in Python; their nodes get a source line when they return
    ox_arena_mark empty_scratch;
    PyObject *token;          // restores the trace that was active before this one
    PyObject *large_literals; // {(type id, fingerprint): value}, or NULL
    PyObject *on_nodes;       // in eager mode, computes what a call has recorded
    ox_id computed_end;       // the first node that it has not seen
    PyObject *write_log;      // borrowed: while a script runs, the list of what in-place writes have replaced
    ox_id side, outside;      // in this body of a statement, tensors as far out as that body may be changed
    bool detaches;            // as under `no_grad`: the values of new Tensors get `is_detached`
    bool has_detached;
    oxpy_sites sites;
} oxpy_graph;

// How a tensor shares memory in PyTorch; see tensor/alias.c. A stale owner has missed a write, which went to
// a possible alias of it.
enum { OXPY_OWNER, OXPY_VIEW, OXPY_POSSIBLE_ALIAS, OXPY_STALE_OWNER, OXPY_WATCHED };

typedef struct oxpy_tensor {
    PyObject_HEAD
    oxpy_graph *graph;
    ox_id value; // read it with oxpy_tensor_value: that of a view may be out of date, though not its type
    ox_id body;  // where the object was made, and so where it may be changed in place
    uint8_t alias, layout;
    bool is_parameter; // of a module, which a write would have to outlast the run to reach
    uint32_t view_count;
    struct oxpy_tensor *base;        // of a view or a possible alias
    ox_id seen;                      // the base's value when a view's `value` was last right
    ox_id chain, origin;             // the part of the base: a view's value and the base's, joined by nodes
    const struct oxpy_write *writes; // to an owner; of a possible alias, the earlier ones to its base
    const int64_t *strides;          // of what is no view, if its place in memory is known; else NULL
    int64_t offset;                  // of such a possible alias in its base
    PyObject *check;                 // of a watched owner: raises if its array has changed. See also alias.c.
} oxpy_tensor;

typedef struct {
    PyObject_HEAD
    oxpy_graph *graph;
    ox_sym sym; // an expression: a constant is a Python int
} oxpy_dim;

// One per process, as NumPy's own state is.
typedef struct {
    PyTypeObject *graph_type, *tensor_type, *dim_type, *op_type, *scope_type, *encoding_type;
    PyTypeObject *value_type, *sparse_type; // ValueType and EncodedSparseTensor, of oxtrace._types
    PyObject *tensor_protocol; // the name of the method by which any object can stand for a Tensor
    PyObject *callbacks;       // the module
    PyObject *errors[OX_E_HOST];
    PyObject *active; // the context variable that holds the active graph
    PyObject *dtypes[OX_DTYPE_COUNT];
    PyObject *dtype_numbers; // {what stands for a dtype: its number}
} oxpy_state;

extern oxpy_state oxpy;
extern PyType_Spec oxpy_graph_spec, oxpy_tensor_spec, oxpy_dim_spec, oxpy_op_spec, oxpy_scope_spec,
    oxpy_encoding_spec;

#define OXPY_BODY "oxtrace.body" // a capsule of this name holds a graph, and a body as its context

#define OXPY_METHOD(function) ((PyCFunction)(void (*)(void))(function))
#define OXPY_FAST(name, function) {name, OXPY_METHOD(function), METH_FASTCALL, NULL}

// ---- call.c: the frame around each call from Python

typedef struct {
    oxpy_graph *graph; // owned
    ox_graph *g;
    ox_id first_node, body;
} oxpy_call;

// The active trace, borrowed from the current context; NULL, with no exception, if there is none.
static inline oxpy_graph *oxpy_active(void) {
    PyObject *graph = NULL;
    (void)PyContextVar_Get(oxpy.active, NULL, &graph); // fails only for what is not a context variable
    Py_XDECREF(graph);
    bool is_graph = graph && PyObject_TypeCheck(graph, oxpy.graph_type);
    return is_graph && ((oxpy_graph *)graph)->stage == OXPY_RECORDING ? (oxpy_graph *)graph : NULL;
}

static inline oxpy_call oxpy_begin_on(oxpy_graph *graph) {
    Py_INCREF(graph);
    graph->open_calls++;
    return (oxpy_call){graph, &graph->g, graph->g.nodes.count, graph->g.body};
}

// Begins a call on the active trace. If there is none, raises, and the call needs no end.
bool oxpy_begin(oxpy_call *call, const char *what);

// Raises the graph's error, if it has one, and takes back the call's nodes. Returns NULL.
OX_COLD PyObject *oxpy_abort(const oxpy_call *call, PyObject *result);

// After a failed call: whether to make it again. A call outside a trace is computed node by node, so its
// graph can go on at another opset.
OX_COLD bool oxpy_moves_to_newest_opset(void);

// Gives the call's nodes their source line, and in eager mode computes them.
void oxpy_note_nodes(const oxpy_call *call);
// In eager mode only. A call that changes a tensor in place does this first, so a failure changes nothing.
OX_COLD bool oxpy_compute_nodes(oxpy_graph *graph);

// Returns `result`, or NULL with an exception if the call failed in any way.
static inline PyObject *oxpy_end(const oxpy_call *call, PyObject *result) {
    if (result && call->g->nodes.count > call->first_node && !call->g->error.status)
        oxpy_note_nodes(call);
    if (OX_UNLIKELY(!result || call->g->error.status))
        result = oxpy_abort(call, result);
    if (--call->graph->open_calls == 0)
        ox_arena_release(&call->g->scratch, call->graph->empty_scratch);
    Py_DECREF(call->graph);
    return result;
}

// Raises the error and clears it. Returns NULL.
OX_COLD PyObject *oxpy_raise(ox_error *error);

// Adds the op and its operands to the graph's error, or to a pending exception of ours.
OX_COLD void oxpy_blame_call(ox_graph *g, const char *name, const ox_operand *operands, size_t count);

// Calls a function that _callbacks.py lists.
PyObject *oxpy_call_python(const char *function, PyObject *const *args, size_t count, PyObject *keywords);

// Hands a vectorcall to such a function, with the callable as its first argument.
PyObject *oxpy_delegate(PyObject *self, const char *function, PyObject *const *args, size_t positional,
                        PyObject *keywords);

// For private methods, whose callers are our own Python code.
bool oxpy_expect_arguments(Py_ssize_t given, Py_ssize_t expected);

// The UTF-8 of a str, which lives as long as the str does.
bool oxpy_text(PyObject *object, const char *what, ox_bytes *text);
PyObject *oxpy_str(ox_bytes text);

// Takes over the reference to `item`, and clears the list if that is NULL or cannot be added.
static inline void oxpy_append(PyObject **list, PyObject *item) {
    if (!item || PyList_Append(*list, item) < 0)
        Py_CLEAR(*list);
    Py_XDECREF(item);
}

// ---- types.c

// OX_UNDEFINED, with an exception, for what is no dtype or one that ONNX lacks.
ox_dtype oxpy_dtype(PyObject *object);
ox_dtype oxpy_dtype_of_descr(PyArray_Descr *descr);
// The NumPy dtype, borrowed; None for OX_UNDEFINED.
PyObject *oxpy_numpy_dtype(ox_dtype dtype);

// From a dtype and a shape, either of which may be None, or from a ValueType and None. An unnamed dim is
// OX_UNKNOWN.
const ox_type *oxpy_type(oxpy_graph *graph, PyObject *dtype, PyObject *shape);
PyObject *oxpy_shape(oxpy_graph *graph, const ox_type *type);
PyObject *oxpy_value_type(oxpy_graph *graph, const ox_type *type);

// ---- array.c, array_read.c and array_stream.c

enum { OXPY_LARGEST_COPIED = 16 << 10 };

// An exact ndarray from anything that holds data: a list, a scalar, a torch tensor.
PyArrayObject *oxpy_as_array(PyObject *object);
ox_id oxpy_array_literal(oxpy_graph *graph, PyArrayObject *array);
ox_id oxpy_array_weight(oxpy_graph *graph, PyObject *name, PyArrayObject *array);

// The type and data of an array. Small data is copied into the scratch arena. Large data gets a source, which
// the caller releases; `name` is the weight's, or NULL.
bool oxpy_array_data(oxpy_graph *graph, PyArrayObject *array, PyObject *name, const ox_type **type,
                     ox_data *data);

// A constant's data, read-only, in memory that its owner cannot take away.
PyObject *oxpy_data_array(oxpy_graph *graph, ox_id value);

// Writes the elements of a numeric array as a file holds them.
bool oxpy_array_stream(PyArrayObject *array, ox_dtype dtype, ox_sink *sink);

// The elements row by row and in native byte order: in a new array, or in the same one if it has them so.
PyArrayObject *oxpy_array_copy(PyArrayObject *array);
PyArrayObject *oxpy_array_contiguous(PyArrayObject *array);

// ---- operand.c

OX_COLD bool oxpy_fail_foreign(oxpy_graph *graph, const oxpy_graph *owner, const char *what);

ox_id oxpy_alias_value(oxpy_graph *graph, oxpy_tensor *tensor);

// The value that a Tensor stands for in this graph. For a view whose base has changed, this records nodes.
static inline ox_id oxpy_tensor_value(oxpy_graph *graph, oxpy_tensor *tensor) {
    return tensor->graph == graph && !tensor->alias ? tensor->value : oxpy_alias_value(graph, tensor);
}

bool oxpy_other_operand(oxpy_graph *graph, PyObject *object, ox_operand *operand);

// Anything that may be an input or an attribute. The operand refers to the scratch arena, not to the object.
static inline bool oxpy_operand(oxpy_graph *graph, PyObject *object, ox_operand *operand) {
    if (!Py_IS_TYPE(object, oxpy.tensor_type))
        return oxpy_other_operand(graph, object, operand);
    ox_id value = oxpy_tensor_value(graph, (oxpy_tensor *)object);
    // Not through ox_arg: copying a struct that was just built stalls the processor.
    *operand = (ox_operand){.kind = OX_ARG_VALUE, .id = value};
    return value != 0;
}

// The value of anything that may be an input; a literal gets its own dtype.
ox_id oxpy_value(oxpy_graph *graph, PyObject *object);

// ---- tensor.c and dim.c

// A new Tensor. For value 0 it is NULL, with no exception of its own.
PyObject *oxpy_wrap(oxpy_graph *graph, ox_id value);
PyObject *oxpy_wrap_all(oxpy_graph *graph, const ox_id *values, size_t count); // a tuple
// An int or a Dim.
PyObject *oxpy_wrap_sym(oxpy_graph *graph, ox_sym sym);
// A Dim's expression in this graph, which it is copied into by the names of its symbols if need be.
ox_sym oxpy_import_dim(oxpy_graph *graph, const oxpy_dim *dim);

// ---- op.c, graph.c and encoding.c

bool oxpy_add_op_module_type(PyObject *module);
oxpy_graph *oxpy_graph_new(PyTypeObject *type, int opset, oxpy_stage stage);
PyObject *oxpy_graph_encode(oxpy_graph *graph, PyObject *const *args, Py_ssize_t count);

// ---- body.c

// Comes before the error for a value that Python needs and only the model has. A script raises, to start
// again.
bool oxpy_meet_unknown(void);

// ---- the module's functions, by file

extern PyMethodDef oxpy_op_functions[], oxpy_dim_functions[], oxpy_body_functions[],
    oxpy_module_state_functions[], oxpy_type_functions[], oxpy_array_functions[];

#endif
