"""Things PQ in the layout of the thesis's Tables 5.3 and 5.4: two orders, four size floors.

    python benchmarks/thesis_tables.py TRUTH.json [KEY=VALUE ...]

The assignments are those of `--set`, such as detections=FILE. `recipe=NAME` names the recipe.
"""

import sys
import tempfile

import pyarrow.parquet as pq

from lsegment.evaluation.pq import FLOORS
from lsegment.pipeline.job import SegmentJob
from lsegment.pipeline.recipe import load_recipe

ROWS = {
    "keep all above 0.1": ["selector.name=heuristic", "selector.min_score=0.1", "selector.overlap=1"],
    "`heuristic`": ["selector.name=heuristic"],
    "`dsam`": ["selector.name=dsam"],
    "`mpps`": ["selector.name=mpps"],
}


def main(truth: str, *given: str) -> None:
    recipe = next((each.removeprefix("recipe=") for each in given if each.startswith("recipe=")), "coco")
    assignments = [each for each in given if not each.startswith("recipe=")]
    own = load_recipe(recipe, assignments).selector
    model = [f"selector.model={own.model}"] if own.name in ("mpps", "dsam") else []
    print("| order | selection |", *(f"≥ {floor} px |" for floor in FLOORS))
    print("|---" * (2 + len(FLOORS)) + "|")
    for order in ("score", "occlusion"):
        for name, row in ROWS.items():
            shared = [each for each in assignments if not each.startswith("selector.")]
            settings = [
                *shared,
                *row,
                *(model if "heuristic" not in row[0] else []),
                f"selector.order={order}",
            ]
            with tempfile.TemporaryDirectory() as output:
                SegmentJob(truth, output, load_recipe(recipe, settings)).run()
                things = pq.read_table(f"{output}/pq.parquet", filters=[("name", "==", "Things")])
            print(
                f"| {order} | {name} |",
                *(f"{100 * value:.1f} |" for value in things["pq"].to_pylist()),
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
