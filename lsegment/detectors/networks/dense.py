"""A label for every pixel, from a Hugging Face semantic segmenter."""

import numpy as np
import torch

from lsegment import hub
from lsegment.detectors.networks.upsampling import Upsampler
from lsegment.devices import Precision
from lsegment.pretrained import Pretrained


class DenseSegmenter:
    def __init__(self, model: hub.HubModel, precision: Precision, device: str) -> None:
        self.has_queries = not hub.is_a(model.config, "ForSemanticSegmentation")
        task = "Universal" if self.has_queries else "Semantic"
        self.pretrained = Pretrained(model, f"AutoModelFor{task}Segmentation", precision, device)
        # The scores are laid over the whole image, so the network must see all of it and nothing else.
        self.pretrained.processor.pad_size = None
        self.pretrained.processor.do_center_crop = False

    @torch.inference_mode()
    def labels(self, pixels: np.ndarray) -> np.ndarray:
        outputs = self.pretrained.run(pixels)
        if self.has_queries:
            decode = self.pretrained.processor.post_process_semantic_segmentation
            scores = decode(outputs, return_segmentation_scores=True)[0].segmentation_scores
        else:
            scores = outputs.logits[0]
        by_pixel = scores.permute(1, 2, 0).contiguous().cpu().numpy()
        return Upsampler(by_pixel.shape[:2], pixels.shape[:2]).labels(by_pixel)
