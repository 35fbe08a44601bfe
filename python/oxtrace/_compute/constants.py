"""Factories outside a trace. NumPy makes these: they need no engine, and unused zeros take no memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oxtrace import _core
from oxtrace._compute.eager import call_traced
from oxtrace._compute.ndarray import TorchArray, as_torch_array
from oxtrace._errors import TraceError
from oxtrace._tensor import factories, products
from oxtrace._tensor.complex_tensor import is_complex


def _shape(sizes: tuple[Any, ...], size: Any) -> tuple[int, ...]:
    shape = size if not sizes else sizes[0] if len(sizes) == 1 and np.ndim(sizes[0]) else sizes
    if sizes and size is not None:
        raise TypeError
    return tuple(shape)


def _dtype(dtype: Any, default: Any = np.float32) -> np.dtype[Any]:
    return _core.as_dtype(default if dtype is None else dtype)


def _filled(make: Callable[[Any, Any], NDArray[Any]]) -> Callable[..., NDArray[Any]]:
    return lambda *sizes, size=None, dtype=None: make(_shape(sizes, size), _dtype(dtype))


def _drawn(method: str) -> Callable[..., NDArray[Any]]:
    def draw(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        if dtype.kind == "c":  # with a variance of 1 in all
            parts = draw((*shape, 2), np.finfo(dtype).dtype) / (1 if method == "random" else 2**0.5)
            return np.asarray(parts.view(dtype)[..., 0])
        if "float" not in dtype.name:
            raise TypeError
        drawn = np.float64 if dtype == np.float64 else np.float32
        return np.asarray(getattr(np.random.default_rng(), method)(shape, drawn), dtype)

    return _filled(draw)


def _full(size: Any, fill_value: Any, dtype: Any = None) -> NDArray[Any]:
    element = np.asarray(call_traced(factories.as_tensor, fill_value, dtype)).reshape(())
    return np.full(tuple(size), element)


def _arange(start: Any = 0, end: Any = None, step: Any = 1, dtype: Any = None) -> NDArray[Any]:
    start, end = (0, start) if end is None else (start, end)
    if not all(isinstance(bound, int | float) for bound in (start, end, step)):
        raise TypeError
    if all(isinstance(bound, int) for bound in (start, end, step)):
        return np.arange(start, end, step).astype(_dtype(dtype, np.int64), copy=False)
    points: NDArray[Any] = np.arange(np.ceil((end - start) / step)) * step + start
    return points.astype(_dtype(dtype))


_FACTORIES: dict[str, Callable[..., NDArray[Any]]] = {
    "arange": _arange,
    "empty": _filled(np.zeros),
    "full": _full,
    "ones": _filled(np.ones),
    "rand": _drawn("random"),
    "randn": _drawn("standard_normal"),
    "zeros": _filled(np.zeros),
}
# In a trace, these are views that cannot be located in memory.
_OF_COMPLEX: dict[str, Callable[[Any], Any]] = {
    "conj": lambda array: array.conj(),
    "imag": lambda array: array.imag,
    "view_as_real": lambda array: array[..., None].view(array.real.dtype),
}
_PLACEHOLDERS = dict.fromkeys(("empty", "empty_like"), "empty") | dict.fromkeys(
    ("rand", "randn", "rand_like", "randn_like", "randint", "randperm"), "random"
)


def call_function(function: _core.Function, /, *args: Any, **kwargs: Any) -> Any:
    """Computes a function with PyTorch's name."""
    result = _computed(function, args, kwargs)
    if reason := _PLACEHOLDERS.get(function.__name__):
        result._placeholder.reason = reason
    return result


def _computed(function: _core.Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if factory := _FACTORIES.get(function.__name__):
        try:
            known = {key: value for key, value in kwargs.items() if key not in _core.IGNORED_KEYWORDS}
            return factory(*args, **known).view(TorchArray)
        except (TypeError, ValueError, ArithmeticError):
            pass  # an unusual call: the traced function takes it, or says what is wrong with it
    if function.__name__ in _OF_COMPLEX and args and isinstance(args[0], np.ndarray) and is_complex(args[0]):
        return _OF_COMPLEX[function.__name__](as_torch_array(args[0]))
    # Only an array or a parameter itself can tell the strides of its diagonal.
    if function.__name__ == "diagonal" and args and (viewed := _viewable(args[0])) is not None:
        return viewed.diagonal(*args[1:], **kwargs)
    viewed = _viewable(args[1]) if function.__name__ == "einsum" and len(args) == 2 else None
    if viewed is not None and (view := products.einsum_view(args[0], viewed)) is not None:
        return view
    return call_traced(function, *args, **kwargs)


def _viewable(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return as_torch_array(value)
    return value if hasattr(type(value), "_alias") else None


def call_untraced(function: _core.Function, /, *args: Any, **keywords: Any) -> Any:
    if function._is_method:
        raise TraceError(
            f"{function!r} needs an active trace, and this thread or task is in no "
            "`with oxtrace.trace()` block"
        )
    return call_function(function, *args, **keywords)
