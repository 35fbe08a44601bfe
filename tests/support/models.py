"""Models written with onnx's own tools, for the tests of loading and calling."""

import warnings

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper
from support import checked, session

import oxtrace


def parse(text, opset=18, ir=10, domains=(), **weights):
    imports = ", ".join([f'"": {opset}', *(f'"{domain}": 1' for domain in domains)])
    model = onnx.parser.parse_model(f"<ir_version: {ir}, opset_import: [{imports}]> {text}")
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(w), name) for name, w in weights.items()
    )
    return model


def load(text, **options):
    return oxtrace.load(parse(text, **options))


def function(text, opset=18):
    return f'<domain: "local", opset_import: ["": {opset}, "local": 1]> {text}'


def floats(*values):
    return np.array(values, np.float32)


def linear(weight, name="linear"):
    size = len(weight)
    return parse(f"{name} (float[N, {size}] x) => (float[N, {size}] y) {{ y = MatMul(x, w) }}", w=weight)


def wrapped(callee, opset=21, **shapes):
    """A trace that only calls the graph, on inputs as it declares them but for these shapes."""
    with oxtrace.trace("wrapper", opset) as g:
        inputs = {
            name: g.input(name, tensor.dtype, shapes[name])
            if name in shapes
            else g.input(name, tensor.value_type)
            for name, tensor in callee.inputs.items()
        }
        outputs = callee(**inputs)
        for i, output in enumerate(outputs if isinstance(outputs, tuple) else [outputs]):
            g.output(f"result.{i}", output)
    return g


def assert_called_alike(model, *feeds, opset=21, **shapes):
    """Calls the model in a trace, and has onnxruntime run both."""
    g = wrapped(oxtrace.load(model), opset, **shapes)
    original, called = session(model), session(checked(g))
    for feed in feeds:
        for ours, theirs, tensor in zip(
            called.run(None, feed), original.run(None, feed), g.outputs.values(), strict=True
        ):
            np.testing.assert_array_equal(ours, theirs, strict=True)
            if tensor.shape is not None:
                assert all(
                    not isinstance(d, int) or d == n for d, n in zip(tensor.shape, ours.shape, strict=True)
                )
    return g


def node_cases():
    """ONNX's own test cases for its operators."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        return collect_testcases()


def weight_names(graph):
    return sorted(tensor.name for tensor in graph.to_proto().graph.initializer)
