"""A compiled graph, and its running. It is plain data, so that a module can be copied and pickled."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from oxtrace.torch.training.gradients import Caller
from oxtrace.torch.training.kernel_table import KERNELS
from oxtrace.torch.training.torch_dtypes import narrowed

ABSENT = 0  # the slot of an input that is left out
UNUSED = 1  # and of an output


class Instruction(NamedTuple):
    op: str
    name: str
    inputs: list[int]
    outputs: list[int]
    keywords: dict[str, Any]
    conversions: list[tuple[int, Callable[[Tensor], Any]]]  # of inputs to Python values, by position
    takes_frame: bool
    caller: Caller | None  # of the kernel, where gradients are taken
    frees: list[int]  # the slots that nothing later reads


class Subprogram(NamedTuple):
    inputs: list[int]
    steps: list[Instruction]
    outputs: list[int]
    output_types: list[tuple[torch.dtype | None, list[int]]]  # for the results of a loop that never ran


class Program(NamedTuple):
    main: Subprogram
    slots: list[Any]  # one for each value of every body, with the literals filled in


def _is_float(x: Any) -> bool:
    return isinstance(x, Tensor) and x.is_floating_point() and x.itemsize > 1


class Frame:
    """One call of a program.

    `dtype` is what `module.to(dtype)` gave the weights, if it changed them. Literals, and what comes only
    from them and from integers, such as sizes and positions, keep the graph's dtype until they meet that one.
    """

    def __init__(self, program: Program, device: torch.device, dtype: torch.dtype | None) -> None:
        self.device, self.dtype = device, dtype
        self._slots = program.slots.copy()
        if device.type != "cpu":
            self._slots = [x.to(device) if isinstance(x, Tensor) else x for x in self._slots]

    def converted(self, x: Any) -> Any:
        return narrowed(x, self.dtype) if self.dtype and _is_float(x) and x.dtype != self.dtype else x

    def run(self, body: Subprogram, inputs: Sequence[Any]) -> list[Any]:
        slots, dtype, has_gradients = self._slots, self.dtype, torch.is_grad_enabled()
        for slot, value in zip(body.inputs, inputs, strict=True):
            slots[slot] = value
        for (
            op,
            name,
            sources,
            targets,
            keywords,
            conversions,
            takes_frame,
            caller,
            frees,
        ) in body.steps:
            arguments = [slots[slot] for slot in sources]
            kernel = KERNELS[op]
            try:
                for position, convert in conversions:
                    arguments[position] = convert(arguments[position])
                if dtype and any(_is_float(x) and x.dtype == dtype for x in arguments):
                    arguments = list(map(self.converted, arguments))
                if takes_frame:
                    results = kernel.function(*arguments, **keywords, frame=self)
                elif caller and has_gradients:
                    results = caller(kernel.function, arguments, keywords)
                else:
                    results = kernel.function(*arguments, **keywords)
            except Exception as error:
                error.add_note(f"in the graph's {op} node {name!r}")
                raise
            if kernel.outputs == 1:
                slots[targets[0]] = results
            else:
                for position, slot in enumerate(targets):
                    slots[slot] = results[position]
            for slot in frees:
                slots[slot] = None
        return [slots[slot] for slot in body.outputs]
