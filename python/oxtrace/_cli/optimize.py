"""Write a model that computes the same in fewer and faster nodes.

It is first reshaped, cut, quantized and converted, if the options ask for that.
"""

from __future__ import annotations

import argparse
from typing import Any

import oxtrace
from oxtrace._cli.options import add_shape_option
from oxtrace._cli.show import op_counts
from oxtrace._derive.optimize import TARGETS
from oxtrace._errors import ArgumentError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="IN", help="an ONNX file")
    parser.add_argument("destination", metavar="OUT", help="the file to write")
    add_shape_option(parser, "another shape for an input, as in ids=batch,128")
    names: dict[str, Any] = {"action": "extend", "nargs": "+", "default": []}
    parser.add_argument("--outputs", metavar="NAME", help="keep only what computes these values", **names)
    parser.add_argument("--inputs", metavar="NAME", help="make inputs of these inner values", **names)
    parser.add_argument("--dtype", choices=["float16", "bfloat16", "float32"], help="convert to this float")
    parser.add_argument("--quantize", choices=["int8", "int4"], help="quantize the weights")
    parser.add_argument("--block-size", type=int, metavar="N", help="of the weights that share a scale")
    parser.add_argument("--keep", metavar="NAME", help="ops and scopes to leave in their dtype", **names)
    parser.add_argument(
        "--target",
        choices=TARGETS,
        default="onnx",
        help="'onnx' uses only standard ops (default: %(default)s)",
    )


def run(options: argparse.Namespace) -> int:
    if options.block_size is not None and not options.quantize:
        raise ArgumentError("--block-size needs --quantize")
    if options.keep and not (options.quantize or options.dtype):
        raise ArgumentError("--keep needs --dtype or --quantize")
    graph = source = oxtrace.load(options.source)
    if options.shape:
        graph = graph.with_shapes(dict(options.shape))
    if options.outputs or options.inputs:
        graph = graph.extract(options.outputs or list(graph.outputs), options.inputs or None)
    if options.dtype or options.quantize:  # scales are best folded while the weights are exact
        graph = graph.optimize()
    if options.quantize:
        graph = graph.quantize(options.quantize, block_size=options.block_size, keep=options.keep)
    if options.dtype:
        graph = graph.to(options.dtype, keep=options.keep)
    graph = graph.optimize(options.target)
    graph.save(options.destination)
    print(f"{op_counts(source).total():,} nodes -> {op_counts(graph).total():,}")
    return 0
