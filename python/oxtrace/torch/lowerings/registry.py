"""The lowerings that users have registered."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch

from oxtrace._errors import ArgumentError
from oxtrace.torch import _private

Lowering = TypeVar("Lowering", bound=Callable[..., Any])

registered: dict[Any, Callable[..., Any]] = {}


def key_for(target: Any) -> Any:
    """What a lowering is filed under. Raises if no call of the target would ever be seen."""
    key = _private.registry_key(target)
    if isinstance(key, _private.OpOverload | _private.OpPacket | torch.nn.Module):
        return key
    owner = getattr(key, "__self__", None)
    if isinstance(owner, type) and issubclass(owner, torch.autograd.Function):
        return owner
    if isinstance(key, type) and issubclass(key, torch.nn.Module | torch.autograd.Function):
        return key
    if inspect.isfunction(key) and "handle_torch_function" in key.__code__.co_names:
        return key
    if callable(key) and any(key in group for group in torch.overrides.get_overridable_functions().values()):
        return key
    if inspect.isbuiltin(key) and any(
        getattr(group, key.__name__, None) == key for group in _private.BUILTINS
    ):
        return key
    raise ArgumentError(
        f"torch does not announce calls of {target!r}, so it cannot have a lowering; name a torch function "
        "or method, an op of torch.ops, a module class or an autograd.Function"
    )


def stem(name: str) -> str:
    """What a function and the aten ops behind it have in common: layer_norm, of native_layer_norm."""
    return name.partition(".")[0].strip("_").removeprefix("native_")


def aten_stems(keys: Iterable[Any]) -> set[str]:
    return {stem(key.__name__) for key in keys if isinstance(key, _private.OpOverload | _private.OpPacket)}


def register(torch_callable: Any) -> Callable[[Lowering], Lowering]:
    """A decorator: from now on, wrapped code that calls `torch_callable` records this function instead.

    It gets the call's arguments, with Tensors and Dims for torch's tensors and sizes, and NumPy dtypes. For a
    module class, the module comes first.
    """
    key = key_for(torch_callable)

    def decorate(lowering: Lowering) -> Lowering:
        if not callable(lowering):
            raise ArgumentError(f"a lowering is a function, not {type(lowering).__name__}")
        registered[key] = lowering
        return lowering

    return decorate
