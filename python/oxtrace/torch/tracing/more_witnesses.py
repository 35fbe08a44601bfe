"""Code that one run at witness sizes cannot vouch for, and the further sizes at which it is run.

`type(n) is int and n < 8` is false for a symbol and for 251 alike. Such code is rare, and its names show it.
"""

from __future__ import annotations

import contextlib
import dis
import itertools
import sys
import sysconfig
from collections.abc import Iterator
from types import CodeType
from typing import Any

from oxtrace._cache import cached
from oxtrace._flow.holders import INSTALLED, codes_in
from oxtrace.torch.proxies.path import LIBRARIES

_MOST_SIZES = 16
_MOST_UNEVEN = 3  # symbols
_IN_OPERAND = ("LOAD_", "BINARY_", "EXTENDED_ARG", "PRECALL")  # as in `type(self.items[0])`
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


def _tests_a_type(code: CodeType) -> bool:
    """Whether it uses `type` for more than a message, such as f"not {type(x)}" or f"{type(x).__name__}"."""
    steps = [x for x in dis.get_instructions(code) if x.argval != "__name__"]
    for start, step in enumerate(steps):
        if "GLOBAL" in step.opname and step.argval == "type":
            rest = itertools.dropwhile(
                lambda name: name.startswith(_IN_OPERAND), (x.opname for x in steps[start:])
            )
            if next(rest) != "CALL" or not next(rest).startswith(("FORMAT_", "CONVERT_VALUE")):
                return True
    return False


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
        if not loads.isdisjoint(("int", "float", "bool")) and any(map(_tests_a_type, codes_in(code))):
            return True
    # Installed libraries use these for good reasons, in large models that take long to check.
    return not path.startswith(INSTALLED) and not names.isdisjoint(("SymInt", "SymFloat", "random"))


def may_tell_symbols_apart(code: CodeType) -> bool:
    """Whether tracing alone, with no replay at all, cannot vouch for it."""
    names = {name for inner in codes_in(code) for name in inner.co_names}
    return needs_more_witnesses(code) or (
        not code.co_filename.startswith(INSTALLED)
        and "Tensor" in names
        and not names.isdisjoint(("type", "__class__"))
    )


def sizes_to_try(codes: set[CodeType]) -> list[int]:
    """The smallest sizes, a large one, and those around each number that the code spells out."""
    constants = [x for code in codes for inner in codes_in(code) for x in inner.co_consts]
    constants += [x for items in constants if isinstance(items, tuple | frozenset) for x in items]
    numbers = {x for x in constants if type(x) is int}
    for text in (x for x in constants if type(x) is str):
        numbers.update(map(int, "".join(c if "0" <= c <= "9" else " " for c in text[:40]).split()))
    around = [x + step for step in (0, 1, -1) for x in sorted(numbers) if 0 < x < 1 << 31]
    return list(dict.fromkeys([0, 1, 2, 3, 100_003, 4, *around]))[:_MOST_SIZES] if codes else []


def uneven_sizes(codes: set[CodeType]) -> list[list[int]]:
    """For the user's own code, one symbol at such a size and the others at 1, as a product of them needs."""
    sizes = sizes_to_try({code for code in codes if not code.co_filename.startswith(INSTALLED)})
    return [[*[1] * place, size] for place in range(_MOST_UNEVEN) for size in sizes if size > 1]
