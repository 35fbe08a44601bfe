"""Max, average and adaptive pooling."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import oxtrace
from oxtrace._core import FACTS, Tensor
from oxtrace._errors import BadValueError, ShapeError
from oxtrace._tensor.lowering import listed, needs, same, sizes_from
from oxtrace.nn._arguments import Operand, Sizes, SizesOrNones
from oxtrace.nn.functional._common import (
    batched,
    is_storable,
    named,
    op,
    per_axis,
    unsupported,
)
from oxtrace.nn.functional._max_pooling import max_values, max_values_and_indices
from oxtrace.nn.functional._padding import padded


class _Window(NamedTuple):
    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    pads: list[int]
    overhang: list[int]  # what ceil mode adds after the end's pads


def _window(
    x: Tensor, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> _Window:
    """Runtimes and onnx disagree on `ceil_mode`, so it becomes more padding at the end, in floor mode."""
    count = x.ndim - 2
    kernel = per_axis("kernel_size", kernel_size, count, 1)
    strides = kernel if stride is None or stride == () else per_axis("stride", stride, count, 1)
    pads, dilations = per_axis("padding", padding, count), per_axis("dilation", dilation, count, 1)
    overhang = []
    for size, width, step, pad, spacing in zip(
        sizes_from(x, 2), kernel, strides, pads, dilations, strict=True
    ):
        if pad > width // 2:
            raise BadValueError(f"a pad of {pad} is more than half of a pooling kernel of {width}")
        reach = spacing * (width - 1) + 1
        # A last window may be partial, but must start before the end's pads.
        extra = min(step - 1, reach - 1 - pad) if ceil_mode else 0
        if (size + 2 * pad + extra < reach) is True:
            raise ShapeError(f"a pooling window of {kernel} does not fit in {x!r}")
        if reach - 2 * pad - extra > 1 and FACTS["pool_takes_short_input"]:
            needs(size >= reach - 2 * pad - extra, "a pooling window")
        if type(size) is int:
            extra = max(extra - (size + 2 * pad + extra - reach) % step, 0)
        overhang.append(extra)
    return _Window(kernel, strides, dilations, pads, overhang)


def _covers(x: Tensor, kernel_size: Any, stride: Any, padding: Sizes, dilation: Sizes) -> bool:
    """Whether it is global pooling spelt as `pool(x, x.shape[2:])`, whose kernel may be symbolic."""
    sizes = sizes_from(x, 2)
    kernel = kernel_size if isinstance(kernel_size, tuple) else [kernel_size] * len(sizes)
    if len(kernel) != len(sizes) or not all(map(same, kernel, sizes)):
        return False
    if any((step < 1) is True for step in listed(stride) if step is not None):
        raise BadValueError(f"`stride` must be at least 1, not {stride!r}")
    return (
        not any(per_axis("padding", padding, len(sizes)))
        and max(per_axis("dilation", dilation, len(sizes))) == 1
    )


def _tiles(x: Tensor, kernel_size: Any, stride: Any, is_plain: bool) -> tuple[Tensor, list[int]] | None:
    """For a symbolic kernel, which no attribute can hold: `x` cut into windows, and the axes within one."""
    if all(type(n) is int for n in listed(kernel_size)):
        return None
    spatial = x.ndim - 2
    strides = kernel_size if stride is None or not listed(stride) else stride
    kernel, steps = (listed(n) * (spatial // len(listed(n))) for n in (kernel_size, strides))
    if len(kernel) != spatial or len(steps) != spatial:
        raise BadValueError(f"`kernel_size` and `stride` must each be one size or {spatial}")
    sizes = sizes_from(x, 2)
    are_adjacent = (
        same(k, step) or same(k, size) for k, step, size in zip(kernel, steps, sizes, strict=True)
    )
    if not (is_plain and all(are_adjacent)):
        raise unsupported("pooling with a symbolic kernel and padding, dilation, ceil_mode or another stride")
    for axis, width in reversed(list(enumerate(kernel, 2))):
        needs(width <= x.shape[axis], "a pooling window")
        needs(width >= 1, "a pooling window")
        count = x.shape[axis] // width
        x = x.narrow(axis, 0, count * width).unflatten(axis, (count, width))
    return x, list(range(3, x.ndim, 2))


def _sums(a: list[int], b: list[int]) -> list[int]:
    return [x + y for x, y in zip(a, b, strict=True)]


def _max(x: Tensor, window: _Window, return_indices: bool) -> Any:
    kernel, strides, dilations, pads, overhang = window
    ends = _sums(pads, overhang)
    if FACTS["pool_pads_below_kernel"] and any(end >= width for end, width in zip(ends, kernel, strict=True)):
        if return_indices:
            raise unsupported("max pooling with indices, ceil_mode and this dilation")
        lowest = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -math.inf
        x, ends = padded(x, [0] * (x.ndim + 2) + ends, "constant", lowest), [0] * len(ends)
    attributes: dict[str, Any] = {
        "kernel_shape": kernel,
        "strides": strides,
        "pads": pads + ends,
        "dilations": dilations,
    }
    return (max_values_and_indices if return_indices else max_values)(x, **attributes)


def _average(x: Tensor, window: _Window, count_include_pad: bool, divisor: int | None) -> Tensor:
    kernel, strides, _, pads, overhang = window
    if divisor == 0:
        raise BadValueError("divisor_override must not be zero")
    counts_pads = divisor is not None or (count_include_pad and any(pads))
    if divisor is None and counts_pads and any(overhang):  # the pads count, but the overhang does not
        x, pads, counts_pads = padded(x, [0, 0, *pads] * 2, "constant"), [0] * len(pads), False
    result: Tensor = op.AveragePool(
        x,
        kernel_shape=kernel,
        strides=strides,
        pads=pads + _sums(pads, overhang),
        count_include_pad=counts_pads,
    )
    return result if divisor is None else result * (math.prod(kernel) / divisor)


def _max_pool(spatial: int) -> Callable[..., Any]:
    name = f"max_pool{spatial}d"

    def max_pool(
        input: Operand,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        """The maximum of each window of `kernel_size`, `stride` apart, and with `return_indices` where.

        `padding` extends both ends, `dilation` spreads a window, and `ceil_mode` keeps a partial last one.
        """

        def compute(x: Tensor) -> Any:
            is_integer = x.dtype.kind in "iu"  # which GlobalMaxPool does not take
            if not (return_indices or is_integer) and _covers(x, kernel_size, stride, padding, dilation):
                return max_values(x)
            is_dense = max(listed(dilation), default=0) == 1
            is_plain = is_dense and not (return_indices or ceil_mode or any(listed(padding)))
            if tiles := _tiles(x, kernel_size, stride, is_plain):
                return tiles[0].amax(tiles[1])
            return _max(x, _window(x, kernel_size, stride, padding, dilation, ceil_mode), return_indices)

        return batched(name, input, spatial, compute)

    return named(max_pool, name)


def _avg_pool(spatial: int) -> Callable[..., Any]:
    name = f"avg_pool{spatial}d"

    def avg_pool(
        input: Operand,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Any:
        """The mean of each window of `kernel_size`, `stride` apart. `ceil_mode` keeps a partial last one.

        The zeros of `padding` count if `count_include_pad`. `divisor_override` replaces the count.
        """

        def compute(x: Tensor) -> Tensor:
            if divisor_override is None and _covers(x, kernel_size, stride, padding, 1):
                return op.GlobalAveragePool(x)
            is_plain = divisor_override is None and not (ceil_mode or any(listed(padding)))
            if tiles := _tiles(x, kernel_size, stride, is_plain):
                return tiles[0].mean(tiles[1])
            window = _window(x, kernel_size, stride, padding, 1, ceil_mode)
            return _average(x, window, count_include_pad, divisor_override)

        return batched(name, input, spatial, compute)

    return named(avg_pool, name)


def _pool_unevenly(x: Tensor, axis: int, count: Any, is_max: bool) -> Tensor:
    """Gathers each window into a row of the longest one's length, repeating its last element to fill it."""
    size = x.shape[axis]
    library: Any = np if type(count) is int and is_storable(size + count) else oxtrace
    windows = library.arange(count)[:, None]
    starts, ends = windows * size // count, (windows * size + (size + count - 1)) // count
    positions = starts + library.arange((size + count - 1) // count + 1)
    rows = op.Gather(x, library.minimum(positions, ends - 1), axis=axis)
    if is_max:
        return rows.amax(axis + 1)
    trailing = [1] * (x.ndim - axis - 1)
    is_inside = (positions < ends).reshape(*positions.shape, *trailing)
    lengths = op.Cast((ends - starts).reshape(count, *trailing), to=x.dtype)
    return op.Where(is_inside, rows, 0).sum(axis + 1) / lengths


def adaptive_pool(x: Tensor, output_size: Any, is_max: bool) -> Tensor:
    sizes = sizes_from(x, 2)
    wanted = output_size if isinstance(output_size, list | tuple) else [output_size] * len(sizes)
    if len(wanted) != len(sizes) or any(count is not None and (count < 1) is True for count in wanted):
        raise BadValueError(f"`output_size` must be one positive size or {len(sizes)}, not {output_size!r}")
    if any(same(size, 0) for size in sizes):
        raise ShapeError(f"there is nothing to pool in {x!r}")
    counts = [size if count is None else count for size, count in zip(sizes, wanted, strict=True)]
    if all(same(count, 1) for count in counts):
        return max_values(x) if is_max else op.GlobalAveragePool(x)
    kernel = []
    for axis, (size, count) in enumerate(zip(sizes, counts, strict=True), 2):
        is_even = type(size) is int and type(count) is int and size % count == 0
        kernel.append(size // count if is_even else 1)
        if same(count, 1) and not is_even:
            x = x.amax(axis, keepdim=True) if is_max else x.mean(axis, keepdim=True)
        elif not (is_even or same(size, count)):
            x = _pool_unevenly(x, axis, count, is_max)
    if max(kernel) == 1:
        return x.clone()
    return (max_values if is_max else op.AveragePool)(x, kernel_shape=kernel, strides=kernel)


def _adaptive_avg_pool(spatial: int) -> Callable[..., Any]:
    name = f"adaptive_avg_pool{spatial}d"

    def adaptive_avg_pool(input: Operand, output_size: SizesOrNones) -> Any:
        """The means of windows that are chosen to give `output_size`, in which None keeps a size."""
        return batched(name, input, spatial, lambda x: adaptive_pool(x, output_size, False))

    return named(adaptive_avg_pool, name)


def _adaptive_max_pool(spatial: int) -> Callable[..., Any]:
    name = f"adaptive_max_pool{spatial}d"

    def adaptive_max_pool(input: Operand, output_size: SizesOrNones, return_indices: bool = False) -> Any:
        """The maxima of windows that are chosen to give `output_size`. `return_indices` raises."""
        if return_indices:
            raise unsupported(f"{name}'s `return_indices`")
        return batched(name, input, spatial, lambda x: adaptive_pool(x, output_size, True))

    return named(adaptive_max_pool, name)


max_pool1d: Callable[..., Any] = _max_pool(1)
max_pool2d: Callable[..., Any] = _max_pool(2)
max_pool3d: Callable[..., Any] = _max_pool(3)
avg_pool1d: Callable[..., Any] = _avg_pool(1)
avg_pool2d: Callable[..., Any] = _avg_pool(2)
avg_pool3d: Callable[..., Any] = _avg_pool(3)
adaptive_avg_pool1d: Callable[..., Any] = _adaptive_avg_pool(1)
adaptive_avg_pool2d: Callable[..., Any] = _adaptive_avg_pool(2)
adaptive_avg_pool3d: Callable[..., Any] = _adaptive_avg_pool(3)
adaptive_max_pool1d: Callable[..., Any] = _adaptive_max_pool(1)
adaptive_max_pool2d: Callable[..., Any] = _adaptive_max_pool(2)
adaptive_max_pool3d: Callable[..., Any] = _adaptive_max_pool(3)
