"""Finds a graph's weights in its model, and tells which of them are trained."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from oxtrace import _core
from oxtrace._graph import Graph
from oxtrace._tensor.lowering import is_float
from oxtrace._weights.state_dict import weight_ids

# The first inputs of these are data or weights; the rest are statistics, sizes or other settings.
_LEADING_WEIGHTS = {"BatchNormalization": 3, "LSTM": 4, "GRU": 4, "RNN": 4, "Range": 0}
_LEADING_WEIGHTS |= dict.fromkeys(["Resize", "Upsample", "Clip", "Pad", "Dropout", "OneHot"], 1)
_LEADING_WEIGHTS |= dict.fromkeys(["QuantizeLinear", "DequantizeLinear", "NonMaxSuppression"], 1)
_LEADING_WEIGHTS |= dict.fromkeys(["QLinearConv", "QLinearMatMul", "RotaryEmbedding"], 1)
_LEADING_WEIGHTS |= {"GroupQueryAttention": 5}
# In a loaded model every constant has a name. One that only these take is a weight, however small.
_LAYERS = ("Conv", "Gemm", "MatMul", "Einsum", "PRelu", "Normalization", "LSTM", "GRU", "RNN")
_LARGEST_WEIGHT = 1e4  # from here on it is a mask


def _uses(model: ir.Model, value: ir.Value) -> Iterator[tuple[str, int]]:
    """The ops that take the value, inside functions too, and at which input."""
    values, seen = [value], {value}
    while values:
        for node, index in values.pop().uses():
            if (function := model.functions.get(node.op_identifier())) is None:
                yield node.op_type, index
            elif index < len(function.inputs) and function.inputs[index] not in seen:
                values.append(function.inputs[index])
                seen.add(function.inputs[index])


def is_trained(model: ir.Model, value: ir.Value, array: np.ndarray[Any, Any], is_loaded: bool) -> bool:
    uses = list(_uses(model, value))
    is_setting = any(index >= _LEADING_WEIGHTS.get(op, index + 1) for op, index in uses)
    if is_setting or not is_float(array.dtype) or array.itemsize == 1:
        return False
    name = value.name or ""
    if not is_loaded or name.endswith(("weight", "bias")):
        return not name.endswith(("running_mean", "running_var"))
    if all(any(word in op for word in _LAYERS) for op, _ in uses) and "inv_freq" not in name:
        return True
    return "inv_freq" not in name and array.size > 1 and bool(np.abs(array).max() < _LARGEST_WEIGHT)


def initializers(graph: Graph, model: ir.Model) -> dict[str, ir.Value]:
    """The initializer under each key of the state dict. Those of different subgraphs may share a name."""
    values = [value for body in model.graphs() for value in body.initializers.values()]
    counts = collections.Counter(value.name for value in values)
    candidates: dict[tuple[Any, ...], list[ir.Value]] = collections.defaultdict(list)

    def identity(name: str | None, read: Callable[[], Any]) -> tuple[Any, ...]:
        return (name, read().shape, read().dtype, read().tobytes()) if counts[name] > 1 else (name,)

    for value in reversed(values):
        assert value.const_value is not None
        candidates[identity(value.name, value.const_value.numpy)].append(value)
    names, found = {number: name for name, number in _core.weights(graph)}, {}
    for key, number in weight_ids(graph).items():
        if equals := candidates[identity(names[number], functools.partial(graph._array, number))]:
            found[key] = equals.pop()
    return found


def make_inputs(model: ir.Model, inputs: list[str], weights: list[ir.Value]) -> None:
    """Leaves the model these inputs and then the weights, so that no conversion relies on their values."""
    main = model.graph
    kept = [value for value in main.inputs if value.name in inputs]
    main.inputs.clear()
    for number, weight in enumerate(weights):
        body, stored = weight.graph, weight.const_value
        assert isinstance(body, ir.Graph) and stored is not None and weight.name
        given = ir.Value(
            name=f"weight@{number}", type=ir.TensorType(stored.dtype), shape=ir.Shape(stored.shape.numpy())
        )
        del body.initializers[weight.name]
        for node, index in weight.uses():
            node.replace_input_with(index, given)
        if weight.is_graph_output():
            body.append(copy := ir.node("Identity", [given]))
            for position, output in enumerate(body.outputs):
                if output is weight:
                    body.outputs[position] = copy.outputs[0]
            copy.outputs[0].name, copy.outputs[0].type = weight.name, given.type
        kept.append(given)
    main.inputs.extend(kept)
