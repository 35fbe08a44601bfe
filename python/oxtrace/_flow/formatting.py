"""Whether Python code only shows the text of a size, as in a message, or computes with it.

A symbolic size prints as its name, so `table.get(f"{n}")` would silently miss. No run at some other size can
show that. Instead the text is followed through the bytecode to the statement that it ends in.
"""

from __future__ import annotations

import dis
import enum
import os
import sysconfig
from types import CodeType, FrameType

from oxtrace._cache import cached
from oxtrace._flow.holders import OURS

_STANDARD, _INSTALLED = sysconfig.get_path("stdlib") + os.sep, sysconfig.get_path("purelib")
_DISCARDS = ("POP_TOP", "RAISE_VARARGS")
_ENTERS = ("BEFORE_WITH", "LOAD_SPECIAL")  # as a profiler's label does
_RETURNS = ("RETURN_VALUE", "YIELD_VALUE")
_LOCAL_STORES = ("STORE_FAST", "STORE_DEREF")
_USES = ("STORE_", "POP_JUMP", "JUMP_IF", "DELETE_")


class _Fate(enum.IntEnum):
    SHOWN, RETURNED, USED = range(3)


def _follow(instructions: list[dis.Instruction], offset: int, stored: set[str]) -> _Fate:
    """What becomes of the value that the instruction at `offset` leaves on top of the stack."""
    above = 0  # how many values lie on top of it
    for step in instructions:
        if step.offset <= offset:
            continue
        name = step.opname
        if not above and name in (*_ENTERS, *_RETURNS):
            return _Fate.RETURNED if name in _RETURNS else _Fate.SHOWN
        if name == "JUMP_FORWARD":
            offset = step.argval - 1
        above += dis.stack_effect(step.opcode, step.arg, jump=False)
        if above < 0 and name in _DISCARDS:
            return _Fate.SHOWN
        if above < 0 and name in _LOCAL_STORES:
            loads = [x for x in instructions if x.opname.startswith("LOAD_") and _names(x, step.argval)]
            fates = (_follow(instructions, x.offset, stored | {step.argval}) for x in loads)
            return _Fate.SHOWN if step.argval in stored else max(fates, default=_Fate.SHOWN)
        if above < 0 and name.startswith(_USES):
            return _Fate.USED
        above = max(above, 0)  # whatever is made of it stands for it
    return _Fate.USED


def _names(load: dis.Instruction, variable: str) -> bool:
    is_local = "FAST" in load.opname or "DEREF" in load.opname
    return is_local and variable in (load.argval if isinstance(load.argval, tuple) else [load.argval])


@cached(most=256)
def _fate(code: CodeType, offset: int) -> _Fate:
    path = code.co_filename
    if path.startswith((_STANDARD, "<frozen")) and _INSTALLED not in path:
        return _Fate.RETURNED  # logging, pprint and the like
    return _follow(list(dis.get_instructions(code)), offset, set())


def is_only_shown(frame: FrameType) -> bool:
    """Whether the text that the frame is making ends in a `raise`, or in a call whose result is dropped."""
    while frame.f_back and not frame.f_code.co_filename.startswith(OURS):
        is_torchs = str(frame.f_globals.get("__name__")).partition(".")[0] == "torch"
        fate = _Fate.RETURNED if is_torchs else _fate(frame.f_code, frame.f_lasti)
        if fate is not _Fate.RETURNED:
            return fate is _Fate.SHOWN
        frame = frame.f_back
    return False
