"""The checking mode: each lowering beside torch, on the inputs' examples."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from oxtrace import _core
from oxtrace._data.arrays import as_array
from oxtrace.torch import _private
from oxtrace.torch._from_numpy import as_torch
from oxtrace.torch.lowerings.dispatch import plan_for
from oxtrace.torch.proxies.objects import ObjectSnapshot
from oxtrace.torch.proxies.path import as_current, users_line
from oxtrace.torch.proxies.sym_node import holds
from oxtrace.torch.proxies.sym_numbers import SYMBOLIC
from oxtrace.torch.proxies.traced import Call, Traced

if TYPE_CHECKING:
    from oxtrace.torch.tracing.symbolic_pass import Run


Compare = Callable[[Any], None]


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
        """Whether each call agreed with torch."""
        return not self.mismatches

    def __repr__(self) -> str:
        lines = [f"{self.checked} calls checked against torch: {len(self.mismatches) or 'none'} differ"]
        lines += [f"  {found.function} at {found.line}: {found.problem}" for found in self.mismatches]
        lines += [f"  {name} fell back to torchlib ({count}x)" for name, count in self.fallbacks.items()]
        return "\n".join(lines)


def _example(value: Any) -> Any:
    if isinstance(value, slice):
        return slice(*map(_example, (value.start, value.stop, value.step)))
    if isinstance(value, SYMBOLIC):
        return value.node.kind(_core.as_tensor(value, None).numpy())
    if not isinstance(value, Traced):
        return value
    tensor = as_torch(value.value.numpy())
    return torch.view_as_complex(tensor) if value.dtype.is_complex else tensor


def tensors_of(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in ObjectSnapshot(value).leaves if isinstance(leaf, torch.Tensor)]


def difference(ours: torch.Tensor, theirs: torch.Tensor) -> str | None:
    if theirs.is_complex() and not ours.is_complex():
        theirs = torch.view_as_real(theirs.resolve_conj())
    if ours.dtype != theirs.dtype or ours.shape != theirs.shape:
        return f"{ours.dtype}{list(ours.shape)}, where torch gives {theirs.dtype}{list(theirs.shape)}"
    a, b = (as_array(x).astype(np.float64) for x in (ours, theirs))
    tolerance = max(1e-4, 8 * torch.finfo(ours.dtype).eps) if ours.is_floating_point() else 0
    typical = np.median(np.abs(b[np.isfinite(b)]).tolist() or [0])
    differs = ~np.isclose(a, b, rtol=tolerance, atol=tolerance * (typical + 0.1), equal_nan=True)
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
        return len(run.path.answers) >= len(run.path.script) and not run.path.body_depth

    def before(self, run: Run, call: Call, lowering: Callable[..., Any]) -> Compare | None:
        """Asks torch before the lowering can write anything, and gives the function that compares."""
        plan = plan_for(call.function)
        if not plan.is_torch or "empty" in plan.name or not self._follows_examples(run):
            return None
        name = torch.overrides.resolve_name(call.function) or plan.name
        compare = self._against(name, call.function, call.args, call.kwargs)

        def after(result: Any) -> None:
            if getattr(lowering, "__name__", "").startswith("torchlib."):
                self._report.fallbacks[name] += 1
            compare(call.args[0] if plan.name == "__setitem__" else result)

        return after

    def before_port(self, run: Run, replaced: Any, args: Any, kwargs: dict[str, Any]) -> Compare | None:
        if not isinstance(replaced, torch.nn.Module) or not self._follows_examples(run):
            return None
        return self._against(run.running or type(replaced).__name__, replaced, args, kwargs)

    def _against(self, name: str, function: Any, args: Any, kwargs: dict[str, Any]) -> Compare:
        given = ObjectSnapshot((args, kwargs))
        try:
            with as_current(None), _private.without_modes(), _private.without_torch_function():
                args, kwargs = given.converted(_example)
                state = torch.get_rng_state()
                result = function(*args, **kwargs)
                is_random = not torch.equal(state, torch.get_rng_state())
                expected = tensors_of(args[0] if result is None and args else result)
        finally:
            given.restore()

        def compare(result: Any) -> None:
            if is_random:
                return
            self._report.checked += 1
            for ours, theirs in zip(tensors_of(result), expected, strict=False):
                if problem := difference(_example(ours), theirs):
                    self._report.mismatches.append(Mismatch(name, users_line(), problem))

        return compare
