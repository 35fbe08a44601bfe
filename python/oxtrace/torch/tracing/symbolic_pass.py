"""One pass through the user's code: intercepts torch's calls, and records those that involve the model."""

from __future__ import annotations

import dis
import enum
import functools
import inspect
import itertools
from collections.abc import Callable, Sequence
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from oxtrace import _core
from oxtrace._core import Dim, Tensor, map_operands, operands_in
from oxtrace._errors import DTypeError, TraceError
from oxtrace._flow.lists import TensorList, unknown_length
from oxtrace._tensor.complex_tensor import ComplexTensor
from oxtrace._tensor.spectral import view_as_real
from oxtrace.torch import _private
from oxtrace.torch.lowerings import aten, dispatch
from oxtrace.torch.proxies.path import (
    LIBRARIES,
    Path,
    UnknownValueError,
    as_current,
    frame_outside,
    users_line,
)
from oxtrace.torch.proxies.sym_node import SymNode, operand
from oxtrace.torch.proxies.sym_numbers import SYMBOLIC, number_of
from oxtrace.torch.proxies.traced import (
    Call,
    Depends,
    Traced,
    ancestry,
    evaluated,
    no_layout,
    symbolic,
    tensors_in,
    torch_dtype,
)
from oxtrace.torch.tracing.draws import Draws, cannot_repeat
from oxtrace.torch.tracing.ports import Port
from oxtrace.torch.tracing.real_tensors import RealTensors

if TYPE_CHECKING:
    from oxtrace.torch._session import Session


_JOINS = {"stack": "stack", "tensor": "tensor", "as_tensor": "tensor"}
_JOINS |= dict.fromkeys(("cat", "concat", "concatenate"), "cat")


def _is_pointwise(function: Any) -> bool:
    return type(function) is not Port and dispatch.plan_for(function).is_pointwise


def _are_same_sizes(a: tuple[Any, ...], b: tuple[Any, ...]) -> bool:
    return len(a) == len(b) and all((x == y) is True for x, y in zip(a, b, strict=True))


def _catcher(error: Exception) -> str:
    """The file of the outermost frame that an exception has reached."""
    return error.__traceback__.tb_frame.f_code.co_filename if error.__traceback__ else __file__


class Mark(enum.Enum):
    """What the log has in place of a function or a result."""

    CONSTANT = enum.auto()  # torch has computed the result, from nothing that is traced
    ENTERS = enum.auto()  # a body of torch.cond or its kin is called
    LEAVES = enum.auto()
    ENDS = enum.auto()
    STATEMENT = enum.auto()  # a side of a branch or a loop's body begins or ends


class Logged(NamedTuple):
    """A call that the user's own code has made."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any  # or the exception
    has_effect: bool = False


def _frozen(value: Any) -> Any:
    return value.copy() if type(value) is np.ndarray else value


class Run(TorchFunctionMode):
    def __init__(self, session: Session, path: Path, seeded: frozenset[int]) -> None:
        self.session, self.path, self.journal = session, path, session.journal
        self.real = RealTensors(self)
        self.draws = Draws(seeded)
        self.log: list[Logged] = []
        self.depth = 0  # of calls within torch and oxtrace; the user's code runs at 0
        self.writes: list[Call] = []
        self.port_operands: list[list[Any]] = []
        self.decomposing: list[Any] = []
        self.has_complex = False
        self.vmap_depth = 0
        self.calls = 0
        self.running = ""  # the path of the innermost module
        self.refusals: list[TraceError] = []  # all that were made during the pass, raised or not
        self.text_refusal: TraceError | None = None
        self.caches: list[Any] = []  # the lru_caches that a size could not be a key of
        self.is_open = True  # until the user's code has ended
        self.trusted: set[int] | None = (
            set()
        )  # the ids of its tensors that may be used afterwards; None for all
        self.truths: list[SymNode] = []  # the symbolic bools that the user's code has got
        self.unused_strides: dict[
            int, str
        ] = {}  # the lines that read those of a view, until `as_strided` takes it
        self.statements: Any = None  # the Stretch with those that have become an If or a Loop
        self._askers: list[FrameType] = []
        self._lifted: dict[int, Traced] = {}
        self._written: dict[int, Traced] = {}
        self._targets: list[Traced] = []

    @property
    def run(self) -> Run:
        return self

    def is_plain(self) -> bool:
        """Whether the code is told that nothing traces it."""
        if not self.depth:
            asker = frame_outside(LIBRARIES)
            self._askers += filter(None, (asker, asker.f_back))
        return False

    def raisers(self) -> set[CodeType]:
        """The functions that asked whether they are traced, or whose helper did, and then raised."""
        return {x.f_code for x in self._askers if dis.opname[x.f_code.co_code[x.f_lasti]] == "RAISE_VARARGS"}

    def stand_in(self, value: Any) -> Any:
        return value

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.announce(function, args, kwargs or {})

    def announce(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Any call of torch's. Those of the user's own code are logged."""
        plan = dispatch.plan_for(function)
        if self.depth or (plan.is_query and not (plan.is_layout_query and type(args[0]) is Traced)):
            return self.call(function, args, kwargs)
        if self.is_users_function(function):
            with self:
                return _private.redispatch(function, args, kwargs)
        if not args or type(args[0]) is not Traced:
            if args and type(args[0]) is TensorList:
                join = functools.partial(self._joined, plan.name, *args, **kwargs)
                return self.opaque(function, (args[0].rows, *args[1:]), kwargs, join)
            with _private.without_torch_function():
                if self._is_constant(plan, args, kwargs):
                    self.log.append(Logged(function, (), {}, Mark.CONSTANT))
                    return self.real.call(function, args, kwargs)
        return self.opaque(function, args, kwargs, functools.partial(self.trace, function, args, kwargs))

    def _joined(self, name: str, items: TensorList, dim: Any = 0, **options: Any) -> Any:
        dim, dtype = options.pop("axis", dim), options.pop("dtype", None)
        if name not in _JOINS or options.keys() - {"device"}:
            raise unknown_length()
        joined = self.session.flow.dialect.joined(_JOINS[name], items, dim, dtype is not None)  # type: ignore[attr-defined]
        return joined if dtype is None else self.call(torch.Tensor.to, (joined, dtype), {})

    def is_users_function(self, function: Any) -> bool:
        is_python = not dispatch.plan_for(function).is_torch and inspect.isfunction(function)
        return is_python and function not in self.session.lowerings

    def opaque(self, function: Any, args: Any, kwargs: Any, compute: Callable[[], Any]) -> Any:
        """Logs a call whose inside is not the user's torch code."""
        if self.depth:
            return compute()
        arguments = map_operands(args, _frozen), kwargs and map_operands(kwargs, _frozen)
        writes = len(self.writes)
        may_check = type(function) is Port or getattr(function, "__name__", "").startswith("_assert")
        guards = len(_core.guard_values(self.session.graph)) if may_check else 0
        self.depth += 1
        try:
            result = compute()
        except Exception as error:
            self.log.append(Logged(function, *arguments, error, True))
            raise
        finally:
            self.depth -= 1
        if may_check and len(_core.guard_values(self.session.graph)) > guards:
            self.path.checks[function] += 1
        if type(result) is Traced and args and result.source is args[0]:  # as from `weight.to(its_dtype)`
            result = args[0]
        kept = result if type(result) is Traced else map_operands(result, _frozen)
        self.log.append(
            Logged(function, *arguments, kept, len(self.writes) > writes or type(function) is Port)
        )
        return result

    def with_bodies(
        self, function: Any, args: Any, bodies: Sequence[Any], compute: Callable[..., Any]
    ) -> Any:
        """Logs a call that calls the user's functions in its turn. `compute` takes those."""
        if self.depth:
            return compute(*bodies)

        def body(index: int, /, *args: Any, **kwargs: Any) -> Any:
            self.log.append(
                Logged(Mark.ENTERS, (), {}, (index, *map_operands((args, kwargs), _frozen)), True)
            )
            depth, self.depth = self.depth, 0
            try:
                result = bodies[index](*args, **kwargs)
            finally:
                self.depth = depth
            self.log.append(Logged(Mark.LEAVES, (map_operands(result, _frozen),), {}, None, True))
            return result

        self.log.append(Logged(function, map_operands(args, _frozen), {}, None, True))
        self.depth += 1
        try:
            result = compute(*(functools.partial(body, index) for index in range(len(bodies))))
        finally:
            self.depth -= 1
        self.log.append(Logged(Mark.ENDS, (), {}, map_operands(result, _frozen), True))
        return result

    def raise_hidden_refusal(self, ending: Exception | None) -> None:
        """Raises what the user's code has caught of ours, since plain torch would not have raised it.

        `ending` is the exception that the pass has ended with.
        """
        caught = [error for error in self.refusals if not _catcher(error).startswith(LIBRARIES)]
        for error in (*caught, *(call.result for call in self.log if isinstance(call.result, Exception))):
            if error is not ending:
                error.add_note(f"{_catcher(error)} caught this, but no model can be made without that call")
                raise error
        for line in self.unused_strides.values() if ending is None else ():
            raise no_layout("stride()", line)
        if self.text_refusal and (ending is None or isinstance(ending, LookupError)):
            raise self.text_refusal

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Any call of torch's, whether or not it needs tracing."""
        plan = dispatch.plan_for(function)
        if not args or type(args[0]) is not Traced:
            with _private.without_torch_function():
                if plan.is_query:
                    return function(*args, **kwargs)
                if self._is_constant(plan, args, kwargs):
                    return self.real.call(function, args, kwargs)
        return self.trace(function, args, kwargs)

    def _is_constant(self, plan: dispatch.Plan, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        if self._involves_model((args, kwargs), plan.writes(kwargs)):
            return False
        if plan.is_random and self.draws.is_constant(len(self.log), kwargs.get("generator")):
            if self.real.side:
                raise cannot_repeat()
            self.draws.note(len(self.log), kwargs.get("generator"))
            return True
        return not plan.is_random

    def trace(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with _private.without_torch_function():
            args, kwargs = map_operands(args, self.adopted), kwargs and map_operands(kwargs, self.adopted)
            result = dispatch.lower(self, function, args, kwargs)
        if result is dispatch.LOOK_INSIDE:
            with self:
                return _private.redispatch(function, args, kwargs)
        return result

    def call_aten(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if op in aten.QUERIES:
            return aten.QUERIES[op](*args)
        with _private.without_torch_function():
            if self._is_constant(dispatch.plan_for(op), args, kwargs):
                return self.real.call(op, args, kwargs)
            return aten.lower(self, op, map_operands(args, self.adopted), map_operands(kwargs, self.adopted))

    def _involves_model(self, arguments: Any, is_write: bool) -> bool:
        return any(
            isinstance(x, (Traced, Tensor, Dim, *SYMBOLIC))
            or (isinstance(x, torch.Tensor) and self.real.must_trace(x, is_write))
            for x in operands_in(arguments)
        )

    def adopted(self, value: Any) -> Any:
        """A tensor of any kind as a Traced, and a symbolic number as one of ours."""
        if type(value) is Traced:
            if value.run is self:
                return value
            return self.lifted(value.value) if value.is_usable else self.real.twin(value.as_real)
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

        values, keywords = map_operands(args, unwrapped), kwargs and map_operands(kwargs, unwrapped)
        call = Call(function, args, kwargs, len(self.writes))
        is_port = type(function) is Port  # no cache may keep its module alive
        if not is_port and dispatch.plan_for(function).is_random:
            if self.draws.is_constant(len(self.log), kwargs.get("generator")):
                raise cannot_repeat()
            self.draws.note(len(self.log), None)
        checker = not is_port and self.session.checker and self.session.checker.before(self, call, lowering)
        if target is None:
            result = lowering(*values, **keywords)
        else:
            result = self._write(call, target, functools.partial(lowering, *values, **keywords))
        if is_complex := type(result) is ComplexTensor:
            result = view_as_real(result).clone()
        self.calls += 1
        if depends_on < Depends.DATA and (is_port or not dispatch.plan_for(function).is_repeatable):
            depends_on |= Depends.DATA
        if target is not None:
            result = None if result is None else target
        elif type(result) is Tensor:
            result = self._result(result, call, 0, depends_on, tensors)
        else:
            positions = itertools.count()
            result = map_operands(
                result, lambda x: self._result(x, call, next(positions), depends_on, tensors)
            )
        if torch.is_grad_enabled() and any(tensor.needs_gradient for tensor in tensors):
            for tensor in tensors_in(result):
                tensor.needs_gradient = True
        if checker:
            checker(result)
        return result.as_complex(torch.promote_types(result.dtype, torch.complex64)) if is_complex else result

    def _number(self, node: SymNode, function: Any, partners: Any) -> Any:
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
        sizes = target.sizes
        result = write()
        target.forget_shape()
        if not _are_same_sizes(sizes, target.sizes):
            target.earlier_sizes = (*target.earlier_sizes, (len(self.log), sizes))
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

    def count_as_written(self, tensor: Traced) -> None:
        self._written[id(tensor)] = tensor

    def written(self) -> dict[int, Traced]:
        """By id, the tensors that a write may have changed directly. Their views may have changed too."""
        ancestry(self._targets, self._written, first_arguments_only=True)
        self._targets.clear()
        return self._written

    def can_evaluate(self, tensor: Traced, known: int = Depends.WEIGHTS) -> bool:
        """Whether torch can compute its elements, given the weights or the sizes."""
        return not tensor.depends_on & ~known and self.written().keys().isdisjoint(ancestry([tensor]))

    def concrete(self, tensor: Any) -> Any:
        """A real tensor with the same elements, if those do not depend on the model's inputs."""
        if not self.can_evaluate(tensor):
            raise UnknownValueError(
                f"{users_line()} needs the elements of {tensor} as Python numbers, but they are not known "
                "until the model runs; keep it a tensor, or swap that module with wrap(..., replace=...)"
            )
        for source in ancestry([tensor]).values():
            if source.parameter is not None:
                self.session.names.note_read(source.parameter)
        with _private.without_torch_function():
            return evaluated(tensor, int)

    def record_users(self, function: Any, lowering: Any, args: Any, kwargs: Any, target: Any = None) -> Any:
        """Records the user's own lowering or port, which is oxtrace code and may wrap torch code again."""

        def outside(*values: Any, **keywords: Any) -> Any:
            with as_current(None), _private.without_modes():
                return lowering(*values, **keywords)

        return self.record(function, outside, args, kwargs, target=target)
