"""A pretrained DETR as one model, from a uint8 image of any size to boxes. It needs timm and pillow."""

import sys
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import transformers

import oxtrace
from oxtrace import Graph

MODEL = "facebook/detr-resnet-50"
MEAN, DEVIATION = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


class Detector(torch.nn.Module):
    """Plain PyTorch. It gives each object's corners in the image's own pixels, its class and its score."""

    def __init__(self, detr: Any, threshold: float = 0.9, shorter: int = 800, longer: int = 1333) -> None:
        super().__init__()
        self.detr, self.threshold, self.shorter, self.longer = detr, threshold, shorter, longer

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        height, width, _ = image.shape
        scale = min(self.shorter / min(height, width), self.longer / max(height, width))
        size = round(height * scale), round(width * scale)
        pixels = ((image / 255 - MEAN) / DEVIATION).permute(2, 0, 1)[None]
        found = self.detr(F.interpolate(pixels, size, mode="bilinear", antialias=True))

        scores, classes = found.logits[0].softmax(-1)[:, :-1].max(-1)  # the last class is "no object"
        centres, extents = found.pred_boxes[0].split(2, -1)
        corners = torch.cat([centres - extents / 2, centres + extents / 2], -1)
        is_kept = scores > self.threshold
        return corners[is_kept] * torch.tensor([width, height] * 2), classes[is_kept], scores[is_kept]


def build(detector: Detector) -> Graph:
    height, width = oxtrace.Dim("height", min=1), oxtrace.Dim("width", min=1)
    with oxtrace.trace("detector") as g:
        results = oxtrace.torch.wrap(detector)(g.input("image", np.uint8, [height, width, 3]))
        for name, result in zip(("boxes", "classes", "scores"), results, strict=True):
            g.output(name, result)
    return g


if __name__ == "__main__":
    from PIL import Image

    detr = transformers.AutoModelForObjectDetection.from_pretrained(MODEL)
    g = build(Detector(detr))
    g.save("detector.onnx")
    for path in sys.argv[1:]:
        for box, index, score in zip(*g(np.asarray(Image.open(path).convert("RGB"))), strict=True):
            print(f"{path}: {detr.config.id2label[index]} {score:.3f} at {box.round().tolist()}")
