"""Arithmetic on sizes at opsets that lack the op for it."""

import numpy as np
import pytest
from support import run

import oxtrace


@pytest.mark.parametrize("opset", [7, 9, 10])
def test_remainders_and_quotients_are_pythons(opset):
    def sizes(n, m):
        return [n % 3, (n - 7) % 3, (n - 7) // 3, (n - 7) % m, n % -m, (n - 7) // -m]

    with oxtrace.trace(opset=opset) as g:
        for i, size in enumerate(sizes(*g.input("x", np.float32, ["n", "m"]).shape)):
            g.output(f"y{i}", size)
    for n in range(12):
        for m in (1, 2, 5):
            assert list(map(int, run(g, x=np.zeros((n, m), np.float32)))) == sizes(n, m)
