"""`lsegment train generative`."""

from typing import Any

from lsegment.cli import options
from lsegment.cli.console import say, show_table, watching


def generative(
    source: options.Source,
    output: options.Output,
    images: options.Images = None,
    recipe: options.RecipeName = "coco",
    assignments: options.Assignments = None,
    limit: options.Limit = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Train the pixel models of MPPS (GLF) and DSAM (a VAE) on labelled images.

    With generative.kinds=[decoder], as in the shapes recipe, it trains DSA's decoder; with [pop], POP's templates.
    The same command again resumes from the last checkpoint.

    Example: lsegment train generative train/panoptic.json --output models/pixels
    """
    from lsegment.pipeline.backlog import input_digest
    from lsegment.pipeline.crops import CutFrames
    from lsegment.pipeline.plan import open_source, require_truth
    from lsegment.pipeline.stage import Item
    from lsegment.report.folders import ensure_report
    from lsegment.storage.models import ModelFolder
    from lsegment.storage.workspace import Workspace

    resolved = options.recipe_from(recipe, assignments, images)
    dataset, index = open_source(source, resolved, training=True)
    categories = require_truth(dataset, "training")
    settings = resolved.generative.model_dump(mode="json", exclude={"checkpoint_seconds", "workers"})
    call = [input_digest(dataset, index, limit), categories.to_coco(), settings, resolved.seed]
    workspace = Workspace.open(output, "train generative", call, overwrite)
    if resolved.generative.kinds == ("pop",):
        from lsegment.cli.train_pop import train_pop

        train_pop(dataset, index, limit, resolved, workspace)
        return say(ensure_report(workspace.path))
    items = map(Item, index.records(limit))
    if not workspace.is_complete and resolved.generative.kinds == ("decoder",):
        cut = CutFrames(dataset, categories.things, resolved.generative)
        from lsegment.distributed.train_decoder import train_decoder

        with watching() as watcher:
            train_decoder(cut, items, resolved, workspace, watcher)
    elif not workspace.is_complete:
        from lsegment.distributed.train_generative import train_generative

        with watching() as watcher:
            train_generative(dataset, items, index.count(limit), resolved, workspace, watcher)
    manifest = ModelFolder.open(workspace.path, "generative").manifest
    if "decoder" in manifest["weights"]:
        say(
            "Negative ELBO: {training:,.1f}; on validation, {validation:,.1f}.".format(
                **manifest["history"][-1]
            )
        )
    for kind, tables in manifest.get("tables", {}).items():
        _show_tables({"glf": "GLF objective", "vae": "VAE ELBO"}[kind], tables)
    say("", *manifest["notes"], f"The model is in {workspace.path}; give it to `segment` with --model.")
    say(ensure_report(workspace.path))


def _show_tables(objective: str, tables: dict[str, Any]) -> None:
    def figures(row: dict[str, float]) -> list[str]:
        return [f"{value:,}" if isinstance(value, int) else f"{value:,.1f}" for value in row.values()]

    for title, corner, table in (
        (f"{objective} and its parts, on validation crops", "class", tables["parts"]),
        (f"{objective} under each label (rows) for crops of each class (columns)", "label", tables["labels"]),
    ):
        show_table(
            title,
            [corner, *next(iter(table.values()))],
            ([name, *figures(row)] for name, row in table.items()),
        )
