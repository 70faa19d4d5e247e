"""The fitted parts together, and the evidence that they give for one image."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import nn

from lsegment.generative.feature_model import FeatureModel
from lsegment.selection.base import Evidence
from lsegment.selection.posterior import raster
from lsegment.selection.posterior.likelihoods import UNKNOWN, ImageLikelihoods
from lsegment.selection.posterior.planes import Draughtsman
from lsegment.selection.posterior.refiner import Refined, Refiner, refine
from lsegment.selection.posterior.scorer import Scorer
from lsegment.selection.posterior.terms import GROUPS, Measured, terms_of
from lsegment.structures import Cells, Detections


def measure(
    refiner: Refiner,
    pixels: np.ndarray,
    found: Detections,
    labels: np.ndarray,
    likelihoods: ImageLikelihoods | None,
) -> tuple[Measured, list[Refined]]:
    with torch.no_grad():
        refined = refine(refiner, Draughtsman(pixels, found, labels, likelihoods))
    masks = [each.mask for each in refined]
    measured = Measured(
        found,
        raster.intersections(masks),
        raster.extents(masks),
        np.array([each.quality for each in refined], dtype=np.float32).reshape(-1, 4),
        likelihoods.known(labels) if likelihoods else labels != UNKNOWN,
        likelihoods.terms(masks, labels) if likelihoods and masks else {},
    )
    return measured, refined


class PosteriorModel(nn.Module):
    """`channels` is the backbone's, or None for a model without one."""

    def __init__(self, channels: int | None, classes: int) -> None:
        super().__init__()
        self.features = FeatureModel(channels, classes) if channels else None
        self.refiner, self.scorer = Refiner(), Scorer(GROUPS if channels else ["prior"])

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {name: tensor.cpu().numpy() for name, tensor in self.state_dict().items()}

    def load_arrays(self, arrays: Mapping[str, np.ndarray]) -> "PosteriorModel":
        self.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        return self.eval()

    def evidence(
        self,
        pixels: np.ndarray,
        found: Detections,
        labels: np.ndarray,
        features: np.ndarray | None,
        use_refined: bool = True,
    ) -> Evidence:
        """`labels` are positions among the model's classes, or `UNKNOWN`."""
        likelihoods = None
        if self.features and features is not None:
            likelihoods = ImageLikelihoods(self.features, features)
        measured, refined = measure(self.refiner, pixels, found, labels, likelihoods)
        masks = [each.mask for each in refined] if use_refined else found.masks
        cells = Cells.cut(masks, found.size)
        shared = measured.shared if use_refined else raster.intersections(masks)
        arrays = {
            "shared": shared,
            "claims": _claims(cells, refined),
            "copies": 1 + (raster.ious(shared) > 0.5).sum(1),
            "known_category": measured.known,
        }
        return Evidence(cells, arrays | self._judge(measured))

    @torch.no_grad()
    def _judge(self, measured: Measured) -> dict[str, np.ndarray]:
        shares = dict.fromkeys(GROUPS, torch.zeros(len(measured.found), 2))
        if len(measured.found):
            inputs = {name: torch.from_numpy(values) for name, values in terms_of(measured).items()}
            members = self.scorer(inputs, torch.from_numpy(measured.known))
            shares |= {name: share.mean(0) for name, share in members.items()}
        match, quality = torch.stack(list(shares.values())).sum(0).sigmoid().double().numpy().T
        match = match * (measured.found.areas > 0)
        return {
            "probability": match,
            "expected_iou": match * (1 + quality) / 2,
            **{name: share[:, 0].double().numpy() for name, share in shares.items()},
        }


def _claims(cells: Cells, refined: Sequence[Refined]) -> np.ndarray:
    """For each entry of `cells.members`: the mean probability that its mask gives the cell's pixels."""
    cell_map, claims = cells.to_map(), [np.zeros(0)]
    for i, each in enumerate(refined):
        columns, rows = raster.grid(each.window, each.belief.shape)
        under, own = cell_map[rows[:, None], columns].ravel(), cells.of(i)
        sums = np.bincount(under, each.belief.ravel(), len(cells))[own] / 255
        claims.append((sums + 0.005) / (np.bincount(under, minlength=len(cells))[own] + 0.01))
    return np.concatenate(claims).astype(np.float16).astype(np.float32)
