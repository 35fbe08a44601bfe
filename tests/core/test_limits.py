"""Past each limit in docs/limits.md there is a refusal, without much time or memory."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import checked
from test_calling_bodies import chain
from test_load import deep_subgraphs, field

import oxtrace
from oxtrace import op

PROGRAM = """
import sys
if sys.platform != "win32":
    import resource
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
import numpy as np, oxtrace
from oxtrace import op

def repeated(step, value, times):
    for _ in range(times):
        value = step(value)
    return value

def nested(wrap, times):
    return repeated(lambda inner: lambda v: wrap(inner, v), lambda v: v, times)

F, HUGE = np.float32, 2**40
shared = repeated(lambda a: [a, a], [1], 60)
ragged = repeated(lambda a: [0, a, a], [1], 60)
endless = []
endless += [endless, endless]
wide = np.broadcast_to(F(1), [2**20, 2**20])

def attempt(code):
    with oxtrace.trace() as g:
        x, p = g.input("x", F, ["n", 4]), g.input("p", bool, [])
        exec(code, dict(globals(), g=g, x=x, p=p, n=x.shape[0], long=g.input("long", F, [HUGE])))

try:
    attempt(sys.argv[1])
except oxtrace.TraceError as error:
    print(error)
"""

ITEMS, DEEP, OUTPUTS, EXPRESSION = "10000000 items", "64 deep", "1048576", "size limit"
CASES = {
    "g.input('y', F, [1] * 65)": "limit of 64",
    "g.input('y', F, range(HUGE))": "limit of 64",
    "repeated(lambda t: t[None], x, 63)": "64",
    "op.Reshape(x, long.long())": "limit of 64",
    "g.input('y', repeated(oxtrace.ValueType.sequence, x.value_type, 8))": "8 deep",
    "nested(lambda f, v: oxtrace.cond(p, f, lambda v: v, (v,)), 31)(x)": "30 deep",
    "nested(lambda f, v: oxtrace.function(f)(v), 31)(x)": "30 deep",
    "nested(lambda f, v: oxtrace.fori_loop(0, 2, lambda i, c: (f(c), c[1:])[1], x), 29)(x)": "traced again",
    "nested(lambda f, v: oxtrace.cond(p, lambda: (f(v), 1), lambda: (v, v.sum()))[0], 29)(x)": "traced again",
    "op.Split(x, _outputs=HUGE)": OUTPUTS,
    "op.Split(long, num_outputs=HUGE)": OUTPUTS,
    "long.unbind()": OUTPUTS,
    "long.split(1)": OUTPUTS,
    "long.chunk(HUGE)": OUTPUTS,
    "long.tensor_split(HUGE)": OUTPUTS,
    "long.diff(HUGE)": "10000",
    "list(long)": OUTPUTS,
    "[row for row in long]": OUTPUTS,
    "long.repeat(HUGE)": "overflows",
    "op.Tile(long, [HUGE])": "overflows",
    "op.Concat(*[long.expand(2**22, -1).reshape(-1)] * 2, axis=0)": "overflows",
    "repeated(lambda d: d * d + 1, n, 60)": EXPRESSION,
    "repeated(lambda d: d // 3 + d % 5, n, 60)": EXPRESSION,
    "repeated(lambda d: d + d, n, 70)": EXPRESSION,
    "oxtrace.scope('s' * 2**14).__enter__()": "16384",
    "[oxtrace.opset(f'd{i}', 1).Op(x) for i in range(1025)]": "1024 domains",
    "op.Add(x, shared)": ITEMS,
    "x + ragged": ITEMS,
    "x[shared]": ITEMS,
    "x.sum(shared)": ITEMS,
    "oxtrace.tensor(shared)": ITEMS,
    "oxtrace.cat(shared)": ITEMS,
    "g.parameter('w', shared)": ITEMS,
    "g.input('y', example=shared)": ITEMS,
    "oxtrace.fori_loop(0, 2, lambda i, c: c, shared)": ITEMS,
    "oxtrace.function(lambda a: x)(shared)": ITEMS,
    "oxtrace.opset('my', 1).Op(x, words=['a' * 10**6] * 10**6)": ITEMS,
    "op.Neg([[np.ones(4000, F)] * 1000] * 1000)": ITEMS,
    "op.Add(x, endless)": DEEP,
    "x[endless]": DEEP,
    "oxtrace.tensor(endless)": DEEP,
    "g.parameter('w', endless)": DEEP,
    "oxtrace.cond(p, lambda: endless, lambda: endless)": DEEP,
    "op.Neg(range(HUGE))": ITEMS,
    "op.Neg(range(2**80))": ITEMS,
    "x[range(HUGE)]": ITEMS,
    "x.flip(range(HUGE))": ITEMS,
    "oxtrace.zeros(range(HUGE))": ITEMS,
    "oxtrace.tensor(range(HUGE))": ITEMS,
    "g.parameter('w', range(HUGE))": ITEMS,
    "oxtrace.tensordot(x, x, HUGE)": ITEMS,
    "oxtrace.zeros(2, dtype=shared)": ITEMS,
    "oxtrace.dstack(range(HUGE))": ITEMS,
    "oxtrace.dstack(wide)": "16 GiB",
    "oxtrace.nn.functional.avg_pool1d(x, range(HUGE))": "one for each dim",
    "op.Neg(wide)": "16 GiB",
    "g.parameter('w', wide)": "16 GiB",
    "oxtrace.tensor(wide)": "16 GiB",
    "x[np.broadcast_to(0, [HUGE])]": "16 GiB",
    "op.Identity(np.broadcast_to('a', [2**30]))": "16777216 strings",
    "op.Identity(np.broadcast_to('a' * 10**6, [4000]))": "2 GiB",
    "op.Identity(np.array(['a' * 10**6] * 4000, object))": "2 GiB",
    "g.output('y', g.parameter('w', wide[:1024])), g.to_bytes()": "2 GiB",
}

# These are symbolic however large they are.
FREE = """
for made in (
    oxtrace.zeros(HUGE), oxtrace.full((HUGE,), 2), oxtrace.arange(HUGE), oxtrace.linspace(0, 1, HUGE),
    oxtrace.eye(2**20), oxtrace.rand(HUGE), oxtrace.ones(2**20, 2**20).tril(), x.repeat(HUGE, 1),
    x.repeat_interleave(HUGE), long.flip(0), long.roll(1), long[::3], long.unfold(0, 2**10, 1), long.diff(),
    long.cumsum(0), long.sort()[0], long.cummax(0)[0], long.view(2**20, 2**20).diagonal(),
    long[: 2**20].diag(), oxtrace.nn.functional.adaptive_max_pool1d(x, HUGE - 1),
):
    made.shape
long[1::2] = 0
g.output("y", long)
print(len(g.to_bytes()) < 10_000)
"""


def outcome(code):
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # each thread takes address space
    command = [sys.executable, "-c", PROGRAM, code]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, env=environment)
    assert result.returncode == 0, result.stderr[-1000:]
    return result.stdout


@pytest.mark.unsanitized
@pytest.mark.parametrize(("code", "complaint"), CASES.items())
def test_past_a_limit_is_refused(code, complaint):
    assert complaint in outcome(code)


def deep_type():
    type_ = b""
    for _ in range(3000):
        type_ = field(4, field(1, type_))
    return field(7, field(11, field(1, b"x") + field(2, type_)))


def weight_of_shape(shape):
    weight = onnx.TensorProto(name="w", data_type=onnx.TensorProto.FLOAT, dims=shape)
    return field(7, field(5, weight.SerializeToString()))


MODELS = [
    (lambda: deep_subgraphs(3000), "limit of 30"),
    (deep_type, "limit of 32"),
    (lambda: weight_of_shape([1] * 65), "limit of 64"),
    (lambda: weight_of_shape([2**40, 2**40]), "impossible size"),
    (lambda: weight_of_shape([2**40]), "'w'"),
    (lambda: chain(60, 2).SerializeToString(), "expand past the limit"),
    (lambda: chain(3000, 1).SerializeToString(), "limit of 100"),
]


def calling(data, path):
    """Saves a model, or a graph's field, and gives the code that calls it."""
    header = onnx.ModelProto(ir_version=10, opset_import=[onnx.helper.make_opsetid("", 18)])
    path.write_bytes(header.SerializeToString() + data if data[0] == 7 << 3 | 2 else data)
    return f"oxtrace.load({str(path)!r})(x[0, :1])"


@pytest.mark.unsanitized
@pytest.mark.parametrize(("make", "complaint"), MODELS)
def test_a_model_past_a_limit_is_refused(make, complaint, tmp_path):
    assert complaint in outcome(calling(make(), tmp_path / "model.onnx"))


@pytest.mark.unsanitized
def test_huge_static_sizes_cost_nothing():
    assert outcome(FREE) == "True\n"


def test_at_the_limits_a_model_is_valid():
    def branch(depth):
        return oxtrace.cond(p, lambda: branch(depth - 1), lambda: x) if depth else op.Neg(x)

    with oxtrace.trace() as g:
        x, p = g.input("x", np.float32, [1] * 64), g.input("p", bool, [])
        with oxtrace.scope("s" * (2**14 - 1)):
            g.output("y", branch(30))
        for i in range(1024):
            g.output(f"y{i}", oxtrace.annotate(oxtrace.opset(f"d{i}", 1).Op(p), bool, []))
    assert len(checked(g).opset_import) == 1025
