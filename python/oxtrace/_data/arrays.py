"""Data in other forms than NumPy's. The core calls these for what it does not know itself."""

from __future__ import annotations

import operator
import sys
from typing import Any

import numpy as np

from oxtrace import _core
from oxtrace._data.borrowed import Array, array_in
from oxtrace._errors import DTypeError, TraceError
from oxtrace._types import EncodedSparseTensor, from_type_proto, is_proto


def is_torch_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, getattr(torch, "Tensor", ()))


def _from_torch(tensor: Any) -> Array:
    torch = sys.modules["torch"]
    if tensor.is_meta or tensor.layout != torch.strided:
        raise DTypeError("a meta or sparse torch tensor has no dense data to store")
    dtype = _core.as_dtype(tensor.dtype)
    if not tensor.is_cpu or tensor.is_conj() or tensor.is_neg():
        tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    # Not by `.numpy()`, after which the user's storage could never be resized again.
    try:
        size = dtype.itemsize
        strides = [stride * size for stride in tensor.stride()]
        return array_in(
            tensor.untyped_storage(), tensor.storage_offset() * size, tensor.shape, strides, dtype
        )
    except (RuntimeError, TypeError, ValueError) as error:
        raise DTypeError(f"cannot read the elements of this {type(tensor).__name__}: {error}") from None


def _from_python(value: Any) -> Array:
    _core.check_nest(value)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise DTypeError(f"cannot make an array of this {type(value).__name__}: {error}") from None
    if array.dtype.kind in "SU":  # NumPy would drop trailing NULs, and turn numbers into text
        return np.asarray(value, object)
    first = value
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if array.dtype.kind in "fc" and not isinstance(first, np.ndarray | np.generic):
        narrow = np.float32 if array.dtype.kind == "f" else np.complex64
        with np.errstate(over="ignore"):
            narrowed = array.astype(narrow)
        if (np.isinf(narrowed) != np.isinf(array)).any():
            raise DTypeError("a Python float is stored as float32, and this one is too large; use an array")
        return narrowed
    return array


def as_array(value: Any) -> Array:
    """An ndarray that shares the value's memory where it can. Python floats become float32.

    torch may move that memory, so use the array at once. `oxtrace._memory` has the ways to keep it.
    """
    if type(value) is np.ndarray:
        return value
    if is_torch_tensor(value):
        return _from_torch(value)
    if is_proto(value, "TensorProto"):
        from onnx import numpy_helper

        return numpy_helper.to_array(value)
    if isinstance(value, np.ndarray) and "numpy.ma" in sys.modules and np.ma.is_masked(value):
        raise DTypeError("a model cannot hold a masked array; fill it first")
    if hasattr(type(value), "_alias") and value._storage.may_move:  # a parameter, which `asarray` would pin
        return np.array(value)
    if hasattr(value, "__array__") or isinstance(value, memoryview):
        return np.asarray(value)
    if isinstance(value, bool | int | float | complex | str | bytes | list | tuple | range):
        return _from_python(value)
    raise DTypeError(f"expected a tensor, an array, a number or a list, not {type(value).__name__}")


def undrawn() -> TraceError:
    return TraceError(
        "this array has no values, since a random initialiser draws none; fill it, or make it an "
        "nn.Parameter and load that"
    )


def as_operand(value: Any) -> Any:
    """The same operand in a form that the core knows."""
    if (
        isinstance(value, np.ndarray)
        and getattr(getattr(value, "_placeholder", None), "reason", "") == "undrawn"
    ):
        raise undrawn()
    if isinstance(value, float):
        return float(value)
    if hasattr(value, "__oxtrace_tensor__"):  # the core asks only its class
        return value.__oxtrace_tensor__()
    if isinstance(value, range):
        return list(_core.check_nest(value))
    if is_proto(value, "TypeProto"):
        return from_type_proto(value)
    if is_proto(value, "SparseTensorProto"):
        return EncodedSparseTensor(value.SerializeToString())
    if hasattr(type(value), "__index__") and not hasattr(value, "__array__"):
        return operator.index(value)
    return as_array(value)
