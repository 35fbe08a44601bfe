"""Module: calling one, converting it, and printing it."""

from __future__ import annotations

import functools
import inspect
import sys
import textwrap
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from oxtrace import _core
from oxtrace._compute import eager
from oxtrace._core import active_graph, scope
from oxtrace._errors import DTypeError, TraceError
from oxtrace._flow.calls import call_with_flow
from oxtrace._flow.snapshot import MODULE_CLASSES
from oxtrace._flow.state import current as current_flow
from oxtrace._tensor.lowering import is_float
from oxtrace.nn._members import Members
from oxtrace.nn._names import names_of, outside_trace
from oxtrace.nn._parameter import Parameter
from oxtrace.nn._state import IncompatibleKeys, load_own, load_state, state_of

_DEVICES = ("cpu", "cuda", "mps", "xpu", "meta")


class _Hook(NamedTuple):
    function: Callable[..., Any]
    runs_before: bool
    with_kwargs: bool


class _LoadHook(NamedTuple):
    function: Callable[..., None]
    with_module: bool


class RemovableHandle:
    def __init__(self, module: Module, hook: object, table: str = "_hooks") -> None:
        self._module, self._hook, self._table = module, hook, table

    def remove(self) -> None:
        others = (hook for hook in getattr(self._module, self._table) if hook is not self._hook)
        setattr(self._module, self._table, tuple(others))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def _untraced(initialize: Callable[..., None]) -> Callable[..., None]:
    """A module belongs to no graph, so `oxtrace.zeros` in its constructor gives an array even in a trace."""

    @functools.wraps(initialize)
    def __init__(*args: Any, **kwargs: Any) -> None:
        if active_graph() is None:
            initialize(*args, **kwargs)
        else:
            outside_trace(initialize, *args, **kwargs)

    if not str(getattr(initialize, "__module__", "")).startswith("oxtrace."):  # for `inspect.getfullargspec`
        vars(__init__)["__signature__"] = inspect.signature(initialize)
    return __init__


def _is_device(argument: Any) -> bool:
    kind = argument if isinstance(argument, str) else getattr(argument, "type", None)
    return type(argument) is int or (isinstance(kind, str) and kind.partition(":")[0] in _DEVICES)


class Module(Members):
    """`torch.nn.Module`, always in inference mode. Calling one in a trace records its `forward`."""

    training = False
    _is_built_in = False  # so that its `forward` has no branch on a tensor
    _hooks: tuple[_Hook, ...] = ()
    _load_hooks: tuple[_LoadHook, ...] = ()
    forward: Callable[..., Any]

    def __init__(self) -> None:
        super().__init__()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "einops" in sys.modules:  # a model file has imported it by now
            import oxtrace._compat.einops_backend  # noqa: F401
        cls._is_built_in = cls.__module__.startswith("oxtrace.")
        if "__init__" in cls.__dict__:
            cls.__init__ = _untraced(cls.__init__)  # type: ignore[method-assign]

    def forward(self, *args: Any, **kwargs: Any) -> Any:  # type: ignore[no-redef]
        """What calling the module computes. Each subclass defines it."""
        raise NotImplementedError(f"the module {type(self).__name__} has no `forward`")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        graph = active_graph()
        if graph is None:
            return eager.call_traced(self, *args, **kwargs)
        names = names_of(graph)
        outer = names.running
        path = names.running = names.path(self)
        names.depth += 1
        try:
            with scope("" if path == outer else path.removeprefix(outer + ".")):
                forward = self._call_with_hooks if self._hooks else self.forward
                flow = current_flow.get()
                if flow is not None and flow.graph is graph:
                    if flow.is_rewriting_ahead:
                        flow.rewrite_ahead(self.forward)
                elif self._hooks or not self._is_built_in:
                    return call_with_flow(graph, forward, args, kwargs)
                return forward(*args, **kwargs)
        finally:
            names.running = outer
            names.depth -= 1

    def _call_with_hooks(self, /, *args: Any, **kwargs: Any) -> Any:
        hooks = self._hooks
        for hook in hooks:
            if hook.runs_before and hook.with_kwargs:
                args, kwargs = hook.function(self, args, kwargs) or (args, kwargs)
            elif hook.runs_before and (changed := hook.function(self, args)) is not None:
                args = changed if isinstance(changed, tuple) else (changed,)
        result = self.forward(*args, **kwargs)
        for hook in hooks:
            if not hook.runs_before:
                given = (args, kwargs) if hook.with_kwargs else (args,)
                changed = hook.function(self, *given, result)
                result = result if changed is None else changed
        return result

    def _add_hook(self, hook: _Hook, prepend: bool) -> RemovableHandle:
        self._hooks = (hook, *self._hooks) if prepend else (*self._hooks, hook)
        return RemovableHandle(self, hook)

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Calls `hook(module, args)` before each `forward`. Unless None, its result replaces the args.

        With `with_kwargs` it takes and returns the keywords too. `prepend` puts it before other hooks.
        """
        return self._add_hook(_Hook(hook, True, with_kwargs), prepend)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Calls `hook(module, args, output)` after each `forward`. Unless None, its result is the output.

        With `with_kwargs` it takes the keywords after `args`. `prepend` puts it before other hooks.
        """
        return self._add_hook(_Hook(hook, False, with_kwargs), prepend)

    def state_dict(self, *, prefix: str = "", keep_vars: bool = False) -> dict[str, Parameter]:
        """Aliases of the parameters and persistent buffers. `np.asarray` gives the values of one."""
        return {
            prefix + key: weight if keep_vars else weight.detach() for key, weight in state_of(self).items()
        }

    def load_state_dict(self, state_dict: Any, strict: bool = True, assign: bool = False) -> IncompatibleKeys:
        """Fills the weights from a mapping, or from the path of a safetensors file, index or folder.

        Values are cast to each weight's dtype, unless `assign` is set. If this raises, nothing has changed,
        except in modules that have hooks for loading.
        """
        plain = Module._load_from_state_dict
        adapting = [
            (path, module)
            for path, module in self.named_modules(remove_duplicate=False)
            if module._load_hooks or type(module)._load_from_state_dict is not plain
        ]
        return load_state(self, state_dict, strict, assign, adapting)

    def register_load_state_dict_pre_hook(self, hook: Callable[..., None]) -> RemovableHandle:
        """Calls `hook(module, state_dict, prefix, ...)` before loading. It may change the dict."""
        return self._register_load_state_dict_pre_hook(hook, with_module=True)

    def _register_load_state_dict_pre_hook(
        self, hook: Callable[..., None], with_module: bool = False
    ) -> RemovableHandle:
        self._load_hooks += (entry := _LoadHook(hook, with_module),)
        return RemovableHandle(self, entry, "_load_hooks")

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *details: Any, **named: Any
    ) -> None:
        """Model files override this, to read older checkpoints."""
        for hook in self._load_hooks:
            owner = [self] if hook.with_module else []
            hook.function(*owner, state_dict, prefix, *details, *named.values())
        load_own(self, state_dict, prefix)

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Calls `fn` on every module from here down, children first, and outside any trace."""
        for child in self.children():
            child.apply(fn)
        outside_trace(fn, self)
        return self

    def train(self, mode: bool = True) -> Self:
        """Raises unless `mode` is False, since a module is always in inference mode."""
        if mode:
            raise TraceError("modules are always in inference mode; to train, use oxtrace.torch.to_module")
        vars(self).pop("training", None)
        # As in torch, this reaches each child's own `train`, and here also the torch modules that it holds.
        torch = sys.modules.get("torch")
        foreign = [x for x in vars(self).values() if torch and isinstance(x, torch.nn.Module)]
        for child in (*self.children(), *foreign):
            child.train(False)
        return self

    def eval(self) -> Self:
        """Calls `train(False)` from here down, for the modules that override it. Returns the module."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Sets the attribute on every parameter. It has no effect on a model."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def to(self, *args: Any, dtype: Any = None, device: Any = None, non_blocking: bool = False) -> Self:
        """Sets the dtype of the floating-point weights, which are cast when written. A device is ignored."""
        for argument in args:
            if not (argument is None or isinstance(argument, bool) or _is_device(argument)):
                dtype = argument if isinstance(argument, type) else getattr(argument, "dtype", argument)
        if dtype is None:
            return self
        dtype = _core.as_dtype(dtype)
        if not is_float(dtype):
            raise DTypeError(f"a module can be cast only to a floating-point dtype, not to {dtype}")
        for weight in (*self.parameters(), *self.buffers()):
            if weight.is_floating_point():
                weight._cast(dtype)
        return self

    def half(self) -> Self:
        """Casts the floating-point weights to float16."""
        return self.to(np.float16)

    def bfloat16(self) -> Self:
        """Casts the floating-point weights to bfloat16."""
        return self.to("bfloat16")

    def float(self) -> Self:
        """Casts the floating-point weights to float32."""
        return self.to(np.float32)

    def double(self) -> Self:
        """Casts the floating-point weights to float64."""
        return self.to(np.float64)

    def cpu(self) -> Self:
        """Returns the module, which is on no device."""
        return self

    def cuda(self, device: Any = None) -> Self:
        """Returns the module; the runtime decides where a graph runs."""
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Does nothing, since there are no gradients."""

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Does nothing, since a trace has no compiler."""

    def _get_name(self) -> str:
        return type(self).__name__

    def extra_repr(self) -> str:
        """What `repr` shows besides the children: by default, the public attributes with plain values."""
        return ", ".join(
            f"{name}={value!r}"
            for name, value in vars(self).items()
            if not name.startswith("_") and isinstance(value, int | float | str | tuple)
        )

    def __repr__(self) -> str:
        children = [f"({name}): {child!r}" for name, child in self._modules.items()]
        if not children:
            return f"{type(self).__name__}({self.extra_repr()})"
        lines = "\n".join(filter(None, [self.extra_repr(), *children]))
        return f"{type(self).__name__}(\n{textwrap.indent(lines, '  ')}\n)"


MODULE_CLASSES.append(Module)
