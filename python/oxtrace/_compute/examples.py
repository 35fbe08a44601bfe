"""The values of a trace's tensors on the examples of its inputs: on request, or eagerly as it is recorded."""

from __future__ import annotations

import collections
import contextlib
import math
from typing import Any, NamedTuple

import numpy as np

from oxtrace import _core
from oxtrace._compute import engine, steps
from oxtrace._data.feeds import Sizes, checked_inputs, describe, native_array, shape_mismatch
from oxtrace._errors import DTypeError, ShapeError, TraceError
from oxtrace._ops.base_graph import BaseGraph
from oxtrace._types import ShapeLike, Value, ValueType

MOST_KEPT_BYTES = 1 << 30  # past it the oldest results are dropped, to be computed again if they are needed
_MOST_SHOWN_CONSTANT = 4096  # elements; a larger one may have to be read from a file


def _arrays_in(value: Value) -> list[Any]:
    return [item for item in _core.operands_in(value) if isinstance(item, np.ndarray)]


def _copied(value: Value) -> Value:
    return list(map(_copied, value)) if isinstance(value, list) else None if value is None else value.copy()


class ExampleValues:
    """What is known of one graph. It does not refer to the graph, which so dies as soon as it is dropped."""

    def __init__(self, revision: int) -> None:
        self.examples: dict[int, Value] = {}
        self.sizes: Sizes = {}
        self.checks_finite = False
        self.forget_results(revision)

    def forget_results(self, revision: int) -> None:
        self.revision = revision
        self.known = dict(self.examples)
        self._droppable: collections.deque[tuple[int, int]] = collections.deque()
        self._kept_bytes = 0

    def keep(self, step: steps.Step, _inputs: list[Value], results: list[Value]) -> None:
        for value, result in zip(step.writes, results, strict=True):
            if value not in self.known and not step.is_random:  # a draw cannot be repeated
                size = sum(array.nbytes for array in _arrays_in(result))
                self._droppable.append((value, size))
                self._kept_bytes += size
            self.known[value] = result
        while self._kept_bytes > MOST_KEPT_BYTES and len(self._droppable) > len(results):
            value, size = self._droppable.popleft()
            self.known.pop(value, None)
            self._kept_bytes -= size


def _values_of(graph: BaseGraph) -> ExampleValues:
    if graph._values is None:
        graph._values = ExampleValues(graph._revision)
    if graph._values.revision != graph._revision:
        graph._values.forget_results(graph._revision)
    values: ExampleValues = graph._values
    return values


def _truncate(sizes: Sizes, count: int) -> None:
    while len(sizes) > count:
        sizes.popitem()


def _non_finite(value: Value) -> str | None:
    """The worst kind of element that is not finite, and where it is first."""
    for test, kind in (np.isnan, "NaN"), (np.isinf, "an infinity"):
        for array in _arrays_in(value):
            if array.dtype.kind not in "biuO" and (found := test(array)).any():
                return f"{kind} at {[int(i) for i in np.unravel_index(found.argmax(), array.shape)]}"
    return None


def input_with_example(
    graph: BaseGraph, name: str, dtype: Any, shape: ShapeLike | None, example: Any
) -> _core.Tensor:
    if not isinstance(dtype, ValueType) and (dtype is None or shape is None):
        array = native_array(example)
        dtype, shape = array.dtype if dtype is None else dtype, array.shape if shape is None else shape
    values = _values_of(graph)
    tensor = graph._input(name, dtype, shape)
    seen = len(values.sizes)
    try:
        ((value, real),) = checked_inputs([(tensor, example)], "example", values.sizes).items()
        if values.checks_finite and (found := _non_finite(real)):
            raise TraceError(f"the example for the input {name!r} has {found}")
    except BaseException:
        _truncate(values.sizes, seen)
        _core.drop_input(graph, _core.value_id(tensor))
        raise
    values.known[value] = values.examples[value] = _copied(real)
    return tensor


def _value(graph: BaseGraph, value: int) -> Value:
    values = _values_of(graph)
    return steps.compute(graph, [value], values.known, engine.settings, values.keep)[0]


def _check_guards(graph: BaseGraph) -> None:
    """Those that need an input without an example have to wait until the model runs."""
    known = _values_of(graph).known
    for guard in _core.guard_values(graph):
        if guard in known:
            continue
        try:
            steps.plan(graph, [guard], known)
        except TraceError:
            continue
        _value(graph, guard)


def numpy(tensor: _core.Tensor) -> Value:
    value = _core.value_id(tensor)
    _check_guards(tensor.graph)
    return _copied(_value(tensor.graph, value))


def small_constant(tensor: _core.Tensor) -> Value:
    graph, value = tensor.graph, _core.value_id(tensor)
    if _core.value_origin(graph, value)[0] != _core.VALUE_DATA or tensor.dtype is None:
        return None
    with contextlib.suppress(TraceError):  # a parameter may have no values yet
        return graph._array(value) if math.prod(tensor.shape) <= _MOST_SHOWN_CONSTANT else None
    return None


def shown(tensor: _core.Tensor) -> str:
    """The end of a tensor's repr: its elements, if nothing has to be computed for them."""
    graph, value = tensor.graph, _core.value_id(tensor)
    known = _values_of(graph).known if getattr(graph, "_values", None) else {}
    if value in known:
        real = known[value]
    elif (real := small_constant(tensor)) is None:
        return ""
    text = (
        np.array2string(real, separator=", ", prefix="  ", threshold=64)
        if isinstance(real, np.ndarray)
        else repr(real)
    )
    return f",\n  {text}" if "\n" in text else f", {text}"


def _check_type(graph: BaseGraph, value: int, real: Value, node: int, operands: dict[int, Value]) -> None:
    sizes = _values_of(graph).sizes
    dtype = _core.tensor_at(graph, value).dtype
    seen = len(sizes)
    error: type[TraceError]
    if dtype is not None and any(array.dtype != dtype for array in _arrays_in(real)):
        error, mismatch = DTypeError, f"it is {describe(real)}"
    else:
        error, mismatch = ShapeError, shape_mismatch(graph, value, real, sizes) or ""
    if mismatch:
        _truncate(sizes, seen)
        problem = f"the result was traced as {_core.type_text(graph, value)}, but on the examples {mismatch}"
        raise error(steps.blame(graph, node, operands, problem))


def check_declared(tensor: _core.Tensor) -> _core.Tensor:
    """In eager mode, tests the type that `annotate` has just given to a node's result."""
    graph, value = tensor.graph, _core.value_id(tensor)
    _, node, is_in_body = _core.value_origin(graph, value)
    if not is_in_body:
        _check_type(graph, value, _value(graph, value), node, {})
    return tensor


class _Computed(NamedTuple):
    step: steps.Step
    operands: dict[int, Value]
    results: list[Value]


def _check_finite(graph: BaseGraph, call: list[_Computed]) -> None:
    """Only what reaches the results of a call counts: a lowering may discard an infinity on the way."""
    origins: dict[int, tuple[_Computed, str]] = {}
    for computed in call:
        step, operands, results = computed
        # An infinity that was written into the model, as in an attention mask, may be handed on.
        is_written = _core.node_facts(graph, step.nodes[-1])[0] in ("Constant", "ConstantOfShape")
        for value, result in zip(step.writes, results, strict=True):
            if not (found := _non_finite(result)):
                continue
            if earlier := next((origins[read] for read in step.reads if read in origins), None):
                origins[value] = earlier
            elif found.startswith("NaN") or not (is_written or _non_finite(list(operands.values()))):
                origins[value] = computed, found
    used = {value for computed in call for value in computed.step.reads}
    for value, ((step, operands, _), found) in origins.items():
        if value not in used:
            raise TraceError(steps.blame(graph, step.nodes[-1], operands, f"the result has {found}"))


def _compute_nodes(graph: BaseGraph, first: int, end: int) -> None:
    values = _values_of(graph)
    call = []
    for node in range(first, end):
        step = steps.isolate(graph, node)
        if step.is_in_body:
            continue
        known = values.known
        inputs = [known[value] if value in known else _value(graph, value) for value in step.reads]
        results = steps.run_step(graph, step, inputs, engine.settings)
        operands = dict(zip(step.reads, inputs, strict=True))
        for value, result in zip(step.writes, results, strict=True):
            _check_type(graph, value, result, node, operands)
        values.keep(step, inputs, results)
        if values.checks_finite:
            call.append(_Computed(step, operands, results))
    if call:
        _check_finite(graph, call)


def make_eager(graph: BaseGraph, checks_finite: bool) -> None:
    _values_of(graph).checks_finite = checks_finite
    _core.watch_nodes(graph, _compute_nodes)
