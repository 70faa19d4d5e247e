"""The README's picture, from bundled scenes: python benchmarks/picture.py docs/demo.png"""

import sys

import matplotlib.pyplot as plt
from matplotlib.patches import Rectangle

from lsegment import Segmenter
from lsegment.cli.demo import SCENES

NUMBERS = (9, 29)
TITLES = ("scene", "candidates", "kept", "whole outlines")


def main(path: str) -> None:
    figure, axes = plt.subplots(len(NUMBERS), 4, figsize=(9, 2.3 * len(NUMBERS) + 0.2), layout="constrained")
    segmenter = Segmenter("shapes")
    for number, (scene, candidates, kept, whole) in zip(NUMBERS, axes, strict=True):
        image = plt.imread(SCENES.parent / f"images/{number:06d}.png")
        result = segmenter.segment(image)
        for plot in (scene, candidates, kept, whole):
            plot.imshow(image * (0.35 if plot is whole else 1) / image.max())
            plot.set_axis_off()
        for x0, y0, x1, y1 in zip(*(result.candidates[key] for key in ("x0", "y0", "x1", "y1")), strict=True):
            candidates.add_patch(
                Rectangle((x0, y0), x1 - x0, y1 - y0, fill=False, color="white", linewidth=0.6)
            )
        for k, (visible, amodal) in enumerate(zip(result.masks, result.amodal, strict=True)):
            kept.contourf(visible, [0.5, 1], colors=f"C{k}", alpha=0.75)
            whole.contour(amodal, [0.5], colors=f"C{k}", linewidths=1.5)
    for plot, title in zip(axes[0], TITLES, strict=True):
        plot.set_title(title)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    main(sys.argv[1])
