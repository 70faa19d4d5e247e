"""`lsegment segment`."""

import time
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from lsegment.cli import options
from lsegment.cli.console import points, say, show_pq, show_table, watching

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
    else:
        carry_out(job, started)


def carry_out(job: "SegmentJob", started: float | None = None, photos: bool = False) -> None:
    """Run it on Ray, summarise it, judge it and write its report."""
    from lsegment.report.folders import ensure_report

    started = started or time.monotonic()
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
    try:
        say(*job.judge())
    finally:  # After the gate, which must not wait for it; and for a run that fails the gate too.
        say(ensure_report(job.folder.path, photos, job=job))


def _summarise(manifest: dict[str, Any], notes: list[str]) -> None:
    counts = manifest["counts"]
    say(
        f"{counts['ok']:,} ok, {counts['failed']:,} failed; {manifest['recipe']['selector']['name']} "
        f"kept {counts['selected']:,} of {counts['candidates']:,} candidates.",
        *(f"  failed: {error}" for error in manifest["first_errors"]),
    )
    if manifest["first_truth_errors"]:
        say(f"PQ covers {counts['scored']:,} of {counts['images']:,} images; some truth is unusable:")
        say(*(f"  {error}" for error in manifest["first_truth_errors"]))
    say(*notes)
    for caveat, images in manifest["caveats"].items():
        say(f"{images:,} of {counts['images']:,} images: {caveat}")
    if counts["fitted_on"] and manifest["pq"]:
        say(f"A model was fitted on {counts['fitted_on']:,} of these images, so this PQ flatters it.")
    if manifest["pq"]:
        show_pq(manifest["pq"])
        _show_beside_baseline(manifest)
    if amodal := manifest.get("amodal"):
        order = f"; of {amodal['pairs']:,} overlapping pairs, {_share(amodal['order'])} in the right order"
        say("", f"Amodal masks: mean IoU {amodal['iou']:.3f}{order * bool(amodal['pairs'])}.")


def _show_beside_baseline(manifest: dict[str, Any]) -> None:
    def row(name: str, result: dict[str, Any]) -> list[str]:
        counting = result.get("counting") or {}
        return [
            name,
            points(result["pq"]["Things"]["pq"]),
            *(_share(counting.get(k)) for k in ("count", "labels")),
        ]

    recipe = manifest["recipe"]
    rows = [row(recipe["selector"]["name"], manifest)]
    if manifest.get("baseline"):
        rows.append(row(f"{recipe['baseline']['name']} (baseline)", manifest["baseline"]))
    show_table("", ["", "things PQ", "count right (s.e.)", "count and labels right (s.e.)"], rows)


def _share(figure: dict[str, float] | None) -> str:
    return "{accuracy:.3f} ({standard_error:.4f})".format(**figure) if figure else "-"
