"""`lsegment render`."""

from typing import Annotated

from typer import Option

from lsegment.cli import options
from lsegment.cli.console import say, watching


def render(
    output: options.Output,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="seed=N, splits=[test, street-test] or scenes.test=N."),
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Draw synthetic scenes of ten shapes, with visible and amodal masks and depth.

    The splits are train, val, test, rotated and enlarged, and on request street-train, street-val and street-test.
    The same command again finishes an interrupted run.

    Example: lsegment render --output scenes --set seed=1 --set splits=[test]
    """
    from lsegment.datasets.scenes.settings import RenderSettings
    from lsegment.pipeline.overrides import settings_from
    from lsegment.pipeline.render import ANNOTATIONS, RenderJob

    job = RenderJob(output, settings_from(RenderSettings, assignments or ()), overwrite)
    if not job.is_done:
        from lsegment.distributed.render import on_ray

        with watching() as watcher:
            job.run(on_ray, watcher)
    say(
        *(
            f"{count:,} scenes: {job.workspace.file(split, ANNOTATIONS)}"
            for split, count in job.counts.items()
        )
    )
