"""What each default that trades precision or resolution for speed costs in things PQ.

    python benchmarks/trades.py COCO_SAMPLE/val FOLDER [ROW ...]

Runs are kept in FOLDER, so the same command again goes on. A detector's row is `heuristic` averaged over score
thresholds from 0.5 to 0.9: at any one of them, a few rare objects that cross it decide the difference.
"""

import sys
from pathlib import Path

import numpy as np

from lsegment.evaluation.bootstrap import PairedBootstrap
from lsegment.evaluation.pq import FLOORS, qualities, unpack_counts
from lsegment.pipeline.job import SegmentJob
from lsegment.pipeline.recipe import load_recipe
from lsegment.structures import Categories

THRESHOLDS = (0.5, 0.6, 0.7, 0.8, 0.9)
DETECTOR = {
    "recorded": ("the sample's recorded candidates", None),
    "detr": ("DETR at its own 800", "detector.short_side=800"),
    "sam": ("SAM at its own 1024", "detector.mask_side=1024"),
    "fp32": ("DETR and SAM in fp32", "detector.precision=fp32"),
}
SELECTORS = ("mpps", "dsam", "posterior")


def main(sample: Path, folder: Path, wanted: list[str]) -> None:
    recorded = f"detections={sample}/detections.json"

    def counts(name: str, *sets: str) -> np.ndarray:
        """(images, things, 4)"""
        job = SegmentJob(
            str(sample / "panoptic.json"),
            str(folder / name),
            load_recipe("coco", [f"cache_dir={folder}/cache", *sets]),
        )
        categories = Categories.from_coco(job.run()["categories"])
        rows = sorted(job.folder.rows(["image_id", "pq_counts"]), key=lambda row: row["image_id"])
        each = np.zeros((len(rows), len(FLOORS), len(categories), 4))
        for row, into in zip(rows, each, strict=True):
            unpack_counts(row["pq_counts"], categories, into)
        return each[:, 0, categories.isthing]

    def at_thresholds(name: str, *sets: str) -> np.ndarray:
        """Each threshold's classes count as further classes."""
        common = ["selector=heuristic", "detector.min_score=0.49", *sets]
        return np.hstack([counts(f"{name}-{t}", *common, f"selector.min_score={t}") for t in THRESHOLDS])

    print("| without the trade | its PQ | the default's | change [95%] | change, classes pooled |")
    print("|---" * 5 + "|")
    for name in wanted or [*SELECTORS, *DETECTOR]:
        if name in DETECTOR:
            title, change = DETECTOR[name]
            pair = at_thresholds(name, change or recorded), at_thresholds("default")
        else:
            title, common = f"`{name}` in fp32", [recorded, f"selector={name}"]
            pair = counts(f"{name}-fp32", *common, "selector.precision=fp32"), counts(name, *common)
        found = PairedBootstrap(*pair).over(np.ones(pair[0].shape[1], dtype=bool))
        change = f"{100 * found.change:+.2f} [{100 * found.low:+.1f}, {100 * found.high:+.1f}]"
        without, default = (100 * qualities(each.sum(axis=(0, 1)))["pq"] for each in pair)
        scores = f"{100 * found.first:.2f} | {100 * found.second:.2f}"
        print(f"| {title} | {scores} | {change} | {default - without:+.2f} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), Path(sys.argv[2]).absolute(), sys.argv[3:])
