"""A progress bar for a long write, where someone can see it and tqdm is installed."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

LONG_SECONDS = 0.5
LONG_BYTES = 256 << 20

Write = Callable[[memoryview], object]


def is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextlib.contextmanager
def with_progress(write: Write, size: int, label: str) -> Iterator[Write]:
    """Gives a function that writes and counts. A short write never pays for importing tqdm."""
    if not is_watched() or not importlib.util.find_spec("tqdm"):
        yield write
        return
    show_from = time.monotonic() + (0 if size >= LONG_BYTES else LONG_SECONDS)
    written = 0
    bar: Any = None

    def counting_write(data: memoryview) -> None:
        nonlocal written, bar
        write(data)
        written += data.nbytes
        if bar is not None:
            bar.update(data.nbytes)
        elif time.monotonic() >= show_from:
            tqdm = importlib.import_module("tqdm.auto").tqdm
            bar = tqdm(desc=label, total=size, initial=written, unit="B", unit_scale=True, leave=False)

    try:
        yield counting_write
    finally:
        if bar is not None:
            bar.close()
