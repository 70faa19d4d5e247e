"""A run's three stages in a bare loop, with no Ray."""

import tempfile
import time

from lsegment.pipeline.job import SegmentJob
from lsegment.pipeline.recipe import load_recipe
from lsegment.pipeline.write import Write
from lsegment.storage.claim import claimed


def bare_stages(core: int, cores: int, source: str, recipe: str, sets: list[str], batch: int) -> float:
    """Seconds an image, on this core's batches. The first, which loads the models, is not counted."""
    with tempfile.TemporaryDirectory() as output:
        job = SegmentJob(source, output, load_recipe(recipe, sets))
        items = list(job.backlog.items())
        batches = [items[start : start + batch] for start in range(0, len(items), batch)][core::cores]
        with claimed(output, 600) as claim:
            write, times = Write(job.plan, claim), []
            for some in [items[:1], *batches]:
                write(job.select(job.detect(some)))
                times.append(time.perf_counter())
    return (times[-1] - times[0]) / sum(map(len, batches))
