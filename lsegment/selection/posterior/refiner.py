"""A small U-Net that gives each pixel near a candidate its probability of belonging to the object.

On the coarse grid it predicts an offset and a trust. A pixel's logit is the offset plus the trust times
the detector's own mask at full resolution, so fine outlines survive where the mask is trusted.
"""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lsegment.selection.posterior.planes import PLANES, SCALARS, Draughtsman
from lsegment.selection.posterior.raster import Window
from lsegment.structures import Mask

WIDTH = 16
INITIAL_TRUST = 2.5
AT_ONCE = 32


def _block(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Refiner(nn.Module):
    """Before it is fitted, it changes no pixel of its window."""

    def __init__(self) -> None:
        super().__init__()
        w = WIDTH
        self.fine = nn.Sequential(nn.Conv2d(PLANES, w, 1), nn.ReLU(inplace=True), _block(w, w))
        self.middle = _block(w, 2 * w, 2)
        self.coarse = nn.Sequential(_block(2 * w, 3 * w, 2), _block(3 * w, 3 * w))
        self.whole = nn.Sequential(nn.Linear(3 * w + SCALARS, 64), nn.ReLU(), nn.Linear(64, 4 * w))
        self.to_middle, self.to_fine, self.last = _block(3 * w, 2 * w), _block(2 * w, w), _block(w, w)
        self.head, self.shortcut = nn.Conv2d(w, 2, 1), nn.Linear(4 * w, 2)
        for parameter in (*self.head.parameters(), *self.shortcut.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, planes: Tensor, scalars: Tensor) -> Tensor:
        """(n, 2, SIDE, SIDE) offset and trust."""
        fine = self.fine(planes.contiguous(memory_format=torch.channels_last))
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        whole = self.whole(torch.cat([coarse.mean((2, 3)), scalars], dim=1))
        for_coarse, for_fine = whole[..., None, None].split([3 * WIDTH, WIDTH], dim=1)
        rising = self.to_middle(F.relu(coarse + for_coarse))
        rising = self.to_fine(middle + F.interpolate(rising, scale_factor=2))
        rising = self.last(fine + F.interpolate(rising, scale_factor=2) + for_fine)
        fields: Tensor = self.head(rising).float() + self.shortcut(whole).float()[..., None, None]
        return fields


def pixel_logits(fields: Tensor, softened: Tensor) -> Tensor:
    """From the refiner's output and (n, height, width) softened masks."""
    offset, trust = F.interpolate(fields.contiguous(), softened.shape[1:], mode="bilinear").unbind(1)
    return offset + (trust + INITIAL_TRUST) * softened


@dataclass(frozen=True)
class Refined:
    mask: Mask
    window: Window
    belief: np.ndarray
    """Over the window: each pixel's probability, in 255ths."""
    quality: tuple[float, ...]
    """Expected IoU with the object; mean probability; IoU with the detector's mask; log growth."""


def refine(refiner: Refiner, draughtsman: Draughtsman) -> list[Refined]:
    refined, count = [], len(draughtsman.found)
    for start in range(0, count, AT_ONCE):
        which = np.arange(start, min(start + AT_ONCE, count))
        sheets = draughtsman.draw(which)
        fields = refiner(sheets.planes, sheets.scalars)
        for i, field, window, softened in zip(which, fields, sheets.windows, sheets.softened, strict=True):
            logits = pixel_logits(field[None], torch.from_numpy(softened)[None])
            refined.append(_cut(draughtsman.found.masks[i], logits, window, softened > 0))
    return refined


def _cut(given: Mask, logits: Tensor, window: Window, before: np.ndarray) -> Refined:
    belief = logits[0].sigmoid().numpy()
    after = belief > 0.5
    area, expected, kept = after.sum(), belief[after].sum(), (after & before).sum()
    quality = (
        expected / (area + belief.sum() - expected + 1),
        expected / (area + 1),
        kept / (area + before.sum() - kept + 1),
        np.log((area + 1) / (before.sum() + 1)),
    )
    x0, y0, x1, y1 = window
    if after.shape != (y1 - y0, x1 - x0):
        after = (F.interpolate(logits[None], (y1 - y0, x1 - x0), mode="bilinear")[0, 0] > 0).numpy()
    # The refiner mends masks. Whether there is an object at all is not its question.
    mask = Mask.from_array(after, given.size, (x0, y0)) if given.area and after.any() else given
    return Refined(mask, window, np.rint(belief * 255).astype(np.uint8), quality)
