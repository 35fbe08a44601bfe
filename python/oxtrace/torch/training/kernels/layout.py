"""Ops that move elements by their shapes alone."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor

from oxtrace.torch.training.kernel_table import Int, Ints, TensorOrNumber, kernel

_FARTHEST = 2**61  # torch warns of bounds that are much larger
_ENDLESS = (2**31 - 1, _FARTHEST)  # as an end, onnxruntime takes these so in either direction
BlockOrder = Literal["DCR", "CRD"]


def _to_bounds(x: Tensor) -> list[int]:
    return x.long().clamp(-_FARTHEST, _FARTHEST).tolist()


Bounds: TypeAlias = Annotated[list[int], _to_bounds]


def from_front(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise IndexError(f"the axis {axis} is out of range for rank {rank}")
    return axis % rank


def along(axis: int, x: Tensor, rank: int) -> Tensor:
    """A vector, shaped to broadcast along one axis."""
    return x.reshape(x.numel(), *[1] * (rank - 1 - from_front(axis, rank)))


def torch_pads(before: Sequence[int], after: Sequence[int]) -> list[int]:
    return [pad for pair in zip(reversed(before), reversed(after), strict=True) for pad in pair]


@kernel("Identity", any_dtype=True)
def identity(x: Any) -> Any:
    return x


@kernel("Shape", any_dtype=True)
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return torch.tensor(x.shape[start:end], dtype=torch.int64, device=x.device)


@kernel("Size", any_dtype=True)
def size_of(x: Tensor) -> Tensor:
    return torch.tensor(x.numel(), device=x.device)


@kernel("Reshape", any_dtype=True)
def reshape(x: Tensor, shape: Ints, *, allowzero: int = 0) -> Tensor:
    if not allowzero and 0 in shape:
        shape = [size or x.shape[axis] for axis, size in enumerate(shape)]
    return x.reshape(shape)


@kernel("Flatten", any_dtype=True)
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@kernel("Squeeze", any_dtype=True)
def squeeze(x: Tensor, axes: Ints | None = None) -> Tensor:
    if not axes:
        return x.squeeze()
    if any(x.shape[axis] != 1 for axis in axes):
        raise ValueError(f"cannot squeeze the axes {axes} of {list(x.shape)}")
    return x.squeeze(axes)


@kernel("Unsqueeze", any_dtype=True)
def unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    for axis in sorted(from_front(axis, x.ndim + len(axes)) for axis in axes) if len(axes) > 1 else axes:
        x = x.unsqueeze(axis)
    return x


@kernel("Transpose", any_dtype=True)
def transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return x.permute(perm or list(reversed(range(x.ndim))))


@kernel("Expand", any_dtype=True)
def expand(x: Tensor, shape: Ints) -> Tensor:
    if min(shape, default=0) < 0:
        raise ValueError(f"cannot expand to {shape}")
    shape = [1] * (x.ndim - len(shape)) + shape
    new = len(shape) - x.ndim
    return x.expand([-1 if size == 1 and axis >= new else size for axis, size in enumerate(shape)])


@kernel("Tile")
def tile(x: Tensor, repeats: Ints) -> Tensor:
    return x.repeat(repeats)


@kernel("Concat", any_dtype=True)
def concat(*inputs: Tensor, axis: int) -> Tensor:
    return torch.cat(inputs, axis)


@kernel("Split", outputs=None, any_dtype=True)
def split(
    x: Tensor, sizes: Ints | None = None, *, outputs: int, axis: int = 0, num_outputs: int | None = None
) -> Sequence[Tensor]:
    if not sizes:
        count = num_outputs or outputs
        size = -(-x.shape[axis] // count)
        sizes = [size] * (count - 1) + [x.shape[axis] - size * (count - 1)]
    return torch.split_with_sizes(x, sizes, axis)


@kernel("Slice", any_dtype=True)
def slice_(
    x: Tensor, starts: Bounds, ends: Bounds, axes: Ints | None = None, steps: Ints | None = None
) -> Tensor:
    key = [slice(None)] * x.ndim
    count = len(starts)
    for start, end, axis, step in zip(starts, ends, axes or range(count), steps or [1] * count, strict=True):
        if step < 0:  # the same places, counted from the back
            x, step, size = x.flip(axis), -step, x.shape[axis]
            start = -1 - max(start, -size)
            end = size if end in _ENDLESS else -1 - end
        key[axis] = slice(start, end, min(step, _ENDLESS[0]))
    return x[tuple(key)]


@kernel("Trilu")
def trilu(x: Tensor, k: Int = 0, *, upper: int = 1) -> Tensor:
    return x.triu(k) if upper else x.tril(k)


def _padded(x: Tensor, axis: int, before: int, after: int, mode: str) -> Tensor:
    size = x.shape[axis]
    places = torch.arange(-before, size + after, device=x.device)
    if mode == "wrap":
        places = places % size
    elif mode == "reflect":
        if max(before, after) >= size:
            raise ValueError(f"cannot reflect {max(before, after)} elements of {size}")
        places = size - 1 - (size - 1 - places.abs()).abs()
    return x.index_select(axis, places.clamp(0, max(size - 1, 0)))


@kernel("Pad")
def pad(
    x: Tensor,
    pads: Ints,
    value: TensorOrNumber | None = None,
    axes: Ints | None = None,
    *,
    mode: Literal["constant", "edge", "reflect", "wrap"] = "constant",
) -> Tensor:
    before, after, axes = [0] * x.ndim, [0] * x.ndim, axes or list(range(x.ndim))
    for axis, first, last in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        before[axis], after[axis] = first, last
    if mode != "constant":
        x = F.pad(x, [min(size, 0) for size in torch_pads(before, after)])
        for axis, (first, last) in enumerate(zip(before, after, strict=True)):
            x = _padded(x, axis, max(first, 0), max(last, 0), mode) if max(first, last) > 0 else x
        return x
    pads = torch_pads(before, after)
    if min(pads, default=0) < 0:  # what is cut may reach into the other side's padding
        grown = pad(x, [max(size, 0) for size in before + after], value)
        return F.pad(grown, [min(size, 0) for size in pads])
    if isinstance(value, Tensor | int):  # F.pad would round a large integer
        is_inside = F.pad(torch.ones_like(x, dtype=torch.bool), pads)
        return torch.where(
            is_inside, F.pad(x, pads), value.reshape(()) if isinstance(value, Tensor) else value
        )
    return F.pad(x, pads, value=value)


@kernel("CenterCropPad")
def center_crop_pad(x: Tensor, shape: Ints, *, axes: list[int] | None = None) -> Tensor:
    axes = axes or list(range(x.ndim))
    growth = [size - x.shape[axis] for axis, size in zip(axes, shape, strict=True)]
    before = [int(amount / 2) for amount in growth]
    return pad(x, before + [amount - first for amount, first in zip(growth, before, strict=True)], None, axes)


@kernel("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: BlockOrder = "DCR") -> Tensor:
    if mode == "DCR":
        x = torch.unflatten(x, 1, (blocksize**2, x.shape[1] // blocksize**2)).transpose(1, 2).flatten(1, 2)
    return F.pixel_shuffle(x, blocksize)


@kernel("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: BlockOrder = "DCR") -> Tensor:
    batch, channels, height, width = x.shape
    blocks = x.reshape(batch, channels, height // blocksize, blocksize, width // blocksize, blocksize)
    return blocks.permute((0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)).flatten(1, 3)
