"""MaxPool and GlobalMaxPool with PyTorch's results for NaN and -inf."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import oxtrace
from oxtrace import _core
from oxtrace._core import Tensor
from oxtrace.nn.functional._common import op


def _is_guarded(x: Tensor) -> bool:
    return x.graph.guards and x.dtype.kind not in "biu"


def _max(x: Tensor, window: dict[str, Any]) -> Tensor:
    return op.MaxPool(x, **window) if window else op.GlobalMaxPool(x)


def _nan_or_zero(natural: Tensor, window: dict[str, Any]) -> Tensor:
    """NaN for each window that has one, else 0. These ops can stay in a convolution's layout."""
    plain = {name: value for name, value in window.items() if name != "dilations"}
    mean = op.AveragePool(natural, **plain, count_include_pad=1) if window else op.GlobalAveragePool(natural)
    assert _core.FACTS["zero_beta_means_default"]
    return op.HardSigmoid(mean, alpha=-1.0, beta=-1.0)


def max_values(x: Tensor, **window: Any) -> Tensor:
    """`window` has MaxPool's attributes. Without any, the pooling is global."""
    if not window and x.dtype == np.float64 and _core.FACTS["float64_kernels_missing"]:
        return x.amax(tuple(range(2, x.ndim)), keepdim=True)
    if not _is_guarded(x):
        return _max(x, window)
    is_natural = _core.is_natural(x)
    assert _core.FACTS["max_pool_skips_nan_and_infinity"]  # twice the lowest float32 is -inf again
    values = _max(x, window) if is_natural or x.dtype != np.float32 else _max(x * 0.5, window) * 2
    if x.dtype == np.float32 and max(window.get("dilations", [1])) == 1:
        return op.Add(values, _nan_or_zero(x if is_natural else op.Relu(x), window))
    return values.masked_fill(_max(x.isnan().float(), window).bool(), math.nan)


def max_values_and_indices(x: Tensor, **window: Any) -> tuple[Tensor, Tensor]:
    values, indices = op.MaxPool(x, **window, _outputs=2)
    count = math.prod(x.shape[2:])
    indices = op.Mod(indices, count)  # ONNX counts across batches and channels
    if not _is_guarded(x):
        return values, indices
    # PyTorch gives the place of a window's last NaN.
    places = oxtrace.arange(count).view(x.shape[2:]).double()
    last_nan = op.MaxPool(oxtrace.where(x.isnan(), places, -1), **window)
    has_nan = last_nan >= 0
    return values.masked_fill(has_nan, math.nan), oxtrace.where(has_nan, last_nan.long(), indices)
