"""Modules that only hold other modules or parameters."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar, Self

from oxtrace.nn._foreign import Foreign, chained
from oxtrace.nn._module import Module
from oxtrace.nn._parameter import Alias, Parameter


def _as_module(item: Any) -> Any:
    return item if item is None or isinstance(item, Module) else Foreign(item)


def _as_parameter(item: Any) -> Any:
    is_one = isinstance(item, Parameter) and not isinstance(item, Alias)
    return item if is_one or item is None else Parameter(item)


class _Container(Module):
    _table: ClassVar[str] = "_modules"
    _convert: Callable[[Any], Any] = staticmethod(_as_module)

    @property
    def _items(self) -> dict[str, Any]:
        items: dict[str, Any] = self.__dict__[self._table]
        return items

    def _set(self, key: str, item: Any) -> None:
        self._register(self._table, key, self._convert(item))

    def __len__(self) -> int:
        return len(self._items)


class _List(_Container):
    def __iter__(self) -> Iterator[Any]:
        return iter(self._items.values())

    def _key(self, index: int) -> str:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"the index {index} is out of range for {len(self)} items")
        return self._key_at(operator.index(index) % len(self))

    def _key_at(self, position: int) -> str:
        return str(position)

    def __getitem__(self, index: int | slice) -> Any:
        return self._slice(index) if isinstance(index, slice) else self._items[self._key(index)]

    def _slice(self, index: slice) -> Any:
        return (ModuleList if self._table == "_modules" else ParameterList)(list(self)[index])

    def __setitem__(self, index: int, item: Any) -> None:
        self._set(self._key(index), item)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._renumber(items)

    def _renumber(self, items: list[Any]) -> None:
        for key in list(self._items):
            delattr(self, key)
        self.extend(items)

    def append(self, item: Any) -> Self:
        """Adds the item at the end, and returns the container."""
        self._set(str(len(self)), item)
        return self

    def extend(self, items: Iterable[Any]) -> Self:
        """Adds each item at the end, and returns the container."""
        for item in list(items):
            self.append(item)
        return self

    __iadd__ = extend

    def insert(self, index: int, item: Any) -> Self:
        """Puts the item before `index`, and numbers the keys anew."""
        items = list(self)
        items.insert(index, self._convert(item))
        self._renumber(items)
        return self

    def pop(self, index: int | slice = -1) -> Any:
        """Removes and returns the item or the slice at `index`, and numbers the keys anew."""
        item = self[index]
        del self[index]
        return item


class _Dict(_Container):
    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __setitem__(self, key: str, item: Any) -> None:
        self._set(key, item)

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __contains__(self, key: object) -> bool:
        return key in self._items

    def keys(self) -> Iterable[str]:
        """The keys, in order."""
        return self._items.keys()

    def values(self) -> Iterable[Any]:
        """The members, in order."""
        return self._items.values()

    def items(self) -> Iterable[tuple[str, Any]]:
        """The pairs of key and member, in order."""
        return self._items.items()

    def pop(self, key: str) -> Any:
        """Removes and returns the member under `key`."""
        item = self._items[key]
        delattr(self, key)
        return item

    def clear(self) -> None:
        """Removes every member."""
        for key in list(self):
            delattr(self, key)

    def update(self, items: Any) -> None:
        """Adds the members of a mapping, or of pairs of key and member."""
        for key, item in dict(items).items():
            self._set(key, item)


class ModuleList(_List):
    """A list of submodules, whose keys in the state dict are their positions."""

    def __init__(self, modules: Iterable[Any] | None = None) -> None:
        self.extend(() if modules is None else modules)

    def __add__(self, other: Iterable[Any]) -> ModuleList:
        return ModuleList([*self, *other])


class Sequential(_List):
    """Chains modules, torch modules, loaded models and plain callables."""

    def __init__(self, *args: Any) -> None:
        if len(args) == 1 and isinstance(args[0], Mapping):
            for key, item in args[0].items():
                self._set(key, item)
        else:
            self.extend(args)

    def _key_at(self, position: int) -> str:
        return next(itertools.islice(self._modules, position, None))

    def _slice(self, index: slice) -> Sequential:
        return Sequential(dict(list(self._items.items())[index]))

    def __add__(self, other: Iterable[Any]) -> Sequential:
        return Sequential(*self, *other)

    def forward(self, input: Any, *more: Any) -> Any:
        """Calls the first step on the arguments, and each later one on the result before it."""
        return chained(self._modules.values(), (input, *more) if more else input, bool(more))


class ModuleDict(_Dict):
    """A dict of submodules, from a mapping or from pairs of key and module."""

    def __init__(self, modules: Any = None) -> None:
        self.update(() if modules is None else modules)


class ParameterList(_List):
    """A list of parameters, whose keys in the state dict are their positions. An array becomes one."""

    _table = "_parameters"
    _convert: Callable[[Any], Any] = staticmethod(_as_parameter)

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        self.extend(() if values is None else values)


class ParameterDict(_Dict):
    """A dict of parameters, from a mapping or from pairs of key and value. An array becomes one."""

    _table = "_parameters"
    _convert: Callable[[Any], Any] = staticmethod(_as_parameter)

    def __init__(self, parameters: Any = None) -> None:
        self.update(() if parameters is None else parameters)

    def update(self, items: Any) -> None:
        """Adds the values of a mapping or of pairs. As in torch, a plain dict's keys are sorted."""
        super().update(sorted(items.items()) if type(items) is dict else items)  # torch's order of keys

    def get(self, key: str, default: Any = None) -> Any:
        """The parameter under `key`, or else `default`."""
        return self._items.get(key, default)
