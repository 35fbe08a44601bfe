"""Losses as layers."""

from __future__ import annotations

from typing import Any

from oxtrace._compat.absent import refuse
from oxtrace.nn import functional as F
from oxtrace.nn._arguments import Operand
from oxtrace.nn.functional._loss import reduction_of
from oxtrace.nn.layers._stateless import FunctionLayer


class _Loss(FunctionLayer):
    def __init__(self, size_average: Any = None, reduce: Any = None, reduction: str = "mean") -> None:
        self._keep(reduction=reduction_of(size_average, reduce, reduction))

    def _also_keep(self, **options: Any) -> None:
        self._keywords += tuple(options)
        for name, value in options.items():
            (self.register_buffer if name.endswith("weight") else self.__setattr__)(name, value)

    def forward(self, input: Operand, target: Operand) -> Any:  # type: ignore[override]
        return self._function(input, target, **{name: self.__dict__[name] for name in self._keywords})


class L1Loss(_Loss, function=F.l1_loss): ...


class MSELoss(_Loss, function=F.mse_loss): ...


class HuberLoss(_Loss, function=F.huber_loss):
    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        self._keep(reduction=reduction, delta=delta)


class SmoothL1Loss(_Loss, function=F.smooth_l1_loss):
    def __init__(
        self, size_average: Any = None, reduce: Any = None, reduction: str = "mean", beta: float = 1.0
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self._also_keep(beta=beta)


class KLDivLoss(_Loss, function=F.kl_div):
    def __init__(
        self, size_average: Any = None, reduce: Any = None, reduction: str = "mean", log_target: bool = False
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self._also_keep(log_target=log_target)


class BCELoss(_Loss, function=F.binary_cross_entropy):
    def __init__(
        self, weight: Any = None, size_average: Any = None, reduce: Any = None, reduction: str = "mean"
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self._also_keep(weight=weight)


class BCEWithLogitsLoss(_Loss, function=F.binary_cross_entropy_with_logits):
    def __init__(
        self,
        weight: Any = None,
        size_average: Any = None,
        reduce: Any = None,
        reduction: str = "mean",
        pos_weight: Any = None,
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self._also_keep(weight=weight, pos_weight=pos_weight)


class NLLLoss(_Loss, function=F.nll_loss):
    def __init__(
        self,
        weight: Any = None,
        size_average: Any = None,
        ignore_index: int = -100,
        reduce: Any = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self._also_keep(weight=weight, ignore_index=ignore_index)


class CrossEntropyLoss(_Loss, function=F.cross_entropy):
    def __init__(
        self,
        weight: Any = None,
        size_average: Any = None,
        ignore_index: int = -100,
        reduce: Any = None,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self._also_keep(weight=weight, ignore_index=ignore_index, label_smoothing=label_smoothing)


class _Uncomputed(_Loss):
    """A loss for training, which only lets a model be built. Calling it raises."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        refuse(f"nn.{type(self).__name__}")


_OTHERS = "CTC CosineEmbedding GaussianNLL HingeEmbedding MarginRanking PoissonNLL SoftMargin TripletMargin"
UNCOMPUTED = {f"{kind}Loss": type(f"{kind}Loss", (_Uncomputed,), {}) for kind in _OTHERS.split()}
