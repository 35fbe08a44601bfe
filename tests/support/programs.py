"""Small programs that between them go through every part of the core, for the leak and allocation tests."""

import contextlib

import numpy as np
from onnx import parser

import oxtrace
from oxtrace import nn, op

F = np.float32
SMALL, LARGE = np.ones((4, 4), F), np.ones((4, 2000), F)
OLD_MODEL = parser.parse_model("""
    <ir_version: 8, opset_import: ["": 11, "local": 1]>
    old (float[N, 4] x, bool p) => (float[N, 4] y) <float[1] w = {2}> {
        s = Softmax <axis = 0> (x)
        y = If (p) <
            then_branch = a () => (float[N, 4] t) { t = local.Twice <k = 3.0> (s) },
            else_branch = b () => (float[N, 4] e) { e = Mul (x, w) }>
    }
    <domain: "local", opset_import: ["": 11]>
    Twice <k> (a) => (b) { b = LeakyRelu <alpha: float = @k> (a) }
""").SerializeToString()


def operators():
    with oxtrace.trace(opset=13) as g, oxtrace.scope("block"):
        x = g.input("x", F, [oxtrace.Dim("n", min=1), "h + 1", None, 4])
        y = op.MatMul(op.MatMul(x, g.parameter("small", SMALL)), g.parameter("large", LARGE.T.copy().T))
        y = op.Reshape(
            op.Add(y, LARGE[0].repeat(3)[:2000]), [x.shape[0] * x.shape[1], (x.shape[2] + 1) // 2, -1]
        )
        g.output("y", op.Split(op.Mul(op.ReduceMean(y, axes=[1]), 0.5), _outputs=2)[1])
        g.output("text", op.StringNormalizer(["a", "b"], stopwords=["a"]))
        g.output(
            "custom", oxtrace.annotate(oxtrace.opset("my", 1).Op(x, LARGE, tags=["a"], t=SMALL), F, ["m"])
        )
        g.metadata["key"] = "value"
    return g.to_bytes()


def tensor_syntax():
    with oxtrace.trace() as g:
        x = g.input("x", F, ["b", "t", 4])
        b, t, c = x.shape
        y = (x @ SMALL + 1).view(b, t, 2, c // 2).transpose(1, 2).softmax(-1).clone()
        y[:, 0, 1:] += x[..., ::-2].sum()
        y[y > 0] = 2
        g.output("y", oxtrace.cat([y[[0, -1], :, None] // 3, oxtrace.zeros(2, 2, 1, t, 2)]).cumsum(0).tril())
        repr(y), repr(t > 3)
    return g.to_bytes()


def control_flow():
    @oxtrace.function
    def block(v):
        return oxtrace.cond(v.shape[0] > 2, lambda: v * 2, lambda: v + g.parameter("w", SMALL[0]))

    with oxtrace.trace() as g:
        x = g.input("x", F, ["n", 4])
        y = oxtrace.fori_loop(0, 3, lambda i, v: oxtrace.cat([v, block(block(x))]), x)
        g.output("y", oxtrace.scan(lambda c, row: (c + row, c), SMALL[0], y)[1])
    return g.to_bytes()


def composing():
    old = oxtrace.load(OLD_MODEL).rename({"x": "features"})
    old.load_state_dict({"w": old.state_dict()["w"] + 1})
    with oxtrace.trace() as g:
        x, p = g.input("x", F, ["n", 4]), g.input("p", bool, [])
        g.output("y", old(old(x, p), p=p))
    return old.to_bytes() + g.to_bytes()


def modules():
    model = nn.Sequential(nn.Linear(4, 2000, bias=False), nn.GELU())
    model.load_state_dict({"0.weight": LARGE.T})
    with oxtrace.trace() as g:
        g.output("y", model(g.input("x", F, ["n", 4])))
    return g.to_bytes()


def deriving():
    with oxtrace.trace() as g:
        x = g.input("x", F, [1, oxtrace.Dim("n", max=2), 4])
        hidden = op.Reshape(x[:, :2], [-1, 4]) @ g.parameter("w", LARGE)
        flag = g.input("flag", bool, [])
        doubled = oxtrace.function(lambda v: v * 2)
        g.output("y", op.If(flag, then_branch=lambda: doubled(hidden), else_branch=lambda: -hidden))
    loaded = oxtrace.load(g.to_bytes())
    derived = (
        loaded.extract(["y"], [hidden.name]),
        g.with_shapes({"x": ["batch", 2, 4]}),
        loaded.to("float16"),
    )
    return b"".join(graph.to_bytes() for graph in derived)


def rewriting():
    with oxtrace.trace() as g:
        rows = op.Gather(g.parameter("table", LARGE.T), g.input("ids", np.int64, ["n"]))
        hidden = op.Identity(rows) @ g.parameter("w", LARGE) + LARGE[0]
        g.output("y", hidden * op.Sigmoid(hidden))
    return g.quantize("int4").to_bytes() + g.quantize("int8").optimize("onnxruntime").to_bytes()


def inspecting():
    loaded = oxtrace.load(OLD_MODEL)
    with oxtrace.trace() as g:
        g.output("y", loaded(g.input("x", F, ["n", 4]), g.input("p", bool, [])))
    seen = []
    for graph in loaded, g:
        seen += [(node.name, node.op_type, node.inputs, sorted(node.attributes)) for node in graph.nodes]
        seen += [(name, value.producer, value.users) for name, value in graph.values.items()]
        seen += [node.outputs for node in graph.nodes[-1].attributes["then_branch"]]
    return repr(seen)


@oxtrace.script
def _halved(x):
    x, rows = x.clone(), []
    while x.sum() > 1:
        if x.max() > 4:
            x[0] -= 1
        x = x / 2
    for row in x:
        rows.append(row * 2)
    return oxtrace.stack(rows)


def statements():
    with oxtrace.trace() as g:
        g.output("y", _halved(g.input("x", F, ["n", 4])))
    return g.to_bytes()


def repaired_nodes():
    with oxtrace.trace() as g:
        x = g.input("x", np.float64, ["n", 1, 5])
        y = op.MeanVarianceNormalization(op.Pad(x, [0, 0], None, np.int32([2])), axes=[2])
        y = op.MaxPool(y, kernel_shape=[3], strides=[3], pads=[1, 1], ceil_mode=1)
        g.output("y", op.TopK(oxtrace.function(lambda v: v + y)(y), 0)[0])
        g.output("hot", op.OneHot(1, 3, [0, 1]))
        g.output("words", op.Identity(np.array(["a", "b"])))
    return g.to_bytes()


def converting():
    with oxtrace.trace(opset=11) as g:
        x, newer = g.input("x", F, ["n", 2, 3, 4]), oxtrace.opset("", 24)
        y = newer.Attention(x, x, x, SMALL[:3, :2], is_causal=1)
        y = newer.Split(newer.LayerNormalization(y, SMALL[0]), num_outputs=2, axis=2)[0]
        g.output("y", oxtrace.opset("", 10).Resize(newer.Gelu(y), F([1, 1, 2, 0.5])))
        g.output("labels", oxtrace.opset("ai.onnx.ml", 1).LabelEncoder(["a"], classes_strings=["a", "b"]))
    return g.to_bytes()


def looking():
    oxtrace.register_op("ruled", "Op", lambda x, sizes, **_: (x.dtype, sizes))
    with oxtrace.trace() as inner, oxtrace.scope("a/b"):
        x = inner.input("x", F, ["n", 4])
        y = oxtrace.opset("ruled", 1).Op(x @ inner.parameter("w", LARGE), sizes=[2, 3], t=SMALL, tags=["a"])
        inner.output("y", oxtrace.cond(x.shape[0] > 1, lambda: y * SMALL[0, :3], lambda: -y))
    loaded = oxtrace.load(inner.to_bytes())
    with oxtrace.trace() as g:
        g.output("y", loaded(g.input("x", F, ["n", 4])))
    return g.summary() + loaded.summary() + str(g)


def computing():
    with oxtrace.trace(eager=True) as g:
        x = g.input("x", F, ["n", 4], example=SMALL)
        y = oxtrace.fori_loop(0, 2, lambda i, v: oxtrace.function(op.Neg)(v) + SMALL[0], x)
    return op.Relu(y.numpy()).tobytes()


def guards():
    with oxtrace.trace() as callee:
        x, y = (callee.input(name, F, [oxtrace.Dim("n", max=2), 4]) for name in "xy")
        flags = oxtrace.cond(x.sum() > 0, lambda: x[:2].amax(0), lambda: y.sum(0) / y.shape[0])
        callee.output("flags", flags.to(np.uint8))
        callee.output("rows", oxtrace.annotate(y.index_select(0, x.long()[0]), None, [4, 4]))
    with oxtrace.trace() as g:
        inputs = g.input("x", F, ["p", 4]), g.input("y", F, ["q", 4])
        g.output("first", callee(*inputs)[0])
        g.output("second", oxtrace.load(callee.to_bytes())(*inputs)[1])
    return g.to_bytes()


def failing_calls():
    with oxtrace.trace() as g:
        x = g.input("x", F, ["n", 4])
        mistakes = [
            lambda: op.Add(x, LARGE),
            lambda: op.Softmax(x, axes=[object()]),
            lambda: op.Mul(x, [1, "a"]),
            lambda: g.parameter("x", LARGE),
            lambda: g.input("z", "float33"),
            lambda: x[0, 0, 0],
            lambda: x.view(x.shape[0], 3, 2, 1)[:, 5],
            lambda: bool(x.shape[0] > 1),
            lambda: oxtrace.fori_loop(0, 2, lambda i, v: i, x),
            lambda: oxtrace.load(OLD_MODEL[:-9]),
            lambda: oxtrace.load(OLD_MODEL)(x, x),
        ]
        for mistake in mistakes:
            with contextlib.suppress(oxtrace.TraceError):
                mistake()
                raise AssertionError("this is a mistake")
        g.output("y", x)
    return g.to_bytes()


ALL = [operators, tensor_syntax, control_flow, composing, modules, repaired_nodes, failing_calls]
ALL += [converting, looking, computing, guards, deriving, rewriting]
# These leave cycles, so the heap takes thousands of rounds to settle.
WITH_CYCLES = [inspecting, statements]
