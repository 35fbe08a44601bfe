"""Ops for lowerings. `pure.Conv(x, w)` is `op.Conv(x, w)`, but records an expression only once."""

from __future__ import annotations

from collections.abc import Callable

from oxtrace import _core


def _find(name: str) -> _core.Op:
    if not name[0].isupper():
        raise AttributeError(name)
    op = globals()[name] = _core.Op("", name, 0, True)
    return op


__getattr__: Callable[[str], _core.Op] = _find
