"""What every part needs of a graph. `oxtrace.Graph` adds the methods that lead to the other parts."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NoReturn, Self

from oxtrace import _core
from oxtrace._errors import ArgumentError, UnknownKeyError, suggestion
from oxtrace._ops.detached import note_detached

DEFAULT_OPSET = 21


class _Interface(dict[str, _core.Tensor]):
    """A graph's inputs or outputs. A change would not reach the graph, so it raises. A copy is plain."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ArgumentError(
            "a graph's inputs and outputs cannot be changed through this dict; declare them with g.input and "
            "g.output, rename them with g.rename, or call the graph in a new trace and keep what you need"
        )

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class BaseGraph(_core.Graph):
    _values: Any = None  # what computes its tensors on the inputs' examples
    _index: Any = None  # of its nodes and values, once someone has looked at them
    _revision = 0  # goes up when weights are replaced, so that no stale session or value is used

    def __init__(self, name: str, opset: int, /) -> None:
        self.metadata: dict[str, str] = {}

    @property
    def inputs(self) -> dict[str, _core.Tensor]:
        """The inputs by name, in order."""
        return _Interface(super().inputs)

    @property
    def outputs(self) -> dict[str, _core.Tensor]:
        """The outputs by name, in order."""
        return _Interface(super().outputs)

    def _at_exit(self, callback: Callable[[], None]) -> None:
        vars(self).setdefault("_callbacks", []).append(callback)

    def __exit__(self, *exception: object) -> None:
        for callback in reversed(vars(self).pop("_callbacks", ())):
            callback()
        super().__exit__(*exception)
        note_detached(self)

    def parameter(self, name: str, array: Any) -> _core.Tensor:
        """Declares a named weight. An array above 16 KiB is not copied, and must not change afterwards."""
        return self._parameter(name, array)

    def output(self, name: str, value: Any) -> _core.Tensor:
        """Declares an output, and returns the tensor that bears its name."""
        return self._output(name, value)

    def rename(self, names: Mapping[str, str]) -> Self:
        """Renames inputs and outputs in place, all at once, so that two can swap. Returns the graph."""
        if not isinstance(names, Mapping):
            raise ArgumentError(f"rename takes a dict from old name to new, not {type(names).__name__}")
        known = [*(name for name, _, _ in _core.parameters(self)), *self.outputs]
        for name in names.keys() - known:
            raise UnknownKeyError(f"the graph has no input or output {name!r}{suggestion(str(name), known)}")
        _core.rename(self, tuple(name for pair in names.items() for name in pair))
        self._revision += 1
        return self

    def to_bytes(self) -> bytes:
        """The serialized model. Past 2 GiB, use `save`."""
        return self._encode(self.metadata, None).to_bytes()
