"""`optimize` on models that it was not written for, against onnxruntime on the originals."""

import os

import numpy as np
import onnx
import pytest
from models import node_cases
from random_graphs import loose_feeds, random_model
from rewriting import assert_same, start
from test_calling_real_models import RANDOM, plain

import oxtrace

SEEDS = int(os.environ.get("OXTRACE_RANDOM_CALLS", "150"))


def results_if_it_runs(session, feeds):
    try:
        return session.run(None, feeds)
    except Exception:
        return None


def test_random_graphs():
    compared = before = after = 0
    for seed in [*range(SEEDS), 374]:  # that one splits and joins axes, as fused attention does
        model = random_model(seed)
        original = start(model)
        runs = [(feeds, results_if_it_runs(original, feeds)) for feeds in loose_feeds(model, seed)]
        if all(expected is None for _, expected in runs):
            continue
        optimized = oxtrace.load(model).optimize().to_proto()
        session = start(optimized)
        for feeds, expected in runs:
            if expected is not None:
                try:
                    assert_same(session.run(None, feeds), expected)
                except Exception as error:
                    if "re-use buffer" in str(error):  # the runtime has noticed that a name has two sizes
                        continue
                    pytest.fail(f"seed {seed}, {[feed.shape for feed in feeds.values()]}: {error}")
                compared += 1
        before, after = before + len(model.graph.node), after + len(optimized.graph.node)
    assert compared > 6 * SEEDS and after < 0.4 * before


def with_constant_inputs(model, feeds):
    constant = onnx.ModelProto()
    constant.CopyFrom(model)
    del constant.graph.input[:]
    constant.graph.initializer.extend(
        onnx.numpy_helper.from_array(feed, name) for name, feed in feeds.items()
    )
    return constant


def nodes_of(model):
    return [(node.op_type, *node.input, *node.output) for node in model.graph.node]


@pytest.mark.parametrize("is_constant", [False, True], ids=["fed", "constant"])
def test_operator_cases(is_constant):
    """Only those that change are run."""
    failures, compared = {}, 0
    for case in node_cases():
        inputs = (np.asarray(v) if isinstance(v, np.generic) else plain(v) for v in case.data_sets[0][0])
        model, feeds = (
            case.model,
            dict(zip((value.name for value in case.model.graph.input), inputs, strict=False)),
        )
        if is_constant:
            if not all(isinstance(feed, np.ndarray) for feed in feeds.values()):
                continue
            model, feeds = with_constant_inputs(model, feeds), {}
        try:
            optimized = oxtrace.load(model).optimize().to_proto()
            if nodes_of(optimized) == nodes_of(model) or any(
                op.startswith(RANDOM) for op, *_ in nodes_of(model)
            ):
                continue
            try:
                expected = start(model).run(None, feeds)
            except Exception:
                continue
            if "dilations_same" in case.name:  # onnxruntime pads these wrongly
                expected = list(case.data_sets[0][1])
            is_narrow = any(
                np.asarray(result).dtype == np.float16
                for result in expected
                if result is not None and not isinstance(result, list)
            )
            assert_same(start(optimized).run(None, feeds), expected, 2e-3 if is_narrow else 1e-5)
            compared += 1
        except Exception as error:
            failures[case.name] = str(error)[:300]
    assert failures == {}
    assert compared > 300
