"""functools' cache, for functions that keep their signature in a type checker's eyes."""

import functools
import weakref
from collections.abc import Callable
from typing import Any, TypeVar, cast

_T = TypeVar("_T")
_F = TypeVar("_F", bound=Callable[..., Any])


def cached(most: int | None = None, typed: bool = False) -> Callable[[_F], _F]:
    return cast("Callable[[_F], _F]", functools.lru_cache(most, typed))


def cached_by_class(function: Callable[[Any], _T]) -> Callable[[Any], _T]:
    """A cache that keeps no class alive: a notebook defines one anew each time that its cell is run."""
    results: weakref.WeakKeyDictionary[Any, _T] = weakref.WeakKeyDictionary()

    def look_up(kind: Any) -> _T:
        try:
            return results[kind]
        except KeyError:
            return results.setdefault(kind, function(kind))

    return look_up
