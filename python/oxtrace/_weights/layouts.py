"""A parameter as one graph stores it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from oxtrace import _core
from oxtrace._data.borrowed import in_pieces
from oxtrace._errors import DTypeError, ShapeError
from oxtrace._tensor.lowering import is_float
from oxtrace._weights.sources import Array, LazyValues
from oxtrace._weights.storage import values_of


class Layout:
    """How a model stores a weight whose torch layout ONNX cannot use; this one transposes.

    Both ways take arrays and Tensors. `number` is what the core knows it by.
    """

    number = _core.LAYOUT_TRANSPOSED

    def store(self, weight: Any) -> Any:
        return weight.T

    def restore(self, stored: Any) -> Any:
        return stored.T

    def stored_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[::-1]

    def can_restore(self, shape: tuple[int, ...]) -> bool:
        return True


class Gates(Layout):
    """ONNX orders a recurrent layer's gates otherwise than torch, behind a dim for the direction."""

    def __init__(self, number: int, order: list[int]) -> None:
        self.number, self._order = number, order
        self._inverse = [order.index(gate) for gate in range(len(order))]

    def store(self, weight: Any) -> Any:
        return weight.reshape(len(self._order), -1)[self._order].reshape(1, *weight.shape)

    def restore(self, stored: Any) -> Any:
        return stored.reshape(len(self._order), -1)[self._inverse].reshape(stored.shape[1:])

    def stored_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (1, *shape)

    def can_restore(self, shape: tuple[int, ...]) -> bool:
        return len(shape) > 1 and shape[0] == 1 and all(shape) and shape[1] % len(self._order) == 0


class Channels(Layout):
    """A vector that broadcasts along the channels of images."""

    number = _core.LAYOUT_CHANNELS

    def store(self, weight: Any) -> Any:
        return weight.reshape(-1, 1, 1)

    def restore(self, stored: Any) -> Any:
        return stored.reshape(-1)

    def stored_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape, 1, 1)

    def can_restore(self, shape: tuple[int, ...]) -> bool:
        return shape[1:] == (1, 1)


TRANSPOSED, CHANNELS, RNN = Layout(), Channels(), Gates(_core.LAYOUT_RNN, [0])
GRU, LSTM = Gates(_core.LAYOUT_GRU, [1, 0, 2]), Gates(_core.LAYOUT_LSTM, [0, 3, 1, 2])
LAYOUTS = {layout.number: layout for layout in (TRANSPOSED, CHANNELS, RNN, GRU, LSTM)}


class Weight(NamedTuple):
    """What the core asks for a weight's data, and what `g.state_dict` asks for its torch layout."""

    name: str
    values: LazyValues
    layout: Layout | None
    is_buffer: bool
    is_persistent: bool

    def array(self) -> Array:
        array = self.values.array(self.name)
        return self.layout.store(array) if self.layout else array

    def pieces(self) -> Iterable[Array]:
        if self.layout is None or self.layout is TRANSPOSED:
            return self.values.pieces(self.name, TRANSPOSED.store if self.layout else None)
        return in_pieces(self.array())

    def torch_array(self) -> Array:
        return self.values.read_only(self.name)

    def refilled(self, key: str, data: Any) -> Weight:
        """The same weight with other values, given in torch's layout."""
        old, new = self.values, values_of(data)
        dtype_fits = new.dtype == old.dtype or (is_float(new.dtype) and is_float(old.dtype))
        if new.shape != old.shape or not dtype_fits:
            raise (ShapeError if new.shape != old.shape else DTypeError)(
                f"the weight '{key}' must be {old.dtype}{list(old.shape)}, not {new.dtype}{list(new.shape)}"
            )
        return self._replace(values=new.astype(old.dtype))
