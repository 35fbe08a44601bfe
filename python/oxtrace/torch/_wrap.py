"""`wrap`: one call of unmodified PyTorch code, from Tensors to Tensors."""

from __future__ import annotations

import copy
import fnmatch
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from oxtrace import _core
from oxtrace._core import Tensor
from oxtrace._errors import ArgumentError, BadValueError, TraceError, suggestion
from oxtrace._graph import Graph
from oxtrace.torch import _hooks, _private, _registry
from oxtrace.torch._builtins import shadow_for
from oxtrace.torch._check import Checker, LoweringReport
from oxtrace.torch._explore import Explorer, Outcome
from oxtrace.torch._names import Names, modules_of
from oxtrace.torch._objects import Snapshot
from oxtrace.torch._path import current
from oxtrace.torch._ports import call_port
from oxtrace.torch._run import Run
from oxtrace.torch._traced import Traced


def _argument(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind not in "OSUT":
        return _core.as_tensor(value, None)
    return _core.as_tensor(value, None) if hasattr(type(value), "__oxtrace_tensor__") else value


class Session:
    """One call of a Wrapped. It takes a Run for each way through the code's branches."""

    def __init__(self, wrapped: Wrapped, graph: Graph, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.wrapped, self.function = wrapped, wrapped.function
        self.names = Names(graph)
        self.lowerings = _registry.registered | wrapped.replacements
        self.aten_stems = _registry.aten_stems(self.lowerings)
        self.checker = Checker(wrapped.report) if wrapped.report is not None else None
        keywords = {key: _argument(value) for key, value in kwargs.items()}
        # A method's object is an argument like any other.
        owner = self.function.__self__ if inspect.ismethod(self.function) else None
        self._arguments = Snapshot((tuple(map(_argument, args)), keywords, owner))
        self._given = self._arguments.leaves
        self.inputs = [x for x in self._given if isinstance(x, Tensor) and x.value_type.kind == "tensor"]
        self._modules: list[Snapshot] = []
        self._noted: set[int] = set()  # the ids of all that those snapshots looked into
        self._protected: set[int] = set()
        self._protected_count = 0  # of the snapshots that it covers
        given_modules = (x for x in self._given if isinstance(x, torch.nn.Module))
        for module in (*modules_of(self.function), *given_modules):
            self.path_of(module, wrapped.name)

    def path_of(self, module: torch.nn.Module, prefix: str | None = None) -> str:
        """A module's name. The first time, this also notes its state, to put that back afterwards."""
        if id(module) not in self._noted:
            with _private.without_torch_function():
                self.names.add(module, prefix)
                self._modules.append(Snapshot(module, into_modules=True))
            self._noted.update(self._modules[-1].order)
        elif id(module) not in self.names.paths:  # held in a plain list
            self.names.add(module)
        return self.names.paths[id(module)][0]

    def protected_memory(self) -> set[int]:
        """That of the modules' tensors."""
        for snapshot in self._modules[self._protected_count :]:
            self._protected.update(
                _private.storage_id(x) for x in snapshot.leaves if isinstance(x, torch.Tensor)
            )
        self._protected_count = len(self._modules)
        return self._protected

    def _finish(self, run: Run) -> Outcome:
        initial = [(x, x.clone(), x.name) for x in self.inputs]
        token = current.set(run)
        try:
            args, kwargs, _ = arguments = self._arguments.restore(map(run.lifted, self._given))
            with torch.no_grad(), run:
                result = self.function(*args, **kwargs)
            snapshot = Snapshot((result, arguments))
            given = {id(x) for x in self._given if isinstance(x, torch.Tensor)}
            with _private.without_torch_function():
                traced = [x if id(x) in given else run.adopted(x) for x in snapshot.leaves]
                run.real.check_state([x for x in traced if isinstance(x, Traced)], self._modules)
                leaves = list(map(run.lowered, traced))
            written = [(x, x.clone()) for x, _, name in initial if run.writes and x.name != name]
            return Outcome(run, snapshot, traced, leaves, written)
        finally:
            current.reset(token)
            for module in reversed(self._modules):
                module.restore()
            self._arguments.restore()
            for tensor, value, name in initial if run.writes else ():
                if tensor.name != name:
                    tensor.copy_(value)

    def result(self) -> Any:
        with _hooks.installed:
            shadow_for(self.function)
            outcome = Explorer(functools.partial(Run, self), self._finish).outcome()
        for tensor, value in outcome.written_inputs:
            tensor.copy_(value)
        return outcome.snapshot.restore(outcome.leaves)[0]


def _replacements(function: Any, replace: Mapping[Any, Callable[..., Any]]) -> dict[Any, Callable[..., Any]]:
    found = {}
    modules: dict[str, torch.nn.Module] = {}
    for key, replacement in replace.items():
        if not callable(replacement):
            raise ArgumentError(f"the replacement for {key!r} must be callable")
        if isinstance(replacement, torch.nn.Module):
            replacement = Wrapped(replacement, key if isinstance(key, str) and "*" not in key else None)
        if not isinstance(key, str):
            found[_registry.key_for(key)] = replacement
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
            return Session(self, graph, args, kwargs).result()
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
