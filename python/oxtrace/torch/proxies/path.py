"""The answers that one pass gives when the user's code branches on something unknown until run time."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import torch

from oxtrace import _core
from oxtrace._errors import TraceError, made_errors
from oxtrace._flow import state
from oxtrace._flow.branches import tried_offsets
from oxtrace._flow.facts import Claim, Facts, is_made_up, sample
from oxtrace._flow.holders import OURS as OURS
from oxtrace.torch.proxies import remedies

if TYPE_CHECKING:
    from oxtrace.torch.checking.replay import Replay
    from oxtrace.torch.tracing.symbolic_pass import Run

LIBRARIES = (OURS, os.path.dirname(torch.__file__) + os.sep)
_TYPICAL_SIZE = 1009  # large, and a multiple of nothing
_MOST_DECISIONS = 200
_FEW_DECISIONS = 12  # each costs a pass; for more, statements are cheaper
_ROUNDS_OF_A_LOOP = 3

Place: TypeAlias = tuple[CodeType, Any, int]  # an expression, and how often it has asked before

current: ContextVar[Run | Replay | None] = ContextVar("oxtrace.torch", default=None)


class UnknownValueError(TraceError):
    """The code needs a number that only the model has. It may do without, once its function is rewritten."""


class BranchError(TraceError):
    """No single model comes of following both sides of `question` through the whole call."""

    question: Question


def current_pass() -> Run | Replay:
    run = current.get()
    if run is None:
        raise TraceError(
            "a traced torch tensor or size was used outside the wrapped call that made it, or in another "
            "thread; return it from the wrapped function instead"
        )
    return run


@contextlib.contextmanager
def as_current(run: Run | Replay | None) -> Iterator[None]:
    """Makes this the pass that torch's calls go to. With None, what runs meanwhile is not wrapped code."""
    token, listing = current.set(run), made_errors.set(getattr(run, "refusals", None))
    flow = state.current.set(None if run is None else run.session.flow)
    try:
        yield
    finally:
        state.current.reset(flow)
        current.reset(token)
        made_errors.reset(listing)


def current_run() -> Run:
    return current_pass().run


def frame_outside(folders: str | tuple[str, ...]) -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(folders):
        frame = frame.f_back
    return frame


def _expression_at(frame: FrameType) -> Any:
    """The span in the source. The instruction that makes a call changes once Python has specialized it."""
    span = next(itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    return frame.f_lasti if span[0] is None else span


def users_line() -> str:
    frame = frame_outside(LIBRARIES)
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def may_be_caught() -> bool:
    """Whether the user's own code, within the wrapped call, has a `try` that an exception might end in."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code is not call_wrapped.__code__:
        if frame.f_code.co_exceptiontable and any(
            frame.f_lasti in span for span in tried_offsets(frame.f_code)
        ):
            return True
        frame = frame.f_back
    return False


def call_wrapped(function: Any, args: Any, kwargs: Any) -> Any:
    """Marks on the stack where the wrapped code begins."""
    return function(*args, **kwargs)


class Question(NamedTuple):
    place: Place
    line: str
    claim: Claim | None  # None for a tensor's value
    text: str = "a tensor's value is true"
    tensor: Any = None
    elements: Any = None  # the tensor's at that time
    is_in_body: bool = False  # of torch.cond or torch.while_loop
    log: Sequence[Any] = ()  # of the pass that has asked

    def condition(self, holds: bool) -> Any:
        """For `guard`: a comparison or a bool tensor that is true if the answer is `holds`."""
        if self.claim is None:
            truth = self.elements.reshape(()).bool()
            return truth if holds else ~truth
        difference, is_equality = self.claim
        if is_equality:
            return difference == 0 if holds else difference != 0
        return difference >= 0 if holds else difference < 0

    def stated(self, holds: bool) -> str:
        return self.text if holds else f"not {self.text}"

    def need(self, statement: str) -> str:
        return f"{statement}, at {os.path.basename(self.line)}"

    def error(self, problem: str) -> TraceError:
        text = self.text + (remedies.origins(self.claim.difference, self.log) if self.claim else "")
        if self.claim is None or is_made_up(self.claim.difference):
            remedy = "use torch.cond, torch.where or torch.while_loop there, as oxtrace.cond and its kin do"
        else:
            remedy = remedies.remedy(self.claim)
        error = BranchError(
            f"{self.line} branches on whether {text}, which is not known until the model runs, and "
            f"{problem}; {remedy}, or swap that module with wrap(..., replace=...)"
        )
        error.question = self
        return error


Answer: TypeAlias = tuple[Question, bool]


class Path:
    """Gives the scripted answers, and the likeliest one to each question that the script does not have."""

    def __init__(
        self, given: Sequence[Answer], script: Mapping[Place, bool], asserted: Mapping[Place, bool]
    ) -> None:
        """`asserted` has the answers without which the code fails, to questions in bodies."""
        self.facts = Facts()
        for question, holds in given:
            assert question.claim is not None
            self.facts.assume(question.claim, holds)
        self.given, self.script = given, script
        self.answers: list[Answer] = []
        self.required: set[Place] = set()  # the answers that `torch._check` demands
        self.asked: Counter[tuple[CodeType, Any]] = Counter()
        self.last_question: Question | None = None
        self.body_depth = 0
        self._asserted = asserted
        self.assumed: list[Answer] = []  # in bodies, so they need not hold where those do not run
        self.checks: Counter[Any] = Counter()  # what has recorded a guard on the spot

    def ask(self, claim: Claim | None, **details: Any) -> bool | Question:
        """The question that the user's code is asking, or a bool if the script or the facts settle it."""
        frame = frame_outside(OURS)
        site = (frame.f_code, _expression_at(frame))
        self.asked[site] += 1
        details["is_in_body"] = self.body_depth > 0
        place = (*site, self.asked[site])
        if place in self.script:
            return self._answer(Question(place, users_line(), claim, **details), self.script[place])
        known = None if claim is None else self.facts.decide(claim)
        if known is not None:
            return known
        self.last_question = Question(place, users_line(), claim, **details)
        return self.last_question

    def decide(self, question: Question, required: bool | None = None) -> bool:
        """Chooses an answer for this pass. `required` is the one without which the code fails, if any."""
        claim = question.claim
        if claim is None:
            known = next((answer for asked, answer in self.answers if asked is question), None)
            # A loop that runs until the data says so has to end, if its rounds are to be compared.
            likeliest = question.place[2] >= _ROUNDS_OF_A_LOOP
        else:
            known = self.facts.decide(claim)
            likeliest = not claim.is_equality and sample(claim.difference, _TYPICAL_SIZE) >= 0
        if known is not None:
            return known
        if required is None and (flow := state.current.get()) is not None:
            flow_frames = [x for x in flow.frames() if not x.f_code.co_filename.startswith(OURS)]
            if flow_frames and not flow_frames[0].f_code.co_filename.startswith(LIBRARIES):
                current_run().session.askers[question.place] = flow_frames
                on_data = sum(x.claim is None for x, _ in self.answers if x.place not in self.required)
                if len(self.answers) - len(self.required) > _FEW_DECISIONS or (claim is None and on_data):
                    current_run().session.prefer_statements(None)
        is_required = required is not None and not may_be_caught()
        needed = required if is_required else self._asserted.get(question.place)
        if (question.is_in_body or self.body_depth) and needed is not None:
            _core.guard(question.condition(needed), question.need(question.stated(needed)))
            self.assumed.append((question, needed))
            self.checks[question.place] += 1
            return needed
        if is_required:
            self.required.add(question.place)
        return self._answer(question, likeliest if required is None else required)

    def _answer(self, question: Question, answer: bool) -> bool:
        if len(self.answers) - len(self.required) == _MOST_DECISIONS:
            raise question.error("does so again and again, as a loop does")
        self.answers.append((question, answer))
        if question.claim is not None:
            self.facts.assume(question.claim, answer)
        return answer
