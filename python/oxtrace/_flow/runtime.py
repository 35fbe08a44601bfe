"""All that rewritten code calls. Where nothing is unknown, or nothing traces, each does as Python would."""

from __future__ import annotations

import builtins
import functools
import operator
import types
from collections.abc import Callable, Iterator, Sequence, Set
from typing import Any, NamedTuple, NoReturn

from oxtrace._core import Tensor
from oxtrace._flow import mixed, one_shot, python_functions, questions
from oxtrace._flow.branches import fork
from oxtrace._flow.helpers import is_cached, is_impure, takes_a_seed
from oxtrace._flow.holders import OURS, Fields, contents, values_in
from oxtrace._flow.iteration import counted, for_one_pass, items_of, steps_of
from oxtrace._flow.lists import TensorList
from oxtrace._flow.loops import Loop, Round
from oxtrace._flow.merging import Partial, Unmerged
from oxtrace._flow.patterns import ANY
from oxtrace._flow.predicates import conjunction, negation, require
from oxtrace._flow.sides import watched
from oxtrace._flow.state import Flow, Refusal, active

AssertionError = builtins.AssertionError  # the code may have its own
is_same, distinct = questions.is_same, questions.distinct
distinct_set, distinct_dict = questions.distinct_set, questions.distinct_dict
_LISTS_OF_MODULES = ("ModuleList", "Sequential", "ParameterList")
Block = Callable[[], Any]


class Jump(NamedTuple):
    """How a block has ended. Each flag is a bool, or symbolic, and implies those before it."""

    skips: Any  # the rest of the block
    stops: Any  # the loop
    returns: Any
    value: Any = ANY


NO_JUMP, CONTINUE, BREAK = Jump(False, False, False), Jump(True, False, False), Jump(True, True, False)


def returning(value: Any) -> Jump:
    return Jump(True, True, True, value)


def result(site: Any, jump: Jump | None) -> Any:
    """What a function returns after its last block."""
    if jump is None or jump.returns is False:
        return None
    if jump.returns is not True and jump.value is not None:
        raise Refusal(
            f"{site.place}: the function returns a value or ends without one, depending on what is not known "
            "until the model runs; return a value on every path",
            site,
        )
    return jump.value


def read(value: Any) -> Any:
    """A variable's value."""
    kind = type(value)
    if kind is Unmerged:
        value.refuse()
    if kind is not Partial:
        return value
    if flow := active():
        require(flow, flow.dialect.lowered(value.is_assigned), value.need)
        return value.value
    raise NameError(f"this needs that {value.need}")


def variables(block: Any, first: str) -> Any:
    """`locals()`, from a block that names them all. Those in `first` are the parameters."""
    cells = dict(zip(block.__code__.co_freevars, block.__closure__ or (), strict=True))
    held = ((name, contents(Fields(cells[name], ("cell_contents",)))) for name in [*first.split(), *cells])
    return {name: read(value) for name, cell in held for value in values_in(cell)}


def _refuse_in_loop(site: Any, function: Any) -> NoReturn:
    problem = f"{function.__name__}() would give the same in each round of the loop over `{site.text}`"
    raise Refusal(f"{site.place}: {problem}, since a model cannot call it", site)


def _seeded(site: Any, function: Any, /, *args: Any, **options: Any) -> Any:
    if all(x is None for x in (*args, *options.values())):
        _refuse_in_loop(site, function)
    return function(*args, **options)


def _cached_on_side(flow: Flow, function: Any, /, *args: Any, **options: Any) -> Any:
    """The snapshot of the side watches what the function reaches by itself, but not its arguments."""
    with watched(flow, [getattr(function, "__self__", None), args, options]) as snapshot:
        result = function(*args, **options)
    if any(True for _ in snapshot.changes()):
        flow.refuse_cached(function)
    return result


def callee(function: Any) -> Any:
    flow = active()
    if flow is None:
        return function
    if flow.is_rewriting_ahead:
        flow.rewrite_ahead(function)
    if flow.loop is not None and is_impure(function):
        _refuse_in_loop(flow.loop, function)
    if flow.writes.setting[1] and is_cached(
        function.__func__ if type(function) is types.MethodType else function
    ):
        return functools.partial(_cached_on_side, flow, function)
    form = python_functions.symbolic_form(flow.dialect, function)
    name = getattr(function, "__name__", None) if type(function) is not _OneOf else None
    if function is isinstance or (flow.origins and name in ("isinstance", "is_tensor")):
        return functools.partial(questions.test_type, form)
    if flow.loop is not None and name and takes_a_seed(function):
        return functools.partial(_seeded, flow.loop, function)
    is_checked = flow.mixed and mixed.may_promote(function, flow)
    return functools.partial(mixed.called, flow, function, form) if is_checked else form


def operated(name: str, operands: tuple[Any, ...], result: Any) -> Any:
    """What an operator has given. The code applies it itself, since a number looks at who is asking."""
    if type(result) in (set, frozenset, dict):
        questions.compare_tables(*operands)
    return mixed.operated(name, operands, result)


def repeated(item: Any, count: Any) -> Any:
    """`[item] * count`."""
    flow = active()
    return [item] * count if flow is None else python_functions.repeated(flow.dialect, item, count)


def type_of(function: Any, value: Any) -> Any:
    return questions.test_type(type, value) if function is type else callee(function)(value)


def truth(site: Any, value: Any) -> Any:
    if value is True or value is False:
        return value
    flow = active()
    return bool(value) if flow is None else python_functions.truth(flow.dialect, site, value)


def negated(site: Any, value: Any) -> Any:
    test, flow = truth(site, value), active()
    if type(test) is bool or flow is None:
        return not test
    return flow.dialect.lifted(bool, negation(flow.dialect.lowered(test)), [test])


def choose(site: Any, test: Any, then: Block, otherwise: Block, blocks: Any = None) -> Any:
    """`then() if test else otherwise()`."""
    test, flow = truth(site, test), active()
    if flow is not None:
        if (traced := flow.dialect.visit(site)) is not None:
            return flow.dialect.follow_branch(traced, test, then, otherwise, blocks)  # type: ignore[attr-defined]
        if type(test) is not bool:
            return fork(flow, site, test, [then, otherwise], blocks or [then, otherwise])
        test = flow.dialect.answer(site, test)
    return then() if test else otherwise()


def _jump_of(block: Block | None) -> Block:
    return lambda: (block and block()) or NO_JUMP


def branch(site: Any, test: Any, then: Block | None, otherwise: Block | None) -> Jump | None:
    jump: Jump = choose(site, test, _jump_of(then), _jump_of(otherwise), [then, otherwise])
    return None if jump.skips is False else jump


def unless_jumped(site: Any, jump: Jump | None, rest: Block) -> Jump | None:
    jump = jump or NO_JUMP
    taken = Jump(*(True if flag is jump.skips else flag for flag in jump[:3]), jump.value)  # type: ignore[call-arg]
    jump = choose(site.as_continuation, jump.skips, lambda: taken, _jump_of(rest), [rest])
    return None if jump.skips is False else jump


def sequence(first: Block, *rest: Any) -> Jump | None:
    """Blocks, with a site before each but the first."""
    jump = first()
    for site, block in zip(rest[::2], rest[1::2], strict=True):
        jump = unless_jumped(site, jump, block)
    return jump  # type: ignore[no-any-return]


def _connected(is_and: bool, value: Any, *rest: Any) -> Any:
    """`value and ...` or `value or ...`. The rest are blocks, with a site before each."""
    if not rest:
        return value
    site, block = rest[:2]
    test = truth(site, value)
    is_zero = is_and and type(test) is not bool and active().dialect.kind(value) is int  # type: ignore[union-attr]
    ended = 0 if is_zero else (not is_and) if test is value else value
    sides = [lambda: _connected(is_and, block(), *rest[2:]), lambda: ended]
    return choose(site, test, *sides[:: 1 if is_and else -1], rest[1::2])  # type: ignore[call-arg]


both, either = functools.partial(_connected, True), functools.partial(_connected, False)


def _is_symbolic(*values: Any) -> bool:
    flow = active()
    return flow is not None and any(map(flow.dialect.is_symbolic, values))


def _folded(site: Any, join: Any, tests: list[Any], holds: bool) -> Any:
    decisive = join is operator.or_
    tests = [truth(site, x) for x in tests]
    unknown = [x for x in tests if type(x) is not bool]
    answer = (
        decisive
        if any(x is decisive for x in tests)
        else functools.reduce(join, unknown)
        if unknown
        else not decisive
    )
    return answer if holds else negated(site, answer)


def equal(site: Any, a: Any, b: Any, holds: bool) -> Any:
    """`a == b` or `a != b`. Python would ask for the truth of each pair of sizes in two shapes."""
    kind = tuple if isinstance(a, tuple) else list if type(a) is list else None
    is_pair = (
        kind is not None and isinstance(b, kind) and (kind is tuple or type(b) is list) and len(a) == len(b)
    )
    if is_pair and (flow := active()) and flow.dialect.is_unknown(site, _is_symbolic(*a, *b)):
        return _folded(site, operator.and_, [x is y or x == y for x, y in zip(a, b, strict=True)], holds)
    if type(a) in (set, frozenset, dict):
        questions.compare_tables(a, b)
    return a == b if holds else a != b


def contains(site: Any, value: Any, items: Any, holds: bool) -> Any:
    is_plain = type(items) in (list, set, frozenset, dict) or isinstance(items, tuple)
    if is_plain and (_is_symbolic(value) or (type(value) is int and _is_symbolic(*items))):
        return _folded(site, operator.or_, [value == x for x in items], holds)
    if is_plain and isinstance(value, tuple) and _is_symbolic(*value):
        return _folded(site, operator.or_, [equal(site, value, x, True) for x in items], holds)
    if type(items) is range and _is_symbolic(value):
        low, high = sorted((items[0], items[-1])) if items else (1, 0)
        return _folded(
            site, operator.and_, [value >= low, value <= high, (value - low) % abs(items.step) == 0], holds
        )
    if isinstance(items, Set | dict):
        questions.check_key(value, items)
    return (value in items) is holds


def is_bool(site: Any, value: Any, constant: bool, holds: bool) -> Any:
    """`value is True` and its kin."""
    if type(value) is not bool and _is_symbolic(value) and active().dialect.kind(value) is bool:  # type: ignore[union-attr]
        return truth(site, value) if constant is holds else negated(site, value)
    return (value is constant) is holds


def _selected(
    site: Any, index: Any, options: Sequence[Any], use: Callable[[Any], Any], first: int = 0
) -> Any:
    """`use(options[index])`, found by halves so that the Ifs nest little."""
    if not options[1:]:
        return use(options[0])
    half = len(options) // 2
    return choose(
        site,
        index < first + half,
        lambda: _selected(site, index, options[:half], use, first),
        lambda: _selected(site, index, options[half:], use, first + half),
    )


def _one_of(site: Any, index: Any, options: Sequence[Any]) -> Any:
    if all(map(callable, options)) and any(x is not options[0] for x in options):
        return _OneOf(site, index, options)
    return _selected(site, index, options, lambda option: option)


class _OneOf:
    """One of several layers or functions, such as the expert that a token goes to."""

    def __init__(self, site: Any, index: Any, options: Sequence[Any]) -> None:
        self.__choice = site, index, options

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _selected(*self.__choice, lambda option: option(*args, **kwargs))

    def __getattr__(self, name: str) -> Any:
        site, index, options = self.__choice
        return _one_of(site, index, [getattr(option, name) for option in options])


def item(site: Any, items: Any, index: Any) -> Any:
    """`items[index]`, where a list may get an index that only the model knows."""
    is_list = type(items) in (list, tuple) or type(items).__name__ in _LISTS_OF_MODULES
    if isinstance(items, dict) and active() is not None:
        questions.check_key(index, items)
    if not is_list:
        mixed.check_index(index)
    if not (is_list or type(items) is TensorList) or (flow := active()) is None:
        return items[index]
    index, is_unknown = _place_in(flow, site, items, index) if is_list else (index, False)
    return _one_of(site, index, list(items)) if is_unknown else flow.dialect.item_of(site, items, index)


def _place_in(flow: Flow, site: Any, items: Any, index: Any) -> tuple[Any, bool]:
    """The index, and whether only the model knows it."""
    dialect = flow.dialect
    index = dialect.item(index) if dialect.kind(index) is Tensor else index
    is_unknown = dialect.is_symbolic(index) and dialect.kind(index) is int and len(items) > 0
    if not dialect.is_unknown(site.as_continuation, is_unknown):
        return index, False
    if not dialect.is_replay:
        size, need = dialect.lowered(index), f"`{site.text}` is in range, at {site.short_place}"
        require(flow, conjunction(size >= -len(items), size < len(items)), need)
    return index % len(items), True


class _Target:
    """A list or a dict in which an item is assigned."""

    def __init__(self, flow: Flow, site: Any, items: Any) -> None:
        self.flow, self.site, self.items = flow, site, items

    def __getitem__(self, index: Any) -> Any:
        return item(self.site, self.items, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        items, is_unknown = self.items, False
        if type(items) is list:
            index, is_unknown = _place_in(self.flow, self.site, items, index)
        else:
            questions.check_key(index, items)
        if is_unknown:
            _selected(self.site, index, range(len(items)), lambda place: items.__setitem__(place, value))
        else:
            items[index] = value


def target(site: Any, items: Any) -> Any:
    flow = active() if type(items) is list or isinstance(items, dict) else None
    return items if flow is None else _Target(flow, site, items)


def unpacked(site: Any, value: Any, count: int) -> Any:
    """What is assigned to so many targets."""
    flow = None if type(value) is tuple else active()
    if flow is None or (steps := steps_of(flow.dialect, value := one_shot.taken(flow, value, True))) is None:
        return value
    if not flow.dialect.is_replay:
        require(flow, flow.dialect.lowered(steps.count) == count, f"{site.text}, at {site.short_place}")
    return [steps.item(index) for index in range(count)]


def _plain_loop(items: Any, body: Callable[[Any], Any], otherwise: Block | None) -> Any:
    for item in items:
        if (jump := body(item)) is not None and jump.stops:
            return jump if jump.returns else None
    return otherwise and otherwise()


def _after_loop(site: Any, last: Round, otherwise: Block | None) -> Jump | None:
    returns = True if site.is_endless and last.returns is not False else last.returns
    jump = Jump(returns, returns, returns, last.value)
    if otherwise is not None:
        jump = Jump(*(True if flag is last.stops else flag for flag in jump[:3]), jump.value)  # type: ignore[call-arg]
        jump = choose(site.as_continuation, last.stops, lambda: jump, _jump_of(otherwise), [otherwise])
    return None if jump.skips is False else jump


def repeat(site: Any, test: Block, body: Block, otherwise: Block | None) -> Jump | None:
    """`while`."""
    flow = active()
    if flow is None:
        return _plain_loop(iter(lambda: bool(test()), False), lambda _: body(), otherwise)  # type: ignore[no-any-return]

    def advance(_: None) -> Round:
        jump = body() or NO_JUMP
        goes_on = choose(site.as_continuation, jump.stops, lambda: False, lambda: truth(site, test()), [test])
        return Round(goes_on, *jump[1:])

    last = Loop(flow, site, advance, [body, test], None, None).run(Round(truth(site, test())))
    return _after_loop(site, last, otherwise)


def for_each(site: Any, iterable: Any, body: Callable[[Any], Any], otherwise: Block | None) -> Jump | None:
    flow = active()
    if flow is None:
        return _plain_loop(iterable, body, otherwise)  # type: ignore[no-any-return]
    ahead, iterable = one_shot.check(flow, iterable), one_shot.taken(flow, iterable)
    is_shared = (
        isinstance(iterable, Iterator) and site.text.isidentifier() and not site.filename.startswith(OURS)
    )
    steps = steps_of(flow.dialect, for_one_pass(iterable, site.text))
    steps = counted(iterable) if steps is None and site.has_jumps and not is_shared else steps
    if not (steps or site.has_jumps or flow.dialect.is_replay):
        return _plain_loop(items_of(iterable), body, otherwise)  # type: ignore[no-any-return]

    def advance(item: Any) -> Round:
        jump = body(item) or NO_JUMP
        return Round(negated(site, jump.stops), *jump[1:])

    loop = Loop(flow, site, advance, [body], steps, None if steps else items_of(iterable))
    loop.shares_iterator = is_shared
    last = loop.run(Round(True))
    for items in ahead:
        items.check(flow, False)
    return _after_loop(site, last, otherwise)


def generate(site: Any, iterable: Any, eager: Callable[[Any], Any], lazy: Callable[[Any], Any]) -> Any:
    """A generator expression. Over what has no known length it is a list, since a Loop cannot pause."""
    flow = active()
    if flow is not None and flow.dialect.is_unknown(site, steps_of(flow.dialect, iterable) is not None):
        return one_shot.computed_ahead(lambda: eager(iterable), eager, iterable)
    return lazy(iter(iterable))
