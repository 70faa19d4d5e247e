"""`lsegment train generative` with `generative.kinds=[pop]`."""

from lsegment.cli.console import say, show_table, watching
from lsegment.datasets.base import Dataset
from lsegment.datasets.index import Index
from lsegment.pipeline import train_pop as training
from lsegment.pipeline.recipe import Recipe
from lsegment.storage.models import ModelFolder
from lsegment.storage.workspace import Workspace


def train_pop(
    dataset: Dataset, index: Index, limit: int | None, recipe: Recipe, workspace: Workspace
) -> None:
    if not workspace.is_complete:
        with watching() as watcher:
            training.train_pop(dataset, index, limit, recipe, workspace, watcher)
    manifest = ModelFolder.open(workspace.path, "generative").manifest
    names = [category["name"] for category in manifest["categories"]]
    rows = zip(names, manifest["examples"], manifest["subclasses"], strict=True)
    show_table("POP templates", ["class", "examples", "subclasses"], rows)
    say("", *manifest["notes"], f"The model is in {workspace.path}; give it to `segment` with --model.")
