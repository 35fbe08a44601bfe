"""Loaded models, torch modules and plain functions among modules."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterable
from typing import Any

from oxtrace import _callbacks
from oxtrace._core import active_graph
from oxtrace._errors import ArgumentError
from oxtrace._graph import Graph
from oxtrace.nn._module import Module
from oxtrace.nn._names import names_of


def _is_torch_module(function: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(function, torch.nn.Module)


class Foreign(Module):
    """Gives a callable a path. It keeps its own weights, which are in no module's state dict."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise ArgumentError(f"expected a module or a callable, not {type(function).__name__}")
        self.function = function

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        graph = active_graph()
        if graph is None or not _is_torch_module(self.function):
            return self.function(*args, **kwargs)
        training = [x for x in self.function.modules() if x.training]  # type: ignore[attr-defined]
        for module in training:  # it is part of a module that is always in inference mode
            module.training = False
        try:
            return _callbacks.wrap_torch(self.function, name=names_of(graph).path(self))(*args, **kwargs)
        finally:
            for module in training:
                module.training = True

    def extra_repr(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)


def _takes(module: Module, count: int) -> bool:
    function = module.function if isinstance(module, Foreign) else module
    if isinstance(function, Graph):
        return count == len(function.inputs) or 1 < count < len(function.inputs)
    try:
        inspect.signature(getattr(function, "forward", function)).bind(*range(count))
    except (TypeError, ValueError):
        return False
    return True


def chained(modules: Iterable[Module], value: Any, is_several: bool) -> Any:
    """A tuple is one argument, as in torch, unless only its items fit or they are a model's outputs."""
    for module in modules:
        is_spread = (
            isinstance(value, tuple) and (is_several or not _takes(module, 1)) and _takes(module, len(value))
        )
        value = module(*value) if is_spread else module(value)
        is_several = type(module) is Foreign and isinstance(module.function, Graph)
    return value
