"""`lsegment train detector`."""

from typing import Annotated

from typer import Option

from lsegment.cli import options
from lsegment.cli.console import say, show_table, watching

StartName = Annotated[
    str | None,
    Option(
        "--detector",
        metavar="NAME|PATH",
        help="What to start from: a torchvision name, a checkpoint, a model folder, `backbone` or `scratch`.",
    ),
]


def detector(
    source: options.Source,
    output: options.Output,
    images: options.Images = None,
    recipe: options.RecipeName = "coco",
    assignments: options.Assignments = None,
    start: StartName = None,
    limit: options.Limit = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Fine-tune Mask R-CNN on labelled images.

    The same command again resumes from the last checkpoint.

    Example: lsegment train detector train/instances.json --output models/detector
    """
    from lsegment.detectors.maskrcnn import MODEL_KIND
    from lsegment.pipeline.recipe import load_recipe
    from lsegment.pipeline.train_detector import DetectorJob
    from lsegment.report.folders import ensure_report
    from lsegment.storage.models import ModelFolder

    flags = {"dataset.images": images, "detector_training.start": start}
    job = DetectorJob(source, output, load_recipe(recipe, assignments or (), flags), limit, overwrite)
    if not job.workspace.is_complete:
        from lsegment.distributed.train_detector import train_detector

        with watching() as watcher:
            train_detector(job, watcher)
    manifest = ModelFolder.open(job.workspace.path, MODEL_KIND).manifest
    show_table(
        "Loss on {training:,} training and {validation:,} validation images".format(**manifest["counts"]),
        ["epoch", "training", "validation"],
        ([row["epoch"], f"{row['training']:.3f}", f"{row['validation']:.3f}"] for row in manifest["history"]),
    )
    say(
        "",
        *manifest["notes"],
        f"Epoch {manifest['best_epoch']}'s model is in {job.workspace.path}; give it to `segment` with --detector.",
        ensure_report(job.workspace.path),
    )
