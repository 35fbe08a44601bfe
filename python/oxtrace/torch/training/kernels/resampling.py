"""Ops that read an image between its pixels."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from oxtrace.torch.training.kernel_table import Floats, Ints, kernel
from oxtrace.torch.training.kernels.layout import along
from oxtrace.torch.training.torch_dtypes import widened

Coordinates = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
_TIE = 1e-6  # how near to a half onnxruntime takes a coordinate to be one
_LINEAR_MODES = {3: "linear", 4: "bilinear", 5: "trilinear"}


def _sources(mode: str, old: int, new: int, scale: float, roi: Sequence[float], x: Tensor) -> Tensor:
    """Where each output lies in the input. In float32, as in runtimes, so that `nearest` rounds alike."""
    places = torch.arange(new, dtype=torch.float32, device=x.device)
    if mode == "tf_crop_and_resize":
        start, end = roi
        if new == 1:
            return places + (start + end) * (old - 1) / 2
        return start * (old - 1) + places * (end - start) * (old - 1) / (new - 1)
    if new == 1 and mode in ("align_corners", "pytorch_half_pixel"):
        return places
    if mode == "align_corners":
        return places * (old - 1) / (new - 1)
    if mode == "asymmetric":
        return places / scale
    offset = old / 2 * (1 - new / (scale * old)) if mode == "half_pixel_symmetric" else 0
    return offset + (places + 0.5) / scale - 0.5


def _nearest(places: Tensor, rounding: str) -> Tensor:
    if rounding == "round_prefer_floor":
        return places.floor() + (places - places.floor() > 0.5 + _TIE)
    if rounding == "round_prefer_ceil":
        return places.floor() + (places - places.floor() >= 0.5 - _TIE)
    return places.floor() if rounding == "floor" else places.ceil()


def _cubic(distance: Tensor, a: float) -> Tensor:
    near = ((a + 2) * distance - (a + 3)) * distance.square() + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return torch.where(distance <= 1, near, torch.where(distance < 2, far, 0))


def _filtered(
    x: Tensor, axis: int, places: Tensor, a: float | None, stretch: float, exclude_outside: int
) -> Tensor:
    """Weighs the neighbours of each place: linearly, or by the cubic with the coefficient `a`."""
    size, reach = x.shape[axis], math.ceil((1 if a is None else 2) * stretch)
    taps = places.floor() + torch.arange(1 - reach, reach + 1, device=x.device)[:, None]
    distances = widened((taps - places).abs(), x.dtype) / stretch
    weights = (1 - distances).clamp(min=0) if a is None else _cubic(distances, a)
    if exclude_outside:
        weights = weights * ((taps >= 0) & (taps < size))
    totals = weights.sum(0)
    weights = weights / totals.masked_fill(totals == 0, 1)
    taps = torch.where(weights == 0, places.floor(), taps).clamp(0, size - 1).long()  # 0 * inf would be NaN
    terms = (x.index_select(axis, tap) * along(axis, w, x.ndim) for tap, w in zip(taps, weights, strict=True))
    return sum(terms, next(terms))


def _sizes_and_scales(
    old: list[int], scales: list[float] | None, sizes: list[int] | None, policy: str
) -> tuple[list[int], list[float]]:
    lengths = np.array(old, np.float32)
    if not sizes:
        return (lengths * np.array(scales, np.float32)).astype(int).tolist(), scales or []
    ratios = np.divide(np.array(sizes, np.float32), lengths, out=np.ones_like(lengths), where=lengths > 0)
    if policy == "stretch":
        return sizes, ratios.tolist()
    ratio = ratios.min() if policy == "not_larger" else ratios.max()
    return (lengths * ratio + 0.5).astype(int).tolist(), [float(ratio)] * len(old)


@kernel("Resize")
def resize(
    x: Tensor,
    roi: Floats | None = None,
    scales: Floats | None = None,
    sizes: Ints | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
) -> Tensor:
    axes, coordinates = axes or range(x.ndim), coordinate_transformation_mode
    sizes, scales = _sizes_and_scales(
        [x.shape[axis] for axis in axes], scales, sizes, keep_aspect_ratio_policy
    )
    crops, shape = coordinates == "tf_crop_and_resize", list(x.shape)
    for axis, size in zip(axes, sizes, strict=True):
        shape[axis] = size
    if 0 in shape:
        return x.flatten()[:0].reshape(shape)
    if shape == list(x.shape) and not crops:  # as in onnxruntime and torch, whatever the scales
        return x
    is_whole = all(
        x.shape[axis] * scale == shape[axis] > 1
        for axis, scale in zip(axes, scales, strict=True)
        if scale != 1
    )
    is_image = x.ndim in _LINEAR_MODES and x.is_floating_point() and shape[:2] == list(x.shape[:2])
    is_like_torch = coordinates == "align_corners" or (is_whole and "half_pixel" in coordinates)
    if mode == "linear" and is_image and is_like_torch and not antialias:
        return F.interpolate(
            x, shape[2:], mode=_LINEAR_MODES[x.ndim], align_corners=coordinates == "align_corners"
        )
    y, outside = x, []
    for position, (axis, scale) in enumerate(zip(axes, scales, strict=True)):
        span = roi[position :: len(axes)] if roi and crops else [0.0, 1.0]
        if span == [0, 1] and (scale == 1 or (antialias and shape[axis] == x.shape[axis])):
            continue
        places = _sources(coordinates, x.shape[axis], shape[axis], scale, span, x)
        if crops:
            outside.append(along(axis, (places < 0) | (places > x.shape[axis] - 1), x.ndim))
        if mode == "nearest":
            y = y.index_select(axis, _nearest(places, nearest_mode).clamp(0, x.shape[axis] - 1).long())
        else:
            stretch = max(1 / scale, 1) if antialias else 1
            y = _filtered(
                y, axis, places, cubic_coeff_a if mode == "cubic" else None, stretch, exclude_outside
            )
    for is_outside in outside:
        y = y.masked_fill(is_outside, extrapolation_value)
    if y.is_floating_point() and not x.is_floating_point():
        y = y.round().clamp(torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max)
    return y.to(x.dtype)


@kernel("GridSample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: Literal["linear", "nearest", "cubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Tensor:
    dtype = torch.promote_types(x.dtype, grid.dtype)
    torch_mode = mode if mode == "nearest" else f"bi{mode}"
    return F.grid_sample(x.to(dtype), grid.to(dtype), torch_mode, padding_mode, bool(align_corners)).to(
        x.dtype
    )


@kernel("AffineGrid")
def affine_grid(theta: Tensor, size: Ints, *, align_corners: int = 0) -> Tensor:
    lines = [torch.linspace(-1, 1, n, dtype=theta.dtype, device=theta.device) for n in size[2:]]
    lines = lines if align_corners else [line * (1 - 1 / max(len(line), 1)) for line in lines]
    coordinates = torch.meshgrid(lines, indexing="ij")[::-1]
    return torch.einsum(
        "...j,nij->n...i", torch.stack([*coordinates, torch.ones_like(coordinates[0])], -1), theta
    )
