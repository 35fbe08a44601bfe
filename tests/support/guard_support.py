"""Runs a graph's saved bytes in plain onnxruntime, with its optimizer on and off."""

import re

import numpy as np
import onnx
import pytest
import remote_runtime


def sessions(model):
    for optimizes in True, False:
        yield remote_runtime.local_session(model.SerializeToString(), optimizes)


def gives(graph, feeds, *expected, tolerance=0):
    model = graph.to_proto()
    onnx.checker.check_model(model, full_check=True)
    for session in sessions(model):
        for result, wanted in zip(session.run(None, feeds), map(np.asarray, expected), strict=True):
            assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
            if tolerance:
                np.testing.assert_allclose(result, wanted, rtol=tolerance, atol=tolerance)
            else:
                np.testing.assert_array_equal(result, wanted)


def _prune(graph):
    """Drops the nodes that no output needs. Returns the names that are read."""
    needed = {output.name for output in graph.output}
    for i in reversed(range(len(graph.node))):
        node = graph.node[i]
        if needed.isdisjoint(node.output):
            del graph.node[i]
            continue
        needed.update(node.input)
        for attribute in node.attribute:
            needed |= _prune(attribute.g)
    return needed


def fails(graph, feeds, need=""):
    """Each output alone must fail too, once all that it does not need is gone."""
    for kept in range(len(graph.outputs)):
        model = graph.to_proto()
        del model.graph.output[kept + 1 :], model.graph.output[:kept]
        _prune(model.graph)
        for session in sessions(model):
            with pytest.raises(Exception, match=f"(?s)ONNXRuntimeError.*{re.escape(need)}"):
                session.run(None, feeds)
