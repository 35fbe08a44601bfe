"""What the values of one variable have in common, on two sides of a branch or in all rounds of a loop.

A pattern is a tree. Its leaves are what differs: the outputs of an If, or the carried values of a Loop.
"""

from __future__ import annotations

import enum
import types
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from oxtrace import _core, op
from oxtrace._core import Dim, Tensor
from oxtrace._errors import TraceError
from oxtrace._flow.dialect import Dialect
from oxtrace._flow.holders import Contents, holders_of, is_same, refill, values_in
from oxtrace._flow.lists import Rows, TensorList, as_parts
from oxtrace._flow.predicates import TensorCondition, as_bool_tensor, is_safe_anywhere
from oxtrace._tree import with_items
from oxtrace._types import ValueType

ANY: Any = object()  # a value that does not matter, such as the result of a side that does not return
_DTYPES = {bool: np.dtype(np.bool_), int: np.dtype(np.int64), float: np.dtype(np.float64)}
_ELEMENT_DTYPES = _DTYPES | {float: np.dtype(np.float32)}  # of the tensors that a number may be listed with
_NUMBERS = [bool, int, float]  # each can stand for those before it
_BY_VALUE = (str, bytes, complex, range, frozenset, set, enum.Enum, np.generic, np.dtype, types.MethodType)
_DEEPEST = 32

View: TypeAlias = Callable[[Any], Contents]  # what a holder holds on one side


class Unmergeable(Exception):
    pass


def _text(dialect: Dialect, value: Any) -> str:
    if dialect.kind(value) is Tensor:
        return f"a tensor of {dialect.lowered(value).value_type}"
    if type(value) in (list, tuple):
        return f"a {type(value).__name__} of {len(value)}"
    return repr(value) if value is None or type(value) in (str, *_NUMBERS) else f"a {type(value).__name__}"


@dataclass(frozen=True, eq=False)
class Leaf:
    kind: type  # Tensor, one of Python's numbers, tuple, or list for the sequence of a TensorList
    dtype: Any
    shape: Any = ()  # with None for each size that differs
    is_natural: bool = False
    parts: tuple[Leaf, ...] = ()  # of a tuple in a list of unknown length, which lie in its sequence in a row

    @staticmethod
    def of_item(dialect: Dialect, item: Any) -> Leaf | None:
        """For a list's item, or its pattern. A sequence has one dtype, so a tuple's parts must too."""
        item = item.value if type(item) is Same else item
        if type(item) is not tuple and not (type(item) is Nest and type(item.model) is tuple):
            return item if type(item) is Leaf else Leaf.of(dialect, item)
        parts: Any = tuple(Leaf.of_item(dialect, x) for x in getattr(item, "parts", item))
        if not all(x and not x.parts for x in parts) or len({x.dtype for x in parts}) != 1:
            return None
        return Leaf(tuple, parts[0].dtype, parts=parts)

    def _with_parts(self, parts: Iterable[Leaf]) -> Leaf:
        parts = tuple(parts)
        return self if is_same(parts, self.parts) else replace(self, parts=parts)

    @staticmethod
    def of(dialect: Dialect, value: Any) -> Leaf | None:
        kind = dialect.kind(value)
        if kind is None:
            return None
        if kind is not Tensor:
            size = dialect.lowered(value) if kind is int else kind is bool
            low = size.min if isinstance(size, Dim) else None if isinstance(size, Tensor) else size
            return Leaf(kind, _DTYPES[kind], (), kind is not float and low is not None and low >= 0)
        tensor = dialect.lowered(value)
        if tensor.value_type.kind != "tensor" or tensor.shape is None:
            raise Unmergeable(f"is {tensor.value_type}, which is no tensor of known rank")
        return Leaf(Tensor, tensor.dtype, tensor.shape)

    def __str__(self) -> str:
        if self.parts:
            return f"a tuple of {len(self.parts)}"
        return f"a tensor of {self.value_type}" if self.kind is Tensor else f"a Python {self.kind.__name__}"

    @property
    def value_type(self) -> ValueType:
        if self.kind is list:
            return ValueType.sequence(ValueType.tensor(self.dtype))
        return ValueType.tensor(self.dtype, self.shape)

    def in_view(self) -> Leaf:
        if self.parts:
            return self._with_parts(x.in_view() for x in self.parts)
        shape = [n if not isinstance(n, Dim) or _core.is_in_view(n) else None for n in self.shape]
        return (
            self
            if all(a is b for a, b in zip(shape, self.shape, strict=True))
            else replace(self, shape=shape)
        )

    def covering(self, other: Leaf) -> Leaf:
        """Itself, if it holds for the other too."""
        if Tensor not in (self.kind, other.kind):
            kind = max(self.kind, other.kind, key=_NUMBERS.index)
            is_natural = self.is_natural and other.is_natural
            return (
                self
                if (kind, is_natural) == (self.kind, self.is_natural)
                else Leaf(kind, _DTYPES[kind], (), is_natural)
            )
        tensor, rest = (self, other) if self.kind is Tensor else (other, self)
        category = {"b": 0, "i": 1, "u": 1}.get(tensor.dtype.kind, 2)
        fits = rest.dtype == tensor.dtype if rest.kind is Tensor else _NUMBERS.index(rest.kind) <= category
        if not fits or len(rest.shape) != len(tensor.shape):
            what = "rank" if len(rest.shape) != len(tensor.shape) else "dtype"
            raise Unmergeable(f"is {self} or {other}, which differ in {what}")
        shape = [
            a if a is None or (a == b) is True else None
            for a, b in zip(tensor.shape, rest.shape, strict=True)
        ]
        return (
            tensor
            if all(a is b for a, b in zip(shape, tensor.shape, strict=True))
            else replace(tensor, shape=shape)
        )

    def as_element(self, other: Leaf) -> Leaf:
        """`covering`, for a list's items, which are all read as being of one type."""
        if len({(_ELEMENT_DTYPES.get(x.kind, x.dtype), len(x.parts)) for x in (self, other)}) > 1:
            raise Unmergeable(f"differs in length, and holds both {self} and {other}")
        if self.parts:
            return self._with_parts(map(Leaf.as_element, self.parts, other.parts))
        return self.covering(other)

    def with_item(self, dialect: Dialect, item: Any) -> Leaf:
        try:
            wider = self.as_element(other) if (other := Leaf.of_item(dialect, item)) else None
        except Unmergeable:
            wider = None
        if wider is None or wider.dtype != self.dtype:
            raise TraceError(
                f"a list of unknown length holds {self}, so it cannot take {_text(dialect, item)}"
            )
        return wider

    def output(self, dialect: Dialect, value: Any) -> Tensor:
        """The value as a body gives it."""
        if self.kind is list:
            if type(value) is Rows:
                return value.sequence
            element, items = (None, ()) if value is ANY else value
            if not items:
                return op.SequenceEmpty(dtype=self.dtype)
            return op.SequenceConstruct(*(part for x in items for part in as_parts(dialect, element, x)))
        if value is ANY:
            sizes = [
                n if type(n) is int or (n is not None and (n >= 0) is True and is_safe_anywhere(n)) else 0
                for n in self.shape
            ]
            return (
                op.Expand(np.zeros((), self.dtype), sizes)
                if sizes
                else _core.as_tensor(np.zeros((), self.dtype), None)
            )
        lowered = dialect.lowered(value)
        if type(lowered) in _NUMBERS:
            return _core.as_tensor(np.array(lowered, self.dtype), None)
        tensor = as_bool_tensor(lowered) if dialect.kind(value) is bool else _core.as_tensor(lowered, None)
        return tensor.to(self.dtype)

    def received(self, tensor: Tensor) -> Any:
        """The reverse of `output`, short of `Dialect.lifted`."""
        if self.kind is int:
            return _core.as_size(tensor, self.is_natural)
        return TensorCondition(tensor) if self.kind is bool else tensor


class Same(NamedTuple):
    value: Any
    view: View


class Nest(NamedTuple):
    """A tuple, or an object that is another on each side but built alike."""

    model: Any
    outline: Any
    parts: list[Any]


class Items(NamedTuple):
    """A list whose length differs."""

    element: Leaf
    sequence: Leaf
    length: Leaf
    is_tuple: bool = False


Pattern: TypeAlias = Leaf | Same | Nest | Items


def _opened(value: Any, view: View) -> tuple[Any, list[Any]] | None:
    """How a tuple or an object is built, and what it holds."""
    if isinstance(value, tuple):
        return (tuple if type(value).__module__ == "torch" else type(value), len(value)), list(value)
    holders = None if isinstance(value, _BY_VALUE) else holders_of(value)
    if not holders:
        return None
    held = list(map(view, holders))
    outline = type(value), [list(x) if isinstance(x, dict) else len(x) for x in held]
    return outline, [item for x in held for item in values_in(x)]


def _items(value: Any, view: View) -> Rows | list[Any] | None:
    if type(value) not in (list, TensorList, tuple):
        return None
    items: Any = list(value) if type(value) is tuple else view(value)
    return items[0] if items and type(items[0]) is Rows else items


def _is_equal(dialect: Dialect, a: Any, b: Any) -> bool:
    kind = dialect.kind(a)
    if a is b or kind is not dialect.kind(b):
        return a is b
    if kind is int:
        a, b = dialect.lowered(a), dialect.lowered(b)
        return Tensor not in (type(a), type(b)) and (a == b) is True
    if type(a) is not type(b):
        return False
    if type(a) is np.ndarray:
        return bool(a.dtype == b.dtype and a.shape == b.shape and a.tobytes() == b.tobytes())
    if type(a) in (float, slice):
        return repr(a) == repr(b)
    return (isinstance(a, _BY_VALUE) or type(a).__module__ == "torch") and kind is None and (a == b) is True


class Matcher:
    """Widens patterns. `is_old` tells the objects from before the statement, which merge in place."""

    def __init__(self, dialect: Dialect, is_old: Callable[[Any], bool], is_loop: bool) -> None:
        self.dialect, self.is_old, self._is_loop = dialect, is_old, is_loop
        self.opened: list[Any] = []  # the mutable objects that were looked into
        self.tuples: list[Any] = []  # and the others

    def _is_from_outside(self, value: Any, kind: type) -> bool:
        if kind is Tensor:
            return self.dialect.is_from_outside(value)
        return not self.dialect.is_symbolic(value) or is_safe_anywhere(self.dialect.lowered(value))

    def _exported(self, value: Any, view: View, depth: int) -> Pattern:
        """The narrowest pattern that holds nothing which exists only inside the body."""
        if (kind := self.dialect.kind(value)) is not None:
            is_kept = self._is_from_outside(value, kind)
            return Same(value, view) if is_kept else Leaf.of(self.dialect, value).in_view()  # type: ignore[union-attr]
        if self.is_old(value) or depth > _DEEPEST:
            return Same(value, view)
        if type(rows := _items(value, view)) is Rows:
            return Same(value, view) if _core.is_in_view(rows.sequence) else self._with_items(None, rows)
        if (opened := _opened(value, view)) is None:
            return Same(value, view)
        parts = [self._exported(x, view, depth + 1) for x in opened[1]]
        if all(type(x) is Same for x in parts):
            return Same(value, view)
        self._note(value)
        return Nest(value, opened[0], parts)

    def _note(self, value: Any) -> None:
        (self.tuples if isinstance(value, tuple) else self.opened).append(value)

    def _with_items(self, pattern: Items | None, items: Rows | list[Any], is_tuple: bool = False) -> Any:
        is_tuple |= any(getattr(x, "is_tuple", False) for x in (pattern, items))
        element = pattern and pattern.element
        for item in [items.element] if isinstance(items, Rows) else items:
            if (leaf := Leaf.of_item(self.dialect, item)) is None:
                item = item.value if type(item) is Same else item.model if type(item) is Nest else item
                raise Unmergeable(f"differs in length, and holds {_text(self.dialect, item)}")
            wider = element.as_element(leaf.in_view()) if element else leaf.in_view()
            if type(items) is Rows and wider.dtype != leaf.dtype:
                raise Unmergeable(f"holds {leaf} or {wider}")
            element = wider
        if element is None or (pattern and element is pattern.element):
            return pattern
        return Items(element, Leaf(list, element.dtype), Leaf(int, _DTYPES[int], (), True), is_tuple)

    def widened(
        self, pattern: Pattern, value: Any, view: View, depth: int = 0, may_grow: bool = False
    ) -> Pattern:
        """The same object, if the value fits it."""
        dialect = self.dialect
        if value is ANY:
            return pattern
        if depth > _DEEPEST:
            raise Unmergeable("is nested too deeply, or holds itself")
        first: Any = pattern
        if type(pattern) is Same:
            if pattern.value is ANY:
                return self._exported(value, view, depth)
            if _is_equal(dialect, pattern.value, value):
                return pattern
            first = _text(dialect, pattern.value)
            narrow: Any = Leaf.of(dialect, pattern.value)
            if narrow is None and type(rows := _items(pattern.value, pattern.view)) is Rows:
                narrow = self._with_items(None, rows)
                self._note(pattern.value)
            elif narrow is None and (opened := _opened(pattern.value, pattern.view)):
                narrow = Nest(pattern.value, opened[0], [Same(x, pattern.view) for x in opened[1]])
                self._note(pattern.value)
            if narrow is not None:
                return self._wider(narrow, value, view, depth, may_grow, first)
        return self._wider(pattern, value, view, depth, may_grow, first)

    def _wider(
        self, pattern: Pattern, value: Any, view: View, depth: int, may_grow: bool, first: Any
    ) -> Pattern:
        items = _items(value, view)
        if type(pattern) is Leaf and (leaf := Leaf.of(self.dialect, value)):
            return pattern.covering(leaf)
        if type(pattern) is Items and items is not None:
            self._note(value)
            return self._with_items(pattern, items)  # type: ignore[no-any-return]
        if type(pattern) is Nest and (opened := _opened(value, view)):
            self._note(value)
            if opened[0] == pattern.outline and type(items) is not Rows:
                parts = [
                    self.widened(a, b, view, depth + 1) for a, b in zip(pattern.parts, opened[1], strict=True)
                ]
                is_same = all(a is b for a, b in zip(parts, pattern.parts, strict=True))
                return pattern if is_same else pattern._replace(parts=parts)
            may_grow |= self._is_loop or type(items) is Rows
            if may_grow and items is not None and type(pattern.model) in (list, TensorList, tuple):
                earlier = self._with_items(None, pattern.parts, is_tuple := type(pattern.model) is tuple)
                return self._with_items(earlier, items, is_tuple)  # type: ignore[no-any-return]
        if type(first) in (Nest, Items):
            first = _text(self.dialect, first.model) if type(first) is Nest else "a list"
        raise Unmergeable(f"is {first} or {_text(self.dialect, value)}")


def leaves(pattern: Pattern) -> list[Leaf]:
    if type(pattern) is Nest:
        return [leaf for part in pattern.parts for leaf in leaves(part)]
    return (
        [pattern]
        if type(pattern) is Leaf
        else [pattern.sequence, pattern.length]
        if type(pattern) is Items
        else []
    )


def flattened(pattern: Pattern, value: Any, view: View) -> list[Any]:
    """What the value has at each of the pattern's leaves."""
    if value is ANY:
        return [ANY] * len(leaves(pattern))
    if type(pattern) is Nest:
        pairs = zip(pattern.parts, _opened(value, view)[1], strict=True)  # type: ignore[index]
        return [leaf for part, item in pairs for leaf in flattened(part, item, view)]
    if type(pattern) is Items:
        items: Any = _items(value, view)
        return [items, items.length] if type(items) is Rows else [(pattern.element, items), len(items)]
    return [value] if type(pattern) is Leaf else []


def built(dialect: Dialect, pattern: Pattern, values: Iterator[Any], made: list[Any]) -> Any:
    """A value with these at its leaves. The objects that this takes are added to `made`."""
    if type(pattern) is Same:
        return pattern.value
    if type(pattern) is Leaf:
        return next(values)
    result: Any
    if type(pattern) is Items:
        sequence, length = next(values), next(values)
        sequence, extent = sequence if type(sequence) is tuple else (sequence, dialect.lowered(length))
        result = TensorList([Rows(sequence, length, extent, pattern.element, pattern.is_tuple)])
    else:
        assert type(pattern) is Nest
        parts, kind = [built(dialect, part, values, made) for part in pattern.parts], pattern.outline[0]
        if issubclass(kind, tuple):
            is_shape = type(pattern.model).__module__ == "torch" and hasattr(pattern.model, "numel")
            made.append(type(pattern.model)(parts) if is_shape else with_items(pattern.model, parts))
            return made[-1]
        result, remaining = kind.__new__(kind), iter(parts)
        for holder, keys in zip(holders_of(result) or (), pattern.outline[1], strict=True):
            is_list = type(keys) is int
            refill(
                holder,
                [next(remaining) for _ in range(keys)] if is_list else {key: next(remaining) for key in keys},
            )
    made.append(result)
    return result
