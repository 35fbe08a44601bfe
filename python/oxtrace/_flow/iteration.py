"""What a `for` runs over, if only the model knows its length."""

from __future__ import annotations

import functools
import gc
import itertools
import re
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from oxtrace import _core
from oxtrace._errors import TraceError
from oxtrace._flow.dialect import Dialect
from oxtrace._flow.hidden_state import is_iterator
from oxtrace._flow.holders import OURS
from oxtrace._flow.lists import TensorList, placeholder_text
from oxtrace._flow.state import active, class_for_asker, is_library, meet_unknown

_METHOD_CALL = re.compile(r"[\w.]+\.(tolist|unbind|split)\([^()]*\)")
_CHANGES = "a list of unknown length changes while the code runs over it; run over a copy"


@Sequence.register  # so that a `match` asks for its length
class Steps:
    """A `range`, a tensor's rows, or `enumerate`, `zip` or `reversed` of such. Its numbers are the code's."""

    __class__: Any = property(class_for_asker)
    unkept: Steps | None = None  # see `remade`

    def __init__(
        self, count: Any, item: Callable[[Any], Any], needs_int: bool = False, python_class: type = list
    ) -> None:
        self.python_class = python_class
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

    def __eq__(self, other: object) -> bool:
        return self.__iter__() if isinstance(other, Steps | list | tuple | range | set) else False

    __len__, __hash__ = __iter__, object.__hash__
    __repr__ = placeholder_text


def remade(
    count: Any, make: Callable[[Any], Any], watch: Callable[[Any], Any], python_class: type = list
) -> Steps:
    """Items that Python makes once, and that are made here at each use. `watch` sees to what that shows."""
    steps = Steps(count, lambda index: watch(make(index)), python_class=python_class)
    steps.unkept = Steps(count, make)
    return steps


def for_one_pass(value: Any, source: str) -> Any:
    """What a `for` runs over. If it is made on the spot, nothing can get at its items a second time."""
    return value.unkept if type(value) is Steps and value.unkept and _METHOD_CALL.fullmatch(source) else value


def _lists_behind(iterator: Any) -> list[Any]:
    inner = [x for x in gc.get_referents(iterator) for x in (x if type(x) is tuple else [x])]
    lists = [x for x in inner if type(x) is list and type(iterator).__name__.startswith("list_")]
    return lists + [x for other in inner if is_iterator(type(other)) for x in _lists_behind(other)]


def items_of(iterable: Any) -> Iterator[Any]:
    """`iter(iterable)`. Python's own would end early if a branch makes the length of its list unknown."""
    iterator = iter(iterable)
    if type(iterator) is types.GeneratorType or not (lists := _lists_behind(iterator)):
        return iterator  # type: ignore[no-any-return]

    def end() -> None:
        if any(type(x) is TensorList for x in lists):
            raise TraceError(_CHANGES)

    return itertools.chain(iterator, iter(end, None))


def _item_of_unchanged(items: TensorList, rows: Any, index: Any) -> Any:
    if type(items) is not TensorList or items.rows is not rows:
        raise TraceError(_CHANGES)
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
    count = count if type(count) is int else dialect.lifted(int, count)
    return Steps(count, lambda index: start + index * step, python_class=range)


def _refuse_shared(iterator: Any) -> None:
    frames = (x for x in active().frames() if not is_library(x))  # type: ignore[union-attr]
    for name in (name for frame in frames for name, x in frame.f_locals.items() if x is iterator):
        raise TraceError(f"only the model knows how far `zip` takes the iterator `{name}`; give it a list")


def _item_of_list(items: list[Any], count: int, index: int) -> Any:
    if type(items) is not list or len(items) != count:
        raise TraceError(_CHANGES)
    return items[index]


def zipped(dialect: Dialect, values: Sequence[Any], strict: bool) -> Steps:
    parts = []
    for value in values:
        if is_iterator(type(value)) and not dialect.is_replay:
            _refuse_shared(value)
        part = steps_of(dialect, value) or counted(value)
        if part is None and dialect.kind(value) is _core.Tensor:
            part = Steps(len(value), value.__getitem__)
        elif part is None:
            items = value if type(value) is list else list(value)
            part = Steps(len(items), functools.partial(_item_of_list, items, len(items)), True)
        parts.append(part)
    count, *others = (part.count for part in parts if part.count is not None)
    for other in others:
        if strict and not dialect.is_replay:
            _core.guard(dialect.lowered(count) == dialect.lowered(other), "zip's arguments have one length")
        count = size_of(dialect, _core.sym_min, count, other)
    return Steps(
        count, lambda index: tuple(x.item(index) for x in parts), any(x.needs_int for x in parts), zip
    )
