"""Cutting, reshaping and converting models, against onnx's Extractor and onnxruntime's float16 converter."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnx.utils
import timing
from composing import layered_model
from onnxruntime.transformers.float16 import convert_float_to_float16

import oxtrace

WIDTH = 4096
LARGE_LAYERS = 48  # of 64 MiB each

LARGE_STEPS: dict[str, Callable[[oxtrace.Graph], oxtrace.Graph]] = {
    "extract": lambda g: g.extract(["y"], [g.nodes[0].outputs[0]]),
    "with_shapes": lambda g: g.with_shapes({"x": ["batch", WIDTH]}),
    "to(float16)": lambda g: g.to("float16"),
}


def extracted(data: bytes, first: str, last: str) -> bytes:
    """As `onnx.utils.extract_model` does it, less the files and the checker. It needs the inferred types."""
    model = onnx.shape_inference.infer_shapes(data)
    part: bytes = onnx.utils.Extractor(model).extract_model([first], [last]).SerializeToString()
    return part


def many_nodes(nodes: int, target: float | None) -> None:
    model = layered_model("encoder", nodes)
    data = model.SerializeToString()
    first, last = (model.graph.node[nodes * tenths // 10 - 1].output[0] for tenths in (1, 9))
    loaded, inferred = oxtrace.load(data), onnx.shape_inference.infer_shapes(model)
    single = loaded.with_shapes({"encoder.x": [1, 8, 8]})
    times = timing.best_times(
        {
            "extract": lambda: loaded.extract([last], [first]),
            "Extractor": lambda: onnx.utils.Extractor(onnx.shape_inference.infer_shapes(model)).extract_model(
                [first], [last]
            ),
            "bare Extractor": lambda: onnx.utils.Extractor(inferred).extract_model([first], [last]),
            "extract bytes": lambda: oxtrace.load(data).extract([last], [first]).to_bytes(),
            "Extractor bytes": lambda: extracted(data, first, last),
            "to": lambda: loaded.to("float16"),
            "converter": lambda: convert_float_to_float16(model, keep_io_types=True),
            "to bytes": lambda: oxtrace.load(data).to("float16").to_bytes(),
            "converter bytes": lambda: convert_float_to_float16(
                onnx.load_from_string(data), keep_io_types=True
            ).SerializeToString(),
            "free": lambda: single.with_shapes({"encoder.x": ["batch", 8, 8]}),
        }
    )
    timing.heading(f"Deriving from a loaded model of {nodes:,} nodes")
    timing.faster("extract: against inference and Extractor", times["extract"], times["Extractor"], target)
    timing.faster("  against Extractor alone", times["extract"], times["bare Extractor"])
    timing.faster("  from bytes to bytes", times["extract bytes"], times["Extractor bytes"])
    timing.faster("to(float16): against onnxruntime's converter", times["to"], times["converter"], target)
    timing.faster("  from bytes to bytes", times["to bytes"], times["converter bytes"])
    timing.row("with_shapes, freeing a batch of 1", times["free"] / nodes * 1e6, "µs", detail="a node")


def growth(folder: str, step: str) -> float:
    source, out = Path(folder, "large.onnx"), Path(folder, "out.onnx")
    return timing.peak_growth(lambda: LARGE_STEPS[step](oxtrace.load(source)).save(out))


def large_model(folder: Path) -> None:
    weight = np.broadcast_to(np.float32(0.01), (WIDTH, WIDTH))
    with oxtrace.trace() as g:
        x = g.input("x", np.float32, [1, WIDTH])
        for layer in range(LARGE_LAYERS):
            x = x @ g.parameter(f"layers.{layer}.weight", weight)
        g.output("y", x)
    g.save(folder / "large.onnx")
    timing.heading("Loading, deriving and saving a model of 3 GiB")
    for step in LARGE_STEPS:
        grown = timing.in_new_process(growth, str(folder), step)
        timing.row(f"{step}: growth of the peak memory", grown / 2**20, "MiB", at_most=200)
        for path in folder.glob("out.*"):
            path.unlink()


def main() -> None:
    many_nodes(100, None)
    many_nodes(10_000, 25)
    with tempfile.TemporaryDirectory() as folder:
        large_model(Path(folder))


if __name__ == "__main__":
    main()
