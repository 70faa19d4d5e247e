"""`lsegment compare`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from lsegment.cli.console import points, show_table

if TYPE_CHECKING:
    from lsegment.evaluation.bootstrap import Difference


def compare(
    run_a: Annotated[str, Argument(help="A complete run with truth, or a `latest` pointer.")],
    run_b: Annotated[str, Argument(help="Another, over the same images and truth.")],
) -> None:
    """Show two runs' PQ by class, with paired 95% intervals, and the images that changed most.

    Example: lsegment compare runs/heuristic runs/posterior
    """
    from lsegment.evaluation.comparison import compare_runs
    from lsegment.storage.latest import run_or_pointer

    result = compare_runs(run_or_pointer(run_a), run_or_pointer(run_b))
    _show("PQ by class", result.classes)
    if result.changed_most:
        changes = ([c.file_name, points(c.first), points(c.second)] for c in result.changed_most)
        show_table("The images whose things changed most", ["image", "A", "B"], changes)
    _show(f"PQ over {result.images:,} images (A: {run_a}, B: {run_b})", result.groups.items())


def interval(difference: "Difference") -> str:
    return f"{points(difference.low, signed=True)} to {points(difference.high, signed=True)}"


def _show(title: str, differences: Iterable[tuple[str, "Difference"]]) -> None:
    rows = (
        [name, points(d.first), points(d.second), points(d.change, signed=True), interval(d)]
        for name, d in differences
    )
    show_table(title, ["", "A", "B", "B - A", "95% interval"], rows)
