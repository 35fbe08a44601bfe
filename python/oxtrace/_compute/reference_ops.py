"""Ops for onnx.reference that follow onnxruntime, which runs the saved model, where the two differ."""

# mypy: allow-untyped-calls

from __future__ import annotations

from typing import Any

import numpy as np
from onnx.reference.op_run import OpRun
from onnx.reference.ops import op_loop, op_one_hot, op_reduce_mean, op_resize

# onnx.reference finds an op by the name of its class.


class Loop(op_loop.Loop):
    def _run(self, *inputs: Any, **attributes: Any) -> Any:
        if self.K:
            raise NotImplementedError("onnx.reference is unreliable for a loop that stacks its results")
        count, condition, *carried = inputs
        return super()._run(count, np.array(True) if condition is None else condition, *carried, **attributes)


class OneHot(op_one_hot.OneHot):
    def _run(self, indices: Any, depth: Any, values: Any, axis: Any = None) -> Any:
        return super()._run(indices.astype(np.int64), depth.astype(np.int64).item(), values, axis)


class ReduceMean(op_reduce_mean.ReduceMean_18):
    def _run(self, data: Any, axes: Any = None, keepdims: Any = 1, noop_with_empty_axes: Any = 0) -> Any:
        if data.size:
            return super()._run(data, axes, keepdims, noop_with_empty_axes)
        return (data.sum(self.handle_axes(axes, noop_with_empty_axes), data.dtype, keepdims=bool(keepdims)),)


class Resize(op_resize.Resize):
    def _run(self, *inputs: Any, **attributes: Any) -> Any:
        (y,) = super()._run(*inputs, **attributes)
        x = inputs[0]
        if y.shape == x.shape:
            return (x,)
        if attributes["coordinate_transformation_mode"] == "tf_crop_and_resize":
            axes = attributes["axes"] or range(x.ndim)
            for axis, span in zip(axes, inputs[1].reshape(2, -1).T.tolist(), strict=True):
                if x.shape[axis] == y.shape[axis] and span != [0, 1]:  # onnxruntime may not crop there
                    raise NotImplementedError("onnx.reference is unreliable for a crop that keeps its size")
        return (y,)


OPS: list[type[OpRun]] = [Loop, OneHot, ReduceMean, Resize]
