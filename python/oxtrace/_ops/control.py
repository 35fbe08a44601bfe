"""Branches and loops that are decided when the model runs. Outside a trace they just run."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oxtrace import _core, op
from oxtrace._core import Dim, Tensor, as_tensor
from oxtrace._errors import ArgumentError, DTypeError, ShapeError
from oxtrace._ops.bodies import COUNTER_AND_CONDITION, Carried, as_tuple, trace_branches, without_axis
from oxtrace._tree import leaves, leaves_like, map_leaves, with_leaves


def _scalar(value: Any, kinds: str, what: str) -> Tensor:
    tensor = as_tensor(value, None)
    type_ = tensor.value_type
    if type_.kind != "tensor" or type_.dtype is None or type_.dtype.kind not in kinds:
        raise DTypeError(f"{what}, not {type_}")
    if type_.shape == ():
        return tensor
    if any((size == 1) is False for size in type_.shape or ()):
        raise ShapeError(f"{what} with one element, not {type_}")
    return op.Reshape(tensor, [])


def _condition(value: Any) -> Tensor | bool:
    return value if type(value) is bool else _scalar(value, "b", "a condition must be a bool")


def _bound(value: Any) -> int | Dim | Tensor:
    if isinstance(value, (Dim, int, np.integer)):
        return value if isinstance(value, Dim) else operator.index(value)
    tensor = _scalar(value, "iu", "a loop's bound must be an integer")
    return tensor if tensor.dtype == np.int64 else op.Cast(tensor, to=np.int64)


def _matching(model: Any, tree: Any, complaint: str) -> list[Any]:
    found = leaves_like(model, tree)
    if found is None:
        first, second = (map_leaves(lambda _: ..., nest) for nest in (model, tree))
        raise ArgumentError(f"{complaint}: {first} and {second}".replace("Ellipsis", "value"))
    return found


def cond(
    pred: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], operands: Sequence[Any] = ()
) -> Any:
    """`true_fn(*operands) if pred else false_fn(*operands)`, as an If node. A Python bool calls one side."""
    if not isinstance(operands, (tuple, list)):
        raise ArgumentError(f"operands must be a tuple, not {type(operands).__name__}")
    if isinstance(pred, (int, np.bool_)) or _core.active_graph() is None:
        return true_fn(*operands) if pred else false_fn(*operands)
    condition = _condition(pred)
    nests: list[Any] = []

    def branch(function: Callable[..., Any]) -> list[Any]:
        nests.append(function(*operands))
        # Without results the If is written only if it holds a guard.
        return _matching(nests[0], nests[-1], "the branches return different structures") or [0]

    branches = trace_branches(lambda: branch(true_fn), lambda: branch(false_fn))
    results = as_tuple(op.If(condition, **branches))
    return with_leaves(nests[0], results) if leaves(nests[0]) else nests[0]


def _loop(
    count: Any, goes_on: Callable[[Any], Any], init: Any, step: Callable[[Tensor, Any], tuple[Any, list[Any]]]
) -> tuple[Any, Sequence[Tensor]]:
    """A Loop over a nest. `step(i, carry)` gives the next carry and the values to stack."""
    carried = Carried(leaves(init))

    def body(i: Tensor, _: Tensor, *carry: Tensor) -> tuple[Any, ...]:
        after, stacked = step(i, with_leaves(init, carry))
        tensors = carried.accept(_matching(init, after, "the loop's carry changes its structure"))
        if not tensors and not stacked:
            raise ArgumentError("the loop carries no value, so it would have no result")
        return (_condition(goes_on(with_leaves(init, tensors))), *tensors, *stacked)

    traced = carried.trace(body, COUNTER_AND_CONDITION, ())
    starts = _condition(goes_on(with_leaves(init, carried.initial)))
    results = as_tuple(op.Loop(count, starts, *carried.initial, body=traced))
    return with_leaves(init, results), results[len(carried.initial) :]


def while_loop(
    cond_fn: Callable[..., Any], body_fn: Callable[..., Any], carried: Sequence[Any]
) -> tuple[Any, ...]:
    """`while cond_fn(*carried): carried = body_fn(*carried)`, as a Loop node."""
    if not isinstance(carried, (tuple, list)):
        raise ArgumentError(f"carried must be a tuple, not {type(carried).__name__}")
    carry = tuple(carried)
    if _core.active_graph() is not None:
        last, _ = _loop(None, lambda now: cond_fn(*now), carry, lambda _, now: (as_tuple(body_fn(*now)), []))
        return tuple(last)
    while cond_fn(*carry):
        carry = as_tuple(body_fn(*carry))
    return carry


def fori_loop(lower: Any, upper: Any, body_fn: Callable[[Any, Any], Any], init: Any) -> Any:
    """`for i in range(lower, upper): carry = body_fn(i, carry)`, as a Loop node."""
    if _core.active_graph() is None:
        for i in range(np.asarray(lower).item(), np.asarray(upper).item()):
            init = body_fn(np.int64(i), init)
        return init
    first, end = _bound(lower), _bound(upper)
    is_from_zero = isinstance(first, int) and first == 0
    if isinstance(first, Tensor) or isinstance(end, Tensor):
        count: Any = end if is_from_zero else op.Sub(end, first)
    else:
        count = end - first
    return _loop(
        count,
        lambda _: True,
        init,
        lambda i, carry: (body_fn(i if is_from_zero else op.Add(i, first), carry), []),
    )[0]


def _pair(result: Any) -> tuple[Any, Any]:
    if not isinstance(result, (tuple, list)) or len(result) != 2:
        raise ArgumentError("scan's function must return a pair, (carry, y)")
    return result[0], result[1]


def _scan_arrays(fn: Callable[[Any, Any], Any], carry: Any, xs: Any) -> tuple[Any, Any]:
    rows = []
    for items in zip(*leaves(xs), strict=True):
        carry, y = _pair(fn(carry, with_leaves(xs, items)))
        rows.append(y)
    if not rows:
        raise ShapeError("outside a trace, scan needs at least one step to learn the shape of its results")
    return carry, with_leaves(rows[0], map(np.stack, zip(*map(leaves, rows), strict=True)))


class _NeedsLoop(BaseException):
    """Scan carries only tensors of fixed shape."""


def scan(fn: Callable[[Any, Any], Any], init: Any, xs: Any) -> tuple[Any, Any]:
    """Runs `carry, y = fn(carry, x)` for each `x` along the first axis of `xs`, and returns `(carry, ys)`.

    It is a Scan node, or a Loop if the carry changes its shape or holds a sequence.
    """
    if not leaves(xs):
        raise ArgumentError("scan needs a tensor to run along")
    if _core.active_graph() is None:
        return _scan_arrays(fn, init, xs)
    sequences = [as_tensor(value, None) for value in leaves(xs)]
    item_types = [without_axis(tensor.value_type, 0) for tensor in sequences]
    lengths = [tensor.shape[0] for tensor in sequences if tensor.shape]
    if any((length == lengths[0]) is False for length in lengths):
        raise ShapeError(f"scan runs along tensors of different lengths: {lengths}")
    carried = Carried(leaves(init))
    ys: list[Any] = []

    def step(carry: Any, items: Sequence[Tensor]) -> tuple[Any, list[Any]]:
        carry, y = _pair(fn(carry, with_leaves(xs, items)))
        ys.append(y)
        return carry, leaves(y)

    def body(*arguments: Tensor) -> tuple[Any, ...]:
        if carried.changes_shape or any(type_.kind != "tensor" for type_ in carried.types):
            raise _NeedsLoop
        carry, stacked = step(with_leaves(init, arguments), arguments[len(carried.types) :])
        return (*carried.accept(_matching(init, carry, "the loop's carry changes its structure")), *stacked)

    try:
        traced = carried.trace(body, (), item_types)
    except _NeedsLoop:
        for length in lengths[1:]:  # which a Scan would check
            _core.guard(length == lengths[0], f"scan's tensors have one length: {length} == {lengths[0]}")
        count = lengths[0] if lengths else op.Gather(op.Shape(sequences[0]), 0)
        carry, stacked = _loop(
            count, lambda _: True, init, lambda i, now: step(now, [op.Gather(x, i) for x in sequences])
        )
        # A Loop that makes no pass gives 0 for each size that is not fixed.
        if any(not isinstance(size, int) for y in stacked for size in (y.shape or ())[1:]):
            _core.guard(count > 0, "scan makes a step, to learn the shape of its results")
        return carry, with_leaves(ys[-1], stacked)
    results = as_tuple(op.Scan(*carried.initial, *sequences, body=traced, num_scan_inputs=len(sequences)))
    return with_leaves(init, results), with_leaves(ys[-1], results[len(carried.types) :])
