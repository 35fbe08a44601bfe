"""Which of oxtrace's functions stands for which of torch's: the one of the same name, or one from here."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import oxtrace
import oxtrace.fft
import oxtrace.linalg
import oxtrace.nn.functional
import oxtrace.special
from oxtrace import _core
from oxtrace._cache import cached
from oxtrace._tensor.lowering import along
from oxtrace.torch import _private
from oxtrace.torch._private import aten
from oxtrace.torch.lowerings import aten_layers, recurrent, vision

# These mean something else in oxtrace, or take other arguments.
_UNRELATED = {"trace", "load", "save", "cond", "while_loop", "sym_min", "sym_max"}
_UNRELATED |= {"atleast_1d", "atleast_2d", "atleast_3d"}
_UNRELATED |= {"angle", "conj", "imag", "istft", "real"}  # complex_numbers.py has these
_UNRELATED |= {"view_as_complex", "view_as_real"}
_LN2 = math.log(2)
_TENSOR_PROPERTIES = ("T", "mT", "H", "mH", "data", "real", "imag")
# These choose where and how elements are stored, or what autograd does; a model has no such choice.
_WITHOUT_EFFECT = ("device", "requires_grad", "pin_memory", "non_blocking", "memory_format")


def effective(keywords: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in keywords.items()
        if key not in _WITHOUT_EFFECT
        and not (key in ("layout", "out", "generator") and (value is None or value is torch.strided))
    }


def _itself(x: Any, *args: Any, **keywords: Any) -> Any:
    return x


def _type(x: Any, dtype: Any = None) -> Any:
    if dtype is None:
        return torch.empty(0, dtype=getattr(torch, x.dtype.name)).type()
    return x.to(dtype if isinstance(dtype, np.dtype) else _core.as_dtype(torch.empty(0).type(dtype).dtype))


def _index(dim: int, item: Any) -> tuple[Any, ...]:
    return along(dim, item) if dim >= 0 else (..., item, *[slice(None)] * (-1 - dim))


def _slice(x: Any, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> Any:
    return x[_index(dim, slice(start, None if isinstance(end, int) and end >= 2**62 else end, step))]


def _indices(indices: list[Any]) -> tuple[Any, ...]:
    return tuple(slice(None) if index is None else index for index in indices)


def _empty_strided(size: list[Any], stride: list[Any], dtype: Any = None) -> Any:
    return oxtrace.zeros(size, dtype=dtype)


def _grouped_mm(rows: Any, matrices: Any, offs: Any = None, bias: Any = None, out_dtype: Any = None) -> Any:
    return oxtrace.nn.functional.grouped_mm(rows, matrices, offs=offs, bias=bias, out_dtype=out_dtype)


def _addbmm(x: Any, left: Any, right: Any, **factors: Any) -> Any:
    return x.addmm(left.transpose(0, 1).flatten(1), right.flatten(0, 1), **factors)


def _unique_consecutive(x: Any, inverse: bool = False, counts: bool = False, dim: int | None = None) -> Any:
    if dim is not None and x.ndim != 1:
        raise NotImplementedError("only single elements are compared, not slices along a dim")
    values, *others = x.unique_consecutive(return_inverse=True, return_counts=True)
    if dim is not None:  # torch then gives both, asked for or not
        return values, *others
    return values, *(
        y if is_wanted else y.new_zeros(0) for y, is_wanted in zip(others, (inverse, counts), strict=True)
    )


def _with_status(solution: Any, matrices: Any) -> tuple[Any, Any]:
    """The status of each matrix is 0, since a singular one fails the run."""
    return solution, oxtrace.zeros(matrices.shape[:-2], dtype=np.int32)


def _require(condition: Any, message: str = "an assertion holds") -> None:
    _core.guard(condition if isinstance(condition, bool) else oxtrace.as_tensor(condition).bool(), message)


# These take a weight as oxtrace.nn's Parameter, as its functions do, so that it is stored in their layout.
_FOR_WEIGHTS: dict[Any, Callable[..., Any]] = {
    **recurrent.LAYERS,
    **dict.fromkeys([torch.t, torch.Tensor.t], lambda x: x.t()),
    torch.Tensor.T.__get__: lambda x: x.T,  # type: ignore[attr-defined]
}
_ADAPTED: dict[Any, Callable[..., Any]] = {
    **aten_layers.LOWERINGS,
    **recurrent.PACKING,
    torch.Tensor.type: _type,
    torch.Tensor.data.__get__: _itself,  # type: ignore[attr-defined]
    **dict.fromkeys([torch.Tensor.detach, torch.Tensor.pin_memory], _itself),
    **dict.fromkeys([aten.alias.default, aten.detach.default, aten.lift_fresh.default], _itself),
    **dict.fromkeys([aten._assert_async.default, aten._assert_async.msg, _private.assert_async], _require),
    aten._assert_scalar.default: _require,
    aten._assert_tensor_metadata.default: lambda *args, **keywords: None,
    aten._to_copy.default: lambda x, dtype=None: x.to(dtype, copy=True),
    aten._is_all_true.default: lambda x: x.all(),
    aten._is_any_true.default: lambda x: x.any(),
    aten._softmax.default: lambda x, dim, widens: x.softmax(dim, np.float32 if widens else None),
    aten._log_softmax.default: lambda x, dim, widens: x.log_softmax(dim, np.float32 if widens else None),
    aten._unsafe_view.default: lambda x, size: x.reshape(size),
    aten._reshape_alias.default: lambda x, size, stride: x.reshape(size),
    aten.view.default: lambda x, size: x.reshape(size),
    aten.expand.default: lambda x, size, implicit=False: x.expand(size),
    aten.select.int: lambda x, dim, index: x[_index(dim, index)],
    aten.slice.Tensor: _slice,
    aten.split.Tensor: lambda x, size, dim=0: x.split(size, dim),
    aten.split_with_sizes.default: lambda x, sizes, dim=0: x.split(sizes, dim),
    aten.index.Tensor: lambda x, indices: x[_indices(indices)],
    aten._unsafe_index.Tensor: lambda x, indices: x[_indices(indices)],
    aten.copy.default: lambda x, source, non_blocking=False: x.clone().copy_(source),
    aten.copy_.default: lambda x, source, non_blocking=False: x.copy_(source),
    aten.empty_strided.default: _empty_strided,
    aten._grouped_mm.default: _grouped_mm,
    aten.logaddexp2.default: lambda x, y: (x * _LN2).logaddexp(y * _LN2) / _LN2,
    aten.linalg_inv_ex.default: lambda a, check_errors=False: _with_status(oxtrace.linalg.inv(a), a),
    aten.linalg_solve_ex.default: lambda a, b, left=True, check_errors=False: _with_status(
        oxtrace.linalg.solve(a, b, left=left), a
    ),
    aten.addbmm.default: _addbmm,
    aten.angle.default: lambda x: oxtrace.where(x.isnan(), x, (x < 0).type_as(x * 1.0) * math.pi),
    aten.unique_dim.default: lambda x, dim, *options: x.unique(True, True, True, dim),
    aten.unique_consecutive.default: _unique_consecutive,
}
_OF_OTHER_PACKAGES = {"transformers::grouped_mm_fallback": _grouped_mm, **vision.LOWERINGS}


def _namesakes(theirs: Any, ours: Any) -> dict[Any, Callable[..., Any]]:
    pairs = (
        (getattr(theirs, name, None), getattr(ours, name)) for name in dir(ours) if name not in _UNRELATED
    )
    return {a: b for a, b in pairs if inspect.isroutine(a) and callable(b) and not isinstance(b, type)}


@cached()
def _layers() -> dict[Any, Callable[..., Any]]:
    found = _namesakes(torch.nn.functional, oxtrace.nn.functional)
    return found | _FOR_WEIGHTS


@cached()
def _table() -> dict[Any, Callable[..., Any]]:
    methods = _namesakes(torch.Tensor, _core.Tensor)
    # torch.where's first argument is not the method's.
    as_functions = {a: b for a, b in _namesakes(torch, _core.Tensor).items() if a is not torch.where}
    properties = {
        getattr(torch.Tensor, name).__get__: getattr(_core.Tensor, name).__get__
        for name in _TENSOR_PROPERTIES
        if hasattr(_core.Tensor, name)
    }
    return (
        properties
        | methods
        | as_functions
        | _namesakes(torch, oxtrace)
        | _namesakes(torch.fft, oxtrace.fft)
        | _namesakes(torch.linalg, oxtrace.linalg)
        | _namesakes(torch.special, oxtrace.special)
        | _layers()
        | _ADAPTED
    )


def takes_parameters(lowering: Callable[..., Any] | None) -> bool:
    return lowering in _layers().values()


def lowering_of(function: Any) -> Callable[..., Any] | None:
    table = _table()
    if function in table or not isinstance(function, _private.OpOverload):
        return table.get(function)
    if function.namespace != "aten" or function.overloadpacket in (aten.to, aten.view):
        return _OF_OTHER_PACKAGES.get(function.name())
    # torch generates its C++ functions from the ops' schemas, so those take the same arguments.
    name = function.overloadpacket.__name__
    candidates = [getattr(group, name, None) for group in _private.BUILTINS]
    if getattr(candidates[0], "__name__", None) is None:
        candidates.append(getattr(_private.TensorBase, name, None))
    return next((table[namesake] for namesake in candidates if namesake in table), None)


def is_tensor_property(function: Any) -> bool:
    return function.__self__.__name__ in _TENSOR_PROPERTIES
