"""Ops for lowerings. `_lower.Conv(x, w)` is `op.Conv(x, w)`, but records an expression only once."""

from oxtrace import _core


def __getattr__(name: str) -> _core.Op:
    if not name[0].isupper():
        raise AttributeError(name)
    shared = globals()[name] = _core.Op("", name, 0, True)
    return shared
