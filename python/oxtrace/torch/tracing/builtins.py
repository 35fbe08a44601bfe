"""`len`, `min` and `max` for traced code. They treat symbolic numbers as Python's own."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch

from oxtrace.torch.proxies.numbers import SymbolicInt
from oxtrace.torch.proxies.path import OURS
from oxtrace.torch.proxies.traced import Traced


def _len(value: Any, /) -> Any:
    return value.shape[0] if type(value) is Traced and value.ndim else len(value)


def _extreme(python: Callable[..., Any], symbolic: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def extreme(*args: Any, **kwargs: Any) -> Any:
        items = args[0] if len(args) == 1 and type(args[0]) in (list, tuple, torch.Size) else args
        kinds = set(map(type, items))
        if (
            SymbolicInt in kinds
            and kinds <= {SymbolicInt, int}
            and not kwargs
            and (args[1:] or items is not args)
        ):
            return functools.reduce(symbolic, items)
        return python(*args, **kwargs)

    return extreme


_SHADOWS = {
    "len": _len,
    "min": _extreme(min, torch.sym_min),
    "max": _extreme(max, torch.sym_max),
}
_shadowed: dict[int, dict[str, Any]] = {}


def shadow_for(function: Any) -> None:
    """Puts ours among the globals of a function's file. For all else, they do what Python's do."""
    function = inspect.unwrap(function) if hasattr(function, "__wrapped__") else function
    names = getattr(function, "__globals__", None)
    if names is None or id(names) in _shadowed or names.get("__file__", "").startswith(OURS):
        return
    _shadowed[id(names)] = names
    for name, shadow in _SHADOWS.items():
        names.setdefault(name, shadow)


def remove_shadows() -> None:
    while _shadowed:
        names = _shadowed.popitem()[1]
        for name, shadow in _SHADOWS.items():
            if names.get(name) is shadow:
                del names[name]
