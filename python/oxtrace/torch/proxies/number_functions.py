"""Python's own functions of numbers, in forms that also take symbolic ones.

`int(n)` has to give a real int, whatever `n` does about it, so the call itself is swapped. Each form does
what Python's does for any other argument, and so serves the replay too.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from types import BuiltinMethodType
from typing import Any

import torch

from oxtrace import _core
from oxtrace._flow.state import active
from oxtrace.torch.proxies.path import current_pass
from oxtrace.torch.proxies.sym_node import SymNode
from oxtrace.torch.proxies.sym_numbers import MATH, SYMBOLIC, node_of, number_of, one_of
from oxtrace.torch.proxies.traced import Traced


def _is_symbolic(value: Any) -> bool:
    return issubclass(type(value), SYMBOLIC)


def _is_unknown(value: Any) -> bool:
    return _is_symbolic(value) or (type(value) is Traced and not value.run.can_evaluate(value))


def _converted(kind: type, value: Any) -> Any:
    """`int(value)` or `float(value)`."""
    if type(value) is Traced:
        method = getattr(torch.Tensor, f"__{kind.__name__}__")
        return current_pass().opaque(method, (value,), {}, lambda: _converted(kind, value.item()))
    if not _is_symbolic(value):
        return kind(value)
    node = value.node.arithmetic("add", SymNode(int, 0)) if value.node.kind is bool else value.node
    return number_of(node.trunc() if kind is int else node.sym_float())


def _form(python: Callable[..., Any], symbolic: Callable[..., Any], most: int = 1) -> Callable[..., Any]:
    def form(*args: Any, **kwargs: Any) -> Any:
        is_symbolic = len(args) <= most and not kwargs and any(map(_is_unknown, args))
        return (symbolic if is_symbolic else python)(*args, **kwargs)

    return form


def _of_math(name: str, value: Any) -> Any:
    x = value if _is_symbolic(value) else _converted(float, value)
    return number_of(x.node.of_math(name)) if _is_symbolic(x) else getattr(math, name)(x)


def _log(value: Any, base: Any = None) -> Any:
    return _of_math("log", value) if base is None else _of_math("log", value) / _of_math("log", base)


def _isqrt(number: Any) -> Any:
    return _converted(int, _of_math("sqrt", number))  # exact below 2**52


def _rounding(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: function(_converted(float, value) if type(value) is Traced else value)


def _len(value: Any, /) -> Any:
    return value.shape[0] if type(value) is Traced and value.ndim else len(value)


def _is_of_the_model(value: Any) -> bool:
    """Whether it is a traced tensor, or stands for one in the replay."""
    return type(value) is Traced or (type(value) is torch.Tensor and "_traced" in vars(value))


def _is_number(value: Any) -> bool:
    return getattr(node_of(value), "kind", bool) is not bool


def _extreme(python: Callable[..., Any]) -> Callable[..., Any]:
    def of_tensors(a: Any, b: Any) -> Any:
        is_better = b > a if python is max else b < a
        if not isinstance(is_better, torch.Tensor):
            return of_numbers(a, b)
        result = torch.where(is_better, b, a)
        if type(result) is Traced and (flow := active()):  # Python gives one of the two itself
            tensors = (flow.dialect.lowered(x) for x in (a, b) if isinstance(x, torch.Tensor))
            _core.share_memory((flow.dialect.lowered(result),), tuple(map(_core.memory_owner, tensors)))
        return one_of(python.__name__, result, a, b)

    def of_numbers(a: Any, b: Any) -> Any:
        if _is_symbolic(a) or _is_symbolic(b):
            result = number_of(getattr(SymNode, python.__name__)(node_of(a), node_of(b)))
            return one_of(python.__name__, result, a, b)
        return python(a, b)

    def extreme(*args: Any, **kwargs: Any) -> Any:
        if kwargs or not args or (len(args) == 1 and isinstance(args[0], torch.Tensor)):
            return python(*args, **kwargs)
        items = args if args[1:] else tuple(args[0])
        if any(map(_is_symbolic, items)) and all(map(_is_number, items)):
            return functools.reduce(of_numbers, items)
        if any(map(_is_of_the_model, items)) and all(
            not x.ndim if isinstance(x, torch.Tensor) else _is_number(x) for x in items
        ):
            return functools.reduce(of_tensors, items)
        return python(items)

    return extreme


def _old_constructor(kind: Any) -> Callable[..., Any]:
    """`torch.LongTensor([h, w])` and its kin, which ask each item for a real number."""
    dtype = torch.float32 if kind is torch.Tensor else kind.dtype

    def form(*args: Any, **kwargs: Any) -> Any:
        is_list = len(args) == 1 and type(args[0]) in (list, tuple) and not kwargs
        return torch.tensor(args[0], dtype=dtype) if is_list else kind(*args, **kwargs)

    return form


_OLD_CONSTRUCTORS = torch.Tensor, torch.FloatTensor, torch.DoubleTensor, torch.LongTensor, torch.IntTensor
_FORMS: dict[Any, Callable[..., Any]] = {
    **{kind: _form(kind, functools.partial(_converted, kind)) for kind in (int, float)},
    **{getattr(math, name): _form(getattr(math, name), functools.partial(_of_math, name)) for name in MATH},
    **{function: _form(function, _rounding(function)) for function in (math.floor, math.ceil)},
    math.log: _form(math.log, _log, 2),
    math.pow: _form(math.pow, lambda x, y: _converted(float, x) ** _converted(float, y), 2),
    math.fabs: _form(math.fabs, lambda x: abs(_converted(float, x))),
    math.isqrt: _form(math.isqrt, _isqrt),
    **{kind: _old_constructor(kind) for kind in _OLD_CONSTRUCTORS},
    len: _len,
    min: _extreme(min),
    max: _extreme(max),
}
_BY_ID = {id(function): form for function, form in _FORMS.items()}


def symbolic_form(function: Any) -> Any:
    """What wrapped code is to call in place of `function`, which is mostly that itself."""
    if type(function) is BuiltinMethodType and type(function.__self__) is torch.Size:
        return functools.partial(math.prod, function.__self__) if function.__name__ == "numel" else function
    return _BY_ID.get(id(function), function)
