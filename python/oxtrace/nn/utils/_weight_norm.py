"""Weight normalization, under the keys of either of torch's two versions. Runtimes fold its nodes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from oxtrace._tensor.lowering import axis_of
from oxtrace.nn._module import Module
from oxtrace.nn._names import outside_trace
from oxtrace.nn._parameter import Parameter

AnyModule = TypeVar("AnyModule", bound=Module)


def _norm(weight: Any, dim: int | None) -> Any:
    if dim is None or dim == -1:  # torch's two spellings of the whole weight
        return weight.norm()
    others = [axis for axis in range(weight.ndim) if axis != axis_of(dim, weight.ndim)]
    return weight.norm(dim=others, keepdim=True) if others else weight.abs()


def normalized(module: Module, name: str, dim: int | None, parts: Callable[[Any], Any]) -> list[Parameter]:
    """Turns the parameter into a property of `parts(module)`, and returns the first length and direction."""

    def weight(self: Module) -> Any:
        length, direction = parts(self)
        return direction * (length / _norm(direction, dim))

    original = module.get_parameter(name)
    delattr(module, name)
    module.__class__ = type(type(module).__name__, (type(module),), {name: property(weight)})
    return [Parameter(outside_trace(_norm, original, dim)), Parameter(original)]


def weight_norm(module: AnyModule, name: str = "weight", dim: int | None = 0) -> AnyModule:
    """Splits the parameter `name` into `name_g`, a length for each slice along `dim`, and `name_v`."""
    keys = f"{name}_g", f"{name}_v"
    parts = normalized(module, name, dim, lambda module: [getattr(module, key) for key in keys])
    for key, part in zip(keys, parts, strict=True):
        module.register_parameter(key, part)
    return module


def remove_weight_norm(module: AnyModule, name: str = "weight") -> AnyModule:
    """Computes the weight now, and makes it a plain parameter again."""
    if name not in vars(type(module)) or f"{name}_g" not in module._parameters:
        raise ValueError(f"the latest weight_norm of {type(module).__name__} is not that of {name!r}")
    weight = Parameter(outside_trace(getattr, module, name))
    delattr(module, f"{name}_g")
    delattr(module, f"{name}_v")
    module.__class__ = type(module).__bases__[0]
    module.register_parameter(name, weight)
    return module
