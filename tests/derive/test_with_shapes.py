"""Freeing a size is checked slice by slice against the source, in onnxruntime."""

import os
import random

import numpy as np
import pytest
from guard_support import fails
from models import function, load, parse
from support import checked, dims, op_types, run, session

import oxtrace
from oxtrace import op
from oxtrace.nn import functional as F

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def assert_sliced_alike(source, axes, size="batch", along=None, **feeds):
    """`axes` gives the axis to free of each input, and `along` the one that joins each output."""
    shapes = {name: list(source.inputs[name].shape) for name in axes}
    for name, axis in axes.items():
        shapes[name][axis] = size
    freed, original = source.with_shapes(shapes), session(source)
    count = next(feeds[name].shape[axis] for name, axis in axes.items())
    slices = [
        original.run(None, feeds | {name: feeds[name].take([i], axis) for name, axis in axes.items()})
        for i in range(count)
    ]
    for i, result in enumerate(session(checked(freed)).run(None, feeds)):
        expected = np.concatenate([results[i] for results in slices], along[i] if along else 0)
        np.testing.assert_allclose(result, expected, 1e-4, 1e-5, strict=True)
    return freed


def traced(function, *shapes, opset=21):
    with oxtrace.trace(opset=opset) as g:
        results = function(*(g.input(f"x{i}", "float32", shape) for i, shape in enumerate(shapes)))
        for i, result in enumerate(results if isinstance(results, tuple) else [results]):
            g.output(f"y{i}", result)
    return g


def heads_merged(x):
    heads = x.reshape(1, 6, 2, 2).transpose(1, 2).reshape(2, 6, 2)
    scores = heads @ heads.transpose(1, 2) + x[:, :, 0].unsqueeze(1)
    return (scores.softmax(-1) @ heads).reshape(1, 2, 6, 2).transpose(1, 2).reshape(1, -1, 4)


def recurrent(x):
    state = normal(1, 1, 3)
    _, last, _ = op.LSTM(
        x.transpose(0, 1), normal(1, 12, 4), normal(1, 12, 3), None, None, state, state, hidden_size=3
    )
    return last[0]


def written_into(x):
    y = x.clone()
    y[:, 1:3] = x[:, :2] * 2
    return op.ScatterND(y, [[0, 5]], normal(1, 4))


def looped(x):
    def step(i, total):
        return total + x.sum(1) * i.to(x.dtype)

    return op.Loop(3, None, np.zeros((1, 4), np.float32), body=lambda i, go, total: (go, step(i, total)))


FREED = {
    "constant targets": lambda x: op.Reshape(op.Reshape(x, [1, -1]) * 2, [1, 4, 6]),
    "rows as a matrix": lambda x: op.Reshape(op.Gemm(op.Reshape(x, [-1, 4]), normal(4, 3)), [1, 6, 3]),
    "heads merged": heads_merged,
    "squeezed": lambda x: (op.Squeeze(x) @ normal(4, 2)).softmax(0).mean(0).unsqueeze(0),
    "a vector": lambda x: ((x.flatten() @ normal(24, 5)).softmax(0)[1:] * 2).unsqueeze(0),
    "both factors": lambda x: (x.squeeze(0) @ x.squeeze(0).T).unsqueeze(0),
    "the size as a number": lambda x: x / op.Cast(op.Size(x) + op.Shape(x)[0], to=1),
    "a constant token": lambda x: op.Concat(op.Expand(normal(1, 1, 4), [1, 1, 4]), x, axis=1),
    "expanded": lambda x: op.Expand(x[:, :1], [1, 5, 4]) + op.Tile(x[:, :1], [1, 5, 1]),
    "sliced whole": lambda x: op.Slice(x, [0, 1], [1, 4], [0, 1]),
    "indexed by its own data": lambda x: op.Gather(x.reshape(6, 4), x[:, :, 0].argmax(1)),
    "indexed through the batch": lambda x: op.GatherND(x, [[[0, 2], [0, 1]]]),
    "resized": lambda x: op.Resize(x.unsqueeze(1), None, None, [1, 1, 3, 8], mode="linear"),
    "einsum": lambda x: op.Einsum(x, x, equation="...ij,...kj->...ik"),
    "a constant state": recurrent,
    "written into": written_into,
    "a loop": looped,
    "a constant output": lambda x: (x, op.Neg(normal(1, 3))),
    "torch's maximum": lambda x: x.amax(-1),
}


@pytest.mark.parametrize("name", FREED)
@pytest.mark.parametrize(("size", "is_loaded"), [("batch", True), (3, False)])
def test_each_slice_is_computed_as_before(name, size, is_loaded):
    g = traced(FREED[name], [1, 6, 4])
    freed = assert_sliced_alike(
        oxtrace.load(g.to_bytes()) if is_loaded else g, {"x0": 0}, size, x0=normal(3, 6, 4)
    )
    assert dims(freed.inputs["x0"]) == (size, 6, 4)


REFUSED = {
    "ReduceMean": lambda x: op.ReduceMean(x, axes=[0]),
    "ReduceSum": lambda x: x / op.ReduceSum(x),
    "Softmax": lambda x: op.Softmax(x, axis=0),
    "Gather": lambda x: op.Gather(x, 0),
    "Concat": lambda x: op.Concat(x, x, axis=0),
    "CumSum": lambda x: op.CumSum(x, 0),
    "NonZero": op.NonZero,
    "MatMul": lambda x: op.MatMul(normal(5, 1), x),
    "RandomNormal": lambda x: x + op.RandomNormal(shape=[1, 4]),
    "DynamicQuantizeLinear": lambda x: op.DynamicQuantizeLinear(x)[0],
    "Squeeze": lambda x: op.Squeeze(x[:, :1]),
    "If": lambda x: op.If(x[:, :1] > 0, then_branch=lambda: x, else_branch=lambda: -x),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_node_that_prevents_it_is_named(name):
    with pytest.raises(
        oxtrace.ShapeError, match=rf"at the node '{name}_\d+'.*the size 1 cannot become batch"
    ):
        traced(lambda x: op.Identity(REFUSED[name](op.Relu(x))), [1, 4]).with_shapes({"x0": ["batch", 4]})


def test_a_plain_model_gets_no_further_node():
    g = traced(
        lambda x: op.Reshape(op.Relu(op.Conv(x, normal(2, 3, 3, 3))), [1, -1]) @ normal(8, 5), [1, 3, 4, 4]
    )
    freed = assert_sliced_alike(g, {"x0": 0}, x0=normal(2, 3, 4, 4))
    assert op_types(freed) == op_types(g) and dims(freed.outputs["y0"]) == ("batch", 5)
    assert run(freed, x0=normal(0, 3, 4, 4)).shape == (0, 5)


def test_an_inner_axis_beside_a_symbolic_one():
    g = traced(lambda x: (x.reshape(-1, 4) @ normal(4, 4)).reshape(-1, 1, 4).cumsum(0), ["n", 1, 4])
    assert_sliced_alike(g, {"x0": 1}, along=[1], x0=normal(5, 3, 4))


def test_an_input_that_keeps_its_1_is_shared_and_one_that_has_the_size_is_not():
    g = traced(lambda x, y, z: op.Concat(x, y, axis=1) * z.sum(1, keepdim=True), [1, 2], [1, 2], ["batch", 2])
    x, y, z = normal(3, 2), normal(1, 2), normal(3, 2)
    result = run(g.with_shapes({"x0": ["batch", 2]}), x0=x, x1=y, x2=z)
    np.testing.assert_allclose(result, np.hstack([x, y.repeat(3, 0)]) * z.sum(1, keepdims=True), 1e-5)


def test_two_sizes_are_freed_unless_they_meet():
    g = traced(lambda x: op.Reshape(op.Reshape(x, [1, 4]) * 2, [1, 1, 4]), [1, 1, 4])
    x = normal(2, 3, 4)
    np.testing.assert_array_equal(run(g.with_shapes({"x0": ["a", "b", 4]}), x0=x).reshape(x.shape), x * 2)
    with pytest.raises(oxtrace.ShapeError, match="Add"):
        traced(op.Add, [1], [1]).with_shapes({"x0": ["a"], "x1": ["b"]})


def test_branches_scans_and_functions():
    model = parse(
        """m (float[1, 3, 2] x, bool c) => (float[1, 2] y, float[1, 3, 2] all) {
            zero = Constant<value = float[1, 2] {0, 0}>()
            total, all = Scan(zero, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [1],
                body = step (float[1, 2] s, float[1, 2] v) => (float[1, 2] t, float[1, 2] u) {
                    t = Add(s, v)  u = local.Flat(t) }>
            y = If(c) <then_branch = a () => (float[1, 2] p) { p = local.Flat(total) },
                       else_branch = b () => (float[1, 2] q) {
                           q = Constant<value = float[1, 2] {1, 2}>() }>
        }"""
        + function("Flat (v) => (w) { s = Constant<value_ints = [1, -1]>() w = Reshape(v, s) }"),
        domains=["local"],
    )
    for taken in True, False:
        assert_sliced_alike(oxtrace.load(model), {"x": 0}, x=normal(4, 3, 2), c=np.array(taken))


def test_a_guard_watches_every_slice():
    with oxtrace.trace() as g:
        g.output(
            "y",
            oxtrace.nn.functional.embedding(g.input("ids", "int64", [1, 2]), g.parameter("w", normal(5, 3))),
        )
    freed = assert_sliced_alike(g, {"ids": 0}, ids=np.array([[0, 1], [4, 2]]))
    fails(freed, {"ids": np.array([[0, 1], [-1, 2]])})


def test_an_old_opset_stays():
    source = load(
        "m (float[1, 2, 3] x) => (float[1, 6] y) "
        "{ r = Reshape(x, s) m = Softmax(r) y = Flatten<axis = 0>(m) }",
        opset=9,
        ir=4,
        s=np.array([2, 3]),
    )
    assert assert_sliced_alike(source, {"x": 0}, x=normal(3, 2, 3)).opset == 9


def test_a_target_that_is_listed_as_an_input_is_followed():
    text = "m (float[1, 4] x, int64[3] s) => (float[1, 2, 2] y) { r = Reshape(x, s) y = Add(r, b) }"
    source = load(text, s=np.array([1, 2, 2]), b=normal(2, 2))
    assert dims(assert_sliced_alike(source, {"x": 0}, x=normal(3, 4)).outputs["y"]) == ("batch", 2, 2)


def random_step(r, x):
    axis = r.randrange(x.ndim)
    order = r.sample(range(x.ndim), x.ndim)
    factors = [p for size in x.shape for p in {4: [2, 2], 6: [2, 3]}.get(size, [size])]
    r.shuffle(factors)
    cuts = sorted(r.choices(range(len(factors) + 1), k=r.randrange(4)))
    target = [int(np.prod(factors[a:b])) for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    steps = [
        lambda: op.Reshape(x, target),
        lambda: op.Reshape(x, [-1, *target[1:]]),
        lambda: op.Transpose(x, perm=order),
        lambda: op.Unsqueeze(x, [axis]),
        lambda: op.Flatten(x, axis=axis),
        lambda: op.Softmax(x, axis=axis),
        lambda: op.CumSum(x, axis),
        lambda: x - op.ReduceMax(x, axes=[axis]),
        lambda: x + op.Reshape(op.Transpose(x, perm=order), x.shape),
        lambda: x * normal(*(r.choice([1, size]) for size in x.shape)),
        lambda: op.Concat(x, normal(*x.shape), axis=axis),
        lambda: op.MatMul(x, normal(x.shape[-1], 2)),
        lambda: op.MatMul(normal(2, x.shape[max(x.ndim - 2, 0)]), x),
        lambda: op.Slice(x, [0], [2], [axis]),
        lambda: op.Gather(x, [0, -1], axis=axis),
        lambda: op.Pad(x, [int(i == axis) for i in range(2 * x.ndim)]),
        lambda: op.Expand(x, [2, *x.shape]),
        lambda: op.LayerNormalization(x, normal(*x.shape[axis:]), axis=axis, epsilon=1.0),
    ]
    return r.choice(steps)()


@pytest.mark.parametrize("seed", range(int(os.environ.get("OXTRACE_SEEDS", "1"))))
def test_random_programs_are_right_or_refused(seed):
    r, freed = random.Random(seed), 0

    def program(x):
        for _ in range(r.randrange(2, 7)):
            x = random_step(r, x)
        return op.Reshape(x, [1, -1])

    for _ in range(60):
        axis, shape = r.randrange(3), [4, 6]
        g = traced(program, [*shape[:axis], 1, *shape[axis:]])
        try:
            x = normal(*shape[:axis], 3, *shape[axis:])
            assert_sliced_alike(g, {"x0": axis}, r.choice(["batch", 3]), x0=x)
            freed += 1
        except oxtrace.ShapeError as error:
            assert "the size 1 cannot become" in str(error)
    assert freed > 25


def test_a_named_size_is_fixed_in_every_input_and_output():
    source = load(
        "m (float[N, S] x, float[N, S] k) => (float[N, S] y) <float[N, S] t> { t = Mul(x, k) y = Relu(t) }"
    )
    fixed = source.with_shapes({"x": ["batch", 5]})
    assert {dims(t) for t in (*fixed.inputs.values(), *fixed.outputs.values())} == {("batch", 5)}
    assert dims(source.inputs["x"]) == ("N", "S")
    checked(fixed)


def test_other_fixed_sizes_change_where_no_node_has_them_built_in():
    g = traced(lambda x: op.Reshape(op.Relu(x), [-1, 3]), [2, 6])
    for size in 4, "n":
        assert run(g.with_shapes({"x0": [size, 6]}), x0=normal(4, 6)).shape == (8, 3)
    for name, baked in {
        "Reshape_1": lambda x: op.Reshape(x, [2, -1]),
        "Reshape_2": lambda x: op.Reshape(-x, [2, 2, 3]),
        "Add_1": lambda x: x + normal(2, 6),
        "MatMul_1": lambda x: op.MatMul(normal(3, 2), x),
    }.items():
        for size in 4, "n":
            with pytest.raises(oxtrace.ShapeError, match=f"at the node '{name}'"):
                traced(baked, [2, 6]).with_shapes({"x0": [size, 6]})


def test_what_a_trace_relied_on_still_holds():
    n = oxtrace.Dim("n", max=2)
    g = traced(lambda x, y: x[:2] + y, [n], [n])
    assert op_types(g.with_shapes({"x0": [2]})) == ["Add"]
    fails(g.with_shapes({"x0": ["m"]}), {"x0": normal(3), "x1": normal(3)}, "<= 2")
    with pytest.raises(oxtrace.ShapeError, match="outside the bounds of 'n'"):
        g.with_shapes({"x0": [3]})
    with pytest.raises(oxtrace.ShapeError, match="both 1 and 2"):
        g.with_shapes({"x0": [1], "x1": [2]})


def test_mistakes_are_named():
    g = traced(op.Relu, [1, 4])
    with pytest.raises(KeyError, match="did you mean 'x0'"):
        g.with_shapes({"X0": [2, 4]})
    with pytest.raises(oxtrace.ShapeError, match="3 axes"):
        g.with_shapes({"x0": [1, 1, 4]})
    with pytest.raises(oxtrace.ShapeError, match="cannot be -1"):
        g.with_shapes({"x0": [-1, 4]})
    with pytest.raises(TypeError, match="takes a dict"):
        g.with_shapes([2, 4])


STALE = {
    "a mean": lambda x: x.sum(1) / x.shape[1],
    "a mean of all": lambda x: x.sum() * (1 / x.numel()),
    "a scaled sum": lambda x: (x / x.shape[1]).sum(1),
    "a variance": lambda x: x.var(1),
    "a Gram matrix": lambda x: x.transpose(1, 2) @ x / x.shape[1],
    "a coordinate": lambda x: x * x.shape[1],
    "the last": lambda x: x[:, x.shape[1] - 1],
    "a half": lambda x: x[:, : x.shape[1] // 2],
    "windows": lambda x: x.unfold(1, 3, 1),
    "positions": lambda x: op.Cast(op.Range(0, x.shape[1], 1), to=1) * x.sum(),
    "a loop": lambda x: op.Loop(48, None, x[:, 0], body=lambda i, go, h: (go, h + op.Gather(x, i, axis=1))),
    "a sort": lambda x: x.sort(1)[0],
    "as many zeros": lambda x: op.Concat(x, np.zeros(x.shape, np.float32), axis=1),
    "a global pool": lambda x: op.AveragePool(x.transpose(1, 2), kernel_shape=[x.shape[1]]),
    "twice the size": lambda x: op.Resize(x, None, None, [2, 2 * x.shape[1], 48]),
}
LASTING = {
    "places near an end": lambda x: x[:, 1:] - x[:, :-1] + x[:, -1:] + x[:, 3:4] + x[:, 0, None],
    "a norm of the same width": lambda x: x / op.Sqrt(op.ReduceSum(x * x, axes=[2]) / 48),
    "attention": lambda x: (x @ x.transpose(1, 2) / 48**0.5).softmax(-1) @ x,
    "an expansion": lambda x: op.Expand(x[:, :, :1], op.Shape(x @ x.transpose(1, 2))),
    "windows joined again": lambda x: op.Reshape(op.Reshape(x.transpose(0, 1), [-1, 12]), [-1, 2, 48]),
    "a halved sum": lambda x: x.sum(1) / 2 + x.mean(1),
    "a pool": lambda x: op.MaxPool(x.transpose(1, 2), kernel_shape=[3], strides=[2])[0],
    "a chosen size": lambda x: op.Resize(x, None, None, [2, 7, 48]),
}


@pytest.mark.parametrize("size", [60, "n", None])
def test_a_number_that_came_from_the_old_size_is_refused(size):
    for program in STALE.values():
        with pytest.raises(oxtrace.ShapeError, match=r"at the node .* worked out from the old size"):
            oxtrace.load(traced(program, [2, 48, 48]).to_bytes()).with_shapes({"x0": [2, size, 48]})
    x = normal(2, 60, 48)
    for program in LASTING.values():
        resized = traced(program, [2, 48, 48]).with_shapes({"x0": [2, size, 48]})
        np.testing.assert_allclose(run(resized, x0=x), run(traced(program, x.shape), x0=x), 1e-5, 1e-6)


def in_function(x):
    return oxtrace.function(lambda y: y * (y.shape[1] // 4))(x)


def written_to_the_end(x):
    y = x.clone()
    y[:, 10:] *= 2
    return y


READ = {
    "padding to a multiple": lambda x: F.pad(x, (0, 0, 0, -x.shape[1] % 5)),
    "an adaptive pool": lambda x: F.adaptive_avg_pool1d(x.mT, 3),
    "a slice of everything": lambda x: x[:, :15],
    "the last few": lambda x: x[:, -15:],
    "an expansion": lambda x: x[:, :1].expand(x.shape),
    "ones of that shape": lambda x: oxtrace.ones_like(x).sum(1),
    "a small number": lambda x: x + x.size(1),
    "a branch": lambda x: x if len(x[0]) < 15 else -x,
    "an unused value": lambda x: x * (x + 1).numel(),
    "the elements of Shape": lambda x: x * int(op.Shape(x)[1]),
    "a reshape that was none": lambda x: x.reshape(-1, 12, 4),
    "chunks": lambda x: x.chunk(2, 1)[0],
    "a function": in_function,
    "a view that is written": written_to_the_end,
}


@pytest.mark.parametrize("name", READ)
def test_a_trace_knows_that_it_has_read_a_size(name):
    g = traced(READ[name], [2, 12, 4])
    for graph in g, g.to("float16"), traced(g, [2, 12, 4]):
        for size in 24, "n":
            with pytest.raises(
                oxtrace.ShapeError, match=r"the size \d+ of '.*' \(axis \d\) cannot|old size|at the node"
            ):
                graph.with_shapes({"x0": [2, size, 4]})


def test_a_read_size_holds_back_no_other_axis_and_no_file():
    g, x = (
        traced(lambda x: F.linear(x[:, :15] * x.size(1), np.ones((3, 4), np.float32)).relu(), [2, 12, 4]),
        normal(5, 12, 4),
    )
    assert run(g.with_shapes({"x0": ["batch", 12, 4]}), x0=x).shape == (5, 12, 3)
    same_nodes = oxtrace.load(traced(lambda x: x[:, :15], [2, 12]).to_bytes()).with_shapes({"x0": [2, 24]})
    assert dims(same_nodes.outputs["y0"]) == (2, 24)


def test_optimizing_reads_sizes_too():
    source = load("m (float[2, 12] x) => (y) { s = Size(x) f = Cast<to = 1>(s) y = Mul(x, f) }")
    assert run(source.with_shapes({"x": [2, 3]}), x=np.ones((2, 3), np.float32))[0, 0] == 6
    with pytest.raises(oxtrace.ShapeError, match=r"12 of 'x' .* before you optimize"):
        source.optimize().with_shapes({"x": [2, 3]})


def test_the_usual_layers_do_not_read_the_batch():
    nn = oxtrace.nn
    layers = nn.Sequential(
        nn.Conv2d(3, 4, 3),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.AdaptiveAvgPool2d(2),
        nn.LayerNorm(2),
        nn.Linear(2, 5),
    ).eval()
    layers.load_state_dict(
        {name: np.ones(weight.shape, weight.dtype) for name, weight in layers.state_dict().items()}
    )
    x = normal(5, 3, 10, 10)
    freed = traced(layers, [2, 3, 10, 10]).with_shapes({"x0": ["batch", 3, 10, 10]})
    np.testing.assert_allclose(run(freed, x0=x), run(traced(layers, x.shape), x0=x), 1e-5, 1e-5)
