"""Types of values, for what a dtype and a shape cannot say."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, final

if TYPE_CHECKING:
    from oxtrace._core import Dim

ShapeLike: TypeAlias = Sequence["int | str | Dim | None"]
# A real value: an array, a list for a sequence, a dict for a map, or None for an empty optional.
Value: TypeAlias = Any


class ValueType(NamedTuple):
    """The whole type of a value. It is accepted wherever a dtype and a shape are declared.

    `kind` is "tensor", "sequence", "optional", "map", "sparse" or "unknown". `dtype` is that of a tensor, or
    of a map's keys. `element` is the type inside a sequence or an optional, or that of a map's values.
    """

    kind: str
    dtype: Any = None
    shape: ShapeLike | None = None
    element: ValueType | None = None

    def __str__(self) -> str:
        if self.element:
            return f"{self.kind}({f'{self.dtype}, ' if self.kind == 'map' else ''}{self.element})"
        sizes = "..." if self.shape is None else ", ".join("?" if d is None else str(d) for d in self.shape)
        return "unknown" if self.kind == "unknown" else f"{self.dtype}[{sizes}]"

    @staticmethod
    def tensor(dtype: Any, shape: ShapeLike | None = None) -> ValueType:
        """A tensor's type. Without a `shape`, its rank is unknown."""
        return ValueType("tensor", dtype, shape)

    @staticmethod
    def sequence(element: ValueType) -> ValueType:
        """The type of a sequence of any length."""
        return ValueType("sequence", element=element)

    @staticmethod
    def optional(element: ValueType) -> ValueType:
        """The type of a value that may be absent."""
        return ValueType("optional", element=element)

    @staticmethod
    def map(key_dtype: Any, value: ValueType) -> ValueType:
        """The type of a map, as `ai.onnx.ml` uses."""
        return ValueType("map", key_dtype, element=value)


@final
class EncodedSparseTensor(bytes):
    """A serialized onnx.SparseTensorProto, on its way into an attribute."""


def is_proto(value: object, message: str) -> bool:
    """Whether it is that message of onnx, which need not be installed."""
    return getattr(getattr(type(value), "DESCRIPTOR", None), "full_name", None) == f"onnx.{message}"


def from_type_proto(proto: Any) -> ValueType:
    field = proto.WhichOneof("value")
    if field in ("tensor_type", "sparse_tensor_type"):
        tensor = getattr(proto, field)
        dims = [d.dim_value if d.HasField("dim_value") else d.dim_param or None for d in tensor.shape.dim]
        kind = field.partition("_")[0]
        return ValueType(kind, tensor.elem_type or None, dims if tensor.HasField("shape") else None)
    if field == "map_type":
        return ValueType.map(proto.map_type.key_type, from_type_proto(proto.map_type.value_type))
    if field in ("sequence_type", "optional_type"):
        element = from_type_proto(getattr(proto, field).elem_type)
        return ValueType(field.partition("_")[0], element=element)
    return ValueType("unknown")
