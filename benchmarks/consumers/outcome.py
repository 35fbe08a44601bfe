"""What a consumer makes of a model. Each try has a process of its own, since many crash or never end."""

import multiprocessing
import os
import resource
import signal
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from consumers.loaders import CONSUMERS

RIGHT, WRONG, IMPOSSIBLE, FAILS, REFUSED = "right", "wrong", "impossible values", "fails", "refused"
TOLERANCE = 2e-3  # as a share of the largest number in a result
_SATURATED = np.finfo(np.float32).max  # what MNN's products make of an infinity
_CPU_LIMIT, _TIME_LIMIT = 120, 900  # seconds

# A feed, and the results that are right for it: None if it breaks a guard.
Runs = list[tuple[dict[str, np.ndarray], list[np.ndarray] | None]]


class Outcome(NamedTuple):
    status: str
    detail: str = ""


def _is_impossible(x: np.ndarray) -> bool:
    return not (abs(x) < _SATURATED if x.dtype.kind == "f" else x > -1e9).any()


def _compared(actual: list[np.ndarray], expected: list[np.ndarray] | None) -> Outcome:
    if expected is None:
        return Outcome(IMPOSSIBLE if _is_impossible(actual[0]) else WRONG)
    for ours, theirs in zip(actual, expected, strict=True):
        if ours.shape != theirs.shape:
            return Outcome(WRONG, f"the shape {ours.shape}, not {theirs.shape}")
        largest = np.abs(theirs[np.isfinite(theirs)].astype(np.float64)).max(initial=0)
        if not np.allclose(ours, theirs, rtol=0, atol=TOLERANCE * largest, equal_nan=True):
            return Outcome(WRONG, f"{ours.ravel()[:4]}, not {theirs.ravel()[:4]}")
    return Outcome(RIGHT)


def _work(consumer: str, path: Path, runs: Runs, pipe: Any, log: Any, folder: str) -> None:
    os.setpgid(0, 0)  # so that a compiler which it starts ends with it
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (_CPU_LIMIT, _CPU_LIMIT))
    os.chdir(folder)  # some leave files where they run
    for stream in 1, 2:
        os.dup2(log.fileno(), stream)
    try:
        run = CONSUMERS[consumer].load(path)
    except Exception as error:
        pipe.send(Outcome(REFUSED, f"{type(error).__name__}: {error}"[:1500]))
        return
    pipe.send(None)
    for feed, expected in runs:
        try:
            pipe.send(_compared(run(feed), expected))
        except Exception as error:
            pipe.send(Outcome(FAILS, f"{type(error).__name__}: {error}"[:1500]))


def outcomes(consumer: str, path: Path, runs: Runs) -> list[Outcome]:
    """One for each run."""
    CONSUMERS[consumer].imported()  # only once for all forks
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "w+", errors="replace") as log:
        process = context.Process(target=_work, args=(consumer, path.resolve(), runs, writer, log, folder))
        process.start()
        process.join(_TIME_LIMIT)
        if process.is_alive():
            os.killpg(process.pid, signal.SIGKILL)
            process.join()
        log.seek(0)
        ending = f"ends with {process.exitcode}: {log.read()[-600:]}"
    sent = []
    while reader.poll():
        sent.append(reader.recv())
    if not sent or sent[0]:
        return [sent[0] if sent else Outcome(REFUSED, ending)] * len(runs)
    return sent[1:] + [Outcome(FAILS, ending)] * (len(runs) + 1 - len(sent))
