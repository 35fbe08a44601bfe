"""Keeps a NaN that a Where discards out of the gradients.

A graph may compute something everywhere and keep it only where it is defined: attention is
`where(sees_a_key, softmax(scores) @ v, 0)`. A discarded element has the gradient 0, but autograd would
multiply that by the NaN. So the nodes that lead only to a Where are called through one of the functions here.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable
from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor

from oxtrace.torch.training.kernel_table import KERNELS, op_of

Caller = Callable[[Callable[..., Tensor], list[Any], dict[str, Any]], Tensor]
# Their gradients do not depend on their inputs' values.
_LINEAR = {"Add", "Sub", "Neg", "Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"}
_LINEAR |= {"Expand", "Slice", "Pad", "Tile", "Concat", "Gather", "ReduceSum", "ReduceMean"}
_PADDING = re.compile(r"(?:^|/)padding_idx=(-?\d+)/[^/]*$")  # the scope that `F.embedding` gives its Gather


def _has_nan(x: Tensor) -> bool:
    return bool(x.detach().sum().isnan())


def _pointwise(function: Callable[..., Tensor], arguments: list[Any], keywords: dict[str, Any]) -> Tensor:
    places = [place for place, x in enumerate(arguments) if isinstance(x, Tensor)]
    if not any(arguments[place].requires_grad for place in places):
        return function(*arguments, **keywords)
    of_result: list[Tensor | None] = [None]

    def note(gradient: Tensor | None) -> None:
        of_result[0] = gradient

    def clear(gradient: Tensor | None) -> Tensor | None:
        if gradient is None or of_result[0] is None or not _has_nan(gradient):
            return None
        return gradient.masked_fill((of_result[0] == 0) & gradient.isnan(), 0)

    # Broadcast first, so that a NaN is cleared before it is summed with others.
    tensors = torch.broadcast_tensors(*(arguments[place] for place in places))  # type: ignore[no-untyped-call]
    for place, x in zip(places, tensors, strict=True):
        if x.requires_grad:
            arguments[place] = x.view_as(x)
            arguments[place].register_hook(clear)
    result = function(*arguments, **keywords)
    if result.requires_grad:
        result.register_hook(note)  # type: ignore[no-untyped-call]
    return result


def _by_rows(matmul: Callable[..., Tensor], arguments: list[Any], keywords: dict[str, Any]) -> Tensor:
    a, b = arguments
    result = matmul(a, b)
    if not (b.requires_grad and min(a.ndim, b.ndim) > 1 and _has_nan(result)):
        return result
    is_undefined = a.isnan().any(-1, keepdim=True)
    return matmul(a.masked_fill(is_undefined, 0), b).masked_fill(is_undefined, math.nan)


def _with_padding(
    row: int, gather: Callable[..., Tensor], arguments: list[Any], keywords: dict[str, Any]
) -> Tensor:
    """An embedding's row for padding gets no gradient from it."""
    rows, (table, ids), axis = gather(*arguments, **keywords), arguments, keywords.get("axis", 0)
    is_padding = torch.as_tensor(ids, device=rows.device) == row % table.shape[axis]
    is_padding = is_padding.reshape(is_padding.shape + (1,) * (table.ndim - axis % table.ndim - 1))
    return torch.where(is_padding, rows.detach(), rows)


def _flat_at_zero(root: Callable[..., Tensor], arguments: list[Any], keywords: dict[str, Any]) -> Tensor:
    """A norm or a standard deviation of 0 passes no gradient, where a plain root passes an infinite one."""
    (squares,) = arguments
    is_zero = squares == 0
    return _pointwise(root, [squares.masked_fill(is_zero, 1)], keywords).masked_fill(is_zero, 0)


def _is_float(value: ir.Value) -> bool:
    return value.dtype is None or value.dtype.is_floating_point()


def callers(graph: ir.Graph) -> dict[ir.Node, Caller | None]:
    """For each node whose result may be discarded, or whose gradient torch changes, what calls its kernel."""
    found: dict[ir.Node, Caller | None] = {}
    for node in reversed(graph):
        op = op_of(node)
        if (op in _LINEAR or op == "MatMul" or KERNELS[op].pointwise) and _is_float(node.outputs[0]):
            users = [user for user, _ in node.outputs[0].uses() if any(map(_is_float, user.outputs))]
            if users and all(user in found or user.op_type == "Where" for user in users):
                found[node] = None if op in _LINEAR else _by_rows if op == "MatMul" else _pointwise
    for node in graph:
        if node.op_type == "Gather" and (padding := _PADDING.search(node.name or "")):
            found[node] = functools.partial(_with_padding, int(padding[1]))
        elif node.op_type == "Sqrt" and "root_of_squares/" in (node.name or ""):
            found[node] = _flat_at_zero
    return found
