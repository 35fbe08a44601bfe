"""Checkpoints save memory in training. In a model they are plain calls."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

_OPTIONS = ("use_reentrant", "preserve_rng_state", "context_fn", "determinism_check", "debug", "early_stop")


def checkpoint(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls the function, with the keywords that are not the checkpoint's own."""
    return function(*args, **{name: value for name, value in kwargs.items() if name not in _OPTIONS})


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: Any = None,
    **kwargs: Any,
) -> Any:
    """Calls each function on the result of the one before it."""
    for function in functions:
        input = function(input)
    return input
