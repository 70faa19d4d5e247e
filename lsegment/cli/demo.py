"""`lsegment demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from lsegment.cli.console import say
from lsegment.cli.segment import carry_out
from lsegment.errors import InputError

SCENES = Path(__file__).parents[1] / "demo_scenes" / "instances.json"
"""From `lsegment render --set seed=2024 --set splits=[test] --set scenes.test=48`, less the depth files."""
NOTE = "These are the demo's scenes. No model was fitted or tuned on them."
"""It also marks a run as one that a later demo may replace."""


def demo(
    output: Annotated[str, Option("--output", metavar="DIR", help="The folder to write.")] = "runs/demo",
) -> None:
    """Count the shapes in 48 bundled scenes with DSA, beside NMS. It needs no network and no OpenGL.

    Example: lsegment demo --output runs/demo
    """
    from lsegment.pipeline.job import SegmentJob
    from lsegment.pipeline.recipe import load_recipe
    from lsegment.storage import files
    from lsegment.storage.runs import RunFolder

    earlier = RunFolder(files.absolute(output)).manifest()
    if earlier and NOTE not in earlier["notes"]:
        raise InputError(f"{output}: holds a run that is not the demo's; choose another --output")
    job = SegmentJob(str(SCENES), output, load_recipe("shapes"), overwrite=True)
    job.notes.append(NOTE)
    say("Finding five to seven overlapping shapes in each scene, by how well they redraw it.")
    carry_out(job, photos=True)
