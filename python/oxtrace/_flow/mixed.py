"""A value that is a Python number in some runs, and a scalar tensor or a wider number in the others.

The model has one dtype for it. Rewritten code shows each use here, to see if the number would give the same.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import operator
import types
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from oxtrace import _core
from oxtrace._core import Tensor
from oxtrace._errors import TraceError
from oxtrace._flow.numbers import SymbolicFloat
from oxtrace._flow.patterns import ANY
from oxtrace._flow.predicates import (
    Predicate,
    TensorCondition,
    disjunction,
    is_safe_anywhere,
    require,
    selection,
)
from oxtrace._flow.state import Flow, Refusal, active

_DEFAULTS = ("bool", "int64", "float32")  # of a tensor that is made of a number, by category
_ROUTINES: tuple[type, ...] = (types.FunctionType, types.BuiltinMethodType, types.MethodType, _core.Function)
_DIVISIONS = ("truediv", "floordiv", "mod")
_MOST_NUMBERS = 4  # that are followed one by one
_FLOAT32 = 2.0**-126, 2.0**128  # its normal numbers lie between these


class MergeSite(NamedTuple):
    """Where the value was merged."""

    text: str
    site: Any = None
    is_loop: bool = False  # which mostly makes a round, so a guard is no burden


class Mixed(NamedTuple):
    value: Any
    numbers: list[Any]  # that it may be: a constant, or the class of one that the model computes
    is_wide: Predicate  # where this holds, it is none of those
    source: MergeSite


def _dtype(flow: Flow, value: Any) -> str:
    """As the model has it."""
    kind = flow.dialect.kind(value)
    if kind in (bool, int, float):
        return {bool: "bool", int: "int64", float: "float64"}[kind]
    return str(value.dtype).removeprefix("torch.")


def _category(dtype: str) -> int:
    return 0 if dtype == "bool" else 1 if "int" in dtype else 2


def _kind(number: Any) -> type:
    return number if type(number) is type else type(number)


def _number(flow: Flow, value: Any) -> Any:
    return flow.dialect.kind(value) if flow.dialect.is_symbolic(value) else value


def _is_exact(number: Any, dtype: str) -> bool:
    if _category(_kind(number).__name__) > _category(dtype):
        return False
    if type(number) is type:
        return number is bool or dtype in ("int64", "float64")
    with contextlib.suppress(OverflowError, TypeError), np.errstate(all="ignore"):
        return bool(number != number or np.array(number, _core.as_dtype(dtype)).item() == number)
    return False


def _fits(number: Any, dtype: str) -> bool:
    """float32 may round, as it does wherever the number meets a tensor."""
    is_in_range = type(number) is type or (type(number) is float and _FLOAT32[0] < abs(number) < _FLOAT32[1])
    return (dtype == "float32" and is_in_range) or _is_exact(number, dtype)


def _is_wide(items: Sequence[Mixed]) -> Predicate:
    return functools.reduce(disjunction, (is_safe_anywhere(x.is_wide) and x.is_wide for x in items))


def _require_wide(flow: Flow, items: Sequence[Mixed]) -> None:
    """That one of them is no number."""
    is_wide, (text, site, is_loop) = _is_wide(items), items[0].source
    if is_loop and is_wide is not False:
        return require(
            flow, is_wide, f"the loop over {text} makes a round, or its values start with one type"
        )
    message = (
        f"a value is only sometimes of type {_kind(items[0].numbers[0]).__name__}, depending on {text}, and "
        "that changes a result or its dtype; give it one type, as with `0.0` for `0`, or `torch.tensor(0.0)`"
    )
    raise Refusal(message, site) if site else TraceError(message)


def _keep(flow: Flow, item: Mixed) -> None:
    numbers = list({repr(x): x for x in item.numbers}.values())
    if not all(_fits(x, _dtype(flow, item.value)) for x in numbers):
        _require_wide(flow, [item])
    elif numbers:
        few = numbers if len(numbers) <= _MOST_NUMBERS else list(dict.fromkeys(map(_kind, numbers)))
        flow.mixed[id(item.value)] = item._replace(numbers=few)


def note(
    flow: Flow, value: Any, sides: Sequence[Any], condition: Predicate | None, source: MergeSite
) -> None:
    """For a merged value. `condition`, if there is one, tells when it is the first side's."""
    kind, numbers = flow.dialect.kind, []
    if (
        flow.dialect.is_replay or kind(value) is None or type(value) is SymbolicFloat
    ):  # which looks after itself
        return
    wide: list[Predicate] = []
    for side in sides:
        earlier = flow.mixed.get(id(side))
        is_narrow = side is not ANY and kind(side) is not kind(value)
        if is_narrow:
            numbers.append(_number(flow, side))
        numbers += earlier.numbers if earlier else []
        wide.append(not is_narrow and (earlier is None or _is_wide([earlier])))
    if numbers:
        flow.rewrite_all()
        _keep(flow, Mixed(value, numbers, condition is not None and selection(condition, *wide), source))


def _cases(flow: Flow, operands: Sequence[Any]) -> list[tuple[list[Mixed], list[Any], list[str]]]:
    """For each choice of those that are numbers: they, all numbers, and the dtypes of all tensors."""
    forms = []
    for x in operands:
        item, kind = flow.mixed.get(id(x)), flow.dialect.kind(x)
        if kind is not None or isinstance(x, np.ndarray | np.generic):
            own = _number(flow, x) if kind in (bool, int, float) else _dtype(flow, x)
            forms.append([(None, own), *((item, number) for number in (item.numbers if item else ()))])
    found = []
    for case in itertools.islice(itertools.product(*forms), 1, 1 << _MOST_NUMBERS * 2):
        numbers, dtypes = ([x for _, x in case if (type(x) is str) is wanted] for wanted in (False, True))
        found.append(([item for item, _ in case if item], numbers, dtypes))
    return found


def _is_rounded(flow: Flow, items: Sequence[Mixed]) -> bool:
    return not all(_is_exact(x, _dtype(flow, item.value)) for item in items for x in item.numbers)


def _agrees(
    flow: Flow, name: str, result: Any, items: list[Mixed], numbers: list[Any], dtypes: list[str]
) -> bool:
    """Whether a tensor that is computed with these numbers would be the same as this one."""
    dtype = _dtype(flow, result)
    if dtype == "float64" and _is_rounded(flow, items):
        return False
    category = max(_category(_kind(x).__name__) for x in numbers)
    is_division = name in ("truediv", "div", "divide", "true_divide")
    category = 2 if is_division and _category(dtype) == 2 else category
    is_decisive = all(_category(x) < category for x in dtypes)
    if dtype in dtypes or (is_decisive and dtype == _DEFAULTS[category]):
        return True
    wide = [_dtype(flow, x.value) for x in items]
    wide += [_DEFAULTS[_category(x)] for x in wide if x == "float64"]
    return dtype not in wide or (dtype == "bool" and not dtypes)  # else the dtype has another cause


def operated(name: str, operands: tuple[Any, ...], result: Any) -> Any:
    """The result of the operator of this name."""
    flow = active()
    if flow is None or not flow.mixed or flow.mixed.keys().isdisjoint(map(id, operands)):
        return result
    kind = flow.dialect.kind(result)
    if kind is None or type(result) is SymbolicFloat:
        return result
    cases, results = _cases(flow, operands), []
    flow.mixed.pop(id(result), None)  # as after `+=`
    for items, numbers, dtypes in cases:
        if dtypes:
            if not _agrees(flow, name, result, items, numbers, dtypes):
                _require_wide(flow, items)
            continue
        try:
            number = getattr(operator, f"__{name}__")(*(x(1) if type(x) is type else x for x in numbers))
        except (ArithmeticError, TypeError):
            _require_wide(flow, items)
            continue
        if name in _DIVISIONS and kind is Tensor and type(numbers[1]) is type:
            divisor = flow.dialect.lowered(operands[1]) != 0
            divisor = TensorCondition(divisor) if type(divisor) is Tensor else divisor
            require(flow, disjunction(_is_wide(items), divisor), "a divisor is not 0")
        if type(number) is not kind:
            results.append((items, type(number) if type in map(type, numbers) else number))
    if results:
        items = max((x for x, _ in results), key=len)
        is_wide = all(len(x) == len(items) for x, _ in results) and _is_wide(items)
        _keep(flow, Mixed(result, [x for _, x in results], is_wide, items[0].source))
    return result


def check_index(index: Any) -> None:
    """A bool adds an axis where an int takes one away."""
    if (flow := active()) and flow.mixed:
        for item in filter(None, map(flow.mixed.get, map(id, index if type(index) is tuple else [index]))):
            if bool in map(_kind, item.numbers) and _dtype(flow, item.value) != "bool":
                _require_wide(flow, [item])


def may_promote(function: Any, flow: Flow) -> bool:
    """Whether it is a function of numbers or tensors, whose inside is not rewritten."""
    if any(function is x for x in (int, float, round, abs)):
        return True
    if type(function) not in _ROUTINES:
        return False
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    owner = getattr(function, "__self__", None)
    is_ours = type(function) is _core.Function or flow.dialect.kind(owner) is Tensor
    return (
        is_ours
        or owner is math
        or (package in ("torch", "oxtrace") and type(function) is not types.MethodType)
    )


def called(flow: Flow, function: Any, form: Any, /, *args: Any, **options: Any) -> Any:
    """The result of `form`, which stands for the function."""
    result, name, owner = form(*args, **options), function.__name__, getattr(function, "__self__", None)
    if (item := flow.mixed.get(id(owner))) and (is_wide := _is_wide([item])) is not False:
        require(flow, is_wide, f"the value from {item.source.text} is a tensor, which has {name}()")
    if name == "abs":
        return operated(name, args, result)
    operands: list[Any] = []
    for x in (*args, *options.values()):
        has_mixed = type(x) in (list, tuple) and not flow.mixed.keys().isdisjoint(map(id, x))
        operands += x if has_mixed else [x]
    kind = flow.dialect.kind(result)
    for items, numbers, dtypes in _cases(flow, operands) if kind and options.get("dtype") is None else ():
        dtypes += [_dtype(flow, owner)] if flow.dialect.kind(owner) is Tensor else []
        if not (
            _agrees(flow, name, result, items, numbers, dtypes)
            if kind is Tensor
            else not _is_rounded(flow, items)
        ):
            _require_wide(flow, items)
    return result
