"""PyTorch's vocabulary for dtypes, devices and gradients. Only dtypes mean anything to a graph."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from oxtrace import _core
from oxtrace._core import Tensor
from oxtrace._errors import ArgumentError, BadValueError, DTypeError, TraceError
from oxtrace._tensor.lowering import as_returned, convert, elementwise, is_float, new, view

TENSOR_KINDS = {
    "BFloat16Tensor": "bfloat16",
    "BoolTensor": "bool",
    "ByteTensor": "uint8",
    "CharTensor": "int8",
    "DoubleTensor": "float64",
    "FloatTensor": "float32",
    "HalfTensor": "float16",
    "IntTensor": "int32",
    "LongTensor": "int64",
    "ShortTensor": "int16",
}


class device:
    """Accepted wherever PyTorch takes a device, and ignored: the runtime decides where a graph runs."""

    def __init__(self, type: Any = "cpu", index: int | None = None) -> None:
        self.type, _, number = str(type).partition(":")
        self.index = int(number) if number else index

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def __enter__(self) -> device:
        return self

    def __exit__(self, *exception: object) -> None:
        pass


def unchanged(function: Any = None, *args: Any, **options: Any) -> Any:
    """A decorator, with or without options, that leaves a function or a class as it is."""
    return unchanged if function is None or isinstance(function, bool) else function


class no_effect:
    """A context manager and a decorator that does nothing, for what only concerns torch's own kernels."""

    def __new__(cls, mode: Any = True, **options: Any) -> Any:
        return mode if callable(mode) else super().__new__(cls)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        pass

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function


class no_grad:
    """A context manager and a decorator. It changes no result, and only tells `to_module` of itself."""

    _detaches_if = True

    def __new__(cls, mode: Any = True) -> Any:
        return cls()(mode) if callable(mode) else super().__new__(cls)

    def __init__(self, mode: Any = True) -> None:
        self._mode, self._earlier = bool(mode), list[bool]()

    def __enter__(self) -> None:
        self._earlier.append(_core.detach_results(self._mode == self._detaches_if))

    def __exit__(self, *exception: object) -> None:
        _core.detach_results(self._earlier.pop())

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        kind, mode = type(self), self._mode

        @functools.wraps(function)
        def in_mode(*args: Any, **kwargs: Any) -> Any:
            with kind(mode):
                return function(*args, **kwargs)

        return in_mode if inspect.isfunction(function) else function


class enable_grad(no_grad):
    """The opposite of `no_grad`, unless `mode` is false."""

    _detaches_if = False


def autocast(device_type: str, dtype: Any = None, enabled: bool = True, cache_enabled: Any = None) -> Any:
    """A context manager that does nothing. For the CPU it raises unless disabled; cast with `.to(dtype)`."""
    if enabled and device_type == "cpu" and (dtype is None or _core.as_dtype(dtype) != np.float32):
        raise BadValueError("a trace has no automatic mixed precision; cast with `.to(dtype)`")
    return no_effect()


class finfo:
    """The limits of a float dtype, as Python numbers."""

    def __init__(self, dtype: Any = np.float32) -> None:
        self.dtype = _core.as_dtype(dtype)
        if not is_float(self.dtype):
            raise DTypeError(f"finfo takes a float dtype, not {self.dtype}; use iinfo")
        if self.dtype.isbuiltin == 1:
            limits: Any = np.finfo(self.dtype)
        else:
            import ml_dtypes

            limits = ml_dtypes.finfo(self.dtype)  # type: ignore[no-untyped-call]
        self.bits = int(limits.bits)
        self.min, self.max, self.eps = float(limits.min), float(limits.max), float(limits.eps)
        self.tiny = self.smallest_normal = float(limits.smallest_normal)
        self.resolution = float(limits.resolution)


def iinfo(dtype: Any) -> np.iinfo[Any]:
    """The limits of an integer dtype."""
    return np.iinfo(_core.as_dtype(dtype))


def is_tensor(value: object) -> bool:
    """Whether the value is a Tensor, an array, or what stands for a Tensor, such as a parameter."""
    return isinstance(value, Tensor | np.ndarray) or (
        hasattr(type(value), "__oxtrace_tensor__") and hasattr(value, "shape")
    )


def is_floating_point(input: Any) -> bool:
    """Whether the dtype of the elements is a real floating-point one."""
    return is_float(_core.as_dtype(input.dtype))


def is_complex(input: Any) -> bool:
    """Whether the dtype of the elements is a complex one."""
    return _core.as_dtype(input.dtype).kind == "c"


def get_default_dtype() -> np.dtype[np.float32]:
    """The dtype that Python's floats become, which is always float32."""
    return np.dtype(np.float32)


def get_default_device() -> device:
    """Always the CPU; the runtime decides where a graph runs."""
    return device()


def are_deterministic_algorithms_enabled() -> bool:
    """Always False, since the runtime chooses the algorithms."""
    return False


def is_grad_enabled() -> bool:
    """Always False, since a trace has no gradients."""
    return False


def is_autocast_enabled(device_type: str | None = None) -> bool:
    """Always False, since a trace has no automatic mixed precision."""
    return False


def numel(input: Any) -> Any:
    """The number of elements, an int or a Dim."""
    return functools.reduce(lambda count, size: count * size, input.shape, 1)


@as_returned
def result_type(tensor: Any, other: Any) -> np.dtype[Any]:
    return _core.result_type(tensor, other)


@as_returned
def promote_types(type1: Any, type2: Any) -> np.dtype[Any]:
    return _core.result_type(convert([0], type1), convert([0], type2))


@as_returned
def _type(input: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    """Without a dtype, gives PyTorch's old name of the tensor's."""
    if dtype is None:
        kind = next((kind for kind, name in TENSOR_KINDS.items() if name == input.dtype.name), None)
        return f"torch.{kind}" if kind else input.dtype.name
    if isinstance(dtype, str):
        dtype = TENSOR_KINDS.get(dtype.rpartition(".")[2], dtype)
    if dtype is Tensor:
        dtype = np.float32
    return input.to(dtype.dtype if isinstance(dtype, _TensorKind) else dtype)


@elementwise
def clone(input: Tensor) -> Tensor:
    return input


@view
def detach(input: Tensor) -> Tensor:
    _core.mark_detached(input)
    return input[...] if input.shape is not None else _core.possible_alias(input, input)


@as_returned
def detach_(input: Tensor) -> Tensor:
    _core.mark_detached(input)
    return input


@as_returned
def cpu(input: Tensor, *ignored: Any) -> Tensor:
    return input


@as_returned
def is_contiguous(input: Tensor) -> bool:
    return input.contiguous() is input


@as_returned
def element_size(input: Tensor) -> int:
    return input.dtype.itemsize


@as_returned
def tolist(input: Tensor) -> Any:
    """Elements are numbers or Dims. Raises unless all are known while tracing."""
    elements = _core.tracked_elements(input)
    if elements is None or any(element is None for element in elements):
        raise TraceError(
            f"{input!r} has no elements until the model runs; keep it as a tensor, which also serves as "
            "a shape, or use `.unbind()`"
        )
    nested = np.empty(len(elements), object)
    for i, element in enumerate(elements):
        nested[i] = element
    return nested.reshape(input.shape).tolist()


@new
def fill(input: Tensor, value: Any) -> Tensor:
    filled = input.clone()
    filled[...] = value
    return filled


@as_returned
def copy_(input: Tensor, src: Any, non_blocking: bool = False) -> Tensor:
    input[...] = src
    return input


@as_returned
def zero_(input: Tensor) -> Tensor:
    return copy_(input, 0)


def construct(kind: Any, /, *args: Any) -> Any:
    """`Tensor(2, 3)`, `LongTensor([1, 2])` and `x.new(2, 3)`, PyTorch's old constructors."""
    from oxtrace._tensor import namespace  # which holds this file's functions too

    dtype = np.float32 if kind is Tensor else kind.dtype
    if all(isinstance(size, int | _core.Dim) for size in args):
        return namespace.empty(args or 0, dtype=dtype)
    # A tuple of ints is elements to PyTorch, unless it is a `Size`, and here the two are one type.
    has_floats = type(args[0]) is tuple and not all(isinstance(x, int | _core.Dim) for x in args[0])
    if len(args) != 1 or not (has_floats or isinstance(args[0], list | range | np.ndarray)):
        raise ArgumentError(
            "PyTorch's old constructors take sizes, as in `x.new(*shape)`, or a list or an array"
        )
    return namespace.as_tensor(args[0] if isinstance(args[0], np.ndarray) else list(args[0]), dtype)


class _TensorKind(type):
    _dtype: str
    __call__ = construct

    @property
    def dtype(cls) -> np.dtype[Any]:
        return _core.as_dtype(cls._dtype)

    def __instancecheck__(cls, value: Any) -> bool:
        return is_tensor(value) and bool(value.dtype == cls.dtype)


def tensor_kind(name: str, dtype: str) -> type:
    doc = (
        f"PyTorch's old type of {dtype} tensors, for `isinstance` and `type`. Call it on sizes or on a list."
    )
    return _TensorKind(name, (), {"_dtype": dtype, "__module__": "oxtrace", "__doc__": doc})
