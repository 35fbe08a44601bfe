"""To the code of a script or a module, a symbolic number is one of Python's, as it would be with torch.

The numbers call these functions when they are asked for their class, their text, their hash or a float.
"""

from __future__ import annotations

import functools
import operator
import sys
from types import FrameType
from typing import Any

import numpy as np

from oxtrace import _core
from oxtrace._errors import TraceError
from oxtrace._flow.formatting import is_only_shown
from oxtrace._flow.holders import OURS
from oxtrace._flow.numbers import SymbolicFloat, as_float64
from oxtrace._flow.predicates import require
from oxtrace._flow.state import active
from oxtrace._ops.integers import require_fit

# They are given symbols on purpose, and tell them from numbers.
_KNOWING_SYMBOLS = ("oxtrace", "torch", "numpy", "einops", "onnx", "onnx_ir", "onnxscript", "sympy")
_PASSING_ON = {"_asker", "apparent_class", "check_text", "check_hash", "for_arithmetic"}
_PASSING_ON |= {"integer_power", "__class__", "__repr__", "__format__"}
_COMPUTING = ("python_functions.py", "conditions.py")  # for the user's code, as `sum` does


def _asker(passing_on: tuple[str, ...] = ()) -> FrameType | None:
    """The frame that is asking, if it is the user's code in a script or a module."""
    flow = active()
    if flow is None or not flow.dialect.tells_facts:
        return None
    for frame in flow.frames():
        path, package = frame.f_code.co_filename, str(frame.f_globals.get("__name__")).partition(".")[0]
        if path.startswith(OURS) and (frame.f_code.co_name in _PASSING_ON or path.endswith(passing_on)):
            continue
        if package in _KNOWING_SYMBOLS:
            return None
        if package not in ("abc", "functools", "typing"):
            return frame
    return None


def apparent_class(number: Any) -> Any:
    """What `isinstance` takes it for, besides its own class."""
    return type(number) if _asker() is None else active().dialect.python_type(number)  # type: ignore[union-attr]


def _name(number: Any) -> str:
    """Asked for from here, the text is not checked."""
    return repr(number)


def check_text(number: Any) -> None:
    """Its text is a symbol's name, which may be shown, but not computed with."""
    if (frame := _asker()) is not None and not is_only_shown(frame):
        error = active().failure = TraceError(  # type: ignore[union-attr]
            f"{frame.f_code.co_filename}:{frame.f_lineno} goes on with the text of {_name(number)}, which is "
            "not known until the model runs; compare the number itself, or give the input a fixed size"
        )
        raise error


def check_hash(number: Any) -> None:
    """A symbol finds no int in a table, so the code that looks it up has to be rewritten."""
    frame = _asker()
    is_users = frame is sys._getframe(1) and frame.f_globals.get("__name__") not in sys.stdlib_module_names
    if frame is not None and (flow := active()):
        flow.has_size_keys = True
        if is_users and (reason := flow.meet()):
            raise TraceError(reason)


def for_arithmetic(size: Any, gives_float: bool) -> Any:
    """What stands for a size in an operation whose result is no size.

    Python computes `n / 2` in float64, and raises for a divisor of 0.
    """
    if gives_float and _asker(_COMPUTING) is not None:
        return SymbolicFloat(as_float64(size))
    return _core.as_tensor(size, None)


def integer_power(base: Any, exponent: Any) -> Any:
    """One that no expression holds, such as `2 ** n`. For a negative `n`, Python would give a float."""
    is_scripts = _asker(_COMPUTING) is not None
    guard = functools.partial(require, active()) if is_scripts else _core.guard
    guard(exponent >= 0, "an int's exponent is not negative")
    require_fit(operator.pow, base, exponent)
    power = _core.as_tensor(base, np.int64) ** _core.as_tensor(exponent, np.int64)
    return _core.as_integer(power) if is_scripts else power
