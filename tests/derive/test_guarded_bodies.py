"""A body's result that waits for a guard is derived as any other."""

import numpy as np
import pytest
from support import run

import oxtrace


@oxtrace.script
def branch(x, scale):
    if scale > 0:
        assert scale < 9
        x = (x.t() * 2).t() + x.sum(1, keepdim=True)
    return x + 1


@oxtrace.script
def loop(x, scale):
    for _ in range(3):
        assert scale < 9
        x = (x.t() / 2).t() + x.sum(1, keepdim=True)
    return x + 1


@pytest.mark.parametrize("is_loaded", [False, True])
@pytest.mark.parametrize("function", [branch, loop])
@pytest.mark.parametrize("rows", [1, 3])
def test_it_gets_the_dtype_and_the_batch_of_the_others(function, is_loaded, rows):
    with oxtrace.trace() as g:
        g.output("y", function(g.input("x", np.float32, [1, 3]), g.input("scale", np.int64, [])))
    g = oxtrace.load(g.to_bytes()) if is_loaded else g
    x = np.arange(rows * 3, dtype=np.float32).reshape(rows, 3)
    for scale in np.array(0), np.array(1):
        expected = np.concatenate([run(g, x=row[None], scale=scale) for row in x])
        derived = g.to(np.float16) if rows == 1 else g.with_shapes({"x": ["batch", 3]})
        np.testing.assert_allclose(run(derived, x=x, scale=scale), expected, 1e-3)
    with pytest.raises(Exception, match="guard"):
        run(derived, x=x, scale=np.array(9))
