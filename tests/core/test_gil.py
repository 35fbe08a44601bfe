"""Long reads and writes let other threads run, and those may use the same graph meanwhile."""

import contextlib
import functools
import itertools
import sys
import threading
import time

import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors.numpy
from models import linear, parse

import oxtrace
from oxtrace import nn
from oxtrace._io import platform

LARGE = np.ones((2048, 2048), np.float32)


@contextlib.contextmanager
def another_thread(step):
    """Repeats `step`, but only while this thread gives the GIL up of its own accord."""
    is_done = False

    def repeat():
        while not is_done:
            step()
            time.sleep(1e-4)

    interval, thread = sys.getswitchinterval(), threading.Thread(target=repeat)
    sys.setswitchinterval(1000)
    thread.start()
    try:
        yield
    finally:
        is_done = True
        thread.join()
        sys.setswitchinterval(interval)


def lets_others_run(action):
    action()  # imports release the GIL too
    turns = []
    with another_thread(lambda: turns.append(None)):
        turns.clear()
        for _ in range(50):
            action()
            if turns:
                return True
        return False


def holding(*arrays):
    with oxtrace.trace() as g:
        for number, array in enumerate(arrays):
            g.output(f"y{number}", g.parameter(f"w{number}", array))
    return g


@pytest.mark.parametrize(
    "arrays",
    [
        [LARGE],
        [LARGE.T],
        [LARGE.reshape(8, -1, 64).T],
        [LARGE.view(ml_dtypes.int4)],
        list(LARGE.reshape(64, -1)),
    ],
    ids=["contiguous", "transposed", "strided", "packed", "many"],
)
def test_hashing_and_copying_arrays(arrays):
    assert lets_others_run(lambda: holding(*arrays))
    assert lets_others_run(holding(*arrays).to_bytes)


def test_small_constants_keep_the_gil():
    assert not lets_others_run(lambda: holding(*LARGE[:100]).to_bytes())


def test_parsing():
    model = parse("g (float[2] v0) => (float[2] v0) {}")
    for i in range(20_000):
        model.graph.node.add(op_type="Neg", input=[f"v{i}"], output=[f"v{i + 1}"])
    data = model.SerializeToString()
    assert lets_others_run(lambda: oxtrace.load(data))


def test_weights_in_bytes_and_in_files(tmp_path):
    onnx.save(linear(LARGE), tmp_path / "m.onnx")
    for g in (oxtrace.load(tmp_path / "m.onnx"), oxtrace.load((tmp_path / "m.onnx").read_bytes())):
        for action in (g.to_bytes, g.state_dict, functools.partial(g.save, tmp_path / "out.onnx")):
            assert lets_others_run(action)
    safetensors.numpy.save_file({"w": LARGE}, tmp_path / "m.safetensors")
    weight = nn.load_safetensors(tmp_path)["w"]
    assert lets_others_run(lambda: np.asarray(weight))


@pytest.mark.parametrize("is_loaded", [False, True])
def test_weights_that_another_thread_replaces_are_written_as_of_one_moment(is_loaded):
    g = holding(LARGE.copy(), LARGE.copy())
    g = oxtrace.load(g.to_bytes()) if is_loaded else g
    numbers = itertools.count(2)

    def replace():
        g.load_state_dict(dict.fromkeys(["w0", "w1"], LARGE * next(numbers)))

    seen = set()
    with another_thread(replace):
        while len(seen) < 3:
            weights = np.stack(list(oxtrace.load(g.to_bytes()).state_dict().values()))
            assert weights.min() == weights.max()
            seen.add(weights.min())


@pytest.mark.parametrize("external", [False, True])
def test_small_weights_that_are_replaced_during_a_save_are_written_as_they_were(
    tmp_path, monkeypatch, external
):
    g, new_file = holding(LARGE[0]), platform.new_file
    g.load_state_dict({"w0": LARGE[0] * 2})

    def replace_then_open(*args, **kwargs):
        g.load_state_dict({"w0": LARGE[0] * 3})
        return new_file(*args, **kwargs)

    monkeypatch.setattr(platform, "new_file", replace_then_open)
    g.save(tmp_path / "m.onnx", external_data=external)
    assert (oxtrace.load(tmp_path / "m.onnx").state_dict()["w0"] == 2).all()
