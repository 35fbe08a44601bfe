"""Calls that real models make with symbolic sizes, and that have no plain counterpart in ONNX."""

import pytest
import torch
import torch.nn.functional as F
from support import op_types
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


def with_export_path(for_export):
    def function(x):
        if torch.onnx.is_in_onnx_export():
            return for_export(x)
        return torch.from_numpy(x.numpy().cumsum(0))

    return function


def test_the_path_for_export_is_taken_if_the_plain_one_cannot_be_traced():
    agrees(with_export_path(lambda x: x.cumsum(0)), {"x": ["n", 2]}, {"n": 3})
    assert not torch.onnx.is_in_onnx_export()


def test_a_path_for_export_that_computes_something_else_is_not_taken():
    agrees(lambda x: x * (2 if torch.onnx.is_in_onnx_export() else 3), {"x": [2]})
    with pytest.raises(oxtrace.TraceError, match="keeps for an ONNX export gives another result"):
        traced(with_export_path(lambda x: x.cumsum(1)), {"x": ["n", 2]})
