"""Functions with PyTorch's names outside a trace, and the arrays that they return."""

import math
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from support import run

import oxtrace
from oxtrace import op

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4) % 7


def sinusoids(lib):
    table = lib.zeros(5, 8)
    angles = lib.arange(0, 5, dtype=lib.float).unsqueeze(1) * lib.exp(
        lib.arange(0, 8, 2) * (-math.log(1e4) / 8)
    )
    table[:, 0::2] = lib.sin(angles)
    table[:, 1::2] = angles.cos()
    return table.unsqueeze(0).transpose(0, 1)


def written_in_place(lib):
    mask = lib.full((3, 3), float("-inf"))
    mask.masked_fill_(lib.ones(3, 3, dtype=lib.bool).tril(), 0)
    mask[0].fill_(2)
    mask.view(9)[4] += 1
    mask.flatten()[3] = 6
    mask.permute(1, 0)[0, 2] = 7
    mask.transpose(0, 1).contiguous().zero_()
    mask.detach()[2, 2] = 5
    return mask


def written_by_a_list(lib):
    cube = lib.zeros(2, 2, 2)
    cube[0, :, [0, 1]] = lib.tensor([[1.0, 2.0], [3.0, 4.0]])
    return cube


@pytest.mark.filterwarnings("ignore:indexing with dtype")
@pytest.mark.parametrize(
    "code",
    [
        sinusoids,
        written_in_place,
        lambda lib: 1.0 / 10000 ** (lib.arange(0, 8, 2).float() / 8),
        lambda lib: lib.tril(lib.ones(3, 3)).view(1, 1, 3, 3),
        lambda lib: lib.arange(5) / 2,
        lambda lib: lib.arange(5) * lib.ones(5, dtype=lib.float16),
        lambda lib: lib.ones(2, dtype=lib.int32) + lib.tensor(3),
        lambda lib: lib.ones(2) * np.sqrt(2.0),
        lambda lib: lib.arange(0.1, 1, 0.3, device="cpu"),
        lambda lib: lib.zeros(size=(0, 2), dtype=lib.long),
        lambda lib: lib.full([2], 3),
        lambda lib: lib.tensor([[1.5, 2]]).repeat(2, 1),
        lambda lib: lib.tensor(X).flatten(1).transpose(0, 1),
        lambda lib: lib.tensor(X).mean(-1, True) + lib.tensor(X).sum(dim=0, keepdim=True),
        lambda lib: lib.tensor(X).max(1).values + lib.tensor(X).std(),
        lambda lib: lib.tensor(X).sum().sqrt(),
        lambda lib: lib.tensor(X).nonzero(),
        lambda lib: lib.tensor(X)[0, :, [1, 2]],
        written_by_a_list,
        lambda lib: lib.tensor([1, 2], dtype=lib.uint8).sum() - 10,
        lambda lib: lib.arange(3)[lib.tensor([1, 0, 1], dtype=lib.uint8)],
        lambda lib: lib.tensor(X).to(lib.int32).squeeze(0).reshape(lib.tensor(X).size(0), -1),
        lambda lib: lib.cat(lib.tensor(X).chunk(2, -1), 0).softmax(-1),
    ],
)
def test_buffers_come_out_as_in_torch(code):
    ours = code(oxtrace)
    assert isinstance(ours, np.ndarray)
    assert_allclose(ours, code(torch).numpy(), rtol=1e-5, atol=1e-6, strict=True)


def test_numpy_keeps_its_own_meanings():
    ours, plain = oxtrace.tensor(X[0]), X[0]
    for use in (
        lambda a: np.tile(a, (2, 2)),
        np.unique,
        np.std,
        lambda a: np.concatenate([a, a]),
        lambda a: a.max(axis=1),
        lambda a: a.view(np.int32),
        lambda a: a.size + 1,
    ):
        assert_array_equal(use(ours), use(plain), strict=True)
    assert type(pickle.loads(pickle.dumps(ours))) is np.ndarray
    assert repr(ours) == repr(plain)


def test_results_of_ops_take_only_the_calls_that_numpy_refuses():
    result = op.Identity(X)
    assert_array_equal(result.max(1), X.max(1))
    assert round(result.std(), 3) == round(X.std(), 3)
    assert result.transpose(1, 2).mean(dim=1).unsqueeze(0).shape == (1, 2, 3)


def test_an_array_joins_a_trace():
    mask = oxtrace.tril(oxtrace.ones(4, 4)).view(1, 4, 4)
    with oxtrace.trace() as g:
        x = g.input("x", np.float32, ["n", "n"])
        n = x.shape[0]
        g.output("y", mask[:, :n, :n] * x + mask.amax() + mask[0, 0, :1].expand(n))
    assert_array_equal(run(g, x=oxtrace.ones(2, 2)), [[[3, 2], [3, 3]]])


@pytest.mark.parametrize("method", ["narrow", "unfold"])
def test_a_write_to_a_view_reaches_its_base(method):
    ours, theirs = oxtrace.ones(4), torch.ones(4)
    getattr(ours, method)(0, 1, 2).zero_(), getattr(theirs, method)(0, 1, 2).zero_()
    assert ours.tolist() == theirs.tolist() != [1] * 4


def test_a_traced_view_of_an_array_cannot_be_written_to():
    mask = oxtrace.ones(4)
    with oxtrace.trace(), pytest.raises(oxtrace.TraceError, match="changed in place"):
        mask.narrow(0, 1, 2).zero_()


def test_a_view_of_a_torch_tensor_takes_a_write():
    for view in (oxtrace.as_tensor, oxtrace.flatten, lambda tensor: oxtrace.transpose(tensor, 0, 1)):
        view(tensor := torch.ones(2, 2)).zero_()
        assert not tensor.any()


@pytest.mark.parametrize(
    "call", [lambda: oxtrace.zeros(-1), lambda: oxtrace.arange(0, 4, 0), lambda: oxtrace.randn(2, dtyp=1)]
)
def test_a_bad_factory_call_fails_as_in_a_trace(call):
    with pytest.raises(oxtrace.TraceError) as outside:
        call()
    with oxtrace.trace(), pytest.raises(oxtrace.TraceError) as inside:
        call()
    assert str(outside.value) == str(inside.value)


@pytest.mark.posix
def test_factories_need_only_numpy_and_no_memory():
    code = """
import resource, sys
sys.modules.update(onnx=None, onnxruntime=None)
import oxtrace as ox
made = ox.ones(2), ox.full([2], 0.5), ox.randn(2), ox.arange(4).float() / 2, ox.tensor([1], dtype=ox.float)
assert {str(array.dtype) for array in made} == {"float32"}
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
large = ox.empty(8192, 8192), ox.zeros(8192, 8192)
assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 1.5 * before
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


@pytest.mark.posix
@pytest.mark.onnxruntime
def test_a_forked_worker_can_let_go_of_its_parents_sessions():
    code = """
import os, signal, oxtrace
from oxtrace._compute import engine
x = oxtrace.ones(512, 512)
assert oxtrace.op.MatMul(x, x)[0, 0] == 512 and engine.cached_threaded_program.cache_info().currsize
if not os.fork():
    signal.alarm(20)
    for alpha in range(engine.MOST_THREADED_SESSIONS + 1):
        assert oxtrace.op.LeakyRelu(-x, alpha=alpha)[0, 0] == -alpha
    os._exit(0)
assert os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)
