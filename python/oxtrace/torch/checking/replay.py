"""Checks a symbolic pass by running the same code again, with real ints and plain tensors that hold no data.

A proxy for an int cannot pass every test that code may put to it: `type(n) is int` gives it away. Code that
takes another course because of that makes other calls than the symbolic pass has logged. Nothing is computed
here but constants: the result of each call is a placeholder for the logged one.
"""

from __future__ import annotations

import contextlib
import enum
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from oxtrace import _core
from oxtrace._cache import cached
from oxtrace._core import map_operands, match_operands, operands_in
from oxtrace._errors import ShapeError
from oxtrace.torch import _private
from oxtrace.torch.checking.witness import Witness
from oxtrace.torch.lowerings.dispatch import Plan, plan_for, query
from oxtrace.torch.proxies.objects import ObjectSnapshot
from oxtrace.torch.proxies.path import LIBRARIES, frame_outside, users_line
from oxtrace.torch.proxies.sym_numbers import SYMBOLIC, SymIntProxy
from oxtrace.torch.proxies.traced import Depends, Discarded, Traced, evaluated
from oxtrace.torch.tracing.real_tensors import computed
from oxtrace.torch.tracing.symbolic_pass import Logged, Mark, Run

_NUMBERS = (*SYMBOLIC, _core.Dim)
_TORCHS_SETTINGS = (torch.dtype, torch.device, torch.layout, torch.memory_format)
_BY_VALUE = (complex, bytes, range, enum.Enum, np.dtype, *_TORCHS_SETTINGS)
_CHECKS_OF_TORCH = (RuntimeError, IndexError, ValueError, AssertionError)
_ANSWERED = {"__repr__", "__format__"}  # like the queries, by the tensor that a placeholder stands for
# Python asks a subclass first, so the symbolic pass sees `constant < traced` as `traced > constant`.
_MIRRORED = {
    spelling.format(name): [getattr(torch.Tensor, mirror), getattr(torch.Tensor, f"__{mirror}__")]
    for name, mirror in {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}.items()
    for spelling in ("{}", "__{}__")
}


class Diverged(BaseException):
    """The concrete code has left the logged course. It passes through the user's `except Exception`."""


@cached()
def _blank(dtype: torch.dtype) -> torch.Tensor:
    with torch.inference_mode(False):
        return torch.zeros((), dtype=dtype, device="cpu")


def is_placeholder(value: Any) -> bool:
    return type(value) is torch.Tensor and "_traced" in value.__dict__


def _logged(value: Any) -> Any:
    return value._traced if is_placeholder(value) else value


def _have_same_elements(a: torch.Tensor, b: torch.Tensor) -> bool:
    if a.dtype != b.dtype or a.shape != b.shape or a.is_meta or b.is_meta:
        return False
    a, b = a.to_dense(), b.to_dense()
    return bool(((a == b) | ((a != a) & (b != b))).all())


class Replay(TorchFunctionMode):
    depth = 0

    def __init__(self, run: Run, witness: Witness) -> None:
        self.run, self.session, self.number = run, run.session, witness.number
        self._log: list[Logged] = run.log
        self._position = 0
        self._raisers = run.raisers()
        self._stand_ins: dict[int, torch.Tensor] = {}  # by the id of a logged tensor
        self._equal: dict[
            tuple[int, int], Any
        ] = {}  # the pairs of constants that were compared, by their ids
        self._shapes: dict[int, torch.Size] = {}
        self.divergence: Diverged | None = None

    def is_plain(self) -> bool:
        """Whether to tell the code that nothing traces it, to see if it then raises all the same."""
        asker = frame_outside(LIBRARIES)
        return not self._raisers.isdisjoint(x.f_code for x in (asker, asker.f_back) if x)

    def diverge(self, what: str) -> NoReturn:
        self.divergence = self.divergence or Diverged(what)
        raise self.divergence

    @contextlib.contextmanager
    def cleaning_up(self) -> Iterator[None]:
        """Leaves no placeholder in a cache of the code's, and makes those that it keeps elsewhere raise."""
        misses = [cache.cache_info().misses for cache in self.run.caches]
        try:
            yield
        finally:
            for cache, before in zip(self.run.caches, misses, strict=False):
                if cache.cache_info().misses != before:
                    cache.cache_clear()
            for tensor in self._stand_ins.values():
                tensor.__class__, tensor.__dict__ = Discarded, {}

    def stand_in(self, logged: Any) -> Any:
        """What the concrete code gets in place of a value of the symbolic pass."""
        kind = type(logged)
        if kind is not Traced:
            if issubclass(kind, SYMBOLIC):
                return logged.node.kind(self.number(logged.node.value))
            if not (issubclass(kind, torch.Tensor) and _private.is_batched(logged)):
                return logged.copy() if kind is np.ndarray else logged
        tensor = self._stand_ins.get(id(logged))
        if tensor is None:
            tensor = self._stand_ins[id(logged)] = _private.plain_alias(_blank(logged.dtype))
            tensor.__dict__ = {
                "_traced": logged,
                "__oxtrace_tensor__": getattr(logged, "__oxtrace_tensor__", 0),
            }
        return tensor

    def _shape(self, tensor: Any) -> torch.Size:
        if type(tensor) is not Traced:
            return torch.Size(map_operands(tuple(tensor.shape), self.stand_in))
        sizes = tensor.sizes_at(self._position)
        if id(sizes) not in self._shapes:
            self._shapes[id(sizes)] = torch.Size([n if type(n) is int else self.number(n) for n in sizes])
        return self._shapes[id(sizes)]

    def _query(self, name: str, function: Any, tensor: Any, args: Any, kwargs: Any) -> Any:
        field = function.__self__.__name__ if name == "__get__" else name
        if field in ("shape", "size", "__len__"):
            shape = self._shape(tensor)
            axis = 0 if field == "__len__" else args[0] if args else kwargs.get("dim")
            return shape if axis is None else shape[axis]
        if field in ("ndim", "dim", "ndimension"):
            return len(self._shape(tensor))
        if name == "__get__" and field in vars(Traced):
            return getattr(tensor, field)
        method = vars(type(tensor)).get(name, function)
        return map_operands(query(method, (tensor, *map_operands(args, _logged)), kwargs), self.stand_in)

    def _match(self, ours: Any, logged: Any) -> bool:
        return match_operands(ours, logged, self._stand_ins, self._matches)

    def _matches(self, ours: Any, logged: Any) -> bool:
        """For the leaves that `match_operands` does not settle."""
        if ours is logged or self._stand_ins.get(id(logged), self) is ours:
            return True
        kind, logged_kind = type(ours), type(logged)
        if logged_kind is SymIntProxy and kind is int:
            return bool(ours == self.number(logged.node.value))
        if issubclass(logged_kind, _NUMBERS) or issubclass(kind, _NUMBERS):
            a, b = (self.number(getattr(getattr(x, "node", None), "value", x)) for x in (ours, logged))
            are_numbers = all(isinstance(x, int | float | np.number | np.bool_) for x in (a, b))
            return are_numbers and (a == b or (float in (type(a), type(b)) and math.isclose(a, b)))
        if issubclass(kind, torch.Tensor):
            return isinstance(logged, torch.Tensor) and self._is_same_constant(ours, logged)
        if kind is not logged_kind:
            return False
        if issubclass(kind, np.ndarray | np.generic):
            return ours.dtype == logged.dtype and np.array_equal(
                ours, logged, equal_nan=ours.dtype.kind == "f"
            )
        return not issubclass(kind, _BY_VALUE) or ours == logged  # else something like a lambda, made anew

    def _is_same_constant(self, ours: torch.Tensor, logged: torch.Tensor) -> bool:
        """Whether two tensors that each pass has made for itself are equal."""
        if (id(ours), id(logged)) in self._equal:
            return True
        if is_placeholder(ours) or type(ours) is Traced or _private.is_batched(logged):
            return False
        expected = logged
        if type(logged) is Traced:
            if not self.run.can_evaluate(logged, Depends.SIZES) or ours.shape != self._shape(logged):
                return False
            expected = evaluated(logged, self.stand_in)
        if not _have_same_elements(ours, expected):
            return False
        self._equal[id(ours), id(logged)] = ours
        return True

    def _is_call(self, call: Logged, function: Any, args: Any, kwargs: Any) -> bool:
        return (
            (call.function is function or call.function == function)
            and call.result is not Mark.CONSTANT
            and match_operands((args, kwargs), (call.args, call.kwargs), self._stand_ins, self._matches)
        )

    def _find(self, function: Any, args: Any, kwargs: Any) -> Logged:
        """The next logged call like this one. Calls that change nothing may be passed over, or repeated."""
        log: list[Logged] = self._log
        start = self._position
        for position in range(start, len(log)):
            if self._is_call(log[position], function, args, kwargs):
                self._position = position + 1
                return log[position]
            if log[position].has_effect:
                break
        for position in reversed(range(start)):
            if log[position].has_effect:
                break
            if self._is_call(log[position], function, args, kwargs):
                return log[position]
        if len(args) == 2 and not is_placeholder(args[0]) and is_placeholder(args[1]):
            for mirrored in _MIRRORED.get(getattr(function, "__name__", ""), ()):
                if start < len(log) and self._is_call(log[start], mirrored, args[::-1], kwargs):
                    return self._find(mirrored, args[::-1], kwargs)
        self.diverge(f"{users_line()} calls {getattr(function, '__name__', 'a part')} otherwise")

    @_core.untraced  # `noting_code` would halve its speed
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.announce(function, args, kwargs or {})

    def announce(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        plan = plan_for(function)
        if not plan.is_torch and self.run.is_users_function(function):
            with self:
                return _core.call_traced(_private.redispatch, function, args, kwargs)
        with _private.without_torch_function():
            if not (plan.is_query or plan.name in _ANSWERED) or (
                plan.is_layout_query and is_placeholder(args[0])
            ):
                return self._call(plan, function, args, kwargs)
            if args and is_placeholder(args[0]):
                return self._query(plan.name, function, args[0]._traced, args[1:], kwargs)
            return function(*map_operands(args, _logged), **kwargs)

    def _call(self, plan: Plan, function: Any, args: Any, kwargs: Any) -> Any:
        position = self._position
        call = self._log[position] if position < len(self._log) else None
        if call is not None and self._is_call(call, function, args, kwargs):
            self._position += 1
        elif any(self._is_of_the_model(x, plan.writes(kwargs)) for x in operands_in((args, kwargs))):
            call = self._find(function, args, kwargs)
        elif call is not None and call.result is Mark.CONSTANT and call.function == function:
            self._position += 1
        else:  # a constant that is made in another way, or that only one of the passes finds in a cache
            call = self._next_traced(function, args, kwargs)
        if self._position > position and not self.run.draws.is_as_before(
            self._position - 1, kwargs.get("generator")
        ):
            self.diverge(f"{users_line()} draws other numbers from its generator")
        if call is None or call.result is Mark.CONSTANT:
            return _core.call_traced(computed, function, args, kwargs)
        if type(call.result) is Traced:
            return self.stand_in(call.result)
        if not isinstance(call.result, Exception):
            return map_operands(call.result, self.stand_in)
        if type(call.result) in _CHECKS_OF_TORCH or isinstance(call.result, ShapeError):
            self._let_torch_fail(function, args, kwargs)
        self.diverge(f"{users_line()} does not fail")

    def _next_traced(self, function: Any, args: Any, kwargs: Any) -> Logged | None:
        for position in range(self._position, len(self._log)):
            if self._log[position].result is not Mark.CONSTANT:
                is_it = self._is_call(self._log[position], function, args, kwargs)
                return self._find(function, args, kwargs) if is_it else None
        return None

    def _is_of_the_model(self, value: Any, is_written: bool) -> bool:
        if is_placeholder(value) or type(value) in (Traced, _core.Tensor, _core.Dim):
            return True
        return isinstance(value, torch.Tensor) and self.run.real.must_trace(value, is_written)

    def _let_torch_fail(self, function: Any, args: Any, kwargs: Any) -> None:
        def ones(value: Any) -> Any:
            if not isinstance(value, torch.Tensor) or not self._is_of_the_model(value, is_written=True):
                return value
            shape = self._shape(value._traced) if is_placeholder(value) else value.shape  # type: ignore[attr-defined]
            if min(shape, default=0) < 0:
                raise ArithmeticError("the witness sizes are too small")
            return torch.ones(shape, dtype=_logged(value).dtype)

        args, kwargs = map_operands((args, kwargs), ones)
        function(*args, **kwargs)

    def opaque(self, function: Any, args: Any, kwargs: Any, compute: Callable[[], Any]) -> Any:
        """A call whose inside is not torch's Python, such as a port or TorchScript."""
        with _private.without_torch_function():
            call = self._find(function, args, kwargs)
            if isinstance(call.result, Exception):
                self.diverge(f"{users_line()} does not fail")
            return map_operands(call.result, self.stand_in)

    def with_bodies(self, function: Any, args: Any, bodies: Sequence[Any], compute: Any) -> Any:
        """A call that calls the user's functions: it calls them as it did in the symbolic pass."""
        self.opaque(function, args, {}, compute)
        while self._position < len(self._log):
            call = self._log[self._position]
            self._position += 1
            with _private.without_torch_function():
                values = map_operands(call.result, self.stand_in)
            if call.function is not Mark.ENTERS:
                return values
            index, body_args, body_kwargs = values
            self.opaque(Mark.LEAVES, (bodies[index](*body_args, **body_kwargs),), {}, compute)
        self.diverge(f"{users_line()} does not fail")

    def expect_end(self, ours: ObjectSnapshot, logged: ObjectSnapshot | None) -> None:
        if logged is None or any(call.has_effect for call in self._log[self._position :]):
            self.diverge("it leaves out a write or a call")
        with _private.without_torch_function():
            pairs = zip(ours.leaves, logged.leaves, strict=True)
            if ours.outline != logged.outline or not all(
                id(a) in ours.order or self._match(a, b) for a, b in pairs
            ):
                self.diverge("it returns something else")
