"""What a function can reach through global names: clocks, and the generators that installed packages keep."""

from __future__ import annotations

import functools
import os
import time
import types
from typing import Any

from oxtrace._cache import cached
from oxtrace._flow.hidden_state import ITERATOR, access_to, is_random
from oxtrace._flow.holders import codes_in, is_users
from oxtrace._flow.state import is_library

_CACHED = type(functools.cache(abs))
_CLOCKS = ["time", "monotonic", "perf_counter", "process_time", "thread_time"]
_CLOCKS += [f"{name}_ns" for name in _CLOCKS]
_IMPURE = {id(x) for x in (os.urandom, os.times, input, *(getattr(time, name) for name in _CLOCKS))}
_IMPURE_METHODS = {"datetime": ("now", "utcnow"), "date": ("today",)}
_SEEDED = {"default_rng": "numpy", "RandomState": "numpy", "Random": "random"}  # by the system, unless told
_NAMES = {
    *_CLOCKS,
    *_SEEDED,
    "urandom",
    "now",
    "utcnow",
    "today",
    "uuid1",
    "uuid4",
    "secrets",
    "SystemRandom",
}


def is_impure(function: Any) -> bool:
    """Whether it reads a clock or the like, and so gives another result at each call."""
    if id(function) in _IMPURE:
        return True
    if type(function) is types.FunctionType:
        return function.__module__ == "secrets" or function.__name__ in ("uuid1", "uuid4")
    if type(function) not in (types.BuiltinMethodType, types.MethodType):
        return False
    owner = function.__self__
    name = owner.__name__ if isinstance(owner, type) else type(owner).__name__
    return name == "SystemRandom" or getattr(function, "__name__", "") in _IMPURE_METHODS.get(name, ())


def is_cached(value: Any) -> bool:
    """Whether it is a function of the user's under `functools.lru_cache`."""
    return (
        type(value) is _CACHED and type(inner := value.__wrapped__) is types.FunctionType and is_users(inner)
    )


def takes_a_seed(function: Any) -> bool:
    """Whether it makes a generator, which is impure without one."""
    package = _SEEDED.get(str(getattr(function, "__name__", "")))
    return package is not None and str(function.__module__).startswith(package)


@cached(most=4096)
def _names(code: types.CodeType) -> frozenset[str]:
    return frozenset(name for inner in codes_in(code) for name in inner.co_names)


def named_by(function: Any) -> list[Any]:
    """Its globals, and the attributes of those that are Python modules."""
    names, spaces = _names(function.__code__), [function.__globals__]
    found: dict[int, Any] = {}
    while spaces:
        space = spaces.pop()
        for value in (space[name] for name in names if name in space):
            spaces += [vars(value)] if type(value) is types.ModuleType and id(value) not in found else []
            found[id(value)] = value
    return list(found.values())


def may_be_impure(function: Any) -> bool:
    """Only once it is rewritten will it show whether it really calls such a function."""
    names, space = _names(function.__code__), function.__globals__
    return not _NAMES.isdisjoint(names) or any(
        is_impure(x) or type(x).__name__ == "SystemRandom" for x in map(space.get, names)
    )


def is_installed(value: Any) -> bool:
    return type(value) is types.FunctionType and not is_users(value) and not is_library(value)


@cached(most=4096)
def reached_from(root: Any) -> tuple[list[Any], list[Any]]:
    """For an installed function, the generators and the impure functions. Its caches are its own affair."""
    functions, pending, generators = {root}, [root], []
    while pending:
        for value in named_by(pending.pop()):
            if is_installed(value) and value not in functions:
                functions.add(value)
                pending.append(value)
            is_method = type(value) in (types.MethodType, types.BuiltinMethodType)
            owner = value.__self__ if is_method else value
            if (access := access_to(type(owner))) and (is_random(access) or access is ITERATOR):
                generators.append(owner)
    return generators, list(filter(may_be_impure, functions))
