"""`wrap`: one call of unmodified PyTorch code, from Tensors to Tensors."""

from __future__ import annotations

import copy
import fnmatch
from collections.abc import Callable, Mapping
from typing import Any

import torch

from oxtrace import _core
from oxtrace._errors import ArgumentError, BadValueError, TraceError, suggestion
from oxtrace.torch._export_paths import on_either_path
from oxtrace.torch._session import Session
from oxtrace.torch.checking.lowering_check import LoweringReport
from oxtrace.torch.lowerings import registry
from oxtrace.torch.proxies.path import current
from oxtrace.torch.tracing.paths import modules_of
from oxtrace.torch.tracing.ports import call_port


def _replacements(function: Any, replace: Mapping[Any, Callable[..., Any]]) -> dict[Any, Callable[..., Any]]:
    found = {}
    modules: dict[str, torch.nn.Module] = {}
    for key, replacement in replace.items():
        if not callable(replacement):
            raise ArgumentError(f"the replacement for {key!r} must be callable")
        if isinstance(replacement, torch.nn.Module):
            replacement = Wrapped(replacement, key if isinstance(key, str) and "*" not in key else None)
        if not isinstance(key, str):
            found[registry.key_for(key)] = replacement
            continue
        modules = modules or {
            path: module
            for root in modules_of(function)
            for path, module in root.named_modules(remove_duplicate=False)
        }
        # A * stays within one name of the path.
        paths = [key] if key in modules else [path for path in modules if fnmatch.fnmatchcase(path, key)]
        matches = [path for path in paths if path.count(".") == key.count(".")]
        if not matches:
            raise BadValueError(f"there is no submodule {key!r} to replace{suggestion(key, list(modules))}")
        found.update({modules[path]: replacement for path in matches})
    return found


class Wrapped:
    """PyTorch code that takes and gives Tensors. With `check=True`, it fills `report`."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None = None,
        replace: Mapping[Any, Callable[..., Any]] | None = None,
        check: bool = False,
    ) -> None:
        self.function, self.name = function, name
        self.replacements = _replacements(function, replace or {})
        self.report = LoweringReport() if check else None

    def around(self, part: Callable[..., Any]) -> Wrapped:
        """Wraps a part of the same model, with the same replacements."""
        other = copy.copy(self)
        other.function = part
        return other

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        graph = _core.active_graph()
        if graph is None:
            raise TraceError("wrapped torch code records into a trace; call it inside `with oxtrace.trace()`")
        if torch.get_default_dtype() != torch.float32:
            raise TraceError("tracing needs torch's default dtype to be float32; the weights may have any")
        outer = current.get()
        if outer is None:
            return on_either_path(
                lambda: Session(self, graph, args, kwargs).result(), self.function, (args, kwargs)
            )
        return call_port(outer, self.function, self, args, kwargs)

    def __repr__(self) -> str:
        return f"oxtrace.torch.wrap({getattr(self.function, '__name__', type(self.function).__name__)})"


def wrap(
    module_or_fn: Callable[..., Any],
    *,
    name: str | None = None,
    replace: Mapping[Any, Callable[..., Any]] | None = None,
    check: bool = False,
) -> Wrapped:
    """Makes an unmodified PyTorch module or function callable on Tensors.

    `name` goes before the weights' state-dict keys. `replace` maps a submodule, its path (with `*` for any
    one name), or anything that `register` takes, to the oxtrace code that is called in its place. `check`
    runs each lowering beside torch on the inputs' examples, and fills the result's `report`.
    """
    if not callable(module_or_fn):
        raise ArgumentError(f"wrap takes a torch module or a function, not {type(module_or_fn).__name__}")
    return Wrapped(module_or_fn, name, replace, check)
