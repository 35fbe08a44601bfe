"""A graph as a picture. Graphviz lays it out; this file decides how much of it to show."""

from __future__ import annotations

import collections
import itertools
import math
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from oxtrace._errors import TraceError
from oxtrace._outline import Item, Scope, outline

if TYPE_CHECKING:
    from oxtrace._graph import Graph

# Past these a picture is too crowded to read, and slow to lay out.
MOST_BOXES, MOST_ARROWS = 120, 300
_MOST_ENDS = 12  # inputs, and outputs
_MOST_LINES, _LONGEST_LINE = 4, 80
# Graphviz decodes what looks like an entity, and writes it back unescaped. This character is never printable.
_AMPERSAND = "\ue000"

_STYLES = {
    "node": 'shape=box, style="rounded,filled", fillcolor="#ffffff"',
    "group": 'shape=box3d, style=filled, fillcolor="#fdf0d5"',
    "input": 'shape=ellipse, style=filled, fillcolor="#d8ecd5"',
    "argument": 'shape=ellipse, style=filled, fillcolor="#ffffff"',
    "output": 'shape=ellipse, style=filled, fillcolor="#d6e4f7"',
}
_PREAMBLE = """digraph model {
graph [fontname="Helvetica", fontsize=11, ranksep=0.25, nodesep=0.3, labeljust=l, newrank=true, nslimit=8];
node [fontname="Helvetica", fontsize=11, height=0.3, color="#555555"];
edge [fontname="Helvetica", fontsize=9, arrowsize=0.6, color="#555555", fontcolor="#444444"];"""


@dataclass(eq=False)
class _Box:
    scope: Scope  # that it is drawn in
    items: list[Item] = field(default_factory=list)
    title: str = ""  # of a collapsed scope


_Arrows = dict[tuple[_Box, _Box], dict[object, str]]


def _in_runs(boxes: list[_Box], most: int) -> list[_Box]:
    """Merges neighbours until few enough are left."""
    length = math.ceil(len(boxes) / most)
    if length <= 1:
        return boxes
    runs = (boxes[start : start + length] for start in range(0, len(boxes), length))
    return [
        _Box(
            (),
            [item for box in run for item in box.items],
            " ... ".join(filter(None, (run[0].title, run[-1].title))),
        )
        for run in runs
    ]


def _boxes(items: list[Item], depth: int, most: int | None = None) -> list[_Box]:
    """Scopes deeper than `depth` are one box each."""
    kinds: dict[str, list[_Box]] = {"input": [], "node": [], "output": []}
    groups: dict[Scope, _Box] = {}
    for item in items:
        scope = item.scope[: depth + 1]
        if len(scope) <= depth:
            kinds.get(item.kind, kinds["node"]).append(_Box(scope, [item]))
            continue
        if scope not in groups:
            groups[scope] = _Box(scope[:-1], title=scope[-1])
            kinds["node"].append(groups[scope])
        groups[scope].items.append(item)
    inner = _in_runs(kinds["node"], most) if most else kinds["node"]
    return [*_in_runs(kinds["input"], _MOST_ENDS), *inner, *_in_runs(kinds["output"], _MOST_ENDS)]


def _arrows(boxes: list[_Box]) -> _Arrows:
    box_of = {item: box for box in boxes for item in box.items}
    arrows: _Arrows = collections.defaultdict(dict)
    for item, box in box_of.items():
        for edge in item.reads:
            if box_of[edge.source] is not box:
                arrows[box_of[edge.source], box][edge] = edge.type
    return arrows


def _fitting_boxes(items: list[Item]) -> list[_Box]:
    def fits(boxes: list[_Box]) -> bool:
        return len(boxes) <= MOST_BOXES and len(_arrows(boxes)) <= MOST_ARROWS

    deepest = max((len(item.scope) for item in items), default=0)
    levels = list(itertools.takewhile(fits, (_boxes(items, depth) for depth in range(deepest + 1))))
    if levels:
        return levels[-1]
    return next(filter(fits, (_boxes(items, 0, most) for most in (40, 10))), None) or _boxes(items, 0, 1)


def _quoted(lines: list[str]) -> str:
    if len(lines) > _MOST_LINES:
        lines = [*lines[: _MOST_LINES - 1], f"and {len(lines) - _MOST_LINES + 1:,} more"]
    short = (line if len(line) <= _LONGEST_LINE else f"...{line[-_LONGEST_LINE:]}" for line in lines)
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": _AMPERSAND})
    return '"' + "\\n".join(line.translate(escapes) for line in short) + '"'


def _attributes(box: _Box) -> str:
    first = box.items[0]
    if first.kind in ("input", "output") or (len(box.items) == 1 and not box.title):
        prefix = ".".join(first.scope) + "."
        weights = [f"{weight.name.removeprefix(prefix)}: {weight.type}" for weight in first.weights]
        return f"label={_quoted([item.label for item in box.items] + weights)}, {_STYLES[first.kind]}"
    nodes = [item.label for item in box.items if item.kind == "node"]
    parameters = sum(weight.count for weight in {weight for item in box.items for weight in item.weights})
    title = box.title or ", ".join(label for label, _ in collections.Counter(nodes).most_common(3))
    counts = f"{len(nodes):,} node{'s' * (len(nodes) != 1)}" + (
        f", {parameters:,} parameters" if parameters else ""
    )
    return f"label={_quoted([title, counts])}, {_STYLES['group']}"


def _statements(boxes: list[_Box]) -> Iterator[str]:
    numbers = {box: number for number, box in enumerate(boxes)}
    clusters: dict[Scope, int] = {}
    for box, number in numbers.items():
        # Graphviz adds to a cluster that is opened again.
        for depth in range(1, len(box.scope) + 1):
            yield f"subgraph cluster_{clusters.setdefault(box.scope[:depth], len(clusters))} {{"
            yield f'label={_quoted([box.scope[depth - 1]])}; style="rounded,filled"; color="#9aa5b1";'
            yield f'fillcolor="{"#f3f5f8" if depth % 2 else "#e6eaf0"}";'
        yield f"n{number} [{_attributes(box)}];" + "}" * len(box.scope)
    for (source, target), types in _arrows(boxes).items():
        label = _quoted([f" {text}" for text in dict.fromkeys(types.values()) if text != "?"])
        yield f"n{numbers[source]} -> n{numbers[target]} [label={label}];"


def to_svg(graph: Graph, depth: int | None) -> str:
    dot = shutil.which("dot")
    if dot is None:
        raise ImportError(
            "to_svg needs Graphviz's `dot` program: apt install graphviz, or brew install graphviz"
        )
    items = outline(graph)
    boxes = _fitting_boxes(items) if depth is None else _boxes(items, depth)
    source = "\n".join([_PREAMBLE, *_statements(boxes), "}"])
    done = subprocess.run([dot, "-Tsvg"], input=source, capture_output=True, encoding="utf-8", check=False)
    if "</svg>" not in done.stdout:
        raise TraceError(f"Graphviz could not draw the graph: {done.stderr.strip()}")
    return done.stdout[done.stdout.index("<svg") :].replace(_AMPERSAND, "&amp;")
