"""`lsegment evaluate`."""

import json
from typing import Annotated

from typer import Argument, Option

from lsegment.cli.console import points, say, show_pq, show_table


def evaluate(
    prediction: Annotated[
        str, Argument(help="A COCO panoptic file; its PNGs are in the folder named like it.")
    ],
    truth: Annotated[str, Argument(help="Another.")],
    as_json: Annotated[
        bool, Option("--json", help="Print one object, shaped like panopticapi's result.")
    ] = False,
    sizes: Annotated[
        bool, Option("--sizes", help="Also give things PQ at each size floor. It is slower.")
    ] = False,
) -> None:
    """Score one COCO panoptic file against another.

    Example: lsegment evaluate runs/first/panoptic.json val/panoptic.json
    """
    from lsegment.evaluation.plain_files import plain_counts
    from lsegment.evaluation.pq import FLOORS, summarise

    if plain := None if sizes else plain_counts(prediction, truth):
        summaries = [summarise(*plain)]
    else:
        from lsegment.evaluation.panoptic_files import evaluate_files

        result = evaluate_files(prediction, truth)
        summaries = [summarise(counts, result.categories) for counts in result.counts]
        say(*result.notes, stderr=as_json)
    if as_json:
        print(json.dumps(summaries[0]))
        return
    show_pq(summaries[0])
    if sizes:
        by_size = ["Things PQ", *(points(summary["Things"]["pq"]) for summary in summaries)]
        show_table("", ["pixels", *(f">= {floor}" for floor in FLOORS)], [by_size])
