"""Models that onnxruntime runs, though they stray from the usual."""

import numpy as np
import onnx
import pytest
from models import linear, wrapped
from support import session

import oxtrace
from oxtrace import ModelError

F = np.float32
X = np.array([[1, -2]], F)


def parsed(imports, nodes):
    return onnx.parser.parse_model(
        f"<ir_version: 10, opset_import: [{imports}]> g (float[1, 2] x) => (float[1, 2] y) {{ {nodes} }}"
    )


@pytest.mark.onnxruntime
@pytest.mark.parametrize("node", ["Identity(h)", "Softmax<axis = 0>(h)", "ai.onnx.ml.Binarizer(h)"])
def test_a_domain_that_is_not_imported_has_its_newest_version(node):
    proto = parsed('"com.microsoft": 1', f"h = com.microsoft.Gelu(x) y = {node}")
    expected, loaded = session(proto).run(None, {"x": X})[0], oxtrace.load(proto)
    assert loaded.to_proto() == proto
    np.testing.assert_allclose(loaded(X), expected)
    np.testing.assert_allclose(session(wrapped(loaded)).run(None, {"x": X})[0], expected)


@pytest.mark.parametrize("call", ["QuickGelu<alpha = 2.0, newer = [1, 2]>(x)", "QuickGelu(x, x)"])
def test_what_a_newer_onnxruntime_adds_to_an_op_is_carried_along(call):
    proto = parsed('"": 21, "com.microsoft": 1', f"y = com.microsoft.{call}")
    caller = wrapped(wrapped(oxtrace.load(proto)))
    node = next(node for node in caller.to_proto().graph.node if node.domain)
    assert (node.attribute, node.input) == (proto.graph.node[0].attribute, proto.graph.node[0].input)
    assert [(y.dtype, y.ndim) for y in caller.outputs.values()] == [(F, 2)]


def test_external_data_with_the_backslashes_of_windows(tmp_path):
    weight, path = np.ones((30, 30), F), tmp_path / "model" / "m.onnx"
    (path.parent / "sub").mkdir(parents=True)
    proto = linear(weight)
    onnx.save(proto, path, save_as_external_data=True, location="sub/w.bin")
    (tmp_path / "w.bin").write_bytes(weight.tobytes())

    def load(location):
        proto.graph.initializer[0].external_data[0].value = location
        path.write_bytes(proto.SerializeToString())
        return oxtrace.load(path).state_dict()["w"]

    for location in ("sub\\w.bin", ".\\sub\\w.bin"):
        np.testing.assert_array_equal(load(location), weight)
    with pytest.raises(ModelError, match="outside the model's folder"):
        load("..\\w.bin")
    (path.parent / "sub\\w.bin").write_bytes((-weight).tobytes())
    np.testing.assert_array_equal(load("sub\\w.bin"), -weight)


@pytest.mark.parametrize("name", ["const@0", "const@3", "const@3_"])
def test_a_weight_that_is_named_like_a_literal(name):
    with oxtrace.trace() as g:
        g.output("y", g.input("x", F, [1, 2]) * g.parameter(name, X) + 3)
    foreign = linear(np.eye(2, dtype=F))
    foreign.graph.initializer[0].name = foreign.graph.node[0].input[1] = name
    for loaded in (oxtrace.load(g.to_bytes()), oxtrace.load(foreign)):
        for graph in (loaded, oxtrace.load(wrapped(loaded).to_bytes())):
            assert list(graph.state_dict()) == [name]
            graph.load_state_dict({name: 0 * graph.state_dict()[name]})
            assert np.ptp(graph(X)) == 0


@pytest.mark.parametrize("place", ["graph", "function"])
@pytest.mark.parametrize("has_configuration", [False, True])
def test_to_ir_drops_no_sparse_initializer(place, has_configuration):
    proto = parsed('"": 21, "local": 1', "y = local.f(x)")
    proto.functions.append(
        onnx.parser.parse_function(
            '<domain: "local", opset_import: ["": 21]> f (x) => (y) '
            "{ y = If<then_branch = a () => (float[1, 2] z) { z = Neg(x) }, "
            "else_branch = b () => (float[1, 2] z) { z = Abs(x) }>(x) }"
        )
    )
    graph = proto.graph if place == "graph" else proto.functions[0].node[0].attribute[0].g
    parts = (onnx.numpy_helper.from_array(np.ones(1, dtype), "s") for dtype in (F, np.int64))
    graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [4]))
    if has_configuration:
        proto.configuration.add(name="two", num_devices=2)
    with pytest.raises(ModelError, match="sparse initializers"):
        oxtrace.load(proto).to_ir()


def test_to_ir_drops_no_training_step():
    proto = linear(np.eye(2, dtype=F))
    proto.training_info.add().algorithm.name = "step"
    with pytest.raises(ModelError, match="training"):
        oxtrace.load(proto).to_ir()
