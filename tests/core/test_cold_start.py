"""What makes a first trace fast must not change it: lazy imports, and memory in large pieces."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import helper, numpy_helper

import oxtrace
from oxtrace import op


def test_a_first_trace_imports_no_other_feature():
    code = """if True:
        import sys, numpy, oxtrace
        with oxtrace.trace() as g:
            g.output("y", g.input("x", numpy.float32, ["n"]).cumsum(0))
        g.to_bytes()
        print(*sys.modules)
    """
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    parts = {name.split(".")[1] for name in modules if name.startswith("oxtrace.")}
    assert "_graph" in parts and not parts & {"_api", "_compute", "_flow", "_weights", "nn"}


def test_op_is_a_module_that_pickles_by_name(monkeypatch):
    assert pickle.loads(pickle.dumps(op)) is op
    monkeypatch.setattr(op, "Relu", op.Tanh)
    assert op.Relu is op.Tanh is vars(op)["Relu"]


def test_small_weights_of_every_size_stay_whole():
    rng = np.random.default_rng(0)
    arrays = {f"w{i}": rng.integers(256, size=i % 2500, dtype=np.uint8) for i in range(4000)}
    with oxtrace.trace() as g:
        g.output("y", op.Concat(*(g.parameter(name, array) for name, array in arrays.items()), axis=0))
    written = {tensor.name: numpy_helper.to_array(tensor) for tensor in g.to_proto().graph.initializer}
    assert list(written) == list(arrays)
    assert_array_equal(np.concatenate([*written.values()]), np.concatenate([*arrays.values()]))


@pytest.mark.parametrize("count", [1, 12, 25, 127, 128, 20_000])
def test_attributes_have_the_bytes_that_onnx_gives_them(count):
    attributes = {
        "a": -count,
        "b": count / 8,
        "c": "é" * count,
        "d": [-(2**63), *range(count)],
        "e": [0.5] * count,
        "f": ["", "x" * count],
    }
    with oxtrace.trace() as g:
        y = oxtrace.opset("custom", 1).Op(g.input("x", np.float32, ["n" * count]), **attributes)
        g.output("y", oxtrace.annotate(y, np.float32, [count]))
    model = g.to_bytes()
    assert all(helper.make_attribute(*pair).SerializeToString() in model for pair in attributes.items())
    assert helper.make_tensor_value_info("x", 1, ["n" * count]).SerializeToString() in model
