"""Type stubs for Tensor's methods and for the top-level functions, from the signatures that they report."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from oxtrace._tensor import namespace, placement, table

_PREAMBLE = """\
# ruff: noqa
# fmt: off
import builtins
from typing import Any, type_check_only

import numpy as np

from oxtrace._core import Tensor
from oxtrace._tensor.search import MinAndMax, ValuesAndIndices
"""
_SPLITTING = ("chunk", "split", "split_with_sizes", "unbind")


def _definition(name: str, function: Any) -> str:
    signature = inspect.signature(function)
    parameters = [
        parameter.replace(
            annotation="Any", default=parameter.empty if parameter.default is parameter.empty else ...
        )
        for parameter in signature.parameters.values()
    ]
    listed = str(inspect.Signature(parameters)).replace("'", "").replace("Ellipsis", "...")
    listed = listed.replace("(self: Any", "(self")
    result = signature.return_annotation
    if result is signature.empty:
        result = "tuple[Tensor, ...]" if name in _SPLITTING else "Tensor"
    return f"def {name}{listed} -> {'builtins.' * (result in ('bool', 'int'))}{result}: ..."


def methods() -> str:
    lines = [f"    {_definition(name, method)}" for name, method in sorted(table.METHODS.items())]
    return "\n".join([_PREAMBLE, "@type_check_only\nclass Methods:", *lines, ""])


def _declaration(name: str, value: Any) -> str:
    if name in table.TOP_LEVEL:
        return _definition(name, value)
    if isinstance(value, np.dtype):
        return f"{name}: np.dtype[Any]"
    if getattr(value, "__module__", "") == placement.__name__:
        return f"{name} = placement.{value.__name__}"
    fixed = {
        "Size": "builtins.tuple[Any, ...]",
        "dtype": "np.dtype[Any]",
        "broadcast_shapes": "shapes.broadcast_shapes",
    }
    if name in fixed:
        return f"{name} = {fixed[name]}"
    if isinstance(value, type):
        return f"{name}: Any"
    return f"{name}: {'None' if value is None else f'builtins.{type(value).__name__}'}"


def functions() -> str:
    lines = [_declaration(name, getattr(namespace, name)) for name in namespace.__all__]
    imports = f"{_PREAMBLE}from oxtrace._tensor import placement, shapes\n"
    return "\n".join([imports, f"__all__ = {namespace.__all__}", "LAZY_DTYPES: tuple[str, ...]", *lines, ""])
