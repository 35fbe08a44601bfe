"""Traces one case in a process of its own, and compares what onnxruntime computes with torch's results."""

import multiprocessing
import resource
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch

import zoo

RIGHT, UNRUNNABLE, UNSTABLE = "right", "not run by torch", "unstable in torch"
TOLERANCE = 1e-3  # as a share of the largest number in a result
SLOW = 10  # CPU seconds for tracing and writing, or for refusing
_CPU_LIMIT = 40  # for everything


def error_of(actual: list[np.ndarray], expected: list[torch.Tensor]) -> float:
    """The largest of the results' errors. Infinities, NaNs and the huge numbers of masks have to match."""
    errors = [0.0]
    for ours, theirs in zip(actual, (x.detach().numpy() for x in expected), strict=True):
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return np.inf
        ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
        usual = np.abs(theirs) < 1e30
        if not np.allclose(ours[~usual], theirs[~usual], equal_nan=True) or np.isnan(ours[usual]).any():
            return np.inf
        if usual.any():
            errors.append(np.abs(ours[usual] - theirs[usual]).max() / (np.abs(theirs[usual]).max() + 1e-30))
    return float(max(errors))


def _own_error(case: zoo.Case) -> float:
    """How far torch's results move when the weights change in their last bit, as near ties make them do."""
    for weight in case.parameters():
        if weight.is_floating_point():
            weight.data *= torch.empty_like(weight).uniform_(1 - 2e-7, 1 + 2e-7)
    moved = ([x.detach().numpy() for x in case.in_torch(feed)] for feed in case.feeds)
    return max(map(error_of, moved, case.expected))


def explained(error: Exception) -> str:
    ours = {"oxtrace", "torch", "zoo", "onnxruntime"}
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [x for x in frames if ours.isdisjoint(Path(x.filename).parts[-4:])]
    place = f"\n    {theirs[-1].filename}:{theirs[-1].lineno}: {theirs[-1].line}" if theirs else ""
    return f"{type(error).__name__}: {str(error)[:800]}{place}"


def _outcome(case: zoo.Case) -> dict[str, Any]:
    start = time.process_time()
    try:
        graph = case.traced()
        model = graph.to_bytes()
    except Exception as error:
        return {"status": "raises", "seconds": time.process_time() - start, "detail": explained(error)}
    seconds = time.process_time() - start
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(model, options)
        feeds = [{x.name: feed[x.name].numpy() for x in session.get_inputs()} for feed in case.feeds]
        errors = [error_of(session.run(None, x), y) for x, y in zip(feeds, case.expected, strict=True)]
    except Exception as error:
        return {"status": "fails to run", "seconds": seconds, "detail": explained(error)}
    if max(errors) <= TOLERANCE:
        return {"status": RIGHT if seconds <= SLOW else "slow", "seconds": seconds}
    own = _own_error(case)
    detail = f"errors of {', '.join(f'{x:.2g}' for x in errors)}; torch's own is {own:.2g}"
    return {"status": UNSTABLE if own * 10 > max(errors) else "DIFFERS", "seconds": seconds, "detail": detail}


def _work(name: str, build: Callable[[str], Any], outcome: Callable[[Any], Any], pipe: Any) -> None:
    """Before each step, sends what holds if the process ends in it."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (_CPU_LIMIT, _CPU_LIMIT))
    resource.setrlimit(resource.RLIMIT_DATA, (5 << 30, 5 << 30))
    pipe.send({"status": UNRUNNABLE, "detail": "out of time or memory"})
    try:
        case = build(name)
    except Exception as error:
        pipe.send({"status": UNRUNNABLE, "detail": str(error)[:300]})
        return
    pipe.send({"status": "crashes", "detail": f"or takes more than {_CPU_LIMIT} s"})
    pipe.send(outcome(case))


def measured(
    name: str, build: Callable[[str], Any] = zoo.build, outcome: Callable[[Any], Any] = _outcome
) -> dict[str, Any]:
    context = multiprocessing.get_context("fork")  # so the libraries are imported only once
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=_work, args=(name, build, outcome, writer))
    process.start()
    process.join()
    row = reader.recv()
    while reader.poll():
        row = reader.recv()
    return row
