"""Python's own functions for what they cannot take: symbolic numbers, and things of unknown length."""

from __future__ import annotations

import collections
import dataclasses
import functools
import heapq
import itertools
import math
import operator
import types
from collections.abc import Callable
from typing import Any, NoReturn

from oxtrace import _core
from oxtrace._core import Dim, Tensor
from oxtrace._errors import TraceError
from oxtrace._flow import one_shot, pieces, questions
from oxtrace._flow.dialect import Dialect
from oxtrace._flow.iteration import Steps, counted, range_of, remade, size_of, steps_of, zipped
from oxtrace._flow.lists import TensorList, unknown_length
from oxtrace._flow.numbers import SymbolicFloat, as_float64, require_finite
from oxtrace._flow.snapshot import Snapshot
from oxtrace._flow.state import active
from oxtrace._ops.conditions import Condition
from oxtrace._tensor.namespace import tensor as _tensor

_ROUTINES = (types.FunctionType, types.BuiltinMethodType, types.MethodType, _core.Function)
_LOGARITHMS = (math.log, math.log2, math.log10)
_LAZY = (enumerate, zip, reversed, itertools.product)
_FORMS: dict[int, Callable[..., Any]] = {}  # by the id of Python's function


def _call(form: Any, python: Any, dialect: Dialect, /, *args: Any, **options: Any) -> Any:
    """Uses up the iterators among the arguments. An iterator that is made of them inherits their checks."""
    flow, is_lazy = active(), python in _LAZY
    if flow is None or not (flow.one_shots or is_lazy) or python in (next, bool, len, map, id):
        return form(python, dialect, *args, **options)
    is_exhausted = not is_lazy and python not in (any, all)
    ahead = [x for value in args for x in one_shot.check(flow, value, is_exhausted)]
    result = form(python, dialect, *(one_shot.taken(flow, x, is_exhausted) for x in args), **options)
    if is_lazy and type(result) is Steps:
        result.python_class = python
        one_shot.note(flow, result, ahead)
    return result


def _instead_of(*functions: Any) -> Callable[[Any], Any]:
    def register(form: Callable[..., Any]) -> Callable[..., Any]:
        _FORMS.update({id(function): functools.partial(_call, form, function) for function in functions})
        return form

    return register


def symbolic_form(dialect: Dialect, function: Any) -> Any:
    if (form := _FORMS.get(id(dialect.shadowed.get(id(function), function)))) is not None:
        return functools.partial(form, dialect)
    if function is _tensor:
        return _tensor_of
    if type(function) in _ROUTINES and getattr(function, "__name__", "") in pieces.NAMES:
        return functools.partial(pieces.cut, dialect, function)
    if type(function) in (types.BuiltinMethodType, types.MethodType):
        owner, name = function.__self__, getattr(function, "__name__", "")
        if (
            name == "tolist"
            and dialect.kind(owner) is Tensor
            and (length := dialect.length(owner)) is not None
        ):
            return lambda: remade(length, functools.partial(_row_as_list, dialect, owner.clone()), _unchanged)
        if name == "item" and type(owner) is Tensor and not _is_of_weights_alone(owner):
            return functools.partial(dialect.item, owner)
        if isinstance(owner, dict | set | frozenset) and type(function) is types.BuiltinMethodType:
            return functools.partial(questions.on_table, function)
        if name == "fromkeys":
            return functools.partial(_table, function, dialect)
    return dialect.function(function) or function


def truth(dialect: Dialect, site: Any, value: Any) -> Any:
    steps = steps_of(dialect, value) if type(value) in (TensorList, Steps) else None
    if steps and (flow := active()) and id(value) in flow.one_shots:
        return True
    return dialect.truth(site, value if steps is None else steps.count > 0)


def _is_of_weights_alone(tensor: Tensor) -> bool:
    """Code takes such a number for a constant, which a weight is not: it can still be loaded."""
    graph, pending, seen = tensor.graph, [_core.value_id(tensor)], {0}
    while pending:
        if (value := pending.pop()) not in seen:
            seen.add(value)
            node = _core.producer(graph, value)
            if (node[1] is None) if node else _core.value_origin(graph, value)[0] == _core.VALUE_INPUT:
                return False
            pending += node[2] if node else ()
    return True


def _row_as_list(dialect: Dialect, rows: Any, index: Any) -> Any:
    row = rows[index]
    return row.tolist() if row.ndim else dialect.item(row)


def _unchanged(items: Any) -> Any:
    if type(items) is not list:
        return items
    snapshot = Snapshot([items])

    def check() -> None:
        if any(True for _ in snapshot.changes()):
            raise TraceError("a row of `tolist()` of unknown length cannot be changed; change a copy of it")

    active().copies.append(check)  # type: ignore[union-attr]
    return items


def _tensor_of(data: Any, *args: Any, **options: Any) -> Any:
    if type(data) is TensorList:
        data = data.as_tensor(has_dtype=bool(args) or options.get("dtype") is not None)
    return _tensor(data, *args, **options)


def _own(python: Any, dialect: Dialect) -> Any:
    return dialect.function(python) or python


@_instead_of(range)
def _range(python: Any, dialect: Dialect, /, *numbers: Any) -> Any:
    numbers = tuple(dialect.item(x) if dialect.kind(x) is Tensor else x for x in numbers)
    is_symbolic = any(map(dialect.is_symbolic, numbers)) and all(
        dialect.kind(x) is int or hasattr(x, "__index__") for x in numbers
    )
    if not is_symbolic or not 0 < len(numbers) < 4:
        return range(*numbers)
    return range_of(dialect, *(x if dialect.kind(x) is int else operator.index(x) for x in numbers))


@_instead_of(len)
def _len(python: Any, dialect: Dialect, value: Any, /) -> Any:
    steps = steps_of(dialect, value)
    return len(value) if steps is None else steps.count


@_instead_of(enumerate)
def _enumerate(python: Any, dialect: Dialect, /, iterable: Any, start: Any = 0) -> Any:
    steps = steps_of(dialect, iterable)
    if steps is None:
        return enumerate(iterable, start)
    start = dialect.item(start) if dialect.kind(start) is Tensor else start
    return Steps(steps.count, lambda index: (start + index, steps.item(index)), steps.needs_int)


@_instead_of(zip)
def _zip(python: Any, dialect: Dialect, /, *values: Any, strict: bool = False) -> Any:
    is_known = all(steps_of(dialect, x) is None for x in values)
    return zip(*values, strict=strict) if is_known else zipped(dialect, values, strict)


@_instead_of(reversed)
def _reversed(python: Any, dialect: Dialect, value: Any, /) -> Any:
    steps = None if dialect.kind(value) is Tensor else steps_of(dialect, value)
    if steps is None:
        return value.flip(0) if dialect.length(value) is not None else reversed(value)
    return Steps(steps.count, lambda index: steps.item(steps.count - 1 - index))


def _helper(function: Any) -> Any:
    """One of the functions below, with its control flow rewritten."""
    active().rewrite(function)  # type: ignore[union-attr]
    return function


def _listed(items: Any) -> list[Any]:
    return [item for item in items]


def _copies(item: Any, count: Any) -> list[Any]:
    return [item for _ in range(count)]


def repeated(dialect: Dialect, item: Any, count: Any) -> Any:
    is_unknown = dialect.is_unknown(repeated, dialect.is_symbolic(count) and dialect.kind(count) is int)
    return _helper(_copies)(item, count) if is_unknown else [item] * count


def _summed(items: Any, total: Any) -> Any:
    for item in items:
        total = total + item
    return total


def _mapped(function: Any, items: Any) -> list[Any]:
    return [function(*item) for item in items]


def _reduced(function: Any, items: Any, *first: Any) -> Any:
    result = first[0] if first else items[0]
    for index in range(0 if first else 1, len(items)):
        result = function(result, items[index])
    return result


def _better(is_max: bool, best: Any, item: Any) -> Any:
    return item if (item > best if is_max else item < best) else best


def _any(items: Any) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def _all(items: Any) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def _extreme(items: Any, is_max: bool) -> Any:
    return functools.reduce(functools.partial(_helper(_better), is_max), items)


@_instead_of(list, tuple)
def _list(python: Any, dialect: Dialect, /, *args: Any) -> Any:
    is_unknown = len(args) == 1 and type(args[0]) is not TensorList and steps_of(dialect, args[0]) is not None
    if dialect.is_unknown(_list, is_unknown):
        args = (_helper(_listed)(args[0]),)
    if len(args) == 1 and type(args[0]) is TensorList:
        return TensorList(
            [dataclasses.replace(args[0].rows, is_tuple=python is tuple, appended=(args[0].rows,))]
        )
    return python(*args)


@_instead_of(sum)
def _sum(python: Any, dialect: Dialect, items: Any, /, start: Any = 0) -> Any:
    is_unknown = dialect.is_unknown(_sum, steps_of(dialect, items) is not None)
    return _helper(_summed)(items, start) if is_unknown else sum(items, start)


@_instead_of(any, all)
def _any_or_all(python: Any, dialect: Dialect, items: Any, /) -> Any:
    return _helper(_any if python is any else _all)(items)


@_instead_of(min, max)
def _min_or_max(python: Any, dialect: Dialect, /, *args: Any, **options: Any) -> Any:
    is_unknown = len(args) == 1 and not options and steps_of(dialect, args[0]) is not None
    if dialect.is_unknown(python, is_unknown):
        return _helper(_reduced)(functools.partial(_helper(_better), python is max), args[0])
    if options or not args or not (args[1:] or isinstance(args[0], list | tuple | types.GeneratorType)):
        return python(*args, **options)
    items = args if args[1:] else tuple(args[0])
    if not items or dialect.function(python):
        is_for_tensors = len(items) > 1 and all(dialect.kind(x) is Tensor for x in items)
        return _extreme(items, python is max) if is_for_tensors else _own(python, dialect)(items)
    if all(type(x) in (int, Dim) for x in items):
        return functools.reduce(_core.sym_max if python is max else _core.sym_min, items)
    return _extreme(items, python is max)


@_instead_of(id)
def _id(python: Any, dialect: Dialect, value: Any, /) -> int:
    return questions.identity(value)


@_instead_of(bool)
def _bool(python: Any, dialect: Dialect, value: Any = False, /) -> Any:
    return truth(dialect, None, value)


def _logarithm(x: Tensor, base: float) -> Tensor:
    """Exact at the base's powers, since code rounds it up or down."""
    near = x.log() / math.log(base)
    whole = near.round()
    return whole.where(base**whole == x, near)


@_instead_of(int, float, math.floor, math.ceil, math.trunc, math.sqrt, *_LOGARITHMS, math.exp, round)
def _number(python: Any, dialect: Dialect, /, *args: Any, **options: Any) -> Any:
    value = args[0] if len(args) == 1 and not options else None
    value = dialect.item(value) if type(value) is Tensor else value
    if not isinstance(value, Dim | Condition | SymbolicFloat):
        return _own(python, dialect)(*((value,) if value is not None else args), **options)
    if python in (float, math.sqrt, *_LOGARITHMS, math.exp):
        if python in (math.sqrt, *_LOGARITHMS):
            number = as_float64(value)
            _core.guard(number >= 0 if python is math.sqrt else number > 0, f"{python.__name__} has a result")
        if python in (math.log2, math.log10):
            return SymbolicFloat(_logarithm(as_float64(value), 2.0 if python is math.log2 else 10.0))
        result = as_float64(value) if python is float else getattr(as_float64(value), python.__name__)()
        if python is math.exp:
            require_finite(result, as_float64(value))
        return SymbolicFloat(result)
    if isinstance(value, SymbolicFloat):
        return (math.trunc if python is int else python)(value)
    return value + 0


@_instead_of(math.isnan, math.isinf, math.isfinite)
def _classify(python: Any, dialect: Dialect, value: Any, /) -> Any:
    value = dialect.item(value) if dialect.kind(value) is Tensor else value
    if not dialect.is_symbolic(value):
        return python(value)
    if dialect.kind(value) is not float:
        return python(0)
    return (
        value != value
        if python is math.isnan
        else abs(value) == math.inf
        if python is math.isinf
        else abs(value) < math.inf
    )


def _euclid(a: Any, b: Any) -> Any:
    while b:
        a, b = b, a % b
    return a


@_instead_of(math.gcd, math.lcm)
def _gcd_or_lcm(python: Any, dialect: Dialect, /, *numbers: Any) -> Any:
    are_ints = all(dialect.kind(x) is int for x in numbers)
    if not dialect.is_unknown(python, are_ints and any(map(dialect.is_symbolic, numbers))):
        return python(*numbers)
    result, *others = map(abs, numbers)
    for other in others:
        common = _helper(_euclid)(result, other)
        result = (
            common if python is math.gcd else result // size_of(dialect, _core.sym_max, common, 1) * other
        )
    return result


@_instead_of(heapq.heapify, heapq.heappush, heapq.heappop, heapq.heappushpop, heapq.heapreplace)
def _on_heap(python: Any, dialect: Dialect, heap: Any, /, *item: Any) -> Any:
    if type(heap) is TensorList:  # these would go past its methods
        raise unknown_length()
    return python(heap, *item)


def _taken(items: Any, *default: Any) -> Any:
    return default[0] if default and not len(items) else items.pop(0)


@_instead_of(next)
def _next(python: Any, dialect: Dialect, items: Any, /, *default: Any) -> Any:
    """A generator expression of unknown length has become a list."""
    one_shot.check(active(), items)  # type: ignore[arg-type]
    is_unknown = dialect.is_unknown(python, type(items) is TensorList)
    return _helper(_taken)(items, *default) if is_unknown else next(items, *default)


def _count_distinct(items: Any) -> Any:
    count = 0
    for i, item in enumerate(items):
        if not isinstance(item, int):
            raise TraceError("a set of unknown size can hold only ints")
        is_new = True
        for j, other in enumerate(items):
            is_new &= (j >= i) | (other != item)
        count += is_new
    return count


def _refuse_order(index: Any) -> NoReturn:
    raise TraceError("the order of a set of computed ints is not known, so the set can only be counted")


@_instead_of(set, frozenset)
def _set(python: Any, dialect: Dialect, /, *items: Any) -> Any:
    steps = steps_of(dialect, items[0]) if items and dialect.kind(items[0]) is None else None
    if dialect.is_unknown(python, steps is not None):
        return Steps(_helper(_count_distinct)(items[0]), _refuse_order, python_class=python)
    return questions.distinct(python(*items))


@_instead_of(dict, collections.Counter, collections.OrderedDict, collections.defaultdict)
def _table(python: Any, dialect: Dialect, /, *args: Any, **options: Any) -> Any:
    return questions.distinct(python(*args, **options))


@_instead_of(map)
def _map(python: Any, dialect: Dialect, /, *args: Any, **options: Any) -> Any:
    if not dialect.is_unknown(python, any(steps_of(dialect, x) is not None for x in args[1:])):
        return map(*args, **options)
    items = _FORMS[id(zip)](dialect, *args[1:], **options)
    return one_shot.computed_ahead(lambda: _helper(_mapped)(args[0], items), items, *args[:1])


@_instead_of(functools.reduce)
def _reduce(python: Any, dialect: Dialect, function: Any, items: Any, /, *first: Any, **named: Any) -> Any:
    if not dialect.is_unknown(python, steps_of(dialect, items) is not None):
        return functools.reduce(function, items, *first, **named)
    return _helper(_reduced)(function, items, *first, *named.values())


@_instead_of(itertools.product)
def _product(python: Any, dialect: Dialect, /, *values: Any, repeat: int = 1) -> Any:
    parts: list[Any] = [steps_of(dialect, x) or counted(x) for x in values] * repeat
    if not all(parts) or all(steps_of(dialect, x) is None for x in values):
        return itertools.product(*values, repeat=repeat)

    def item(index: Any) -> tuple[Any, ...]:
        items = []
        for part in reversed(parts):
            count = size_of(dialect, _core.sym_max, part.count, 1)
            items.append(part.item(index % count))
            index = index // count
        return tuple(reversed(items))

    return Steps(math.prod(x.count for x in parts), item, any(x.needs_int for x in parts))
