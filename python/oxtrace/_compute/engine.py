"""Computing a model: in onnxruntime, or in onnx.reference where that has no kernel or is not installed."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import os
import re
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oxtrace import _core
from oxtrace._errors import ArgumentError, BadValueError, require
from oxtrace._io.load import load_as
from oxtrace._ops.base_graph import DEFAULT_OPSET, BaseGraph
from oxtrace._ops.call import retraced
from oxtrace._types import Value

OLDEST_ONNXRUNTIME = (1, 32)  # as in the `run` extra; docs/onnxruntime.md says why
MOST_SESSIONS, MOST_THREADED_SESSIONS = 512, 32

Program = Callable[[Sequence[Value]], list[Value]]

_NOT_IN_NUMPY = re.compile(r"\((bfloat16|float[468]|u?int[24])")
_SUB_BYTE = re.compile(r"(?:u?int|float)([24])(?!\d)")
_REFUSALS = re.compile(r"\[(Shape|Type)InferenceError\]")  # onnxruntime has no class for these


class Settings(NamedTuple):
    providers: tuple[tuple[str, tuple[tuple[str, Any], ...]], ...] = (("CPUExecutionProvider", ()),)
    libraries: tuple[str, ...] = ()


class NoKernelError(Exception):
    """onnxruntime does not load the model, though nothing may be wrong with it."""


settings = Settings()


def _onnxruntime() -> Any:
    try:
        runtime = importlib.import_module("onnxruntime")
    except ModuleNotFoundError as error:
        raise NoKernelError("it is not installed") from error
    if tuple(map(int, runtime.__version__.split(".")[:2])) < OLDEST_ONNXRUNTIME:
        raise ImportError(
            f"onnxruntime {runtime.__version__} gets some results wrong, so oxtrace needs "
            f"{'.'.join(map(str, OLDEST_ONNXRUNTIME))} or newer: pip install --upgrade 'oxtrace[run]'"
        )
    return runtime


def chosen_settings(providers: Iterable[Any] | None, libraries: Iterable[Any] | None) -> Settings:
    """The current settings, with what is given in their place."""
    if providers is None and libraries is None:
        return settings
    available = require("onnxruntime", "run", "Choosing providers or libraries").get_available_providers()
    if isinstance(providers, str) or isinstance(libraries, str | os.PathLike):
        raise ArgumentError("providers and custom_op_libraries are lists")
    chosen = settings
    if providers is not None:
        pairs: list[Any] = [
            (provider, {}) if isinstance(provider, str) else provider for provider in providers
        ]
        for name, _ in pairs:
            if name not in available:
                raise BadValueError(f"this onnxruntime has no provider {name!r}, only {', '.join(available)}")
        chosen = chosen._replace(providers=tuple((name, tuple(options.items())) for name, options in pairs))
    if libraries is not None:
        chosen = chosen._replace(libraries=tuple(map(os.fsdecode, libraries)))
        for path in chosen.libraries:
            os.stat(path)
    return chosen


def set_engine(
    *, providers: Iterable[Any] | None = None, custom_op_libraries: Iterable[Any] | None = None
) -> contextlib.AbstractContextManager[object]:
    """Chooses onnxruntime's providers and custom-op libraries for the process, or for a `with` block."""
    global settings
    undo = contextlib.ExitStack()
    undo.callback(globals().update, settings=settings)
    settings = chosen_settings(providers, custom_op_libraries)
    return undo


def _bit_positions(dtype: np.dtype[Any]) -> NDArray[np.uint8] | None:
    """Where the elements of a packed type lie in their byte."""
    match = _SUB_BYTE.match(dtype.name)
    return np.arange(0, 8, int(match[1]), dtype=np.uint8) if match else None


def _memory(value: Any) -> NDArray[np.uint8]:
    size = value.tensor_size_in_bytes()
    return np.frombuffer((ctypes.c_char * size).from_address(value.data_ptr()) if size else b"", np.uint8)


def _to_ort_value(array: NDArray[Any]) -> Any:
    ort_value = _onnxruntime().OrtValue
    number = _core.dtype_number(array.dtype)
    bits = np.asarray(array, order="C").view(f"u{array.itemsize}")
    shifts = _bit_positions(array.dtype)
    if shifts is None:
        return ort_value.ortvalue_from_numpy_with_onnx_type(bits, number)
    value = ort_value.ortvalue_from_shape_and_type(array.shape, number)
    if array.size:
        padded = np.pad(bits.ravel() & (1 << shifts[1]) - 1, (0, -array.size % len(shifts)))
        _memory(value)[:] = np.bitwise_or.reduce(padded.reshape(-1, len(shifts)) << shifts, axis=1)
    return value


def _from_ort_value(value: Any) -> NDArray[Any]:
    dtype = _core.as_dtype(value.element_type())
    array: NDArray[Any] = np.empty(value.shape(), dtype)
    if dtype.kind == "O":
        array[...] = value.numpy()
        return array
    data, shifts = _memory(value), _bit_positions(dtype)
    if shifts is not None:
        data = (data[:, None] >> shifts & (1 << shifts[1]) - 1).ravel()[: array.size]
    array.reshape(-1).view(np.uint8)[:] = data
    return array


def _leak_if_forked(session: Any, process: int) -> None:
    """Freeing a session waits for its threads, which a forked process does not have."""
    if os.getpid() != process:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


class RuntimeSession:
    """A model in onnxruntime, called on its inputs in order."""

    def __init__(
        self, model: bytes | str, settings: Settings, *, is_one_node: bool, threads: int = 0
    ) -> None:
        ort = _onnxruntime()
        options = ort.SessionOptions()
        options.log_severity_level = 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.intra_op_num_threads = threads
        if is_one_node:  # hundreds of these are kept, so they hold no memory
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        for library in settings.libraries:
            options.register_custom_ops_library(library)
        providers = [(name, dict(choices)) for name, choices in settings.providers]
        try:
            self._session = ort.InferenceSession(model, options, providers, enable_fallback=False)
        except Exception as error:
            raise NoKernelError(str(error)) from error
        if threads != 1:
            weakref.finalize(self, _leak_if_forked, self._session, os.getpid())
        self._options = ort.RunOptions()
        self._options.log_severity_level = 4
        inputs, outputs = self._session.get_inputs(), self._session.get_outputs()
        self._inputs = [value.name for value in inputs]
        inputs = [*inputs, *self._session.get_overridable_initializers()]
        self.takes = {value.name for value in inputs}
        self._outputs = [value.name for value in outputs]
        self._narrow_inputs = [value.name for value in inputs if _NOT_IN_NUMPY.search(value.type)]
        self._has_narrow_output = any(_NOT_IN_NUMPY.search(value.type) for value in outputs)
        # Such types cross only as OrtValues, which Python cannot make of strings or sequences.
        crossing = inputs if self._has_narrow_output else [v for v in inputs if v.name in self._narrow_inputs]
        if any(v.type == "tensor(string)" or not v.type.startswith("tensor") for v in crossing) or (
            self._has_narrow_output and not all(value.type.startswith("tensor") for value in outputs)
        ):
            raise NoKernelError("its Python interface cannot pass these types together")

    def __call__(self, values: Sequence[Value]) -> list[Value]:
        return self.run(dict(zip(self._inputs, values, strict=True)))

    def run(self, feeds: dict[str, Value]) -> list[Value]:
        if self._has_narrow_output:
            feeds = {name: _to_ort_value(array) for name, array in feeds.items()}
            results = self._session.run_with_ort_values(self._outputs, feeds, self._options)
            return [_from_ort_value(result) for result in results]
        if self._narrow_inputs:
            feeds = feeds | {
                name: _to_ort_value(feeds[name]) for name in self._narrow_inputs if name in feeds
            }
        outputs: list[Value] = self._session.run(self._outputs, feeds, self._options)
        return outputs


def _upgraded(model: bytes) -> bytes:
    """onnx.reference gives several ops their newest meaning in any opset: Softmax before 13, for one."""
    graph = load_as(BaseGraph, model)
    if graph.opset >= DEFAULT_OPSET:
        return model
    return retraced(graph, graph.inputs, DEFAULT_OPSET).to_bytes()


# Where onnx.reference gives other results than onnxruntime, which runs the saved model: for an op, the
# attributes with which it does so, or none if it may without any.
_MISCOMPUTED = {
    "ConvTranspose": ("auto_pad",),
    "DFT": ("onesided",),
    "FeatureVectorizer": (),
    "LinearClassifier": (),
    "LinearRegressor": (),
    "LpPool": ("ceil_mode",),
    "MaxPool": ("auto_pad", "ceil_mode"),
    "OneHotEncoder": (),
    "Resize": ("keep_aspect_ratio_policy",),
    "SVMClassifier": (),
}
_UNSET = (b"", b"NOTSET", b"stretch")


def _refuse_miscomputed(nodes: Iterable[Any]) -> None:
    for node in nodes:
        if (names := _MISCOMPUTED.get(node.op_type)) is not None:
            given = [a.name for a in node.attribute if a.name in names and (a.i or a.s not in _UNSET)]
            if given or not names:
                raise NotImplementedError(" with ".join([f"it is unreliable for {node.op_type}", *given]))
        for attribute in node.attribute:
            _refuse_miscomputed(attribute.g.node)


class _Reference:
    """A model in onnx.reference."""

    def __init__(self, model: bytes, why: str) -> None:
        self._why = why
        try:
            import onnx.reference

            from oxtrace._compute.reference_ops import OPS
        except ModuleNotFoundError:
            require("onnxruntime", "run", "Computing values")
            require("onnx", "onnx", f"Computing what onnxruntime cannot ({why})")
            raise
        parsed = onnx.ModelProto.FromString(model)
        self._types = [output.type for output in parsed.graph.output]
        try:
            for body in (parsed.graph, *parsed.functions):
                _refuse_miscomputed(body.node)
            self._evaluator = onnx.reference.ReferenceEvaluator(_upgraded(model), new_ops=OPS)
        except Exception as error:
            reason = str(error).partition(", found\n")[0].partition("\n")[0]
            raise NoKernelError(
                f"neither onnxruntime ({why}) nor onnx.reference ({reason}) can compute it; "
                "a custom op needs oxtrace.set_engine(custom_op_libraries=[...])"
            ) from None

    def __call__(self, values: Sequence[Value]) -> list[Value]:
        with np.errstate(all="ignore"):
            results = self._evaluator.run(None, dict(zip(self._evaluator.input_names, values, strict=True)))
        return [_as_declared(result, declared) for result, declared in zip(results, self._types, strict=True)]


def _as_declared(value: Value, declared: Any) -> Value:
    """onnx.reference may return a scalar, a wider dtype, or a view of its input."""
    if value is None or declared.HasField("map_type"):
        return value
    if declared.HasField("sequence_type"):
        return [_as_declared(item, declared.sequence_type.elem_type) for item in value]
    if declared.HasField("optional_type"):
        element = declared.optional_type.elem_type
        is_boxed = isinstance(value, list) and element.HasField("tensor_type")
        return _as_declared(value[0] if is_boxed else value, element)
    number = declared.tensor_type.elem_type
    return np.asarray(value).astype(_core.as_dtype(number)) if number else np.array(value)


class RejectedModel:
    """A model that onnxruntime holds to be wrong."""

    def __init__(self, message: str) -> None:
        self.message = message

    def __call__(self, values: Sequence[Value]) -> list[Value]:
        raise ValueError(self.message)


def _widened(model: bytes) -> bytes | None:
    """A model of bfloat16 as a GPU computes it: in float32, and rounded once at its end."""
    graph = load_as(BaseGraph, model)
    dtypes = (tensor.dtype for tensor in (*graph.inputs.values(), *graph.outputs.values()))
    if not any(dtype is not None and dtype.name == "bfloat16" for dtype in dtypes):
        return None
    typed = retraced(graph, graph.inputs)
    with BaseGraph(typed.name, typed.opset) as wide:
        _core.derive_precision(typed, "float32", (), True)
    return wide.to_bytes()


def _program(model: bytes, settings: Settings, threads: int) -> Program:
    """Prepares the model of one node."""
    try:
        return RuntimeSession(model, settings, is_one_node=True, threads=threads)
    except NoKernelError as error:
        if _REFUSALS.search(str(error)):
            return RejectedModel(str(error))
        if "NOT_IMPLEMENTED" in str(error) and (wide := _widened(model)):
            with contextlib.suppress(NoKernelError):
                return RuntimeSession(wide, settings, is_one_node=True, threads=threads)
        return _Reference(model, str(error))


cached_program = functools.lru_cache(MOST_SESSIONS)(functools.partial(_program, threads=1))
cached_threaded_program = functools.lru_cache(MOST_THREADED_SESSIONS)(functools.partial(_program, threads=0))
