"""torch's newer `weight_norm`, which differs in its state-dict keys."""

from __future__ import annotations

from oxtrace.nn._containers import ModuleDict, ParameterDict
from oxtrace.nn.utils._weight_norm import AnyModule, normalized


def weight_norm(module: AnyModule, name: str = "weight", dim: int | None = 0) -> AnyModule:
    """As `nn.utils.weight_norm`, under the keys `parametrizations.<name>.original0` and `original1`."""
    parts = normalized(module, name, dim, lambda module: module.parametrizations[name].values())
    if "parametrizations" not in module._modules:
        module.parametrizations = ModuleDict()
    module.parametrizations[name] = ParameterDict(zip(("original0", "original1"), parts, strict=True))
    return module
