"""Looking inside a graph: what it shows is what its file holds."""

import gc
import weakref

import numpy as np
import onnx
import programs
import pytest
from models import floats, function, load, node_cases, parse
from onnx import helper, numpy_helper
from support import dims

import oxtrace
from oxtrace import op
from oxtrace._derive.driver import copy


def names(tensors):
    return ["" if tensor is None else tensor.name for tensor in tensors]


def assert_shows(nodes, protos):
    assert len(nodes) == len(protos)
    for node, proto in zip(nodes, protos, strict=True):
        assert (node.op_type, node.domain, node.name) == (proto.op_type, proto.domain, proto.name)
        assert (names(node.inputs), names(node.outputs)) == (proto.input, proto.output)
        assert all(tensor is None or tensor.producer is node for tensor in node.outputs)
        assert all(tensor is None or node in tensor.users for tensor in node.inputs)
        assert list(node.attributes) == [attribute.name for attribute in proto.attribute]
        for attribute in proto.attribute:
            ours, theirs = node.attributes[attribute.name], helper.get_attribute_value(attribute)
            if isinstance(theirs, onnx.GraphProto):
                assert_shows(ours.nodes, theirs.node)
                assert names(ours.inputs) == [value.name for value in theirs.input]
                assert names(ours.outputs) == [value.name for value in theirs.output]
            elif isinstance(theirs, onnx.TensorProto):
                assert ours.tobytes() == numpy_helper.to_array(theirs).tobytes() or ours.dtype == object
            elif isinstance(theirs, bytes):
                assert ours == theirs.decode()
            elif attribute.type in (attribute.INT, attribute.INTS, attribute.FLOAT, attribute.FLOATS):
                np.testing.assert_array_equal(ours, theirs)


def assert_shows_its_file(g):
    before = g.to_bytes()
    graph = onnx.ModelProto.FromString(before).graph
    assert_shows(g.nodes, graph.node)
    written = {name for node in graph.node for name in node.output if name}
    assert written | {value.name for value in (*graph.input, *graph.initializer)} <= g.values.keys()
    assert all(tensor.name == name and tensor.graph is g for name, tensor in g.values.items())
    assert g.to_bytes() == before


def guarded():
    with oxtrace.trace() as g:
        ids = g.input("ids", np.int64, [oxtrace.Dim("n", max=8)])
        table = g.parameter("table", np.arange(40, dtype=np.float32).reshape(10, 4))
        _unused = ids * 77
        x = oxtrace.nn.functional.embedding(ids, table) + table[: ids.shape[0]]
        g.output("y", oxtrace.cond(x.sum() > 0, lambda: x * 2, lambda: x - 3))
        g.output("count", oxtrace.ones(3) * ids.shape[0])
    return g


@pytest.mark.parametrize("make", [guarded, programs.operators, programs.control_flow, programs.guards])
def test_a_trace_shows_its_file(make):
    g = make()
    g = g if isinstance(g, oxtrace.Graph) else oxtrace.load(g)
    assert_shows_its_file(g)
    assert_shows_its_file(oxtrace.load(g.to_bytes()))
    assert_shows_its_file(copy(g))


def test_the_operator_cases_show_their_files():
    for case in node_cases()[::7]:
        g = oxtrace.load(case.model)
        assert_shows_its_file(g)
        assert_shows_its_file(copy(g))
        for output, expected in zip(case.model.graph.output, case.data_sets[0][1], strict=True):
            if isinstance(expected, np.ndarray) and (shape := g.values[output.name].shape) is not None:
                assert all(
                    not isinstance(a, int) or a == b for a, b in zip(shape, expected.shape, strict=True)
                )


def test_a_loaded_model_has_inferred_types():
    g = load(
        """m (float[N, 4] x) => (float[N, odd] y) { h = MatMul(x, w)  t = Transpose(h)  s = Shape(t)
        y = Concat <axis = 1> (h, x) }""",
        w=np.ones((4, 3), np.float32),
    )
    assert {name: dims(tensor) for name, tensor in g.values.items()} == {
        "x": ("N", 4),
        "w": (4, 3),
        "h": ("N", 3),
        "t": (3, "N"),
        "s": (2,),
        "y": ("N", 7),
    }
    assert g.values["s"].dtype == np.int64 and g.values["h"].shape[0] == g.inputs["x"].shape[0]
    assert [node.op_type for node in g.values["h"].users] == ["Transpose", "Concat"]
    assert g.outputs["y"].producer is g.nodes[-1] and g.nodes[-1].attributes == {"axis": 1}
    assert g.values["w"].producer is None and g.values["w"].numpy().sum() == 12
    assert dims(g.outputs["y"]) == ("N", "odd")


def test_a_model_that_cannot_be_called_shows_what_it_declares():
    g = load("m (float[2] x, float[3] z) => (float[2] y) { h = Add(x, z)  y = Relu(h) }")
    assert g.values["h"].shape is None and g.values["y"].shape == (2,)


def test_bodies_and_functions_are_reached_through_their_nodes():
    g = load(
        """m (bool c, float[N] x) => (float[N] y) { h = local.Scale <by = 2.0> (x)
        y = If (c) <then_branch = a () => (r) { r = Neg(h) }, else_branch = b () => (h) {}> }"""
        + function("Scale <by> (p) => (q) { k = Constant <value_float: float = @by> ()  q = Mul(p, k) }"),
        domains=["local"],
    )
    call, branch = g.nodes
    assert [node.op_type for node in call.function.nodes] == ["Constant", "Mul"] and branch.function is None
    assert call.function[0].attributes == {"value_float": "@by"}
    assert g.values["h"].users == list(branch.attributes["then_branch"])
    assert names(branch.attributes["else_branch"].outputs) == ["h"] and dims(g.values["r"]) == ("N",)
    assert "k" not in g.values


def test_an_open_trace_shows_what_it_has_so_far():
    with oxtrace.trace() as g:
        x = g.input("x", np.float32, [2])
        with oxtrace.scope("block"):
            y = op.LeakyRelu(x, alpha=0.5)
        assert (y.producer.op_type, y.producer.scope, x.users) == ("LeakyRelu", "block", [y.producer])
        unused = op.Neg(x)
        g.output("z", g.values[y.name] + 1)
        assert len(x.users) == 2
    assert [node.op_type for node in g.nodes] == ["LeakyRelu", "Add"]
    assert len(x.users) == 1 and unused.producer.op_type == "Neg"
    g.rename({"z": "out"})
    assert "out" in g.values and "z" not in g.values


def test_nothing_can_be_changed_and_a_wrong_name_suggests_the_nearest():
    g = guarded()
    with pytest.raises(KeyError, match="did you mean 'table'"):
        g.values["tabel"]
    with pytest.raises(AttributeError):
        g.nodes[0].op_type = "Relu"
    for container, key in (g.values, "y"), (g.nodes, 0), (g.nodes[0].attributes, "axis"):
        with pytest.raises(TypeError):
            container[key] = None
    reference = weakref.ref(g)
    del g, container
    gc.collect()
    assert reference() is None


CHAIN = "m (float[N] x) => (float[N] y) {{ a = Abs(x)  b = {}(a)  c = Mul(b, w)  y = Relu(c) }}"


def chain(middle="Sqrt", w=2.0):
    return load(CHAIN.format(middle), w=floats(w))


@pytest.mark.onnxruntime
def test_compare_names_the_first_value_that_differs():
    feeds = {"x": floats(4, -9, np.nan)}
    assert chain().compare(chain(), feeds).ok
    assert chain().compare(chain(w=2.00001), feeds).first_mismatch is None
    assert chain().compare(chain(w=2.00001), feeds, tolerance=1e-7).first_mismatch == "c"
    report = chain().compare(chain("Exp"), feeds)
    assert not report.ok and not report and report.first_mismatch == "b"
    assert "First mismatch: b (3 of 4 differ)" in str(report)
    # The outputs agree here, since Relu hides the difference.
    assert chain(w=-1).compare(chain(w=-2), feeds).first_mismatch == "c"


@pytest.mark.onnxruntime
def test_compare_says_which_difference_is_a_random_draw():
    drawn = chain("RandomUniformLike <seed = 1.0>"), chain("RandomUniformLike <seed = 2.0>")
    report = drawn[0].compare(drawn[1], {"x": floats(1, 2, 3)})
    assert [row.name for row in report.rows if "a random draw" in row.note] == ["b"]


@pytest.mark.onnxruntime
def test_compare_takes_traces_other_shapes_and_narrower_floats():
    g, feeds = guarded(), {"ids": np.array([1, 2])}
    assert g.compare(oxtrace.load(g.to_bytes()), feeds).ok
    half = load(CHAIN.format("Sqrt").replace("float", "float16"), w=np.float16([2]))
    assert chain().compare(half, {"x": floats(2, 3)}).ok
    summed = oxtrace.load(parse("m (float[N] x) => (float[1] y) { a = Abs(x)  y = ReduceSum(a) }"))
    assert "float32[2] against float32[1]" in str(chain().compare(summed, {"x": floats(2, 3)}))


def test_compare_refuses_what_it_cannot_match():
    with pytest.raises(TypeError, match="did you mean 'ids'"):
        guarded().compare(guarded(), {"idz": np.array([1])})
    with pytest.raises(TypeError, match="rename"):
        chain().compare(chain().rename({"y": "z"}), {"x": floats(1)})
