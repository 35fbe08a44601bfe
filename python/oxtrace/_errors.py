"""The exceptions. The first four are public; the others only add the built-in class that fits."""

from __future__ import annotations

import importlib
from contextvars import ContextVar
from typing import Any

# Where the errors are listed while wrapped code runs, since it may catch one and go on as another model.
made_errors: ContextVar[list[TraceError] | None] = ContextVar("oxtrace.made_errors", default=None)


class TraceError(Exception):
    """The base of all errors that oxtrace raises about a graph."""

    __module__ = "oxtrace"
    _needs_newer_opset = False  # set by the core

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        if (errors := made_errors.get()) is not None:
            errors.append(self)


class ShapeError(TraceError, ValueError):
    """Sizes or ranks that cannot agree."""

    __module__ = "oxtrace"


class DTypeError(TraceError, TypeError):
    """A type that is not allowed, or a literal that does not fit its type."""

    __module__ = "oxtrace"


class ModelError(TraceError):
    """A file or model that cannot be read."""

    __module__ = "oxtrace"


class MissingFileError(ModelError, FileNotFoundError):
    """A model or a data file that does not exist."""


class UnknownKeyError(TraceError, KeyError, ValueError):
    """A name that no weight, input or output has."""

    __str__ = TraceError.__str__  # KeyError would quote the message


class ArgumentError(TraceError, TypeError):
    """A missing, surplus or misspelt argument."""


class BadValueError(TraceError, ValueError):
    """An argument of the right type with a wrong value."""


class OutOfRangeError(ShapeError, IndexError):
    """An index or an axis out of range."""


def require(module: str, extra: str, purpose: str) -> Any:
    """Imports an optional dependency, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"{purpose} needs {module}, of oxtrace's `{extra}` extra: pip install 'oxtrace[{extra}]' "
            f"(or pip install {module.partition('.')[0].replace('_', '-')})",
            name=module,
        ) from error


def suggestion(word: str, candidates: list[str], likeness: float = 0.6) -> str:
    """The end of a message about a misspelt name; empty if nothing is close."""
    import difflib

    by_folded = {candidate.casefold(): candidate for candidate in candidates}
    matches = difflib.get_close_matches(word.casefold(), by_folded, n=1, cutoff=likeness)
    return f"; did you mean '{by_folded[matches[0]]}'?" if matches else ""
