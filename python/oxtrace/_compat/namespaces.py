"""torch's namespaces that mean little for inference, as modules that are made when they are imported.

Each has the few names of its row, which answer as a CPU build of torch does in plain Python. Every other
name in it or below it is absent.
"""

from __future__ import annotations

import functools
import importlib
import itertools
import typing
from collections.abc import Callable, Iterable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import oxtrace
from oxtrace._compat import assertions
from oxtrace._compat.absent import absent
from oxtrace._tensor.placement import autocast, no_effect, unchanged


def _always(answer: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: answer


def _ntuple(n: int, name: str = "parse") -> Callable[[Any], tuple[Any, ...]]:
    return lambda x: tuple(x if isinstance(x, Iterable) else itertools.repeat(x, n))


def _shape_as_tensor(x: Any) -> Any:
    return oxtrace.tensor(x.shape, dtype="int64")


def _custom_op(name: str, function: Any = None, /, **options: Any) -> Any:
    """The op is its Python function, which is also found under `ops`."""
    if function is None:
        return functools.partial(_custom_op, name)
    package, _, op = name.partition("::")
    vars(importlib.import_module(f"oxtrace.ops.{package}")).setdefault(op, function)
    function.register_fake, function.register_autograd = unchanged, _NOTHING
    return function


def _pad_sequence(
    sequences: Any, batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> Any:
    longest, padded = functools.reduce(oxtrace.sym_max, [x.shape[0] for x in sequences]), []
    for x in sequences:
        gap = longest - x.shape[0]
        pads = [0, 0] * (x.ndim - 1) + {"left": [gap, 0], "right": [0, gap]}[padding_side]
        padded.append(oxtrace.nn.functional.pad(x, pads, value=padding_value))
    return oxtrace.stack(padded, 0 if batch_first else 1)


def _grouped_mm(input: Any, weight: Any, offs: Any) -> Any:
    return oxtrace.nn.functional.grouped_mm(input, weight, offs=offs)


_NO, _NOTHING, _NO_CONTEXT = _always(False), _always(None), _always(no_effect())
_DEVICE = {"is_available": _NO, "is_built": _NO, "device_count": _always(0), "is_bf16_supported": _NO}
_DEVICE |= {"empty_cache": _NOTHING, "synchronize": _NOTHING, "is_current_stream_capturing": _NO}
_AMP = {"autocast": autocast, "custom_fwd": unchanged, "custom_bwd": unchanged}
_COMPILER = dict.fromkeys(["is_compiling", "is_exporting", "is_dynamo_compiling"], _NO)
_COMPILER |= dict.fromkeys(["allow_in_graph", "assume_constant_result", "disable"], unchanged)
_COMPILER |= dict.fromkeys(["graph_break", "mark_static_address", "mark_dynamic", "reset"], _NOTHING)

NAMESPACES: dict[str, dict[str, Any]] = {
    **{name: {} for name in ("ao", "distributions", "export", "func", "hub", "masked", "nested", "ops")},
    **{name: {} for name in ("multiprocessing", "optim", "package", "quantization", "random")},
    **{
        name: {}
        for name in (
            "serialization",
            "sparse",
            "types",
            "_higher_order_ops",
            "_subclasses",
            "autograd.graph",
            "_utils",
            "_inductor",
        )
    },
    **{name: {} for name in ("nn.parallel", "nn.utils.fusion", "backends")},
    **{name: {} for name in ("utils.data", "utils.model_zoo", "utils.hooks", "utils.cpp_extension")},
    **{name: {} for name in ("utils.flop_counter", "utils.tensorboard", "utils._python_dispatch")},
    **dict.fromkeys(["accelerator", "cuda", "mps", "xpu", "backends.mps", "backends.cudnn"], _DEVICE),
    **dict.fromkeys(["amp", "amp.autocast_mode"], _AMP),
    **dict.fromkeys(["compiler", "_dynamo"], _COMPILER),
    "_C": {"_log_api_usage_once": _NOTHING, "_get_tracing_state": _NOTHING},
    "autograd.profiler": {"record_function": _NO_CONTEXT},
    "backends.cuda": {"sdp_kernel": _NO_CONTEXT, "is_built": _NO},
    "cuda.amp": _AMP | {"autocast": _NO_CONTEXT},
    "distributed": {"is_available": _NO, "is_initialized": _NO},
    "fx": {"wrap": lambda function: function},
    "jit.annotations": {name: getattr(typing, name) for name in ("Any", "Dict", "List", "Optional", "Tuple")},
    "nn.attention": {"sdpa_kernel": _NO_CONTEXT},
    "nn.modules": {},
    "nn.modules.utils": {"_ntuple": _ntuple}
    | {name: _ntuple(n) for n, name in enumerate(["_single", "_pair", "_triple", "_quadruple"], 1)},
    "nn.common_types": {},
    "nn.parameter": {},
    "nn.utils.rnn": {"pad_sequence": _pad_sequence},
    "nn.utils.parametrize": {"is_parametrized": lambda module, tensor_name=None: _has(module, tensor_name)},
    "onnx": {"is_in_onnx_export": _NO, "register_custom_op_symbolic": _NOTHING},
    "onnx.operators": {"shape_as_tensor": _shape_as_tensor},
    "onnx.symbolic_helper": {"parse_args": _always(unchanged)},
    "library": {"custom_op": _custom_op, "register_fake": _always(unchanged), "register_autograd": _NOTHING},
    "ops.transformers": {"grouped_mm_fallback": _grouped_mm},  # whose function needs Python ints
    "overrides": {f"has_torch_function{kind}": _NO for kind in ("", "_unary", "_variadic")},
    "profiler": {"record_function": _NO_CONTEXT},
    "utils._pytree": {"register_pytree_node": _NOTHING, "_register_pytree_node": _NOTHING},
    "version": {"cuda": None, "hip": None, "xpu": None},
}
# torch also has each layer in the module that defines it, and there these bases too.
_BASES = {
    **dict.fromkeys(["_BatchNorm", "_InstanceNorm"], "nn.layers._normalization"),
    **dict.fromkeys(["_ConvNd", "_ConvTransposeNd"], "nn.layers._convolution"),
    "_Loss": "nn.layers._loss",
}


def _has(module: Any, tensor_name: str | None) -> bool:
    names = getattr(module, "parametrizations", ())
    return len(names) > 0 if tensor_name is None else tensor_name in names


def _member(path: str, name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    if f"{path}.{name}" in NAMESPACES or (path in ("nn.modules", "ops") and name.islower()):
        return importlib.import_module(f"oxtrace.{path}.{name}")
    if path.startswith(("nn.modules", "nn.parameter")):
        home = importlib.import_module(f"oxtrace.{_BASES.get(name, 'nn')}")
        if hasattr(home, name):
            return getattr(home, name)
    return absent(f"{path}.{name}")


class _Loader:
    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        path = module.__name__.removeprefix("oxtrace.")
        vars(module).update(NAMESPACES.get(path, {}), __getattr__=functools.partial(_member, path))
        module.__doc__ = f"As much of `torch.{path}` as model files need to import."


def spec_of(name: str) -> ModuleSpec | None:
    parents = itertools.accumulate(name.split(".")[1:], "{}.{}".format)
    loader: Any = _Loader()
    return ModuleSpec(name, loader, is_package=True) if NAMESPACES.keys() & parents else None


_TOP_LEVEL = {
    **dict.fromkeys(["set_num_threads", "use_deterministic_algorithms"], _NOTHING),
    "_assert": functools.partial(assertions.require, AssertionError),
    "_assert_async": functools.partial(assertions.require, RuntimeError),
    "_check": functools.partial(assertions.require, RuntimeError),
    "_shape_as_tensor": _shape_as_tensor,
}
# The other names of torch's real modules that are absent.
_ABSENT = {
    "": "Event Generator Storage Stream UntypedStorage layout manual_seed memory_format qint8 quint8 save "
    "get_autocast_dtype set_default_device set_default_dtype strided vmap",
    "autograd": "backward grad gradcheck",
    "jit": "ScriptFunction TracerWarning freeze load save",
    "nn": "DataParallel LazyConv1d LazyConv2d LazyConv3d LazyLinear",
    "nn.utils": "clip_grad_norm_ clip_grad_value_",
}


def attribute(module: str, name: str) -> Any:
    """For the `__getattr__` of a real module: a namespace below it, or an absent name."""
    path = f"{module}.{name}".removeprefix("oxtrace.")
    if path in NAMESPACES:
        return importlib.import_module(f"oxtrace.{path}")
    if path in _TOP_LEVEL:
        return _TOP_LEVEL[path]
    if name in _ABSENT.get(path.rpartition(".")[0], "").split():
        return absent(path)
    raise AttributeError(f"module {module!r} has no attribute {name!r}")
