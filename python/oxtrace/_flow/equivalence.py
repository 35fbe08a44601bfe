"""Whether the nodes of one side also compute what the other side does, at the other side's sizes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oxtrace import _core
from oxtrace._core import Dim, Tensor
from oxtrace._flow.facts import Facts

_KEEP_ORDER = ("Expand", "Reshape", "Slice", "Tile")  # so with the same shape, they change nothing


class _Comparison:
    def __init__(self, graph: Any, facts: Facts) -> None:
        self._graph, self._facts = graph, facts

    def _tensor(self, value: int) -> Tensor:
        return _core.tensor_at(self._graph, value)

    def _are_equal(self, a: Sequence[Any] | None, b: Sequence[Any] | None) -> bool:
        if a is None or b is None or len(a) != len(b):
            return False
        return all(type(x) in (int, Dim) for x in (*a, *b)) and all(map(self._facts.equal, a, b))

    def _elements(self, value: int) -> Any:
        return _core.tracked_elements(self._tensor(value))

    def _operand_if_unchanged(self, value: int) -> int | None:
        if (node := _core.producer(self._graph, value)) is None:
            return None
        op_type, _, inputs, _ = node
        if op_type == "Identity":
            return inputs[0]
        if op_type == "Pad" and inputs[1:]:
            pads = self._elements(inputs[1])
            return inputs[0] if pads and self._are_equal(pads, [0] * len(pads)) else None
        if op_type == "Slice" and len(inputs) in (1, 5):
            steps = self._elements(inputs[4]) if inputs[1:] else ()
            if steps is None or not all(type(x) is int and x > 0 for x in steps):
                return None
        shape = self._tensor(value).shape
        candidates = inputs if op_type == "Concat" else inputs[:1] if op_type in _KEEP_ORDER else []
        kept = next((x for x in candidates if self._are_equal(self._tensor(x).shape, shape)), None)
        others = list(candidates)
        if kept is not None:
            others.remove(kept)
        return kept if all(map(self._is_harmless, others)) else None

    def _is_harmless(self, value: int) -> bool:
        """Of an empty operand: whether computing it cannot fail."""
        node = _core.producer(self._graph, value)
        if node is None or _core.is_in_view(self._tensor(value)):
            return True
        return (
            node[0] in ("ConstantOfShape", "Expand")
            and all(self._facts.span(n).low >= 0 for n in self._tensor(value).shape)
            and all(self._elements(x) is not None for x in node[2])
        )

    def _source(self, value: int) -> int:
        while (operand := self._operand_if_unchanged(value)) is not None:
            value = operand
        return value

    def agrees(self, pairs: list[tuple[int, int]]) -> bool:
        seen = set()
        while pairs:
            pair = pairs.pop()
            if pair[0] == pair[1] or pair in seen:
                continue
            seen.add(pair)
            if not all(pair):  # an optional input
                return False
            a, b = map(self._source, pair)
            first, second = self._tensor(a), self._tensor(b)
            is_alike = first.dtype == second.dtype and self._are_equal(first.shape, second.shape)
            if a == b or (is_alike and self._are_equal(self._elements(a), self._elements(b))):
                continue
            x, y = _core.producer(self._graph, a), _core.producer(self._graph, b)
            if x is None or y is None or x[1] is None or (x[1], x[3], len(x[2])) != (y[1], y[3], len(y[2])):
                return False
            pairs += zip(x[2], y[2], strict=True)
        return True


def computes_both(
    graph: Any, ours: Sequence[Tensor], theirs: Sequence[Tensor], cases: Sequence[Facts]
) -> bool:
    """`cases` says what is known on the other side: one of them holds there."""
    pairs = [(_core.value_id(a), _core.value_id(b)) for a, b in zip(ours, theirs, strict=True)]
    return all(_Comparison(graph, facts).agrees(pairs.copy()) for facts in cases)
