"""Python branches on sizes and on data: the model is right for every size, or tracing raises."""

import itertools
import operator
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import op_types
from torch_support import agrees, traced

import oxtrace
from oxtrace._flow.facts import Claim, Facts

X = {"x": ["n", 4]}
EVERY_SIZE = [{"n": n} for n in range(9)]


def refuses_long_inputs(x):
    if x.shape[0] > 8:
        raise ValueError(f"{x.shape[0]} rows are too many")
    return x + 1


def pads_if_needed(x):
    missing = 6 - x.shape[0]
    return F.pad(x, (0, 0, 0, missing)) if missing > 0 else x


def offsets_by_a_length(x):
    return torch.arange(3) + (0 if x.numel() == 0 else x.shape[0])


def passes_a_comparison_on(x):
    return F.scaled_dot_product_attention(x, x, x, is_causal=x.shape[0] > 1 and x.ndim == 3)


def is_refused_before_it_branches(x):
    rows = x[:1].sum() + torch.zeros(x.shape[0], 2).view(-1, x.shape[0])
    return rows if x.shape[0] else torch.ones(2, 2)


def test_a_side_that_torch_refuses_earlier_is_left_out():
    assert "If" not in op_types(agrees(is_refused_before_it_branches, X, *EVERY_SIZE[1:]))


HARMLESS = [
    refuses_long_inputs,
    pads_if_needed,
    offsets_by_a_length,
    passes_a_comparison_on,
    lambda x: x[:1].expand(x.shape[0], -1) if x.shape[0] != 1 else x[:1],
    lambda x: x[:5] if x.shape[0] > 5 else x,
    lambda x: x.sin() if x.shape[0] else x,
    lambda x: torch.arange(max(len(x) - 2, 1)) * min(x.shape) * max("a", "b", key=len).count("a"),
]


@pytest.mark.parametrize("function", HARMLESS)
def test_a_branch_that_changes_nothing_leaves_no_trace(function):
    assert "If" not in op_types(agrees(function, X, *EVERY_SIZE))


def writes_on_one_side(x):
    y = x * 2
    if x.shape[0] == 1:
        y[0] += 1
    return y


def shares_on_one_side(x):
    a = x * 2
    b = a if x.shape[0] == 1 else x * 2
    a += 1
    return b


def copies_on_one_side(x):
    a = x * 2
    b = F.pad(a, (0, 0, 0, x.shape[0] - 1)) if x.shape[0] > 1 else a
    a += 1
    return b


DIFFERENT = [
    writes_on_one_side,
    shares_on_one_side,
    copies_on_one_side,
    lambda x: x + 1 if x.shape[0] == 1 else x - 1,
    lambda x: x * sorted([x.shape[0], 3])[1],
    lambda x: x + torch.ones(4) if x.shape[0] % 2 else x + torch.zeros(4),
    lambda x: x.sum(0) if x.numel() else torch.ones(4),
    lambda x: x * (1 if x.shape[0] in (2, 5) else 1.5),
    lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=x.shape[0] > 3),
]


@pytest.mark.parametrize("function", DIFFERENT)
def test_a_branch_that_matters_is_decided_when_the_model_runs(function):
    assert "If" in op_types(agrees(function, X, *EVERY_SIZE))


def test_bounds_settle_a_branch():
    g = traced(lambda x: x + 1 if x.shape[0] > 1 else x - 1, {"x": [oxtrace.Dim("n", min=2), 4]})
    (output,) = g.outputs.values()
    assert output.producer.op_type == "Add" and not {"If", "Sub"} & set(op_types(g))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[0] if x.shape[0] == 1 else x,
        lambda x: (x, x) if x.shape[0] > 1 else x,
        lambda x: x.numpy() if x.shape[0] == 1 else x,
        lambda x: next(x * i for i in itertools.count() if i == x.shape[0]),
    ],
)
def test_a_branch_that_no_model_can_hold_names_the_remedy(function):
    with pytest.raises(oxtrace.TraceError, match=r"(?s)test_torch_branches.py:\d+ branches.*Dim\('n', min="):
        traced(function, X)


def test_a_branch_on_data_in_code_without_source_raises():
    with pytest.raises(oxtrace.TraceError, match=r"<string>:1 branches.*oxtrace.cond") as refusal:
        traced(eval("lambda x: x if x.sum() > 0 else -x"), X)
    assert "its source is missing" in refusal.value.__notes__[-1]


def test_a_branch_on_a_size_needs_no_source():
    assert "If" in op_types(agrees(eval("lambda x: x + 1 if x.shape[0] > 2 else -x"), X, *EVERY_SIZE))


def test_an_error_on_every_side_is_the_users_own():
    def function(x):
        raise KeyError("long" if x.shape[0] > 1 else "short")

    with pytest.raises(KeyError, match="long"):
        traced(function, X)


def test_a_tensor_that_escapes_one_side_cannot_be_used():
    kept = []

    def function(x):
        kept.append(x * (2 if x.shape[0] > 1 else 3))
        return x

    with oxtrace.trace() as g, pytest.raises(oxtrace.TraceError, match="escaped"):
        oxtrace.torch.wrap(function)(g.input("x", np.float32, ["n"]))
        g.output("y", kept[0])


def test_what_facts_conclude_is_true():
    rng = random.Random(0)
    operations = [operator.add, operator.sub, operator.mul, oxtrace.sym_min, oxtrace.sym_max]
    operations += [operator.floordiv, operator.mod]

    def expression():
        first, second, operation = rng.randrange(2), rng.randrange(2), rng.choice(operations)
        scale, number, offset = rng.choice([1, 1, -1, 2]), rng.randrange(1, 4), rng.randrange(-4, 5)
        uses_both = rng.random() < 0.4 and operation in operations[:5]
        return lambda *s: scale * operation(s[first], s[second] if uses_both else number) + offset

    with oxtrace.trace() as g:
        sizes = g.input("x", np.float32, ["min", "größe 'b'"]).shape
    concluded = 0
    for _ in range(1000):
        point, facts = (rng.randrange(5), rng.randrange(5)), Facts()
        for _ in range(6):
            function, is_equality = expression(), rng.random() < 0.5
            if isinstance(function(*sizes), oxtrace.Dim):
                claim = Claim(function(*sizes), is_equality)
                truth = function(*point) == 0 if is_equality else function(*point) >= 0
                assert facts.decide(claim) in (None, truth)
                concluded += facts.decide(claim) is not None
                facts.assume(claim, truth)
    assert concluded > 1000


@pytest.mark.parametrize("holds", [True, False])
def test_what_is_known_of_a_maximum_tells_of_its_operand(holds):
    n, facts = oxtrace.Dim("n"), Facts()
    facts.assume(Claim(oxtrace.sym_max(n - 7, 0) - 1, False), holds)
    assert facts.decide(Claim(n - 8, False)) is holds


def is_refused_after_it_branches(x):
    y = x.sin() if x.shape[0] == 3 else x.cos()
    if x.shape[1] > 7:
        raise ValueError("too wide")
    return y.exp()


def test_a_refusal_of_other_sizes_puts_no_if_around_the_whole_call():
    g = agrees(is_refused_after_it_branches, {"x": ["n", "m"]}, {"n": 3, "m": 2}, {"n": 4, "m": 7})
    assert "Exp" in [node.op_type for node in g.nodes]
