"""What wrapped code gets in place of the parts of torch that do not announce their calls."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch

import oxtrace
from oxtrace import _core
from oxtrace._cache import cached
from oxtrace._errors import TraceError
from oxtrace._patches import Shared
from oxtrace.torch import _private
from oxtrace.torch._builtins import remove_shadows, shadow_for
from oxtrace.torch._node import operand
from oxtrace.torch._numbers import SYMBOLIC
from oxtrace.torch._objects import mapped
from oxtrace.torch._path import current, current_run, users_line
from oxtrace.torch._ports import ModuleView, call_port
from oxtrace.torch._run import Run
from oxtrace.torch._traced import Call, Traced, torch_dtype

_vmap = torch.vmap
_apply: Any = vars(torch.autograd.Function)["apply"].__func__


def _call_script_module(run: Run, module: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    source = inspect.unwrap(module.forward)
    if inspect.ismethod(source):
        return source.__func__(module, *args, **kwargs)
    # Without its Python, it runs in TorchScript's interpreter, whose optimizer needs each size as a number.
    with _private.without_modes(), _private.aten_calls(run.call_aten), _private.optimized_script(False):
        return module.forward(*args, **kwargs)


def _call_module(module: Any, /, *args: Any, **kwargs: Any) -> Any:
    run = current_run()
    path, lowerings = run.session.path_of(module), run.session.lowerings
    outer, run.running = run.running, path
    try:
        with oxtrace.scope(path.removeprefix(f"{outer}.") if path != outer else ""):
            if lowerings and module in lowerings:
                run.session.names.add_port(lowerings[module], path)
                return call_port(run, module, lowerings[module], args, kwargs)
            if lowerings and type(module) in lowerings:
                port = functools.partial(lowerings[type(module)], ModuleView(module, run.session))
                return call_port(run, module, port, args, kwargs)
            if isinstance(module, torch.jit.ScriptModule):
                return _call_script_module(run, module, args, kwargs)
            shadow_for(type(module).forward)
            result = _private.uncompiled_call(module)(*args, **kwargs)
            # A module may be written with oxtrace's ops, and so return its Tensors.
            return run.lifted(result) if type(result) is _core.Tensor else result
    finally:
        run.running = outer


def _apply_function(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    run = current_run()
    if kind in run.session.lowerings:
        return call_port(run, kind, run.session.lowerings[kind], args, kwargs)
    return _apply(kind, *args, **kwargs)


def _call_script(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (body := _private.python_body(function)) is None:
        raise TraceError(
            f"{users_line()} calls the TorchScript function {function.name}, which has no Python"
        )
    return body(*args, **kwargs)


def _vmapped(function: Callable[..., Any], *options: Any, **keywords: Any) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        run = current_run()
        run.vmap_depth += 1
        try:
            return _vmap(function, *options, **keywords)(*mapped(args, run.adopted), **kwargs)
        finally:
            run.vmap_depth -= 1

    return call


class _Bodies:
    """Carries values into and out of oxtrace's control flow, and notes them as what its results depend on."""

    def __init__(self, function: Any) -> None:
        self.run = current_run()
        self.call = Call(function, ([],), {}, len(self.run.writes))

    def out(self, nest: Any) -> Any:
        with _private.without_torch_function():
            nest = mapped(nest, lambda x: operand(x.node.value) if isinstance(x, SYMBOLIC) else x)
            nest = mapped(nest, self.run.adopted)
        self.call.args[0].append(nest)
        return mapped(nest, self.run.lowered)

    def run_body(self, function: Callable[..., Any], arguments: Any) -> Any:
        self.run.body_depth += 1
        try:
            return self.out(function(*arguments))
        finally:
            self.run.body_depth -= 1

    def into(self, nest: Any, source: Any) -> Any:
        positions = itertools.count()

        def traced(value: _core.Tensor) -> Traced:
            result = Traced.of(self.run, torch_dtype(value.dtype), source)
            result.value, result.position = value, next(positions)
            return result

        return mapped(nest, traced)


def _cond(pred: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], operands: Any = ()) -> Any:
    if isinstance(pred, int | float):
        return (true_fn if pred else false_fn)(*operands)
    bodies = _Bodies(_cond)
    condition = _core.as_tensor(bodies.out(pred), None).bool()
    results = oxtrace.cond(
        condition, lambda: bodies.run_body(true_fn, operands), lambda: bodies.run_body(false_fn, operands)
    )
    return bodies.into(results, bodies.call)


def _while_loop(cond_fn: Callable[..., Any], body_fn: Callable[..., Any], carried_inputs: Any) -> Any:
    bodies = _Bodies(_while_loop)

    def body(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *carried: bodies.run_body(
            function, bodies.into(carried, f"carried after {bodies.run.calls}")
        )

    return bodies.into(
        oxtrace.while_loop(body(cond_fn), body(body_fn), bodies.out(carried_inputs)), bodies.call
    )


def _announce(cls: type, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    run = current.get()
    return NotImplemented if run is None else run.call(function, args, kwargs or {})


_REPLACEMENTS: list[tuple[Any, str, Callable[..., Any]]] = [
    *_private.ANSWERS,
    (torch.nn.Module, "__call__", _call_module),
    (torch.autograd.Function, "apply", _apply_function),
    (_private.SCRIPT_FUNCTION, "__call__", _call_script),
    (torch, "cond", _cond),
    (torch, "while_loop", _while_loop),
    (torch, "vmap", _vmapped),
    (torch.func, "vmap", _vmapped),
]


@cached(most=64)
def _switch(original: Any, replacement: Callable[..., Any]) -> Any:
    """Calls the replacement in the threads that trace, and the original in the others."""

    @functools.wraps(original)
    def switch(*args: Any, **kwargs: Any) -> Any:
        return (original if current.get() is None else replacement)(*args, **kwargs)

    return switch


@contextlib.contextmanager
def _install() -> Iterator[None]:
    originals = [vars(owner)[name] for owner, name, _ in _REPLACEMENTS]
    # So that torch's functions also take the Tensors that wrapped code closes over, or makes with `op`.
    _core.Tensor.__torch_function__ = classmethod(_announce)  # type: ignore[attr-defined]
    try:
        for (owner, name, replacement), original in zip(_REPLACEMENTS, originals, strict=True):
            switch = _switch(getattr(original, "__func__", original), replacement)
            setattr(owner, name, classmethod(switch) if isinstance(original, classmethod) else switch)
        yield
    finally:
        for (owner, name, _), original in zip(_REPLACEMENTS, originals, strict=True):
            setattr(owner, name, original)
        del _core.Tensor.__torch_function__  # type: ignore[attr-defined]
        remove_shadows()


installed = Shared(_install)
