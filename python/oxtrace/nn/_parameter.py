"""Parameters and buffers: weights that belong to no graph, and join each trace that uses them."""

from __future__ import annotations

import copy
import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from oxtrace import _core
from oxtrace._compute import eager
from oxtrace._compute.ndarray import TorchArray, basic_index, diagonal, unfold
from oxtrace._core import Tensor, active_graph
from oxtrace._data.arrays import as_array, is_torch_tensor
from oxtrace._data.strides import View, dense, inverse
from oxtrace._errors import ShapeError, TraceError
from oxtrace._tensor import placement
from oxtrace._tensor.complex_tensor import tensor_or_complex
from oxtrace._tensor.lowering import is_float
from oxtrace._tree import map_leaves
from oxtrace._weights.layouts import TRANSPOSED, Layout
from oxtrace._weights.sources import Array, LazyValues, Unfilled, part_of, sealed
from oxtrace._weights.storage import Storage, storage_of
from oxtrace.nn._names import GraphNames, names_of
from oxtrace.nn._tensor_like import TensorLike

if TYPE_CHECKING:
    import weakref

    from oxtrace.nn._module import Module


def _broadcast(shape: tuple[int, ...], target: tuple[int, ...]) -> View | None:
    """As torch assigns, which also drops leading dims of 1."""
    extra = max(len(shape) - len(target), 0)
    if math.prod(shape[:extra]) != 1:
        return None
    try:
        return dense(shape[extra:]).through(lambda array: np.broadcast_to(array, target))
    except ValueError:
        return None


def _as_numpy(key: Any) -> Any:
    return map_leaves(lambda x: as_array(x) if isinstance(x, Parameter) or is_torch_tensor(x) else x, key)


class Parameter(TensorLike):
    """A weight. In a trace it stands for a Tensor, and is stored under its state-dict key.

    `data` is an array, a torch tensor or a parameter, whose memory it shares. `name` fixes the weight's name
    in every graph, for a parameter that no module holds.
    """

    __slots__ = ("__dict__", "__weakref__", "_name", "_owner", "_storage", "_view", "requires_grad")
    _is_module = False
    _is_buffer = False
    _is_detached = False  # while it was traced
    _origin: Parameter | None = None  # of an alias, which is the same weight if it shows the same elements
    persistent = True
    device = placement.device()
    _is_torch_like = True
    grad = None
    is_cuda = is_meta = False

    def __init__(self, data: Any = (), requires_grad: bool = True, *, name: str | None = None) -> None:
        self._storage, self._view = storage_of(data)
        self._name = name
        self._owner: weakref.ref[Module] | None = None
        self.requires_grad = requires_grad

    def __oxtrace_tensor__(self) -> Tensor:
        return self._tensor(None, is_kept=False)

    def _tensor(self, layout: Layout | None, is_kept: bool = True) -> Tensor:
        graph = active_graph()
        if graph is None:
            raise TraceError("a parameter becomes a tensor only inside a trace")
        tensor = names_of(graph).tensor(self, layout, is_kept)
        if self._is_detached:
            _core.mark_detached(tensor)
        return tensor

    def _members(self) -> Iterator[tuple[str, Parameter]]:
        yield "", self

    @property
    def _is_unfilled(self) -> bool:
        return not self._storage.is_filled(self._view)

    @property
    def _title(self) -> str:
        return self._name or repr(self)

    # ---- what is known without the values

    @property
    def shape(self) -> tuple[int, ...]:
        """The sizes, as a tuple of ints."""
        return self._view.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy dtype of the elements."""
        return self._storage.dtype

    @property
    def ndim(self) -> int:
        """The number of dims."""
        return len(self._view.shape)

    def dim(self) -> int:
        """The number of dims."""
        return self.ndim

    def size(self, dim: int | None = None) -> Any:
        """The shape, or the size of one dim."""
        return self.shape if dim is None else self.shape[dim]

    def numel(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    def element_size(self) -> int:
        """The bytes of one element."""
        return self.dtype.itemsize

    def is_floating_point(self) -> bool:
        """Whether the dtype is a real floating-point one."""
        return is_float(self.dtype)

    def is_complex(self) -> bool:
        """Whether the dtype is a complex one."""
        return self.dtype.kind == "c"

    def is_contiguous(self) -> bool:
        """Whether the elements lie in memory in row-major order, without gaps."""
        return self._view.is_contiguous

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a 0-d parameter")
        return self.shape[0]

    def __repr__(self) -> str:
        state = ", unfilled" if self._is_unfilled else ""
        return f"{type(self).__name__}({self.dtype}{list(self.shape)}{state})"

    # ---- reading the values

    def numpy(self) -> Array:
        """A read-only array that follows later writes to the parameter's memory."""
        return self._storage.shared(self._view, self._title)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        array = self._storage.array(self._view, self._title) if copy else self.numpy()
        return np.array(array, dtype, copy=copy)

    def _python_values(self) -> Array:
        if active_graph() is not None:  # they would stay in the model when its weights are replaced
            raise TraceError(f"{self!r} is a tensor while tracing; for its present values, use .numpy()")
        return self._storage.array(self._view, self._title)

    def item(self) -> Any:
        """The only element, as a Python number. Raises inside a trace."""
        return self._python_values().item()

    def tolist(self) -> Any:
        """The present values, as nested lists. Raises inside a trace."""
        return self._python_values().tolist()

    def __bool__(self) -> bool:
        return bool(self._python_values())

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    # ---- aliases

    def _alias(self, view: View) -> Alias:
        return Alias(self, view)

    @property
    def data(self) -> Parameter:
        """An alias of the same memory. Assigning to it makes the parameter share the new value's."""
        return self.detach()

    @data.setter
    def data(self, data: Any) -> None:
        storage, view = storage_of(data)
        if storage is not self._storage or view != self._view:
            self._check_settable()
            self._become(storage, view)

    def _become(self, storage: Storage, view: View) -> None:
        self._storage.hand_over(self._view, storage, view)
        self._storage, self._view = storage, view

    def _laid_out_anew(self, values: Callable[[View], LazyValues]) -> tuple[Storage, View]:
        """A storage of its own, in which the axes keep their order in memory."""
        order = self._view.order
        ordered = self._view.permuted(order)
        return Storage(values(ordered)), dense(ordered.shape).permuted(inverse(order))

    def _cast(self, dtype: np.dtype[Any]) -> None:
        if dtype != self.dtype:
            self._storage, self._view = self._laid_out_anew(lambda v: self._storage.values(v).astype(dtype))

    def detach(self) -> Parameter:
        """An alias of the same memory, which a module does not take for a parameter."""
        alias = self._alias(self._view)
        if active_graph() is not None:
            alias._is_detached = True
        return alias

    def cpu(self) -> Self:
        """Returns the parameter, which is on no device."""
        return self

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Sets the attribute, which has no effect on a model."""
        self.requires_grad = requires_grad
        return self

    @property
    def T(self) -> Any:
        """A view with the dims reversed. In a trace a matrix is stored that way, so it takes no node."""
        if self.ndim == 2 and active_graph() is not None:
            return _core.in_memory(self._tensor(TRANSPOSED), self._view.strides[::-1], True)
        return self._use(operator.attrgetter("T"))

    def t(self) -> Any:
        """A view of a matrix with its two dims swapped; see `T`."""
        return self.T if self.ndim == 2 else self._use(Tensor.t)

    def _strided(self, name: str, function: Callable[..., Array], /, *args: Any, **kwargs: Any) -> Any:
        if active_graph() is not None:
            return getattr(self._tensor(None), name)(*args, **kwargs)
        return self._alias(self._view.through(lambda array: function(array, *args, **kwargs)))

    def diagonal(self, *args: Any, **kwargs: Any) -> Any:
        """A view of a diagonal, with the arguments of `Tensor.diagonal`."""
        return self._strided("diagonal", diagonal, *args, **kwargs)

    def unfold(self, *args: Any, **kwargs: Any) -> Any:
        """A view of sliding windows, with the arguments of `Tensor.unfold`."""
        return self._strided("unfold", unfold, *args, **kwargs)

    def _part(self, index: Any) -> Alias | None:
        """None unless the index gives a view."""
        key = basic_index(_as_numpy(index))
        return None if key is None else self._alias(self._view.through(operator.itemgetter(key)))

    def __getitem__(self, index: Any) -> Any:
        part = self._part(index) if active_graph() is None else None
        return self._use(operator.itemgetter(index)) if part is None else part

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    # ---- setting the values

    def _check_settable(self, while_tracing: bool = True) -> None:
        if (graph := active_graph()) is not None and (names_of(graph).depth or not while_tracing):
            raise TraceError(
                f"{self!r} cannot be changed while it is traced: a model keeps no state between runs, so "
                "pass state through inputs and outputs"
            )

    def _copy(self, storage: Storage, view: View) -> None:
        if storage is self._storage and view == self._view:
            return
        spread = None if view.shape == self.shape else _broadcast(view.shape, self.shape)
        if spread is None and view.shape != self.shape:
            raise ShapeError(f"cannot copy a tensor of shape {list(view.shape)} to {self!r}")
        if not storage.is_filled(view):
            self._storage.clear(self._view)
            return
        values = storage.values(view).astype(self.dtype)
        self._storage.write(self._view, part_of(values, spread) if spread else values, self._name or "source")

    def _load(self, source: Parameter | Array) -> None:
        """`source` has the same shape."""
        if isinstance(source, Parameter):
            self._copy(source._storage, source._view)
        else:
            self._storage.write(self._view, sealed(source).astype(self.dtype), self._name or "source")

    def copy_(self, source: Any, non_blocking: bool = False) -> Self:
        """Sets the values to those of `source`, broadcast and cast. Raises inside a traced `forward`."""
        self._check_settable()
        is_number = isinstance(source, int | float | complex)  # which must not be rounded to float32 first
        self._copy(*storage_of(np.asarray(source) if is_number else source))
        return self

    def fill_(self, value: Any) -> Self:
        """Sets every element to `value`."""
        return self.copy_(value)

    def zero_(self) -> Self:
        """Sets every element to 0."""
        return self.fill_(0)

    def normal_(self, *args: Any, **kwargs: Any) -> Self:
        """Random values are never what a model should hold, so this leaves the parameter unfilled."""
        self._check_settable()
        self._storage.clear(self._view)
        return self

    uniform_ = bernoulli_ = exponential_ = log_normal_ = random_ = normal_

    def _change(self, change: Callable[[TorchArray], Any]) -> Self:
        self._check_settable(while_tracing=False)
        if self._is_unfilled:
            self._storage.clear(self._view)
        else:
            change(self._storage.writable(self._view, self._title).view(TorchArray))
        return self

    def _update(self, change: Callable[[Tensor], Any]) -> Self:
        return self._change(lambda array: eager.call_traced(change, array))

    def _reshape(self, name: str, /, *args: Any, **kwargs: Any) -> Self:
        self._check_settable(while_tracing=False)
        self._view = getattr(self, name)(*args, **kwargs)._view
        return self

    def __setitem__(self, index: Any, value: Any) -> None:
        if (part := self._part(index)) is not None:
            part.copy_(value)
        else:
            self._change(lambda array: array.__setitem__(_as_numpy(index), _as_numpy(value)))

    # ---- Tensor's operators and methods

    def _use(self, use: Callable[..., Any], *before: Any) -> Any:
        if (graph := active_graph()) is not None:
            if self.dtype.kind != "c":
                return use(*before, self._tensor(None))
            # ONNX cannot take a complex weight apart. The parts are constants, so the graph has no such key.
            names_of(graph).keys.pop(names_of(graph).path(self), None)
            return use(*before, tensor_or_complex(np.array(self)))
        if self._is_unfilled:  # as in an initialiser's `weight.data * 2`; only the types are known
            return eager.call_without_values(_unfilled_like, use, *before, self)
        return eager.call_traced(use, *before, self)

    def __getstate__(self) -> tuple[Any, ...]:
        slots = {name: getattr(self, name) for name in ("_name", "_storage", "_view", "requires_grad")}
        return self.__dict__ or None, slots | {"_owner": None}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """As in torch, copies of buffers and views that shared memory do so again, and of parameters not."""
        twin = memo[id(self)] = copy.copy(self)
        twin.__dict__ = copy.deepcopy(self.__dict__, memo)
        if isinstance(self, Buffer | Alias) and self._storage.is_filled(dense((self._storage.size,))):
            twin._storage = copy.deepcopy(self._storage, memo)
        else:
            twin._storage, twin._view = self._laid_out_anew(self._storage.copied)
        return twin


class Alias(Parameter):
    """What torch gives as a plain tensor for `p.data`, `p[0]` or `p.T`. A module takes it for no member."""

    __slots__ = ("_origin",)
    persistent = False

    def __init__(self, origin: Parameter, view: View) -> None:
        self._storage, self._view = origin._storage, view
        self._name, self._owner, self.requires_grad = None, None, False
        self._origin = origin._origin if isinstance(origin, Alias) else origin

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __getstate__(self) -> tuple[Any, ...]:
        attributes, slots = super().__getstate__()
        return attributes, slots | {"_origin": None}


class Buffer(Parameter):
    """A weight that is not trained. One that is not persistent is left out of the state dict."""

    __slots__ = ()
    _is_buffer = True

    def __init__(self, data: Any = (), *, persistent: bool = True, name: str | None = None) -> None:
        super().__init__(data, False, name=name)
        self.persistent = persistent


def in_layout(weight: Any, layout: Layout) -> Any:
    """Any weight as an operand in another layout, with no node unless it is a Tensor."""
    if isinstance(weight, Parameter):
        return weight._tensor(layout, is_kept=False)
    if isinstance(weight, Tensor) or hasattr(type(weight), "__oxtrace_tensor__"):
        return layout.store(_core.as_tensor(weight, None))
    return _core.as_tensor(layout.store(as_array(weight)), None)


def turned_table(weight: Any) -> Any:
    """An embedding's weight. If a linear layer is tied to it, it is stored as that layer reads it.

    A product such as `x @ weight.T` shows only later. So a Transpose is recorded ahead of the lookup, for
    that product to share, and at the end of the trace it can turn the weight back.
    """
    graph = active_graph()
    if not isinstance(weight, Parameter) or graph is None or weight.ndim != 2:
        return weight
    names = names_of(graph)
    if names.is_new(weight):
        names.tables[id(weight)] = weight
        if names.has_tied_layer(weight):
            return weight._tensor(TRANSPOSED, is_kept=False).T
        graph._at_exit(functools.partial(_store_transposed, names, weight._tensor(None, is_kept=False)))
    if id(weight) in names.tables:  # each time, since a call may have been taken back
        weight._tensor(TRANSPOSED, is_kept=False)
    return weight


def _store_transposed(names: GraphNames, table: Tensor) -> None:
    names.pin_read()  # while `table` is still the weight
    _core.store_transposed(table, _core.weight_provider(table)._replace(layout=TRANSPOSED))


def is_table(weight: Any) -> bool:
    graph = active_graph()
    return graph is not None and id(weight) in names_of(graph).tables


def _unfilled_like(tensor: Tensor) -> Parameter:
    return unfilled(*tensor.shape, dtype=tensor.dtype).detach()


def unfilled(*shape: int, device: Any = None, dtype: Any = None) -> Parameter:
    """A layer's weight. A model is on no device, so any is fine."""
    sizes = tuple(map(operator.index, shape))
    if sizes and min(sizes) < 0:
        raise ShapeError(f"a parameter cannot have the shape {list(sizes)}")
    return Parameter(Unfilled(sizes, _core.as_dtype(np.float32 if dtype is None else dtype)))
