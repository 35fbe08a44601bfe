"""One call of wrapped code: its passes, symbolic and concrete, and what is put back after each."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import traceback
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from oxtrace import _core
from oxtrace._core import Tensor
from oxtrace._errors import ShapeError, TraceError
from oxtrace._flow.lists import Rows, refuse_spoilt
from oxtrace._flow.state import Flow, Refusal, Restart
from oxtrace._graph import Graph
from oxtrace.torch import _hooks, _private
from oxtrace.torch._export_paths import is_only_for_exporters
from oxtrace.torch.branches.effects import leave_effects
from oxtrace.torch.branches.explore import Explorer, tentatively
from oxtrace.torch.branches.pass_comparison import Outcome
from oxtrace.torch.checking.lowering_check import Checker
from oxtrace.torch.checking.merging_replay import (
    Confirmed,
    Course,
    MergingReplay,
    ReplayDialect,
    sides_to_check,
)
from oxtrace.torch.checking.replay import Diverged, Replay, is_placeholder
from oxtrace.torch.checking.witness import Witness
from oxtrace.torch.lowerings import registry
from oxtrace.torch.proxies.objects import ObjectSnapshot
from oxtrace.torch.proxies.path import (
    LIBRARIES,
    OURS,
    Answer,
    BranchError,
    Place,
    Question,
    UnknownValueError,
    as_current,
    call_wrapped,
)
from oxtrace.torch.proxies.sym_numbers import SYMBOLIC
from oxtrace.torch.proxies.traced import Traced
from oxtrace.torch.tracing.builtins import shadow_for
from oxtrace.torch.tracing.draws import Seeded
from oxtrace.torch.tracing.journal import Journal
from oxtrace.torch.tracing.more_witnesses import (
    may_tell_symbols_apart,
    needs_more_witnesses,
    noting_code,
    sizes_to_try,
    uneven_sizes,
)
from oxtrace.torch.tracing.paths import TorchNames, modules_of
from oxtrace.torch.tracing.statements import Stretch, TorchDialect, answers_for
from oxtrace.torch.tracing.symbolic_pass import Run

if TYPE_CHECKING:
    from oxtrace.torch._wrap import Wrapped

# What an unconstrained size is. The next is tried if the code fails, as it may when an image is too small.
_SCALES = (251, 100_003, 5)
_MOST_TURNED = 4
_MOST_LED = 3  # replays at sizes that are sought for one side
_MOST_UNMERGEABLE = 4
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
        self.askers: dict[Place, list[FrameType]] = {}  # the frames in which each answer was needed
        self._merges, self._has_merged = True, False  # whether statements may become Ifs, and any has tried
        self._was_refused: BranchError | None = None  # when followed through the whole call
        self._unmergeable: set[tuple[str, int]] = set()
        self._refusal: BaseException | None = None  # the first, if statements have failed
        given_modules = (x for x in self._given if isinstance(x, torch.nn.Module))
        for module in (*modules_of(self.function), *given_modules):
            self.names.path_of(module, wrapped.name)

    def is_local(self, site: Any) -> bool:
        """Whether a statement of rewritten code may become an If or a Loop of its own."""
        return self._merges and not self.is_unmergeable(site)

    def is_unmergeable(self, site: Any) -> bool:
        return site is not None and (site.filename, site.line) in self._unmergeable

    def may_rewrite(self, question: Question) -> bool:
        return self._merges and question.place in self.askers

    def _ask_to_rewrite(self, question: Question | None) -> bool:
        """Only this question's function at first, so that the others' branches still cost nothing."""
        is_alone = question is not None and not self.flow.restarts
        stacks = [self.askers.get(question.place, [])] if is_alone else self.askers.values()  # type: ignore[union-attr]
        found = map(
            self.flow.askers, {id(x[0].f_code): x for x in stacks if x}.values() if self._merges else ()
        )
        self.flow.stacks += [x for x in found if not isinstance(x, str)]
        return bool(self.flow.stacks)

    def prefer_statements(self, question: Question | None) -> None:
        """Starts again with the code rewritten, if it can be."""
        if self._ask_to_rewrite(question):
            raise Restart

    def _may_recover(self, error: BaseException) -> bool:
        """Decides what the next attempt does otherwise."""
        flow, cause = self.flow, error
        while cause.__cause__ is not None and not isinstance(cause, UnknownValueError):
            cause = cause.__cause__
        if isinstance(cause, UnknownValueError):
            askers = flow.askers([frame for frame, _ in traceback.walk_tb(cause.__traceback__)][::-1])
            if not isinstance(askers, str):
                flow.stacks.append(askers)
            elif askers:
                error.add_note(askers)
        if isinstance(error, BranchError) and error.question.claim is None and self._unmergeable:
            return False  # the sides on data differ as statements, and through the whole call too
        if isinstance(error, BranchError) and not flow.stacks and not self._ask_to_rewrite(error.question):
            reason = flow.askers(self.askers.get(error.question.place, []))
            if reason and isinstance(reason, str):
                error.add_note(reason)
        if flow.stacks and flow.rewrite_askers():
            self._was_refused = error if isinstance(error, BranchError) else self._was_refused
            return True
        if flow.stop_spoiling():
            return True
        if not (self._merges and self._has_merged):
            return False
        self._refusal = self._refusal or error
        place = isinstance(error, Refusal) and (error.site.filename, error.site.line)
        if place and place not in self._unmergeable and len(self._unmergeable) < _MOST_UNMERGEABLE:
            self._unmergeable.add(place)
            return True
        self._merges = False
        return not self._was_refused

    def _outcome(self) -> Outcome:
        while True:
            self.askers.clear()
            try:
                return _core.atomically(Explorer(self).outcome)  # type: ignore[no-any-return]
            except (Exception, Restart, Refusal) as error:
                if self._may_recover(error):
                    continue
                first = self._refusal or error
                whole = error if isinstance(error, BranchError) else self._was_refused
                if whole and first is not whole and isinstance(first, TraceError | Refusal):
                    first.args = (f"{first}\nFollowed through the whole call, {whole}",)
                if isinstance(first, Restart):
                    raise TraceError("the code needs a value that only the running model has") from first
                raise (first.as_error() if isinstance(first, Refusal) else first) from first.__cause__

    def result(self) -> Any:
        self.flow = Flow(self.graph)
        self.flow.restarts_before_rewriting_ahead = 3  # a library has many functions, and each takes time
        with self.flow:
            return self._result()

    def _result(self) -> Any:
        with _hooks.installed, self.journal:
            shadow_for(self.function)
            given = [x for x in self._given if isinstance(x, Tensor | torch.Tensor)]
            self.journal.note_variables(given, self.function, *self.lowerings.values())
            outcome = self._outcome()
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
        self.flow.begin_attempt(TorchDialect(run))
        with self._entered(run) as arguments:
            try:
                snapshot = self._call(run, arguments)
                self.flow.end_attempt()
            except Exception as error:
                run.raise_hidden_refusal(error)
                raise
            finally:
                self._has_merged |= bool(run.statements.events)
            run.raise_hidden_refusal(None)
            for rows in (x for x in snapshot.leaves if type(x) is Rows):
                raise TraceError(
                    f"the code gives a list that needs the size {rows.extent} as its length, which is not "
                    "known until the model runs; stack or concatenate it"
                )
            given = {id(x) for x in self._given if isinstance(x, torch.Tensor)}
            with _private.without_torch_function():
                traced = [x if id(x) in given else run.adopted(x) for x in snapshot.leaves]
                run.real.check_state([x for x in traced if type(x) is Traced])
                leaves = list(map(run.lowered, traced))
            for leaf in leaves if run.statements.events else ():
                if type(leaf) is Tensor and not any(leaf is x for x in self.inputs):
                    _core.value_id(
                        leaf
                    )  # raises here, where the whole call can still be followed, if it is spoilt
        if self.flow.has_spoilt:
            assigned = [x.after for x in run.journal.changes if isinstance(x.after, dict)]
            refuse_spoilt(snapshot.leaves + ObjectSnapshot(assigned).leaves)
        return Outcome(run, snapshot, traced, leaves, run.journal.written_tensors, run.journal.changes)

    def _replay(
        self,
        run: Run,
        outcome: Outcome | None,
        scale: int,
        first: Sequence[int] | None = None,
        also: Sequence[Answer] = (),
        course: Course | None = None,
    ) -> Exception | Diverged | bool:
        """True if the concrete code does what the symbolic pass did, and False if no sizes take its path."""
        path, course = run.path, course or Course(set())
        answers = [*path.given, *path.answers, *path.assumed, *also]
        guarded = [answer for stretch in course.on_the_way or [run.statements] for answer in stretch.needs]
        for wanted in [answers + guarded, answers] if guarded else [answers]:
            witness = Witness(scale, path.facts, first)
            if witness.satisfy(wanted):
                break
        else:
            return False
        replay = MergingReplay(run, witness)
        self._witness = witness
        self.flow.begin_attempt(ReplayDialect(replay, course))

        def attempt() -> Exception | Diverged | bool:
            try:
                with replay.cleaning_up(), self._entered(replay) as arguments:
                    replay.expect_end(self._call(replay, arguments), outcome and outcome.snapshot)
            except Confirmed:
                pass
            except (Exception, Diverged) as error:
                return replay.divergence or error
            return replay.divergence or True

        return tentatively(attempt, keeps=lambda _: False)  # oxtrace's own ops in the code record again

    def _replays_of_sides(
        self, outcome: Outcome, scale: int, taken: set[Stretch]
    ) -> Iterator[Exception | Diverged | bool]:
        """Until each side has been taken: a few at sizes that lead there, and then all others at once."""
        run = outcome.run
        unchecked = {stretch: None for stretch in sides_to_check(run) if stretch not in taken}
        may_force = True
        for count in itertools.count():
            if not unchecked:
                return
            target = next(iter(unchecked))
            course = Course(set(unchecked), target, may_force and count >= _MOST_LED)
            leading = [
                x for side in target.chain()[1:] for x in answers_for(side.statement.condition, side.holds)
            ]
            found = self._replay(run, outcome, scale, also=leading, course=course)
            if found is False or isinstance(found, ArithmeticError):  # it is taken all the same
                found = self._replay(run, outcome, scale, course=course)
            if found is not True and course.forces_sizes:
                may_force = False
                continue
            yield found
            if target not in course.taken and any(map(may_tell_symbols_apart, target.codes)):
                site: Any = target.statement and target.statement.site
                yield Diverged(f"perhaps under `{site.text}` at {site.place}, for which no sizes were found")
            for stretch in (target, *course.taken):
                unchecked.pop(stretch, None)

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
            yield self._replay(run, outcome, size, first=[])
        for first in uneven_sizes(run.journal.code_to_recheck):
            yield self._replay(run, outcome, 1, first=first)

    def check(self, outcome: Outcome) -> bool:
        """Raises unless plain Python takes the same course. False if no sizes are found that take it."""
        run = outcome.run
        called: dict[int, Any] = {}
        for scale in _SCALES:
            course = Course(set(sides_to_check(run)))
            with noting_code(called):
                found = self._replay(run, outcome, scale, course=course)
            if not isinstance(found, Exception):
                break
        if found is True:
            with noting_code(called):
                found = next(
                    (
                        x
                        for x in self._replays_of_sides(outcome, scale, course.taken)
                        if not isinstance(x, bool)
                    ),
                    True,
                )
        if run.draws.repeated:
            raise Seeded(frozenset(run.draws.repeated))
        if found is True:
            run.journal.code_to_recheck.update(filter(needs_more_witnesses, called.values()))
            further = self._further_replays(outcome)
            found = next((x for x in further if not isinstance(x, bool | ArithmeticError)), True)
        if isinstance(found, bool):
            return found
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
        if not is_in_call and (isinstance(error, TraceError) or is_only_for_exporters(origin)):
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
