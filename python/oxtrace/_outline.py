"""A graph as its summary and its picture see it: nodes in scopes, and the typed values between them."""

from __future__ import annotations

import collections
import itertools
import math
import re
from collections.abc import Iterable, MutableMapping
from dataclasses import dataclass, field

import onnx

from oxtrace import _core
from oxtrace._errors import TraceError
from oxtrace._graph import Graph
from oxtrace._load import load
from oxtrace._text import skeleton, subgraphs

Scope = tuple[str, ...]

_LITERAL = re.compile(r"const@\d+_*")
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
    is_literal = not name or _LITERAL.fullmatch(name)
    if is_literal and (count <= 1 or tensor.data_type == onnx.TensorProto.INT64):
        return None
    dtype = _DTYPE_NAMES.get(tensor.data_type, "?")
    bits = re.search(r"\d+", dtype)
    size = sum(map(len, tensor.string_data)) or math.ceil(count * (int(bits[0]) if bits else 8) / 8)
    return Weight("constant" if is_literal else name, f"{dtype}{list(tensor.dims)}", count, size)


def _constant_of(node: onnx.NodeProto) -> onnx.TensorProto | None:
    is_constant = node.op_type == "Constant" and len(node.output) == len(node.attribute) == 1
    return node.attribute[0].t if is_constant and node.attribute[0].HasField("t") else None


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


def _add_graph(
    graph: onnx.GraphProto,
    inferred: dict[str, str],
    items: list[Item],
    visible: _Names,
    owner: Scope,
    box: Scope,
) -> None:
    """A body's nodes are in the scope `box`, which stands for that of its `owner`."""
    types = {info.name: _type_text(info.type) for info in (*graph.value_info, *graph.input, *graph.output)}
    types |= {name: text for name, text in inferred.items() if "..." not in text or name not in types}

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
        if (tensor := _constant_of(node)) and (weight := _weight(tensor, "")):
            item.weights.append(weight)
        for name, body in subgraphs(node):
            inner = collections.ChainMap[str, Edge | Weight | None]({}, visible)
            title = printable(node.name).rpartition("/")[2] or f"{item.label}_{len(items)}"
            _add_graph(body, {}, items, inner, own, (*item.scope, f"{title} {printable(name)}"))
            _read(item, (info.name for info in body.output), inner)
        add(item, node.output)
    for info in () if box else graph.output:
        items.append(Item("output", printable(info.name), box))
        _read(items[-1], [info.name], visible)


def _inferred_types(model: onnx.ModelProto) -> dict[str, str]:
    """Files seldom declare the types of inner values, so a trace calls a copy in which all are outputs."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    graph = copy.graph
    left_out = {t.name: t for t in graph.initializer if t.external_data}
    left_out |= {n.output[0]: t for n in graph.node if (t := _constant_of(n)) and t.external_data}
    declared = {info.name for info in graph.input}
    for name in left_out.keys() - declared:
        graph.input.append(
            onnx.helper.make_tensor_value_info(name, left_out[name].data_type, left_out[name].dims)
        )
    initializers = [tensor for tensor in graph.initializer if tensor.name not in left_out]
    nodes = [node for node in graph.node if left_out.keys().isdisjoint(node.output)]
    names = [name for node in nodes for name in node.output if name]
    outputs = [onnx.ValueInfoProto(name=name) for name in names]
    graph.CopyFrom(
        onnx.GraphProto(name="copy", node=nodes, initializer=initializers, input=graph.input, output=outputs)
    )
    try:
        loaded = load(copy)
        with Graph("types", min(max(loaded.opset, 7), _core.NEWEST_OPSET)) as trace:
            inputs = (
                None if is_optional else trace.input(name, tensor.value_type)
                for name, tensor, is_optional in _core.parameters(loaded)
            )
            results = _core.inline(loaded, tuple(inputs))
    except TraceError:  # a model that cannot be called can still be looked at
        return {}
    return {
        n: printable(_core.type_text(trace, _core.value_id(t))) for n, t in zip(names, results, strict=True)
    }


def outline(graph: Graph) -> list[Item]:
    """The inputs, nodes and outputs in order, with those of bodies."""
    model, _ = skeleton(graph)
    items: list[Item] = []
    _add_graph(model.graph, _inferred_types(model) if _core.is_loaded(graph) else {}, items, {}, (), ())
    return items
