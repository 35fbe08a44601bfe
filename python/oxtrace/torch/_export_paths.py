"""The second path that code may keep for `torch.onnx.is_in_onnx_export()` or `compiler.is_compiling()`.

Nothing binds that path to compute what the plain one does. So it is taken only if the plain one cannot be
traced, and only after torch has given the same results on both.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import torch

from oxtrace import _core
from oxtrace._cache import cached
from oxtrace._core import Dim, Tensor
from oxtrace._errors import TraceError
from oxtrace._patches import Patch, Shared, applied, decorating
from oxtrace.torch._from_numpy import as_torch
from oxtrace.torch.checking.lowering_check import difference, tensors_of
from oxtrace.torch.proxies.objects import ObjectSnapshot
from oxtrace.torch.proxies.path import LIBRARIES, OURS, frame_outside, users_line
from oxtrace.torch.proxies.traced import torch_dtype

_SIZES = (5, 32, 64)  # for the symbols; the next is tried if torch fails, as it may on a small image

# What the code of this thread is told, and the lines that have asked.
_answer: ContextVar[tuple[bool, list[str]] | None] = ContextVar("oxtrace.torch.export", default=None)


def answer() -> bool:
    """What code gets that asks whether it is exported or compiled."""
    is_exporting, lines = _answer.get() or (False, [])
    lines.append(users_line())
    return is_exporting


def _switched(original: Callable[[], bool]) -> Callable[[], bool]:
    def question() -> bool:
        is_torchs_own = frame_outside(OURS).f_code.co_filename.startswith(LIBRARIES)
        return original() if _answer.get() is None or is_torchs_own else answer()

    return question


@cached()
def _patches(module: Any, *names: str) -> list[Patch]:
    return [decorating(module, name, _switched) for name in names if hasattr(module, name)]


_onnx = Shared(lambda: applied(_patches(torch.onnx, "is_in_onnx_export")))
_compiler = Shared(lambda: applied(_patches(torch.compiler, "is_compiling", "is_exporting")))


@contextlib.contextmanager
def _answering(is_exporting: bool) -> Iterator[list[str]]:
    lines: list[str] = []
    token = _answer.set((is_exporting, lines))
    try:
        with _compiler, _onnx if "torch.onnx" in sys.modules else contextlib.nullcontext():  # a slow import
            yield lines
    finally:
        _answer.reset(token)


def _sample(value: Any, size: int) -> Any:
    """A real argument in place of a Tensor or a Dim: its example if it has one."""
    if not isinstance(value, Tensor | Dim):
        return value
    with contextlib.suppress(TraceError):
        example = _core.as_tensor(value, None).numpy()
        return int(example) if isinstance(value, Dim) else as_torch(example).clone()
    if isinstance(value, Dim):
        return _core.substitute(value, lambda name, low, high, is_fresh: min(max(size, low), high))
    shape, dtype = [_sample(n, size) for n in value.shape], torch_dtype(value.dtype)
    return (torch.randn(shape) if dtype.is_floating_point else torch.randint(2, shape)).to(dtype)


def _in_torch(function: Any, arguments: Any, size: int, is_exporting: bool) -> list[torch.Tensor]:
    given = ObjectSnapshot(arguments)
    try:
        with torch.random.fork_rng([]), torch.no_grad(), _answering(is_exporting):
            torch.manual_seed(0)
            args, kwargs = given.converted(lambda x: _sample(x, size))
            return tensors_of((function(*args, **kwargs), args, kwargs))
    finally:
        given.restore()


def _objection(function: Any, arguments: Any) -> str | None:
    for size in _SIZES:
        try:
            plain = _in_torch(function, arguments, size, False)
        except Exception as error:
            failure = error
            continue
        exported = _in_torch(function, arguments, size, True)
        if len(plain) != len(exported):
            return f"gives {len(exported)} tensors, where the plain one gives {len(plain)}"
        found = next(filter(None, map(difference, exported, plain)), None)
        return found and f"gives another result: {found}"
    return f"could not be compared with the plain one ({failure!r}); give the inputs examples"


def on_either_path(trace: Callable[[], Any], function: Any, arguments: Any) -> Any:
    """What `trace` gives for `function(*args, **kwargs)`; `arguments` is that pair."""
    could_notice = "torch.onnx" in sys.modules
    try:
        with _answering(False) as lines:
            return trace()
    except (TraceError, TypeError) as refusal:  # the second is for a size as the key of a cache
        if not could_notice and "torch.onnx" in sys.modules:  # the code has imported it, perhaps to ask
            return on_either_path(trace, function, arguments)
        if not lines:
            raise
        if objection := _objection(function, arguments):
            refusal.add_note(f"The path that {lines[0]} keeps for an exporter {objection}")
            raise
    with _answering(True):
        return trace()
