"""What guards add to onnxruntime's latency, on one thread, for three architectures with random weights."""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import transformers
from timing import duration, heading, row

import oxtrace
import oxtrace.torch
from oxtrace import nn

sys.path.insert(0, str(Path(__file__).parents[1] / "docs" / "examples"))

import decoder
import resnet50

Feeds = dict[str, Any]
random = np.random.default_rng(0)


def filled(module: nn.Module) -> nn.Module:
    def weight(name: str, shape: tuple[int, ...]) -> Any:
        noise = random.standard_normal(shape, np.float32) * 0.02
        return noise + 1 if len(shape) == 1 and name.endswith(("weight", "var")) else noise

    module.load_state_dict({name: weight(name, tensor.shape) for name, tensor in module.state_dict().items()})
    return module


def resnet() -> tuple[Callable[[oxtrace.Graph], None], dict[str, Feeds]]:
    model = filled(resnet50.ResNet(transformers.ResNetConfig(num_labels=1000).to_dict()))

    def record(g: oxtrace.Graph) -> None:
        g.output("logits", model(g.input("image", np.float32, ["batch", 3, "height", "width"])))

    return record, {"ResNet-50, one image": {"image": random.standard_normal((1, 3, 224, 224), np.float32)}}


def minilm() -> tuple[Callable[[oxtrace.Graph], None], dict[str, Feeds]]:
    sizes = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}
    model = oxtrace.torch.wrap(transformers.BertModel(transformers.BertConfig(**sizes)).eval())
    names = "input_ids", "attention_mask", "token_type_ids"

    def record(g: oxtrace.Graph) -> None:
        shape = ["batch", oxtrace.Dim("length", min=1, max=512)]
        g.output("hidden", model(**{name: g.input(name, np.int64, shape) for name in names})[0])

    return record, {f"MiniLM, {n} tokens": dict.fromkeys(names, np.ones((1, n), np.int64)) for n in (16, 128)}


def smollm() -> tuple[Callable[[oxtrace.Graph], None], dict[str, Feeds]]:
    config = transformers.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
    )
    model = filled(decoder.Decoder(decoder.Config(**config.to_dict() | {"rope_theta": 1e5})))
    names = [[f"past.{i}.{kind}" for kind in ("key", "value")] for i in range(config.num_hidden_layers)]

    def record(g: oxtrace.Graph) -> None:
        ids = g.input("ids", np.int64, ["batch", "length"])
        caches = [[g.input(name, np.float32, ["batch", 3, "past", 64]) for name in pair] for pair in names]
        g.output("logits", model(ids, caches))
        for i, present in enumerate(tensor for cache in caches for tensor in cache):
            g.output(f"present.{i}", present)

    def feeds(length: int, past: int) -> Feeds:
        cache = {name: np.zeros((1, 3, past, 64), np.float32) for pair in names for name in pair}
        return {"ids": np.ones((1, length), np.int64), **cache}

    return record, {"SmolLM2, a prompt of 32": feeds(32, 0), "SmolLM2, a token after 256": feeds(1, 256)}


def session(record: Callable[[oxtrace.Graph], None], guards: bool) -> onnxruntime.InferenceSession:
    with oxtrace.trace(guards=guards) as g:
        record(g)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(g.to_bytes(), options, providers=["CPUExecutionProvider"])


def latency(model: onnxruntime.InferenceSession, feeds: Feeds) -> float:
    start = time.thread_time()
    model.run(None, feeds)
    return time.thread_time() - start


def main() -> None:
    heading("Latency that guards add in onnxruntime: the median over pairs of runs")
    for architecture in resnet, minilm, smollm:
        record, cases = architecture()
        pairs: dict[str, list[tuple[float, float]]] = {label: [] for label in cases}
        # Where its weights land in memory makes one session of a model up to 2% slower than the next.
        for turn in range(4):
            sessions = {guards: session(record, guards) for guards in (turn % 2 == 0, turn % 2 == 1)}
            for label, feeds in cases.items():
                end = time.thread_time() + 2
                while time.thread_time() < end:
                    pairs[label].append((latency(sessions[True], feeds), latency(sessions[False], feeds)))
        for label, times in pairs.items():
            share = statistics.median(ours / floor - 1 for ours, floor in times)
            row(label, 100 * share, "%", at_most=2, detail=f"of {duration(min(floor for _, floor in times))}")


if __name__ == "__main__":
    main()
