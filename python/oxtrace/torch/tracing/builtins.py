"""`len`, `min` and `max` for traced code. They treat symbolic numbers as Python's own."""

from __future__ import annotations

import inspect
from typing import Any

from oxtrace.torch.proxies.number_functions import symbolic_form
from oxtrace.torch.proxies.path import OURS

# Not `int` and `float`: as types, they have to stay what they are.
_SHADOWS = {function.__name__: symbolic_form(function) for function in (len, min, max)}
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
