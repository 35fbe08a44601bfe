"""A torch tensor whose elements stay in a checkpoint until the model is written.

transformers' own loader renames, converts and ties these as it would real ones, and each op is only noted.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from oxtrace import _core
from oxtrace._core import map_operands, operands_in
from oxtrace._data.arrays import as_array
from oxtrace._errors import TraceError
from oxtrace._weights.sources import Array, LazyValues
from oxtrace.torch import _private
from oxtrace.torch.proxies.traced import torch_dtype

_aten = torch.ops.aten
_COPIES = (_aten.alias.default, _aten.detach.default, _aten.clone.default, _aten._to_copy.default)


class Deferred(torch.Tensor):
    """Has a shape and a dtype, and gets its elements from `source`."""

    source: LazyValues
    __torch_function__ = torch.nn.Parameter.__torch_function__  # which torch takes for no override

    @staticmethod
    def __new__(cls: type[Deferred], source: LazyValues) -> Deferred:
        tensor: Deferred = _private.without_memory(cls, source.shape, torch_dtype(source.dtype))
        tensor.source = source
        return tensor

    @property
    def _oxtrace_values(self) -> LazyValues:
        return self.source

    def __repr__(self) -> str:  # type: ignore[override]
        return f"Deferred({self.dtype}{list(self.shape)})"

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        if op in _COPIES:
            return cls(args[0].source.astype(_core.as_dtype(kwargs.get("dtype") or args[0].dtype)))
        if op._schema.is_mutable:
            raise TraceError(f"{op} writes to a weight that is still in its checkpoint")
        if not all("Tensor" in str(result.type) for result in op._schema.returns):
            return _computed(op, args, kwargs)
        try:
            shapes = op(*map_operands(args, _shape_only), **map_operands(kwargs, _shape_only))
        except NotImplementedError:  # the shape depends on the elements
            return _computed(op, args, kwargs)
        # A real operand could change before the result is read.
        args, kwargs = map_operands((args, kwargs), lambda x: x.clone() if type(x) is torch.Tensor else x)
        compute = functools.partial(_computed, op, args, kwargs)
        results = iter([cls(_Result(compute, i, x)) for i, x in enumerate(operands_in(shapes))])
        return map_operands(shapes, lambda _: next(results))


def _shape_only(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return torch.empty(value.shape, dtype=value.dtype, device="meta")
    return torch.device("meta") if isinstance(value, torch.device) else value


def materialized(value: Any) -> Any:
    """A Deferred as a real tensor. Anything else stays."""
    if not isinstance(value, Deferred):
        return value
    data = _core.copy_array(value.source.array("of the checkpoint")).reshape(-1).view(np.uint8)
    if not data.size:
        return torch.empty(value.shape, dtype=value.dtype)
    return torch.from_numpy(data).view(value.dtype).reshape(value.shape)


def _computed(op: Any, args: Any, kwargs: Any) -> Any:
    return op(*map_operands(args, materialized), **map_operands(kwargs, materialized))


class _Result(LazyValues):
    """One result of an op. The last one that was read is kept, since a weight may be read in many parts."""

    __slots__ = ("_compute", "_position")
    _last: tuple[Any, Array] | None = None

    def __init__(self, compute: Callable[[], Any], position: int, like: torch.Tensor) -> None:
        self._compute, self._position = compute, position
        self.shape, self.dtype = tuple(like.shape), _core.as_dtype(like.dtype)

    def array(self, name: str) -> Array:
        return as_array(list(operands_in(self._compute()))[self._position].contiguous())

    def read(self, name: str, span: range) -> Array:
        last = _Result._last
        if last is None or last[0] is not self:
            _Result._last = last = None  # frees it first
            _Result._last = last = self, self.array(name).reshape(-1)
        if span.stop == last[1].size:
            _Result._last = None
        return last[1][span.start : span.stop]
