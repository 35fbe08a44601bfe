"""Large arrays that stay with their owner, who may change, move or free them at any time.

An array's pointer is used only after its owner has said where the memory is now, and only by the core, whose
reads survive memory that is gone. Nothing else sees more than a copy, unless the memory is held in place.
"""

from __future__ import annotations

import contextlib
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from oxtrace import _core
from oxtrace._errors import TraceError

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]  # numpy.typing takes a millisecond to import

PIECE_SIZE = 1 << 19  # stays in cache from being read, through being checked or cast, to being written
_LARGEST_BAND = 1 << 24
_allocations: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # by address


def in_pieces(array: Array) -> list[Array]:
    """Runs of elements in order. Only the shape decides where they end."""
    if array.nbytes <= PIECE_SIZE:
        return [array]
    row_size = array.nbytes // len(array)
    if row_size > 2 * PIECE_SIZE:
        return [piece for row in array for piece in in_pieces(row)]
    rows = max(PIECE_SIZE // row_size, 1)
    if array.ndim == 2:  # a band of a transposed matrix is to take several whole cache lines of each column
        rows = max(rows, min(_LARGEST_BAND // row_size, 64)) // 16 * 16
    return [array[start : start + rows] for start in range(0, len(array), rows)]


def owner_of(array: Array) -> Any:
    """What holds the memory: an array, a torch storage, or a buffer such as a mapped file."""
    owner: Any = array
    while (base := owner.obj if type(owner) is memoryview else getattr(owner, "base", None)) is not None:
        if type(base).__name__ == "PyCapsule" and "dltensor" not in repr(base):
            break  # memory that was made over to the array, as a runtime's results are
        owner = base
    return owner.untyped_storage() if hasattr(owner, "untyped_storage") else owner


def _extent(owner: Any) -> tuple[int, int] | None:
    """The address and the size in bytes, or None if the owner does not tell."""
    if not isinstance(owner, np.ndarray):
        if (torch := sys.modules.get("torch")) is not None and isinstance(owner, torch.UntypedStorage):
            return owner.data_ptr(), owner.nbytes()
        try:
            owner = np.frombuffer(owner, np.uint8)
        except TypeError:
            return None
        except ValueError:  # it was closed
            return 0, 0
    return _core.address(owner), owner.nbytes


class _Exported:
    """Shows bytes to NumPy, and keeps their owner alive."""

    def __init__(self, owner: Any, address: int, is_read_only: bool, shape: Any, strides: Any = None) -> None:
        self.base = owner
        # NumPy moves no array that has a weak reference, not even for `resize(refcheck=False)`.
        self.pin: object = weakref.ref(owner) if isinstance(owner, np.ndarray) else None
        self.__array_interface__ = {
            "data": (address, is_read_only),
            "shape": shape,
            "strides": strides,
            "typestr": "|u1",
            "version": 3,
        }


def memory_around(array: Array, offset: int, shape: tuple[int, ...], strides: Any = None) -> Array:
    """A byte array that starts `offset` bytes from this one's first element. No bounds are checked."""
    address = _core.address(array) + offset
    return np.asarray(_Exported(array, address, not array.flags.writeable, shape, strides))


def _allocation_of(torch: Any, storage: Any) -> Any:
    """Stops a storage from being resized, as `Tensor.numpy` does. Gives what keeps its present memory."""
    address, size = storage.data_ptr(), storage.nbytes()
    if storage.is_shared() or not hasattr(storage, "_swap_data_ptr_"):
        return torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy()
    # `share_memory_` would still free it. So the storage hands it over, and borrows it back in one step.
    if (allocation := _allocations.get(address)) is None or len(allocation) != size:
        import ctypes

        allocation = _allocations[address] = (ctypes.c_ubyte * size).from_address(address)
        vars(allocation)["owner"] = torch.frombuffer(allocation, dtype=torch.uint8).untyped_storage()
        storage._swap_data_ptr_(vars(allocation)["owner"])
    return allocation


def array_in(
    owner: Any, offset: int, shape: Any, strides: Any, dtype: np.dtype[Any], is_read_only: bool = False
) -> Array:
    """A view of the owner's memory where it is now. Raises ValueError if that is too small."""
    if 0 in shape:
        return np.empty(shape, dtype)
    extent = _extent(owner)
    if not extent or not all(extent):
        raise ValueError("it has no memory")
    memory = np.asarray(_Exported(owner, extent[0], is_read_only, extent[1:]))
    return np.ndarray(shape, dtype, memory, offset, strides)


class Borrowed:
    """An array's place in its owner's memory. The methods raise BufferError once that is gone."""

    __slots__ = ("_array", "_extent", "owner")

    def __init__(self, array: Array) -> None:
        self._array, self.owner = array.view(), array if array.base is None else owner_of(array)
        self._extent = _extent(self.owner)

    @property
    def can_be_held(self) -> bool:
        return isinstance(self.owner, np.ndarray) and self.owner.flags.forc

    def _found(self, extent: tuple[int, int] | None, is_read_only: bool) -> Array:
        array = self._array
        if not extent or not self._extent or extent[1] != self._extent[1]:
            raise BufferError("an array's memory was resized or freed")
        offset = _core.address(array) - self._extent[0]
        try:
            return array_in(self.owner, offset, array.shape, array.strides, array.dtype, is_read_only)
        except (TypeError, ValueError):
            raise BufferError("an array's memory was moved") from None

    def current(self) -> Array:
        """The array where its owner's memory is now. Read it at once, since the owner may move it again."""
        extent = _extent(self.owner)
        return self._array if extent == self._extent else self._found(extent, not self._array.flags.writeable)

    def weakly(self) -> Callable[[], Array | None]:
        """Gives the array for as long as something else keeps its owner."""
        array, extent = self.current(), _extent(self.owner)
        if not extent or not type(self.owner).__weakrefoffset__:
            return lambda: array
        reference = weakref.ref(self.owner)
        place = _core.address(array) - extent[0], array.shape, array.strides, array.dtype
        return lambda: None if (owner := reference()) is None else array_in(owner, *place)

    def copied(self, memo: dict[int, Any]) -> Array:
        """For memory that can be held: the same place in a deep copy of all of it, as torch copies a view."""
        if id(self.owner) not in memo:
            memo[id(self.owner)] = np.array(self.owner, subok=True)
            memo.setdefault(id(memo), []).append(self.owner)  # so that nothing else gets its id
        array, owner = self.current(), memo[id(self.owner)]
        offset = _core.address(array) - _core.address(self.owner)
        return array_in(owner, offset, array.shape, array.strides, array.dtype)

    def held(self) -> Array:
        """A read-only view for the user to keep. Its owner can then no longer resize or free the memory."""
        if not self._extent or not self._array.size:
            return self._array.view()
        array: Any = self._found(_extent(self.owner), is_read_only=True)
        if (torch := sys.modules.get("torch")) is not None and isinstance(self.owner, torch.UntypedStorage):
            array.base.base.pin = _allocation_of(torch, self.owner)
        elif not isinstance(self.owner, np.ndarray):
            array.base.base.pin = memoryview(self.owner)
        return array  # type: ignore[no-any-return]

    def lasting(self) -> Array:
        """The values in memory that stays: a read-only view if NumPy can hold it, or else a copy."""
        if self.can_be_held and self._array.dtype.isnative:
            return self._found(_extent(self.owner), is_read_only=True)
        return _core.copy_array(self.current())


def _in_order(array: Array, strides: tuple[int, ...] | None) -> Array:
    """As memory with these strides is fastest to read, with the elements of a broadcast axis once."""
    if strides is None:
        return array
    array = array[tuple(slice(None) if stride else slice(1) for stride in strides)]
    return array.transpose(sorted(range(array.ndim), key=lambda axis: -abs(strides[axis])))


def same_bytes(a: Array, b: Array) -> bool:
    """Tells whether an array has changed, where a copy was kept. Without one, `ArraySnapshot` does."""
    if a.nbytes <= PIECE_SIZE:
        return a.tobytes() == b.tobytes()
    return all(x.tobytes() == y.tobytes() for x, y in zip(in_pieces(a), in_pieces(b), strict=True))


def _fingerprints(array: Array) -> list[int]:
    if array.nbytes <= PIECE_SIZE:
        return [_core.fingerprint(array)]
    return [*map(_core.fingerprint, in_pieces(array))]


def _checked_copy(piece: Array, fingerprint: int) -> Array:
    if _core.fingerprint(piece := _core.copy_array(piece)) != fingerprint:
        raise BufferError
    return piece


class ArraySnapshot:
    """An array's values as of now, without a copy: it is hashed, and each reading checks the hash.

    The `name` that the methods take is the weight's, or None for a literal, and is only for their errors.
    """

    def __init__(self, array: Array, name: str | None = None) -> None:
        self.shape, dtype = array.shape, array.dtype
        self.dtype = dtype if dtype.isnative else dtype.newbyteorder()
        self._memory, self._strides = Borrowed(array), None if array.flags.c_contiguous else array.strides
        try:
            self._fingerprints = _fingerprints(_in_order(array, self._strides))
        except BufferError as error:
            raise TraceError(f"cannot read {self._title(name)}: {error}") from None

    def _title(self, name: str | None) -> str:
        return f"the weight '{name}'" if name else f"a {self.dtype}{list(self.shape)} array"

    def _changed(self, name: str | None) -> TraceError:
        return TraceError(
            f"{self._title(name)} was changed after it was handed over; large arrays are not copied, so "
            "pass a copy of one that will change"
        )

    def _checked_copies(self, array: Array) -> Iterator[Array]:
        return map(_checked_copy, in_pieces(array), self._fingerprints)

    def _check(self, array: Array) -> None:
        if _fingerprints(_in_order(array, self._strides)) != self._fingerprints:
            raise BufferError

    def has_changed(self) -> bool:
        with contextlib.suppress(BufferError):
            self._check(self._memory.current())
            return False
        return True

    def check(self, name: str | None) -> None:
        if self.has_changed():
            raise self._changed(name)

    def check_unchanged(self) -> None:
        """For each use of a tensor that stands for the array's memory."""
        try:
            self._check(self._memory.current())
        except BufferError:
            raise TraceError(
                f"{self._title(None)} was changed, which a tensor that was made of it cannot follow; make "
                "the tensor again, or make it with oxtrace.tensor, which copies"
            ) from None

    def array(self, name: str | None) -> Array:
        try:
            array = self._memory.lasting()
            self._check(array)
        except BufferError:
            raise self._changed(name) from None
        return array

    def read(self, name: str | None, span: range) -> Array:
        """A run of the elements, for which only the pieces around it are checked."""
        if self._strides is not None:
            return self.array(name).flat[span.start : span.stop]
        parts, start = [], 0
        try:
            for piece, fingerprint in zip(in_pieces(self._memory.current()), self._fingerprints, strict=True):
                if start < span.stop and span.start < start + piece.size:
                    checked = _checked_copy(piece, fingerprint).reshape(-1)
                    parts.append(checked[max(span.start - start, 0) : span.stop - start])
                start += piece.size
        except BufferError:
            raise self._changed(name) from None
        return np.concatenate(parts)

    def detach(self) -> None:
        """Takes a copy, since the array is about to change."""
        with contextlib.suppress(BufferError):  # each reading will say so
            self._memory = Borrowed(_core.copy_array(self._memory.current()))

    def pieces(self, name: str | None, arrange: Callable[[Any], Any] | None) -> Iterator[Array]:
        """Copies of the elements of `arrange(array)` in order. `arrange` must give a view."""
        try:
            array = self._memory.current()
            arranged = arrange(array) if arrange else array
            if self._strides is None and arranged.flags.c_contiguous:
                yield from self._checked_copies(array)
                return
            # The hash needs a pass of its own. The sums show that both passes saw the same bytes, also if
            # another thread has changed them and changed them back.
            written = 0
            for piece in map(_core.copy_array, in_pieces(arranged)):
                written += _core.checksum(piece)
                yield piece
            ordered = _in_order(array, self._strides)
            checked = sum(map(_core.checksum, self._checked_copies(ordered)))
            if written * ordered.size != checked * array.size:
                raise BufferError
        except BufferError:
            raise self._changed(name) from None


class LargeConstant(NamedTuple):
    """What the core asks for the data of a large literal, or of a weight from `g.parameter`."""

    values: ArraySnapshot
    name: str | None

    def array(self) -> Array:
        return self.values.array(self.name)

    def pieces(self) -> Iterator[Array]:
        return self.values.pieces(self.name, None)

    def key(self) -> int:
        """Equal for equal elements, in any layout."""
        array = self.values._memory.current()
        return hash(tuple(self.values._fingerprints if array.flags.c_contiguous else _fingerprints(array)))

    def equals(self, other: Any) -> bool:
        """Compares with an array or a provider of the same dtype and shape, bit by bit."""
        if isinstance(other, LargeConstant) and self._place() == other._place():
            return True
        return same_bytes(self.array(), other if isinstance(other, np.ndarray) else other.array())

    def _place(self) -> tuple[Any, ...]:
        array = self.values._memory._array
        return _core.address(array), array.strides, self.values._fingerprints


def constant(array: Array, name: str | None) -> LargeConstant:
    return tuple.__new__(LargeConstant, (ArraySnapshot(array, name), name))
