"""Slips that would otherwise show only when the model runs, and errors that are told apart by kind."""

import copy
import itertools

import ml_dtypes
import numpy as np
import onnx
import pytest
from support import session

import oxtrace
from oxtrace import nn, op

F = np.float32
MS = oxtrace.opset("com.microsoft", 1)


def runs_in_onnxruntime(arrays, attributes):
    names = [f"x{i}" for i in range(len(arrays))]
    node = onnx.helper.make_node("MatMulNBits", names, ["y"], domain=MS.domain, **attributes)
    inputs = [
        onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(a.dtype), None)
        for name, a in zip(names, arrays, strict=True)
    ]
    graph = onnx.helper.make_graph([node], "g", inputs, [onnx.helper.make_tensor_value_info("y", 1, None)])
    imports = [onnx.helper.make_opsetid("", 21), onnx.helper.make_opsetid(MS.domain, 1)]
    try:
        session(onnx.helper.make_model(graph, opset_imports=imports, ir_version=10)).run(
            None, dict(zip(names, arrays, strict=True))
        )
    except Exception:
        return False
    return True


@pytest.mark.onnxruntime
def test_packed_weights_are_checked_as_onnxruntime_checks_them():
    attributes, verdicts = {"K": 40, "N": 5, "block_size": 16}, set()
    for weight, scales, (zeros, dtype) in itertools.product(
        [(5, 3, 8), (5, 2, 8), (5, 3, 16), (3, 5, 8), (5, 24), (0, 3, 8)],
        [(5, 3), (15,), (3, 5), (14,)],
        [((5, 2), np.uint8), ((10,), np.uint8), ((5, 3), np.uint8), ((5, 3), F), ((5, 2), F)],
    ):
        arrays = [np.ones((2, 40), F), np.ones(weight, np.uint8), np.ones(scales, F), np.ones(zeros, dtype)]
        try:
            with oxtrace.trace():
                MS.MatMulNBits(*arrays, **attributes)
            is_accepted = True
        except oxtrace.ShapeError:
            is_accepted = False
        if 0 in weight:
            assert is_accepted
        else:
            assert is_accepted == runs_in_onnxruntime(arrays, attributes), (weight, scales, zeros, dtype)
        verdicts.add(is_accepted)
    assert verdicts == {False, True}


def test_a_misspelt_op_of_onnxruntime():
    for typo, name in [("MatMulNbits", "MatMulNBits"), ("GroupQuerryAttention", "GroupQueryAttention")]:
        with pytest.raises(AttributeError, match=f"did you mean '{name}'"):
            getattr(MS, typo)
    oxtrace.register_op(MS.domain, "FastGelu2", lambda x: x)
    for name in ("MatMulBnb4", "QLinearAdd", "SomethingNew", "FastGelu2"):
        assert getattr(MS, name).__name__ == name


def test_an_empty_list_does_not_tell_an_unknown_attributes_kind():
    with oxtrace.trace() as g, pytest.raises(oxtrace.DTypeError, match="'names' is an empty list"):
        oxtrace.opset("com.example", 1).Thing(g.input("x", F, [2]), names=[])


def test_inputs_and_outputs_are_not_changed_through_their_dicts():
    with oxtrace.trace() as g:
        y = g.output("y", -g.input("x", F, [2]))
    with pytest.raises(oxtrace.TraceError, match="cannot be changed"):
        del g.outputs["y"]
    for change in (lambda d: d.update(z=y), lambda d: d.clear(), lambda d: d.__setitem__("z", y)):
        for interface in (g.inputs, g.outputs):
            with pytest.raises(TypeError, match="cannot be changed"):
                change(interface)
    for copied in (g.outputs.copy(), copy.copy(g.outputs), g.outputs | {}):
        assert copied.pop("y").shape == (2,)


@pytest.mark.parametrize(
    "fault",
    [
        lambda x: x @ x,
        lambda x: op.Cast(x, to=np.complex64),
        lambda x: op.Gelu(x, approximate="opset"),
        lambda x: op.Relu(x, opset=1),
    ],
)
def test_an_error_outside_a_trace_runs_forward_once(fault):
    class Adapter(nn.Module):
        def forward(self, x):
            calls.append(x)
            with oxtrace.scope("opset_adapter"):
                return fault(x)

    calls = []
    with pytest.raises(oxtrace.TraceError, match="opset_adapter"):
        Adapter()(np.ones((2, 3), F))
    assert len(calls) == 1


def test_outside_a_trace_a_newer_opset_gives_what_the_default_lacks():
    x, narrow = np.array([1, 2], F), ml_dtypes.float4_e2m1fn
    assert op.Cast(x, to=narrow).dtype == narrow
    assert op.Cast(x.astype(narrow), to=F).tolist() == [1, 2]
    assert op.Cast(x, to=np.float16, round_mode="up").tolist() == [1, 2]
    assert op.ScatterElements(x, np.array([0]), x[1:], reduction="mean").shape == (2,)
    np.testing.assert_allclose(op.Swish(x), x / (1 + np.exp(-x)), rtol=1e-6)
