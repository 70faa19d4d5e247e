"""Which page a folder gets, and when it is written."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lsegment.errors import InputError, RunError, describe, malformed
from lsegment.storage import files, models, runs

if TYPE_CHECKING:
    from lsegment.datasets.base import Dataset
    from lsegment.datasets.index import Index
    from lsegment.pipeline.job import SegmentJob

SWEEP_SUMMARY = "summary.json"
_HEAD_BYTES = 512
"""A page has its stamp within these."""


@dataclass(frozen=True)
class Report:
    path: str
    missing: list[str]
    """What the page could not show, and why."""


def write_report(
    folder: str,
    photos: bool = False,
    output: str | None = None,
    *,
    job: "SegmentJob | None" = None,
    examples: "tuple[Dataset, Index] | None" = None,
) -> Report:
    """Write the page of a run, a model or a sweep: `report.html` in its folder, unless `output` names a file.

    A run's `job` spares opening its source again. With `photos`, a pixel model reconstructs crops of `examples`.
    """
    from lsegment.report.page import render

    folder = files.absolute(folder)
    subject, stamp = _subject(folder), _stamp(folder, photos)
    with malformed(files.join(folder, subject)):
        template, content = _content(folder, subject, photos, job, examples)
        page = render(template, folder=folder, stamp=stamp, **content)
    path = files.absolute(output) if output else files.join(folder, runs.REPORT)
    files.write_bytes(path, page, durable=True)
    # No claim is held. A run removes the page after it changes its manifest, so this look closes the gap.
    if _stamp(folder, photos) != stamp:
        files.remove_file(path)
        raise RunError(f"{folder}: another run changed it just now; try again")
    return Report(path, content["missing"])


def ensure_report(
    folder: str,
    photos: bool = False,
    *,
    job: "SegmentJob | None" = None,
    examples: "tuple[Dataset, Index] | None" = None,
) -> str:
    """`write_report`, unless the folder's page is up to date. Never raises: returns a line for the summary."""
    try:
        folder = files.absolute(folder)
        if not _is_current(folder, photos):
            write_report(folder, photos, job=job, examples=examples)
    except Exception as error:
        return f"The report could not be written ({describe(error)}); `lsegment report` tries again."
    return f"Report: {files.join(folder, runs.REPORT)}"


def _subject(folder: str) -> str:
    """The file that is written last, and that changes whenever the folder's results do."""
    for name in (runs.MANIFEST, models.MANIFEST, SWEEP_SUMMARY):
        if files.exists(files.join(folder, name)):
            return name
    raise InputError(f"{folder}: not the finished output of `lsegment segment`, `train` or `tune`")


def _stamp(folder: str, photos: bool) -> str:
    return files.file_digest(files.join(folder, _subject(folder))) + "+photos" * photos


def _is_current(folder: str, photos: bool) -> bool:
    """A page with photos also serves a call that asks for none."""
    path = files.join(folder, runs.REPORT)
    if not files.exists(path):
        return False
    with files.reading(path) as page:
        return _stamp(folder, photos).encode() in page.read(_HEAD_BYTES)


def _content(
    folder: str,
    subject: str,
    photos: bool,
    job: "SegmentJob | None",
    examples: "tuple[Dataset, Index] | None",
) -> tuple[str, dict[str, Any]]:
    if subject == runs.MANIFEST:
        from lsegment.report.run import describe_run

        return "run.html", describe_run(runs.RunFolder(folder), photos, job)
    if subject == models.MANIFEST:
        from lsegment.report.training import describe_training

        return "training.html", describe_training(folder, photos, examples)
    from lsegment.report.tuning import describe_sweep

    return "tuning.html", describe_sweep(folder, files.read_json(files.join(folder, subject)))
