"""ResNet-50, ported with `oxtrace.nn`. The attribute names are those of `microsoft/resnet-50`'s checkpoint.

python docs/examples/resnet50.py [FOLDER]
"""

from __future__ import annotations

import itertools
import json
import sys
from pathlib import Path
from typing import Any

import oxtrace
from oxtrace import Graph, Tensor, nn

MODEL = "microsoft/resnet-50"


class ConvLayer(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1, relu: bool = True) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
        self.normalization = nn.BatchNorm2d(outputs)
        self.activation = nn.ReLU() if relu else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.normalization(self.convolution(x)))


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        narrow = outputs // 4
        changes_shape = inputs != outputs or stride != 1
        self.shortcut = ConvLayer(inputs, outputs, 1, stride, relu=False) if changes_shape else nn.Identity()
        self.layer = nn.Sequential(
            ConvLayer(inputs, narrow, 1),
            ConvLayer(narrow, narrow, 3, stride),
            ConvLayer(narrow, outputs, 1, relu=False),
        )

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.relu(self.layer(x) + self.shortcut(x))


def stage(inputs: int, outputs: int, depth: int, stride: int) -> nn.Module:
    rest = (Bottleneck(outputs, outputs) for _ in range(depth - 1))
    return nn.Sequential({"layers": nn.Sequential(Bottleneck(inputs, outputs, stride), *rest)})


class ResNet(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        widths = [config["embedding_size"], *config["hidden_sizes"]]
        stem = {
            "embedder": ConvLayer(config["num_channels"], widths[0], 7, 2),
            "pooler": nn.MaxPool2d(3, 2, 1),
        }
        stages = [
            stage(inputs, outputs, config["depths"][index], stride=2 if index else 1)
            for index, (inputs, outputs) in enumerate(itertools.pairwise(widths))
        ]
        self.resnet = nn.ModuleDict(
            {
                "embedder": nn.Sequential(stem),
                "encoder": nn.Sequential({"stages": nn.Sequential(*stages)}),
                "pooler": nn.AdaptiveAvgPool2d(1),
            }
        )
        self.classifier = nn.Sequential(nn.Flatten(), nn.Linear(widths[-1], len(config["id2label"])))

    def forward(self, x: Tensor) -> Tensor:
        for part in self.resnet.values():
            x = part(x)
        return self.classifier(x)


def load(folder: str | Path) -> ResNet:
    model = ResNet(json.loads(Path(folder, "config.json").read_bytes()))
    model.load_state_dict(folder)
    return model


def build(model: ResNet, opset: int = 21) -> Graph:
    with oxtrace.trace("resnet", opset) as g:
        g.output("logits", model(g.input("pixel_values", oxtrace.float32, ["batch", 3, "height", "width"])))
    return g


if __name__ == "__main__":
    from huggingface_hub import snapshot_download

    folder = (
        sys.argv[1] if sys.argv[1:] else snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors"])
    )
    build(load(folder)).save("resnet50.onnx")
    print("wrote resnet50.onnx")
