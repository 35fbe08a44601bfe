"""`Graph.with_shapes`. Sizes of 1 are freed last, one new size at a time."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from oxtrace import _core
from oxtrace._derive.driver import G, derived
from oxtrace._errors import ArgumentError, ShapeError, UnknownKeyError, suggestion
from oxtrace._ops.base_graph import BaseGraph
from oxtrace._types import ShapeLike

Axis = tuple[str, int]  # an input's name, and the number of an axis


def _checked(graph: BaseGraph, inputs: Mapping[str, _core.Tensor], name: str, shape: Any) -> list[Any]:
    if name not in inputs:
        hint = suggestion(str(name), list(inputs)) or f"; its inputs are {list(inputs)}"
        raise UnknownKeyError(f"the graph has no input {name!r}{hint}")
    if isinstance(shape, str | bytes) or not isinstance(shape, Sequence):
        raise ArgumentError(f"the shape of {name!r} must be a list or a tuple, not {type(shape).__name__}")
    old = inputs[name].value_type
    if old.kind != "tensor":
        raise ShapeError(f"the input {name!r} is {old}, and only a tensor can be given a shape")
    is_vague = old.shape is None or (not old.shape and _core.is_loaded(graph))  # often written for "any"
    if not is_vague and len(old.shape or ()) != len(shape):
        raise ShapeError(f"the input {name!r} is {old}, so it cannot have the {len(shape)} axes of {shape}")
    is_number = (hasattr(size, "__index__") and not isinstance(size, bool | _core.Dim) for size in shape)
    return [operator.index(size) if number else size for size, number in zip(shape, is_number, strict=True)]


def _ids(graph: BaseGraph, axes: list[Axis]) -> tuple[tuple[int, int], ...]:
    inputs = graph.inputs
    return tuple((_core.value_id(inputs[name]), axis) for name, axis in axes)


def with_shapes(graph: G, shapes: Mapping[str, ShapeLike]) -> G:
    if not isinstance(shapes, Mapping):
        raise ArgumentError(
            f"with_shapes takes a dict from an input's name to its shape, not {type(shapes).__name__}"
        )
    inputs = graph.inputs
    new = {name: _checked(graph, inputs, name, shape) for name, shape in shapes.items()}
    trial = {name: list(shape) for name, shape in new.items()}
    freed: dict[tuple[str, int], tuple[Any, list[Axis]]] = {}
    needs_trial = False
    for name, shape in new.items():
        seen: list[str] = []
        for axis, old in enumerate(inputs[name].shape or ()):
            size = shape[axis]
            if type(old) is not int or (type(size) is int and size == old):
                continue
            if old == 1:
                if type(size) is not int and size is not None and str(size) in seen:
                    raise ShapeError(f"the input {name!r} cannot have two sizes of 1 become {size}")
                seen.append(str(size))
                freed.setdefault((str(size), seen.count(str(size))), (size, []))[1].append((name, axis))
                shape[axis] = trial[name][axis] = 1
            elif type(size) is int or size is None:
                trial[name][axis], needs_trial = f"was_{old}", True
    ids = {name: _core.value_id(inputs[name]) for name in new}
    result = derived(graph, _core.derive_shapes, {ids[name]: new[name] for name in new}, False, bool(freed))
    if needs_trial:  # a number may fit a Reshape by chance, and a symbol cannot
        derived(graph, _core.derive_shapes, {ids[name]: trial[name] for name in new}, True, False)
    earlier: list[Axis] = []
    for size, axes in freed.values():
        result = derived(result, _core.derive_batched, [size], _ids(result, axes), _ids(result, earlier))
        earlier += axes
    return result
