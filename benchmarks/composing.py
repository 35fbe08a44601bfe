"""Loading and composing models, against onnx.compose, onnx_ir and a plain copy of the files."""

from __future__ import annotations

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.compose
import onnx_ir
import timing
from onnx import helper, numpy_helper

import oxtrace

NODES = 10_000
WIDTH = 4096
LARGE_LAYERS = 24  # of 64 MiB each


def layered_model(prefix: str, nodes: int) -> onnx.ModelProto:
    """Blocks of five nodes and one weight, under names like an exporter's."""
    rng = np.random.default_rng(0)
    graph = onnx.GraphProto(name=prefix)
    graph.input.append(
        helper.make_tensor_value_info(x := f"{prefix}.x", onnx.TensorProto.FLOAT, ["batch", 8, 8])
    )
    for layer in range(nodes // 5):
        weight = f"{prefix}.layers.{layer}.weight"
        graph.initializer.append(numpy_helper.from_array(rng.random((8, 8), np.float32), weight))
        steps: list[tuple[str, list[str], dict[str, int | list[int]]]] = [
            ("MatMul", [weight], {}),
            ("Relu", [], {}),
            ("Transpose", [], {"perm": [0, 2, 1]}),
            ("Softmax", [], {"axis": -1}),
            ("Add", [x], {}),
        ]
        for op_type, others, attributes in steps:
            name = f"/{prefix}/layers.{layer}/{op_type}"
            graph.node.append(
                helper.make_node(
                    op_type, [x, *others], [x := f"{name}_output_0"], name, None, None, None, **attributes
                )
            )
    graph.output.append(helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, ["batch", 8, 8]))
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def chained(*paths: Path) -> oxtrace.Graph:
    models = [oxtrace.load(path) for path in paths]
    with oxtrace.trace() as g:
        (declared,) = models[0].inputs.values()
        x = g.input("x", declared.value_type)
        for model in models:
            x = model(x)
        g.output("y", x)
    return g


def merged(first: Path, second: Path) -> bytes:
    """The names do not clash, so onnx is spared adding prefixes."""
    a, b = onnx.load(first), onnx.load(second)
    wiring = [(a.graph.output[0].name, b.graph.input[0].name)]
    data: bytes = onnx.compose.merge_models(a, b, wiring).SerializeToString()
    return data


def many_nodes(folder: Path, nodes: int, has_targets: bool) -> None:
    first, second = (folder / f"{prefix}.onnx" for prefix in ("encoder", "decoder"))
    for path in (first, second):
        onnx.save(layered_model(path.stem, nodes), path)
    times = timing.best_times(
        {
            "chain": lambda: chained(first, second).to_bytes(),
            "merge": lambda: merged(first, second),
            "load": lambda: oxtrace.load(first),
            "onnx_ir": lambda: onnx_ir.load(first),
            "again": lambda: oxtrace.load(first).to_bytes(),
            "onnx": lambda: onnx.load(first).SerializeToString(),
        }
    )
    timing.heading(f"Models of {nodes:,} nodes")
    timing.faster(
        "load two, chain, serialize: against merge_models",
        times["chain"],
        times["merge"],
        5 if has_targets else None,
    )
    timing.faster("load: against onnx_ir.load", times["load"], times["onnx_ir"], 20 if has_targets else None)
    timing.faster("load and serialize: against onnx", times["again"], times["onnx"])


def write_large_model(path: Path, value: float) -> None:
    weight = np.broadcast_to(np.float32(value), (WIDTH, WIDTH))
    with oxtrace.trace(path.stem) as g:
        x = g.input("x", np.float32, ["batch", WIDTH])
        for layer in range(LARGE_LAYERS):
            x = x @ g.parameter(f"layers.{layer}.weight", weight)
        g.output("y", x)
    g.save(path)


def growth_of_composing(folder: str) -> float:
    first, second, out = (Path(folder, name) for name in ("a.onnx", "b.onnx", "out.onnx"))
    return timing.peak_growth(lambda: chained(first, second).save(out))


def durable_copy(*paths: Path) -> None:
    """As `save` does, it waits until the data is on the disk."""
    for path in paths:
        with open(shutil.copyfile(path, path.with_suffix(".copy")), "rb") as copy:
            os.fsync(copy.fileno())


def large_weights(folder: Path) -> None:
    first, second = folder / "a.onnx", folder / "b.onnx"
    write_large_model(first, 1)
    write_large_model(second, 2)
    timing.heading("Two models of 1.5 GiB")
    growth = timing.in_new_process(growth_of_composing, str(folder))
    timing.row("load, chain, save: peak memory added", growth / 2**20, "MiB", at_most=100)
    times = timing.best_file_times(
        {
            "compose": lambda: chained(first, second).save(folder / "out.onnx"),
            "copy": lambda: durable_copy(first, second),
        },
        *(folder / name for name in ("out.onnx", "out.onnx.data", "a.copy", "b.copy")),
    )
    timing.costs(
        "load, chain, save: against a synced copy of the files", times["compose"], times["copy"], 1.5
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        many_nodes(Path(folder), 50, has_targets=False)
        many_nodes(Path(folder), NODES, has_targets=True)
        large_weights(Path(folder))


if __name__ == "__main__":
    main()
