"""Python callables as the graph attributes of If, Loop, Scan and their kin, with ONNX's own signatures."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oxtrace import _core
from oxtrace._core import Tensor, as_tensor
from oxtrace._errors import ArgumentError, ShapeError, TraceError
from oxtrace._ops.bodies import COUNTER_AND_CONDITION, Carried, again, as_tuple, trace_branches, without_axis
from oxtrace._types import ValueType

_INPUT_NAMES = {
    "If": ("cond",),
    "Loop": ("M", "cond", "v_initial"),
    "Scan": ("initial_state_and_scan_inputs",),
    "SequenceMap": ("input_sequence", "additional_inputs"),
}


def _if(op: _core.Op, inputs: list[Any], bodies: list[Callable[..., Any]], attributes: dict[str, Any]) -> Any:
    branches = [lambda: as_tuple(bodies[0]()), lambda: as_tuple(bodies[1]())]
    try:
        traced = trace_branches(*branches)
    except ShapeError as error:
        # A branch that is never taken need not fit the shapes. The other one then stands in for it.
        try:
            taken = branches[not inputs[0]]
        except (TraceError, IndexError, ValueError):
            raise error from None
        traced = again(trace_branches, taken, taken)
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
        return _core.trace_body(lambda x: as_tuple(modify(x)), (scores,))

    return op(*inputs, **{name: traced(x) if callable(x) else x for name, x in attributes.items()})


def _loop(op: _core.Op, inputs: list[Any], body: Callable[..., Any], attributes: dict[str, Any]) -> Any:
    count, condition = [*inputs, None, None][:2]
    carried = Carried(inputs[2:])
    end = 1 + len(carried.types)

    def traced(*arguments: Tensor) -> tuple[Any, ...]:
        results = as_tuple(body(*arguments))
        if len(results) < end:
            raise ArgumentError(f"Loop's body returns its condition, then its {end - 1} carried values")
        return (results[0], *carried.accept(results[1:end]), *results[end:])

    traced_body = carried.trace(traced, COUNTER_AND_CONDITION, ())
    return op(count, condition, *carried.initial, body=traced_body, **attributes)


def _scan(op: _core.Op, inputs: list[Any], body: Callable[..., Any], attributes: dict[str, Any]) -> Any:
    graph = _core.active_graph()
    is_batched = (op.version or (graph.opset if graph else 0)) == 8  # and begins with the lengths
    lengths, inputs = inputs[:is_batched], inputs[is_batched:]
    scanned = attributes.get("num_scan_inputs")
    if not isinstance(scanned, (int, np.integer)) or not 1 <= scanned <= len(inputs):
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
        results = as_tuple(body(*arguments))
        return (*carried.accept(results[: len(carried.types)]), *results[len(carried.types) :])

    traced_body = carried.trace(traced, (), list(map(without_axis, types, axes)))
    return op(*lengths, *carried.initial, *sequences, body=traced_body, **attributes)


def _sequence_map(
    op: _core.Op, inputs: list[Any], body: Callable[..., Any], attributes: dict[str, Any]
) -> Any:
    tensors = [as_tensor(value, None) for value in inputs]
    types = tuple(tensor.value_type.element or tensor.value_type for tensor in tensors)
    return op(*tensors, body=_core.trace_body(lambda *items: as_tuple(body(*items)), types), **attributes)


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
        result += [None] * (position - len(result)) + list(as_tuple(value) if is_variadic else (value,))
    return result


def call_with_bodies(op: _core.Op, /, *inputs: Any, **attributes: Any) -> Any:
    name = op.__name__
    if name == "FlexAttention":
        return _flex_attention(op, inputs, attributes)
    values = _positional(name, inputs, attributes)
    needed = ("then_branch", "else_branch") if name == "If" else ("body",)
    given = [key for key, value in attributes.items() if callable(value)]
    if set(given) != set(needed):
        raise ArgumentError(
            f"{name} takes callables for {' and '.join(needed)}, not for {' and '.join(given)}"
        )
    bodies = [attributes.pop(key) for key in needed]
    if name == "If":
        return _if(op, values, bodies, attributes)
    return {"Loop": _loop, "Scan": _scan, "SequenceMap": _sequence_map}[name](
        op, values, bodies[0], attributes
    )
