"""The rarer functions that make a tensor from sizes and numbers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from oxtrace import _core
from oxtrace._core import Tensor
from oxtrace._errors import ArgumentError, BadValueError
from oxtrace._ops import pure
from oxtrace._ops.detached import mark_detached
from oxtrace._tensor.lowering import (
    arange,
    as_returned,
    collected,
    convert,
    floating,
    full,
    guarded,
    is_float,
    new,
    tensor_of,
)


def _shape(sizes: tuple[Any, ...], size: Any) -> Any:
    if (size is None) != bool(sizes):
        raise ArgumentError("give the shape once: as sizes, as a tuple or as `size`")
    return collected(sizes) if sizes else size


def _or(dtype: Any, default: Any) -> np.dtype[Any]:
    return _core.as_dtype(default if dtype is None else dtype)


@new
def tensor(data: Any, dtype: Any = None) -> Tensor:
    mark_detached(data if type(data) is Tensor else None)
    return as_tensor(data, dtype)


@as_returned
def as_tensor(data: Any, dtype: Any = None) -> Tensor:
    return tensor_of(data) if dtype is None else convert(data, dtype)


@new
def scalar_tensor(s: Any, dtype: Any = None) -> Tensor:
    return convert(s, _or(dtype, np.float32))


@new
def new_tensor(input: Tensor, data: Any, dtype: Any = None) -> Tensor:
    mark_detached(data if type(data) is Tensor else None)
    return convert(data, _or(dtype, input.dtype))


def _in_float64(number: Any) -> Any:
    return float(number) if isinstance(number, int | float | np.number) else convert(number, np.float64)


@new
def linspace(start: Any, end: Any, steps: Any, dtype: Any = None) -> Tensor:
    start, end, steps = _in_float64(start), _in_float64(end), _core.as_integer(steps)
    step = (end - start) / _in_float64(_core.sym_max(steps - 1, 1))
    points = arange(steps).double().mul(step).add(start)
    dtype = _or(dtype, np.float32)
    if dtype != np.float32:  # the last point is to be `end` itself, not a hair below it
        points = points.masked_fill(arange(steps) == _core.sym_max(steps - 1, 1), end)
    return points.to(dtype)


@new
def logspace(start: Any, end: Any, steps: Any, base: float = 10.0, dtype: Any = None) -> Tensor:
    return (float(base) ** linspace(start, end, steps, np.float64)).to(_or(dtype, np.float32))


@new
def eye(n: Any, m: Any = None, dtype: Any = None) -> Tensor:
    return (arange(n)[:, None] == arange(n if m is None else m)).to(_or(dtype, np.float32))


@new
def tril_indices(row: Any, col: Any, offset: Any = 0, dtype: Any = None) -> Tensor:
    return tensor_of(full((row, col), True).tril(offset).nonzero()).t().to(_or(dtype, np.int64))


@new
def triu_indices(row: Any, col: Any, offset: Any = 0, dtype: Any = None) -> Tensor:
    return tensor_of(full((row, col), True).triu(offset).nonzero()).t().to(_or(dtype, np.int64))


def _random(op: str, shape: Any, dtype: np.dtype[Any]) -> Tensor:
    if not is_float(dtype):
        raise BadValueError(f"random floats cannot be {dtype}; use randint")
    drawn = np.float64 if dtype == np.float64 else np.float32
    shape = _core.as_shape(shape)
    if shape and all(type(size) is int for size in shape):
        result: Tensor = getattr(pure, op)(shape=shape, dtype=drawn)
    else:
        result = getattr(pure, f"{op}Like")(full(shape, 0, drawn))
    return result.to(dtype)


@new
def rand(*sizes: Any, size: Any = None, dtype: Any = None) -> Tensor:
    return _random("RandomUniform", _shape(sizes, size), _or(dtype, np.float32))


@new
def randn(*sizes: Any, size: Any = None, dtype: Any = None) -> Tensor:
    return _random("RandomNormal", _shape(sizes, size), _or(dtype, np.float32))


@new
def rand_like(input: Tensor, dtype: Any = None) -> Tensor:
    return _random("RandomUniform", input.size(), _or(dtype, input.dtype))


@new
def randn_like(input: Tensor, dtype: Any = None) -> Tensor:
    return _random("RandomNormal", input.size(), _or(dtype, input.dtype))


@new
def randint(*bounds: Any, low: Any = 0, high: Any = None, size: Any = None, dtype: Any = None) -> Tensor:
    if size is None and bounds:
        bounds, size = bounds[:-1], bounds[-1]
    if len(bounds) + (high is not None) not in (1, 2) or size is None:
        raise ArgumentError("randint takes (high, size) or (low, high, size)")
    low, high = (low, *bounds, *([] if high is None else [high]))[-2:]
    return rand(size, dtype=np.float64).mul(high - low).long().add(low).to(_or(dtype, np.int64))


@new
def randperm(n: Any, dtype: Any = None) -> Tensor:
    return rand(n, dtype=np.float64).argsort().to(_or(dtype, np.int64))


@new
def bernoulli(input: Tensor, p: Any = None) -> Tensor:
    chance = tensor_of(input if p is None else p)
    chance = guarded(chance, lambda: (chance >= 0) & (chance <= 1), "each probability is from 0 to 1")
    return (rand_like(input, np.float32) < chance).to(input.dtype)


@new
def multinomial(input: Tensor, num_samples: Any, replacement: bool = False) -> Tensor:
    # Each category's waiting time is exponential at its rate, and the first to arrive is drawn.
    input = guarded(
        input,
        lambda: (input >= 0) & (input < math.inf) & (input > 0).any(-1, True),
        "the probabilities are finite, not negative and not all 0",
    )
    rates = input.unsqueeze(-2).expand(*input.size()[:-1], num_samples, -1) if replacement else input
    scores = rates.double() / -rand_like(rates, np.float64).clamp(min=1e-300).log()
    return scores.argmax(-1) if replacement else scores.topk(num_samples).indices


@as_returned
def uniform_(input: Tensor, a: Any = 0.0, b: Any = 1.0) -> Tensor:
    return input.copy_(rand_like(input) * (b - a) + a)


@as_returned
def normal_(input: Tensor, mean: Any = 0.0, std: Any = 1.0) -> Tensor:
    return input.copy_(randn_like(input) * std + mean)


@as_returned
def exponential_(input: Tensor, lambd: float = 1.0) -> Tensor:
    return input.copy_((1 - rand_like(input, np.float64)).log() / -lambd)


@new
def normal(mean: Any = 0.0, std: Any = 1.0, size: Any = None, dtype: Any = None) -> Tensor:
    model = tensor_of(mean) + std
    return (
        randn(model.size() if size is None else size, dtype=_or(dtype, floating(model).dtype))
        .mul(std)
        .add(mean)
    )


@new
def randint_like(input: Tensor, *bounds: Any, dtype: Any = None) -> Tensor:
    return randint(*bounds, size=input.size(), dtype=_or(dtype, input.dtype))


@new
def hamming_window(
    window_length: Any, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, dtype: Any = None
) -> Tensor:
    length = _core.as_integer(window_length)
    turns = arange(length).double().div(_core.sym_max(length - (not periodic), 1))
    return (
        (turns * math.tau).cos().mul(-beta).add(alpha).masked_fill(length == 1, 1).to(_or(dtype, np.float32))
    )


@new
def hann_window(window_length: Any, periodic: bool = True, dtype: Any = None) -> Tensor:
    return hamming_window(window_length, periodic, 0.5, 0.5, dtype)
