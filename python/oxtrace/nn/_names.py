"""One trace's paths of modules and parameters, torch's too, and the weights that the parameters became."""

from __future__ import annotations

import contextvars
import itertools
from collections.abc import Callable, Container, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from oxtrace import _core
from oxtrace._core import Tensor
from oxtrace.nn._weight import Layout, Weight

if TYPE_CHECKING:
    from oxtrace._graph import Graph
    from oxtrace.nn._module import Module
    from oxtrace.nn._parameter import Parameter


def join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix and name else prefix or name


def _outermost(member: Module | Parameter) -> Any:
    """The last of the modules that hold one another, starting from the one that first held the member."""
    seen = {id(member)}
    while member._owner and (owner := member._owner()) is not None:
        if id(owner) in seen or not owner._holds(member):
            break
        member = owner
        seen.add(id(member))
    return member


class Names:
    """The paths and weights go by id, and keep the object so that no other can get its id."""

    def __init__(self) -> None:
        self.paths: dict[int, tuple[str, object]] = {}
        self.weights: dict[int, tuple[Tensor, Weight, object]] = {}
        self.running = ""  # the path of the innermost module that is being called
        self.depth = 0
        self.keys: dict[str, object] = {}  # each state-dict key's parameter
        self.stand_ins: dict[int, Any] = {}  # the parameters that stand for torch's tensors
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

    def tensor(self, parameter: Parameter, layout: Layout | None) -> Tensor:
        """The parameter in a layout. It is stored once, as it was first asked for; nodes make the others."""
        known = self.weights.get(id(parameter))
        if known is None or known[2] is not parameter._values:
            return self._declare(parameter, layout)
        tensor, weight, _ = known
        if weight.layout is layout:
            return tensor
        if weight.layout:
            tensor = weight.layout.restore(tensor)
        return layout.store(tensor) if layout else tensor

    def _declare(self, parameter: Parameter, layout: Layout | None) -> Tensor:
        name = key = parameter._name or self.path(parameter)
        values = parameter._values.sealed()
        shape = layout.stored_shape(values.shape) if layout else values.shape
        while True:
            weight = Weight(name, values, layout, parameter._is_buffer, parameter.persistent)
            tensor = _core.deferred_weight(name, values.dtype, shape, weight, layout.number if layout else 0)
            if tensor is not None:
                break
            name = f"{key}_{next(self._numbers)}"
        self.paths.setdefault(id(parameter), (name, parameter))
        self.weights[id(parameter)] = tensor, weight, parameter._values
        return tensor

    def by_weight_name(self, state: Mapping[str, Any], weights: Container[str]) -> dict[str, Any]:
        """A module's state dict has keys that are no weight's name: those of tied and of unused ones."""
        result = {}
        for key, value in state.items():
            if key in weights or key not in self.keys:
                result[key] = value
                continue
            parameter = self.stand_ins.get(id(self.keys[key]), self.keys[key])
            if (known := self.weights.get(id(parameter))) is not None:
                result.setdefault(known[1].name, value)
        return result


def names_of(graph: Graph) -> Names:
    try:
        names: Names = graph.__dict__["_names"]
    except KeyError:
        names = graph.__dict__["_names"] = Names()
    return names


def outside_trace(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return contextvars.Context().run(function, *args, **kwargs)
