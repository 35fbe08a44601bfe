"""One call of wrapped code: its passes, symbolic and concrete, and what is put back after each."""

from __future__ import annotations

import contextlib
import inspect
import traceback
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from oxtrace import _core
from oxtrace._core import Tensor
from oxtrace._errors import ShapeError, TraceError
from oxtrace._graph import Graph
from oxtrace.torch import _hooks, _private
from oxtrace.torch.branches.effects import leave_effects
from oxtrace.torch.branches.equivalence import Outcome
from oxtrace.torch.branches.explore import Explorer, tentatively
from oxtrace.torch.checking.lowering_check import Checker
from oxtrace.torch.checking.replay import Diverged, Replay, is_placeholder
from oxtrace.torch.checking.witness import Witness
from oxtrace.torch.lowerings import registry
from oxtrace.torch.proxies.numbers import SYMBOLIC
from oxtrace.torch.proxies.objects import ObjectSnapshot
from oxtrace.torch.proxies.path import LIBRARIES, OURS, Answer, Question, as_current, call_wrapped
from oxtrace.torch.proxies.traced import Traced
from oxtrace.torch.tracing.builtins import shadow_for
from oxtrace.torch.tracing.draws import Seeded
from oxtrace.torch.tracing.journal import Journal
from oxtrace.torch.tracing.more_witnesses import needs_more_witnesses, noting_code, sizes_to_try
from oxtrace.torch.tracing.paths import TorchNames, modules_of
from oxtrace.torch.tracing.symbolic_pass import Run

if TYPE_CHECKING:
    from oxtrace.torch._wrap import Wrapped

# What an unconstrained size is. The next is tried if the code fails, as it may when an image is too small.
_SCALES = (251, 100_003, 5)
_MOST_TURNED = 4
_NOWHERE: Any = None
_SCALES_FOR_TORCH = (5, 67, 1009)  # where torch computes a call


def _argument(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind not in "OSUT":
        return _core.as_tensor(value, None)
    return _core.as_tensor(value, None) if hasattr(type(value), "__oxtrace_tensor__") else value


def _is_traced(value: Any) -> bool:
    return issubclass(type(value), (Traced, Tensor, _core.Dim, *SYMBOLIC)) or is_placeholder(value)


def _origin(error: BaseException) -> tuple[Any, int] | None:
    """The last line of the user's code that an exception came through."""
    frames = traceback.walk_tb(error.__traceback__)
    lines = [
        (frame.f_code, line) for frame, line in frames if not frame.f_code.co_filename.startswith(LIBRARIES)
    ]
    return lines[-1] if lines else None


class Session:
    def __init__(self, wrapped: Wrapped, graph: Graph, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.wrapped, self.function, self.graph = wrapped, wrapped.function, graph
        self.names = TorchNames(graph)
        self.lowerings = registry.registered | wrapped.replacements
        self.aten_stems = registry.aten_stems(self.lowerings)
        self.checker = Checker(wrapped.report) if wrapped.report is not None else None
        keywords = {key: _argument(value) for key, value in kwargs.items()}
        # A method's object is an argument like any other.
        owner = self.function.__self__ if inspect.ismethod(self.function) else None
        self._arguments = ObjectSnapshot((tuple(map(_argument, args)), keywords, owner))
        self._given = self._arguments.leaves
        self.inputs = [x for x in self._given if isinstance(x, Tensor) and x.value_type.kind == "tensor"]
        self.journal = Journal(_is_traced, _hooks.forward_of)
        given_modules = (x for x in self._given if isinstance(x, torch.nn.Module))
        for module in (*modules_of(self.function), *given_modules):
            self.names.path_of(module, wrapped.name)

    def result(self) -> Any:
        with _hooks.installed, self.journal:
            shadow_for(self.function)
            given = [x for x in self._given if isinstance(x, Tensor | torch.Tensor)]
            self.journal.note_variables(given, self.function, *self.lowerings.values())
            outcome = _core.atomically(Explorer(self).outcome)
        for tensor, value in outcome.written_tensors:
            tensor.copy_(value)
        leave_effects(outcome, self.graph)
        return outcome.snapshot.restore(outcome.leaves)[0]

    @contextlib.contextmanager
    def _entered(self, run: Run | Replay) -> Iterator[Any]:
        """Gives the arguments as the pass takes them, and afterwards puts all back as it was."""
        try:
            with as_current(run):
                yield self._arguments.restore(run.stand_in(run.run.lifted(x)) for x in self._given)
        finally:
            run.run.is_open = False
            self._arguments.restore()
            self.journal.undo()

    def _call(self, run: Run | Replay, arguments: Any) -> ObjectSnapshot:
        with torch.no_grad(), run:
            result = call_wrapped(self.function, *arguments[:2])
        return ObjectSnapshot((result, arguments))

    def trace(self, run: Run) -> Outcome:
        with self._entered(run) as arguments:
            try:
                snapshot = self._call(run, arguments)
            except Exception as error:
                run.raise_hidden_refusal(error)
                raise
            run.raise_hidden_refusal(None)
            given = {id(x) for x in self._given if isinstance(x, torch.Tensor)}
            with _private.without_torch_function():
                traced = [x if id(x) in given else run.adopted(x) for x in snapshot.leaves]
                run.real.check_state([x for x in traced if type(x) is Traced])
                leaves = list(map(run.lowered, traced))
        return Outcome(run, snapshot, traced, leaves, run.journal.written_tensors, run.journal.changes)

    def _replay(
        self, run: Run, outcome: Outcome | None, scale: int, step: int = 2, also: Sequence[Answer] = ()
    ) -> Exception | Diverged | bool:
        """True if the concrete code does what the symbolic pass did, and False if no sizes take its path."""
        path = run.path
        witness = Witness(scale, path.facts, step)
        if not witness.satisfy([*path.given, *path.answers, *path.assumed, *also]):
            return False
        replay = Replay(run, witness)
        self._witness = witness

        def attempt() -> Exception | Diverged | bool:
            try:
                with replay.cleaning_up(), self._entered(replay) as arguments:
                    replay.expect_end(self._call(replay, arguments), outcome and outcome.snapshot)
            except (Exception, Diverged) as error:
                return replay.divergence or error
            return replay.divergence or True

        return tentatively(attempt, keeps=lambda _: False)  # oxtrace's own ops in the code record again

    def _further_replays(self, outcome: Outcome) -> Iterator[Exception | Diverged | bool]:
        """Where the code may have told a symbol from a number in a way that shows only at other sizes."""
        run, number = outcome.run, self._witness.number
        # As in `(n == 1) is True`: it got a symbolic bool, and never asked for its truth.
        unasked = [x.value for x in run.truths if not x.is_decided]
        questions = [x if type(x) is Question else Question(_NOWHERE, "", None, tensor=x) for x in unasked]
        turned = [(question, not number(question)) for question in questions]
        if turned:
            yield (found := self._replay(run, outcome, _SCALES[0], also=turned))
            for answer in turned[:_MOST_TURNED] if found is False and turned[1:] else ():
                yield self._replay(run, outcome, _SCALES[0], also=[answer])
        for size in sizes_to_try(run.journal.code_to_recheck):
            yield self._replay(run, outcome, size, step=0)

    def check(self, outcome: Outcome) -> None:
        """Raises unless plain Python takes the same course."""
        run = outcome.run
        called: dict[int, Any] = {}
        for scale in _SCALES:
            with noting_code(called):
                found = self._replay(run, outcome, scale)
            if not isinstance(found, Exception):
                break
        if run.draws.repeated:
            raise Seeded(frozenset(run.draws.repeated))
        if found is True:
            run.journal.code_to_recheck.update(filter(needs_more_witnesses, called.values()))
            further = self._further_replays(outcome)
            found = next((x for x in further if not isinstance(x, bool | ArithmeticError)), True)
        if isinstance(found, bool):
            return
        name = getattr(self.function, "__qualname__", type(self.function).__name__)
        what = str(found) if isinstance(found, Diverged) else f"it raises {found!r}"
        raise TraceError(
            f"{name} takes another course with real sizes and tensors than with symbolic ones: {what}. So "
            "the model would differ from torch. Look for a test that tells the two apart, such as `type(n) "
            "is int` or `type(x) is torch.Tensor`, and for Python's own random numbers or state; use "
            "isinstance, or swap that module with wrap(..., replace=...)"
        ) from found

    def fails_in_torch(self, run: Run, error: Exception) -> bool:
        """Whether plain torch raises at the same line, on the path that the pass has taken."""
        origin = _origin(error)
        is_in_call = bool(run.log) and run.log[-1].result is error
        if isinstance(error, TraceError) and not is_in_call:
            return False
        for scale in _SCALES_FOR_TORCH if is_in_call else _SCALES:
            found = self._replay(run, None, scale)
            if not isinstance(found, Exception):
                return found is False and (isinstance(error, ShapeError) or not isinstance(error, TraceError))
            if _origin(found) == origin and (is_in_call or type(found) is type(error)):
                last = [frame for frame, _ in traceback.walk_tb(found.__traceback__)][-1]
                if not (isinstance(found, ArithmeticError) and last.f_code.co_filename.startswith(OURS)):
                    return True
        return False
