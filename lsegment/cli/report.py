"""`lsegment report`."""

from typing import Annotated

from typer import Argument, Option

from lsegment.cli import options
from lsegment.cli.console import say
from lsegment.errors import InputError

Folder = Annotated[
    str, Argument(metavar="RUN", help="The output of `segment`, `train` or `tune`, or a `latest` pointer.")
]
Photos = Annotated[
    bool,
    Option("--photos", help="Embed source photos and reconstructions. Whoever can read the page sees them."),
]
Page = Annotated[
    str | None, Option("--output", metavar="FILE", help="Write this file, and not report.html in the folder.")
]
Examples = Annotated[
    str | None,
    Option(
        "--source", metavar="SOURCE", help="With --photos: labelled images for a pixel model to reconstruct."
    ),
]


def report(
    folder: Folder,
    photos: Photos = False,
    output: Page = None,
    source: Examples = None,
    images: options.Images = None,
) -> None:
    """Write one offline page about a run, a training or a sweep.

    Example: lsegment report runs/first --photos
    """
    from lsegment.datasets.base import DatasetSettings
    from lsegment.datasets.registry import open_dataset
    from lsegment.report.folders import write_report
    from lsegment.storage import files, models
    from lsegment.storage.latest import run_or_pointer

    path = files.absolute(folder)
    if files.exists(path) and not files.is_folder(path):
        path = run_or_pointer(path).path
    if output and not output.endswith((".html", ".htm")):
        raise InputError("--output names the page itself, such as report.html")
    if (source or images) and not (source and photos and files.exists(files.join(path, models.MANIFEST))):
        raise InputError("--source and its --images are for a model's folder, with --photos")
    examples = open_dataset(source, DatasetSettings(images=images)) if source else None
    written = write_report(path, photos, output, examples=examples)
    say(*written.missing, f"Report: {written.path}")
