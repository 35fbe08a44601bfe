"""What `quantize` costs in accuracy and gains in speed, beside onnxruntime's own quantizers.

The texts are Python's own help topics. OXTRACE_THREADS sets the runtime's threads. Arguments choose among
the parts: encoder, decoder and writing. exporting.py compares language models with onnxruntime-genai's.
"""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import pydoc_data.topics
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from timing import best_file_times, best_times, faster, heading, in_new_process, peak_growth, row

import oxtrace

ENCODER, DECODER = "sentence-transformers/all-MiniLM-L6-v2", "HuggingFaceTB/SmolLM2-135M-Instruct"
THREADS = int(os.environ.get("OXTRACE_THREADS", "1"))
WORDS = " ".join(pydoc_data.topics.topics.values()).split()
CHOICES: dict[str, Callable[[oxtrace.Graph], oxtrace.Graph]] = {
    "float32": lambda g: g,
    "int8": lambda g: g.quantize("int8"),
    "int8 in blocks of 32": lambda g: g.quantize("int8", block_size=32),
    "int4": lambda g: g.quantize("int4"),
    "int4 in blocks of 128": lambda g: g.quantize("int4", block_size=128),
}


def _runner(path: Path, feeds: dict[str, Any]) -> Callable[[], Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    session = onnxruntime.InferenceSession(path, options)
    past = {
        x.name: np.zeros((len(feeds["input_ids"]), x.shape[1], 0, x.shape[3]), np.float32)
        for x in session.get_inputs()
        if x.name not in feeds
    }
    return lambda: session.run([session.get_outputs()[0].name], feeds | past)[0]


def _tokens(name: str, count: int, length: int) -> dict[str, Any]:
    import transformers

    texts = [" ".join(WORDS[4000 * i :][:length]) for i in range(count)]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    return dict(tokenizer(texts, max_length=length, truncation=True, return_tensors="np"))


def _peers(feeds: dict[str, Any], folder: Path) -> dict[str, Path]:
    """Each of torch's exports, fused or not, through `quantize_dynamic` with each of its usual settings."""
    import torch
    import transformers
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    logging.disable(logging.WARNING)
    model = transformers.AutoModel.from_pretrained(ENCODER, add_pooling_layer=False).eval()
    options = {
        "kwargs": {name: torch.from_numpy(x) for name, x in feeds.items()},
        "dynamic_shapes": {name: {0: "batch", 1: "sequence"} for name in feeds},
    }
    floats = {name: folder / f"{name}.onnx" for name in ("default", "opset 23", "fused")}
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(None):
        for name, opset in ("default", None), ("opset 23", 23):
            exported = torch.onnx.export(model, opset_version=opset, **options).model_proto
            del exported.graph.value_info[:]  # the quantizer trips over those of weights
            onnx.save(exported, floats[name])
        optimize_model(str(floats["default"]), num_heads=12, hidden_size=384).save_model_to_file(
            floats["fused"]
        )
    settings = {"by tensor": {}, "by channel, 7 bits": {"per_channel": True, "reduce_range": True}}
    paths = {}
    for name, source in floats.items():
        ops = None if name == "fused" else ["MatMul", "Gather"]  # it takes the standard Attention for its own
        for setting, options in settings.items():
            path = paths[f"{name}, {setting}"] = folder / f"{name} {setting}.onnx"
            quantize_dynamic(source, path, ops, extra_options={"DefaultTensorType": 1}, **options)
    return paths


def encoder(folder: Path) -> None:
    feeds, graph = (
        _tokens(ENCODER, 8, 128),
        oxtrace.transformers.trace(ENCODER).extract(["last_hidden_state"]),
    )
    paths = {name: folder / f"{name}.onnx" for name in CHOICES}
    for name, choice in CHOICES.items():
        choice(graph).optimize("onnxruntime").save(paths[name])
    peers = _peers(feeds, folder)
    runners = {name: _runner(path, feeds) for name, path in (paths | peers).items()}
    exact, times = runners["float32"](), best_times(runners)
    heading(f"MiniLM, 8 x 128 tokens, on {THREADS} thread(s): the speed over our float32")
    for name, path in (paths | peers).items():
        error = np.linalg.norm(runners[name]() - exact) / np.linalg.norm(exact)
        detail = f"{path.stat().st_size / 1e6:.1f} MB, error {error:.1%}"
        row(f"peer: {name}" if name in peers else name, times["float32"] / times[name], detail=detail)
    faster("int8 over the fastest peer", times["int8"], min(times[name] for name in peers), 1.25)


def _log_softmax(logits: Any) -> Any:
    logits = logits - logits.max(-1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(-1, keepdims=True))


def decoder(folder: Path) -> None:
    feeds, graph = _tokens(DECODER, 4, 256), oxtrace.transformers.trace(DECODER)
    mixed = {
        "int4, with lm_head in int8": lambda g: g.quantize("int4", keep="lm_head").quantize(
            "int8", block_size=32
        )
    }
    heading("SmolLM2-135M, 4 x 256 tokens: perplexity, and the KL divergence from float32")
    exact = None
    for name, choice in (CHOICES | mixed).items():
        choice(graph).optimize("onnxruntime").save(path := folder / "decoder.onnx")
        scores = _log_softmax(_runner(path, feeds)())
        exact = scores if exact is None else exact
        loss = -np.take_along_axis(scores[:, :-1], feeds["input_ids"][:, 1:, None], 2).mean()
        divergence = (np.exp(exact) * (exact - scores)).sum(-1).mean()
        row(name, np.exp(loss), "", detail=f"{path.stat().st_size / 1e6:.0f} MB, divergence {divergence:.3f}")


def _write(name: str, source: str | Path, path: str | Path) -> None:
    CHOICES[name](oxtrace.load(source)).optimize("onnxruntime").save(path)


def writing_peak(name: str, source: str, path: str) -> float:
    return peak_growth(lambda: _write(name, source, path))


def writing(folder: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    rng, source, path = np.random.default_rng(0), folder / "floats.onnx", folder / "small.onnx"
    with oxtrace.trace() as g:
        x = g.input("x", "float32", ["n", 4096])
        for i in range(4):
            x = x @ g.parameter(f"w{i}", rng.standard_normal((4096, 4096), np.float32))
        g.output("y", x)
    g.save(source)

    heading("From a file of four 4096 x 4096 matrices to a quantized file")
    contestants = {name: functools.partial(_write, name, source, path) for name in ("int8", "int4")}
    times = best_file_times(
        contestants | {"peer": lambda: quantize_dynamic(source, path, per_channel=True)}, path
    )
    for name in contestants:
        faster(f"{name} over quantize_dynamic", times[name], times["peer"])
        peak = in_new_process(writing_peak, name, str(source), str(path))
        row(f"{name}: memory over the size of one matrix", peak / 2**26, at_most=2)


def main() -> None:
    for part in encoder, decoder, writing:
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as folder:
                part(Path(folder))


if __name__ == "__main__":
    main()
