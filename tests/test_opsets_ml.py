"""Models of different versions of ai.onnx.ml go into one trace."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto, ValueInfoProto, helper, numpy_helper
from support import checked, session

import oxtrace

TREE = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_featureids": [1, 0, 0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_values": [0.5, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
}
REGRESSOR = TREE | {
    "n_targets": 1,
    "target_treeids": [0, 0],
    "target_nodeids": [1, 2],
    "target_ids": [0, 0],
    "target_weights": [3.0, 4.0],
    "base_values": [0.25],
}
CLASSIFIER = TREE | {
    "classlabels_int64s": [7, 8],
    "class_treeids": [0, 0],
    "class_nodeids": [1, 2],
    "class_ids": [0, 0],
    "class_weights": [0.25, 0.75],
}
ENSEMBLE = {
    "n_targets": 1,
    "tree_roots": [0],
    "nodes_featureids": [0],
    "nodes_modes": numpy_helper.from_array(np.uint8([0])),
    "nodes_splits": numpy_helper.from_array(np.float32([0.5])),
    "nodes_truenodeids": [0],
    "nodes_trueleafs": [1],
    "nodes_falsenodeids": [1],
    "nodes_falseleafs": [1],
    "leaf_targetids": [0, 0],
    "leaf_weights": numpy_helper.from_array(np.float32([1, 2])),
}
ROWS = np.float32([[0, 1], [1, 0]])
WORDS = np.array(["a", "b", "z"], object)


def step(name, version, feed, outputs=1, **attributes):
    node = helper.make_node(name, ["x"], [f"y{i}" for i in range(outputs)], domain="ai.onnx.ml", **attributes)
    dtype = TensorProto.STRING if feed.dtype == object else helper.np_dtype_to_tensor_dtype(feed.dtype)
    inputs = [helper.make_tensor_value_info("x", dtype, feed.shape)]
    graph = helper.make_graph([node], name, inputs, [ValueInfoProto(name=output) for output in node.output])
    imports = [helper.make_opsetid("", 13), helper.make_opsetid("ai.onnx.ml", version)]
    return helper.make_model(graph, opset_imports=imports, ir_version=10), feed


STEPS = {
    "encoder 1": step("LabelEncoder", 1, WORDS, classes_strings=["a", "b", "a"], default_int64=-5),
    "decoder 1": step("LabelEncoder", 1, np.int64([2, 0, 9, -1]), classes_strings=["a", "b", "a"]),
    "encoder 2": step("LabelEncoder", 2, WORDS, keys_strings=["b", "a"], values_floats=[1.0, 2.0]),
    "encoder 4": step(
        "LabelEncoder",
        5,
        WORDS,
        keys_strings=["b"],
        values_tensor=numpy_helper.from_array(np.int16([3])),
        default_tensor=numpy_helper.from_array(np.int16([9])),
    ),
    "regressor 1": step("TreeEnsembleRegressor", 1, ROWS, **REGRESSOR),
    "regressor 3": step("TreeEnsembleRegressor", 3, ROWS, **REGRESSOR),
    "classifier 1": step("TreeEnsembleClassifier", 2, ROWS, 2, **CLASSIFIER),
    "scaler 5": step("Scaler", 5, ROWS, offset=[1.0], scale=[2.0]),
}
NAN_KEY = step("LabelEncoder", 2, np.float32([1, np.nan]), keys_floats=[np.nan, 1.0], values_int64s=[1, 2])
VECTOR = step("TreeEnsembleRegressor", 1, ROWS[0, :1], **REGRESSOR | {"nodes_featureids": [0, 0, 0]})
NEWEST_TREES = step("TreeEnsemble", 5, ROWS, **ENSEMBLE)


def assert_they_compose(steps, opset):
    with oxtrace.trace(opset=opset) as g:
        for i, (model, feed) in enumerate(steps):
            results = oxtrace.load(model)(
                g.input(f"x{i}", str if feed.dtype == object else feed.dtype, feed.shape)
            )
            for j, result in enumerate(results if isinstance(results, tuple) else [results]):
                g.output(f"y{i}_{j}", result)
    actual = session(checked(g)).run(None, {f"x{i}": feed for i, (_, feed) in enumerate(steps)})
    expected = [result for model, feed in steps for result in session(model).run(None, {"x": feed})]
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize("opset", [9, 13, 17, 21])
def test_any_two_compose_in_either_order(opset):
    for pair in itertools.permutations(STEPS.values(), 2):
        assert_they_compose(pair, opset)


@pytest.mark.parametrize("other", ["encoder 1", "encoder 2", "scaler 5"])
def test_the_newest_trees_go_with_older_steps(other):
    assert_they_compose([STEPS[other], NEWEST_TREES], 17)
    assert_they_compose([NEWEST_TREES, STEPS[other]], 17)


def test_odd_nodes_keep_their_results():
    assert_they_compose([NAN_KEY, STEPS["regressor 1"]], 21)
    assert_they_compose([VECTOR, STEPS["encoder 2"]], 21)


@pytest.mark.parametrize(
    ("steps", "name"),
    [
        ([STEPS["classifier 1"], NEWEST_TREES], "TreeEnsembleClassifier"),
        ([NEWEST_TREES, STEPS["classifier 1"]], "TreeEnsembleClassifier"),
        ([NAN_KEY, STEPS["encoder 4"]], "LabelEncoder"),
        ([STEPS["encoder 4"], NAN_KEY], "LabelEncoder"),
    ],
)
def test_what_no_version_holds_is_refused(steps, name):
    with pytest.raises(oxtrace.TraceError, match=f"version [45] of 'ai.onnx.ml'.*{name}"):
        assert_they_compose(steps, 21)


def test_ops_of_two_versions_can_be_called_directly():
    with oxtrace.trace() as g:
        x = g.input("x", str, [3])
        new = oxtrace.opset("ai.onnx.ml", 4).LabelEncoder(x, keys_strings=["z"], values_int64s=[5])
        g.output(
            "y",
            oxtrace.op.Add(new, oxtrace.opset("ai.onnx.ml", 1).LabelEncoder(x, classes_strings=["b", "a"])),
        )
    assert session(checked(g)).run(None, {"x": WORDS})[0].tolist() == [0, -1, 4]
