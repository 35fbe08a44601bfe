"""Matrix products, normalizations and losses."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from oxtrace.torch.training.kernel_table import MICROSOFT, kernel
from oxtrace.torch.training.kernels.layout import along, from_front
from oxtrace.torch.training.torch_dtypes import HELD, widened

LossReduction = Literal["none", "sum", "mean"]

kernel("MatMul")(torch.matmul)
kernel("Det")(torch.det)


@kernel("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a, b = a.mT if transA and a.ndim > 1 else a, b.T if transB else b
    if c is not None and a.ndim == 2 and a.is_floating_point():
        return torch.addmm(c, a, b, beta=beta, alpha=alpha)
    y = a @ b if alpha == 1 else (a @ b * alpha).to(a.dtype)
    return y if c is None or beta == 0 else y + (c if beta == 1 else (c * beta).to(a.dtype))


@kernel("Einsum")
def einsum(*inputs: Tensor, equation: str) -> Tensor:
    return torch.einsum(equation.replace(" ", ""), *inputs).to(inputs[0].dtype)


def _trailing(x: Tensor, axis: int) -> list[int]:
    return list(range(from_front(axis, x.ndim), x.ndim))


def _standardized(x: Tensor, axes: list[int], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    variance, mean = torch.var_mean(x, axes, correction=0, keepdim=True)
    return (x - mean) * (variance + epsilon).rsqrt(), mean, variance


@kernel("BatchNormalization", outputs=3)
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> list[Tensor]:
    is_plain = not (mean.requires_grad or variance.requires_grad) and x.dtype == scale.dtype == mean.dtype
    if is_plain and not training_mode and x.ndim > 1 and epsilon > 0:
        return [F.batch_norm(x, mean, variance, scale, bias, eps=epsilon)]
    wide, statistics = widened(x if x.ndim > 1 else x[:, None]), []
    if training_mode:
        y, *now = _standardized(wide, [0, *range(2, wide.ndim)], epsilon)
        pairs = zip((mean, variance), now, strict=True)
        statistics = [torch.lerp(new.flatten().to(old.dtype), old, momentum) for old, new in pairs]
    else:
        y = (wide - along(1, mean, wide.ndim)) * (along(1, variance, wide.ndim) + epsilon).rsqrt()
    y = y * along(1, scale, wide.ndim) + along(1, bias, wide.ndim)
    return [y.to(x.dtype).reshape(x.shape), *statistics]


@kernel("GroupNormalization")
def group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    wide = [widened(part, HELD[stash_type]) for part in (x, scale, bias)]
    return torch.group_norm(wide[0], num_groups, wide[1], wide[2], epsilon).to(x.dtype) if x.numel() else x


@kernel("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return group_norm(x, scale, bias, num_groups=x.shape[1], epsilon=epsilon)


@kernel("LayerNormalization", outputs=3)
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    outputs: int,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1, 11] = 1,
) -> list[Tensor]:
    shape = x.shape[axis:]
    if outputs == 1 and stash_type == 1 and scale.shape == shape and (bias is None or bias.shape == shape):
        return [F.layer_norm(x, shape, scale, bias, epsilon)]
    y, mean, variance = _standardized(widened(x, HELD[stash_type]), _trailing(x, axis), epsilon)
    y = y.to(x.dtype) * scale
    statistics = (part.to(HELD[stash_type]) for part in (mean, (variance + epsilon).rsqrt()))
    return [y if bias is None else y + bias, *statistics]


@kernel("SimplifiedLayerNormalization", outputs=2)
def simplified_layer_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, Tensor]:
    wide = widened(x, HELD[stash_type])
    factor = (wide.square().mean(_trailing(x, axis), keepdim=True) + epsilon).rsqrt()
    return (wide * factor).to(scale.dtype) * scale, factor


@kernel("RMSNormalization")
def rms_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    return simplified_layer_norm(x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)[0]


def _with_skip(x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    return x + skip if bias is None else x + skip + bias


@kernel(MICROSOFT + "SkipLayerNormalization", outputs=4)
def skip_layer_norm(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Tensor]:
    x = _with_skip(x, skip, bias)
    return [*layer_norm(x, gamma, beta, outputs=3, epsilon=epsilon), x]


@kernel(MICROSOFT + "SkipSimplifiedLayerNormalization", outputs=4)
def skip_rms_norm(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> list[Tensor]:
    x = _with_skip(x, skip, bias)
    y, factor = simplified_layer_norm(x, gamma, epsilon=epsilon)
    return [y, torch.zeros_like(factor), factor, x]


@kernel(MICROSOFT + "EmbedLayerNormalization", outputs=3)
def embed_layer_norm(
    ids: Tensor,
    segments: Tensor | None,
    words: Tensor,
    places: Tensor,
    kinds: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    positions: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: Literal[1] = 1,
) -> list[Tensor]:
    positions = torch.arange(ids.shape[1], device=ids.device) if positions is None else positions
    x = F.embedding(ids, words) + F.embedding(positions, places)
    x = x if segments is None or kinds is None else x + F.embedding(segments, kinds)
    lengths = ids.new_zeros(len(ids)) if mask is None else (mask == 1).sum(1, dtype=torch.int32)
    return [F.layer_norm(x, gamma.shape, gamma, beta, epsilon), lengths, x]


@kernel("MeanVarianceNormalization")
def mean_variance_norm(x: Tensor, *, axes: list[int] | None = None, epsilon: float = 1e-9) -> Tensor:
    deviation, mean = torch.std_mean(x, [0, 2, 3] if axes is None else axes, correction=0, keepdim=True)
    return (x - mean) / (deviation + epsilon)


@kernel("LpNormalization")
def lp_norm(x: Tensor, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    norm: Tensor = torch.linalg.vector_norm(x, p, axis, keepdim=True)
    return x / norm.masked_fill(norm == 0, 1)


@kernel("LRN")
def lrn(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    squares = F.pad(widened(x).square().movedim(1, -1), [(size - 1) // 2, size // 2])
    return (x * (bias + alpha * squares.unfold(-1, size, 1).mean(-1).movedim(-1, 1)).pow(-beta)).to(x.dtype)


@kernel("NegativeLogLikelihoodLoss")
def nll_loss(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -(2**63),
    reduction: LossReduction = "mean",
) -> Tensor:
    return F.nll_loss(x, target.long(), weight, ignore_index=ignore_index, reduction=reduction)


@kernel("SoftmaxCrossEntropyLoss", outputs=2)
def cross_entropy(
    scores: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    ignore_index: int = -(2**63),
    reduction: LossReduction = "mean",
) -> tuple[Tensor, Tensor]:
    logs = scores.log_softmax(1)
    return nll_loss(logs, labels, weights, ignore_index=ignore_index, reduction=reduction), logs
