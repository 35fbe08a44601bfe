"""Layers that hold no weights: each calls one function with the arguments of its constructor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from oxtrace._core import Tensor
from oxtrace._tensor.lowering import own_tensor
from oxtrace.nn import functional as F
from oxtrace.nn._arguments import Operand, Sizes, checked
from oxtrace.nn._module import Module


class FunctionLayer(Module):
    """Keeps the function's keywords as attributes, where a port may read or change them."""

    _function: ClassVar[Callable[..., Any]]

    def __init_subclass__(cls, function: Callable[..., Any] | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if function is not None:
            cls._function = staticmethod(function)
            cls.__doc__ = cls.__doc__ or f"`F.{function.__name__}` as a layer. {function.__doc__}"

    def _keep(self, **keywords: Any) -> None:
        self.__dict__.update(keywords, _keywords=tuple(keywords))

    _keywords: tuple[str, ...] = ()

    def forward(self, input: Operand) -> Any:
        return self._function(input, **{name: self.__dict__[name] for name in self._keywords})


class Identity(Module):
    """Returns its input. The constructor takes any arguments, and ignores them."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def forward(self, input: Any) -> Any:
        return input


class Flatten(Module):
    """Merges the dims from `start_dim` to `end_dim` into one."""

    @checked
    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Operand) -> Tensor:
        return own_tensor(input).flatten(self.start_dim, self.end_dim)


class Unflatten(Module):
    """Splits `dim` into dims of the sizes `unflattened_size`."""

    @checked
    def __init__(self, dim: int, unflattened_size: Sizes) -> None:
        self.dim, self.unflattened_size = dim, unflattened_size

    def forward(self, input: Operand) -> Tensor:
        return own_tensor(input).unflatten(self.dim, self.unflattened_size)


class CosineSimilarity(Module):
    """The cosine of the angle between two inputs along `dim`. A norm counts as at least `eps`."""

    def __init__(self, dim: int = 1, eps: float = 1e-8) -> None:
        self.dim, self.eps = dim, eps

    def forward(self, x1: Operand, x2: Operand) -> Tensor:
        return F.cosine_similarity(x1, x2, self.dim, self.eps)


class PairwiseDistance(Module):
    """The `p`-norm of `x1 - x2 + eps` over the last dim, which `keepdim` keeps."""

    def __init__(self, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> None:
        self.norm, self.eps, self.keepdim = p, eps, keepdim

    def forward(self, x1: Operand, x2: Operand) -> Tensor:
        return F.pairwise_distance(x1, x2, self.norm, self.eps, self.keepdim)


class Upsample(FunctionLayer, function=F.interpolate):
    def __init__(
        self,
        size: Any = None,
        scale_factor: Any = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        self._keep(
            size=size,
            scale_factor=scale_factor,
            mode=mode,
            align_corners=align_corners,
            recompute_scale_factor=recompute_scale_factor,
        )


class UpsamplingNearest2d(Upsample):
    """Resizes images to `size`, or by `scale_factor`, taking the nearest element."""

    def __init__(self, size: Any = None, scale_factor: Any = None) -> None:
        super().__init__(size, scale_factor)


class UpsamplingBilinear2d(Upsample):
    """Resizes images to `size`, or by `scale_factor`, bilinearly and with the corners aligned."""

    def __init__(self, size: Any = None, scale_factor: Any = None) -> None:
        super().__init__(size, scale_factor, "bilinear", True)


class PixelShuffle(FunctionLayer, function=F.pixel_shuffle):
    def __init__(self, upscale_factor: int) -> None:
        self._keep(upscale_factor=upscale_factor)


class PixelUnshuffle(FunctionLayer, function=F.pixel_unshuffle):
    def __init__(self, downscale_factor: int) -> None:
        self._keep(downscale_factor=downscale_factor)


class ChannelShuffle(FunctionLayer, function=F.channel_shuffle):
    def __init__(self, groups: int) -> None:
        self._keep(groups=groups)


class Unfold(FunctionLayer, function=F.unfold):
    def __init__(
        self, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
    ) -> None:
        self._keep(kernel_size=kernel_size, dilation=dilation, padding=padding, stride=stride)


class Fold(FunctionLayer, function=F.fold):
    def __init__(
        self, output_size: Any, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
    ) -> None:
        self._keep(
            output_size=output_size,
            kernel_size=kernel_size,
            dilation=dilation,
            padding=padding,
            stride=stride,
        )


class LocalResponseNorm(FunctionLayer, function=F.local_response_norm):
    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        self._keep(size=size, alpha=alpha, beta=beta, k=k)
