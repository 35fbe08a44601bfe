"""What a `for` runs over, if only the model knows its length."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from oxtrace import _core
from oxtrace._errors import TraceError
from oxtrace._flow.dialect import Dialect
from oxtrace._flow.holders import OURS
from oxtrace._flow.lists import TensorList
from oxtrace._flow.state import active, meet_unknown


class Steps:
    """A `range`, a tensor's rows, or `enumerate`, `zip` or `reversed` of such. Its numbers are the code's."""

    def __init__(self, count: Any, item: Callable[[Any], Any], needs_int: bool = False) -> None:
        self.count, self.item = count, item  # the count is None if there is no end
        self.needs_int = needs_int  # as an index into a Python list does

    def __iter__(self) -> NoReturn:
        meet_unknown()
        raise TraceError(
            "the length of this is not known until the model runs, so only a `for` or a comprehension in a "
            "script, a module or wrapped code can run over it, and not one that yields"
        )

    def __getitem__(self, index: Any) -> Any:
        flow = active()
        if flow is None or self.count is None or isinstance(index, slice):
            return self.__iter__()
        dialect = flow.dialect
        index = dialect.item(index) if dialect.kind(index) is _core.Tensor else index
        if not dialect.is_replay:
            place, count = dialect.lowered(index), dialect.lowered(self.count)
            _core.guard(place < count, "an index is in range")
            _core.guard(place >= -count, "an index is in range")
        return self.item(index + self.count * size_of(dialect, _is_negative, index))

    def __bool__(self) -> bool:
        return self.__iter__() if not sys._getframe(1).f_code.co_filename.startswith(OURS) else True

    __len__ = __iter__


def _item_of_unchanged(items: TensorList, rows: Any, index: Any) -> Any:
    if type(items) is not TensorList or items.rows is not rows:
        raise TraceError("a list of unknown length changes while the code runs over it; run over a copy")
    return items[index]


def steps_of(dialect: Dialect, value: Any) -> Steps | None:
    """None if the length is known."""
    if type(value) is Steps:
        return value
    if type(value) is TensorList:
        return Steps(value.rows.length, functools.partial(_item_of_unchanged, value, value.rows))
    length = dialect.length(value)
    return None if length is None else Steps(length, lambda index: value[index])


def counted(value: Any) -> Steps | None:
    """A plain range or `itertools.count`, for a loop that the data may end."""
    if type(value) is range:
        return Steps(len(value), lambda index: value.start + index * value.step)
    if type(value) is itertools.count:
        start, step, *_ = [*map(float, repr(value)[6:-1].split(",")), 1.0]
        return (
            Steps(None, lambda index: int(start) + index * int(step)) if start % 1 == step % 1 == 0 else None
        )
    return None


def _is_negative(number: Any) -> Any:
    return _core.sym_min(_core.sym_max(-number, 0), 1)


def size_of(dialect: Dialect, combine: Callable[..., Any], *numbers: Any) -> Any:
    """A function of sizes, for numbers of the code's."""
    size = combine(*map(dialect.lowered, numbers))
    return size if type(size) is int else dialect.lifted(int, size)


def range_of(dialect: Dialect, *numbers: Any) -> Steps:
    start, stop, step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    first, end, stride = map(dialect.lowered, (start, stop, step))
    if (stride == 0) is True:
        raise ValueError("range() arg 3 must not be zero")
    is_down = type(stride) is int and stride < 0
    if not is_down:
        _core.guard(stride > 0, "a range's step is positive")
    count = _core.sym_max((end - first + stride + (1 if is_down else -1)) // stride, 0)
    return Steps(
        count if type(count) is int else dialect.lifted(int, count), lambda index: start + index * step
    )


def zipped(dialect: Dialect, values: Sequence[Any], strict: bool) -> Steps:
    parts = []
    for value in values:
        part = steps_of(dialect, value) or counted(value)
        if part is None:
            is_tensor = dialect.kind(value) is _core.Tensor
            items = value if is_tensor else list(value)
            part = Steps(len(items), lambda index, items=items: items[index], not is_tensor)  # type: ignore[misc]
        parts.append(part)
    count, *others = (part.count for part in parts if part.count is not None)
    for other in others:
        if strict and not dialect.is_replay:
            _core.guard(dialect.lowered(count) == dialect.lowered(other), "zip's arguments have one length")
        count = size_of(dialect, _core.sym_min, count, other)
    return Steps(count, lambda index: tuple(x.item(index) for x in parts), any(x.needs_int for x in parts))
