"""Ops that make a tensor from little or nothing. Random ones draw from torch's generator, so take no seed."""

import math

import onnx_ir as ir
import torch
from torch import Tensor

from oxtrace.torch.training.kernel_table import Float, Ints, kernel
from oxtrace.torch.training.program import Frame
from oxtrace.torch.training.torch_dtypes import HELD


@kernel("ConstantOfShape", any_dtype=True)
def constant_of_shape(shape: Ints, *, frame: Frame, value: Tensor | None = None) -> Tensor:
    if value is None:
        return torch.zeros(shape, dtype=torch.float32, device=frame.device)
    return torch.full(shape, value.item(), dtype=value.dtype, device=frame.device)


@kernel("EyeLike")
def eye_like(x: Tensor, *, result: int, dtype: int | None = None, k: int = 0) -> Tensor:
    return torch.ones_like(x, dtype=HELD[result]).triu(k).tril(k)


@kernel("Range")
def range_(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    first, last, step = start.item(), limit.item(), delta.item()
    if not start.is_floating_point():
        count = -((first - last) // step)
        return (torch.arange(max(count, 0), device=start.device) * step + first).to(start.dtype)
    count = math.ceil((last - first) / step)
    steps = torch.arange(max(count, 0), dtype=torch.float64, device=start.device)
    return (start.double() + steps * delta.double()).to(start.dtype)


@kernel("RandomNormal")
def random_normal(
    *, frame: Frame, shape: list[int], dtype: int = 1, mean: float = 0.0, scale: float = 1.0
) -> Tensor:
    return torch.randn(shape, dtype=HELD[dtype], device=frame.device) * scale + mean


@kernel("RandomUniform")
def random_uniform(
    *, frame: Frame, shape: list[int], dtype: int = 1, low: float = 0.0, high: float = 1.0
) -> Tensor:
    return torch.rand(shape, dtype=HELD[dtype], device=frame.device) * (high - low) + low


@kernel("RandomNormalLike")
def random_normal_like(x: Tensor, *, dtype: int = 0, mean: float = 0.0, scale: float = 1.0) -> Tensor:
    return torch.randn_like(x, dtype=HELD.get(dtype)) * scale + mean


@kernel("RandomUniformLike")
def random_uniform_like(x: Tensor, *, dtype: int = 0, low: float = 0.0, high: float = 1.0) -> Tensor:
    return torch.rand_like(x, dtype=HELD.get(dtype)) * (high - low) + low


@kernel("Bernoulli")
def bernoulli(x: Tensor, *, dtype: int = 0) -> Tensor:
    return torch.bernoulli(x.detach()).to(HELD.get(dtype, x.dtype))


@kernel("Multinomial")
def multinomial(logits: Tensor, *, dtype: int = 6, sample_size: int = 1) -> Tensor:
    return torch.multinomial(logits.softmax(1), sample_size, replacement=True).to(HELD[dtype])


def _seeded_training(node: ir.Node) -> str | None:
    return "'seed' and 'training_mode'" if "seed" in node.attributes and any(node.inputs[2:]) else None


@kernel("Dropout", outputs=2, refuses=_seeded_training)
def dropout(
    x: Tensor, ratio: Float | None = None, training_mode: Float = False, *, seed: int | None = None
) -> tuple[Tensor, Tensor]:
    if not training_mode:
        return x, x.new_ones((), dtype=torch.bool).expand(x.shape)
    ratio = 0.5 if ratio is None else ratio
    is_kept = torch.rand_like(x, dtype=torch.float32) >= ratio
    return x * is_kept * (1 / (1 - ratio)), is_kept
