"""Traces bodies whose types must agree: two branches, or a loop's body and its next pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from oxtrace import _core, op
from oxtrace._core import Tensor, as_tensor
from oxtrace._errors import ArgumentError, DTypeError, ShapeError, TraceError
from oxtrace._types import ValueType

T = TypeVar("T")

COUNTER_AND_CONDITION = (ValueType.tensor(np.int64, ()), ValueType.tensor(np.bool_, ()))
_NUMBERS = frozenset((bool, int, float))  # they have no dtype of their own
_MOST_NESTED_RETRACES = 10
_nested_retraces = ContextVar("oxtrace.nested_retraces", default=0)


def again(trace: Callable[..., T], *arguments: Any) -> T:
    """Traces a body a second time. Nesting is limited, since each level doubles the work inside it."""
    if _nested_retraces.get() == _MOST_NESTED_RETRACES:
        raise TraceError(
            f"more than {_MOST_NESTED_RETRACES} bodies inside one another have to be traced again; give them "
            "tensors, not Python numbers, in shapes that hold for every pass"
        )
    token = _nested_retraces.set(_nested_retraces.get() + 1)
    try:
        return trace(*arguments)
    finally:
        _nested_retraces.reset(token)


def as_tuple(results: Any) -> tuple[Any, ...]:
    return tuple(results) if isinstance(results, (tuple, list)) else (results,)


def without_axis(type_: ValueType, axis: int) -> ValueType:
    if type_.shape is None:
        return type_
    if not -len(type_.shape) <= axis < len(type_.shape):
        raise ShapeError(f"cannot scan along axis {axis} of {type_}")
    shape = list(type_.shape)
    del shape[axis]
    return type_._replace(shape=shape)


class _Retrace(BaseException):
    """Abandons a body that was traced for types which turn out to be too narrow."""


def _covering(before: ValueType, after: ValueType) -> ValueType | None:
    """`before`, widened so that it also holds for `after`; None if it does already."""
    if before.kind == "optional" and after.kind != "optional":
        after = ValueType.optional(after)
    if after.kind == "unknown" or (after.dtype is None and after.element is None):
        raise DTypeError("the type of a carried value is not known; declare it with oxtrace.annotate")
    if before.kind != after.kind or before.dtype is not after.dtype:
        raise DTypeError(f"a carried value enters the loop as {before} and comes out of its body as {after}")
    if before.element and after.element:
        element = _covering(before.element, after.element)
        return element and before._replace(element=element)
    if before.shape is None:
        return None
    if after.shape is None or len(before.shape) != len(after.shape):
        return before._replace(shape=None)
    shape = [
        a if a is not None and (a == b) is True else None
        for a, b in zip(before.shape, after.shape, strict=True)
    ]
    return (
        before._replace(shape=shape)
        if any(a is not b for a, b in zip(shape, before.shape, strict=True))
        else None
    )


class Carried:
    """The values that a loop hands from pass to pass, and types that hold for every pass."""

    def __init__(self, initial: Sequence[Any]) -> None:
        self._given = list(initial)
        self.initial: list[Tensor] = []
        self.types: list[ValueType] = []
        self.changes_shape = False
        for value in initial:
            self.initial.append(tensor := as_tensor(value, None))
            self.types.append(tensor.value_type)

    def accept(self, results: Sequence[Any]) -> list[Tensor]:
        """The body's results as tensors. If the types do not hold, widens them and abandons the body."""
        if len(results) != len(self.types):
            raise ArgumentError(
                f"the loop carries {len(self.types)} values, but its body returns {len(results)}"
            )
        tensors = []
        must_retrace = False
        for i, type_ in enumerate(self.types):
            tensor = as_tensor(results[i], type_.dtype)
            if type_.dtype is None or not _core.has_type(tensor, type_):
                if type_.kind == "optional" and tensor.value_type.kind == "tensor":
                    tensor = op.Optional(tensor)  # onnx unwraps only a sequence
                must_retrace |= self._widen(i, tensor)
            tensors.append(tensor)
        if must_retrace:
            raise _Retrace(self)
        return tensors

    def _widen(self, i: int, result: Tensor) -> bool:
        before = self.types[i]
        if type(self._given[i]) in _NUMBERS and result.dtype is not None and result.dtype != before.dtype:
            # A loop that starts from a Python number starts from it in the dtype that the body gives.
            self._given[i] = self.initial[i] = as_tensor(self._given[i], result.dtype)
            self.types[i] = before._replace(dtype=result.dtype)
        if wider := _covering(self.types[i], result.value_type):
            self.types[i] = wider
            self.changes_shape = True
        return self.types[i] is not before

    def trace(
        self, body: Callable[..., tuple[Any, ...]], before: Sequence[ValueType], after: Sequence[ValueType]
    ) -> Any:
        """Traces the body, with the carried values between other inputs, until its results fit its inputs."""
        is_first = True
        while True:
            types = (*before, *self.types, *after)
            try:
                return _core.trace_body(body, types) if is_first else again(_core.trace_body, body, types)
            except _Retrace as signal:
                if signal.args[0] is not self:
                    raise
            is_first = False


def _beside(result: Any, other: Any) -> Any:
    """A Python number that one branch returns gets the dtype that the other gives."""
    if type(result) not in _NUMBERS:
        return result
    return as_tensor(result, np.float32 if type(other) is float else getattr(other, "dtype", None))


def _trace_branch(branch: Callable[[], Sequence[Any]], others: list[Any] | None) -> tuple[Any, list[Any]]:
    """The body, and its results, which are tensors or Python numbers."""
    results = []

    def body() -> tuple[Any, ...]:
        for value in branch():
            results.append(value if type(value) in _NUMBERS else as_tensor(value, None))
        if others is None:
            return tuple(results)
        if len(results) != len(others):
            raise ArgumentError(f"one branch returns {len(others)} values and the other {len(results)}")
        return tuple(map(_beside, results, others))

    return _core.trace_body(body, ()), results


def trace_branches(
    then_branch: Callable[[], Sequence[Any]], else_branch: Callable[[], Sequence[Any]]
) -> dict[str, Any]:
    """If's two attributes."""
    then_body, results = _trace_branch(then_branch, None)
    else_body, others = _trace_branch(else_branch, results)
    for i, result in enumerate(results):
        if type(result) in _NUMBERS and _beside(result, others[i]).dtype != as_tensor(result, None).dtype:
            then_body, _ = again(_trace_branch, then_branch, others)
            break
    return {"then_branch": then_body, "else_branch": else_body}
