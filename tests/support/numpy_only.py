"""Run by tools/check-install in an environment that has only oxtrace's own dependencies."""

import importlib
import inspect

import numpy as np

import oxtrace
from oxtrace import nn, op

layer = nn.Linear(4, 2)
layer.load_state_dict({"weight": np.ones((2, 4), np.float32), "bias": np.ones(2, np.float32)})
with oxtrace.trace() as g:
    x = g.input("x", np.float32, ["n", 4], example=np.ones((1, 4), np.float32))
    y = g.output("y", op.Relu(layer(x)).softmax(-1))
g.save("model.onnx")
assert oxtrace.load("model.onnx").to_bytes() == g.to_bytes()
assert "kernel_shape" in inspect.signature(op.Conv).parameters

optional_features = [
    ("onnx", g.to_proto),
    ("onnx", g.to_ir),
    ("onnx", g.__str__),
    ("run", lambda: g.run({"x": np.ones((1, 4), np.float32)})),
    ("run", y.numpy),
    ("run", lambda: op.Relu(np.ones(1))),
    ("torch", lambda: importlib.import_module("oxtrace.torch").wrap(abs)),
    ("torch", lambda: importlib.import_module("oxtrace.torch").to_module(g)),
    ("torch", lambda: importlib.import_module("oxtrace.onnxscript").wrap(abs)),
]
for extra, feature in optional_features:
    try:
        feature()
    except ImportError as error:
        assert "pip install" in str(error) and extra in str(error), error
    else:
        raise AssertionError(f"a feature of the extra '{extra}' ran without it")
