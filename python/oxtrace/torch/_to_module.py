"""The way from a Graph to a torch module. What it needs is imported on first use."""

from __future__ import annotations

import torch

from oxtrace._errors import ArgumentError, require
from oxtrace._graph import Graph


def to_module(graph: Graph, *, ignore_detach: bool = False) -> torch.nn.Module:
    """The graph as a module to train, with copies of its weights under the keys of `graph.state_dict()`.

    Weights are parameters. Running statistics, buffers and constants are not. Trained weights go back with
    `graph.load_state_dict(module.state_dict())`. An op, attribute or dtype that torch cannot compute raises a
    `TraceError` that names it. So does `backward`, if the traced code had stopped or changed gradients and
    `ignore_detach` is not set.
    """
    if not isinstance(graph, Graph):
        raise ArgumentError(
            f"to_module takes a Graph, from oxtrace.trace or oxtrace.load, not {type(graph).__name__}"
        )
    require("onnx_ir", "train", "to_module")
    from oxtrace.torch.training.module import GraphModule

    return GraphModule(graph, ignore_detach)
