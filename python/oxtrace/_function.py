"""ONNX local functions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, overload

import numpy as np

from oxtrace import _core
from oxtrace._core import Tensor
from oxtrace._errors import ArgumentError, TraceError
from oxtrace._tree import leaves, map_leaves

P = ParamSpec("P")
R = TypeVar("R")


def _is_computed(value: object) -> bool:
    return isinstance(value, Tensor | np.ndarray) or hasattr(value, "__oxtrace_tensor__")


def _call(name: str, body: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    returned = []

    def traced(*inputs: Tensor) -> tuple[Any, ...]:
        names = [tensor.name for tensor in inputs]
        remaining = iter(inputs)
        inner_args, inner_kwargs = map_leaves(
            lambda leaf: next(remaining) if isinstance(leaf, Tensor) else leaf, (args, kwargs)
        )
        returned.append(body(*inner_args, **inner_kwargs))
        if names != [_core.as_tensor(tensor, None).name for tensor in inputs]:
            raise TraceError(
                f"the function '{name}' changes an argument in place, which its caller would not see"
            )
        return tuple(filter(_is_computed, leaves(returned[0])))

    results = iter(
        _core.call_function(name, traced, tuple(x for x in leaves((args, kwargs)) if isinstance(x, Tensor)))
    )
    return map_leaves(lambda leaf: next(results) if _is_computed(leaf) else leaf, returned[0])


@overload
def function(body: Callable[P, R], /, *, name: str | None = None) -> Callable[P, R]: ...
@overload
def function(
    body: None = None, /, *, name: str | None = None
) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
def function(body: Callable[..., Any] | None = None, /, *, name: str | None = None) -> Callable[..., Any]:
    """Records each call as one node of an ONNX local function.

    Tensor arguments, and the tensors and weights that the body reads from outside, become its inputs. The
    body is traced at every call, and calls share a definition only if they recorded the same nodes.
    """
    if body is None:
        return functools.partial(function, name=name)
    label = name if name is not None else getattr(body, "__name__", type(body).__name__).strip("<>")
    if not callable(body) or not isinstance(label, str) or not label or "\0" in label:
        raise ArgumentError("oxtrace.function takes a callable, and a name that is a non-empty str")

    @functools.wraps(body, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        return body(*args, **kwargs) if _core.active_graph() is None else _call(label, body, args, kwargs)

    return call
