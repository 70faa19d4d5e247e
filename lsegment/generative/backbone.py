"""Patch features from a pretrained DINOv2: one pass for each image."""

import math
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor

from lsegment import devices
from lsegment.hub import HubModel
from lsegment.pixels import channels_first, proportioned
from lsegment.pretrained import load_network

MEAN, DEVIATION = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
QUERIES_AT_ONCE = 512


def _attention_by_head(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, scaling: float, **_: Any
) -> tuple[Tensor, None]:
    """For one image. Small products stay in the CPU's cache, and beat torch's fused kernel in bf16."""
    heads = [
        torch.cat([(rows @ k.T).softmax(-1) @ v for rows in (q * scaling).split(QUERIES_AT_ONCE)])
        for q, k, v in zip(query[0], key[0], value[0], strict=True)
    ]
    return torch.stack(heads, dim=1)[None], None


transformers.AttentionInterface.register("lsegment_by_head", _attention_by_head)


class Backbone:
    def __init__(self, model: HubModel, patches: int, precision: devices.Precision, device: str) -> None:
        self.patches, self.device = patches, device
        self.dtype = devices.compute_dtype(device, precision)
        self.network = load_network(model, "AutoModel").to(device, self.dtype)
        if device == "cpu" and self.dtype == torch.bfloat16:
            self.network.set_attn_implementation("lsegment_by_head")

    @torch.inference_mode()
    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """(rows, columns, channels) float16, on a grid of about `patches` that spans the image."""
        pixels = proportioned(pixels)
        scale = math.sqrt(self.patches / (pixels.shape[0] * pixels.shape[1]))
        rows, columns = (max(round(side * scale), 1) for side in pixels.shape[:2])
        side = self.network.config.patch_size
        scaled = Image.fromarray(pixels).resize((columns * side, rows * side), Image.Resampling.BICUBIC)
        mean, deviation = torch.tensor([MEAN, DEVIATION], device=self.device)[..., None, None]
        image = (channels_first(np.asarray(scaled), self.device) - mean) / deviation
        tokens = self.network(image[None].to(self.dtype)).last_hidden_state[0, -rows * columns :]
        features: np.ndarray = tokens.reshape(rows, columns, -1).half().cpu().numpy()
        return features
