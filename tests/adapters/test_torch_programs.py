"""Random programs with size tests, `try` blocks, assertions and helpers in another file, beside plain torch.

OXTRACE_PROGRAMS=5000 makes a long run.
"""

import os
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import wrapped_helpers
from support import checked, session
from torch_support import traced

import oxtrace

COUNT = int(os.environ.get("OXTRACE_PROGRAMS", 60))
SIZES = [(0, 2), (1, 1), (2, 3), (3, 2), (4, 4), (5, 1), (10, 3), (13, 7)]

NUMBERS = ["x.shape[0]", "x.shape[1]", "len(x)", "x.numel()", "(len(x) + 1) // 2", "max(len(x) - 2, 1)"]
NUMBERS += ["min(*x.shape, 4)", "x.size(0) % 3"]
STEPS = [
    *("x = x + {k}", "x = x * ({n} + 1)", "x = x / ({n} + 1) ** 0.5", "x = x.t()", "x = x.flip(0)"),
    *("x = x[:{k}]", "x = x[1:]", "x = x[: {n}]", "x = F.pad(x, (0, 0, 0, {k}))", "x = torch.cat([x, x])"),
    *(
        "x = x - x[0]",
        "x = x - x.sum(0)",
        "x = x + torch.arange(x.shape[1])",
        "x = x * torch.ones({k}).sum()",
    ),
    *(
        "x = x.clone(); x[:1] += {k}",
        "x = x * ({n} > {k})",
        "saved = x",
        "x = x + saved.sum()",
        "x = x * (1 / ({n}))",
    ),
    *("assert {test}", "torch._check({size_test})", "torch._assert({test}, f'{{x.shape}}')"),
]
HELPERS = [
    "by_isinstance",
    "by_isscalar",
    "by_isinstance",
    "by_type",
    "by_tensor_type",
    "by_symint",
    "by_text",
]
HELPERS += ["by_type_if_small", "by_key", "refuses_tracing", "refuses_proxies", "needs_a_number"]


class Writer:
    def __init__(self, seed):
        self.choose = random.Random(seed)

    def __getitem__(self, kind):
        pick = self.choose.choice
        if kind == "k":
            return self.choose.randrange(1, 5)
        if kind == "n":
            return pick(NUMBERS)
        size_tests = ["{n} > {k}", "{n} == {k}", "{n} != {k}", "{n} % 2 == 0", "{n} <= {n}", "{n} > 0"]
        others = [
            "{size_test} and {size_test}",
            "not {size_test} or {size_test}",
            "{n} in (1, {k})",
            "x.numel()",
        ]
        others += ["x.sum() > -1000", "(x > 0).sum().item() != {k}"]
        return pick(size_tests * 2 + (others if kind == "test" else [])).format_map(self)

    def statement(self, depth):
        kind = self.choose.random()
        if kind < 0.25 and depth < 2:
            otherwise = ["else:", *self.block(depth + 1)] if self.choose.random() < 0.5 else []
            return [f"if {self['test']}:", *self.block(depth + 1), *otherwise]
        if kind < 0.33 and depth < 2:
            caught = self.choose.choice(["Exception", "Exception", "AssertionError", "ValueError"])
            return ["try:", *self.block(depth + 1), f"except {caught}:", *self.block(depth + 1)]
        if kind < 0.39:
            return [f"x = helpers.{self.choose.choice(HELPERS)}(x, {self['n']} + 1)"]
        if kind < 0.44 and depth:
            return [self.choose.choice(["raise ValueError(f'{len(x)} rows')", "return x"])]
        return [self.choose.choice(STEPS).format_map(self)]

    def block(self, depth, most=2):
        count = self.choose.randint(1, most)
        return [f"    {line}" for _ in range(count) for line in self.statement(depth)]

    def program(self):
        return "\n".join(["def program(x):", "    saved = x", *self.block(0, 4), "    return x + 0"])


def outcome(compute):
    try:
        return compute()
    except Exception as error:
        return error


def is_traced_rightly(source):
    """False if tracing raises."""
    names = {"torch": torch, "F": F, "helpers": wrapped_helpers}
    exec(source, names)
    g = outcome(lambda: traced(names["program"], {"x": ["n", "m"]}))
    if isinstance(g, Exception):
        is_the_programs = isinstance(g, AssertionError | ValueError) or "while tracing" in str(g)
        if not (is_the_programs or isinstance(g, oxtrace.TraceError) or "Expected cond" in str(g)):
            raise g
        return False
    runner = session(checked(g))
    for size in SIZES:
        x = np.random.default_rng(size).standard_normal(size).astype(np.float32)
        expected = outcome(lambda x=x: names["program"](torch.tensor(x)).numpy())
        actual = outcome(lambda x=x: runner.run(None, {"x": x})[0])
        if isinstance(expected, IndexError):  # torch's own check of an empty tensor, which ONNX may lack
            continue
        if isinstance(expected, Exception):
            assert isinstance(actual, Exception), f"torch fails at {size}"
        elif isinstance(actual, Exception):
            # The `except` that torch takes for an empty tensor has no part in the model, which fails there.
            assert "try:" in source and "x[0]" in source, f"the model fails at {size}: {actual}"
        else:
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, strict=True, err_msg=str(size))
    return True


def test_a_test_of_type_that_shows_only_at_uneven_sizes_is_found():
    assert not is_traced_rightly(
        "def program(x):\n    assert x.shape[0] > 3\n    return helpers.by_type_if_small(x, x.numel() + 1)"
    )


def test_a_side_that_fails_only_for_an_exporter_is_not_dropped():
    assert not is_traced_rightly(
        "def program(x):\n"
        "    if x.numel() == 0:\n"
        "        x = helpers.by_key(helpers.refuses_tracing(x, 2), x.shape[1])\n"
        "    return x + 1"
    )


@pytest.mark.parametrize("first", range(0, COUNT, 60))
def test_random_programs_are_right_or_refused(first):
    traceable = 0
    for seed in range(first, first + 60):
        source = Writer(seed).program()
        try:
            traceable += is_traced_rightly(source)
        except Exception as error:
            error.add_note(f"seed {seed}:\n{source}")
            raise
    assert traceable >= 30
