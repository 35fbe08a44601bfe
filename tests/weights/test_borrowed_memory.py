"""Large arrays stay with their owners, who may move or free them. That gives the values or an error."""

import contextlib
import mmap
import multiprocessing
import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import pytest
import torch
from onnx import numpy_helper

import oxtrace
import oxtrace.torch
from oxtrace import TraceError, nn, op

SHAPE = 300, 200
VALUES = np.arange(60_000, dtype=np.float32).reshape(SHAPE)


def traced(function):
    with oxtrace.trace() as g:
        g.output("y", function(g, g.input("x", np.float32, ["n", 1, SHAPE[1]])))
    return g


def loaded_into_graph(data):
    g = traced(lambda g, x: x * g.parameter("w", np.zeros(SHAPE, np.float32)))
    g.load_state_dict({"w": data})
    return g


def loaded_into_module(data, dtype=np.float32):
    layer = nn.Linear(*SHAPE[::-1], bias=False, dtype=dtype)
    layer.load_state_dict({"weight": data})
    return traced(lambda g, x: layer(x.to(dtype)))


def wrapped(data):
    layer = torch.nn.Linear(*SHAPE[::-1], bias=False, device="meta")
    layer.weight = torch.nn.Parameter(torch.as_tensor(data))
    return traced(lambda g, x: oxtrace.torch.wrap(layer.eval())(x))


WAYS_IN = {
    "g.parameter": lambda data: traced(lambda g, x: x * g.parameter("w", data)),
    "literal": lambda data: traced(lambda g, x: op.Mul(x, data)),
    "g.load_state_dict": loaded_into_graph,
    "module.load_state_dict": loaded_into_module,
    "cast": lambda data: loaded_into_module(data, np.float64),
    "nn.Parameter": lambda data: traced(lambda g, x: x * nn.Parameter(data)),
    "wrap": wrapped,
}


def through_a_pipe(tensor):
    near, far = multiprocessing.Pipe()
    near.send(tensor)
    far.recv()


def freed_and_restored(tensor):
    tensor.untyped_storage().resize_(0)
    other = torch.zeros(SHAPE)  # takes the place
    tensor.untyped_storage().resize_(other.nbytes)
    tensor.copy_(torch.tensor(VALUES))


def weights_of(g):
    arrays = map(numpy_helper.to_array, g.to_proto().graph.initializer)
    return [array for array in arrays if array.size == VALUES.size]


def assert_as_traced(*arrays):
    assert arrays
    for array in arrays:
        np.testing.assert_array_equal(array if array.shape == SHAPE else array.T, VALUES)


@pytest.mark.parametrize("way", WAYS_IN)
@pytest.mark.parametrize(
    "move",
    [
        torch.Tensor.share_memory_,
        through_a_pipe,
        freed_and_restored,
        lambda tensor: tensor.set_(torch.zeros(3)),
        lambda tensor: setattr(tensor, "data", tensor.half()),
    ],
)
def test_the_values_follow_a_tensor_that_moves(way, move):
    tensor = torch.tensor(VALUES)
    g = WAYS_IN[way](tensor)
    state, model = g.state_dict(), g.to_ir()
    assert tensor.untyped_storage().resizable() and tensor._version == 0
    move(tensor)
    shared = [value.const_value.numpy() for value in model.graph.initializers.values()]
    assert_as_traced(*weights_of(g), *state.values(), *(array for array in shared if array.ndim == 2))


def test_a_numpy_view_of_a_tensor_follows_it():
    tensor = torch.tensor(VALUES)
    g = WAYS_IN["literal"](tensor.numpy())
    tensor.share_memory_()
    assert_as_traced(*weights_of(g))


def mapped(path):
    VALUES.tofile(path)
    with open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)


def freed_tensor(path):
    return (tensor := torch.tensor(VALUES)), lambda: tensor.untyped_storage().resize_(0)


def grown_tensor(path):
    return (tensor := torch.tensor(VALUES)), lambda: tensor.resize_(10**6)


def resized_array(path):
    return (array := VALUES.copy())[:], lambda: array.resize(3, refcheck=False)


def closed_map(path):
    return np.ndarray(SHAPE, np.float32, memory := mapped(path)), memory.close


def cut_file(path):
    return np.ndarray(SHAPE, np.float32, mapped(path)), lambda: path.write_bytes(b"")


def cut_file_of_a_tensor(path):
    VALUES.tofile(path)
    tensor = torch.from_file(str(path), size=VALUES.size).view(SHAPE)
    return tensor, lambda: path.write_bytes(b"short")


def cleared_bytearray(path):
    return np.ndarray(SHAPE, np.float32, memory := bytearray(VALUES)), memory.clear


@pytest.mark.parametrize("way", WAYS_IN)
@pytest.mark.parametrize(
    "source",
    [
        freed_tensor,
        grown_tensor,
        resized_array,
        closed_map,
        cut_file,
        cut_file_of_a_tensor,
        cleared_bytearray,
    ],
)
def test_memory_that_is_gone_raises(way, source, tmp_path):
    data, free = source(tmp_path / "data")
    if way == "wrap" and not torch.is_tensor(data):
        return  # torch's own view of it would dangle
    g = WAYS_IN[way](data)
    free()
    for export in (g.to_bytes, g.to_ir, lambda: g.save(tmp_path / "m"), lambda: g(VALUES[:1, None])):
        with pytest.raises(TraceError, match="was changed"):
            export()


@pytest.mark.parametrize("source", [freed_tensor, resized_array, closed_map, cut_file, cleared_bytearray])
def test_results_outlive_the_memory_they_came_from(source, tmp_path):
    data, free = source(tmp_path / "data")
    g = WAYS_IN["g.parameter"](data)
    state, shared = g.state_dict(), g.to_ir().graph.initializers["w"].const_value
    with contextlib.suppress(ValueError):  # NumPy refuses to resize what it shares
        free()
    assert_as_traced(state["w"])
    with contextlib.suppress(TraceError):
        assert_as_traced(shared.numpy())


@pytest.mark.parametrize("way", ["g.parameter", "nn.Parameter"])
def test_results_do_not_follow_later_writes(way):
    g = WAYS_IN[way](array := VALUES.copy())
    (state,), (shared,) = g.state_dict().values(), g.to_ir().graph.initializers.values()
    array[0] = -1
    assert_as_traced(state)
    with pytest.raises(TraceError, match="was changed"):
        shared.const_value.numpy()


def test_a_tensor_without_memory_is_refused():
    tensor = torch.ones(SHAPE)
    tensor.untyped_storage().resize_(0)
    with pytest.raises(TraceError, match="cannot read"):
        WAYS_IN["literal"](tensor)


@pytest.mark.parametrize("way", WAYS_IN)
def test_nothing_is_copied_while_tracing(way):
    tensor = torch.tensor(VALUES)
    WAYS_IN[way](tensor)
    tracemalloc.start()
    g = WAYS_IN[way](tensor)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert g and held < VALUES.nbytes / 2


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.unsanitized
def test_another_thread_may_free_the_memory_during_an_export(transposed):
    tensor = torch.ones(2100, 4096)  # so large that the system takes it back
    with oxtrace.trace() as g:
        g.output("y", op.Neg(tensor.T if transposed else tensor))
    expected, is_done = g.to_bytes(), threading.Event()

    def free_and_restore():
        while not is_done.wait(0.005):
            tensor.untyped_storage().resize_(0)
            tensor.untyped_storage().resize_(tensor.nbytes)
            tensor.fill_(1)

    thread = threading.Thread(target=free_and_restore)
    thread.start()
    try:
        for _ in range(8):
            with contextlib.suppress(TraceError):
                assert (g.to_bytes() == expected) is True
    finally:
        is_done.set()
        thread.join()


def test_a_change_that_is_undone_during_an_export_is_noticed():
    array = np.ones((1024, 1024), np.float32)
    with oxtrace.trace() as g:
        g.output("y", op.Neg(array.T))
    writes = iter([0, 0, 0])

    def write(data):
        array[...] = next(writes, 1)

    with pytest.raises(TraceError, match="was changed"):
        g._encode({}, None).write_model(write)


@pytest.mark.unsanitized
def test_other_crashes_still_reach_their_handler():
    code = """
import ctypes, faulthandler, numpy as np, oxtrace
faulthandler.enable()
with oxtrace.trace() as g:
    g.output("y", np.ones(10**5))
ctypes.string_at(0)
"""
    outcome = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert outcome.returncode < 0 and "Segmentation fault" in outcome.stderr
