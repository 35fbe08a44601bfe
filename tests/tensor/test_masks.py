"""What is proved of a mask costs no node, and no proof changes a result."""

import itertools
import os
import random

import numpy as np
import pytest
import torch
from support import op_types, run

import oxtrace
from oxtrace.nn import functional as F

ROUNDS = int(os.environ.get("OXTRACE_RANDOM_CALLS", "150"))


def attention(source, opset=21, keys="n"):
    """`source` makes the mask from `lib`, the sizes `n` and `m`, and their positions `rows` and `columns`."""

    def attend(lib, sdpa, q, k):
        n, m = q.shape[2], k.shape[2]
        names = {"lib": lib, "n": n, "m": m, "rows": lib.arange(n)[:, None], "columns": lib.arange(m)}
        return sdpa(q, k, k, eval(source, names | {"inf": np.inf}))

    with oxtrace.trace(opset=opset) as g:
        q, k = g.input("q", np.float32, [1, 2, "n", 4]), g.input("k", np.float32, [1, 2, keys, 4])
        g.output("y", attend(oxtrace, F.scaled_dot_product_attention, q, k))
    sizes = {
        "n": [(1, 1), (3, 3), (5, 5)],
        "n + past": [(1, 1), (1, 4), (4, 6)],
        "m": [(1, 3), (5, 1), (5, 3)],
    }
    for n, m in sizes[keys]:
        q, k = torch.randn(1, 2, n, 4), torch.randn(1, 2, m, 4)
        expected = attend(torch, in_torch, q, k)
        np.testing.assert_allclose(run(g, q=q.numpy(), k=k.numpy()), expected, atol=1e-5, err_msg=source)
    return op_types(g)


def in_torch(q, k, v, mask):
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, mask.expand(q.shape[2], k.shape[2]))


@pytest.mark.parametrize(
    "source", ["rows >= 0", "columns < m", "lib.ones(n, m).bool()", "~(columns < 0) | (rows > 2)"]
)
def test_a_mask_that_is_all_true_is_dropped(source):
    assert not {"Where", "Range", "Expand"} & set(attention(source))


@pytest.mark.parametrize(
    ("source", "keys"),
    [
        ("rows >= columns", "m"),
        ("(rows >= columns) & (rows - columns < 2)", "n"),
        ("(columns <= rows + m - n) & (columns > rows + m - n - 3)", "n + past"),
        ("lib.ones(n, m).tril().bool()", "m"),
        ("lib.ones(n, m).triu(1) == 0", "n"),
        ("lib.full((n, m), -inf).triu(1)", "n"),
        ("lib.zeros(n, m).masked_fill(columns > rows, -inf)", "n"),
        ("lib.where(columns < rows, 0.0, -1e4)", "m"),
    ],
)
def test_rows_that_see_a_key_need_no_zeros(source, keys):
    ops = attention(source, keys=keys)
    assert "Where" not in ops[ops.index("Softmax") :]


def test_the_attention_op_needs_none_either():
    ops = attention("rows >= columns", opset=23)
    assert "Where" not in ops[ops.index("Attention") :]


@pytest.mark.parametrize("opset", [21, 23])
@pytest.mark.parametrize("source", ["rows > columns", "rows <= columns", "lib.ones(n, m).tril(-1).bool()"])
def test_a_row_that_may_see_nothing_gives_zeros(source, opset):
    assert "ReduceSum" in attention(source, opset, keys="m")


def test_a_mask_that_is_a_weight_proves_nothing():
    with oxtrace.trace() as g:
        mask = oxtrace.as_tensor(oxtrace.nn.Buffer(np.ones(3, bool), name="mask"))
        g.output("y", oxtrace.where(mask, g.input("x", np.float32, [3]), 0))
    g.load_state_dict({"mask": np.array([True, False, True])})
    assert run(g, x=np.ones(3, np.float32)).tolist() == [1, 0, 1]


def test_a_dropped_mask_still_broadcasts():
    with oxtrace.trace() as g:
        x = g.input("x", np.float32, ["n"])
        g.output("y", oxtrace.where(oxtrace.arange(x.shape[0])[:, None] >= 0, x, 0))
    assert "Where" not in op_types(g)
    for n in 0, 1, 3:
        assert run(g, x=np.ones(n, np.float32)).shape == (n, n)


def random_mask(pick, depth=0):
    kind, shift = pick(range(7 if depth < 2 else 3)), pick(["-1", "0", "0", "1", "2", "m - n"])
    if kind < 2:
        left, right = pick([*itertools.permutations(["rows", "columns", "0", "m", "n"], 2)][:10])
        return f"({left} {pick(['<', '<=', '>', '>='])} {right} + {shift})" if left != "0" else "(rows >= 0)"
    if kind == 2:
        return f"lib.ones(n, m).{pick(['tril', 'triu'])}({shift}).bool()"
    if kind == 3:
        return f"(~{random_mask(pick, depth + 1)})"
    return f"({random_mask(pick, depth + 1)} {pick('&&|')} {random_mask(pick, depth + 1)})"


def test_random_masks_give_what_torch_gives():
    proved = 0
    for seed in range(ROUNDS):
        pick = random.Random(seed).choice
        source = pick(["{}", "{}", "lib.where({}, 0.0, -inf)"]).format(random_mask(pick))
        ops = attention(source, keys=pick(["n", "m", "n + past"]))
        proved += "Where" not in ops[ops.index("Softmax") :]
    assert ROUNDS / 5 < proved < ROUNDS * 4 / 5
