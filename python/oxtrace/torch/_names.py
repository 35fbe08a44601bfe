"""The paths of torch modules and the names of their weights, within one graph."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Iterator
from typing import Any

import torch

from oxtrace import nn
from oxtrace._graph import Graph
from oxtrace.nn._names import join, names_of
from oxtrace.torch import _private


def tree(root: torch.nn.Module) -> Iterator[tuple[str, Any]]:
    """Each module and weight under each of its state-dict keys, in their order."""
    pending: list[tuple[str, torch.nn.Module, tuple[int, ...]]] = [("", root, ())]
    while pending:
        path, module, outer = pending.pop()
        yield path, module
        children, parameters, buffers = _private.members(module)
        for name, weight in (parameters | buffers).items():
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


class Names:
    """The tables go by id, and keep the object so that no other can get its id."""

    def __init__(self, graph: Graph) -> None:
        self._theirs = names_of(graph)  # oxtrace.nn's
        self.paths: dict[int, tuple[str, object]] = {}
        self._parameters = self._theirs.stand_ins
        self._keys = self._theirs.keys
        self._numbers = itertools.count(1)

    @staticmethod
    def of(graph: Graph) -> Names:
        names: Names = vars(graph).setdefault("_torch_names", Names(graph))
        return names

    def add(self, root: torch.nn.Module, prefix: str | None = None) -> None:
        """Names all that a module holds by its keys, behind a prefix if another module has one of those."""
        members = [(key, member) for key, member in tree(root) if id(member) not in self.paths]
        keys = {key: member for key, member in members if isinstance(member, torch.Tensor)}
        if prefix is None:
            is_free = self._keys.keys().isdisjoint(keys)
            prefix = "" if is_free else f"{type(root).__name__.lower()}_{next(self._numbers)}"
        for key, member in members:
            self.paths.setdefault(id(member), (join(prefix, key), member))
        self._keys.update({join(prefix, key): member for key, member in keys.items()})

    def add_port(self, port: Any, path: str) -> None:
        """Puts the weights of an oxtrace.nn module under the path of the module that it replaces."""
        if isinstance(port, nn.Module):
            for key, member in port._members():
                self._theirs.paths.setdefault(id(member), (join(path, key), member))

    def is_weight(self, tensor: torch.Tensor) -> bool:
        return id(tensor) in self.paths or isinstance(tensor, torch.nn.Parameter)

    def parameter(self, tensor: torch.Tensor) -> Any:
        """The weight as oxtrace.nn's parameter, which shares its memory."""
        if id(tensor) not in self._parameters:
            if id(tensor) not in self.paths:
                self.paths[id(tensor)] = (f"parameter_{next(self._numbers)}", tensor)
            kind = nn.Parameter if isinstance(tensor, torch.nn.Parameter) else nn.Buffer
            self._parameters[id(tensor)] = kind(tensor, name=self.paths[id(tensor)][0])
        return self._parameters[id(tensor)]
