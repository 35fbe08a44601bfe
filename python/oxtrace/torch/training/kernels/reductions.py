"""Ops that combine or order the elements along axes."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from oxtrace.torch.training.kernel_table import Int, Ints, kernel
from oxtrace.torch.training.torch_dtypes import widened

Reduction = Callable[[Tensor, list[int]], Tensor]  # keeps the dims


def _sum(x: Tensor, axes: list[int]) -> Tensor:
    return x.sum(axes, keepdim=True)


def _count(x: Tensor, axes: list[int]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _mean(x: Tensor, axes: list[int]) -> Tensor:
    if x.is_floating_point():
        return x.mean(axes, keepdim=True)
    return _sum(x, axes).div(max(_count(x, axes), 1), rounding_mode="trunc")


def _product(x: Tensor, axes: list[int]) -> Tensor:
    for axis in axes:
        x = x.prod(axis, keepdim=True)
    return x


def extremes(dtype: torch.dtype) -> tuple[float, float]:
    if dtype.is_floating_point:
        return -math.inf, math.inf
    return (False, True) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)


def _max(x: Tensor, axes: list[int]) -> Tensor:
    if _count(x, axes):
        return x.amax(axes, keepdim=True)
    return torch.full_like(_sum(x, axes), extremes(x.dtype)[0], dtype=x.dtype)


def _min(x: Tensor, axes: list[int]) -> Tensor:
    if _count(x, axes):
        return x.amin(axes, keepdim=True)
    return torch.full_like(_sum(x, axes), extremes(x.dtype)[1], dtype=x.dtype)


def _l2(x: Tensor, axes: list[int]) -> Tensor:
    norm: Tensor = torch.linalg.vector_norm(x if x.is_floating_point() else x.double(), 2, axes, keepdim=True)
    return norm


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceL1": lambda x, axes: _sum(x.abs(), axes),
    "ReduceL2": _l2,
    "ReduceLogSum": lambda x, axes: _sum(widened(x), axes).log(),
    "ReduceLogSumExp": lambda x, axes: widened(x).logsumexp(axes, keepdim=True),
    "ReduceMax": _max,
    "ReduceMean": _mean,
    "ReduceMin": _min,
    "ReduceProd": _product,
    "ReduceSum": _sum,
    "ReduceSumSquare": lambda x, axes: _sum(x * x, axes),
}


def _reducing(reduction: Reduction) -> Callable[..., Tensor]:
    def reduce(
        x: Tensor, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        if not axes and (noop_with_empty_axes or not x.ndim):  # the square or the logarithm is still taken
            return reduction(x[None], [0])[0].to(x.dtype)
        axes = axes or list(range(x.ndim))
        y = reduction(x, axes).to(x.dtype)
        return y if keepdims else y.squeeze(axes)

    return reduce


def _finding(find: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def index(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        if select_last_index:
            return x.shape[axis] - 1 - find(x.flip(axis), axis, bool(keepdims))
        return find(x, axis, bool(keepdims))

    return index


def _accumulating(accumulate: Callable[[Tensor, int], Tensor], neutral: int) -> Callable[..., Tensor]:
    def scan(x: Tensor, axis: Int, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        x = x.flip(axis) if reverse else x
        if exclusive and x.shape[axis]:
            first = torch.full_like(x.narrow(axis, 0, 1), neutral)
            x = torch.cat([first, x.narrow(axis, 0, x.shape[axis] - 1)], axis)
        y = accumulate(x, axis).to(x.dtype)
        return y.flip(axis) if reverse else y

    return scan


for _op, _reduction in _REDUCTIONS.items():
    kernel(_op)(_reducing(_reduction))
kernel("ArgMax")(_finding(torch.argmax))
kernel("ArgMin")(_finding(torch.argmin))
kernel("CumSum")(_accumulating(torch.cumsum, 0))
kernel("CumProd")(_accumulating(torch.cumprod, 1))


@kernel("LogCumSumExp")
def log_cum_sum_exp(x: Tensor, *, axis: int = 0) -> Tensor:
    return x.logcumsumexp(axis)


@kernel("Softmax", pointwise=True)
def softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return x.softmax(axis)


@kernel("LogSoftmax", pointwise=True)
def log_softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return x.log_softmax(axis)


@kernel("Hardmax")
def hardmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return torch.zeros_like(x).scatter(axis, x.argmax(axis, keepdim=True), 1) if x.numel() else x


@kernel("TopK", outputs=2)
def top_k(x: Tensor, k: Int, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Tensor]:
    # Of equal elements, ONNX takes the earlier first, which `torch.topk` does not.
    return [y.narrow(axis, 0, k) for y in x.sort(dim=axis, descending=bool(largest), stable=True)]


@kernel("Unique", outputs=4)
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    x, along = (x.reshape(-1), 0) if axis is None else (x, axis)
    if not x.shape[along]:
        return x, *x.new_empty((3, 0), dtype=torch.int64)
    _, inverse, counts = torch.unique(x.detach(), return_inverse=True, return_counts=True, dim=axis)
    places = torch.arange(len(inverse), device=x.device)
    firsts = torch.zeros_like(counts).scatter_reduce(0, inverse, places, "amin", include_self=False)
    if not sorted:
        firsts, order = firsts.sort()
        inverse, counts = order.argsort()[inverse], counts[order]
    return x.index_select(along, firsts), firsts, inverse, counts
