"""The answers that one pass gives when the user's code branches on something unknown until run time."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from types import CodeType, FrameType
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import torch

from oxtrace._errors import TraceError
from oxtrace.torch._facts import Claim, Facts, sample, symbols

if TYPE_CHECKING:
    from oxtrace.torch._run import Run

OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LIBRARIES = (OURS, os.path.dirname(torch.__file__) + os.sep)
_TYPICAL_SIZE = 1009  # large, and a multiple of nothing
_MOST_DECISIONS = 200

Place: TypeAlias = tuple[CodeType, int, int]  # an instruction, and how often it has asked before

current: ContextVar[Run | None] = ContextVar("oxtrace.torch", default=None)


def current_run() -> Run:
    run = current.get()
    if run is None:
        raise TraceError(
            "a traced torch tensor or size was used outside the wrapped call that made it, or in another "
            "thread; return it from the wrapped function instead"
        )
    return run


def _frame_outside(folders: str | tuple[str, ...]) -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(folders):
        frame = frame.f_back
    return frame


def users_line() -> str:
    frame = _frame_outside(_LIBRARIES)
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


class Question(NamedTuple):
    place: Place
    claim: Claim | None  # None for a tensor's value
    text: str
    line: str

    def error(self, problem: str) -> TraceError:
        if self.claim is None:
            remedy = "use torch.cond or torch.where there, as oxtrace.cond and oxtrace.where do"
        else:
            name = symbols(self.claim.difference)[0].strip("'")
            remedy = f"give the input a fixed size, or settle it with oxtrace.Dim({name!r}, min=..., max=...)"
        return TraceError(
            f"{self.line} branches on {self.text}, which is not known until the model runs, and {problem}; "
            f"{remedy}, or swap that module with wrap(..., replace=...)"
        )


class Path:
    """Gives the scripted answers, and the likeliest one to each question that the script does not have."""

    def __init__(self, given: Sequence[tuple[Claim, bool]], script: Mapping[Place, bool]) -> None:
        self.facts = Facts()
        for claim, holds in given:
            self.facts.assume(claim, holds)
        self.script = script
        self.answers: list[tuple[Question, bool]] = []
        self.asked: Counter[tuple[CodeType, int]] = Counter()
        self.last_question: Question | None = None
        self.calls_since_answer = 0

    def ask(self, claim: Claim | None, text: str) -> bool | Question:
        """A plain bool if the answer is settled already: torch's arguments accept no other."""
        frame = _frame_outside(OURS)
        site = (frame.f_code, frame.f_lasti)
        self.asked[site] += 1
        place = (*site, self.asked[site])
        if place in self.script:
            return self._answer(Question(place, claim, text, users_line()), self.script[place])
        known = None if claim is None else self.facts.decide(claim)
        if known is not None:
            return known
        self.last_question = Question(place, claim, text, users_line())
        return self.last_question

    def decide(self, question: Question) -> bool:
        claim = question.claim
        if claim is None:
            earlier = [answer for asked, answer in self.answers if asked is question]
            return earlier[0] if earlier else self._answer(question, False)
        known = self.facts.decide(claim)
        if known is not None:
            return known
        return self._answer(question, not claim.is_equality and sample(claim.difference, _TYPICAL_SIZE) >= 0)

    def _answer(self, question: Question, answer: bool) -> bool:
        if len(self.answers) == _MOST_DECISIONS:
            raise question.error("does so again and again, as a loop does")
        self.answers.append((question, answer))
        self.calls_since_answer = 0
        if question.claim is not None:
            self.facts.assume(question.claim, answer)
        return answer
