"""Building torchvision's Mask R-CNN or Faster R-CNN, for inference or for training."""

from collections import OrderedDict
from functools import partial
from typing import Any

from torch import Tensor, nn
from torchvision.models import resnet50
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.faster_rcnn import (
    FasterRCNN,
    FastRCNNConvFCHead,
    FastRCNNPredictor,
    TwoMLPHead,
)
from torchvision.models.detection.mask_rcnn import MaskRCNN, MaskRCNNHeads, MaskRCNNPredictor
from torchvision.models.detection.rpn import RPNHead
from torchvision.ops import FeaturePyramidNetwork, FrozenBatchNorm2d
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool

from lsegment.detectors.design import Design
from lsegment.detectors.networks.rcnn_occlusion import OcclusionHeads
from lsegment.detectors.networks.rcnn_small import small_parts
from lsegment.errors import InputError

ASPECT_RATIOS = (0.5, 1.0, 2.0)
LEVELS = 4


def build(design: Design, class_count: int, pretrained_backbone: bool = False) -> FasterRCNN:
    """A model for labels 1 to `class_count`. Only `pretrained_backbone` downloads anything."""
    if design.version == "small":
        parts = small_parts(
            design.width, design.smallest_anchor, ASPECT_RATIOS, class_count + 1, design.masks
        )
    else:
        parts = _pyramid_parts(design, class_count + 1, pretrained_backbone)
    kind = MaskRCNN if design.masks else FasterRCNN
    network = kind(min_size=design.short_side, max_size=design.long_side, **parts)
    if design.occlusion:
        network.roi_heads = OcclusionHeads(network.roi_heads)
    return network


def costly_parts(network: FasterRCNN) -> list[nn.Module]:
    """Those that bear half precision."""
    heads = network.roi_heads
    return [network.backbone, network.rpn.head.conv, heads.box_head, *[heads.mask_head] * heads.has_mask()]


def _pyramid_parts(design: Design, labels: int, pretrained: bool) -> dict[str, Any]:
    is_v2, width = design.version == "v2", design.width
    norm = nn.BatchNorm2d if is_v2 else None
    sizes = tuple((design.smallest_anchor * 2**level,) for level in range(LEVELS + 1))
    box_head = (
        FastRCNNConvFCHead((width, 7, 7), [width] * 4, [4 * width], norm_layer=norm)
        if is_v2
        else TwoMLPHead(width * 7 * 7, 4 * width)
    )
    parts = {
        "backbone": (_resnet_pyramid if design.backbone is None else TimmPyramid)(design, norm, pretrained),
        "rpn_anchor_generator": AnchorGenerator(sizes, (ASPECT_RATIOS,) * len(sizes)),
        "rpn_head": RPNHead(width, len(ASPECT_RATIOS), conv_depth=2 if is_v2 else 1),
        "box_head": box_head,
        "box_predictor": FastRCNNPredictor(4 * width, labels),
    }
    if design.masks:
        parts["mask_head"] = MaskRCNNHeads(width, [width] * 4, 1, norm_layer=norm)
        parts["mask_predictor"] = MaskRCNNPredictor(width, width, labels)
    return parts


def _resnet_pyramid(design: Design, norm: Any, pretrained: bool) -> nn.Module:
    body = resnet50(
        weights="DEFAULT" if pretrained else None,
        norm_layer=norm or partial(FrozenBatchNorm2d, eps=design.frozen_eps),
    )
    taps = {f"layer{level + 1}": str(level) for level in range(LEVELS)}
    return BackboneWithFPN(body, taps, [256, 512, 1024, 2048], design.width, norm_layer=norm)


class TimmPyramid(nn.Module):
    """A feature pyramid over a timm model's maps at strides 4 to 32."""

    def __init__(self, design: Design, norm: Any, pretrained: bool) -> None:
        super().__init__()
        import timm  # It takes a second.

        name = design.backbone
        if not timm.is_model(name):
            raise InputError(f"backbone {name!r} is not a timm model")
        try:
            self.body = timm.create_model(
                name, pretrained=pretrained, features_only=True, out_indices=tuple(range(-LEVELS, 0))
            )
        except (RuntimeError, AssertionError, IndexError) as error:
            raise InputError(f"backbone {name!r} gives no feature pyramid: {error}") from error
        if self.body.feature_info.reduction() != [4, 8, 16, 32]:
            raise InputError(f"backbone {name!r} has no feature maps at strides 4, 8, 16 and 32")
        self.is_channels_last = getattr(self.body, "output_fmt", None) == "NHWC"
        self.out_channels = design.width
        self.fpn = FeaturePyramidNetwork(
            self.body.feature_info.channels(), design.width, LastLevelMaxPool(), norm_layer=norm
        )

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        maps = (x.permute(0, 3, 1, 2) if self.is_channels_last else x for x in self.body(images))
        return self.fpn(OrderedDict((str(level), x) for level, x in enumerate(maps)))
