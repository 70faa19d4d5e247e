"""The parts of an R-CNN that trains on one core: for small images, with objects of 10 to 100 pixels."""

from itertools import pairwise
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor
from torchvision.ops import Conv2dNormActivation, MultiScaleRoIAlign

STRIDE = 8
PROPOSALS = 100


def _stage(*channels: int) -> nn.Sequential:
    """Halves the map's sides."""
    return nn.Sequential(
        *(Conv2dNormActivation(a, b, stride=1 if k else 2) for k, (a, b) in enumerate(pairwise(channels)))
    )


class SmallBackbone(nn.Module):
    """One map, at `STRIDE`, with a coarser one added in for context."""

    def __init__(self, width: int) -> None:
        super().__init__()
        half, wide = width // 2, width * 3 // 2
        self.fine = nn.Sequential(
            _stage(3, width // 4), _stage(width // 4, half, half), _stage(half, width, width)
        )
        self.coarse = nn.Sequential(_stage(width, wide, wide), Conv2dNormActivation(wide, width, 1))
        self.merge = Conv2dNormActivation(width, width)
        self.out_channels = width

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        fine = self.fine(images)
        return {"0": self.merge(fine + F.interpolate(self.coarse(fine), fine.shape[-2:]))}


def small_parts(
    width: int, anchor: int, ratios: tuple[float, ...], labels: int, masks: bool
) -> dict[str, Any]:
    """Arguments for torchvision's `FasterRCNN` or, with `masks`, its `MaskRCNN`."""
    parts = {
        "backbone": SmallBackbone(width),
        "size_divisible": STRIDE,
        "rpn_anchor_generator": AnchorGenerator(((anchor, anchor * 3 // 2, anchor * 9 // 4),), (ratios,)),
        "box_roi_pool": MultiScaleRoIAlign(["0"], 7, sampling_ratio=1),
        "box_head": TwoMLPHead(width * 7 * 7, 4 * width),
        "box_predictor": FastRCNNPredictor(4 * width, labels),
        "box_positive_fraction": 0.5,
        **{f"rpn_pre_nms_top_n_{use}": 5 * PROPOSALS for use in ("train", "test")},
        **{f"rpn_post_nms_top_n_{use}": PROPOSALS for use in ("train", "test")},
    }
    if masks:
        parts["mask_roi_pool"] = MultiScaleRoIAlign(["0"], 12, sampling_ratio=1)
        parts["mask_head"] = MaskRCNNHeads(width, [width // 2] * 3, 1)
        parts["mask_predictor"] = MaskRCNNPredictor(width // 2, width // 4, labels)
    return parts
