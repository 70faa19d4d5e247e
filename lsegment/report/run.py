"""What a run's page says."""

from contextlib import suppress
from datetime import datetime
from typing import Any

from lsegment.errors import InputError
from lsegment.pipeline.job import SegmentJob
from lsegment.report.gallery import SHOWN, Gallery
from lsegment.report.quality import Quality
from lsegment.report.survey import STAGES, Survey
from lsegment.selection.registry import selector_class
from lsegment.storage.runs import RunFolder
from lsegment.structures import Categories

_MEANINGS = {
    "area": "pixels in the detector's mask",
    "visible_area": "its pixels in the result",
    "occlusion": "higher is nearer the camera",
    "occlusion_order": "its place from front to back",
}


def describe_run(run: RunFolder, photos: bool, job: SegmentJob | None) -> dict[str, Any]:
    manifest: dict[str, Any] = {"baseline": None, "counting": None, "amodal": None} | run.complete_manifest()
    categories, recipe = Categories.from_coco(manifest["categories"]), manifest["recipe"]
    survey = Survey(run, categories, bool(manifest["baseline"]), SHOWN)
    gallery = Gallery(run, manifest, survey, photos, job)
    baseline = survey.baseline.total if survey.baseline else None
    started, finished = (datetime.fromisoformat(manifest[key]) for key in ("started", "finished"))
    meanings = dict(_MEANINGS)
    with suppress(InputError):  # A user's own selector need not be installed here.
        meanings |= selector_class(recipe["selector"]["name"]).term_meanings
    return {
        "run": manifest,
        "selector": recipe["selector"]["name"],
        "baseline": _baseline_name(recipe) if manifest["baseline"] else None,
        "finished": finished.strftime("%Y-%m-%d %H:%M UTC"),
        "seconds": (finished - started).total_seconds(),
        "notes": _notes(manifest),
        "missing": gallery.missing,
        "quality": Quality(categories, survey.own.total, baseline) if manifest["pq"] else None,
        "survey": survey,
        "stages": [stage for stage in STAGES if survey.seconds[stage]],
        "has_photos": any("photo" in image for image in gallery.images),
        "gallery": {"images": gallery.images, "rankings": gallery.rankings, "meanings": meanings},
    }


def _baseline_name(recipe: dict[str, Any]) -> str:
    name: str = recipe["baseline"]["name"]
    return "baseline" if name == recipe["selector"]["name"] else name


def _notes(manifest: dict[str, Any]) -> list[str]:
    counts = manifest["counts"]
    notes = [f"{n:,} of {counts['images']:,} images: {caveat}" for caveat, n in manifest["caveats"].items()]
    if counts["fitted_on"] and manifest["pq"]:
        notes.append(
            f"A model was fitted on {counts['fitted_on']:,} of these images, so this PQ flatters it."
        )
    return [*manifest["notes"], *notes]
