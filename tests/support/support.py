"""What the tests share: checking a graph with onnx, and running it in onnxruntime."""

import itertools
import platform
import re

import numpy as np
import onnx
import remote_runtime

import oxtrace

PROCESSOR = "Arm" if platform.machine().lower() in ("aarch64", "arm64") else "x86"
# Of the largest magnitude in a result: how far the optimizer's rounding may move it.
_ROUNDING = {"float16": 1e-2, "float32": 1e-3, "float64": 1e-6}
_RANDOM_OPS = re.compile(b"RandomUniform|RandomNormal|Multinomial|Dropout")


def _assert_alike(optimized, plain):
    if isinstance(plain, list):
        for pair in zip(optimized, plain, strict=True):
            _assert_alike(*pair)
    elif isinstance(plain, np.ndarray):
        assert (optimized.dtype, optimized.shape) == (plain.dtype, plain.shape)
        if optimized.tobytes() == plain.tobytes():
            return
        note = "onnxruntime's optimizer changes the result"
        if plain.dtype.name in _ROUNDING:
            scale = float(np.abs(plain[np.isfinite(plain)]).max(initial=1e-2))
            np.testing.assert_allclose(optimized, plain, 0, _ROUNDING[plain.dtype.name] * scale, err_msg=note)
        else:
            np.testing.assert_array_equal(optimized, plain, note)


class Sessions:
    """Saved bytes in plain onnxruntime, with its optimizer on and off. Both must load, and agree."""

    def __init__(self, source):
        start = remote_runtime.RemoteSession if remote_runtime.PYTHON else remote_runtime.local_session
        self.optimized, self.plain = start(source), start(source, optimizes=False)
        self._is_random = isinstance(source, bytes) and len(source) < 1 << 20 and _RANDOM_OPS.search(source)

    def run_both(self, feeds):
        return self.optimized.run(None, feeds), self.plain.run(None, feeds)

    def run(self, names, feeds):
        results = self.optimized.run(names, feeds)
        if not self._is_random:
            _assert_alike(results, self.plain.run(names, feeds))
        return results

    def __getattr__(self, name):
        return getattr(self.optimized, name)


def session(model):
    """The sessions for a Graph, a ModelProto, bytes or a path."""
    if isinstance(model, oxtrace.Graph):
        model = model.to_bytes()
    elif isinstance(model, onnx.ModelProto):
        model = model.SerializeToString()
    return Sessions(model if isinstance(model, bytes) else str(model))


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
