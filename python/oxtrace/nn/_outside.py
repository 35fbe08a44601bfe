"""Parameters and modules away from any trace."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from typing import Any, TypeVar

from oxtrace import _eager

_Result = TypeVar("_Result")


def outside_trace(function: Callable[..., _Result], /, *args: Any, **kwargs: Any) -> _Result:
    return contextvars.Context().run(function, *args, **kwargs)


def computed(expression: Callable[[], Any]) -> Any:
    return _eager.call_traced(expression)
