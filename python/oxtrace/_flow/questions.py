"""What code asks of a value besides its truth: its type, its identity, and its place in a table.

Where the answer depends on what only the model knows, these raise.
"""

from __future__ import annotations

from typing import Any, NoReturn

from oxtrace._core import Dim, Tensor
from oxtrace._errors import TraceError
from oxtrace._flow.facts import is_made_up
from oxtrace._flow.numbers import SymbolicFloat
from oxtrace._flow.state import Flow, Refusal, active


def _sources(flow: Flow, value: Any) -> dict[int, Any]:
    """All that a merged value may be, by id."""
    found, pending = {}, [value]
    while pending:
        if id(value := pending.pop()) not in found:
            found[id(value)] = value
            pending += flow.origins[id(value)].sources if id(value) in flow.origins else ()
    return found


def _refuse_merged(flow: Flow, value: Any, what: str) -> NoReturn:
    site = flow.origins[id(value)].site
    raise Refusal(
        f"{site.place}: the code later asks {what}, which depends on `{site.text}` and is not known until "
        "the model runs",
        site,
    )


def test_type(test: Any, value: Any, *args: Any) -> Any:
    """`test(value, *args)`, unless the value is a Python number in some runs, and it would say otherwise."""
    flow = active()
    if flow is None:
        return test(value, *args)
    dialect = flow.dialect

    def answer(x: Any) -> Any:
        is_number = dialect.is_symbolic(x) and test in (isinstance, type)
        return test(dialect.kind(x)() if is_number and not (args and isinstance(x, *args)) else x, *args)  # type: ignore[misc]

    result = answer(value)
    if id(value) in flow.origins:
        numbers = (x for x in _sources(flow, value).values() if dialect.kind(x) in (bool, int, float))
        if any(answer(x) != result for x in numbers):
            _refuse_merged(flow, value, "for the type of a number")
    elif type(value) is SymbolicFloat and value.is_float is not True and answer(0) != result:
        value.require_float()
    return result


def filled(make: Any, /, *args: Any, **options: Any) -> Any:
    """`tensor` or `full`, which take their dtype from a number."""
    flow, value = active(), args[-1] if args else None
    if flow and id(value) in flow.origins and flow.dialect.kind(value) is int and "dtype" not in options:
        kinds = {flow.dialect.kind(x) for x in _sources(flow, value).values()}
        if bool in kinds:
            _refuse_merged(flow, value, "for the dtype of what is a bool or an int")
    return make(*args, **options)


def is_same(site: Any, a: Any, b: Any, holds: bool) -> bool:
    """`a is b`. A merged tensor is another object than the one that a side has left."""
    flow = active()
    if flow is not None and a is not b and (id(a) in flow.origins or id(b) in flow.origins):
        ours, theirs = _sources(flow, a), _sources(flow, b)
        if any(flow.dialect.kind(ours[key]) is Tensor for key in ours.keys() & theirs.keys()):
            _refuse_merged(flow, a if id(a) in flow.origins else b, f"about `{site.text}`")
    return (a is b) is holds


def _may_equal(key: Any, other: Any) -> bool:
    """Whether only the model knows if two keys are equal."""
    if isinstance(key, tuple) and isinstance(other, tuple) and len(key) == len(other):
        unknown = list(map(_may_equal, key, other))
        return any(unknown) and all(
            x or (a == b) is True for x, a, b in zip(unknown, key, other, strict=True)
        )
    are_numbers = all(type(x) in (int, Dim) for x in (key, other))
    return are_numbers and type(key == other) is not bool


def _has_size(key: Any) -> bool:
    return type(key) is Dim or (isinstance(key, tuple) and any(map(_has_size, key)))


def check_key(key: Any, keys: Any) -> None:
    """A key with a symbol finds the same symbol, but not the numbers that it may stand for."""
    for other in keys if _has_size(key) and key not in keys else ():
        if not _has_size(other) and _may_equal(key, other):
            raise TraceError(
                f"whether the key {key} is {other} is not known until the model runs; compare it with =="
            )


def get(method: Any, key: Any, default: Any = None, /) -> Any:
    if type(key) is Dim and is_made_up(key):
        raise TraceError(f"the key {key} is not known until the model runs; compare it with == instead")
    check_key(key, method.__self__)
    return method(key, default)


def distinct(items: Any) -> Any:
    """A set, unless only the model knows whether two of its items are one."""
    for a in filter(_has_size, items) if active() else ():
        for b in items:
            if _may_equal(a, b):
                raise TraceError(f"whether a set's {a} and {b} are equal is not known until the model runs")
    return items


def distinct_set(items: Any) -> Any:
    return distinct(set(items))
