"""A graph as a picture. Graphviz lays it out; this file decides how much of it to show."""

from __future__ import annotations

import collections
import itertools
import math
import shutil
import subprocess
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from oxtrace._errors import TraceError
from oxtrace._outline import ARGUMENT, INPUT, NODE, OUTPUT, Indices, Outline, Scope

if TYPE_CHECKING:
    from oxtrace._graph import Graph

# Past these a picture is too crowded to read, and slow to lay out.
MOST_BOXES, MOST_ARROWS = 120, 300
_MOST_ENDS = 12  # inputs, and outputs
_MOST_LINES, _LONGEST_LINE = 4, 80
# Graphviz decodes what looks like an entity, and writes it back unescaped. This character is never printable.
_AMPERSAND = "\ue000"

_STYLES = {
    NODE: 'shape=box, style="rounded,filled", fillcolor="#ffffff"',
    INPUT: 'shape=ellipse, style=filled, fillcolor="#d8ecd5"',
    ARGUMENT: 'shape=ellipse, style=filled, fillcolor="#ffffff"',
    OUTPUT: 'shape=ellipse, style=filled, fillcolor="#d6e4f7"',
}
_GROUP_STYLE = 'shape=box3d, style=filled, fillcolor="#fdf0d5"'
_PREAMBLE = """digraph model {
graph [fontname="Helvetica", fontsize=11, ranksep=0.25, nodesep=0.3, labeljust=l, newrank=true, nslimit=8];
node [fontname="Helvetica", fontsize=11, height=0.3, color="#555555"];
edge [fontname="Helvetica", fontsize=9, arrowsize=0.6, color="#555555", fontcolor="#444444"];"""


class _Boxes(NamedTuple):
    depth: int  # scopes deeper than this are not drawn
    of_item: Indices
    number: int


def _boxes(outline: Outline, depth: int, most: int | None = None) -> _Boxes:
    """Scopes deeper than `depth` are one box each. Then neighbours are merged until few enough are left."""
    scopes, group = outline.grouped(depth + 1)
    items, kinds = np.arange(len(group)), outline.items["kind"]
    first_items = np.full(len(scopes), len(items))
    np.minimum.at(first_items, group, items)
    is_collapsed = np.array([len(scope) > depth for scope in scopes])
    leaders = np.where(is_collapsed[group], first_items[group], items)
    of_item, number = np.empty_like(items), 0
    inputs, outputs = kinds == INPUT, kinds == OUTPUT
    for part, limit in (inputs, _MOST_ENDS), (~inputs & ~outputs, most), (outputs, _MOST_ENDS):
        distinct, places = np.unique(leaders[part], return_inverse=True)
        length = math.ceil(len(distinct) / limit) if limit and len(distinct) else 1
        of_item[part] = number + places // length
        number += math.ceil(len(distinct) / length)
    return _Boxes(depth, of_item, number)


def _arrows(outline: Outline, boxes: _Boxes) -> dict[tuple[int, int], list[int]]:
    """The values that go from one box to another."""
    reads = outline.leaving(boxes.of_item)
    ends = zip(boxes.of_item[reads["maker"]].tolist(), boxes.of_item[reads["reader"]].tolist(), strict=True)
    arrows = collections.defaultdict(list)
    for pair, value in zip(ends, reads["value"].tolist(), strict=True):
        arrows[pair].append(value)
    return arrows


def _fitting_boxes(outline: Outline) -> _Boxes:
    def fits(boxes: _Boxes) -> bool:
        return boxes.number <= MOST_BOXES and len(_arrows(outline, boxes)) <= MOST_ARROWS

    deepest = max(map(len, outline.scopes))
    levels = list(itertools.takewhile(fits, (_boxes(outline, depth) for depth in range(deepest + 1))))
    if levels:
        return levels[-1]
    return next(filter(fits, (_boxes(outline, 0, most) for most in (40, 10))), None) or _boxes(outline, 0, 1)


def _quoted(lines: list[str]) -> str:
    if len(lines) > _MOST_LINES:
        lines = [*lines[: _MOST_LINES - 1], f"and {len(lines) - _MOST_LINES + 1:,} more"]
    short = (line if len(line) <= _LONGEST_LINE else f"...{line[-_LONGEST_LINE:]}" for line in lines)
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": _AMPERSAND})
    return '"' + "\\n".join(line.translate(escapes) for line in short) + '"'


def _members(group: Indices, count: int) -> list[Indices]:
    return np.split(np.argsort(group, kind="stable"), np.bincount(group, minlength=count).cumsum())[:count]


def _box_attributes(outline: Outline, boxes: _Boxes) -> Iterator[tuple[Scope, str]]:
    """For each box, the scope that it is drawn in, and its label and style."""
    totals = outline.totals(boxes.of_item, boxes.number)
    uses = _members(boxes.of_item[outline.uses["reader"]], boxes.number)
    for box, members in enumerate(_members(boxes.of_item, boxes.number)):
        items = outline.items[members]
        kind, first, last = items["kind"][0], *(outline.scopes[i] for i in items["scope"][[0, -1]])
        titles = [scope[boxes.depth] for scope in (first, last) if len(scope) > boxes.depth]
        if kind in (INPUT, OUTPUT) or (len(items) == 1 and not titles):
            lines, style = list(map(outline.label, items["label"])), _STYLES[kind]
            for use in outline.uses[uses[box]]:
                name = outline.label(use["label"]).removeprefix(".".join(first) + ".")
                lines.append(f"{name}: {outline.weight_type(int(use['value']))}")
        else:
            nodes, parameters, _ = totals[box]
            usual = collections.Counter(items["label"][items["kind"] == NODE].tolist()).most_common(3)
            title = " ... ".join(dict.fromkeys(titles)) or ", ".join(outline.label(op) for op, _ in usual)
            counts = f"{nodes:,} node{'s' * (nodes != 1)}" + f", {parameters:,} parameters" * (parameters > 0)
            lines, style = [title, counts], _GROUP_STYLE
        yield first[: boxes.depth], f"label={_quoted(lines)}, {style}"


def _statements(outline: Outline, boxes: _Boxes) -> Iterator[str]:
    clusters: dict[Scope, int] = {}
    for box, (scope, attributes) in enumerate(_box_attributes(outline, boxes)):
        # Graphviz adds to a cluster that is opened again.
        for depth in range(1, len(scope) + 1):
            yield f"subgraph cluster_{clusters.setdefault(scope[:depth], len(clusters))} {{"
            yield f'label={_quoted([scope[depth - 1]])}; style="rounded,filled"; color="#9aa5b1";'
            yield f'fillcolor="{"#f3f5f8" if depth % 2 else "#e6eaf0"}";'
        yield f"n{box} [{attributes}];" + "}" * len(scope)
    arrows = _arrows(outline, boxes)
    types = outline.types({value for values in arrows.values() for value in values})
    for (source, target), values in arrows.items():
        label = _quoted([f" {text}" for text in dict.fromkeys(map(types.get, values)) if text != "?"])
        yield f"n{source} -> n{target} [label={label}];"


def to_svg(graph: Graph, depth: int | None) -> str:
    dot = shutil.which("dot")
    if dot is None:
        raise ImportError(
            "to_svg needs Graphviz's `dot` program: apt install graphviz, or brew install graphviz"
        )
    outline = Outline(graph)
    boxes = _fitting_boxes(outline) if depth is None else _boxes(outline, depth)
    source = "\n".join([_PREAMBLE, *_statements(outline, boxes), "}"])
    done = subprocess.run([dot, "-Tsvg"], input=source, capture_output=True, encoding="utf-8", check=False)
    if "</svg>" not in done.stdout:
        raise TraceError(f"Graphviz could not draw the graph: {done.stderr.strip()}")
    return done.stdout[done.stdout.index("<svg") :].replace(_AMPERSAND, "&amp;")
