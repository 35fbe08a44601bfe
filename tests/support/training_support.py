"""Runs a graph as a torch module on arrays, and compares what it gives."""

import numpy as np
import onnx
import torch

from oxtrace._data.arrays import as_array

TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 1e-4, "float64": 1e-6}


def plain(value):
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, torch.Tensor):
        return as_array(value.detach().contiguous())
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def results_of(module, feeds):
    results = module(**feeds)
    return plain(results if isinstance(results, tuple) else [results])


def assert_close(actual, expected):
    if expected is None:
        assert actual is None
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair)
    elif tolerance := TOLERANCES.get(expected.dtype.name):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        wide = actual.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_allclose(*wide, rtol=tolerance, atol=tolerance)
    elif expected.dtype.isbuiltin == 2:  # a float8, or an integer that torch holds in a byte
        np.testing.assert_array_equal(actual.astype(np.float32), expected.astype(np.float32), strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)
