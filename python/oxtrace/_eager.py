"""Ops outside any trace."""

from typing import Any

from oxtrace import _core
from oxtrace._errors import TraceError


def call_op(op: _core.Op, /, *inputs: Any, **attributes: Any) -> Any:
    raise TraceError(f"{op!r} needs an active trace")
