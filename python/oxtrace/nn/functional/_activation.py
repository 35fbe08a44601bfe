"""Activations and dropout."""

from __future__ import annotations

from typing import Any

from oxtrace._core import FACTS, Tensor
from oxtrace._errors import BadValueError, DTypeError, ShapeError, TraceError
from oxtrace._ops.pure import converted
from oxtrace._tensor.lowering import differ, is_float, needs, precise, tensor_of
from oxtrace._weights.layouts import CHANNELS
from oxtrace.nn._arguments import Operand, checked
from oxtrace.nn._parameter import in_layout
from oxtrace.nn.functional._common import (
    is_double,
    lowering,
    one_of,
    op,
    op_or_formula,
    per_channel,
    rank,
)


def _result(input: Tensor, result: Tensor, inplace: bool) -> Tensor:
    return input.copy_(result) if inplace else result


@lowering
def relu(input: Operand, inplace: bool = False) -> Tensor:
    """`max(x, 0)` for each element x."""
    return _result(input, op.Relu(input) if input.dtype.kind not in "iu" else input.clamp(min=0), inplace)


@lowering
def hardtanh(input: Operand, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """Each element, limited to the range from `min_val` to `max_val`."""
    if min_val > max_val:
        raise BadValueError(f"hardtanh: min_val {min_val} is above max_val {max_val}")
    is_integer = input.dtype.kind in "iu" and FACTS["kernels_missing"]
    result = input.clamp(min_val, max_val).to(input.dtype) if is_integer else op.Clip(input, min_val, max_val)
    return _result(input, result, inplace)


def relu6(input: Operand, inplace: bool = False) -> Tensor:
    """Each element, limited to the range from 0 to 6."""
    return hardtanh(input, 0, 6, inplace)


@lowering
def leaky_relu(input: Operand, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """Multiplies the negative elements by `negative_slope`."""
    if is_double(input):
        return _result(input, op.Where(input > 0, input, input * negative_slope), inplace)
    return _result(input, op.LeakyRelu(input, alpha=negative_slope), inplace)


@lowering
def prelu(input: Operand, weight: Operand) -> Tensor:
    """Multiplies the negative elements by `weight`, which has one slope, or one for each channel."""
    ndim = rank("prelu", input)
    is_for_images = ndim == 4 and getattr(weight, "ndim", None) == 1
    slopes = in_layout(weight, CHANNELS) if is_for_images else per_channel(weight, ndim)
    if differ(count := slopes.numel(), 1):
        needs(ndim > 1 and input.shape[1] == count, "the slopes of prelu")
    return op.PRelu(input, slopes if ndim else slopes.reshape(()))


@lowering
def rrelu(
    input: Operand, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, inplace: bool = False
) -> Tensor:
    """Multiplies the negative elements by the mean of `lower` and `upper`, as torch does in inference."""
    if training:
        raise TraceError("rrelu is random while training; pass training=False")
    return leaky_relu(input, (lower + upper) / 2, inplace)


def exponential_linear(x: Tensor, alpha: float, scale: float = 1.0, input_scale: float = 1.0) -> Tensor:
    assert FACTS["elu_loses_small_results"]  # so this goes by tanh(x / 2)
    if not is_float(x.dtype):
        raise DTypeError(f"an exponential linear unit takes floats, not {x!r}")
    wide = precise(x)
    if input_scale < 0:  # then tanh tends to 1
        return tensor_of(op.Where(wide > 0, wide, (wide * input_scale).expm1() * alpha) * scale).to(x.dtype)
    half = (wide.clamp(max=0) * (input_scale / 2)).tanh()
    return tensor_of(wide.clamp(min=0) * scale + half * (2 * alpha * scale) / (1 - half)).to(x.dtype)


@lowering
def elu(input: Operand, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Replaces each negative element x by `alpha * (exp(x) - 1)`."""
    return _result(input, exponential_linear(input, alpha), inplace)


@lowering
def selu(input: Operand, inplace: bool = False) -> Tensor:
    """`elu` with the fixed alpha and scale that keep a network's activations standardized."""
    return _result(input, exponential_linear(input, 1.6732632423543772, 1.0507009873554805), inplace)


@lowering
def celu(input: Operand, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Replaces each negative element x by `alpha * (exp(x / alpha) - 1)`."""
    if alpha == 0:
        raise BadValueError("celu: alpha must not be 0")
    return _result(input, exponential_linear(input, alpha, input_scale=1 / alpha), inplace)


@lowering
def gelu(input: Operand, approximate: str = "none") -> Tensor:
    """Each element times the standard normal CDF of it, or with `approximate="tanh"` an estimate of that."""
    one_of("approximate", approximate, ("none", "tanh"))
    return op_or_formula("Gelu", 20, input, approximate="tanh" if approximate == "tanh" else None)


@lowering
def silu(input: Operand, inplace: bool = False) -> Tensor:
    """`x * sigmoid(x)` for each element x."""
    swish = converted("Swish", 24, as_formula=bool(FACTS["swish_kernel_missing"]))
    return _result(input, swish(input), inplace)


@lowering
def mish(input: Operand, inplace: bool = False) -> Tensor:
    """`x * tanh(softplus(x))` for each element x."""
    return _result(input, op_or_formula("Mish", 18, input), inplace)


@lowering
def hardsigmoid(input: Operand, inplace: bool = False) -> Tensor:
    """`clamp(x / 6 + 1 / 2, 0, 1)` for each element x."""
    return _result(input, op_or_formula("HardSigmoid", 6, input, alpha=1 / 6), inplace)


@lowering
def hardswish(input: Operand, inplace: bool = False) -> Tensor:
    """`x * hardsigmoid(x)` for each element x."""
    return _result(input, op_or_formula("HardSwish", 14, input), inplace)


def _softplus(x: Tensor) -> Tensor:
    return op_or_formula("Softplus", 1, x)


@lowering
def softplus(input: Operand, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * x)) / beta` for each element x, or x itself where `beta * x > threshold`."""
    scaled = input if beta == 1 else input * beta
    result = _softplus(scaled) / beta
    # From 20 on, the two sides are the same float32.
    return result if threshold >= 20 and not is_double(input) else op.Where(scaled > threshold, input, result)


@lowering
def softsign(input: Operand) -> Tensor:
    """`x / (1 + abs(x))` for each element x."""
    return input / (input.abs() + 1) if is_double(input) else op.Softsign(input)


@lowering
def sigmoid(input: Operand) -> Tensor:
    """`1 / (1 + exp(-x))` for each element x."""
    return tensor_of(input).sigmoid()


@lowering
def tanh(input: Operand) -> Tensor:
    """The hyperbolic tangent of each element."""
    return tensor_of(input).tanh()


@lowering
def logsigmoid(input: Operand) -> Tensor:
    """`log(sigmoid(x))` for each element x."""
    return -_softplus(-input)


@lowering
def tanhshrink(input: Operand) -> Tensor:
    """`x - tanh(x)` for each element x."""
    return tensor_of(input - input.tanh())


@lowering
def hardshrink(input: Operand, lambd: float = 0.5) -> Tensor:
    """Replaces the elements within `lambd` of 0 by 0."""
    return op.Where(input.abs() <= lambd, 0, input)


@lowering
def softshrink(input: Operand, lambd: float = 0.5) -> Tensor:
    """Moves each element towards 0 by `lambd`, and no further than 0."""
    if lambd < 0:
        raise BadValueError(f"softshrink: lambd must not be negative, but is {lambd}")
    return tensor_of(input - op.Clip(input, -lambd, lambd))


@lowering
def threshold(input: Operand, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """Replaces the elements up to and including `threshold` by `value`."""
    return _result(input, op.Where(input <= threshold, value, input), inplace)


@lowering
def glu(input: Operand, dim: int = -1) -> Tensor:
    """Halves the input along `dim`, and multiplies the first half by the sigmoid of the second."""
    rank("glu", input, 1)
    if (input.size(dim) % 2 == 1) is True:
        raise ShapeError(f"glu cannot halve dim {dim} of {input!r}")
    needs(input.size(dim) % 2 == 0, "glu")
    value, gate = op.Split(input, axis=dim, _outputs=2)
    return op.Mul(value, gate.sigmoid())


def _along(x: Tensor, dim: int | None) -> int:
    """torch's rule for a softmax that names no dim."""
    return int(rank("softmax", x) not in (0, 1, 3)) if dim is None else dim


@lowering
def softmax(input: Operand, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None) -> Tensor:
    """The exponentials divided by their sum along `dim`, after a cast to `dtype` if that is given."""
    return tensor_of((input if dtype is None else input.to(dtype)).softmax(_along(input, dim)))


@lowering
def log_softmax(input: Operand, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None) -> Tensor:
    """The logarithm of the softmax along `dim`, after a cast to `dtype` if that is given."""
    return tensor_of((input if dtype is None else input.to(dtype)).log_softmax(_along(input, dim)))


@lowering
def softmin(input: Operand, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None) -> Tensor:
    """The softmax of the negated input along `dim`, after a cast to `dtype` if that is given."""
    return softmax(-input, dim, dtype=dtype)


def check_probability(p: float) -> None:
    if not 0 <= p <= 1:
        raise BadValueError(f"a dropout probability must be from 0 to 1, not {p}")


@checked
def dropout(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    """The input itself: a model is always in inference mode."""
    check_probability(p)
    return input


def alpha_dropout(input: Any, p: float = 0.5, training: bool = False, inplace: bool = False) -> Any:
    """The input itself: a model is always in inference mode."""
    return dropout(input, p)


dropout1d = dropout2d = dropout3d = dropout
feature_alpha_dropout = alpha_dropout


def _in_place(function: Any) -> Any:
    def update(input: Operand, *args: Any, **kwargs: Any) -> Any:
        return function(input, *args, **kwargs, inplace=True)

    update.__name__ = update.__qualname__ = f"{function.__name__}_"
    update.__doc__ = f"{function.__doc__} The result is written into the input, which is returned."
    return update


relu_, hardtanh_, leaky_relu_, elu_, selu_, celu_, threshold_ = map(
    _in_place, (relu, hardtanh, leaky_relu, elu, selu, celu, threshold)
)
