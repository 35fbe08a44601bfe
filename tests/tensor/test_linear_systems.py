"""`linalg.inv`, `solve` and `solve_triangular`, against torch."""

import numpy as np
import pytest
import torch
from support import op_types, session
from torch_support import agrees, traced

import oxtrace
from oxtrace import linalg

L = torch.linalg


def regular(a):
    """Far from singular, with its large elements off the diagonal, so that rows have to be swapped."""
    return a + 8 * torch.eye(a.shape[-1]).flip(0)


@pytest.mark.parametrize("size", [1, 3, 12, "n"])
def test_inverse_and_solutions(size):
    def function(a, b):
        a = regular(a)
        return L.inv(a), L.solve(a, b), L.solve(a, b[:, 0]), L.solve(a, a[:, 0]), L.solve(a, b.T, left=False)

    inputs = {"a": [5, size, size], "b": [size, 2]}
    g = agrees(function, inputs, {"n": 4}, {"n": 1})
    assert ("Loop" in op_types(g)) == (size in (12, "n"))


@pytest.mark.parametrize("size", [1, 7, "n"])
@pytest.mark.parametrize("upper", [False, True])
def test_a_triangle_is_all_that_is_read(size, upper):
    def function(a, b):
        a = a / 4 + 2 * torch.eye(a.shape[-1])
        a = a.where(
            torch.ones_like(a).triu().bool() if upper else torch.ones_like(a).tril().bool(), torch.nan
        )
        unit = L.solve_triangular(a, b.mT, upper=upper, left=False, unitriangular=True)
        return L.solve_triangular(a, b, upper=upper), unit

    agrees(function, {"a": ["batch", size, size], "b": [size, 3]}, {"n": 9, "batch": 2}, {"n": 1, "batch": 0})


def test_other_spellings():
    def function(a):
        a = regular(a)
        return a.inverse(), torch.inverse(a), L.inv_ex(a), L.solve_ex(a, a.mT)

    agrees(function, {"a": ["batch", 2, 2]}, {"batch": 3})


def test_a_singular_matrix_fails_the_run():
    runner = session(traced(L.inv, {"a": [2, 2]}).to_proto())
    with pytest.raises(Exception, match="not singular"):
        runner.run(None, {"a": np.float32([[1, 2], [2, 4]])})


def test_sizes_that_would_make_vectors_of_a_matrix_fail_the_run():
    inputs = {"a": ["batch", 3, 3], "b": [3, 3]}
    g = agrees(lambda a, b: L.solve(regular(a), b), inputs, {"batch": 2})
    with pytest.raises(Exception, match="holds matrices"):
        session(g.to_proto()).run(
            None, {"a": np.ones((3, 3, 3), np.float32), "b": np.ones((3, 3), np.float32)}
        )


@pytest.mark.onnxruntime
def test_outside_a_trace():
    np.testing.assert_allclose(linalg.inv(np.float32([[0, 2], [4, 0]])), [[0, 0.25], [0.5, 0]])


def test_bad_operands():
    with oxtrace.trace() as g:
        a = g.input("a", np.float32, [2, 3])
        for call in lambda: linalg.inv(a), lambda: linalg.inv(a[0]), lambda: linalg.solve(a[:, :2], a.T):
            with pytest.raises(oxtrace.ShapeError):
                call()
        with pytest.raises(oxtrace.DTypeError):
            linalg.inv(a[:, :2].long())
