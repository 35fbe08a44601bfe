"""The values that the code computes with, and how they become the graph's. Wrapped torch code has its own."""

from __future__ import annotations

import contextlib
import dis
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from oxtrace import _core
from oxtrace._core import Dim, Tensor
from oxtrace._errors import ShapeError, TraceError
from oxtrace._flow.facts import Facts
from oxtrace._flow.holders import OURS
from oxtrace._flow.numbers import SymbolicFloat
from oxtrace._flow.predicates import TensorCondition, decided
from oxtrace._ops.conditions import Condition

_KINDS: dict[type, type] = {
    bool: bool,
    int: int,
    float: float,
    Dim: int,
    SymbolicFloat: float,
    Tensor: Tensor,
}
_KINDS |= {Condition: bool, TensorCondition: bool}


class Dialect:
    """oxtrace's own: Tensor, Dim, Condition and SymbolicFloat."""

    is_replay = False
    shadowed: ClassVar[dict[int, Any]] = {}  # Python's functions, by the ids of those that stand in for them
    tells_facts = True  # to code that is not rewritten, such as a lowering

    def __init__(self) -> None:
        self.facts = Facts()

    def kind(self, value: Any) -> type | None:
        """Tensor, bool, int or float for what an If can give, and otherwise None."""
        kind = type(value)
        return _KINDS.get(kind) or (Tensor if hasattr(kind, "__oxtrace_tensor__") else None)

    def is_symbolic(self, value: Any) -> bool:
        """Whether it is a number that only the model knows."""
        return type(value) not in (bool, int, float) and self.kind(value) in (bool, int, float)

    def python_type(self, number: Any) -> Any:
        """The type that a symbolic number has when nothing traces."""
        if type(number) is SymbolicFloat:
            number.require_float()
        return self.kind(number)

    def lowered(self, value: Any) -> Any:
        """A Tensor for a tensor or a symbolic float, a Dim, a Condition, or a plain number."""
        if type(value) is SymbolicFloat:
            return value.value
        return value if type(value) in _KINDS else _core.as_tensor(value, None)

    def lifted(self, kind: type, value: Any, sources: Sequence[Any] = ()) -> Any:
        """The reverse of `lowered`. `sources` are the code's values that it was merged from."""
        return SymbolicFloat(value) if kind is float else value

    def is_from_outside(self, tensor: Any) -> bool:
        """Whether a tensor is still there now that a side has ended."""
        return type(tensor) is not Tensor or _core.is_in_view(tensor)

    def length(self, tensor: Any) -> Any:
        """The size of a tensor's first axis if only the model knows it, and otherwise None."""
        size = tensor.shape[0] if type(tensor) is Tensor and tensor.shape else None
        return size if isinstance(size, Dim) else None

    def item(self, tensor: Any) -> Any:
        """`tensor.item()`, as a symbolic number if need be."""
        if type(tensor) is not Tensor:
            return tensor.item()
        if any((size == 1) is False for size in tensor.shape or ()):
            raise ShapeError(f"{tensor!r} does not have exactly one element, so it is no number or condition")
        _core.mark_detached(tensor)
        known = _core.tracked_elements(tensor)
        if known and known[0] is not None:
            return known[0]
        compute = vars(tensor.graph).get("_compute_now")  # a call outside a trace has the values
        if compute is not None and (array := compute(tensor)) is not None:
            return array.item()
        scalar = tensor.reshape(()).clone()
        if scalar.dtype == np.bool_:
            return TensorCondition(scalar)
        return (
            _core.as_integer(scalar.long()) if scalar.dtype.kind in "iu" else SymbolicFloat(scalar.double())
        )

    def truth(self, site: Any, value: Any) -> Any:
        """`bool(value)`, as a symbolic bool if need be."""
        kind = type(value)
        if kind is Tensor:
            value = self.item(value if value.dtype == np.bool_ else value != 0)
        elif kind in (Dim, SymbolicFloat):
            value = value != 0
        if not isinstance(value, Condition):
            return bool(value)
        known = decided(self.facts, value)
        return value if known is None else known

    def function(self, function: Any) -> Any:
        """What to call in place of one of Python's functions of numbers, if this dialect has its own."""
        return None

    def is_failure(self, error: Exception) -> bool:
        """Whether the code would raise this too if nothing traced it."""
        last: Any = error.__traceback__
        while last.tb_next:
            last = last.tb_next
        code = last.tb_frame.f_code
        is_raised = dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
        return is_raised and not isinstance(error, TraceError) and not code.co_filename.startswith(OURS)

    # Wrapped code logs its statements, so that a run with real numbers can follow them.

    def visit(self, site: Any) -> Any:
        """Counts a statement or a loop's round. In a replay, gives what tracing made of it, if anything."""
        return None

    def answer(self, site: Any, answer: bool) -> bool:
        """For a branch that is decided. A replay that is forced to a side follows the answers of tracing."""
        return answer

    def is_unknown(self, site: Any, is_unknown: bool) -> bool:
        """Whether some length is unknown. A replay gives the answer that tracing had."""
        return is_unknown

    def item_of(self, site: Any, items: Any, index: Any) -> Any:
        """`items[index]`, for what may be a list of unknown length. A replay has a real list in its place."""
        return items[index]

    def begin(self, site: Any, test: Any, is_loop: bool) -> Any:
        """The record of a statement that is becoming an If or a Loop."""
        return None

    def side(self, record: Any, side: Any) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def end(self, record: Any, merge: Any) -> None:
        pass

    def mark(self) -> Callable[[], None]:
        """A function that forgets all that was logged since."""
        return lambda: None

    def note_guard(self, condition: Any) -> None:
        pass

    def note_round(self, site: Any) -> None:
        """A guard has made sure that the loop makes this round."""
