"""Every tensor function against torch: over its options, static and symbolic, at sizes down to 0."""

import re

import numpy as np
import pytest
import torch
from against_torch import OPSETS, Traced, in_torch, sample
from support import op_types

import oxtrace
from oxtrace._tensor.lowering import FUNCTIONS

INPUTS = {
    "x": ("float32", ("a", "b", 4)),
    "y": ("float32", ("a", "b", 4)),
    "m": ("float32", ("a", "b")),
    "v": ("float32", ("b",)),
    "w": ("float32", (4, 3)),
    "s": ("float32", ()),
    "i": ("int64", ("a", "b", 4)),
    "j": ("int64", ("b",)),
    "k": ("bool", ("a", "b", 4)),
}
SIZES = [{"a": 3, "b": 5}, {"a": 1, "b": 1}, {"a": 2, "b": 0}, {"a": 0, "b": 3}, {"a": 4, "b": 2}]

# Expressions of the inputs above, with T for torch or oxtrace, and a and b for the sizes.
ANY_DTYPE = """
x + y; x * y; x / y; x + 2; 2.5 * x; 3 - x; x - y; -x; abs(x); +x; x + True; x.add(y, alpha=2)
x.sub(y, alpha=3); x == y; x != y; x < y; x <= 1; x > 0.5; x >= y; x.maximum(y); T.minimum(x, y); x ** 2
x ** 3; x ** 0; x.square(); x // (y.abs() + 1); x % (y.abs() + 1); x // 3; x % 3; x // 4; x // -3; x % -3
x.fmod(3); x.fmod(-1 - y.abs()); x.div(3, rounding_mode="trunc"); x.div(y.abs() + 1, rounding_mode="floor")
x.true_divide(2); 7 // (x.abs() + 1); x & y; x | y; x ^ y; ~x; x & 5; x << 2; x >> 1; x << y.abs()
x >> y.abs(); 1 << y.abs(); x >> 70; x.sign(); x.floor(); x.ceil(); x.round(); x.trunc(); x.relu(); x.exp()
x.abs().sqrt(); x.sigmoid(); x.tanh(); x.sin(); x.clamp(-1, 2); x.clamp(min=1); x.clamp(max=0.5)
x.clamp(y, y + 1); x.clamp_min(1); x.clamp_max(2); x.clip(2, 1); T.where(k, x, y); x.where(k, 1)
x.masked_fill(k, 1); x.masked_fill(k[..., :1], s.abs()); x.logical_not(); x.logical_and(y); x.logical_or(y)
x.logical_xor(y); x.isnan(); x.isinf(); x.isfinite(); x.signbit(); x.nan_to_num(); x.sum(); x.sum(1)
x.sum((0, -1), keepdim=True); x.prod(-1); x.mean(-1); x.amax(-1); x.amin((0, 2)); x.any(); x.all(1); x.max()
x.min(-1); x.max(1, keepdim=True); x.argmax(-1); x.argmin(); x.cumsum(1); x.cumprod(-1); x.count_nonzero(1)
x.sort(stable=True); x.sort(dim=1, descending=True, stable=True); x.topk(2).values; x.nonzero(); x.softmax(-1)
x @ y.mT; T.einsum("cab,cad->cbd", x.movedim(2, 0), y.movedim(2, 0)); x.tril(); x.triu(1); x.repeat(2, 1, 2)
x[:, :, :1].expand(-1, -1, 3); T.cat([x, y], 1); T.stack([x, y], -1); x.flip(1); x.roll(1, 1); x[k]
x.gather(2, i.abs() % 4); x.transpose(0, 2); T.zeros_like(x); T.full_like(x, 3); x.new_ones(b, 2)
T.arange(b, dtype=x.dtype); T.eye(a, b, dtype=x.dtype); x.scatter(2, i[..., :1].abs() % 4, y)
x.scatter_add(2, i.abs() % 4, y); x.index_put((k,), x.new_ones(()))
x.scatter_reduce(2, i.abs() % 4, y, "amax"); x.unique(); x.diff(); x.reshape(b, a, 4); x.split([1, 3], -1)
x.float(); x.abs().long(); x.bool(); x.half(); x.double(); x.int(); x.abs().byte(); x.abs().char(); x.short()
x.relu().clamp(1, 3); x.bfloat16(); x.transpose(0, 1).float() @ w; x.movedim(0, -1) @ x[:, 0]
"""
OTHERS = """
x.view(a, b, 2, 2); x.view(a * b, 4); x.view(-1, 4); x.view(a, -1); x.view(b, a, -1); x.view(-1)
x.view(a, 1, b, 4, 1); x.view(a, b * 4); x.view(2, a, b, 2); x.view(4, -1, a); x.reshape((4, b, a))
x.view(-1, 4).view(a, b, 4); s.view(1, 1); x[:, :0].reshape(a, 0, 7); x[:, :0].reshape(0, 5)
x[:, :0].reshape(3, 0); x[:0].reshape(-1, 2); x.view_as(y); x.ravel(); x.reshape_as(y.transpose(0, 1))
x.flatten(); x.flatten(1); x.flatten(0, 1); x[None].flatten(1, 2); x[None].flatten(2); s.flatten()
x.unflatten(2, (2, -1)); x.flatten(1).unflatten(1, (b, 4)); x.unsqueeze(-1); x[:, None].squeeze(1)
x.squeeze(2); w[None, :, None].squeeze(); x[None, :, None].squeeze((0, 2)); s.unsqueeze(0); s.squeeze(0)
x.permute(2, 0, 1); x.permute((0, 1, 2)); m.T; m.t(); v.t(); x.movedim(0, -1); x.movedim((0, 1), (2, 0))
x.swapaxes(0, 1); v.expand(a, b); v.expand(2, 1, -1); s.expand(a, 0); v[:, None].expand_as(x)
T.broadcast_to(v, (a, b)); T.broadcast_tensors(m, v, s); T.meshgrid(v, w[0], indexing="ij")
T.meshgrid([v, w[0], m.sum(1)], indexing="xy"); T.cartesian_prod(v, w[0]); T.atleast_1d(s); T.atleast_2d(v)
T.atleast_3d(m); T.atleast_3d(v); x.select(1, -1); x.narrow(1, 1, 2); x.narrow(-1, -3, 2)
x.narrow(1, b - 1, 1); m.diagonal(); m.diagonal(1); m.diagonal(-2); x.diagonal(1, 2, 0); v.diag(); v.diag(-1)
m.diag(1); m.diag_embed(1, 0, 2); m.trace(); x.unfold(1, 2, 1); x.unfold(-1, 2, 2); x.split(3, -1)
x.split([1, b - 1], 1); x.split(4, dim=2); x.chunk(2, -1); x.chunk(3, 2); T.cat([x, y], 1).chunk(2, 1)
x.unbind(-1); list(w); x.tensor_split(3, 1); x.tensor_split([1, 3], 2); T.cat([x, i], 2)
T.cat([T.tensor([]), x], 1); T.cat([x]); T.cat((x[:, :0], y), dim=-2); T.stack([s, s]); T.hstack([m, m])
T.hstack([v, s]); T.vstack([v, m]); T.dstack([m, m]); T.column_stack([v, m.T]); x.flip((0, 2))
T.flip(x, dims=[-1]); m.fliplr(); m.flipud(); m.rot90(); m.rot90(2); m.rot90(3); x.roll(2, 1)
x.roll((-3, 5), (1, 2)); x.roll(3); x.roll(0, 0); x.roll(a, 1); v.repeat(2, 3); v[None].repeat(a, 1)
x.repeat(1, 0, 1); m.tile(2); m.tile((2, 1, b)); x.repeat_interleave(2, 1); m.repeat_interleave(3)
x.repeat_interleave(j.abs(), dim=1); T.repeat_interleave(j.abs()); x.repeat_interleave(a, -1); m.tril(-1)
m.triu(b - a); m.clone().fill_diagonal_(7); x.sum(dtype=T.float64); x.sum(-1); x.sum(-2, True); s.sum()
s.sum(0); x.sum(()); k.sum(); x.mean(2, True); i.mean(2, dtype=T.float32); x.prod(1, True); i.prod(1, True)
j.prod(); k.prod(1); x.nansum(1); x.nanmean(2); x.var(2); x.std(-1, keepdim=True); x.var(2, False)
x.var(-1, correction=2); w.var(); w.std(False); T.var_mean(x, 2); T.std_mean(x, -1, keepdim=True); x.var(1)
x.norm(); x.norm(1, 1); x.norm(dim=-1, keepdim=True); x.norm(3, 2); x.norm(T.inf, -1); x.norm(0, 1); x.dist(y)
x.logsumexp(-1); x.logsumexp(1, True); T.linalg.norm(x, dim=-1); T.linalg.vector_norm(x, 1, (0, 1))
T.linalg.norm(w, 1); T.linalg.norm(x); T.linalg.matrix_norm(w, T.inf); T.linalg.norm(w, -1, keepdim=True)
T.linalg.vecdot(x, y); T.linalg.cross(w, w.flip(0)); k.any(1, keepdim=True); k.all(); k.any((0, 1)); k.all(-1)
s.any(); x.argmax(); x.argmax(1, True); x.argmin(keepdim=True); s.argmax(); x.max(y); T.min(x, y); s.max(0)
x.aminmax(dim=2); x.topk(1, 1); x.topk(3, largest=False); x.topk(b, 1); x.argsort(1); s.sort(); x.kthvalue(2)
x.median(-1); w.median(); x.median(1, True); x.cummax(1); i.cummin(-1); x.cumprod(1); x.logcumsumexp(1)
k.cumsum(-1); s.cumsum(0); x.diff(2, 1); x.diff(dim=1, prepend=y); k.nonzero(as_tuple=True); T.where(k)
s.nonzero(); x.log_softmax(1); i.unique(return_inverse=True, return_counts=True)
T.searchsorted(v.sort().values, x); T.bucketize(i, T.arange(3), right=True)
T.searchsorted(x.sort().values, y, side="right"); T.isin(i, j); j.abs().bincount(minlength=2)
i.new_ones(4).bincount(w[:, 0]); x.softmax(1); s.softmax(0); i.softmax(-1, dtype=T.float32)
T.tensor(T.equal(x, y)); T.tensor(x.equal(x)); T.tensor(x.allclose(x + 1e-9)); x.cos(); x.tan().atan()
x.sinh(); x.cosh(); x.asinh(); x.tanh().asin(); x.sin().acos().cos(); (x.abs() + 2).acosh(); (x / 9).atanh()
T.special.expit(x)
x.erf(); x.erfc(); x.abs().log(); x.abs().rsqrt(); x.reciprocal(); x.abs().log2(); x.abs().log10()
x.abs().log1p(); x.expm1(); x.exp2(); x.frac(); x.round(decimals=1); x.sigmoid().logit(1e-2); x.sinc()
x.deg2rad(); x.rad2deg(); x.copysign(y); x.atan2(y); i.atan2(j[:, None]); x.hypot(y); x.logaddexp(y)
i.xlogy(y.abs()); i.heaviside(i + 1); x.lerp(y, 0.25); x.addcmul(x, y, value=2); x.addcdiv(x, y, value=3)
x.abs() ** y; x.abs() ** 0.5; x ** -1; 2 ** x; i ** i.abs(); 2 ** i.abs(); i ** j[:, None]; i.abs() ** 0.5
x.float_power(2); T.rsub(x, y, alpha=2); x.isclose(x.round(), atol=0.2); x.fmax(y.log()); x.fmin(y.log())
(i / j[:, None]).nan_to_num(1, 2); (i / 0).isposinf(); (i / 0).isneginf(); x * b; i + b; i / 2
x / (b + 1) ** 0.5; i // (b + 1); i < b; k * 1.5; k + k; k * k; x + s; x @ w; v @ v; m @ v; v @ x
T.mm(m, m.T); T.bmm(x, y.mT); m.mv(v); v.dot(v); T.outer(v, j); s.addmm(m, m.T, beta=2, alpha=3)
m.sum(1).addmv(m, v); m.long().sum(1).addmv(m.long(), v.long(), beta=1.5, alpha=-2.5)
s.baddbmm(x, y.mT, beta=0); T.einsum("a b c, c d -> b d", [x, w])
T.einsum("...c,cd", x, w); T.einsum("ii", w[:3]); T.tensordot(x, w, 1); T.tensordot(x, y, ([0, 2], [0, 2]))
T.tensordot(v, w, 0); x.inner(y); m.kron(w); w.cross(w + 1, 1); T.cdist(x, y)
x.index_select(1, T.arange(b).flip(0)); x.index_select(2, T.tensor(1)); w.take(j)
x.take_along_dim(i[:1].abs() % 4, 2); w.take_along_dim(j.abs()); x.gather(1, i[:1, :, :2] * 0)
x.masked_select(k); x.masked_select(v[:, None] > 0); x.masked_scatter(k, y)
x.index_fill(2, T.tensor([0, 2]), -1); x.index_copy(2, T.tensor([3, 0]), y[..., :2])
x.index_add(2, T.tensor([1, 1, 0]), y[..., :3], alpha=2); w.index_add(0, j.abs() % 4, x.sum(0)[:, :3])
w.index_put((j % 4, j % -3), v, accumulate=True); w.index_put((j % 4,), s, True)
x.scatter(2, i.abs() % 4, 2.5); x.scatter(-1, i[:1, :, :2].abs() % 4, 2, reduce="multiply")
x.scatter_reduce(2, i.abs() % 4, y, "mean", include_self=False)
x.scatter_reduce(2, i.abs() % 4, y, "amin", include_self=False); x.scatter_reduce(2, i.abs() % 4, y, "prod")
m.scatter_add(1, i[..., 0] * 0, m); x.select_scatter(m, 2, 1); x.slice_scatter(y[:, 1::2], 1, 1, None, 2)
T.fill(x, 2); x.clone().zero_(); x.clone().copy_(v[:, None]); T.zeros(a, b)
T.ones((b,), dtype=T.long, device=x.device); T.zeros(size=(2, 3)); T.zeros(()); T.full((a, 2), 7)
T.full((b,), 0.5); T.full([a], b); T.ones_like(i, dtype=T.bool); x.new_zeros((a, 1)); i.new_full((b,), 2.7)
i.new_tensor([1.5, 2]); T.tensor([[1, 2.5]]); T.tensor([a, b, 2]); T.as_tensor(x, dtype=T.float64)
T.tensor(0.1, dtype=T.float64); T.scalar_tensor(2); T.arange(b); T.arange(1, b + 1, 2); T.arange(b, -1, -1)
T.arange(0, 1, 0.1); T.arange(0.0, b); T.arange(0, b, 0.5); T.arange(0, 8, 2, dtype=T.float32)
T.arange(j.abs().sum()); T.arange(b) // 2; T.linspace(0, 1, b); T.linspace(-1, a, 7)
T.linspace(0, 9, 4, dtype=T.long); T.logspace(0, 2, b); T.eye(b); T.zeros(j.abs().sum(), 2)
i.unique_consecutive(True, True); x.histc(5, -2, 2); w.histc(4); T.unravel_index(i.abs(), (2, 4))
T.hann_window(b); T.hamming_window(b, False); T.cosine_similarity(x, y[:1], -1); T.LongTensor([1, 2])
T.Tensor([1, 2]); x.type(T.IntTensor); x.to(i); x.to("cpu", T.float64); x.to(device=x.device, dtype=T.half)
i.type(T.float32); i.type_as(x); x.cpu().detach().contiguous().data
T.arange(end=b); T.arange(2.0, 9, 3); T.arange(s.abs(), 9, 0.75); T.arange(b, dtype=T.half, device="cpu")
T.full((2, b), s); T.zeros(x.shape, dtype=T.bfloat16); T.ones_like(s); x.new_ones(()); x.argmin(0, True)
v.argmax(keepdim=True); s.argmin(0, True); x.any(()); s.gather(0, T.tensor([0])); v.gather(0, T.tensor(0))
s.index_select(0, T.tensor([0])); x.flip(()); s.flip(0); s.repeat(2); s.movedim(0, 0); i.logsumexp(2)
x[..., [3, 0], None]; x[None, ..., j % 4]; x[0, None, :, [1, 1]]; x[..., j * 0, -1]; x[:, []]
x.to("cpu", T.half, False, True); x.to(dtype=None, device="cpu"); x.type(i.type())
x[:, T.arange(b - 1, -1, -1)]; x.index_select(1, T.arange(-b, 0) + b); x[:, T.arange(-b, 0)]; x.new([1, 2])
i.new(a, 2).zero_(); T.ByteTensor([1]); T.add(x, 1, out=y.clone()); T.einsum("a...c->ac", x)
T.einsum("...c,...c->...", x, y[0]); T.einsum("cB,ca", w, w); T.einsum("a...,...c,cZ", m, x[0], w)
x.log().median(1); x.log().nanmedian(-1)[0]; w.log().median(); i.nanmedian(1, True); s.median(0)
(x + 3).log().quantile(T.tensor([0.5, 1]), 1, True); x.quantile(0.4, -1, interpolation="nearest")
m.quantile(0.6, keepdim=True, interpolation="midpoint"); x.dsplit(2); w.hsplit([1]); w.vsplit(2); x.ldexp(i)
T.block_diag(m, j, s, w); T.tril_indices(a, b); T.triu_indices(3, b, 1); x.quantile(0.3)
"""


def cases(table):
    return [case.strip() for case in re.split("[;\n]", table) if case.strip()]


def compare_everywhere(source, dtype, opset, is_symbolic, sizes):
    """Returns at how many of the sizes torch gave a result."""
    names = [name for name in INPUTS if name in "xm" or re.search(rf"(?<![\w.\"]){name}(?![\w\"])", source)]
    code = compile(source, "<case>", "eval")

    def function(module, *tensors):
        a, b, _ = tensors[0].shape
        return eval(code, {"T": module, "a": a, "b": b, **dict(zip(names, tensors, strict=True))})

    dtypes = [dtype if name in "xy" else INPUTS[name][0] for name in names]
    traced, compared = None, 0
    for size in sizes:
        rng = np.random.default_rng(0)
        shapes = [[size.get(dim, dim) for dim in INPUTS[name][1]] for name in names]
        inputs = [sample(rng, *pair) for pair in zip(dtypes, shapes, strict=True)]
        expected = in_torch(function, inputs)
        if expected is not None:
            if not (traced and is_symbolic):
                traced = Traced(
                    function, dtypes, [INPUTS[name][1] for name in names] if is_symbolic else shapes, opset
                )
            traced.compare(inputs, expected, size)
            compared += 1
    return compared


@pytest.mark.parametrize("source", cases(ANY_DTYPE) + cases(OTHERS))
def test_a_function_agrees_with_torch(source):
    dtype = "int64" if re.search("[&|^~]|<<|>>", source) else "float32"
    for opset in OPSETS:
        assert compare_everywhere(source, dtype, opset, True, SIZES)
    for opset, size in zip([*OPSETS, 21], SIZES, strict=True):
        compare_everywhere(source, dtype, opset, False, [size])


@pytest.mark.parametrize("source", cases(ANY_DTYPE))
def test_a_function_runs_in_every_dtype(source):
    dtypes = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float64"]
    if re.search(r" -3$|clamp\(-1", source):
        dtypes.remove("uint8")  # torch wraps a negative number around, where we raise
    assert sum(
        compare_everywhere(source, dtype, opset, True, SIZES[:1]) for dtype in dtypes for opset in (13, 28)
    )


@pytest.mark.parametrize(
    "name", ["tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh", "erf"]
)
def test_float64_keeps_its_precision_where_onnxruntime_has_no_kernel(name):
    sizes = np.r_[
        0, 1, 1 - 1e-12, 1 + 1e-12, np.linspace(0, 7, 99), np.logspace(-200, 2.8, 99), np.inf, np.nan
    ]
    x = torch.tensor(np.r_[sizes, -sizes])
    traced = Traced(lambda _, x: getattr(x, name)(), ["float64"], [["n"]])
    (actual,) = traced.session.run(None, {"x0": x.numpy()})
    np.testing.assert_allclose(actual, getattr(x, name)().numpy(), rtol=1e-12, atol=1e-150)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize(
    "source",
    cases("""
        x.mean(); x.mean(1); x.mean((0, 1), True); x[x > 0].mean(); x.nanmean(1); x.var(); x.var(1); x.std(0)
        x.var(1, False); x.std(False); T.var_mean(x, 1); T.std_mean(x, 1, False); x.var(1, correction=3)
    """),
)
def test_statistics_of_too_few_elements_are_torchs(source, dtype):
    for is_symbolic in (False, True):
        assert compare_everywhere(source, dtype, 13 if is_symbolic else 21, is_symbolic, SIZES) == len(SIZES)


@pytest.mark.parametrize("size", [5, oxtrace.Dim("b", min=1)])
def test_a_mean_of_some_elements_is_one_node(size):
    with oxtrace.trace(guards=False) as g:
        g.output("y", g.input("x", np.float32, ["a", size]).mean(1))
    assert op_types(g) == ["ReduceMean"]


def test_means_over_a_size_that_may_be_0_share_its_test():
    traced = Traced(lambda _, x: (x.mean(1), x.exp().mean(1), x.mean()), ["float32"], [["a", "b"]])
    expected = "ReduceMean Shape Cast Where  Exp ReduceMean Where  ReduceMean Size Cast Where"
    assert op_types(traced.graph) == expected.split()


def test_the_table_leaves_out_no_function():
    elsewhere = """
        T add astype bernoulli bitwise_and bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift
        bitwise_xor element_size exponential_ normal randint_like eq floor_divide ge gt is_contiguous le lt
        matmul mul multinomial ne neg normal_ pow promote_types rand rand_like randint randn randn_like
        randperm remainder result_type tolist uniform_ where_self
        angle complex conj erfinv imag istft kaiser_window polar real stft view_as_complex view_as_real
    """
    called = set(re.findall(r"\.(\w+?)_?\(", ANY_DTYPE + OTHERS)) | set(elsewhere.split())
    assert {name.removesuffix("_") for name in FUNCTIONS if name not in called} <= called
