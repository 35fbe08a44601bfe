"""Real values against declared types: the examples and feeds of inputs, and the results of nodes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oxtrace import _core
from oxtrace._data.arrays import as_array
from oxtrace._errors import DTypeError, ShapeError, TraceError
from oxtrace._types import Value, ValueType

Sizes = dict[int, int]  # of the symbols that have been seen


def escaped(tensor: _core.Tensor) -> TraceError:
    return TraceError(
        f"{tensor!r} has escaped the trace '{tensor.graph.name}', which is not active here; use it "
        "inside that trace's `with` block, or take its value with .numpy()"
    )


def describe(value: Value) -> str:
    if isinstance(value, np.ndarray):
        return f"{'string' if value.dtype.kind == 'O' else value.dtype.name}{list(value.shape)}"
    return f"a sequence of {len(value)}" if isinstance(value, list) else type(value).__name__


def _text(item: object) -> str:
    if not isinstance(item, str | bytes):
        raise DTypeError(f"an array of objects must hold strings, not {type(item).__name__}")
    return item.decode() if isinstance(item, bytes) else str(item)


def native_array(value: Any) -> NDArray[Any]:
    """An array in the form that the engines read: native byte order, strings as str, and True as 1."""
    if isinstance(value, _core.Tensor):
        raise escaped(value)
    array = as_array(value)
    if array.dtype.kind in "OSUT":
        return np.array([_text(item) for item in array.flat], object).reshape(array.shape)
    if array.dtype.kind == "b" and array.view(np.uint8).max(initial=0) > 1:  # Pillow's True is 255
        return array.view(np.uint8).astype(bool)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _literal(value: Any, dtype: Any) -> Any:
    """Python numbers take the declared dtype if they fit it, by the recorder's own rules."""
    with _core.Graph("literal", _core.NEWEST_OPSET) as graph:
        constant = _core.value_id(_core.as_tensor(value, dtype))
        return graph._array(constant) if _core.value_origin(graph, constant)[0] == _core.VALUE_DATA else value


def conform(value: Any, declared: ValueType) -> Value:
    """The value in the engines' form. Raises if it is not of the declared kind and dtype."""
    if declared.kind == "optional" and declared.element:
        return None if value is None else conform(value, declared.element)
    if declared.kind == "sequence" and declared.element:
        if not isinstance(value, list | tuple):
            raise DTypeError(f"a sequence is given as a list, not as {describe(value)}")
        return [conform(item, declared.element) for item in value]
    if declared.kind == "map":
        if not isinstance(value, Mapping):
            raise DTypeError(f"a map is given as a dict, not as {describe(value)}")
        return dict(value)
    if type(value) in (bool, int, float, list, tuple) and declared.dtype is not None:
        value = _literal(value, declared.dtype)
    array = native_array(value)
    if declared.dtype is not None and array.dtype != declared.dtype:
        raise DTypeError(f"it is {describe(array)}")
    return array


def shape_mismatch(graph: _core.Graph, value: int, real: Value, sizes: Sizes) -> str | None:
    if isinstance(real, np.ndarray):
        mismatch = _core.match_shape(graph, value, real.shape, sizes)
        return mismatch and f"it is {describe(real)}: {mismatch}"
    for item in real if isinstance(real, list) else ():
        if mismatch := shape_mismatch(graph, value, item, sizes):
            return mismatch
    return None


def checked_inputs(given: list[tuple[_core.Tensor, Any]], what: str, sizes: Sizes) -> dict[int, Value]:
    """Values for pairs of an input and its data, by id. `what` is "feed" or "example"."""
    values = {}
    tensor = None
    try:
        for tensor, value in given:
            values[_core.value_id(tensor)] = conform(value, tensor.value_type)
        for _ in range(2):  # an expression can be checked only once its symbols have been seen
            for (tensor, _), (number, value) in zip(given, values.items(), strict=True):
                if mismatch := shape_mismatch(tensor.graph, number, value, sizes):
                    raise ShapeError(mismatch)
    except (DTypeError, ShapeError) as error:
        assert tensor is not None
        declared = _core.type_text(tensor.graph, _core.value_id(tensor))
        raise type(error)(
            f"the {what} for the input {tensor.name!r} must be {declared}, but {error}"
        ) from None
    return values
