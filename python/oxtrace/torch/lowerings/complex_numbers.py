"""Aten ops on complex tensors. A traced one holds a real tensor with a last axis for the two parts."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

import oxtrace.fft
from oxtrace import _core
from oxtrace._core import map_operands, operands_in
from oxtrace._errors import DTypeError
from oxtrace._tensor import complex_tensor
from oxtrace._tensor.complex_tensor import ComplexTensor, joined, parts_of
from oxtrace._tensor.lowering import axis_of, stack
from oxtrace.torch.lowerings import namesakes
from oxtrace.torch.proxies.traced import Traced, tensors_in

if TYPE_CHECKING:
    from oxtrace.torch.tracing.symbolic_pass import Run

# torchlib's others assume that all operands are complex.
IN_TORCHLIB = {"_fft_c2c", "_fft_c2r"}
# These give true views of the real tensor, so that a write to one reaches its base.
_ALONG_A_DIM = {"slice", "select"}
_OF_PAIRS = {"view_as_real": lambda x: x[...], "real": lambda x: x[..., 0], "imag": lambda x: x[..., 1]}
_UNCHANGED = {"alias", "detach", "resolve_conj", "resolve_neg"}
_SYNONYMS = {"_unsafe_view": "view", "split_with_sizes": "split", "_conj": "conj", "conj_physical": "conj"}
_COMPOSITE = {"to", "type_as"}  # whose positional arguments are others in Python


def involves_complex(arguments: Any) -> bool:
    found = operands_in(arguments)
    return any(isinstance(x, complex) or (isinstance(x, Traced) and x.dtype.is_complex) for x in found)


def _pairs(z: ComplexTensor) -> Any:
    return stack(parts_of(z), -1)


def _on_each_part(lowering: Callable[..., Any], z: Any, *args: Any) -> ComplexTensor:
    return ComplexTensor(*(lowering(part, *args) for part in parts_of(z)))


def _padded(lowering: Callable[..., Any], z: Any, pads: Any, value: Any = 0) -> ComplexTensor:
    fills = zip(parts_of(z), parts_of(complex(value)), strict=True)
    return ComplexTensor(*(lowering(part, pads, fill) for part, fill in fills))


def _put(lowering: Callable[..., Any], z: Any, indices: Any, values: Any, *args: Any) -> ComplexTensor:
    both = zip(parts_of(z), parts_of(joined(*parts_of(values))), strict=True)
    return ComplexTensor(*(lowering(part, indices, new, *args) for part, new in both))


_THROUGH_NAMESAKE: dict[str, Any] = {"index": _on_each_part, "constant_pad_nd": _padded, "index_put": _put}


def _filled(z: Any, value: Any, non_blocking: bool = False) -> Any:
    copy = z.clone()
    copy[...] = value
    return copy


_OF_ATEN: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["copy", "fill"], _filled),
    "_to_copy": functools.partial(complex_tensor.call, "to", copy=True),
    "reciprocal": lambda z: 1 / z,
}


def _of_complex_tensors(op: Any, name: str) -> Callable[..., Any] | None:
    if name in _THROUGH_NAMESAKE:
        return functools.partial(_THROUGH_NAMESAKE[name], namesakes.lowering_of(op))
    if name.startswith("fft_"):
        return getattr(oxtrace.fft, name.removeprefix("fft_"), None)
    if name in _OF_ATEN:
        return _OF_ATEN[name]
    name = _SYNONYMS.get(name, name)
    is_known = name in complex_tensor.LOWERINGS and name not in _COMPOSITE
    return functools.partial(complex_tensor.call, name) if is_known else None


def _view(run: Run, op: Any, name: str, args: tuple[Any, ...]) -> Any:
    if name in _OF_PAIRS:
        return run.record(op, _OF_PAIRS[name], args, {})
    if name in _UNCHANGED:
        return args[0]
    own: Any = namesakes.lowering_of(op)
    rank = args[0].ndim
    result = run.record(op, lambda x, dim=0, *rest: own(x, axis_of(dim, rank), *rest), args, {})
    return result if result is args[0] else result.as_complex(args[0].dtype)


def indexed(run: Run, function: Any, z: Traced, key: Any, *value: Any) -> Any:
    """`z[key]` or `z[key] = value`, on the pairs: torch's own indexing takes no symbolic int."""
    if not value:
        return run.record(function, lambda x, key: x[(*key, slice(None))], (z, key), {}).as_complex(z.dtype)
    is_pairs = type(value[0]) is Traced and value[0].dtype.is_complex

    def assign(x: Any, key: Any, new: Any) -> None:
        x[(*key, slice(None))] = new if is_pairs else _pairs(joined(*parts_of(new)))

    return run.record(function, assign, (z, key, *value), {}, target=z)


def lower(run: Run, op: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """None if the op has no lowering for these arguments."""
    if name in _OF_PAIRS or name in _UNCHANGED or name in _ALONG_A_DIM:
        return _view(run, op, name, args)
    if (function := _of_complex_tensors(op, name)) is None:
        return None
    tensors = list(tensors_in(args))
    are_complex: list[bool] = []

    def lowering(*values: Any, path: Any = None, **keywords: Any) -> Any:
        complex_ones = {id(x.value) for x in tensors if x.dtype.is_complex}
        operands = map_operands(values, lambda x: oxtrace.view_as_complex(x) if id(x) in complex_ones else x)
        if name == "copy_":
            source = operands[1]
            is_complex = tensors[0].dtype.is_complex
            return values[0].copy_(_pairs(joined(*parts_of(source))) if is_complex else parts_of(source)[0])
        results = function(*operands, **keywords)
        return [*map(stored, results)] if isinstance(results, tuple | list) else stored(results)

    def stored(result: Any) -> Any:
        are_complex.append(type(result) is ComplexTensor)
        result = _pairs(result) if are_complex[-1] else result.clone()
        return _core.possible_alias(result, args[0].value) if op.is_view else result

    try:
        target = args[0] if name == "copy_" else None
        results = run.record(op, lowering, args, namesakes.effective(kwargs), target=target)
    except (TypeError, DTypeError):
        return None
    if name == "copy_":
        return results
    kinds = iter(are_complex)
    return map_operands(
        results, lambda x: x.as_complex(torch.promote_types(x.dtype, torch.complex64)) if next(kinds) else x
    )
