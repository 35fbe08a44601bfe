"""Runs Python that calls onnxscript's ops, such as torchlib's, with our recorder as the evaluator."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxscript
from onnxscript import evaluator

from oxtrace import _core
from oxtrace._arrays import is_torch_tensor
from oxtrace._errors import ArgumentError, TraceError
from oxtrace._patches import Shared
from oxtrace.onnxscript._nodes import plain, record
from oxtrace.onnxscript._script import call_script

_is_recording = ContextVar("oxtrace.onnxscript", default=False)


def _operator(name: str, step: int = 1) -> Callable[..., Any]:
    op = getattr(onnxscript.opset18, name)
    return lambda self, other: op(*(self, other)[::step])


class Value:
    """A Tensor or a constant as torchlib expects it: with onnx_ir's types, and ONNX's operators."""

    __slots__ = ("tensor",)
    __array_ufunc__ = None
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor

    @property
    def dtype(self) -> ir.DataType:
        return ir.DataType(_core.dtype_number(self.tensor.dtype))

    @dtype.setter
    def dtype(self, dtype: ir.DataType) -> None:
        self.tensor = _core.annotate(self.tensor, int(dtype), None)

    @property
    def type(self) -> ir.TensorType:
        return ir.TensorType(self.dtype)

    @property
    def shape(self) -> ir.Shape | None:
        sizes = self.tensor.shape
        return None if sizes is None else ir.Shape([n if isinstance(n, int) else str(n) for n in sizes])

    @property
    def rank(self) -> int:
        return self.tensor.ndim  # type: ignore[no-any-return]

    def __bool__(self) -> bool:
        return bool(self.tensor)

    def __getitem__(self, index: Any) -> Value:
        return Value(_core.as_tensor(self.tensor, None)[_unwrapped(index)])

    def __neg__(self) -> Any:
        return onnxscript.opset18.Neg(self)  # type: ignore[type-var]

    def __ne__(self, other: object) -> Any:
        return onnxscript.opset18.Not(self == other)

    def __mod__(self: Any, other: Any) -> Any:
        return onnxscript.opset18.Mod(self, other, fmod=int(self.dtype.is_floating_point()))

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


def _wrapped(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_wrapped, value))
    if isinstance(value, _core.Tensor | np.ndarray):
        return Value(value)
    if isinstance(value, _core.Dim) or hasattr(value, "__oxtrace_tensor__") or is_torch_tensor(value):
        return Value(_core.as_tensor(value, None))
    return value


def _unwrapped(value: Any) -> Any:
    if isinstance(value, Value):
        return value.tensor
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_unwrapped, value))
    return plain(value)


def _input(value: Any, formal: Any) -> Any:
    """torchlib gives a sequence as a list, and a shape as a list that may hold one-element vectors."""
    if not isinstance(value, list | tuple) or not any(hasattr(item, "ndim") for item in value):
        return value
    if all(name.startswith("seq(") for name in formal.types):
        return record("", 18, "SequenceConstruct", value, {}, None)
    if all(getattr(item, "ndim", 0) == 0 for item in value):
        return [item.item() if isinstance(item, np.ndarray) else item for item in value]
    pieces = [record("", 18, "Reshape", [x, [-1]], {}, None) if hasattr(x, "ndim") else [x] for x in value]
    return record("", 18, "Concat", pieces, {"axis": 0}, None)


def _output_count(schema: Any, attributes: Mapping[str, Any]) -> int | None:
    """In onnxscript an op gives all its outputs, the optional ones too."""
    if schema is None or schema.max_output > len(schema.outputs):
        return None
    if schema.name == "BatchNormalization" and not attributes.get("training_mode"):
        return 1
    return len(schema.outputs)


def _inlined(script: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    keywords = {name: _unwrapped(value) for name, value in kwargs.items()}
    return _wrapped(call_script(script, _unwrapped(args), keywords))


class _Evaluator:
    """onnxscript has one evaluator for the whole process, so other threads' calls are passed on."""

    def __init__(self) -> None:
        self.previous: Any = evaluator.default()

    def eval_op(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        schema = op.op_schema
        if not _is_recording.get():
            if hasattr(self.previous, "eval"):  # torch's exporter
                return self.previous.eval(schema, args, kwargs)
            return self.previous.eval_op(op, args, kwargs)
        inputs = _unwrapped(list(args))
        if schema is not None:
            inputs[: len(schema.inputs)] = map(_input, inputs, schema.inputs)
        attributes = {name: _unwrapped(value) for name, value in kwargs.items()}
        count = _output_count(schema, attributes)
        return _wrapped(record(op.domain, op.opset.version, op.name, inputs, attributes, count))

    def eval_function(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if not _is_recording.get():
            return self.previous.eval_function(function, args, kwargs)
        return _inlined(function, args, kwargs)


_installed = Shared(lambda: evaluator.default_as(_Evaluator()))


def _result(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_result, value))
    if not isinstance(value, Value):
        return value
    tensor = _core.as_tensor(value.tensor, None)
    # Without a node in between it would be the argument itself, and a write to one would change both.
    return tensor.clone() if tensor.value_type.kind == "tensor" else tensor


def wrap(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a `@script` function, a torchlib function or any Python that calls them take and give Tensors.

    The body is inlined in the active trace, and converted to its opset.
    """
    if not callable(function):
        raise ArgumentError(f"wrap takes a function, not {type(function).__name__}")

    @functools.wraps(function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        if _core.active_graph() is None:
            raise TraceError("a wrapped function records into a trace; call it inside `with oxtrace.trace()`")
        args, kwargs = _wrapped(args), {name: _wrapped(value) for name, value in kwargs.items()}
        if isinstance(function, onnxscript.OnnxFunction):  # runs no Python, and so needs no evaluator
            return _result(_inlined(function, args, kwargs))
        token = _is_recording.set(True)
        try:
            with _installed:
                return _result(function(*args, **kwargs))
        finally:
            _is_recording.reset(token)

    return call
