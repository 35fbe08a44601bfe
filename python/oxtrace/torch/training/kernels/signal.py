"""Fourier transforms and their windows. A complex number is a last axis of two."""

import math

import torch
from torch import Tensor

from oxtrace.torch.training.kernel_table import Float, Int, kernel
from oxtrace.torch.training.kernels.layout import from_front
from oxtrace.torch.training.program import Frame
from oxtrace.torch.training.torch_dtypes import HELD, widened


@kernel("DFT")
def dft(
    x: Tensor, length: Int | None = None, axis: Int = -2, *, inverse: int = 0, onesided: int = 0
) -> Tensor:
    axis, wide = from_front(axis, x.ndim), widened(x)
    signal = wide[..., 0] if x.shape[-1] == 1 else torch.complex(*wide.unbind(-1))
    if inverse and onesided:
        real: Tensor = torch.fft.irfft(signal, length, axis)
        return real[..., None].to(x.dtype)
    y = (torch.fft.ifft if inverse else torch.fft.fft)(signal, length, axis)
    y = y.narrow(axis, 0, y.shape[axis] // 2 + 1) if onesided else y
    return torch.view_as_real(y.resolve_conj()).to(x.dtype)


@kernel("STFT")
def stft(x: Tensor, step: Int, window: Tensor | None = None, length: Int = 0, *, onesided: int = 1) -> Tensor:
    frames = x.unfold(1, (length or x.shape[1]) if window is None else len(window), step)
    return dft((frames if window is None else frames * window).mT, onesided=onesided)


def _cosines(coefficients: list[float], size: int, periodic: int, dtype: int, frame: Frame) -> Tensor:
    angles = torch.arange(size, dtype=torch.float64) * 2 * math.pi / (size if periodic else size - 1)
    terms = (coefficient * torch.cos(k * angles) for k, coefficient in enumerate(coefficients))
    return sum(terms, next(terms)).to(frame.device, HELD[dtype])


@kernel("HannWindow")
def hann_window(size: Int, *, frame: Frame, output_datatype: int = 1, periodic: int = 1) -> Tensor:
    return _cosines([0.5, -0.5], size, periodic, output_datatype, frame)


@kernel("HammingWindow")
def hamming_window(
    size: Int,
    *,
    frame: Frame,
    alpha: float = 0.54,
    beta: float = 0.46,
    output_datatype: int = 1,
    periodic: int = 1,
) -> Tensor:
    return _cosines([alpha, -beta], size, periodic, output_datatype, frame)


@kernel("BlackmanWindow")
def blackman_window(size: Int, *, frame: Frame, output_datatype: int = 1, periodic: int = 1) -> Tensor:
    return _cosines([0.42, -0.5, 0.08], size, periodic, output_datatype, frame)


@kernel("MelWeightMatrix")
def mel_weight_matrix(
    bands: Int, length: Int, rate: Int, low: Float, high: Float, *, frame: Frame, output_datatype: int = 1
) -> Tensor:
    low, high = (math.log(1 + hertz / 700) for hertz in (low, high))
    mels = low + torch.arange(bands + 2, dtype=torch.float64) * (high - low) / (bands + 2)
    edges = (700 * mels.expm1() * (length + 1) / rate).floor()
    left, center, right, bins = edges[:-2], edges[1:-1], edges[2:], torch.arange(length // 2 + 1)[:, None]
    weights = torch.where(bins < center, (bins - left) / (center - left), (right - bins) / (right - center))
    return weights.masked_fill(bins == center, 1).clamp(min=0).to(frame.device, HELD[output_datatype])
