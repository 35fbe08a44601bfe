"""The flat memory behind a parameter and all its aliases, as in PyTorch.

It is only allocated when it has to be. Until then it is `LazyValues`, such as a checkpoint's tensor or none
at all, and a write to the whole of it only swaps those.
"""

from __future__ import annotations

import contextlib
import copy
import math
import weakref
from typing import Any

import numpy as np

from oxtrace import _core
from oxtrace._compute.ndarray import Placeholder, TorchArray
from oxtrace._data.arrays import as_array, is_torch_tensor
from oxtrace._data.borrowed import PIECE_SIZE, Array, Borrowed, array_in, same_bytes
from oxtrace._data.strides import View, dense, flattened, view_of
from oxtrace._errors import DTypeError, TraceError
from oxtrace._weights.sources import LazyValues, Owned, Unfilled, Watched, part_of, sealed

_MOST_READS = 16  # times its size; past that, reading in parts costs more than a copy would

# The arrays that `.numpy()` has given out and that are still held, by the memory that each shows.
_given_out: weakref.WeakValueDictionary[Borrowed, Array] = weakref.WeakValueDictionary()


def _numeric_dtype(array: Array) -> np.dtype[Any]:
    dtype = _core.as_dtype(array.dtype)
    if dtype.kind == "O":
        raise DTypeError("a parameter or buffer holds numbers; declare strings with g.parameter")
    return dtype


def _cannot_draw() -> TraceError:
    return TraceError(
        "random values are never drawn, so they cannot reach the array or torch tensor whose memory "
        "this parameter shares; make the parameter of a copy, or of oxtrace.empty"
    )


class _Patches:
    """Writes to parts of unfilled values, which wait until they may cover something that is read."""

    def __init__(self) -> None:
        self.writes: list[tuple[View, LazyValues | None]] = []  # None leaves the view unfilled again
        self._count, self._start, self._stop = 0, math.inf, 0

    def add(self, view: View, values: LazyValues | None) -> None:
        self.writes.append((view, values))
        if values is not None and (span := view.span):
            self._count += view.size
            self._start, self._stop = min(self._start, span.start), max(self._stop, span.stop)

    def may_cover(self, view: View) -> bool:
        span = view.span
        return (
            self._count >= min(view.size, len(span)) and self._start <= span.start <= span.stop <= self._stop
        )


class Storage:
    """Has either `_values` or `_memory`. In memory, `_written` tells which elements count, unless all do."""

    _values: LazyValues | None = None
    _memory: Borrowed | None = None
    _written: Array | None = None
    _patches: _Patches | None = None
    _released: tuple[weakref.ref[Array], int] | None = None  # memory that only others keep, and the offset
    _placeholder: Placeholder | None = None  # of the array whose memory it is
    _start = _stop = 0  # its addresses in that array
    _readers: list[tuple[weakref.ref[LazyValues], View]] | None = (
        None  # of values that were given out uncopied
    )
    _is_foreign = False  # the memory is a plain array's or a torch tensor's, which cannot be marked unfilled
    _elements_read = 0
    version = 0

    def __init__(self, values: LazyValues) -> None:
        self._values, self.dtype, self.size = values, values.dtype, math.prod(values.shape)

    @classmethod
    def sharing(cls, array: Array, placeholder: Placeholder | None) -> tuple[Storage, View]:
        """One that shares an array's memory. An array that cannot be written to is taken by value."""
        dtype = _numeric_dtype(array)
        view = view_of(array) if array.flags.writeable and array.dtype.isnative else None
        if view is None:
            is_unfilled = placeholder and placeholder.reason
            return cls(Unfilled(array.shape, dtype) if is_unfilled else sealed(array)), dense(array.shape)
        flat, view = flattened(array, view)
        self = cls.__new__(cls)
        self._memory, self.dtype, self.size = Borrowed(flat), dtype, flat.size
        self._is_foreign = placeholder is None or placeholder.is_foreign
        if placeholder is not None:
            self._placeholder, self._start = placeholder, _core.address(flat)
            self._stop = self._start + flat.nbytes
            placeholder.watch(self)
            if placeholder.reason:
                self.follow_array(is_filled=False)
        return self, view

    # ---- the memory

    def located(self, view: View) -> tuple[object, View]:
        """A key for its address space, and the view in that. Only views with equal keys can overlap."""
        address = None
        if self._released and (owner := self._released[0]()) is not None:
            address = _core.address(owner) + self._released[1]
        elif self._memory is not None:
            with contextlib.suppress(BufferError):
                address = _core.address(self._memory.current())
        if address is None:
            return self, view
        return self.dtype, view._replace(offset=view.offset + address // self.dtype.itemsize)

    @property
    def may_move(self) -> bool:
        return self._memory is not None and not self._memory.can_be_held

    def _release(self) -> None:
        """Keeps the memory only for as long as someone else does."""
        if (memory := self._memory) is not None and memory.can_be_held and self.size:
            offset = _core.address(self._flat()) - _core.address(memory.owner)
            self._released, self._memory = (weakref.ref(memory.owner), offset), None

    def _reclaim(self) -> None:
        if self._released and (owner := self._released[0]()) is not None:
            self._memory = Borrowed(array_in(owner, self._released[1], (self.size,), None, self.dtype))
        self._released = None

    def _take_over(self, view: View) -> None:
        """Moves from the user's memory to a copy, before `view` is cleared. Raises if that is still held."""
        self._before_write()
        assert self._memory is not None
        kept = np.empty(self.size, self.dtype) if self.is_whole(view) else _core.copy_array(self._flat())
        find, self._memory = self._memory.weakly(), Borrowed(kept)
        if (array := find()) is not None:
            self._memory = Borrowed(array)
            raise _cannot_draw()
        self._is_foreign = False

    def _flat(self) -> Array:
        assert self._memory is not None
        try:
            return self._memory.current()
        except BufferError as error:
            raise TraceError(f"a parameter has lost its values: {error}") from None

    def _allocate(self, name: str) -> None:
        if (values := self._values) is None:
            return
        self._reclaim()
        if self._memory is None and isinstance(values, Unfilled):
            self._memory = Borrowed(np.zeros(self.size, self.dtype))
        elif self._memory is None:
            self._memory = Borrowed(_core.copy_array(values.array(name)).reshape(-1))
        self._written = np.zeros(self.size, bool) if isinstance(values, Unfilled) else None
        patches, self._patches, self._values = self._patches, None, None
        for view, patch in patches.writes if patches else ():
            self._put(view, patch.array(name) if patch else None)

    def follow_array(self, is_filled: bool) -> None:
        """Notes that the user's array, whose memory this is, was filled, or else given random values."""
        if not is_filled:
            self._forget(dense((self.size,)))
        elif self._memory or self._released:
            self._allocate("")
            self._written = None
            self.version += 1

    # ---- reading

    def is_filled(self, view: View) -> bool:
        if isinstance(self._values, Unfilled):
            if not self._patches or not self._patches.may_cover(view):
                return False
            self._allocate("")
        return self._written is None or bool(view.of(self._written).all())

    def array(self, view: View, name: str) -> Array:
        """The present values, to be read at once."""
        if not self.is_filled(view):
            return Unfilled(view.shape, self.dtype).array(name)
        if self._values is not None and view.size < self.size:
            self._elements_read += max(len(view.span), PIECE_SIZE // self.dtype.itemsize)
            if self._elements_read > _MOST_READS * self.size:
                self._allocate(name)
        if self._values is not None:
            return part_of(self._values, view).array(name)
        try:
            return Borrowed(view.of(self._flat())).lasting()
        except BufferError as error:
            raise TraceError(f"the parameter '{name}' has lost its values: {error}") from None

    def shared(self, view: View, name: str) -> Array:
        """A read-only array that follows later writes."""
        if not self.is_filled(view):
            return self.array(view, name)  # which raises
        values = self._values
        self._allocate(name)
        memory = Borrowed(view.of(self._flat()))
        array = self.array(view, name) if memory.can_be_held else memory.held()
        if view.size:
            _given_out[memory] = array if array.base is None else array.base
        array = array.view()
        array.flags.writeable = False
        self._is_foreign |= self._placeholder is None
        if values is not None and view.size == self.size:  # the memory then lasts no longer than the array
            self._release()
            self._values = values
        return array

    def values(self, view: View) -> LazyValues:
        """Values that no later write changes. Where there are none yet, they are the first that arrive."""
        values: LazyValues
        if not self.is_filled(view):
            values = Unfilled(view.shape, self.dtype)
        elif self._values is not None:
            return part_of(self._values, view)
        elif not isinstance(values := sealed(view.of(self._flat())), Watched):
            return values
        readers = self._readers or []
        if len(readers).bit_count() == 1:  # rarely enough that many readers cost no more than a few
            readers = [pair for pair in readers if pair[0]() is not None]
        readers.append((weakref.ref(values), view))
        self._readers = readers
        return values

    def may_have_changed(self, view: View, values: LazyValues) -> bool:
        """Whether someone else has written to the memory. Large values tell that when they are read."""
        if self._memory is None or type(values) is not Owned:
            return False
        return not same_bytes(self.array(view, ""), values.array(""))

    def check_unchanged(self, view: View, values: LazyValues, version: int) -> None:
        """For each use of a tensor that was made of these values."""
        if version != self.version or self.may_have_changed(view, values):
            raise TraceError(
                "a parameter was changed, which a tensor that was taken from it before cannot follow; take "
                "the tensor again"
            )

    def _arrays_given_out(self) -> list[tuple[Borrowed, Array]]:
        owner = self._memory.owner if self._memory else self._released and self._released[0]()
        return [pair for pair in list(_given_out.items()) if pair[0].owner is owner] if _given_out else []

    # ---- writing

    def _before_write(self) -> None:
        """Whoever was given the present values without a copy gets one now."""
        self.version += 1
        waiting = []
        for reference, view in self._readers or ():
            if isinstance(reader := reference(), Watched):
                reader.detach()
            elif reader is not None:
                waiting.append((reference, view))
        self._readers = waiting

    def _after_write(self) -> None:
        readers, self._readers = self._readers or [], []
        waiting = []
        for reference, view in readers:
            if isinstance(reader := reference(), Unfilled) and self.is_filled(view):
                reader.filling = reader.filling or self.values(view)
            elif reader is not None:
                waiting.append((reference, view))
        self._readers += waiting

    def hand_over(self, view: View, other: Storage, other_view: View) -> None:
        """After `p.data = other`, graphs traced while the view was unfilled get the other's values."""
        if other_view.shape != view.shape or not self._readers or not other.is_filled(other_view):
            return
        for reference, awaited in self._readers:
            if isinstance(reader := reference(), Unfilled) and awaited == view and not reader.filling:
                reader.filling = other.values(other_view).astype(self.dtype)

    def _put(self, view: View, array: Array | None) -> None:
        if array is not None:
            view.of(self._writable_flat())[...] = array
        elif self._written is None:
            self._written = np.ones(self.size, bool)
        if self._written is not None:
            view.of(self._written)[...] = array is not None

    def _writable_flat(self) -> Array:
        flat = self._flat()
        if self.may_move:
            sealed(flat[-1:])  # raises if a mapped file was cut short, where a write would crash
        return flat

    def is_whole(self, view: View) -> bool:
        return view.size == self.size and view.is_contiguous

    def write(self, view: View, values: LazyValues, name: str) -> None:
        """`values` have the view's shape and the storage's dtype."""
        view.check_distinct()
        self._before_write()
        if is_whole := self.is_whole(view):
            self._release()
        self._reclaim()
        if self._memory is None and is_whole:
            self._values, self._written, self._patches, self._elements_read = values, None, None, 0
        elif self._memory is None and isinstance(self._values, Unfilled):
            self._patches = self._patches or _Patches()
            self._patches.add(view, values)
        else:
            array = values.array(name)
            self._allocate(name)
            self._put(view, array)
            if view.size == self.size and self._placeholder:
                self._placeholder.note_write(self._flat())
        if self._readers:
            self._after_write()

    def writable(self, view: View, name: str) -> Array:
        """The memory of a filled view, to be changed at once."""
        view.check_distinct()
        self._allocate(name)
        self._before_write()
        return view.of(self._writable_flat())

    def clear(self, view: View) -> None:
        """Leaves these elements unfilled."""
        if self._is_foreign:
            self._reclaim()
        if self._is_foreign and self._memory and view.size:
            self._take_over(view)
        if self._placeholder:
            if self._arrays_given_out() and view.size:
                raise _cannot_draw()
            self._placeholder.reason = self._placeholder.reason or "undrawn"
            span, size = view.span, self.dtype.itemsize
            start, stop = self._start + span.start * size, self._start + span.stop * size
            for other in self._placeholder.watchers or ():
                if other._start < stop and start < other._stop and other is not self and other._memory:
                    other._forget(dense((other.size,)))
        self._forget(view)
        if self._placeholder and self._placeholder.reason == "undrawn" and self.dtype.kind == "f":
            self._spoil(view)

    def _spoil(self, view: View) -> None:
        """An array that still shows this memory must not pass its old elements off as the new ones."""
        memory, released = self._memory, self._released
        self._reclaim()
        if self._memory is not None:
            self._before_write()
            view.of(self._writable_flat())[...] = np.nan
        self._memory, self._released = memory, released

    def _forget(self, view: View) -> None:
        self.version += 1
        if view.size == self.size == len(view.span):
            self._release()
            self._values, self._written, self._patches = Unfilled((self.size,), self.dtype), None, None
        elif self._patches:
            self._patches.add(view, None)
        elif not isinstance(self._values, Unfilled):
            self._allocate("")
            self._put(view, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return Storage, (self._copied(),)

    def __deepcopy__(self, memo: dict[int, Any]) -> Storage:
        if self._memory and self._memory.can_be_held:  # arrays and other storages may share it
            return Storage.sharing(self._memory.copied(memo), copy.deepcopy(self._placeholder, memo))[0]
        return Storage(self._copied())

    def _copied(self) -> LazyValues:
        return self.copied(dense((self.size,)))

    def copied(self, view: View) -> LazyValues:
        """Values that follow no later write, also not one by another owner of the memory."""
        if not self.is_filled(view):
            return Unfilled(view.shape, self.dtype)
        return Owned(_core.copy_array(self.array(view, ""))) if self._values is None else self.values(view)


class Present(LazyValues):
    """Whatever a view holds when it is read, for a call that computes at once."""

    __slots__ = ("_storage", "_view")

    def __init__(self, storage: Storage, view: View) -> None:
        self._storage, self._view, self.dtype, self.shape = storage, view, storage.dtype, view.shape

    def array(self, name: str) -> Array:
        return self._storage.array(self._view, name)


def storage_of(data: Any) -> tuple[Storage, View]:
    """The memory of a parameter, an array or a torch tensor. Nothing is copied or read."""
    if isinstance(data, LazyValues):
        return Storage(data), dense(data.shape)
    if isinstance(storage := getattr(data, "_storage", None), Storage):
        return storage, data._view
    if isinstance(data, _core.Tensor):
        raise TraceError(
            f"a parameter or buffer outlives a trace, so it cannot hold {data!r}; give it an array, or keep "
            "the tensor in a variable"
        )
    if is_torch_tensor(data) and data.is_meta:
        return storage_of(Unfilled(tuple(data.shape), _core.as_dtype(data.dtype)))
    return Storage.sharing(as_array(data), data._placeholder if isinstance(data, TorchArray) else None)


def plain_array(data: Any) -> Array | None:
    """The array behind a NumPy array or a torch tensor, else None. It reads faster than a Storage."""
    if type(data) is not np.ndarray and (not is_torch_tensor(data) or data.is_meta):
        return None
    _numeric_dtype(array := as_array(data))
    return array


def values_of(data: Any) -> LazyValues:
    """Its values as they are now. A large array is not copied."""
    if (array := plain_array(data)) is not None:
        return sealed(array)
    storage, view = storage_of(data)
    return storage.values(view) if storage.is_filled(view) else Unfilled(view.shape, storage.dtype)
