// Which tensors would share memory in PyTorch, and what an in-place write then does to each of them.
//
// A view refers straight to the tensor that owns the memory. A write goes to that owner, and a view notices
// on its next use that the owner's value has changed. Where only the layout of real memory could tell an
// alias from a copy, the tensor is a possible alias: a write to it or to its part of the base makes the other
// unusable. For an x of [n, 3], `x.t().contiguous()` is an alias if n is 1, and otherwise a copy.
//
// What an If or a Loop gives is a possible alias too: of the tensor that one side hands on, or if there are
// several, of a junction. That is an unnamed owner whose `check` is a tuple with a possible alias of each.
#include "py/tensor/object.h"

enum { MOST_WRITES_COMPARED = 64 };

typedef struct oxpy_write {
    const struct oxpy_write *earlier;
    ox_part_of_base part;
    bool is_lost; // it went to a possible alias, so the base's value does not show it
} oxpy_write;

static ox_id fail_stale(ox_graph *g, const oxpy_tensor *tensor) {
    return ox_fail(
        &g->error, OX_E_TRACE,
        "in PyTorch, a %s tensor may share memory with one that was changed in place, through `reshape`, "
        "`flatten`, `contiguous` or `unfold`, if only where a symbolic size is 1; add `.clone()` after that "
        "call, use `.view()` for an alias, or declare oxtrace.Dim(name, min=2). A branch or a loop that "
        "hands a "
        "tensor on unchanged needs that `.clone()` too",
        ox_type_text(g, oxpy_tensor_type(tensor)));
}

static oxpy_tensor *owner_of(oxpy_tensor *tensor) {
    return tensor->alias == OXPY_VIEW ? tensor->base : tensor;
}

static ox_part_of_base part_of(const oxpy_tensor *tensor) {
    return tensor->base ? (ox_part_of_base){tensor->chain, tensor->origin} : (ox_part_of_base){0};
}

static bool is_stale(ox_graph *g, oxpy_tensor *tensor) {
    const oxpy_tensor *owner = owner_of(tensor);
    bool may_alias = owner->alias == OXPY_POSSIBLE_ALIAS;
    if (!may_alias && owner->alias != OXPY_STALE_OWNER)
        return false;
    const oxpy_write *write = may_alias ? owner->base->writes : owner->writes;
    for (int count = 0; write != (may_alias ? owner->writes : NULL); write = write->earlier)
        if (++count > MOST_WRITES_COMPARED ||
            ((may_alias || write->is_lost) &&
             ox_tensor_may_overlap(g, write->part, part_of(may_alias ? owner : tensor))))
            return true;
    return false;
}

// Notes a change to a tensor's part of its base, or to an owner.
static bool note_write(const oxpy_tensor *tensor, oxpy_tensor *owner) {
    oxpy_write *write = ox_arena_array(&tensor->graph->g.arena, oxpy_write, 1);
    if (!write)
        return false;
    *write = (oxpy_write){owner->writes, part_of(tensor), false};
    owner->writes = write;
    return true;
}

static PyObject *check_of(const oxpy_tensor *tensor) {
    while (tensor->base)
        tensor = tensor->base;
    return tensor->check;
}

static Py_ssize_t link_count(PyObject *check) {
    return check && PyTuple_Check(check) ? PyTuple_GET_SIZE(check) : 0;
}

static oxpy_tensor *link_at(PyObject *check, Py_ssize_t i) {
    return (oxpy_tensor *)PyTuple_GET_ITEM(check, i);
}

// All that a write changes, for restore_tensor. The first five are for Python to read.
static PyObject *state_of(oxpy_tensor *tensor) {
    return Py_BuildValue("OIIiOiONIN", tensor, tensor->value, tensor->body, tensor->layout,
                         tensor->alias == OXPY_STALE_OWNER ? Py_True : Py_False, tensor->alias,
                         tensor->base ? (PyObject *)tensor->base : Py_None,
                         PyLong_FromVoidPtr((void *)tensor->writes), tensor->base ? tensor->chain : 0,
                         PyLong_FromVoidPtr((void *)tensor->strides));
}

static bool log_state(oxpy_tensor *tensor) {
    if (!tensor->graph->write_log)
        return true;
    PyObject *state = state_of(tensor);
    bool is_logged = state && PyList_Append(tensor->graph->write_log, state) == 0;
    Py_XDECREF(state);
    return is_logged || ox_fail(&tensor->graph->g.error, OX_E_HOST, "logging a write failed");
}

// Notes a write that went to a possible alias of this part of the owner.
static bool mark_stale(oxpy_tensor *owner, ox_part_of_base part) {
    oxpy_write *write = log_state(owner) ? ox_arena_array(&owner->graph->g.arena, oxpy_write, 1) : NULL;
    if (!write)
        return false;
    *write = (oxpy_write){owner->writes, part, true};
    owner->writes = write;
    owner->alias = OXPY_STALE_OWNER;
    return true;
}

static bool lose_write(oxpy_tensor *owner, ox_part_of_base part) {
    for (Py_ssize_t i = 0; i < link_count(owner->check); i++)
        if (!mark_stale(link_at(owner->check, i)->base, (ox_part_of_base){0}))
            return false;
    return mark_stale(owner, part);
}

static bool check_array(ox_graph *g, const oxpy_tensor *tensor) {
    PyObject *check = check_of(tensor);
    for (Py_ssize_t i = 0; i < link_count(check); i++)
        if (is_stale(g, link_at(check, i)))
            return fail_stale(g, tensor);
    if (!check || PyTuple_Check(check))
        return true;
    PyObject *result = PyErr_Occurred() ? NULL : PyObject_CallNoArgs(check);
    bool is_unchanged = result != NULL;
    Py_XDECREF(result);
    return is_unchanged || ox_fail(&g->error, OX_E_HOST, "an array has changed");
}

ox_id oxpy_alias_value(oxpy_graph *graph, oxpy_tensor *tensor) {
    ox_graph *g = &graph->g;
    if (tensor->graph != graph)
        return oxpy_fail_foreign(graph, tensor->graph, "tensor");
    if (!check_array(g, tensor))
        return 0;
    const oxpy_tensor *owner = owner_of(tensor);
    if (is_stale(g, tensor))
        return fail_stale(g, tensor);
    // What was replayed inside a body, or by a call that failed, is gone again.
    if (owner == tensor || (tensor->seen == owner->value && ox_value_is_visible(g, tensor->value)))
        return tensor->value;
    if (graph->stage != OXPY_RECORDING) // `contiguous` and `item` get here without one
        return ox_fail(&g->error, OX_E_TRACE,
                       "a view of a tensor that has changed since needs an active trace");
    ox_id value = ox_tensor_replay(g, tensor->chain, tensor->origin, owner->value);
    if (value) {
        tensor->value = value;
        tensor->seen = owner->value;
    }
    return value;
}

static PyObject *wrap_view(oxpy_graph *graph, ox_id value, oxpy_tensor *parent, uint8_t layout) {
    bool is_nested = parent->alias == OXPY_VIEW;
    ox_id chain = value;
    if (is_nested)
        chain = ox_tensor_shorten(&graph->g, ox_tensor_replay(&graph->g, value, parent->value, parent->chain),
                                  parent->origin);
    oxpy_tensor *view = (oxpy_tensor *)oxpy_wrap(graph, ox_tensor_fold(&graph->g, value));
    if (!view)
        return NULL;
    view->alias = OXPY_VIEW;
    view->layout = layout > parent->layout ? layout : parent->layout;
    view->base = (oxpy_tensor *)Py_NewRef(owner_of(parent));
    view->base->view_count++;
    view->seen = view->base->value;
    view->chain = chain;
    view->origin = is_nested ? parent->origin : parent->value;
    return (PyObject *)view;
}

void oxpy_tensor_mark_possible_alias(oxpy_tensor *tensor, oxpy_tensor *source) {
    oxpy_tensor *owner = owner_of(source);
    ox_part_of_base part = part_of(owner->alias == OXPY_POSSIBLE_ALIAS ? owner : source);
    tensor->alias = OXPY_POSSIBLE_ALIAS;
    tensor->base = (oxpy_tensor *)Py_NewRef(owner->alias == OXPY_POSSIBLE_ALIAS ? owner->base : owner);
    tensor->chain = part.view;
    tensor->origin = part.base;
    tensor->writes = tensor->base->writes;
}

static ox_proof shares_memory(oxpy_tensor *tensor, const ox_type *reshaped) {
    if (tensor->layout == OXPY_CONTIGUOUS)
        return OX_YES;
    const oxpy_tensor *owner = owner_of(tensor);
    if ((owner->layout != OXPY_CONTIGUOUS && !owner->strides) || (reshaped && reshaped->rank == OX_NO_RANK))
        return OX_MAYBE;
    ox_part_of_base part =
        owner == tensor ? (ox_part_of_base){tensor->value, tensor->value} : part_of(tensor);
    return ox_tensor_shares_memory(&tensor->graph->g, part, owner->strides, reshaped);
}

static PyObject *wrap_copy(oxpy_graph *graph, ox_id value, oxpy_tensor *source, ox_proof is_alias) {
    PyObject *copy = oxpy_wrap(graph, ox_tensor_fold(&graph->g, value));
    if (copy && is_alias == OX_MAYBE)
        oxpy_tensor_mark_possible_alias((oxpy_tensor *)copy, source);
    return copy;
}

PyObject *oxpy_tensor_contiguous(oxpy_graph *graph, PyObject *tensor) {
    ox_id value = oxpy_tensor_value(graph, (oxpy_tensor *)tensor);
    if (!value || !ox_check_visible(&graph->g, value))
        return NULL;
    ox_proof is_alias = shares_memory((oxpy_tensor *)tensor, NULL);
    return is_alias == OX_YES ? Py_NewRef(tensor) : wrap_copy(graph, value, (oxpy_tensor *)tensor, is_alias);
}

static bool is_permuted(PyObject *object) {
    if (object && (PyTuple_CheckExact(object) || PyList_CheckExact(object)) &&
        PySequence_Fast_GET_SIZE(object))
        object = PySequence_Fast_GET_ITEM(object, 0);
    return object && oxpy_is_tensor(object) && ((oxpy_tensor *)object)->layout == OXPY_PERMUTED;
}

PyObject *oxpy_wrap_result(oxpy_graph *graph, ox_id value, ox_relation relation, PyObject *const *args,
                           size_t count) {
    if (!value || graph->g.error.status || !ox_check_visible(&graph->g, value))
        return NULL;
    oxpy_tensor *first = count && args[0] && oxpy_is_tensor(args[0]) ? (oxpy_tensor *)args[0] : NULL;
    if (first && (relation == OX_GIVES_CAST || relation == OX_GIVES_FLATTENED) && value == first->value)
        return Py_NewRef(first);
    if (first && relation >= OX_GIVES_RESHAPED && value != first->value) {
        ox_proof is_alias = shares_memory(first, ox_type_of(&graph->g, value));
        if (is_alias != OX_YES)
            return wrap_copy(graph, value, first, is_alias);
    }
    if (first && relation >= OX_GIVES_VIEW)
        return wrap_view(graph, value, first,
                         relation == OX_GIVES_PERMUTED ? OXPY_PERMUTED
                         : relation == OX_GIVES_PART   ? OXPY_STRIDED
                                                       : OXPY_CONTIGUOUS);
    oxpy_tensor *result = (oxpy_tensor *)oxpy_wrap(graph, ox_tensor_fold(&graph->g, value));
    for (size_t i = 0; result && relation != OX_GIVES_NEW && i < count; i++)
        if (is_permuted(args[i]) && oxpy_tensor_type(result)->rank != 1)
            result->layout = OXPY_PERMUTED;
    return (PyObject *)result;
}

// A statement's body may change the elements of a tensor from outside, since those are merged afterwards.
static bool is_within_reach(const oxpy_tensor *tensor, bool keeps_shape) {
    const oxpy_graph *graph = tensor->graph;
    const ox_graph *g = &graph->g;
    ox_id home = tensor->body;
    while (home != OX_ROOT && !ox_body_at(g, home)->is_open)
        home = ox_body_at(g, home)->parent;
    return home == g->body || (keeps_shape && g->body == graph->side && home >= graph->outside);
}

static bool may_change(const oxpy_tensor *tensor, bool keeps_shape) {
    ox_graph *g = &tensor->graph->g;
    if (tensor->is_parameter || (tensor->alias == OXPY_POSSIBLE_ALIAS && tensor->base->is_parameter))
        return ox_fail(
            &g->error, OX_E_TRACE,
            "a weight or an array cannot be changed in place, nor can a view of it; a model keeps no "
            "state between runs, so change a `.clone()`, and pass state through inputs and outputs");
    return !g->error.status && ox_check_visible(g, tensor->value) &&
           (is_within_reach(tensor, keeps_shape) ||
            ox_fail(
                &g->error, OX_E_TRACE,
                "a branch, loop or function body cannot change a tensor from outside it in place; change a "
                "`.clone()`, and return that"));
}

bool oxpy_tensor_store(oxpy_tensor *tensor, ox_id value) {
    ox_graph *g = &tensor->graph->g;
    oxpy_tensor *owner = owner_of(tensor);
    if (!value || !may_change(owner, true) || !ox_check_visible(g, value))
        return false;
    ox_id whole = value;
    if (owner != tensor) {
        ox_id view = ox_tensor_replay(g, tensor->chain, tensor->origin, owner->value);
        whole = ox_tensor_fold(g, ox_tensor_write_back(g, view, owner->value, value));
        if (!whole)
            return false;
    }
    if (OX_UNLIKELY(tensor->graph->on_nodes) && !oxpy_compute_nodes(tensor->graph))
        return false;
    if (whole != owner->value && !log_state(owner))
        return false;
    if (owner->alias == OXPY_POSSIBLE_ALIAS && whole != owner->value) {
        if (!lose_write(owner->base, part_of(owner)))
            return false;
        owner->alias = OXPY_OWNER;
        owner->writes = NULL;
        Py_CLEAR(owner->base);
    } else if (whole != owner->value && !note_write(tensor, owner)) {
        return false;
    }
    if (tensor->graph->detaches || ox_value_at(g, owner->value)->is_detached) // as after `x.data.copy_(y)`
        ox_value_at(g, whole)->is_detached = true;
    tensor->value = value;
    owner->value = whole;
    if (owner != tensor)
        tensor->seen = whole;
    return true;
}

bool oxpy_tensor_become(oxpy_tensor *tensor, const oxpy_tensor *view) {
    if (!may_change(tensor, false) || !log_state(tensor))
        return false;
    if (view->alias != OXPY_VIEW || view->base != owner_of(tensor) || tensor->view_count > 1)
        return ox_fail(
            &tensor->graph->g.error, OX_E_TRACE,
            "the shape of a tensor that has views cannot change in place; use the method without `_`");
    if (!tensor->base && !note_write(tensor, tensor)) // its possible aliases are parts of the old shape
        return false;
    bool is_dense = view->layout == OXPY_CONTIGUOUS;
    tensor->layout = tensor->alias == OXPY_VIEW || is_dense ? view->layout : OXPY_PERMUTED;
    tensor->value = view->value;
    tensor->strides = NULL;
    if (tensor->alias == OXPY_VIEW)
        tensor->chain = view->chain;
    return true;
}

static void set_strides(oxpy_tensor *tensor, PyObject *tuple) {
    int rank = tuple != Py_None ? oxpy_tensor_type(tensor)->rank : 0;
    int64_t *strides = rank > 0 ? ox_arena_array(&tensor->graph->g.arena, int64_t, rank) : NULL;
    int64_t least = INT64_MAX;
    for (int i = 0; strides && i < rank && !PyErr_Occurred(); i++) {
        PyObject *item = PyTuple_GetItem(tuple, i);
        strides[i] = item ? PyLong_AsLongLong(item) : 0;
        if (strides[i] <= 0 || oxpy_tensor_type(tensor)->dims[i] == 1)
            continue;
        tensor->layout = strides[i] > least ? OXPY_PERMUTED : tensor->layout;
        least = strides[i];
    }
    tensor->strides = strides;
    tensor->layout = strides && !tensor->layout ? OXPY_STRIDED : tensor->layout;
}

// in_memory(tensor, strides or None if contiguous, is_parameter, check or None): its value as a new owner
// with that layout. Each use of it or of a view calls `check`, or else the one that a weight came with.
static PyObject *in_memory(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    oxpy_call call;
    if (!oxpy_expect_arguments(count, count < 4 ? 3 : 4) || !oxpy_begin(&call, "Making a view"))
        return NULL;
    oxpy_tensor *tensor = (oxpy_tensor *)oxpy_wrap(call.graph, oxpy_value(call.graph, args[0]));
    if (tensor) {
        set_strides(tensor, args[1]);
        tensor->is_parameter = args[2] == Py_True;
        PyObject *inherited =
            tensor->is_parameter && oxpy_is_tensor(args[0]) ? check_of((oxpy_tensor *)args[0]) : NULL;
        tensor->check = Py_XNewRef(count == 4 && args[3] != Py_None ? args[3] : inherited);
        tensor->alias = tensor->check ? OXPY_WATCHED : OXPY_OWNER;
    }
    if (PyErr_Occurred())
        Py_CLEAR(tensor);
    return oxpy_end(&call, (PyObject *)tensor);
}

// place_possible_alias(tensor, offset, strides): says where it lies in its `memory_owner`.
static PyObject *place_possible_alias(PyObject *Py_UNUSED(module), PyObject *args) {
    oxpy_tensor *tensor;
    PyObject *strides;
    long long offset;
    if (!PyArg_ParseTuple(args, "O!LO!", oxpy.tensor_type, &tensor, &offset, &PyTuple_Type, &strides))
        return NULL;
    tensor->offset = offset;
    set_strides(tensor, strides);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

bool oxpy_tensor_locate(oxpy_tensor *tensor, ox_place *place) {
    const oxpy_tensor *owner = owner_of(tensor);
    ox_part_of_base part =
        owner == tensor ? (ox_part_of_base){tensor->value, tensor->value} : part_of(tensor);
    if (((owner->base || owner->layout) && !owner->strides) ||
        !ox_tensor_locate(&tensor->graph->g, part, owner->strides, place))
        return false;
    place->offset += owner->base ? owner->offset : 0;
    return true;
}

// place_in_memory(tensor): (whether its axes may be in any order in PyTorch's memory; and its offset and
// strides in its `memory_owner`, or None if those are not known).
static PyObject *place_in_memory(PyObject *Py_UNUSED(module), PyObject *object) {
    if (!oxpy_is_tensor(object))
        return PyErr_Format(PyExc_TypeError, "expected a Tensor");
    oxpy_tensor *tensor = (oxpy_tensor *)object;
    PyObject *is_permuted = tensor->layout == OXPY_PERMUTED ? Py_True : Py_False;
    ox_place place;
    if (!oxpy_tensor_locate(tensor, &place))
        return PyTuple_Pack(2, is_permuted, Py_None);
    PyObject *strides = PyList_New(0);
    for (int i = 0; strides && i < oxpy_tensor_type(tensor)->rank; i++)
        oxpy_append(&strides, PyLong_FromLongLong(place.strides[i]));
    return strides ? Py_BuildValue("O(LN)", is_permuted, (long long)place.offset, strides) : NULL;
}

// ---- for the sides of Python's statements, whose writes are taken back and merged

// watch_writes(log or None, side, outside): see oxpy_graph. The caller keeps the log alive until it unsets
// it.
static PyObject *watch_writes(PyObject *Py_UNUSED(module), PyObject *args) {
    oxpy_graph *graph;
    PyObject *log;
    unsigned bodies[2];
    if (!PyArg_ParseTuple(args, "O!OII", oxpy.graph_type, &graph, &log, &bodies[0], &bodies[1]))
        return NULL;
    graph->write_log = PyList_Check(log) ? log : NULL;
    graph->side = bodies[0];
    graph->outside = bodies[1];
    Py_RETURN_NONE;
}

static PyObject *tensor_state(PyObject *Py_UNUSED(module), PyObject *args) {
    oxpy_tensor *tensor;
    return PyArg_ParseTuple(args, "O!", oxpy.tensor_type, &tensor) ? state_of(tensor) : NULL;
}

// restore_tensor(state)
static PyObject *restore_tensor(PyObject *Py_UNUSED(module), PyObject *state) {
    oxpy_tensor *tensor;
    oxpy_tensor saved;
    PyObject *is_lost;
    PyObject *base;
    PyObject *writes;
    PyObject *strides;
    if (!PyArg_Parse(state, "(O!IIbObOOIO)", oxpy.tensor_type, &tensor, &saved.value, &saved.body,
                     &saved.layout, &is_lost, &saved.alias, &base, &writes, &saved.chain, &strides))
        return NULL;
    tensor->value = saved.value;
    tensor->layout = saved.layout;
    tensor->alias = saved.alias;
    tensor->chain = saved.chain;
    tensor->seen = 0;
    tensor->writes = PyLong_AsVoidPtr(writes);
    tensor->strides = PyLong_AsVoidPtr(strides);
    Py_XSETREF(tensor->base, oxpy_is_tensor(base) ? (oxpy_tensor *)Py_NewRef(base) : NULL);
    Py_RETURN_NONE;
}

// store_tensor(owner, value, or None for a write that went to a possible alias of it)
static PyObject *store_tensor(PyObject *Py_UNUSED(module), PyObject *args) {
    oxpy_call call;
    oxpy_tensor *owner;
    PyObject *value;
    if (!PyArg_ParseTuple(args, "O!O", oxpy.tensor_type, &owner, &value) || !oxpy_begin(&call, "A write"))
        return NULL;
    bool is_stored = value == Py_None ? owner->base || lose_write(owner, (ox_part_of_base){0})
                                      : oxpy_tensor_store(owner, oxpy_value(call.graph, value));
    return oxpy_end(&call, is_stored ? Py_NewRef(Py_None) : NULL);
}

// place_tensor(new tensor, the body that it belongs to or 0 for its own, layout)
static PyObject *place_tensor(PyObject *Py_UNUSED(module), PyObject *args) {
    oxpy_tensor *tensor;
    unsigned body;
    uint8_t layout;
    if (!PyArg_ParseTuple(args, "O!Ib", oxpy.tensor_type, &tensor, &body, &layout))
        return NULL;
    tensor->layout = layout;
    tensor->body = body && body < tensor->graph->g.bodies.count ? body : tensor->body;
    Py_RETURN_NONE;
}

static bool add_link(PyObject *links, oxpy_tensor *owner) {
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(links); i++)
        if (((oxpy_tensor *)PyList_GET_ITEM(links, i))->base == owner)
            return true;
    oxpy_tensor *link = (oxpy_tensor *)oxpy_wrap(owner->graph, owner->value);
    if (link)
        oxpy_tensor_mark_possible_alias(link, owner);
    bool is_added = link && PyList_Append(links, (PyObject *)link) == 0;
    Py_XDECREF(link);
    return is_added;
}

// Its links go to the owners of those of any junction among these, so that no chain of junctions forms.
static oxpy_tensor *new_junction(const oxpy_tensor *like, PyObject *owners) {
    oxpy_tensor *junction = (oxpy_tensor *)oxpy_wrap(like->graph, like->value);
    PyObject *links = junction ? PyList_New(0) : NULL;
    bool ok = links != NULL;
    for (Py_ssize_t i = 0; ok && i < PyTuple_GET_SIZE(owners); i++) {
        oxpy_tensor *owner = link_at(owners, i);
        junction->is_parameter |= owner->is_parameter;
        ok = add_link(links, owner);
        for (Py_ssize_t j = 0; ok && j < link_count(owner->check); j++)
            ok = add_link(links, link_at(owner->check, j)->base);
    }
    if (!ok || !(junction->check = PyList_AsTuple(links)))
        Py_CLEAR(junction);
    Py_XDECREF(links);
    return junction;
}

// share_memory(new tensors, owners): each of the first may share memory with the others, and with the owners.
static PyObject *share_memory(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *both[2];
    if (!PyArg_ParseTuple(args, "O!O!", &PyTuple_Type, &both[0], &PyTuple_Type, &both[1]))
        return NULL;
    for (int i = 0; i < 2; i++)
        for (Py_ssize_t j = 0; j < PyTuple_GET_SIZE(both[i]); j++)
            if (!oxpy_is_tensor(PyTuple_GET_ITEM(both[i], j)) || link_at(both[i], j)->base)
                return PyErr_Format(PyExc_TypeError, "expected Tensors that own their memory");
    if (!PyTuple_GET_SIZE(both[0]))
        Py_RETURN_NONE;
    oxpy_tensor *base = PyTuple_GET_SIZE(both[1]) == 1 ? (oxpy_tensor *)Py_NewRef(link_at(both[1], 0))
                                                       : new_junction(link_at(both[0], 0), both[1]);
    if (!base)
        return NULL;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(both[0]); i++)
        oxpy_tensor_mark_possible_alias(link_at(both[0], i), base);
    Py_DECREF(base);
    Py_RETURN_NONE;
}

PyMethodDef oxpy_alias_functions[] = {
    {"watch_writes", watch_writes, METH_VARARGS, NULL},
    {"tensor_state", tensor_state, METH_VARARGS, NULL},
    {"restore_tensor", restore_tensor, METH_O, NULL},
    {"store_tensor", store_tensor, METH_VARARGS, NULL},
    {"place_tensor", place_tensor, METH_VARARGS, NULL},
    {"share_memory", share_memory, METH_VARARGS, NULL},
    OXPY_FAST("in_memory", in_memory),
    {"place_possible_alias", place_possible_alias, METH_VARARGS, NULL},
    {"place_in_memory", place_in_memory, METH_O, NULL},
    {0},
};
