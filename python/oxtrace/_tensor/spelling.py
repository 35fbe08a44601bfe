"""Calls that do not fit a function's parameters as they stand, and a function's signature."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from oxtrace import _core
from oxtrace._core import Tensor
from oxtrace._errors import ArgumentError, DTypeError, ShapeError, suggestion
from oxtrace._tensor import pointwise, search
from oxtrace._tensor.lowering import is_float, own_tensor, same, tensor_of

if TYPE_CHECKING:
    import inspect

_SYNONYMS = (
    ("dim", "dims", "axis", "axes"),
    ("keepdim", "keepdims"),
    ("input", "self", "tensor", "x", "a"),
    ("size", "shape", "sizes"),
    ("split_size", "split_size_or_sections", "split_sizes"),
    ("other", "mat2", "vec2", "vec"),
    ("dim0", "axis0"),
    ("dim1", "axis1"),
    ("correction", "ddof"),
    ("shifts", "shift"),
    ("end", "stop"),
    ("p", "ord"),
)


def _respelled(function: _core.Function, keyword: str) -> str:
    names = next((names for names in _SYNONYMS if keyword in names), ())
    for name in (keyword, *names):
        if name in function._parameters:
            return sys.intern(name)
    hint = suggestion(keyword, list(function._parameters))
    raise ArgumentError(f"{function!r} takes no argument '{keyword}'{hint}")


def _stored(result: Any, out: Any) -> Tensor:
    if type(out) is not Tensor or type(result) is not Tensor:
        raise ArgumentError("`out` takes one Tensor, for a function with one result")
    if result.dim() != out.dim() or not all(map(same, result.shape, out.shape)):
        raise ShapeError(
            f"the result {result!r} does not have the shape of `out`, {out!r}, which cannot change"
        )
    if is_float(result.dtype) and not is_float(out.dtype):
        raise DTypeError(f"the result {result!r} cannot be stored in `out`, {out!r}")
    return out.copy_(result)


def call_respelled(function: _core.Function, /, *args: Any, **given: Any) -> Any:
    name, parameters = function.__name__, function._parameters
    if (out := given.pop("out", None)) is not None:
        return _stored(function(*args, **given), out)
    if name == "where" and len(args) == 1 and not given:
        return search.nonzero(tensor_of(args[0]), as_tuple=True)
    if name in ("round", "round_") and (len(args) > 1 or "decimals" in given):
        rounded = pointwise.round_to_decimals(tensor_of(args[0]), *args[1:], **given)
        return args[0].copy_(rounded) if function._in_place else rounded
    keywords: dict[str, Any] = {}
    for keyword, value in given.items():
        if keyword in _core.IGNORED_KEYWORDS or (keyword == "generator" and value is None):
            continue
        parameter = _respelled(function, keyword)
        if parameter in keywords or (
            not function._python and parameter in parameters[: min(len(args), function._positional)]
        ):
            raise ArgumentError(f"{function!r} was given '{parameter}' twice")
        keywords[parameter] = value
    if not args and parameters[:1] == ("input",) and "input" in keywords:
        args = (keywords.pop("input"),)
    for parameter in parameters[len(args) : function._required]:
        if parameter not in keywords:
            raise ArgumentError(f"{function!r} needs the argument '{parameter}'")
    if function._python and function._required:
        args = (own_tensor(args[0]), *args[1:])
    elif not function._python and len(args) > function._positional and not function._collects:
        raise ArgumentError(f"{function!r} takes at most {len(parameters)} arguments, not {len(args)}")
    return function(*args, **keywords)


def call_on_own_tensor(function: _core.Function, first: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A view of a parameter or an array is a view of the Tensor that stands for its memory."""
    return function(own_tensor(first), *args, **kwargs)


def signature(function: _core.Function) -> inspect.Signature:
    own = _own_signature(function)
    if not function._is_method:
        return own
    first, *others = own.parameters.values()
    return own.replace(parameters=[first.replace(name="self", kind=first.POSITIONAL_ONLY), *others])


def _own_signature(function: _core.Function) -> inspect.Signature:
    import inspect

    if function._python:
        return inspect.signature(function._python)
    parameter = inspect.Parameter
    parameters = []
    for i, name in enumerate(function._parameters):
        if function._collects and i == function._positional - 1:
            parameters.append(parameter(name, parameter.VAR_POSITIONAL))
        else:
            kind = parameter.POSITIONAL_OR_KEYWORD if i < function._positional else parameter.KEYWORD_ONLY
            parameters.append(
                parameter(name, kind, default=parameter.empty if i < function._required else None)
            )
    return inspect.Signature(parameters)
