"""Tell how two models differ: in their interface, ops, weights and results.

Both run on the same random inputs, unless you give some. The status is 1 if they compute different things.
"""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

import oxtrace
from oxtrace import _core
from oxtrace._cli.options import add_shape_option, named
from oxtrace._cli.show import op_counts
from oxtrace._compute.compare import GraphComparison, is_float
from oxtrace._display.outline import printable
from oxtrace._errors import ArgumentError, TraceError, suggestion
from oxtrace._graph import Graph
from oxtrace._weights.state_dict import weight_ids

_TRIED_SIZES = 4, 64, 224  # for what is symbolic: text is cheap at the first, and images need the others
_BATCH = 2
_MOST_NAMED = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", metavar="A", help="an ONNX file")
    parser.add_argument("second", metavar="B", help="another")
    add_shape_option(parser, "the shape of a random input, as in ids=1,128")
    parser.add_argument(
        "--feed",
        type=named,
        action="append",
        default=[],
        metavar="NAME=FILE",
        help="an input from a .npy file",
    )
    parser.add_argument(
        "--tolerance", type=float, help="relative to each value's largest element (default: 1e-4 for float32)"
    )


def _interface_changes(a: Graph, b: Graph) -> Iterator[str]:
    for kind, ours, theirs in ("input", a.inputs, b.inputs), ("output", a.outputs, b.outputs):
        for name in ours | theirs:
            types = [str(side[name].value_type) if name in side else "absent" for side in (ours, theirs)]
            if types[0] != types[1]:
                yield f"{kind} {name}: {types[0]} -> {types[1]}"


def _op_changes(a: Graph, b: Graph) -> Iterator[str]:
    if a.opset != b.opset:
        yield f"opset: {a.opset} -> {b.opset}"
    ours, theirs = op_counts(a), op_counts(b)
    if ours != theirs:
        yield f"nodes: {ours.total():,} -> {theirs.total():,}"
    for op in sorted(ours | theirs):
        if ours[op] != theirs[op]:
            yield f"  {op}: {ours[op]:,} -> {theirs[op]:,}"


def _weights(a: Graph, b: Graph) -> dict[str, list[str]]:
    """Their names, by what has happened to them. One pair at a time is in memory."""
    ours, theirs = weight_ids(a), weight_ids(b)
    groups: dict[str, list[str]] = {"only in A": [], "only in B": [], "of another type": [], "changed": []}
    for name in ours | theirs:
        if name not in ours or name not in theirs:
            groups["only in A" if name in ours else "only in B"].append(name)
        elif _core.type_text(a, ours[name]) != _core.type_text(b, theirs[name]):
            groups["of another type"].append(name)
        else:
            x, y = a._array(ours[name]), b._array(theirs[name])
            if not (np.array_equal(x, y) or (x.dtype != object and x.tobytes() == y.tobytes())):
                groups["changed"].append(name)
    return groups


def _random_feeds(graphs: tuple[Graph, Graph], shapes: dict[str, Any], size: int) -> dict[str, Any]:
    """Integers are 0 or 1, which serve as ids and as masks alike."""
    inputs = [pair for graph in graphs for pair in graph.inputs.items()]
    sizes: dict[str, int] = {}
    for (name, tensor), (other_name, other) in itertools.product(inputs, inputs):
        if name == other_name:  # a size that one model or the user fixes holds for both
            pairs = zip(tensor.shape or (), shapes.get(name) or other.shape or (), strict=False)
            sizes |= {str(dim): fixed for dim, fixed in pairs if isinstance(fixed, int)}
    random, feeds = np.random.default_rng(0), {}
    for name, tensor in inputs:
        if name in feeds or tensor.value_type.kind != "tensor" or tensor.dtype is None:
            continue
        shape = shapes.get(name) or [
            _size_of(dim, sizes, size if axis else _BATCH) for axis, dim in enumerate(tensor.shape or ())
        ]
        numbers = random.standard_normal(shape) if is_float(tensor.dtype) else random.integers(0, 2, shape)
        feeds[name] = np.asarray(numbers).astype(str if tensor.dtype == object else tensor.dtype)
    return feeds


def _size_of(dim: Any, sizes: dict[str, int], usual: int) -> int:
    def chosen(name: str, least: int | None, most: int | None, *_: object) -> int:
        return sizes.setdefault(name, min(max(usual, least or 0), most or max(usual, least or 0)))

    return dim if isinstance(dim, int) else int(_core.substitute(dim, chosen))


def _compare(a: Graph, b: Graph, options: argparse.Namespace) -> GraphComparison:
    shapes = dict(options.shape)
    try:
        given = {name: np.load(path) for name, path in options.feed}
    except (ValueError, EOFError) as error:
        raise ArgumentError(f"--feed takes a .npy file of numbers: {error}") from None
    shapes |= {name: list(array.shape) for name, array in given.items()}
    for name, shape in shapes.items():
        if name not in (known := a.inputs | b.inputs):
            raise ArgumentError(f"neither model has an input {name!r}{suggestion(name, list(known))}")
        if not all(isinstance(size, int) for size in shape):
            raise ArgumentError(f"the shape of a random input is numbers alone, as in {name}=1,128")
    failures = []
    for size in _TRIED_SIZES:
        try:
            return a.compare(b, _random_feeds((a, b), shapes, size) | given, tolerance=options.tolerance)
        except TraceError as error:
            failures.append(error)
    raise TraceError(
        f"the results could not be compared (--shape and --feed choose the inputs): {failures[0]}"
    )


def run(options: argparse.Namespace) -> int:
    a, b = oxtrace.load(options.first), oxtrace.load(options.second)
    weights = _weights(a, b)
    lines = [*_interface_changes(a, b), *_op_changes(a, b)]
    for what, names in weights.items():
        if names:
            more = f" and {len(names) - _MOST_NAMED:,} more" if names[_MOST_NAMED:] else ""
            lines.append(f"weights {what}: {', '.join(names[:_MOST_NAMED])}{more}")
    print(
        *map(printable, lines or ["The inputs, outputs, ops and weights are the same."]), sep="\n", flush=True
    )
    if a.outputs.keys().isdisjoint(b.outputs):
        return 1
    report = _compare(a, b, options)
    print(f"\n{report}")
    has_same_names = a.inputs.keys() == b.inputs.keys() and a.outputs.keys() == b.outputs.keys()
    # Random inputs need not reach the part of a weight that has changed.
    return 0 if report.ok and has_same_names and not weights["changed"] else 1
