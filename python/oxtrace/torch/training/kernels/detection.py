"""Ops on boxes."""

import math
from typing import Literal

import torch
from torch import Tensor

from oxtrace.torch.training.kernel_table import Float, Int, Ints, kernel


@kernel("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Int | None = None,
    iou_threshold: Float | None = None,
    score_threshold: Float | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    first, second = boxes.detach().chunk(2, -1)
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    lows, highs = torch.minimum(first, second), torch.maximum(first, second)
    chosen = []
    for image, (low, high, classes) in enumerate(zip(lows, highs, scores, strict=True)):
        areas = (high - low).prod(1)
        for label, score in enumerate(classes):
            left = score.argsort(descending=True, stable=True)
            left = left if score_threshold is None else left[score[left] > score_threshold]
            for _ in range(most or 0):
                if not len(left):
                    break
                best, left = left[0], left[1:]
                chosen.append((image, label, int(best)))
                common = (high[left].minimum(high[best]) - low[left].maximum(low[best])).clamp(min=0).prod(1)
                left = left[~(common / (areas[left] + areas[best] - common) > (iou_threshold or 0))]
    return torch.tensor(chosen, dtype=torch.int64, device=boxes.device).reshape(-1, 3)


def _bin_weights(start: float, length: float, bins: int, samples: int, size: int) -> Tensor:
    """How much each pixel along one axis counts in the mean of each bin."""
    samples = samples if samples > 0 else max(math.ceil(length / bins), 0)
    places = start + (torch.arange(bins * samples, dtype=torch.float64)[:, None] + 0.5) * length / max(
        bins * samples, 1
    )
    weights = (1 - (places.clamp(0, size - 1) - torch.arange(size)).abs()).clamp(min=0)
    return (weights * ((places >= -1) & (places <= size))).reshape(bins, samples, size).sum(1) / max(
        samples, 1
    )


@kernel("RoiAlign")
def roi_align(
    x: Tensor,
    boxes: Tensor,
    images: Ints,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    mode: Literal["avg"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    """As in torchvision, the boxes get no gradient."""
    offset, least = (0.5, -math.inf) if coordinate_transformation_mode == "half_pixel" else (0, 1)
    regions = [x.new_zeros(0, x.shape[1], output_height, output_width)]
    for (left, top, right, bottom), image in zip(
        (boxes * spatial_scale - offset).tolist(), images, strict=True
    ):
        rows = _bin_weights(top, max(bottom - top, least), output_height, sampling_ratio, x.shape[2])
        columns = _bin_weights(left, max(right - left, least), output_width, sampling_ratio, x.shape[3])
        regions.append(rows.to(x) @ x.narrow(0, image, 1) @ columns.to(x).T)
    return torch.cat(regions)
