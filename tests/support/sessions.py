"""A state machine that uses and misuses one trace, and then has onnx check all that was accepted.

Each step takes a seed and makes calls until one is accepted, so most steps try several mistakes and then take
the session further.
"""

import asyncio
import contextlib
import contextvars
import copy
import functools
import inspect
import operator
import pickle
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
from hypothesis import stateful
from hypothesis import strategies as st
from programs import OLD_MODEL
from support import checked

import oxtrace
from oxtrace import _core, op

F = np.float32
CLEAR_ERRORS = (oxtrace.TraceError, TypeError, ValueError, IndexError, OverflowError, ZeroDivisionError)
TRIES = 12


def multiply(a, b):
    return a.__mul__(b)  # with `*`, a string on the right would repeat itself, perhaps 2**31 times


BINARY = [operator.add, operator.sub, multiply, operator.truediv, operator.floordiv, operator.mod]
BINARY += [operator.pow, operator.matmul, operator.and_, operator.lt, operator.eq, operator.iadd]
FUNCTIONS = [
    function
    for owner in (oxtrace, oxtrace.Tensor)
    for function in (getattr(owner, name) for name in dir(owner))
    if hasattr(function, "_variant")
]
OPS = sorted(set(dir(op)) - {"SimplifiedLayerNormalization"})  # which the checker does not know
SCHEMAS = {schema.name: schema for schema in onnx.defs.get_all_schemas()}

with oxtrace.trace() as _finished:
    OUTLIVED = _finished.input("old", F, ["n"])
    _finished.output("new", OUTLIVED[1:].softmax(0))
CALLEES = [_finished, oxtrace.load(_finished.to_bytes()), oxtrace.load(OLD_MODEL)]


class Reentrant:
    """Records nodes, also failing ones and bodies, while the trace is converting it."""

    def meddle(self):
        for _ in range(40):
            op.Neg(op.Add([1.0, 2.0], 3))
        oxtrace.fori_loop(0, 2, lambda i, total: total + i, 0)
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


SMALL = [0, 0, 0, 1, 1, 1, 2, 2, 3, 4, -1, -1, -2]
EXTREME = [64, -5, 2**31, 2**62, 2**63 - 1, -(2**63), 2**64]
ODDITIES = [None, ..., True, 0.5, -0.0, float("nan"), 1e300, 1j, "", "ij->i", b"\xff", "\udc80", {}, object()]
ODDITIES += [np.int32, F, np.zeros((0, 2), F), np.ones((2, 2), F), np.arange(3), np.array(["a"])]
ODDITIES += [np.zeros(2, "M8[s]"), OUTLIVED, OUTLIVED.shape[0], oxtrace.Dim("free"), lambda *args: args]
ODDITIES += [ReentrantIndex(), ReentrantArray()]
DTYPES = [F, F, F, F, F, np.int64, np.int64, bool, np.uint8, np.float16, "bfloat16", str]
SIZES = [0, 1, 1, 2, 2, 2, 3, 4, 4, 2**30, "n", "n", "m", "2*n", None]


@functools.cache
def parameters_of(function):
    return list(inspect.signature(function).parameters.values())


def interrupted(action, calls):
    """Ctrl-C on entering that many of the package's functions, which is where Python looks for it."""

    def count(frame, event, _):
        nonlocal calls
        is_generator = frame.f_code.co_flags & inspect.CO_GENERATOR  # one that is being freed would drop it
        calls -= frame.f_globals["__name__"].startswith("oxtrace") and not is_generator
        if calls == 0:
            raise KeyboardInterrupt

    previous = sys.gettrace()
    sys.settrace(count)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            return action()
    finally:
        sys.settrace(previous)


def step(make_call):
    """A rule from a method that makes one call with `self.random`, given a number that stays the same."""

    @stateful.rule(seed=st.integers(0, 2**32))
    def rule(self, seed):
        self.random.seed(seed + self.random.getrandbits(32))
        choice = self.random.getrandbits(32)
        self.tally["steps"] += 1
        for _ in range(TRIES):
            with contextlib.suppress(*CLEAR_ERRORS):
                self.keep(make_call(self, choice))
                self.tally["steps that recorded"] += 1
                return

    rule.__name__ = make_call.__name__
    return rule


class Session(stateful.RuleBasedStateMachine):
    def __init__(self, tally):
        super().__init__()
        self.tally, self.g = tally, None

    @stateful.initialize(opset=st.sampled_from([21, 13, 18, 23, 28, 11, 7]), seed=st.integers(0, 2**32))
    def begin(self, opset, seed):
        self.random = random.Random(seed)
        self.g = oxtrace.trace(opset=opset).__enter__()
        shapes = [self.random.choices(SIZES, k=rank) for rank in (4, 2, self.random.randrange(4), 1)]
        dtypes = [F, F, *self.random.choices(DTYPES, k=2)]
        self.tensors = [self.g.input(f"x{i}", dtypes[i], shapes[i]) for i in range(4)]
        if self.random.random() < 0.3:  # rules leave early where the rank is not known
            shape = self.g.input("shape", np.int64, [None])
            self.tensors += [op.Reshape(self.tensors[1], shape), op.Reshape([1, 2], shape)]
        self.dims = [oxtrace.Dim("n")]

    def keep(self, results):
        for result in results[:4] if isinstance(results, tuple) else [results]:
            if isinstance(result, oxtrace.Tensor) and result.graph is self.g:
                self.tensors.append(result)
                self.dims += [size for size in result.shape or () if isinstance(size, oxtrace.Dim)]
            elif isinstance(result, oxtrace.Dim):
                self.dims.append(result)

    def one_of(self, *makers, weights=None):
        return self.random.choices(makers, weights)[0]()

    def tensor(self):
        return self.random.choice(self.tensors[-4:] if self.random.random() < 0.5 else self.tensors)

    def size(self):
        return self.random.choice(self.random.choices([SMALL, EXTREME, self.dims], [12, 1, 2])[0])

    def sizes(self):
        return [self.size() for _ in range(self.random.randrange(5))]

    def oddity(self):
        return self.random.choice(ODDITIES)

    def several(self):
        return tuple(self.one_of(self.tensor, self.argument) for _ in range(self.random.randint(1, 3)))

    def argument(self, weights=(4, 4, 2, 1, 2)):
        return self.one_of(self.tensor, self.size, self.sizes, self.several, self.oddity, weights=weights)

    def key(self):
        def bounds():
            return slice(*(self.one_of(self.size, lambda: None) for _ in range(3)))

        parts = [self.size, bounds, bounds, lambda: None, lambda: ..., self.argument]
        return tuple(self.one_of(*parts) for _ in range(self.random.randint(1, 3)))

    def call(self, function, attributes=()):
        args, kwargs = [], {}
        for i, parameter in enumerate(parameters_of(function)):
            if parameter.kind == parameter.VAR_KEYWORD:
                continue
            is_data = i == 0 or (isinstance(function, _core.Op) and parameter.name not in attributes)
            weights = (20, 2, 3, 1, 2) if is_data else (2, 6, 3, 0, 2)
            if parameter.kind == parameter.VAR_POSITIONAL:
                args += [self.argument(weights) for _ in range(self.random.randint(1, 3))]
            elif parameter.default is parameter.empty and parameter.kind != parameter.KEYWORD_ONLY:
                args.append(self.argument(weights))
            elif parameter.default is parameter.empty or self.random.random() < 0.15:
                kwargs[parameter.name] = self.argument(weights)
        return function(*args, **kwargs)

    @step
    def call_op(self, choice):
        name = OPS[choice % len(OPS)]
        return self.call(getattr(op, name), SCHEMAS[name].attributes if name in SCHEMAS else ())

    def any_function(self, choice):
        return self.call(FUNCTIONS[choice % len(FUNCTIONS)])

    @step
    def call_function(self, choice):
        return self.any_function(choice)

    @step
    def call_a_graph(self, choice):
        callee = CALLEES[choice % len(CALLEES)]
        second = [self.one_of(self.argument, lambda: self.dims[-1] > 1)] * (len(callee.inputs) - 1)
        return callee(self.argument((12, 1, 1, 1, 2)), *second)

    @step
    def call_elsewhere(self, choice):
        async def task():
            await asyncio.sleep(0)
            return self.any_function(choice)

        if choice % 2:
            return asyncio.run(task())
        with ThreadPoolExecutor(1) as pool:  # without the context, a thread is in no trace
            if choice % 16:
                return pool.submit(contextvars.copy_context().run, self.any_function, choice).result()
            return pool.submit(operator.add, self.tensor(), self.argument()).result()

    @step
    def press_ctrl_c(self, choice):
        action = self.any_body if choice % 3 else self.any_function
        return interrupted(lambda: action(choice), 1 + int(self.random.expovariate(1 / 30)))

    @step
    def use_operator(self, choice):
        return BINARY[choice % len(BINARY)](
            self.random.choice([self.tensor(), self.tensor(), self.dims[-1]]), self.argument()
        )

    @step
    def index(self, choice):
        if choice % 2:
            return self.tensor()[self.key()]
        self.tensor()[self.key()] = self.argument()

    @step
    def use_a_body(self, choice):
        return self.any_body(choice)

    def any_body(self, choice):
        def body(*args):
            outer = list(self.tensors)
            self.tensors.append(args[-1])
            try:
                for _ in range(3):
                    with contextlib.suppress(*CLEAR_ERRORS):
                        self.keep(self.call(self.random.choice(FUNCTIONS)))
                return self.tensors[-1]
            finally:
                if choice % 7:  # or else its tensors escape
                    self.tensors = outer

        x = self.tensor()
        return [
            lambda: oxtrace.cond(self.dims[-1] > 1, body, body, (x,)),
            lambda: oxtrace.fori_loop(0, 2, body, x),
            lambda: oxtrace.scan(lambda carry, row: (carry, body(row)), x, x),
            lambda: oxtrace.function(body)(x),
        ][choice % 4]()

    @step
    def declare_or_handle(self, choice):
        name = self.random.choice(["x0", "w", "Add_1", "const@0", "", "é"])
        handle = self.random.choice([copy.copy, copy.deepcopy, pickle.dumps, repr, len, bool, np.asarray])
        return [
            lambda: self.g.input(name, F, self.sizes()),
            lambda: self.g.parameter(name, self.argument()),
            lambda: self.output(name, self.tensor()),
            lambda: handle(self.random.choice(self.tensors + self.dims)),
        ][choice % 4]()

    def output(self, name, tensor):
        is_unranked = tensor.shape is None and tensor.value_type.kind == "tensor"
        return self.g.output(name, op.Shape(tensor) if is_unranked else tensor)  # the checker wants a rank

    def teardown(self):
        if self.g is None:
            return
        try:
            for i, tensor in enumerate(self.tensors):
                with contextlib.suppress(oxtrace.TraceError):
                    self.output(f"out{i}", tensor)
        finally:
            self.g.__exit__(None, None, None)
        model = checked(self.g)
        self.tally.update(node.op_type for node in model.graph.node)
        loaded = oxtrace.load(model)
        assert onnx.load_from_string(loaded.to_bytes()) == model
        node_counts = [graph.summary(0).split()[-3] for graph in (self.g, loaded)]
        assert node_counts[0] == node_counts[1]
