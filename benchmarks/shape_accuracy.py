"""How many of ONNX's operator test cases get their exact output types, beside onnx.shape_inference.

Declared outputs are hidden, and inputs of rank 0 or 1 with at most 8 elements are given as constants. In the
symbolic run every other dim becomes a name, one for each size, and each expression is evaluated.
"""

from __future__ import annotations

import warnings
from collections import ChainMap, Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import oxtrace

VERDICTS = ("exact", "partial", "wrong", "refused")


@dataclass
class Case:
    name: str
    model: onnx.ModelProto
    inputs: dict[str, np.ndarray]
    outputs: list[np.ndarray]


def tensor_cases() -> Iterator[Case]:
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    for case in cases:
        graph = case.model.graph
        is_old = any(not entry.domain and entry.version < 7 for entry in case.model.opset_import)
        if is_old or not all(value.type.HasField("tensor_type") for value in [*graph.input, *graph.output]):
            continue
        inputs, outputs = (
            [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x) for x in arrays]
            for arrays in case.data_sets[0]
        )
        yield Case(
            case.name, case.model, {v.name: x for v, x in zip(graph.input, inputs, strict=True)}, outputs
        )


def is_constant(array: np.ndarray) -> bool:
    return array.ndim <= 1 and array.size <= 8


def replay(graph: onnx.GraphProto, opsets: dict[str, int], values: ChainMap[str, Any]) -> list[Any]:
    """Records the nodes one by one, through the public interface."""

    def as_function(body: onnx.GraphProto) -> Callable[..., list[Any]]:
        names = [value.name for value in body.input]
        return lambda *args: replay(body, opsets, values.new_child(dict(zip(names, args, strict=True))))

    def attribute(proto: onnx.AttributeProto) -> Any:
        value = helper.get_attribute_value(proto)
        if isinstance(value, onnx.GraphProto):
            return as_function(value)
        return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value

    values.update({tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer})
    for node in graph.node:
        ops = oxtrace.opset(node.domain, opsets[node.domain]) if node.domain else oxtrace.op
        results = getattr(ops, node.op_type)(
            *(values[name] if name else None for name in node.input),
            **{proto.name: attribute(proto) for proto in node.attribute},
            _outputs=len(node.output),
        )
        values.update(zip(node.output, results if isinstance(results, tuple) else [results], strict=True))
    return [values[value.name] for value in graph.output]


def trace(case: Case, symbolic: bool) -> oxtrace.Graph:
    opsets = {entry.domain: entry.version for entry in case.model.opset_import}
    with oxtrace.trace(opset=opsets.get("", 21)) as g:
        values: dict[str, Any] = {}
        for name, array in case.inputs.items():
            shape = [f"d{size}" if symbolic else size for size in array.shape]
            dtype = str if array.dtype.kind in "OU" else array.dtype
            values[name] = array if is_constant(array) else g.input(name, dtype, shape)
        for i, result in enumerate(replay(case.model.graph, opsets, ChainMap(values))):
            g.output(f"result{i}", result)
    return g


def evaluate(dim: object, sizes: dict[str, int]) -> int | None:
    """The value of an int or a Dim, or None if it has a symbol that is not in `sizes`."""
    try:
        return int(eval(str(dim), {"__builtins__": {"min": min, "max": max}}, sizes))
    except NameError:
        return None


def judge(dtype: np.dtype[Any] | None, shape: Sequence[int | None] | None, truth: np.ndarray) -> str:
    if dtype is not None and dtype != truth.dtype and not {dtype.kind, truth.dtype.kind} <= set("OUT"):
        return "wrong"
    if shape is None:
        return "partial"
    if len(shape) != truth.ndim or any(a not in (None, b) for a, b in zip(shape, truth.shape, strict=True)):
        return "wrong"
    return "partial" if dtype is None or None in shape else "exact"


def our_verdict(case: Case, symbolic: bool) -> str:
    try:
        g = trace(case, symbolic)
    except (oxtrace.TraceError, TypeError, ValueError):
        return "refused"
    sizes = {f"d{size}": size for array in case.inputs.values() for size in array.shape}
    verdicts = [
        judge(y.dtype, None if y.shape is None else [evaluate(dim, sizes) for dim in y.shape], truth)
        for y, truth in zip(g.outputs.values(), case.outputs, strict=True)
    ]
    return max(verdicts, key=VERDICTS.index)


def onnx_verdict(case: Case, symbolic: bool) -> str:
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    del model.graph.value_info[:]
    for value in model.graph.output:
        value.ClearField("type")
    for value in list(model.graph.input):
        if is_constant(case.inputs[value.name]):
            model.graph.initializer.append(numpy_helper.from_array(case.inputs[value.name], value.name))
            model.graph.input.remove(value)
        elif symbolic:
            for dim, size in zip(
                value.type.tensor_type.shape.dim, case.inputs[value.name].shape, strict=False
            ):
                dim.dim_param = f"d{size}"
    try:
        model = onnx.shape_inference.infer_shapes(model, strict_mode=True, data_prop=True)
    except onnx.shape_inference.InferenceError:
        return "refused"
    sizes = {f"d{size}": size for array in case.inputs.values() for size in array.shape}
    verdicts = []
    for value, truth in zip(model.graph.output, case.outputs, strict=True):
        tensor = value.type.tensor_type
        dims = [d.dim_value if d.HasField("dim_value") else sizes.get(d.dim_param) for d in tensor.shape.dim]
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type) if tensor.elem_type else None
        verdicts.append(judge(dtype, dims if tensor.HasField("shape") else None, truth))
    return max(verdicts, key=VERDICTS.index)


def main() -> None:
    cases = list(tensor_cases())
    print(f"{len(cases)} tensor cases of onnx {onnx.__version__}")
    print(f"{'':32}{'exact':>8}" + "".join(f"{verdict:>9}" for verdict in VERDICTS[1:]))
    for symbolic in (False, True):
        for name, verdict_of in ("oxtrace", our_verdict), ("onnx.shape_inference", onnx_verdict):
            counts = Counter(verdict_of(case, symbolic) for case in cases)
            label = f"{name}, {'symbolic' if symbolic else 'static'}"
            rest = "".join(f"{counts[verdict]:9}" for verdict in VERDICTS[1:])
            print(f"{label:32}{counts['exact'] / len(cases):8.1%}{rest}")


if __name__ == "__main__":
    main()
