"""Graph, `trace` and `load`. Each leaves its work to the core or to one part."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any

from oxtrace import _core
from oxtrace._data import dtypes  # noqa: F401  # every trace needs it
from oxtrace._errors import ArgumentError, require
from oxtrace._ops import detached
from oxtrace._ops.base_graph import DEFAULT_OPSET, BaseGraph
from oxtrace._ops.call import in_order
from oxtrace._tensor import table  # noqa: F401  # gives Tensor its methods
from oxtrace._types import ShapeLike, from_type_proto, is_proto

if TYPE_CHECKING:
    import onnx
    import onnx_ir
    from numpy.typing import NDArray

    from oxtrace._compute.compare import GraphComparison
    from oxtrace._inspect.nodes import Node
    from oxtrace._io.formats import Format


class Graph(BaseGraph):
    """An ONNX graph, from `oxtrace.trace` or `oxtrace.load`.

    `metadata` is a dict of strings that you may change, and that is written as the model's metadata.
    """

    __module__ = "oxtrace"

    def input(
        self, name: str, dtype: Any = None, shape: ShapeLike | None = None, *, example: Any = None
    ) -> _core.Tensor:
        """Declares an input. A dim is an int, a name, a Dim, or None. `example` supplies what is left out."""
        dtype = from_type_proto(dtype) if is_proto(dtype, "TypeProto") else dtype
        if example is not None:
            from oxtrace._compute.examples import input_with_example

            return input_with_example(self, name, dtype, shape, example)
        if dtype is None:
            raise ArgumentError(f"the input {name!r} needs a dtype or an example")
        return self._input(name, dtype, shape)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """In a trace, records this graph on the arguments; outside one, runs it on arrays."""
        arguments = in_order(self, args, kwargs)
        if _core.active_graph() is None:
            from oxtrace._compute.eager import call_graph

            return call_graph(self, arguments)
        outputs = _core.inline(self, arguments)
        if whose := self.metadata.get(detached.KEY):
            detached.mark_detached(arguments if whose == detached.INPUTS else outputs)
        return outputs[0] if len(outputs) == 1 else outputs

    @property
    def nodes(self) -> Sequence[Node]:
        """The main graph's nodes in execution order, read-only. A body's are in its node's attribute."""
        from oxtrace._inspect.nodes import index_of

        return index_of(self).body()

    @property
    def values(self) -> Mapping[str, _core.Tensor]:
        """Each tensor by the name that it is written under, with its inferred dtype and shape."""
        from oxtrace._inspect.nodes import Values, index_of

        return Values(index_of(self))

    def compare(
        self, other: Graph, feeds: Mapping[str, Any], *, tolerance: float | None = None
    ) -> GraphComparison:
        """Runs both graphs on the `feeds`, and compares the values that have one name in both.

        `tolerance` is relative to each value's largest element: by default 1e-4, and more for 16-bit floats.
        """
        from oxtrace._compute.compare import compare_graphs

        return compare_graphs(self, other, feeds, tolerance)

    def extract(
        self, outputs: Iterable[str | _core.Tensor], inputs: Iterable[str | _core.Tensor] | None = None
    ) -> Graph:
        """A new graph with only the part that computes the `outputs`, which are names of values or tensors.

        The values in `inputs` become its first inputs. This graph's own inputs follow, if it needs them.
        """
        from oxtrace._derive.extract import extract

        return extract(self, outputs, inputs)

    def with_shapes(self, shapes: Mapping[str, ShapeLike]) -> Graph:
        """A new graph whose inputs have these `shapes`, by name. A named size changes in all inputs.

        Where a size of 1 is freed, the new graph computes each slice along that axis as this one does. If a
        node prevents that, this raises and names the node.
        """
        from oxtrace._derive.shapes import with_shapes

        return with_shapes(self, shapes)

    def to(self, dtype: Any, *, keep: Iterable[str | _core.Op] = (), keep_io: bool = True) -> Graph:
        """A new graph in the `dtype` float16, bfloat16 or float32. What would overflow stays in float32.

        `keep` lists ops and scopes that stay as they are. With `keep_io`, so do the inputs and outputs.
        """
        from oxtrace._derive.precision import to

        return to(self, dtype, keep, keep_io)

    def replace(self, what: Any, function: Callable[..., Any]) -> Graph:
        """A new graph, in which each match of `what` is swapped for what `function` traces.

        `what` is an op (the function gets its inputs, and its attributes by keyword), a value's name (it gets
        the value), or a pattern such as `lambda x: x * op.Sigmoid(x)` (it gets the same arguments). Returning
        None keeps a match. If nothing matches, this raises.
        """
        from oxtrace._derive.replace import replace

        return replace(self, what, function)

    def optimize(self, target: str = "onnx") -> Graph:
        """A new graph that computes the same, but for rounding, in fewer and faster nodes.

        The `target` "onnx" adds only standard ops of the graph's opset. "onnxruntime" may also use that
        runtime's own.
        """
        from oxtrace._derive.optimize import optimize

        return optimize(self, target)

    def quantize(
        self, dtype: Any, *, block_size: int | None = None, keep: Iterable[str | _core.Op] = ()
    ) -> Graph:
        """A new graph whose matrices and embeddings have the `dtype` "int8" or "int4", in standard ops.

        "int8" has a scale for each channel, and multiplies integers. "int4", and "int8" with a `block_size`,
        have a scale for each block, and only store integers. `keep` lists ops and scopes that stay.
        """
        from oxtrace._derive.quantize import quantize

        return quantize(self, dtype, block_size, keep)

    def state_dict(self) -> dict[str, NDArray[Any]]:
        """The named weights, as read-only arrays."""
        from oxtrace._weights.state_dict import state_dict

        return state_dict(self)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Replaces some or all of the weights, each by an array of the same dtype and shape."""
        from oxtrace._weights.state_dict import load_state_dict

        load_state_dict(self, state)

    def run(
        self,
        feeds: Mapping[str, Any],
        *,
        providers: Iterable[Any] | None = None,
        custom_op_libraries: Iterable[Any] | None = None,
    ) -> dict[str, Any]:
        """Computes the outputs, by name, from arrays for the inputs. The options are `set_engine`'s."""
        from oxtrace._compute import engine, run

        return run.run(self, feeds, engine.chosen_settings(providers, custom_op_libraries))

    def to_proto(self) -> onnx.ModelProto:
        """The model as an `onnx.ModelProto`. Past 2 GiB, use `save`."""
        model: onnx.ModelProto = require("onnx", "onnx", "to_proto").ModelProto.FromString(self.to_bytes())
        return model

    def to_ir(self) -> onnx_ir.Model:
        """The model as an `onnx_ir.Model`, which shares the large weights."""
        require("onnx_ir", "onnx", "to_ir")
        from oxtrace._io.to_ir import to_ir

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
        from oxtrace._io.save import save

        save(self, path, format, external_data)

    def summary(self, depth: int | None = None) -> str:
        """A table by scope, down to `depth`: output shapes, nodes, parameters and their bytes."""
        from oxtrace._display.summary import summary

        return summary(self, depth)

    def to_svg(self, depth: int | None = None) -> str:
        """A picture, drawn by Graphviz. Scopes below `depth`, or those of a large graph, are collapsed."""
        from oxtrace._display.picture import to_svg

        return to_svg(self, depth)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle is the model as it is now, loaded again."""
        return load, (self.to_bytes(),)

    def _repr_svg_(self) -> str | None:
        try:
            return self.to_svg()
        except ImportError:
            return None  # a notebook then shows the repr

    def __str__(self) -> str:
        """ONNX's text syntax. Past 64 KiB of weights in all, those of 1 KiB and more are elided."""
        require("onnx", "onnx", "Printing a graph")
        from oxtrace._display.text import to_text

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
        from oxtrace._compute.examples import make_eager

        make_eager(graph, check_finite)
    return graph


def load(
    source: str | os.PathLike[str] | IO[bytes] | bytes | onnx.ModelProto | onnx_ir.Model,
    format: Format | None = None,
) -> Graph:
    """A model as a Graph, which can be called, edited and saved. Large weights stay in their files.

    Without a `format`, the file's extension tells it, as in `onnx.load`.
    """
    from oxtrace._io.load import load_as

    return load_as(Graph, source, format)
