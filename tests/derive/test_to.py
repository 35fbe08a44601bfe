import ml_dtypes
import numpy as np
import onnx
import pytest
from models import function, load, parse
from support import checked, op_types, run

import oxtrace
from oxtrace import op

RNG = np.random.default_rng(0)
LOWEST = np.finfo(np.float32).min


def normal(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def between_layers(function, size=8, **options):
    with oxtrace.trace(**options) as g:
        x = g.input("x", "float32", ["n", size])
        with oxtrace.scope("first"):
            hidden = x @ g.parameter("w1", np.eye(size, dtype=np.float32))
        with oxtrace.scope("block"), oxtrace.scope("last"):
            g.output("y", function(hidden) @ g.parameter("w2", normal(size, size) / size**0.5))
    return g


def dtypes(graph):
    return {name: array.dtype.name for name, array in graph.state_dict().items()}


def strictly(graph, feeds):
    """onnxruntime computes much of a float16 model in float32. As outputs, all values are really rounded."""
    inner = [t.name for node in graph.nodes for t in node.outputs if t.dtype == np.float16]
    return run(graph.extract([*graph.outputs, *inner]), **feeds)[0]


def assert_close(converted, source, tolerance=1e-2, **feeds):
    expected = run(source, **feeds)
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(strictly(converted, feeds), expected, 0, tolerance * np.abs(expected).max())


@pytest.mark.parametrize("is_loaded", [False, True])
def test_a_plain_model_is_cast_only_at_its_ends(is_loaded):
    def block(x):
        gelu = 0.5 * x * (1 + op.Tanh(0.8 * (x + 0.04 * op.Pow(x, 3.0))))
        return op.LayerNormalization(op.Softmax(gelu - 10000 * (x < -9).float()) + op.Relu(x) ** 2, normal(8))

    g = between_layers(block)
    g = oxtrace.load(g.to_bytes()) if is_loaded else g
    before, half = g.to_bytes(), g.to("float16")
    assert op_types(half).count("Cast") == op_types(g).count("Cast") + 2
    assert dtypes(half) == {"w1": "float16", "w2": "float16"} and g.to_bytes() == before
    assert half.inputs["x"].dtype == half.outputs["y"].dtype == np.float32
    assert_close(half, g, x=normal(3, 8))
    assert op_types(half.to(np.float16)) == op_types(half)
    bare = g.to(np.float16, keep_io=False)
    assert op_types(bare) == op_types(g) and bare.inputs["x"].dtype == bare.outputs["y"].dtype == np.float16
    for converted in half, bare:
        back = converted.to("float32", keep_io=False)
        assert op_types(back) == op_types(g) and set(dtypes(back).values()) == {"float32"}


def layer_norm(x):
    centred = x - op.ReduceMean(x, axes=[-1])
    return centred / op.Sqrt(op.ReduceMean(op.Pow(centred, 2.0), axes=[-1]) + 1e-12)


def rotated(x):
    positions = op.Cast(op.Range(0, x.shape[0], 1) + 70001, to=1)
    return x * op.Cos(op.MatMul(op.Unsqueeze(positions, [1]), np.float32([[1, 0.5, 0.3, 0.1] * 2])))


def quantized(x):
    steps, scale, zero = op.DynamicQuantizeLinear(x)
    sums = op.MatMulInteger(op.Tile(steps, [1, 64]), RNG.integers(30, 60, (512, 8)).astype(np.int8), zero)
    return op.Tanh(op.Cast(sums, to=1) * (scale * np.full(8, 7e-5, np.float32))) + x


def log_power(x):
    spectrum = op.DFT(op.Unsqueeze(x, [2]), None, 1)
    return op.Log(op.ReduceSum(spectrum * spectrum, axes=[2], keepdims=0) @ np.ones((8, 8), np.float32))


RISKY = {
    "a spectrum": (log_power, 300),
    "a phase": (lambda x: op.Sin(op.CumSum(op.Abs(x), 1) * 301), 1),
    "a quantized layer": (quantized, 1),
    "a mask": (lambda x: op.Softmax(x + op.Where(x > -1e4, LOWEST, np.float32(0))), 1),
    "a scaled mask": (lambda x: op.Softmax(x + (1 - (x > 0).float()) * LOWEST), 1),
    "a filled mask": (lambda x: op.Softmax(x + op.ConstantOfShape(op.Shape(x), value=np.array([LOWEST]))), 1),
    "a layer norm": (layer_norm, 1000),
    "a layer norm of zeros": (lambda x: layer_norm(x * 0) + x, 1),
    "an RMS norm": (
        lambda x: x * op.Reciprocal(op.Sqrt(op.ReduceSum(x * x, axes=[-1]) * 0.125 + 1e-6)),
        1000,
    ),
    "a clamped norm": (lambda x: x + (x * 0) / op.Expand(op.Clip(op.ReduceL2(x * 0), 1e-12), op.Shape(x)), 1),
    "a softmax": (lambda x: op.Exp(x) / op.ReduceSum(op.Exp(x), axes=[-1]), 8),
    "a softplus": (lambda x: op.Log(op.Exp(x) + 1), 8),
    "a long sum": (lambda x: x + op.ReduceSum(op.Tile(op.Abs(x), [20000, 1])) / 1e5, 1),
    "a large factor": (lambda x: op.Relu(x * 1e6) * 1e-6, 1),
    "two factors": (lambda x: x * 1000 * 1000 / 1000 / 1000, 1),
    "a small factor": (lambda x: op.Relu(x * 1e-9) * 1e9, 1),
    "a large weight": (lambda x: op.Tanh((x @ (normal(8, 8) * 1e5)) / 3e5), 1),
    "idle bounds": (lambda x: op.Clip(x, LOWEST, -LOWEST), 1),
    "positions": (rotated, 1),
    "a size": (lambda x: x * 1000 / op.Cast(op.Size(x) * 5000, to=1), 1),
    "an index": (lambda x: x + op.Cast(op.Cast(op.Cast(op.Size(x) * 1000 + 1, to=1), to=7) % 2, to=1), 1),
    "scales": (lambda x: op.Resize(x, None, np.float32([0.6667, 1])), 1),
}


@pytest.mark.parametrize("name", RISKY)
def test_what_would_overflow_stays_in_float32_and_the_layers_do_not(name):
    block, scale = RISKY[name]
    g = between_layers(block)
    half = g.to("float16")
    assert_close(half, g, x=(normal(3, 8) * scale).astype(np.float16).astype(np.float32))
    assert dtypes(half) == {"w1": "float16", "w2": "float16"}


def overflows(graph, **feeds):
    inner = [t.name for node in graph.nodes for t in node.outputs if t.dtype == np.float16]
    return not all(
        np.isfinite(array).all() for array in graph.extract([*graph.outputs, *inner]).run(feeds).values()
    )


@pytest.mark.parametrize("width", [16, 512])  # of the larger weights, only a sample is read
@pytest.mark.parametrize(
    "norm", [layer_norm, lambda x: op.LayerNormalization(x, np.ones(x.shape[1], np.float32))]
)
def test_a_stream_that_large_weights_write_to_is_wide(norm, width):
    def model(gain):
        with oxtrace.trace() as g:
            x = g.input("x", "float32", ["n", width])
            up, down, head = (normal(width, width) / width**0.5 for _ in range(3))
            hidden = norm(x) @ g.parameter("up", up * gain**0.5)
            x = x + (hidden * hidden.relu()) @ g.parameter("down", down * gain)
            g.output("y", norm(x) @ g.parameter("head", head))
        return g

    def products(graph):
        return [node.outputs[0].dtype.name for node in graph.nodes if node.op_type == "MatMul"]

    assert products(model(1).to("float16")) == ["float16"] * 3
    g, x = model(400), normal(3, width)
    half = g.to("float16")
    assert set(dtypes(half).values()) == {"float16"}
    assert products(half) == ["float16", "float32", "float16"]
    assert not overflows(half, x=x)
    assert_close(half, g, x=x)


ENDINGS = {
    "a sum": lambda x: op.ReduceSum(op.Tile(op.Abs(x), [100, 1])),
    "a loss": lambda x: (x * x).sum(1) / 2,
    "an exponential": lambda x: op.Exp(x / 30).T,
    "the nearest": lambda x: ((x[:, None] - x.flip(1)[None]) ** 2).sum(2).argmin(1),
    "a normed sum": lambda x: op.LayerNormalization(
        op.Tile(op.Abs(x), [200, 1]).sum(0), np.ones(8, np.float32)
    ),
}


@pytest.mark.parametrize("name", ENDINGS)
def test_sums_and_powers_are_wide_on_their_way_to_an_output_or_a_ranking(name):
    with oxtrace.trace() as g:
        g.output(
            "y",
            ENDINGS[name](g.input("x", "float32", ["n", 8]) @ g.parameter("w", np.eye(8, dtype=np.float32))),
        )
    half, x = g.to("float16"), np.linspace(-400, 520, 24, dtype=np.float32).reshape(3, 8)
    assert dtypes(half) == {"w": "float16"} and not overflows(half, x=x)
    assert_close(half, g, x=x)


@pytest.mark.parametrize("probability", [op.Softmax, op.Sigmoid])
def test_a_probability_does_not_underflow_before_its_logarithm(probability):
    half = between_layers(lambda x: op.Log(op.Transpose(probability(x))).T).to("float16")
    (node,) = (node for node in half.nodes if node.op_type == probability.__name__)
    assert node.outputs[0].dtype == np.float32 and op_types(half).count("Cast") == 4


def test_an_angle_is_computed_from_the_input_as_it_is():
    with oxtrace.trace() as g:
        angles = g.input("t", "float32", ["n", 1]) * g.parameter("frequencies", np.float32([1, 0.37]))
        g.output("y", op.Sin(angles) @ g.parameter("w", normal(2, 2)))
    half = g.to("float16")
    assert dtypes(half) == {"frequencies": "float32", "w": "float16"}
    assert_close(half, g, t=np.float32([[999.3]]))


@pytest.mark.parametrize("keep", [["block"], "block/last", ["/last/"]])
def test_a_scope_is_kept(keep):
    assert dtypes(between_layers(op.Relu).to("float16", keep=keep)) == {"w1": "float16", "w2": "float32"}


@pytest.mark.parametrize("keep", [[op.Softmax], ["Softmax", op.Conv, "Gemm"]])
def test_an_op_is_kept(keep):
    half = between_layers(op.Softmax).to("float16", keep=keep)
    assert op_types(half) == ["Cast", "MatMul", "Cast", "Softmax", "Cast", "MatMul", "Cast"]


def test_mistakes_are_named():
    g = between_layers(op.Relu)
    with pytest.raises(KeyError, match="did you mean 'block'"):
        g.to("float16", keep=["blok"])
    with pytest.raises(TypeError, match="keep lists"):
        g.to("float16", keep=[3])
    with pytest.raises(oxtrace.DTypeError, match="use quantize"):
        g.to("int8")


def test_bodies_functions_sequences_and_defaults():
    model = parse(
        """m (float[2, 4] x, bool c, float[4] b) => (float[2, 4] y) {
            n = Constant<value = int64 {3}>()
            looped = Loop(n, "", x) <
                body = step (int64 i, bool go, float[2, 4] v) => (bool on, float[2, 4] next) {
                on = Identity(go)  next = local.Layer(v, w) }>
            scores = If(c) <then_branch = t () => (float[2, 4] p) { p = Add(looped, low) },
                            else_branch = e () => (float[2, 4] q) { q = Add(looped, b) }>
            s = Softmax(scores)  list = SequenceConstruct(s, looped)  zero = Constant<value = int64 {0}>()
            y = SequenceAt(list, zero)
        }"""
        + function(
            "Layer (v, w) => (r) { m = MatMul(v, w) h = Constant<value_float = 0.5>() r = Mul(m, h) }"
        ),
        domains=["local"],
        w=normal(4, 4),
        b=normal(4),
        low=np.full(4, LOWEST),
    )
    source = oxtrace.load(model)
    half = source.to("float16")
    assert dtypes(half) == {"w": "float16", "b": "float16", "low": "float32"} and checked(half).functions
    for taken in True, False:
        assert_close(half, source, x=normal(2, 4), c=taken)
    assert dtypes(source.to("float16", keep=["Layer"]))["w"] == "float32"


def test_an_unknown_op_gets_what_it_had():
    text = "m (float[2] x) => (float[2] y) <float[2] t> { r = Add(x, w) t = other.Op(r, k) y = Add(t, w) }"
    half = load(text, domains=["other"], w=normal(2), k=normal(2)).to("float16")
    (custom,) = (node for node in half.nodes if node.domain)
    assert [t.dtype for t in custom.inputs] == [np.float32] * 2 and dtypes(half)["w"] == "float16"


def convolved(x):
    return op.Conv(x[:, None], normal(1, 1, 3), pads=[1, 1])[:, 0]


def filled(x):
    return op.Where(x > 0, x, op.ConstantOfShape(op.Shape(x))) + op.Expand(x[:1], op.Shape(x))


def looped(x):
    return op.Loop(2, None, x, body=lambda i, go, value: (go, op.Tanh(value)))


@pytest.mark.parametrize(
    ("block", "opset"),
    [(RISKY["a mask"][0], 13), (filled, 13), (layer_norm, 13), (looped, 13), (convolved, 22)],
)
def test_layers_compute_in_bfloat16(block, opset):
    g = between_layers(block, opset=13)
    converted = g.to("bfloat16")
    layers = [node for node in converted.nodes if node.op_type in ("MatMul", "Conv")]
    assert {t.dtype.name for node in layers for t in node.inputs} == {"bfloat16"}
    assert set(dtypes(converted).values()) == {"bfloat16"} and converted.opset == opset
    onnx.checker.check_model(converted.to_proto(), full_check=True)
    feeds = {"x": normal(3, 8)}
    np.testing.assert_allclose(converted.run(feeds)["y"], run(g, **feeds), atol=0.05)
    assert g.compare(converted, feeds).ok
    for_cpu = converted.optimize("onnxruntime")
    assert set(dtypes(for_cpu).values()) == {"bfloat16"}
    np.testing.assert_allclose(run(for_cpu, **feeds), run(g, **feeds), atol=0.05)


def test_a_float64_model_becomes_float32():
    text = "m (double[2, 2] x) => (double[2, 2] y) { y = MatMul(x, w) }"
    single = load(text, w=np.eye(2)).to("float32", keep_io=False)
    assert op_types(single) == ["MatMul"] and dtypes(single) == {"w": "float32"}


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_weights_are_rounded_as_numpy_rounds_them(dtype):
    every = np.arange(1 << 16, dtype=np.uint16).view(dtype).astype(np.float32)
    halfway = every.view(np.uint32) + (1 << (12 if dtype is np.float16 else 15))
    weight = np.concatenate(
        [every, *((halfway + step).view(np.float32) for step in np.uint32([0, 1])), normal(99)]
    )
    weight = np.concatenate([weight, normal(1000) * 1e-6])
    with np.errstate(all="ignore"):
        weight = weight[np.isfinite(weight.astype(dtype)) == np.isfinite(weight)]
        expected = weight.astype(dtype)
    with oxtrace.trace() as g:
        g.output("y", op.Gather(g.parameter("w", weight[:, None]), g.input("i", "int64", [1])))
    half = g.to(dtype)
    for actual, wanted in (half, expected), (half.to("float32"), expected.astype(np.float32)):
        stored, is_number = actual.state_dict()["w"][:, 0], ~np.isnan(weight)
        assert stored[is_number].tobytes() == wanted[is_number].tobytes()
        assert np.isnan(stored[~is_number].astype(np.float32)).all()


def test_a_large_weight_is_read_only_when_it_is_written(tmp_path):
    weight = normal(512, 512)
    weight[300, 7] = 1e5
    model = parse("m (float[N, 512] x) => (float[N, 512] y) { y = MatMul(x, w) }", w=weight)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True)
    half = oxtrace.load(tmp_path / "m.onnx").to("float16")
    with pytest.raises(ValueError, match=r"the weight 'w' .* too large for float16.*keep"):
        half.save(tmp_path / "half.onnx")
    assert not (tmp_path / "half.onnx").exists()


def test_a_large_mask_stays_unread_in_float32():
    mask = np.triu(np.full((512, 512), LOWEST), 1)
    text = "m (float[512, 512] x) => (float[512, 512] y) { s = Add(x, mask) p = Softmax(s) y = MatMul(p, w) }"
    source = load(text, mask=mask, w=normal(512, 512))
    assert dtypes(source.to("float16")) == {"mask": "float32", "w": "float16"}


def test_a_module_keeps_its_layout_and_takes_a_state_dict():
    layer = oxtrace.nn.Linear(100, 60)
    with oxtrace.trace() as g:
        g.output("y", layer(g.input("x", "float32", ["n", 3, 100])))
    assert len(g.to("float16", keep_io=False).nodes) == len(g.nodes)  # before it has values
    g.load_state_dict({"weight": normal(60, 100), "bias": normal(60)})
    half, state = g.to("float16"), g.state_dict()
    for name, array in half.state_dict().items():
        np.testing.assert_array_equal(array, state[name].astype(np.float16), strict=True)
    half.load_state_dict({name: np.zeros_like(array) for name, array in half.state_dict().items()})
    assert not run(half, x=normal(1, 3, 100)).any() and run(g, x=normal(1, 3, 100)).any()


@pytest.mark.parametrize("target", ["onnx", pytest.param("onnxruntime", marks=pytest.mark.onnxruntime)])
@pytest.mark.parametrize("codes", ["int8", "int4"])
def test_a_stream_that_a_quantized_layer_writes_to_does_not_overflow(codes, target):
    with oxtrace.trace() as g:
        x = g.input("x", np.float32, [2, 64])
        stream = x + x @ g.parameter("w", normal(64, 64) * 1e4)
        g.output("y", op.LayerNormalization(stream, np.ones(64, np.float32)))
    quantized = g.quantize(codes).optimize(target)
    half = quantized.to("float16")
    assert half.nodes[-1].op_type == "LayerNormalization" and half.nodes[-1].inputs[0].dtype == np.float32
    assert quantized.compare(half, {"x": normal(2, 64)}, tolerance=0.05).ok


@pytest.mark.parametrize("reloads", [False, True])
def test_a_new_value_never_gets_the_name_of_one_that_is_gone(reloads):
    with oxtrace.trace() as g:
        x = g.input("x", np.float32, [2, 8])
        g.output("y", op.Relu(op.Cast(op.Cast(op.Neg(x), to=np.float64), to=np.float32)))
    g = oxtrace.load(g.to_bytes()) if reloads else g
    shorter = g.optimize()
    gone = {x.name for node in g.nodes if node.op_type == "Cast" for x in node.outputs}
    assert "Cast" not in op_types(shorter)
    half = shorter.to("float16")
    new = {x.name for node in half.nodes if node.op_type == "Cast" for x in node.outputs}
    assert len(new) == 2 and not new & gone
    assert all(half.extract(outputs=[name]).nodes for name in new)
