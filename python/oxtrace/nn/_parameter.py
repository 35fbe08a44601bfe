"""Parameters and buffers: weights that belong to no graph, and join each trace that uses them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from oxtrace import _core, _eager
from oxtrace._arrays import as_array
from oxtrace._core import Tensor, active_graph
from oxtrace._errors import ShapeError, TraceError
from oxtrace._graph import Graph
from oxtrace._ndarray import TorchArray
from oxtrace._tensor.lowering import is_float
from oxtrace._tree import map_leaves
from oxtrace.nn._names import names_of
from oxtrace.nn._tensor_like import TensorLike
from oxtrace.nn._values import Array, Borrowed, Edited, Unfilled, Values, constant, values_of
from oxtrace.nn._weight import TRANSPOSED, Layout

if TYPE_CHECKING:
    import weakref

    from oxtrace.nn._module import Module


def _unfilled_like(result: Any) -> Any:
    return unfilled(*result.shape, dtype=result.dtype) if isinstance(result, Tensor) else result


def _initial_values(data: Any) -> Values:
    if isinstance(data, np.ndarray) and getattr(data, "_placeholder", None):
        return Unfilled(data.shape, data.dtype)
    return values_of(data)


class Parameter(TensorLike):
    """A weight. In a trace it stands for a Tensor, and is stored under its state-dict key.

    `data` is an array or a torch tensor, which is not copied if it is large. `name` fixes the weight's name
    in every graph, for a parameter that no module holds.
    """

    __slots__ = ("__dict__", "__weakref__", "_name", "_owner", "_values", "requires_grad")
    _is_module = False
    _is_buffer = False
    persistent = True
    device = "cpu"
    grad = None

    def __init__(self, data: Any = (), requires_grad: bool = True, *, name: str | None = None) -> None:
        self._values = _initial_values(data)
        self._name = name
        self._owner: weakref.ref[Module] | None = None
        self.requires_grad = requires_grad

    def __oxtrace_tensor__(self) -> Tensor:
        return self._tensor(None)

    def _tensor(self, layout: Layout | None) -> Tensor:
        graph = active_graph()
        if graph is None:
            raise TraceError("a parameter becomes a tensor only inside a trace")
        return names_of(graph).tensor(self, layout)

    def _members(self) -> Iterator[tuple[str, Parameter]]:
        yield "", self

    @property
    def _is_unfilled(self) -> bool:
        return isinstance(self._values, Unfilled)

    def _fill(self, values: Values) -> None:
        values = values.astype(self.dtype).sealed()
        if isinstance(self._values, Unfilled) and not isinstance(values, Unfilled):
            self._values.filling = values
        self._values = values

    # ---- what is known without the values

    @property
    def shape(self) -> tuple[int, ...]:
        return self._values.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._values.dtype

    @property
    def ndim(self) -> int:
        return len(self._values.shape)

    def dim(self) -> int:
        return self.ndim

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def numel(self) -> int:
        return math.prod(self.shape)

    def element_size(self) -> int:
        return self.dtype.itemsize

    def is_floating_point(self) -> bool:
        return is_float(self.dtype)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a 0-d parameter")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dtype}{list(self.shape)}{', unfilled' * self._is_unfilled})"

    # ---- reading the values

    def numpy(self) -> Array:
        """The values, read-only."""
        return self._values.read_only(self._name or repr(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def _python_values(self) -> Array:
        if active_graph() is not None:  # they would stay in the model when its weights are replaced
            raise TraceError(f"{self!r} is a tensor while tracing; for its present values, use .numpy()")
        return self.numpy()

    def item(self) -> Any:
        return self._python_values().item()

    def tolist(self) -> Any:
        return self._python_values().tolist()

    def __bool__(self) -> bool:
        return bool(self._python_values())

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    # ---- setting the values

    @property
    def data(self) -> Self:
        return self

    @data.setter
    def data(self, data: Any) -> None:
        if data is not self:
            self._check_settable()
            self._values = _initial_values(data)

    def detach(self) -> Self:
        return self

    cpu = detach

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        self.requires_grad = requires_grad
        return self

    def _check_settable(self, while_tracing: bool = True) -> None:
        if (graph := active_graph()) is not None and (names_of(graph).depth or not while_tracing):
            raise TraceError(
                f"{self!r} cannot be changed while it is traced: a model keeps no state between runs, so "
                "pass state through inputs and outputs"
            )

    def copy_(self, source: Any, non_blocking: bool = False) -> Self:
        self._check_settable()
        values = _initial_values(source)
        if isinstance(values, Unfilled):
            return self.normal_()
        if values.shape != self.shape:
            try:
                values = Borrowed(np.broadcast_to(values.array("source"), self.shape))
            except ValueError:
                raise ShapeError(f"cannot copy a tensor of shape {list(values.shape)} to {self!r}") from None
        self._fill(values)
        return self

    def fill_(self, value: Any) -> Self:
        self._check_settable()
        self._values = constant(self.shape, self.dtype, value)
        return self

    def zero_(self) -> Self:
        return self.fill_(0)

    def normal_(self, *args: Any, **kwargs: Any) -> Self:
        """Random values are never what a model should hold, so this leaves the parameter unfilled."""
        self._check_settable()
        if not self._is_unfilled:
            self._values = Unfilled(self.shape, self.dtype)
        return self

    uniform_ = bernoulli_ = exponential_ = log_normal_ = random_ = normal_

    def _update(self, change: Callable[[Tensor], Any]) -> Self:
        def changed() -> Tensor:
            change(tensor := self._tensor(None).clone())
            return tensor

        self._check_settable(while_tracing=False)
        if not self._is_unfilled:
            self._values = values_of(_eager.call_traced(changed))
        return self

    def __setitem__(self, index: Any, value: Any) -> None:
        if index is ... or (isinstance(index, slice) and index == slice(None)):
            self.copy_(value)
        else:
            self._update(lambda tensor: tensor.__setitem__(index, value))

    # ---- Tensor's operators and methods

    def _use(self, use: Callable[[Tensor], Any]) -> Any:
        if active_graph() is not None:
            return use(self._tensor(None))
        if self._is_unfilled:  # as in an initialiser's `weight.data[0].zero_()`; only the types are known
            with Graph("unfilled", _core.NEWEST_OPSET):
                return map_leaves(_unfilled_like, use(self._tensor(None)))
        return _eager.call_traced(lambda: use(self._tensor(None)))

    @property
    def T(self) -> Any:
        if self.ndim == 2 and active_graph() is not None:
            stored = self._tensor(TRANSPOSED)
            return _core.suspect(stored, stored)  # its `.contiguous()` is a copy in torch, and may be changed
        return self._use(operator.attrgetter("T"))

    def t(self) -> Any:
        return self.T if self.ndim == 2 else self._use(Tensor.t)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        parts = index if isinstance(index, tuple) else (index,)
        is_view = all(part is None or type(part) in (int, slice) for part in parts)
        if active_graph() is not None or self._is_unfilled or not is_view:
            return self._use(operator.itemgetter(index))
        # As in `bias.data[:n].fill_(1)`: a view of a copy that is the parameter's from now on.
        if type(self._values) is not Edited:
            self._values = Edited(self.numpy().copy())
        return self._values.array("")[(*parts, ...)].view(TorchArray)

    def __getstate__(self) -> tuple[Any, ...]:
        slots = {"_name": self._name, "_owner": None, "_values": self._values}
        return self.__dict__ or None, slots | {"requires_grad": self.requires_grad}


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
        return weight._tensor(layout)
    if isinstance(weight, Tensor) or hasattr(type(weight), "__oxtrace_tensor__"):
        return layout.store(_core.as_tensor(weight, None))
    return _core.as_tensor(layout.store(as_array(weight)), None)


def unfilled(*shape: int, device: Any = None, dtype: Any = None) -> Parameter:
    """A layer's weight. A model is on no device, so any is fine."""
    sizes = tuple(map(operator.index, shape))
    if sizes and min(sizes) < 0:
        raise ShapeError(f"a parameter cannot have the shape {list(sizes)}")
    return Parameter(Unfilled(sizes, _core.as_dtype(np.float32 if dtype is None else dtype)))
