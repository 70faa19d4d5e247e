"""`lsegment train selector`."""

from typing import Annotated

from typer import Option

from lsegment.cli import options
from lsegment.cli.console import say, watching
from lsegment.errors import InputError

Unseen = Annotated[
    str | None,
    Option(
        metavar="SOURCE",
        help="If the detector was trained on SOURCE: labelled images that it was not trained on, as well.",
    ),
]
UnseenDetections = Annotated[str | None, Option(metavar="FILE", help="--detections for the unseen images.")]
UnseenLimit = Annotated[int | None, Option(min=1, metavar="N", help="--limit for the unseen images.")]


def selector(
    source: options.Source,
    output: options.Output,
    images: options.Images = None,
    recipe: options.RecipeName = "coco",
    assignments: options.Assignments = None,
    detector: options.DetectorName = None,
    detections: options.DetectionsFile = None,
    limit: options.Limit = None,
    unseen: Unseen = None,
    unseen_detections: UnseenDetections = None,
    unseen_limit: UnseenLimit = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Fit the posterior selector to a detector and its categories, on a few hundred labelled images.

    Candidates and features are cached, so the same command after a failure repeats only the fit.

    Example: lsegment train selector train/panoptic.json --detections train/results.json --output models/mine
    """
    from lsegment.pipeline.examples import Labelled
    from lsegment.report.folders import ensure_report
    from lsegment.storage.models import ModelFolder
    from lsegment.storage.workspace import Workspace

    if not unseen and (unseen_detections or unseen_limit):
        raise InputError("--unseen-detections and --unseen-limit need --unseen")
    resolved = options.recipe_from(recipe, assignments, images, detector, detections)
    if unseen and bool(resolved.detections) != bool(unseen_detections):
        raise InputError("give results files for both sources (--detections, --unseen-detections) or neither")
    sources = [Labelled.open(source, resolved, limit, seen=bool(unseen))]
    if unseen:
        changes = {
            "detections": unseen_detections,
            "dataset": resolved.dataset.model_copy(update={"images": None}),
        }
        sources.append(
            Labelled.open(
                unseen, resolved.model_copy(update=changes), unseen_limit, seen=False, training=False
            )
        )
        if len({frozenset(each.plan.categories.things) for each in sources}) > 1:
            raise InputError(f"{unseen}: its thing categories are not those of {source}")
    call = [[each.identity for each in sources], resolved.selector_training.model_dump(), resolved.seed]
    workspace = Workspace.open(output, "train selector", call, overwrite)
    if not workspace.is_complete:
        from lsegment.distributed.train_selector import train_selector

        with watching() as watcher:
            train_selector(sources, workspace, watcher)
    manifest = ModelFolder.open(workspace.path, "selector").manifest
    say(
        *(note for each in sources for note in each.plan.notes),
        *manifest["notes"],
        f"Fitted on {len(manifest['images']):,} images with {manifest['training']['objects']:,} objects "
        f"of {len(manifest['categories'])} categories, for {manifest['detector']}.",
        f"The model is in {workspace.path}; give it to `segment` with --model.",
        ensure_report(workspace.path),
    )
