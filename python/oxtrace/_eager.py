"""Calls outside any trace. Each is traced alone and computed at once, so it means what it does inside."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oxtrace import _core, _engine, _steps
from oxtrace._arrays import is_torch_tensor
from oxtrace._errors import TraceError
from oxtrace._feeds import conform, escaped, native_array
from oxtrace._graph import DEFAULT_OPSET, Graph
from oxtrace._ndarray import Array, TorchArray
from oxtrace._run import owned, run
from oxtrace._tree import with_items
from oxtrace._types import Value, ValueType

# Up to this size an array is traced as a constant, so that its contents can decide shapes.
_LARGEST_CONSTANT = 2048
_PLAIN = frozenset({int, float, bool, str, type(None)})
_READS_SEQUENCE = frozenset(
    {"SequenceAt", "SequenceErase", "SequenceInsert", "SequenceLength", "SequenceMap", "ConcatFromSequence"}
)


class _Sequence(list[Value]):
    """A result that is an ONNX sequence. It goes back into an op as one, even if it is empty."""

    dtype: Any = None


def _mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same tuples, lists, dicts, slices and dataclasses, with the function applied to all else."""
    kind = type(tree)
    if kind in _PLAIN:
        return tree
    if isinstance(tree, tuple | list) and kind is not _Sequence:
        return with_items(tree, [_mapped(function, item) for item in tree])
    if kind is slice:
        return slice(*_mapped(function, (tree.start, tree.stop, tree.step)))
    if isinstance(tree, dict):
        return with_items(tree, [_mapped(function, item) for item in tree.values()])
    if hasattr(kind, "__dataclass_fields__"):
        fields = {name: getattr(tree, name) for name in kind.__dataclass_fields__ if hasattr(tree, name)}
        changed = {name: new for name, old in fields.items() if (new := _mapped(function, old)) is not old}
        tree = copy.copy(tree) if changed else tree
        for name, item in changed.items():
            object.__setattr__(tree, name, item)
        return tree
    return function(tree)


def _as_kind(value: Value, kind: type[Array]) -> Value:
    return value.view(kind) if isinstance(value, np.ndarray) else value


class _StandIn(NamedTuple):
    original: Any
    array: NDArray[Any]
    tensor: _core.Tensor
    value: int  # that the tensor began with


class _Call:
    """The trace of one call, and the arrays behind its stand-ins."""

    def __init__(self, opset: int) -> None:
        self.graph = Graph("eager", opset)
        self.known: dict[int, Value] = {}
        self.stand_ins: dict[int, _StandIn] = {}  # by the original's id

    def stand_in(self, value: Any) -> Any:
        if hasattr(type(value), "__oxtrace_tensor__"):
            return value.__oxtrace_tensor__()
        if not isinstance(value, np.ndarray) and not is_torch_tensor(value):
            if isinstance(value, _core.Tensor):
                raise escaped(value)
            return self.sequence(value) if type(value) is _Sequence else value
        if id(value) not in self.stand_ins:
            array = native_array(value)
            if array.nbytes <= _LARGEST_CONSTANT:
                tensor = _core.as_tensor(array, None)
            else:
                tensor = self.graph._input(f"input.{len(self.stand_ins)}", array.dtype, array.shape)
            self.known[_core.value_id(tensor)] = array
            self.stand_ins[id(value)] = _StandIn(value, array, tensor, _core.value_id(tensor))
        return self.stand_ins[id(value)].tensor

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
        results = _steps.compute_checked(self.graph, wanted, self.known, _engine.settings)
        taken = list(self.known.values())
        for tensor, result in zip(tensors, results, strict=True):
            result = owned(result, taken)
            if isinstance(result, list):
                result = _Sequence(result)
                result.dtype = tensor.dtype
            taken.append(result)
        return [_as_kind(result, kind) for result in taken[len(self.known) :]]

    def finish(self, result: Any, tensors: list[_core.Tensor]) -> Any:
        """The result with arrays for its tensors. As in PyTorch, a write in place reaches the argument."""
        names = vars(self.graph).get("_names")
        weights = [tensor for tensor, _, _ in names.weights.values()] if names else []
        given = {id(entry.tensor): entry for entry in self.stand_ins.values()}
        changed = [entry.tensor for entry in given.values() if _core.value_id(entry.tensor) != entry.value]
        wanted = [tensor for tensor in tensors if id(tensor) not in given] + changed
        arrays = dict(zip(map(id, wanted), self.compute(wanted, TorchArray), strict=True))
        for key, (original, array, _, _) in given.items():
            target = original if isinstance(original, np.ndarray) else array
            if key in arrays and arrays[key].shape != target.shape:
                raise TraceError("outside a trace, the shape of an array cannot change in place")
            if key in arrays:
                target[...] = arrays[key]
            arrays[key] = original if isinstance(original, Array) else target.view(TorchArray)
        outside = {*given, *map(id, weights)}
        for tensor in wanted:
            if id(tensor) not in given and id(_core.memory_owner(tensor)) in outside:
                arrays[id(tensor)].flags.writeable = False  # it is a copy, so a write to it would be lost
        return _mapped(lambda leaf: arrays.get(id(leaf), leaf), result)


def _in_fitting_opset(attempt: Callable[[int], Any]) -> Any:
    """A trace's default opset comes first, and the newest only for what that one lacks."""
    try:
        return attempt(DEFAULT_OPSET)
    except TraceError as error:
        if not error._needs_newer_opset:
            raise
    return attempt(_core.NEWEST_OPSET)


def call_op(op: _core.Op, /, *inputs: Any, **attributes: Any) -> Any:
    def attempt(opset: int) -> Any:
        call = _Call(opset)
        with call.graph:
            operands = inputs
            if inputs and type(inputs[0]) in (list, tuple) and op.__name__ in _READS_SEQUENCE:
                operands = _Sequence(inputs[0]), *inputs[1:]
            results = op(*_mapped(call.stand_in, operands), **attributes)
        if isinstance(results, tuple):
            return tuple(call.compute(list(results), Array))
        return call.compute([results], Array)[0]

    for value in attributes.values():
        if isinstance(value, _core.Tensor):
            raise escaped(value)
    return attempt(op.version) if op.version and not op.domain else _in_fitting_opset(attempt)


def call_graph(graph: Graph, arguments: tuple[Any, ...]) -> Any:
    pairs = zip(_core.parameters(graph), arguments, strict=True)
    feeds = {name: value for (name, _, _), value in pairs if value is not None}
    by_name = run(graph, feeds, _engine.settings)
    results = tuple(_as_kind(by_name[name], Array) for name in _core.output_names(graph))
    return results[0] if len(results) == 1 else results


def call_traced(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Traces the function on stand-ins for the arrays in its arguments, and computes its results."""

    def attempt(opset: int) -> Any:
        call = _Call(opset)
        tensors: list[_core.Tensor] = []

        def collect(leaf: Any) -> Any:
            if hasattr(type(leaf), "__oxtrace_tensor__"):
                leaf = leaf.__oxtrace_tensor__()
            elif isinstance(leaf, _core.Dim):
                leaf = _core.as_tensor(leaf, None)
            if isinstance(leaf, _core.Tensor):
                tensors.append(leaf)
            return leaf

        with call.graph:
            result = _mapped(
                collect, function(*_mapped(call.stand_in, args), **_mapped(call.stand_in, kwargs))
            )
        return call.finish(result, tensors)

    return _in_fitting_opset(attempt)
