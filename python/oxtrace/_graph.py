"""The Python half of Graph: public methods that leave their work to the core or to one module."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from typing import IO, TYPE_CHECKING, Any, NoReturn, Self

from oxtrace import _call, _core, _weights
from oxtrace._errors import ArgumentError, UnknownKeyError, require, suggestion
from oxtrace._tensor import table  # noqa: F401  # gives Tensor its methods
from oxtrace._types import ShapeLike, from_type_proto, is_proto

if TYPE_CHECKING:
    import onnx
    import onnx_ir
    from numpy.typing import NDArray

    from oxtrace._formats import Format
    from oxtrace._values import Values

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


class Graph(_core.Graph):
    """An ONNX graph, from `oxtrace.trace` or `oxtrace.load`."""

    __module__ = "oxtrace"
    _values: Values | None = None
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

    def input(
        self, name: str, dtype: Any = None, shape: ShapeLike | None = None, *, example: Any = None
    ) -> _core.Tensor:
        """Declares an input. A dim is an int, a name, a Dim, or None. `example` supplies what is left out."""
        dtype = from_type_proto(dtype) if is_proto(dtype, "TypeProto") else dtype
        if example is not None:
            from oxtrace._values import input_with_example

            return input_with_example(self, name, dtype, shape, example)
        if dtype is None:
            raise ArgumentError(f"the input {name!r} needs a dtype or an example")
        return self._input(name, dtype, shape)

    def parameter(self, name: str, array: Any) -> _core.Tensor:
        """Declares a named weight. An array above 16 KiB is not copied, and must not change afterwards."""
        return self._parameter(name, array)

    def output(self, name: str, value: Any) -> _core.Tensor:
        """Declares an output, and returns the tensor that bears its name."""
        return self._output(name, value)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """In a trace, records this graph on the arguments; outside one, runs it on arrays."""
        return _call.call(self, args, kwargs)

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

    def state_dict(self) -> dict[str, NDArray[Any]]:
        """The named weights, as read-only arrays."""
        return _weights.state_dict(self)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Replaces some or all of the weights, each by an array of the same dtype and shape."""
        _weights.load_state_dict(self, state)

    def run(
        self,
        feeds: Mapping[str, Any],
        *,
        providers: Iterable[Any] | None = None,
        custom_op_libraries: Iterable[Any] | None = None,
    ) -> dict[str, Any]:
        """Computes the outputs, by name, from arrays for the inputs. The options are `set_engine`'s."""
        from oxtrace import _engine, _run

        return _run.run(self, feeds, _engine.chosen_settings(providers, custom_op_libraries))

    def to_bytes(self) -> bytes:
        """The serialized model. Past 2 GiB, use `save`."""
        return self._encode(self.metadata, None).to_bytes()

    def to_proto(self) -> onnx.ModelProto:
        """The model as an `onnx.ModelProto`. Past 2 GiB, use `save`."""
        model: onnx.ModelProto = require("onnx", "onnx", "to_proto").ModelProto.FromString(self.to_bytes())
        return model

    def to_ir(self) -> onnx_ir.Model:
        """The model as an `onnx_ir.Model`, which shares the large weights."""
        require("onnx_ir", "onnx", "to_ir")
        from oxtrace._to_ir import to_ir

        return to_ir(self)

    def save(
        self,
        path: str | os.PathLike[str] | IO[bytes],
        format: Format | None = None,
        *,
        external_data: bool | None = None,
    ) -> None:
        """Writes the model atomically: as one file, or past 2 GiB with its weights in `path.data`.

        As in `onnx.save`, `path` may be a file object, and without a `format` the extension tells it.
        """
        from oxtrace._save import save

        save(self, path, format, external_data)

    def summary(self, depth: int | None = None) -> str:
        """A table by scope, down to `depth`: output shapes, nodes, parameters and their bytes."""
        from oxtrace._summary import summary

        return summary(self, depth)

    def to_svg(self, depth: int | None = None) -> str:
        """A picture, drawn by Graphviz. Scopes below `depth`, or those of a large graph, are collapsed."""
        from oxtrace._picture import to_svg

        return to_svg(self, depth)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle is the model as it is now, loaded again."""
        from oxtrace._load import load

        return load, (self.to_bytes(),)

    def _repr_svg_(self) -> str | None:
        try:
            return self.to_svg()
        except ImportError:
            return None  # a notebook then shows the repr

    def __str__(self) -> str:
        """ONNX's text syntax. Past 64 KiB of weights in all, those of 1 KiB and more are elided."""
        require("onnx", "onnx", "Printing a graph")
        from oxtrace._text import to_text

        return to_text(self)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(
                f"{name}: {_core.type_text(self, _core.value_id(value))}" for name, value in part.items()
            )
            for part in (self.inputs, self.outputs)
        )
        return f"<Graph {self.name}({inputs}) -> ({outputs})>"


def trace(
    name: str = "main",
    opset: int = DEFAULT_OPSET,
    eager: bool = False,
    *,
    check_finite: bool = False,
    guards: bool = True,
) -> Graph:
    """A context manager that records the op calls in its block, and gives the Graph.

    With `eager`, each op is computed on the inputs' examples as it is recorded. `check_finite` does that too,
    and stops at the first NaN or infinity. With `guards`, the model checks what tracing relied on when it
    runs, and treats NaN and bad indices as PyTorch does. Without them you vouch for the inputs.
    """
    graph = Graph(name, opset)
    if not guards:
        graph._omit_guards()
    if eager or check_finite:
        from oxtrace._values import make_eager

        make_eager(graph, check_finite)
    return graph
