"""Resizing, sampling at points, and moving pixels between space and channels."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import oxtrace
from oxtrace import _lower as op
from oxtrace._core import Tensor
from oxtrace._errors import ArgumentError, BadValueError, ShapeError
from oxtrace.nn.functional._common import Operand, differ, is_same, lowering, one_of, rank, tensor
from oxtrace.nn.functional._pooling import adaptive_pool

_SPATIAL_DIMS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
_NEAREST = ("nearest", "nearest-exact")


def _for_each(name: str, value: Any, count: int) -> list[Any]:
    values = list(value) if isinstance(value, list | tuple) else [value] * count
    if len(values) != count or any((item <= 0) is True for item in values):
        raise BadValueError(f"`{name}` must be one positive number or {count}, not {value!r}")
    return [item.item() if isinstance(item, np.generic) else item for item in values]


def _scaled(size: Any, factor: float) -> Any:
    """The floor of the product in double precision, as torch computes it."""
    if type(size) is int:
        return math.floor(size * factor)
    numerator, denominator = factor.as_integer_ratio()
    if denominator <= 1 << 10:
        return size * numerator // denominator
    return (tensor(size).double() * factor).long()


def _nearest_by_index(x: Tensor, axis: int, count: Any, factor: float | None, offset: float) -> Tensor:
    """Resize divides by the scale where torch multiplies by its inverse, and so picks other neighbours."""
    size = x.shape[axis]
    if type(size) is int and type(count) is int:
        step = np.float32(1 / factor) if factor else np.float32(size) / np.float32(count)
        positions = ((np.arange(count, dtype=np.float32) + offset) * step).astype(np.int64)
        return op.Gather(x, np.minimum(positions, size - 1), axis=axis)
    step = 1 / factor if factor else tensor(size).float() / tensor(count).float()
    return op.Gather(x, op.Min(((oxtrace.arange(count).float() + offset) * step).long(), size - 1), axis=axis)


def _whole_factor(size: Any, count: Any, factor: float | None) -> int | None:
    if factor is not None:
        return int(factor) if factor.is_integer() else None
    quotient = None if isinstance(count, Tensor) else count // size
    return quotient if type(quotient) is int and is_same(quotient * size, count) else None


def _nearest(x: Tensor, counts: list[Any], factors: list[Any], offset: float) -> Tensor:
    scales = [1.0, 1.0]
    for axis, (count, factor) in enumerate(zip(counts, factors, strict=True), 2):
        whole = _whole_factor(x.shape[axis], count, factor)
        scales.append(whole or 1.0)
        if not whole:
            x = _nearest_by_index(x, axis, count, factor, offset)
    if max(scales) == 1:
        return x.clone()
    return op.Resize(
        x, None, scales, mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )


def _resize_by_factors(
    x: Tensor, counts: list[Any], factors: list[Any], attributes: dict[str, Any]
) -> Tensor:
    scales = np.array([1, 1, *factors], np.float32)
    # A factor that rounds down could lose the last element, and one that rounds up could add one.
    scales = np.where(scales < np.array([1, 1, *factors]), np.nextafter(scales, np.float32(np.inf)), scales)
    x = op.Resize(x, None, scales, **attributes)
    for axis, count in enumerate(counts, 2):
        if not is_same(x.shape[axis], count):
            x = op.Slice(x, [0], [count], [axis])
    return x


@lowering
def interpolate(
    input: Operand,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    one_of("mode", mode, (*_NEAREST, *_SPATIAL_DIMS, "area"))
    ranks = (_SPATIAL_DIMS[mode] + 2,) * 2 if mode in _SPATIAL_DIMS else (3, 5)
    spatial = rank(f"interpolate in the mode {mode!r}", input, *ranks) - 2
    if (size is None) == (scale_factor is None):
        raise ArgumentError("interpolate takes either `size` or `scale_factor`")
    if align_corners is not None and mode not in _SPATIAL_DIMS:
        raise BadValueError(f"`align_corners` means nothing in the mode {mode!r}")
    if antialias and (mode not in ("bilinear", "bicubic") or align_corners):
        raise BadValueError("`antialias` needs the mode 'bilinear' or 'bicubic', without align_corners")
    factors: list[Any] = [None] * spatial
    if size is None:
        given = [float(factor) for factor in _for_each("scale_factor", scale_factor, spatial)]
        counts = [*map(_scaled, input.shape[2:], given)]
        factors = factors if recompute_scale_factor or align_corners else given
    else:
        counts = _for_each("size", size, spatial)
    if mode == "area":
        return adaptive_pool(input, counts, False)
    if mode in _NEAREST:
        return _nearest(input, counts, factors, 0.0 if mode == "nearest" else 0.5)
    attributes: dict[str, Any] = {
        "mode": "cubic" if mode == "bicubic" else "linear",
        "coordinate_transformation_mode": "align_corners" if align_corners else "half_pixel",
    }
    if antialias:  # torch follows Pillow here
        attributes |= {"antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5}
    if factors[0] is None:
        return op.Resize(input, None, None, [*input.shape[:2], *counts], **attributes)
    return _resize_by_factors(input, counts, factors, attributes)


@lowering
def grid_sample(
    input: Operand,
    grid: Operand,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    one_of("mode", mode, ("bilinear", "nearest", "bicubic"))
    one_of("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    is_new = input.graph.opset >= 20
    if rank("grid_sample", input, 4, 5) == 5 and (mode == "bicubic" or not is_new):
        raise ShapeError("grid_sample of a volume needs opset 20, and another mode than 'bicubic'")
    mode = mode.removeprefix("bi") if is_new else mode
    return op.GridSample(input, grid, mode=mode, padding_mode=padding_mode, align_corners=bool(align_corners))


@lowering
def affine_grid(theta: Operand, size: Any, align_corners: bool | None = None) -> Tensor:
    return op.AffineGrid(theta, list(size), align_corners=bool(align_corners))


def _divided(name: str, x: Tensor, size: Any, divisor: int) -> Any:
    if divisor < 1 or differ(size % divisor, 0):
        raise ShapeError(f"{name} cannot divide a dim of {size} by {divisor} in {x!r}")
    return size // divisor


def _permute_last(x: Tensor, *order: int) -> Tensor:
    start = x.ndim - len(order)
    return x.permute(*range(start), *(start + axis for axis in order))


@lowering
def pixel_shuffle(input: Operand, upscale_factor: int) -> Tensor:
    ndim, factor = rank("pixel_shuffle", input, 3), upscale_factor
    *batch, channels, height, width = input.shape
    channels = _divided("pixel_shuffle", input, channels, factor * abs(factor))
    if ndim == 4 and input.dtype.kind == "f":
        return op.DepthToSpace(input, blocksize=factor, mode="CRD")
    blocks = _permute_last(input.reshape(*batch, channels, factor, factor, height, width), 2, 0, 3, 1)
    return blocks.reshape(*batch, channels, height * factor, width * factor)


@lowering
def pixel_unshuffle(input: Operand, downscale_factor: int) -> Tensor:
    rank("pixel_unshuffle", input, 3)
    factor = downscale_factor
    *batch, channels = input.shape[:-2]
    height, width = (_divided("pixel_unshuffle", input, size, factor) for size in input.shape[-2:])
    blocks = _permute_last(input.reshape(*batch, channels, height, factor, width, factor), 1, 3, 0, 2)
    return blocks.reshape(*batch, channels * factor * factor, height, width)


@lowering
def channel_shuffle(input: Operand, groups: int) -> Tensor:
    rank("channel_shuffle", input, 3)
    batch, channels, *spatial = input.shape
    grouped = input.reshape(batch, groups, _divided("channel_shuffle", input, channels, groups), *spatial)
    return grouped.transpose(1, 2).reshape(input.shape)
