"""The functions of `fft`, each a transform of one dim after another."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import oxtrace
from oxtrace import _core
from oxtrace._compute import eager
from oxtrace._errors import BadValueError, DTypeError
from oxtrace._tensor.complex_tensor import is_complex, tensor_or_complex
from oxtrace._tensor.lowering import axes_of, listed, needs
from oxtrace._tensor.spectral import real_signal, transform


def _lowering(function: Callable[..., Any]) -> Callable[..., Any]:
    """Outside a trace, the function computes on arrays."""

    @functools.wraps(function)
    def call(input: Any, *args: Any, **kwargs: Any) -> Any:
        if _core.active_graph() is None:
            return eager.call_traced(call, input, *args, **kwargs)
        return _core.atomically(function, tensor_or_complex(input), *args, **kwargs)

    return call


def _transformed(x: Any, sizes: Any, dims: Any, norm: str | None, is_inverse: bool, is_real: bool) -> Any:
    """With `is_real`, the signal is real, and the last of the dims holds half of its spectrum."""
    if norm not in (None, "backward", "forward", "ortho"):
        raise BadValueError(f'norm must be "backward", "forward" or "ortho", not {norm!r}')
    if is_real and not is_inverse and is_complex(x):
        raise DTypeError(f"the transform of a real signal cannot take {x!r}")
    axes = axes_of(list(range(-len(sizes), 0)) if dims is None and sizes is not None else dims, x.ndim)
    sizes = [None] * len(axes) if sizes is None else listed(sizes)
    if len(sizes) != len(axes) or not axes:
        raise BadValueError(f"{len(sizes)} sizes do not fit {len(axes)} dims to transform")
    steps, points = list(zip(axes, sizes, strict=True)), 1
    for axis, size in steps if is_inverse else reversed(steps):
        is_half = is_real and axis == axes[-1]
        if size is None or (type(size) is int and size == -1):
            size = 2 * (x.shape[axis] - 1) if is_half and is_inverse else x.shape[axis]
        needs((size := _core.as_integer(size)) >= 1, "a Fourier transform")
        x, points = x.movedim(axis, -1), points * size
        if is_half and is_inverse:
            x = real_signal(x, size)
        else:
            x = transform(x, size, size // 2 + 1 if is_half else size, is_inverse)
        x = x.movedim(-1, axis)
    if norm != "ortho" and is_inverse == (norm == "forward"):
        return x
    scale = points if type(points) is int else oxtrace.tensor(points, np.float64)
    return x / (scale**0.5 if norm == "ortho" else scale)


def _family(name: str, what: str) -> list[Callable[..., Any]]:
    """The transform of one dim, of two and of any number."""
    kind = name.startswith("i"), "r" in name

    def one(input: Any, n: Any = None, dim: int = -1, norm: str | None = None) -> Any:
        return _transformed(input, [n], [dim], norm, *kind)

    def two(input: Any, s: Any = None, dim: Any = (-2, -1), norm: str | None = None) -> Any:
        return _transformed(input, s, dim, norm, *kind)

    def many(input: Any, s: Any = None, dim: Any = None, norm: str | None = None) -> Any:
        return _transformed(input, s, dim, norm, *kind)

    functions: dict[str, Any] = {"": one, "2": two, "n": many}
    for suffix, function in functions.items():
        function.__name__ = function.__qualname__ = name + suffix
        function.__doc__ = f"{what} along `dim`. The signal is cut or padded to `{'s' if suffix else 'n'}`."
    return list(map(_lowering, functions.values()))


fft, fft2, fftn = _family("fft", "The discrete Fourier transform")
ifft, ifft2, ifftn = _family("ifft", "The inverse Fourier transform")
rfft, rfft2, rfftn = _family("rfft", "The first half of a real signal's Fourier transform")
irfft, irfft2, irfftn = _family("irfft", "The real signal with this first half of a spectrum")


@_lowering
def fftshift(input: Any, dim: Any = None) -> Any:
    """Rolls the frequency 0 to the middle of each `dim`."""
    axes = axes_of(dim, input.ndim)
    return input.roll([input.shape[axis] // 2 for axis in axes], axes)


@_lowering
def ifftshift(input: Any, dim: Any = None) -> Any:
    """Undoes `fftshift`."""
    axes = axes_of(dim, input.ndim)
    return input.roll([(input.shape[axis] + 1) // 2 for axis in axes], axes)


def _frequencies(cycles: Any, n: Any, d: float, dtype: Any) -> Any:
    return (cycles.double() / n / d).to(np.float32 if dtype is None else dtype)


def fftfreq(n: Any, d: float = 1.0, *, dtype: Any = None, device: Any = None) -> Any:
    """The frequency of each term of `fft`, for `n` samples that lie `d` apart."""
    return _frequencies((oxtrace.arange(n) + n // 2) % n - n // 2, n, d, dtype)


def rfftfreq(n: Any, d: float = 1.0, *, dtype: Any = None, device: Any = None) -> Any:
    """The frequency of each term of `rfft`, for `n` samples that lie `d` apart."""
    return _frequencies(oxtrace.arange(n // 2 + 1), n, d, dtype)
