"""What `to_module` computes: ONNX's own cases, random calls, our layers and functions, and their gradients.

OXTRACE_TRAINING_STRIDE=1 runs every layer and function, and OXTRACE_RANDOM_CALLS more calls.
"""

import os
import random
import re
import warnings

import numpy as np
import onnx.reference
import pytest
import random_calls
import test_guards_tensors as guards
import test_nn_layers as layers
import test_tensor_functions as functions
import torch
import training_calls
from against_torch import flat, in_torch, sample
from models import node_cases
from nn_cases import CASES, SIZES
from onnx import helper
from remote_runtime import local_session
from test_shapes_random import feeds_of, is_ruled_out, plain_model
from training_support import assert_close, plain, results_of

import oxtrace
from oxtrace._tree import leaves
from oxtrace.torch import to_module

CALLS = int(os.environ.get("OXTRACE_RANDOM_CALLS", "20"))
STRIDE = int(os.environ.get("OXTRACE_TRAINING_STRIDE", "5"))
# A graph does not say where gradients stop. In the rest, torch's own are not those of its results.
OTHER_GRADIENTS = r"padding_idx|detach|finfo\(torch.float32\).min|ldexp|block_diag"
REFUSAL = "to_module cannot compute "


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_onnx_cases_agree_or_are_refused_by_name():
    faults, agreed = {}, 0
    for case in node_cases():
        inputs, expected = map(plain, case.data_sets[0])
        feeds = dict(zip((value.name for value in case.model.graph.input), inputs, strict=False))
        try:
            module = to_module(oxtrace.load(case.model))
        except oxtrace.TraceError as error:
            ops = [node.op_type.replace("Bernoulli", "RandomUniformLike") for node in case.model.graph.node]
            if REFUSAL not in str(error) or not any(name in str(error) for name in ops):
                faults[case.name] = str(error)
            continue
        try:
            actual = results_of(module, feeds)
            if case.name.startswith("test_bernoulli"):
                assert actual[0].dtype == expected[0].dtype and np.isin(actual[0], [0, 1]).all()
                continue
            if case.name == "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True":
                expected = local_session(case.model.SerializeToString()).run(None, feeds)  # its own are wrong
            assert_close(actual, expected)
            agreed += 1
        except Exception as error:
            faults[case.name] = repr(error)[:300]
    assert faults == {}
    assert agreed >= 1930


def departs_from_the_specification(call, feeds):
    """Where onnxruntime is known to, so that ONNX's reference is the judge."""
    attrs = call.attrs
    if attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        return (
            call.inputs[0][2:] == call.inputs[3][2:]
        ).any()  # it does not crop an axis that keeps its size
    return (
        (call.op == "ReduceMean" and not feeds["x0"].size)
        or (call.op == "DFT" and attrs.get("inverse") and attrs["onesided"])
        or (attrs.get("keep_aspect_ratio_policy") and min(attrs.get("axes", [0])) < 0)
    )


def may_be_refused(call, error):
    """By name; or when it runs, if a window overhangs its input, or an empty tensor is padded."""
    if isinstance(error, oxtrace.TraceError):
        return call.op in str(error)
    overhangs = call.op.endswith("Pool") and is_ruled_out(call)
    return isinstance(error, RuntimeError | ValueError) and (
        overhangs or (call.op == "Pad" and 0 in call.inputs[0])
    )


def declare(values, arrays):
    for value, array in zip(values, arrays, strict=True):
        value.type.CopyFrom(
            helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        )


WITHOUT_KERNELS = random_calls.machine_learning, random_calls.microsoft_products  # each is refused by name
MAKERS = [maker for maker in random_calls.MAKERS if maker not in WITHOUT_KERNELS]


@pytest.mark.parametrize("maker", MAKERS + training_calls.MAKERS)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_random_call_gives_what_onnxruntime_does(maker):
    compared = 0
    for seed in range(CALLS):
        call, rng = maker(random.Random(seed)), np.random.default_rng(seed)
        if (
            call.op.endswith("Pool")
            and "SAME" in call.attrs.get("auto_pad", "")
            and "dilations" in call.attrs
        ):
            continue  # onnxruntime pads these wrongly
        feeds, model = feeds_of(call), plain_model(call)
        for name, x in feeds.items():
            if isinstance(call.inputs[int(name[1:])], tuple):
                feeds[name] = rng.standard_normal(x.shape, np.float32)
        if call.domain:  # onnxruntime needs shapes for some of its ops, and we have no rule for some
            declare(model.graph.input, feeds.values())
        try:
            expected = local_session(model.SerializeToString(), optimizes=False).run(None, feeds)
        except Exception:
            if maker is training_calls.indexed:
                with pytest.raises((IndexError, RuntimeError, oxtrace.TraceError)):
                    to_module(oxtrace.load(model))(**feeds)
            continue
        if call.domain:
            declare(model.graph.output, expected)
        if departs_from_the_specification(call, feeds):
            expected = onnx.reference.ReferenceEvaluator(model).run(None, feeds)
        try:
            assert_close(results_of(to_module(oxtrace.load(model)), feeds), expected)
            compared += 1
        except Exception as error:
            error.add_note(f"{seed}: {call}")
            if not may_be_refused(call, error):
                raise
    assert compared >= CALLS / 3


def gradients(results, tensors):
    """Of a fixed mix of the results."""
    mixed = [
        (y * torch.linspace(-1, 2, y.numel()).reshape(y.shape)).sum() for y in results if y.requires_grad
    ]
    if not mixed:
        return [torch.zeros_like(x) for x in tensors]
    return list(torch.autograd.grad(sum(mixed), tensors, materialize_grads=True))


def with_gradients(tensors):
    return [x.requires_grad_() for x in tensors if x.is_floating_point()]


@pytest.mark.parametrize("case", CASES[::STRIDE], ids=lambda case: case.source)
@pytest.mark.parametrize("opset", [23] if STRIDE > 1 else [13, 21, 23])
def test_a_layer_has_torchs_results_and_gradients(case, opset):
    with warnings.catch_warnings(action="ignore"):
        reference, port = layers.built(case)
        arrays = layers.examples(case, SIZES[1])
        inputs = list(map(torch.tensor, arrays))
        sources = with_gradients(inputs)
        expected = leaves(reference(*inputs))
    module = to_module(layers.traced(port, case, arrays, max(opset, case.since), {}))
    actual, ours = leaves(module(*inputs)), dict(module.named_parameters())
    theirs = dict(reference.named_parameters()) if isinstance(reference, torch.nn.Module) else {}
    assert ours.keys() == theirs.keys()
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
    if re.search(OTHER_GRADIENTS, case.source):
        return
    torch.testing.assert_close(
        gradients(actual, [*sources, *map(ours.get, theirs)]),
        gradients(expected, [*sources, *theirs.values()]),
        rtol=1e-3,
        atol=1e-3,
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("source", functions.cases(functions.ANY_DTYPE + functions.OTHERS)[::STRIDE])
def test_a_function_has_torchs_results_and_gradients(source):
    names = [n for n in functions.INPUTS if n in "xm" or re.search(rf"(?<![\w.\"]){n}(?![\w\"])", source)]
    dtype = "int64" if re.search("[&|^~]|<<|>>", source) else "float32"
    types = [
        (dtype if name in "xy" else functions.INPUTS[name][0], functions.INPUTS[name][1]) for name in names
    ]

    def function(library, *tensors):
        a, b, _ = tensors[0].shape
        return eval(source, {"T": library, "a": a, "b": b, **dict(zip(names, tensors, strict=True))})

    with oxtrace.trace() as g:
        results = function(oxtrace, *(g.input(name, *pair) for name, pair in zip(names, types, strict=True)))
        for number, result in enumerate(flat(results)):
            g.output(f"result{number}", result)
    module, rng, compared = to_module(g), np.random.default_rng(0), 0
    for sizes in functions.SIZES:
        inputs = [sample(rng, dtype, [sizes.get(size, size) for size in shape]) for dtype, shape in types]
        if (expected := in_torch(function, inputs)) is None:
            continue
        assert_close(plain(flat(module(*inputs))), plain(expected))
        compared += 1
        sources = with_gradients(inputs)
        try:
            wanted = gradients(flat(function(torch, *(x.clone() for x in inputs))), sources)
        except (RuntimeError, TypeError):  # torch has no derivative
            continue
        if re.search(OTHER_GRADIENTS, source) or any(y.isnan().any() for y in expected):
            continue
        for ours, theirs in zip(gradients(flat(module(*inputs)), sources), wanted, strict=True):
            is_defined = theirs.isfinite()
            torch.testing.assert_close(ours[is_defined], theirs[is_defined], rtol=1e-3, atol=1e-3)
    assert compared


@pytest.mark.parametrize(("source", "good", "bad"), guards.REFUSED, ids=[case[0] for case in guards.REFUSED])
def test_what_fails_the_model_fails_the_module(source, good, bad):
    g, feeds = guards.traced(source, good)
    module = to_module(g)
    assert_close(results_of(module, feeds), guards.in_torch(source, good))
    with pytest.raises((RuntimeError, IndexError, ValueError)):
        module(*bad)


@pytest.mark.parametrize("source", guards.WITH_NAN)
def test_nan_gives_torchs_result(source):
    arrays = [guards.spoiled((2, 8, 6, 20), np.float32, 0)]
    g, feeds = guards.traced(source, arrays)
    assert_close(results_of(to_module(g), feeds), guards.in_torch(source, arrays))
