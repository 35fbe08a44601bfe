"""Computing values node by node. Equal nodes share a session, and a failure is known to be that node's."""

from __future__ import annotations

import linecache
import random
import re
from collections.abc import Callable, Container, Iterable
from typing import NamedTuple

import numpy as np

from oxtrace import _core
from oxtrace._compute import engine
from oxtrace._data.feeds import describe, shape_mismatch
from oxtrace._errors import TraceError
from oxtrace._types import Value

_MOST_FOR_ONE_THREAD = 1 << 17  # elements
_seeds = random.Random()  # apart from the user's own generator
_NODE_NAME = re.compile(r"Name:'\w+_(\d+)'")
_GUARD_SCOPE = re.compile(r"(?:^|/)guard(?:ed)?: ([^/]*)$")
_ENGINE_NOISE = re.compile(r"(?s).*(Status Message: |\[ONNXRuntimeError\] : \d+ : \w+ : )")
_CPP_PLACE = re.compile(r"\S+\.(cc|h):\d+ (\w+ (?!\S*::)|.*?\)( const)?( \[with .*?\])? )")


class Step(NamedTuple):
    """One node, as a model of its own."""

    model: bytes
    reads: list[int]
    writes: list[int]
    nodes: list[int]  # those of its bodies, and itself last
    is_random: bool
    is_untyped: bool  # it reads a value whose dtype only the real value tells
    is_in_body: bool


def isolate(graph: _core.Graph, node: int, real: dict[int, Value] | None = None) -> Step:
    """With the real values that it reads, the model declares their dtypes and sizes."""
    return tuple.__new__(Step, _core.isolate(graph, node, _seeds.getrandbits(32), real))


def _unavailable(graph: _core.Graph, value: int, kind: int, is_in_body: bool) -> TraceError:
    if kind == _core.VALUE_NONE:
        return TraceError("this tensor was made by a call that failed, and has no value")
    if is_in_body:
        return TraceError(
            "this value depends on an argument of a loop or function body, which differs from one "
            "iteration or call to the next. Inside a body you can see what is computed from outer values "
            "alone; to see the rest, return it from the body"
        )
    name = _core.tensor_at(graph, value).name
    return TraceError(
        f"this value depends on the input {name!r}, which has no example: g.input(..., example=array)"
    )


def plan(graph: _core.Graph, wanted: Iterable[int], known: Container[int]) -> list[Step]:
    """The steps, in order, that lead from what is known to what is wanted."""
    steps: dict[int, Step] = {}
    pending = list(wanted)
    while pending:
        value = pending.pop()
        if value in known:
            continue
        kind, node, is_in_body = _core.value_origin(graph, value)
        if kind in (_core.VALUE_NONE, _core.VALUE_INPUT):
            raise _unavailable(graph, value, kind, is_in_body)
        if kind == _core.VALUE_NODE and node not in steps:
            step = steps[node] = isolate(graph, node)
            if step.is_random and is_in_body:
                raise TraceError(
                    "this value is drawn at random each time its body runs; return it from the body"
                )
            pending += step.reads
    return [steps[node] for node in sorted(steps)]


def source_line(graph: _core.Graph, node: int) -> str:
    """Where the node was recorded, as in a traceback; empty if it was loaded."""
    site = _core.node_facts(graph, node)[3]
    if site is None:
        return ""
    code, offset = site
    line = next((line for start, end, line in code.co_lines() if start <= offset < end), None) or 0
    text = linecache.getline(code.co_filename, line).strip()
    return f'\n  File "{code.co_filename}", line {line}, in {code.co_name}' + (text and f"\n    {text}")


def blame(graph: _core.Graph, node: int, real: dict[int, Value], problem: str) -> str:
    """A message that names the op, its operands, its scope and its line."""
    op_type, scope, inputs, _ = _core.node_facts(graph, node)
    operands = ", ".join(
        describe(real[value]) if value in real else _core.type_text(graph, value) if value else "None"
        for value in inputs
    )
    line = source_line(graph, node)
    return (
        f"{op_type}({operands}){scope and f' in scope {scope!r}'}: {problem}{line and f'. Recorded at{line}'}"
    )


def _failure(graph: _core.Graph, step: Step, inputs: list[Value], error: Exception) -> TraceError:
    innermost = [int(number) for number in _NODE_NAME.findall(str(error))[-1:]]
    node = step.nodes[innermost[0] - 1 if innermost and innermost[0] <= len(step.nodes) else -1]
    problem = str(error)
    if guard := _GUARD_SCOPE.search(_core.node_facts(graph, node)[1]):
        line = source_line(graph, node)
        need = guard[1].replace("\N{DIVISION SLASH}", "/")
        return TraceError(f"the model needs that {need}, which is false{line and f'. Recorded at{line}'}")
    if not isinstance(error, engine.NoKernelError):
        problem = _CPP_PLACE.sub("", _ENGINE_NOISE.sub("", problem))
    real = dict(zip(step.reads, inputs, strict=True))
    return TraceError(blame(graph, node, real, problem.strip().rstrip(".") or type(error).__name__))


def run_step(graph: _core.Graph, step: Step, inputs: list[Value], settings: engine.Settings) -> list[Value]:
    is_large = False
    for value in inputs:
        is_large |= type(value) is np.ndarray and value.size > _MOST_FOR_ONE_THREAD
    prepare = engine.cached_threaded_program if is_large else engine.cached_program
    if step.is_random:  # a session that is used again would carry on from its last draw, whatever the seed
        prepare = prepare.__wrapped__  # type: ignore[assignment]
    try:
        program = None if step.is_untyped else prepare(step.model, settings)
        if program is None or type(program) is engine.RejectedModel:  # some ops need fixed sizes
            step = isolate(graph, step.nodes[-1], dict(zip(step.reads, inputs, strict=True)))
            program = prepare(step.model, settings)
        results = program(inputs)
        if (
            type(program) is not engine.RuntimeSession
        ):  # onnx.reference rounds the sizes of Resize and Slice otherwise
            for value, result in zip(step.writes, results, strict=True):
                if mismatch := shape_mismatch(graph, value, result, {}):
                    raise engine.NoKernelError(f"only onnx.reference can compute it, and there {mismatch}")
        return results
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        raise _failure(graph, step, inputs, error) from None


def compute_checked(
    graph: _core.Graph, wanted: list[int], known: dict[int, Value], settings: engine.Settings
) -> list[Value]:
    """The wanted values, if all guards hold."""
    return compute(graph, wanted + _core.guard_values(graph), known, settings)[: len(wanted)]


def compute(
    graph: _core.Graph,
    wanted: list[int],
    known: dict[int, Value],
    settings: engine.Settings,
    on_step: Callable[[Step, list[Value], list[Value]], None] | None = None,
) -> list[Value]:
    """The wanted values. Others are dropped after their last use, unless `on_step` keeps them."""
    steps = plan(graph, wanted, known)
    last_use: dict[int, Step | None] = {value: step for step in steps for value in step.reads}
    last_use.update(dict.fromkeys(wanted))
    live = {value: known[value] for value in last_use if value in known}
    for step in steps:
        inputs = [live[value] if value in live else graph._array(value) for value in step.reads]
        results = run_step(graph, step, inputs, settings)
        if on_step:
            on_step(step, inputs, results)
        for value, result in zip(step.writes, results, strict=True):
            if value in last_use:
                live[value] = result
        for value in step.reads:
            if last_use[value] is step:
                live.pop(value, None)
    return [live[value] if value in live else graph._array(value) for value in wanted]
