"""`split` and `unbind`, where only the model knows how many parts there are."""

from __future__ import annotations

import functools
from typing import Any

from oxtrace import _core
from oxtrace._core import Tensor, sym_max
from oxtrace._errors import TraceError
from oxtrace._flow.dialect import Dialect
from oxtrace._flow.iteration import remade, size_of
from oxtrace._flow.state import Origin, active

NAMES = ("split", "unbind")


def _count(length: Any, part: Any) -> Any:
    return sym_max((length + part - 1) // part, 1)  # an empty tensor is one part


def _place_in_base(view: Tensor) -> Any:
    """It changes with `t_` and its kin, and not with a write to the elements."""
    return _core.tensor_state(view)[8]


def _watched(dialect: Dialect, whole: Any, part: Any) -> Any:
    flow = active()
    if flow is None or dialect.is_replay:
        return part
    flow.origins[id(part)] = Origin(part, [whole])
    tensor = dialect.lowered(part)
    place = _place_in_base(tensor)

    def check() -> None:
        if _place_in_base(tensor) != place:
            raise TraceError(
                "the shape of one of an unknown number of parts cannot change in place; "
                "use the method without `_`"
            )

    flow.copies.append(check)
    return part


def cut(dialect: Dialect, function: Any, /, *args: Any, **options: Any) -> Any:
    """Calls any function of one of these names. Unless that is a tensor's, it is left to itself."""
    name, owner = function.__name__, getattr(function, "__self__", None)
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    is_ours = type(function) is _core.Function or package in ("torch", "oxtrace")
    given: tuple[Any, ...] = (owner, *args) if dialect.kind(owner) is Tensor else args if is_ours else ()
    amounts = [*given[1:], *(value for key, value in options.items() if key != "dim")]
    wanted = int(name != "unbind")
    if not given or dialect.kind(given[0]) is not Tensor or len(amounts) < wanted:
        return function(*args, **options)
    x, dim = given[0], options.get("dim", (*amounts[wanted:], 0)[0])
    amount = amounts[0] if wanted else 1
    if dialect.kind(amount) is not int or type(dim) is not int or not -x.ndim <= dim < x.ndim:
        return function(*args, **options)
    length, before = x.shape[dim], (slice(None),) * (dim % x.ndim)
    is_unknown = dialect.is_symbolic(length)
    if dialect.is_symbolic(amount):  # `x.split(n)` of 3 * n rows has three parts
        is_unknown = type(dialect.lowered(length) // dialect.lowered(amount)) is not int
    if not dialect.is_unknown(cut, is_unknown):
        return function(*args, **options)
    x = x[...]  # a view, as the parts are, so that a later `x.t_()` is refused
    watch = functools.partial(_watched, dialect, x)
    if name == "unbind":
        return remade(length, lambda index: x[(*before, index)], watch, tuple)
    if not dialect.is_replay:
        _core.guard(dialect.lowered(amount) > 0, "split takes a positive size")
    count = size_of(dialect, _count, length, amount)
    return remade(
        count, lambda index: x[(*before, slice(index * amount, (index + 1) * amount))], watch, tuple
    )
