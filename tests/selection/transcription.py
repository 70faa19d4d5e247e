"""Algorithms 4 to 9 of the thesis, line by line: one crop at a time, and a whole canvas for every loss.

It departs from the text only where docs/thesis.md says that the product does. It shares the networks with
the product, and nothing else.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image


class Transcription:
    def __init__(self, model, noise, pixels, detections, labels, sigma, penalty=0.0, border="pad"):
        self.model, self.noise, self.detections, self.labels = model, noise, detections, labels
        self.sigma, self.penalty, self.border = sigma, penalty, border
        self.pixels = pixels
        self.original = pixels.astype(np.float32) / 255
        self.masks = [mask.to_array() for mask in detections.masks]
        self.image = self.original * np.any(self.masks, axis=0)[..., None]
        self.recon_dict = {}

    @torch.no_grad()
    def single_reconstruction(self, context, i, operation):
        """Algorithms 4 and 7."""
        side, length = self.model.architecture.side, len(context)
        planes = (Image.fromarray(plane.astype(np.float32)) for plane in np.moveaxis(context, 2, 0))
        resized = np.dstack([plane.resize((side, side), Image.Resampling.BILINEAR) for plane in planes])
        x = torch.from_numpy(resized).permute(2, 0, 1)[None].float() / 255
        part, label = (self.model.objects, self.labels[i]) if operation == "S" else (self.model.background, 0)
        mu, log_tau = part.encode(x)
        recon = F.interpolate(part.decoder(mu), (length, length), mode="bilinear")[0].permute(1, 2, 0).numpy()
        z = mu if log_tau is None else mu + log_tau.exp() * self.noise
        epsilon, log_det = part.priors.to_noise(z[None], torch.tensor([label]))
        latent_ll = torch.distributions.Normal(0.0, 1.0).log_prob(epsilon).sum(-1).mean()
        return (
            recon,
            0.0 if log_tau is None else float(log_tau.sum()),
            float(latent_ll),
            float(log_det.mean()),
        )

    def reconstruction_in_place(self, i, operation):
        height, width = self.masks[i].shape
        ys, xs = np.nonzero(self.masks[i])
        x0, y0, x1, y1 = self.detections.boxes_xyxy[i]
        x0, y0 = min(math.floor(x0), xs.min()), min(math.floor(y0), ys.min())
        x1, y1 = max(math.ceil(x1), xs.max() + 1), max(math.ceil(y1), ys.max() + 1)
        length = max(x1 - x0, y1 - y0)
        left, top = x0 - (length - (x1 - x0)) // 2, y0 - (length - (y1 - y0)) // 2
        if self.border == "thesis" and (min(left, top) < 0 or left + length > width or top + length > height):
            return self.original, 0.0, 0.0, 0.0
        padded = np.pad(self.pixels, ((length, length), (length, length), (0, 0)))
        square = np.s_[top + length : top + 2 * length, left + length : left + 2 * length]
        recon, *terms = self.single_reconstruction(padded[square], i, operation)
        placed = np.zeros(padded.shape, dtype=np.float32)
        placed[square] = recon
        return placed[length:-length, length:-length].copy(), *terms

    def whole_reconstruction(self, selected, background):
        """Algorithms 5 and 8."""
        occlusion, scores = self.detections.occlusion, self.detections.scores
        canvas, filled, loss = np.zeros_like(self.original), np.zeros(self.masks[0].shape, dtype=bool), 0.0
        for i in sorted(selected | background, key=lambda i: (-occlusion[i], -scores[i], i)):
            operation = "S" if i in selected else "B"
            if (i, operation) not in self.recon_dict:
                self.recon_dict[i, operation] = self.reconstruction_in_place(i, operation)
            recon, sum_log_tau, latent_ll, log_d = self.recon_dict[i, operation]
            terms = latent_ll + log_d
            if self.model.objects.variational:
                terms += self.model.architecture.latent / 2 * (1 + math.log(2 * math.pi)) + sum_log_tau
            loss += -2 * self.sigma**2 * terms + self.penalty * (operation == "S")
            blank = self.masks[i] & ~filled
            canvas[blank] = recon[blank]
            filled |= blank
        return loss + float(np.square(self.image - canvas).sum(dtype=np.float64))

    def run(self, min_score):
        """Algorithms 6 and 9. Returns S and B, and each candidate's two changes in loss."""
        scores = self.detections.scores
        selected, background, changes = set(), set(), {}
        loss = self.whole_reconstruction(selected, background)
        for i in sorted(range(len(scores)), key=lambda i: -scores[i]):
            if scores[i] < min_score or not self.masks[i].any():
                continue
            as_object = self.whole_reconstruction(selected | {i}, background)
            as_background = self.whole_reconstruction(selected, background | {i})
            changes[i] = (as_object - loss, as_background - loss)
            best = min(loss, as_object, as_background)
            if best != loss:
                (selected if best == as_object else background).add(i)
            loss = best
        return selected, background, changes

    def fuse(self, selected, order):
        """Section 4.6.2: each pixel's candidate, or -1."""
        first = self.detections.occlusion if order == "occlusion" else self.detections.scores
        result = np.full(self.masks[0].shape, -1)
        for i in sorted(selected, key=lambda i: (-first[i], -self.detections.scores[i], i)):
            result[self.masks[i] & (result < 0)] = i
        return result
