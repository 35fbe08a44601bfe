"""One pass through the user's code: intercepts torch's calls, and records those that involve the model."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from oxtrace import _core
from oxtrace._core import Dim, Tensor
from oxtrace._errors import DTypeError, TraceError
from oxtrace.torch import _aten, _dispatch, _private
from oxtrace.torch._facts import Facts
from oxtrace.torch._node import Node, operand
from oxtrace.torch._numbers import SYMBOLIC, number_of
from oxtrace.torch._objects import mapped, operands_in
from oxtrace.torch._path import Path, current, users_line
from oxtrace.torch._ports import Port
from oxtrace.torch._real import RealTensors
from oxtrace.torch._traced import Call, Depends, Traced, ancestry, evaluated, symbolic, torch_dtype

if TYPE_CHECKING:
    from oxtrace.torch._wrap import Session


def _is_pointwise(function: Any) -> bool:
    return type(function) is not Port and _dispatch.plan_for(function).is_pointwise


class Run(TorchFunctionMode):
    def __init__(self, session: Session, path: Path) -> None:
        self.session, self.path = session, path
        self.real = RealTensors(self)
        self.writes: list[Call] = []
        self.decomposing: list[Any] = []
        self.has_complex = False
        self.vmap_depth = self.body_depth = 0
        self.calls = 0
        self.running = ""  # the path of the innermost module
        self._lifted: dict[int, Traced] = {}
        self._written: dict[int, Traced] = {}
        self._targets: list[Traced] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.call(function, args, kwargs or {})

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Any call of torch's, whether or not it needs tracing."""
        plan = _dispatch.plan_for(function)
        if not args or type(args[0]) is not Traced:
            with _private.without_torch_function():
                if plan.is_query:
                    return function(*args, **kwargs)
                if not (plan.is_random or self._involves_model((args, kwargs), plan.writes(kwargs))):
                    return self.real.call(function, args, kwargs)
        return self.trace(function, args, kwargs)

    def trace(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with _private.without_torch_function():
            args, kwargs = mapped(args, self.adopted), kwargs and mapped(kwargs, self.adopted)
            result = _dispatch.lower(self, function, args, kwargs)
        if result is _dispatch.LOOK_INSIDE:
            with self:
                return torch.overrides.redispatch_function(function, (), args, kwargs)  # type: ignore[no-untyped-call]
        return result

    def call_aten(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if op in _aten.QUERIES:
            return _aten.QUERIES[op](*args)
        with _private.without_torch_function():
            plan = _dispatch.plan_for(op)
            if not (plan.is_random or self._involves_model((args, kwargs), plan.writes(kwargs))):
                return self.real.call(op, args, kwargs)
            return _aten.lower(self, op, mapped(args, self.adopted), mapped(kwargs, self.adopted))

    def _involves_model(self, arguments: Any, is_write: bool) -> bool:
        return any(
            isinstance(x, (Traced, Tensor, Dim, *SYMBOLIC))
            or (isinstance(x, torch.Tensor) and self.real.must_trace(x, is_write))
            for x in operands_in(arguments)
        )

    def adopted(self, value: Any) -> Any:
        """A tensor of any kind as a Traced, and a symbolic number as one of ours."""
        if type(value) is Traced:
            return value if value.run is self else self.lifted(value.__oxtrace_tensor__())
        if isinstance(value, torch.Tensor):
            return value if _private.is_batched(value) else self.real.twin(value)
        if isinstance(value, SYMBOLIC):
            return number_of(value.node)
        return self.lifted(value)

    def lifted(self, value: Any, source: Any = None) -> Any:
        """One of oxtrace's values as torch code needs it."""
        if isinstance(value, Dim):
            return symbolic(value)
        if not isinstance(value, Tensor) or value.value_type.kind != "tensor" or value.dtype == object:
            return value
        if id(value) not in self._lifted:
            traced = Traced.of(self, torch_dtype(value.dtype), value if source is None else source)
            traced.value = value
            self._lifted[id(value)] = traced
        return self._lifted[id(value)]

    def lowered(self, value: Any) -> Any:
        """A Traced or a symbolic number as oxtrace code needs it."""
        if isinstance(value, SYMBOLIC):
            value = operand(value.node.value)
        if type(value) is not Traced:
            return value
        if value.dtype.is_complex:
            raise DTypeError("a model cannot give complex numbers; return torch.view_as_real of them")
        return value.__oxtrace_tensor__()

    def has_empty_input(self) -> bool:
        return any(self.path.facts.equal(size, 0) for x in self.session.inputs for size in x.shape or ())

    def record(
        self,
        function: Any,
        lowering: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        *,
        target: Any = None,
        takes_parameters: bool = False,
    ) -> Any:
        """Calls a lowering with oxtrace's values. `target` is the argument that it writes to, if any."""
        tensors: list[Traced] = []
        depends_on = 0

        def unwrapped(value: Any) -> Any:
            nonlocal depends_on
            if type(value) is Traced:
                tensors.append(value)
                depends_on |= value.depends_on
                return value.parameter if takes_parameters and value.parameter is not None else value.value
            if isinstance(value, SYMBOLIC):
                depends_on |= Depends.SIZES if isinstance(value.node.value, Dim) else Depends.DATA
                return self._number(value.node, function, (args, kwargs))
            return _core.as_dtype(value) if isinstance(value, torch.dtype) else value

        values, keywords = mapped(args, unwrapped), kwargs and mapped(kwargs, unwrapped)
        call = Call(function, args, kwargs, len(self.writes))
        is_port = type(function) is Port  # no cache may keep its module alive
        checker = not is_port and self.session.checker and self.session.checker.before(self, call, lowering)
        if target is None:
            result = lowering(*values, **keywords)
        else:
            result = self._write(call, target, functools.partial(lowering, *values, **keywords))
        self.calls += 1
        self.path.calls_since_answer += 1
        if depends_on < Depends.DATA and (is_port or not _dispatch.plan_for(function).is_repeatable):
            depends_on |= Depends.DATA
        if target is not None:
            result = None if result is None else target
        elif type(result) is Tensor:
            result = self._result(result, call, 0, depends_on, tensors)
        else:
            positions = itertools.count()
            result = mapped(result, lambda x: self._result(x, call, next(positions), depends_on, tensors))
        if checker:
            checker(result)
        return result

    def _number(self, node: Node, function: Any, partners: Any) -> Any:
        """A symbolic number as an operand that promotes as Python's does."""
        value = operand(node.value)
        if not isinstance(value, Traced):
            return value
        if node.kind is bool:
            return value.value.to(np.bool_)
        found = operands_in(partners)
        tensors = [x for x in found if type(x) is Traced]
        dtype = torch.int64 if node.kind is int else torch.float32
        if node.kind is float and any(getattr(x, "dtype", x) is torch.float64 for x in found):
            dtype = torch.float64
        elif tensors and not any(x.ndim for x in tensors) and _is_pointwise(function):
            # A scalar tensor would outweigh the others, where a number does not.
            common = functools.reduce(torch.promote_types, [x.dtype for x in tensors])
            if (
                common != torch.bool
                and not common.is_complex
                and common.is_floating_point == (node.kind is float)
            ):
                dtype = common
        return value.value.to(_core.as_dtype(dtype))

    def _result(self, value: Any, call: Call, position: int, depends_on: int, given: list[Traced]) -> Any:
        if type(value) is not Tensor:
            if isinstance(value, Dim):
                return symbolic(value)
            if not hasattr(value, "__oxtrace_tensor__") and not isinstance(value, np.ndarray | torch.Tensor):
                return value
            value = _core.as_tensor(value, None)
        for argument in given:
            if vars(argument).get("value") is value:
                return argument
        if value.dtype is not None and value.dtype.kind == "c":
            raise DTypeError(
                f"{users_line()} makes complex numbers in a way that has no lowering; use torch.complex"
            )
        traced = Traced.of(self, torch_dtype(value.dtype), call)
        traced.value, traced.position, traced.depends_on = value, position, depends_on
        if given and given[0].root:
            traced.root = given[0].root
        return traced

    def _write(self, call: Call, target: Traced, write: Callable[[], Any]) -> Any:
        root = self.real.root_of(target)
        name = None if root is None else root.value.name
        result = write()
        target.forget_shape()
        self.writes.append(call)
        self._targets.append(target)
        if root is not None and root.value.name != name:
            self.real.note_write(root)
        return result

    def rebind(self, function: Any, target: Traced, source: Traced) -> None:
        """Makes a tensor another one's alias. What it was a view of stays as it is."""
        if not isinstance(target.source, Call) or target.dtype != source.dtype:
            raise TraceError(f"{users_line()} changes the shape or dtype of an input or a weight in place")
        call = Call(function, (target, source), {}, len(self.writes))
        self._write(call, target, lambda: setattr(target, "value", source.value))

    def written(self) -> dict[int, Traced]:
        """By id, the tensors that a write may have changed directly. Their views may have changed too."""
        ancestry(self._targets, self._written, first_arguments_only=True)
        self._targets.clear()
        return self._written

    def can_evaluate(self, tensor: Traced) -> bool:
        return tensor.is_constant and self.written().keys().isdisjoint(ancestry([tensor]))

    def concrete(self, tensor: Any) -> Any:
        """A real tensor with the same elements, if those do not depend on the model's inputs."""
        if not self.can_evaluate(tensor):
            raise TraceError(
                f"{users_line()} needs the elements of {tensor} as Python numbers, but they are not known "
                "until the model runs; keep it a tensor, or swap that module with wrap(..., replace=...)"
            )
        with _private.without_torch_function():
            return evaluated(tensor, Facts())

    def record_users(self, function: Any, lowering: Any, args: Any, kwargs: Any, target: Any = None) -> Any:
        """Records the user's own lowering or port, which is oxtrace code and may wrap torch code again."""

        def outside(*values: Any, **keywords: Any) -> Any:
            token = current.set(None)
            try:
                with _private.without_modes():
                    return lowering(*values, **keywords)
            finally:
                current.reset(token)

        return self.record(function, outside, args, kwargs, target=target)
