"""Single reconstructions (algorithms 4 and 7) of many contexts at once."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lsegment import devices
from lsegment.generative.contexts import Square
from lsegment.generative.models import GenerativeModel
from lsegment.generative.settings import Architecture, Kind
from lsegment.storage.models import ModelFolder


class Reconstructor:
    def __init__(
        self,
        folder: ModelFolder,
        kind: Kind,
        samples: int,
        seed: int,
        device: str,
        precision: devices.Precision = "fp32",
    ) -> None:
        architecture = Architecture.model_validate(folder.manifest["architecture"])
        model = GenerativeModel(architecture, kind, len(folder.manifest["categories"]))
        self.model = model.load_arrays(folder.arrays(kind)).to(device).requires_grad_(False)
        self.device, self.side = device, architecture.side
        for stack in [module for module in model.modules() if isinstance(module, nn.Sequential)]:
            _streamline(stack, devices.compute_dtype(device, precision))
        # Every candidate takes the same draws, so no result depends on what else is in the batch.
        draws = np.random.default_rng(seed).standard_normal((samples, architecture.latent), dtype=np.float32)
        self.noise = torch.from_numpy(draws).to(device)

    @torch.inference_mode()
    def cut(self, pixels: np.ndarray, squares: Sequence[Square]) -> Tensor:
        """(n, side, side, 3) from 0 to 1, on the device, and black beyond the image's border."""
        image = (
            torch.from_numpy(np.require(pixels, requirements=("C", "W")))
            .to(self.device)
            .permute(2, 0, 1)[None]
        )
        crops = image.new_empty((len(squares), self.side, self.side, 3), dtype=torch.float32)
        for crop, (left, top, side) in zip(crops, squares, strict=True):
            piece = image[..., max(top, 0) : top + side, max(left, 0) : left + side].float()
            before, above = max(-left, 0), max(-top, 0)
            padding = (before, side - before - piece.shape[3], above, side - above - piece.shape[2])
            square = F.pad(piece, padding) if any(padding) else piece
            crop[:] = F.interpolate(square, self.side, mode="bilinear", antialias=True)[0].permute(1, 2, 0)
        return crops / 255

    @torch.inference_mode()
    def __call__(self, crops: Sequence[Tensor], labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For the crops of several `cut`s, as their class and as background:

        reconstructions (n, 2, 3, side, side), and summed latent terms (n, 2).
        """
        images, classes = torch.cat(list(crops)).permute(0, 3, 1, 2), torch.from_numpy(labels).to(self.device)
        both = (
            self.model.objects.explain(images, classes, self.noise),
            self.model.background.explain(images, torch.zeros_like(classes), self.noise),
        )
        reconstructions, terms = (torch.stack(pair, dim=1).cpu().numpy() for pair in zip(*both, strict=True))
        return np.ascontiguousarray(reconstructions), terms

    def pictures(self, crops: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The two reconstructions of each uint8 crop, to look at: (n, 2, side, side, 3) uint8."""
        reconstructions, _ = self([torch.tensor(crops, device=self.device) / 255], labels)
        return np.rint(255 * np.moveaxis(reconstructions, 2, -1).clip(0, 1)).astype(np.uint8)


def _streamline(stack: nn.Sequential, dtype: torch.dtype) -> None:
    """Fold the batch norms, and compute in `dtype` and channels-last. The stack still takes and gives fp32."""
    for k, (layer, norm) in enumerate(pairwise(list(stack))):
        if isinstance(layer, nn.Linear) and isinstance(norm, nn.BatchNorm1d):
            stack[k], stack[k + 1] = nn.utils.fuse_linear_bn_eval(layer, norm), nn.Identity()
        elif isinstance(layer, nn.Conv2d | nn.ConvTranspose2d) and isinstance(norm, nn.BatchNorm2d):
            fused = nn.utils.fuse_conv_bn_eval(layer, norm, transpose=isinstance(layer, nn.ConvTranspose2d))
            stack[k], stack[k + 1] = fused, nn.Identity()
    stack.to(dtype=dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    stack[0].register_forward_pre_hook(lambda _, inputs: inputs[0].to(dtype))
    stack[-1].register_forward_hook(lambda _, inputs, output: output.float())
