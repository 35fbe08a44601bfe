"""Each of torchvision's detectors, and the smallest model of each of its other model files."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torchvision import models
from torchvision.models.video.mvit import MSBlockConfig

from zoo.case import Candidate, Input, small_model

_IMAGES = ["batch", 3, "height", "width"]
# Few proposals keep a detector quick, and with random weights only a low threshold leaves it any boxes.
_RCNN = {"rpn_post_nms_top_n_test": 12, "box_detections_per_img": 5, "box_score_thresh": 0.01}
_ONE_STAGE = {"detections_per_img": 5, "topk_candidates": 20, "score_thresh": 0.005}
# For the files whose smallest named model is large.
_SMALL: dict[str, Callable[[], torch.nn.Module]] = {
    "vision_transformer": lambda: models.VisionTransformer(64, 16, 2, 4, 32, 48),
    "maxvit": lambda: models.MaxVit((64, 64), 16, 2, [16, 32], [1, 1], 8, 0.0),
    "swin_transformer": lambda: models.SwinTransformer([4, 4], 16, [2, 2], [2, 4], [7, 7]),
    "video.swin_transformer": lambda: models.video.SwinTransformer3d(
        [2, 4, 4], 16, [2, 2], [2, 4], [8, 7, 7]
    ),
    "video.mvit": lambda: models.video.MViT(
        (32, 32), 4, [MSBlockConfig(2, 16, 16, [3, 3, 3], [3, 3, 3], [1, 2, 2], [1, 2, 2])], *[True] * 4
    ),
}


@functools.cache
def _builders() -> dict[str, Any]:
    def weights(name: str) -> int:
        return int(models.get_model_weights(name).DEFAULT.meta["num_params"])

    found = {}
    for name in sorted(models.list_models(exclude="quantized_*"), key=weights):
        builder = models.get_model_builder(name)
        file = builder.__module__.removeprefix("torchvision.models.")
        found.setdefault(f"detection.{name}" if file.startswith("detection.") else file, builder)
    return found


def names() -> list[str]:
    return list(_builders())


def _detect(model: Any, image: torch.Tensor) -> Any:
    return model([image])


def candidates(name: str) -> Iterator[Candidate]:
    options: dict[str, Any] = {}
    if name.startswith(("detection.", "segmentation.")):
        options = {"weights_backbone": None, "num_classes": 3}
    if name.startswith("detection."):
        options |= _RCNN if "rcnn" in name else _ONE_STAGE
        options |= {} if "ssd" in name else {"min_size": 96, "max_size": 128}
    model = small_model(_SMALL.get(name) or functools.partial(_builders()[name], **options), 140_000_000)
    for stage in model.modules():  # a deep random ResNet blows rounding errors up until they change an argmax
        if (
            isinstance(stage, torch.nn.Sequential)
            and stage
            and isinstance(stage[0], models.resnet.Bottleneck)
        ):
            del stage[1:]
    if name.startswith("detection."):
        yield Candidate(model, {"image": Input(_IMAGES[1:], torch.rand)}, _detect)
    elif name.startswith("optical_flow."):
        frame = Input(["batch", 3, "large_height", "large_width"])
        yield Candidate(model, {"a": frame, "b": frame}, lambda model, a, b: model(a, b, num_flow_updates=2))
    else:
        videos = [
            ["batch", 3, "clip", "height", "width"],
            ["batch", 3, 4, 32, 32],
            ["batch", 3, 16, 224, 224],
        ]
        images = [_IMAGES, ["batch", 3, "large_height", "large_width"], ["batch", 3, 64, 64]]
        for dims in videos if name.startswith("video.") else images:
            yield Candidate(model, {"x": Input(dims)}, lambda model, x: model(x))
