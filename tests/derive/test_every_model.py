"""ONNX's operator cases and exported models: cut and rejoined, converted, and given a batch.

OXTRACE_CASE_STEP=1 takes every operator case instead of a sample.
"""

import copy
import functools
import io
import os
import random
import warnings

import numpy as np
import onnx
import pytest
from models import node_cases
from remote_runtime import local_session

import oxtrace

pytestmark = pytest.mark.onnxruntime

STEP = int(os.environ.get("OXTRACE_CASE_STEP", "16"))
RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")


def results_of(graph, feeds):
    names = list(graph.outputs)
    own = {name: copy.copy(feeds[name]) for name in graph.inputs}  # a batch norm that trains writes into them
    results = local_session(graph.to_bytes(), False).run(names, own)
    return dict(zip(names, results, strict=True))


def assert_close(ours, theirs, tolerance=1e-5):
    if isinstance(theirs, list):
        for pair in zip(ours, theirs, strict=True):
            assert_close(*pair, tolerance)
    elif isinstance(theirs, np.ndarray) and theirs.dtype.kind == "f":
        tolerance = max(tolerance, 2 * float(np.finfo(theirs.dtype).resolution))
        scale = float(np.abs(theirs[np.isfinite(theirs)]).max(initial=1))
        np.testing.assert_allclose(ours, theirs, 0, tolerance * scale, strict=True)
    else:
        np.testing.assert_array_equal(ours, theirs, strict=True)


def cut_and_rejoin(graph, feeds, expected, r):
    inner = [t.name for node in graph.nodes for t in node.outputs if t is not None and t.dtype in USUAL]
    cut = r.sample(inner, min(len(inner), r.randrange(1, 4)))
    middle = results_of(graph.extract(cut), feeds) if cut else {}
    rejoined = results_of(graph.extract(list(graph.outputs), cut), feeds | middle)
    assert_close(list(rejoined.values()), list(expected.values()))


USUAL = [np.dtype(name) for name in ("float16", "float32", "float64", "int32", "int64", "bool")]


def free_first_axis(graph, feeds, r):
    """Takes slices of the feeds that share their first size. Returns whether they could be joined again."""
    arrays = {name: feed for name, feed in feeds.items() if isinstance(feed, np.ndarray) and feed.ndim}
    first = next(iter(arrays.values()), None)
    if first is None or not len(first):
        return False
    sliced = [
        name for name, feed in arrays.items() if len(feed) == len(first) and feed.ndim >= min(first.ndim, 2)
    ]
    picks = [r.randrange(len(first)) for _ in range(3)]
    batch = {name: feeds[name][picks] for name in sliced}
    for name in sliced:
        if batch[name].dtype.kind == "f":
            batch[name] = batch[name] * np.array([1, 0.5, 0.25], batch[name].dtype).reshape(
                -1, *[1] * (batch[name].ndim - 1)
            )
    try:
        single = graph.with_shapes({name: [1, *feeds[name].shape[1:]] for name in sliced})
        slices = [results_of(single, feeds | {name: batch[name][[i]] for name in sliced}) for i in range(3)]
    except Exception:  # the case does not fit one slice
        return False
    try:
        freed = single.with_shapes({name: ["batch", *feeds[name].shape[1:]] for name in sliced})
    except oxtrace.ShapeError as error:
        assert "the size 1 cannot become batch" in str(error)
        return False
    for name, result in results_of(freed, feeds | batch).items():
        one = slices[0][name]
        if isinstance(one, np.ndarray) and one.shape != result.shape:
            axis = next(i for i, size in enumerate(one.shape) if size != result.shape[i])
            assert_close(result, np.concatenate([part[name] for part in slices], axis), 1e-4)
        elif isinstance(one, np.ndarray):
            assert_close([result] * 3, [part[name] for part in slices], 1e-4)
    return True


def with_constant_settings(model, feeds):
    """The cases feed axes and shapes, which real models have as constants."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for value in list(model.graph.input)[1:]:
        feed = feeds[value.name]
        if (
            isinstance(feed, np.ndarray)
            and feed.ndim < 2
            and (feed.dtype == np.int64 or value.name == "scales")
        ):
            model.graph.input.remove(value)
            model.graph.initializer.append(onnx.numpy_helper.from_array(feed, value.name))
            model.ir_version = max(model.ir_version, 4)
    return model


@functools.cache
def runnable_cases():
    cases = []
    for case in node_cases()[::STEP]:
        inputs = (
            onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v
            for v in case.data_sets[0][0]
        )
        arrays = (np.asarray(v) if isinstance(v, np.generic) else v for v in inputs)
        feeds = dict(zip((value.name for value in case.model.graph.input), arrays, strict=False))
        graph = oxtrace.load(case.model)
        # onnxruntime pads those pools wrongly, and a re-trace spells their pads out.
        if graph.opset in range(1, 7) or "dilations_same" in case.name:
            continue
        try:
            if not any(node.op_type.startswith(RANDOM) for node in graph.nodes):
                cases.append((case, graph, feeds, results_of(graph, feeds)))
        except Exception:  # onnxruntime cannot judge it
            continue
    return cases


def for_each_case(check):
    failures, count = {}, 0
    for case, graph, feeds, expected in runnable_cases():
        try:
            count += check(case, graph, feeds, expected) is not False
        except Exception as error:
            failures[case.name] = f"{type(error).__name__}: {' '.join(str(error).split())[:230]}"
    assert not failures, "\n".join(map(str, failures.items()))
    return count * STEP


def test_operator_cases_are_cut_and_rejoined():
    r = random.Random(0)
    assert for_each_case(lambda case, *rest: cut_and_rejoin(*rest, r)) > 1000


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_operator_cases_are_converted(dtype):
    def check(case, graph, feeds, expected):
        converted = graph.to(dtype)
        onnx.checker.check_model(converted.to_proto(), full_check=dtype == "bfloat16")
        if dtype == "bfloat16":  # which the runtime has few kernels for
            converted = converted.to("float32")
        for name, result in results_of(converted, feeds).items():
            # Rounding an input may move a result across a step, and hidden scores are the dtype's lowest.
            if name == "qk_matmul_output":
                continue
            if isinstance(result, np.ndarray) and result.dtype.kind == "f" and not has_steps(graph):
                assert_close(result, expected[name], 0.03)

    assert for_each_case(check) > 1000


def has_steps(graph):
    return any(node.op_type in ("Ceil", "Floor", "Round", "Mod", "Tan", "Reciprocal") for node in graph.nodes)


def test_operator_cases_get_a_batch():
    r = random.Random(0)

    def check(case, graph, feeds, expected):
        return free_first_axis(oxtrace.load(with_constant_settings(case.model, feeds)), feeds, r)

    assert for_each_case(check) > 400


def check_exported(graph, make_feeds, cuts=3):
    """The graph has a batch of 1, and `make_feeds` gives feeds for any."""
    feeds = make_feeds(1)
    expected, r = results_of(graph, feeds), random.Random(0)
    for _ in range(cuts):
        cut_and_rejoin(graph, feeds, expected, r)
    assert_close(list(results_of(graph.to("float16"), feeds).values()), list(expected.values()), 0.02)
    freed = graph.with_shapes({name: ["batch", *t.shape[1:]] for name, t in graph.inputs.items()})
    feeds = make_feeds(3)
    slices = [results_of(graph, {name: feed[[i]] for name, feed in feeds.items()}) for i in range(3)]
    for name, result in results_of(freed, feeds).items():
        assert_close(result, np.concatenate([part[name] for part in slices]), 1e-4)
    return freed


def padding_mask(batch, length):
    return (np.arange(length) < length - 1 - np.arange(batch)[:, None]).astype(np.int64)


@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.models)])
def test_a_transformer_layer_from_torch(dynamo):
    torch = pytest.importorskip("torch")

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.memory = torch.nn.GRU(8, 8, batch_first=True)
            self.layer = torch.nn.TransformerEncoderLayer(8, 2, 12, 0.0, batch_first=True)

        def forward(self, x, mask):
            return self.layer(self.memory(x)[0], src_key_padding_mask=mask == 0).view(x.size(0), -1)

    def make_feeds(batch):
        return {
            "x": np.random.default_rng(0).standard_normal((batch, 6, 8), np.float32),
            "mask": padding_mask(batch, 6),
        }

    torch.manual_seed(0)
    file, example = io.BytesIO(), tuple(map(torch.from_numpy, make_feeds(1).values()))
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            Model().eval(), example, None if dynamo else file, dynamo=dynamo, input_names=["x", "mask"]
        )
    check_exported(oxtrace.load(program.model_proto if dynamo else file.getvalue()), make_feeds)


@pytest.mark.models
def test_the_published_minilm():
    from huggingface_hub import hf_hub_download

    model = oxtrace.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))

    def make_feeds(batch):
        ids = np.random.default_rng(0).integers(1000, 20000, (batch, 9))
        return {"input_ids": ids, "attention_mask": padding_mask(batch, 9), "token_type_ids": ids * 0}

    check_exported(model.with_shapes({"input_ids": [1, "length"]}), make_feeds)


@pytest.mark.models
def test_the_model_surgery_example():
    import model_surgery

    model_surgery.main()
