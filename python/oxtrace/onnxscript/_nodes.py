"""Records one of onnxscript's nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

import oxtrace
from oxtrace import _core
from oxtrace._cache import cached

_CONSTANT_DTYPES = {"value_int": np.int64, "value_ints": np.int64, "value_float": np.float32}
_CONSTANT_DTYPES["value_floats"] = np.float32
# Computed at once on constants, so that a script's branch on an attribute leaves no If.
_CONDITIONS: dict[str, np.ufunc] = {"Equal": np.equal, "Less": np.less, "Greater": np.greater}
_CONDITIONS |= {"LessOrEqual": np.less_equal, "GreaterOrEqual": np.greater_equal}
_CONDITIONS |= {"Not": np.logical_not, "And": np.logical_and, "Or": np.logical_or}
_OURS = frozenset([int, float, bool, str, list, tuple, type(None), np.ndarray, _core.Tensor, _core.Dim])


@cached(most=4096)
def _op(domain: str, version: int, name: str) -> Callable[..., Any]:
    return getattr(oxtrace.opset(domain, version), name)  # type: ignore[no-any-return]


def plain(value: Any) -> Any:
    """An attribute or a constant in a form that the recorder takes."""
    if isinstance(value, ir.Attr):
        value = value.value
    if type(value) in _OURS or callable(value):  # asking a Protocol takes tens of microseconds
        return value
    if isinstance(value, ir.DataType):
        return int(value)
    if isinstance(value, ir.TypeAndShape):
        proto = ir.serde.serialize_type(value.type)  # type: ignore[arg-type]
        if value.shape is not None:
            ir.serde.serialize_shape_into(proto, value.shape)
        return proto
    return value.numpy() if isinstance(value, ir.Tensor | ir.TensorProtocol) else value


def constant(attributes: dict[str, Any]) -> Any:
    """The array that a Constant node with these attributes gives, or None."""
    if len(attributes) != 1:
        return None
    ((name, value),) = attributes.items()
    if name in _CONSTANT_DTYPES:
        return np.asarray(value, _CONSTANT_DTYPES[name])
    return value if isinstance(value, np.ndarray) else None


def _cast(value: Any, dtype: np.dtype[Any] | None) -> Any:
    """The result of a cast that needs no node, or None. Scripts cast each of their literals."""
    if dtype is None or not isinstance(value, np.ndarray | _core.Tensor):
        return None
    if value.dtype == dtype:
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            result = value.astype(dtype)
        return result if dtype.kind == "f" or (result == value).all() else None
    return None


def record(
    domain: str, version: int, name: str, inputs: Sequence[Any], attributes: dict[str, Any], count: int | None
) -> Any:
    """The node's output or outputs. Constants stay arrays, which are stored only if something uses them."""
    if attributes:
        attributes = {key: plain(value) for key, value in attributes.items() if value is not None}
    result = None
    if not domain and name == "Constant":
        result = constant(attributes)
    elif not domain and name == "CastLike":
        value, like = inputs
        value = np.asarray(value) if isinstance(value, int | float) else value
        dtype = _core.as_tensor(like, None).dtype
        result, inputs = _cast(value, dtype), (value, like)
        if result is None and dtype is not None:
            name, inputs, attributes = "Cast", [value], {**attributes, "to": dtype}
    elif not domain and name == "Cast":
        result = _cast(inputs[0], _core.as_dtype(attributes["to"]))
    elif not domain and name in _CONDITIONS and all(isinstance(x, np.ndarray) for x in inputs):
        result = np.asarray(_CONDITIONS[name](*inputs))
    return _op(domain, version, name)(*inputs, **attributes, _outputs=count) if result is None else result
