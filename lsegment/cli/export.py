"""`lsegment export`."""

from typing import Annotated

from typer import Argument, Option

from lsegment.cli import options
from lsegment.cli.console import say, watching


def export(
    run: Annotated[str, Argument(help="A complete run, or a `latest` pointer; local or s3://.")],
    name: Annotated[
        str, Option("--format", metavar="NAME", help="coco, coco-results, yolo, semantic or overlays.")
    ],
    output: options.Output,
    source: Annotated[
        str | None, Option(metavar="PATH", help="For yolo and overlays: the run's source, if it has moved.")
    ] = None,
    images: options.Images = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a run's results in another tool's format.

    Example: lsegment export runs/first --format coco --output exports/first
    """
    from lsegment.export.job import ExportJob

    job = ExportJob(run, name, output, overwrite, source, images)
    result = job.workspace.file(job.format.file or job.format.folders[0])
    if job.is_done:
        say(f"{result} is already complete; --overwrite writes it again.")
        return
    with watching() as watcher:
        job.run(watcher)
    counts = job.manifest["counts"]
    say(f"Exported {counts['ok']:,} images and {counts['selected']:,} things: {result}")
    if counts["failed"]:
        say(f"Left out: {counts['failed']:,} that failed in the run.")
