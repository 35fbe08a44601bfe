"""Ports made with oxtrace.nn, beside torch.onnx.export of the transformers models that they copy.

`python benchmarks/porting.py llama latency large layers` runs only the named parts.
"""

from __future__ import annotations

import contextlib
import functools
import io
import json
import logging
import math
import sys
import tempfile
import time
import warnings
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
import onnxruntime
import timing

import oxtrace

sys.path.insert(0, str(Path(__file__).parent.parent / "docs" / "examples"))
import decoder
import resnet50
import whisper_encoder


def llama_config(layers: int, width: int, inner: int, heads: int, vocabulary: int) -> SimpleNamespace:
    return SimpleNamespace(
        num_hidden_layers=layers,
        hidden_size=width,
        intermediate_size=inner,
        num_attention_heads=heads,
        num_key_value_heads=heads,
        vocab_size=vocabulary,
        rms_norm_eps=1e-6,
        rope_theta=10000.0,
        tie_word_embeddings=False,
    )


def exportable(model: Any) -> Any:
    """The model with plain tensors in and out. A decoder's inputs after the first are its cache."""
    import torch
    import transformers

    class Exportable(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, x: Any, pasts: Any = ()) -> Any:
            if not pasts:
                return self.model(x)[0]
            cache = transformers.DynamicCache(zip(pasts[::2], pasts[1::2], strict=True))
            logits = self.model(x, past_key_values=cache, use_cache=True).logits
            return logits, *(state for layer in cache.layers for state in (layer.keys, layer.values))

    return Exportable().eval()


def export(module: Any, inputs: tuple[Any, ...], **options: Any) -> bytes:
    import torch

    logging.disable(logging.WARNING)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        if options.get("dynamo", True):
            return torch.onnx.export(
                module, inputs, opset_version=21, **options
            ).model_proto.SerializeToString()
        torch.onnx.export(module, inputs, file := io.BytesIO(), **options)
        return file.getvalue()


def node_count(model: bytes) -> int:
    return len(onnx.ModelProto.FromString(model).graph.node)


def llama() -> None:
    import torch
    import transformers

    timing.heading("A 12-layer Llama of hidden size 128: building the module, loading it, tracing, bytes")
    config = llama_config(12, 128, 256, 4, 1000)
    reference = transformers.LlamaForCausalLM(transformers.LlamaConfig(**vars(config)))
    state, module, ids = reference.state_dict(), exportable(reference), torch.randint(1000, (2, 16))

    def ours(opset: int = 21) -> bytes:
        port = decoder.Decoder(config)
        port.load_state_dict(state)
        return decoder.build(port, opset, use_cache=False).to_bytes()

    def legacy() -> bytes:
        return export(module, (ids,), dynamo=False, input_names=["x"], dynamic_axes={"x": [0, 1]})

    times = timing.best_times({"ours": ours, "legacy": legacy})
    timing.faster("faster than the legacy exporter", times["ours"], times["legacy"], at_least=100)
    reference.config.use_cache = False  # the legacy exporter fails on this path
    start = time.perf_counter()
    theirs = node_count(export(module, (ids,), dynamic_shapes=({0: "batch", 1: "length"},)))
    timing.faster("faster than torch.onnx.export", times["ours"], time.perf_counter() - start)
    timing.row("nodes at opset 21", node_count(ours()), "", at_most=theirs - 1, detail=f"against {theirs}")
    timing.row("nodes at opset 23", node_count(ours(23)), "", at_most=897 // 2)


def runner(model: bytes, arrays: list[Any]) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    feeds = {x.name: np.asarray(array) for x, array in zip(session.get_inputs(), arrays, strict=True)}
    return functools.partial(session.run, None, feeds)


def latency() -> None:
    import torch
    import transformers
    from huggingface_hub import snapshot_download

    def race(label: str, example: Any, kind: Any, inputs: tuple[Any, ...], axes: tuple[Any, ...]) -> None:
        folder = snapshot_download(example.MODEL, allow_patterns=["*.json", "*.safetensors"])
        reference = kind.from_pretrained(folder, dtype=torch.float32)
        module = exportable(reference.encoder if example is whisper_encoder else reference)
        arrays = [inputs[0], *(inputs[1] if inputs[1:] else ())]
        # torch.export fixes a dim that is 1 in the example.
        doubled = torch.utils._pytree.tree_map(
            lambda x: x.repeat(2, *[2 if x.ndim == 2 else 1] * (x.ndim - 1)), inputs
        )
        models = {
            "ours": example.build(example.load(folder)).to_bytes(),
            "theirs": export(module, doubled, dynamic_shapes=axes),
        }
        mask = [np.ones((1, arrays[1].shape[2] + 1), np.int64)] if example is decoder else []
        feeds = {"ours": [arrays[0], *mask, *arrays[1:]], "theirs": arrays}
        runners = {name: runner(model, feeds[name]) for name, model in models.items()}
        ours, theirs = (run()[0] for run in runners.values())
        assert np.abs(ours - theirs).max() <= 1e-3 * np.abs(theirs).max()
        times = timing.best_times(runners, seconds=5)
        timing.costs(label, times["ours"], times["theirs"], at_most=1)

    timing.heading("onnxruntime's latency on one thread, over that of torch.onnx.export's model")
    transformers.logging.disable_progress_bar()
    free = torch.export.Dim.DYNAMIC
    image, audio = torch.randn(1, 3, 224, 224), torch.randn(1, 80, 3000)
    race(
        "ResNet-50",
        resnet50,
        transformers.ResNetForImageClassification,
        (image,),
        ({0: free, 2: free, 3: free},),
    )
    race("whisper-tiny's encoder", whisper_encoder, transformers.WhisperModel, (audio,), ({0: free},))
    pasts = [torch.randn(1, 3, 128, 64) for _ in range(60)]
    axes = {0: free, 1: free}, [{0: free, 2: free}] * len(pasts)
    race(
        "SmolLM2-135M, one token after 128",
        decoder,
        transformers.LlamaForCausalLM,
        (torch.tensor([[5]]), pasts),
        axes,
    )


def export_peak(folder: str) -> float:
    return timing.peak_growth(lambda: decoder.build(decoder.load(folder)).save(Path(folder, "model.onnx")))


def write_checkpoint(config: SimpleNamespace, folder: Path) -> int:
    """Writes a float32 checkpoint without holding it. Returns the size of its largest tensor."""
    header, end = {}, 0
    for key, weight in decoder.Decoder(config).state_dict().items():
        start, end = end, end + 4 * weight.numel()
        header[key] = {"dtype": "F32", "shape": weight.shape, "data_offsets": [start, end]}
    text, filler = json.dumps(header).encode(), np.random.default_rng(0).random(1 << 22, np.float32).tobytes()
    (folder / "config.json").write_text(json.dumps(vars(config)))
    with open(folder / "model.safetensors", "wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.writelines(filler[: end - start] for start in range(0, end, len(filler)))
    return max(4 * math.prod(entry["shape"]) for entry in header.values())


def large() -> None:
    timing.heading("Large models")
    seven_billion = llama_config(32, 4096, 11008, 32, 32000)
    best = timing.best_times({"ours": lambda: decoder.build(decoder.Decoder(seven_billion))})["ours"]
    timing.row("a 7B-shaped module built and traced, with its cache", best * 1e3, "ms", at_most=50)
    with tempfile.TemporaryDirectory() as folder:
        largest = write_checkpoint(llama_config(20, 2048, 5632, 16, 16000), Path(folder))
        size = Path(folder, "model.safetensors").stat().st_size / 2**30
        peak = timing.in_new_process(export_peak, folder)
    detail = f"{peak / 2**20:.0f} MiB against {largest / 2**20:.0f} MiB"
    timing.row(
        f"memory to export {size:.1f} GiB, in largest tensors", peak / largest, at_most=2, detail=detail
    )


def layers() -> None:
    import torch

    def race(count: int) -> None:
        timing.heading(f"A Sequential of {count:,} small Linear layers, over torch's own time for each step")

        def build(library: Any) -> Any:
            return library.Sequential(*(library.Linear(4, 4) for _ in range(count)))

        def trace() -> None:
            with oxtrace.trace() as g:
                port(g.input("x", np.float32, ["n", 4]))

        port, reference, example = build(oxtrace.nn), build(torch.nn), torch.ones(1, 4)
        state = reference.state_dict()
        steps = {
            "building, a layer": (lambda: build(oxtrace.nn), lambda: build(torch.nn)),
            "load_state_dict, a layer": (
                lambda: port.load_state_dict(state),
                lambda: reference.load_state_dict(state),
            ),
            "tracing against running, a layer": (trace, lambda: reference(example)),
        }
        for label, (ours, theirs) in steps.items():
            times = timing.best_times({"ours": ours, "theirs": theirs}, seconds=0.2)
            timing.costs(label, times["ours"] / count, times["theirs"] / count)

    for count in 100, 5000:
        race(count)


def main(*parts: str) -> None:
    for part in (llama, latency, large, layers):
        if not parts or part.__name__ in parts:
            part()


if __name__ == "__main__":
    main(*sys.argv[1:])
