"""One trace's paths of modules and parameters, torch's too, and the weights that the parameters became."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import itertools
from collections.abc import Callable, Container, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from oxtrace import _core
from oxtrace._core import Tensor
from oxtrace._data.arrays import as_array
from oxtrace._data.borrowed import same_bytes
from oxtrace._data.strides import View, inverse
from oxtrace._errors import BadValueError, TraceError
from oxtrace._weights.layouts import Layout, Weight
from oxtrace._weights.overlap import load_overlapping
from oxtrace._weights.sources import LazyValues, Unfilled
from oxtrace._weights.storage import Present

if TYPE_CHECKING:
    from oxtrace._graph import Graph
    from oxtrace.nn._module import Module
    from oxtrace.nn._parameter import Parameter


def join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix and name else prefix or name


def _outermost(member: Module | Parameter) -> Any:
    """The root of the member's module tree, found by following each one's first owner upwards."""
    seen = {id(member)}
    while member._owner and (owner := member._owner()) is not None:
        if id(owner) in seen or not owner._holds(member):
            break
        member = owner
        seen.add(id(member))
    return member


class Declared(NamedTuple):
    tensor: Tensor
    weight: Weight
    parameter: Parameter
    version: int  # of its storage


def _identity(parameter: Parameter) -> tuple[Any, ...]:
    return parameter._storage, parameter._view, parameter._name, parameter._is_buffer, parameter.persistent


def _traced_view(whole: Tensor, view: View) -> Tensor:
    """A strided view of a weight, recorded as nodes so that it follows when the weight is replaced."""
    flat, order = whole.reshape(-1), view.order
    if (ordered := view.permuted(order)).is_contiguous:
        part = flat[view.offset : view.offset + view.size].reshape(ordered.shape).permute(inverse(order))
    else:
        part = flat[view.of(np.arange(view.span.start, view.span.stop), view.span.start)]
    return _core.in_memory(part, None if view.is_contiguous else view.strides, True)


class GraphNames:
    """The paths and weights go by id, and keep the object so that no other can get its id."""

    def __init__(self, is_for_one_call: bool) -> None:
        self.paths: dict[int, tuple[str, object]] = {}
        self.weights: dict[tuple[Any, ...], Declared] = {}  # by what makes parameters one weight
        self.is_for_one_call = is_for_one_call  # outside a trace, where each weight is read at once
        self.running = ""  # the path of the innermost module that is being called
        self.depth = 0
        self.keys: dict[str, object] = {}  # each state-dict key's parameter
        self.stand_ins: dict[int, Any] = {}  # the parameters that stand for torch's tensors
        self.read: dict[int, tuple[Parameter, LazyValues]] = {}  # those that constants were computed from
        self.tables: dict[int, Parameter] = {}  # the weights that an embedding read first
        self._weight_names: dict[int, str] = {}
        self._numbers = itertools.count(1)

    def path(self, member: Module | Parameter) -> str:
        if id(member) not in self.paths:
            root = _outermost(member)
            is_stray = self.depth or not root._is_module
            self.add(root, root._members(), join(self.running, self.made_up(root)) if is_stray else None)
        return self.paths[id(member)][0]

    def made_up(self, member: object) -> str:
        return f"{type(member).__name__.lower()}_{next(self._numbers)}"

    def add(self, root: object, members: Iterable[tuple[str, Any]], prefix: str | None) -> None:
        """Names a tree's modules and weights by their keys, behind a prefix if another tree has one."""
        new = [(key, member) for key, member in members if id(member) not in self.paths]
        weights = {key: member for key, member in new if not callable(member)}
        if prefix is None and not self.keys.keys().isdisjoint(weights):
            prefix = self.made_up(root)
        for key, member in new:
            self.paths.setdefault(id(member), (join(prefix, key) if prefix else key, member))
        self.keys.update(
            {join(prefix, key): member for key, member in weights.items()} if prefix else weights
        )

    def is_new(self, parameter: Parameter) -> bool:
        """Whether the parameter is yet to be stored in a model, as a weight of its own."""
        return not (
            self.is_for_one_call or parameter._origin is not None or _identity(parameter) in self.weights
        )

    def has_tied_layer(self, parameter: Parameter) -> bool:
        """Whether a linear layer has the parameter under another key."""
        member = self.keys.get(parameter._name or self.path(parameter))
        owners = [key.rpartition(".")[0] for key, other in self.keys.items() if other is member]
        modules = (module for path, module in self.paths.values() if path in owners)
        return len(owners) > 1 and any(hasattr(module, "out_features") for module in modules)

    def tensor(self, parameter: Parameter, layout: Layout | None, is_kept: bool) -> Tensor:
        """The parameter in a layout. It is stored once, as it was first asked for; nodes make the others.

        A tensor that the user may keep, or a view of it, raises once the parameter has changed.
        """
        if parameter._origin is not None and not self.is_for_one_call:
            origin = parameter._origin
            if _identity(origin)[:2] == _identity(parameter)[:2]:
                return self.tensor(origin, layout, is_kept)
            is_part = origin._storage is parameter._storage and origin._storage.is_whole(origin._view)
            if is_part and origin._is_unfilled == parameter._is_unfilled:  # a filled part keeps its values
                tensor = _traced_view(self.tensor(origin, None, is_kept), parameter._view)
                return layout.store(tensor) if layout else tensor
        storage, view = parameter._storage, parameter._view
        identity = _identity(parameter)
        if self.is_for_one_call:  # a function that returns its argument must give back that very object
            identity += (id(parameter),)
        known = self.weights.get(identity)
        if (
            known is None
            or known.version != storage.version
            or storage.may_have_changed(view, known[1].values)
        ):
            known = self.weights[identity] = self._declare(parameter, layout)
        tensor, stored_as = known.tensor, known.weight.layout
        if is_kept and not self.is_for_one_call and type(known.weight.values) is not Unfilled:
            check = functools.partial(storage.check_unchanged, view, known.weight.values, known.version)
            tensor = _core.in_memory(tensor, None, True, check)
        if stored_as is layout:
            return tensor
        if stored_as:
            tensor = _core.in_memory(stored_as.restore(tensor), None, True)
        return layout.store(tensor) if layout else tensor

    def _declare(self, parameter: Parameter, layout: Layout | None) -> Declared:
        storage, view = parameter._storage, parameter._view
        name = key = parameter._name or self.path(parameter)
        layout = None if self.is_for_one_call else layout
        values = Present(storage, view) if self.is_for_one_call else storage.values(view)
        shape = layout.stored_shape(view.shape) if layout else view.shape
        while True:
            weight = tuple.__new__(Weight, (name, values, layout, parameter._is_buffer, parameter.persistent))
            tensor = _core.deferred_weight(name, values.dtype, shape, weight, layout.number if layout else 0)
            if tensor is not None:
                break
            name = f"{key}_{next(self._numbers)}"
        if self.is_for_one_call and not view.is_contiguous:
            tensor = _core.in_memory(tensor, view.strides, True)
        self.paths.setdefault(id(parameter), (name, parameter))
        self._weight_names[id(parameter)] = name
        return tuple.__new__(Declared, (tensor, weight, parameter, storage.version))

    def pin_read(self) -> None:
        """So that a graph which calls this one knows too."""
        for known in self.weights.values():
            if id(known.parameter) in self.read:
                _core.mark_detached(known.tensor, True)

    def _was_read(self, key: str, value: Any) -> bool:
        """Raises if so, unless these are the same values."""
        if (found := self.read.get(id(self.stand_ins.get(id(self.keys.get(key)))))) is None:
            return False
        with contextlib.suppress(TraceError):  # the weight itself has changed since
            old, new = found[1].array(key), as_array(value)
            if old.shape == new.shape and same_bytes(old, new.astype(old.dtype, copy=False)):
                return True
        raise BadValueError(
            f"the weight '{key}' cannot be given other values: torch computed with them while tracing, and "
            "the model holds the result; load them into the module, and trace it again"
        )

    def by_weight_name(self, state: Mapping[str, Any], weights: Container[str]) -> dict[str, Any]:
        """A module's state dict under the graph's names: tied keys merge, and unused ones are dropped."""
        state = {key: value for key, value in state.items() if not self._was_read(key, value)}
        result = {}
        for key, value in state.items():
            if key in weights or key not in self.keys:
                result[key] = value
                continue
            parameter = self.stand_ins.get(id(self.keys[key]), self.keys[key])
            known = self.weights.get(_identity(parameter)) if hasattr(parameter, "_storage") else None
            if name := self._weight_names.get(id(parameter), known and known.weight.name):
                result.setdefault(name, value)
        return result | self._through_shared_memory(state, weights)

    def _through_shared_memory(self, state: Mapping[str, Any], weights: Container[str]) -> dict[str, Any]:
        places = {known.weight.name: identity[:2] for identity, known in self.weights.items()}
        places = {name: place for name, place in places.items() if name in weights}
        loaded = {}
        for key in state:
            member = self.keys.get(key)
            parameter: Any = self.stand_ins.get(id(member), member)
            name = key if key in weights else self._weight_names.get(id(parameter))
            if name in places:
                loaded[key] = places[name]
            elif key not in weights and hasattr(parameter, "_storage"):
                loaded[key] = _identity(parameter)[:2]
        return load_overlapping(state, loaded, places)


def names_of(graph: Graph) -> GraphNames:
    try:
        names: GraphNames = graph.__dict__["_names"]
    except KeyError:
        names = graph.__dict__["_names"] = GraphNames("_is_for_one_call" in graph.__dict__)
    return names


def outside_trace(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return contextvars.Context().run(function, *args, **kwargs)
