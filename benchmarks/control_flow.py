"""What Python's own branches cost as their number grows, and what code without any pays for the mechanism."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from timing import best_times, costs, duration, heading, row

import oxtrace
from oxtrace import nn
from oxtrace.torch import wrap

FEW, MANY = 20, 200


def branch(x: Any, index: int) -> Any:
    if x.shape[0] % (index + 2) if index % 2 else x.sum() > index:
        x = x.sin()
    return x + 1


def stack_of(base: Any, count: int, step: Callable[[Any, int], Any] = branch) -> Any:
    class Layer(base):
        def __init__(self, index: int) -> None:
            super().__init__()
            self.index = index

        def forward(self, x: Any) -> Any:
            return step(x, self.index)

    class Stack(base):
        def __init__(self) -> None:
            super().__init__()
            self.layers = (nn if base is nn.Module else torch.nn).ModuleList(map(Layer, range(count)))

        def forward(self, x: Any) -> Any:
            for layer in self.layers:
                x = layer(x)
            return x

    return Stack()


def as_script(count: int) -> Any:
    def steps(x: Any) -> Any:
        for index in range(count):
            x = branch(x, index)
        return x

    return oxtrace.script(steps)


def traced(function: Callable[[Any], Any]) -> oxtrace.Graph:
    with oxtrace.trace() as g:
        g.output("y", function(g.input("x", np.float32, ["n", 8])))
    return g


def looping(x: Any, index: int) -> Any:
    while x.sum() > index:
        x = x / 2
    for _ in range(x.shape[0]):
        x = x.sin()
    return x


def asserting(x: Any, index: int) -> Any:
    assert x.shape[0] % (index + 2) != 1
    return x + 1


def collecting(count: int) -> Callable[[Any], Any]:
    def function(x: Any) -> Any:
        parts = [x]
        for index in range(count):
            parts.append(parts[-1].sin() if x.sum() > index else x)
        return sum(parts)

    return function


def carrying(count: int) -> Callable[[Any], Any]:
    def function(x: Any) -> Any:
        state = {index: x + index for index in range(count)}
        for _ in range(x.shape[0]):
            for key, value in state.items():
                state[key] = value.sin()
        return sum(state.values())

    return function


def growth() -> None:
    heading("Time per item at ten times the size")
    kinds: dict[str, Callable[[int], Any]] = {}
    for step in (lambda x, _: x.sin()), looping, asserting:
        name = step.__name__.replace("<lambda>", "plain")
        kinds[f"{name} modules"] = lambda count, step=step: stack_of(nn.Module, count, step)
        kinds[f"{name} modules, wrapped"] = lambda count, step=step: wrap(
            stack_of(torch.nn.Module, count, step)
        )
    for maker in collecting, carrying:
        kinds[f"a script, {maker.__name__}"] = lambda count, maker=maker: oxtrace.script(maker(count))
        kinds[f"the same, {maker.__name__}, wrapped"] = lambda count, maker=maker: wrap(maker(count))
    for name, make in kinds.items():
        times = best_times({x: functools.partial(traced, make(x)) for x in (FEW, MANY)}, seconds=0.2)
        each = times[MANY] / MANY
        row(name, each / (times[FEW] / FEW), at_most=2, detail=f"{duration(each)} each")


def main() -> None:
    growth()
    heading(f"One of {MANY} independent branches, against one of {FEW}; 1 is in proportion")
    makers: dict[str, Callable[[int], Any]] = {
        "a script": as_script,
        "modules": lambda count: stack_of(nn.Module, count),
        "wrapped modules": lambda count: wrap(stack_of(torch.nn.Module, count)),
    }
    for name, make in makers.items():
        few, many = make(FEW), make(MANY)
        times = best_times({"few": lambda few=few: traced(few), "many": lambda many=many: traced(many)})
        each = times["many"] / MANY
        row(f"time, in {name}", each / (times["few"] / FEW), at_most=2, detail=f"{duration(each)} a branch")
        nodes = [len(traced(x).to_proto().graph.node) for x in (few, many)]
        row(f"nodes, in {name}", nodes[1] / MANY / (nodes[0] / FEW), at_most=1.1)

    heading("Code that meets no unknown condition")
    linear = nn.Linear(8, 8)
    model = stack_of(nn.Module, MANY, lambda x, _: x + nn.functional.gelu(linear(x)))
    plain = type("Plain", (), {"layers": [lambda x: x + nn.functional.gelu(linear(x))] * MANY})()
    call = type(model).forward
    times = best_times(
        {
            "script": lambda: traced(oxtrace.script(lambda x: call(plain, x))),
            "plain": lambda: traced(lambda x: call(plain, x)),
        }
    )
    costs("a script, against the plain function", times["script"], times["plain"], at_most=1.2)


if __name__ == "__main__":
    main()
