"""Finding the first value in which two graphs differ."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oxtrace import _core
from oxtrace._compute import engine
from oxtrace._compute.run import check_names, run
from oxtrace._data.feeds import describe, native_array
from oxtrace._display.outline import printable
from oxtrace._errors import ArgumentError
from oxtrace._inspect.nodes import index_of
from oxtrace._ops.base_graph import BaseGraph
from oxtrace._ops.call import retraced
from oxtrace._types import Value

_TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2}
_USUAL_TOLERANCE = 1e-4
_SMALLEST_SCALE = 1e-3  # values that are all about zero are compared absolutely
_TIE_SCOPE = "oxtrace.guards"
_MOST_SHOWN = 10  # of the inner values that differ


def is_float(dtype: Any) -> bool:
    return dtype is not None and "float" in dtype.name


def relative_error(ours: NDArray[Any], theirs: NDArray[Any]) -> float:
    """The largest difference over the largest of `theirs`. NaN equals NaN."""
    if np.array_equal(ours, theirs):
        return 0.0
    if "O" in (ours.dtype.kind, theirs.dtype.kind):
        return math.inf
    is_exact = not any(is_float(array.dtype) or array.dtype.kind == "c" for array in (ours, theirs))
    ours, theirs = (array.astype(np.result_type(array.dtype, np.float64)) for array in (ours, theirs))
    differs = (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
    if not differs.any():  # though large integers may differ by less than a float shows
        return math.ulp(1) if is_exact else 0.0
    scale = np.abs(theirs).max(initial=_SMALLEST_SCALE, where=np.isfinite(theirs))
    with np.errstate(over="ignore"):
        error = float(np.abs(ours[differs] - theirs[differs]).max() / scale)
    return math.inf if math.isnan(error) else error


def _usual_tolerance(dtypes: Iterable[Any]) -> float:
    return max((_TOLERANCES.get(dtype.name, _USUAL_TOLERANCE) for dtype in dtypes), default=_USUAL_TOLERANCE)


def allowed_error(ours: NDArray[Any], theirs: NDArray[Any], tolerance: float | None) -> float:
    if theirs.dtype.kind in "biuO":
        return 0.0
    return _usual_tolerance((ours.dtype, theirs.dtype)) if tolerance is None else tolerance


class Difference(NamedTuple):
    """One value of both graphs. `error` is the largest difference over the largest element of the first."""

    name: str
    error: float
    ok: bool
    is_output: bool
    note: str = ""


@dataclasses.dataclass(frozen=True, repr=False)
class GraphComparison:
    """The values that both graphs compute, in the order of the first."""

    rows: list[Difference]

    @property
    def first_mismatch(self) -> str | None:
        """The name of the first value that differs, or None."""
        return next((row.name for row in self.rows if not row.ok), None)

    @property
    def ok(self) -> bool:
        """Whether all the values agree."""
        return self.first_mismatch is None

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        differing = [row for row in self.rows if not row.ok]
        shown = {*differing[:_MOST_SHOWN], *(row for row in self.rows if row.is_output)}
        rows = [row._replace(name=printable(row.name)) for row in self.rows if row in shown]
        width = max([len("value"), *(len(row.name) for row in rows)])
        lines = [f"{'value':<{width}}    error"]
        for row in rows:
            remarks = filter(None, ["output" if row.is_output else "", "" if row.ok else "DIFFERS", row.note])
            lines.append(f"{row.name:<{width}}  {row.error:>7.1e}  {'; '.join(remarks)}".rstrip())
        if not differing:
            return "\n".join([*lines, f"No value differs, of {len(self.rows)}."])
        first = printable(differing[0].name)
        return "\n".join([*lines, f"First mismatch: {first} ({len(differing)} of {len(self.rows)} differ)"])


def _judge(ours: Value, theirs: Value, tolerance: float) -> tuple[float, bool, str]:
    """The error, whether it is allowed, and a note."""
    if isinstance(ours, dict) and isinstance(theirs, dict) and ours.keys() == theirs.keys():
        ours, theirs = np.array(list(ours.values())), np.array([theirs[key] for key in ours])
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        items = [_judge(a, b, tolerance) for a, b in zip(ours, theirs, strict=True)]
        return max(items, key=lambda item: (not item[1], item[0]), default=(0.0, True, ""))
    if ours is None and theirs is None:
        return 0.0, True, ""
    if not (
        isinstance(ours, np.ndarray)
        and isinstance(theirs, np.ndarray)
        and ours.shape == theirs.shape
        and (ours.dtype == theirs.dtype or (is_float(ours.dtype) and is_float(theirs.dtype)))
    ):
        return math.inf, False, f"{describe(ours)} against {describe(theirs)}"
    error = relative_error(theirs, ours)
    return error, error <= allowed_error(ours, theirs, tolerance), ""


def _computed(graph: BaseGraph) -> dict[str, int]:
    """The main graph's results by name, in order. Literals and ties are numbered anew in each model."""
    index = index_of(graph)
    rows = (row for row in map(index.row, index.main.nodes) if not row.scope.endswith(_TIE_SCOPE))
    values = [value for row in rows for value in row.outputs]
    computed = {index.names[value]: value for value in values if value}
    for name, tensor in graph.outputs.items():
        computed[name] = _core.value_id(tensor)
    return computed


def _is_random(graph: BaseGraph, value: int) -> bool:
    node = _core.tensor_at(graph, value).producer
    return node is not None and node.op_type.startswith(("Random", "Bernoulli", "Multinomial"))


def _feeds_for(graph: BaseGraph, feeds: Mapping[str, Any]) -> dict[str, Any]:
    """Those that it has inputs for. One graph may be the other in a narrower float."""
    own = {}
    for name, tensor, _ in _core.parameters(graph):
        if name in feeds:
            own[name] = feeds[name]
            if is_float(tensor.dtype) and hasattr(own[name], "dtype"):
                array = native_array(own[name])
                own[name] = array.astype(tensor.dtype, copy=False) if is_float(array.dtype) else array
    return own


def _values(graph: BaseGraph, wanted: dict[str, int], feeds: Mapping[str, Any]) -> dict[str, Value]:
    """The outputs come from the model as it is, since a runtime fuses less where inner values are shown."""
    feeds = _feeds_for(graph, feeds)
    outputs = run(graph, feeds, engine.settings)
    inner = {name: value for name, value in wanted.items() if name not in outputs}
    if not inner:
        return outputs
    opened = retraced(graph, feeds, wanted=inner)
    return outputs | run(opened, feeds, engine.settings)


def compare_graphs(
    first: BaseGraph, second: BaseGraph, feeds: Mapping[str, Any], tolerance: float | None
) -> GraphComparison:
    if not isinstance(second, BaseGraph):
        raise ArgumentError(f"compare takes another Graph, not {type(second).__name__}; see oxtrace.load")
    inputs = {name: True for graph in (first, second) for name, _, _ in _core.parameters(graph)}
    check_names(inputs, feeds)
    in_first, in_second = _computed(first), _computed(second)
    outputs = first.outputs.keys() | second.outputs.keys()
    names = [name for name in in_first if name in in_second]
    if outputs.isdisjoint(names):
        raise ArgumentError(
            f"neither graph has a value that is named as an output of the other ({list(first.outputs)} and "
            f"{list(second.outputs)}); see Graph.rename"
        )
    ours = _values(first, {name: in_first[name] for name in names}, feeds)
    theirs = _values(second, {name: in_second[name] for name in names}, feeds)
    if tolerance is None:  # the rounding of a narrow value reaches the wide ones after it
        arrays = (value for values in (ours, theirs) for value in values.values())
        dtypes = {array.dtype for array in arrays if isinstance(array, np.ndarray)}
        weights = ((graph, value) for graph in (first, second) for _, value in _core.weights(graph))
        tolerance = _usual_tolerance(dtypes | {_core.tensor_at(*weight).dtype for weight in weights})
    rows = []
    for name in names:
        error, ok, note = _judge(ours[name], theirs[name], tolerance)
        if not ok and not note and _is_random(first, in_first[name]):
            note = "a random draw, which each run makes anew"
        rows.append(Difference(name, error, ok, name in outputs, note))
    return GraphComparison(rows)
