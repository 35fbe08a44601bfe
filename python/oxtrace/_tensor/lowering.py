"""What the lowerings share, and the decorators that register them.

A registered lowering is called inside a trace, with a Tensor for a first parameter named `input`. Its nodes
are taken back if it raises. A leading underscore in its name only keeps a built-in name free.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from oxtrace import _core
from oxtrace._core import Tensor
from oxtrace._data.arrays import as_array
from oxtrace._data.borrowed import ArraySnapshot
from oxtrace._data.strides import view_of
from oxtrace._errors import BadValueError, OutOfRangeError, ShapeError, TraceError

Dims: TypeAlias = int | Sequence[int] | None
Lowering = TypeVar("Lowering", bound=Callable[..., Any])

FUNCTIONS = {name: function for name, function in _core.LOWERED.items() if name[0] != "_"}
convert: Callable[[Any, Any], Tensor] = FUNCTIONS["astype"]  # also of a literal, which is rounded only once
where: Callable[[Any, Any, Any], Tensor] = FUNCTIONS["where"]
cat: Callable[..., Tensor] = FUNCTIONS["cat"]
stack: Callable[..., Tensor] = FUNCTIONS["stack"]
arange: Callable[..., Tensor] = FUNCTIONS["arange"]
full: Callable[..., Tensor] = FUNCTIONS["full"]
full_like: Callable[..., Tensor] = FUNCTIONS["full_like"]

# csrc/tensor/tensor.h describes these.
runnable: Callable[[Tensor, str], Tensor] = _core.LOWERED["_runnable"]
positions: Callable[[Any], Tensor] = _core.LOWERED["_positions"]
index_vector: Callable[[Any], Tensor] = _core.LOWERED["_index_vector"]
element_index: Callable[[Tensor, int, Any], Tensor] = _core.LOWERED["_element_index"]

SEQUENCES = (list, tuple, range)  # a union would be built anew at each call


def _register(lowering: Lowering, relation: int) -> Lowering:
    code = lowering.__code__
    name = lowering.__name__.removeprefix("_")
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    FUNCTIONS[name] = _core.Function(name, lowering, parameters, relation, parameters[:1] == ("input",))
    return lowering


def new(lowering: Lowering) -> Lowering:
    """Registers a lowering whose result never shares memory with an argument."""
    return _register(lowering, _core.GIVES_NEW)


def elementwise(lowering: Lowering) -> Lowering:
    """Registers a lowering whose result is new, and laid out in memory as the operands are."""
    return _register(lowering, _core.GIVES_ELEMENTWISE)


def as_returned(lowering: Lowering) -> Lowering:
    """Registers a lowering whose result is passed on untouched: an alias, a tuple or no tensor at all."""
    return _register(lowering, _core.GIVES_CAST)


def view(lowering: Lowering) -> Lowering:
    """Registers a lowering whose result is a view of its first argument, so that writes reach both."""
    return _register(lowering, _core.GIVES_VIEW)


def tensor_of(value: Any) -> Tensor:
    return value if type(value) is Tensor else _core.as_tensor(value, None)


def own_tensor(value: Any) -> Tensor:
    """Not a copy, which would hide a write in place. A write cannot reach an array, so it raises."""
    if hasattr(type(value), "__oxtrace_tensor__"):
        is_parameter = hasattr(type(value), "_alias")
        return tensor_of(value._tensor(None) if is_parameter else value.__oxtrace_tensor__())
    if not hasattr(type(value), "__dlpack__"):
        return tensor_of(value)
    array = as_array(value)
    place = None if array.flags.c_contiguous else view_of(array)
    is_copied = (
        array.nbytes <= _core.LARGEST_COPIED and array.dtype.kind not in "OSUT"
    )  # else export checks it
    check = ArraySnapshot(array).check_unchanged if is_copied else None
    return _core.in_memory(value, place.strides if place else None, True, check)


def opset() -> int:
    graph = _core.active_graph()
    if graph is None:
        raise TraceError("the trace ended in the middle of a call")
    return graph.opset


def axis_of(dim: int, rank: int) -> int:
    """An axis from 0 up. As in PyTorch, a scalar counts as having one."""
    dim, count = operator.index(dim), rank or 1
    if not -count <= dim < count:
        raise OutOfRangeError(f"dim {dim} is out of the range from {-count} to {count - 1}")
    return dim % count


def listed(items: Any) -> list[Any]:
    return list(_core.check_nest(items)) if isinstance(items, SEQUENCES) else [items]


def axes_of(dims: Dims, rank: int) -> list[int]:
    """None and an empty list mean all of them."""
    if type(dims) is int and rank:
        return [axis_of(dims, rank)]
    axes = [] if dims is None else [axis_of(dim, rank) for dim in listed(dims)]
    if len(set(axes)) < len(axes):
        raise BadValueError(f"a dim is given twice in {dims}")
    return axes if axes and rank else list(range(rank))


def collected(items: tuple[Any, ...]) -> Any:
    """What was given either as separate arguments or as one sequence."""
    is_sequence = len(items) == 1 and (isinstance(items[0], SEQUENCES) or getattr(items[0], "ndim", None))
    return items[0] if is_sequence else items


def along(axis: int, item: Any) -> tuple[Any, ...]:
    """The key that indexes one axis."""
    return (*[slice(None)] * axis, item)


def same(a: Any, b: Any) -> bool:
    """Whether two sizes are provably equal."""
    return (a == b) is True


def differ(a: Any, b: Any) -> bool:
    return (a == b) is False


def sizes_from(x: Tensor, axis: int) -> tuple[Any, ...]:
    """`x.shape[axis:]`, which leaves `with_shapes` free to change the sizes before."""
    return tuple(map(x.size, range(x.dim())[axis:]))


def needs(condition: Any, purpose: str) -> None:
    """Guards a comparison of sizes that PyTorch checks and the ops do not."""
    if condition is False:
        raise ShapeError(f"the sizes do not fit {purpose}")
    if condition is not True:
        _core.guard(condition, f"{condition}, for {purpose}")


def needs_shape(shape: Sequence[Any], wanted: Sequence[Any], purpose: str) -> None:
    if len(shape) != len(wanted) or any(map(differ, shape, wanted)):
        raise ShapeError(f"{purpose} needs the shape {tuple(wanted)}, not {tuple(shape)}")
    for size, other in zip(shape, wanted, strict=True):
        needs(size == other, purpose)


def guarded(value: Tensor, holds: Callable[[], Tensor], need: str) -> Tensor:
    """The value, after a check of elements that is left out if the value is not used."""
    return _core.guarded(value, holds(), need) if value.graph.guards else value


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or (dtype.kind == "V" and "float" in dtype.name)


def floating(x: Any) -> Tensor:
    tensor = tensor_of(x)
    return tensor if is_float(tensor.dtype) else tensor.float()


def precise(x: Tensor) -> Tensor:
    """In float32 at least, for a formula of several steps that PyTorch rounds only once."""
    return x if x.dtype == np.float64 else x.float()


def promoted(*operands: Any) -> list[Tensor]:
    dtype = _core.result_type(*operands)
    return [convert(operand, dtype) for operand in operands]


def with_shape(x: Tensor, shape: Sequence[Any]) -> Tensor:
    """Declares a shape that the lowering is known to give, where inference cannot tell."""
    return x if all(map(same, x.shape, shape)) else _core.annotate(x, None, shape)
