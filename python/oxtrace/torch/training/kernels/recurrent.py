"""RNN, GRU and LSTM: in torch's own kernels where those can express them, otherwise step by step."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from oxtrace.torch.training.kernel_table import KERNELS, kernel
from oxtrace.torch.training.kernels.indexing import reverse_sequence

Activation = Literal["Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"]
Direction = Literal["forward", "reverse", "bidirectional"]
Function = Callable[[Tensor], Tensor]
# From a step's projected input, the states, the direction and its activations, to the new states.
Cell = Callable[[Tensor, list[Tensor], int, list[Function]], list[Tensor]]


class _Recurrence(NamedTuple):
    x: Tensor
    w: Tensor
    r: Tensor
    bias: Tensor | None
    lengths: Tensor | None
    states: list[Tensor | None]
    direction: str
    layout: int
    clip: float | None
    activations: Sequence[str]  # of each direction in turn

    def run(self, cell: Cell, gate_order: list[int], in_torch: Any) -> list[Tensor]:
        """`in_torch` is torch's kernel for this cell, if it has one, which wants the gates in that order."""
        x = self.x.transpose(0, 1) if self.layout else self.x
        zeros = x.new_zeros(len(self.w), x.shape[1], self.r.shape[2])
        states = [zeros if s is None else s.transpose(0, 1) if self.layout else s for s in self.states]
        runs = []
        for way in range(len(self.w)):
            is_reversed = way == 1 or self.direction == "reverse"
            steps, own = self._reversed(x) if is_reversed else x, [state[way] for state in states]
            if not x.numel():
                y, *own = x.new_zeros(*x.shape[:2], zeros.shape[2]), *own
            elif in_torch and self.lengths is None and self.clip is None:
                y, *own = self._at_once(in_torch, gate_order, steps, own, way)
            else:
                y, *own = self._stepwise(cell, steps, own, way)
            runs.append([self._reversed(y) if is_reversed else y, *own])
        ys, *finals = zip(*runs, strict=True)
        y = torch.stack(ys, 1)
        return [y.permute(2, 0, 1, 3) if self.layout else y, *(torch.stack(s, self.layout) for s in finals)]

    def biases(self, way: int) -> Sequence[Any]:
        return (None, None) if self.bias is None else self.bias[way].chunk(2)

    def _reversed(self, x: Tensor) -> Tensor:
        return x.flip(0) if self.lengths is None else reverse_sequence(x, self.lengths)

    def _at_once(
        self, function: Any, order: list[int], x: Tensor, states: list[Tensor], way: int
    ) -> list[Tensor]:
        weights = [w for w in (self.w[way], self.r[way], *self.biases(way)) if w is not None]
        weights = [w.reshape(len(order), -1)[order].reshape(w.shape) for w in weights]
        first = [state[None].contiguous() for state in states]
        options = (
            self.bias is not None,
            1,
            0.0,
            torch.is_grad_enabled(),
            False,
            False,
        )  # one layer, no dropout
        y, *finals = function(x, first if len(first) > 1 else first[0], weights, *options)
        return [y, *(state[0] for state in finals)]

    def _stepwise(self, cell: Cell, x: Tensor, states: list[Tensor], way: int) -> list[Tensor]:
        count = len(self.activations) // len(self.w)
        functions = [KERNELS[name].function for name in self.activations[way * count :][:count]]
        rows = []
        for time, projected in enumerate(F.linear(x, self.w[way], self.biases(way)[0])):
            new = cell(projected, states, way, functions)
            rows.append(new[0])
            if self.lengths is not None:
                is_running = time < self.lengths[:, None]
                new = [torch.where(is_running, a, b if time else 0) for a, b in zip(new, states, strict=True)]
                rows[-1] = torch.where(is_running, rows[-1], 0)
            states = new
        return [torch.stack(rows), *states]

    def clipped(self, x: Tensor) -> Tensor:
        return x if self.clip is None else x.clamp(-self.clip, self.clip)


@kernel("RNN", outputs=2)
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    activations: Sequence[Activation] = (),
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int = 0,
    layout: Literal[0, 1] = 0,
) -> list[Tensor]:
    names = list(activations or ["Tanh"] * 2)[: len(w)]
    layer = _Recurrence(x, w, r, bias, lengths, [hidden], direction, layout, clip, names)

    def cell(projected: Tensor, states: list[Tensor], way: int, functions: list[Function]) -> list[Tensor]:
        return [functions[0](layer.clipped(projected + F.linear(states[0], r[way], layer.biases(way)[1])))]

    in_torch = {"Tanh": torch.rnn_tanh, "Relu": torch.rnn_relu}.get(names[0])
    return layer.run(cell, [0], in_torch if names[0] == names[-1] else None)


@kernel("GRU", outputs=2)
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    activations: Sequence[Activation] = (),
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int = 0,
    layout: Literal[0, 1] = 0,
    linear_before_reset: int = 0,
) -> list[Tensor]:
    usual = ["Sigmoid", "Tanh"] * len(w)
    layer = _Recurrence(x, w, r, bias, lengths, [hidden], direction, layout, clip, activations or usual)

    def cell(projected: Tensor, states: list[Tensor], way: int, functions: list[Function]) -> list[Tensor]:
        (h,), (gate, squash), size = states, functions, r.shape[2]
        recurred = F.linear(h, r[way], layer.biases(way)[1])
        update, reset = gate(layer.clipped((projected + recurred)[:, : 2 * size])).chunk(2, 1)
        if linear_before_reset:
            recalled = reset * recurred[:, 2 * size :]
        else:
            recalled = F.linear(
                reset * h, r[way, 2 * size :], None if bias is None else bias[way, 5 * size :]
            )
        return [torch.lerp(squash(layer.clipped(projected[:, 2 * size :] + recalled)), h, update)]

    return layer.run(
        cell, [1, 0, 2], torch.gru if linear_before_reset and layer.activations == usual else None
    )


@kernel("LSTM", outputs=3)
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    memory: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    activations: Sequence[Activation] = (),
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: Literal[0, 1] = 0,
) -> list[Tensor]:
    usual = ["Sigmoid", "Tanh", "Tanh"] * len(w)
    layer = _Recurrence(
        x, w, r, bias, lengths, [hidden, memory], direction, layout, clip, activations or usual
    )

    def cell(projected: Tensor, states: list[Tensor], way: int, functions: list[Function]) -> list[Tensor]:
        (h, c), (gate, squash, emit) = states, functions
        i, o, f, g = (projected + F.linear(h, r[way], layer.biases(way)[1])).chunk(4, 1)
        peep_i, peep_o, peep_f = (0, 0, 0) if peepholes is None else peepholes[way].chunk(3)
        i = gate(layer.clipped(i + peep_i * c))
        f = 1 - i if input_forget else gate(layer.clipped(f + peep_f * c))
        c = f * c + i * squash(layer.clipped(g))
        return [gate(layer.clipped(o + peep_o * c)) * emit(c), c]

    is_usual = layer.activations == usual and peepholes is None and not input_forget
    return layer.run(cell, [0, 2, 3, 1], torch.lstm if is_usual else None)
