"""The ops that torchvision has in C++. A region is a row of an image's index and two corners."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import oxtrace
from oxtrace import op
from oxtrace._core import Tensor


def _nms(boxes: Any, scores: Any, threshold: Any) -> Any:
    # ONNX sorts a box's corners. To torchvision, one whose corners are the wrong way round is empty.
    first, second = boxes.float().split(2, 1)
    boxes = oxtrace.cat([first, second.maximum(first)], 1)
    limit = oxtrace.full([1], threshold, dtype=np.float32)
    return op.NonMaxSuppression(boxes[None], scores.float()[None, None], [2**31 - 1], limit)[:, 2].clone()


def _scaled_corners(regions: Any, scale: Any) -> Any:
    """Not left to the op's attribute, as a detector works the scale out from the image's size."""
    return regions[:, 1:] * scale


def _roi_align(x: Any, regions: Any, scale: Any, height: int, width: int, samples: int, aligned: bool) -> Any:
    options: dict[str, Any] = {"output_height": height, "output_width": width}
    if x.graph.opset >= 16:
        options["coordinate_transformation_mode"] = "half_pixel" if aligned else "output_half_pixel"
    elif aligned:
        raise NotImplementedError("`aligned` needs opset 16")
    corners = _scaled_corners(regions, scale)
    return op.RoiAlign(x, corners, regions[:, 0].long(), sampling_ratio=max(samples, 0), **options)


def _roi_pool(x: Any, regions: Any, scale: Any, height: int, width: int) -> tuple[Tensor, None]:
    """The second result is for the backward pass."""
    regions = oxtrace.cat([regions[:, :1], _scaled_corners(regions, scale)], 1)
    return op.MaxRoiPool(x.float(), regions.float(), pooled_shape=[height, width]).to(x.dtype), None


def _ps_roi_align(x: Any, regions: Any, scale: Any, height: int, width: int, samples: int) -> Any:
    """Each bin reads its own group of channels."""
    pooled = _roi_align(x, regions, scale, height, width, samples, aligned=True)
    bins = pooled.flatten(2).unflatten(1, (-1, height * width)).diagonal(0, 2, 3)
    return bins.unflatten(2, (height, width)).clone(), None


LOWERINGS: dict[str, Callable[..., Any]] = {
    "torchvision::nms": _nms,
    "torchvision::roi_align": _roi_align,
    "torchvision::roi_pool": _roi_pool,
    "torchvision::ps_roi_align": _ps_roi_align,
}
