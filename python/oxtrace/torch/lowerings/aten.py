"""Picks the lowering of an aten op: the user's, oxtrace's own, torchlib's, then a decomposition."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from oxtrace._core import map_operands, operands_in
from oxtrace._errors import ShapeError, TraceError
from oxtrace._tensor.lowering import differ
from oxtrace.torch import _private
from oxtrace.torch._private import aten
from oxtrace.torch.lowerings import complex_numbers
from oxtrace.torch.lowerings.dispatch import DECLINED, plan_for, refuse_training, try_own
from oxtrace.torch.lowerings.registry import stem
from oxtrace.torch.proxies.path import users_line
from oxtrace.torch.proxies.sym_numbers import SYMBOLIC
from oxtrace.torch.proxies.traced import Call, Traced, tensors_in

if TYPE_CHECKING:
    from oxtrace.torch.tracing.symbolic_pass import Run

# What torch's C++ asks of a tensor without storage. To it, each one is contiguous.
QUERIES: dict[Any, Callable[..., Any]] = {
    aten.dim.default: Traced.dim,
    aten.sym_size.default: lambda x: tuple(x.shape),
    aten.size.default: lambda x: tuple(map(int, x.shape)),
    aten.sym_numel.default: Traced.numel,
    aten.numel.default: lambda x: int(x.numel()),
    aten.sym_stride.default: Traced.contiguous_strides,
    aten.stride.default: lambda x: tuple(map(int, x.contiguous_strides())),
    aten.sym_storage_offset.default: lambda x: 0,
    aten.storage_offset.default: lambda x: 0,
    aten.is_contiguous.default: lambda x: True,
    aten.is_contiguous.memory_format: lambda x, layout: layout == torch.contiguous_format,
    aten.sym_is_contiguous.default: lambda x, layout=torch.contiguous_format: (
        layout == torch.contiguous_format
    ),
    aten.is_strides_like_format.default: lambda x, layout: False,
    aten.is_non_overlapping_and_dense.default: lambda x: True,
}


def _named(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    return dict(zip((formal.name for formal in _private.schema(op).arguments), args, strict=False)) | kwargs


def _functional(op: Any) -> tuple[Any, list[str]] | None:
    """The op that returns what this one writes, and the names of the arguments that are written."""
    formals = _private.schema(op).arguments
    written = [x for x in formals if x.alias_info and x.alias_info.is_write]
    wanted = [(x.name, str(x.type)) for x in formals if not (x in written and x.kwarg_only)]
    name = op.overloadpacket.__name__
    packet = getattr(getattr(torch.ops, op.namespace), name.removesuffix("_"), None)
    for overload in packet.overloads() if packet else ():
        schema = _private.schema(candidate := getattr(packet, overload))
        if (
            not schema.is_mutable
            and [(x.name, str(x.type)) for x in schema.arguments][: len(wanted)] == wanted
        ):
            return candidate, [x.name for x in written]
    return None


def _write_results(run: Run, op: Any, args: Any, kwargs: Any, refusals: list[Exception]) -> Any:
    if (found := _functional(op)) is None:
        return DECLINED
    functional, names = found
    targets = [_named(op, args, kwargs)[name] for name in names]
    if torch.Tag.inplace_view in op.tags:  # only this tensor changes, not its base
        run.rebind(op, args[0], lower(run, functional, args, kwargs))
        return args[0]
    results = lower(run, functional, args, {key: x for key, x in kwargs.items() if key not in names})
    for target, result in zip(targets, tensors_in(results), strict=True):
        if target.ndim != result.ndim or any(map(differ, target.sizes, result.sizes)):
            raise ShapeError(f"{users_line()}: {op} changes a tensor's shape in place; use {functional}")
        lower(run, aten.copy_.default, (target, result), {})
    return targets[0] if len(targets) == 1 else tuple(targets)


def _check_strides(x: Traced, offset: Any) -> None:
    x.run.unused_strides.pop(id(x), None)
    is_dense = not isinstance(x.source, Call) or x.source.function is torch.Tensor.contiguous
    if isinstance(x.source, torch.Tensor):
        is_dense = x.source.is_contiguous()
    if not (is_dense or (x.were_strides_read and (offset is None or x.was_offset_read))):
        raise TraceError(
            f"{users_line()} gives as_strided strides for a memory layout that a model lacks; compute "
            "them from the tensor's stride(), and an offset from its storage_offset()"
        )


def _decompose(run: Run, op: Any, args: Any, kwargs: Any, refusals: list[Exception]) -> Any:
    decomposition = None if op in run.decomposing else _private.decomposition(op)
    if decomposition is None:
        return DECLINED
    run.decomposing.append(op)
    try:
        with _private.aten_calls(run.call_aten):
            result = decomposition(*args, **kwargs)
    finally:
        run.decomposing.pop()
    return DECLINED if result is NotImplemented else result


def torchlib(run: Run, op: Any, args: Any, kwargs: Any, refusals: list[Exception]) -> Any:
    if op.namespace not in ("aten", "prims", "quantized_decomposed", "torchvision"):
        return DECLINED
    from oxtrace.torch.lowerings import torchlib

    try:
        return torchlib.lower(run, op, args, kwargs)
    except torchlib.Declined as refusal:
        refusals.append(refusal)
        return DECLINED


def _in_parts(run: Run, op: Any, args: Any, kwargs: Any, refusals: list[Exception]) -> Any:
    if not complex_numbers.involves_complex((args, kwargs)):
        return DECLINED
    result = complex_numbers.lower(run, op, plan_for(op).name, args, kwargs)
    return DECLINED if result is None else result


def _of_constants(run: Run, op: Any, args: Any, kwargs: Any) -> Any:
    """An op on weights alone needs no lowering: torch computes it now, and the model holds the result."""
    given = operands_in((args, kwargs))
    if plan_for(op).is_random or not all(
        run.can_evaluate(x) if type(x) is Traced else not isinstance(x, (torch.Tensor, *SYMBOLIC))
        for x in given
    ):
        return DECLINED
    args_now, kwargs_now = map_operands((args, kwargs), lambda x: run.concrete(x) if type(x) is Traced else x)
    real = op(*args_now, **kwargs_now)
    stored = map_operands(real, _as_stored)
    dtypes = (x.dtype for x in tensors_in(real))

    def typed(x: Any) -> Any:
        return x.as_complex(dtype) if type(x) is Traced and (dtype := next(dtypes)).is_complex else x

    return map_operands(run.record(op, lambda *_, **__: stored, args, kwargs), typed)


def _as_stored(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    return (
        (torch.view_as_real(value.resolve_conj()) if value.is_complex() else value).resolve_neg().contiguous()
    )


def _attempts(run: Run, op: Any, args: Any, kwargs: Any) -> list[Callable[..., Any]]:
    plan = plan_for(op)
    # Whether the user has a lowering for an op that this one may lead to.
    leads_on = stem(plan.name) in run.session.aten_stems
    if _private.schema(op).is_mutable:
        is_ours = plan.is_in_place and (not leads_on or plan.name == "copy_")
        others = [_in_parts, _decompose] if op is aten.copy_.default else [_write_results, _decompose]
        return [try_own, *others] if is_ours else others
    usual = [_in_parts, try_own, torchlib, _decompose]
    return [_decompose, *usual] if leads_on and _private.is_composite(op) else usual


def lower(run: Run, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    plan, lowerings = plan_for(op), run.session.lowerings
    if users := lowerings.get(op) or lowerings.get(op.overloadpacket):
        return run.record_users(op, users, args, kwargs, args[0] if plan.is_in_place else None)
    if op in (aten._local_scalar_dense.default, aten.item.default):
        return args[0].item()
    if op is aten.is_nonzero.default:
        return bool(args[0])
    if op is aten.as_strided.default and not run.decomposing:
        _check_strides(args[0], _named(op, args, kwargs).get("storage_offset"))
    refuse_training(plan.name, _named(op, args, kwargs))
    refusals: list[Exception] = []
    may_fold = not (_private.schema(op).is_mutable or op.is_view or run.decomposing)
    for attempt in _attempts(run, op, args, kwargs):
        try:
            result = attempt(run, op, args, kwargs, refusals)
        except TraceError:
            if not may_fold or (result := _of_constants(run, op, args, kwargs)) is DECLINED:
                raise
        if result is not DECLINED:
            return result
    if may_fold and (result := _of_constants(run, op, args, kwargs)) is not DECLINED:
        return result
    outermost = run.decomposing[0] if run.decomposing else op
    raise TraceError(
        f"{users_line()} calls {outermost}, which has no lowering to ONNX"
        + ("" if outermost is op else f" (nor has its part {op})")
        + "".join(f"; {refusal}" for refusal in refusals)
        + f". Give it one:\n\n    @oxtrace.torch.register(torch.ops.{outermost})\n"
        f"    def lowering({', '.join(x.name for x in _private.schema(outermost).arguments)}): ..."
    )
