// The `scope` context manager. It is in C because a module enters one on every call.
#include "py/module.h"

#include "trace/interface.h"

typedef struct {
    oxpy_graph *graph; // owned
    ox_id outer;
} entry;

typedef struct {
    PyObject_HEAD
    PyObject *name;
    OX_VEC(entry) entries; // one object may be entered again before it is left
} scope_object;

static PyObject *scope_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    static char *names[] = {"name", NULL};
    PyObject *name;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "U:scope", names, &name))
        return NULL;
    scope_object *self = (scope_object *)type->tp_alloc(type, 0);
    if (self)
        self->name = Py_NewRef(name);
    return (PyObject *)self;
}

static int scope_traverse(scope_object *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(self->name);
    for (uint32_t i = 0; i < self->entries.count; i++)
        Py_VISIT(self->entries.items[i].graph);
    return 0;
}

static void scope_dealloc(scope_object *self) {
    PyObject_GC_UnTrack(self);
    for (uint32_t i = 0; i < self->entries.count; i++)
        Py_DECREF(self->entries.items[i].graph);
    ox_free(self->entries.items);
    Py_DECREF(self->name);
    PyObject_GC_Del(self);
    Py_DECREF(oxpy.scope_type);
}

static PyObject *scope_enter(scope_object *self, PyObject *Py_UNUSED(unused)) {
    oxpy_graph *graph = oxpy_active();
    ox_bytes name;
    if (!graph)
        Py_RETURN_NONE;
    oxpy_call call = oxpy_begin_on(graph);
    if (!oxpy_text(self->name, "a scope's name", &name))
        return oxpy_end(&call, NULL);
    ox_id inner = ox_inner_scope(call.g, name);
    if (!call.g->error.status && ox_vec_push(&call.g->error, &self->entries, (entry){graph, call.g->scope})) {
        Py_INCREF(graph);
        call.g->scope = inner;
    }
    return oxpy_end(&call, Py_NewRef(Py_None));
}

static PyObject *scope_exit(scope_object *self, PyObject *const *Py_UNUSED(args),
                            Py_ssize_t Py_UNUSED(count)) {
    oxpy_graph *graph = oxpy_active();
    // Threads may share the object, so the entry to undo is the last one of this graph.
    for (uint32_t i = self->entries.count; graph && i--;) {
        entry *found = &self->entries.items[i];
        if (found->graph != graph)
            continue;
        graph->g.scope = found->outer;
        memmove(found, found + 1, (--self->entries.count - i) * sizeof *found);
        Py_DECREF(graph);
        break;
    }
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"__enter__", OXPY_METHOD(scope_enter), METH_NOARGS, NULL},
    OXPY_FAST("__exit__", scope_exit),
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_doc,
     "scope(name)\n--\n\nA context manager that prefixes the names of the nodes and values recorded in it."},
    {Py_tp_new, scope_new},
    {Py_tp_dealloc, scope_dealloc},
    {Py_tp_traverse, scope_traverse},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec oxpy_scope_spec = {"oxtrace.scope", sizeof(scope_object), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE, slots};
