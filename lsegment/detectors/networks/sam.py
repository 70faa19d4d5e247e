"""Masks for boxes, from SAM: embed the image once, then prompt it in chunks."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms.v2 import functional as transforms

from lsegment import devices
from lsegment.detectors.networks import sam_decoder, sam_encoder
from lsegment.detectors.networks.upsampling import Upsampler
from lsegment.hub import HubModel
from lsegment.pixels import channels_first, resized
from lsegment.pretrained import load_network
from lsegment.structures import Mask

MEAN = [123.675, 116.28, 103.53]
STD = [58.395, 57.12, 57.375]
CPU_PROMPTS = 4
"""Prompts at a time: few enough to stay in the processor's cache."""
GPU_PROMPT_BYTES = 2**28
"""Of free memory for each prompt: a few times what one takes, as another worker shares the card."""


class Sam:
    def __init__(self, model: HubModel, long_side: int, precision: devices.Precision, device: str) -> None:
        network = load_network(model, "SamModel").to(device)
        self.long_side = long_side
        self.device = device
        self.dtype = devices.compute_dtype(device, precision)
        self.patch = network.config.vision_config.patch_size
        self.own_side = network.config.vision_config.image_size
        # Coordinates are encoded in fp32: half precision would move a box by pixels.
        self.prompt_encoder = network.prompt_encoder
        self.positions = network.get_image_wide_positional_embeddings()[0].permute(1, 2, 0).to(self.dtype)
        self.encoder = network.vision_encoder.to(self.dtype)
        self.decoder = network.mask_decoder.to(self.dtype)
        free = torch.cuda.mem_get_info(device)[0] if device.startswith("cuda") else 0
        self.prompts_at_once = max(free // GPU_PROMPT_BYTES, CPU_PROMPTS)

    @torch.inference_mode()
    def masks(self, pixels: np.ndarray, boxes_xyxy: np.ndarray) -> tuple[tuple[Mask, ...], np.ndarray]:
        """A mask for each box, and SAM's estimate of its IoU."""
        if not len(boxes_xyxy):
            return (), np.zeros(0)
        size = pixels.shape[:2]
        height, width = (max(1, round(side * self.long_side / max(size))) for side in size)
        image = transforms.normalize(resized(channels_first(pixels, self.device), (height, width)), MEAN, STD)
        # SAM knows the image's edge by its own table's end, or by padding. With neither, it cuts objects short.
        right, below = (
            min(-side % self.patch + self.patch, self.own_side - side) for side in (width, height)
        )
        image = F.pad(image, (0, right, 0, below))
        boxes = torch.from_numpy(boxes_xyxy * ([width / size[1], height / size[0]] * 2))
        logits, quality = self.logits(image, boxes.float().to(self.device))
        small = logits.cpu()
        covered = (height / image.shape[1], width / image.shape[2])
        upsampler = Upsampler((small.shape[1], small.shape[2]), size, covered)
        return tuple(upsampler.mask(one.float().numpy()) for one in small), quality.float().cpu().numpy()

    def logits(self, image: Tensor, boxes_xyxy: Tensor) -> tuple[Tensor, Tensor]:
        """For a normalised (3, height, width) image and boxes in its pixels. Nothing waits for the device."""
        embedding = sam_encoder.encode(self.encoder, image[None].to(self.dtype))
        embedding = (embedding + self.prompt_encoder.no_mask_embed.weight).to(self.dtype).contiguous()
        positions = self.positions[: embedding.shape[0], : embedding.shape[1]].contiguous()
        prompts = self.prompt_encoder(None, None, boxes_xyxy[None], None)[0][0].to(self.dtype)
        chunks = prompts.split(self.prompts_at_once)
        decoded = [sam_decoder.decode(self.decoder, embedding, positions, chunk) for chunk in chunks]
        return torch.cat([logits for logits, _ in decoded]), torch.cat([quality for _, quality in decoded])
