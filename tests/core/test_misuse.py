"""Whatever a program does, the interpreter survives, and what was accepted passes onnx's checker."""

import collections
import contextlib
import copy
import gc
import pickle
import signal
import sys
import threading

import hypothesis
import numpy as np
import onnx
import programs
import pytest
from hypothesis import stateful
from sessions import CLEAR_ERRORS, ReentrantArray, ReentrantIndex, Session
from support import run

import oxtrace
from oxtrace import op

F = np.float32


def test_whatever_a_session_accepts_passes_the_checker():
    settings = hypothesis.settings(
        max_examples=500,
        stateful_step_count=30,
        derandomize=True,
        database=None,
        phases=[hypothesis.Phase.generate],  # shrinking a session takes minutes
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    for program in programs.ALL:  # so that no import is interrupted
        program()
    tally = collections.Counter()
    stateful.run_state_machine_as_test(lambda: Session(tally), settings=settings)
    assert tally["steps that recorded"] > tally["steps"] / 2 > 500
    assert len(tally) > 100, "too few kinds of op were written"


def test_a_trace_may_end_in_the_middle_of_a_call():
    class Ending:
        def __index__(self):
            g.__exit__(None, None, None)
            gc.collect()
            return 0

    for use in (
        lambda x: op.Softmax(x, axis=Ending()),
        lambda x: x.sum(Ending()),
        lambda x: x[Ending() :],
        lambda x: oxtrace.fori_loop(0, 2, lambda i, v: v.softmax(Ending()), x),
        oxtrace.function(lambda v: v.softmax(Ending())),
    ):
        g = oxtrace.trace().__enter__()
        x = g.input("x", F, [2])
        g.output("y", -x)
        with contextlib.suppress(oxtrace.TraceError):
            use(x)
        assert run(g, x=F([1, 2])).tolist() == [-1, -2]


def test_a_view_of_what_looks_like_a_lowering():
    with oxtrace.trace(opset=13) as g:
        x = op.Expand(g.input("x", F, [1, 2]), op.Clip(np.int64([2, 2]), 0, 2))
        x.view(4)[0] = 5
        g.output("y", x)
    assert run(g, x=F([[1, 2]])).tolist() == [[5, 2], [1, 2]]


def test_a_view_may_outlive_the_failed_call_that_made_it():
    class Failing:
        def __index__(self):
            views.append(table.t())
            raise ValueError

    views = []
    with oxtrace.trace() as g:
        table = oxtrace.tensor([[1, 2], [3, 4]])
        with pytest.raises(ValueError):
            table.sum(Failing())
        g.output("y", views[0].contiguous())
    assert run(g).tolist() == [[1, 3], [2, 4]]


def test_a_list_that_changes_while_it_is_read():
    class Clearing:
        def __index__(self):
            sizes.clear()
            return 1

    with oxtrace.trace() as g:
        x = g.input("x", F, [1])
        sizes = []
        for use in (
            lambda: op.Expand(x, sizes),
            lambda: x.expand(sizes),
            lambda: g.input("y", F, sizes),
            lambda: x[sizes],
        ):
            sizes[:] = [Clearing(), 1.0 * 1000, 1]
            with pytest.raises(CLEAR_ERRORS):
                use()


def test_a_graph_is_copied_and_pickled_as_its_model():
    g = oxtrace.load(programs.OLD_MODEL)
    g.metadata["k"] = "v"
    for twin in (copy.copy(g), copy.deepcopy(g), pickle.loads(pickle.dumps(g))):
        assert twin.to_bytes() == g.to_bytes()
        twin.load_state_dict({"w": F([5])})
        assert twin.to_bytes() != g.to_bytes()


def test_threads_may_export_a_graph_while_it_grows():
    errors, done = [], threading.Event()

    def export():
        try:
            while not done.is_set():
                onnx.load_from_string(g.to_bytes())
                repr(x), x.shape[0] * 2
        except BaseException as error:
            errors.append(error)

    interval = sys.getswitchinterval()
    with oxtrace.trace() as g:
        y = x = g.input("x", F, ["n", 2])
        thread = threading.Thread(target=export)
        sys.setswitchinterval(1e-5)
        thread.start()
        try:
            for i in range(200):
                y = g.output(
                    f"y{i}", op.Reshape(op.Mul(y, ReentrantArray()), [x.shape[0], ReentrantIndex(), 2])
                )
        finally:
            done.set()
            thread.join()
            sys.setswitchinterval(interval)
    assert not errors
    assert run(g, x=np.ones((3, 2), F))[-1].shape == (3, 1, 2)


@pytest.mark.posix
def test_ctrl_c_at_any_moment_leaves_the_trace_usable():
    programs.control_flow(), programs.composing()  # so that no import is interrupted
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    gc.disable()  # Python drops an interrupt that lands in a collector's callback, and hypothesis has one
    try:
        with oxtrace.trace() as g:
            x, p = g.input("x", F, ["n", 4]), g.input("p", bool, [])
            old = oxtrace.load(programs.OLD_MODEL)
            for delay in np.linspace(1e-5, 2e-3, 60):
                with pytest.raises(KeyboardInterrupt):
                    signal.setitimer(signal.ITIMER_REAL, delay)
                    for _ in range(10_000):
                        oxtrace.fori_loop(
                            0, 2, lambda i, v: oxtrace.cond(p, lambda: old(v, p), lambda: v[1:] * 2), x
                        )
            g.output("y", x + 1)
    finally:
        gc.enable()
        signal.signal(signal.SIGALRM, previous)
    assert run(g, x=np.zeros((1, 4), F), p=True).tolist() == [[1] * 4]


def test_a_known_tensor_is_not_taken_for_a_count_or_a_key():
    with oxtrace.trace() as g:
        huge = oxtrace.tensor(2**60)
        with pytest.raises(CLEAR_ERRORS):
            oxtrace.addcmul(huge, huge, "a")  # which `*` would repeat
        g.output("y", oxtrace.norm(g.input("x", F, [2]), oxtrace.tensor(1)))
    assert run(g, x=F([3, -4])) == 7
