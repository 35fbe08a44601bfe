"""Everything that we need of torch and that is not public. tests/test_torch_hooks.py pins each item."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

aten: Any = torch.ops.aten
OpOverload: Any = torch._ops.OpOverload
OpPacket: Any = torch._ops.OpOverloadPacket
OP_CALLS: str = torch._ops.__file__  # the last Python frame of an error in an op's C++
TensorBase: Any = torch._C.TensorBase
without_torch_function: Any = torch._C.DisableTorchFunction
is_batched: Callable[[torch.Tensor], bool] = torch._C._functorch.is_functorch_wrapped_tensor
pack: Any = torch._pack_padded_sequence
unpack: Any = torch._pad_packed_sequence
_make_wrapper: Any = torch.Tensor._make_wrapper_subclass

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
BUILTINS: tuple[Any, ...] = (torch._C._VariableFunctions, torch._C._nn, torch._C._special, torch._C._linalg)  # type: ignore[attr-defined]


def without_storage(kind: type[Any], dtype: torch.dtype) -> Any:
    """An instance of a Tensor subclass that C++ asks for its sizes, through `__torch_dispatch__`."""
    with without_torch_function():
        return _make_wrapper(kind, (), dtype=dtype, device="cpu", dispatch_sizes_strides_policy="sizes")


def plain_alias(tensor: torch.Tensor) -> torch.Tensor:
    """Another plain Tensor object for the same data, made in the quickest way."""
    return torch.Tensor._make_subclass(torch.Tensor, tensor)


def redispatch(function: Any, args: Any, kwargs: Any) -> Any:
    """Runs the body of a Python function that has just announced its call."""
    return torch.overrides.redispatch_function(function, (), args, kwargs)  # type: ignore[no-untyped-call]


def storage_id(tensor: torch.Tensor) -> int:
    """Equal for tensors that share memory, and unique while one of them lives."""
    return torch._C._storage_id(tensor) if torch._C._has_storage(tensor) else id(tensor)  # type: ignore[attr-defined]


class _AtenMode(TorchDispatchMode):
    def __init__(self, handler: Callable[..., Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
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
    torch._C._push_on_torch_dispatch_stack(_AtenMode(handler))
    try:
        with without_torch_function(), torch._C._AutoDispatchBelowADInplaceOrView():
            yield
    finally:
        torch._C._pop_torch_dispatch_stack(None)


@contextlib.contextmanager
def without_modes() -> Iterator[None]:
    """Sets aside the function modes that are active, and lets new ones work."""
    modes = [torch._C._pop_torch_function_stack() for _ in range(torch._C._len_torch_function_stack())]
    try:
        with torch._C._EnableTorchFunction():
            yield
    finally:
        for mode in reversed(modes):
            torch._C._push_on_torch_function_stack(mode)


def is_composite(op: Any) -> bool:
    return bool(op._can_decompose())


def schema(op: Any) -> Any:
    return op._schema


def decomposition(op: Any) -> Callable[..., Any] | None:
    """The op in terms of other ops."""
    if is_composite(op):
        return op.decompose  # type: ignore[no-any-return]
    from torch._decomp import decomposition_table

    return decomposition_table.get(op)


def registry_key(target: Any) -> Any:
    """What the dispatcher sees when `target` is called: a custom op's function stands for its overload."""
    return getattr(target, "_opoverload", target)


def python_body(function: Any) -> Callable[..., Any] | None:
    """The Python function that a TorchScript function was compiled from."""
    return getattr(function, "_torchdynamo_inline", None)


def uncompiled_call(module: Any) -> Callable[..., Any]:
    """What calling the module does, hooks included, without `torch.compile`."""
    return module._modules.get("_orig_mod", module._call_impl)  # type: ignore[no-any-return]


# What every module has, and of that the dicts and sets: its weights, its children and its hooks.
MODULE_FIELDS = frozenset(vars(torch.nn.Module()))
MODULE_TABLES = tuple(name for name, x in vars(torch.nn.Module()).items() if isinstance(x, dict | set))


def hooks_of(attributes: dict[str, Any]) -> list[Any]:
    """The hooks that run when a module with these attributes is called."""
    every = torch.nn.modules.module
    tables = attributes.get("_forward_pre_hooks"), attributes.get("_forward_hooks")
    tables += (every._global_forward_pre_hooks, every._global_forward_hooks)  # type: ignore[assignment]
    return [hook for table in tables if table for hook in table.values()]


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


# What torch's own code gets in place of these while it is traced, so that it keeps to its general paths.
ANSWERS: list[tuple[Any, str, Callable[..., Any]]] = [
    (torch.compiler, "is_compiling", lambda: True),
    (torch.compiler, "is_exporting", lambda: True),
    (torch.backends.mha, "get_fastpath_enabled", lambda: False),
    # These need a packed batch's size as a number, and the lowering makes the same checks.
    (torch.nn.RNNBase, "check_forward_args", lambda *args: None),
    (torch.nn.LSTM, "check_forward_args", lambda *args: None),
    (torch.nn.modules.transformer, "_detect_is_causal_mask", _says_what_it_was_told),
]
VMAP: Any = torch._functorch.vmap.vmap_impl  # what each function that `torch.vmap` makes calls
# Every transform of torch.func that takes gradients starts with one of these.
GRADIENT_LEVELS = [
    (torch._functorch.eager_transforms, name) for name in ("grad_increment_nesting", "jvp_increment_nesting")
]
optimized_script: Any = torch.jit._fuser.optimized_execution
SCRIPT_FUNCTION: Any = torch._C.ScriptFunction
