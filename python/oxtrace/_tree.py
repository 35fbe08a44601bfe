"""Nests of tuples, lists and dicts. The core walks them; subclasses are put together here."""

from __future__ import annotations

import copy
from typing import Any

from oxtrace._core import leaves, leaves_like, map_leaves, tuple_leaves, with_leaves, with_tuple_leaves

__all__ = ["leaves", "leaves_like", "map_leaves", "tuple_leaves", "with_leaves", "with_tuple_leaves"]


def with_items(nest: Any, items: list[Any]) -> Any:
    if type(nest).__module__ == "torch":  # a torch.Size, which holds only ints
        return tuple(items)
    if not isinstance(nest, dict):
        return nest._make(items) if hasattr(nest, "_make") else type(nest)(items)
    mapped = copy.copy(nest)
    for key, item in zip(nest, items, strict=True):
        mapped[key] = item
    return mapped


def values_like(model: dict[Any, Any], nest: dict[Any, Any]) -> list[Any] | None:
    return [nest[key] for key in model] if model.keys() == nest.keys() else None
