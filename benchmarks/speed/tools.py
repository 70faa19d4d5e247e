"""`compare`, `report`, `export`, `tune` and S3."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from benchmarks.speed.timing import Row, fastest, lsegment, repeated, seconds
from lsegment.pipeline.job import SegmentJob
from lsegment.pipeline.recipe import load_recipe
from tests.servers import Bucket, aws_settings, seaweedfs, use_only

NEEDS_SAMPLE = True
PHOTOS, TRIALS = 1000, 200


def segment(truth: object, results: object, output: object, *sets: str) -> None:
    recipe = load_recipe("coco", ["selector=heuristic", "cache_dir=null", f"detections={results}", *sets])
    SegmentJob(str(truth), str(output), recipe).run()


def rows(folder: Path, sample: Path) -> Iterator[Row]:
    truth, results = repeated(sample, folder / "data", PHOTOS)
    segment(truth, results, folder / "other", "selector.min_score=0.8")
    cheapest, against = seconds(segment, truth, results, folder / "run"), "their `heuristic` run on one core"
    for command, *more in (
        ["compare", folder / "other"],
        ["report"],
        ["export", "--format", "coco", "--output", folder / "coco"],
    ):
        yield Row(
            f"`{command}`, {PHOTOS:,} photos", lsegment(command, folder / "run", *more), against, cheapest
        )
        against = "the same"

    given = (sample / "panoptic.json", sample / "detections.json")
    [local] = fastest(lambda: segment(*given, folder / "local"), repeats=1)
    sets = ["selector=heuristic", "cache_dir=null", f"tune.trials={TRIALS}"]
    sweep = lsegment("tune", given[0], "--detections", given[1], "--output", folder / "sweep", sets=sets)
    yield Row(
        f"`tune`, {TRIALS} trials on half the sample", sweep, "as many runs of that half", TRIALS * local / 2
    )

    with seaweedfs(folder / "s3") as endpoint, pytest.MonkeyPatch.context() as patch:
        use_only(aws_settings(endpoint), patch)
        bucket = Bucket(endpoint)
        url = bucket.upload(sample, "sample")
        remote = seconds(segment, f"{url}/panoptic.json", f"{url}/detections.json", f"{bucket.url}/run")
    yield Row("the sample from S3 to S3, on loopback", remote, "from disk to disk", local)
