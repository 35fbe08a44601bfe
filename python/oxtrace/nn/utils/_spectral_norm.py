"""Spectral normalization. In inference mode, the stored singular vectors stay as they are."""

from __future__ import annotations

from typing import Any

from oxtrace.nn._module import Module
from oxtrace.nn._parameter import Buffer, unfilled
from oxtrace.nn.layers._convolution import _ConvTransposeNd
from oxtrace.nn.utils._weight_norm import AnyModule


def spectral_norm(
    module: AnyModule,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> AnyModule:
    """Divides the parameter, now `name_orig`, by the singular value that `name_u` and `name_v` give."""
    axis = int(isinstance(module, _ConvTransposeNd)) if dim is None else dim

    def weight(self: Module) -> Any:
        whole, u, v = (getattr(self, f"{name}_{part}") for part in ("orig", "u", "v"))
        return whole / u.dot(whole.movedim(axis, 0).reshape(len(u), -1).mv(v))

    original = module.get_parameter(name)
    delattr(module, name)
    module.__class__ = type(type(module).__name__, (type(module),), {name: property(weight)})
    module.register_parameter(f"{name}_orig", original)
    for part, size in ("u", original.shape[axis]), ("v", original.numel() // original.shape[axis]):
        module.register_buffer(f"{name}_{part}", Buffer(unfilled(size, dtype=original.dtype)))
    return module
