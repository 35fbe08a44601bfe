"""The second path that code may keep for `torch.onnx.is_in_onnx_export()` or `compiler.is_compiling()`.

Nothing binds that path to compute what the plain one does. So it is taken only if the plain one cannot be
traced, and only after torch has given the same results on both, for many inputs.
"""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import CodeType
from typing import Any, NamedTuple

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
from oxtrace.torch.tracing.more_witnesses import sizes_to_try

_SIZES = (5, 32, 64)  # for the symbols; torch may fail on a small image
_VALUES = ((0.0, 0.0), (0.0, 16.0), (-4.0, 1.0), (4.0, 1.0))  # further means and spreads of the elements
_MOST_ELEMENTS = 1 << 18  # of an input; a larger sample gets a small batch, or is left out
_MOST_COMPUTED = 1 << 24  # elements of one result
_PROBED_SIZES = (512, 4096, 32768)  # show how results grow, on the way to a larger size

# What the code of this thread is told, and the lines that have asked, with their code.
_answer: ContextVar[tuple[bool, dict[str, CodeType]] | None] = ContextVar(
    "oxtrace.torch.export", default=None
)


def answer() -> bool:
    """What code gets that asks whether it is exported or compiled."""
    is_exporting, lines = _answer.get() or (False, {})
    lines[users_line()] = frame_outside(LIBRARIES).f_code
    return is_exporting


def is_only_for_exporters(origin: tuple[Any, int] | None) -> bool:
    """Whether a line is, or directly follows, one that was told that it is exported."""
    is_exporting, lines = _answer.get() or (False, [])
    if not is_exporting or origin is None:
        return False
    code, last = origin
    return any(f"{code.co_filename}:{line}" in lines for line in (last - 1, last))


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
def _answering(is_exporting: bool) -> Iterator[dict[str, CodeType]]:
    lines: dict[str, CodeType] = {}
    token = _answer.set((is_exporting, lines))
    try:
        with _compiler, _onnx if "torch.onnx" in sys.modules else contextlib.nullcontext():  # a slow import
            yield lines
    finally:
        _answer.reset(token)


class _Sample(NamedTuple):
    """Real arguments in place of Tensors and Dims."""

    size: int | None  # of the first symbol; None for the examples
    step: int = 1  # from one symbol's size to the next one's
    mean: float = 0.0
    spread: float = 1.0
    has_small_batch: bool = False  # the first symbol is 2

    def of(self, value: Any, sizes: dict[str, int]) -> Any:
        if not isinstance(value, Tensor | Dim):
            return value
        if (first := self.size) is None:
            example = _core.as_tensor(value, None).numpy()
            return int(example) if isinstance(value, Dim) else as_torch(example).clone()

        def size_of(name: str, low: int, high: int, is_fresh: bool) -> int:
            size = 2 if self.has_small_batch and not sizes else first + self.step * len(sizes)
            return sizes.setdefault(name, min(max(size, low), high))

        if isinstance(value, Dim):
            return _core.substitute(value, size_of)
        shape, dtype = [self.of(n, sizes) for n in value.shape], torch_dtype(value.dtype)
        if math.prod(shape) > _MOST_ELEMENTS and not (self.has_small_batch and first in _SIZES):
            raise MemoryError
        is_real = dtype.is_floating_point
        return (torch.randn(shape) * self.spread + self.mean if is_real else torch.randint(2, shape)).to(
            dtype
        )


class _LargestResult(torch.overrides.TorchFunctionMode):
    elements = 1

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and not result._is_view():
            self.elements = max(self.elements, result.numel())
        return result


def _in_torch(function: Any, arguments: Any, sample: _Sample, is_exporting: bool) -> list[torch.Tensor]:
    given, sizes = ObjectSnapshot(arguments), dict[str, int]()
    try:
        with torch.random.fork_rng([]), torch.no_grad(), _answering(is_exporting):
            torch.manual_seed(0)
            args, kwargs = given.converted(lambda x: sample.of(x, sizes))
            return tensors_of((function(*args, **kwargs), args, kwargs))
    finally:
        given.restore()


def _objection(function: Any, arguments: Any, codes: set[CodeType]) -> str | None:
    """Compares the paths on the examples, at small and odd sizes, and around the numbers in the code."""
    samples = [_Sample(None), *(_Sample(size, step) for size in _SIZES for step in (0, 1, -1))]
    samples += [_Sample(size, 0) for size in sorted({*sizes_to_try(codes), *_PROBED_SIZES})]
    largest_size: dict[bool, float] = {False: _SIZES[-1], True: _PROBED_SIZES[0]}  # by `has_small_batch`
    failure, has_run, has_varied = None, False, False
    for sample in samples:
        try:
            if (sample.size or 0) > largest_size[sample.has_small_batch]:
                raise MemoryError
            with _LargestResult() as largest:
                plain = _in_torch(function, arguments, sample, False)
        except Exception as error:
            failure = failure if sample.size not in _SIZES else error
            if isinstance(error, MemoryError) and not sample.has_small_batch:
                samples.append(sample._replace(has_small_batch=True))
            continue
        # Results may grow with the square of a size, as an attention mask does.
        allowed = (sample.size or 0) * math.sqrt(_MOST_COMPUTED / largest.elements)
        largest_size[sample.has_small_batch] = max(largest_size[sample.has_small_batch], allowed)
        if sample.size and not has_varied:
            samples += [sample._replace(mean=mean, spread=spread) for mean, spread in _VALUES]
        has_run, has_varied = True, has_varied or bool(sample.size)
        try:
            with _LargestResult():  # under any mode torch leaves its fast paths, so both runs have one
                exported = _in_torch(function, arguments, sample, True)
        except Exception as error:
            if sample.size == 0:  # the model will fail too
                continue
            return f"raises {error!r}, where the plain one does not"
        if len(plain) != len(exported):
            return f"gives {len(exported)} tensors, where the plain one gives {len(plain)}"
        if found := next(filter(None, map(difference, exported, plain)), None):
            return f"gives another result: {found}"
    return (
        None
        if has_run
        else f"could not be compared with the plain one ({failure!r}); give the inputs examples"
    )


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
        if objection := _objection(function, arguments, set(lines.values())):
            refusal.add_note(f"The path that {next(iter(lines))} keeps for an exporter {objection}")
            raise
    with _answering(True):
        return trace()
