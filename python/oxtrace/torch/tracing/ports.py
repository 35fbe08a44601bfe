"""oxtrace code that stands in for a torch module."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from oxtrace import _core
from oxtrace.torch import _private
from oxtrace.torch.proxies.objects import ObjectSnapshot
from oxtrace.torch.proxies.sym_numbers import SYMBOLIC

if TYPE_CHECKING:
    from oxtrace.torch._session import Session
    from oxtrace.torch.checking.replay import Replay
    from oxtrace.torch.tracing.symbolic_pass import Run

_OPERANDS = (torch.Tensor, _core.Tensor, _core.Dim, *SYMBOLIC, int, float, str, type(None))


class ModuleView:
    """A torch module as oxtrace code needs it: weights are oxtrace.nn's, and submodules take Tensors."""

    def __init__(self, module: torch.nn.Module, session: Session) -> None:
        self.__module, self.__session = module, session

    def __convert(self, value: Any) -> Any:
        if isinstance(value, torch.nn.Module):
            return ModuleView(value, self.__session)
        if isinstance(value, torch.Tensor):
            names = self.__session.names
            return names.parameter(value) if names.is_weight(value) else _core.as_tensor(value, None)
        return self.__session.wrapped.around(value) if inspect.ismethod(value) else value

    def __getattr__(self, name: str) -> Any:
        return self.__convert(getattr(self.__module, name))

    def __getitem__(self, key: Any) -> Any:
        return self.__convert(self.__module[key])  # type: ignore[index]

    def __len__(self) -> int:
        return len(self.__module)  # type: ignore[arg-type]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__session.wrapped.around(self.__module)(*args, **kwargs)


class Port(NamedTuple):
    """Stands in the record of a call for oxtrace code that ran in place of `replaced`."""

    replaced: Any


def _is_operand(leaf: Any) -> bool:
    return isinstance(leaf, _OPERANDS) or hasattr(type(leaf), "__oxtrace_tensor__")


def _operands(snapshot: ObjectSnapshot) -> list[Any]:
    return list(filter(_is_operand, snapshot.leaves))


def _with_operands(snapshot: ObjectSnapshot, operands: list[Any]) -> Any:
    remaining = iter(operands)
    return snapshot.restore([next(remaining) if _is_operand(leaf) else leaf for leaf in snapshot.leaves])


class _Called:
    """The objects that a port was given, and what those and its result held afterwards."""

    def __init__(self, before: ObjectSnapshot, result: Any, arguments: Any) -> None:
        self.before, self.result, self.after = before, result, ObjectSnapshot((result, arguments))


def _identity(key: Any, lowerings: Any) -> Any:
    """The same for what the code makes anew each time, such as a lambda, or the module in `nn.GELU()(x)`."""
    if isinstance(key, torch.nn.Module) and key not in lowerings and not any(_private.members(key)):
        return type(key)
    return key.__code__ if inspect.isfunction(key) else key


def _record(run: Run, key: Any, port: Callable[..., Any], before: ObjectSnapshot) -> _Called:
    after: list[ObjectSnapshot] = []
    arguments = before.restore()

    def lowering(operands: list[Any]) -> list[Any]:
        args, kwargs = _with_operands(before, operands)
        after.append(ObjectSnapshot((port(*args, **kwargs), args, kwargs)))
        return _operands(after[0])

    with _private.without_modes():
        operands = list(map(run.adopted, _operands(before)))
        checker = run.session.checker and run.session.checker.before_port(run, key, *arguments)
        run.port_operands.append(operands)
        results = run.record_users(Port(_identity(key, run.session.lowerings)), lowering, (operands,), {})
        result = _with_operands(after[0], results)[0]
        if checker:
            checker(result)
        return _Called(before, result, arguments)


def call_port(
    run: Run | Replay, key: Any, port: Callable[..., Any], args: Any, kwargs: dict[str, Any]
) -> Any:
    """Calls oxtrace code with Tensors, also where those are inside other objects, such as a cache."""
    before = ObjectSnapshot((args, kwargs))
    function = Port(_identity(key, run.session.lowerings))
    called = run.opaque(function, (_operands(before),), {}, lambda: _record(run.run, key, port, before))
    if run is run.run:
        return called.result
    ours = dict(zip(map(id, called.before.objects), before.objects, strict=True))
    with _private.without_torch_function():
        return called.after.copied(run.stand_in, ours)[0]
