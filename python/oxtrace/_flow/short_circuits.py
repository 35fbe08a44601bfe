"""Finds the tests whose answer changes nothing, such as that of `n > 1` in `n > 1 and mask is None`.

It follows the bytecode for both answers, for as long as that only looks at variables and constants.
"""

from __future__ import annotations

import dis
import re
from collections.abc import Iterator
from types import FrameType
from typing import Any

_MOST_STEPS = 64
_HAVE_PLAIN_TRUTH = frozenset([type(None), bool, int, float, str])
_JUMP = re.compile(r"(?:POP_)?JUMP(?:_FORWARD)?_IF_(TRUE|FALSE|NONE|NOT_NONE)(_OR_POP)?")
_JUMPS = {name: found.groups() for name in dis.opname if (found := _JUMP.fullmatch(name))}
_WITHOUT_EFFECT = ("CACHE", "NOP", "NOT_TAKEN", "EXTENDED_ARG")
_COPY_OF_TOP = bytes([dis.opmap["COPY"], 1])


def _instruction(code: bytes, offset: int) -> tuple[str, int, int]:
    """Its name, its argument, and the offset of the next one."""
    argument, start, end = code[offset + 1], offset, offset + 2
    while dis.opname[code[start - 2]] == "EXTENDED_ARG":
        start -= 2
        argument |= code[start + 1] << 4 * (offset - start)
    while end < len(code) and dis.opname[code[end]] == "CACHE":
        end += 2
    return dis.opname[code[offset]], argument, end


def _states(frame: FrameType, offset: int, stack: list[Any]) -> Iterator[tuple[int, ...]]:
    """Each place that the code reaches without any effect, with the ids of what it has on the stack there."""
    code = frame.f_code
    for _ in range(_MOST_STEPS):
        yield offset, *map(id, stack)
        name, argument, offset = _instruction(code.co_code, offset)
        has_truth = bool(stack) and type(stack[-1]) in _HAVE_PLAIN_TRUTH
        if name in _JUMPS and (has_truth or (stack and "NONE" in name)):
            test, keeps = _JUMPS[name]
            top = stack.pop()
            if (top is None) == (test == "NONE") if "NONE" in test else bool(top) == (test == "TRUE"):
                offset += 2 * argument
                stack += [top] if keeps else []
        elif name in ("TO_BOOL", "UNARY_NOT") and has_truth:
            stack[-1] = bool(stack[-1]) == (name == "TO_BOOL")
        elif name == "IS_OP" and stack[1:] and any(x is None for x in stack[-2:]):
            stack.append((stack.pop() is stack.pop()) != bool(argument))
        elif name in ("LOAD_FAST", "LOAD_FAST_BORROW") and argument < len(code.co_varnames):
            if code.co_varnames[argument] not in (variables := frame.f_locals):
                return
            stack.append(variables[code.co_varnames[argument]])
        elif name == "LOAD_CONST":
            stack.append(code.co_consts[argument])
        elif name == "LOAD_COMMON_CONSTANT":  # from Python 3.15 on, None, True and False are among these
            stack.append(
                next(
                    step.argval
                    for step in dis.get_instructions(code)
                    if step.opname == name and step.arg == argument
                )
            )
        elif name == "COPY" and argument == 1 and stack:
            stack.append(stack[-1])
        elif name == "POP_TOP" and stack:
            stack.pop()
        elif name not in _WITHOUT_EFFECT:
            return


def harmless_answer(frame: FrameType) -> bool | None:
    """For the bool that the frame is testing: an answer after which it goes on as it would after either.

    It is the one for which Python drops the bool, as it does a true one in `bool and other`.
    """
    code, offset = frame.f_code.co_code, frame.f_lasti
    name, _, following = _instruction(code, offset)
    start = offset
    while dis.opname[code[start - 2]] == "EXTENDED_ARG":
        start -= 2
    copies = 2 if code[start - 2 : start] == _COPY_OF_TOP else 1
    if name == "TO_BOOL":
        while (step := _instruction(code, following))[0] == "EXTENDED_ARG":
            following = step[2]
        name = step[0]
    if name not in _JUMPS or "NONE" in name:
        return None
    answer = _JUMPS[name][0] == "FALSE"
    states = set(_states(frame, offset, [not answer] * copies))
    return None if states.isdisjoint(_states(frame, offset, [answer] * copies)) else answer
