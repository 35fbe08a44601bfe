"""ONNX local functions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, overload

import numpy as np

from oxtrace import _core
from oxtrace._core import Tensor
from oxtrace._errors import ArgumentError, TraceError
from oxtrace._tree import leaves, with_leaves

P = ParamSpec("P")
R = TypeVar("R")


def _is_computed(value: object) -> bool:
    return isinstance(value, (Tensor, np.ndarray)) or hasattr(value, "__oxtrace_tensor__")


def _replaced(nest: Any, found: list[Any], places: list[int], tensors: tuple[Tensor, ...]) -> Any:
    """The nest, whose leaves are `found`, with the tensors in those places."""
    for i, place in enumerate(places):
        found[place] = tensors[i]
    return with_leaves(nest, found)


def _call(name: str, body: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    arguments = (args, kwargs or None)
    given = leaves(arguments)
    inputs_at = [i for i, leaf in enumerate(given) if isinstance(leaf, Tensor)]
    returned: list[Any] = []

    def traced(*inputs: Tensor) -> tuple[Any, ...]:
        before = list(map(_core.value_id, inputs))
        inner_args, inner_kwargs = _replaced(arguments, given, inputs_at, inputs)
        result = body(*inner_args, **(inner_kwargs or {}))
        if before != list(map(_core.value_id, inputs)):
            raise TraceError(
                f"the function '{name}' changes an argument in place, which its caller would not see"
            )
        found = leaves(result)
        outputs_at = [i for i, leaf in enumerate(found) if _is_computed(leaf)]
        returned[:] = result, found, outputs_at
        return tuple(map(found.__getitem__, outputs_at))

    outputs = _core.call_function(name, traced, tuple(map(given.__getitem__, inputs_at)))
    result, found, outputs_at = returned
    return _replaced(result, found, outputs_at, outputs)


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
