"""Algorithms 1 to 3 as the thesis prints them: one object at a time, on whole canvases.

As in the author's code, the swap move fits the newcomer again. The loss starts at the empty canvas's.
"""

import numpy as np
import torch
from torch.nn import functional as F


def iou(a, b):
    width, height = min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
    common = max(width, 0) * max(height, 0)
    return common / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - common)


def single_reconstruction(decoder, image, blank, box, label, steps=500, sigma=0.1):
    """Algorithm 1, with the author's optimisers. Returns whole-image colours and support, and 3.17's bracket."""
    x0, y0, x1, y1 = (round(edge) for edge in box)
    target = torch.from_numpy(image[y0:y1, x0:x1]).permute(2, 0, 1).float()
    visible = torch.from_numpy(blank[y0:y1, x0:x1])
    side = decoder.architecture.margin * max(x1 - x0, y1 - y0)
    mean, log_deviation = (torch.zeros(decoder.architecture.latent, requires_grad=True) for _ in range(2))
    shift = torch.zeros(2, requires_grad=True)
    lit = target[:, visible & (target.sum(0) > 0.1)]
    tint = (lit.sum(1) / max(lit.shape[1], 1) / 0.4).requires_grad_()
    optimisers = [
        torch.optim.Adam([{"params": [mean, tint], "lr": 0.01}, {"params": [log_deviation], "lr": 0.001}]),
        torch.optim.RMSprop([shift], lr=0.0001),
    ]

    def grid_over(left, top, right, bottom):
        points = torch.meshgrid(
            torch.arange(left, right) + 0.5, torch.arange(top, bottom) + 0.5, indexing="xy"
        )
        return 2 * (torch.stack(points, dim=-1) - torch.tensor([x0 + x1, y0 + y1]) / 2)[None] / side

    def draw(code, grid):
        colour, support = decoder(code[None, None], torch.tensor([label]))
        planes = F.grid_sample(torch.cat([colour[0], support[0]], 1), grid + shift, align_corners=False)[0]
        return planes[:-1] * (tint[:, None, None] if decoder.architecture.tinted else 1), planes[-1]

    in_box = grid_over(x0, y0, x1, y1)
    for _ in range(steps):
        drawn, _ = draw(mean + log_deviation.exp() * torch.randn_like(mean), in_box)
        divergence = ((mean**2 + (2 * log_deviation).exp() - 1) / 2 - log_deviation).sum()
        loss = divergence + ((drawn - target) ** 2 * visible).sum() / (2 * sigma**2)
        for optimiser in optimisers:
            optimiser.zero_grad()
        loss.backward()
        for optimiser in optimisers:
            optimiser.step()
    with torch.no_grad():
        drawn, support = draw(mean, grid_over(0, 0, image.shape[1], image.shape[0]))
        bracket = (mean**2 + (2 * log_deviation).exp() - 2 * log_deviation).sum()
    return drawn.permute(1, 2, 0).numpy(), (support > 0.5).numpy(), float(bracket)


def whole_reconstruction(image, subset, found, known, reconstruct):
    """Algorithm 2. `reconstruct(i, blank)` makes what `known` lacks."""
    canvas, blank = np.zeros_like(image), np.ones(image.shape[:2], dtype=bool)
    for i in sorted(subset, key=lambda i: (-found.occlusion[i], -found.scores[i])):
        if i not in known:
            known[i] = reconstruct(i, blank.copy())
        colours, support, _ = known[i]
        canvas[support & blank] = colours[support & blank]
        blank &= ~support
    return canvas


def select(image, found, reconstruct, penalty, sigma):
    """Algorithm 3. `image` is floats from 0 to 1."""

    def loss_of(subset, known):
        canvas = whole_reconstruction(image, subset, found, known, reconstruct)
        brackets = sum(known[i][2] for i in subset)
        return ((image - canvas) ** 2).sum() + penalty * len(subset) + sigma**2 * brackets

    selected, known = [], {}
    loss = loss_of(selected, known)
    for i in sorted(range(len(found)), key=lambda i: -found.scores[i]):
        options = [(selected, known), ([*selected, i], dict(known))]
        overlaps = [iou(found.boxes_xyxy[i], found.boxes_xyxy[j]) for j in selected]
        if max(overlaps, default=0) > 0:
            rival = selected[int(np.argmax(overlaps))]
            options.append(([j for j in selected if j != rival] + [i], dict(known)))
        losses = [loss, *(loss_of(*option) for option in options[1:])]
        loss, (selected, known) = min(losses), options[int(np.argmin(losses))]
    return sorted(selected)
