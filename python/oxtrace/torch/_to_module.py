"""A Graph as a torch module that can be trained. onnx2fx computes; the weights are kept here."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from oxtrace import _core
from oxtrace._errors import ArgumentError, TraceError, require
from oxtrace._graph import Graph
from oxtrace._tensor.lowering import is_float
from oxtrace._weights import layout_of, provider_of, weight_ids
from oxtrace.torch import _private
from oxtrace.torch._arrays import as_torch

if TYPE_CHECKING:
    import onnx_ir as ir

# The first inputs of these are data or weights; the rest are statistics, sizes or other settings.
_LEADING_WEIGHTS = {"BatchNormalization": 3, "LSTM": 4, "GRU": 4, "RNN": 4, "Range": 0}
_LEADING_WEIGHTS |= dict.fromkeys(["Resize", "Upsample", "Clip", "Pad", "Dropout", "OneHot"], 1)
_LEADING_WEIGHTS |= dict.fromkeys(["QuantizeLinear", "DequantizeLinear", "NonMaxSuppression"], 1)
# In a loaded model every constant has a name. One that only these take is a weight, however small.
_LAYERS = ("Conv", "Gemm", "MatMul", "Einsum", "PRelu", "Normalization", "LSTM", "GRU", "RNN")
_LARGEST_WEIGHT = 1e4  # from here on it is a mask


def _is_learnt(value: ir.Value, array: np.ndarray[Any, Any], is_loaded: bool) -> bool:
    uses = value.uses()
    is_setting = any(index >= _LEADING_WEIGHTS.get(node.op_type, index + 1) for node, index in uses)
    if is_setting or not is_float(array.dtype):
        return False
    name = value.name or ""
    if not is_loaded or name.endswith(("weight", "bias")):
        return not name.endswith(("running_mean", "running_var"))
    if all(any(word in node.op_type for word in _LAYERS) for node, _ in uses) and "inv_freq" not in name:
        return True
    return "inv_freq" not in name and array.size > 1 and bool(np.abs(array).max() < _LARGEST_WEIGHT)


def _give_safe_names(model: ir.Model) -> None:
    """onnx2fx makes identifiers of names, which would merge `a.b` with `a_b`."""
    values: dict[ir.Value, None] = {}
    for graph in model.graphs():
        outputs = (output for node in graph for output in node.outputs if output.name)
        values |= dict.fromkeys([*graph.inputs, *graph.initializers.values(), *outputs])
    taken = {value.name for value in values}
    prefix = "v"
    while any(str(name).startswith(prefix) for name in taken):
        prefix += "v"
    for number, value in enumerate(values):
        value.name = f"{prefix}{number}"
    for number, node in enumerate(model.graph.all_nodes()):
        node.name = f"n{number}"


def _converted(model: ir.Model) -> torch.nn.Module:
    import onnx2fx
    import onnx_ir as ir

    _give_safe_names(model)
    try:
        computation: torch.nn.Module = onnx2fx.convert(ir.to_proto(model))
    except onnx2fx.exceptions.Onnx2FxError as error:
        raise TraceError(f"onnx2fx cannot turn this graph into a torch module: {error}") from error
    return computation


class GraphModule(torch.nn.Module):
    """Takes the graph's inputs by position or by name. One output gives a tensor, several a tuple."""

    def __init__(self, graph: Graph) -> None:
        from onnx_ir.passes.common import InlinePass

        super().__init__()
        model = InlinePass()(graph.to_ir()).model
        self._input_names = list(graph.inputs)
        self._layouts: dict[str, Any] = {}  # of each weight, in the order that the computation takes them
        inputs = [value for value in model.graph.inputs if value.name in self._input_names]
        ids, is_loaded = weight_ids(graph), _core.is_loaded(graph)
        for name, array in graph.state_dict().items():
            if (value := model.graph.initializers.get(name)) is None:
                continue
            provider = provider_of(graph, ids[name])
            tensor = as_torch(array)
            if not (provider and provider.is_buffer) and _is_learnt(value, array, is_loaded):
                tensor = torch.nn.Parameter(tensor)
            _private.put_weight(self, name, tensor)
            self._layouts[name] = layout_of(graph, ids[name])
            del model.graph.initializers[name]
            value.const_value = None
            inputs.append(value)
        model.graph.inputs.clear()
        model.graph.inputs.extend(inputs)
        self._computation = _converted(model)
        self._hide_literals()

    def _hide_literals(self) -> None:
        for module in self._computation.modules():
            for name, buffer in list(module.named_buffers(recurse=False)):
                module.register_buffer(name, buffer, persistent=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._hide_literals()  # a copy of an fx module forgets which buffers are persistent

    def _weight(self, name: str) -> Any:
        weight, layout = _private.get_weight(self, name), self._layouts[name]
        return layout.store(weight) if layout else weight

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(self._input_names, args, strict=False))
        is_complete = given.keys().isdisjoint(kwargs) and {*given, *kwargs} == set(self._input_names)
        if len(args) > len(given) or not is_complete:
            raise ArgumentError(
                f"the graph takes {self._input_names}, not {len(args)} inputs and {list(kwargs)}"
            )
        given |= kwargs
        inputs = (as_torch(x) if isinstance(x, np.ndarray) else x for x in map(given.get, self._input_names))
        return self._computation(*inputs, *map(self._weight, self._layouts))


def to_module(graph: Graph) -> torch.nn.Module:
    """The graph as a module to train, with copies of its weights under the keys of `graph.state_dict()`.

    Weights are parameters. Running statistics, buffers and constants are not. Trained weights go back with
    `graph.load_state_dict(module.state_dict())`.
    """
    if not isinstance(graph, Graph):
        raise ArgumentError(
            f"to_module takes a Graph, from oxtrace.trace or oxtrace.load, not {type(graph).__name__}"
        )
    require("onnx2fx", "train", "to_module")
    require("onnx_ir", "train", "to_module")
    return GraphModule(graph)
