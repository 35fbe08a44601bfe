"""Feeds that onnxruntime's bare ops get wrong: bools whose true is not 1, and floats far from 1."""

import numpy as np
import pytest
import torch
from guard_support import fails, gives, sessions

import oxtrace
import oxtrace.torch
from oxtrace import op
from oxtrace._compute import engine

BYTES = {"a": np.uint8([[255, 0, 2, 1], [0, 128, 0, 0]]), "b": np.uint8([[1, 255, 4, 0], [0, 1, 2, 0]])}
MASKS = {name: value.view(bool) for name, value in BYTES.items()}
A, B = (value != 0 for value in BYTES.values())


def of_masks(function, **options):
    with oxtrace.trace(**options) as g:
        g.output("y", function(*(g.input(name, bool, ["n", 4]) for name in MASKS)))
    return g


@pytest.mark.parametrize(("opset", "is_wrapped"), [(13, False), (23, False), (21, True)])
@pytest.mark.parametrize(
    "source",
    [
        "a.sum()",
        "a.t()[1:].byte()",
        "~a",
        "a == b",
        "a ^ b",
        "a < b",
        "a.cumsum(1)",
        "a.all(0)",
        "T.where(a, 3.0, b.float())",
        "T.arange(4).expand_as(a)[a]",
        "T.cat([a, b]).long()",
        "T.nn.functional.pad(a, (1, 0)).sum(0)",
        "T.ops.aten.logical_xor(a, b) if T is torch else a.logical_xor(b)",
    ],
)
def test_any_nonzero_byte_of_a_fed_bool_is_true(source, opset, is_wrapped):
    ours, theirs = (eval(f"lambda a, b: {source}", {"T": T, "torch": torch}) for T in (oxtrace, torch))
    g = of_masks(oxtrace.torch.wrap(theirs) if is_wrapped else ours, opset=opset)
    gives(g, MASKS, theirs(torch.from_numpy(A), torch.from_numpy(B)))


@pytest.mark.parametrize(
    "count",
    [
        lambda a, b: op.Transpose(a).sum(),
        lambda a, b: op.SequenceAt(op.SequenceConstruct(a, b), 0).sum(),
        lambda a, b: oxtrace.cond(b.any(), lambda: a, lambda: b).sum(),
        lambda a, b: oxtrace.cond(op.Gather(op.Reshape(a, [-1]), 2), lambda: a.sum(), lambda: b.sum()),
        lambda a, b: oxtrace.scan(lambda total, row: (total + row.sum(), row), oxtrace.tensor(0), a)[0],
        lambda a, b: oxtrace.function(lambda mask: mask.sum())(a),
        lambda a, b: oxtrace.load(of_masks(lambda a, b: a.sum()).to_bytes())(a, b),
    ],
)
def test_a_fed_bool_is_followed_through_ops_bodies_and_calls(count):
    gives(of_masks(count), MASKS, A.sum())


def test_only_a_fed_bool_costs_nodes():
    def ops(g):
        return [node.op_type for node in g.to_proto().graph.node]

    assert ops(of_masks(lambda a, b: ~a ^ a)) == ["Cast", "Greater", "Not", "Xor"]
    assert ops(of_masks(lambda a, b: ~a, guards=False)) == ops(of_masks(lambda a, b: op.Not(a))) == ["Not"]


def test_a_guard_is_tied_through_a_fed_bool():
    with oxtrace.trace() as g:
        g.output("y", ~g.input("a", bool, [oxtrace.Dim("n", max=1), 4])[:1])
    gives(g, {"a": MASKS["a"][:1]}, ~A[:1])
    fails(g, {"a": MASKS["a"]}, "n <= 1")


@pytest.mark.parametrize("keepdim", [False, True])
@pytest.mark.parametrize("name", ["std_mean", "var_mean"])
def test_a_spread_has_the_range_of_torchs(name, keepdim):
    x = (
        np.float32([[1, -1, 0.5, 0.25], [1, 1, 1, 0.75]])[:, None]
        * np.float32([0, 1e-30, 1e-8, 1, 1.8e19, 1e20, 3e38])[:, None]
    )
    with oxtrace.trace() as g:
        results = getattr(oxtrace, name)(g.input("x", np.float32, [2, "n", "m"]), -1, keepdim=keepdim)
        g.output("y", oxtrace.stack(results))
    expected = torch.stack(getattr(torch, name)(torch.from_numpy(x), -1, keepdim=keepdim))
    for session in sessions(g.to_proto()):
        np.testing.assert_allclose(session.run(None, {"x": x})[0], expected, rtol=1e-5)


@pytest.mark.parametrize("name", ["median", "nanmedian"])
def test_the_median_of_nothing_is_nan(name):
    with oxtrace.trace() as g:
        g.output("y", getattr(g.input("x", np.float32, ["n"]), name)())
    gives(g, {"x": np.float32([])}, np.float32("nan"))
    gives(g, {"x": np.float32([3, 1])}, np.float32(1))


@pytest.mark.parametrize("opset", [13, 21])
@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: op.OneHot(x, np.float32(3.5), np.float32([0, 1])), np.float32([1.7, -0.5, -1.5, -3.5, 3])),
        (lambda x: op.Resize(x, None, np.float32([1, 1.3]), mode="linear"), np.float32([[0, 1, 4]])),
        (lambda x: op.ReduceMean(x, axes=[0]), np.zeros((0, 2), np.float32)),
        (lambda x: op.ReduceMean(x, keepdims=0), np.zeros((0, 2), np.int32)),
        (lambda x: op.ReduceMean(x, axes=[1], keepdims=0), np.float32([[1, 2]])),
    ],
)
def test_the_reference_gives_what_onnxruntime_gives(function, x, opset):
    with oxtrace.trace(opset=opset) as g:
        g.output("y", function(g.input("x", x.dtype, ["n", "m"][: x.ndim])))
    gives(g, {"x": x}, *engine._Reference(g.to_bytes(), "not asked")([x]))


def test_the_reference_refuses_a_crop_that_keeps_its_size():
    def crop(*sizes):
        with oxtrace.trace() as g:
            mode = {"mode": "linear", "coordinate_transformation_mode": "tf_crop_and_resize"}
            g.output("y", op.Resize(g.input("x", x.dtype, x.shape), [0, 0.2, 1, 0.7], None, sizes, **mode))
        return g, engine._Reference(g.to_bytes(), "not asked")([x])[0]

    x = np.float32([[0, 1, 4], [9, 16, 25]])
    g, result = crop(2, 4)
    gives(g, {"x": x}, result, tolerance=1e-5)
    with pytest.raises(NotImplementedError, match="crop that keeps its size"):
        crop(3, 3)
