"""Single reconstructions (algorithms 4 and 7) of many contexts at once."""

import numpy as np
import torch

from lsegment.generative.models import GenerativeModel, to_images
from lsegment.generative.settings import Architecture, Kind
from lsegment.storage.models import ModelFolder


class Reconstructor:
    def __init__(self, folder: ModelFolder, kind: Kind, samples: int, seed: int, device: str) -> None:
        architecture = Architecture.model_validate(folder.manifest["architecture"])
        model = GenerativeModel(architecture, kind, len(folder.manifest["categories"]))
        self.model = model.load_arrays(folder.arrays(kind)).to(device)
        self.device = device
        # Every candidate takes the same draws, so no result depends on what else is in the batch.
        draws = np.random.default_rng(seed).standard_normal((samples, architecture.latent), dtype=np.float32)
        self.noise = torch.from_numpy(draws).to(device)

    @torch.inference_mode()
    def __call__(self, crops: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For crops (n, side, side, 3) uint8, as their class and as background:

        reconstructions (n, 2, 3, side, side), and summed latent terms (n, 2).
        """
        images = to_images(torch.from_numpy(crops).to(self.device))
        classes = torch.from_numpy(labels).to(self.device)
        both = (
            self.model.objects.explain(images, classes, self.noise),
            self.model.background.explain(images, torch.zeros_like(classes), self.noise),
        )
        reconstructions, terms = (torch.stack(pair, dim=1).cpu().numpy() for pair in zip(*both, strict=True))
        return np.ascontiguousarray(reconstructions), terms

    def pictures(self, crops: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The two reconstructions of each crop, to look at: (n, 2, side, side, 3) uint8."""
        reconstructions, _ = self(crops, labels)
        return np.rint(255 * np.moveaxis(reconstructions, 2, -1).clip(0, 1)).astype(np.uint8)
