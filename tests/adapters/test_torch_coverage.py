"""Calls that real models make with symbolic sizes, and that have no plain counterpart in ONNX."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import op_types, session
from torch_support import agrees, module_of, traced

import oxtrace

IMAGE = {"x": [1, 2, "h", "w"]}
IMAGE_SIZES = [{"h": h, "w": w} for h, w in [(7, 9), (10, 10), (13, 6), (70, 81)]]


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic", "area"])
@pytest.mark.parametrize("recompute", [None, True])
def test_a_symbolic_scale_factor(mode, recompute):
    def resized(x):
        h, w = x.shape[2:]
        factors = min(12 / h, 20 / w), ((h + 0.1) / 10, w / 9), h // 6
        return [F.interpolate(x, None, f, mode, recompute_scale_factor=recompute) for f in factors]

    agrees(resized, IMAGE, *IMAGE_SIZES[:3])


def test_the_last_rows_broadcast_to_their_count():
    def masked(x, mask):
        return x * mask[:, -x.shape[1] :], x[:, ::2] * mask[:, -x[:, ::2].shape[1] :]

    inputs = {"x": [2, "seq"], "mask": [2, oxtrace.Dim("past") + oxtrace.Dim("seq")]}
    g = agrees(masked, inputs, {"past": 3, "seq": 2}, {"past": 0, "seq": 1}, {"past": 1, "seq": 0})
    assert [str(y.shape[1]) for y in g.outputs.values()] == ["seq", "(seq + 1) // 2"]


@pytest.mark.parametrize(
    "of_weight",
    [
        lambda w: torch.linalg.svdvals(w),
        lambda w: torch.linalg.matrix_exp(w - w.T)[0],
        lambda w: torch.linalg.qr(w).Q[1],
        lambda w: torch.linalg.eigvals(w).abs(),
        lambda w: torch.linalg.pinv(w)[0] * torch.linalg.matrix_norm(w, 2),
        lambda w: torch.special.bessel_j0(w[0]) + torch.linalg.slogdet(w).logabsdet,
        lambda w: torch.linalg.cholesky(w @ w.T + torch.eye(3))[2],
    ],
)
def test_any_op_on_weights_alone(of_weight):
    torch.manual_seed(0)
    module = module_of(lambda self, x: x * of_weight(self.w), w=torch.nn.Parameter(torch.randn(3, 3)))
    agrees(module, {"x": ["n", 3]}, {"n": 2})
    with pytest.raises(oxtrace.TraceError):
        traced(of_weight, {"x": [3, 3]})


@pytest.mark.parametrize("gives_size", [False, True])
def test_unpooling(gives_size):
    def there_and_back(x):
        pooled, indices = F.max_pool2d(x, 2, return_indices=True)
        row, places = F.max_pool1d(x[0], 2, return_indices=True)
        sizes = (x.size(), x.shape[-1:]) if gives_size else (None, None)
        return F.max_unpool2d(pooled, indices, 2, output_size=sizes[0]), F.max_unpool1d(
            row, places, 2, 2, 0, sizes[1]
        )

    sizes = [{"n": 2, "h": 6, "w": 8}, {"n": 1, "h": 7, "w": 9} if gives_size else {"n": 1, "h": 2, "w": 4}]
    assert "If" not in op_types(agrees(there_and_back, {"x": ["n", 2, "h", "w"]}, *sizes))


def with_export_path(for_export, asks=lambda: torch.onnx.is_in_onnx_export()):
    def function(x):
        if asks():
            return for_export(x)
        return torch.from_numpy(x.numpy().cumsum(0))

    return function


def test_the_path_for_export_is_taken_if_the_plain_one_cannot_be_traced():
    agrees(with_export_path(lambda x: x.cumsum(0)), {"x": ["n", 2]}, {"n": 3})
    agrees(with_export_path(lambda x: x.cumsum(0), torch.compiler.is_compiling), {"x": ["n", 2]}, {"n": 3})
    assert not (torch.onnx.is_in_onnx_export() or torch.compiler.is_compiling())


def test_a_path_for_export_that_computes_something_else_is_not_taken():
    agrees(lambda x: x * (2 if torch.onnx.is_in_onnx_export() else 3), {"x": [2]})
    with pytest.raises(oxtrace.TraceError, match="keeps for an exporter gives another result"):
        traced(with_export_path(lambda x: x.cumsum(1)), {"x": ["n", 2]})


def test_paths_whose_results_grow_with_the_square_are_compared_at_modest_sizes():
    def pairs(x):
        if torch.onnx.is_in_onnx_export():
            return x[:, None] * x
        lengths.append(x.numpy().size)
        return x[:, None] * x if len(x) < 20_000 else x

    lengths = []
    agrees(pairs, {"x": ["n"]}, {"n": 3})
    assert 512 <= max(lengths) <= 4096


def only_the_first_hundred(x):
    if torch.onnx.is_in_onnx_export():
        return x.cumsum(0)
    return torch.from_numpy(x.numpy()[:100].cumsum(0))


@pytest.mark.parametrize(
    "function",
    [
        with_export_path(lambda x: x.clamp(max=6).cumsum(0)),
        with_export_path(lambda x: x.cumsum(0) + (x == 0)),
        with_export_path(lambda x: x[: x.shape[1]].cumsum(0)),
        with_export_path(lambda x: x.cumsum(0) + (x.shape[0] == 1)),
        only_the_first_hundred,
    ],
)
def test_a_path_for_export_that_differs_on_some_inputs_is_not_taken(function):
    with pytest.raises(oxtrace.TraceError, match="keeps for an exporter gives another result"):
        traced(function, {"x": ["n", "m"]})


@pytest.mark.parametrize("rows", [4, 30, "m"])
def test_distances(rows):
    def distances(x, codes):
        exact = torch.cdist(x, x, compute_mode="donot_use_mm_for_euclid_dist")
        return torch.cdist(x, codes), torch.cdist(x[None], codes[None], p=1), exact, torch.cdist(x[:9], x[:9])

    sizes = [{"n": n, "m": m} for n, m in [(0, 3), (1, 1), (40, 0), (5, 50)]]
    assert "If" not in op_types(agrees(distances, {"x": ["n", 3], "codes": [rows, 3]}, *sizes))


def test_squeezing_a_size_that_may_be_one():
    def squeezed(x):
        return (
            x.squeeze(1).reshape(x.shape[0], -1),
            torch.squeeze(x).sum(-1).flatten(),
            x.squeeze((0, -1)).sum(0).sum(),
        )

    agrees(squeezed, {"x": ["n", "m", 3]}, *({"n": n, "m": m} for n in (1, 2) for m in (1, 4)))
    with pytest.raises(oxtrace.TraceError, match=r"whether n == 1.* oxtrace.Dim\('n', min=2\)"):
        traced(lambda x: x.squeeze(0), {"x": ["n", 3]})


def spectral_convolution(x, weights):
    """As in a Fourier neural operator."""
    spectrum = torch.fft.rfft(x)
    mixed = torch.zeros(x.shape[0], 3, x.shape[-1] // 2 + 1, dtype=torch.cfloat)
    mixed[:, :, :2] = torch.einsum("bix,iox->box", spectrum[:, :, :2], weights)
    mixed[..., -1] += 1j
    mixed[0, 1] = 2
    return torch.fft.irfft(mixed, n=x.shape[-1])


@pytest.mark.parametrize("shape", [[2, 2, 8], ["n", 2, "length"]])
def test_writing_into_complex_zeros(shape):
    weights = torch.nn.Parameter(torch.randn(2, 3, 2, dtype=torch.cfloat))
    module = module_of(lambda self, x: spectral_convolution(x, self.weights), weights=weights)
    agrees(module, {"x": shape}, {"n": 3, "length": 9}, {"n": 1, "length": 4})


@pytest.mark.parametrize(
    "expression",
    [
        "z @ z.mH, z @ x[0, :, :1].to(z.dtype), torch.outer(z[0], z[0]), z.sum(0), z.mean(-1), z**2",
        "*z.split([1, 3], -1), *z.chunk(2, 1), *z.unbind(1), torch.cat([z, x[..., 0]]), z.sqrt()",
        "1 - z, 2 / z, z / x[..., 0], z.conj() * 1j, z.exp(), z.abs(), z.angle(), z.real, z.imag, -z",
        "F.pad(z, (1, 2)), z[[0, 0], 1:], z[x[..., 0] > 0], torch.where(z.real > 0, z, 0), z.T",
        "z.roll(1, -1), z.log(), torch.stack([z, z], -1), z.flatten()",
        "z.new_zeros(2), torch.ones_like(z), torch.empty(len(z), 0, dtype=torch.cfloat), z.to(torch.cdouble)",
        "z.clone().mul_(z), z.masked_fill(z.imag > 0, 0), z.clone().index_put_((z.real > 0,), z[0, 0])",
        "torch.fft.ifft(z, dim=0), torch.fft.fft2(z), torch.fft.irfft2(z), torch.fft.fftshift(z), z.detach()",
        "torch.polar(x[..., 0].abs(), x[..., 1]), x.type(torch.cfloat), x * 1j, z.expand(2, -1, -1)",
    ],
)
def test_complex_numbers(expression):
    def function(x):
        z = torch.view_as_complex(x)
        results = eval(
            f"[{expression}]", {"torch": torch, "F": F, "x": x, "z": z, "len": lambda x: x.shape[0]}
        )
        return [torch.view_as_real(y.resolve_conj()) if y.is_complex() else y.resolve_neg() for y in results]

    agrees(function, {"x": ["n", 4, 2]}, {"n": 3})


def test_pooling_with_a_symbolic_kernel():
    def pooled(x):
        h, w = x.shape[2:]
        strips = F.avg_pool2d(x, (h, 1)), F.max_pool2d(x, (1, w), 1), F.max_pool1d(x[0], w // 2)
        return *strips, F.avg_pool2d(x, (h // 3, w // 2))

    agrees(pooled, IMAGE, *IMAGE_SIZES[:3])
    with pytest.raises(oxtrace.TraceError, match="symbolic kernel"):
        traced(lambda x: F.avg_pool2d(x, x.shape[2] // 2, 1), IMAGE)


def test_each_image_of_a_batch_with_its_own_kernels():
    def modulated(x, kernels):
        n, _, h, w = x.shape
        image, bias = x.reshape(1, n * 2, h, w), kernels[:, :, 0, 0, 0].flatten()
        up = F.conv_transpose2d(image, kernels.transpose(1, 2).flatten(0, 1), stride=2, groups=n)
        return F.conv2d(image, kernels.flatten(0, 1), bias, padding=1, groups=n).view(n, 4, h, w), up

    inputs = {"x": ["n", 2, "h", "w"], "kernels": ["n", 4, 2, 3, 3]}
    agrees(modulated, inputs, {"n": 3, "h": 4, "w": 5}, {"n": 1, "h": 1, "w": 2})


@pytest.mark.parametrize(
    ("test", "advice"),
    [
        (lambda x, y: x.shape[0] // 4 > 2, "oxtrace.Dim('n', min=12) or oxtrace.Dim('n', max=11)"),
        (lambda x, y: x.shape[0] * y.shape[0] > 0, "oxtrace.Dim('n', min=1) and oxtrace.Dim('m', min=1)"),
        (lambda x, y: x.shape[0] % 2 == 0, "give the input a fixed size"),
        (
            lambda x, y: (x + y).shape[0] > 1,
            "what n and m broadcast to in add, which oxtrace.Dim('n', min=1) and",
        ),
        (lambda x, y: x.nonzero().shape[0] > 3, "is a size of what nonzero gives for [n]"),
    ],
)
def test_an_error_names_the_users_dims_and_the_bounds_that_cure_it(test, advice):
    with pytest.raises(oxtrace.TraceError) as caught:
        traced(lambda x, y: x.sin() if test(x, y) else x[None], {"x": ["n"], "y": ["m"]})
    assert advice in str(caught.value)


def test_a_side_for_no_results_that_cannot_be_merged_fails_the_run():
    def decoded(x):
        found = x[x[:, 0] > 0]
        if found.shape[0] > 0:
            found = found.reshape(found.shape[0], -1, 2)
        return found.cumsum(-1)

    runner = session(agrees(decoded, {"x": ["n", 4]}, {"n": 9}).to_proto())
    with pytest.raises(Exception, match=r"> 0, at test_torch_coverage\.py"):
        runner.run(None, {"x": -np.ones((3, 4), np.float32)})


def test_a_loop_whose_first_round_starts_the_result():
    def in_chunks(x):
        for i in range(x.shape[0]):
            if i == 0:  # noqa: SIM108
                total = x[:1]
            else:
                total = torch.cat([total, total[-1:] + x[i]])
        return total

    agrees(in_chunks, {"x": ["n", 2]}, {"n": 1}, {"n": 4})


def test_a_list_that_each_round_makes_anew_as_an_attribute():
    def forward(self, x):
        total = x.sum(0)
        for row in x:
            self.place = [0]
            self.place[0] += 2
            total = total + row * self.place[0]
        return total

    agrees(module_of(forward, place=[0]), {"x": ["n", 2]}, {"n": 0}, {"n": 4})


def test_parts_whose_number_only_the_model_knows():
    def in_parts(x):
        blocks = torch.cat([block.softmax(0) for block in x.split(3)])
        columns = torch.stack([column.cumsum(0) for column in torch.unbind(x, dim=-1)])
        parts = torch.split(x, x.shape[1], dim=0)
        return blocks, columns, parts[0], parts[-1], torch.cat([p.sum(0) for p in parts]) * len(parts)

    sizes = [{"n": n, "m": m} for n, m in [(7, 2), (9, 4), (1, 3), (0, 2)]]
    agrees(in_parts, {"x": ["n", "m"]}, *sizes)


def test_a_dict_with_its_own_get():
    class Table(dict):
        def get(self, key):
            return 2

    agrees(lambda x: x * int(x.shape[0]) * Table().get("key"), {"x": ["n"]}, {"n": 3})
