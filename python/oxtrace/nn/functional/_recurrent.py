"""Recurrent networks, on ONNX's RNN, GRU and LSTM."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import oxtrace
from oxtrace._core import Tensor
from oxtrace._errors import ShapeError
from oxtrace._tensor.lowering import differ, same, tensor_of
from oxtrace._weights.layouts import GRU, LSTM, RNN
from oxtrace.nn._arguments import Operand, Operands
from oxtrace.nn._parameter import in_layout
from oxtrace.nn.functional._common import (
    at_least,
    lowering,
    one_of,
    op,
    rank,
)

_LAYOUTS = {"LSTM": LSTM, "GRU": GRU, "RNN_TANH": RNN, "RNN_RELU": RNN}


def _joined(parts: list[Tensor], dim: int) -> Tensor:
    return parts[0] if len(parts) == 1 else oxtrace.cat(parts, dim)


def _layer(
    mode: str, x: Tensor, states: list[Any], directions: list[Sequence[Operand]], lengths: Tensor | None
) -> Any:
    stored = [[in_layout(weight, _LAYOUTS[mode]) for weight in weights] for weights in directions]
    w, r = (_joined([weights[index] for weights in stored], 0) for index in (0, 1))
    bias = _joined([oxtrace.cat(weights[2:], 1) for weights in stored], 0) if len(stored[0]) == 4 else None
    attributes: dict[str, Any] = {"hidden_size": r.shape[-1], "_outputs": 1 + len(states)}
    if len(directions) == 2:
        attributes["direction"] = "bidirectional"
    if mode == "GRU":
        attributes["linear_before_reset"] = 1
    elif mode != "LSTM":
        attributes["activations"] = [mode[4:].title()] * len(directions)
    y, *last = getattr(op, mode.partition("_")[0])(x, w, r, bias, lengths, *states, **attributes)
    return y.squeeze(1) if len(directions) == 1 else y.transpose(1, 2).flatten(2), last


@lowering
def recurrent(
    input: Operand,
    hx: Operands | Operand | None,
    weights: Operands,
    mode: str,
    num_layers: int = 1,
    bidirectional: bool = False,
    batch_first: bool = False,
    lengths: Operand | None = None,
) -> tuple[Tensor, Any]:
    """What `nn.LSTM`, `nn.GRU` and `nn.RNN` compute, from their weights in state-dict order.

    `mode` is "LSTM", "GRU", "RNN_TANH" or "RNN_RELU". `hx` is None, a tensor, or for an LSTM a pair.
    `lengths` gives each sequence's own length, as packing does in torch.
    """
    one_of("mode", mode, _LAYOUTS)
    at_least("num_layers", num_layers, 1)
    is_batched = rank(mode, input, 2, 3) == 3
    sides, state_count = 1 + bool(bidirectional), 1 + (mode == "LSTM")
    each = len(weights) // (num_layers * sides)
    if each not in (2, 4) or [weight.ndim for weight in weights] != [2, 2, 1, 1][:each] * num_layers * sides:
        raise ShapeError(f"{mode} takes two matrices, and two biases or none, for each layer and direction")
    x = input.unsqueeze(1) if not is_batched else input.transpose(0, 1) if batch_first else input
    if mode == "LSTM" and not isinstance(hx, tuple | None):
        hx = tensor_of(hx).unbind()
    initial = [] if hx is None else [*map(tensor_of, hx if mode == "LSTM" else [hx])]
    expected = (num_layers * sides, *x.shape[1 : 1 + is_batched], weights[1].shape[1])
    for state in initial:
        if (
            len(initial) != state_count
            or state.ndim != len(expected)
            or any(map(differ, state.shape, expected))
        ):
            raise ShapeError(
                f"{mode} takes {state_count} initial state(s) of {list(expected)}, not {state!r}"
            )
    initial = [state if is_batched else state.unsqueeze(1) for state in initial]
    lengths = None if lengths is None else tensor_of(lengths).int()
    finals = []
    for first in range(0, num_layers * sides, sides):
        states = [s if same(s.shape[0], sides) else s[first : first + sides] for s in initial]
        directions = [weights[side * each : (side + 1) * each] for side in range(first, first + sides)]
        x, last = _layer(mode, x, states or [None] * state_count, directions, lengths)
        finals.append(last)
    joined = [_joined(list(parts), 0) for parts in zip(*finals, strict=True)]
    if not is_batched:
        x, joined = x.squeeze(1), [state.squeeze(1) for state in joined]
    elif batch_first:
        x = x.transpose(0, 1)
    return x, tuple(joined) if mode == "LSTM" else joined[0]
