"""The places in which Python objects keep other objects: items, attributes, cells and globals."""

from __future__ import annotations

import contextlib
import enum
import os
import sys
import sysconfig
import types
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

from oxtrace import _core
from oxtrace._cache import cached_by_class
from oxtrace._core import is_same as is_same

OURS = os.path.dirname(_core.__file__) + os.sep
INSTALLED = (OURS, *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))
MISSING: Any = object()  # in place of the value of a key, attribute or variable that there is not
MOST_ITEMS = 100_000  # a variable that holds more is a data set, and no place to collect tensors in
LARGEST_ARRAY = 1 << 16  # bytes; a change to a larger one cannot be taken back
_HOLDING = {"types", "argparse", "collections", "queue", "_thread"}  # the standard modules with such classes
# A list that holds one of these changes its class, so that each name for it refuses what it cannot answer.
LIST_CLASSES: dict[type, type] = {}
_COLLECTIONS = (dict, list, set, deque)

Contents: TypeAlias = dict[Any, Any] | list[Any]


def is_torchs(kind: type, name: str) -> bool:
    """Whether the class derives from torch's of this name, without importing torch."""
    return any(x.__name__ == name and str(x.__module__).partition(".")[0] == "torch" for x in kind.__mro__)


def is_users(value: Any) -> bool:
    """Whether a Python module, class or function is from outside the installed packages."""
    if type(value) is types.FunctionType:
        return not value.__code__.co_filename.startswith(INSTALLED)
    home = value if type(value) is types.ModuleType else sys.modules.get(value.__module__)
    is_main = getattr(home, "__name__", "__main__") == "__main__"
    return is_main or not str(vars(home).get("__file__") or OURS).startswith(INSTALLED)


def codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if type(constant) is types.CodeType:
            yield from codes_in(constant)


@cached_by_class
def _slots(kind: Any) -> tuple[str, ...] | None:
    """The slots of a class whose instances are looked into, or None."""
    package = str(kind.__module__).partition(".")[0]
    is_container = issubclass(kind, (*_COLLECTIONS, types.SimpleNamespace))
    is_foreign = package in ("oxtrace", "numpy", "sympy") or package in sys.stdlib_module_names - _HOLDING
    is_foreign |= str(kind.__module__).startswith(("torch.fx", "torch.export", "torch._"))
    is_code = issubclass(kind, type | enum.Enum | types.ModuleType)
    is_code |= any(is_torchs(kind, name) for name in ("Tensor", "Module"))
    if is_code or (is_foreign and not is_container):
        return None
    members = (member for base in kind.__mro__ if "__slots__" in vars(base) for member in vars(base).values())
    slots = tuple(m.__name__ for m in members if isinstance(m, types.MemberDescriptorType))
    return () if is_container or package == "torch" else slots


class Fields(NamedTuple):
    """Some attributes of an object, or some keys of a dict, as a holder of their own."""

    owner: Any
    names: tuple[str, ...]


def holders_of(value: Any) -> list[Any] | None:
    """The collections and fields in which an object keeps things, or None if it is not looked into."""
    kind = type(value)
    if kind is dict or kind is list:
        return [value]
    if (slots := _slots(kind)) is None:
        return None
    holders: list[Any] = [value] if isinstance(value, _COLLECTIONS) else []
    if getattr(value, "__dict__", None) is not None:
        holders.append(vars(value))
    return [*holders, Fields(value, slots)] if slots else holders


def contents(holder: Any) -> Contents:
    """A copy of what a holder holds now."""
    if type(holder) is dict:
        return holder.copy()
    if type(holder) is not Fields:
        if isinstance(holder, list):
            return list.copy(holder)  # a TensorList cannot be iterated over
        return dict(holder.items()) if isinstance(holder, dict) else list(holder)
    owner, names = holder
    if isinstance(owner, dict | type):
        space = vars(owner) if isinstance(owner, type) else owner
        return {name: space[name] for name in names if name in space}
    found = {}
    for name in names:
        with contextlib.suppress(AttributeError, ValueError):  # an empty slot, an empty cell
            found[name] = getattr(owner, name)
    return found


def values_in(held: Contents) -> Iterable[Any]:
    return held.values() if isinstance(held, dict) else held


def refill(holder: Any, wanted: Contents) -> None:
    """Changes no more than it has to, since other threads may be reading."""
    now = contents(holder)
    if is_same(now, wanted):
        return
    if isinstance(holder, list):
        kind = LIST_CLASSES.get(type(wanted[0]), list) if len(wanted) == 1 else list
        if kind is not list or type(holder) in LIST_CLASSES.values():
            _core.set_list_class(holder, kind)
        list.__setitem__(holder, slice(None), wanted)
    elif isinstance(wanted, list) or isinstance(now, list):
        holder.clear()
        (holder.update if isinstance(holder, set) else holder.extend)(wanted)
    else:
        owner = holder.owner if type(holder) is Fields else holder
        put: Any = (type if isinstance(owner, type) else object).__setattr__
        delete: Any = (type if isinstance(owner, type) else object).__delattr__
        if isinstance(owner, dict):  # past any overrides: transformers' ModelOutput refuses most changes
            base: Any = OrderedDict if isinstance(owner, OrderedDict) else dict
            put, delete = base.__setitem__, base.__delitem__
        kept = [key for key in now if key in wanted]
        if owner is holder and kept != list(wanted)[: len(kept)]:
            kept = []
        for key in now.keys() - kept:
            delete(owner, key)
        for key, value in wanted.items():
            if not kept or now.get(key, now) is not value:
                put(owner, key, value)
