"""Everything that we need of torch and that is not public. tests/adapters/test_torch_hooks.py pins each item.

A later torch may lack any of these hooks, so each is looked up by `_hook`, and raises only when it is used.
"""

from __future__ import annotations

import contextlib
import functools
import pkgutil
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import torch

from oxtrace._errors import TraceError


class _Missing:
    """Stands for a hook that this torch lacks, and for each of its members."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, member: str) -> _Missing:
        if member.startswith("__"):
            raise AttributeError(member)
        return self

    def __bool__(self) -> bool:
        return False

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TraceError(
            f"this needs {self._name}, which torch {torch.__version__} lacks; use a newer oxtrace or an "
            "older torch"
        )


def _hook(name: str) -> Any:
    """A name in torch, or before a colon the module that has it."""
    try:
        return pkgutil.resolve_name(name if ":" in name else name.replace(".", ":", 1))
    except (AttributeError, ImportError):
        return _Missing(name.replace(":", "."))


def _require(*hooks: Any) -> None:
    """For hooks that must all be there before the first is used."""
    for hook in hooks:
        if isinstance(hook, _Missing):
            hook()


class _Aten:
    """`torch.ops.aten`, so that our tables may list an op that only some versions have."""

    def __getattr__(self, name: str) -> Any:
        packet = getattr(torch.ops.aten, name, None)
        vars(self)[name] = _Missing(f"torch.ops.aten.{name}") if packet is None else packet
        return vars(self)[name]


aten: Any = _Aten()
OpOverload: Any = type(aten.add.Tensor)
OpPacket: Any = type(aten.add)
TensorBase: Any = torch.Tensor.__base__
without_torch_function: Any = _hook("torch._C.DisableTorchFunction")
pack: Any = _hook("torch._pack_padded_sequence")
unpack: Any = _hook("torch._pad_packed_sequence")
ASSERT_CODE = getattr(_hook("torch._assert"), "__code__", None)
assert_async: Any = _hook("torch._assert_async")
_with_torch_function = _hook("torch._C._EnableTorchFunction")
_check = _hook("torch._check")
_make_wrapper = _hook("torch.Tensor._make_wrapper_subclass")
_make_subclass = _hook("torch.Tensor._make_subclass")
_storage_id = _hook("torch._C._storage_id")
_has_storage = _hook("torch._C._has_storage")
_DispatchMode = _hook("torch.utils._python_dispatch:TorchDispatchMode")
_push_dispatch_mode = _hook("torch._C._push_on_torch_dispatch_stack")
_pop_dispatch_mode = _hook("torch._C._pop_torch_dispatch_stack")
_below_autograd = _hook("torch._C._AutoDispatchBelowADInplaceOrView")
_push_function_mode = _hook("torch._C._push_on_torch_function_stack")
_pop_function_mode = _hook("torch._C._pop_torch_function_stack")
_count_function_modes = _hook("torch._C._len_torch_function_stack")
_can_decompose = _hook("torch._ops.OpOverload._can_decompose")
_decompositions = _hook("torch._decomp:decomposition_table")
_is_wrapped = _hook("torch._C._functorch.is_functorch_wrapped_tensor")
# Without the hook, vmap is refused, and so nothing is batched.
is_batched: Callable[[torch.Tensor], bool] = _is_wrapped or (lambda tensor: False)

# Arguments of aten ops that choose an algorithm or concern gradients, and so leave the result alone.
HINTS = frozenset(
    [
        "cudnn_enable",
        "cudnn_enabled",
        "benchmark",
        "deterministic",
        "allow_tf32",
        "sparse",
        "sparse_grad",
        "scale_grad_by_freq",
        "padding_idx",
        "implicit",
        "non_blocking",
        "momentum",
        "training",
        "train",
        "use_input_stats",
        "path",
        "sorted",
        "assume_unique",
        "output_size",
        "stable",
    ]
)
# The modules in which torch's C++ functions have their Python names.
BUILTINS = tuple(_hook(f"torch._C.{name}") for name in ("_VariableFunctions", "_nn", "_special", "_linalg"))


def without_storage(kind: type[Any], dtype: torch.dtype) -> Any:
    """An instance of a Tensor subclass that C++ asks for its sizes, through `__torch_dispatch__`."""
    with without_torch_function():
        return _make_wrapper(kind, (), dtype=dtype, device="cpu", dispatch_sizes_strides_policy="sizes")


def without_memory(kind: type[Any], shape: tuple[int, ...], dtype: torch.dtype) -> Any:
    """An instance of a Tensor subclass that has a shape, and leaves all else to `__torch_dispatch__`."""
    with without_torch_function():
        return _make_wrapper(kind, shape, dtype=dtype, device="cpu")


def plain_alias(tensor: torch.Tensor) -> torch.Tensor:
    """Another plain Tensor object for the same data, made in the quickest way."""
    return _make_subclass(torch.Tensor, tensor)  # type: ignore[no-any-return]


def _skip_one_check(function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    """`redispatch_function` where torch lacks it: overrides are off until the function has asked for them."""
    checks = [getattr(torch.overrides, f"has_torch_function{end}") for end in ("", "_unary", "_variadic")]
    profiler: Any = sys.getprofile()
    has_asked = False

    def notice(frame: Any, event: str, called: Any) -> None:
        nonlocal has_asked
        if event == "c_return" and called in checks:
            has_asked = True
            until_asked.close()

    with contextlib.ExitStack() as until_asked:
        until_asked.enter_context(without_torch_function())
        until_asked.callback(getattr(profiler, "enable", lambda: sys.setprofile(profiler)))  # cProfile's way
        until_asked.callback(sys.setprofile, None)
        sys.setprofile(notice)
        result = function(*args, **kwargs)
    return result if has_asked else _Missing("torch.overrides.redispatch_function")()


_redispatch = getattr(torch.overrides, "redispatch_function", _skip_one_check)


def as_parameter(tensor: Any) -> Any:
    """What `Parameter` makes of a tensor that it cannot copy: one that `isinstance` takes for a parameter."""
    tensor._is_param = True
    return tensor


def redispatch(function: Any, args: Any, kwargs: Any) -> Any:
    """Runs the body of a Python function that has just announced its call."""
    return _redispatch(function, (), args, kwargs)


def storage_id(tensor: torch.Tensor) -> int:
    """Equal for tensors that share memory, and unique while one of them lives."""
    return _storage_id(tensor) if _has_storage(tensor) else id(tensor)


class _AtenMode(_DispatchMode or object):  # type: ignore[misc]
    def __init__(self, handler: Callable[..., Any]) -> None:
        super().__init__()
        self.handler = handler

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it would import it, which takes seconds

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.handler(op, args, kwargs or {})


@contextlib.contextmanager
def aten_calls(handler: Callable[..., Any]) -> Iterator[None]:
    """Hands each aten op to `handler(op, args, kwargs)`, composite ones whole."""
    # The mode's own `with` also sets flags that all threads share.
    _require(_DispatchMode, _pop_dispatch_mode)
    mode = _AtenMode(handler)  # torch 2.8 frees a mode too early, if only its stack holds it
    _push_dispatch_mode(mode)
    try:
        with without_torch_function(), _below_autograd():
            yield
    finally:
        _pop_dispatch_mode(None)


@contextlib.contextmanager
def without_modes() -> Iterator[None]:
    """Sets aside the function modes that are active, and lets new ones work."""
    _require(_push_function_mode)
    modes = [_pop_function_mode() for _ in range(_count_function_modes())]
    try:
        with _with_torch_function():
            yield
    finally:
        for mode in reversed(modes):
            _push_function_mode(mode)


def is_composite(op: Any) -> bool:
    return bool(_can_decompose(op))


def schema(op: Any) -> Any:
    return op._schema


def decomposition(op: Any) -> Callable[..., Any] | None:
    """The op in terms of other ops."""
    if is_composite(op):
        return op.decompose  # type: ignore[no-any-return]
    return _decompositions.get(op)  # type: ignore[no-any-return]


def registry_key(target: Any) -> Any:
    """What the dispatcher sees when `target` is called: a custom op's function stands for its overload."""
    return getattr(target, "_opoverload", target)


def python_body(function: Any) -> Callable[..., Any] | None:
    """The Python function that a TorchScript function was compiled from."""
    return getattr(function, "_torchdynamo_inline", None)


def uncompiled_call(module: Any) -> Callable[..., Any]:
    """What calling the module does, hooks included, without `torch.compile`."""
    attributes = vars(module)
    if "_orig_mod" in attributes["_modules"]:
        return attributes["_modules"]["_orig_mod"]  # type: ignore[no-any-return]
    call = getattr(type(module), "_call_impl", None) or _hook("torch.nn.Module._call_impl")
    return module.forward if call is _CALL and not hooks_of(attributes) else functools.partial(call, module)


# What every module has, and of that the dicts and sets: its weights, its children and its hooks.
MODULE_FIELDS = frozenset(vars(torch.nn.Module()))
MODULE_TABLES = tuple(name for name, x in vars(torch.nn.Module()).items() if isinstance(x, dict | set))
_CALL = _hook("torch.nn.Module._call_impl")
_GLOBAL_HOOKS = [_hook(f"torch.nn.modules.module._global_forward{end}") for end in ("_pre_hooks", "_hooks")]


def hooks_of(attributes: dict[str, Any]) -> list[Any]:
    """The hooks that run when a module with these attributes is called."""
    tables = attributes.get("_forward_pre_hooks"), attributes.get("_forward_hooks"), *_GLOBAL_HOOKS
    return [hook for table in tables if table for hook in table.values()] if any(tables) else []


def members(module: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """A module's own children, and its parameters and persistent buffers."""
    weights = dict(module._parameters.items())
    for name, buffer in module._buffers.items():
        if name not in module._non_persistent_buffers_set:
            weights[name] = buffer
    return dict(module._modules.items()), weights


def put_weight(root: Any, key: str, tensor: torch.Tensor) -> None:
    """Adds a parameter or buffer under any state-dict key, also one that is no legal attribute."""
    *path, name = key.split(".")
    for part in path:
        root = root._modules.setdefault(part, torch.nn.Module())
    (root._parameters if isinstance(tensor, torch.nn.Parameter) else root._buffers)[name] = tensor


def get_weight(root: Any, key: str) -> Any:
    *path, name = key.split(".")
    for part in path:
        root = root._modules[part]
    return (root._parameters if name in root._parameters else root._buffers)[name]


def _says_what_it_was_told(mask: Any, is_causal: bool | None = None, size: Any = None) -> bool:
    return is_causal is True


def _check_exported_size(declared: Any, size: Any, ranges: Any, known: dict[Any, Any], *where: Any) -> None:
    """What an exported module demands of an input's size. torch's own check passes over a symbolic one."""
    formula = declared.node.expr if isinstance(declared, torch.SymInt) else declared
    symbols = getattr(formula, "free_symbols", ())
    if not isinstance(size, int | torch.SymInt) or len(symbols) > 1:
        return
    if not symbols:
        _check(size == int(formula))
        return
    (symbol,) = symbols
    factor, rest = int(formula.coeff(symbol)), size - int(formula.subs(symbol, 0))
    _check(rest == factor * known.setdefault(symbol, rest // factor))
    bounds = ranges.get(formula)
    if bounds and bounds.lower.is_Integer and bounds.lower > 2:  # torch lets 0 and 1 through
        _check(size >= int(bounds.lower))
    if bounds and bounds.upper.is_Integer:
        _check(size <= int(bounds.upper))


def export_checks() -> list[tuple[Any, str, Callable[..., Any]]]:
    """Importing torch.export takes seconds, and no module comes from it until that is done."""
    is_loaded = "torch._export.utils" in sys.modules
    return HookSite("torch._export.utils._check_symint").gets(_check_exported_size) if is_loaded else []


class HookSite:
    """Where a hook is replaced. If it is missing, the public functions that lead to it raise instead."""

    def __init__(self, name: str, *entrances: str, needs: Any = True) -> None:
        self.hook = needs and _hook(name)
        names = [name] if self.hook else filter(_hook, entrances)
        self._members = [(_hook(owner), member) for owner, _, member in (x.rpartition(".") for x in names)]

    def gets(self, replacement: Callable[..., Any]) -> list[tuple[Any, str, Callable[..., Any]]]:
        return [(owner, name, replacement if self.hook else self.hook) for owner, name in self._members]


# What torch's own code gets in place of these while it is traced, so that it keeps to its general paths.
ANSWERS = [
    *HookSite("torch.compiler.is_compiling").gets(lambda: True),
    *HookSite("torch.compiler.is_exporting").gets(lambda: True),
    *HookSite("torch.backends.mha.get_fastpath_enabled").gets(lambda: False),
    # These need a packed batch's size as a number, and the lowering makes the same checks.
    *HookSite("torch.nn.RNNBase.check_forward_args").gets(lambda *args: None),
    *HookSite("torch.nn.LSTM.check_forward_args").gets(lambda *args: None),
    *HookSite("torch.nn.modules.transformer._detect_is_causal_mask").gets(_says_what_it_was_told),
]
# What each function that `torch.vmap` makes calls.
VMAP = HookSite("torch._functorch.vmap.vmap_impl", "torch.vmap", needs=_is_wrapped)
# Every transform of torch.func that takes gradients starts with one of these.
REVERSE_MODE = HookSite(
    "torch._functorch.eager_transforms.grad_increment_nesting",
    *(f"torch.func.{name}" for name in ("grad", "grad_and_value", "vjp", "jacrev")),
)
FORWARD_MODE = HookSite(
    "torch._functorch.eager_transforms.jvp_increment_nesting",
    *(f"torch.func.{name}" for name in ("jvp", "jacfwd", "linearize")),
)
SCRIPT_CALL = HookSite("torch.jit.ScriptFunction.__call__")
COND, WHILE_LOOP = HookSite("torch.cond"), HookSite("torch.while_loop")
# Before 2.14, an int64 `arange` cuts off the fractions of its bounds before it counts its elements.
ARANGE_TRUNCATES = torch.__version__ < (2, 14)  # type: ignore[operator]
optimized_script: Any = _hook("torch.jit._fuser.optimized_execution")
