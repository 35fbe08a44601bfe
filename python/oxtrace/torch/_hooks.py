"""What wrapped code gets in place of the parts of torch that do not announce their calls."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

import oxtrace
from oxtrace import _core
from oxtrace._cache import cached
from oxtrace._core import map_operands
from oxtrace._errors import TraceError
from oxtrace._graph import Graph
from oxtrace._ops.detached import mark_detached
from oxtrace._patches import Decorator, Patch, Shared, applied, copy_of, decorating
from oxtrace.torch import _export_paths, _private
from oxtrace.torch.checking.replay import Replay, is_placeholder
from oxtrace.torch.lowerings import encoder
from oxtrace.torch.lowerings.dispatch import no_gradients
from oxtrace.torch.proxies.path import OURS, current, current_pass, current_run, frame_outside, users_line
from oxtrace.torch.proxies.sym_node import operand
from oxtrace.torch.proxies.sym_numbers import SYMBOLIC
from oxtrace.torch.proxies.traced import Call, Traced, torch_dtype
from oxtrace.torch.tracing import journal
from oxtrace.torch.tracing.builtins import remove_shadows, shadow_for
from oxtrace.torch.tracing.ports import ModuleView, call_port
from oxtrace.torch.tracing.symbolic_pass import Run


def _call_script_module(run: Run | Replay, module: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    source = inspect.unwrap(module.forward)
    if inspect.ismethod(source):
        return source.__func__(module, *args, **kwargs)

    # Without its Python, it runs in TorchScript's interpreter, whose optimizer needs each size as a number.
    def interpret() -> Any:
        with (
            _private.without_modes(),
            _private.aten_calls(run.run.call_aten),
            _private.optimized_script(False),
        ):
            return module.forward(*args, **kwargs)

    return run.opaque(torch.jit.ScriptModule, (id(module), *args), kwargs, interpret)


def _forward(run: Run | Replay, module: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    lowerings = run.session.lowerings
    if lowerings and module in lowerings:
        run.session.names.add_port(lowerings[module], run.run.running)
        return call_port(run, module, lowerings[module], args, kwargs)
    if lowerings and type(module) in lowerings:
        port = functools.partial(lowerings[type(module)], ModuleView(module, run.session))
        return call_port(run, module, port, args, kwargs)
    if issubclass(type(module), torch.jit.ScriptModule):
        return _call_script_module(run, module, args, kwargs)
    result = _private.uncompiled_call(module)(*args, **kwargs)
    if type(result) is not _core.Tensor:
        return result
    # A module may be written with oxtrace's ops, and so return its Tensors.
    return run.opaque(_core.Tensor, (result,), {}, lambda: run.run.lifted(result))


def _call_module(module: Any, /, *args: Any, **kwargs: Any) -> Any:
    run = current_pass()
    if isinstance(run, Replay):
        return _forward(run, module, args, kwargs)
    if run.session.flow.is_rewriting_ahead:
        run.session.flow.rewrite_ahead(getattr(type(module), "forward", None))
    path = run.session.names.path_of(module)
    outer, run.running = run.running, path
    shadow_for(getattr(type(module), "forward", None))
    try:
        with oxtrace.scope(path.removeprefix(f"{outer}.") if path != outer else ""):
            return _forward(run, module, args, kwargs)
    finally:
        run.running = outer


def forward_of(module: Any, method: Any) -> Any:
    """What the code gets for `module.forward`: calling it directly must not get past a replacement."""
    run = current.get()
    lowerings = run.session.lowerings if run is not None else None
    is_replaced = lowerings and (module in lowerings or type(module) in lowerings)
    return functools.partial(_call_module, module) if is_replaced else method


def _new_parameter(kind: Any, data: Any = None, requires_grad: bool = True) -> Any:
    if not is_placeholder(data):
        return _torchs_parameter(kind, data, requires_grad)
    return _private.as_parameter(data.detach().requires_grad_(requires_grad))


def _new_variable(kind: Any, *args: Any, **kwargs: Any) -> Any:
    if args and (type(args[0]) is Traced or is_placeholder(args[0])):
        return args[0].detach()
    return type.__call__(kind, *args, **kwargs)


def _apply_function(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Only its `forward` matters to a model."""
    run = current_pass()
    if kind in run.session.lowerings:
        return call_port(run, kind, run.session.lowerings[kind], args, kwargs)
    context: Any = torch.autograd.function.FunctionCtx()
    context.needs_input_grad = (False,) * len(args)
    takes_context = kind.setup_context is torch.autograd.Function.setup_context
    result = kind.forward(context, *args, **kwargs) if takes_context else kind.forward(*args, **kwargs)
    # Its `backward` need not be its derivative.
    mark_detached([x.value for x in _core.operands_in(result) if type(x) is Traced])
    return result


def _entering_grad_mode(enter: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """All passes run without gradients, so torch's own setting does not tell what the code has asked for."""

    def __enter__(self: Any) -> Any:
        caller = sys._getframe(2)  # past the code that `decorating` puts in
        if current.get() is not None and not caller.f_code.co_filename.startswith(OURS):
            stops = isinstance(self, torch.no_grad | torch.inference_mode) == bool(
                getattr(self, "mode", True)
            )
            vars(self).setdefault("_oxtrace_earlier", []).append(_core.detach_results(stops))
        return enter(self)

    return __enter__


def _leaving_grad_mode(leave: Callable[..., Any]) -> Callable[..., Any]:
    def __exit__(self: Any, *exception: object) -> Any:
        if earlier := vars(self).get("_oxtrace_earlier"):
            _core.detach_results(earlier.pop())
        return leave(self, *exception)

    return __exit__


def _call_script(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (body := _private.python_body(function)) is None:
        raise TraceError(
            f"{users_line()} calls the TorchScript function {function.name}, which has no Python"
        )
    return body(*args, **kwargs)


_torchs_parameter = copy_of(torch.nn.Parameter.__new__)
_torchs_vmap = _private.VMAP.hook and copy_of(_private.VMAP.hook)


def _vmap(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    def compute(body: Callable[..., Any]) -> Any:
        run = current_run()
        run.vmap_depth += 1
        try:
            return _torchs_vmap(body, *map_operands(args, run.adopted), **kwargs)
        finally:
            run.vmap_depth -= 1

    return current_pass().with_bodies(_vmap, (args, kwargs), [function], compute)


class _Bodies:
    """Carries values into and out of oxtrace's control flow, and notes them as what its results depend on."""

    def __init__(self, function: Any) -> None:
        self.run = current_run()
        self.call = Call(function, ([],), {}, len(self.run.writes))

    def out(self, nest: Any) -> Any:
        with _private.without_torch_function():
            nest = map_operands(nest, lambda x: operand(x.node.value) if isinstance(x, SYMBOLIC) else x)
            nest = map_operands(nest, self.run.adopted)
        self.call.args[0].append(nest)
        return map_operands(nest, self.run.lowered)

    def run_body(self, function: Callable[..., Any], arguments: Any) -> Any:
        self.run.path.body_depth += 1
        try:
            return self.out(function(*arguments))
        finally:
            self.run.path.body_depth -= 1

    def into(self, nest: Any, source: Any) -> Any:
        positions = itertools.count()

        def traced(value: _core.Tensor) -> Traced:
            result = Traced.of(self.run, torch_dtype(value.dtype), source)
            result.value, result.position = value, next(positions)
            result.needs_gradient = torch.is_grad_enabled()
            return result

        return map_operands(nest, traced)


def _cond(pred: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], operands: Any = ()) -> Any:
    def compute(if_true: Callable[..., Any], if_false: Callable[..., Any]) -> Any:
        if isinstance(pred, int | float):
            return (if_true if pred else if_false)(*operands)
        bodies = _Bodies(_cond)
        condition = _core.as_tensor(bodies.out(pred), None).bool()
        results = oxtrace.cond(
            condition, lambda: bodies.run_body(if_true, operands), lambda: bodies.run_body(if_false, operands)
        )
        return bodies.into(results, bodies.call)

    return current_pass().with_bodies(_cond, (pred, operands), [true_fn, false_fn], compute)


def _while_loop(cond_fn: Callable[..., Any], body_fn: Callable[..., Any], carried_inputs: Any) -> Any:
    def compute(*functions: Callable[..., Any]) -> Any:
        bodies = _Bodies(_while_loop)

        def body(function: Callable[..., Any], *carried: Any) -> Any:
            return bodies.run_body(function, bodies.into(carried, f"carried after {bodies.run.calls}"))

        goes_on, step = (functools.partial(body, function) for function in functions)
        return bodies.into(oxtrace.while_loop(goes_on, step, bodies.out(carried_inputs)), bodies.call)

    return current_pass().with_bodies(_while_loop, (carried_inputs,), [cond_fn, body_fn], compute)


def _announce(cls: type, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    run = current.get()
    return NotImplemented if run is None else run.announce(function, args, kwargs or {})


def _refuse_gradients(*args: Any) -> Any:
    raise no_gradients()


def _declare_output(graph: Graph, name: str, value: Any) -> Any:
    is_replayed = isinstance(current.get(), Replay)
    return _core.as_tensor(value, None) if is_replayed else graph._output(name, value)


def _while_tracing(replacement: Callable[..., Any]) -> Decorator:
    """Calls the replacement in the threads that trace, and the original in the others."""

    def decorate(original: Any) -> Any:
        @functools.wraps(original)
        def switch(*args: Any, **kwargs: Any) -> Any:
            return (original if current.get() is None else replacement)(*args, **kwargs)

        return switch

    return decorate


def _is_compiling() -> bool:
    """True at once only for torch and transformers, whose compiler paths are tested to compute the same."""
    asker = frame_outside(OURS)
    while asker.f_back and asker.f_code.co_name.lstrip("_").startswith("is_"):  # it only passes the answer on
        asker = asker.f_back
    package = asker.f_globals.get("__name__", "").partition(".")[0]
    return not current_pass().is_plain() if package in ("torch", "transformers") else _export_paths.answer()


_GRAD_MODES = (torch.no_grad, torch.enable_grad, torch.set_grad_enabled, torch.inference_mode)
_Module = torch.nn.Module
_SETTERS = ["__setattr__", "__delattr__", "register_buffer", "register_parameter", "add_module"]
_SETTERS += [name for name in vars(_Module) if name.startswith("register_") and name.endswith("_hook")]


@cached()
def _patches() -> list[Patch]:
    answers = [
        (owner, name, _is_compiling if owner is torch.compiler else x) for owner, name, x in _private.ANSWERS
    ]
    replacements = [
        *answers,
        *_private.export_checks(),
        *_private.REVERSE_MODE.gets(_refuse_gradients),
        *_private.FORWARD_MODE.gets(_refuse_gradients),
        (_Module, "__call__", _call_module),
        (torch.autograd.Function, "apply", _apply_function),
        *_private.SCRIPT_CALL.gets(_call_script),
        *_private.COND.gets(_cond),
        *_private.WHILE_LOOP.gets(_while_loop),
        *_private.VMAP.gets(_vmap),
        (torch.nn.TransformerEncoder, "forward", encoder.forward),
        (torch.nn.Parameter, "__new__", _new_parameter),
        (Graph, "output", _declare_output),
    ]
    return [
        *(decorating(owner, name, _while_tracing(replacement)) for owner, name, replacement in replacements),
        *(decorating(_Module, name, journal.noting_others) for name in _SETTERS),
        *(decorating(mode, "__enter__", _entering_grad_mode) for mode in _GRAD_MODES),
        *(decorating(mode, "__exit__", _leaving_grad_mode) for mode in _GRAD_MODES),
        decorating(torch.utils.hooks.RemovableHandle, "remove", journal.noting_others),
        Patch(type(torch.autograd.Variable), "__call__", _new_variable),
        # So that torch's functions also take the Tensors that wrapped code closes over, or makes with `op`.
        Patch(_core.Tensor, "__torch_function__", classmethod(_announce)),
    ]


@contextlib.contextmanager
def _install() -> Iterator[None]:
    reader = vars(_Module).get("__getattribute__")
    try:
        _core.set_attribute_reader(_Module, journal.get_attribute)
        with applied(_patches()):
            yield
    finally:
        _core.set_attribute_reader(_Module, reader)
        remove_shadows()


installed = Shared(_install)
