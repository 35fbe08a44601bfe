"""Losses, for the models that return one."""

from __future__ import annotations

from typing import Any

from oxtrace._core import Tensor
from oxtrace._errors import BadValueError
from oxtrace._tensor.lowering import guarded, needs_shape, tensor_of, where
from oxtrace.nn._arguments import Operand
from oxtrace.nn.functional._activation import logsigmoid
from oxtrace.nn.functional._common import lowering, one_of


def reduction_of(size_average: Any, reduce: Any, reduction: str) -> str:
    """The first two are torch's old way to say it, and count if either is given."""
    if size_average is None and reduce is None:
        return reduction
    return "none" if reduce is False else "sum" if size_average is False else "mean"


def _reduced(losses: Tensor, reduction: str, weight: Any = None, total: Any = None) -> Tensor:
    """A mean is over `total`, if there is one."""
    one_of("reduction", reduction, ("none", "mean", "sum"))
    losses = losses if weight is None else losses * weight
    if reduction == "mean":
        return losses.mean() if total is None else losses.sum() / total
    return losses.sum() if reduction == "sum" else losses


def _total(weight: Any) -> Any:
    return None if weight is None else tensor_of(weight).sum()


@lowering
def l1_loss(
    input: Tensor,
    target: Operand,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
    weight: Operand | None = None,
) -> Tensor:
    """The absolute differences, reduced."""
    return _reduced(
        (input - target).abs(), reduction_of(size_average, reduce, reduction), weight, _total(weight)
    )


@lowering
def mse_loss(
    input: Tensor,
    target: Operand,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
    weight: Operand | None = None,
) -> Tensor:
    """The squared differences, reduced."""
    return _reduced(
        (input - target).square(), reduction_of(size_average, reduce, reduction), weight, _total(weight)
    )


@lowering
def huber_loss(
    input: Tensor, target: Operand, reduction: str = "mean", delta: float = 1.0, weight: Operand | None = None
) -> Tensor:
    """Half the squared differences up to `delta`, and from there a straight line; reduced."""
    if delta <= 0:
        raise BadValueError(f"delta must be positive, not {delta}")
    gap = (input - target).abs()
    return _reduced(where(gap < delta, gap * gap / 2, (gap - delta / 2) * delta), reduction, weight)


@lowering
def smooth_l1_loss(
    input: Tensor,
    target: Operand,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """`huber_loss` divided by `beta`, and `l1_loss` where that is 0."""
    reduction = reduction_of(size_average, reduce, reduction)
    return (
        huber_loss(input, target, reduction, beta) / beta
        if beta
        else l1_loss(input, target, reduction=reduction)
    )


@lowering
def binary_cross_entropy(
    input: Tensor,
    target: Operand,
    weight: Operand | None = None,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
) -> Tensor:
    """The cross entropy of probabilities, reduced. A logarithm counts as -100 at least."""
    target = tensor_of(target)
    needs_shape(target.shape, input.shape, "the target")
    chance = guarded(input, lambda: (input >= 0) & (input <= 1), "each probability is from 0 to 1")
    losses = (target - 1) * (-chance).log1p().clamp(min=-100) - target * chance.log().clamp(min=-100)
    return _reduced(losses, reduction_of(size_average, reduce, reduction), weight)


@lowering
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Operand,
    weight: Operand | None = None,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
    pos_weight: Operand | None = None,
) -> Tensor:
    """`binary_cross_entropy` of the input's sigmoid. `pos_weight` scales the loss of positive targets."""
    target = tensor_of(target)
    needs_shape(target.shape, input.shape, "the target")
    scale = 1 if pos_weight is None else (tensor_of(pos_weight) - 1) * target + 1
    losses = (1 - target) * input - logsigmoid(input) * scale
    return _reduced(losses, reduction_of(size_average, reduce, reduction), weight)


@lowering
def kl_div(
    input: Tensor,
    target: Operand,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """The Kullback-Leibler divergence of log-probabilities from the target. It also takes "batchmean"."""
    target, reduction = tensor_of(target), reduction_of(size_average, reduce, reduction)
    losses = target.exp() * (target - input) if log_target else target.xlogy(target) - target * input
    if reduction == "batchmean":
        return _reduced(losses, "mean", total=input.shape[0] if input.ndim else 1)
    return _reduced(losses, reduction)


def _class_loss(
    scores: Tensor, target: Tensor, weight: Any, ignored: int, reduction: str, smoothing: float
) -> Tensor:
    """Of log-probabilities with the classes last."""
    needs_shape(target.shape, scores.shape[:-1], "the target")
    counts = target.long() != ignored
    classes = where(counts, target.long(), 0)
    classes = guarded(classes, lambda: classes >= 0, "no class of a loss is negative, except ignore_index")
    shares = counts.to(scores.dtype) if weight is None else where(counts, tensor_of(weight)[classes], 0)
    losses = -scores.gather(-1, classes.unsqueeze(-1)).squeeze(-1) * shares
    if smoothing:
        losses = (
            losses * (1 - smoothing) - (scores if weight is None else scores * weight).mean(-1) * smoothing
        )
    return _reduced(where(counts, losses, 0), reduction, total=shares.sum())


def _classes_last(x: Tensor) -> Tensor:
    return x.movedim(1, -1) if x.ndim > 1 else x


@lowering
def nll_loss(
    input: Tensor,
    target: Operand,
    weight: Operand | None = None,
    size_average: Any = None,
    ignore_index: int = -100,
    reduce: Any = None,
    reduction: str = "mean",
) -> Tensor:
    """The negated log-probability of each target class, along dim 1; reduced."""
    reduction = reduction_of(size_average, reduce, reduction)
    return _class_loss(_classes_last(input), tensor_of(target), weight, ignore_index, reduction, 0)


@lowering
def cross_entropy(
    input: Tensor,
    target: Operand,
    weight: Operand | None = None,
    size_average: Any = None,
    ignore_index: int = -100,
    reduce: Any = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`nll_loss` of the logits' `log_softmax`. The target may also hold a probability for each class."""
    scores, target = _classes_last(input).log_softmax(-1), tensor_of(target)
    reduction = reduction_of(size_average, reduce, reduction)
    if not target.is_floating_point():
        return _class_loss(scores, target, weight, ignore_index, reduction, label_smoothing)
    needs_shape(target.shape, input.shape, "the target")
    shares = _classes_last(target) * (1 - label_smoothing) + label_smoothing / tensor_of(scores.shape[-1]).to(
        target.dtype
    )
    return _reduced(-(scores * (shares if weight is None else shares * weight)).sum(-1), reduction)
