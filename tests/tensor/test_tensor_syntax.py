"""What tensor syntax records and refuses, and PyTorch's habits."""

import copy
import inspect
import pickle

import numpy as np
import pytest
import torch
from against_torch import check
from support import dims, op_types, run

import oxtrace
from oxtrace import op
from oxtrace._ops import pure


@pytest.fixture
def g():
    with oxtrace.trace() as graph:
        yield graph


@pytest.fixture
def x(g):
    return g.input("x", np.float32, ["b", "t", 8])


def test_the_known_traps():
    check(lambda _, a, b: a // b, [-7, 7, 16777217], [2, -2, 1])
    check(lambda _, a: (a % 2, a / 0.0, a / -0.0), [-5.5])
    check(lambda _, a: a.view(2, 3, 4)[[0, 1], :, [1, -1]], np.arange(24))
    check(lambda _, a: (a * 1e5, a / 1e5, a * 1e-8, a > -1e9), np.float16([0.25, 600]))
    check(lambda T, a: (T.full([2], np.sqrt(2)), T.full([2], a[0]), T.rsub(a, 0.1)), np.float64([0.1, 2]))
    check(lambda _, a: (a * -1, a + 300), np.uint8([0, 200]))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("x * 2 + 1", "Mul Add"),
        ("x.view(b, t, 2, 4).transpose(1, 2)", "Reshape Transpose"),
        ("x.view(b * t, 8)", "Reshape"),
        ("x.view(b, t, -1, 2)", "Reshape"),
        ("x.view(b, 1, t, 8)", "Unsqueeze"),
        ("x.flatten(1)", "Flatten"),
        ("x[:, 1:, ::2]", "Slice"),
        ("x[:, t - 1]", "Gather"),
        ("x[None, :, None, :2]", "Slice Unsqueeze"),
        ("x[:, [0, 2]]", "Gather"),
        ("x[:, -1:].squeeze(1)", "Slice Squeeze"),
        ("x[..., :8][:, :t][:].float().view(b, t, 8).expand(b, -1, 8).permute(0, 1, 2) * 1", "Identity"),
        ("x.contiguous().detach().clone().to(x.device).cpu()", "Identity"),
        ("x.exp() / x.exp().sum(-1, True)", "Exp ReduceSum Div"),
        ("x * (oxtrace.arange(0, 16, 2).float() / 16 + 1)", "Mul"),
        ("x.masked_fill(x > 0, -oxtrace.inf)", "Greater Where"),
        ("x.clamp(0, 6)", "Clip"),
        ("x.max(-1).values", "ReduceMax ReduceL1 Min"),
        ("oxtrace.cat(x.chunk(2, -1)[::-1], -1)", "Split Concat"),
        ("oxtrace.zeros_like(x)", "Shape Expand"),
        ("(x > 0).sum(1)", "Greater Cast ReduceSum"),
        ("oxtrace.arange(t) // 2", "Shape Gather Range Div"),
        ("x[..., 4:].mul_(2), x", "Slice Mul Slice Concat"),
        ("x.__setitem__(x < 0, 0), x", "Less Where"),
        ("x.__setitem__(0, x[0].add_(1)), x", "Gather Add ScatterND"),
        ("pure.Relu(x) + pure.Relu(x) + op.Relu(x)", "Relu Add Relu Add"),
    ],
)
def test_the_fewest_nodes_are_recorded(source, expected):
    with oxtrace.trace() as g:
        x = g.input("x", np.float32, ["b", "t", 8])
        b, t, _ = x.shape
        result = eval(source, {"x": x, "b": b, "t": t, "oxtrace": oxtrace, "op": op, "pure": pure})
        g.output("y", result[-1] if type(result) is tuple else result)
    assert op_types(g) == expected.split()


def test_a_repeated_view_is_not_taken_for_a_similar_one():
    def views(_, a):
        keys = np.s_[1:, :1, ::1, ::2, 2:, :2, 1:2, 1::2, :1:2, 1, None]
        for _ in range(3):
            a = a + 1
            yield [a[key] for key in keys], [a[..., key] for key in keys], a[1, 2], a[1:, 2], a[1, 2:]
            yield a[[1]], a[[1, 2]], a[:, [1]], a[[1], :], a[..., [1]], a[None, [1]], a[1:, [1]], a[1, [1]]
            yield a.repeat(1, 2), a.repeat(2, 1), a.cumsum(0), a.cumsum(1), a.argmax(1), a.argmax(1, True)
            yield a[None, 1:], a[1:, None], a[1, None], a[1, None, 1:]
            yield (
                a.sum(1),
                a.sum(1, True),
                a.sum(0),
                a.mean(1),
                a.view(2, 8),
                a.view(8, 2),
                a.split(2),
                a.chunk(2, 1),
            )

    check(lambda module, a: list(views(module, a)), np.arange(16.0).reshape(4, 4))


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("bool(x.sum() > 0)", oxtrace.TraceError, "oxtrace.cond"),
        ("int(x.sum())", oxtrace.TraceError, "keep it as a tensor"),
        ("float(x.sum())", oxtrace.TraceError, "keep it as a tensor"),
        ("range(x.argmax())", oxtrace.TraceError, "fori_loop"),
        ("x.argmax().item()", oxtrace.TraceError, "keep it as a tensor"),
        ("x.tolist()", oxtrace.TraceError, "unbind"),
        ("len(x)", oxtrace.TraceError, r"shape\[0\]"),
        ("list(x)", oxtrace.TraceError, "scan"),
        ("np.asarray(x)", oxtrace.TraceError, r"\.numpy\(\)"),
        ("x.split(2, 1)", oxtrace.TraceError, "number of parts"),
        ("x.squeeze()", oxtrace.ShapeError, "whether b is 1"),
        ("x.view(b, t, 7)", oxtrace.ShapeError, r"view\(float32\[b, t, 8\], \[b, t, 7\]\)"),
        ("x.view(b, t, 3, -1)", oxtrace.ShapeError, "do not fit"),
        ("x.view(-1, -1)", oxtrace.ShapeError, "one -1"),
        ("x + np.ones(3, 'f')", oxtrace.ShapeError, r"float32\[b, t, 8\], float32\[3\]"),
        ("x.expand(b, t, 4)", oxtrace.ShapeError, "broadcast"),
        ("x.permute(0, 1)", oxtrace.ShapeError, "each"),
        ("oxtrace.cat([x, x[..., :2]], 1)", oxtrace.ShapeError, "cannot be joined"),
        ("x[0, 0].add_(x)", oxtrace.ShapeError, "shape of the tensor itself"),
        ("x[..., 8]", IndexError, "index 8"),
        ("x[..., [0, 9]]", oxtrace.ShapeError, "9"),
        ("x[0, 0, 0, 0]", IndexError, "too many"),
        ("x[0.5]", IndexError, "an index is"),
        ("x[..., np.ones(3, bool)]", IndexError, "mask"),
        ("x.sum(3)", IndexError, "dim 3"),
        ("x[::0]", ValueError, "step"),
        ("x.long() // 0", ValueError, "zero"),
        ("x.long().add_(0.5)", oxtrace.DTypeError, "in place"),
        ("x.long().mean()", oxtrace.DTypeError, "floats"),
        ("x @ np.ones((8, 2))", oxtrace.DTypeError, "one dtype"),
        ("x & x", oxtrace.DTypeError, "bools and integers"),
        ("x.mean(dims=1, keep_dim=True)", TypeError, "did you mean 'keepdim'"),
        ("x.softmax()", TypeError, "needs the argument 'dim'"),
        ("x.exp(1)", TypeError, "at most"),
        ("oxtrace.add(x, x, out=x[0])", oxtrace.ShapeError, "`out`"),
        ("oxtrace.einsum('...c,...cd', x)", ValueError, "2 terms"),
        ("oxtrace.einsum('...abcd', x)", oxtrace.ShapeError, "rank"),
        ("x.narrow(2, 6, 3)", IndexError, "do not fit"),
        ("x.unflatten(2, (3, -1))", oxtrace.ShapeError, "multiply"),
        ("x.gather(2, x)", oxtrace.DTypeError, "integers"),
        ("x.gather(1, x.long().repeat(1, 1, 2))", oxtrace.ShapeError, "does not fit"),
        ("x.repeat(1, 2)", oxtrace.ShapeError, "each dim"),
        ("oxtrace.arange(0, oxtrace.inf)", ValueError, "finite"),
        ("oxtrace.zeros(2, size=2)", TypeError, "twice"),
        ("x[:1].expand(3, t, 8).add_(1)", oxtrace.TraceError, "expanded view"),
    ],
)
def test_a_refused_call_says_why_and_records_nothing(g, x, source, error, message):
    b, t, _ = x.shape
    with pytest.raises(error, match=message):
        eval(source, {"x": x, "b": b, "t": t, "oxtrace": oxtrace, "np": np})
    g.output("y", -x)
    assert op_types(g) == ["Neg"]


def test_a_failed_lowering_takes_back_its_nodes(x):
    before = op.Relu(x).name
    with pytest.raises(oxtrace.ShapeError):
        x.addcmul(x, np.ones(3, "f"), value=2)
    assert int(op.Relu(x).name.split("_")[1]) == int(before.split("_")[1]) + 1


def test_what_is_known_is_a_python_value(g, x):
    shape = op.Shape(x)
    assert (shape[2].item(), int(shape[2] * 2), str(shape[0].item()), bool(shape[2] > 1)) == (
        8,
        16,
        "b",
        True,
    )
    assert [str(size) for size in shape.tolist()] == ["b", "t", "8"]
    assert (len(x.mT[0]), str(x.numel()), x.dim(), x.size(-1), x.element_size()) == (8, "8*b*t", 3, 8, 4)


def test_a_small_weight_is_not_folded_away():
    with oxtrace.trace() as g:
        w = g.parameter("w", np.float32([1, 2]))
        g.output("y", (1 + w).view(2, 1).double() * oxtrace.tensor([[2]]))
    g.load_state_dict({"w": np.float32([3, 4])})
    assert run(g).tolist() == [[8], [10]]


def test_a_tensor_serves_as_a_size():
    with oxtrace.trace() as g:
        x, n = g.input("x", np.float32, ["t"]), g.input("n", np.int32, [])
        assert dims(oxtrace.zeros(n, 2))[0] == dims(x.new_ones(n))[0]
        g.output("y", oxtrace.cat([x[:n], x[-n:], oxtrace.arange(n), x[n].expand(n), x.view(n, -1)[0]]))
    assert run(g, x=np.float32([5, 6, 7, 8]), n=np.int32(2)).tolist() == [5, 6, 7, 8, 0, 1, 7, 7, 5, 6]


def test_a_size_from_a_tensor_outlives_a_branch_and_a_call():
    with oxtrace.trace() as inner:
        n = inner.input("n", np.int64, [1])
        total = oxtrace.cond(n[0] > 2, lambda: oxtrace.ones(n).sum(), lambda: 0.0)
        inner.output("y", oxtrace.full([n + 1], total))
    with oxtrace.trace() as g:
        n = g.input("n", np.int64, [1])
        g.output("y", oxtrace.cat([inner(n), inner(n - 2), inner(np.int64([0]))]))
    assert run(g, n=[3]).tolist() == [3, 3, 3, 3, 0, 0, 0]


def test_anything_may_stand_on_either_side():
    class Wrapped:
        def __oxtrace_tensor__(self):
            return g.parameter("w", np.float32([1, 2]))

    with oxtrace.trace() as g:
        x = g.input("x", np.float32, ["n", 2])
        n, weight = x.shape[0], torch.tensor([1.0, 2.0])
        parts = [
            weight * x,
            weight - x,
            (np.eye(2, dtype="f") @ x.T).T,
            np.float64(2) * x,
            n * x,
            Wrapped() * x,
        ]
        g.output("y", oxtrace.stack([*parts, oxtrace.where(n > 5, x, Wrapped()), oxtrace.mul(Wrapped(), x)]))
        assert (x == None, x != "x", {x: 1}[x]) == (False, True, 1)  # noqa: E711
    expected = [[3, 8], [-2, -2], [3, 4], [6, 8], [3, 4], [3, 8], [1, 2], [3, 8]]
    assert run(g, x=np.float32([[3, 4]]))[:, 0].tolist() == expected


def test_a_copy_or_a_shared_node_is_no_alias():
    def program(_, a):
        first, second, third = a + 1, a + 1, copy.deepcopy(a)
        first += 5
        a[0] = 9
        return a, first, second, third

    check(program, [1.0, 2.0])


def test_an_alias_that_only_memory_could_tell_raises(x):
    permuted = x.transpose(0, 1) * 2
    flat = permuted.reshape(-1)
    flat += 1
    assert flat.exp().shape == flat.shape
    with pytest.raises(oxtrace.TraceError, match="may share memory"):
        permuted.exp()


@pytest.mark.parametrize(
    ("shape", "source", "may_alias"),
    [
        (["n", 3], "x.t().contiguous()", True),
        (["n", 3], "x.t().reshape(-1)", True),
        (["n", 3], "x[:, 1:].flatten()", True),
        ([2, "n"], "x[:, 1:].t().contiguous()", True),
        ([2, oxtrace.Dim("n", min=9)], "x[:, :16].contiguous()", True),
        ([2, "n", 4, 5], "x.contiguous(memory_format=oxtrace.channels_last)", True),
        ([2, "n", 4, 5], "x.to(memory_format=torch.channels_last)", True),
        ([2, 3, 4, 5], "x.to(memory_format=torch.channels_last)", False),
        ([oxtrace.Dim("n", min=2), 3], "x.t().contiguous()", False),
        (["n", 2, 3], "x.mT.flatten(1)", False),
        (["n", 3], "x.t().contiguous().clone()", False),
    ],
)
def test_a_copy_that_is_an_alias_at_some_size_raises(g, shape, source, may_alias):
    x = g.input("x", np.float32, shape)
    eval(source, {"x": x, "oxtrace": oxtrace, "torch": torch}).add_(1)
    if may_alias:
        with pytest.raises(oxtrace.TraceError, match="may share memory"):
            g.output("y", -x)
    else:
        g.output("y", -x)
        guarded = "Shape Gather Less Cast Gather Cast Div Neg Equal Cast Mul Cast Div"
        assert " ".join(op_types(g)) == (guarded if isinstance(shape[0], oxtrace.Dim) else "Neg")


@pytest.mark.parametrize(
    "parts",
    [
        "x.chunk(3, -1)",
        "x[..., :4], x[..., 4:8], x[..., 8:]",
        "x.unflatten(-1, (3, 4)).unbind(-2)",
        "[x.unflatten(-1, (3, 4)).movedim(-2, 0)[i] for i in range(3)]",
    ],
)
@pytest.mark.parametrize("sizes", [(1, 1), (2, 3)])
def test_a_write_to_a_possible_alias_leaves_the_other_parts_usable(g, parts, sizes):
    def attention_inputs(x):
        q, k, v = eval(parts, {"x": x})
        q, k = (part.transpose(0, 1).contiguous() for part in (q, k))
        q *= 2
        v += 1
        k -= 3
        return q, k, v

    for name, result in zip("qkv", attention_inputs(g.input("x", np.float32, ["b", "t", 12])), strict=True):
        g.output(name, result)
    x = torch.randn(*sizes, 12)
    for ours, theirs in zip(run(g, x=x.numpy()), attention_inputs(x.clone()), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6)


def test_a_body_cannot_write_to_a_tensor_from_outside(g, x):
    row, flag = x[0], g.input("flag", bool, [])
    for write in (lambda: x.add_(1), lambda: x[0].zero_(), lambda: row.mul_(2), lambda: x.unsqueeze_(0)):
        with pytest.raises(oxtrace.TraceError, match="from outside"):
            oxtrace.cond(flag, write, write)
    with pytest.raises(oxtrace.TraceError, match="from outside"):
        oxtrace.cond(flag, lambda a: a.add_(1), lambda a: a, (x,))
    x += 1  # the view is now first brought up to date inside a branch
    g.output("y", oxtrace.cond(flag, lambda: row.clone().mul_(2), lambda: row) + row)
    assert run(g, x=np.ones((1, 1, 8), "f"), flag=True).tolist() == [[6] * 8]


def test_a_stale_view_records_nothing_after_its_trace():
    with oxtrace.trace() as g:
        x = g.input("x", np.float32, [2, 3])
        view = x.t()
        g.output("y", x.add_(1))
    before = g.to_bytes()
    for use in (view.contiguous, view.item, lambda: view.to(memory_format=oxtrace.channels_last)):
        with pytest.raises(oxtrace.TraceError, match="active trace"):
            use()
    assert g.to_bytes() == before


def test_a_long_chain_of_views_needs_no_recursion(g):
    x = view = g.input("x", np.float32, [2, 3])
    for _ in range(50_000):
        view = view.t()
    view[0] = 1
    x += 1
    assert dims(view.reshape(-1) + x.view(-1)) == (6,)


def test_random_tensors_have_their_distributions():
    with oxtrace.trace() as g:
        x = g.input("x", np.float32, ["n"])
        (n,) = x.shape
        draws = [
            oxtrace.rand(n) - oxtrace.rand(n),
            oxtrace.randn(4000),
            oxtrace.randint(2, 5, (n,)),
            oxtrace.randint_like(x, 2),
            oxtrace.randperm(n) / n,
            oxtrace.normal(x, 2.0),
            x.bernoulli(),
            x.clone().uniform_(2, 4),
            x.clone().exponential_(2),
            oxtrace.tensor([1.0, 0.0, 3.0]).multinomial(n, True),
            oxtrace.tensor([1.0, 0.0, 3.0]).expand(n, 3).multinomial(1)[:, 0],
        ]
        g.output("y", oxtrace.stack([oxtrace.stack(oxtrace.var_mean(draw.float())) for draw in draws]))
    variances, means = run(g, x=np.full(20_000, 0.25, "f")).T
    np.testing.assert_allclose(means, [0, 0, 3, 0.5, 0.5, 0.25, 0.25, 3, 0.5, 1.5, 1.5], atol=0.1)
    np.testing.assert_allclose(
        variances, [1 / 6, 1, 2 / 3, 0.25, 1 / 12, 4, 3 / 16, 1 / 3, 0.25, 0.75, 0.75], rtol=0.15
    )


def test_the_vocabulary_of_torch(x):
    for name in ("float16", "bfloat16", "float32", "float64"):
        ours, theirs = oxtrace.finfo(getattr(oxtrace, name)), torch.finfo(getattr(torch, name))
        assert (ours.min, ours.max, ours.eps, ours.tiny) == (theirs.min, theirs.max, theirs.eps, theirs.tiny)
    assert oxtrace.iinfo(oxtrace.long).max == 2**63 - 1
    assert x.dtype == oxtrace.float == oxtrace.get_default_dtype() and x.to(torch.half).dtype == oxtrace.half
    assert x.to(torch.device("cpu")) is x.to(oxtrace.device("cuda:0")) is x.astype("float32") is x
    assert (
        oxtrace.is_tensor(x) and isinstance(x, oxtrace.FloatTensor) and not isinstance(x, oxtrace.LongTensor)
    )
    assert (
        oxtrace.result_type(x.long(), 0.5)
        == oxtrace.promote_types(np.float16, oxtrace.bfloat16)
        == np.float32
    )
    assert x.is_contiguous() and not x.mT.is_contiguous()
    assert (
        dims(oxtrace.sum(input=x, axis=1, keepdims=True)) == dims(x.std(axis=1, keepdims=True)) == ("b", 1, 8)
    )
    with oxtrace.no_grad(), oxtrace.inference_mode():
        assert oxtrace.no_grad()(len)("ab") == oxtrace.no_grad(len)("ab") == 2


def test_functions_describe_themselves_and_work_outside_a_trace():
    class Holder:
        activation = oxtrace.tanh

    assert str(inspect.signature(oxtrace.softmax)) == "(input, dim, dtype=None)"
    assert pickle.loads(pickle.dumps(oxtrace.tril)) is oxtrace.tril
    assert Holder().activation(np.zeros(2, "f")).tolist() == [0, 0]
    assert oxtrace.Tensor(2, 3).shape == (2, 3)
