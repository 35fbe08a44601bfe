"""Complex tensors, which ONNX cannot compute with, as real ones with a last axis for the two parts."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

import oxtrace
from oxtrace import _core
from oxtrace._core import map_operands, operands_in
from oxtrace.torch.lowerings import namesakes
from oxtrace.torch.proxies.traced import Traced, tensors_in

if TYPE_CHECKING:
    from oxtrace.torch.tracing.symbolic_pass import Run

# These do to a complex tensor what they do to each of its parts.
_PART_BY_PART = {"alias", "detach", "clone", "contiguous", "resolve_conj", "resolve_neg"}
_PART_BY_PART |= {"neg", "sum", "mean"}
_PART_BY_PART |= {"view", "_unsafe_view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "expand"}
_PART_BY_PART |= {"select", "slice", "narrow", "index", "index_select", "gather", "flip", "roll", "repeat"}
_PART_BY_PART |= {"t", "transpose", "permute", "movedim", "cat", "stack", "cumsum", "repeat_interleave"}
# torchlib's others assume that all operands are complex.
IN_TORCHLIB = {"view_as_real", "abs", "_fft_c2c", "_fft_c2r"}

Pair = tuple[Any, Any]


def _product(a: Pair, b: Pair) -> Pair:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _quotient(a: Pair, b: Pair) -> Pair:
    real, imaginary = _product(a, (b[0], -b[1]))
    size = b[0] * b[0] + b[1] * b[1]
    return real / size, imaginary / size


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "sub": lambda a, b: (a[0] - b[0], a[1] - b[1]),
    "mul": _product,
    "div": _quotient,
    "exp": lambda a: (a[0].exp() * a[1].cos(), a[0].exp() * a[1].sin()),
    "angle": lambda a: a[1].atan2(a[0]),
    "real": lambda a: a[0],
    "imag": lambda a: a[1],
    **dict.fromkeys(["conj", "_conj", "conj_physical"], lambda a: (a[0], -a[1])),
}


def involves_complex(arguments: Any) -> bool:
    found = operands_in(arguments)
    return any(isinstance(x, complex) or (isinstance(x, Traced) and x.dtype.is_complex) for x in found)


def lower(run: Run, op: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Traced | None:
    given, keywords = list(tensors_in(args)), namesakes.effective(kwargs)
    own = (lambda x: x) if name.startswith("resolve_") else namesakes.lowering_of(op)

    def part(values: Any, index: int) -> Any:
        is_complex = (x.dtype.is_complex for x in given)
        return map_operands(
            values, lambda x: x[..., index] if type(x) is _core.Tensor and next(is_complex) else x
        )

    def pair(operand: Any, value: Any) -> Pair:
        if isinstance(operand, Traced) and operand.dtype.is_complex:
            return value[..., 0], value[..., 1]
        return (value.real, value.imag) if isinstance(value, complex) else (value, 0)

    def lowering(*values: Any, **keywords: Any) -> Any:
        if name in _ARITHMETIC:
            result = _ARITHMETIC[name](*map(pair, args, values))
        else:
            assert own is not None
            result = own(*part(values, 0), **keywords), own(*part(values, 1), **keywords)
        if isinstance(result, tuple):
            dtype = _core.result_type(*result)
            result = oxtrace.stack(
                oxtrace.broadcast_tensors(*(oxtrace.as_tensor(x, dtype) for x in result)), -1
            )
        return _core.possible_alias(result, values[0]) if op.is_view else result

    is_mixed = name in ("cat", "stack") and not all(x.dtype.is_complex for x in given)
    is_part_by_part = name in _PART_BY_PART and own and not is_mixed and keywords.get("dtype") is None
    if not (is_part_by_part or (name in _ARITHMETIC and len(args) < 3 and not keywords)):
        return None
    result: Traced = run.record(op, lowering, args, keywords)
    if name in ("real", "imag", "angle"):
        return result
    return result.as_complex(torch.promote_types(result.dtype, torch.complex64))
