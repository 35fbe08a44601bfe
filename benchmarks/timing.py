"""How every benchmark times its contestants and prints its rows."""

from __future__ import annotations

import gc
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path


def best_times(contestants: dict[str, Callable[[], object]], seconds: float = 1.0) -> dict[str, float]:
    """Each one's best time. They take turns, so that a slow spell of the machine hits all of them.

    Each runs for about `seconds` in all, and at least twice unless one run takes ten times as long.
    """
    turns = 5
    best = dict.fromkeys(contestants, float("inf"))
    spent = dict.fromkeys(contestants, 0.0)
    for turn in range(1, turns + 1):
        for name, contestant in contestants.items():
            gc.collect()
            must_run = turn == 1 or (turn == 2 and spent[name] < 10 * seconds)
            while must_run or spent[name] < seconds * turn / turns:
                start = time.perf_counter()
                contestant()
                elapsed = time.perf_counter() - start
                best[name] = min(best[name], elapsed)
                spent[name] += elapsed
                must_run = False
    return best


def best_file_times(contestants: dict[str, Callable[[], object]], *written: Path) -> dict[str, float]:
    """For contestants that write large files, which are removed before each run.

    So none gains by overwriting its own cached pages: new ones cost a virtual machine several times as much.
    """
    best = dict.fromkeys(contestants, float("inf"))
    for _ in range(5):
        for name, contestant in contestants.items():
            for path in written:
                path.unlink(missing_ok=True)
            start = time.perf_counter()
            contestant()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def duration(seconds: float) -> str:
    for unit, scale in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= scale:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds * 1e9:.0f} ns"


def heading(title: str) -> None:
    print(f"\n{title}")


def row(
    label: str,
    value: float,
    unit: str = "x",
    *,
    at_least: float | None = None,
    at_most: float | None = None,
    detail: str = "",
) -> None:
    """Prints one figure, with its target if it has one."""
    target = ""
    if at_least is not None:
        target = f"at least {at_least:g}: {'met' if value >= at_least else 'MISSED'}"
    if at_most is not None:
        target = f"at most {at_most:g}: {'met' if value <= at_most else 'MISSED'}"
    figure = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    print(f"  {label:<56}{figure:>8} {unit:<6}{target:<24}{detail}".rstrip(), flush=True)


def faster(label: str, ours: float, theirs: float, at_least: float | None = None) -> None:
    """A row for how many times faster we are."""
    row(label, theirs / ours, at_least=at_least, detail=f"{duration(ours)} against {duration(theirs)}")


def costs(label: str, ours: float, floor: float, at_most: float | None = None) -> None:
    """A row for how many times a floor's time we take."""
    row(label, ours / floor, at_most=at_most, detail=f"{duration(ours)} against {duration(floor)}")


def memory(field: str) -> int:
    """A line of this process's /proc status in bytes: VmHWM is the peak, RssAnon what is private now."""
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024


def peak_growth(action: Callable[[], object]) -> int:
    """By how many bytes the resident memory peaks above its present level during the action."""
    Path("/proc/self/clear_refs").write_text("5")
    before = memory("VmRSS")
    action()
    return memory("VmHWM") - before


def in_new_process(function: Callable[..., float], *args: object) -> float:
    """The result of a benchmark module's function, away from the memory that earlier ones left behind."""
    module = Path(function.__code__.co_filename)
    code = f"import {module.stem}; print({module.stem}.{function.__name__}(*{args!r}))"
    code = f"import sys; sys.path.insert(0, {str(module.parent)!r}); {code}"
    return float(subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.PIPE).stdout)
