"""What Python that is written for onnxscript gets in place of a Tensor."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxscript

from oxtrace import _core
from oxtrace._data.arrays import is_torch_tensor
from oxtrace._errors import TraceError
from oxtrace.onnxscript._nodes import plain


def _is_asked_by_torchlib() -> bool:
    """Of a property. torchlib is written for onnx_ir's values, whose symbolic sizes equal no number."""
    return str(sys._getframe(2).f_globals.get("__name__")).startswith("onnxscript.function_libs.")


class _DType(int):
    """onnxscript gives NumPy's dtype when it computes and onnx_ir's when it exports, so this is both."""

    __slots__ = ()

    @property
    def dtype(self) -> np.dtype[Any]:
        return _core.as_dtype(int(self))

    def __getattr__(self, name: str) -> Any:
        number = ir.DataType(int(self))
        return getattr(number if hasattr(number, name) else self.dtype, name)

    def __eq__(self, other: object) -> bool:
        return int(self) == int(other) if isinstance(other, int) else self.dtype == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = int.__hash__


def _operator(name: str, step: int = 1) -> Callable[..., Any]:
    op = getattr(onnxscript.opset18, name)
    return lambda self, other: op(*(self, other)[::step])


class Value:
    """A Tensor or a constant with the members of onnxscript's tensors, and ONNX's operators."""

    __slots__ = ("tensor",)
    __array_ufunc__ = None
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor

    @property
    def dtype(self) -> Any:
        return self.onnx_dtype if _is_asked_by_torchlib() else _DType(self.onnx_dtype)

    @dtype.setter
    def dtype(self, dtype: ir.DataType) -> None:
        self.tensor = _core.annotate(self.tensor, int(dtype), None)

    @property
    def onnx_dtype(self) -> ir.DataType:
        return ir.DataType(_core.dtype_number(self.tensor.dtype))

    @property
    def type(self) -> ir.TensorType:
        return ir.TensorType(self.onnx_dtype)

    @property
    def shape(self) -> Any:
        sizes = self.tensor.shape
        if _is_asked_by_torchlib():
            return None if sizes is None else ir.Shape([n if isinstance(n, int) else str(n) for n in sizes])
        if sizes is None:
            raise TraceError("this value's rank is not known while tracing; declare it with oxtrace.annotate")
        return tuple(sizes)

    @property
    def rank(self) -> int:
        return self.tensor.ndim  # type: ignore[no-any-return]

    @property
    def is_scalar(self) -> bool:
        return self.rank == 0

    @property
    def value(self) -> Any:
        if not isinstance(self.tensor, np.ndarray):
            raise TraceError("a tensor's elements are not known while tracing; use ops, or write a @script")
        return self.tensor

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.value, dtype)

    def __bool__(self) -> bool:
        return bool(self.tensor)

    def __int__(self) -> int:
        return int(self.tensor)

    def __float__(self) -> float:
        return float(self.tensor)

    def __index__(self) -> int:
        return operator.index(self.tensor)

    def __len__(self) -> int:
        return len(self.tensor)

    def __iter__(self) -> Iterator[Value]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, index: Any) -> Value:
        tensor, items = _core.as_tensor(self.tensor, None), unwrapped(index)
        if not isinstance(items, tuple) or not any(getattr(item, "ndim", 0) for item in items):
            return Value(tensor[items])
        if any(item is None or item is ... for item in items):
            raise TraceError("onnxscript's indices are integers, slices and tensors")
        for axis, item in reversed(list(enumerate(items))):  # each vector gathers alone, unlike in NumPy
            tensor = tensor[(*[slice(None)] * axis, item)]
        return Value(tensor)

    def __neg__(self) -> Any:
        return onnxscript.opset18.Neg(self)  # type: ignore[type-var]

    def __ne__(self, other: object) -> Any:
        return onnxscript.opset18.Not(self == other)

    def __mod__(self: Any, other: Any) -> Any:
        return onnxscript.opset18.Mod(self, other, fmod=int(self.onnx_dtype.is_floating_point()))

    __add__, __radd__ = _operator("Add"), _operator("Add", -1)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", -1)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", -1)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", -1)
    __pow__, __rpow__ = _operator("Pow"), _operator("Pow", -1)
    __matmul__, __rmatmul__ = _operator("MatMul"), _operator("MatMul", -1)
    __and__, __rand__ = _operator("And"), _operator("And", -1)
    __or__, __ror__ = _operator("Or"), _operator("Or", -1)
    __eq__ = _operator("Equal")
    __lt__ = _operator("Less")
    __le__ = _operator("LessOrEqual")
    __gt__ = _operator("Greater")
    __ge__ = _operator("GreaterOrEqual")


def _wrapped_leaf(value: Any) -> Any:
    if isinstance(value, _core.Tensor | np.ndarray):
        return Value(value)
    if isinstance(value, _core.Dim) or hasattr(value, "__oxtrace_tensor__") or is_torch_tensor(value):
        return Value(_core.as_tensor(value, None))
    return value


def wrapped(value: Any) -> Any:
    return _core.map_operands(value, _wrapped_leaf)


def _unwrapped_leaf(value: Any) -> Any:
    if isinstance(value, Value):
        return value.tensor
    return int(value) if isinstance(value, _DType) else plain(value)


def unwrapped(value: Any) -> Any:
    return _core.map_operands(value, _unwrapped_leaf)
