"""An unmodified torch module to bytes, beside both modes of torch.onnx.export, and the models' latency."""

from __future__ import annotations

import functools
import io
import logging
import warnings
from typing import Any
from unittest import mock

import numpy as np
import onnxruntime
import torch
import transformers
from onnxscript import FLOAT, opset18, script
from timing import best_times, costs, faster, heading

import oxtrace
from oxtrace.torch._session import Session

Inputs = dict[str, torch.Tensor]


class Logits(torch.nn.Module):
    """The exporters need plain tensors as results."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor, *mask: torch.Tensor) -> Any:
        return self.model(x, *mask).logits


def ours(module: Logits, examples: Inputs, axes: dict[int, str]) -> bytes:
    with oxtrace.trace() as g:
        inputs = [
            g.input(name, example.dtype, [axes.get(axis, size) for axis, size in enumerate(example.shape)])
            for name, example in examples.items()
        ]
        g.output("y", oxtrace.torch.wrap(module)(*inputs))
    return g.to_bytes()


def legacy(module: Logits, examples: Inputs, axes: dict[int, str]) -> bytes:
    file = io.BytesIO()
    options = {"input_names": list(examples), "dynamic_axes": dict.fromkeys(examples, axes)}
    torch.onnx.export(module, tuple(examples.values()), file, dynamo=False, **options)
    return file.getvalue()


def default(module: Logits, examples: Inputs, axes: dict[int, str]) -> bytes:
    shapes = (axes, (axes,)) if len(examples) > 1 else (axes,)
    options = {"input_names": list(examples), "dynamic_shapes": shapes, "verbose": False}
    return torch.onnx.export(module, tuple(examples.values()), **options).model_proto.SerializeToString()


def compare_latency(models: dict[str, bytes], module: Logits, inputs: Inputs) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    feeds = {name: x.numpy() for name, x in inputs.items()}
    runs = {
        name: functools.partial(onnxruntime.InferenceSession(model, options).run, None, feeds)
        for name, model in models.items()
    }
    expected = module(*inputs.values()).numpy()
    assert np.abs(runs["ours"]()[0] - expected).max() <= 1e-4 * np.abs(expected).max()
    times = best_times(runs, seconds=2)
    for name in ("legacy", "default"):
        costs(
            f"latency on {list(inputs['x'].shape)}, over the {name} mode's model",
            times["ours"],
            times[name],
            at_most=1.0,
        )


def tokens(*shape: int) -> Inputs:
    return {"x": torch.randint(1000, shape), "mask": torch.ones(shape, dtype=torch.int64)}


def llama() -> None:
    heading("Unmodified Llama of 12 layers and width 128, with symbolic batch and length")
    sizes = {"hidden_size": 128, "intermediate_size": 344, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=1000, num_hidden_layers=12, use_cache=False, **sizes)
    module = Logits(transformers.LlamaForCausalLM(config)).eval()
    given = module, tokens(2, 16), {0: "batch", 1: "seq"}
    models: dict[str, bytes] = {}
    exporters = {"ours": ours, "legacy": legacy, "default": default}
    times = best_times(
        {name: lambda n=name, f=f: models.update({n: f(*given)}) for name, f in exporters.items()}
    )
    faster("module to bytes, against the legacy mode", times["ours"], times["legacy"], at_least=10)
    faster("module to bytes, against the default mode", times["ours"], times["default"], at_least=100)
    unchecked = mock.patch.multiple(Session, check=lambda *_: True, fails_in_torch=lambda *_: True)
    times = best_times({"checked": lambda: ours(*given), "unchecked": unchecked(lambda: ours(*given))})
    costs("with the check on real sizes, over without", times["checked"], times["unchecked"], at_most=2)
    for shape in (1, 8), (2, 128):
        compare_latency(models, module, tokens(*shape))


def resnet() -> None:
    heading("Unmodified ResNet-50, with a symbolic batch")
    module = Logits(
        transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))
    ).eval()
    given = module, {"x": torch.randn(2, 3, 224, 224)}, {0: "batch"}
    weights = [weight.numpy() for weight in module.state_dict().values()]
    times = best_times({"ours": lambda: ours(*given), "copy": lambda: b"".join(weights)})
    costs("module to bytes, over copying the weights once", times["ours"], times["copy"], at_most=2)
    models = {"ours": ours(*given), "legacy": legacy(*given), "default": default(*given)}
    compare_latency(models, module, {"x": torch.randn(1, 3, 224, 224)})


@script()
def leaky(x: FLOAT[...], slope: float = 0.5) -> FLOAT[...]:
    return opset18.Where(x > 0, x, x * slope)


def record(function: Any, times: int = 1) -> None:
    with oxtrace.trace() as g:
        x = g.input("x", np.float32, ["n", 4])
        for _ in range(times):
            x = function(x)


def small_parts(count: int) -> None:
    heading(f"{count:,} small parts")
    deep = torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(count)))
    example = torch.ones(1, 4)
    times = best_times(
        {
            "deep": lambda: record(oxtrace.torch.wrap(deep)),
            "tiny": lambda: record(oxtrace.torch.wrap(deep[0]), count),
            "torch": lambda: deep(example),
            "script": lambda: record(oxtrace.onnxscript.wrap(leaky), count),
            "by hand": lambda: record(lambda x: oxtrace.where(x > 0, x, x * 0.5), count),
        },
        seconds=0.3,
    )
    each = {name: seconds / count for name, seconds in times.items()}
    costs("a Linear of one wrapped module, over torch running it", each["deep"], each["torch"])
    costs("a Linear wrapped alone, over torch running it", each["tiny"], each["torch"])
    costs("a @script of three nodes, over those by hand", each["script"], each["by hand"])


class Stack(torch.nn.Module):
    def __init__(self, count: int) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(4, 4) for _ in range(count))

    def step(self, x: torch.Tensor, index: int) -> torch.Tensor:
        return self.layers[index](x)

    def trace_by_layer(self) -> None:
        indices, step = iter(range(len(self.layers))), oxtrace.torch.wrap(self.step)
        record(lambda x: step(x, next(indices)), len(self.layers))


def method_for_each_layer() -> None:
    heading("A wrapped method, called for each layer")
    times = best_times({"small": Stack(50).trace_by_layer, "large": Stack(500).trace_by_layer})
    costs("a call among 500, over one among 50", times["large"] / 500, times["small"] / 50, at_most=2)


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        llama()
        resnet()
        for count in 100, 10_000:
            small_parts(count)
        method_for_each_layer()


if __name__ == "__main__":
    main()
