"""The elements of a weight at one moment. Nothing here refers to a module or a graph, or is read early."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from oxtrace import _core
from oxtrace._data.borrowed import ArraySnapshot, in_pieces
from oxtrace._data.strides import View
from oxtrace._errors import TraceError

Array: TypeAlias = NDArray[Any]
Arrange: TypeAlias = Callable[[Any], Any] | None


class LazyValues:
    """Immutable. The `name` that the methods take is only for their errors."""

    __slots__ = ("__weakref__", "dtype", "shape")
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def array(self, name: str) -> Array:
        raise NotImplementedError

    def pieces(self, name: str, arrange: Arrange) -> Iterable[Array]:
        """The elements of `arrange(array)` in order."""
        array = self.array(name)
        return in_pieces(arrange(array) if arrange else array)

    def read(self, name: str, span: range) -> Array:
        """A run of the elements, which is not empty."""
        array = self.array(name)
        return (array.reshape(-1) if array.flags.c_contiguous else array.flat)[span.start : span.stop]

    def read_only(self, name: str) -> Array:
        """For the user to keep. An array that is read-only already is a view of someone else's."""
        array = self.array(name)
        array = array.view() if array.flags.writeable else _core.copy_array(array)
        array.flags.writeable = False
        return array

    def astype(self, dtype: np.dtype[Any]) -> LazyValues:
        return self if dtype == self.dtype else Converted(self, dtype)

    def __deepcopy__(self, memo: object) -> LazyValues:
        return self


class Owned(LazyValues):
    """An array that nobody else can write to."""

    __slots__ = ("_array",)

    def __init__(self, array: Array) -> None:
        self._array, self.dtype, self.shape = array, array.dtype, array.shape

    def array(self, name: str) -> Array:
        return self._array


class Watched(ArraySnapshot, LazyValues):
    """A large array of someone else's."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Owned, (self.array("of a pickled module"),)


def sealed(array: Array) -> LazyValues:
    """The array's values as they are now. A large one is not copied."""
    if array.nbytes > _core.LARGEST_COPIED:
        return Watched(array)
    try:
        return Owned(_core.copy_array(array))
    except BufferError as error:
        raise TraceError(f"cannot read a weight: {error}") from None


class Part(LazyValues):
    """Some elements of other values, in any order and any number of times."""

    __slots__ = ("_view", "_whole")

    def __init__(self, whole: LazyValues, view: View) -> None:
        self._whole, self._view, self.dtype, self.shape = whole, view, whole.dtype, view.shape

    def array(self, name: str) -> Array:
        span = self._view.span
        return self._view.of(self._whole.read(name, span) if span else np.empty(0, self.dtype), span.start)

    def read(self, name: str, span: range) -> Array:
        if self._view.is_contiguous:
            return self._whole.read(name, self._view.span[span.start : span.stop])
        return super().read(name, span)


def part_of(values: LazyValues, view: View) -> LazyValues:
    if view.shape == values.shape and view.is_contiguous:
        return values
    if isinstance(values, Part) and values._view.is_contiguous:  # so that parts of parts do not pile up
        return part_of(values._whole, view._replace(offset=view.offset + values._view.offset))
    return Part(values, view)


def _cast(array: Array, dtype: np.dtype[Any]) -> Array:
    if array.dtype.name == "bfloat16" and dtype == np.float32 and array.ndim:  # ml_dtypes casts one by one
        return np.left_shift(array.view(np.uint16), 16, dtype=np.uint32).view(dtype)
    with np.errstate(over="ignore"):  # torch gives infinity too
        return array.astype(dtype)


class Converted(LazyValues):
    __slots__ = ("_original",)

    def __init__(self, original: LazyValues, dtype: np.dtype[Any]) -> None:
        self._original, self.dtype, self.shape = original, dtype, original.shape

    def array(self, name: str) -> Array:
        return _cast(self._original.array(name), self.dtype)

    def read(self, name: str, span: range) -> Array:
        return _cast(self._original.read(name, span), self.dtype)

    def pieces(self, name: str, arrange: Arrange) -> Iterator[Array]:
        for piece in self._original.pieces(name, arrange):
            for part in in_pieces(piece):
                yield _cast(part, self.dtype)


class Unfilled(LazyValues):
    """No values yet. A graph that was traced meanwhile gets the first ones that arrive, as `filling`."""

    __slots__ = ("filling",)

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype = shape, dtype
        self.filling: LazyValues | None = None

    def _filled(self, name: str) -> LazyValues:
        if self.filling is None:
            raise TraceError(
                f"the parameter '{name}' has no values (a layer's own, empty and random ones do not count); "
                "fill it with load_state_dict, on its module or on the graph"
            )
        return self.filling

    def array(self, name: str) -> Array:
        return self._filled(name).array(name)

    def pieces(self, name: str, arrange: Arrange) -> Iterable[Array]:
        return self._filled(name).pieces(name, arrange)

    def astype(self, dtype: np.dtype[Any]) -> LazyValues:
        return self if dtype == self.dtype else Unfilled(self.shape, dtype)
