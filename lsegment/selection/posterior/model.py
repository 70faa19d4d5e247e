"""The fitted parts together, and the evidence that they give for one image."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from scipy.special import expit, logit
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

SIZE_PRIOR = -0.1
"""A claim on a cell is weighted by this power of the mask's area: the smaller object is usually in front."""
UNFAMILIAR_LOGITS = np.array([-0.672, 0.405])
"""With these, the default penalty falls at a score of 0.5, panopticapi's threshold, and a match has IoU 0.8."""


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
            if self.features.novelty(likelihoods.features) > self.features.novelty_limit:
                return _by_score(found, likelihoods.known(labels))
        measured, refined = measure(self.refiner, pixels, found, labels, likelihoods)
        shares = {}
        if len(found):
            inputs = {name: torch.from_numpy(values) for name, values in terms_of(measured).items()}
            with torch.no_grad():
                members = self.scorer(inputs, torch.from_numpy(measured.known))
            shares = {name: share.mean(0).numpy() for name, share in members.items()}
        masks = [each.mask for each in refined] if use_refined else found.masks
        cells = Cells.cut(masks, found.size)
        shared = measured.shared if use_refined else raster.intersections(masks)
        return _evidence(cells, shared, _claims(cells, refined), shares, measured.known, familiar=True)


def _by_score(found: Detections, known: np.ndarray) -> Evidence:
    """For an image unlike any that was fitted on, where nothing learnt can be trusted."""
    cells = Cells.cut(found.masks, found.size)
    prior = np.stack([logit(found.scores.clip(1e-12, 1 - 1e-12)), np.zeros(len(found))], axis=1)
    shared, claims = raster.intersections(found.masks), np.ones(len(cells.members), dtype=np.float32)
    return _evidence(cells, shared, claims, {"prior": prior + UNFAMILIAR_LOGITS}, known, familiar=False)


def _evidence(
    cells: Cells,
    shared: np.ndarray,
    claims: np.ndarray,
    shares: Mapping[str, np.ndarray],
    known: np.ndarray,
    familiar: bool,
) -> Evidence:
    """`shares` are as the scorer's, (N, 2) for each group that has a say."""
    logits = np.array([shares.get(name, np.zeros((len(known), 2))) for name in GROUPS], dtype=np.float64)
    match, quality = expit(logits.sum(0)).T
    match = match * (shared.diagonal() > 0)
    arrays = {
        "shared": shared,
        "claims": claims,
        "copies": 1 + (raster.ious(shared) > 0.5).sum(1),
        "known_category": known,
        "familiar_image": np.full(len(known), familiar),
        "probability": match,
        "expected_iou": match * (1 + quality) / 2,
    }
    return Evidence(cells, arrays | dict(zip(GROUPS, logits[..., 0], strict=True)))


def _claims(cells: Cells, refined: Sequence[Refined]) -> np.ndarray:
    """For each entry of `cells.members`: the mean probability of the cell's pixels, times the size prior."""
    cell_map, claims = cells.to_map(), [np.zeros(0)]
    for i, each in enumerate(refined):
        columns, rows = raster.grid(each.window, each.belief.shape)
        under, own = cell_map[rows[:, None], columns].ravel(), cells.of(i)
        sums = np.bincount(under, each.belief.ravel(), len(cells))[own] / 255
        mean = (sums + 0.005) / (np.bincount(under, minlength=len(cells))[own] + 0.01)
        claims.append(mean * max(cells.mask_areas[i], 1) ** SIZE_PRIOR)
    return np.concatenate(claims).astype(np.float32)
