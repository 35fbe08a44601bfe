"""Leads a graph through the passes of `optimize`. The rules are the core's, in csrc/rewrite/."""

from __future__ import annotations

import contextlib
from collections import Counter

from oxtrace import _core
from oxtrace._derive.driver import G, derived, runnable_opset
from oxtrace._errors import BadValueError, TraceError, suggestion

TARGETS = ["onnx", "onnxruntime"]
_FUSED_OPSET = 23  # the first with attention, rotary embeddings and RMS norms
_CLEANING, _FUSING, _FINISHING = 1, 2, 4  # as in rule.h


def optimize(source: G, target: str = "onnx", uses: Counter[str] | None = None) -> G:
    """The optimized graph. `uses` counts how often each rule was applied."""
    if target not in TARGETS:
        hint = suggestion(str(target), TARGETS)
        raise BadValueError(f"the target is {' or '.join(map(repr, TARGETS))}, not {target!r}{hint}")

    def one_pass(graph: G, stage: int, opset: int | None = None) -> tuple[G, bool]:
        """Also whether a fusion was used."""
        used: list[tuple[str, int, int]] = []
        number = TARGETS.index(target)
        graph = derived(graph, lambda graph: used.extend(_core.optimize(graph, stage, number)), opset=opset)
        if uses is not None:
            uses.update({name: count for name, count, _ in used})
        return graph, any(not stages & _CLEANING for _, _, stages in used)

    graph, _ = one_pass(source, _CLEANING)
    fused = None
    if target == "onnxruntime" and graph.opset < (raised := runnable_opset(graph, _FUSED_OPSET)):
        with contextlib.suppress(TraceError):  # an op may have no newer form, and then the opset stays
            fused = one_pass(graph, _FUSING, raised)
    # The opset is raised only for the sake of a fusion.
    graph, has_fused = fused if fused and fused[1] else one_pass(graph, _FUSING)
    if has_fused:
        graph, _ = one_pass(graph, _CLEANING)
    return one_pass(graph, _FINISHING)[0]
