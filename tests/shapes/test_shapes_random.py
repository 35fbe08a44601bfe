"""Inferred types of random calls against what onnxruntime computes, on static and on symbolic dims."""

import os
import random

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from random_calls import MAKERS, Fed
from remote_runtime import local_session
from shape_accuracy import evaluate, judge

import oxtrace

CALLS = int(os.environ.get("OXTRACE_RANDOM_CALLS", "150"))
VERSIONS = {"com.microsoft": 1, "ai.onnx.ml": 3}
CHECK_ERRORS = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError)


def feeds_of(call):
    return {
        f"x{i}": x.array if isinstance(x, Fed) else np.ones(x, np.float32)
        for i, x in enumerate(call.inputs)
        if isinstance(x, tuple | Fed)
    }


def plain_model(call):
    """The call as onnx.helper writes it, with no shapes for onnxruntime to trust."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(call.inputs)]
    while not names[-1]:
        names.pop()
    results = [f"y{i}" for i in range(call.outputs)]
    graph = helper.make_graph(
        [helper.make_node(call.op, names, results, domain=call.domain, **call.attrs)],
        "call",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), None)
            for name, x in feeds_of(call).items()
        ],
        list(map(helper.make_empty_tensor_value_info, results)),
        [numpy_helper.from_array(x, f"x{i}") for i, x in enumerate(call.inputs) if isinstance(x, np.ndarray)],
    )
    opsets = [helper.make_opsetid(*entry) for entry in [("", call.opset), *VERSIONS.items()]]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def is_dilated_and_same(attrs):
    return attrs.get("auto_pad", "").startswith("SAME") and max(attrs.get("dilations", [1])) > 1


def true_results(call):
    """None if onnxruntime refuses the call, or pads it against the specification (test_runtime_faults.py)."""
    if call.op.endswith("Pool") and is_dilated_and_same(call.attrs):
        return None
    model = plain_model(call).SerializeToString()
    try:
        return local_session(model, optimizes=False).run(None, feeds_of(call))
    except ImportError:
        raise
    except Exception:
        return None


def onnx_accepts(call, truths):
    """Whether the call passes onnx's inference with its true input shapes and output ranks."""
    model = plain_model(call)
    for value, y in zip(model.graph.output, truths, strict=True):
        dtype = helper.np_dtype_to_tensor_dtype(y.dtype)
        value.CopyFrom(helper.make_tensor_value_info(value.name, dtype, [None] * y.ndim))
    for value, x in zip(model.graph.input, feeds_of(call).values(), strict=True):
        value.CopyFrom(helper.make_tensor_value_info(value.name, value.type.tensor_type.elem_type, x.shape))
    try:
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except CHECK_ERRORS:
        return False
    return True


def trace(call, is_symbolic):
    """Returns the graph, the results, and the size that each symbol stands for."""
    sizes, inputs = {}, list(call.inputs)
    with oxtrace.trace(opset=call.opset) as g:
        for name, x in feeds_of(call).items():
            dims = [f"{name}_{axis}" if is_symbolic() else size for axis, size in enumerate(x.shape)]
            sizes |= {f"{name}_{axis}": size for axis, size in enumerate(x.shape)}
            inputs[int(name[1:])] = g.input(name, x.dtype, dims)
        ops = oxtrace.opset(call.domain, VERSIONS[call.domain]) if call.domain else oxtrace.op
        results = getattr(ops, call.op)(*inputs, **call.attrs, _outputs=call.outputs)
        results = results if isinstance(results, tuple) else (results,)
        for i, y in enumerate(results):
            g.output(f"y{i}", y if y.shape is not None else oxtrace.op.Shape(y))
    return g, results, sizes


def is_ruled_out(call):
    """What docs/shapes.md rules out for symbolic sizes: an overhanging pool, a reshape of nothing."""
    if call.op == "Reshape":
        return 0 in call.inputs[0]
    if not call.op.endswith("Pool") or call.attrs.get("auto_pad", "").startswith("SAME"):
        return False
    reach = (np.array(call.attrs["kernel_shape"]) - 1) * call.attrs.get("dilations", 1) + 1
    return (call.inputs[0][2:] + np.reshape(call.attrs.get("pads", [0, 0]), (2, -1)).sum(0) < reach).any()


def verdicts(call, truths, is_symbolic):
    try:
        g, results, sizes = trace(call, is_symbolic)
    except (oxtrace.TraceError, ValueError):
        if truths is not None and onnx_accepts(call, truths):
            raise
        return []
    onnx.checker.check_model(g.to_bytes(), full_check=True)
    return [
        judge(y.dtype, None if y.shape is None else [evaluate(dim, sizes) for dim in y.shape], truth)
        for y, truth in zip(results, truths or [], strict=False)
    ]


@pytest.mark.parametrize("maker", MAKERS)
def test_against_onnxruntime(maker):
    static, symbolic = [], []
    for seed in range(CALLS):
        r = random.Random(seed)
        call = maker(r)
        truths = true_results(call)
        try:
            static += verdicts(call, truths, lambda: False)
            if not is_ruled_out(call):
                symbolic += verdicts(call, truths, lambda r=r: r.random() < 0.6)
            assert "wrong" not in static + symbolic
        except Exception as error:
            error.add_note(f"{call} gives {truths and [y.shape for y in truths]}")
            raise
    assert static.count("exact") >= 0.9 * len(static) >= CALLS / 4
    assert symbolic.count("exact") >= 0.6 * len(symbolic)
