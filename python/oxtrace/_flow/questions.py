"""What code asks of a value besides its truth: its type, its identity, and its place in a table.

Where the answer depends on what only the model knows, these raise.
"""

from __future__ import annotations

import functools
from collections.abc import Set
from types import GeneratorType
from typing import Any, NoReturn

from oxtrace._core import Dim, Tensor
from oxtrace._errors import TraceError
from oxtrace._flow.facts import is_made_up
from oxtrace._flow.holders import holders_of
from oxtrace._flow.iteration import Steps
from oxtrace._flow.lists import TensorList
from oxtrace._flow.numbers import SymbolicFloat
from oxtrace._flow.predicates import decided
from oxtrace._flow.state import Flow, Refusal, active
from oxtrace._tree import tuple_leaves

_TAKING_A_KEY = ("get", "pop", "setdefault", "add", "remove", "discard", "__contains__", "__getitem__")


def _sources(flow: Flow, value: Any) -> dict[int, Any]:
    """All that a merged value may be, by id."""
    found, pending = {}, [value]
    while pending:
        if id(value := pending.pop()) not in found:
            found[id(value)] = value
            pending += flow.origins[id(value)].sources if id(value) in flow.origins else ()
    return found


def _refuse_merged(flow: Flow, value: Any, what: str) -> NoReturn:
    if (site := flow.origins[id(value)].site) is None:
        raise TraceError(f"the code asks {what}, but only the model knows which object such an item is")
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

    if type(value) in (Steps, TensorList) and test in (isinstance, type):
        is_generator = type(value) is TensorList and id(value) in flow.one_shots
        kind = GeneratorType if is_generator else value.python_class
        return issubclass(kind, *args) if args else kind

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


def _check_identity(flow: Flow, a: Any, b: Any, what: str) -> None:
    """A merged tensor, tuple, list or object is another object than the one that a side has left."""
    if a is not b and (id(a) in flow.origins or id(b) in flow.origins):
        ours, theirs, kind = _sources(flow, a), _sources(flow, b), flow.dialect.kind
        common = (ours[key] for key in ours.keys() & theirs.keys())
        if any(kind(x) is Tensor or isinstance(x, tuple) or (not kind(x) and holders_of(x)) for x in common):
            _refuse_merged(flow, a if id(a) in flow.origins else b, what)


def _check_identities(flow: Flow, values: Any, what: str) -> None:
    for a in (x for x in values if id(x) in flow.origins):
        for b in values:
            _check_identity(flow, a, b, what)


def identity(value: Any, /) -> int:
    """`id(value)`. Any two of the results may be compared."""
    if flow := active():
        if not flow.identified:
            flow.copies.append(lambda: _check_identities(flow, flow.identified.values(), "for an `id`"))
        flow.identified[id(value)] = value
    return id(value)


def _check_tensor_keys(keys: Any) -> None:
    """A table tells tensors apart by their identity."""
    if (flow := active()) and flow.origins:
        tensors = [x for x in keys if flow.dialect.kind(x) is Tensor]
        _check_identities(flow, tensors, "whether two tensors are one key")


def is_same(site: Any, a: Any, b: Any, holds: bool) -> bool:
    """`a is b`."""
    if (flow := active()) and flow.origins:
        _check_identity(flow, a, b, f"about `{site.text}`")
    return (a is b) is holds


def _may_equal(flow: Flow, key: Any, other: Any) -> bool:
    """Whether only the model knows if two keys are equal."""
    if isinstance(key, tuple) and isinstance(other, tuple) and len(key) == len(other):
        unknown = [_may_equal(flow, *pair) for pair in zip(key, other, strict=True)]
        return any(unknown) and all(
            x or (a == b) is True for x, a, b in zip(unknown, key, other, strict=True)
        )
    are_numbers = all(type(x) in (int, Dim) for x in (key, other))
    return (
        are_numbers
        and type(same := key == other) is not bool
        and decided(flow.dialect.facts, same) is not False
    )


def _has_size(key: Any) -> bool:
    return Dim in map(type, tuple_leaves(key))


def _check_pair(flow: Flow, a: Any, b: Any) -> None:
    if _may_equal(flow, a, b):
        raise TraceError(
            f"whether the key {a} is {b} is not known until the model runs, so they cannot be in one dict or "
            "set; compare them with =="
        )


def check_key(key: Any, keys: Any) -> None:
    """A key with a symbol finds the same symbol, but nothing else that it may equal."""
    if (flow := active()) is None:
        return
    if flow.origins and flow.dialect.kind(key) is Tensor:
        _check_tensor_keys([key, *keys])
    flow.has_size_keys |= _has_size(key)
    for other in keys if flow.has_size_keys and isinstance(key, int | tuple | Dim) else ():
        _check_pair(flow, key, other)


def _check_keys(flow: Flow, keys: Any) -> None:
    for a in filter(_has_size, keys):
        for b in keys:
            _check_pair(flow, a, b)


def distinct(table: Any) -> Any:
    """A dict or a set, unless only the model knows whether two of its keys are one, now or at the end."""
    _check_tensor_keys(table)
    flow = active()
    if flow is not None and any(map(_has_size, table)):
        flow.has_size_keys = True
        _check_keys(flow, table)
        flow.copies.append(functools.partial(_check_keys, flow, table))
    return table


def on_table(method: Any, /, *args: Any, **options: Any) -> Any:
    """A call of any method of a dict or a set."""
    name, table = method.__name__, method.__self__
    if name == "get" and args and type(args[0]) is Dim and is_made_up(args[0]):
        raise TraceError(f"the key {args[0]} is not known until the model runs; compare it with == instead")
    if name in _TAKING_A_KEY and args:
        check_key(args[0], table)
    elif args and isinstance(table, Set):
        compare_tables(table, *args)
    result = method(*args, **options)
    if name == "update" or ((flow := active()) and flow.has_size_keys):
        distinct(table)
    return result


def compare_tables(*tables: Any) -> None:
    """For an operation that matches the keys of one dict or set with those of others."""
    flow = active()
    if flow and (flow.has_size_keys or flow.origins or any(type(x) in (list, tuple) for x in tables)):
        plain = (x for x in tables if isinstance(x, Set | dict) or type(x) in (list, tuple))
        _check_keys(flow, keys := [key for x in plain for key in x])
        _check_tensor_keys(keys)


def distinct_set(items: Any) -> Any:
    return distinct(set(items))


def distinct_dict(items: Any) -> Any:
    return distinct(dict(items))
