"""Faster R-CNN-OC (section 3.2 of the thesis): one more layer on the box features says who is in front."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models.detection.roi_heads import RoIHeads


class OcclusionHeads(RoIHeads):
    """Results gain `occlusion`, from 0 (behind) to 1 (in front). Targets need it too, NaN where unknown."""

    def __init__(self, plain: RoIHeads) -> None:
        """Takes the parts of `plain`, a mask head among them if it has one."""
        matcher, sampler = plain.proposal_matcher, plain.fg_bg_sampler
        super().__init__(
            plain.box_roi_pool,
            plain.box_head,
            plain.box_predictor,
            matcher.high_threshold,
            matcher.low_threshold,
            sampler.batch_size_per_image,
            sampler.positive_fraction,
            plain.box_coder.weights,
            plain.score_thresh,
            plain.nms_thresh,
            plain.detections_per_img,
            plain.mask_roi_pool,
            plain.mask_head,
            plain.mask_predictor,
        )
        self.occlusion_predictor = nn.Linear(plain.box_predictor.cls_score.in_features, 1)

    def forward(
        self, features: dict[str, Tensor], proposals: list[Tensor], image_shapes: Any, targets: Any = None
    ) -> tuple[list[dict[str, Tensor]], dict[str, Tensor]]:
        """Like the mask head, the branch looks at the final boxes; in training, at the true ones."""
        results, losses = super().forward(features, proposals, image_shapes, targets)
        boxes = [each["boxes"] for each in (targets if self.training else results)]
        pooled = self.box_head(self.box_roi_pool(features, boxes, image_shapes))
        logits = self.occlusion_predictor(pooled)[:, 0]
        if self.training:
            wanted = torch.cat([target["occlusion"] for target in targets])
            known = wanted.isfinite()
            total = F.binary_cross_entropy_with_logits(logits[known], wanted[known], reduction="sum")
            return results, losses | {"loss_occlusion": total / known.sum().clamp(min=1)}
        scores = logits.sigmoid().split([len(each) for each in boxes])
        return [result | {"occlusion": s} for result, s in zip(results, scores, strict=True)], losses
