"""The paths of torch modules and the names of their weights, within one graph."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator
from typing import Any

import torch

from oxtrace import nn
from oxtrace._graph import Graph
from oxtrace._weights.storage import values_of
from oxtrace.nn._names import join, names_of
from oxtrace.torch import _private


def tree(root: torch.nn.Module) -> Iterator[tuple[str, Any]]:
    """Each module and weight under each of its state-dict keys, in their order."""
    pending: list[tuple[str, torch.nn.Module, tuple[int, ...]]] = [("", root, ())]
    while pending:
        path, module, outer = pending.pop()
        yield path, module
        children, weights = _private.members(module)
        for name, weight in weights.items():
            if weight is not None:
                yield join(path, name), weight
        for name, child in reversed(children.items()):
            if child is not None and id(child) not in outer:
                pending.append((join(path, name), child, (*outer, id(module))))


def modules_of(function: Any) -> list[torch.nn.Module]:
    """The modules that a callable is seen to use. Others are met when they are called."""
    if isinstance(function, torch.nn.Module):
        return [function]
    if isinstance(function, functools.partial):
        used = [*modules_of(function.func), *function.args, *function.keywords.values()]
    elif inspect.ismethod(function):
        used = [function.__self__]
    elif inspect.isfunction(function := inspect.unwrap(function)):
        variables = inspect.getclosurevars(function)
        used = [*variables.nonlocals.values(), *variables.globals.values(), *(function.__defaults__ or ())]
    else:
        used = list(getattr(function, "__dict__", {}).values())
    modules = [value for value in used if isinstance(value, torch.nn.Module)]
    # The largest first, so that a model's part gets the model's name for it.
    return sorted(modules, key=lambda module: -sum(1 for _ in module.modules())) if modules[1:] else modules


class TorchNames:
    """torch's side of the graph's names, which oxtrace.nn keeps."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._names = graph, names_of(graph)
        self.paths, self._parameters = self._names.paths, self._names.stand_ins

    def path_of(self, module: torch.nn.Module, prefix: str | None = None) -> str:
        """A module's name. The first time, this names all that it holds."""
        if id(module) not in self.paths:
            with _private.without_torch_function():
                self._names.add(module, tree(module), prefix)
        return self.paths[id(module)][0]

    def add_port(self, port: Any, path: str) -> None:
        """Puts the weights of an oxtrace.nn module under the path of the module that it replaces."""
        if isinstance(port, nn.Module):
            for key, member in port._members():
                self.paths.setdefault(id(member), (join(path, key), member))

    def is_weight(self, tensor: torch.Tensor) -> bool:
        return id(tensor) in self.paths or isinstance(tensor, torch.nn.Parameter)

    def note_read(self, parameter: Any) -> None:
        """torch has computed with the weight's values, and the model may hold what it got."""
        if not self._names.read:
            self._graph._at_exit(self._names.pin_read)
        if id(parameter) not in self._names.read:
            self._names.read[id(parameter)] = parameter, values_of(parameter)

    def parameter(self, tensor: torch.Tensor) -> Any:
        """The weight as oxtrace.nn's parameter, which shares its memory."""
        if id(tensor) not in self._parameters:
            if id(tensor) not in self.paths:
                self.paths[id(tensor)] = (self._names.made_up(tensor), tensor)
            kind = nn.Parameter if isinstance(tensor, torch.nn.Parameter) else nn.Buffer
            values = getattr(tensor, "_oxtrace_values", tensor)  # of a weight that is still in its file
            self._parameters[id(tensor)] = kind(values, name=self.paths[id(tensor)][0])
        return self._parameters[id(tensor)]
