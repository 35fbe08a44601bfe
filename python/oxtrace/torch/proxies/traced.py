"""The torch.Tensor that stands for an oxtrace Tensor, and the record of the call that made it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from oxtrace import _core
from oxtrace._cache import cached
from oxtrace._core import map_operands
from oxtrace._errors import DTypeError, TraceError
from oxtrace.torch import _private
from oxtrace.torch.proxies.path import current, current_pass, current_run, users_line
from oxtrace.torch.proxies.sym_node import SymNode
from oxtrace.torch.proxies.sym_numbers import SYMBOLIC, SymIntProxy, note_text, number_of

if TYPE_CHECKING:
    from oxtrace.torch.tracing.symbolic_pass import Run

_CPU = torch.device("cpu")


class Depends:
    """Bits for what a tensor's elements come from, besides constants."""

    WEIGHTS, SIZES, DATA = 1, 2, 4


class Call(NamedTuple):
    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    writes_before: int


@cached()
def torch_dtype(dtype: np.dtype[Any] | None) -> torch.dtype:
    found = getattr(torch, getattr(dtype, "name", ""), None)
    if not isinstance(found, torch.dtype):
        raise DTypeError(f"torch has no tensors of dtype {dtype}; convert it, or use oxtrace.annotate")
    return found


def symbolic(size: Any) -> Any:
    return size if type(size) is int else SymIntProxy(SymNode(int, size))


class _cached_property:
    """functools.cached_property without the lock that it has in Python 3.11."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self._compute = compute

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        value = instance.__dict__[self._compute.__name__] = self._compute(instance)
        return value


def _announced(method: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a call of this method show in the pass's log, as calls of torch's own methods do."""
    torchs = getattr(torch.Tensor, method.__name__)

    @functools.wraps(method)
    def announced(self: Traced, *args: Any, **kwargs: Any) -> Any:
        run = current.get()
        if run is None or run.depth:
            return method(self, *args, **kwargs)
        return run.opaque(torchs, (self, *args), kwargs, lambda: method(self, *args, **kwargs))

    return announced


def _of_its_elements(name: str) -> Callable[..., Any]:
    def method(self: Traced, *args: Any, **kwargs: Any) -> Any:
        result = getattr(self.run.concrete(self), name)(*args, **kwargs)
        if type(result) is np.ndarray and name != "__reduce_ex__":
            self.run.real.note_export(self, result)
        return result

    method.__name__ = name
    return _announced(method)


def no_layout(what: str, line: str | None = None) -> TraceError:
    return TraceError(
        f"{line or users_line()} asks for {what} of a view, and a model has no memory layout; do without it, "
        "or swap that module with wrap(..., replace=...)"
    )


def _raise_escaped(*args: Any, **kwargs: Any) -> Any:
    raise TraceError(
        "a value escaped from a run of wrapped code that is not the model, or not for all sizes: the code "
        "runs once for each side of a branch, and once more to be checked; return the value from the "
        "wrapped function instead"
    )


class Discarded(torch.Tensor):
    """What is left of a tensor that the user's code has kept from a pass that does not count."""

    __torch_function__ = classmethod(_raise_escaped)
    __oxtrace_tensor__ = _raise_escaped

    def __repr__(self) -> str:  # type: ignore[override]
        return "Discarded()"


def discarded() -> Discarded:
    return torch.empty(()).as_subclass(Discarded)


class Traced(torch.Tensor):
    """`source` is the Call that made it, of which it is result `position`, or what it was adopted from."""

    run: Run
    source: Any
    position: int = 0
    depends_on = Depends.DATA
    parameter: Any = None  # oxtrace.nn's, which is stored in the layout that its first user needs
    root = 0  # the id of the real tensor that it may be a view of
    earlier_sizes: tuple[tuple[int, tuple[Any, ...]], ...] = ()  # each up to that position in the log
    needs_gradient = False
    were_strides_read = was_offset_read = False
    _dtype: torch.dtype
    _asked: tuple[int, Any] | None = None  # about its truth, and after how many writes

    @staticmethod
    def of(run: Run, dtype: torch.dtype, source: Any) -> Traced:
        traced: Traced = _private.without_storage(Traced, dtype)
        traced.run, traced._dtype, traced.source = run, dtype, source
        return traced

    @_cached_property
    def value(self) -> Any:
        """The oxtrace Tensor. That of a weight is a clone, so that a write stays within its run."""
        return self.run.real.placed(_core.as_tensor(self.parameter, None).clone())

    @_cached_property
    def sizes(self) -> tuple[Any, ...]:
        sizes: tuple[Any, ...] = (self.value if self.parameter is None else self.parameter).shape
        if sizes is None:
            raise TraceError(f"torch needs the rank of {self.value}; declare it with oxtrace.annotate")
        return sizes[:-1] if self._dtype.is_complex else sizes  # a pair of reals stands for a complex number

    @_cached_property
    def shape(self) -> torch.Size:
        return torch.Size(map(symbolic, self.sizes))

    @property
    def is_constant(self) -> bool:
        return not self.depends_on & ~Depends.WEIGHTS

    def as_complex(self, dtype: torch.dtype) -> Traced:
        """The same result, with the last axis of its value taken for the two parts of a complex number."""
        other = Traced.of(self.run, dtype, self.source)
        vars(other).update(vars(self), _dtype=dtype)
        other.forget_shape()
        self.run.has_complex = True
        return other

    def forget_shape(self) -> None:
        vars(self).pop("sizes", None)
        vars(self).pop("shape", None)

    def sizes_at(self, position: int) -> tuple[Any, ...]:
        for end, sizes in self.earlier_sizes:
            if position <= end:
                return sizes
        return self.sizes  # type: ignore[no-any-return]

    @property
    def is_usable(self) -> bool:
        """Whether its value is in the active graph, and right for all sizes."""
        run, active = self.run, current.get()
        if run.is_open or (active is not None and active.run is run):
            return True
        is_trusted = run.trusted is None or id(self) in run.trusted
        return is_trusted and _core.active_graph() in (None, run.session.graph)

    @_cached_property
    def as_real(self) -> Any:
        """The tensor that a cache would hold in its place. Only one that follows from weights has that."""
        with _private.without_modes():
            return self.run.concrete(self) if self.run.can_evaluate(self) else _raise_escaped()

    def __oxtrace_tensor__(self) -> _core.Tensor:
        return self.value if self.is_usable else _core.as_tensor(self.as_real, None)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def real(value: Any) -> Any:
            if type(value) is Traced and not value.run.can_evaluate(value):
                current_pass()  # which raises
            return value.as_real if type(value) is Traced else value

        if current.get() is None:
            return function(*map_operands(args, real), **map_operands(kwargs or {}, real))
        return current_pass().announce(function, args, kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        run = current_run()
        if not run.depth and op is _private.aten.alias.default:
            raise TraceError(f"{users_line()} gives a tensor to torch.Tensor or its kin; use `.to(dtype)`")
        return run.call_aten(op, args, kwargs or {})

    # What follows is answered here, without a trip through torch's dispatcher.

    @property
    def dtype(self) -> torch.dtype:  # type: ignore[override]
        return self._dtype

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return _CPU

    @property
    def ndim(self) -> int:  # type: ignore[override]
        return len(self.sizes)

    def dim(self) -> int:
        return len(self.sizes)

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def numel(self) -> Any:
        count = symbolic(math.prod(self.sizes))
        if isinstance(count, SymIntProxy):
            count.node.factors = self.sizes
        return count

    def stride(self, dim: int | None = None) -> Any:
        self.were_strides_read = True
        if self.run.is_open and not self.run.depth and self.value.contiguous() is not self.value:
            self.run.unused_strides[id(self)] = users_line()
        strides = self.contiguous_strides()
        return strides if dim is None else strides[dim]

    def storage_offset(self) -> int:
        self.was_offset_read = True
        return 0

    def contiguous_strides(self) -> tuple[Any, ...]:
        return tuple(symbolic(math.prod(self.sizes[i + 1 :])) for i in range(len(self.sizes)))

    def data_ptr(self) -> int:
        """Only for telling whether two tensors are the same."""
        self._refuse_if_view("data_ptr()", self.root)
        return id(self.value)

    def _is_view(self) -> bool:
        self._refuse_if_view("_is_view()")
        return False

    @property
    def _base(self) -> None:  # type: ignore[override]
        self._refuse_if_view("_base")

    def _refuse_if_view(self, what: str, is_shared: object = False) -> None:
        if not self.run.depth and (is_shared or _core.memory_owner(self.value) is not self.value):
            raise no_layout(what)

    def __len__(self) -> int:
        if not self.sizes:
            raise TypeError("len() of a 0-d tensor")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        len(self)
        return iter(self.unbind(0))

    @_announced
    def item(self) -> Any:
        if self.run.can_evaluate(self):
            return self.run.concrete(self).item()
        _core.mark_detached(self.value)
        kind = float if self._dtype.is_floating_point else bool if self._dtype == torch.bool else int
        return number_of(SymNode(kind, self.run.call(torch.reshape, (self, ()), {}).clone()))

    def truth(self, required: bool | None = None) -> bool:
        if self.run.can_evaluate(self):
            return bool(self.run.concrete(self))
        path = current_run().path
        if self._asked is None or self._asked[0] != len(self.run.writes):
            self._asked = len(self.run.writes), path.ask(None, tensor=self, elements=self.value.clone())
        asked = self._asked[1]
        return asked if isinstance(asked, bool) else path.decide(asked, required)

    @_announced
    def __bool__(self) -> bool:
        return self.truth()

    @_announced
    def tolist(self) -> Any:
        if self.run.can_evaluate(self):
            return self.run.concrete(self).tolist()
        return [self[i].tolist() for i in range(len(self))] if self.sizes else self.item()

    def __repr__(self, **options: Any) -> str:  # type: ignore[override]
        note_text("a traced tensor")
        return f"Traced({self._dtype}, {list(self.sizes)})"

    def __format__(self, specification: str) -> str:
        note_text("a traced tensor")
        return repr(self)

    @_announced
    def __deepcopy__(self, memo: Any) -> Any:
        return self.clone()

    ndimension, nelement = dim, numel
    __int__ = _of_its_elements("__int__")
    __float__ = _of_its_elements("__float__")
    __index__ = _of_its_elements("__index__")
    __complex__ = _of_its_elements("__complex__")
    __array__ = _of_its_elements("__array__")
    numpy = _of_its_elements("numpy")
    __reduce_ex__ = _of_its_elements("__reduce_ex__")


def tensors_in(value: Any) -> Iterator[Any]:
    """The torch tensors in an argument, and those behind its symbolic numbers."""
    for item in _core.operands_in(value):
        if isinstance(item, torch.Tensor):
            yield item
        elif isinstance(item, dict):  # a subclass
            yield from tensors_in(list(item.values()))
        elif isinstance(getattr(item, "node", None), SymNode):
            yield from tensors_in(item.node.value)


def ancestry(
    tensors: list[Traced], found: dict[int, Traced] | None = None, *, first_arguments_only: bool = False
) -> dict[int, Traced]:
    """By id, the tensors and all that they were computed from. A view's base is its first argument.

    They are added to `found`, and what that holds already is not followed again.
    """
    found = {} if found is None else found
    pending = list(tensors)
    while pending:
        tensor = pending.pop()
        if id(tensor) in found or not isinstance(tensor, Traced):
            continue
        found[id(tensor)] = tensor
        if isinstance(call := tensor.source, Call):
            arguments = (*call.args, *call.kwargs.values())
            pending += tensors_in(arguments[0 if first_arguments_only else slice(None)] if arguments else ())
    return found


def evaluated(tensor: Traced, number: Callable[[Any], Any]) -> torch.Tensor:
    """What torch computes for the tensor's calls, from real tensors and a number for each symbolic one."""
    known: dict[int, list[Any]] = {}

    def evaluate(value: Any) -> Any:
        if isinstance(value, SYMBOLIC):
            return number(value)
        if not isinstance(value, Traced):
            return value
        if not isinstance(call := value.source, Call):
            return value.source.detach()
        if id(call) not in known:
            result = call.function(*map_operands(call.args, evaluate), **map_operands(call.kwargs, evaluate))
            known[id(call)] = list(tensors_in(result))
        return known[id(call)][value.position]

    return evaluate(tensor).clone()  # type: ignore[no-any-return]
