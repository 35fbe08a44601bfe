"""Calls outside any trace. Each is traced alone and computed at once, so it means what it does inside."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Container
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oxtrace import _callbacks, _core
from oxtrace._compute import engine, steps
from oxtrace._compute.ndarray import Array, TorchArray, as_torch_array
from oxtrace._compute.run import owned, run
from oxtrace._data.arrays import is_torch_tensor
from oxtrace._data.feeds import conform, escaped, native_array
from oxtrace._data.strides import View, dense, flattened, in_order, inverse, view_of
from oxtrace._errors import TraceError
from oxtrace._ops.base_graph import DEFAULT_OPSET, BaseGraph
from oxtrace._tensor.complex_tensor import ComplexTensor, is_complex, parts_of
from oxtrace._tree import with_items
from oxtrace._types import Value, ValueType

# Up to this size an array is traced as a constant, so that its contents can decide shapes.
_LARGEST_CONSTANT = 2048
_READS_SEQUENCE = frozenset(
    {"SequenceAt", "SequenceErase", "SequenceInsert", "SequenceLength", "SequenceMap", "ConcatFromSequence"}
)


class _Sequence(list[Value]):
    """A result that is an ONNX sequence. It goes back into an op as one, even if it is empty."""

    dtype: Any = None


def _mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """`map_operands` that also looks into dataclasses and subclasses of dict, such as a model's output."""
    return _core.map_operands(tree, functools.partial(_mapped_object, function))


def _mapped_object(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return with_items(value, _mapped(function, list(value.values())))
    if not hasattr(kind := type(value), "__dataclass_fields__"):
        return function(value)
    twin = value
    for name in kind.__dataclass_fields__:
        if (new := _mapped(function, old := getattr(value, name, None))) is not old:
            twin = copy.copy(value) if twin is value else twin
            object.__setattr__(twin, name, new)
    return twin


def _as_kind(value: Value, kind: type[Array]) -> Value:
    return value.view(kind) if isinstance(value, np.ndarray) else value


class _StandIn(NamedTuple):
    original: Any
    array: NDArray[Any]
    tensor: _core.Tensor
    value: int  # that the tensor began with


def _shareable(entry: _StandIn) -> Any:
    """An alias of the argument's memory, to return as a result. None if the call worked on a copy."""
    if isinstance(entry.original, Array):
        return entry.original
    if is_torch_tensor(entry.original):  # no array may view memory that torch can move
        alias = _callbacks.Parameter(entry.original).detach()
        return alias if alias._view.strides == getattr(view_of(entry.array), "strides", None) else None
    is_itself = isinstance(entry.original, np.ndarray) and entry.original.dtype == entry.array.dtype
    return as_torch_array(entry.original) if is_itself else None


def _part_of(whole: Any, place: View) -> Any:
    """A view of a parameter or of an array. None if there can be none."""
    if hasattr(type(whole), "__oxtrace_tensor__"):
        return whole._alias(place._replace(offset=whole._view.offset + place.offset))
    if whole is None or whole.dtype.kind == "O" or (view := view_of(whole)) is None:
        return None
    flat, view = flattened(np.asarray(whole), view)
    part = place.of(flat, -view.offset).view(TorchArray)
    part._placeholder = as_torch_array(whole)._placeholder
    return part


def _first_view(operands: list[Any], shape: Any) -> View | None:
    """PyTorch gives an elementwise result the order in memory that its first operand of that shape has."""
    first = next((operand for operand in operands if operand.shape == shape), None)
    return view_of(first) if isinstance(first, np.ndarray) else getattr(first, "_view", None)


def _laid_out_like(result: Any, view: View | None) -> Any:
    if view is None:
        return result
    if isinstance(result, np.ndarray):
        return in_order(result, view.order).view(TorchArray)
    return result._alias(dense(view.permuted(view.order).shape).permuted(inverse(view.order)))


def _sharing_memory(tensors: list[_core.Tensor], outside: Container[int]) -> list[tuple[Any, list[Any]]]:
    """Each tensor that the call has made and whose memory several results share, and those results."""
    groups: dict[int, tuple[Any, list[Any]]] = {}
    for tensor in {id(tensor): tensor for tensor in tensors}.values():
        owner = _core.memory_owner(tensor)
        groups.setdefault(id(owner), (owner, []))[1].append(tensor)
    return [group for key, group in groups.items() if key not in outside and len(group[1]) > 1]


class _Call:
    """The trace of one call, and the arrays behind its stand-ins."""

    def __init__(self, opset: int) -> None:
        self.graph = BaseGraph("eager", opset)
        vars(self.graph)["_is_for_one_call"] = True
        self.known: dict[int, Value] = {}
        self.stand_ins: dict[int, _StandIn] = {}  # by the original's id
        self.operands: list[Any] = []  # the arrays and parameters among the arguments, in order

    def stand_in(self, value: Any) -> Any:
        if hasattr(type(value), "__oxtrace_tensor__"):
            if hasattr(type(value), "_alias"):  # a parameter
                self.operands.append(value)
            return value.__oxtrace_tensor__()
        if not isinstance(value, np.ndarray) and not is_torch_tensor(value):
            if isinstance(value, _core.Tensor):
                raise escaped(value)
            return self.sequence(value) if type(value) is _Sequence else value
        if id(value) not in self.stand_ins:
            self.operands.append(array := native_array(value))
            if array.nbytes <= _LARGEST_CONSTANT:
                tensor = _core.as_tensor(array, None)
            else:
                tensor = self.graph._input(f"input.{len(self.stand_ins)}", array.dtype, array.shape)
            if not array.flags.c_contiguous and (view := view_of(array)):
                tensor = _core.in_memory(tensor, view.strides, False)
            self.known[_core.value_id(tensor)] = array
            self.stand_ins[id(value)] = _StandIn(value, array, tensor, _core.value_id(tensor))
        return self.stand_ins[id(value)].tensor

    def operand(self, value: Any) -> Any:
        """A stand-in for a function with PyTorch's name, which takes a complex array as its two parts."""
        if not is_complex(value) or np.isscalar(value) or isinstance(value, _core.Tensor):
            return self.stand_in(value)
        array = value if isinstance(value, np.ndarray) else native_array(value)
        return ComplexTensor(self.stand_in(array.real), self.stand_in(array.imag))

    def sequence(self, items: list[Any]) -> _core.Tensor:
        dtype = native_array(items[0]).dtype if items else getattr(items, "dtype", None) or np.float32
        declared = ValueType.sequence(ValueType.tensor(dtype))
        tensor = self.graph._input(f"sequence.{len(self.known)}", declared, None)
        self.known[_core.value_id(tensor)] = conform(items, tensor.value_type)
        return tensor

    def compute(self, tensors: list[_core.Tensor], kind: type[Array]) -> list[Value]:
        for tensor in tensors:
            if tensor.graph is not self.graph:
                raise escaped(tensor)
        wanted = list(map(_core.value_id, tensors))
        results = steps.compute_checked(self.graph, wanted, self.known, engine.settings)
        taken = list(self.known.values())
        for tensor, result in zip(tensors, results, strict=True):
            result = owned(result, taken)
            if isinstance(result, list):
                result = _Sequence(result)
                result.dtype = tensor.dtype
            taken.append(result)
        return [_as_kind(result, kind) for result in taken[len(self.known) :]]

    def compute_now(self, tensor: _core.Tensor) -> Value:
        """For Python's control flow, which then needs no If or Loop. None inside a body."""
        value = _core.value_id(tensor)
        if _core.value_origin(self.graph, value)[2]:
            return None

        def keep(step: steps.Step, inputs: list[Value], results: list[Value]) -> None:
            self.known.update(zip(step.writes, results, strict=True))

        return steps.compute(self.graph, [value], self.known, engine.settings, keep)[0]

    def _collect(self, tensors: list[_core.Tensor], leaf: Any) -> Any:
        # No closure: one that calls itself would keep the arguments alive until the next collection.
        if type(leaf) is ComplexTensor:
            return ComplexTensor(*(self._collect(tensors, part) for part in parts_of(leaf)))
        if hasattr(type(leaf), "__oxtrace_tensor__"):
            leaf = leaf.__oxtrace_tensor__()
        elif isinstance(leaf, _core.Dim):
            leaf = _core.as_tensor(leaf, None)
        if isinstance(leaf, _core.Tensor):
            if leaf.graph is not self.graph:
                raise escaped(leaf)
            tensors.append(leaf)
        return leaf

    def trace(self, function: Callable[..., Any], args: Any, kwargs: Any) -> tuple[Any, list[_core.Tensor]]:
        """The function's result, and the tensors in it."""
        tensors: list[_core.Tensor] = []
        with self.graph:
            result = function(*_mapped(self.operand, args), **_mapped(self.operand, kwargs))
            result = _mapped(functools.partial(self._collect, tensors), result)
            for entry in self.stand_ins.values():
                _core.as_tensor(entry.tensor, None)  # raises if a write may or may not have reached it
        return result, tensors

    def _write_back(self, entry: _StandIn, values: Any) -> None:
        target = entry.original if isinstance(entry.original, np.ndarray) else entry.array
        if values.shape != target.shape:
            raise TraceError("outside a trace, the shape of an array cannot change in place")
        if view := view_of(target):
            view.check_distinct()
        np.asarray(target)[...] = values
        if isinstance(target, TorchArray):
            target._placeholder.update_conjugates()

    def finish(self, tensors: list[_core.Tensor], compute: Callable[[list[_core.Tensor]], list[Any]]) -> Any:
        """The result for each tensor, by id.

        As in PyTorch, a write in place reaches the argument, and a view shares the memory of its base.
        """
        names = vars(self.graph).get("_names")
        weights = {id(entry.tensor): entry.parameter for entry in names.weights.values()} if names else {}
        given = {id(entry.tensor): entry for entry in self.stand_ins.values()}
        owners = {id(_core.memory_owner(tensor)) for tensor in tensors}
        results = weights | {key: _shareable(entry) for key, entry in given.items() if key in owners}
        changed = [entry.tensor for entry in given.values() if _core.value_id(entry.tensor) != entry.value]
        outside, groups = set(results), _sharing_memory(tensors, results)
        tensors = [*tensors, *(owner for owner, views in groups if all(x is not owner for x in views))]
        returned = set(map(id, tensors))
        wanted, inner_views, permuted = [], [], []
        for tensor in tensors:
            owner, (is_permuted, found) = _core.memory_owner(tensor), _core.place_in_memory(tensor)
            place = View(found[0], tensor.shape, tuple(found[1])) if found else None
            if place and id(owner) in outside and owner is not tensor:
                results[id(tensor)] = _part_of(results[id(owner)], place)
            if results.get(id(tensor)) is None:
                wanted.append((tensor, id(owner) in outside))
                if place and owner is not tensor and id(owner) in returned - outside:
                    inner_views.append((tensor, owner, place))
                elif is_permuted and owner is tensor:
                    permuted.append((tensor, place))
        arrays = compute([*(tensor for tensor, _ in wanted), *changed])
        for (_, would_share), array in zip(wanted, arrays, strict=False):
            if would_share and isinstance(array, Array) and array.size and array.dtype.kind != "O":
                raise TraceError(
                    "outside a trace, this result cannot share the memory of the argument or weight that it "
                    "is a view of, as it would in PyTorch; return a `.clone()` of it"
                )
        for tensor, array in zip(changed, arrays[len(wanted) :], strict=True):
            self._write_back(given[id(tensor)], array)
        results |= {id(tensor): array for (tensor, _), array in zip(wanted, arrays, strict=False)}
        for tensor, place in permuted:
            view = place or _first_view([*self.operands, *weights.values()], results[id(tensor)].shape)
            results[id(tensor)] = _laid_out_like(results[id(tensor)], view)
        placed = set()
        for tensor, owner, place in inner_views:
            if (part := _part_of(results[id(owner)], place)) is not None:
                results[id(tensor)] = part
                placed.add(id(tensor))
        for owner, views in groups:  # a write to one would not reach the others
            if not all(x is owner or id(x) in placed for x in views):
                for array in (results[id(x)] for x in views):
                    if isinstance(array, np.ndarray):
                        array.flags.writeable = False
        return results


def call_op(op: _core.Op, /, *inputs: Any, **attributes: Any) -> Any:
    for value in attributes.values():
        if isinstance(value, _core.Tensor):
            raise escaped(value)
    if inputs and type(inputs[0]) in (list, tuple) and op.__name__ in _READS_SEQUENCE:
        inputs = _Sequence(inputs[0]), *inputs[1:]
    call = _Call(op.version if op.version and not op.domain else DEFAULT_OPSET)
    with call.graph:
        results = op(*_mapped(call.stand_in, inputs), **attributes)
    if isinstance(results, tuple):
        return tuple(call.compute(list(results), Array))
    return call.compute([results], Array)[0]


def call_graph(graph: BaseGraph, arguments: tuple[Any, ...]) -> Any:
    pairs = zip(_core.parameters(graph), arguments, strict=True)
    feeds = {name: value for (name, _, _), value in pairs if value is not None}
    by_name = run(graph, feeds, engine.settings)
    results = tuple(_as_kind(by_name[name], Array) for name in _core.output_names(graph))
    return results[0] if len(results) == 1 else results


def _value_of(arrays: dict[int, Any], leaf: Any) -> Any:
    if type(leaf) is not ComplexTensor:
        return arrays.get(id(leaf), leaf)
    real, imag = (np.asarray(arrays[id(part)]) for part in parts_of(leaf))
    if real.strides == imag.strides and imag.ctypes.data - real.ctypes.data == real.itemsize:  # a view
        pairs = np.lib.stride_tricks.as_strided(real, (*real.shape, 2), (*real.strides, real.itemsize))
    else:
        pairs = np.stack([real, imag], -1)
    return pairs.view(leaf.dtype)[..., 0].view(TorchArray)


def call_traced(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Traces the function on stand-ins for the arrays in its arguments, and computes its results."""
    if args and isinstance(args[0], np.ndarray) and getattr(function, "__name__", "") == "conj":
        return as_torch_array(args[0]).conj()

    def attempt(opset: int) -> Any:
        call = _Call(opset)
        vars(call.graph)["_compute_now"] = call.compute_now
        try:
            result, tensors = call.trace(function, args, kwargs)
        finally:
            del vars(call.graph)["_compute_now"]
        arrays = call.finish(tensors, lambda wanted: call.compute(wanted, TorchArray))
        return _mapped(functools.partial(_value_of, arrays), result)

    try:
        return attempt(DEFAULT_OPSET)
    except TraceError as error:
        # A module's code may have effects, so it runs once. An op in it moves the trace to a newer opset.
        if not error._needs_newer_opset or getattr(function, "_is_module", False):
            raise
    return attempt(_core.NEWEST_OPSET)


def call_without_values(
    stand_in: Callable[[_core.Tensor], Any], function: Callable[..., Any], *args: Any
) -> Any:
    """The same on unfilled parameters: views are views, and `stand_in` gives what would be computed."""
    call = _Call(_core.NEWEST_OPSET)
    result, tensors = call.trace(function, args, {})
    results = call.finish(tensors, lambda wanted: list(map(stand_in, wanted)))
    return _mapped(lambda leaf: results.get(id(leaf), leaf), result)
