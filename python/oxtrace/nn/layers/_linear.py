"""Linear and embedding layers."""

from __future__ import annotations

from typing import Any, Self

from oxtrace._core import Tensor
from oxtrace._errors import BadValueError, OutOfRangeError
from oxtrace.nn import functional as F
from oxtrace.nn._arguments import Operand, checked
from oxtrace.nn._module import Module
from oxtrace.nn._parameter import Parameter, unfilled

_MOST_LAYERS = 4096


def check_layer_count(count: int, least: int) -> None:
    if not least <= count <= _MOST_LAYERS:
        raise BadValueError(f"the number of layers must be from {least} to {_MOST_LAYERS}, not {count}")


class Layer(Module):
    """A layer with weights."""

    def _weight(self, name: str, shape: tuple[int, ...] | None, device: Any, dtype: Any) -> None:
        weight = None if shape is None else unfilled(*shape, device=device, dtype=dtype)
        self._put("_parameters", name, weight)

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            parameter.normal_()


class Linear(Layer):
    """`input @ weight.T + bias`, from `in_features` to `out_features`. The weight is stored transposed."""

    @checked
    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        self.in_features, self.out_features = in_features, out_features
        self._weight("weight", (out_features, in_features), device, dtype)
        self._weight("bias", (out_features,) if bias else None, device, dtype)

    def forward(self, input: Operand) -> Tensor:
        return F.linear(input, self.weight, self.bias)


class Bilinear(Layer):
    """`input1 @ weight[i] @ input2 + bias[i]` for each of the `out_features`."""

    @checked
    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.in1_features, self.in2_features, self.out_features = in1_features, in2_features, out_features
        self._weight("weight", (out_features, in1_features, in2_features), device, dtype)
        self._weight("bias", (out_features,) if bias else None, device, dtype)

    def forward(self, input1: Operand, input2: Operand) -> Tensor:
        return F.bilinear(input1, input2, self.weight, self.bias)


class Embedding(Layer):
    """Looks indices up in a table of `num_embeddings` rows of `embedding_dim`. `max_norm` raises."""

    @checked
    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float | None = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Any = None,
        _freeze: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise OutOfRangeError(f"the padding_idx {padding_idx} is not among {num_embeddings} embeddings")
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        self.max_norm, self.norm_type = max_norm, norm_type
        if _weight is None:
            self._weight("weight", (num_embeddings, embedding_dim), device, dtype)
        else:
            self.weight = Parameter(_weight, not _freeze)

    @classmethod
    def from_pretrained(cls, embeddings: Any, freeze: bool = True, *args: Any, **kwargs: Any) -> Self:
        rows, columns = embeddings.shape
        return cls(rows, columns, *args, **kwargs | {"_weight": embeddings, "_freeze": freeze})

    def forward(self, input: Operand) -> Tensor:
        return F.embedding(input, self.weight, self.padding_idx, self.max_norm, self.norm_type)
