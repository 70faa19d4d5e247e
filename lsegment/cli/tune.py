"""`lsegment tune`."""

from typing import Any

from lsegment.cli import options
from lsegment.cli.compare import interval
from lsegment.cli.console import points, say, show_table, watching


def tune(
    source: options.Source,
    output: options.Output,
    images: options.Images = None,
    recipe: options.RecipeName = "coco",
    assignments: options.Assignments = None,
    detector: options.DetectorName = None,
    detections: options.DetectionsFile = None,
    selector: options.SelectorName = None,
    model: options.Model = None,
    limit: options.Limit = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Search a selector's settings on one part of the labelled images, and report on the rest.

    The recipe's baseline is tuned beside it on the same budget. The same command again resumes.

    Example: lsegment tune val/panoptic.json --output sweeps/first --set tune.trials=200
    """
    from lsegment.pipeline.tuning.sweep import Sweep
    from lsegment.report.folders import ensure_report
    from lsegment.storage.files import read_json

    resolved = options.recipe_from(recipe, assignments, images, detector, detections, selector, model)
    sweep = Sweep(source, output, resolved, limit, overwrite)
    if not sweep.workspace.is_complete:
        from lsegment.distributed.tune import run_sweep

        with watching() as watcher:
            run_sweep(sweep, watcher)
    _summarise(read_json(sweep.workspace.file("summary.json")))
    own = " --detections FILE" if resolved.detections else ""
    say(
        f"Use the best settings with: lsegment segment SOURCE --recipe {sweep.workspace.file('recipe.yaml')}{own}",
        ensure_report(sweep.workspace.path),
    )


def _summarise(summary: dict[str, Any]) -> None:
    from lsegment.evaluation.bootstrap import Difference
    from lsegment.pipeline.tuning.settings import OBJECTIVES

    images, name = summary["images"], summary["selector"]
    say(
        f"{summary['trials']} trials on {images['tune']:,} images; {images['report']:,} others are reported on."
    )
    if summary["groups"] < sum(images.values()):
        say(f"The file names form {summary['groups']:,} groups, and no group is in both parts.")
    if images["fitted"]:
        say(f"{images['fitted']:,} images were left out: a model was fitted on them, or on their group.")
    say(*summary["notes"])
    rows = (
        [each, *(points(result[key]) for key in ("tune_score", "report_score", "untuned_report_score"))]
        for each, result in summary["results"].items()
    )
    show_table(
        OBJECTIVES[summary["objective"]], ["", "tuning part", "report part", "report part, untuned"], rows
    )
    say("")
    for each, result in summary["results"].items():
        shown = (
            f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value}"
            for key, value in result["settings"].items()
        )
        say(f"Best {each}: {', '.join(shown)}")
    if name != (baseline := summary["baseline"]):
        gain = Difference(**summary["against_baseline"])
        say(
            f"{name} against the tuned {baseline}: {points(gain.change, signed=True)} (95%: {interval(gain)})"
        )
