"""Nests of tuples, lists and dicts, taken apart into their leaves and put together again."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import Any

from oxtrace._core import check_nest


def _map(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, tuple | list):
        items = [_map(function, item) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    if isinstance(tree, dict):
        mapped = copy.copy(tree)
        for key, item in tree.items():
            mapped[key] = _map(function, item)
        return mapped
    return None if tree is None else function(tree)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same nest with the function applied to each leaf. None is an empty nest, and stays."""
    return _map(function, check_nest(tree))


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def with_leaves(tree: Any, new_leaves: Iterable[Any]) -> Any:
    """A nest like `tree` with other leaves, of which it takes as many as it needs."""
    remaining = iter(new_leaves)
    return map_leaves(lambda _: next(remaining), tree)


def leaves_like(model: Any, tree: Any) -> list[Any] | None:
    """The leaves of `tree` in the order of `model`'s, or None if the two are nested differently."""
    if isinstance(model, dict) and isinstance(tree, dict) and model.keys() == tree.keys():
        pairs = [(item, tree[key]) for key, item in model.items()]
    elif isinstance(model, tuple | list) and isinstance(tree, tuple | list) and len(model) == len(tree):
        pairs = list(zip(model, tree, strict=True))
    elif isinstance(model, tuple | list | dict | None) or isinstance(tree, tuple | list | dict | None):
        return [] if model is tree else None
    else:
        return [tree]
    parts = [leaves_like(*pair) for pair in pairs]
    return None if None in parts else [leaf for part in parts for leaf in part or ()]
