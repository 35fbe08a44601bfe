"""A node gives the same results in a trace of any opset, or is refused."""

import numpy as np
import onnx
import pytest
from models import wrapped
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from opset_cases import CASES, Case
from support import checked, dims, op_types, run, session

import oxtrace

NEWEST_IN_RUNTIME = 28
# The last opset in which onnxruntime has these ops. After it, onnx's reference implementation stands in.
RUNTIME_LAGS = {"RoiAlign": 21, "Swish": 24, "SwiGLU": 0} | dict.fromkeys(
    ["QuantizeLinear", "DequantizeLinear", "OptionalGetElement", "OptionalHasElement"], 27
)
FORMS = {
    "static": lambda name, array: array.shape,
    # Short vectors are lists of axes or sizes, whose length is as much a part of the model as a rank is.
    "symbolic": lambda name, array: (
        [f"{name}_{i}" for i in range(array.ndim)] if name == "in0" or array.ndim > 1 else array.shape
    ),
    "rankless": lambda name, array: None if name == "in0" else array.shape,
}


def constant(value):
    array = np.asarray(value)
    if isinstance(value, list):
        return array.astype(np.float32 if value and isinstance(value[0], float) else np.int64)
    return array


def feeds_of(case):
    return {f"in{i}": value for i, value in enumerate(case.inputs) if isinstance(value, np.ndarray)}


def model_of(case):
    names = ["" if value is None else f"in{i}" for i, value in enumerate(case.inputs)]
    node = helper.make_node(case.op, names, [f"out{i}" for i in range(case.outputs)])
    for name, value in case.attributes.items():
        kind = onnx.AttributeProto.INTS if value == [] else None
        node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
    feeds = feeds_of(case)
    graph = helper.make_graph(
        [node],
        "case",
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for n, a in feeds.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in node.output],
        [
            numpy_helper.from_array(constant(value), name)
            for name, value in zip(names, case.inputs, strict=True)
            if name and name not in feeds
        ],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", case.version)], ir_version=10)


def evaluate(model, feeds):
    opset = next(entry.version for entry in model.opset_import if not entry.domain)
    is_runnable = all(opset <= RUNTIME_LAGS.get(node.op_type, NEWEST_IN_RUNTIME) for node in model.graph.node)
    runner = session(model) if is_runnable and opset <= NEWEST_IN_RUNTIME else ReferenceEvaluator(model)
    return runner.run(None, {name: array.copy() for name, array in feeds.items()})


def traced(case, opset, form):
    with oxtrace.trace(opset=opset) as g:
        inputs = [
            g.input(f"in{i}", value.dtype, FORMS[form](f"in{i}", value))
            if isinstance(value, np.ndarray)
            else value
            if value is None
            else constant(value)
            for i, value in enumerate(case.inputs)
        ]
        call = getattr(oxtrace.opset("", case.version), case.op)
        results = call(*inputs, **case.attributes, _outputs=case.outputs)
        for i, result in enumerate(results if case.outputs > 1 else [results]):
            g.output(f"out{i}", result)
    return g


def assert_same(actual, expected, label=""):
    assert len(actual) == len(expected)
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), label
        if wanted.dtype.kind == "f":
            tolerance = 2e-3 if wanted.dtype == np.float16 else 1e-5
            np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance, err_msg=label)
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=label)


def opsets_for(case):
    """Both sides of the case's limits, and one opset for each version of the op."""
    versions = {s.since_version for s in onnx.defs.get_all_schemas_with_history() if s.name == case.op}
    wanted = versions | {7, 13, 21, case.oldest - 1, case.oldest, case.newest + 1, NEWEST_IN_RUNTIME}
    return sorted(opset for opset in wanted if 7 <= opset <= 29)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.op}-{case.version}")
def test_a_node_keeps_its_meaning(case):
    feeds = feeds_of(case)
    expected = evaluate(model_of(case), feeds)
    for opset in opsets_for(case):
        for form in FORMS:
            is_promised = case.oldest <= opset <= case.newest and (
                opset >= case.version or form == "static" or (form == "symbolic" and not case.needs_sizes)
            )
            try:
                g = traced(case, opset, form)
            except oxtrace.TraceError as error:
                if is_promised:
                    raise
                assert f"{case.op} of opset" in str(error)
                assert "use oxtrace.trace(opset=" in str(error)
                continue
            # onnx's checker wants a rank for each input and output.
            has_ranks = all(value.shape is not None for value in (*g.inputs.values(), *g.outputs.values()))
            model = checked(g) if has_ranks else g.to_proto()
            assert_same(evaluate(model, feeds), expected, f"opset {opset}, {form}")


def called(model, opset):
    return wrapped(oxtrace.load(model), opset)


@pytest.mark.parametrize("opset", [13, 21])
def test_a_loaded_node_keeps_its_meaning(opset):
    for case in CASES:
        if case.oldest <= opset <= case.newest:
            model, feeds = model_of(case), feeds_of(case)
            actual = evaluate(called(model, opset).to_proto(), feeds)
            assert_same(actual, evaluate(model, feeds), f"{case.op}-{case.version}")


def test_softmax_before_13_takes_the_trailing_axes_as_one():
    with oxtrace.trace() as g:
        g.output("y", oxtrace.opset("", 11).Softmax(g.input("x", np.float32, [1, 2, 2]), axis=1))
    np.testing.assert_array_equal(run(g, x=np.zeros((1, 2, 2), np.float32)), np.full((1, 2, 2), 0.25))


def test_resize_before_11_has_asymmetric_coordinates():
    with oxtrace.trace() as g:
        x = g.input("x", np.float32, [1, 2])
        g.output("y", oxtrace.opset("", 10).Resize(x, [1.0, 2.0], mode="linear"))
    np.testing.assert_array_equal(run(g, x=np.float32([[0, 4]])), [[0, 2, 4, 4]])


@pytest.mark.parametrize("seed", range(4))
def test_resize_picks_the_same_neighbours_at_any_scale(seed):
    rng = np.random.default_rng(seed)
    tf = {"coordinate_transformation_mode": "tf_half_pixel_for_nn"}
    for _ in range(25):
        x = rng.random((1, 1, *rng.choice([7, 9, 14, 18, 20, 38], 2)), np.float32)
        scales = [1.0, 1.0, *map(float, rng.integers(1, 13, 2) / rng.integers(1, 7, 2))]
        sizes = [1, 1, *map(int, rng.choice([1, 6, 19, 39, 57], 2))]
        for version, inputs, attributes in [
            (10, (x, scales), {}),
            (10, (x, np.float32(scales)), {}),
            (11, (x, np.float32([]), scales), {**tf, "nearest_mode": "floor"}),
            (11, (x, np.float32([]), scales), tf),
            (11, (x, np.float32([]), np.float32(scales)), tf),
            (11, (x, np.float32([]), np.float32([]), sizes), {**tf, "nearest_mode": "floor"}),
            (11, (x, np.float32([]), np.float32([]), np.int64(sizes)), tf),
            (13, (x, None, None, np.int64(sizes)), {**tf, "nearest_mode": "floor"}),
            (18, (x, None, scales[2:]), {**tf, "axes": [3, 2]}),
        ]:
            case = Case("Resize", version, inputs, attributes)
            actual = evaluate(traced(case, 21, "static").to_proto(), feeds_of(case))
            assert_same(actual, evaluate(model_of(case), feeds_of(case)), f"{x.shape} {scales} {attributes}")


def test_an_empty_list_of_axes_squeezes_them_all():
    with oxtrace.trace() as g:
        g.output("y", oxtrace.opset("", 11).Squeeze(g.input("x", np.float32, [1, 3, 1]), axes=[]))
    assert run(g, x=np.zeros((1, 3, 1), np.float32)).shape == (3,)


def test_a_node_that_needs_no_help_stays_one_node():
    old = oxtrace.opset("", 11)
    with oxtrace.trace() as g:
        x = g.input("x", np.float32, ["n", 1000, 1, 1])
        y = old.Softmax(old.Softmax(old.Clip(old.Relu(x), 0, 6)), axis=-1)
        g.output("y", old.Unsqueeze(y, axes=[0]))
    assert op_types(g) == ["Relu", "Clip", "Softmax", "Softmax", "Unsqueeze"]


def test_symbolic_sizes_survive_what_stands_in():
    with oxtrace.trace(opset=13) as g:
        x = g.input("x", np.float32, ["n", "c", "w"])
        assert dims(oxtrace.opset("", 11).Softmax(x)) == ("n", "c", "w")
        normal = oxtrace.opset("", 21).GroupNormalization(
            x, *[g.input(n, np.float32, ["c"]) for n in "sb"], num_groups=2
        )
        assert dims(normal) == ("n", "c", "w")


def test_a_refusal_names_the_op_the_cause_and_the_opset():
    with oxtrace.trace(opset=17) as g:
        x = g.input("x", np.float32, [1, 1, 4, 4])
        with pytest.raises(
            oxtrace.TraceError, match=r"Resize.*'antialias' cannot be 1.*trace\(opset=18\) or newer"
        ):
            oxtrace.opset("", 18).Resize(x, sizes=[1, 1, 2, 2], mode="linear", antialias=1)
        with pytest.raises(oxtrace.TraceError, match=r"BitwiseNot.*no such op.*trace\(opset=18\) or newer"):
            oxtrace.opset("", 18).BitwiseNot(np.int32([1]))
        with pytest.raises(oxtrace.TraceError, match=r"Equal.*cannot be string.*trace\(opset=19\) or newer"):
            oxtrace.opset("", 19).Equal("a", "b")
        g.output("y", oxtrace.opset("", 18).ReduceMax(x, keepdims=0))
    assert op_types(g) == ["ReduceMax"]


@pytest.mark.parametrize(
    ("name", "version", "attributes"), [("Flatten", 11, {"axis": 5}), ("Softmax", 11, {"axis": 5})]
)
def test_a_faulty_node_is_not_blamed_on_the_opset(name, version, attributes):
    with oxtrace.trace() as g, pytest.raises(oxtrace.ShapeError) as caught:
        getattr(oxtrace.opset("", version), name)(g.input("x", np.float32, [2, 3]), **attributes)
    assert "opset" not in str(caught.value)


def test_a_literal_finds_the_dtype_of_an_unknown_input():
    with oxtrace.trace() as g:
        x = oxtrace.opset("custom.domain", 1).Inverse(g.input("x", np.float64, [1, 1]))
        g.output("y", oxtrace.annotate(oxtrace.opset("", 10).Clip(x, max=0.25), np.float64, [1, 1]))
    assert session(g).run(None, {"x": np.float64([[2]])})[0] == 0.25


@pytest.mark.parametrize(("version", "opset", "row"), [(23, 24, [3.0]), (24, 23, [1.0]), (24, 21, [1.0])])
def test_a_short_attention_mask_is_broadcast_in_23_and_padded_later(version, opset, row):
    with oxtrace.trace(opset=opset) as g:
        zeros = np.zeros((1, 1, 3, 1), np.float32)
        values = np.float32([1, 3, 5]).reshape(zeros.shape)
        mask = g.input("mask", np.float32, [3, "columns"])
        g.output("y", oxtrace.opset("", version).Attention(zeros, zeros, values, mask))
    np.testing.assert_allclose(run(g, mask=np.zeros((3, 1), np.float32))[0, 0, 0], row, rtol=1e-6)


def scan_model(version, inputs, attributes):
    shape = "[B, 2]" if version == 8 else "[2]"
    steps = "[B, T, 2]" if version == 8 else "[T, 2]"
    return onnx.parser.parse_model(f"""
        <ir_version: 7, opset_import: ["": {version}]>
        scan (int64[B] lengths, float{shape} first, float{steps} xs, float[2] outer)
            => (float{shape} last, float{steps} ys) {{
            last, ys = Scan <num_scan_inputs = 1, {attributes}
                body = step (float[2] sum, float[2] x) => (float[2] next, float[2] y) {{
                    scaled = Mul (sum, outer)
                    next = Add (scaled, x)
                    y = Softmax <axis = 0> (next)
                }}> ({inputs} first, xs)
        }}""")


@pytest.mark.parametrize("opset", [9, 13, 21])
@pytest.mark.parametrize("inputs", ['"",', "lengths,"])
@pytest.mark.parametrize("attributes", ["", "directions = [1],"])
def test_scan_8_runs_over_a_batch(opset, inputs, attributes):
    if opset == 9 and inputs == "lengths,":
        opset = 10  # the first with a Slice at run time
    rng = np.random.default_rng(0)
    model = scan_model(8, inputs, attributes)
    feeds = {"lengths": np.int64([4, 1, 3])} | {
        name: rng.random(shape, np.float32)
        for name, shape in [("first", (3, 2)), ("xs", (3, 4, 2)), ("outer", 2)]
    }
    assert_same(evaluate(checked(called(model, opset)), feeds), evaluate(model, feeds))


def test_a_newer_scan_becomes_a_batch_of_one():
    rng = np.random.default_rng(0)
    model = scan_model(16, "", "scan_input_directions = [1], scan_output_axes = [0],")
    feeds = {"lengths": np.int64([0])} | {
        name: rng.random(shape, np.float32) for name, shape in [("first", 2), ("xs", (4, 2)), ("outer", 2)]
    }
    assert_same(evaluate(checked(called(model, 8)), feeds), evaluate(model, feeds))
    with pytest.raises(oxtrace.TraceError, match="scan_output_directions"):
        called(scan_model(16, "", "scan_output_directions = [1],"), 8)


def test_types_that_a_newer_version_dropped_go_through_floats():
    """onnxruntime has no kernel for either node in its own opset."""
    old = oxtrace.opset("", 10)
    with oxtrace.trace() as g:
        x = g.input("x", np.int32, [3])
        g.output("erf", old.Erf(x))
        g.output("bytes", old.QuantizeLinear(x, np.float32(2), np.int8(0)))
    erf, quantized = run(g, x=np.int32([-8, 0, 100]))
    np.testing.assert_array_equal(erf, np.int32([-1, 0, 1]), strict=True)
    np.testing.assert_array_equal(quantized, np.int8([-4, 0, 50]), strict=True)


@pytest.mark.parametrize("dtype", [TensorProto.FLOAT8E4M3FNUZ, TensorProto.FLOAT8E5M2FNUZ])
@pytest.mark.parametrize(("version", "opset"), [(19, 24), (24, 19)])
def test_infinity_is_cast_to_float8_alike(dtype, version, opset):
    def round_trip(opset):
        with oxtrace.trace(opset=opset) as g:
            narrow = oxtrace.opset("", version).Cast(g.input("x", np.float32, [2]), to=dtype)
            g.output("y", oxtrace.op.Cast(narrow, to=np.float32))
        return run(g, x=np.float32([np.inf, -np.inf]))

    np.testing.assert_array_equal(round_trip(opset), round_trip(version))


def test_bfloat16_goes_through_float32_where_the_older_op_lacks_it():
    with oxtrace.trace(opset=21) as g:
        x = oxtrace.op.Cast(g.input("x", np.float32, [1, 1, 4]), to=TensorProto.BFLOAT16)
        pooled, places = oxtrace.opset("", 22).MaxPool(x, kernel_shape=[2], strides=[2], _outputs=2)
        assert (pooled.dtype, places.dtype) == (x.dtype, np.int64)
        g.output("y", oxtrace.op.Cast(pooled, to=np.float32))
        with pytest.raises(oxtrace.TraceError, match="opset=22"):
            oxtrace.opset("", 22).EyeLike(oxtrace.op.Flatten(x))
    np.testing.assert_array_equal(run(g, x=np.float32([[[1, 3, 2, 0]]])), [[[3, 2]]])


def test_a_sequence_passes_an_identity_in_an_older_opset():
    with oxtrace.trace(opset=13) as g:
        parts = oxtrace.op.SplitToSequence(g.input("x", np.float32, [3]))
        g.output("y", oxtrace.op.SequenceLength(oxtrace.opset("", 16).Identity(parts)))
    assert run(g, x=np.zeros(3, np.float32)) == 3
