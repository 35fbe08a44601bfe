"""The operators of ai.onnx and ai.onnx.ml. `op.Conv(x, w)` records exactly that node."""

import sys as _sys

from oxtrace import _core
from oxtrace._ops.domains import STANDARD_OPS as _STANDARD_OPS
from oxtrace._ops.domains import no_such_op as _no_such_op

__all__ = sorted(_STANDARD_OPS)
globals().update({name: _core.Op(domain, name, 0) for name, domain in _STANDARD_OPS.items()})
_sys.modules[__name__].__class__ = _core.OpModule


def __getattr__(name: str) -> _core.Op:
    raise _no_such_op("op", name, __all__)


def __dir__() -> list[str]:
    return __all__
