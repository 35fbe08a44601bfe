"""A parameter as one graph stores it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from oxtrace._errors import DTypeError, ShapeError
from oxtrace.nn._values import Array, Values, is_floating, values_of


class Layout(NamedTuple):
    """How a model stores a weight whose torch layout ONNX cannot use. Both ways take arrays and Tensors."""

    store: Callable[[Any], Any]
    restore: Callable[[Any], Any]
    stored_shape: Callable[[tuple[int, ...]], tuple[int, ...]]


def _transpose(matrix: Any) -> Any:
    return matrix.T


TRANSPOSED = Layout(_transpose, _transpose, lambda shape: shape[::-1])


class Weight(NamedTuple):
    """What the core asks for a weight's data, and what `g.state_dict` asks for its torch layout."""

    name: str
    values: Values
    layout: Layout | None
    is_buffer: bool
    is_persistent: bool

    def array(self) -> Array:
        array = self.values.array(self.name)
        return self.layout.store(array) if self.layout else array

    def pieces(self) -> Iterable[Array]:
        return self.values.pieces(self.name, self.layout.store if self.layout else None)

    def torch_array(self) -> Array:
        return self.values.read_only(self.name)

    def refilled(self, key: str, data: Any) -> Weight:
        """The same weight with other values, given in torch's layout."""
        old, new = self.values, values_of(data)
        problem = f"the weight '{key}' must be {old.dtype}{list(old.shape)}, not {new.dtype}{list(new.shape)}"
        if new.shape != old.shape:
            raise ShapeError(problem)
        if new.dtype != old.dtype and not (is_floating(new.dtype) and is_floating(old.dtype)):
            raise DTypeError(problem)
        return self._replace(values=new.astype(old.dtype).sealed())
