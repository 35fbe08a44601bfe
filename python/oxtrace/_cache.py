"""functools' cache, for functions that keep their signature in a type checker's eyes."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

_F = TypeVar("_F", bound=Callable[..., Any])


def cached(most: int | None = None, typed: bool = False) -> Callable[[_F], _F]:
    return cast("Callable[[_F], _F]", functools.lru_cache(most, typed))
