"""Runs Python that calls onnxscript's ops, such as torchlib's, with our recorder as the evaluator."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
import onnxscript
from onnxscript import evaluator

from oxtrace import _core
from oxtrace._errors import ArgumentError, TraceError, made_errors
from oxtrace._patches import Shared
from oxtrace.onnxscript._nodes import record
from oxtrace.onnxscript._script import call_script
from oxtrace.onnxscript._value import Value, unwrapped, wrapped

_is_recording = ContextVar("oxtrace.onnxscript", default=False)


def _input(value: Any, formal: Any) -> Any:
    """torchlib gives a sequence as a list, and a shape as a list that may hold one-element vectors."""
    if not isinstance(value, list | tuple) or not any(hasattr(item, "ndim") for item in value):
        return value
    if all(name.startswith("seq(") for name in formal.types):
        return record("", 18, "SequenceConstruct", value, {}, None)
    if all(getattr(item, "ndim", 0) == 0 for item in value):
        return [item.item() if isinstance(item, np.ndarray) else item for item in value]
    pieces = [record("", 18, "Reshape", [x, [-1]], {}, None) if hasattr(x, "ndim") else [x] for x in value]
    return record("", 18, "Concat", pieces, {"axis": 0}, None)


def _output_count(schema: Any, attributes: Mapping[str, Any]) -> int | None:
    """In onnxscript an op gives all its outputs, the optional ones too."""
    if schema is None or schema.max_output > len(schema.outputs):
        return None
    if schema.name == "BatchNormalization" and not attributes.get("training_mode"):
        return 1
    return len(schema.outputs)


def _inlined(script: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    return wrapped(call_script(script, unwrapped(args), unwrapped(dict(kwargs))))


class _Evaluator:
    """onnxscript has one evaluator for the whole process, so other threads' calls are passed on."""

    def __init__(self) -> None:
        self.previous: Any = evaluator.default()

    def eval_op(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        schema = op.op_schema
        if not _is_recording.get():
            if hasattr(self.previous, "eval"):  # torch's exporter
                return self.previous.eval(schema, args, kwargs)
            return self.previous.eval_op(op, args, kwargs)
        inputs = unwrapped(list(args))
        if schema is not None:
            inputs[: len(schema.inputs)] = map(_input, inputs, schema.inputs)
        attributes = unwrapped(dict(kwargs))
        count = _output_count(schema, attributes)
        return wrapped(record(op.domain, op.opset.version, op.name, inputs, attributes, count))

    def eval_function(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if not _is_recording.get():
            return self.previous.eval_function(function, args, kwargs)
        return _inlined(function, args, kwargs)


_installed = Shared(lambda: evaluator.default_as(_Evaluator()))


def _result(value: Any) -> Any:
    if not isinstance(value, Value):
        return value
    tensor = _core.as_tensor(value.tensor, None)
    # Without a node in between it would be the argument itself, and a write to one would change both.
    return tensor.clone() if tensor.value_type.kind == "tensor" else tensor


def _was_caught_outside(error: TraceError) -> bool:
    """A traceback starts at the frame that caught the error."""
    catcher = error.__traceback__ and error.__traceback__.tb_frame.f_globals.get("__package__")
    return error.__traceback__ is not None and str(catcher).partition(".")[0] != "oxtrace"


def _run_python(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    errors: list[TraceError] = []
    recording, listing = _is_recording.set(True), made_errors.set(errors)
    try:
        with _installed:
            result = function(*args, **kwargs)
    finally:
        _is_recording.reset(recording)
        made_errors.reset(listing)
    for error in filter(_was_caught_outside, errors):
        error.add_note("The wrapped code caught this error, and so would have gone on as another model.")
        raise error
    return result


def wrap(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a `@script` function, a torchlib function or any Python that calls them take and give Tensors.

    The body is inlined in the active trace, and converted to its opset.
    """
    if not callable(function):
        raise ArgumentError(f"wrap takes a function, not {type(function).__name__}")

    @functools.wraps(function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        if _core.active_graph() is None:
            raise TraceError("a wrapped function records into a trace; call it inside `with oxtrace.trace()`")
        args, kwargs = wrapped((args, kwargs))
        if isinstance(function, onnxscript.OnnxFunction):  # runs no Python, and so needs no evaluator
            return _core.map_operands(_inlined(function, args, kwargs), _result)
        return _core.map_operands(_run_python(function, args, kwargs), _result)

    return call
