"""Control flow, sequences and optionals. A sequence is a list, never changed; an empty optional is None."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from oxtrace.torch.training.kernel_table import Int, kernel
from oxtrace.torch.training.program import Frame, Subprogram


def _stacked(rows: list[list[Tensor]], count: int, body: Subprogram, frame: Frame) -> list[Tensor]:
    """The last `count` outputs of each iteration, each stacked."""
    if rows:
        return [torch.stack(column) for column in zip(*rows, strict=True)]
    types = body.output_types[len(body.outputs) - count :]
    return [torch.empty(0, *shape, dtype=dtype, device=frame.device) for dtype, shape in types]


@kernel("If", outputs=None, any_dtype=True)
def if_(condition: Int, *, frame: Frame, then_branch: Subprogram, else_branch: Subprogram) -> list[Any]:
    return frame.run(then_branch if condition else else_branch, ())


@kernel("Loop", outputs=None, any_dtype=True)
def loop(
    trips: Int | None = None, condition: Tensor | None = None, *state: Any, frame: Frame, body: Subprogram
) -> list[Any]:
    goes_on = torch.tensor(True, device=frame.device) if condition is None else condition
    carried, rows = list(state), []
    for trip in itertools.count() if trips is None else range(trips):
        if not goes_on:
            break
        goes_on, *results = frame.run(body, [torch.tensor(trip, device=frame.device), goes_on, *carried])
        carried = results[: len(state)]
        rows.append(results[len(state) :])
    return carried + _stacked(rows, len(body.outputs) - 1 - len(state), body, frame)


@kernel("Scan", outputs=None, any_dtype=True)
def scan(
    *inputs: Tensor,
    frame: Frame,
    body: Subprogram,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Tensor]:
    count = len(inputs) - num_scan_inputs
    carried, rows = list(inputs[:count]), []
    scanned = itertools.zip_longest(inputs[count:], scan_input_axes, scan_input_directions)
    columns = [x.unbind(axis or 0)[:: -1 if is_reversed else 1] for x, axis, is_reversed in scanned]
    for items in zip(*columns, strict=True):
        results = frame.run(body, [*carried, *items])
        carried = results[:count]
        rows.append(results[count:])
    stacks = _stacked(rows, len(body.outputs) - count, body, frame)
    for y, axis, is_reversed in itertools.zip_longest(stacks, scan_output_axes, scan_output_directions):
        carried.append((y.flip(0) if is_reversed else y).movedim(0, axis or 0))
    return carried


@kernel("SequenceMap", outputs=None, any_dtype=True)
def sequence_map(*inputs: Any, frame: Frame, body: Subprogram) -> list[list[Tensor]]:
    columns = [x if isinstance(x, list) else [x] * len(inputs[0]) for x in inputs]
    rows = [frame.run(body, items) for items in zip(*columns, strict=True)]
    return [[row[position] for row in rows] for position in range(len(body.outputs))]


@kernel("SequenceEmpty", any_dtype=True)
def sequence_empty(*, dtype: int = 1) -> list[Tensor]:
    return []


@kernel("SequenceConstruct", any_dtype=True)
def sequence_construct(*items: Tensor) -> list[Tensor]:
    return list(items)


@kernel("SequenceLength", any_dtype=True)
def sequence_length(items: list[Tensor], *, frame: Frame) -> Tensor:
    return torch.tensor(len(items), device=frame.device)


@kernel("SequenceAt", any_dtype=True)
def sequence_at(items: list[Tensor], position: Int) -> Tensor:
    return items[position]


@kernel("SequenceInsert", any_dtype=True)
def sequence_insert(items: list[Tensor], x: Tensor, position: Int | None = None) -> list[Tensor]:
    position = len(items) if position is None else position
    if abs(position) > len(items):
        raise IndexError(f"the position {position} is out of range for {len(items)} items")
    return [*items[:position], x, *items[position:]]


@kernel("SequenceErase", any_dtype=True)
def sequence_erase(items: list[Tensor], position: Int = -1) -> list[Tensor]:
    items = items.copy()
    del items[position]
    return items


@kernel("SplitToSequence", any_dtype=True)
def split_to_sequence(
    x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Tensor]:
    if split is None:
        return [item.unsqueeze(axis) if keepdims else item for item in x.unbind(axis)]
    return list(torch.split(x, split.tolist(), axis)) if split.ndim or x.shape[axis] else []


@kernel("ConcatFromSequence", any_dtype=True)
def concat_from_sequence(items: list[Tensor], *, axis: int, new_axis: int = 0) -> Tensor:
    return torch.stack(items, axis) if new_axis else torch.cat(items, axis)


@kernel("Optional", any_dtype=True)
def optional(x: Any = None, *, type: None = None) -> Any:
    return x


@kernel("OptionalHasElement", any_dtype=True)
def optional_has_element(x: Any = None, *, frame: Frame) -> Tensor:
    return torch.tensor(x is not None, device=frame.device)


@kernel("OptionalGetElement", any_dtype=True)
def optional_get_element(x: Any) -> Any:
    if x is None:
        raise ValueError("the optional is empty")
    return x
