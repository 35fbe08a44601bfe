"""The example that goes from an image to boxes."""

import detector
import numpy as np
import pytest
import torch
import transformers
from support import session


def assert_detects_as_torch(module, images):
    runner, counts = session(detector.build(module).to_proto()), []
    for image in images:
        with torch.no_grad():
            expected = module(torch.tensor(image))
        for ours, theirs in zip(runner.run(None, {"image": image}), expected, strict=True):
            np.testing.assert_allclose(ours, theirs.numpy(), rtol=2e-3, atol=2e-3, strict=True)
        counts.append(len(expected[0]))
    return counts


def test_with_random_weights():
    torch.manual_seed(0)
    backbone = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8, 8], depths=[1, 1])
    layers = {
        f"{half}_{key}": n for half in ("encoder", "decoder") for key, n in [("layers", 1), ("ffn_dim", 8)]
    }
    config = transformers.DetrConfig(
        backbone_config=backbone, d_model=16, num_queries=9, init_std=0.5, **layers
    )
    module = detector.Detector(transformers.DetrForObjectDetection(config).eval(), 0.3, 24, 40)
    pixels = np.random.default_rng(0).integers(0, 256, (90, 70, 3), np.uint8)
    assert any(assert_detects_as_torch(module, [pixels, pixels[:7, :50].copy(), pixels[:1, :1].copy()]))


@pytest.mark.models
def test_with_pretrained_weights():
    pytest.importorskip("timm")
    detr = transformers.AutoModelForObjectDetection.from_pretrained(detector.MODEL)
    rows, columns = np.ogrid[:240, :320]
    is_in_disc = (rows - 120) ** 2 + (columns - 200) ** 2 < 60**2
    image = np.where(is_in_disc[..., None], np.uint8([255, 140, 0]), np.uint8(255))
    images = [image, image[40:, 90:].transpose(1, 0, 2).copy()]
    assert all(assert_detects_as_torch(detector.Detector(detr, 0.3, 320), images))
