"""Print a model's inputs, outputs, ops and scopes.

The weights are not read.
"""

from __future__ import annotations

import argparse
import collections
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

import oxtrace
from oxtrace._display.outline import printable
from oxtrace._graph import Graph
from oxtrace._inspect.nodes import Body, Node, index_of

_LONGEST_METADATA = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX file")
    parser.add_argument("--depth", type=int, metavar="N", help="how deep to follow the scopes")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--nodes", action="store_true", help="list each node, with the types of its results")
    form.add_argument("--svg", type=Path, metavar="FILE", help="draw a picture into FILE; needs Graphviz")


def op_counts(graph: Graph) -> collections.Counter[str]:
    """Of the nodes in bodies too."""
    return collections.Counter(
        f"{row.domain}.{row.op_type}" if row.domain else row.op_type for row in index_of(graph).written_rows()
    )


def _overview(graph: Graph) -> list[str]:
    lines = [f"{graph.name}, opset {graph.opset}"]
    for title, tensors in ("inputs", graph.inputs), ("outputs", graph.outputs):
        lines += [f"{title}:", *(f"  {name}: {tensor.value_type}" for name, tensor in tensors.items())]
    if graph.metadata:
        lines.append("metadata:")
        for key, value in graph.metadata.items():
            lines.append(f"  {key}: {value[:_LONGEST_METADATA]}{'...' if value[_LONGEST_METADATA:] else ''}")
    counts = op_counts(graph)
    ops = ", ".join(f"{op}\N{NO-BREAK SPACE}{count:,}" for op, count in counts.most_common())
    wrapped = textwrap.wrap(ops, 100, initial_indent="  ", subsequent_indent="  ")
    return [
        *lines,
        f"nodes: {counts.total():,}",
        *(line.replace("\N{NO-BREAK SPACE}", " ") for line in wrapped),
    ]


def _node_lines(nodes: Sequence[Node], indent: str = "") -> Iterator[str]:
    for node in nodes:
        results = ", ".join(f"{t.name}: {t.value_type}" for t in node.outputs if t is not None)
        operands = ["None" if tensor is None else tensor.name for tensor in node.inputs]
        bodies = {name: value for name, value in node.attributes.items() if isinstance(value, Body)}
        operands += (
            f"{name}={textwrap.shorten(str(value), 60, placeholder='...')}"
            for name, value in node.attributes.items()
            if name not in bodies
        )
        yield f"{indent}{results} = {node.op_type}({', '.join(operands)})"
        for name, body in bodies.items():
            yield f"{indent}  {name}:"
            yield from _node_lines(body, indent + "    ")


def run(options: argparse.Namespace) -> int:
    graph = oxtrace.load(options.model)
    if options.svg:
        options.svg.write_text(graph.to_svg(options.depth), encoding="utf-8")
        return 0
    print(*map(printable, _overview(graph)), "", sep="\n")
    if options.nodes:
        print(*map(printable, _node_lines(graph.nodes)), sep="\n")
    else:
        print(graph.summary(options.depth))
    return 0
