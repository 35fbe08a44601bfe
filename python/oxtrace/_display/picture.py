"""A graph as a picture. Graphviz lays it out; this file decides how much of it to show."""

from __future__ import annotations

import collections
import itertools
import math
import re
import shutil
import subprocess
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from oxtrace._core import ITEM_ARGUMENT, ITEM_INPUT, ITEM_NODE, ITEM_OUTPUT
from oxtrace._display.outline import Indices, Outline, Scope
from oxtrace._display.picture_parts import parts_of, too_long
from oxtrace._errors import TraceError
from oxtrace._ops.base_graph import BaseGraph

# Past these a picture is too crowded to read, and slow to lay out.
MOST_BOXES, MOST_ARROWS = 120, 300
_MOST_ENDS = 12  # inputs, and outputs
_MOST_LINES, _LONGEST_LINE = 4, 80
# Graphviz decodes what looks like an entity, and writes it back unescaped. This character is never printable.
_AMPERSAND = "\ue000"

_STYLES = {
    ITEM_NODE: 'shape=box, style="rounded,filled", fillcolor="#ffffff"',
    ITEM_INPUT: 'shape=ellipse, style=filled, fillcolor="#d8ecd5"',
    ITEM_ARGUMENT: 'shape=ellipse, style=filled, fillcolor="#ffffff"',
    ITEM_OUTPUT: 'shape=ellipse, style=filled, fillcolor="#d6e4f7"',
}
_GROUP_STYLE = 'shape=box3d, style=filled, fillcolor="#fdf0d5"'
_STUB_STYLE = 'shape=box, style="rounded,dashed", fontsize=9, height=0.2'
_PREAMBLE = """digraph model {
graph [fontname="Helvetica", fontsize=11, ranksep=0.25, nodesep=0.3, labeljust=l, newrank=true, nslimit=8];
node [fontname="Helvetica", fontsize=11, height=0.3, color="#555555"];
edge [fontname="Helvetica", fontsize=9, arrowsize=0.6, color="#555555", fontcolor="#444444"];"""


class _Boxes(NamedTuple):
    depth: int  # scopes deeper than this are not drawn
    of_item: Indices
    number: int
    inner: range  # the boxes between the inputs and the outputs


def _boxes(outline: Outline, depth: int, most: int | None = None) -> _Boxes:
    """Scopes deeper than `depth` are one box each. Then neighbours are merged until few enough are left."""
    scopes, group = outline.grouped(depth + 1)
    items, kinds = np.arange(len(group)), outline.items["kind"]
    first_items = np.full(len(scopes), len(items))
    np.minimum.at(first_items, group, items)
    is_collapsed = np.array([len(scope) > depth for scope in scopes])
    leaders = np.where(is_collapsed[group], first_items[group], items)
    of_item, ends = np.empty_like(items), [0]
    inputs, outputs = kinds == ITEM_INPUT, kinds == ITEM_OUTPUT
    for part, limit in (inputs, _MOST_ENDS), (~inputs & ~outputs, most), (outputs, _MOST_ENDS):
        distinct, places = np.unique(leaders[part], return_inverse=True)
        length = math.ceil(len(distinct) / limit) if limit and len(distinct) else 1
        of_item[part] = ends[-1] + places // length
        ends.append(ends[-1] + math.ceil(len(distinct) / length))
    return _Boxes(depth, of_item, ends[3], range(ends[1], ends[2]))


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


def _box_attributes(outline: Outline, boxes: _Boxes) -> Iterator[tuple[Scope, list[str], str]]:
    """For each box, the scope that it is drawn in, and its lines and style."""
    totals = outline.totals(boxes.of_item, boxes.number)
    uses = _members(boxes.of_item[outline.uses["reader"]], boxes.number)
    for box, members in enumerate(_members(boxes.of_item, boxes.number)):
        items = outline.items[members]
        kind, first, last = items["kind"][0], *(outline.scopes[i] for i in items["scope"][[0, -1]])
        titles = [scope[boxes.depth] for scope in (first, last) if len(scope) > boxes.depth]
        if kind in (ITEM_INPUT, ITEM_OUTPUT) or (len(items) == 1 and not titles):
            lines, style = list(map(outline.label, items["label"])), _STYLES[kind]
            for use in outline.uses[uses[box]]:
                name = outline.label(use["label"]).removeprefix(".".join(first) + ".")
                lines.append(f"{name}: {outline.weight_type(int(use['value']))}")
        else:
            nodes, parameters, _ = totals[box]
            usual = collections.Counter(items["label"][items["kind"] == ITEM_NODE].tolist()).most_common(3)
            title = " ... ".join(dict.fromkeys(titles)) or ", ".join(outline.label(op) for op, _ in usual)
            counts = "1 node" if nodes == 1 else f"{nodes:,} nodes"
            counts += f", {parameters:,} parameters" if parameters else ""
            lines, style = [title, counts], _GROUP_STYLE
        yield first[: boxes.depth], lines, style


def _clustered(scope: Scope, clusters: dict[Scope, int], statement: str) -> Iterator[str]:
    # Graphviz adds to a cluster that is opened again.
    for depth in range(1, len(scope) + 1):
        yield f"subgraph cluster_{clusters.setdefault(scope[:depth], len(clusters))} {{"
        yield f'label={_quoted([scope[depth - 1]])}; style="rounded,filled"; color="#9aa5b1";'
        yield f'fillcolor="{"#f3f5f8" if depth % 2 else "#e6eaf0"}";'
    yield statement + "}" * len(scope)


def _sources(outline: Outline, boxes: _Boxes) -> list[str]:
    """Graphviz's source for each part of the picture."""
    drawn, arrows = list(_box_attributes(outline, boxes)), _arrows(outline, boxes)
    parts = parts_of([scope for scope, _, _ in drawn], arrows, boxes.inner, MOST_BOXES)
    cut = {(source, target) for source, target in arrows if parts[source] != parts[target]}
    cut |= too_long(arrows.keys() - cut, parts)
    # An arrow that is cut becomes two stubs, each beside one of its ends and naming the other.
    names = ["/".join([*scope, lines[0]]) for scope, lines, _ in drawn]
    stubs: dict[tuple[int, str], int] = {}
    for source, target in sorted(cut):
        for box, word, other in (source, "to", target), (target, "from", source):
            if (box, word) not in stubs:
                stubs[box, word] = len(drawn)
                drawn.append((drawn[box][0], [], _STUB_STYLE))
                parts.append(parts[box])
            drawn[stubs[box, word]][1].append(f"{word} {names[other]}")
        arrows[source, stubs[source, "to"]] = []
        arrows[stubs[target, "from"], target] += arrows.pop((source, target))
    statements = [[_PREAMBLE, f"id=part{part};"] for part in range(max(parts, default=0) + 1)]
    clusters: dict[Scope, int] = {}
    for box, (scope, lines, style) in enumerate(drawn):
        statements[parts[box]] += _clustered(scope, clusters, f"n{box} [label={_quoted(lines)}, {style}];")
    types = outline.types({value for values in arrows.values() for value in values})
    for (source, target), values in arrows.items():
        label = _quoted([f" {text}" for text in dict.fromkeys(map(types.get, values)) if text != "?"])
        statements[parts[source]].append(f"n{source} -> n{target} [label={label}];")
    return ["\n".join([*lines, "}"]) for lines in statements]


def _stacked(pictures: list[str]) -> str:
    """Joins the SVGs of the parts into one picture, one below the other."""
    placed, widest, top = [], 0, 0
    for picture in pictures:
        size, rest = picture.split("viewBox", 1)
        width, height = map(int, re.findall(r"\d+", size))
        placed.append(f'<svg y="{top}" width="{width}" height="{height}" viewBox{rest}')
        widest, top = max(widest, width), top + height
    size = f'width="{widest}pt" height="{top}pt" viewBox="0 0 {widest} {top}"'
    return f'<svg {size} xmlns="http://www.w3.org/2000/svg">\n{"".join(placed)}</svg>\n'


def to_svg(graph: BaseGraph, depth: int | None) -> str:
    dot = shutil.which("dot")
    if dot is None:
        raise ImportError(
            "to_svg needs Graphviz's `dot` program: apt install graphviz, or brew install graphviz"
        )
    outline = Outline(graph)
    boxes = _fitting_boxes(outline) if depth is None else _boxes(outline, depth)
    sources = _sources(outline, boxes)
    done = subprocess.run(
        [dot, "-Tsvg"], input="\n".join(sources), capture_output=True, encoding="utf-8", check=False
    )
    pictures = re.findall(r"<svg.*?</svg>\n?", done.stdout.replace(_AMPERSAND, "&amp;"), re.DOTALL)
    if len(pictures) != len(sources):
        raise TraceError(f"Graphviz could not draw the graph: {done.stderr.strip()}")
    return _stacked(pictures) if len(pictures) > 1 else pictures[0]
