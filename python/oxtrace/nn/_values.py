"""Where a parameter's elements are. Nothing here refers to a module or a graph, and nothing is read early."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from oxtrace import _core
from oxtrace._arrays import as_array, is_torch_tensor
from oxtrace._errors import DTypeError, TraceError
from oxtrace._memory import PIECE_SIZE as PIECE_SIZE
from oxtrace._memory import Snapshot, in_pieces

Array: TypeAlias = NDArray[Any]
Arrange: TypeAlias = Callable[[Any], Any] | None

LARGEST_COPIED = 16 << 10


class Values:
    """Immutable. The `name` that the methods take is only for their errors."""

    __slots__ = ("dtype", "shape")
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def array(self, name: str) -> Array:
        raise NotImplementedError

    def pieces(self, name: str, arrange: Arrange) -> Iterable[Array]:
        """The elements of `arrange(array)` in order."""
        array = self.array(name)
        return in_pieces(arrange(array) if arrange else array)

    def read_only(self, name: str) -> Array:
        array = self.array(name).view()
        array.flags.writeable = False
        return array

    def astype(self, dtype: np.dtype[Any]) -> Values:
        return self if dtype == self.dtype else Converted(self, dtype)

    def sealed(self) -> Values:
        """The values as they are now."""
        return self

    def __deepcopy__(self, memo: object) -> Values:
        return self.sealed()


class Borrowed(Values):
    """Shares an array's memory, as `torch.nn.Parameter(tensor)` does, until a trace or a load seals it."""

    __slots__ = ("_array",)

    def __init__(self, array: Array) -> None:
        self.dtype, self.shape = _core.as_dtype(array.dtype), array.shape
        if self.dtype.kind == "O":
            raise DTypeError("a parameter or buffer holds numbers; declare strings with g.parameter")
        self._array = array.view() if array.dtype.isnative else array.astype(self.dtype)

    def array(self, name: str) -> Array:
        return self._array

    def sealed(self) -> Values:
        return Owned(self._array.copy()) if is_small(self) else Watched(self._array)

    def __deepcopy__(self, memo: object) -> Values:
        return Owned(self._array.copy()) if all(self._array.strides) else self.sealed()


class Owned(Borrowed):
    """An array that nobody else can write to."""

    __slots__ = ()

    def sealed(self) -> Values:
        return self

    def __deepcopy__(self, memo: object) -> Values:
        return self


class Edited(Borrowed):
    """A parameter's own copy, of which it has handed out views to write to."""

    __slots__ = ()


class Watched(Snapshot, Values):
    """A large array of the user's. It is not copied, so each reading checks that it has not changed."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Owned, (self.array("of a pickled module"),)


def constant(shape: tuple[int, ...], dtype: np.dtype[Any], number: Any) -> Values:
    return Owned(np.broadcast_to(np.asarray(number).astype(dtype), shape))


def _cast(array: Array, dtype: np.dtype[Any]) -> Array:
    with np.errstate(over="ignore"):  # torch gives infinity too
        return array.astype(dtype)


class Converted(Values):
    __slots__ = ("_original",)

    def __init__(self, original: Values, dtype: np.dtype[Any]) -> None:
        self._original, self.dtype, self.shape = original.sealed(), dtype, original.shape

    def array(self, name: str) -> Array:
        return _cast(self._original.array(name), self.dtype)

    def pieces(self, name: str, arrange: Arrange) -> Iterator[Array]:
        for piece in self._original.pieces(name, arrange):
            for part in in_pieces(piece):
                yield _cast(part, self.dtype)


class Unfilled(Values):
    """No values yet. A graph that was traced meanwhile gets the first ones that arrive, as `filling`."""

    __slots__ = ("filling",)

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype = shape, dtype
        self.filling: Values | None = None

    def _filled(self, name: str) -> Values:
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

    def astype(self, dtype: np.dtype[Any]) -> Values:
        return self if dtype == self.dtype else Unfilled(self.shape, dtype)

    def __deepcopy__(self, memo: object) -> Values:
        return Unfilled(self.shape, self.dtype)


def is_small(values: Values) -> bool:
    return math.prod(values.shape) * values.dtype.itemsize <= LARGEST_COPIED


def values_of(data: Any) -> Values:
    """The values of an array, a torch tensor or a parameter. A large array is neither copied nor read."""
    if isinstance(data, Values):
        return data
    if isinstance(own := getattr(data, "_values", None), Values):
        return Unfilled(own.shape, own.dtype) if isinstance(own, Unfilled) else own
    if isinstance(data, _core.Tensor):
        raise TraceError(
            f"a parameter or buffer outlives a trace, so it cannot hold {data!r}; give it an array, or keep "
            "the tensor in a variable"
        )
    if is_torch_tensor(data) and data.is_meta:
        return Unfilled(tuple(data.shape), _core.as_dtype(data.dtype))
    return Borrowed(as_array(data)).sealed()
