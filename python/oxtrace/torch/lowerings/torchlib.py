"""Lowers an aten op with onnxscript's torchlib, which expects its caller to see to dtypes."""

from __future__ import annotations

import dis
import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from oxtrace import _core
from oxtrace._cache import cached
from oxtrace._core import map_operands
from oxtrace._errors import require
from oxtrace._flow.facts import sample
from oxtrace._tensor.lowering import guarded, tensor_of
from oxtrace.torch import _private
from oxtrace.torch.lowerings import namesakes
from oxtrace.torch.lowerings.complex_numbers import IN_TORCHLIB, involves_complex
from oxtrace.torch.proxies.sym_numbers import SYMBOLIC
from oxtrace.torch.proxies.traced import Traced, tensors_in

require("onnxscript", "torch", "a torch function that oxtrace does not have itself")
from onnxscript.function_libs.torch_lib import ops as _registers_them  # noqa: E402, F401
from onnxscript.function_libs.torch_lib.registration import default_registry  # noqa: E402

from oxtrace.onnxscript import wrap  # noqa: E402

if TYPE_CHECKING:
    from oxtrace.torch.tracing.symbolic_pass import Run

_SAMPLE_SIZE = 48
# How torchlib's functions differ from torch, by the start of their names.
_FAULTS = {
    "aten_addbmm": "keeps a NaN that a `beta` of 0 drops",
    "aten_elu": "applies `input_scale` to positive elements too",
    "aten_embedding_bag": "takes a `padding_idx` of -1 for the last row",
    "aten_logaddexp2": "overflows",
    "aten_nll_loss_forward": "gives a count for the total weight",
    "aten_special_erfcx": "loses its digits",
    "aten_unique_consecutive": "drops a first element of 2**31 - 1",
    "aten_upsample": "picks other neighbours",
    "aten_view_copy": "takes a size of 0 for the input's",
    "aten__native_batch_norm_legit_functional": "gives other statistics",
    "aten__scaled_dot_product": "gives zeros for the log-sum-exp",
    "aten__upsample": "weighs the neighbours otherwise",
}


_wrapped = cached()(wrap)


class Declined(Exception):
    pass


def function_for(op: Any, is_complex: bool = False) -> Any:
    name = op.name()
    if name not in default_registry:
        return None
    functions = default_registry[name].complex if is_complex else default_registry[name].overloads
    return functions[0] if functions else None


@cached()
def _ignored_parameters(function: Any) -> list[tuple[int, str]]:
    """The positions and names of the parameters that the function takes and never reads."""
    python = inspect.unwrap(function)
    read = set(python.__code__.co_cellvars)
    for instruction in dis.get_instructions(python):
        if "LOAD_FAST" in instruction.opname:
            read.update(np.ravel(instruction.argval).tolist())
    return [(i, name) for i, name in enumerate(inspect.signature(python).parameters) if name not in read]


def _refuse_ignored(op: Any, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    formals = _private.schema(op).arguments
    for position, name in _ignored_parameters(function):
        if position < len(args):
            formal, value = formals[position], args[position]
        elif name in kwargs:
            formal, value = next(x for x in formals if x.name == name), kwargs[name]
        else:
            continue
        is_default = value is None or (not isinstance(value, torch.Tensor) and value == formal.default_value)
        if (
            formal.name not in _private.HINTS
            and not is_default
            and (formal.has_default_value() or value is not False)
        ):
            raise Declined(f"torchlib's {function.name} would ignore `{formal.name}`")


class _Blank(NamedTuple):
    """What torch needs of a tensor to tell the types of an op's results."""

    dtype: torch.dtype
    shape: tuple[int, ...]


def _described(value: Any, *, is_pointwise: bool) -> Any:
    """The argument as a key for a cache, with samples for its symbolic numbers."""
    if isinstance(value, Traced):
        return _Blank(value.dtype, tuple(1 if is_pointwise else sample(n, _SAMPLE_SIZE) for n in value.sizes))
    if isinstance(value, list | tuple):
        return tuple(_described(item, is_pointwise=is_pointwise) for item in value)
    if isinstance(value, SYMBOLIC):
        size = value.node.value
        return sample(size, _SAMPLE_SIZE) if isinstance(size, _core.Dim) else value.node.kind(1)
    return value


def _stand_in(value: Any, device: str) -> Any:
    if isinstance(value, _Blank):
        return torch.ones(value.shape, dtype=value.dtype, device=device)
    return [_stand_in(item, device) for item in value] if isinstance(value, tuple) else value


@cached(most=1024, typed=True)  # 1, 1.0 and True promote differently
def _sample_results(op: Any, *args: Any, **kwargs: Any) -> list[torch.Tensor] | None:
    device = "cpu" if torch.Tag.pointwise in op.tags else "meta"
    kwargs = {name: _stand_in(value, device) for name, value in kwargs.items()}
    if any(formal.name == "device" for formal in _private.schema(op).arguments):
        kwargs["device"] = torch.device("meta")
    try:
        return list(tensors_in(op(*_stand_in(args, device), **kwargs)))
    except Exception:  # no meta kernel, a shape that depends on data, or sample sizes that do not fit
        return None


def _expected(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor] | None:
    """Results with the dtypes that torch gives, if it can tell without data."""
    described = functools.partial(_described, is_pointwise=torch.Tag.pointwise in op.tags)
    return _sample_results(op, *described(args), **{name: described(value) for name, value in kwargs.items()})


def _common_dtype(op: Any, args: tuple[Any, ...], result: torch.dtype) -> np.dtype[Any] | None:
    """What the operands of a pointwise op are promoted to."""
    if torch.Tag.pointwise not in op.tags or result.is_complex:
        return None
    if result != torch.bool:
        return _core.as_dtype(result)
    operands = [x for x in args[:2] if isinstance(x, Traced | int | float)]
    operands = _stand_in(_described(operands, is_pointwise=True), "cpu")
    return _core.as_dtype(torch.result_type(operands[0], operands[-1]))


def _refuse_other_shapes(function: Any, ours: list[Traced], theirs: list[Any], given: list[Traced]) -> None:
    if len(ours) != len(theirs):
        raise Declined(f"torchlib's {function.name} gives {len(ours)} results, not {len(theirs)}")
    is_static = all(type(size) is int for tensor in given for size in tensor.sizes)
    for a, b in zip(ours, theirs, strict=True):
        sizes = zip(a.sizes, b.shape, strict=False)
        if a.ndim != b.ndim or (is_static and any(type(n) is int and n != m for n, m in sizes)):
            raise Declined(f"torchlib's {function.name} gives {a}, where torch gives {list(b.shape)}")


def _for_torchlib(value: Any) -> Any:
    if isinstance(value, _core.Tensor):
        return _core.normal_bool(value)
    return _core.dtype_number(value) if isinstance(value, np.dtype) else value


def _with_checked_classes(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    assert _core.FACTS["loss_wraps_negative_class"]  # where torch fails
    scores, target, *rest = args
    classes = tensor_of(target)
    if classes.dtype.kind != "i":
        return args
    ignored = rest[2] if len(rest) > 2 else kwargs.get("ignore_index", -100)
    need = "no class of a loss is negative, except ignore_index"
    return scores, guarded(classes, lambda: (classes >= 0) | (classes == ignored), need), *rest


def _lowering(op: Any, function: Any, common: Any, dtypes: list[torch.dtype] | None) -> Callable[..., Any]:
    formals = _private.schema(op).arguments

    def promoted(formal: Any, value: Any) -> Any:
        if (
            common is None
            or formal.name in ("condition", "mask")
            or not isinstance(value, _core.Tensor | _core.Dim)
        ):
            return value
        return _core.as_tensor(value, None).to(common)

    def torchlib(*args: Any, **kwargs: Any) -> Any:
        args = tuple(map(promoted, formals, args))
        if function.name.startswith(("aten_nll_loss", "aten_cross_entropy_loss")):
            args = _with_checked_classes(args, kwargs)
        try:
            results = _wrapped(function)(
                *map_operands(args, _for_torchlib), **map_operands(kwargs, _for_torchlib)
            )
        except Exception as error:
            raise Declined(f"torchlib's {function.name} failed: {error}") from error
        wanted = iter(dtypes or ())

        def finished(result: Any) -> Any:
            dtype = next(wanted, None)
            if not isinstance(result, _core.Tensor):
                return result
            if result.value_type.kind != "tensor" or result.shape is None or result.dtype.kind == "c":
                raise Declined(f"torchlib's {function.name} gives {result.value_type}")
            result = result if dtype is None else result.to(_core.as_dtype(dtype.to_real()))
            # oxtrace cannot pass a write on between such a view and its base, so that makes the other raise.
            return _core.possible_alias(result, args[0]) if op.is_view else result.clone()

        return map_operands(results, finished)

    torchlib.__name__ = torchlib.__qualname__ = f"torchlib.{function.name}"
    return torchlib


def lower(run: Run, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    is_complex = involves_complex((args, kwargs))
    function = function_for(op, is_complex)
    if is_complex and op.overloadpacket.__name__ not in IN_TORCHLIB:
        function = None
    if function is None:
        raise Declined(f"torchlib has none{' for complex numbers' if is_complex else ''}")
    for start, fault in _FAULTS.items():
        if function.name.startswith(start):
            raise Declined(f"torchlib's {function.name} {fault}")
    kwargs = {key: value for key, value in namesakes.effective(kwargs).items() if value is not None}
    _refuse_ignored(op, function, args, kwargs)
    expected = _expected(op, args, kwargs)
    dtypes = None if expected is None else [x.dtype for x in expected]
    if is_complex and dtypes is None:
        raise Declined("the dtype of its result is not known")
    common = _common_dtype(op, args, dtypes[0]) if dtypes and not is_complex else None
    lowering = _lowering(op, function, common, dtypes)
    results = run.record(op, lowering, args, kwargs)
    if dtypes and dtypes[0].is_complex:
        results = results.as_complex(dtypes[0])
    if expected and torch.Tag.pointwise not in op.tags:
        _refuse_other_shapes(function, list(tensors_in(results)), expected, list(tensors_in((args, kwargs))))
    return results
