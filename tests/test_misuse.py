"""Whatever a program does, the interpreter survives, and what was accepted passes onnx's checker."""

import contextlib
import copy
import inspect
import operator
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
from hypothesis import strategies as st
from support import checked, run

import oxtrace
from oxtrace import op

F = np.float32
CLEAR_ERRORS = (oxtrace.TraceError, TypeError, ValueError, IndexError, OverflowError, ZeroDivisionError)
OPERATORS = [
    getattr(operator, name)
    for name in [
        "add",
        "sub",
        "mul",
        "truediv",
        "floordiv",
        "mod",
        "pow",
        "matmul",
        "and_",
        "lt",
        "eq",
        "iadd",
        "imul",
        "getitem",
    ]
]
METHODS = sorted(
    name for name in dir(oxtrace.Tensor) if name[0] != "_" and callable(getattr(oxtrace.Tensor, name))
)

with oxtrace.trace() as _finished:
    OUTLIVED = _finished.input("old", F, ["n"])


class Reentrant:
    """Records nodes, also failing ones, while the trace is converting it."""

    def meddle(self):
        for _ in range(40):
            op.Neg(op.Add([1.0, 2.0], 3))
        with contextlib.suppress(oxtrace.TraceError):
            op.Add([1, 2], [1, 2, 3])


class ReentrantIndex(Reentrant):
    def __index__(self):
        self.meddle()
        return 1


class ReentrantArray(Reentrant):
    def __array__(self, dtype=None, copy=None):
        self.meddle()
        return np.ones(2, F)


integers = st.integers(-3, 5) | st.sampled_from(
    [64, 2**31, 2**62, 2**63 - 1, -(2**63), 2**64, -0x5A3C69A600000000]
)
oddities = st.sampled_from(
    [
        *(
            None,
            ...,
            True,
            0.5,
            -0.0,
            float("nan"),
            1e300,
            1j,
            "",
            "ij->i",
            b"\xff",
            "\udc80",
            {},
            object(),
            np.int32,
            F,
        ),
        *(
            np.zeros((0, 2), F),
            np.ones((2, 2), F),
            np.arange(3),
            np.array(True),
            np.array(["a"]),
            np.zeros(2, "M8[s]"),
        ),
        *(
            slice(None, None, -1),
            slice(1, 2**63),
            OUTLIVED,
            OUTLIVED.shape[0],
            oxtrace.Dim("free"),
            lambda *args: args,
        ),
        *(ReentrantIndex(), ReentrantArray()),
    ]
)
dtypes = st.sampled_from([F, F, F, np.int64, np.int64, bool, np.uint8, np.float16, "bfloat16", str])
shapes = st.lists(st.sampled_from([0, 1, 2, 3, 4, 2**40, "n", "m", "2*n", None]), max_size=4)


class Session(stateful.RuleBasedStateMachine):
    @stateful.initialize(
        opset=st.sampled_from([7, 11, 13, 18, 21, 23, 28]),
        inputs=st.lists(st.tuples(dtypes, shapes), min_size=2, max_size=4),
    )
    def begin(self, opset, inputs):
        self.g = oxtrace.trace(opset=opset).__enter__()
        self.tensors = [self.g.input(f"x{i}", *type_) for i, type_ in enumerate(inputs)]
        self.dims = [oxtrace.Dim("n")]

    def argument(self, data):
        tensors = st.integers(0, 999).map(lambda i: self.tensors[i % len(self.tensors)])
        sizes = integers | st.integers(0, 999).map(lambda i: self.dims[i % len(self.dims)])
        lists = st.lists(sizes, max_size=4) | st.lists(tensors | oddities | sizes, max_size=3).map(tuple)
        return data.draw(st.one_of(tensors, tensors.map(lambda t: t), sizes, lists, oddities))

    def attempt(self, function, *args, **kwargs):
        with contextlib.suppress(*CLEAR_ERRORS):
            results = function(*args, **kwargs)
            for result in results if isinstance(results, tuple) else [results]:
                if isinstance(result, oxtrace.Tensor) and result.graph is self.g:
                    self.tensors.append(result)
                    self.dims += [size for size in result.shape or () if isinstance(size, oxtrace.Dim)]
                elif isinstance(result, oxtrace.Dim):
                    self.dims.append(result)

    @stateful.rule(name=st.sampled_from(dir(op)), data=st.data())
    def call_op(self, name, data):
        parameters = inspect.signature(getattr(op, name)).parameters.values()
        given = [p for p in parameters if p.default is p.empty or data.draw(st.integers(0, 4)) == 4]
        self.attempt(
            getattr(op, name),
            *(self.argument(data) for p in given if p.kind == p.VAR_POSITIONAL),
            **{p.name: self.argument(data) for p in given if p.kind != p.VAR_POSITIONAL},
        )

    @stateful.rule(
        name=st.sampled_from(METHODS), index=st.integers(0, 999), count=st.integers(0, 3), data=st.data()
    )
    def call_method(self, name, index, count, data):
        method = getattr(self.tensors[index % len(self.tensors)], name)
        self.attempt(method, *(self.argument(data) for _ in range(count)))

    @stateful.rule(function=st.sampled_from(OPERATORS), index=st.integers(0, 999), data=st.data())
    def use_operator(self, function, index, data):
        values = self.tensors + self.dims
        self.attempt(function, values[index % len(values)], self.argument(data))

    @stateful.rule(data=st.data())
    def assign(self, data):
        self.attempt(operator.setitem, self.tensors[-1], self.argument(data), self.argument(data))

    @stateful.rule(
        kind=st.sampled_from(["cond", "loop", "function"]),
        function=st.sampled_from(OPERATORS),
        data=st.data(),
    )
    def use_a_body(self, kind, function, data):
        x, other = self.tensors[-1], self.argument(data)

        def body(*args):
            self.tensors.append(args[-1])  # which escapes
            return function(args[-1], other)

        calls = {
            "cond": lambda: oxtrace.cond(self.dims[-1] > 1, body, body, (x,)),
            "loop": lambda: oxtrace.fori_loop(0, 2, body, x),
            "function": lambda: oxtrace.function(body)(x),
        }
        self.attempt(calls[kind])

    @stateful.rule(
        method=st.sampled_from(["input", "parameter", "output"]),
        name=st.sampled_from(["x0", "w", "Add_1", "const.0", "", "é"]),
        data=st.data(),
    )
    def declare(self, method, name, data):
        value = self.argument(data)
        if method == "input":
            self.attempt(self.g.input, name, F, () if value is None else value)
        elif method == "parameter" or getattr(value, "shape", ()) is not None:
            self.attempt(getattr(self.g, method), name, value)

    @stateful.rule(
        function=st.sampled_from([copy.copy, copy.deepcopy, pickle.dumps, repr, hash, len, bool, np.asarray]),
        data=st.data(),
    )
    def handle(self, function, data):
        value = self.argument(data)
        if isinstance(value, oxtrace.Tensor | oxtrace.Dim):
            self.attempt(function, value)

    def teardown(self):
        if not hasattr(self, "g"):
            return
        try:
            for i, tensor in enumerate(self.tensors):
                if tensor.shape is not None:  # the checker wants a rank for each output
                    with contextlib.suppress(oxtrace.TraceError):
                        self.g.output(f"out{i}", tensor)
        finally:
            self.g.__exit__(None, None, None)
        model = checked(self.g)
        assert onnx.load_from_string(oxtrace.load(model).to_bytes()) == model


TestSession = Session.TestCase
TestSession.settings = hypothesis.settings(
    max_examples=150,
    stateful_step_count=40,
    derandomize=True,
    database=None,
    phases=[hypothesis.Phase.generate],  # shrinking a session takes minutes
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)


def test_a_list_that_changes_while_it_is_read():
    class Clearing:
        def __index__(self):
            sizes.clear()
            return 1

    with oxtrace.trace() as g:
        x = g.input("x", F, [1])
        for use in (
            lambda: op.Expand(x, sizes),
            lambda: x.expand(sizes),
            lambda: g.input("y", F, sizes),
            lambda: x[sizes],
        ):
            sizes = [Clearing(), 1.0 * 1000, 1]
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


def test_ctrl_c_at_any_moment_leaves_the_trace_usable():
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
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
        signal.signal(signal.SIGALRM, previous)
    assert run(g, x=np.zeros((1, 4), F), p=True).tolist() == [[1] * 4]
