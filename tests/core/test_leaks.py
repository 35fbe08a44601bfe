import ctypes
import gc
import os
import sys
import weakref

import numpy as np
import programs
import pytest
from support import with_each_allocation_failing

import oxtrace
from oxtrace import _core, nn, op


def heap_in_use():
    """Bytes that malloc has handed out, from glibc's mallinfo2."""

    class Info(ctypes.Structure):
        _fields_ = [("counts", ctypes.c_size_t * 10)]

    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = Info
    counts = mallinfo2().counts
    return counts[4] + counts[7]


def usage():
    # The interpreter keeps the names of the last few thousand attributes that were looked up.
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    gc.collect()
    watched = [programs.SMALL, programs.LARGE, programs.OLD_MODEL, np.dtype("f4"), op.Add, oxtrace.ShapeError]
    watched += [oxtrace.Tensor, oxtrace.Dim, oxtrace.Graph, oxtrace.scope, _core.Encoding]
    counts = [*map(sys.getrefcount, watched), len(os.listdir("/proc/self/fd"))]
    return counts, sys.getallocatedblocks(), heap_in_use()


def assert_flat(action, repeats=300):
    for _ in range(repeats):
        action()
    # A cache or a table may grow once, but a leak shows in every round.
    growths = []
    for _ in range(3):
        before = usage()
        for _ in range(repeats):
            action()
        after = usage()
        assert after[0] == before[0]
        growths.append((after[1] - before[1], after[2] - before[2]))
    assert any(blocks < repeats / 2 and heap < 16 * repeats for blocks, heap in growths), growths


@pytest.mark.unsanitized
@pytest.mark.posix
def test_each_kind_of_leak_is_noticed():
    kept = []
    for leak in (
        lambda: ctypes.CDLL(None).malloc(32),
        lambda: ctypes.pythonapi.Py_IncRef(ctypes.py_object(object())),
        lambda: kept.append(programs.SMALL),
    ):
        with pytest.raises(AssertionError):
            assert_flat(leak)


@pytest.mark.unsanitized
@pytest.mark.posix
def test_repeated_running_takes_no_more_memory():
    def run_and_fail():
        model(programs.SMALL, True)
        with pytest.raises(oxtrace.ShapeError):  # not inside onnxruntime, whose heap then rises and falls
            model(programs.LARGE, True)

    model = oxtrace.load(programs.OLD_MODEL)
    assert_flat(run_and_fail)


@pytest.mark.unsanitized
@pytest.mark.parametrize("program", programs.ALL)
@pytest.mark.posix
def test_repeating_a_program_takes_no_more_memory(program):
    assert_flat(program)


@pytest.mark.unsanitized
@pytest.mark.posix
def test_repeated_saving_and_loading_takes_no_more_memory_or_files(tmp_path):
    path = tmp_path / "m.onnx"
    oxtrace.load(programs.operators()).save(path, external_data=True)
    assert_flat(lambda: oxtrace.load(path).save(path, external_data=True), 40)


def keep_in_metadata(g, x):
    g.metadata["cycle"] = (x, x[0], x.shape[0], x.shape[0] > 1)


def keep_on_a_module(g, x):
    layer = nn.Linear(4, 2000)
    layer.last = layer(x)
    layer.weight.note = g


def keep_in_a_traceback(g, x):
    try:
        op.Add(x, programs.LARGE)
    except oxtrace.ShapeError as error:
        g.error = error


def keep_an_open_scope(g, x):
    g.scope = oxtrace.scope("block")
    g.scope.__enter__()


def keep_a_failed_export(g, x):
    g.output("y", g.parameter("w", np.broadcast_to(np.float32(0), [2**30])))
    with pytest.raises(oxtrace.TraceError, match="2 GiB"):
        g.encoding = g._encode({}, None)
        g.encoding.to_bytes()


@pytest.mark.parametrize(
    "make_cycle",
    [
        keep_in_metadata,
        keep_an_open_scope,
        keep_a_failed_export,
        keep_on_a_module,
        keep_in_a_traceback,
        lambda g, x: x.numpy(),
    ],
)
def test_a_cycle_through_a_graph_is_collected(make_cycle):
    with oxtrace.trace() as g:
        make_cycle(g, g.input("x", np.float32, ["n", 4], example=programs.SMALL) + 1)
    reference = weakref.ref(g)
    del g
    gc.collect()
    assert reference() is None


def test_a_tensor_outlives_its_graph():
    with oxtrace.trace() as g:
        y = g.input("x", np.float32, ["n"])[1:]
    size = y.shape[0]
    del g
    gc.collect()
    assert str(y.shape[0]) == str(size) and "float32" in repr(y)


@pytest.mark.skipif(not hasattr(_core, "_fail_allocation"), reason="needs the build of `make test-sanitized`")
@pytest.mark.parametrize("program", programs.ALL + programs.WITH_CYCLES)
def test_each_allocation_may_fail(program):
    expected = program()
    count, results = with_each_allocation_failing(program)
    last = results.pop(count)
    for position, result in results.items():
        # Only the making of another error's message may lose an allocation and go on.
        assert program is programs.failing_calls and result == expected, (
            f"allocation {position} failed unnoticed"
        )
    assert count > 50 and last == expected


def test_each_of_the_interpreters_allocations_may_fail():
    # These calls run little Python, because CPython itself does not survive every such failure.
    def calls(x, name):
        x.graph.output(name, x)
        n = x.shape[0]
        return op.Not(n > 3), op.Split(x, [1, 3], axis=1), x.view(n * 2, 2)[1:].value_type, x + programs.SMALL

    hooks, failures = pytest.importorskip("_testcapi"), 0
    with oxtrace.trace() as g:
        calls(g.input("x", np.float32, ["n", 4]), "y")  # for the imports
    for position in range(100):
        with oxtrace.trace() as g:
            x = g.input("x", np.float32, ["n", 4])
            hooks.set_nomemory(position, position + 1)
            try:
                calls(x, "y")
            except MemoryError:
                failures += 1
            finally:
                hooks.remove_mem_hooks()
            assert str(calls(x, "z")[2]) == "float32[max(2*n - 1, 0), 2]"
    assert 0 < failures < 100
