"""Ops for lowerings. `pure.Conv(x, w)` is `op.Conv(x, w)`, but records an expression only once."""

from __future__ import annotations

import functools
from collections.abc import Callable

from oxtrace import _core


@functools.cache
def converted(name: str, opset: int = _core.NEWEST_OPSET, *, as_formula: bool = False) -> _core.Op:
    """The op of another opset, which csrc/convert takes to the trace's.

    `as_formula` expands it even where the trace has it, and `opset` is then the one that introduced it.
    """
    return _core.Op("", name, opset, True, as_formula)


def _find(name: str) -> _core.Op:
    if not name[0].isupper():
        raise AttributeError(name)
    op = globals()[name] = _core.Op("", name, 0, True)
    return op


__getattr__: Callable[[str], _core.Op] = _find
