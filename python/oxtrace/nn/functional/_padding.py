"""Padding, and the one place that turns torch's and TensorFlow's conventions into ONNX's pads."""

from __future__ import annotations

from typing import Any

import oxtrace
from oxtrace._core import Tensor, as_integer, sym_max, sym_min
from oxtrace._errors import BadValueError, ShapeError
from oxtrace._flow.state import clamped
from oxtrace._tensor.lowering import listed, needs, same
from oxtrace.nn._arguments import Operand, Sizes, checked
from oxtrace.nn.functional._common import (
    HIGHEST_RANK,
    lowering,
    one_of,
    op,
    per_axis,
    rank,
)

_ONNX_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@checked
def onnx_pads(pad: Sizes, ndim: int) -> list[Any]:
    """torch's pads (a pair for each dim, from the last) as ONNX's (all the beginnings, then all the ends)."""
    if not isinstance(pad, tuple) or len(pad) % 2 or not len(pad) // 2 <= ndim <= HIGHEST_RANK:
        raise ShapeError(f"{pad} is not a pair of pads for each of at most {ndim} dims")
    untouched = [0] * (ndim - len(pad) // 2)
    return [*untouched, *pad[::2][::-1], *untouched, *pad[1::2][::-1]]


@checked
def same_pads(
    sizes: Sizes, kernel_size: Sizes, stride: Sizes = 1, dilation: Sizes = 1, *, lower: bool = False
) -> list[Any]:
    """The ONNX pads of SAME_UPPER, or of SAME_LOWER, for these spatial sizes.

    They are ints for a stride of 1. Otherwise a symbolic size gives Dims, which `op.Pad` takes.
    """
    sizes = listed(sizes)
    count = len(sizes)
    totals = [
        sym_max(spacing * (kernel - 1) - (size - 1) % step, 0)
        for size, kernel, step, spacing in zip(
            sizes,
            per_axis("kernel_size", kernel_size, count, 1),
            per_axis("stride", stride, count, 1),
            per_axis("dilation", dilation, count, 1),
            strict=True,
        )
    ]
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return more + less if lower else less + more


def _cropped(x: Tensor, pads: list[Any]) -> Tensor:
    """Applies the negative ones among ONNX pads."""
    for axis, (before, after) in enumerate(zip(pads[: x.ndim], pads[x.ndim :], strict=True)):
        start, cut = -sym_min(before, 0), -sym_min(after, 0)
        if not (same(start, 0) and same(cut, 0)):
            x = x.narrow(axis, start, x.shape[axis] - start - cut)
    return x


def _wrapped(x: Tensor, pads: list[Any]) -> Tensor:
    for axis, (before, after) in enumerate(zip(pads[: x.ndim], pads[x.ndim :], strict=True)):
        head = [] if same(before, 0) else [x.narrow(axis, x.shape[axis] - before, before)]
        tail = [] if same(after, 0) else [x.narrow(axis, 0, after)]
        x = oxtrace.cat([*head, x, *tail], axis) if head or tail else x
    return x


def padded(x: Tensor, pads: list[Any], mode: str, value: Any = None) -> Tensor:
    """Applies ONNX pads for all dims, in one of torch's modes."""
    if all(same(size, 0) for size in pads):
        return x.clone()
    pads = list(map(clamped, pads))
    if mode == "constant":
        for size, before, after in zip(x.shape, pads, pads[x.ndim :], strict=False):
            if not isinstance(before, Tensor) and not isinstance(after, Tensor):
                needs(size + sym_min(before, 0) + sym_min(after, 0) >= 0, "a negative pad")
        fill = None if value is None or same(value, 0) else oxtrace.full((), value, dtype=x.dtype)
        return op.Pad(x, pads, fill)
    pads = [*map(as_integer, pads)]
    if mode == "circular":
        x = _cropped(x, pads)
    growth = [sym_max(size, 0) for size in pads]
    for size, extra in zip(x.shape * 2, growth, strict=True):
        if mode != "replicate" and not same(extra, 0) and (extra + (mode == "reflect") > size) is True:
            raise ShapeError(f"a {mode} pad of {extra} is too large for a dim of {size} in {x!r}")
        if mode != "replicate" and not same(extra, 0):
            needs(extra + (mode == "reflect") <= size, f"a {mode} pad")
    if mode != "circular":
        return _cropped(op.Pad(x, growth, mode=_ONNX_MODES[mode]), pads)
    return op.Pad(x, growth, mode="wrap") if x.graph.opset >= 19 else _wrapped(x, growth)


@lowering
def pad(input: Operand, pad: Sizes, mode: str = "constant", value: float | None = None) -> Tensor:
    """Pads by `pad`, which has a pair of amounts for each dim from the last. A negative amount crops.

    `mode` is "constant", which fills with `value`, "reflect", "replicate" or "circular".
    """
    one_of("mode", mode, _ONNX_MODES)
    if mode != "constant" and value:
        raise BadValueError(f"padding in the mode {mode!r} takes no value")
    return padded(input, onnx_pads(pad, rank("pad", input)), mode, value)
