"""Convolutions and pools: ops over a sliding window."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import onnx_ir as ir
import torch
import torch.nn.functional as F
from torch import Tensor

from oxtrace.torch.training.kernel_table import Ints, kernel
from oxtrace.torch.training.kernels.layout import along, torch_pads
from oxtrace.torch.training.kernels.reductions import extremes

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
Sizes = Sequence[int]
_CONVOLUTIONS = {1: F.conv1d, 2: F.conv2d, 3: F.conv3d}
_TRANSPOSED = {1: F.conv_transpose1d, 2: F.conv_transpose2d, 3: F.conv_transpose3d}
_MAX_POOLS = {1: F.max_pool1d, 2: F.max_pool2d, 3: F.max_pool3d}
_AVERAGE_POOLS = {1: F.avg_pool1d, 2: F.avg_pool2d}


def _halves(totals: list[int], auto_pad: str) -> tuple[list[int], list[int]]:
    small, large = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return (small, large) if auto_pad == "SAME_UPPER" else (large, small)


class Window(NamedTuple):
    size: list[int]
    strides: list[int]
    dilations: list[int]
    before: list[int]
    after: list[int]

    @staticmethod
    def over(
        image: Sizes, size: Sizes, strides: Sizes, dilations: Sizes, pads: Sizes, auto_pad: str
    ) -> "Window":
        rank = len(size)
        pads = list(pads if pads and auto_pad == "NOTSET" else [0] * 2 * rank)
        window = Window(
            list(size), list(strides or [1] * rank), list(dilations or [1] * rank), pads[:rank], pads[rank:]
        )
        if not auto_pad.startswith("SAME"):
            return window
        axes = zip(image, window.spans(), window.strides, strict=True)
        before, after = _halves([max(span - 1 - (n - 1) % stride, 0) for n, span, stride in axes], auto_pad)
        return window._replace(before=before, after=after)

    def spans(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.size, self.dilations, strict=True)]

    def fits_torch(self, x: Tensor) -> bool:
        """Whether torch's pools take this padding, and this tensor."""
        is_narrow = all(2 * pad <= size for pad, size in zip(self.before, self.size, strict=True))
        return self.before == self.after and is_narrow and x.is_floating_point() and x.numel() > 0

    def counts(self, image: Sizes, ceil_mode: int) -> list[int]:
        counts = []
        for n, span, stride, before, after in zip(
            image, self.spans(), self.strides, self.before, self.after, strict=True
        ):
            count = (n + before + after - span + (stride - 1 if ceil_mode else 0)) // stride + 1
            if count < 1:
                raise RuntimeError(f"a window of {span} does not fit into {n + before + after} elements")
            starts_in_padding = ceil_mode and (count - 1) * stride >= n + before
            counts.append(count - 1 if starts_in_padding else count)
        return counts

    def patches(self, x: Tensor, ceil_mode: int, padding: float, beyond: float) -> Tensor:
        """The elements of each window, along a new last axis. Those past the padding too are `beyond`."""
        counts, rank = self.counts(x.shape[2:], ceil_mode), len(self.size)
        x = F.pad(x, torch_pads(self.before, self.after), value=padding)
        x = F.pad(
            x,
            torch_pads([0] * rank, [max(pair) for pair in zip(self.spans(), self.strides, strict=True)]),
            value=beyond,
        )
        for axis, (span, stride, count) in enumerate(zip(self.spans(), self.strides, counts, strict=True)):
            x = x.unfold(2 + axis, span, stride).narrow(2 + axis, 0, count)[..., :: self.dilations[axis]]
        return x.flatten(-rank)


def _places(shape: Sizes, device: torch.device) -> Tensor:
    return torch.arange(math.prod(shape), device=device).reshape(shape)


@kernel("Conv")
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Tensor:
    window = Window.over(x.shape[2:], weight.shape[2:], strides, dilations, pads, auto_pad)
    padding = window.before
    if window.before != window.after:
        x, padding = F.pad(x, torch_pads(window.before, window.after)), [0] * len(padding)
    return _CONVOLUTIONS[x.ndim - 2](x, weight, bias, window.strides, padding, window.dilations, group)


@kernel("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    output_padding: Sizes = (),
    output_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Tensor:
    image, rank = x.shape[2:], x.ndim - 2
    window = Window.over(image, weight.shape[2:], strides, dilations, pads, auto_pad)
    before, after, extras = window.before, window.after, output_padding or [0] * rank
    if output_shape or auto_pad.startswith("SAME"):
        axes = list(zip(image, window.strides, window.spans(), extras, strict=True))
        wholes = [(n - 1) * stride + span + extra for n, stride, span, extra in axes]
        wanted = output_shape[-rank:] or [
            min(n * stride, whole) for (n, stride, *_), whole in zip(axes, wholes, strict=True)
        ]
        before, _ = _halves([max(whole - n, 0) for whole, n in zip(wholes, wanted, strict=True)], auto_pad)
        after = [whole - n - first for whole, n, first in zip(wholes, wanted, before, strict=True)]
    y = _TRANSPOSED[rank](x, weight, None, window.strides, 0, 0, group, window.dilations)
    y = F.pad(
        y,
        torch_pads([-pad for pad in before], [extra - pad for extra, pad in zip(extras, after, strict=True)]),
    )
    return y if bias is None else y + bias.reshape(-1, *[1] * rank)


@kernel("DeformConv")
def deform_conv(
    x: Tensor,
    weight: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    offset_group: int = 1,
    pads: Sizes = (),
    strides: Sizes = (),
) -> Tensor:
    window = Window.over(x.shape[2:], weight.shape[2:], strides, dilations, pads, "NOTSET")
    batch, image, counts, taps = len(x), x.shape[2:], offsets.shape[2:], math.prod(window.size)
    offsets = offsets.reshape(batch * offset_group, *window.size, len(image), *counts)
    grid = []  # in -1 to 1, for each tap and output
    for axis, moves in enumerate(offsets.unbind(1 + len(image))):
        starts = torch.arange(counts[axis], device=x.device) * window.strides[axis] - window.before[axis]
        steps = torch.arange(window.size[axis], device=x.device) * window.dilations[axis]
        places = moves + along(1 + axis, steps, moves.ndim) + along(axis - len(image), starts, moves.ndim)
        grid.append(((2 * places + 1) / image[axis] - 1).reshape(len(moves), taps * counts[0], *counts[1:]))
    samples = F.grid_sample(
        x.reshape(len(offsets), -1, *image), torch.stack(grid[::-1], -1), align_corners=False
    )
    samples = samples if mask is None else samples * mask.reshape(len(offsets), 1, *samples.shape[2:])
    y = F.conv1d(
        samples.reshape(batch, x.shape[1] * taps, -1), weight.flatten(1)[..., None], bias, groups=group
    )
    return y.reshape(batch, len(weight), *counts)


def _disputed_padding(node: ir.Node) -> str | None:
    """onnxruntime pads these pools otherwise than the specification does."""
    attributes = node.attributes
    if not attributes.get_string("auto_pad", "").startswith("SAME"):
        return None
    axes = zip(attributes.get_ints("strides", []), attributes.get_ints("kernel_shape", []), strict=False)
    return "'auto_pad' and gaps between windows" if any(stride > size + 1 for stride, size in axes) else None


@kernel("MaxPool", outputs=2, refuses=_disputed_padding)
def max_pool(
    x: Tensor,
    *,
    outputs: int,
    kernel_shape: Sizes,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sizes = (),
    pads: Sizes = (),
    storage_order: int = 0,
    strides: Sizes = (),
) -> list[Tensor]:
    window = Window.over(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    pool = _MAX_POOLS.get(len(kernel_shape))
    if outputs == 1 and pool and window.fits_torch(x):
        return [pool(x, window.size, window.strides, window.before, window.dilations, bool(ceil_mode))]
    lowest = extremes(x.dtype)[0]
    patches = window.patches(x, ceil_mode, lowest, lowest)
    y, choices = patches.max(-1)
    if outputs == 1:
        return [y]
    places = _places(x.shape, x.device)
    if storage_order:
        places = _places([*x.shape[:2], *x.shape[:1:-1]], x.device).permute(0, 1, *range(x.ndim - 1, 1, -1))
    places = window.patches(places, ceil_mode, -1, -1)
    choices = torch.where(y == lowest, (places >= 0).byte().argmax(-1), choices)  # never the padding
    return [y, places.gather(-1, choices[..., None])[..., 0]]


@kernel("AveragePool", refuses=_disputed_padding)
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Sizes,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Tensor:
    window = Window.over(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    pool = _AVERAGE_POOLS.get(len(kernel_shape))
    if pool and window.fits_torch(x) and window.spans() == window.size:
        return pool(x, window.size, window.strides, window.before, bool(ceil_mode), bool(count_include_pad))
    counts = window.patches(x.new_ones(1, 1, *x.shape[2:]), ceil_mode, bool(count_include_pad), 0).sum(-1)
    return window.patches(x, ceil_mode, 0, 0).sum(-1) / counts.clamp(min=1)


@kernel("LpPool", refuses=_disputed_padding)
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Sizes,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sizes = (),
    p: int = 2,
    pads: Sizes = (),
    strides: Sizes = (),
) -> Tensor:
    window = Window.over(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    norms: Tensor = torch.linalg.vector_norm(window.patches(x, ceil_mode, 0, 0), p, -1)
    return norms


@kernel("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(list(range(2, x.ndim)), keepdim=True) if x.ndim > 2 else x


@kernel("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return x.amax(list(range(2, x.ndim)), keepdim=True) if x.ndim > 2 else x


@kernel("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    norms: Tensor = torch.linalg.vector_norm(x[..., None], p, list(range(2, x.ndim + 1)), keepdim=True)
    return norms[..., 0]


@kernel("MaxUnpool")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    shape: Ints | None = None,
    *,
    kernel_shape: Sizes,
    pads: Sizes = (),
    strides: Sizes = (),
) -> Tensor:
    window = Window.over(x.shape[2:], kernel_shape, strides, (), pads, "NOTSET")
    axes = zip(x.shape[2:], window.strides, window.size, window.before, window.after, strict=True)
    shape = shape or [
        *x.shape[:2],
        *((n - 1) * stride + size - first - last for n, stride, size, first, last in axes),
    ]
    return x.new_zeros(math.prod(shape)).scatter(0, indices.flatten(), x.flatten()).reshape(shape)


@kernel("Col2Im")
def col2im(
    columns: Tensor, image: Ints, block: Ints, *, dilations: Sizes = (), pads: Sizes = (), strides: Sizes = ()
) -> Tensor:
    window, size = Window.over(image, block, strides, dilations, pads, "NOTSET"), math.prod(image)
    # What falls on the padding goes to one more place, which is dropped.
    places = window.patches(_places([1, 1, *image], columns.device), 0, size, size).movedim(-1, 0).flatten()
    batch, channels = len(columns), columns.shape[1] // math.prod(block)
    sums = columns.new_zeros(batch, channels, size + 1).index_add(
        2, places, columns.reshape(batch, channels, len(places))
    )
    return sums[..., :size].reshape(batch, channels, *image)
