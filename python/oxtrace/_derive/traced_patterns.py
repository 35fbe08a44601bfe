"""Traces a user's pattern. Its nodes may depend on its arguments' types, so it takes those of the graph."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from oxtrace import _core
from oxtrace._derive.driver import copy
from oxtrace._errors import ArgumentError, BadValueError, made_errors
from oxtrace._ops.base_graph import BaseGraph

# A dtype and a shape; either may be None.
Type = tuple[int | None, tuple[int | None, ...] | None]

_MOST_MIXTURES = 400  # of different types, at each level of detail
_FLOAT32 = 1


def _argument_names(pattern: Callable[..., Any]) -> list[str]:
    if isinstance(pattern, BaseGraph):
        return list(pattern.inputs)
    parameters = inspect.signature(getattr(pattern, "forward", pattern)).parameters.values()
    kinds = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
    names = [p.name for p in parameters if p.kind in kinds and p.default is p.empty]
    if not names:
        raise ArgumentError("a pattern names its arguments, as in `lambda x: x * op.Sigmoid(x)`")
    return names


def _mixtures(types: Sequence[Type], count: int) -> Iterator[tuple[Type, ...]]:
    """Lists in which one argument differs from the others, then two, and so on."""
    for odd_count in range(1, count):
        for usual in types:
            others = sorted((t for t in types if t != usual), key=lambda t: t[0] != usual[0])
            for odd in itertools.product(others, repeat=odd_count):
                for places in itertools.combinations(range(count), odd_count):
                    by_place = dict(zip(places, odd, strict=True))
                    yield tuple(by_place.get(place, usual) for place in range(count))


class _Tracer:
    def __init__(self, pattern: Callable[..., Any], source: BaseGraph, guards: Sequence[bool]) -> None:
        self.guards = guards
        self.pattern, self.source, self.names = pattern, source, _argument_names(pattern)
        self.traces: dict[tuple[Type, ...], list[BaseGraph]] = {}
        self.error: Exception | None = None

    def _trace(self, types: Sequence[Type], guards: bool) -> BaseGraph:
        graph = type(self.source)("pattern", self.source.opset)
        if not guards:
            graph._omit_guards()
        with graph:
            result = self.pattern(*map(graph._input, self.names, *zip(*types, strict=True)))
            if not isinstance(result, _core.Tensor):
                raise ArgumentError(f"a pattern returns one tensor, not {type(result).__name__}")
            if 0 < _core.value_id(result) <= len(types):
                raise BadValueError("a pattern must compute something, and this one returns its argument")
            graph.output("the result", result)
        return graph

    def node_count(self, types: tuple[Type, ...]) -> int:
        """Traces it for these types, if that has not been done; 0 if it refuses them."""
        if types not in self.traces:
            try:
                graphs = [self._trace(types, guards) for guards in self.guards]
            except Exception as error:
                graphs = []
                if self.error is None or all(dtype == _FLOAT32 and not shape for dtype, shape in types):
                    self.error = error
            self.traces[types] = list({_size(graph): graph for graph in graphs}.values())
        return sum(map(_size, self.traces[types]))

    def alike(self, type: Type) -> int:
        return self.node_count((type,) * len(self.names))

    def mix(self, types: Sequence[Type]) -> None:
        for mixture in itertools.islice(_mixtures(types, len(self.names)), _MOST_MIXTURES):
            self.node_count(mixture)


def _size(graph: BaseGraph) -> int:
    return _core.extent(graph)[1]


def traced_patterns(pattern: Callable[..., Any], source: BaseGraph) -> list[BaseGraph]:
    """The pattern's graphs, the smallest first. Raises what the pattern raises, if it does for all types."""
    typed = copy(source) if _core.is_loaded(source) else source
    exact: list[Type] = list(
        dict.fromkeys((dtype, tuple(shape)) for dtype, shape in _core.tensor_types(typed))
    )
    ranked: list[Type] = list(dict.fromkeys((dtype, (None,) * len(shape or ())) for dtype, shape in exact))
    unranked: list[Type] = list(dict.fromkeys([(_FLOAT32, None), *((dtype, None) for dtype, _ in exact)]))
    # Some formulas treat NaN in nodes of their own where there are guards, and a file may have either form.
    tracer = _Tracer(pattern, typed, [False, True] if _core.is_loaded(source) else [source.guards])
    token = made_errors.set(None)  # a refusal is expected here
    try:
        counts = {dtype: tracer.alike((dtype, None)) for dtype, _ in unranked}
        if not tracer.alike((None, None)):
            tracer.mix(unranked)
        # `x.transpose(1, 2)` needs a rank, and `x / x.shape[-1]` is another graph for each size.
        differences = [tracer.alike(type) not in (0, counts[type[0]]) for type in ranked]
        if any(differences) or not any(tracer.traces.values()):
            tracer.mix(ranked)
            for type in exact[:_MOST_MIXTURES]:
                tracer.alike(type)
    finally:
        made_errors.reset(token)
    graphs = sorted(itertools.chain(*tracer.traces.values()), key=_size)
    if tracer.error and not graphs:
        raise tracer.error
    return graphs
