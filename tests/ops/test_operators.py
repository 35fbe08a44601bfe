"""How `op.X` binds its arguments: literals, attributes, outputs, and the errors."""

import inspect
import pickle
import pydoc

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import checked, dims, op_types, run

import oxtrace
from oxtrace import DTypeError, ShapeError, TraceError, op

F = np.float32


def constants(g):
    return [numpy_helper.to_array(t) for t in g.to_proto().graph.initializer]


def attributes(g):
    return {a.name: onnx.helper.get_attribute_value(a) for a in g.to_proto().graph.node[-1].attribute}


def test_a_call_records_exactly_that_node():
    with oxtrace.trace() as g:
        x, w = g.input("x", F, ["n", 3, 8, 8]), g.parameter("w", np.ones((4, 3, 3, 3), F))
        g.output("y", op.Conv(x, w, None, pads=[1, 1, 1, 1], strides=None))
        g.output("z", op.Conv(W=w, X=x, pads=(1, 1, 1, 1)))
    first, second = checked(g).graph.node
    assert (first.op_type, first.input, len(first.attribute)) == ("Conv", ["x", "w"], 1)
    assert (second.input, second.attribute) == (first.input, first.attribute)


def test_constants_are_compared_by_dtype_shape_and_bytes():
    with oxtrace.trace() as g:
        x = g.input("x", F, [1])
        values = [op.Div(x, 0.0), op.Div(x, -0.0), op.Div(x, F(0)), op.Div(x, np.zeros(1, F)), 1, 1.0, True]
        for i, value in enumerate(values):
            g.output(f"y{i}", value)
    results = run(g, x=F([1]))
    assert [r.item() for r in results[:4]] == [np.inf, -np.inf, np.inf, np.inf]
    assert [r.dtype for r in results[4:]] == [np.int64, F, bool]
    assert len(constants(g)) == 6


def test_equal_large_constants_are_stored_once_whatever_their_layout():
    array = np.arange(128 * 128, dtype=F).reshape(128, 128)
    with oxtrace.trace() as g:
        g.output("y", op.Sum(array, array.copy(), np.asfortranarray(array), array.astype(">f4"), array.T))
    assert len(constants(g)) == 2
    np.testing.assert_array_equal(run(g), 4 * array + array.T)


@pytest.mark.parametrize(
    ("call", "dtypes"),
    [
        (lambda t: op.Add(t(ml_dtypes.bfloat16), 1.0), ["bfloat16"]),
        (lambda t: op.Add(2.0, t(np.uint8)), ["uint8"]),
        (lambda t: op.Add(t(np.float16), np.sqrt(2.0)), ["float16"]),
        (lambda t: op.Add(t(np.uint64), 2**64 - 1), ["uint64"]),
        (lambda t: op.Add(t(F), 2**70), ["float32"]),
        (lambda t: op.Add(1, 2.5), ["float32", "float32"]),
        (lambda t: op.Neg(np.float64(1)), ["float64"]),
        (lambda t: op.Sqrt(4), ["float32"]),
        (lambda t: op.Where(True, t(np.int32), 0), ["bool", "int32"]),
        (lambda t: op.Pow(t(np.float64), 0.1), ["float64"]),
        (lambda t: op.Gather(t(F), [[0], [1]]), ["int64"]),
        (lambda t: op.Reshape(op.ReduceSum(t(F)), []), ["int64"]),
        (lambda t: op.Equal(t(str), "é"), ["object"]),
        (lambda t: op.Where(t(bool), 1j, t(np.complex128)), ["complex128"]),
        (lambda t: op.QuantizeLinear(t(F), 0.5, 128), ["float32", "uint8"]),
    ],
)
def test_a_literal_takes_the_dtype_that_is_implied(call, dtypes):
    with oxtrace.trace() as g:
        g.output("y", call(lambda dtype: g.input(f"x{len(g.inputs)}", dtype, [2])))
    checked(g)
    assert [array.dtype.name for array in constants(g)] == dtypes


@pytest.mark.parametrize(
    ("dtype", "literal"),
    [
        (np.int64, 0.5),
        (np.uint8, 300),
        (np.uint8, -1),
        (np.int8, [1, 128]),
        (np.int64, 2**63),
        (np.int64, float("nan")),
        (np.int32, 10**400),
        (np.float16, 1e5),
        (F, 1e39),
        (F, 1j),
        (F, "1"),
        (F, np.ones(2)),
    ],
)
def test_a_literal_that_does_not_fit_raises(dtype, literal):
    with oxtrace.trace() as g, pytest.raises(DTypeError, match="Mul"):
        op.Mul(g.input("x", dtype, [2]), literal)


@pytest.mark.parametrize("opset", [9, 13, 21])
def test_a_list_may_mix_ints_dims_and_tensors(opset):
    with oxtrace.trace(opset=opset) as g:
        x, k = g.input("x", F, ["b", "t", 6]), g.input("k", np.int32, [])
        b, t, _ = x.shape
        y = op.Reshape(x, [b * t, 1, k, np.int64(-1)])
        assert dims(y)[:2] == ("b*t", 1)
        g.output("y", op.Mul(y, oxtrace.sym_min(t, 7 - b)))
    np.testing.assert_array_equal(run(g, x=np.ones((2, 4, 6), F), k=np.int32(3)), np.full((8, 1, 3, 2), 4))


def test_sizes_are_computed_with_pythons_rounding():
    sizes = [
        lambda n, m: (n - 5) // 2,
        lambda n, m: (3 - n) % 4,
        lambda n, m: -n * m + 2 * m,
        lambda n, m: 7 // (n - 9),
    ]
    with oxtrace.trace() as g:
        x = g.input("x", F, ["n", "m"])
        g.output("y", [size(*x.shape) for size in sizes])
    for n in range(8):
        assert run(g, x=np.ones((n, 3), F)).tolist() == [size(n, 3) for size in sizes]


def test_a_symbol_that_inputs_have_only_inside_expressions_is_solved_for():
    with oxtrace.trace() as g:
        mask, ids = g.input("mask", F, ["past + seq", "2*n + 1"]), g.input("ids", F, ["seq"])
        g.output("y", [mask.shape[0] - ids.shape[0], mask.shape[1] // 2])
    assert run(g, mask=np.ones((7, 9), F), ids=np.ones(2, F)).tolist() == [5, 4]


def test_attributes_are_typed_by_the_schema():
    with oxtrace.trace() as g:
        x = g.input("x", F, [1, 2])
        for i, (call, name, expected) in enumerate(
            [
                (lambda: op.LeakyRelu(x, alpha=1), "alpha", 1.0),
                (lambda: op.Scaler(x, offset=[1, 2.5], scale=[1, 1]), "offset", [1.0, 2.5]),
                (lambda: op.Scaler(x, offset=np.arange(2.0), scale=[1, 1]), "offset", [0.0, 1.0]),
                (lambda: op.ReduceMax(x, keepdims=False), "keepdims", 0),
                (lambda: op.Transpose(x, perm=range(2)), "perm", [0, 1]),
                (lambda: op.Cast(x, to="bfloat16"), "to", 16),
                (lambda: op.Constant(value_floats=[]), "value_floats", []),
            ]
        ):
            g.output(f"y{i}", call())
            assert repr(attributes(g)[name]) == repr(expected)
        g.output("filled", op.ConstantOfShape([2], value=7))
        assert numpy_helper.to_array(attributes(g)["value"]).tolist() == [7]


@pytest.mark.parametrize("opset", [7, 9, 10, 11, 13, 17, 18, 21, 28])
def test_what_moved_from_attribute_to_input_is_accepted_either_way(opset):
    x = np.arange(6, dtype=F).reshape(2, 3)
    cases = [
        (lambda t: op.ReduceSum(t, axes=[1]), lambda t: op.ReduceSum(t, [1]), x.sum(1, keepdims=True)),
        (lambda t: op.ReduceMean(t, axes=0), lambda t: op.ReduceMean(t, np.array([0])), x.mean(0)[None]),
        (lambda t: op.Unsqueeze(t, axes=[0]), lambda t: op.Unsqueeze(t, 0), x[None]),
        (lambda t: op.Clip(t, max=4), lambda t: op.Clip(t, None, 4), x.clip(max=4)),
        (lambda t: op.TopK(t, k=2)[0], lambda t: op.TopK(t, K=[2])[0], x[:, :0:-1]),
        (lambda t: op.Split(t, split=[1, 1])[1], lambda t: op.Split(t, [1, 1])[1], x[1:]),
        (lambda t: op.Split(t, num_outputs=2)[1], lambda t: op.Split(t, _outputs=2)[1], x[1:]),
        (
            lambda t: op.Slice(t, starts=[1], ends=[2], axes=[1]),
            lambda t: op.Slice(t, [1], [2], [1]),
            x[:, 1:2],
        ),
        (lambda t: op.Dropout(t, ratio=0.5), lambda t: op.Dropout(t, 0.5), x),
        (
            lambda t: op.Pad(t, pads=[1, 0, 0, 0], value=9),
            lambda t: op.Pad(t, [1, 0, 0, 0], constant_value=9),
            np.pad(x, [(1, 0), (0, 0)], constant_values=9),
        ),
    ]
    for *spellings, expected in cases:
        for spelling in spellings:
            with oxtrace.trace(opset=opset) as g:
                g.output("y", spelling(g.input("x", F, [2, 3])))
            assert len(op_types(g)) == 1
            np.testing.assert_array_equal(run(g, x=x), expected)


def test_an_op_returns_its_required_outputs():
    with oxtrace.trace() as g:
        x = g.input("x", F, [1, 2, 4])
        assert isinstance(op.MaxPool(x, kernel_shape=[2]), oxtrace.Tensor)
        assert [t.dtype for t in op.MaxPool(x, kernel_shape=[2], _outputs=2)] == [F, np.int64]
        assert len(op.TopK(x, 1)) == 2
        assert len(op.LSTM(x, np.ones((1, 4, 4), F), np.ones((1, 4, 1), F), hidden_size=1)) == 3
        assert len(op.Split(x, g.input("sizes", np.int64, [3]), axis=2)) == 3


@pytest.mark.parametrize(
    ("error", "words", "mistake"),
    [
        (
            ShapeError,
            r"Add\(float32\[n, 3\], float32\[4\]\) in scope 'a/b'",
            lambda x: op.Add(x, np.ones(4, F)),
        ),
        (DTypeError, r"And\(float32\[n, 3\]", lambda x: op.And(x, x)),
        (AttributeError, "did you mean 'MatMul'", lambda x: op.Matmul),
        (TypeError, "did you mean 'axis'", lambda x: op.Softmax(x, axes=1)),
        (TypeError, "'axis' is required", lambda x: op.Concat(x, x)),
        (TypeError, "at most 1 input", lambda x: op.Relu(x, x)),
        (TypeError, "Add", lambda x: op.Add(x)),
        (TypeError, "Add", lambda x: op.Add(None, x)),
        (TypeError, "twice", lambda x: op.Relu(x, X=x)),
        (TypeError, "not object", lambda x: op.Relu(object())),
        (TypeError, "number of parts", lambda x: op.Split(x)),
        (TraceError, "Relu", lambda x: op.Relu(x, _outputs=2)),
        (DTypeError, "must be an int", lambda x: op.Softmax(x, axis=1.5)),
        (DTypeError, "known while tracing", lambda x: op.Softmax(x, axis=x.shape[0])),
        (DTypeError, "Cast", lambda x: op.Cast(x, to="float33")),
        (ShapeError, "equal lengths", lambda x: op.Add(x, [[1], [2, 3]])),
        (ShapeError, "Reshape", lambda x: op.Reshape(x, [x.shape[0] * 2, -1, -1])),
        (TraceError, r"opset=23", lambda x: op.RMSNormalization(x, x)),
        (TraceError, "removed in opset 10", lambda x: op.Upsample(x, [1.0, 2.0])),
        (TraceError, "cannot be computed", lambda x: op.Expand(x, [oxtrace.Dim("other"), 1, 1])),
    ],
)
def test_a_failed_call_names_its_cause_and_changes_nothing(error, words, mistake):
    def build(attempt):
        with oxtrace.trace() as g, oxtrace.scope("a"), oxtrace.scope("b"):
            x = g.input("x", F, ["n", 3])
            attempt(x)
            g.output("y", op.Reshape(op.Neg(x), [x.shape[0] * 3]))
        return g.to_bytes()

    def attempt(x):
        with pytest.raises(error, match=words):
            mistake(x)

    assert build(attempt) == build(lambda x: None)


def test_ml_ops_import_a_version_in_which_they_exist():
    with oxtrace.trace() as g:
        x = g.input("x", F, ["n", 1])
        leaf = dict.fromkeys(["treeids", "nodeids", "featureids", "truenodeids", "falsenodeids"], (0,))
        tree = {f"nodes_{key}": ids for key, ids in leaf.items()} | {
            "nodes_modes": ["LEAF"],
            "nodes_values": [0],
        }
        targets = {f"target_{key}": [0] for key in ("treeids", "nodeids", "ids")}
        y = op.TreeEnsembleRegressor(x, n_targets=1, target_weights=[3], **tree, **targets)
        g.output("y", op.LabelEncoder(y, keys_floats=[3], values_strings=["three"]))
    assert {o.domain: o.version for o in checked(g).opset_import} == {"": 21, "ai.onnx.ml": 4}
    assert run(g, x=F([[0]])).tolist() == [["three"]]


def test_other_domains():
    custom = oxtrace.opset("my.domain", 2)
    oxtrace.register_op("my.domain", "Halves", lambda x, **_: [(x.dtype, [x.shape[0] // 2]), x])
    with oxtrace.trace() as g:
        x = g.input("x", F, ["n"])
        assert dims(oxtrace.opset("com.microsoft", 1).Gelu(x)) == ("n",)
        unknown = custom.Mystery(x, 1, gain=0.5, tags=["a"], sizes=[1, 2], table=F([1]))
        assert (unknown.dtype, unknown.shape) == (None, None)
        for mistake in (lambda: g.output("y", unknown), lambda: op.Add(unknown, 1)):
            with pytest.raises(DTypeError, match="annotate"):
                mistake()
        declared = oxtrace.annotate(unknown, F, ["m"])
        with pytest.raises(ShapeError):
            oxtrace.annotate(declared, F, [2, 2])
        with pytest.raises(TraceError, match="only one"):
            oxtrace.opset("my.domain", 3).Mystery(x)
        half, whole = custom.Halves(declared)
        assert (dims(half), dims(whole)) == (("m // 2",), ("m",))
        g.output("y", op.Expand(half, [declared.shape[0], 1]))
    model = checked(g)
    assert {o.domain: o.version for o in model.opset_import} == {"": 21, "my.domain": 2}
    kinds = {a.name: onnx.AttributeProto.AttributeType.Name(a.type) for a in model.graph.node[0].attribute}
    assert kinds == {"gain": "FLOAT", "tags": "STRINGS", "sizes": "INTS", "table": "TENSOR"}


def test_every_op_shows_its_signature():
    schemas = [s for s in onnx.defs.get_all_schemas() if s.domain in ("", "ai.onnx.ml")]
    assert dir(op) == sorted(s.name for s in schemas)
    for schema in schemas:
        parameters = inspect.signature(getattr(op, schema.name)).parameters
        assert list(parameters)[: len(schema.inputs)] == [formal.name for formal in schema.inputs]
        assert schema.deprecated or set(schema.attributes) <= set(parameters)
    page = "".join(pydoc.plain(pydoc.render_doc(op.Conv)).split())  # newer Pythons wrap a signature
    assert "Conv(X,W,B=None,*,auto_pad='NOTSET'" in page
    assert repr(pickle.loads(pickle.dumps(op.Conv))) == "op.Conv"
