"""The small architectures, as torch's own two exporters write them."""

import contextlib
import inspect
import io
import warnings

import onnx
import torch
from architectures import SIZES
from torch_support import feeds_for, tensors


class Exportable(torch.nn.Module):
    """A function with flat results, which owns the module that it closes over."""

    def __init__(self, function):
        super().__init__()
        self.function = function
        if inspect.isfunction(function):
            self.model = inspect.getclosurevars(function).nonlocals["model"]

    def forward(self, *inputs):
        return tuple(tensors(self.function(*inputs)))


def exported(function, inputs, exporter, opset=18):
    """The ModelProto from "legacy" or "dynamo", with symbolic sizes."""
    example = tuple(map(torch.tensor, feeds_for(inputs, SIZES[2]).values()))
    shapes = {name: spec[1] if isinstance(spec, tuple) else spec for name, spec in inputs.items()}
    axes = {
        name: {
            axis: size.replace("past + seq", "total") for axis, size in enumerate(shape) if type(size) is str
        }
        for name, shape in shapes.items()
    }
    module, options = Exportable(function).eval(), {"input_names": list(inputs), "opset_version": opset}
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        if exporter == "dynamo":
            dynamic = (tuple(axes.values()),)
            return torch.onnx.export(module, example, dynamic_shapes=dynamic, **options).model_proto
        file = io.BytesIO()
        torch.onnx.export(module, example, file, dynamo=False, dynamic_axes=axes, **options)
    return onnx.load_from_string(file.getvalue())
