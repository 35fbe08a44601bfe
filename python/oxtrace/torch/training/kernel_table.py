"""The table of kernels: for each op, a function on torch tensors, whose signature says what it honours.

    @kernel("Pad")
    def pad(x: Tensor, pads: Ints, ..., *, mode: Literal["constant", "edge"] = "constant") -> Tensor:

Positional parameters are the op's inputs, and keywords its attributes, with ONNX's defaults. A node is
refused if it has an input or attribute that is not in the signature, an input that is annotated `None`, or a
value that its `Literal` lacks. A kernel may also ask for these keywords:

    frame    the running call, with its device, which runs bodies
    outputs  how many outputs the node has
    result   the ONNX dtype of its first output
"""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias, TypeVar

import onnx_ir as ir
from torch import Tensor

OPSET = 29  # whose semantics the kernels have
MICROSOFT = "com.microsoft."
_Function = TypeVar("_Function", bound=Callable[..., Any])


def to_list(x: Tensor) -> list[Any]:
    return (x if x.ndim == 1 else x.reshape(-1)).tolist()


def to_number(x: Tensor) -> Any:
    return x.item()


def to_number_if_literal(x: Tensor) -> Any:
    return x if x.ndim else x.item()


# Inputs that a kernel gets as Python values. No gradient flows to them.
Ints: TypeAlias = Annotated[list[int], to_list]
Floats: TypeAlias = Annotated[list[float], to_list]
Int: TypeAlias = Annotated[int, to_number]
Float: TypeAlias = Annotated[float, to_number]
# A number where the input is a scalar literal, for which torch has faster kernels; otherwise the tensor.
TensorOrNumber: TypeAlias = Annotated[Tensor | float, to_number_if_literal]


class Kernel(NamedTuple):
    function: Callable[..., Any]
    outputs: int | None = 1  # the most that it gives; None for any number. Past 1, it returns a sequence.
    any_dtype: bool = False  # it also takes the dtypes that torch only stores
    pointwise: bool = False  # an element's gradient needs no other element's, or only its row's
    refuses: Callable[[ir.Node], str | None] | None = None  # names a combination that it does not honour


class Signature(NamedTuple):
    inputs: list[tuple[str, Any]]  # each with its conversion to Python, or None, or NoneType if it is refused
    is_variadic: bool
    keywords: dict[str, tuple[Any, ...]]  # each with its values, or none if any will do


KERNELS: dict[str, Kernel] = {}


def op_of(node: ir.Node) -> str:
    """The node's key in the table."""
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def kernel(*ops: str, **options: Any) -> Callable[[_Function], _Function]:
    """Enters a function as the kernel of these ops. The options are `Kernel`'s."""

    def enter(function: _Function) -> _Function:
        KERNELS.update(dict.fromkeys(ops, Kernel(function, **options)))
        return function

    return enter


def _find(hint: Any, origin: Any) -> tuple[Any, ...]:
    """The arguments of the `Literal` or `Annotated` in a hint such as `list[Literal[...]] | None`."""
    if typing.get_origin(hint) is origin:
        return typing.get_args(hint)
    return next(filter(None, (_find(part, origin) for part in typing.get_args(hint))), ())


def signature_of(function: Callable[..., Any]) -> Signature:
    if not inspect.isfunction(function):  # one of torch's own
        return Signature([], True, {})
    hints = typing.get_type_hints(function, include_extras=True)
    inputs, keywords, is_variadic = [], {}, False
    for name, parameter in inspect.signature(function).parameters.items():
        hint = hints.get(name)
        if parameter.kind is parameter.KEYWORD_ONLY:
            keywords[name] = _find(hint, Literal)
        elif parameter.kind is parameter.VAR_POSITIONAL:
            is_variadic = True
        else:
            inputs.append((name, hint if hint is type(None) else (None, *_find(hint, Annotated))[-1]))
    return Signature(inputs, is_variadic, keywords)
