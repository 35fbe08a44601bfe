"""torch's recurrent functions. Packed sequences are padded again for ONNX's ops, which take the lengths."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

import oxtrace
from oxtrace.nn.functional import recurrent
from oxtrace.torch import _private


def _pack(x: Any, lengths: Any, batch_first: bool) -> tuple[Any, Any]:
    x = x.transpose(0, 1) if batch_first else x
    is_step = oxtrace.arange(x.shape[0])[:, None] < lengths
    return x[is_step], is_step.sum(1)[: lengths[0]]


def _padded(data: Any, batch_sizes: Any, batch: Any, padding: Any = 0) -> tuple[Any, Any]:
    """The steps as `[time, batch, ...]`, and which of those places hold one."""
    is_step = oxtrace.arange(batch) < batch_sizes[:, None]
    padded = data.new_full((*is_step.shape, *data.shape[1:]), padding)
    padded[is_step] = data
    return padded, is_step


def _unpack(data: Any, batch_sizes: Any, batch_first: bool, padding: Any, length: Any) -> tuple[Any, Any]:
    batch = batch_sizes[0]
    missing = oxtrace.sym_max(length - batch_sizes.shape[0], 0)
    padded, is_step = _padded(
        data, oxtrace.cat([batch_sizes, batch_sizes.new_zeros(missing)]), batch, padding
    )
    return padded.transpose(0, 1) if batch_first else padded, is_step.sum(0)


def _lowering(mode: str) -> Callable[..., Any]:
    def lowering(x: Any, *args: Any) -> tuple[Any, ...]:
        is_packed = not isinstance(args[2], bool)
        hx, weights, _, layers, dropout, is_training, bidirectional = args[is_packed:][:7]
        if dropout and is_training:
            raise NotImplementedError("dropout is for training")
        if mode == "LSTM" and hx[0].shape[-1] != hx[1].shape[-1]:
            raise NotImplementedError("ONNX's LSTM has no projection")
        if is_packed:
            x, is_step = _padded(x, args[0], (hx[0] if mode == "LSTM" else hx).shape[1])
            y, last = recurrent(x, hx, weights, mode, layers, bidirectional, lengths=is_step.sum(0))
            y = y[is_step]
        else:
            y, last = recurrent(x, hx, weights, mode, layers, bidirectional, batch_first=args[7])
        return (y, *last) if mode == "LSTM" else (y, last)

    return lowering


LAYERS: dict[Any, Callable[..., Any]] = {
    getattr(torch, mode.lower()): _lowering(mode) for mode in ("LSTM", "GRU", "RNN_TANH", "RNN_RELU")
}
PACKING: dict[Any, Callable[..., Any]] = {_private.pack: _pack, _private.unpack: _unpack}
