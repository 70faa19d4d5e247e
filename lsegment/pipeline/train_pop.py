"""`train generative` for POP: find a few whole objects of each class, and learn their templates."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from lsegment.datasets.base import Dataset
from lsegment.datasets.index import Index, Record
from lsegment.errors import InputError, describe
from lsegment.generative.pop.edges import brightness
from lsegment.generative.pop.learning import Example, learn_class
from lsegment.generative.pop.model import PopModel
from lsegment.generative.settings import GenerativeSettings
from lsegment.pipeline.detect import Photo
from lsegment.pipeline.plan import require_amodal, require_truth
from lsegment.pipeline.recipe import Recipe
from lsegment.pipeline.stage import require_mostly_usable, skipped_note
from lsegment.storage.models import ModelFolder
from lsegment.storage.workspace import Workspace
from lsegment.structures import Categories, Mask
from lsegment.watcher import Watcher

IN_VIEW = 0.99
"""The share of an example that must be visible. Masks drawn as polygons never agree to the pixel."""


@dataclass
class Examples:
    by_category: dict[int, list[Example]]
    digests: set[str] = field(default_factory=set)
    errors: list[str] = field(default_factory=list)


def is_whole(visible: Mask, whole: Mask, min_side: int) -> bool:
    """Neither hidden, nor cut by the image's border, nor too small."""
    (x0, y0, x1, y1), (height, width) = whole.extent, whole.size
    inside = x0 > 0 and y0 > 0 and x1 < width and y1 < height
    return inside and max(x1 - x0, y1 - y0) >= min_side and visible.area >= IN_VIEW * whole.area


def collect_examples(dataset: Dataset, records: Iterable[Record], settings: GenerativeSettings) -> Examples:
    """The first whole objects of each class. Reading stops when every class has enough."""
    require_amodal(dataset, "POP's training")
    found = Examples({category.id: [] for category in require_truth(dataset, "training").things})
    usable, enough = 0, settings.pop.examples
    for record in records:
        try:
            photo = Photo(dataset, record)
            truth = dataset.amodal(record, photo.size)
            for category, visible, whole in zip(truth.category_ids, truth.visible, truth.whole, strict=True):
                own = found.by_category[category]
                if len(own) < enough and is_whole(visible, whole, settings.min_side):
                    own.append(Example.cut(brightness(photo.pixels), whole, settings.pop))
                    found.digests.add(photo.digest)
            usable += 1
        except InputError as error:
            found.errors.append(describe(error))
        if all(len(own) == enough for own in found.by_category.values()):
            break
    require_mostly_usable(usable, found.errors)
    if not found.digests:
        raise InputError(
            f"{dataset.path}: has no object that is wholly in view and at least generative.min_side "
            f"({settings.min_side}) pixels long, which POP learns from"
        )
    return found


def train_pop(
    dataset: Dataset, index: Index, limit: int | None, recipe: Recipe, workspace: Workspace, watcher: Watcher
) -> None:
    """A class with no example is left out of the model."""
    settings, things = recipe.generative.pop, require_truth(dataset, "training").things
    watcher.progress("finding examples")
    found = collect_examples(dataset, index.records(limit), recipe.generative)
    learned = Categories(category for category in things if found.by_category[category.id])
    with workspace.working() as claim:
        models = []
        for label, category in enumerate(learned):
            watcher.progress("learning templates", label, len(learned))
            models.append(learn_class(found.by_category[category.id], label, settings, recipe.seed))
        counts = {category.name: len(found.by_category[category.id]) for category in things}
        about = {
            "pop": settings.model_dump(mode="json"),
            "categories": learned.to_coco(),
            "examples": [counts[category.name] for category in learned],
            "subclasses": [len(model) for model in models],
            "images": sorted(found.digests),
            "notes": [*skipped_note(found.errors), *_scarcity_notes(counts, settings.examples)],
        }
        claim.check()
        ModelFolder.write(workspace.path, "generative", about, {"pop": PopModel.join(models).to_arrays()})


def _scarcity_notes(counts: dict[str, int], wanted: int) -> list[str]:
    absent = [name for name, count in counts.items() if not count]
    scarce = [name for name, count in counts.items() if 0 < count < wanted]
    return [
        f"{len(names)} of the classes, such as {names[0]}, have {lack}."
        for names, lack in (
            (absent, "no object wholly in view, and are left out"),
            (scarce, f"fewer than {wanted} objects wholly in view"),
        )
        if names
    ]
