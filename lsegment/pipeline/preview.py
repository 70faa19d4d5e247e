"""What `--dry-run` says: which images would be worked on, and which networks would run for them."""

import itertools
import math
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from lsegment.pipeline.detect import Detect, Uncached
from lsegment.pipeline.job import SegmentJob
from lsegment.pipeline.stage import Item

SAMPLE = 2000
"""The cache is keyed by content, so looking into it means reading images. No more than this many are read."""
_WORK = {
    "candidates": "need the detector: the cache has no candidates for their content from this detector",
    "depth": "need the depth network: the cache has their candidates, but no scores from it",
    "stuff": "need the stuff network: the cache has their candidates, but no labels from it",
    "evidence": "need only the selector's networks: the cache has no evidence for their candidates from this model",
    "nothing": "need no network",
    "unreadable": "would fail",
}


def preview(job: SegmentJob) -> list[str]:
    if job.is_done:
        return [f"{job.folder.path} is complete: nothing would be computed."]
    backlog = job.backlog
    lines = [f"{len(backlog):,} of {backlog.total:,} images would be segmented into {job.folder.path}."]
    if job.differences:
        lines.append(f"The run that is there would be deleted: {job.differences[0]} differs.")
    lines += [f"  {reason}" for reason in backlog.explain() if job.resumes]
    cache = replace(job.plan.cache, counts_use=False)
    detect = Detect(replace(job.plan, cache=cache), keep_data=False, cache_only=True)

    def first_work(item: Item) -> tuple[str, str | None]:
        try:
            [item] = detect([item])
        except Uncached as needed:
            return str(needed), None
        if item.error:
            return "unreadable", item.error
        uncached = job.selector.runs_networks and not cache.get("evidence", job.select.key(item))
        return "evidence" if uncached else "nothing", None

    stride = max(math.ceil(len(backlog) / SAMPLE), 1)
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(first_work, itertools.islice(backlog.items(), 0, None, stride)))
    counts, example = Counter(work for work, _ in found), next((error for _, error in found if error), None)
    if stride > 1:
        lines.append(f"Of a sample of {len(found):,}:")
    lines += [f"  {counts[work]:,} {text}" for work, text in _WORK.items() if counts[work]]
    return lines + ([f"  such as {example}"] if example else [])
