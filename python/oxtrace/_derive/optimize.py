"""Leads a graph through the passes of `optimize`. The rules are the core's, in csrc/rewrite/."""

from __future__ import annotations

from collections import Counter

from oxtrace import _core
from oxtrace._derive.driver import G, derived
from oxtrace._errors import BadValueError, suggestion

TARGETS = ["onnx", "onnxruntime"]
_CLEANING, _FUSING, _FINISHING = 1, 2, 4  # as in rule.h


def optimize(source: G, target: str = "onnx", uses: Counter[str] | None = None) -> G:
    """The optimized graph. `uses` counts how often each rule was applied."""
    if target not in TARGETS:
        hint = suggestion(str(target), TARGETS)
        raise BadValueError(f"the target is {' or '.join(map(repr, TARGETS))}, not {target!r}{hint}")

    def one_pass(graph: G, stage: int) -> tuple[G, bool]:
        """Also whether a fusion was used."""
        used: list[tuple[str, int, int]] = []
        graph = derived(graph, lambda graph: used.extend(_core.optimize(graph, stage, TARGETS.index(target))))
        if uses is not None:
            uses.update({name: count for name, count, _ in used})
        return graph, any(not stages & _CLEANING for _, _, stages in used)

    graph, _ = one_pass(source, _CLEANING)
    graph, has_fused = one_pass(graph, _FUSING)
    if has_fused:
        graph, _ = one_pass(graph, _CLEANING)
    return one_pass(graph, _FINISHING)[0]
