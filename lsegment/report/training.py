"""What a model's page says: its curves, and pictures of what it draws."""

from collections import defaultdict
from typing import Any

from lsegment.datasets.base import Dataset
from lsegment.datasets.images import decode_image
from lsegment.datasets.index import Index
from lsegment.errors import InputError, describe
from lsegment.report.charts import Axis, Chart, is_number
from lsegment.report.page import figure, picture
from lsegment.storage import files
from lsegment.storage.models import MANIFEST, ModelFolder

SHEET = "sheet.png"
SHEET_SIDE = 1600
_PIXEL_KINDS = ("glf", "vae")
_SHOWN_APART = ("history", "images", "tables", "categories", "notes")


def describe_training(path: str, photos: bool, examples: tuple[Dataset, Index] | None) -> dict[str, Any]:
    folder = ModelFolder.open(path, files.read_json(files.join(path, MANIFEST))["kind"])
    manifest, missing = folder.manifest, []
    stages = defaultdict(list)
    for row in manifest.get("history", ()):
        stages[row.get("stage") or "Loss"].append(row)

    sheet = None
    if files.exists(sheet_path := files.join(path, SHEET)):
        try:
            sheet = picture(decode_image(files.read_bytes(sheet_path), sheet_path), SHEET_SIDE, "png")
        except InputError as error:
            missing.append(f"No sheet of shapes: {describe(error)}.")
    kinds, crops = [kind for kind in _PIXEL_KINDS if kind in manifest["weights"]], []
    if kinds and photos and examples:
        from lsegment.report.sheet import reconstructed_crops

        crops = reconstructed_crops(folder, kinds, *examples)
    elif kinds and photos:
        missing.append("No reconstructions: a model does not record its source; name one with --source.")
    return {
        "model": manifest,
        "about": {key: value for key, value in manifest.items() if key not in _SHOWN_APART},
        "curves": [_curve(name, rows) for name, rows in stages.items()],
        "sheet": sheet,
        "kinds": kinds,
        "crops": crops,
        "missing": missing,
    }


def _curve(name: str, rows: list[dict[str, Any]]) -> Chart:
    unit = "epoch" if "epoch" in rows[0] else "step"
    training, validation = (
        [(row[unit], row[key]) for row in rows if is_number(row.get(key))]
        for key in ("training", "validation")
    )
    epochs = Axis.over((row[unit] for row in rows), whole=True)
    chart = Chart(name, epochs, Axis.over(value for _, value in training + validation), unit)
    chart.add("line", "other", training)
    chart.add("line", "own", validation)
    if len(training) > 1 and validation:
        rises = training[-1][1] > training[0][1]  # Some trainers raise a likelihood, and others lower a loss.
        epoch, best = (max if rises else min)(validation, key=lambda pair: pair[1])
        chart.add("ring", "best", [(epoch, best)])
        chart.caption = f"{'highest' if rises else 'lowest'} {figure(best)}, at epoch {epoch}"
    return chart
