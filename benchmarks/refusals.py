"""How long the refusals that the tests provoke take, each in a new process under a 1 GiB memory cap."""

from __future__ import annotations

import importlib
import sys
import tempfile
import time
from pathlib import Path

import timing


def main() -> None:
    sys.path.append(str(Path(__file__).parents[1] / "tests" / "core"))
    sys.path += [str(Path(__file__).parents[1] / "tests" / part) for part in ("support", "ops", "io")]
    limits = importlib.import_module("test_limits")
    with tempfile.TemporaryDirectory() as folder:
        models = [
            limits.calling(make(), Path(folder, f"{i}.onnx")) for i, (make, _) in enumerate(limits.MODELS)
        ]
        timing.heading("Past a limit, the start of Python included")
        for kind, programs in ("calls", limits.CASES), ("models", models):
            times = {}
            for code in programs:
                start = time.perf_counter()
                assert limits.outcome(code), f"not refused: {code}"
                times[code] = time.perf_counter() - start
            slowest = max(times, key=times.__getitem__)
            timing.row(
                f"the slowest of {len(times)} {kind}", times[slowest], "s", at_most=1, detail=slowest[:60]
            )


if __name__ == "__main__":
    main()
