"""A graph's nodes and values, as its model is written."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, overload

from oxtrace import _core
from oxtrace._errors import UnknownKeyError, suggestion
from oxtrace._inspect.inferred import inferred_types
from oxtrace._ops.base_graph import BaseGraph
from oxtrace._types import ValueType

_ROOT = 1  # the number of the main graph among the bodies


class NodeRow(NamedTuple):
    """One node, as the core lists it. Values, bodies and sets of attributes are numbers; 0 is none."""

    op_type: str
    domain: str
    name: str
    scope: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    attributes: int
    function: int
    is_tie: bool  # it only hands on its first input, after the guards


class BodyRow(NamedTuple):
    """The main graph, a subgraph or a local function. Its nodes are those that are written, in order."""

    nodes: tuple[int, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    is_in_function: bool


class Node:
    """One node of a graph, read-only. To change a graph, see `Graph.replace`."""

    __slots__ = ("_index", "_row")

    def __init__(self, index: Index, row: NodeRow) -> None:
        self._index, self._row = index, row

    @property
    def op_type(self) -> str:
        """The op's name, such as "MatMul"."""
        return self._row.op_type

    @property
    def domain(self) -> str:
        """The op's domain, which is "" for ONNX's own."""
        return self._row.domain

    @property
    def name(self) -> str:
        """The node's name in the model. A loaded node may have none, and then this is ""."""
        return self._row.name

    @property
    def scope(self) -> str:
        """The path of the scopes that it is in, such as "encoder/layer.0"."""
        return self._row.scope

    @property
    def inputs(self) -> tuple[Any, ...]:
        """The tensors that it reads, with None for an optional one that is left out."""
        return self._index.tensors(self._row.inputs)

    @property
    def outputs(self) -> tuple[Any, ...]:
        """The tensors that it makes, with None for an optional one that is left out."""
        return self._index.tensors(self._row.outputs)

    @property
    def attributes(self) -> Mapping[str, Any]:
        """Those that are written: numbers, strings, arrays, types, bodies, and lists of those."""
        index = self._index
        return MappingProxyType(_core.node_attributes(index.graph, self._row.attributes, index.body))

    @property
    def function(self) -> Body | None:
        """The body of the local function that it calls, or None."""
        return self._index.body(self._row.function) if self._row.function else None

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(self._index.names[value] or "None" for value in part)
            for part in (self._row.inputs, self._row.outputs)
        )
        return f"<Node {outputs} = {self.domain and f'{self.domain}.'}{self.op_type}({inputs})>"


class Body(Sequence[Node]):
    """The nodes of a graph, of a branch or loop, or of a local function, in execution order."""

    def __init__(self, index: Index, row: BodyRow) -> None:
        self._index, self._row = index, row

    @property
    def nodes(self) -> Sequence[Node]:
        """Its nodes, so that a body can be walked in the same way as a graph."""
        return self

    @property
    def inputs(self) -> tuple[Any, ...]:
        """The tensors that it is given. Its nodes may also read those of the bodies around it."""
        return self._index.tensors(self._row.inputs)

    @property
    def outputs(self) -> tuple[Any, ...]:
        """The tensors that it returns."""
        return self._index.tensors(self._row.outputs)

    def __len__(self) -> int:
        return len(self._row.nodes)

    def __iter__(self) -> Iterator[Node]:
        return map(self._index.node, self._row.nodes)

    @overload
    def __getitem__(self, position: int) -> Node: ...
    @overload
    def __getitem__(self, position: slice) -> list[Node]: ...
    def __getitem__(self, position: int | slice) -> Node | list[Node]:
        if isinstance(position, slice):
            return list(map(self._index.node, self._row.nodes[position]))
        return self._index.node(self._row.nodes[position])

    def __repr__(self) -> str:
        return f"<{len(self)} node{'' if len(self) == 1 else 's'}>"


class Values(Mapping[str, _core.Tensor]):
    """Tensors by the names that they are written under."""

    def __init__(self, index: Index) -> None:
        self._index = index

    def __getitem__(self, name: str) -> _core.Tensor:
        if name not in self._index.values:
            raise UnknownKeyError(f"the graph has no value {name!r}{suggestion(str(name), list(self))}")
        return self._index.tensor(self._index.values[name])

    def __contains__(self, name: object) -> bool:
        return name in self._index.values

    def get(self, name: str, default: Any = None) -> Any:
        """The tensor of that name, or else `default`."""
        return self[name] if name in self._index.values else default  # spares the search for a suggestion

    def __iter__(self) -> Iterator[str]:
        return iter(self._index.values)

    def __len__(self) -> int:
        return len(self._index.values)

    def __repr__(self) -> str:
        return f"<{len(self)} value{'' if len(self) == 1 else 's'}>"


def _state(graph: BaseGraph) -> tuple[int, ...]:
    return *_core.extent(graph), graph._revision


class Index:
    """What one state of a graph holds. Each node and tensor is made once, when it is first asked for."""

    def __init__(self, graph: BaseGraph) -> None:
        self.graph = graph
        self.state = _state(graph)
        rows, bodies, self.names = _core.list_nodes(graph)
        self._rows: list[Any] = rows
        self._bodies = [BodyRow(*body) for body in bodies]
        self.main = self._bodies[_ROOT]
        self._nodes: dict[int, Node] = {}
        self._tensors: dict[int, _core.Tensor] = {}
        self._stand_ins: dict[int, int] = {}  # by the identity of a tensor: the value that it shows

    def row(self, node: int) -> NodeRow:
        return tuple.__new__(NodeRow, self._rows[node])

    def written_rows(self) -> Iterator[NodeRow]:
        """Of all bodies."""
        return (self.row(node) for body in self._bodies for node in body.nodes)

    def node(self, node: int) -> Node:
        if node not in self._nodes:
            self._nodes[node] = Node(self, self.row(node))
        return self._nodes[node]

    def body(self, body: int = _ROOT) -> Body:
        return Body(self, self._bodies[body])

    @functools.cached_property
    def values(self) -> dict[str, int]:
        """Bodies may use one name twice; the first counts. A local function's names are its own."""
        numbers: list[int] = []
        for body in self._bodies:
            if not body.is_in_function:
                numbers += body.inputs
                for row in map(self.row, body.nodes):
                    numbers += row.inputs + row.outputs
                numbers += body.outputs
        if _core.is_loaded(self.graph):  # it keeps the weights that nothing reads
            numbers += (value for _, value in _core.weights(self.graph))
        values: dict[str, int] = {}
        for value in numbers:
            values.setdefault(self.names[value], value)
        values.pop("", None)
        return values

    @functools.cached_property
    def producers(self) -> dict[int, int]:
        """Also of the values that nothing needs, which a trace leaves out of its model."""
        rows = ((node, self.row(node)) for node, row in enumerate(self._rows) if row)
        return {value: node for node, row in rows for value in row.outputs if value}

    @functools.cached_property
    def users(self) -> dict[int, list[int]]:
        users: dict[int, list[int]] = {}
        for body in self._bodies:
            for node in body.nodes:
                for value in set(self.row(node).inputs):
                    users.setdefault(value, []).append(node)
        return users

    @functools.cached_property
    def _types(self) -> dict[int, ValueType]:
        if not _core.is_loaded(self.graph):
            return {}
        rows = (self.row(node) for body in self._bodies if not body.is_in_function for node in body.nodes)
        arguments = (body.inputs for body in self._bodies[_ROOT + 1 :] if not body.is_in_function)
        parts = [*(row.outputs for row in rows), *arguments]
        return inferred_types(self.graph, [value for part in parts for value in part if value])

    def _untied(self, value: int) -> int:
        while value in self.producers and (row := self.row(self.producers[value])).is_tie:
            value = row.inputs[0]
        return value

    def tensor(self, value: int) -> _core.Tensor:
        if value not in self._tensors:
            tensor = _core.tensor_at(self.graph, value)
            is_recording = self.state[0]
            if not is_recording and (value in self._types or tensor.name != self.names[value]):
                type = self._types.get(value)
                tensor = _core.stand_in(self.graph, self._untied(value), self.names[value], type)
                self._stand_ins[id(tensor)] = value
            self._tensors[value] = tensor
        return self._tensors[value]

    def tensors(self, values: Iterable[int]) -> tuple[_core.Tensor | None, ...]:
        return tuple(self.tensor(value) if value else None for value in values)

    def value_of(self, tensor: _core.Tensor) -> int:
        return self._stand_ins.get(id(tensor)) or _core.value_id(tensor)


def index_of(graph: BaseGraph) -> Index:
    if graph._index is None or graph._index.state != _state(graph):
        graph._index = Index(graph)
    index: Index = graph._index
    return index


def _locate(tensor: _core.Tensor) -> tuple[Index, int]:
    _core.value_id(tensor)  # may record the nodes that bring a view up to date
    index = index_of(tensor.graph)
    return index, index.value_of(tensor)


def producer(tensor: _core.Tensor) -> Node | None:
    index, value = _locate(tensor)
    return index.node(index.producers[value]) if value in index.producers else None


def users(tensor: _core.Tensor) -> list[Node]:
    index, value = _locate(tensor)
    return list(map(index.node, index.users.get(value, ())))
