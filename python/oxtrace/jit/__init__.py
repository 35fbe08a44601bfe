"""`torch.jit` for model files: its decorators leave code as it is, and `is_tracing()` is false."""

from __future__ import annotations

import builtins
import functools
import typing
from types import UnionType
from typing import Any
from typing import Final as Final

from oxtrace._compat.namespaces import attribute
from oxtrace._tensor.placement import unchanged
from oxtrace.nn import Module

__all__ = [
    "Final",
    "ScriptModule",
    "annotate",
    "export",
    "ignore",
    "interface",
    "is_scripting",
    "is_tracing",
    "isinstance",
    "script",
    "script_if_tracing",
    "script_method",
    "unused",
]
__getattr__ = functools.partial(attribute, __name__)

export = ignore = interface = script = script_if_tracing = script_method = unused = unchanged
_overload = _overload_method = _script_if_tracing = unchanged


class ScriptModule(Module):
    """A plain module, since nothing is compiled."""


def is_tracing() -> bool:
    """Always False, so that code takes the course that it takes in plain torch."""
    return False


def is_scripting() -> bool:
    """Always False, since code runs as Python."""
    return False


def annotate(the_type: Any, the_value: Any) -> Any:
    """Returns the value. The type is for TorchScript's compiler."""
    return the_value


def isinstance(obj: Any, target_type: Any) -> bool:
    """Python's `isinstance`, which also takes types such as `list[Tensor]` and looks at the items."""
    origin, items = typing.get_origin(target_type), typing.get_args(target_type)
    if origin in (typing.Union, UnionType) or type(target_type) is tuple:
        return any(isinstance(obj, kind) for kind in items or target_type)
    if target_type is Any or not builtins.isinstance(obj, origin or target_type):
        return target_type is Any
    if origin is dict and items:
        return all(isinstance(key, items[0]) and isinstance(value, items[1]) for key, value in obj.items())
    if origin is tuple and items and items[-1] is not ...:
        return len(obj) == len(items) and all(map(isinstance, obj, items))
    return not items or all(isinstance(item, items[0]) for item in obj)
