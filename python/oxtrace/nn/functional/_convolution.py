"""Convolutions, and the sliding blocks that they are made of."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import oxtrace
from oxtrace._core import FACTS, Dim, Tensor
from oxtrace._errors import BadValueError, ShapeError
from oxtrace._tensor.lowering import needs, tensor_of
from oxtrace.nn._arguments import Operand, Sizes
from oxtrace.nn.functional._common import (
    batched,
    counting,
    lowering,
    named,
    one_of,
    op,
    per_axis,
    per_channel,
)
from oxtrace.nn.functional._padding import padded, same_pads


def _kernel(name: str, weight: Tensor, spatial: int) -> Any:
    if weight.ndim != spatial + 2:
        raise ShapeError(f"{name} takes a weight of {spatial + 2} dims, not {weight!r}")
    # It is optional, but some runtimes want it.
    return weight.shape[2:] if all(type(size) is int for size in weight.shape[2:]) else None


def _group_by_group(convolution: Callable[..., Any], x: Any, weight: Any, bias: Any, groups: Any) -> Tensor:
    """For a symbolic number of groups, as when each image of a batch has its own kernels."""

    def compute(x: Tensor) -> Tensor:
        operands = x.unflatten(1, (groups, -1)).transpose(0, 1), weight.unflatten(0, (groups, -1))
        _, results = oxtrace.scan(lambda _, pair: ((), convolution(*pair)), (), operands)
        result: Tensor = results.transpose(0, 1).flatten(1, 2)
        return result if bias is None else result + per_channel(bias, result.ndim)

    result: Tensor = batched("a convolution", x, weight.ndim - 2, compute)
    return result


def convolve(
    spatial: int,
    input: Tensor,
    weight: Operand,
    bias: Operand | None,
    stride: Sizes,
    padding: str | Sizes,
    dilation: Sizes,
    groups: int,
    padding_mode: str = "zeros",
) -> Tensor:
    name, weight = f"conv{spatial}d", tensor_of(weight)
    if isinstance(groups, Dim):
        options = None, stride, padding, dilation, 1, padding_mode
        return _group_by_group(lambda *pair: convolve(spatial, *pair, *options), input, weight, bias, groups)
    kernel = _kernel(name, weight, spatial)
    strides, dilations = per_axis("stride", stride, spatial, 1), per_axis("dilation", dilation, spatial, 1)
    if not isinstance(padding, str):
        pads = per_axis("padding", padding, spatial) * 2
    elif padding == "valid":
        pads = [0] * 2 * spatial
    else:
        one_of("padding", padding, ("same", "valid"))
        if max(strides) > 1:
            raise BadValueError("padding='same' takes a stride of 1; for others, see nn.functional.same_pads")
        pads = same_pads([1] * spatial, weight.shape[2:], 1, dilations)

    def compute(x: Tensor) -> Tensor:
        if padding_mode != "zeros":
            x = padded(x, [0, 0, *pads[:spatial], 0, 0, *pads[spatial:]], padding_mode)
        own_pads = pads if padding_mode == "zeros" else None
        return op.Conv(
            x,
            weight,
            bias,
            kernel_shape=kernel,
            strides=strides,
            pads=own_pads,
            dilations=dilations,
            group=groups,
        )

    result: Tensor = batched(name, input, spatial, compute)
    return result


def _conv(spatial: int) -> Callable[..., Tensor]:
    def conv(
        input: Operand,
        weight: Operand,
        bias: Operand | None = None,
        stride: Sizes = 1,
        padding: str | Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        """Convolves `[batch, channels, *sizes]` with `weight`, `[out, channels / groups, *kernel]`.

        `stride`, `padding` and `dilation` are one int, or one for each spatial dim. `padding` may also be
        "same" or "valid".
        """
        return convolve(spatial, input, weight, bias, stride, padding, dilation, groups)

    return named(conv, f"conv{spatial}d")


def _conv_transpose(spatial: int) -> Callable[..., Tensor]:
    name = f"conv_transpose{spatial}d"

    def conv_transpose(
        input: Operand,
        weight: Operand,
        bias: Operand | None = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        dilation: Sizes = 1,
    ) -> Any:
        """The transpose of a convolution, with a `weight` of `[channels, out / groups, *kernel]`.

        `stride` spreads the input out, `padding` is cut off both ends of the result, and `output_padding` is
        added at the far one.
        """
        if isinstance(groups, Dim):
            options = None, stride, padding, output_padding, 1, dilation
            return _group_by_group(
                lambda *pair: conv_transpose(*pair, *options), input, tensor_of(weight), bias, groups
            )
        strides = per_axis("stride", stride, spatial, 1)
        dilations = per_axis("dilation", dilation, spatial, 1)
        extras = per_axis("output_padding", output_padding, spatial)
        if any(map(operator.ge, extras, map(max, strides, dilations))):
            raise BadValueError(f"{name}: output_padding must be below the stride or the dilation")
        assert FACTS["output_padding_below_stride"]  # so each whole stride becomes a zero after the input
        zeros, extras = map(list, zip(*map(divmod, extras, strides), strict=True))

        def compute(x: Tensor) -> Tensor:
            return op.ConvTranspose(
                padded(x, [0] * (spatial + 4) + zeros, "constant"),
                weight,
                bias,
                kernel_shape=_kernel(name, tensor_of(weight), spatial),
                strides=strides,
                pads=per_axis("padding", padding, spatial) * 2,
                output_padding=extras,
                dilations=dilations,
                group=groups,
            )

        return batched(name, input, spatial, compute)

    return named(conv_transpose, name)


conv1d, conv2d, conv3d = map(_conv, (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = map(_conv_transpose, (1, 2, 3))


@lowering
def unfold(
    input: Operand, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Any:
    """The sliding blocks of `kernel_size` in images, as `[batch, channels * kernel elements, blocks]`."""
    kernels, dilations = per_axis("kernel_size", kernel_size, 2, 1), per_axis("dilation", dilation, 2, 1)
    pads, strides = per_axis("padding", padding, 2), per_axis("stride", stride, 2, 1)

    def compute(x: Tensor) -> Tensor:
        batch, channels = x.shape[:2]
        x = padded(x, [0, 0, *pads] * 2, "constant")
        counts = []
        for axis, kernel, spacing, step in zip((2, 4), kernels, dilations, strides, strict=True):
            counts.append((x.shape[axis] - spacing * (kernel - 1) - 1) // step + 1)
            if (counts[-1] < 1) is True:
                raise ShapeError(f"unfold: a block of {kernels} does not fit in {input!r}")
            needs(counts[-1] >= 1, "unfold")
            offsets = counting(kernel)[:, None] * spacing
            x = op.Gather(x, op.Add(oxtrace.arange(counts[-1]) * step, offsets), axis=axis)
        return x.transpose(3, 4).reshape(batch, channels * math.prod(kernels), counts[0] * counts[1])

    return batched("unfold", input, 2, compute)


@lowering
def fold(
    input: Operand,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Any:
    """Sums sliding blocks of `kernel_size`, as `unfold` lays them out, into images of `output_size`."""
    size = list(output_size) if isinstance(output_size, tuple) else [output_size] * 2
    attributes: dict[str, Any] = {
        "dilations": per_axis("dilation", dilation, 2, 1),
        "pads": per_axis("padding", padding, 2) * 2,
        "strides": per_axis("stride", stride, 2, 1),
    }
    kernel = per_axis("kernel_size", kernel_size, 2, 1)
    return batched("fold", input, 1, lambda x: op.Col2Im(x, size, kernel, **attributes))
