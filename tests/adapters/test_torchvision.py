"""torchvision's ops. PyPI has no build of it for the CPU's torch: run these with `make test-vision`."""

import pytest
import torch
from torch_support import agrees

ops = pytest.importorskip("torchvision.ops")

BOXES = {"corners": ["n", 4], "scores": ["n"]}
COUNTS = [{"n": n} for n in (0, 1, 40)]
REGIONS = {"x": [2, 12, "h", "w"], "corners": ["n", 4]}
REGION_SIZES = [{"h": 9, "w": 12, "n": 30}, {"h": 3, "w": 1, "n": 5}, {"h": 4, "w": 4, "n": 0}]


def boxes_from(corners):
    return torch.cat([corners[:, :2], corners[:, :2] + 1 + corners[:, 2:].abs()], 1)


def regions_from(corners):
    """Some are tiny, and some reach past the image."""
    first = corners[:, :2] * 8 + 6
    return torch.cat([(corners[:, :1] > 0).float(), first, first + corners[:, 2:].square() * 8], 1)


@pytest.mark.parametrize("threshold", [0.0, 0.3, 1.0])
def test_nms(threshold):
    def kept(corners, scores):
        valid = boxes_from(corners)
        return [
            ops.nms(x, s, threshold) for x, s in [(valid, scores), (valid, scores.round()), (corners, scores)]
        ]

    agrees(kept, BOXES, *COUNTS)


@pytest.mark.parametrize(
    "pool",
    [
        lambda x, regions: ops.roi_align(x, regions, (2, 3), 0.5),
        lambda x, regions: ops.roi_align(x, regions, 3, 0.3, 2, aligned=True),
        lambda x, regions: ops.roi_align(x, regions, 2, x.shape[2] / 16, aligned=True),
        lambda x, regions: ops.roi_pool(x, regions, (2, 3), 0.5),
        lambda x, regions: ops.roi_pool(x, [regions[:, 1:].round(), regions[:1, 1:]], 3, 0.5),
        lambda x, regions: ops.ps_roi_align(x, regions, (2, 3), 0.5, 2),
    ],
)
def test_pooling_regions(pool):
    agrees(lambda x, corners: pool(x, regions_from(corners)), REGIONS, *REGION_SIZES)


def test_deformable_convolution():
    layer = ops.DeformConv2d(4, 6, 3, stride=(1, 2), padding=1, groups=2)
    inputs = {"x": ["n", 4, 5, 6], "offsets": ["n", 18, 5, 3], "weights": ["n", 9, 5, 3]}
    agrees(layer, inputs, {"n": 2})


def test_batched_nms():
    def kept(corners, scores):
        return ops.batched_nms(boxes_from(corners), scores, (corners[:, 2].abs() * 2).long(), 0.4)

    agrees(kept, BOXES, *COUNTS, {"n": 1100})  # above 1,000 boxes, it loops over the classes


def test_the_loops_of_detectors_over_their_boxes():
    from torchvision.models.detection import roi_heads

    def decoded(maps, corners):
        boxes = boxes_from(corners).sigmoid() * 20
        masks = roi_heads.paste_masks_in_image(maps[:, :1], boxes, (24, 21))
        return masks, roi_heads.heatmaps_to_keypoints(maps, boxes)

    agrees(decoded, {"maps": ["n", 3, 7, 7], "corners": ["n", 4]}, *COUNTS)
