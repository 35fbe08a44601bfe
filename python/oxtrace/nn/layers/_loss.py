"""Losses as layers."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from oxtrace._compat.absent import refuse
from oxtrace.nn import functional as F
from oxtrace.nn._module import Module
from oxtrace.nn.functional._loss import reduction_of


class _Loss(Module):
    """The base of the losses, which model files also subclass."""

    def __init__(self, size_average: Any = None, reduce: Any = None, reduction: str = "mean") -> None:
        self.reduction = reduction_of(size_average, reduce, reduction)


class _Computed(_Loss):
    """Takes the arguments that its function does after the input and the target."""

    _function: ClassVar[Callable[..., Any]]

    def __init_subclass__(cls, function: Callable[..., Any] | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if function is not None:
            cls._function = staticmethod(function)
            cls.__doc__ = f"`F.{function.__name__}` as a layer. {function.__doc__}"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        bound = inspect.signature(self._function).bind(None, None, *args, **kwargs)
        bound.apply_defaults()
        options = dict(list(bound.arguments.items())[2:])
        super().__init__(options.pop("size_average", None), options.pop("reduce", None), options.pop("reduction"))
        self._keywords = ("reduction", *options)
        for name, value in options.items():
            (self.register_buffer if name.endswith("weight") else self.__setattr__)(name, value)

    def forward(self, input: Any, target: Any) -> Any:
        return self._function(input, target, **{name: getattr(self, name) for name in self._keywords})


class _Uncomputed(_Loss):
    """A loss for training, which only lets a model be built. Calling it raises."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        refuse(f"nn.{type(self).__name__}")


class L1Loss(_Computed, function=F.l1_loss): ...


class MSELoss(_Computed, function=F.mse_loss): ...


class HuberLoss(_Computed, function=F.huber_loss): ...


class SmoothL1Loss(_Computed, function=F.smooth_l1_loss): ...


class BCELoss(_Computed, function=F.binary_cross_entropy): ...


class BCEWithLogitsLoss(_Computed, function=F.binary_cross_entropy_with_logits): ...


class KLDivLoss(_Computed, function=F.kl_div): ...


class NLLLoss(_Computed, function=F.nll_loss): ...


class CrossEntropyLoss(_Computed, function=F.cross_entropy): ...


class CTCLoss(_Uncomputed): ...


class CosineEmbeddingLoss(_Uncomputed): ...


class MarginRankingLoss(_Uncomputed): ...


class TripletMarginLoss(_Uncomputed): ...


