"""The arguments that several commands share, and the recipe that they add up to."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from lsegment.errors import InputError

if TYPE_CHECKING:
    from lsegment.pipeline.recipe import Recipe

Source = Annotated[str, Argument(help="An image, a folder of images or an annotation file; local or s3://.")]
Output = Annotated[str, Option("--output", metavar="DIR", help="The folder to write; local or s3://.")]
Images = Annotated[
    str | None, Option(metavar="DIR", help="An annotation file's images; by default images/ beside it.")
]
RecipeName = Annotated[
    str, Option("--recipe", metavar="NAME|FILE", help="coco, kins, shapes, street or a YAML file.")
]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Override one recipe key, such as device=cpu."),
]
DetectorName = Annotated[
    str | None,
    Option(
        "--detector", metavar="NAME|PATH", help="A hub or torchvision name, a checkpoint, or module:Class."
    ),
]
DetectionsFile = Annotated[
    str | None,
    Option("--detections", metavar="FILE", help="A COCO results file to use instead of a detector."),
]
SelectorName = Annotated[
    str | None,
    Option(
        "--selector",
        metavar="NAME",
        help="posterior, mpps, dsam, dsa, pop, heuristic, nms, soft-nms, diou-nms or module:Class.",
    ),
]
Model = Annotated[
    str | None, Option("--model", metavar="DIR", help="The selector's model, from `lsegment train`.")
]
Limit = Annotated[int | None, Option(min=1, metavar="N", help="Take only the first N images.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace what another call left in the output folder.")
]


def recipe_from(
    recipe: str,
    assignments: list[str] | None,
    images: str | None = None,
    detector: str | None = None,
    detections: str | None = None,
    selector: str | None = None,
    model: str | None = None,
) -> "Recipe":
    from lsegment.detectors.plan import settings_for
    from lsegment.pipeline.recipe import load_recipe

    if detector and detections:
        raise InputError("give --detector or --detections, not both")
    flags = {
        "dataset.images": images,
        "detections": detections,
        "selector.name": selector,
        "selector.model": model,
    }
    loaded = load_recipe(recipe, assignments or (), flags)
    if detector:
        return loaded.model_copy(
            update={"detector": settings_for(detector, loaded.detector), "detections": None}
        )
    return loaded
