"""`torch._assert` and its like."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oxtrace import _core


def require(error: type[Exception], condition: Any, message: str | Callable[[], str] | None = None) -> None:
    """Raises now if the condition is known to be false. One that is not known yet becomes a guard."""
    is_traced = isinstance(condition, _core.Tensor | _core.Dim) or hasattr(
        type(condition), "__oxtrace_tensor__"
    )
    is_traced = is_traced and _core.active_graph() is not None
    if not is_traced and condition:
        return
    text = (message() if callable(message) else message) or "an assertion holds"
    if not is_traced:
        raise error(text)
    is_of_sizes = not hasattr(condition, "shape") and not isinstance(condition, _core.Dim)
    _core.guard(condition if is_of_sizes else _core.as_tensor(condition, None).bool().reshape(()), str(text))
