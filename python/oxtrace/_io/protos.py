"""Walks onnx's protos."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import onnx


def _bodies(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.GraphProto]:
    for node in nodes:
        for attribute in node.attribute:
            for body in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield body
                yield from _bodies(body.node)


def graphs_in(model: onnx.ModelProto) -> Iterator[onnx.GraphProto]:
    """The main graph and all subgraphs, those in functions too."""
    yield model.graph
    for part in (model.graph, *model.functions):
        yield from _bodies(part.node)
