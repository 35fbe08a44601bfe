"""How fast our float32 models run in onnxruntime, beside those of the other pipelines.

OXTRACE_THREADS sets the runtime's threads. Arguments choose among the models: minilm, dinov2, whisper, resnet
and port. exporting.py has the language models, and quantizing.py the quantized ones.
"""

from __future__ import annotations

import contextlib
import logging
import os
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
import transformers
from onnxruntime.transformers.optimizer import optimize_model
from timing import best_times, faster, heading, row

import oxtrace

sys.path.append(str(Path(__file__).parents[1] / "docs/examples"))
import decoder

THREADS = int(os.environ.get("OXTRACE_THREADS", "1"))
Feeds = dict[str, Any]
_rng = np.random.default_rng(0)


def runner(path: Path, feeds: Feeds) -> Callable[[], Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    session = onnxruntime.InferenceSession(path, options)
    for _ in range(2):  # the second run still maps new memory, for the plan that the first has made
        session.run(None, feeds)
    return lambda: session.run(None, feeds)[0]


class FirstOutput(torch.nn.Module):
    def __init__(self, model: Any, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: Any) -> Any:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def peers(module: Any, feeds: Feeds, axes: dict[int, str], kind: str | None, folder: Path) -> dict[str, Path]:
    """torch's exports, and what onnxruntime's optimizer for transformers of that `kind` makes of them."""
    examples = tuple(map(torch.from_numpy, feeds.values()))
    exports: dict[str, dict[str, Any]] = {
        "default": {"dynamic_shapes": (tuple(axes for _ in feeds),)},
        "opset 23": {"dynamic_shapes": (tuple(axes for _ in feeds),), "opset_version": 23},
        "legacy": {"dynamic_axes": dict.fromkeys(feeds, axes), "dynamo": False},
    }
    paths = {}
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(None):
        for name, options in exports.items():
            path = paths[name] = folder / f"{name}.onnx"
            torch.onnx.export(module, examples, path, input_names=list(feeds), **options)
            if kind and name != "opset 23":
                fused = optimize_model(onnx.load(path), kind, opt_level=0)
                fused.save_model_to_file(paths.setdefault(f"{name}, fused", folder / f"{name} fused.onnx"))
    return paths


def encoder(
    title: str, model: Any, feeds: Feeds, axes: dict[int, str], kind: str | None, **options: Any
) -> None:
    module = FirstOutput(model, list(feeds)).eval()
    with oxtrace.trace(guards=options.get("guards", True)) as g:
        inputs = (
            g.input(name, x.dtype, [axes.get(axis, size) for axis, size in enumerate(x.shape)])
            for name, x in feeds.items()
        )
        g.output("output", oxtrace.torch.wrap(module)(*inputs))
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        g.save(folder / "traced.onnx")
        g.optimize("onnxruntime").save(folder / "ours.onnx")
        others = peers(module, feeds, axes, kind, folder)
        paths = {"ours": folder / "ours.onnx", "ours, as traced": folder / "traced.onnx", **others}
        runners = {name: runner(path, feeds) for name, path in paths.items()}
        np.testing.assert_allclose(runners["ours"](), runners["default"](), atol=5e-3)
        times = best_times(runners, 2)
    heading(f"{title}, on {THREADS} thread(s): the speed over torch's default export")
    for name in paths:
        row(f"peer: {name}" if name in others else name, times["default"] / times[name])
    faster(
        "ours over the fastest peer", times["ours"], min(map(times.get, others)), options.get("at_least", 1)
    )


def minilm() -> None:
    model = transformers.AutoModel.from_pretrained(
        "sentence-transformers/all-MiniLM-L6-v2", add_pooling_layer=False
    )
    ids = _rng.integers(1000, 20000, (8, 128))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    encoder("MiniLM, 8 x 128 tokens", model, feeds, {0: "batch", 1: "sequence"}, "bert", at_least=1.05)


def images(count: int) -> Feeds:
    return {"pixel_values": _rng.standard_normal((count, 3, 224, 224), np.float32)}


def dinov2() -> None:
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    encoder("DINOv2 small, 2 images", model, images(2), {0: "batch"}, "vit")


def whisper() -> None:
    model = transformers.AutoModel.from_pretrained("openai/whisper-tiny").encoder
    feeds = {"input_features": _rng.standard_normal((2, 80, 3000), np.float32) / 2}
    encoder("Whisper tiny's encoder, 2 clips", model, feeds, {0: "batch"}, "bart")


def resnet() -> None:
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    encoder("ResNet-50 without guards, 2 images", model, images(2), {0: "batch"}, None, guards=False)


def port() -> None:
    from huggingface_hub import snapshot_download

    source = snapshot_download(decoder.MODEL, allow_patterns=["*.json", "*.safetensors"])
    model = decoder.load(source)
    model.to(oxtrace.float32)
    graphs = {"port": decoder.build(model), "export": oxtrace.transformers.trace(source)}
    heading(f"SmolLM2-135M, on {THREADS} thread(s): docs/examples/decoder.py over oxtrace.transformers")
    with tempfile.TemporaryDirectory() as folder:
        for name, graph in graphs.items():
            graph.optimize("onnxruntime").save(Path(folder, name))
        for label, length, past in ("a prompt of 128", 128, 0), ("a token after 2,048", 1, 2048):
            arrays = [np.ones((1, length), np.int64), np.ones((1, past + length), np.int64)]
            arrays += [np.zeros((1, 3, past, 64), np.float32)] * 60
            times = best_times(
                {
                    n: runner(Path(folder, n), dict(zip(g.inputs, arrays, strict=True)))
                    for n, g in graphs.items()
                }
            )
            faster(label, times["port"], times["export"])


def main() -> None:
    logging.disable(logging.WARNING)
    for part in minilm, dinov2, whisper, resnet, port:
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()


if __name__ == "__main__":
    main()
