"""A list whose length only the running model knows, such as one that a Loop appends to."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from oxtrace import _core, op
from oxtrace._core import Tensor
from oxtrace._errors import TraceError
from oxtrace._flow.formatting import is_only_shown
from oxtrace._flow.holders import LIST_CLASSES, OURS
from oxtrace._flow.predicates import require
from oxtrace._flow.state import Origin, active, class_for_asker, meet_unknown


@dataclass(frozen=True, eq=False)
class Rows:
    """All that a TensorList holds. It never changes, so a snapshot sees each append."""

    sequence: Tensor
    length: Any  # as the code's values are
    extent: Any  # the same as an int or a Dim, in terms of the inputs' sizes if possible
    element: Any  # the Leaf that each item fits
    is_tuple: bool  # so that `+=` makes another
    appended: tuple[Any, ...] = ()  # the earlier Rows and the last item, unless an If or a Loop has made it

    def __repr__(self) -> str:
        return "..."

    def without_tuples(self) -> Rows:
        if self.element.parts:
            raise TraceError(
                "a list of tuples of unknown length can only be appended to, indexed and looped over"
            )
        return self

    @classmethod
    def __torch_function__(cls, *call: Any) -> Any:
        """Gets the list past torch's check of its arguments, to the mode that traces the call."""
        return NotImplemented


@dataclass(frozen=True)
class Spoilt:
    """All that a list holds whose items could not be merged. That matters only if the code uses it again."""

    message: str


def refuse_spoilt(values: Iterable[Any]) -> None:
    """For all that outlasts a call."""
    for value in values:
        if type(value) is Spoilt:
            raise TraceError(value.message)


def unknown_length() -> TraceError:
    return TraceError(
        "the length of this list is not known until the model runs, so it can only be appended to, indexed, "
        "sliced, reversed, popped, looped over, stacked or concatenated"
    )


def placeholder_text(items: Any) -> str:
    """`__repr__` of something of unknown length, which may be shown, but not computed with."""
    flow, frame = active(), sys._getframe(1)
    if flow and not frame.f_code.co_filename.startswith(OURS) and not is_only_shown(frame):
        flow.failure = TraceError(
            f"{frame.f_code.co_filename}:{frame.f_lineno} goes on with the text of a "
            f"{items.python_class.__name__} whose length is not known until the model runs"
        )
        raise flow.failure
    return "[...]"


def _dialect() -> Any:
    from oxtrace._flow.dialect import Dialect

    flow = active()
    return flow.dialect if flow else Dialect()


def note_listed(tensor: Tensor) -> None:
    """A sequence holds a copy, where Python's list would show later writes to the tensor."""
    if flow := active():
        owner = _core.memory_owner(tensor)
        flow.listed.setdefault(id(owner), (owner, _core.tensor_state(owner)[1]))


def as_parts(dialect: Any, element: Any, item: Any) -> list[Tensor]:
    """What a sequence holds for an item."""
    pairs = list(zip(element.parts, item, strict=True)) if element.parts else [(element, item)]
    for _, part in pairs:
        if dialect.kind(part) is Tensor:
            note_listed(dialect.lowered(part))
    if flow := active():
        flow.list_items += [
            x for x in (item, *(part for _, part in pairs)) if dialect.kind(x) in (Tensor, None)
        ]
    return [leaf.output(dialect, part) for leaf, part in pairs]


def _as_item(value: Any) -> Any:
    """Each reading makes a new object, where Python gives the one that was put in."""
    if (flow := active()) and flow.dialect.kind(value) in (Tensor, None):
        flow.origins[id(value)] = Origin(value, flow.list_items)
    return value


def _check_listed() -> None:
    flow = active()
    for owner, value in flow.listed.values() if flow else ():
        _, now, _, _, is_lost, *_ = _core.tensor_state(owner)
        if now != value or is_lost:
            raise TraceError(
                "a tensor was changed in place after it was put in a list of unknown length, which in "
                "PyTorch would change the list's item too; append a `.clone()`"
            )


def _refuse(self: Any, *args: Any) -> NoReturn:
    if self.rows:
        meet_unknown()
    raise unknown_length()


def _span(length: Any, start: Any, stop: Any, step: Any) -> tuple[Any, int, Any]:
    """The first index, the step and the number of items of a slice."""
    if type(step := 1 if step is None else step) is not int:
        raise unknown_length()
    if not step:
        raise ValueError("slice step cannot be zero")
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def place(index: Any, default: Any) -> Any:
        if index is None:
            return default
        is_negative = _core.sym_min(_core.sym_max(-index, 0), 1)
        return _core.sym_min(_core.sym_max(index + length * is_negative, low), high)

    first, end = place(start, low if step > 0 else high), place(stop, high if step > 0 else low)
    distance = end - first if step > 0 else first - end
    return first, step, _core.sym_max((distance + abs(step) - 1) // abs(step), 0)


class TensorList(list[Any]):
    __slots__ = ()
    __class__: Any = property(class_for_asker)

    @property
    def python_class(self) -> type:
        return tuple if self.rows.is_tuple else list

    @property
    def rows(self) -> Rows:
        rows = list.__getitem__(self, 0)
        if type(rows) is Spoilt:
            error = TraceError(rows.message)
            if flow := active():
                flow.failure = error
            raise error
        return rows  # type: ignore[no-any-return]

    def append(self, item: Any) -> None:
        self._add(item)

    def _add(self, item: Any, *position: int) -> None:
        rows, dialect = self.rows, _dialect()
        element = rows.element.with_item(dialect, item)
        sequence = rows.sequence
        for part in as_parts(dialect, element, item)[:: -1 if position else 1]:
            sequence = op.SequenceInsert(sequence, part, *position)
        list.__setitem__(
            self,
            0,
            Rows(sequence, rows.length + 1, rows.extent + 1, element, rows.is_tuple, (rows, item, *position)),
        )

    def extend(self, items: Iterable[Any]) -> None:
        if flow := active():
            from oxtrace._flow.one_shot import taken

            items = taken(flow, items, is_exhausted=True)
        if type(items) is TensorList:
            return self._gather(self.rows, items.rows, slice(None))
        for item in items:
            self.append(item)

    def insert(self, index: Any, item: Any) -> None:
        if type(index) is not int or index:
            _refuse(self)
        self._add(item, 0)

    def pop(self, index: Any = -1) -> Any:
        rows, item = self.rows.without_tuples(), self[index]
        if flow := active():  # the nodes that would fail are left out if only the length is used
            require(flow, flow.dialect.lowered(rows.length) > 0, "a list that is popped is not empty")
        rest = op.SequenceErase(rows.sequence, _core.as_tensor(_dialect().lowered(index), None))
        shorter = Rows(rest, rows.length - 1, rows.extent - 1, rows.element, rows.is_tuple, (rows, index))
        list.__setitem__(self, 0, shorter)
        return item

    def reverse(self) -> None:
        self._gather(None, self.rows, slice(None, None, -1))

    def _gather(self, first: Rows | None, source: Rows, part: slice) -> None:
        """Makes this the items of `first`, and then a part of those of `source`."""
        dialect, element = _dialect(), source.without_tuples().element
        if first is not None:
            if (first.without_tuples().element.dtype, len(first.element.shape)) != (
                element.dtype,
                len(element.shape),
            ):
                raise TraceError(
                    f"a list of unknown length holds {first.element}, so it cannot take {element}"
                )
            element = first.element.covering(element)
        bounds = [x if x is None else dialect.lowered(x) for x in (part.start, part.stop, part.step)]
        start, step, count = _span(dialect.lowered(source.length), *bounds)

        def copy_one(index: Tensor, goes_on: Tensor, sequence: Tensor) -> Any:
            return goes_on, op.SequenceInsert(sequence, op.SequenceAt(source.sequence, index * step + start))

        head = first.sequence if first else op.SequenceEmpty(dtype=element.dtype)
        sequence: Any = op.Loop(count, True, head, body=copy_one)
        length = (count if type(count) is int else dialect.lifted(int, count)) + (
            first.length if first else 0
        )
        extent = _span(source.extent, *bounds)[2] + (first.extent if first else 0)
        made_from = first, source, part.start, part.stop, part.step
        list.__setitem__(self, 0, Rows(sequence, length, extent, element, self.rows.is_tuple, made_from))

    def copy(self) -> TensorList:
        return TensorList([self.rows])

    __copy__ = copy

    def __iadd__(self, items: Iterable[Any]) -> TensorList:
        result = self.copy() if self.rows.is_tuple else self
        result.extend(items)
        return result

    def __add__(self, items: Iterable[Any]) -> TensorList:
        return self.copy().__iadd__(items)

    def __radd__(self, items: Sequence[Any]) -> TensorList:
        result = self.copy()
        for item in reversed(items):
            result._add(item, 0)
        return result

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            part = self.copy()
            part._gather(None, self.rows, index)
            return part
        rows, dialect = self.rows, _dialect()
        _check_listed()

        def taken(leaf: Any, place: Any, *part: int) -> Any:
            item = op.SequenceAt(rows.sequence, _core.as_tensor(place, None))
            item = _core.in_memory(_core.annotate(item, leaf.dtype, leaf.shape), None, True)
            return _as_item(dialect.lifted(leaf.kind, leaf.received(item), [rows, index, *part]))

        parts, place = rows.element.parts, dialect.lowered(index)
        if not parts:
            return taken(rows.element, place)
        return _as_item(tuple(taken(leaf, place * len(parts) + i, i) for i, leaf in enumerate(parts)))

    def __bool__(self) -> bool:
        return bool(self.rows.length > 0)

    def __oxtrace_join__(self, name: str, dim: Any = None) -> Tensor:
        """`stack` or `cat` of the items."""
        rows, is_stack = self.rows.without_tuples(), name == "stack"
        _check_listed()
        shape = list(rows.element.shape)
        rank = len(shape) + is_stack
        if not -rank <= (dim or 0) < rank:
            raise TraceError(f"{name}: dim {dim} is out of range for items of rank {len(shape)}")
        axis = (dim or 0) % rank
        if is_stack:
            shape.insert(axis, rows.extent)
        elif shape[axis] is not None:
            shape[axis] *= rows.extent
        joined = op.ConcatFromSequence(rows.sequence, axis=axis, new_axis=int(is_stack))
        return _core.annotate(op.Identity(joined), rows.element.dtype, shape)

    def as_tensor(self, has_dtype: bool) -> Tensor:
        """`tensor` of a list of numbers. Without a dtype, that of an empty list is float32."""
        rows = self.rows.without_tuples()
        _check_listed()
        is_float = rows.element.kind is float
        if rows.element.shape or not (has_dtype or is_float or rows.element.dtype == np.float32):
            _core.guard(rows.extent > 0, "a list is not empty, or `tensor` is given a dtype for it")
            return self.__oxtrace_join__("stack")
        filled = op.SequenceInsert(rows.sequence, np.zeros((), rows.element.dtype))  # none would not stack
        joined = op.Slice(op.ConcatFromSequence(filled, axis=0, new_axis=1), [0], [-1], [0])
        joined = _core.annotate(joined, rows.element.dtype, [rows.extent])
        return joined.to(np.float32) if is_float and not has_dtype else joined

    __repr__ = placeholder_text
    __len__ = __iter__ = __reversed__ = __contains__ = __setitem__ = __delitem__ = _refuse
    __mul__ = __rmul__ = __imul__ = __eq__ = __ne__ = __lt__ = __gt__ = __le__ = __ge__ = _refuse
    remove = sort = index = count = clear = _refuse  # type: ignore[assignment]


LIST_CLASSES.update(dict.fromkeys((Rows, Spoilt), TensorList))
