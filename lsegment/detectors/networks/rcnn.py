"""Candidates from a torchvision Mask R-CNN, with its own cuts loosened."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.roi_heads import expand_boxes, expand_masks
from torchvision.models.detection.transform import resize_boxes

from lsegment.detectors.networks.convolutions import streamline
from lsegment.detectors.networks.rcnn_design import costly_parts
from lsegment.detectors.settings import DetectorSettings
from lsegment.pixels import channels_first, proportioned
from lsegment.structures import Categories, Detections, Mask, Size


class RcnnDetector:
    """Takes `network` over, and changes it for inference."""

    def __init__(
        self, network: FasterRCNN, categories: Categories, settings: DetectorSettings, device: str
    ) -> None:
        self.network = network.eval().requires_grad_(False).to(device)
        self.categories = categories
        self.device = device
        self.max_candidates = settings.max_candidates
        self.labels = torch.tensor(categories.ids, device=device)
        transform, heads = network.transform, network.roi_heads
        transform.min_size = (settings.short_side,) if settings.short_side else transform.min_size
        transform.max_size = settings.long_side or max(transform.max_size, *transform.min_size)
        heads.score_thresh, heads.nms_thresh = settings.min_score, settings.nms_iou
        heads.detections_per_img = sys.maxsize
        self._all_boxes, heads.postprocess_detections = heads.postprocess_detections, self._wanted_boxes
        for part in costly_parts(network):
            streamline(part, settings.precision, device)

    def detect(self, images: Iterable[np.ndarray]) -> list[Detections]:
        """One image at a time: padding a batch to one size would change each image's result."""
        return [self._detect(image) for image in images]

    @torch.inference_mode()
    def _detect(self, image: np.ndarray) -> Detections:
        """The model's own `forward`, less its pasting of every mask onto a canvas of the image's size."""
        size = image.shape[:2]
        batch, _ = self.network.transform([channels_first(proportioned(image), self.device) / 255])
        features = self.network.backbone(batch.tensors)
        proposals, _ = self.network.rpn(batch, features)
        (found,), _ = self.network.roi_heads(features, proposals, batch.image_sizes)
        boxes = resize_boxes(found["boxes"].cpu(), batch.image_sizes[0], list(size))
        if "masks" in found:
            masks = paste(found["masks"].cpu(), boxes, size)
        else:
            masks = tuple(Mask.from_box(box, size) for box in boxes.tolist())
        scores, labels = found["scores"].cpu().numpy(), found["labels"].cpu().numpy()
        occlusion = found["occlusion"].cpu().numpy() if "occlusion" in found else None
        detections = Detections(size, boxes.numpy(), scores, labels, masks, occlusion=occlusion)
        return detections[detections.areas > 0]

    def _wanted_boxes(self, *args: Any) -> tuple[list[Tensor], ...]:
        """Unwanted classes are dropped before the cap, and before the mask head spends time on them."""
        (boxes,), (scores,), (labels,) = self._all_boxes(*args)
        kept = torch.isin(labels, self.labels).nonzero()[: self.max_candidates, 0]
        return [boxes[kept]], [scores[kept]], [labels[kept]]


def paste(probabilities: Tensor, boxes_xyxy: Tensor, size: Size) -> tuple[Mask, ...]:
    """torchvision's `paste_masks_in_image(...) > 0.5` for (N, 1, 28, 28), each only inside its box."""
    padded, scale = expand_masks(probabilities, padding=1)
    masks = []
    for small, (x0, y0, x1, y1) in zip(padded, expand_boxes(boxes_xyxy, scale).long().tolist(), strict=True):
        large = F.interpolate(small[None], (y1 - y0 + 1, x1 - x0 + 1), mode="bilinear")[0, 0]
        left, top = max(x0, 0), max(y0, 0)
        crop = large[top - y0 : size[0] - y0, left - x0 : size[1] - x0] > 0.5
        masks.append(Mask.from_array(crop.numpy(), size, (left, top)))
    return tuple(masks)
