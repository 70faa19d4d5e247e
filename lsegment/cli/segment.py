"""`lsegment segment`."""

import time
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from lsegment.cli import options
from lsegment.cli.console import say, show_pq, watching
from lsegment.errors import RunError

if TYPE_CHECKING:
    from lsegment.pipeline.job import SegmentJob


def segment(
    source: options.Source,
    output: options.Output,
    images: options.Images = None,
    recipe: options.RecipeName = "coco",
    assignments: options.Assignments = None,
    detector: options.DetectorName = None,
    detections: options.DetectionsFile = None,
    selector: options.SelectorName = None,
    model: options.Model = None,
    limit: options.Limit = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Say what would be computed and why; change nothing.")
    ] = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Segment images into panoptic PNGs and tables, and score PQ where there is truth.

    The same command again finishes an interrupted run and retries failed images.

    Example: lsegment segment photos/ --output runs/first
    """
    from lsegment.pipeline.job import SegmentJob
    from lsegment.pipeline.preview import preview

    started = time.monotonic()
    resolved = options.recipe_from(recipe, assignments, images, detector, detections, selector, model)
    job = SegmentJob(source, output, resolved, limit, overwrite)
    if dry_run:
        say(*preview(job), *job.notes)
        return
    if job.is_done:
        manifest = job.run()
        say(f"{job.folder.path} is already complete.")
    else:
        from lsegment.distributed.segment import on_ray

        with watching() as watcher:
            manifest = job.run(on_ray, watcher)
        earlier = f", after {len(job.backlog.done):,} from before" if job.backlog.done else ""
        say(
            f"Segmented {len(job.backlog):,} images in {time.monotonic() - started:.0f} s{earlier}: {job.folder.path}"
        )
    _summarise(manifest, job.notes)
    _judge(job, manifest)


def _summarise(manifest: dict[str, Any], notes: list[str]) -> None:
    counts = manifest["counts"]
    say(
        f"{counts['ok']:,} ok, {counts['failed']:,} failed; {manifest['recipe']['selector']['name']} "
        f"kept {counts['selected']:,} of {counts['candidates']:,} candidates.",
        *(f"  failed: {error}" for error in manifest["first_errors"]),
    )
    if manifest["first_truth_errors"]:
        say(
            f"PQ covers {counts['scored']:,} of {counts['images']:,} images; the truth of the others is unusable:"
        )
        say(*(f"  {error}" for error in manifest["first_truth_errors"]))
    say(*notes)
    if counts["fitted_on"] and manifest["pq"]:
        say(
            f"The selector's model was fitted on {counts['fitted_on']:,} of these images, so this PQ flatters it."
        )
    if manifest["pq"]:
        show_pq(manifest["pq"])


def _judge(job: "SegmentJob", manifest: dict[str, Any]) -> None:
    from lsegment.pipeline.gate import objections
    from lsegment.pipeline.ledger import allowed_failures
    from lsegment.storage.files import absolute
    from lsegment.storage.latest import move_pointer

    recipe, counts = job.plan.recipe, manifest["counts"]
    if counts["failed"] > (allowed := allowed_failures(counts["images"], recipe.max_failed)):
        raise RunError(f"{counts['failed']:,} images failed, and max_failed allows {allowed:,}")
    if job.baseline:
        path, baseline = job.baseline
        if found := objections(manifest, baseline, recipe.gate):
            raise RunError(f"the gate against {path} failed: {'; '.join(found[:8])}")
        say(f"Passed the gate against {path}.")
    if recipe.gate.latest:
        move_pointer(absolute(recipe.gate.latest), job.folder)
        say(f"{recipe.gate.latest} now names this run.")
