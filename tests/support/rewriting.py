"""The harness for rewrite rules: each example runs in onnxruntime as it is written, and after `optimize`.

Examples are in tests/rewrite/examples_*.py. `fires` gives one that a rule must rewrite, and `spares` a near
miss that it must not. Each runs on several sizes, empty ones too, and on NaN, infinities and -0.0.
"""

import itertools
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import onnx
import remote_runtime
from models import parse
from support import checked, op_types

import oxtrace
from oxtrace._derive.optimize import optimize

EXAMPLES = []
ODDITIES = [np.nan, np.inf, -np.inf, -0.0, 0.0]
_rng = np.random.default_rng(0)


@dataclass
class Example:
    rule: str
    fires: bool
    model: object  # a ModelProto, or a function that gives one or a Graph
    left: str | None = None  # the ops of the result, in any order
    tolerance: float = 0  # of the largest magnitude; 0 asks for the same bits
    target: str = "onnx"
    oddities: list = field(default_factory=lambda: ODDITIES)
    feeds: object = None  # a list of dicts, in place of random ones


def _add(rule, fires, model, left, opset=18, domains=(), **options):
    own = {key: options.pop(key) for key in ("tolerance", "target", "oddities", "feeds") if key in options}
    if isinstance(model, str):
        model = lambda text=model: parse(f"main {text}", opset, domains=domains, **options)  # noqa: E731
    EXAMPLES.append(Example(rule, fires, model, left, **own))


def fires(rule, model, left=None, **options):
    """`model` is a graph in ONNX's text syntax, whose weights are further keywords, or a function."""
    _add(rule, True, model, left, **options)


def spares(rule, model, left=None, **options):
    _add(rule, False, model, left, **options)


def normal(*shape, dtype=np.float32):
    return _rng.standard_normal(shape).astype(dtype)


def start(model, optimizes=False):
    begin = remote_runtime.RemoteSession if remote_runtime.PYTHON else remote_runtime.local_session
    return begin(model if isinstance(model, bytes) else model.SerializeToString(), optimizes=optimizes)


def random_feeds(model, oddities=ODDITIES):
    """For each named size its own number, then 1, then 0 for one size at a time."""
    weights = {tensor.name for tensor in model.graph.initializer}
    types = {v.name: v.type.tensor_type for v in model.graph.input if v.name not in weights}
    names = sorted({d.dim_param for type in types.values() for d in type.shape.dim} - {""})
    usual = dict(zip(names, itertools.count(2)))
    choices = [usual, usual, dict.fromkeys(names, 1), *(usual | {name: 0} for name in names)]
    generator = np.random.default_rng(0)
    for number, sizes in enumerate(choices):
        feeds = {}
        for name, type in types.items():
            dtype = onnx.helper.tensor_dtype_to_np_dtype(type.elem_type)
            shape = [sizes.get(d.dim_param, d.dim_value) for d in type.shape.dim]
            data = np.asarray(generator.standard_normal(shape) * (1 if dtype.kind == "f" else 100))
            if number == 1 and dtype.kind == "f" and oddities:
                data.flat[: len(oddities)] = oddities[: data.size]
            feeds[name] = np.asarray(
                data > 0 if dtype.kind == "b" else data.astype(np.int64) if dtype.kind in "iu" else data
            ).astype(dtype)
        yield feeds


def assert_same(ours, theirs, tolerance=0):
    if isinstance(theirs, list):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair, tolerance)
    elif not isinstance(theirs, np.ndarray) or theirs.dtype.kind != "f":
        np.testing.assert_array_equal(ours, theirs, strict=True)
    elif tolerance:
        scale = float(np.abs(theirs[np.isfinite(theirs)]).max(initial=1e-2))
        np.testing.assert_allclose(ours, theirs, 0, tolerance * scale, strict=True)
    else:
        np.testing.assert_array_equal(ours, theirs, strict=True)
        np.testing.assert_array_equal(np.signbit(ours[ours == 0]), np.signbit(theirs[ours == 0]))


def assert_equivalent(model, graph, all_feeds, tolerance=0):
    """Wherever the model runs, the graph gives the same, also under the runtime's own optimizer."""
    data = checked(graph).SerializeToString()
    original, plain, optimized = start(model), start(data), start(data, optimizes=True)
    compared = 0
    for feeds in all_feeds:
        try:
            expected = original.run(None, feeds)
        except Exception:
            continue
        assert_same(plain.run(None, feeds), expected, tolerance)
        if all(np.isfinite(feed).all() and feed.size for feed in feeds.values()):
            assert_same(optimized.run(None, feeds), expected, max(tolerance, 1e-3))
        compared += 1
    assert compared


def check(example):
    model = example.model() if callable(example.model) else example.model
    source = model if isinstance(model, oxtrace.Graph) else oxtrace.load(model)
    model, uses = source.to_proto(), Counter()
    graph = optimize(source, example.target, uses)
    assert (example.rule in uses) == example.fires, f"{dict(uses)}\n{graph}"
    if example.left is not None:
        assert sorted(op_types(graph)) == sorted(example.left.split()), str(graph)
    assert_equivalent(model, graph, example.feeds or random_feeds(model, example.oddities), example.tolerance)
