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

KEEP_ALL = {"keep all above 0.1": ["selector.name=heuristic", "selector.min_score=0.1", "selector.overlap=1"]}


def print_tables(truth: str, recipe: str, shared: list[str], rows: dict[str, list[str]]) -> None:
    """A row that sets its own order is given once, at the end."""
    print("| order | selection |", *(f"≥ {floor} px |" for floor in FLOORS))
    print("|---" * (2 + len(FLOORS)) + "|")
    for order in ("score", "occlusion", "its own"):
        for name, row in rows.items():
            if any(each.startswith("selector.order=") for each in row) != (order == "its own"):
                continue
            with tempfile.TemporaryDirectory() as output:
                SegmentJob(
                    truth, output, load_recipe(recipe, [*shared, f"selector.order={order}", *row])
                ).run()
                things = pq.read_table(f"{output}/pq.parquet", filters=[("name", "==", "Things")])
            print(
                f"| {order} | {name} |", *(f"{100 * pq:.1f} |" for pq in things["pq"].to_pylist()), flush=True
            )


def main(truth: str, *given: str) -> None:
    recipe = next((each.removeprefix("recipe=") for each in given if each.startswith("recipe=")), "coco")
    assignments = [each for each in given if not each.startswith("recipe=")]
    own = load_recipe(recipe, assignments).selector
    model = [f"selector.model={own.model}"] if own.name in ("mpps", "dsam") else []
    rows = KEEP_ALL | {"`heuristic`": ["selector.name=heuristic"]}
    rows |= {f"`{name}`": [f"selector.name={name}", *model] for name in ("dsam", "mpps")}
    print_tables(truth, recipe, [each for each in assignments if not each.startswith("selector.")], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
