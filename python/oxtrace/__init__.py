"""Build ONNX models by tracing Python."""

import importlib as _importlib
import typing as _typing

from oxtrace import _core
from oxtrace import op as op
from oxtrace._control import cond as cond
from oxtrace._control import fori_loop as fori_loop
from oxtrace._control import scan as scan
from oxtrace._control import while_loop as while_loop
from oxtrace._core import Dim as Dim
from oxtrace._core import Tensor as Tensor
from oxtrace._core import scope as scope
from oxtrace._core import sym_max as sym_max
from oxtrace._core import sym_min as sym_min
from oxtrace._domains import annotate as annotate
from oxtrace._domains import opset as opset
from oxtrace._domains import register_op as register_op
from oxtrace._errors import DTypeError as DTypeError
from oxtrace._errors import ModelError as ModelError
from oxtrace._errors import ShapeError as ShapeError
from oxtrace._errors import TraceError as TraceError
from oxtrace._function import function as function
from oxtrace._graph import Graph as Graph
from oxtrace._graph import trace as trace
from oxtrace._load import load as load
from oxtrace._tensor import namespace as _namespace
from oxtrace._tensor.namespace import *  # noqa: F403
from oxtrace._types import ValueType as ValueType

__version__ = "0.1.0"

_LAZY_MODULES = ("linalg", "nn", "onnxscript", "torch")

if _typing.TYPE_CHECKING:
    from oxtrace import linalg as linalg
    from oxtrace import nn as nn
    from oxtrace import onnxscript as onnxscript
    from oxtrace import torch as torch
    from oxtrace._engine import set_engine as set_engine

    bfloat16: _typing.Any
else:

    def __getattr__(name: str) -> object:
        if name in _namespace.LAZY_DTYPES:
            return _core.as_dtype(name)
        if name == "set_engine":
            return _importlib.import_module("oxtrace._engine").set_engine
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module 'oxtrace' has no attribute {name!r}")
        return _importlib.import_module(f"oxtrace.{name}")
