"""Recurrent layers and cells."""

from __future__ import annotations

from typing import Any, ClassVar

from oxtrace._tensor.lowering import tensor_of
from oxtrace.nn import functional as F
from oxtrace.nn._arguments import Operand, Operands, checked
from oxtrace.nn.functional._common import (
    at_least,
    one_of,
    rank,
    unsupported,
)
from oxtrace.nn.layers._linear import Layer, check_layer_count

_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


def _plain_mode(nonlinearity: str) -> str:
    one_of("nonlinearity", nonlinearity, ("tanh", "relu"))
    return f"RNN_{nonlinearity.upper()}"


class _Gated(Layer):
    _gates: ClassVar[int]
    mode: str

    def _add_weights(
        self, suffix: str, inputs: int, hidden: int, bias: bool, device: Any, dtype: Any
    ) -> None:
        at_least("hidden_size", hidden, 1)
        rows = self._gates * hidden
        shapes = [(rows, inputs), (rows, hidden)] + ([(rows,), (rows,)] if bias else [])
        for name, shape in zip(_WEIGHTS, shapes, strict=False):
            self._weight(name + suffix, shape, device, dtype)
            vars(self).setdefault("_keys", []).append(name + suffix)

    @property
    def _flat_weights(self) -> list[Any]:
        return [getattr(self, key) for key in self._keys]


class _Network(_Gated):
    """`num_layers` stacked {0.__name__} layers over a sequence. A call gives all outputs and the last state.

    Sequences are `[length, batch, features]` unless `batch_first`. Packed ones and `proj_size` raise.
    """

    @checked
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        if proj_size:
            raise unsupported("`proj_size`, which ONNX's LSTM lacks,")
        check_layer_count(num_layers, 1)
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.bias, self.batch_first = bias, batch_first
        self.dropout, self.bidirectional = dropout, bidirectional
        sides = ("", "_reverse") if bidirectional else ("",)
        for layer in range(num_layers):
            inputs = hidden_size * len(sides) if layer else input_size
            for side in sides:
                self._add_weights(f"_l{layer}{side}", inputs, hidden_size, bias, device, dtype)

    def flatten_parameters(self) -> None:
        """Only cuDNN needs it."""

    def forward(self, input: Operand, hx: Any = None) -> Any:
        options = self.mode, self.num_layers, self.bidirectional, self.batch_first
        return F.recurrent(input, hx, self._flat_weights, *options)


class LSTM(_Network):
    _gates, mode = 4, "LSTM"


class GRU(_Network):
    _gates, mode = 3, "GRU"


class RNN(_Network):
    _gates = 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(input_size, hidden_size, num_layers, *args, **kwargs)
        self.mode = _plain_mode(nonlinearity)


class _Cell(_Gated):
    """One step of a recurrent layer: from `input_size` features and a state of `hidden_size` to the next."""

    @checked
    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        self._add_weights("", input_size, hidden_size, bias, device, dtype)

    @checked
    def forward(self, input: Operand, hx: Operands | Operand | None = None) -> Any:
        rank(type(self).__name__, input := tensor_of(input), 1, 2)
        is_pair = self.mode == "LSTM"
        if is_pair and isinstance(hx, tuple):
            hx = [tensor_of(state)[None] for state in hx]
        elif hx is not None:
            hx = tensor_of(hx).unsqueeze(int(is_pair))
        last = F.recurrent(input[None], hx, self._flat_weights, self.mode)[1]
        return tuple(state.squeeze(0) for state in last) if is_pair else last.squeeze(0)


class LSTMCell(_Cell):
    _gates, mode = 4, "LSTM"


class GRUCell(_Cell):
    _gates, mode = 3, "GRU"


class RNNCell(_Cell):
    _gates = 1

    @checked
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, device, dtype)
        self.mode = _plain_mode(nonlinearity)
