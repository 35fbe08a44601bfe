"""Advice on a size that tracing cannot settle: the user's own dims, and the bounds that would."""

from __future__ import annotations

import bisect
import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

from oxtrace._core import Dim, operands_in, substitute, sym_max, sym_min
from oxtrace._errors import TraceError
from oxtrace._flow.facts import Claim, Span, symbols

_LARGEST_BOUND = 1 << 31


def _extreme(sign: int, a: Any, b: Any) -> Any:
    """With this, `substitute` works apart from the trace, whose dims must keep their bounds."""
    return (sym_max if sign > 0 else sym_min)(a, b)


def _settles(claim: Claim, names: Sequence[str], least: int, most: int | None = None) -> bool:
    def bounded(name: str, low: int, high: int, is_fresh: bool) -> Any:
        if name not in names:
            return Dim(name, min=low, max=high) if low >= 0 else Dim(name) - Dim(f"-{name}")
        low, high = max(low, least), min(high, high if most is None else most)
        return Dim(name, min=low, max=high) if low < high else low

    with contextlib.suppress(ArithmeticError):
        low, high, _ = Span.of(substitute(claim.difference, bounded, _extreme))
        return high < 0 or low > 0 or (low == 0 and (high == 0 or not claim.is_equality))
    return False


def _declared(names: Sequence[str], bound: str) -> str:
    return " and ".join(f"oxtrace.Dim({name!r}, {bound})" for name in names)


def _bounds(claim: Claim, names: Sequence[str]) -> Iterator[str]:
    """The loosest lower bound and the loosest upper bound that settle it, if each of these dims has it."""
    sizes = range(_LARGEST_BOUND)
    least = bisect.bisect(sizes, False, key=lambda n: _settles(claim, names, n))
    if least < _LARGEST_BOUND:
        yield _declared(names, f"min={least}")
    most = bisect.bisect(sizes, False, key=lambda n: not _settles(claim, names, 0, n)) - 1
    if 1 < most < _LARGEST_BOUND - 1:
        yield _declared(names, f"max={most}")


def _sizes(value: Any) -> list[tuple[Any, ...]]:
    found = []
    for x in operands_in(value):
        with contextlib.suppress(AttributeError, TraceError):  # it is no traced tensor, or has no rank
            found.append(x.sizes)
    return found


def _origin(name: str, log: Sequence[Any]) -> str:
    """Of a size that the tracer has made up."""
    mention = re.compile(rf"\b{name}\b")
    for call in log:
        if not any(mention.search(str(sizes)) for sizes in _sizes(call.result)):
            continue
        given, result = _sizes(call.args), _sizes(call.result)[0]
        function = getattr(call.function, "__name__", "a call")
        for place in (-i for i, size in enumerate(result[::-1], 1) if str(size) == name):
            met = {str(x[place]): x[place] for x in given if len(x) >= -place and isinstance(x[place], Dim)}
            own = [n for size in met.values() for n, is_fresh in symbols(size).items() if not is_fresh]
            if len(met) > 1 and own:
                cure = _declared([*dict.fromkeys(own)], "min=1")
                return (
                    f"{name} is what {' and '.join(met)} broadcast to in {function}, which {cure} would tell"
                )
        return f"{name} is a size of what {function} gives for {' and '.join(str(list(x)) for x in given)}"
    return f"{name} is computed when the model runs"


def origins(size: Dim, log: Sequence[Any]) -> str:
    """In brackets, where its made-up parts come from. `log` has the calls of the pass."""
    found = [_origin(name, log) for name, is_fresh in symbols(size).items() if is_fresh]
    return f" ({'; '.join(found)})" if found else ""


def remedy(claim: Claim) -> str:
    """For a claim about the user's own dims."""
    own = list(symbols(claim.difference))
    groups = [*([name] for name in own), own]
    bounds = next(filter(None, ([*_bounds(claim, names)] for names in groups)), [])
    return f"settle it with {' or '.join(bounds)}" if bounds else "give the input a fixed size"
