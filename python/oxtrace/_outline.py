"""A graph as its summary and its picture see it: nodes in scopes, and the typed values between them."""

from __future__ import annotations

import collections
import contextlib
import itertools
import math
import re
from collections.abc import Iterable, MutableMapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import onnx

from oxtrace._text import skeleton, subgraphs

if TYPE_CHECKING:
    from oxtrace._graph import Graph

Scope = tuple[str, ...]

_LITERAL = re.compile(r"const\.\d+_*")
_DTYPE_NAMES = {number: name.lower() for name, number in onnx.TensorProto.DataType.items()}
_DTYPE_NAMES |= {onnx.TensorProto.FLOAT: "float32", onnx.TensorProto.DOUBLE: "float64"}


@dataclass(eq=False, slots=True)
class Weight:
    name: str
    type: str
    count: int
    size: int  # in bytes


@dataclass(eq=False, slots=True)
class Item:
    kind: str  # "node", "input", "output", or "argument" of a body
    label: str
    scope: Scope
    reads: list[Edge] = field(default_factory=list)
    writes: list[Edge] = field(default_factory=list)
    weights: list[Weight] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Edge:
    source: Item
    type: str


def printable(text: str | bytes) -> str:
    """With line breaks, terminal codes and the like spelled out. protobuf gives bytes for broken UTF-8."""
    text = text.decode(errors="backslashreplace") if isinstance(text, bytes) else text
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _type_text(proto: onnx.TypeProto) -> str:
    kind = proto.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        return f"{kind.removesuffix('_type')}({_type_text(getattr(proto, kind).elem_type)})"
    if kind != "tensor_type":
        return kind.removesuffix("_type") if kind else "?"
    tensor = proto.tensor_type
    dims = (
        str(d.dim_value) if d.HasField("dim_value") else printable(d.dim_param) or "?"
        for d in tensor.shape.dim
    )
    return (
        f"{_DTYPE_NAMES.get(tensor.elem_type, '?')}[{', '.join(dims) if tensor.HasField('shape') else '...'}]"
    )


def _weight(tensor: onnx.TensorProto, name: str) -> Weight | None:
    """None for the literals that are no weights: numbers, shapes and axes."""
    count = math.prod(tensor.dims)
    if _LITERAL.fullmatch(name) and (count <= 1 or tensor.data_type == onnx.TensorProto.INT64):
        return None
    dtype = _DTYPE_NAMES.get(tensor.data_type, "?")
    bits = re.search(r"\d+", dtype)
    size = sum(map(len, tensor.string_data)) or math.ceil(count * (int(bits[0]) if bits else 8) / 8)
    return Weight(name, f"{dtype}{list(tensor.dims)}", count, size)


def _own_scope(node: onnx.NodeProto) -> Scope:
    for entry in node.metadata_props:
        if entry.key != "namespace":
            continue
        parts = printable(entry.value).split("/")
        if any(other.key == "pkg.torch.onnx.name_scopes" for other in node.metadata_props):
            # There each part is "whole.path: class", and the last is the node itself.
            paths = ["", *(part.partition(": ")[0] for part in parts[:-1])]
            parts = [inner.removeprefix(f"{outer}.") for outer, inner in itertools.pairwise(paths)]
        return tuple(filter(None, parts))
    return tuple(filter(None, printable(node.name).split("/")[:-1]))


_Names = MutableMapping[str, Edge | Weight | None]


def _read(item: Item, names: Iterable[str], visible: _Names) -> None:
    for name in names:
        found = visible.get(name)
        if isinstance(found, Edge):
            item.reads.append(found)
        elif found:
            item.weights.append(found)


def _add_graph(graph: onnx.GraphProto, items: list[Item], visible: _Names, owner: Scope, box: Scope) -> None:
    """A body's nodes are in the scope `box`, which stands for that of its `owner`."""
    types = {info.name: _type_text(info.type) for info in (*graph.value_info, *graph.input, *graph.output)}

    def add(item: Item, outputs: Iterable[str]) -> None:
        for name in filter(None, outputs):
            visible[name] = edge = Edge(item, types.get(name, "?"))
            item.writes.append(edge)
        items.append(item)

    weights = {tensor.name: _weight(tensor, printable(tensor.name)) for tensor in graph.initializer}
    visible.update(weights)
    for info in graph.input:
        if info.name not in weights:
            add(Item("argument" if box else "input", printable(info.name), box), [info.name])
    for node in graph.node:
        own = _own_scope(node)
        item = Item(
            "node", printable(node.op_type), box + (own[len(owner) :] if own[: len(owner)] == owner else own)
        )
        _read(item, node.input, visible)
        for name, body in subgraphs(node):
            inner = collections.ChainMap[str, Edge | Weight | None]({}, visible)
            title = printable(node.name).rpartition("/")[2] or f"{item.label}_{len(items)}"
            _add_graph(body, items, inner, own, (*item.scope, f"{title} {printable(name)}"))
            _read(item, (info.name for info in body.output), inner)
        add(item, node.output)
    for info in () if box else graph.output:
        items.append(Item("output", printable(info.name), box))
        _read(items[-1], [info.name], visible)


def outline(graph: Graph) -> list[Item]:
    """The inputs, nodes and outputs in order, with those of bodies."""
    model, _ = skeleton(graph)
    if not model.graph.value_info:  # many files declare no types for their inner values
        with contextlib.suppress(
            onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError
        ):
            model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    items: list[Item] = []
    _add_graph(model.graph, items, {}, (), ())
    return items
