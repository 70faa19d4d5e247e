"""The objective by class and under wrong labels: the thesis's Tables 4.2, 4.3, 5.1 and 5.2."""

from typing import Any

import torch

from lsegment.generative.models import GenerativeModel
from lsegment.generative.training import Crops, Part
from lsegment.structures import BACKGROUND

CONFUSED_CLASSES = 5
"""The table of wrong labels shows this many of the commonest classes, and background."""


@torch.no_grad()
def diagnose(
    model: GenerativeModel, crops: dict[Part, Crops], names: list[str], sigma: float, device: str
) -> dict[str, Any]:
    """`parts[class][term]`, and `labels[given label][true class]`: means over each class's crops."""
    objects = crops["objects"]
    counts = torch.bincount(objects.labels, minlength=len(names) + 1)[: len(names)]
    common_first = [k for k in counts.argsort(descending=True, stable=True).tolist() if counts[k]]
    data = {names[k]: objects.pixels[objects.labels == k] for k in common_first}
    data[BACKGROUND] = crops["background"].pixels
    judges = {names[k]: (model.objects, k) for k in common_first} | {BACKGROUND: (model.background, 0)}

    def means(given: str, true: str) -> dict[str, float]:
        torch.manual_seed(0)  # The same draws under every label.
        (judge, label), pixels = judges[given], data[true]
        batches = Crops(pixels, torch.full((len(pixels),), label)).in_order(device)
        parts = [judge.objective(batch[:, :3], batch[:, 3:], labels, sigma) for batch, labels in batches]
        terms = {term: float(torch.cat([part[term] for part in parts]).mean()) for term in parts[0]}
        return terms | {"objective": sum(terms.values())}

    shown = [*(names[k] for k in common_first[:CONFUSED_CLASSES]), BACKGROUND]
    return {
        "parts": {name: {"crops": len(data[name]), **means(name, name)} for name in data},
        "labels": {given: {true: means(given, true)["objective"] for true in shown} for given in shown},
    }
