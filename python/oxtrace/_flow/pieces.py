"""`split` and `unbind`, where only the model knows how many parts there are."""

from __future__ import annotations

from typing import Any

from oxtrace import _core
from oxtrace._core import Tensor, sym_max
from oxtrace._flow.dialect import Dialect
from oxtrace._flow.iteration import Steps, size_of

NAMES = ("split", "unbind")


def _count(length: Any, part: Any) -> Any:
    return sym_max((length + part - 1) // part, 1)  # an empty tensor is one part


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
    if name == "unbind":
        return Steps(length, lambda index: x[(*before, index)], python_class=tuple)
    if not dialect.is_replay:
        _core.guard(dialect.lowered(amount) > 0, "split takes a positive size")
    count = size_of(dialect, _count, length, amount)
    return Steps(
        count, lambda index: x[(*before, slice(index * amount, (index + 1) * amount))], python_class=tuple
    )
