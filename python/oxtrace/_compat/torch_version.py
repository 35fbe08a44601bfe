"""After `import oxtrace as torch`, `torch.__version__` is that of the torch whose behaviour oxtrace has."""

from __future__ import annotations

import dis
import operator
import re
from collections.abc import Callable
from types import FrameType
from typing import Any


def _numbers(version: Any) -> tuple[int, ...]:
    parts = version if isinstance(version, tuple) else re.findall(r"\d+", str(version).partition("+")[0])
    return (*map(int, parts), 0, 0, 0)[:3]


def _comparison(compare: Callable[[Any, Any], bool]) -> Any:
    return lambda self, other: compare(_numbers(self), _numbers(other))


class TorchVersion(str):
    """As torch's, it compares by its numbers, with a string or a tuple."""

    __lt__, __le__, __gt__, __ge__ = map(_comparison, (operator.lt, operator.le, operator.gt, operator.ge))
    __eq__, __ne__ = map(_comparison, (operator.eq, operator.ne))
    __hash__ = str.__hash__


def version_for(frame: FrameType, own: str) -> str:
    """For a frame that is getting `__version__`, by the name that it has for the package."""
    names = [x.argval for x in dis.get_instructions(frame.f_code) if x.offset < frame.f_lasti and x.argval]
    name = next((x for x in reversed(names) if isinstance(x, str | tuple) and x != "__version__"), None)
    return TorchVersion("2.13.0") if (name[-1] if isinstance(name, tuple) else name) == "torch" else own
