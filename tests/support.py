"""What the tests share: checking a graph with onnx, and running it in onnxruntime."""

import itertools

import numpy as np
import onnx
import remote_runtime

import oxtrace


def session(model):
    """An onnxruntime session for a Graph, a ModelProto, bytes or a path."""
    if isinstance(model, oxtrace.Graph):
        model = model.to_bytes()
    elif isinstance(model, onnx.ModelProto):
        model = model.SerializeToString()
    source = model if isinstance(model, bytes) else str(model)
    return (remote_runtime.RemoteSession if remote_runtime.PYTHON else remote_runtime.local_session)(source)


def checked(graph):
    """The graph's ModelProto, once it has passed onnx's full check."""
    model = graph.to_proto()
    onnx.checker.check_model(model, full_check=True)
    return model


def run(graph, **feeds):
    """Checks the graph and runs it. One output gives an array, several a list."""
    outputs = session(checked(graph)).run(None, {name: np.asarray(feed) for name, feed in feeds.items()})
    return outputs[0] if len(outputs) == 1 else outputs


def op_types(graph):
    return [node.op_type for node in graph.to_proto().graph.node]


def dims(tensor):
    """A shape with each symbolic size as its text."""
    return tuple(size if isinstance(size, int) else str(size) for size in tensor.shape)


def with_each_allocation_failing(action):
    """Runs `action` with its first allocation failing, then its second, and so on until none is left to fail.

    Gives the count of runs and, by its number, the result of each that raised no MemoryError. It needs the
    debug build.
    """
    results = {}
    for count in itertools.count(1):
        oxtrace._core._fail_allocation(count)
        try:
            results[count] = action()
        except MemoryError:
            continue
        finally:
            left = oxtrace._core._fail_allocation(0)
        if left:
            return count, results
