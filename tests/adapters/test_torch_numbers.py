"""Python's arithmetic on sizes: floats, rounding, and the functions of `math`."""

import math
import random

import numpy as np
import pytest
import torch
from support import op_types
from torch_support import agrees, traced

import oxtrace
from oxtrace.torch.proxies.number_functions import symbolic_form as S

IMAGE = {"x": ["h", "w"]}
SIZES = [{"h": h, "w": w} for h, w in [(1, 1), (3, 8), (8, 3), (10, 10), (64, 25), (125, 1000)]]


def as_tensor(formula):
    return lambda x: torch.tensor(formula(*x.shape), dtype=torch.float64)


@pytest.mark.parametrize(
    "formula",
    [
        lambda h, w: S(int)(h) + S(int)(w * 0.3) + S(int)(h > w),
        lambda h, w: S(int)((h - w) / 4) + S(int)((h - w) * 0.7),
        lambda h, w: S(float)(h) / S(float)(w),
        lambda h, w: max(h / w, 1.0) + min(h / w, 1) + max(x / 2 for x in (h, w)),
        lambda h, w: round(h / 2) + 10 * round(h / w) + 100 * round(w * 0.35),
        lambda h, w: S(int)((h * w) ** 0.5) + S(math.isqrt)(w) + S(math.sqrt)(h),
        lambda h, w: S(int)(S(math.log2)(h)) + 10 * S(int)(S(math.log10)(w)) + S(math.log)(h, 2),
        lambda h, w: S(math.exp)(-h) + S(math.sin)(w) + S(math.pow)(h, -2) + S(math.fabs)(h - w),
        lambda h, w: np.sqrt(h) + np.ceil(w / 3) + np.log2(w),
    ],
)
def test_a_formula_of_sizes_gives_pythons_number(formula):
    assert "If" not in op_types(agrees(as_tensor(formula), IMAGE, *SIZES))


def random_formula(chance, depth):
    if not depth:
        return chance.choice(["h", "w", "h", "w", "2", "3", "0.5", "1.25", "0.1", "32.0"])
    a, b = random_formula(chance, depth - 1), random_formula(chance, chance.randrange(depth))
    forms = ["({} + {})", "({} - {})", "({} * {})", "({} / (abs({}) + 1))", "({} // (abs({}) + 2))"]
    forms += ["min({}, {})", "max({}, {})", "int({})", "round({})", "ceil({})", "floor({})", "float({})"]
    return chance.choice(forms).format(a, b)


def test_random_formulas_round_as_python_does():
    chance = random.Random(0)
    names = {f.__name__: S(f) for f in (int, float, min, max, math.ceil, math.floor)}
    texts = [f"{chance.choice(['int', 'round', 'ceil'])}({random_formula(chance, 3)})" for _ in range(60)]
    formulas = [eval(f"lambda h, w: {text} + h", names) for text in texts]
    agrees(lambda x: [torch.tensor(f(*x.shape)) % 1000 for f in formulas], IMAGE, *SIZES)


def test_a_rounded_quotient_is_an_expression_of_the_sizes():
    def padded(x):
        return x.new_zeros([S(int)(math.ceil(S(float)(n) / 32.0) * 32.0) for n in x.shape])

    assert str(traced(padded, IMAGE).outputs["out0"].shape) == "(32*((h + 31) // 32), 32*((w + 31) // 32))"


def test_a_bound_settles_a_comparison_of_floats():
    g = traced(lambda x: x.sin() if x.shape[0] / 4 > 2.5 else x.cos(), {"x": [oxtrace.Dim("n", max=10)]})
    assert "Sin" not in op_types(g)


def test_a_rounded_float_is_a_size_like_any_other():
    def as_square(x):
        side, again = (S(int)(x.shape[0] ** 0.5) for _ in range(2))
        square = x.reshape(side, again)
        assert square.shape[0] == side
        return (square + square.T).reshape(side * side)

    g = agrees(as_square, {"x": ["n"]}, {"n": 1}, {"n": 49})
    assert "If" not in op_types(g)


def test_numbers_from_elements():
    def clipped(x):
        count = S(int)(x[0, 0].abs() * 3) + S(math.floor)(x.sum().abs())
        return (
            x[: max(count, 1)] * S(float)(x.max()),
            x * max(x[0, 0], 0.25),
            min(torch.ones(()), x.sum(), x.mean()),
        )

    agrees(clipped, IMAGE, *SIZES[:4])


def test_sizes_in_torchs_older_spellings():
    def function(x):
        h, w = x.shape
        return (
            S(torch.LongTensor)([h, w]) * 2,
            S(torch.Tensor)([[h / w, 1]]) + x[0, 0],
            x / S(x.shape.numel)(),
        )

    agrees(function, IMAGE, *SIZES[:3])


def test_a_logarithm_of_zero_fails_the_run():
    g = traced(as_tensor(lambda h, w: S(math.log)(h)), IMAGE)
    with pytest.raises(oxtrace.TraceError):
        g(np.zeros((0, 1), np.float32))


def test_other_arguments_are_pythons_business():
    assert (S(int)("11", 2), S(int)(), S(float)("1.5"), S(max)("a", "bc", key=len)) == (3, 0, 1.5, "bc")
    assert (S(min)(iter([3, 2])), S(max)([], default=4), S(print)) == (2, 4, print)
    with pytest.raises(ValueError, match="empty"):
        S(max)([])
