"""A Graph as a torch module: its weights, and the checks that a runtime makes of its inputs."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor

from oxtrace import _core
from oxtrace._errors import ArgumentError, DTypeError, ShapeError, TraceError
from oxtrace._graph import Graph, load
from oxtrace._ops import detached
from oxtrace._ops.call import retraced
from oxtrace._tree import map_leaves
from oxtrace._weights.state_dict import layout_of, provider_of, weight_ids
from oxtrace.torch import _private
from oxtrace.torch.training import weights
from oxtrace.torch.training.compiler import compiled
from oxtrace.torch.training.kernel_table import OPSET
from oxtrace.torch.training.program import Frame
from oxtrace.torch.training.torch_dtypes import HELD, held, is_sub_byte


class _Input(NamedTuple):
    name: str
    dtype: torch.dtype | None
    shape: list[int | None]  # empty if any will do
    is_tensor: bool  # and no sequence or optional

    @staticmethod
    def declared_by(value: ir.Value) -> _Input:
        is_tensor = isinstance(value.type, ir.TensorType)
        shape = [size if isinstance(size, int) and size >= 0 else None for size in value.shape or ()]
        return _Input(value.name or "", HELD.get(value.dtype or 0), shape if is_tensor else [], is_tensor)

    def checked(self, x: Any, frame: Frame) -> Any:
        if not self.is_tensor and (x is None or isinstance(x, list | tuple)):
            return None if x is None else [self.checked(item, frame) for item in x]
        if not isinstance(x, Tensor):
            x = (held(x) if isinstance(x, np.ndarray | np.generic) else torch.tensor(x)).to(frame.device)
        if self.dtype and x.dtype != self.dtype:
            if (x.dtype, self.dtype) == (torch.int32, torch.int64):
                x = x.long()
            elif not (self.dtype.is_floating_point and x.dtype == frame.dtype):
                raise DTypeError(f"the input '{self.name}' must be {self.dtype}, not {x.dtype}")
        pairs = zip(self.shape, x.shape, strict=False)
        if self.shape and (
            x.ndim != len(self.shape) or any(n is not None and n != size for n, size in pairs)
        ):
            expected = ", ".join("?" if size is None else str(size) for size in self.shape)
            raise ShapeError(f"the input '{self.name}' must have the shape [{expected}], not {list(x.shape)}")
        return frame.converted(x)


class _Weight(NamedTuple):
    key: str
    layout: Any
    dtype: torch.dtype


def _result(value: Any, frame: Frame) -> Any:
    # A copy, since it may be a view of a literal, which the caller could then change.
    return map_leaves(lambda x: frame.converted(x if x.requires_grad else x.clone()), value)


def _needs_gradient(nest: Any) -> bool:
    return any(isinstance(x, Tensor) and x.requires_grad for x in _core.operands_in(nest))


def _refuse_gradient(gradient: Tensor) -> None:
    raise TraceError(
        "the code that this graph was traced from stops or changes gradients, as with `detach`, `no_grad` or "
        "an autograd.Function, and a graph does not say where; train the original, or take the gradients of "
        "the graph's plain function with to_module(graph, ignore_detach=True)"
    )


class GraphModule(torch.nn.Module):
    """Takes the graph's inputs by position or by name. One output gives a tensor, several a tuple."""

    def __init__(self, graph: Graph, ignore_detach: bool) -> None:
        super().__init__()
        self._detached = None if ignore_detach else graph.metadata.get(detached.KEY)
        model, names = graph.to_ir(), list(graph.inputs)
        state, ids, is_loaded = graph.state_dict(), weight_ids(graph), _core.is_loaded(graph)
        found = weights.initializers(graph, model)
        found = {key: value for key, value in found.items() if key in state and not is_sub_byte(state[key])}
        trained = {
            key for key, value in found.items() if weights.is_trained(model, value, state[key], is_loaded)
        }
        weights.make_inputs(model, names, list(found.values()))
        self._inputs = [_Input.declared_by(value) for value in model.graph.inputs[: len(names)]]
        opaque = load(model)
        self._program = compiled(retraced(opaque, opaque.inputs, OPSET).to_ir().graph)
        self._weights = []
        for key in found:
            tensor, provider = held(state[key]), provider_of(graph, ids[key])
            if key in trained and not (provider and provider.is_buffer):
                tensor = torch.nn.Parameter(tensor)
            _private.put_weight(self, key, tensor)
            self._weights.append(_Weight(key, layout_of(graph, ids[key]), tensor.dtype))
        # Shows what `to` has done, also where there is no weight.
        floats = (x.dtype for x in self._inputs if x.dtype and x.dtype.is_floating_point)
        self._probe_dtype = next(floats, torch.float32)
        self.register_buffer("_probe", torch.empty(0, dtype=self._probe_dtype), persistent=False)

    def _frame(self, tensors: list[Tensor]) -> Frame:
        probe = _private.get_weight(self, "_probe")
        dtypes = [*(weight.dtype for weight in self._weights), self._probe_dtype]
        changed = (x.dtype for x, dtype in zip([*tensors, probe], dtypes, strict=True) if x.dtype != dtype)
        return Frame(self._program, (tensors or [probe])[0].device, next(changed, None))

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        names = [x.name for x in self._inputs]
        given = dict(zip(names, args, strict=False))
        if len(args) > len(given) or not given.keys().isdisjoint(kwargs) or {*given, *kwargs} != {*names}:
            raise ArgumentError(f"the graph takes {names}, not {len(args)} inputs and {list(kwargs)}")
        given |= kwargs
        tensors = [_private.get_weight(self, weight.key) for weight in self._weights]
        frame = self._frame(tensors)
        inputs = [x.checked(given[x.name], frame) for x in self._inputs]
        is_refused = self._detached == detached.WEIGHTS or (
            self._detached and any(map(_needs_gradient, inputs))
        )
        inputs += (w.layout.store(x) if w.layout else x for w, x in zip(self._weights, tensors, strict=True))
        results = [_result(x, frame) for x in frame.run(self._program.main, inputs)]
        for result in filter(_needs_gradient, _core.operands_in(results)) if is_refused else ():
            result.register_hook(_refuse_gradient)
        return results[0] if len(results) == 1 else tuple(results)
