"""Ops that read or write at given places. A negative index counts from the back; one out of range raises."""

import math
from typing import Literal

import torch
from torch import Tensor

from oxtrace.torch.training.kernel_table import Float, TensorOrNumber, kernel
from oxtrace.torch.training.kernels.layout import along, from_front

Reduction = Literal["none", "add", "mul", "max", "min", "mean"]
_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin", "mean": "mean"}


def _from_front(indices: Tensor, size: int) -> Tensor:
    return indices.long().add(indices < 0, alpha=size)


@kernel("Gather", any_dtype=True)
def gather(x: Tensor, indices: TensorOrNumber, *, axis: int = 0) -> Tensor:
    if not isinstance(indices, Tensor):
        return x.select(axis, int(indices))
    axis = from_front(axis, x.ndim)
    places = _from_front(indices, x.shape[axis]).reshape(-1)
    if not x.numel():  # torch would not look at the indices
        torch.empty(x.shape[axis], device=x.device).index_select(0, places)
    return x.index_select(axis, places).reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


@kernel("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return x.gather(axis, _from_front(indices, x.shape[axis]))


@kernel("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    sizes = enumerate(indices.shape[:batch_dims])
    batch = (along(axis, torch.arange(size, device=x.device), indices.ndim - 1) for axis, size in sizes)
    return x[(*batch, *indices.unbind(-1))]


@kernel("ScatterElements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: Reduction = "none"
) -> Tensor:
    indices = _from_front(indices, x.shape[axis])
    if reduction == "none":
        return x.scatter(axis, indices, updates)
    return x.scatter_reduce(axis, indices, updates, _REDUCTIONS[reduction])


@kernel("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none") -> Tensor:
    depth, key = indices.shape[-1], indices.unbind(-1)
    if depth and reduction in ("none", "add"):
        return x.index_put(key, updates, accumulate=reduction == "add")
    count, width = math.prod(x.shape[:depth]), math.prod(x.shape[depth:])
    rows = torch.arange(count, device=x.device).reshape(x.shape[:depth])[key].expand(indices.shape[:-1])
    places, updates = rows.reshape(-1, 1).expand(-1, width), updates.reshape(rows.numel(), width)
    return scatter_elements(x.reshape(count, width), places, updates, reduction=reduction).reshape(x.shape)


@kernel("TensorScatter")
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Tensor:
    places = along(axis, torch.arange(update.shape[axis], device=cache.device), cache.ndim)
    places = places if starts is None else places + along(0, starts, cache.ndim)
    places = places % cache.shape[axis] if mode == "circular" else places
    return cache.scatter(axis, places.expand(update.shape), update)


@kernel("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    x, axis = (x.reshape(-1), 0) if axis is None else (x, axis)
    return x.index_select(axis, condition[: x.shape[axis]].nonzero()[:, 0])


@kernel("NonZero")
def non_zero(x: Tensor) -> Tensor:
    return (x if x.ndim else x[None]).nonzero().T


@kernel("OneHot")
def one_hot(indices: Tensor, depth: Float, values: Tensor, *, axis: int = -1) -> Tensor:
    classes = along(axis, torch.arange(int(depth), device=indices.device), indices.ndim + 1)
    return torch.where(
        _from_front(indices.long(), int(depth)).unsqueeze(axis) == classes, values[1], values[0]
    )


@kernel("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    times = along(time_axis, torch.arange(x.shape[time_axis], device=x.device), x.ndim)
    lengths = along(batch_axis, lengths, x.ndim)
    return x.gather(time_axis, torch.where(times < lengths, lengths - 1 - times, times).expand(x.shape))
