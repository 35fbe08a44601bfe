"""Python callables as the graph attributes of If, Loop, Scan and SequenceMap, with ONNX's own signatures."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from oxtrace import _core
from oxtrace._core import Tensor, as_tensor
from oxtrace._errors import ArgumentError, DTypeError, ShapeError, TraceError
from oxtrace._types import ValueType

_COUNTER = ValueType.tensor(np.int64, ())
_CONDITION = ValueType.tensor(np.bool_, ())
_INPUT_NAMES = {
    "If": ("cond",),
    "Loop": ("M", "cond", "v_initial"),
    "Scan": ("initial_state_and_scan_inputs",),
    "SequenceMap": ("input_sequence", "additional_inputs"),
}
_MOST_NESTED_RETRACES = 10
_nested_retraces = ContextVar("oxtrace.nested_retraces", default=0)


@contextlib.contextmanager
def _tracing_again() -> Iterator[None]:
    """Each body that is traced again doubles the work for all those inside it."""
    if _nested_retraces.get() == _MOST_NESTED_RETRACES:
        raise TraceError(
            f"more than {_MOST_NESTED_RETRACES} bodies inside one another have to be traced again; give them "
            "tensors, not Python numbers, in shapes that hold for every pass"
        )
    token = _nested_retraces.set(_nested_retraces.get() + 1)
    try:
        yield
    finally:
        _nested_retraces.reset(token)


class Retrace(BaseException):
    """Abandons a body that was traced for types which turn out to be too narrow."""


def is_number(value: object) -> bool:
    """Whether it has no dtype of its own."""
    return type(value) in (bool, int, float)


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def _covering(before: ValueType, after: ValueType) -> ValueType | None:
    """`before`, widened so that it also holds for `after`; None if it does already."""
    if before.kind == "optional" and after.kind != "optional":
        after = ValueType.optional(after)
    if after.kind == "unknown" or (after.dtype is None and after.element is None):
        raise DTypeError("the type of a carried value is not known; declare it with oxtrace.annotate")
    if before.kind != after.kind or str(before.dtype) != str(after.dtype):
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
        self._numbers = {i: value for i, value in enumerate(initial) if is_number(value)}
        self.initial = [as_tensor(value, None) for value in initial]
        self.types = [tensor.value_type for tensor in self.initial]
        self.changes_shape = False

    def accept(self, results: Sequence[Any]) -> list[Tensor]:
        """The body's results as tensors. Raises Retrace, after widening the types, if those do not hold."""
        if len(results) != len(self.types):
            raise ArgumentError(
                f"the loop carries {len(self.types)} values, but its body returns {len(results)}"
            )
        tensors = [as_tensor(value, type_.dtype) for value, type_ in zip(results, self.types, strict=True)]
        must_retrace = False
        for i, tensor in enumerate(tensors):
            if self.types[i].kind == "optional" and tensor.value_type.kind == "tensor":
                tensor = tensors[i] = _core.Op("", "Optional", 0)(tensor)  # onnx unwraps only a sequence
            if i in self._numbers and tensor.dtype != self.types[i].dtype and tensor.dtype is not None:
                # A loop that starts from a Python number starts from it in the dtype that the body gives.
                self.initial[i] = as_tensor(self._numbers.pop(i), tensor.dtype)
                self.types[i] = self.types[i]._replace(dtype=tensor.dtype)
                must_retrace = True
            if wider := _covering(self.types[i], tensor.value_type):
                self.types[i] = wider
                self.changes_shape = must_retrace = True
        if must_retrace:
            raise Retrace(self)
        return tensors

    def trace(
        self, body: Callable[..., tuple[Any, ...]], before: Sequence[ValueType], after: Sequence[ValueType]
    ) -> Any:
        """Traces the body, with the carried values between other inputs, until its results fit its inputs."""
        context: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
        while True:
            try:
                with context:
                    return _core.trace_body(body, (*before, *self.types, *after))
            except Retrace as signal:
                if signal.args[0] is not self:
                    raise
            context = _tracing_again()


def trace_branches(
    then_branch: Callable[[], Sequence[Any]], else_branch: Callable[[], Sequence[Any]]
) -> dict[str, Any]:
    """If's two attributes. A Python number that one branch returns gets the dtype that the other gives."""
    returned: list[Sequence[Any]] = []
    dtypes: list[list[Any]] = []

    def trace(branch: Callable[[], Sequence[Any]]) -> Any:
        def body() -> tuple[Tensor, ...]:
            results = branch()
            if returned and len(results) != len(returned[-1]):
                raise ArgumentError(
                    f"one branch returns {len(returned[-1])} values and the other {len(results)}"
                )
            tensors = [as_tensor(value, None) for value in results]
            for i, other in enumerate(returned[-1] if returned else ()):
                if is_number(results[i]) and (not is_number(other) or type(other) is float):
                    tensors[i] = as_tensor(results[i], dtypes[-1][i])
            returned.append(results)
            dtypes.append([tensor.dtype for tensor in tensors])
            return tuple(tensors)

        return _core.trace_body(body, ())

    then_body, else_body = trace(then_branch), trace(else_branch)
    if any(is_number(value) and a != b for value, a, b in zip(returned[0], *dtypes, strict=True)):
        with _tracing_again():
            then_body = trace(then_branch)
    return {"then_branch": then_body, "else_branch": else_body}


def _if(op: _core.Op, inputs: list[Any], bodies: list[Callable[..., Any]], attributes: dict[str, Any]) -> Any:
    branches = [lambda: _as_tuple(bodies[0]()), lambda: _as_tuple(bodies[1]())]
    try:
        traced = trace_branches(*branches)
    except ShapeError as error:
        # A branch that is never taken need not fit the shapes. The other one then stands in for it.
        try:
            taken = branches[not inputs[0]]
        except (TraceError, IndexError, ValueError):
            raise error from None
        with _tracing_again():
            traced = trace_branches(taken, taken)
    return op(*inputs, **traced, **attributes)


def _flex_attention(op: _core.Op, inputs: Sequence[Any], attributes: dict[str, Any]) -> Any:
    tensors = dict(zip("QK", inputs, strict=False)) | attributes
    if "Q" not in tensors or "K" not in tensors:
        raise ArgumentError("FlexAttention needs the inputs Q, K and V")
    query, key = (as_tensor(tensors[name], None) for name in "QK")
    dtype = attributes.get("softmax_precision") or (np.float64 if query.dtype == np.float64 else np.float32)
    rows, columns = (x.shape if x.shape and len(x.shape) == 4 else (None,) * 4 for x in (query, key))
    scores = ValueType.tensor(dtype, (*rows[:3], columns[2]))

    def traced(modify: Callable[..., Any]) -> object:
        return _core.trace_body(lambda x: _as_tuple(modify(x)), (scores,))

    return op(*inputs, **{name: traced(x) if callable(x) else x for name, x in attributes.items()})


def _loop(op: _core.Op, inputs: list[Any], body: Callable[..., Any], attributes: dict[str, Any]) -> Any:
    count, condition = [*inputs, None, None][:2]
    carried = Carried(inputs[2:])
    end = 1 + len(carried.types)

    def traced(*arguments: Tensor) -> tuple[Any, ...]:
        results = _as_tuple(body(*arguments))
        if len(results) < end:
            raise ArgumentError(f"Loop's body returns its condition, then its {end - 1} carried values")
        return (results[0], *carried.accept(results[1:end]), *results[end:])

    traced_body = carried.trace(traced, (_COUNTER, _CONDITION), ())
    return op(count, condition, *carried.initial, body=traced_body, **attributes)


def without_axis(type_: ValueType, axis: int) -> ValueType:
    if type_.shape is None:
        return type_
    if not -len(type_.shape) <= axis < len(type_.shape):
        raise ShapeError(f"cannot scan along axis {axis} of {type_}")
    shape = list(type_.shape)
    del shape[axis]
    return type_._replace(shape=shape)


def _scan(op: _core.Op, inputs: list[Any], body: Callable[..., Any], attributes: dict[str, Any]) -> Any:
    graph = _core.active_graph()
    is_batched = (op.version or (graph.opset if graph else 0)) == 8  # and begins with the lengths
    lengths, inputs = inputs[:is_batched], inputs[is_batched:]
    scanned = attributes.get("num_scan_inputs")
    if not isinstance(scanned, int | np.integer) or not 1 <= scanned <= len(inputs):
        raise ArgumentError(f"Scan needs `num_scan_inputs`, from 1 to its {len(inputs)} inputs")
    carried = Carried(inputs[:-scanned])
    sequences = [as_tensor(value, None) for value in inputs[-scanned:]]
    types = [tensor.value_type for tensor in sequences]
    if is_batched:
        carried.types, types = ([without_axis(type_, 0) for type_ in part] for part in (carried.types, types))
    axes = attributes.get("scan_input_axes")
    axes = [0] * len(types) if axes is None else np.ravel(axes).tolist()
    if len(axes) != len(types):
        raise ShapeError("Scan needs one of `scan_input_axes` for each scanned input")

    def traced(*arguments: Tensor) -> tuple[Any, ...]:
        results = _as_tuple(body(*arguments))
        return (*carried.accept(results[: len(carried.types)]), *results[len(carried.types) :])

    traced_body = carried.trace(traced, (), list(map(without_axis, types, axes)))
    return op(*lengths, *carried.initial, *sequences, body=traced_body, **attributes)


def _sequence_map(
    op: _core.Op, inputs: list[Any], body: Callable[..., Any], attributes: dict[str, Any]
) -> Any:
    tensors = [as_tensor(value, None) for value in inputs]
    types = tuple(tensor.value_type.element or tensor.value_type for tensor in tensors)
    return op(*tensors, body=_core.trace_body(lambda *items: _as_tuple(body(*items)), types), **attributes)


def _positional(name: str, inputs: Sequence[Any], attributes: dict[str, Any]) -> list[Any]:
    """Moves the inputs that were given by name out of the attributes."""
    result = list(inputs)
    for position, formal in enumerate(_INPUT_NAMES[name]):
        if formal not in attributes:
            continue
        if position < len(result):
            raise ArgumentError(f"{name}: the input '{formal}' is given twice")
        value = attributes.pop(formal)
        is_variadic = name != "If" and formal == _INPUT_NAMES[name][-1]
        result += [None] * (position - len(result)) + list(_as_tuple(value) if is_variadic else (value,))
    return result


def call_with_bodies(op: _core.Op, /, *inputs: Any, **attributes: Any) -> Any:
    name = op.__name__
    if name == "FlexAttention":
        return _flex_attention(op, inputs, attributes)
    values = _positional(name, inputs, attributes)
    needed = ("then_branch", "else_branch") if name == "If" else ("body",)
    given = [key for key, value in attributes.items() if callable(value)]
    if sorted(given) != sorted(needed):
        raise ArgumentError(
            f"{name} takes callables for {' and '.join(needed)}, not for {' and '.join(given)}"
        )
    bodies = [attributes.pop(key) for key in needed]
    if name == "If":
        return _if(op, values, bodies, attributes)
    return {"Loop": _loop, "Scan": _scan, "SequenceMap": _sequence_map}[name](
        op, values, bodies[0], attributes
    )
