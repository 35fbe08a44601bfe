"""An int that the model computes gives Python's result, or fails the run where 64 bits cannot hold it."""

import math

import numpy as np
import pytest
import torch
from flow_support import count_ops, traced
from support import session

import oxtrace

both_ways = pytest.mark.parametrize("way", ["script", "wrap"])


def model_of(function, way):
    with oxtrace.trace() as g:
        traced = oxtrace.script(function) if way == "script" else oxtrace.torch.wrap(function)
        g.output("y", traced(g.input("x", np.float64, ["n"])))
    runtime = session(g)
    return lambda n: runtime.run(None, {"x": np.ones(n)})[0]


def masks(x):
    n = x.shape[0] - 6
    return x * (n & 1) + (n & 0b10110) * 2 + (n & -4) * 100 + (5 | n) * 1e4 + (n ^ 3) * 1e6


def two_sizes(x):
    n = x.shape[0]
    return x + 1 if n & (n - 1) == 0 else x * (n ^ (n >> 1))


def shifts(x):
    n = x.shape[0]
    return x * ((n - 6) >> 1) + (n << 2) * 100 + (3 << n % 5) * 1e5 + (1000 >> n) * 1e7


def next_power_by_bits(x):
    return x.new_ones(1 << (x.shape[0] - 1).bit_length())


def next_power_by_logarithm(x):
    return x.new_ones(2 ** math.ceil(math.log2(x.shape[0])))


@both_ways
@pytest.mark.parametrize("function", [masks, two_sizes, shifts, next_power_by_bits, next_power_by_logarithm])
def test_bits_and_powers_are_pythons(function, way):
    model = model_of(function, way)
    for n in (1, 2, 3, 4, 5, 8, 9, 31, 32, 33):
        np.testing.assert_array_equal(model(n), function(torch.ones(n, dtype=torch.float64)))


def power(x):
    return x * (1 / 3 ** x.shape[0])


def factorial(x):
    product = 1
    for i in range(x.shape[0]):
        product *= i + 1
    return x * (1 / product)


def fibonacci(x):
    a, b = 1, 1
    for _ in range(x.shape[0]):
        a, b = b, a + b
    return x * (1 / a)


def large_steps(x):
    k = 0
    for _ in x:
        k = k + 2**58
    return x * k


def product_of_items(x):
    large = int(x.sum() * 1e8)
    return x * (1 / (large * large))


@both_ways
@pytest.mark.parametrize(
    ("function", "too_many"),
    [(power, 45), (factorial, 25), (fibonacci, 95), (product_of_items, 40), (large_steps, 40)],
)
def test_an_int_past_64_bits_fails_the_run(function, too_many, way):
    model = model_of(function, way)
    np.testing.assert_allclose(model(15), function(torch.ones(15, dtype=torch.float64)), rtol=1e-12)
    with pytest.raises(Exception, match="an int fits 64 bits"):
        model(too_many)


def same_padding(x):
    for _ in range(9):
        n = x.shape[0]
        total = 1 if n % 2 == 0 else 3 - n % 2
        x = x.new_ones((n + total - 3) // 2 + 1) * x.sum()
    return x


def by_remainders(x):
    n = x.shape[0]
    odd = n % 2 + 5 if n % 2 != 0 else -7
    last = n % 3 if n % 3 > 1 else 40
    first = 9 if n >= 1 else n - 2
    return x.sum() + odd + last * 100 + first * 1e4


@both_ways
@pytest.mark.parametrize("function", [same_padding, by_remainders])
def test_a_choice_between_two_numbers_is_pythons(function, way):
    model = model_of(function, way)
    for n in (*range(1, 14), 257, 600):
        np.testing.assert_array_equal(model(n), function(torch.ones(n, dtype=torch.float64)), strict=True)


@both_ways
def test_a_choice_between_two_numbers_needs_no_if(way):
    assert count_ops(traced(way, by_remainders), "If") == 0
