"""The half of Module that holds parameters, buffers and other modules, and walks over them."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from oxtrace._errors import suggestion
from oxtrace.nn._names import join
from oxtrace.nn._parameter import Alias, Buffer, Parameter

if TYPE_CHECKING:
    from typing import type_check_only

    from oxtrace.nn._module import Module

_TABLES = ("_parameters", "_buffers", "_modules")


class Members:
    """Each member is in one of three tables, for its key and order, and in `__dict__`, for speed."""

    _is_module = True
    _owner: weakref.ref[Any] | None = None
    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Buffer | None]
    _modules: dict[str, Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        self = super().__new__(cls)
        self.__dict__.update(_parameters={}, _buffers={}, _modules={})
        return self

    def _adopt(self, member: Any) -> None:
        if isinstance(member, Members | Parameter) and not (member._owner and member._owner() is not None):
            object.__setattr__(member, "_owner", weakref.ref(self))

    def _put(self, table: str, name: str, member: Any) -> None:
        state = self.__dict__
        if name in state and name not in state[table]:
            delattr(self, name)
        state[name] = state[table][name] = member
        self._adopt(member)

    def _register(self, table: str, name: str, member: Any) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a member's name must be a str, not {type(name).__name__}")
        if not name or "." in name:
            raise KeyError(f"a member's name must not be empty or hold a dot: {name!r}")
        if name not in self.__dict__[table] and (name in self.__dict__ or hasattr(type(self), name)):
            raise KeyError(f"the attribute {name!r} already exists")
        self._put(table, name, member)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Adds a parameter under `name`, as assigning one does. None only reserves the name."""
        if param is not None and not isinstance(param, Parameter):
            raise TypeError(f"the parameter {name!r} must be an nn.Parameter or None, not {type(param)}")
        self._register("_parameters", name, Parameter(param) if isinstance(param, Alias) else param)

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        """Adds a weight that is no parameter. Unless it is `persistent`, the state dict leaves it out."""
        self._register("_buffers", name, _as_buffer(tensor, persistent))
        self.__dict__.setdefault("_persistence", {})[name] = persistent  # also for one that is None as yet

    def add_module(self, name: str, module: Module | None) -> None:
        """Adds a submodule under `name`, as assigning one does."""
        if module is not None and not isinstance(module, Members):
            raise TypeError(f"the submodule {name!r} must be an nn.Module or None, not {type(module)}")
        self._register("_modules", name, module)

    register_module = add_module

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Members):
            self._put("_modules", name, value)
        elif isinstance(value, Parameter) and not isinstance(value, Buffer | Alias):
            self._put("_parameters", name, value)
        elif name in self._buffers and not isinstance(value, Buffer):
            self._put("_buffers", name, _as_buffer(value, vars(self).get("_persistence", {}).get(name, True)))
        elif isinstance(value, Buffer):
            self._put("_buffers", name, value)
        elif name in self._parameters:
            self.register_parameter(name, value)
        elif name in self._modules:
            self.add_module(name, value)
        else:
            object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        for table in _TABLES:
            self.__dict__[table].pop(name, None)

    if TYPE_CHECKING:

        @type_check_only
        def __getattr__(self, name: str) -> Any: ...

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_owner"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        for table in _TABLES:
            self.__dict__[table] = dict(state[table])
            for member in state[table].values():
                self._adopt(member)

    def _holds(self, member: object) -> bool:
        return any(held is member for table in _TABLES for held in self.__dict__[table].values())

    def _members(self) -> Iterator[tuple[str, Any]]:
        """Every module and weight from here down, by key. What is shared comes once for each key."""
        for path, module in self.named_modules(remove_duplicate=False):
            yield path, module
            for table in (module._parameters, module._buffers):
                for name, weight in table.items():
                    if weight is not None:
                        yield f"{path}.{name}" if path else name, weight

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """Each direct submodule once, with its name."""
        return _distinct((name, child) for name, child in self._modules.items() if child is not None)

    def named_modules(
        self, memo: set[Any] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it, but for those in `memo`, with their paths after `prefix`."""
        seen = {id(module) for module in memo or ()}
        pending: list[tuple[str, Any, tuple[int, ...]]] = [(prefix, self, ())]
        while pending:
            path, module, above = pending.pop()
            if id(module) in (seen if remove_duplicate else above):
                continue
            seen.add(id(module))
            yield path, module
            if module._modules:
                above = (*above, id(module))
                children = reversed(module._modules.items())
                pending += [(join(path, name), child, above) for name, child in children if child is not None]

    def _named(self, table: str, prefix: str, recurse: bool, distinct: bool) -> Iterator[tuple[str, Any]]:
        modules = self.named_modules(None, prefix, distinct) if recurse else [(prefix, self)]
        weights = (
            (join(path, name), weight)
            for path, module in modules
            for name, weight in module.__dict__[table].items()
            if weight is not None
        )
        return _distinct(weights) if distinct else weights

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters with their keys after `prefix`. A tied one comes once if `remove_duplicate`."""
        return self._named("_parameters", prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Buffer]]:
        """The buffers with their keys after `prefix`. A tied one comes once if `remove_duplicate`."""
        return self._named("_buffers", prefix, recurse, remove_duplicate)

    def children(self) -> Iterator[Module]:
        """Each direct submodule once."""
        return (child for _, child in self.named_children())

    def modules(self) -> Iterator[Module]:
        """This module and each one below it, once."""
        return (module for _, module in self.named_modules())

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Each parameter once; with `recurse`, those of the submodules too."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Buffer]:
        """Each buffer once; with `recurse`, those of the submodules too."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def _find(self, target: str, table: str) -> Any:
        path, _, name = target.rpartition(".")
        members = self.get_submodule(path).__dict__[table]
        if members.get(name) is None:
            hint = suggestion(name, list(members))
            raise AttributeError(f"{type(self).__name__} has no {table[1:-1]} {target!r}{hint}")
        return members[name]

    def get_submodule(self, target: str) -> Any:
        """The module at a dotted path such as "layers.0". The empty path is this module."""
        return self._find(target, "_modules") if target else self

    def get_parameter(self, target: str) -> Any:
        """The parameter with a key such as "layers.0.weight"."""
        return self._find(target, "_parameters")

    def get_buffer(self, target: str) -> Any:
        """The buffer with a key such as "norm.running_mean"."""
        return self._find(target, "_buffers")

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Puts `module` at the dotted path `target`. With `strict`, one must be there already."""
        if strict:
            self.get_submodule(target)
        path, _, name = target.rpartition(".")
        self.get_submodule(path).add_module(name, module)


def _as_buffer(data: Any, persistent: bool) -> Any:
    is_member = isinstance(data, Parameter) and not isinstance(data, Alias)
    if data is None or (is_member and data.persistent == persistent):
        return data
    return Buffer(data, persistent=persistent)


def _distinct(pairs: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    seen = set()
    for name, member in pairs:
        if id(member) not in seen:
            seen.add(id(member))
            yield name, member
