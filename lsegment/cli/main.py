"""The `lsegment` command. Commands import what they need when they run, so that help and refusals are quick."""

import atexit
import gc
import sys
from collections.abc import Sequence
from typing import Any

import typer

from lsegment.cli import (
    compare,
    demo,
    evaluate,
    export,
    housekeeping,
    render,
    report,
    segment,
    train_detector,
    train_generative,
    train_selector,
    tune,
)
from lsegment.cli.console import say
from lsegment.errors import InputError, RunError, describe

_PLAIN: dict[str, Any] = {
    "no_args_is_help": True,
    "rich_markup_mode": None,
    "add_completion": False,
    "pretty_exceptions_enable": False,
}

app = typer.Typer(help="Panoptic segmentation: keep the candidates that best explain the image.", **_PLAIN)
train = typer.Typer(help="Train a model on labelled images, with Ray Train.", **_PLAIN)
app.command()(demo.demo)
app.command()(segment.segment)
app.add_typer(train, name="train")
train.command()(train_generative.generative)
train.command()(train_selector.selector)
train.command()(train_detector.detector)
app.command()(tune.tune)
app.command()(evaluate.evaluate)
app.command()(compare.compare)
app.command()(report.report)
app.command()(export.export)
app.command()(render.render)
app.command()(housekeeping.promote)
app.command()(housekeeping.prune)


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits with 0 when done, 1 if the run failed, and 2 for a wrong call or unusable input."""
    sys.path.append("")  # A user's own detector or selector may lie in the working folder.
    atexit.register(gc.freeze)  # Spares the exit a second of collecting what torch and Ray made.
    try:
        app(arguments, prog_name="lsegment")
    except (InputError, RunError, OSError) as error:
        say(f"error: {describe(error)}", stderr=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
