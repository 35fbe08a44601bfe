"""Making complex tensors and taking them apart, and the Fourier transforms."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from oxtrace import _core
from oxtrace._core import Tensor
from oxtrace._errors import BadValueError, DTypeError, ShapeError
from oxtrace._ops import pure
from oxtrace._tensor.complex_tensor import (
    LOWERINGS,
    ComplexTensor,
    call,
    is_complex,
    joined,
    parts_of,
    polar_form,
    tensor_or_complex,
    tensor_parts,
)
from oxtrace._tensor.lowering import (
    arange,
    as_returned,
    floating,
    full,
    guarded,
    needs,
    needs_shape,
    new,
    opset,
    own_tensor,
    precise,
    same,
    stack,
    tensor_of,
    where,
    with_shape,
)

# Up to these lengths, a product with the transform's matrix beats ONNX's DFT and STFT, as measured by
# benchmarks/fourier.py. The ops are much slower for a length that is no power of two.
_LONGEST_PRODUCT = 2560
_LONGEST_PRODUCT_FOR_POWERS = 512
_FIRST_OPSET = 17


@as_returned
def _complex(real: Any, imag: Any) -> Any:
    """The complex tensor of these two parts."""
    return joined(tensor_of(real), tensor_of(imag))


@as_returned
def polar(abs: Any, angle: Any) -> Any:
    """The complex tensor of these magnitudes and angles."""
    return polar_form(tensor_of(abs), angle)


@as_returned
def view_as_complex(x: Any) -> Any:
    """A complex view of a float tensor whose last dim holds the two parts."""
    x = own_tensor(x)
    needs_shape(x.shape[-1:], [2], "the last dim of view_as_complex")
    if x.dtype not in (np.float32, np.float64):
        raise DTypeError(f"view_as_complex takes float32 or float64, not {x!r}")
    return ComplexTensor(x[..., 0], x[..., 1])


def _complex_parts(name: str, x: Any) -> tuple[Tensor, Tensor]:
    if not is_complex(x):
        raise DTypeError(f"{name} takes a complex tensor, not {x!r}")
    return tensor_parts(x)


@as_returned
def view_as_real(x: Any) -> Tensor:
    """The two parts of a complex tensor, along a new last dim."""
    parts = _complex_parts("view_as_real", x)
    return _core.possible_alias(stack(parts, -1), parts[0])


@as_returned
def real(x: Any) -> Tensor:
    """A view of the real part, which for a real tensor is all of it."""
    return own_tensor(parts_of(x)[0])


@as_returned
def imag(x: Any) -> Tensor:
    """The imaginary part of a complex tensor."""
    return ComplexTensor(*_complex_parts("imag", x)).imag


@as_returned
def conj(input: Tensor) -> Any:
    """The complex conjugate, which for a real tensor is itself."""
    if is_complex(input):  # the error has the call tried again on the parts
        raise DTypeError(f"ONNX cannot compute with {input!r}; pass its parts, and use oxtrace.complex")
    return input


@new
def angle(input: Tensor) -> Tensor:
    """The angle of each element in the complex plane, in radians."""
    x = floating(input)
    return where(x.isnan(), x, (x < 0).to(x.dtype) * math.pi)


def _is_product(length: Any) -> bool:
    if type(length) is not int:
        return False
    is_power = length & (length - 1) == 0
    return opset() < _FIRST_OPSET or length <= (_LONGEST_PRODUCT_FOR_POWERS if is_power else _LONGEST_PRODUCT)


def _basis(rows: Any, columns: int, length: int, dtype: Any, sign: int) -> list[Tensor]:
    """The parts of exp(sign * 2 pi i * row * column / length). They are nodes, which keeps the file small."""
    angles = np.arange(length) * (sign * math.tau / length)
    turns = pure.Mod(arange(rows)[:, None] * arange(columns), length)
    # Exact zeros, since the sign of a zero decides an angle.
    tables = (np.where(abs(table) < 1e-14, 0, table) for table in (np.cos(angles), np.sin(angles)))
    return [pure.Gather(table.astype(dtype), turns) for table in tables]


def padded_last(x: Tensor, before: Any, after: Any, mode: str = "constant") -> Tensor:
    others = [0] * (x.dim() - 1)
    return (
        x if same(before, 0) and same(after, 0) else pure.Pad(x, [*others, before, *others, after], mode=mode)
    )


def transform(x: Any, length: Any, count: Any, is_inverse: bool) -> ComplexTensor:
    """The first `count` terms of the unscaled transform of the last dim, cut or padded to `length`."""
    parts = [precise(floating(part))[..., :length] for part in parts_of(x) if part is not None]
    given, sign = parts[0].shape[-1], 1 if is_inverse else -1
    if _is_product(length):
        basis = ComplexTensor(*_basis(given, count, length, parts[0].dtype, sign))
        result: ComplexTensor = call("matmul", ComplexTensor(*parts) if parts[1:] else parts[0], basis)
        return result
    # The op's own inverse would scale. Swapping the two parts, before and after, turns it around as well.
    parts = [padded_last(part, 0, length - given) for part in parts]
    if is_inverse:
        parts = [parts[1] if parts[1:] else parts[0].new_zeros(parts[0].shape), parts[0]]
    signal = stack(parts, -1)
    rows = signal.reshape(math.prod(signal.shape[:-2]), length, len(parts))
    spectrum = pure.converted("DFT", _FIRST_OPSET)(rows, axis=1).reshape(*signal.shape[:-1], 2)[
        ..., :count, :
    ]
    return joined(spectrum[..., int(is_inverse)], spectrum[..., int(not is_inverse)])


def real_signal(x: Any, length: Any) -> Tensor:
    """The unscaled inverse of half a spectrum, whose inner terms also stand for their mirror images."""
    x = (tensor_or_complex(x) if is_complex(x) else floating(x))[..., : length // 2 + 1]
    terms = arange(x.shape[-1])
    return transform(x * where((terms == 0) | (terms * 2 == length), 1, 2), length, length, True).real


def _framing(
    n_fft: int, hop: int | None, width: int | None, window: Any, dtype: Any
) -> tuple[int, int, Tensor]:
    """The frame's length, the hop, and the window in the middle of a frame."""
    n_fft = operator.index(n_fft)
    hop, width = n_fft // 4 if hop is None else operator.index(hop), n_fft if width is None else width
    if hop < 1 or not 0 < width <= n_fft:
        raise BadValueError(f"frames of {n_fft} cannot have a hop of {hop} and a window of {width}")
    window = full((width,), 1, dtype) if window is None else tensor_of(window).to(dtype)
    needs_shape(window.shape, [width], "the window")
    return n_fft, hop, padded_last(window, (n_fft - width) // 2, (n_fft - width + 1) // 2)


def _centered(x: Tensor, margin: int, mode: str) -> Tensor:
    modes = {"constant": "constant", "reflect": "reflect", "replicate": "edge"}
    if mode not in (*modes, "circular"):
        raise BadValueError(f"pad_mode must be one of {[*modes, 'circular']}, not {mode!r}")
    if mode in ("reflect", "circular"):
        needs(margin + (mode == "reflect") <= x.shape[-1], f"a {mode} pad of half a frame")
    if mode == "circular":
        return x[:, arange(-margin, x.shape[-1] + margin) % x.shape[-1]]
    return padded_last(x, margin, margin, modes[mode])


def _spectrogram(x: Tensor, n_fft: int, hop: int, window: Tensor, count: int) -> ComplexTensor:
    """From [batch, samples] to [batch, count, frames]."""
    needs(n_fft <= x.shape[1], "a frame of the signal")
    if x.dtype == np.float32 and _is_product(n_fft):
        kernels = (part * window for part in _basis(count, n_fft, n_fft, x.dtype, -1))
        return ComplexTensor(*(pure.Conv(x[:, None], kernel[:, None], strides=[hop]) for kernel in kernels))
    if _is_product(n_fft):
        frames: ComplexTensor = transform(x.unfold(1, n_fft, hop) * window, n_fft, count, False).mT
        return frames
    spectra = pure.STFT(x[..., None], hop, window, n_fft, onesided=int(count < n_fft))
    spectra = with_shape(spectra, (x.shape[0], (x.shape[1] - n_fft) // hop + 1, count, 2))
    return joined(*(part.mT for part in spectra.unbind(-1)))


@as_returned
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Any = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Any:
    """The spectra of a real signal's frames, as `[batch, frequencies, frames]`. The batch is optional."""
    if input.dim() not in (1, 2):
        raise ShapeError(f"stft takes a tensor of 1 or 2 dims, not {input!r}")
    if return_complex is None or align_to_window or input.dtype not in (np.float32, np.float64):
        raise BadValueError(
            "stft takes float32 or float64, needs `return_complex`, and has no `align_to_window`"
        )
    n_fft, hop, window = _framing(n_fft, hop_length, win_length, window, input.dtype)
    x = input if input.dim() == 2 else input[None]
    x = _centered(x, n_fft // 2, pad_mode) if center else x
    window = window / math.sqrt(n_fft) if normalized else window
    spectra = _spectrogram(x, n_fft, hop, window, n_fft if onesided is False else n_fft // 2 + 1)
    spectra = spectra if input.dim() == 2 else spectra[0]
    return spectra if return_complex else stack(parts_of(spectra), -1)


def _overlapped(frames: Tensor, hop: int) -> Tensor:
    """Adds up [..., count, width] with each frame `hop` after the one before."""
    *batch, count, width = frames.shape
    pieces = -(-width // hop)
    rows = (
        padded_last(frames, 0, pieces * hop - width)
        .unflatten(-1, (pieces, hop))
        .transpose(-3, -2)
        .flatten(-2)
    )
    # Read with a row length of one hop less, each row begins a hop later than the one above it.
    length = (count + pieces - 1) * hop
    skewed = padded_last(rows, 0, pieces * hop).flatten(-2)[..., : pieces * length]
    return skewed.reshape(*batch, pieces, length).sum(-2)[..., : (count - 1) * hop + width]


@as_returned
def istft(
    x: Any,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Any = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: Any = None,
    return_complex: bool = False,
) -> Tensor:
    """The real signal whose `stft` with the same arguments is the complex `x`."""
    x = ComplexTensor(*_complex_parts("istft", x))
    if x.ndim not in (2, 3) or return_complex:
        raise BadValueError(f"istft gives a real signal from 2 or 3 dims; it was given {x!r}")
    n_fft, hop, window = _framing(n_fft, hop_length, win_length, window, x.real.dtype)
    is_whole = same(x.shape[-2], n_fft) if onesided is None else not onesided
    needs(x.shape[-2] == (n_fft if is_whole else n_fft // 2 + 1), "the frequencies of istft")
    frames = real_signal(x.mT, n_fft) * (window / (math.sqrt(n_fft) if normalized else n_fft))
    start = n_fft // 2 if center else 0
    kept = slice(start, (-start or None) if length is None else start + _core.as_integer(length))
    envelope = _overlapped(window.square().expand(x.shape[-1], n_fft), hop)[kept]
    envelope = guarded(envelope, lambda: envelope > 1e-11, "the windows overlap enough for istft")
    signal = _overlapped(frames, hop)[..., kept] / envelope
    return signal if length is None else padded_last(signal, 0, length - signal.shape[-1])


@new
def kaiser_window(window_length: int, periodic: bool = True, beta: float = 12.0, dtype: Any = None) -> Tensor:
    """The Kaiser window of a fixed length. `periodic` leaves out the last point of one that is 1 longer."""
    length = operator.index(window_length)
    window = np.kaiser(length + periodic, beta)[:length] if length > 1 else np.ones(length)
    return tensor_of(window.astype(_core.as_dtype(np.float32 if dtype is None else dtype)))


LOWERINGS.update(imag=imag, istft=istft, real=real, view_as_real=view_as_real)
