"""`optimize` and `replace`, against onnxsim, onnxslim and onnxscript, on models from torch's exporters."""

from __future__ import annotations

import logging
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import timing

import oxtrace
from oxtrace import op

LAYERS = 48
LEGACY = ["bert", "gpt2", "t5", "vit", "swin", "whisper", "wav2vec2", "qwen3", "mobilenet_v2"]
LEGACY += ["resnet", "convnext", "lstm"]
DYNAMO = ["llama", "bert", "gpt2", "vit", "whisper"]
WIDTH = 4096
LARGE_LAYERS = 48  # of 64 MiB each


def optimizers() -> dict[str, Callable[[Path], bytes]]:
    """Each from a file to the serialized result."""
    import onnxscript.optimizer
    import onnxsim
    import onnxslim

    return {
        "oxtrace": lambda path: oxtrace.load(path).optimize().to_bytes(),
        "onnxsim": lambda path: onnxsim.simplify(onnx.load(path))[0].SerializeToString(),
        "onnxslim": lambda path: onnxslim.slim(onnx.load(path)).SerializeToString(),
        "onnxscript": lambda path: onnxscript.optimizer.optimize(onnx.load(path)).SerializeToString(),
    }


def node_count(graph: onnx.GraphProto) -> int:
    return sum(1 + sum(node_count(a.g) for a in node.attribute if a.HasField("g")) for node in graph.node)


def nodes_left(label: str, results: dict[str, bytes]) -> None:
    counts = {name: node_count(onnx.load_from_string(data).graph) for name, data in results.items()}
    ours = counts.pop("oxtrace")
    detail = ", ".join(f"{name} {count:,}" for name, count in counts.items())
    timing.row(label, ours / min(counts.values()), at_most=0.9, detail=f"{ours:,} against {detail}")


def optimizing(path: Path) -> None:
    results: dict[str, bytes] = {}

    def run(name: str, optimize: Callable[[Path], bytes]) -> None:
        results[name] = optimize(path)

    times = timing.best_times({name: partial(run, name, optimize) for name, optimize in optimizers().items()})
    ours = times.pop("oxtrace")
    for name, seconds in times.items():
        timing.faster(f"load, optimize, serialize: against {name}", ours, seconds, 25)
    nodes_left("nodes left, over the best peer's", results)


def replacing(path: Path) -> None:
    import onnx_ir
    from onnxscript.rewriter import RewriteRule, RewriteRuleSet

    def with_onnxscript(pattern: Callable[..., Any]) -> bytes:
        model = onnx_ir.load(path)
        assert RewriteRuleSet([RewriteRule(pattern, lambda op, x: op.Tanh(x))], commute=True).apply_to_model(
            model
        )
        data: bytes = onnx_ir.to_proto(model).SerializeToString()
        return data

    cases: dict[str, tuple[Any, Callable[..., Any]]] = {
        "an op": (op.Sigmoid, lambda op, x: op.Sigmoid(x)),
        "a pattern": (lambda x: x * op.Sigmoid(x), lambda op, x: op.Mul(x, op.Sigmoid(x))),
    }
    for label, (what, pattern) in cases.items():
        times = timing.best_times(
            {
                "ours": partial(lambda what: oxtrace.load(path).replace(what, op.Tanh).to_bytes(), what),
                "theirs": partial(with_onnxscript, pattern),
            }
        )
        timing.faster(f"load, replace {label}, serialize: against onnxscript", *times.values(), at_least=25)


def growth_of_optimizing(folder: str) -> float:
    path = Path(folder, "large.onnx")
    return timing.peak_growth(lambda: oxtrace.load(path).optimize().save(path.with_stem("optimized")))


def large_weights(folder: str) -> None:
    """Each weight is transposed and scaled on its way to the new file."""
    with oxtrace.trace() as g:
        x = g.input("x", np.float32, ["batch", WIDTH])
        for layer in range(LARGE_LAYERS):
            weight = g.parameter(f"layers.{layer}.weight", np.broadcast_to(np.float32(layer), (WIDTH, WIDTH)))
            x = op.Relu(op.MatMul(x, op.Transpose(weight)) * 0.5)
        g.output("y", x)
    g.save(Path(folder, "large.onnx"))
    timing.heading(f"A model of {LARGE_LAYERS / 16:g} GiB")
    growth = timing.in_new_process(growth_of_optimizing, folder)
    timing.row("load, optimize, save: peak memory added", growth / 2**20, "MiB", at_most=200)


def main() -> None:
    sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
    from architectures import ARCHITECTURES, encoder
    from exports import exported

    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        llama = encoder("LlamaForCausalLM", num_hidden_layers=LAYERS, num_key_value_heads=2, use_cache=False)
        onnx.save(model := exported(*llama, "legacy"), path)
        timing.heading(
            f"A Llama of {LAYERS} layers from the legacy exporter, {len(model.graph.node):,} nodes"
        )
        optimizing(path)
        replacing(path)
        timing.heading("Nodes left of other architectures, with two layers, over the best peer's")
        for exporter, names in (("legacy", LEGACY), ("dynamo", DYNAMO)):
            for name in names:
                onnx.save(exported(*ARCHITECTURES[name](), exporter), path)
                nodes_left(f"{name}, {exporter}", {peer: run(path) for peer, run in optimizers().items()})
        large_weights(folder)


if __name__ == "__main__":
    main()
