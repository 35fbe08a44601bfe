"""Resizing, sampling at points, and moving pixels between space and channels."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import oxtrace
from oxtrace._core import FACTS, Dim, Tensor, annotate, as_integer, sym_max
from oxtrace._errors import ArgumentError, BadValueError, ShapeError
from oxtrace._tensor.lowering import differ, listed, same, tensor_of, with_shape
from oxtrace.nn._arguments import Floats, Operand, Sizes
from oxtrace.nn.functional._common import (
    is_storable,
    lowering,
    one_of,
    op,
    rank,
)
from oxtrace.nn.functional._pooling import adaptive_pool

_SPATIAL_DIMS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
_NEAREST = ("nearest", "nearest-exact")
_SMALL_IMAGE = 128  # its height plus its width


def _for_each(name: str, value: Any, count: int) -> list[Any]:
    values = list(value) if isinstance(value, tuple) else [value] * count
    if len(values) != count or any((item <= 0) is True for item in values):
        raise BadValueError(f"`{name}` must be one positive number or {count}, not {value!r}")
    return values


def _factor(value: Any) -> Any:
    """A float, or a float64 scalar if only the model knows it."""
    if isinstance(value, Tensor | Dim):
        return tensor_of(value).double().reshape(())
    if not 2**-63 < value < 2**63:
        raise BadValueError(f"a scale_factor of {value} gives no size")
    return float(value)


def _may_lie(factor: Any, low: float, high: float) -> bool:
    return isinstance(factor, Tensor) or low < factor < high


def _scaled(size: Any, factor: Any) -> Any:
    """The floor of the product in double precision, as torch computes it."""
    if type(factor) is float:
        numerator, denominator = factor.as_integer_ratio()
        if type(size) is int:
            return math.floor(size * factor)
        if denominator <= 1 << 10:
            return size * numerator // denominator
    return sym_max(as_integer((tensor_of(size).double() * factor).long()), 0)


def _either(condition: Any, a: Any, b: Any) -> Any:
    return (a if condition else b) if isinstance(condition, bool) else oxtrace.where(condition, a, b)


def _nearest_by_index(x: Tensor, axis: int, count: Any, step: Any, offset: float, is_small: Any) -> Tensor:
    """Resize divides by the scale where torch multiplies by its inverse, and so picks other neighbours.

    How torch rounds decides a tie. Except in a small image, it keeps a float64 step for float64 elements,
    and takes the offset off again in a fused multiply-add.
    """
    is_static = is_storable(count) and not isinstance(step, Tensor) and isinstance(is_small, bool)

    def to(value: Any, dtype: Any) -> Any:
        return value.to(dtype) if isinstance(value, Tensor) else np.asarray(value, dtype)

    places = to(np.arange(count) if is_static else oxtrace.arange(count), np.float32) + offset
    positions = places * to(step, np.float32)
    if is_small is not True and x.dtype == np.float64:
        precise = to(to(places, np.float64) * to(step, np.float64), np.float32)
        positions = _either(is_small, positions, precise)
    elif is_small is not True and offset:
        fused = to(to(places, np.float64) * to(to(step, np.float32), np.float64) - offset, np.float32)
        positions = _either(is_small, positions, fused + offset)
    positions, last = to(positions, np.int64), x.shape[axis] - 1
    least = np.minimum if is_static and type(last) is int else op.Min
    return op.Gather(x, least(positions, last), axis=axis)


def _nearest_step(size: Any, count: Any, factor: float | None, is_small_image: Any) -> Any:
    is_static = type(size) is int and type(count) is int
    ratio = size / count if is_static else tensor_of(size).double() / count
    if factor is None:
        return ratio
    # For a small image, torch's kernel forgets the factor of a dim that stays the same or just doubles.
    if is_small_image is False or not _may_lie(factor, 1, 3):
        return 1 / factor
    forgets = ((count == size) | (count == 2 * size)) & is_small_image
    return _either(forgets, ratio, 1 / factor if isinstance(factor, Tensor) else np.array(1 / factor))


def _whole_factor(size: Any, count: Any, factor: float | None) -> int | None:
    if factor is not None:
        return int(factor) if type(factor) is float and factor.is_integer() else None
    quotient = None if isinstance(count, Tensor) else count // size
    return quotient if type(quotient) is int and same(quotient * size, count) else None


def _nearest(x: Tensor, counts: list[Any], factors: list[Any], offset: float) -> Tensor:
    scales = [1.0, 1.0]
    for axis, (count, factor) in enumerate(zip(counts, factors, strict=True), 2):
        whole = _whole_factor(x.shape[axis], count, factor)
        lacks_kernel = FACTS["float64_kernels_missing"] and x.dtype == np.float64
        # torch's step for a factor such as 41 falls short.
        if whole and whole > 1 and (np.float32(1 / whole) * np.float32(whole) < 1 or lacks_kernel):
            whole = None
        scales.append(whole or 1.0)
        if not whole:
            is_small_image = len(counts) == 2 and sum(counts) <= _SMALL_IMAGE
            step = _nearest_step(x.shape[axis], count, factor, not offset and is_small_image)
            x = _nearest_by_index(x, axis, count, step, offset, is_small_image)
    if max(scales) == 1:
        return x.clone()
    return op.Resize(
        x, None, scales, mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )


def _rounded_up(factor: Any) -> Any:
    """To float32. Rounding down could lose the last element; rounding up at worst adds one."""
    if isinstance(factor, Tensor):
        return oxtrace.where(factor.float().double() < factor, factor * (1 + 2**-23), factor).float()
    scale = np.float32(factor)
    return float(np.nextafter(scale, np.float32(np.inf)) if float(scale) < factor else scale)


def _resize_by_factors(
    x: Tensor, counts: list[Any], factors: list[Any], attributes: dict[str, Any]
) -> Tensor:
    scales: list[Any] = [1.0, 1.0]
    for size, count, factor in zip(x.shape[2:], counts, factors, strict=True):
        # torch copies a dim that keeps its size.
        may_copy = (
            _may_lie(factor, 1, 1.5) and attributes["mode"] == "linear" and "antialias" not in attributes
        )
        scales.append(_either(may_copy and count == size, 1.0, _rounded_up(factor)))
    keeps_size: Any = False
    is_near_one = any(isinstance(factor, Tensor) for factor in factors) or 1 < max(factors) < 2
    if attributes["mode"] == "cubic" and "antialias" not in attributes and is_near_one:
        keeps_size = (counts[0] == x.shape[2]) & (counts[1] == x.shape[3])
    if keeps_size is False:
        x = op.Resize(x, None, scales, **attributes)
    else:
        assert FACTS["resize_skips_equal_sizes"]
        # At three times the width, the middle one of each three columns lies where the wanted one does.
        stride = _either(keeps_size, 3, 1)
        wide = op.Resize(x, None, [*scales[:3], _either(keeps_size, 3 * scales[3], scales[3])], **attributes)
        ends = [counts[0], counts[1] * stride]
        picked = op.Slice(wide, [0, stride // 2], ends, [2, 3], [1, stride])
        return annotate(picked, None, [*x.shape[:2], *counts])
    for axis, count in enumerate(counts, 2):
        if not same(x.shape[axis], count):
            x = op.Slice(x, [0], [count], [axis])
    return with_shape(x, [*x.shape[:2], *counts])


@lowering
def interpolate(
    input: Operand,
    size: Sizes | None = None,
    scale_factor: Floats | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resizes the dims after batch and channels to `size`, or by `scale_factor`, in the given `mode`.

    `align_corners` lines up the centres of the corner elements rather than their edges. `antialias` smooths
    when shrinking, and raises together with `align_corners`.
    """
    one_of("mode", mode, (*_NEAREST, *_SPATIAL_DIMS, "area"))
    ranks = (_SPATIAL_DIMS[mode] + 2,) * 2 if mode in _SPATIAL_DIMS else (3, 5)
    spatial = rank(f"interpolate in the mode {mode!r}", input, *ranks) - 2
    if (size is None) == (scale_factor is None):
        raise ArgumentError("interpolate takes either `size` or `scale_factor`")
    if align_corners is not None and mode not in _SPATIAL_DIMS:
        raise BadValueError(f"`align_corners` means nothing in the mode {mode!r}")
    if antialias and (mode not in ("bilinear", "bicubic") or align_corners):
        raise BadValueError("`antialias` needs the mode 'bilinear' or 'bicubic', without align_corners")
    if any(same(extent, 0) for extent in input.shape[2:]):
        raise ShapeError(f"there is nothing to interpolate in {input!r}")
    factors: list[Any] = [None] * spatial
    if size is None:
        given = [*map(_factor, _for_each("scale_factor", scale_factor, spatial))]
        counts = [*map(_scaled, input.shape[2:], given)]
        if any(same(count, 0) for count in counts):
            raise ShapeError(f"a scale_factor of {scale_factor} leaves nothing of {input!r}")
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
    x = input.float() if input.dtype == np.uint8 and FACTS["resize_truncates_integers"] else input
    if factors[0] is None:
        result: Tensor = op.Resize(x, None, None, [*x.shape[:2], *counts], **attributes)
    else:
        result = _resize_by_factors(x, counts, factors, attributes)
    return result if x is input else (result + 0.5).clamp(0, 255).to(np.uint8)


@lowering
def grid_sample(
    input: Operand,
    grid: Operand,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Samples the input at `grid`'s coordinates, from -1 to 1. `padding_mode` says what lies outside."""
    one_of("mode", mode, ("bilinear", "nearest", "bicubic"))
    one_of("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    is_new = input.graph.opset >= 20
    if rank("grid_sample", input, 4, 5) == 5 and (mode == "bicubic" or not is_new):
        raise ShapeError("grid_sample of a volume needs opset 20, and another mode than 'bicubic'")
    mode = mode.removeprefix("bi") if is_new else mode
    return op.GridSample(input, grid, mode=mode, padding_mode=padding_mode, align_corners=bool(align_corners))


@lowering
def affine_grid(theta: Operand, size: Sizes, align_corners: bool | None = None) -> Tensor:
    """The grid for `grid_sample` that applies the affine matrices `theta`, for an output of `size`."""
    return op.AffineGrid(theta, listed(size), align_corners=bool(align_corners))


def _divided(name: str, x: Tensor, size: Any, divisor: int) -> Any:
    if divisor < 1 or differ(size % divisor, 0):
        raise ShapeError(f"{name} cannot divide a dim of {size} by {divisor} in {x!r}")
    return size // divisor


def _permute_last(x: Tensor, *order: int) -> Tensor:
    start = x.ndim - len(order)
    return x.permute(*range(start), *(start + axis for axis in order))


@lowering
def pixel_shuffle(input: Operand, upscale_factor: int) -> Tensor:
    """Moves channels into space: `[C * r * r, H, W]` to `[C, H * r, W * r]`, for the factor r."""
    ndim, factor = rank("pixel_shuffle", input, 3), upscale_factor
    *batch, channels, height, width = input.shape
    channels = _divided("pixel_shuffle", input, channels, factor * abs(factor))
    if ndim == 4 and input.dtype.kind == "f":
        return op.DepthToSpace(input, blocksize=factor, mode="CRD")
    blocks = _permute_last(input.reshape(*batch, channels, factor, factor, height, width), 2, 0, 3, 1)
    return blocks.reshape(*batch, channels, height * factor, width * factor).clone()


@lowering
def pixel_unshuffle(input: Operand, downscale_factor: int) -> Tensor:
    """Moves space into channels: `[C, H * r, W * r]` to `[C * r * r, H, W]`, for the factor r."""
    rank("pixel_unshuffle", input, 3)
    factor = downscale_factor
    *batch, channels = input.shape[:-2]
    height, width = (_divided("pixel_unshuffle", input, size, factor) for size in input.shape[-2:])
    blocks = _permute_last(input.reshape(*batch, channels, height, factor, width, factor), 1, 3, 0, 2)
    return blocks.reshape(*batch, channels * factor * factor, height, width).clone()


@lowering
def channel_shuffle(input: Operand, groups: int) -> Tensor:
    """Cuts the channels into `groups`, and interleaves those."""
    rank("channel_shuffle", input, 3)
    batch, channels, *spatial = input.shape
    grouped = input.reshape(batch, groups, _divided("channel_shuffle", input, channels, groups), *spatial)
    return tensor_of(grouped.transpose(1, 2).reshape(input.shape).clone())
