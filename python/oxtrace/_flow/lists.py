"""A list whose length only the running model knows, such as one that a Loop appends to."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from oxtrace import _core, op
from oxtrace._core import Tensor
from oxtrace._errors import TraceError
from oxtrace._flow.state import active, meet_unknown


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

    @classmethod
    def __torch_function__(cls, *call: Any) -> Any:
        """Gets the list past torch's check of its arguments, to the mode that traces the call."""
        return NotImplemented


def unknown_length() -> TraceError:
    return TraceError(
        "the length of this list is not known until the model runs, so it can only be appended to, indexed, "
        "looped over, stacked or concatenated"
    )


def _dialect() -> Any:
    from oxtrace._flow.dialect import Dialect

    flow = active()
    return flow.dialect if flow else Dialect()


def _refuse(self: Any, *args: Any) -> NoReturn:
    meet_unknown()
    raise unknown_length()


def refill_list(items: list[Any], held: list[Any]) -> None:
    """A list changes its class, so that each name for it refuses what only a plain one can answer."""
    is_dynamic = len(held) == 1 and type(held[0]) is Rows
    if is_dynamic or type(items) is TensorList:
        _core.set_list_class(items, TensorList if is_dynamic else list)
    list.__setitem__(items, slice(None), held)


class TensorList(list[Any]):
    __slots__ = ()

    @property
    def rows(self) -> Rows:
        return list.__getitem__(self, 0)  # type: ignore[no-any-return]

    def append(self, item: Any) -> None:
        self._add(item)

    def _add(self, item: Any, *position: int) -> None:
        rows, dialect = self.rows, _dialect()
        element = rows.element.with_item(dialect, item)
        sequence = op.SequenceInsert(rows.sequence, element.output(dialect, item), *position)
        list.__setitem__(
            self,
            0,
            Rows(sequence, rows.length + 1, rows.extent + 1, element, rows.is_tuple, (rows, item, *position)),
        )

    def extend(self, items: Iterable[Any]) -> None:
        for item in items:
            self.append(item)

    def copy(self) -> TensorList:
        return TensorList([self.rows])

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
            _refuse(self)
        rows, dialect = self.rows, _dialect()
        element = rows.element
        item = op.SequenceAt(rows.sequence, _core.as_tensor(dialect.lowered(index), None))
        item = _core.in_memory(_core.annotate(item, element.dtype, element.shape), None, True)
        return dialect.lifted(element.kind, element.received(item), [rows, index])

    def __bool__(self) -> bool:
        return bool(self.rows.length > 0)

    def __oxtrace_join__(self, name: str, dim: Any = None) -> Tensor:
        """`stack` or `cat` of the items."""
        rows, is_stack = self.rows, name == "stack"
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

    def as_tensor(self) -> Tensor:
        """`tensor` of a list of numbers."""
        joined = self.__oxtrace_join__("stack")
        return joined.to(np.float32) if self.rows.element.kind is float else joined

    __len__ = __iter__ = __reversed__ = __contains__ = __setitem__ = __delitem__ = _refuse
    __mul__ = __rmul__ = __imul__ = __eq__ = __ne__ = __lt__ = __gt__ = __le__ = __ge__ = _refuse
    pop = insert = remove = reverse = sort = index = count = clear = _refuse  # type: ignore[assignment]
