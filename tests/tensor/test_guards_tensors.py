"""On NaN, bad indices and sizes that do not fit, the saved model gives torch's result or failure."""

import math

import numpy as np
import pytest
import torch
from guard_support import fails, gives
from support import op_types

import oxtrace
import oxtrace.nn.functional as F
import oxtrace.torch

nan, inf = math.nan, math.inf


def f(*shape):
    return np.arange(1, math.prod(shape) + 1, dtype=np.float32).reshape(shape)


def i(*items):
    return np.array(items, np.int64)


def traced(source, arrays, is_symbolic=True, **options):
    with oxtrace.trace(**options) as g:
        shapes = [[None] * array.ndim if is_symbolic else array.shape for array in arrays]
        inputs = {name: g.input(name, a.dtype, s) for name, a, s in zip("xyz", arrays, shapes, strict=False)}
        results = eval(source, {"T": oxtrace, "F": F, "nan": nan, "inf": inf, **inputs})
        for number, result in enumerate(results if isinstance(results, tuple) else [results]):
            g.output(f"result{number}", result)
    return g, dict(zip("xyz", arrays, strict=False))


def in_torch(source, arrays):
    inputs = dict(zip("xyz", map(torch.tensor, arrays), strict=False))
    results = eval(source, {"T": torch, "F": torch.nn.functional, "nan": nan, "inf": inf, **inputs})
    return [result.numpy() for result in (results if isinstance(results, tuple) else [results])]


# The source, arguments that torch takes, and those that it refuses.
REFUSED = [
    ("F.embedding(x, y)", (i(0, 2), f(3, 2)), (i(0, -1), f(3, 2))),
    ("F.embedding(x.int(), y)", (i(), f(3, 2)), (i(-1), f(3, 2))),
    ("F.embedding_bag(x, y, z)", (i(0, 1), f(3, 2), i(0, 2)), (i(-1), f(3, 2), i(0))),
    ("F.embedding_bag(x, y, z)", (i(0, 1), f(3, 2), i(0, 0, 1)), (i(0, 1), f(3, 2), i(1))),
    ("F.embedding_bag(x, y, z, mode='max')", (i(0, 1), f(3, 2), i(0)), (i(0, 1), f(3, 2), i(0, 5))),
    ("F.one_hot(x, 3)", (i(0, 2),), (i(3),)),
    ("F.one_hot(x, 3)", (i(),), (i(-1),)),
    ("F.one_hot(x)", (i(1),), (i(),)),
    ("x.gather(0, y)", (f(3), i(2)), (f(3), i(-1))),
    ("x.index_select(0, y - 1)", (f(3), i(1)), (f(3), i(0))),
    ("x.scatter(0, y, 7.0)", (f(3), i(0)), (f(3), i(-1))),
    ("x.index_add(0, y, z)", (f(3), i(1), f(1)), (f(3), i(-1), f(1))),
    ("x.index_add(0, y, z)", (f(3, 2), i(0, 1, 2), f(3, 2)), (f(3, 2), i(0, 1, 2), f(2, 3))),
    ("x.index_copy(0, y, z)", (f(3), i(1, 0), f(2)), (f(3), i(0, 1), f(1))),
    ("x.index_fill(0, y, 7.0)", (f(3), i(-1)), (f(3), i(-4))),
    ("x.take_along_dim(y, 0)", (f(3), i(-1)), (f(0), i(0))),
    ("x.slice_scatter(y, 0, 0, 2)", (f(3), f(2)), (f(3), f(1))),
    ("x.bincount()", (i(0, 2),), (i(-1, 2),)),
    ("x.bincount(y)", (i(1, 2), f(2)), (i(1, 2), f(3))),
    ("x[y > 0]", (f(3), f(3)), (f(3), f(2))),
    ("x.index_put((y > 0,), T.tensor(0.0))", (f(3), f(3)), (f(3), f(1))),
    ("x.view(y.shape[0] + 1, 2)", (f(2, 2), f(1)), (f(2, 2), f(3))),
    ("x.expand(y.shape[0])", (f(1), f(3)), (f(3), f(1))),
    ("x.clone().copy_(y)", (f(3), f(1)), (f(1), f(3))),
    ("x.clone().add_(y)", (f(3), f(1)), (f(1), f(3))),
    ("x.repeat_interleave(y)", (f(2), i(0, 3)), (f(2), i(-1, 3))),
    ("x.repeat_interleave(y, output_size=2)", (f(2), i(1, 1)), (f(2), i(1, 3))),
    ("x.hsplit(2)", (f(4),), (f(3),)),
    ("x.unfold(0, 3, 2)", (f(3),), (f(2),)),
    ("T.tensordot(x, y, 2)", (f(2, 3), f(2, 3)), (f(2, 3), f(3, 2))),
    ("T.cdist(x, y)", (f(2, 3), f(1, 3)), (f(2, 1), f(2, 3))),
    ("T.addmm(x, y, y)", (f(1, 1), f(2, 2)), (f(3, 1), f(1, 1))),
    ("x.narrow(0, 0, x.shape[0] - 4)", (f(5),), (f(3),)),
    ("x.narrow(0, -5, 1)", (f(5),), (f(3),)),
    ("T.zeros(y[0])", (f(1), i(2)), (f(1), i(-2))),
    ("T.arange(x.shape[0] - 3)", (f(3),), (f(1),)),
    ("T.stack([x, y])", (f(2), f(2)), (f(0), f(2))),
    ("x.bmm(y)", (f(3, 2, 2), f(3, 2, 2)), (f(1, 2, 2), f(3, 2, 2))),
    ("x // y", (i(7), i(2)), (i(7), i(0))),
    ("x.amax(1)", (f(0, 2),), (f(2, 0),)),
    ("x.min()", (i(3),), (i(),)),
    ("x.quantile(y)", (f(3), np.float32([0.5])), (f(3), np.float32([-0.5]))),
    ("x.histc(3)", (f(3),), (np.float32([1, nan]),)),
    ("x.bernoulli()", (f(1),), (f(2),)),
    ("x.multinomial(1)", (np.float32([0, 1]),), (np.float32([-1, 2]),)),
    ("T.searchsorted(x, y)", (f(2, 3), f(2, 3)), (f(1, 3), f(2, 3))),
    ("F.pad(x, (3, 0), 'circular')", (f(1, 1, 3),), (f(1, 1, 2),)),
    ("F.pad(x, (-3, 2))", (f(4),), (f(2),)),
    ("F.unfold(x, 2, stride=2)", (f(1, 1, 2, 4),), (f(1, 1, 1, 4),)),
    ("F.max_pool1d(x, 3, 2)", (f(1, 1, 3),), (f(1, 1, 2),)),
    ("F.avg_pool1d(x, 2)", (f(1, 1, 3),), (f(1, 1, 1),)),
    ("F.glu(x)", (f(4),), (f(3),)),
    ("F.prelu(x, T.ones(3))", (f(1, 3, 2),), (f(1, 1, 2),)),
    ("F.layer_norm(x, (3,))", (f(3),), (f(2),)),
    ("F.bilinear(x, x, T.ones(1, 2, 2))", (f(2, 2),), (f(2, 1),)),
]


@pytest.mark.parametrize("opset", [13, 21])
@pytest.mark.parametrize(("source", "good", "bad"), REFUSED, ids=[case[0] for case in REFUSED])
def test_what_torch_refuses_fails(source, good, bad, opset):
    g, feeds = traced(source, good, opset=opset)
    gives(g, feeds, *in_torch(source, good), tolerance=1e-5)
    with pytest.raises((RuntimeError, IndexError)):
        in_torch(source, bad)
    fails(g, dict(zip("xyz", bad, strict=False)))


@pytest.mark.parametrize("loss", [torch.nn.functional.nll_loss, torch.nn.functional.cross_entropy])
def test_a_wrapped_loss_takes_no_negative_class_but_the_ignored_one(loss):
    scores = f(2, 3)
    with oxtrace.trace() as g:
        inputs = g.input("x", np.float32, [2, 3]), g.input("y", np.int64, [2])
        g.output("loss", oxtrace.torch.wrap(lambda x, y: loss(x, y, ignore_index=-2))(*inputs))
    expected = loss(torch.tensor(scores), torch.tensor([1, -2]), ignore_index=-2)
    gives(g, {"x": scores, "y": i(1, -2)}, expected, tolerance=1e-6)
    fails(g, {"x": scores, "y": i(1, -1)}, "no class of a loss is negative")


def test_chunk_gives_as_many_parts_as_torch_or_fails():
    g, _ = traced("x.chunk(4)", [f(1)])
    for size in range(14):
        parts = in_torch("x.chunk(4)", [f(size)])
        if len(parts) == 4:
            gives(g, {"x": f(size)}, *parts)
        else:
            fails(g, {"x": f(size)}, "4 chunks")


@pytest.mark.parametrize(
    "source",
    [
        "F.embedding(T.arange(x.shape[0]) + 2, x)",
        "F.embedding((y > 0).cumsum(0), x)",
        "F.embedding(y.clamp(min=0), x)",
        "F.embedding(y % 3, x)",
        "x.gather(1, x.topk(1).indices)",
        "x.index_select(0, T.tensor([1, 0] * 200))",
        "x[y]",
        "T.cat([x, x * 2], 1).chunk(2, 1)",
        "y.float().sign()",
        "x.clamp(0, 6)",
        "T.op.Gather(x, y), T.op.ReduceMax(x), T.op.ArgMax(x)",
    ],
)
def test_what_is_proved_costs_no_node(source):
    guarded, bare = (traced(source, [f(3, 2), i(1)], guards=guards)[0] for guards in (True, False))
    assert op_types(guarded) == op_types(bare)


def test_a_check_goes_with_its_unused_op_and_leaves_weights_replaceable():
    assert op_types(traced("(F.embedding(y, x), -x)[1]", [f(3, 2), i(1)])[0]) == ["Neg"]
    with oxtrace.trace() as g:
        g.output("y", F.embedding(g.parameter("ids", i(0)), g.input("x", np.float32, [3, 2])))
    g.load_state_dict({"ids": i(2)})
    gives(g, {"x": f(3, 2)}, f(3, 2)[2:])
    with pytest.raises(oxtrace.TraceError, match="negative"):
        traced("F.embedding(T.tensor([-1]), x)", [f(3, 2)])


def spoiled(shape, dtype, seed):
    """Small numbers, with some of each kind that is not finite."""
    random = np.random.default_rng(seed)
    odd = random.choice([nan, inf, -inf, -inf, np.finfo(dtype).min], shape)
    share = random.choice([0.03, 0.3, 0.9], (*shape[:-1], 1))
    return np.where(random.random(shape) < share, odd, random.integers(-9, 9, shape)).astype(dtype)


WITH_NAN = [
    "x.amax(), x.amin(1), x.amax((0, 3), True), x.norm(inf, 3)",
    "x.argmax(), x.argmin(3), x.argmax(1, True), x.argmin(None, True)",
    "(*x.max(3), *x.min(2, True), *x.aminmax(dim=3))",
    "x.sign(), x.clamp(nan, 1), x.clamp(-1, x[0, 0, 0, 0] * nan), x.clamp(-1, 1)",
    "x.unique(), x.unique(return_counts=True)[1], x.unique()[x.unique(return_inverse=True)[1]]",
    "x.double().log_softmax(3), x.double().log_softmax(1)",
    "x.scatter_reduce(3, x.isinf().long(), x.flip(2), 'amax')",
    "x.scatter_reduce(3, x.isinf().long(), x.flip(2), 'amin', include_self=False)",
    "F.max_pool2d(x, 3, 2, 1), F.max_pool2d(x.relu(), 3, 2, 1), F.max_pool2d(x, 2, ceil_mode=True)",
    "F.max_pool1d(x[0], 2), F.max_pool3d(x, 2), F.max_pool2d(x, 2, dilation=2)",
    "(*F.max_pool2d(x, 3, 2, 1, return_indices=True), *F.max_pool1d(x[0], 2, return_indices=True))",
    "F.adaptive_max_pool2d(x, 1), F.adaptive_max_pool2d(x, 2), F.adaptive_max_pool2d(x, (4, 7))",
]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("source", WITH_NAN)
def test_nan_gives_torchs_result(source, dtype):
    for is_symbolic, opset in (False, 21), (True, 13):
        arrays = [spoiled((2, 8, 6, 20), dtype, opset)]
        gives(*traced(source, arrays, is_symbolic, opset=opset), *in_torch(source, arrays), tolerance=1e-9)


@pytest.mark.parametrize("activation", ["relu", "neg"])
def test_max_pooling_finds_nan_in_the_layout_of_convolutions(activation):
    features = f"F.conv2d(x, T.ones(32, 3, 1, 1)).{activation}()"
    source = f"F.conv2d(F.max_pool2d({features}, 3, 2, 1), T.ones(32, 32, 1, 1))"
    image = np.random.default_rng(0).integers(-9, 9, (1, 3, 12, 12)).astype(np.float32)
    image[0, 0, [1, 6, 6, 11], [2, 6, 7, 0]] = nan, inf, -inf, nan
    gives(*traced(source, [image], False), *in_torch(source, [image]))


@pytest.mark.parametrize(
    ("source", "bare"),
    [
        ("x.amax(1)", "ReduceMax"),
        ("x.argmin(1)", "ArgMin"),
        ("x.sign()", "Sign"),
        ("F.max_pool1d(x, 2)", "MaxPool"),
        ("F.embedding(y, x[0])", "Gather Gather"),
    ],
)
def test_without_guards_the_nodes_are_bare(source, bare):
    assert op_types(traced(source, [f(2, 2, 2), i(0)], guards=False)[0]) == bare.split()


@pytest.mark.parametrize("source", ["x.mean(0)", "x.sum(0)", "x.var(0)", "x.norm(2, 0)", "x.cumsum(0)[-1]"])
@pytest.mark.parametrize("is_symbolic", [False, True])
def test_a_long_sum_keeps_its_precision(source, is_symbolic):
    x = np.full((1 << 21, 2), 1.1, np.float32)
    x[::2] = 1.7
    gives(
        *traced(source, [x], is_symbolic),
        *(r.astype("f") for r in in_torch(source, [x.astype("d")])),
        tolerance=1e-5,
    )


def test_a_sum_of_int64_wraps_around():
    arrays = [i(*[2**62 + 1] * 5, -3)]
    gives(*traced("x.sum()", arrays), *in_torch("x.sum()", arrays))
