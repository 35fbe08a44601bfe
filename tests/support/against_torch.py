"""Runs one function on torch's tensors and on ours, and compares dtypes, inferred shapes and values."""

import warnings

import numpy as np
import torch
from support import checked, session

import oxtrace

torch.set_num_threads(1)
OPSETS = (13, 18, 21, 28)
TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 2e-5, "float64": 1e-11}


def sample(rng, dtype, shape):
    """A torch tensor of small numbers of both signs."""
    dtype = getattr(torch, dtype)
    if dtype.is_floating_point:
        return torch.tensor(rng.standard_normal(shape) * 2).to(dtype)
    low, high = (0, 2) if dtype == torch.bool else (-6 * dtype.is_signed, 7)
    return torch.tensor(rng.integers(low, high, shape)).to(dtype)


def dtype_name(tensor):
    return str(tensor.dtype).removeprefix("torch.")


def flat(results):
    return (
        [leaf for item in results for leaf in flat(item)] if isinstance(results, tuple | list) else [results]
    )


def in_torch(function, inputs):
    """The results, or None where torch refuses the call."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return flat(function(torch, *(tensor.clone() for tensor in inputs)))
    except (RuntimeError, IndexError, ValueError, TypeError, NotImplementedError, OverflowError):
        return None


def _portable(tensor):
    """NumPy has no bfloat16, so that crosses the graph's border as float32."""
    return tensor.float() if dtype_name(tensor) == "bfloat16" else tensor


class Traced:
    """`function(torch or oxtrace, *tensors)`, traced once, to be compared at any sizes."""

    def __init__(self, function, dtypes, shapes, opset=21):
        with oxtrace.trace(opset=opset) as self.graph:
            inputs = [
                self.graph.input(f"x{i}", "float32" if dtype == "bfloat16" else dtype, shape).to(dtype)
                for i, (dtype, shape) in enumerate(zip(dtypes, shapes, strict=True))
            ]
            self.results = flat(function(oxtrace, *inputs))
            for i, result in enumerate(self.results):
                self.graph.output(f"y{i}", _portable(result))
        self.session = session(checked(self.graph))

    def compare(self, inputs, expected, sizes=None, tolerance=None):
        actual = self.session.run(None, {f"x{i}": _portable(x).numpy() for i, x in enumerate(inputs)})
        assert len(actual) == len(expected)
        for result, array, truth in zip(self.results, actual, expected, strict=True):
            assert dtype_name(result) == dtype_name(truth)
            assert array.shape == truth.shape
            for size, true_size in zip(result.shape, truth.shape, strict=True):
                assert "unk" in str(size) or eval(str(size), dict(sizes or {})) == true_size, (
                    result,
                    truth.shape,
                )
            limit = tolerance or TOLERANCES.get(dtype_name(truth))
            if truth.is_floating_point():
                np.testing.assert_allclose(
                    array, _portable(truth).numpy(), rtol=limit, atol=limit, err_msg=result.name
                )
            else:
                np.testing.assert_array_equal(array, truth.numpy(), err_msg=result.name)


def check(function, *inputs, opset=21, tolerance=None):
    """On these very tensors, with static shapes."""
    inputs = [torch.as_tensor(x) for x in inputs]
    expected = flat(function(torch, *(x.clone() for x in inputs)))
    traced = Traced(function, map(dtype_name, inputs), [x.shape for x in inputs], opset)
    traced.compare(inputs, expected, tolerance=tolerance)
    return traced.graph
