"""Code that one run at witness sizes cannot vouch for, and the further sizes at which it is run.

`type(n) is int and n < 8` is false for a symbol and for 251 alike. Such code is rare, and its names show it.
"""

from __future__ import annotations

import contextlib
import dis
import sys
import sysconfig
from collections.abc import Iterator
from types import CodeType
from typing import Any

from oxtrace._cache import cached
from oxtrace._flow.holders import INSTALLED, codes_in
from oxtrace.torch.proxies.path import LIBRARIES

_MOST_SIZES = 16
_STANDARD = sysconfig.get_path("stdlib")


@contextlib.contextmanager
def noting_code(codes: dict[int, CodeType]) -> Iterator[None]:
    """Collects, by id, the code of each function that this thread calls meanwhile."""

    def note(frame: Any, event: str, argument: Any) -> None:
        codes[id(frame.f_code)] = frame.f_code

    debugger = sys.gettrace()
    sys.settrace(note)
    try:
        yield
    finally:
        sys.settrace(debugger)


@cached(most=4096)
def needs_more_witnesses(code: CodeType) -> bool:
    path = code.co_filename
    if path.startswith((*LIBRARIES, "<frozen")) or (path.startswith(_STANDARD) and "-packages" not in path):
        return False
    names = {name for inner in codes_in(code) for name in inner.co_names}
    if "type" in names and not names.isdisjoint(("int", "float", "bool")):
        loads = {
            x.argval for inner in codes_in(code) for x in dis.get_instructions(inner) if "GLOBAL" in x.opname
        }
        if "type" in loads and not loads.isdisjoint(("int", "float", "bool")):
            return True
    # Installed libraries use these for good reasons, in large models that take long to check.
    return not path.startswith(INSTALLED) and not names.isdisjoint(("SymInt", "SymFloat", "random"))


def sizes_to_try(codes: set[CodeType]) -> list[int]:
    """The smallest sizes, a large one, and those around each number that the code spells out."""
    constants = [x for code in codes for inner in codes_in(code) for x in inner.co_consts]
    constants += [x for items in constants if isinstance(items, tuple | frozenset) for x in items]
    numbers = {x for x in constants if type(x) is int}
    for text in (x for x in constants if type(x) is str):
        numbers.update(map(int, "".join(c if "0" <= c <= "9" else " " for c in text[:40]).split()))
    around = [x + step for step in (0, 1, -1) for x in sorted(numbers) if 0 < x < 1 << 31]
    return list(dict.fromkeys([0, 1, 2, 3, 100_003, 4, *around]))[:_MOST_SIZES] if codes else []
