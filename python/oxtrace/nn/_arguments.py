"""Reads the arguments of layers and functions by their annotations, and names the one that does not fit."""

from __future__ import annotations

import functools
import operator
import reprlib
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from oxtrace._core import Dim, Tensor, as_tensor
from oxtrace._data.arrays import is_torch_tensor
from oxtrace._errors import ArgumentError, BadValueError
from oxtrace.nn._parameter import Buffer, Parameter

Operand: TypeAlias = Any  # a Tensor, a Parameter, an array or a torch tensor
Operands: TypeAlias = Any  # a list or tuple of those
Size: TypeAlias = Any  # an int, a Dim or an integer Tensor
Sizes: TypeAlias = Any  # one size for all dims, or one for each
Channels: TypeAlias = Any  # an int, or `width / 2`, which torch takes for a norm without weights
SizesOrNones: TypeAlias = Any  # with None for a dim that keeps its size
Floats: TypeAlias = Any  # one number for all dims, or one for each
Reader: TypeAlias = Callable[[Any], Any]
AnyFunction = TypeVar("AnyFunction", bound=Callable[..., Any])

_LARGEST = 2**63 - 1
_LONGEST = 128  # two pads for each dim of the highest rank


def _operand(value: Any) -> Any:
    """Weights stay as they are, so that they can still be stored in another layout."""
    if isinstance(value, Parameter | np.ndarray) or is_torch_tensor(value):
        return value
    return as_tensor(value, None)


def _operands(value: Any) -> tuple[Any, ...]:
    if not isinstance(value, list | tuple):
        raise TypeError
    return tuple(map(_operand, value))


def _int(value: Any) -> Any:
    if type(value) is Dim:
        return value
    if abs(number := operator.index(value)) > _LARGEST:
        raise OverflowError
    return number


def _channels(value: Any) -> Any:
    return _int(int(value) if isinstance(value, float) and value.is_integer() else value)


def _size(value: Any) -> Any:
    if type(value) is not Tensor:
        return _int(value)
    if value.dtype.kind not in "iu" or value.shape not in ((), (1,)):
        raise TypeError
    return value.squeeze(0) if value.shape else value


def _float(value: Any) -> Any:
    if isinstance(value, Tensor | Dim | Parameter):
        return value
    number = value.item() if hasattr(value, "item") else value
    if not hasattr(number, "__float__"):
        raise TypeError
    return number if isinstance(number, int) and abs(number) <= _LARGEST else float(number)


def _of_type(kind: Any) -> Reader:
    def read(value: Any) -> Any:
        if not isinstance(value, kind):
            raise TypeError
        return value

    return read


def _one_or_several(read: Reader) -> Reader:
    def several(value: Any) -> Any:
        is_sequence = type(value) is not int and isinstance(value, Sequence)  # configs have their own lists
        if isinstance(value, (str, bytes)) or not (is_sequence or getattr(value, "ndim", None)):
            return read(value)
        if len(value) > _LONGEST:
            raise TypeError
        return tuple(map(read, value))

    return several


# For each annotation: its reader, how an error describes it, and the types that need no reading.
_KINDS: dict[str, tuple[Reader, str, set[type]]] = {
    "Operand": (_operand, "a tensor", {Tensor, Parameter, Buffer}),
    "Operands": (_operands, "a list of tensors", set()),
    "int": (_int, "an int", set()),
    "Channels": (_channels, "an int", set()),
    "float": (_float, "a number", {float}),
    "bool": (bool, "a bool", {bool}),
    "str": (_of_type(str), "a str", {str}),
    "Module": (_of_type(Callable), "a module", set()),
    "Activation": (_of_type(str | Callable), "a name or a function", set()),
    "Size": (_size, "an int", set()),
    "Sizes": (_one_or_several(_size), "an int or one for each dim", set()),
    "SizesOrNones": (
        _one_or_several(lambda size: None if size is None else _size(size)),
        "an int, or an int or None for each dim",
        set(),
    ),
    "Floats": (_one_or_several(_float), "a number or one for each dim", set()),
}


class _Formal:
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._function, self._name = function, name
        options = function.__annotations__.get(name, "").split(" | ")
        self._kinds = [_KINDS[option] for option in options if option in _KINDS]
        self.ready = {kind for _, _, types in self._kinds for kind in types}
        if "None" in options:
            self.ready.add(type(None))

    def read(self, value: Any) -> Any:
        if type(value) in self.ready or not self._kinds:
            return value
        for reader, _, _ in self._kinds:
            try:
                return reader(value)
            except OverflowError:
                raise BadValueError(f"{self} is too large for 64 bits") from None
            except (TypeError, ValueError, RuntimeError):
                continue
        expected = ", or ".join(description for _, description, _ in self._kinds)
        raise ArgumentError(f"{self} must be {expected}, not {reprlib.repr(value)}")

    def __str__(self) -> str:
        return f"{self._function.__qualname__.removesuffix('.__init__').lstrip('_')}: `{self._name}`"


def checked(function: AnyFunction) -> AnyFunction:
    """Surplus and misspelt arguments are passed on, for Python to report."""
    code = function.__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    formals = {name: _Formal(function, name) for name in names}
    ready = [formal.ready for formal in formals.values()]

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not all(map(operator.contains, ready, map(type, args))):
            args = (*map(_Formal.read, formals.values(), args), *args[len(formals) :])
        for name, value in kwargs.items():
            if name in formals:
                kwargs[name] = formals[name].read(value)
        return function(*args, **kwargs)

    return cast("AnyFunction", call)
