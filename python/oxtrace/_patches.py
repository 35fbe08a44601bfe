"""Process-wide hooks into another framework, held only while some thread needs them."""

from __future__ import annotations

import inspect
import threading
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, NamedTuple, TypeAlias

Decorator: TypeAlias = Callable[[Any], Any]


class Patch(NamedTuple):
    owner: Any
    name: str
    value: Any


def copy_of(function: Any) -> Any:
    """A function that keeps the code which this one has now."""
    copy = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _code_calling(target: Any, free_variables: int) -> types.CodeType:
    """Code that hands its arguments on. It has to fit the closure of the function that gets it."""
    names = ", ".join(f"_{index}" for index in range(free_variables))
    source = f"lambda {names}: lambda *args, **kwargs: (..., {names})[args is None](*args, **kwargs)"
    code: types.CodeType = eval(compile(source, __file__, "eval"))(*[None] * free_variables).__code__
    swap = {...: target, (...,): (target,)}
    return code.replace(co_consts=tuple(swap.get(x, x) for x in code.co_consts))


def decorating(owner: Any, name: str, decorate: Decorator) -> Patch:
    """A Python function gets other code, so that it is replaced wherever it has been imported to."""
    original = inspect.getattr_static(owner, name)
    original = original.__func__ if isinstance(original, staticmethod) else original
    if inspect.isfunction(original):
        code = _code_calling(decorate(copy_of(original)), len(original.__closure__ or ()))
        return Patch(original, "__code__", code)
    if isinstance(original, classmethod | types.ClassMethodDescriptorType):  # the second is written in C
        return Patch(owner, name, classmethod(decorate(getattr(original, "__func__", original))))
    return Patch(owner, name, decorate(original))


@contextmanager
def applied(patches: Iterable[Patch]) -> Iterator[None]:
    with ExitStack() as undo:
        for owner, name, value in patches:
            if name == "__code__":
                undo.callback(setattr, owner, name, owner.__code__)
            elif name in vars(owner):
                undo.callback(setattr, owner, name, vars(owner)[name])
            else:
                undo.callback(delattr, owner, name)
            setattr(owner, name, value)
        yield


class Shared:
    """Enters a context when the first thread arrives, and leaves it when the last one goes."""

    def __init__(self, make: Callable[[], AbstractContextManager[object]]) -> None:
        self._make = make
        self._lock = threading.Lock()
        self._users = 0
        self._entered = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._entered.enter_context(self._make())
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._entered.close()
