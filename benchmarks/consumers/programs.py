"""Small programs with symbolic sizes. Each argument's default says what it is fed."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from zoo.case import Candidate, Input, padding_mask, small_model, token_ids

PROGRAMS: dict[str, Callable[[], Candidate]] = {}

X = Input(["batch", "seq", 8])
HEADS = Input(["batch", 2, "seq", 4])
IDS = Input(["batch", "seq"], token_ids)
MASK = Input(["batch", "seq"], padding_mask)
PAST = Input(["batch", "past", 8])
BIAS = Input(["batch", 1, "seq", "seq"])
IMAGE = Input(["batch", 4, "rows", "columns"])


def program(layer: Callable[[], nn.Module] = nn.Identity) -> Callable[[Any], None]:
    """The function gets the layer first."""

    def register(function: Any) -> None:
        inputs = {name: x.default for name, x in list(inspect.signature(function).parameters.items())[1:]}
        PROGRAMS[function.__name__] = lambda: Candidate(small_model(layer), inputs, function)

    return register


def _table(rows: int = 64) -> nn.Module:
    return nn.Embedding(rows, 8)


def _tied() -> nn.Module:
    layers = nn.Sequential(_table(), nn.LayerNorm(8), nn.Linear(8, 64, bias=False))
    layers[2].weight = layers[0].weight
    return layers


@program(lambda: nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8)))
def mlp(layer: nn.Module, x: Any = X) -> Any:
    return x + layer(x)


@program(lambda: nn.RMSNorm(8))
def rms_norm(layer: nn.Module, x: Any = X) -> Any:
    return F.silu(layer(x))


@program(_table)
def embedding(layer: nn.Module, ids: Any = IDS) -> Any:
    return layer(ids)


@program(_table)
def tied_output(layer: nn.Module, ids: Any = IDS) -> Any:
    return F.linear(layer(ids).tanh(), layer.weight)


@program(_tied)
def tied_layer(layer: nn.Module, ids: Any = IDS) -> Any:
    return layer(ids)


@program(lambda: _table(512))
def positions(layer: nn.Module, x: Any = X) -> Any:
    return x + layer.weight[: x.shape[1]]


@program()
def causal_attention(_: nn.Module, q: Any = HEADS, k: Any = HEADS) -> Any:
    return F.scaled_dot_product_attention(q, k, k, is_causal=True)


@program()
def padded_attention(_: nn.Module, q: Any = HEADS, mask: Any = MASK) -> Any:
    return F.scaled_dot_product_attention(q, q, q, mask.bool()[:, None, None])


@program()
def triangle_attention(_: nn.Module, q: Any = HEADS) -> Any:
    return F.scaled_dot_product_attention(q, q, q, torch.ones(q.shape[2], q.shape[2]).tril().bool())


@program()
def window_attention(_: nn.Module, q: Any = HEADS) -> Any:
    places = torch.arange(q.shape[2])
    return F.scaled_dot_product_attention(
        q, q, q, (places[:, None] >= places) & (places[:, None] - places < 3)
    )


@program()
def range_attention(_: nn.Module, q: Any = HEADS) -> Any:
    places = torch.arange(q.shape[2])
    return F.scaled_dot_product_attention(q, q, q, places[:, None] >= places)


@program()
def biased_attention(_: nn.Module, q: Any = HEADS, bias: Any = BIAS) -> Any:
    return F.scaled_dot_product_attention(q, q, q, bias)


@program(lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True))
def encoder_layer(layer: nn.Module, x: Any = X, mask: Any = MASK) -> Any:
    return layer(x, src_key_padding_mask=mask == 0)


@program()
def masked_softmax(_: nn.Module, x: Any = X, mask: Any = MASK) -> Any:
    return (x @ x.mT).masked_fill(mask[:, None] == 0, -torch.inf).softmax(-1)


@program()
def mean_pooling(_: nn.Module, x: Any = X, mask: Any = MASK) -> Any:
    return F.normalize((x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))


@program()
def mean_and_variance(_: nn.Module, x: Any = X) -> Any:
    return x.mean(1), x.var(-1)


@program()
def extremes(_: nn.Module, x: Any = X) -> Any:
    return x.amax(1), x.argmax(-1)


@program()
def any_and_all(_: nn.Module, x: Any = X) -> Any:
    return (x > 1).any(1).float() + (x > -1).all(1).float()


@program()
def rotary(_: nn.Module, q: Any = HEADS) -> Any:
    angles = torch.arange(q.shape[2])[:, None] * torch.tensor([1.0, 0.1, 1.0, 0.1])
    first, second = q.chunk(2, -1)
    return q * angles.cos() + torch.cat([-second, first], -1) * angles.sin()


@program()
def slices(_: nn.Module, x: Any = X) -> Any:
    return x[:, 1:] - x[:, :-1], x[:, ::2], x[:, -1]


@program()
def class_token(_: nn.Module, x: Any = X) -> Any:
    return torch.cat([torch.ones(1, 1, 8).expand(x.shape[0], -1, -1), x], 1)


@program()
def repeated_heads(_: nn.Module, q: Any = HEADS) -> Any:
    return q[:, :, None].expand(-1, -1, 3, -1, -1).flatten(1, 2)


@program()
def running_positions(_: nn.Module, mask: Any = MASK) -> Any:
    return (mask.cumsum(1) * mask).float()


@program()
def gather(_: nn.Module, x: Any = X, ids: Any = IDS) -> Any:
    return x.log_softmax(-1).gather(2, ids[..., None] % 8)


@program()
def selection(_: nn.Module, x: Any = X) -> Any:
    return x[x > 0] * 2


@program()
def top_k(_: nn.Module, x: Any = X) -> Any:
    return x.topk(2).values.softmax(-1)


@program()
def slice_assignment(_: nn.Module, x: Any = X) -> Any:
    y = x.clone()
    y[..., :4] = x[..., 4:] * 2
    return y


@program(lambda: nn.Sequential(nn.Conv2d(4, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(3, 2, 1)))
def convolution(layer: nn.Module, x: Any = IMAGE) -> Any:
    return F.adaptive_avg_pool2d(layer(x), 1).flatten(1)


@program(lambda: nn.GroupNorm(2, 4))
def upsampling(layer: nn.Module, x: Any = IMAGE) -> Any:
    return F.interpolate(layer(x), scale_factor=2.0, mode="bilinear")


@program()
def padding(_: nn.Module, x: Any = IMAGE) -> Any:
    return F.avg_pool2d(F.pad(x, (1, 1, 1, 1), mode="reflect"), 2)


@program(lambda: nn.LSTM(8, 4, batch_first=True, bidirectional=True))
def recurrence(layer: nn.Module, x: Any = X) -> Any:
    return layer(x)[0]


@program(lambda: nn.Sequential(nn.Conv1d(8, 8, 3, padding=2, groups=8), nn.GLU(1), nn.InstanceNorm1d(4)))
def gated_convolution(layer: nn.Module, x: Any = X) -> Any:
    return F.softplus(layer(x.mT)[..., : x.shape[1]])


@program(lambda: nn.Sequential(nn.ConvTranspose2d(4, 8, 4, 2, 1), nn.PReLU(8), nn.PixelShuffle(2)))
def super_resolution(layer: nn.Module, x: Any = IMAGE) -> Any:
    return F.interpolate(layer(x), scale_factor=2.0).clamp(0, 1)


@program()
def shifted_windows(_: nn.Module, x: Any = IMAGE) -> Any:
    windows = x.roll((-1, -1), (2, 3)).unflatten(3, (-1, 4))
    return torch.einsum("bchwi,bchwj->bhwij", windows, windows).flip(1)


@program(_table)
def cached_step(layer: nn.Module, ids: Any = IDS, past: Any = PAST) -> Any:
    keys = torch.cat([past, layer(ids)], 1)
    return F.scaled_dot_product_attention(keys[:, -1:], keys, keys), keys


@program(_tied)
def next_token(layer: nn.Module, ids: Any = IDS) -> Any:
    return layer(ids)[:, -1].argmax(-1)


@program(_table)
def decision(layer: nn.Module, ids: Any = IDS) -> Any:
    return layer(ids).sum(-1) > 0


@program(_table)
def branch(layer: nn.Module, ids: Any = IDS) -> Any:
    if ids.abs().sum() > 0:
        return layer(ids)
    return ids[..., None] * torch.ones(8)


@program(_table)
def loop(layer: nn.Module, ids: Any = IDS) -> Any:
    total = layer.weight[0] * ids[:, :1]
    for step in range(ids.shape[1]):
        total = total.tanh() + layer(ids[:, step])
    return total


@program()
def assertion(_: nn.Module, x: Any = X) -> Any:
    torch._check(x.shape[1] > 2)
    return x.tanh()


def _negated(x: Any) -> Any:
    return -x if x.dtype.kind == "i" and x.max() > 1 else x


# For some cases, how to change each input so that it breaks a guard.
BROKEN: dict[str, Callable[[Any], Any]] = {
    "assertion": lambda x: x[:, :2].copy(),
    **dict.fromkeys(["embedding", "tied_layer", "cached_step", "transformers/bert"], _negated),
    **dict.fromkeys(["next_token", "decision", "branch", "loop"], _negated),
}
