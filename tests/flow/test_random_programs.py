"""Seeded nested programs, through each interface, beside plain Python on torch.

OXTRACE_FLOW_PROGRAMS=3000 makes a long run.
"""

import os
import random
import runpy

import pytest
from flow_support import WAYS, assert_agrees, traced

COUNT = int(os.environ.get("OXTRACE_FLOW_PROGRAMS", 15))
FIRST = int(os.environ.get("OXTRACE_FLOW_FIRST", 0))
BATCH = 15

HEAD = """import types
import torch

def clipped(v, most):
    if v.sum() > most:
        return v - 1
    return v

def program(x):
    a, b, k, scale, flag = x.sum(0), x.sum(0) * 0 + 1, 1, 1.0, False
    grown, rows = x * 1, [a * 1]
    state = types.SimpleNamespace(value=a * 2, count=0)
    table = {"value": b * 3}
    memory = a * 0
    tail = memory[1:]
"""
RESULT = "return a + 0, b * scale + k + flag, grown + 0, torch.stack(rows), state.value + state.count, table['value'] + 0, memory + 0, tail + 0"  # noqa: E501
CHOICES = {
    "v": ["a", "b", "state.value", "table['value']", "memory", "rows[-1]", "grown.sum(0)"],
    "target": ["a", "b", "state.value", "table['value']"],
    "n": ["len(x)", "x.shape[0] // 2", "k", "len(grown)", "state.count", "len(rows)"],
    "c": ["1", "2", "3"],
    "simple": [
        *("{n} > {c}", "{n} == {c}", "{n} % 2", "{v}.sum() > {c} + 0.37", "{v}[0] < 0.123", "flag", "True"),
        *("scale < 0.9", "{n} in (1, 4)", "0 < {n} < 3"),
    ],
    "test": [
        *["{simple}"] * 4,
        *("not {simple}", "{simple} and {simple}", "{simple} or {simple}", "len(x) and x[0, 0] > 0"),
    ],
    "step": [
        *("{target} = {v} * 0.5 + {c}", "{target} = ({v} - {v}).tanh()", "a, b = b * 1, a * 1"),
        *("{target} = {v} + 1 if {test} else {v} - 1", "{target} = clipped({v} + 0, {c} + 0.41)"),
        *("k = (k + {c}) % 5", "k = {n} % 4", "scale *= 0.5", "flag = bool({test})", "state.count += 1"),
        *("memory += {c}", "tail *= 0.5", "memory[0] = {v}[1]", "rows.append({v} * 1)", "b = b + {n}"),
        *("grown = torch.cat([grown[:6], {v}[None]])", "grown = grown[1:] * 1", "t = {v} + 1; a = t.sin()"),
        "a = a + torch.stack([a * 0] + [r * {c} for r in x if r[0] > 0]).sum(0)",
    ],
}


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def __getitem__(self, kind):
        return self.random.choice(CHOICES[kind]).format_map(self)

    def loop(self, depth):
        i = f"i{depth}"
        head, first = self.random.choice(
            [
                (f"for {i} in range({self['n']} % 4):", f"b = b + {i}"),
                (f"for {i} in range(len(x)):", f"a = a + x[{i}]"),
                (f"for {i} in x:", f"a = a * 0.5 + {i}"),
                (f"for {i} in (1, 2):", f"b = b * 0.5 + {i}"),
                (f"while {i} < 3 and ({self['test']}):", f"{i} += 1"),
                ("while True:", f"{i} += 1\n    if {i} > {self['n']} % 3: break"),
            ]
        )
        body = [*f"    {first}".split("\n"), *self.block(depth + 1, is_in_loop=True)]
        otherwise = ["else:", *self.block(depth + 1)] if self.random.random() < 0.15 else []
        return [f"{i} = 0", head, *body, *otherwise]

    def statement(self, depth, is_in_loop):
        kind = self.random.random()
        if kind < 0.25 and depth < 3:
            then = self.block(depth + 1, is_in_loop, may_jump=True)
            otherwise = ["else:", *self.block(depth + 1, is_in_loop)] if self.random.random() < 0.5 else []
            return [f"if {self['test']}:", *then, *otherwise]
        if kind < 0.42 and depth < 2:
            return self.loop(depth)
        if kind < 0.45:
            return [f"assert {self['v']}.sum() < 9.3 or {self['n']} == 1"]
        return [self["step"]]

    def block(self, depth, is_in_loop=False, may_jump=False, most=2):
        lines = [x for _ in range(self.random.randint(1, most)) for x in self.statement(depth, is_in_loop)]
        if may_jump and self.random.random() < 0.4:
            lines.append(self.random.choice([RESULT, *["break", "continue"] * 2 * is_in_loop]))
        return [f"    {line}" for line in lines]

    def program(self):
        return HEAD + "\n".join([*self.block(0, most=4), f"    {RESULT}\n"])


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("first", range(FIRST, FIRST + COUNT, BATCH))
def test_random_programs_agree_with_torch(way, first, tmp_path):
    for seed in range(first + WAYS.index(way), first + BATCH, len(WAYS)):
        (path := tmp_path / f"program_{seed}.py").write_text(source := Writer(seed).program())
        namespace = runpy.run_path(str(path))
        program = namespace["program"]
        try:
            assert_agrees(traced(way, program), program, [0, 1, 2, 5])
        except Exception as error:
            error.add_note(f"seed {seed}:\n{source[len(HEAD) :]}")
            raise
