"""Models of different versions of ai.onnx.ml go into one trace."""

import itertools
import random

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
    "n_targets": 2,
    "tree_roots": [2, 0],
    "nodes_featureids": [0, 1, 1],
    "nodes_modes": numpy_helper.from_array(np.uint8([0, 3, 2])),
    "nodes_splits": numpy_helper.from_array(np.float32([0.5, 0.25, 1])),
    "nodes_truenodeids": [1, 0, 3],
    "nodes_trueleafs": [0, 1, 1],
    "nodes_falsenodeids": [2, 1, 4],
    "nodes_falseleafs": [1, 1, 1],
    "nodes_missing_value_tracks_true": [1, 0, 0],
    "leaf_targetids": [0, 1, 0, 1, 0],
    "leaf_weights": numpy_helper.from_array(np.float32([1, 2, 4, 8, 16])),
}
ROWS = np.float32([[0, 1], [1, 0], [0.5, 0.25], [np.nan, 2], [0, np.nan]])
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
    "trees 5": step("TreeEnsemble", 5, ROWS, **ENSEMBLE),
    "scaler 5": step("Scaler", 5, ROWS, offset=[1.0], scale=[2.0]),
}
NAN_KEY = step("LabelEncoder", 2, np.float32([1, np.nan]), keys_floats=[np.nan, 1.0], values_int64s=[1, 2])
VECTOR = step("TreeEnsembleRegressor", 1, ROWS[0, :1], **REGRESSOR | {"nodes_featureids": [0, 0, 0]})
DOUBLES = {
    name: numpy_helper.from_array(numpy_helper.to_array(ENSEMBLE[name]).astype(np.float64))
    for name in ("nodes_splits", "leaf_weights")
}
DOUBLE_TREES = step("TreeEnsemble", 5, ROWS.astype(np.float64), **ENSEMBLE | DOUBLES)
CYCLE = step("TreeEnsemble", 5, ROWS, **ENSEMBLE | {"nodes_truenodeids": [0, 0, 3]})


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


def test_all_compose_at_once():
    for seed in range(10):
        assert_they_compose(random.Random(seed).sample(list(STEPS.values()), len(STEPS)), 17)


@pytest.mark.parametrize("aggregate", range(4))
@pytest.mark.parametrize("transform", [0, 3, 4])
def test_the_newest_trees_keep_their_modes(aggregate, transform):
    tests = numpy_helper.from_array(np.uint8([aggregate, 4 + transform % 2, 1]))
    weights = numpy_helper.from_array(np.float32([1, 2, 4, 8, 16]) / 32)
    modes = {"aggregate_function": aggregate, "post_transform": transform, "nodes_modes": tests}
    trees = step("TreeEnsemble", 5, ROWS, **ENSEMBLE | modes | {"leaf_weights": weights})
    assert_they_compose([STEPS["regressor 3"], trees], 21)


def test_odd_nodes_keep_their_results():
    assert_they_compose([NAN_KEY, STEPS["regressor 1"]], 21)
    assert_they_compose([VECTOR, STEPS["encoder 2"]], 21)


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ([STEPS["classifier 1"], DOUBLE_TREES], "only float32"),
        ([DOUBLE_TREES, STEPS["classifier 1"]], "only float32"),
        ([STEPS["regressor 1"], step("TreeEnsemble", 5, ROWS, **ENSEMBLE, post_transform=1)], "its modes"),
        ([STEPS["regressor 1"], CYCLE], "do not form trees"),
        ([NAN_KEY, STEPS["encoder 4"]], "LabelEncoder"),
        ([STEPS["encoder 4"], NAN_KEY], "LabelEncoder"),
    ],
)
def test_what_no_version_holds_is_refused(steps, cause):
    with pytest.raises(oxtrace.TraceError, match=f"version [45] of 'ai.onnx.ml'.*{cause}"):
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
