"""ONNX's own operator test cases, called from traces of other opsets."""

import numpy as np
import pytest
from models import node_cases
from support import session
from test_opsets import RUNTIME_LAGS, called

import oxtrace

# Random ones, and those that make an input an output, which older opsets allow only for tensors.
LEFT_OUT = ("test_bernoulli", "test_training_dropout", "test_identity_opt", "test_identity_sequence")


def is_close(actual, expected):
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(map(is_close, actual, expected))
    if expected is None or actual is None:
        return actual is expected
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return False
    if expected.dtype.kind != "f":
        return np.array_equal(actual, expected)
    tolerance = 4e-3 if expected.dtype == np.float16 else 1e-4
    return np.allclose(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


@pytest.fixture(scope="module")
def cases():
    """Those that onnxruntime runs as they are, each with what it computes."""
    runnable = []
    for case in node_cases():
        if "expanded" in case.name or case.name.startswith(LEFT_OUT):
            continue
        inputs = [np.asarray(x) if isinstance(x, np.generic) else x for x in case.data_sets[0][0]]
        feeds = dict(zip((declared.name for declared in case.model.graph.input), inputs, strict=False))
        try:
            runnable.append((case, feeds, session(case.model).run(None, feeds)))
        except Exception:
            continue
    return runnable


@pytest.mark.parametrize(("opset", "share"), [(11, 0.6), (13, 0.75), (18, 0.85), (21, 0.9), (24, 0.9)])
def test_results_stay_the_same(cases, opset, share):
    faults, same = {}, 0
    for case, feeds, expected in cases:
        try:
            g = called(case.model, opset)
        except oxtrace.TraceError as error:
            is_newer = max(entry.version for entry in case.model.opset_import) > opset
            if not is_newer or "use oxtrace.trace(opset=" not in str(error):
                faults[case.name] = str(error)
            continue
        try:
            actual = session(g).run(None, feeds)
        except Exception as error:
            if not any(opset > RUNTIME_LAGS.get(node.op_type, opset) for node in case.model.graph.node):
                faults[case.name] = str(error)
            continue
        same += 1
        # Where onnxruntime departs from the specification, either is right.
        if not is_close(actual, expected) and not is_close(actual, list(case.data_sets[0][1])):
            faults[case.name] = "differs"
    assert faults == {}
    assert same >= share * len(cases) > 500
