"""`to_ir` against onnx_ir's own reader."""

import numpy as np
import onnx_ir
import pytest
import shape_accuracy
from onnx import TensorProto, helper, numpy_helper

import oxtrace
from oxtrace import op

F = np.float32


def assert_as_onnx_ir_reads_it(model):
    g = oxtrace.load(model)
    assert onnx_ir.to_proto(g.to_ir()) == onnx_ir.to_proto(onnx_ir.from_proto(g.to_proto()))


def test_to_ir_is_the_same_model_and_shares_large_weights():
    weight = np.ones((100, 100), F)
    with oxtrace.trace() as g, oxtrace.scope("s"):
        x = g.input("x", F, ["n", 100])
        y = op.Clip(op.MatMul(x, g.parameter("w", weight)), None, op.Constant(value=F(3)))
        y = oxtrace.function(lambda v: op.Transpose(v, perm=[1, 0]))(op.Add(y, op.Constant(value=weight)))
        g.output("y", oxtrace.cond(x.shape[0] > 1, lambda: op.Elu(y, alpha=0.5), lambda: y))
        g.output("text", ["a", "b"])
        g.metadata["k"] = "v"
    model = g.to_ir()
    assert np.shares_memory(model.graph.initializers["w"].const_value.numpy(), weight)
    assert onnx_ir.to_proto(model) == onnx_ir.to_proto(onnx_ir.from_proto(g.to_proto()))


def test_changing_one_value_or_node_leaves_its_likes_alone():
    with oxtrace.trace() as g:
        g.output("y", op.Elu(op.Elu(op.Elu(g.input("x", F, ["n"]), alpha=2), alpha=2), alpha=2))
    first, second, _ = g.to_ir().graph
    first.outputs[0].dtype = onnx_ir.DataType.DOUBLE
    first.attributes["alpha"] = onnx_ir.AttrFloat32("alpha", 3)
    with pytest.raises(TypeError, match="frozen"):
        first.outputs[0].shape[0] = 1
    assert second.outputs[0].dtype == onnx_ir.DataType.FLOAT and second.attributes["alpha"].value == 2


def annotated_model():
    def info(name, shape=(0, "n", None, 300)):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    weights = [numpy_helper.from_array(np.arange(300, dtype=F) + i, name) for i, name in enumerate("wvu")]
    weights[0].doc_string = "a weight"
    branch = helper.make_graph(
        [helper.make_node("Add", ["b", "u"], ["c"])], "branch", [], [info("c")], weights[2:]
    )
    nodes = [
        helper.make_node("Clip", ["a", "", "top"], ["b"], doc_string="out of order"),
        helper.make_node("Sum", ["x", "w", "v"], ["a"], "sum"),
        helper.make_node("Dropout", ["a"], ["kept", ""]),
        helper.make_node("If", ["p"], ["y"], then_branch=branch, else_branch=branch),
    ]
    helper.set_metadata_props(nodes[1], {"origin": "a layer"})
    inputs = [
        info("x"),
        info("top", []),
        info("w", [300]),
        helper.make_tensor_value_info("p", TensorProto.BOOL, []),
    ]
    infos = [info("a"), info("b"), info("kept", None), info("v", [300])]
    infos[0].doc_string = "a sum"
    infos[1].type.tensor_type.shape.dim[1].denotation = "DATA_BATCH"
    graph = helper.make_graph(nodes, "main", inputs, [info("y"), info("x")], weights[:2], "a graph", infos)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=11)


def add_quantization_note(model):
    note = model.graph.quantization_annotation.add(tensor_name="a")
    note.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="v")


def add_devices(model):
    model.configuration.add(name="pair", num_devices=2)
    model.graph.node[1].device_configurations.add(configuration_id="pair", pipeline_stage=1)


@pytest.mark.parametrize("change", [lambda model: None, add_quantization_note, add_devices])
def test_a_loaded_model_keeps_its_notes(change):
    model = annotated_model()
    change(model)
    assert_as_onnx_ir_reads_it(model)
    helper.set_metadata_props(model.graph.initializer[1], {"kind": "bias"})  # onnx_ir would write it twice
    assert oxtrace.load(model).to_ir().graph.initializers["v"].const_value.metadata_props == {"kind": "bias"}


def test_operator_cases():
    cases = list(shape_accuracy.tensor_cases())
    assert len(cases) > 1500
    for case in cases:
        assert_as_onnx_ir_reads_it(case.model)


def test_sparse_initializers_are_not_dropped():
    model = annotated_model()
    values, indices = numpy_helper.from_array(F([1]), "sparse"), numpy_helper.from_array(np.int64([0]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [4]))
    with pytest.raises(oxtrace.ModelError, match="sparse initializers"):
        oxtrace.load(model).to_ir()


def test_a_type_that_onnx_ir_lacks_is_named():
    with oxtrace.trace() as g:
        g.output("y", op.ZipMap(g.input("x", F, [1, 2]), classlabels_int64s=[0, 1]))
    with pytest.raises(oxtrace.ModelError, match="Map types"):
        g.to_ir()
