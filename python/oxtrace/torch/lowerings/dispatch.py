"""Picks the lowering of a torch function: the user's, then oxtrace's own, then that of its aten ops."""

from __future__ import annotations

import contextlib
import functools
import inspect
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from oxtrace import _core
from oxtrace._cache import cached
from oxtrace._core import map_operands
from oxtrace._errors import BadValueError, DTypeError, ShapeError, TraceError
from oxtrace._tensor.lowering import axis_of, listed
from oxtrace.torch import _private
from oxtrace.torch.lowerings import namesakes
from oxtrace.torch.lowerings.complex_numbers import indexed, involves_complex
from oxtrace.torch.lowerings.registry import stem
from oxtrace.torch.proxies.path import LIBRARIES, UnknownValueError, frame_outside, may_be_caught, users_line
from oxtrace.torch.proxies.sym_numbers import SymFloatProxy, SymIntProxy
from oxtrace.torch.proxies.traced import Call, Traced, no_layout, symbolic, tensors_in

if TYPE_CHECKING:
    from oxtrace.torch.tracing.symbolic_pass import Run

LOOK_INSIDE = object()  # the function is Python, and its own calls are to be traced
DECLINED = object()

_QUERIES = {"size", "dim", "ndimension", "numel", "nelement", "stride", "storage_offset", "element_size"}
_QUERIES |= {"is_contiguous", "is_floating_point", "is_complex", "is_signed", "is_conj", "is_neg", "_is_view"}
_QUERIES |= {"is_inference", "is_pinned", "is_shared", "get_device", "data_ptr", "untyped_storage", "storage"}
_QUERIES |= {"result_type", "__len__", "__hash__", "__dir__"}
_FOR_AUTOGRAD = {"requires_grad_", "retain_grad", "register_hook", "share_memory_", "detach_", "__set__"}
_IN_PLACE = {"__iadd__", "__isub__", "__imul__", "__idiv__", "__itruediv__", "__ifloordiv__", "__imod__"}
_IN_PLACE |= {"__ipow__", "__iand__", "__ior__", "__ixor__", "__ilshift__", "__irshift__"}
_IN_PLACE |= {"__setitem__", "__set__"}
_RANDOM_IN_TRAINING = ("dropout", "rrelu", "attention", "lstm", "gru", "rnn_")
_FOR_GRADIENTS = {"grad", "backward", "_make_dual", "_unpack_dual", "_fw_primal"}
_INDEXING = ("__getitem__", "__setitem__")


_DETACHING = {torch.detach, torch.Tensor.detach, torch.Tensor.data.__get__}  # type: ignore[attr-defined]
_REQUIRES_GRAD = torch.Tensor.requires_grad.__get__  # type: ignore[attr-defined]


class Plan(NamedTuple):
    """What does not change from one call of a function to the next."""

    name: str
    own: Callable[..., Any] | None
    takes_parameters: bool
    is_torch: bool
    is_query: bool
    is_layout_query: bool  # which has a lowering
    is_random: bool
    is_pointwise: bool
    is_in_place: bool

    @property
    def is_repeatable(self) -> bool:
        return self.is_torch and not self.is_random

    def writes(self, keywords: dict[str, Any]) -> bool:
        return self.is_in_place or (
            bool(keywords) and (bool(keywords.get("inplace")) or keywords.get("out") is not None)
        )


def _has_tag(name: str, tag: Any) -> bool:
    packet = getattr(_private.aten, name, None)
    return isinstance(packet, _private.OpPacket) and any(
        tag in getattr(packet, overload).tags for overload in packet.overloads()
    )


@cached(most=4096)
def plan_for(function: Any) -> Plan:
    name = getattr(function, "__name__", "").partition(".")[0]
    home = getattr(function, "__module__", None) or "torch"
    is_torch = home.partition(".")[0] == "torch"
    own = namesakes.lowering_of(function)
    return Plan(
        name,
        own,
        namesakes.takes_parameters(own),
        is_torch,
        is_query=name in _QUERIES or (name == "__get__" and not namesakes.is_tensor_property(function)),
        is_layout_query=name == "is_contiguous" and own is not None,
        is_random=is_torch
        and _has_tag(name, torch.Tag.nondeterministic_seeded)
        and not any(part in name for part in _RANDOM_IN_TRAINING),
        is_pointwise=is_torch
        and (_has_tag(name, torch.Tag.pointwise) or (name.endswith("__") and name not in _INDEXING)),
        is_in_place=name in _IN_PLACE or (name.endswith("_") and not name.endswith("__")),
    )


def refuse_training(name: str, arguments: dict[str, Any]) -> None:
    is_training = arguments.get("training") or arguments.get("train") or arguments.get("use_input_stats")
    drops = arguments.get("p") or arguments.get("dropout") or name.startswith("rrelu")
    if (is_training and (drops or arguments.get("running_mean") is not None)) or (
        arguments.get("dropout_p") and arguments.get("training", True)
    ):
        raise TraceError(
            f"{users_line()} calls {name} in training mode, but a model is for inference; call .eval() on "
            "the module first"
        )


def no_gradients() -> TraceError:
    return TraceError(
        f"{users_line()} takes a gradient, and a model is for inference; write the derivative out with "
        "torch's functions, or swap that module with wrap(..., replace=...)"
    )


def query(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if function == _REQUIRES_GRAD and type(args[0]) is Traced:  # autograd takes a False for a zero gradient
        return args[0].needs_gradient and (args[0].dtype.is_floating_point or args[0].dtype.is_complex)
    return function(*args, **kwargs)


def try_own(run: Run, function: Any, args: Any, kwargs: Any, refusals: list[Exception]) -> Any:
    """The result of oxtrace's own function, or DECLINED if that cannot honour these arguments."""
    plan = plan_for(function)
    if plan.own is None or (run.has_complex and involves_complex((args, kwargs))):
        return DECLINED
    target, kwargs_need_gradient = None, kwargs.get("requires_grad")
    if kwargs:
        kwargs = namesakes.effective(kwargs)
        if "out" in kwargs:
            return DECLINED
    if plan.writes(kwargs):
        target = args[0] if args else next(tensors_in(kwargs))
    try:
        result = run.record(
            function, plan.own, args, kwargs, target=target, takes_parameters=plan.takes_parameters
        )
    except DTypeError:
        if involves_complex(args) or getattr(kwargs.get("dtype"), "is_complex", False):
            return DECLINED
        raise
    except (TypeError, NotImplementedError, BadValueError) as refusal:
        refusals.append(refusal)
        return DECLINED
    except TraceError as error:
        if type(error) is TraceError and plan.name in ("split", "unbind"):  # the number of parts is unknown
            raise UnknownValueError(f"{users_line()}: {error}") from None
        raise
    if result is NotImplemented:
        return DECLINED
    if kwargs_need_gradient and type(result) is Traced:
        result.needs_gradient = True
    if plan.name in ("equal", "allclose") and isinstance(result, Traced):  # a Python bool in torch
        return bool(result) if isinstance(function, _private.OpOverload) else result.item()
    if isinstance(result, tuple) and hasattr(result, "_fields"):
        return getattr(torch.return_types, plan.name, lambda fields: fields)(result)
    return result


def _without_cropping(run: Run, x: Traced, pad: Any, **keywords: Any) -> tuple[Any, ...]:
    """`if n > 0: x = F.pad(x, (0, n))` needs no branch once n is clamped, which is no change here."""
    facts = run.path.facts
    amounts = [n.node.value if isinstance(n, SymIntProxy) else n for n in pad]
    return x, [
        symbolic(_core.sym_max(n, 0)) if isinstance(n, _core.Dim) and facts.span(n).low >= 0 else original
        for n, original in zip(amounts, pad, strict=True)
    ]


def _refuse_ambiguous(run: Run, sizes: Any) -> None:
    """Raises as torch does for `x.view(0, -1)`, which ends the pass for an empty input early."""
    sizes = sizes[0] if isinstance(sizes[0], tuple | list) else sizes
    dims = [size.node.value for size in sizes if isinstance(size, SymIntProxy)]
    if any(type(size) is int and size == -1 for size in sizes) and any(
        isinstance(size, _core.Dim) and run.path.facts.equal(size, 0) for size in dims
    ):
        raise RuntimeError(
            f"cannot reshape a tensor of 0 elements into {list(sizes)}: the -1 could be any size"
        )


def _refuse_layout_test(name: str, x: Any, result: Any) -> None:
    """For code that learns how a tensor lies in memory, unless it only wants to make it contiguous."""
    if name == "view":
        if may_be_caught() and x.value.contiguous() is not x.value:
            raise no_layout("a `view`, which torch may refuse,")
        return
    may_be_one = any(type(n) is not int and n.min in (None, 0, 1) for n in x.sizes)
    if result is False and may_be_one and "contiguous" not in frame_outside(LIBRARIES).f_code.co_names:
        raise no_layout("is_contiguous(), which is true if a size is 1,")


def _in_float64(run: Run, value: Any) -> Any:
    """For an argument that is a Python float, and not an operand."""
    if type(value) is not SymFloatProxy:
        return value
    return run.trace(torch.scalar_tensor, (value,), {"dtype": torch.float64})


def _squeezed_dims(x: Traced, *dims: Any, dim: Any = None) -> list[int]:
    """Asks of each size whether it is 1, which makes a branch where only the model knows."""
    named = dims[0] if len(dims) == 1 else dims or dim
    axes = range(x.ndim) if named is None else [axis_of(axis, x.ndim) for axis in listed(named)]
    return [axis for axis in axes if x.shape[axis] == 1]


def _squeeze(run: Run, x: Traced, *dims: Any, **keywords: Any) -> Any:
    ones = _squeezed_dims(x, *dims, **keywords)
    index = tuple(0 if axis in ones else slice(None) for axis in range(x.ndim))
    return run.trace(torch.Tensor.__getitem__, (x, index), {})


def _arange_of_reals(run: Run, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """torch counts the elements in float64."""
    dtype = kwargs.get("dtype") or torch.float32

    def bound(x: Any) -> Any:
        if dtype == torch.int64 and _private.ARANGE_TRUNCATES and isinstance(x, SymFloatProxy | float):
            return math.trunc(x)
        return _in_float64(run, x)

    keywords = {name: bound(x) for name, x in kwargs.items()} | {"dtype": dtype}
    return try_own(run, torch.arange, tuple(map(bound, args)), keywords, [])


def _for_autograd(run: Run, function: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if name in ("detach_", "register_hook") or (name == "__set__" and function.__self__.__name__ == "data"):
        for tensor in tensors_in(args):
            _core.mark_detached(tensor.value)
    if name == "requires_grad_" or (name == "__set__" and function.__self__.__name__ == "requires_grad"):
        args[0].needs_gradient = (*args[1:], *kwargs.values(), True)[0]
    if name == "__set__" and function.__self__.__name__ == "data" and args[0] is not args[1]:
        target, source = args
        is_input_or_weight = not isinstance(target.source, Call)
        if is_input_or_weight and (target.dtype, target.sizes) == (source.dtype, source.sizes):
            run.trace(torch.Tensor.copy_, args, {})
        else:
            run.rebind(function, target, source)
    return args[0] if name.endswith("_") and name != "__set__" else None


def lower(run: Run, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    plan, session = plan_for(function), run.session
    name = plan.name
    if isinstance(function, _private.OpOverload):
        return run.call_aten(function, args, kwargs)
    is_custom_op = isinstance(function, _private.OpPacket) and function.overloads() == ["default"]
    if is_custom_op and SymFloatProxy in map(type, args):  # which torch takes for no `float` of a schema
        return run.call_aten(function.default, args, kwargs)
    if function in session.lowerings and not isinstance(function, _private.OpPacket):
        target = args[0] if plan.is_in_place else None
        return run.record_users(function, session.lowerings[function], args, kwargs, target)
    if name in _FOR_AUTOGRAD:
        return _for_autograd(run, function, name, args, kwargs)
    if function in _DETACHING and run.depth == 1 and type(args[0]) is Traced:
        _core.mark_detached(args[0].value)
        with torch.no_grad():  # another tensor in the same memory
            return run.trace(torch.Tensor.__getitem__, (args[0], ...), {})
    if name in _FOR_GRADIENTS and plan.is_torch:
        raise no_gradients()
    if plan.is_query and not plan.is_layout_query:
        return query(function, args, kwargs)
    if name in vars(Traced) and args and type(args[0]) is Traced:  # item, __bool__ and the like, of a weight
        return getattr(args[0], name)(*args[1:], **kwargs)
    if name == "scaled_dot_product_attention":
        refuse_training(name, {"dropout_p": args[4] if args[4:] else kwargs.get("dropout_p")})
    elif name in ("view", "reshape") and args[1:] and run.path.facts:
        _refuse_ambiguous(run, args[1:])
    elif function is torch.nn.functional.pad and run.path.facts:
        args = _without_cropping(run, *args, **kwargs)
    elif function is torch.nn.functional.interpolate:
        args, kwargs = map_operands((args, kwargs), functools.partial(_in_float64, run))
    elif name == "squeeze" and args and type(args[0]) is Traced and _core.Dim in map(type, args[0].sizes):
        with contextlib.suppress(ShapeError):
            return try_own(run, function, args, kwargs, [])
        return _squeeze(run, *args, **kwargs)
    elif function is torch.arange and any(
        type(x) in (SymFloatProxy, float) for x in (*args, *kwargs.values())
    ):
        return _arange_of_reals(run, args, kwargs)
    elif run.has_complex and name in _INDEXING and args[0].dtype.is_complex:
        if SymIntProxy in map(type, key := args[1] if type(args[1]) is tuple else args[1:2]):
            return indexed(run, function, args[0], key, *args[2:])
    elif kwargs and inspect.isfunction(function):
        given = dict(zip(function.__code__.co_varnames, args, strict=False))
        refuse_training(name, given | kwargs)
    # vmap, autocast and lowerings of aten ops all act below this level.
    needs_aten = (
        (run.vmap_depth and any(map(_private.is_batched, tensors_in((args, kwargs)))))
        or (torch.is_autocast_enabled("cpu") and name not in _INDEXING)
        or (session.aten_stems and stem(name) in session.aten_stems)
    )
    refusals: list[Exception] = []
    if not needs_aten and (result := try_own(run, function, args, kwargs, refusals)) is not DECLINED:
        if name in ("view", "is_contiguous") and run.depth == 1:
            _refuse_layout_test(name, args[0], result)
        return result
    if inspect.isfunction(function):
        return LOOK_INSIDE
    try:
        with _private.aten_calls(run.call_aten):
            return function(*args, **kwargs)
    except TraceError as error:
        for refusal in refusals:
            error.add_note(f"oxtrace's own {name} declined: {refusal}")
        raise
