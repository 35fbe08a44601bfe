"""Where a tensor's elements lie in flat memory, as in PyTorch."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from oxtrace import _core
from oxtrace._data.borrowed import Array, memory_around
from oxtrace._errors import TraceError

_NOTHING = np.zeros(1, np.uint8)


class View(NamedTuple):
    """An offset, a shape and strides, all counted in elements."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> range:
        if 0 in self.shape:
            return range(0)
        steps = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        back = sum(step for step in steps if step < 0)
        return range(self.offset + back, self.offset + sum(steps) - back + 1)

    @property
    def is_contiguous(self) -> bool:
        usual = dense(self.shape).strides
        if self.strides == usual or 0 in self.shape:
            return True
        return all(n == 1 or a == b for n, a, b in zip(self.shape, self.strides, usual, strict=True))

    @property
    def order(self) -> list[int]:
        """The axes from the outermost in memory to the innermost. Those that take no room stay in place."""
        axes = [axis for axis, size in enumerate(self.shape) if size > 1 and self.strides[axis]]
        ordered = iter(sorted(axes, key=lambda axis: -abs(self.strides[axis])))
        return [next(ordered) if axis in axes else axis for axis in range(len(self.shape))]

    def permuted(self, order: list[int]) -> View:
        return View(self.offset, tuple(self.shape[i] for i in order), tuple(self.strides[i] for i in order))

    def check_distinct(self) -> None:
        """Refuses a write where several elements share memory."""
        if self.is_contiguous:
            return
        reach = 0
        for stride, size in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if size > 1 and stride <= reach:
                raise TraceError(
                    "the tensor is an expanded or unfolded view, whose elements share memory; clone it "
                    "before writing to it"
                )
            reach += stride * (size - 1)

    def of(self, flat: Array, start: int = 0) -> Array:
        """These elements of flat memory, which begins with element `start`."""
        if 0 in self.shape:
            return flat[:0].reshape(self.shape)
        if self is dense(self.shape) and not start and flat.size == self.size:
            return flat.reshape(self.shape)
        size = flat.itemsize
        strides = [stride * size for stride in self.strides]
        return np.ndarray(self.shape, flat.dtype, flat.view(np.uint8), (self.offset - start) * size, strides)

    def through(self, function: Callable[[Array], Array]) -> View:
        """Applies a NumPy function that gives a view and reads no element, such as `lambda a: a[1:].T`."""
        result = function(memory_around(_NOTHING, 0, self.shape, self.strides))
        return View(
            self.offset + _core.address(result) - _core.address(_NOTHING), result.shape, result.strides
        )


@functools.lru_cache(1024)
def dense(shape: tuple[int, ...]) -> View:
    return View(0, shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))


def view_of(array: Array) -> View | None:
    """The array's shape and strides in elements, at offset 0. None if a stride is no whole element."""
    if array.flags.c_contiguous:
        return dense(array.shape)
    if any(stride % array.itemsize for stride in array.strides):
        return None
    return View(0, array.shape, tuple(stride // array.itemsize for stride in array.strides))


def flattened(array: Array, view: View) -> tuple[Array, View]:
    """The flat memory that an array spans, and its place there. `view` is `view_of(array)`."""
    if array.flags.c_contiguous:
        return array.reshape(-1), view
    span, size = view.span, array.itemsize
    flat = memory_around(array, span.start * size, (len(span) * size,)).view(array.dtype)
    return flat, view._replace(offset=-span.start)


def inverse(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def in_order(array: Array, order: list[int]) -> Array:
    """The same values, with the axes in this order in memory."""
    return np.asarray(np.asarray(array).transpose(order), order="C").transpose(inverse(order))
