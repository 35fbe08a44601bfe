"""What a wrapped call leaves in modules and variables: the changes on which all its passes agree.

Later code in the trace sees those as it would in torch. When the trace ends, modules are put back, and so are
caches, whose tensors could serve no one after that. What a hook has collected stays.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from oxtrace._core import Dim, Tensor
from oxtrace._flow.holders import MISSING, contents, is_same, refill
from oxtrace._graph import Graph
from oxtrace.torch.branches.pass_comparison import Outcome, PassComparison
from oxtrace.torch.proxies.objects import PLAIN, ObjectSnapshot
from oxtrace.torch.proxies.sym_numbers import SYMBOLIC
from oxtrace.torch.proxies.traced import Depends, Traced, discarded
from oxtrace.torch.tracing.journal import Change, changed_keys, updated

_ITEMS = object()  # in place of a key, for all of a list or set


class _Entry(NamedTuple):
    """One key's new value."""

    change: Change
    key: Any
    value: Any

    def leaves(self) -> list[Any]:
        return ObjectSnapshot(self.value).leaves

    def apply(self, value: Any) -> None:
        holder, before = self.change.holder, self.change.before
        now: Any = contents(holder)
        if self.key is not _ITEMS:
            refill(holder, updated(now, {self.key: value}, [self.key]))
        else:  # after whatever other threads have added
            refill(holder, now + value[len(before) :] if is_same(before, value[: len(before)]) else value)

    def revert(self, value: Any) -> None:
        """Puts the old value back in place of `value`, but keeps what someone else has changed since."""
        holder, now = self.change.holder, contents(self.change.holder)
        before: Any = self.change.before
        if isinstance(now, dict):
            if now.get(self.key, MISSING) is value:
                refill(holder, updated(now, before, [self.key]))
        elif is_same(now, value):
            refill(holder, before)
        else:
            added = set(map(id, value)) - set(map(id, before))
            refill(holder, [x for x in now if id(x) not in added])


def _entries(outcome: Outcome) -> dict[Any, _Entry]:
    found = {}
    for change in outcome.changes:
        before, after = change.before, change.after
        if isinstance(before, dict) and isinstance(after, dict):
            for key in changed_keys(before, after):
                found[change.identity, key] = _Entry(change, key, after.get(key, MISSING))
        else:
            found[change.identity, _ITEMS] = _Entry(change, _ITEMS, after)
    return found


def _agree(keys: Sequence[Any], passes: Sequence[tuple[Outcome, dict[Any, _Entry]]], is_whole: bool) -> bool:
    def described(outcome: Outcome, entries: dict[Any, _Entry]) -> tuple[Any, list[Any]]:
        snapshot = ObjectSnapshot([entries[key].value for key in keys])
        leaves = [x for x in snapshot.leaves if id(x) not in snapshot.order]
        kinds = (torch.Tensor, Dim, *SYMBOLIC)
        values = [x if type(x) in PLAIN or issubclass(type(x), kinds) else type(x) for x in leaves]
        # A port makes its Tensors from what it is given.
        return snapshot.outline, values + (outcome.run.port_operands if Tensor in map(type, leaves) else [])

    if not all(key in entries for _, entries in passes for key in keys):
        return False
    (outline, values), *others = (described(*each) for each in passes)
    if not is_whole and any(type(x) is Traced or x is Tensor for x in values):
        return False  # those are inside an If
    return all(
        outline == other[0] and PassComparison(passes[0][0].run, outcome.run).agrees(values, other[1])
        for (outcome, _), other in zip(passes[1:], others, strict=True)
    )


def _is_cache(entries: Sequence[_Entry]) -> bool:
    leaves = [x for entry in entries for x in entry.leaves() if type(x) in (Traced, Tensor)]
    return bool(leaves) and all(type(x) is Traced and not x.depends_on & Depends.DATA for x in leaves)


def leave_effects(outcome: Outcome, graph: Graph) -> None:
    run = outcome.run
    passes = [(each, _entries(each)) for each in (outcome, *outcome.others)]
    ours = passes[0][1]
    groups: dict[Any, dict[Any, list[_Entry]]] = {}  # for each module, and each holder that is in none
    for _, entries in passes:
        for key, entry in entries.items():
            owner = entry.change.module
            if not entry.change.has_hooks or entries is ours:
                groups.setdefault(key[0] if owner is None else id(owner), {}).setdefault(key, []).append(
                    entry
                )
    keys = [key for group in groups.values() for key, found in group.items() if not found[0].change.has_hooks]
    is_uniform = not outcome.others or _agree(keys, passes, outcome.is_whole)
    run.trusted = None if not outcome.others else set()
    for group in groups.values():
        differing = [
            key
            for key, found in group.items()
            if not (is_uniform or found[0].change.has_hooks or _agree([key], passes, outcome.is_whole))
        ]
        is_cache = _is_cache([entry for found in group.values() for entry in found])
        if differing and is_cache:
            continue  # the next call fills it again
        for key, (entry, *_) in group.items():
            value = entry.value
            if key in differing:
                value = [*entry.change.before, discarded()] if entry.key is _ITEMS else discarded()
            elif run.trusted is not None:
                run.trusted.update(map(id, entry.leaves()))
            entry.apply(value)
            if is_cache or key in differing or not entry.change.is_variable:
                graph._at_exit(functools.partial(entry.revert, value))
