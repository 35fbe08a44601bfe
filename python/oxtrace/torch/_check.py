"""The checking mode: each lowering beside torch, on the inputs' examples."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from oxtrace import _core
from oxtrace._arrays import as_array
from oxtrace.torch import _private
from oxtrace.torch._arrays import as_torch
from oxtrace.torch._dispatch import plan_for
from oxtrace.torch._numbers import SYMBOLIC, holds
from oxtrace.torch._objects import mapped
from oxtrace.torch._path import current, users_line
from oxtrace.torch._traced import Call, Traced, tensors_in

if TYPE_CHECKING:
    from oxtrace.torch._run import Run


class Mismatch(NamedTuple):
    function: str
    line: str
    problem: str


class LoweringReport:
    """`mismatches` are the calls that differ from torch; `fallbacks` counts the ops that torchlib lowered."""

    def __init__(self) -> None:
        self.checked = 0
        self.mismatches: list[Mismatch] = []
        self.fallbacks: Counter[str] = Counter()

    @property
    def ok(self) -> bool:
        return not self.mismatches

    def __repr__(self) -> str:
        lines = [f"{self.checked} calls checked against torch: {len(self.mismatches) or 'none'} differ"]
        lines += [f"  {found.function} at {found.line}: {found.problem}" for found in self.mismatches]
        lines += [f"  {name} fell back to torchlib ({count}x)" for name, count in self.fallbacks.items()]
        return "\n".join(lines)


def _example(value: Any) -> Any:
    if isinstance(value, SYMBOLIC):
        return value.node.kind(_core.as_tensor(value, None).numpy())  # type: ignore[attr-defined,unused-ignore]
    if not isinstance(value, Traced):
        return value
    tensor = as_torch(value.value.numpy())
    return torch.view_as_complex(tensor) if value.dtype.is_complex else tensor


def _problem(ours: torch.Tensor, theirs: torch.Tensor) -> str | None:
    if theirs.is_complex() and not ours.is_complex():
        theirs = torch.view_as_real(theirs.resolve_conj())
    if ours.dtype != theirs.dtype or ours.shape != theirs.shape:
        return f"{ours.dtype}{list(ours.shape)}, where torch gives {theirs.dtype}{list(theirs.shape)}"
    a, b = (as_array(x).astype(np.float64) for x in (ours, theirs))
    tolerance = max(1e-4, 8 * torch.finfo(ours.dtype).eps) if ours.is_floating_point() else 0
    differs = ~np.isclose(
        a,
        b,
        tolerance,
        tolerance * np.median(np.abs(b[np.isfinite(b)]).tolist() or [0]) + tolerance / 10,
        True,
    )
    return f"differs by up to {np.abs(a[differs] - b[differs]).max():.3g}" if differs.any() else None


class Checker:
    def __init__(self, report: LoweringReport) -> None:
        self._report = report
        self._checked: Run | None = None
        self._answers = 0

    def _follows_examples(self, run: Run) -> bool:
        """Whether this is the first pass on which the examples would have come this far."""
        if self._checked is not run:
            self._checked, self._answers = run, 0
        for question, answer in run.path.answers[self._answers :]:
            if question.claim and bool(holds(*question.claim).numpy()) != answer:
                return False
            self._answers += 1
        # What comes before the turn that this pass takes has been checked by an earlier one.
        return len(run.path.answers) >= len(run.path.script) and not run.body_depth

    def before(self, run: Run, call: Call, lowering: Callable[..., Any]) -> Callable[[Any], None] | None:
        """Asks torch before the lowering can write anything, and gives the function that compares."""
        plan = plan_for(call.function)
        is_module = isinstance(call.function, torch.nn.Module)
        if not (plan.is_torch or is_module) or "empty" in plan.name or not self._follows_examples(run):
            return None
        name = torch.overrides.resolve_name(call.function) or plan.name
        args, kwargs = mapped((call.args, call.kwargs), _example)
        token, state = current.set(None), torch.get_rng_state()
        try:
            with _private.without_modes():
                expected = call.function(*args, **kwargs)
        finally:
            current.reset(token)
        is_random = not torch.equal(state, torch.get_rng_state())

        def compare(result: Any) -> None:
            if getattr(lowering, "__name__", "").startswith("torchlib."):
                self._report.fallbacks[name] += 1
            if is_random:
                return
            ours, theirs = (call.args[0], args[0]) if plan.name == "__setitem__" else (result, expected)
            self._report.checked += 1
            for a, b in zip(tensors_in(ours), tensors_in(theirs), strict=False):
                if problem := _problem(_example(a), b):
                    where = run.running if is_module else name
                    self._report.mismatches.append(Mismatch(where, users_line(), problem))

        return compare
