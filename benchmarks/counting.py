"""From rendering to the tables of chapter 3: counting accuracy on plain, enlarged and rotated test scenes.

    python benchmarks/counting.py FOLDER [--seed N] [--scenes N] [--train]

Every selector is tuned on the validation scenes. `--train` trains the three models in place of the shipped
ones. Each step resumes, so the same command again goes on where it stopped.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from commands import lsegment, print_table
from scipy.stats import binomtest

from lsegment.pipeline.detect import Detect
from lsegment.pipeline.plan import make_plan, open_source
from lsegment.pipeline.recipe import load_recipe
from lsegment.pipeline.select import Gather
from lsegment.pipeline.stage import Item
from lsegment.pipeline.tuning.cases import make_cases, thing_counts

SETS = {"plain": "test", "enlarged": "enlarged", "rotated": "rotated"}
SUPPRESSIONS = ("nms", "soft-nms", "diou-nms")
OBJECTIVES = ("count", "labels")


def tune(scenes: Path, output: Path, sets: list[str]) -> dict:
    """The best settings of the selector and of the baseline, by name."""
    search = ["tune.objective=labels", "tune.report_share=0.02", "tune.trials=60"]
    lsegment(
        "tune", scenes / "val/instances.json", "--recipe", "shapes", "--output", output, sets=sets + search
    )
    results = json.loads((output / "summary.json").read_text())["results"]
    return {name: result["settings"] for name, result in results.items()}


def suppression_rows(source: Path, shared: list[str], tuned: dict) -> dict[str, np.ndarray]:
    """(scenes, 2) verdicts for each row, from the cached candidates."""
    recipe = load_recipe("shapes", [*shared, "selector=nms", "baseline=nms"])
    dataset, index = open_source(str(source), recipe)
    plan = make_plan(dataset, index, recipe)
    items = Gather(plan, plan.selector())(Detect(plan, keep_data=False)(list(map(Item, index.records(None)))))
    cases, rows = list(make_cases(plan, items).values()), {}
    for name in SUPPRESSIONS:
        selector = plan.selector(load_recipe("shapes", [f"selector={name}"]).selector)
        for case in cases:
            case.judged[name] = case.judged["nms"]
        for title, changes in ((f"`{name}` at 0.5", {}), (f"`{name}`, tuned", tuned[name])):
            verdicts = [
                [thing_counts([case], selector, changes, plan.categories, each)[0, 0] for each in OBJECTIVES]
                for case in cases
            ]
            rows[title] = np.array(verdicts, dtype=bool)
    return rows


def share(right: np.ndarray) -> str:
    low, high = binomtest(int(right.sum()), len(right)).proportion_ci(method="wilson")
    return f"{right.mean():.4f} [{low:.3f}, {high:.3f}]"


def main(folder: Path, seed: int, scenes: int, train: bool) -> None:
    data, shared = folder / "scenes", [f"cache_dir={folder / 'cache'}"]
    splits = ["train"] * train + ["val", *SETS.values()]
    lsegment("render", "--output", data, sets=[f"seed={seed}", f"scenes.test={scenes}", f"splits={splits}"])
    own = {"dsa": ["selector=dsa"], "pop": ["selector=pop"]}
    if train:
        pairs = [data / "train/instances.json", "--recipe", "shapes", "--output"]
        lsegment("train", "detector", *pairs, folder / "detector")
        shared.append(f"detector.model={folder / 'detector'}")
        for name, kind in (("dsa", "decoder"), ("pop", "pop")):
            lsegment("train", "generative", *pairs, folder / kind, sets=[f"generative.kinds=[{kind}]"])
            own[name].append(f"selector.model={folder / kind}")

    tuned = {}
    for k, sets in enumerate([own["dsa"], own["pop"], ["selector=diou-nms"]]):
        tuned |= tune(data, folder / f"sweep-{k}", [*shared, *sets, f"baseline={SUPPRESSIONS[k]}"])

    verdicts, amodal = {}, {}
    for title, split in SETS.items():
        source, learned = data / split / "instances.json", {}
        for name, sets in own.items():
            run, best = (
                folder / f"{name}-{split}",
                [f"selector.{k}={json.dumps(v)}" for k, v in tuned[name].items()],
            )
            lsegment("segment", source, "--recipe", "shapes", "--output", run, sets=shared + sets + best)
            table = pq.read_table(run / "images").sort_by("image_id")
            learned[f"`{name}`"] = np.column_stack([table[f"{each}_right"] for each in OBJECTIVES])
        amodal[title] = json.loads((folder / f"dsa-{split}/run.json").read_text())["amodal"]
        verdicts[title] = suppression_rows(source, shared, tuned) | dict(reversed(learned.items()))

    names = list(verdicts["plain"])
    for k, corner in reversed(list(enumerate(("count right", "count and labels right")))):
        print_table(
            [corner, *SETS], [[name, *(share(verdicts[s][name][:, k]) for s in SETS)] for name in names]
        )
    rows = []
    for title, of_set in verdicts.items():
        ours, best = of_set["`dsa`"][:, 1], max(names[:-1], key=lambda name: of_set[name][:, 1].sum())
        theirs, order = of_set[best][:, 1], amodal[title]["order"]
        won, lost = int((ours & ~theirs).sum()), int((theirs & ~ours).sum())
        chance = binomtest(won, won + lost).pvalue if won + lost else 1
        errors = [(~ours).sum(), f"{(~theirs).sum()} ({best})", f"{chance:.0e}"]
        masks = [f"{amodal[title]['iou']:.3f}", "{accuracy:.3f} ({standard_error:.4f})".format(**order)]
        rows.append([title, *errors, *masks])
    header = ["", "DSA's errors", "fewest of the others", "McNemar's p", "amodal IoU", "order right (s.e.)"]
    print_table(header, rows)
    for name, settings in tuned.items():
        print(f"{name}:", ", ".join(f"{key} {value:.3g}" for key, value in settings.items()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda text: Path(text).absolute())
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scenes", type=int, default=2000)
    parser.add_argument("--train", action="store_true")
    main(**vars(parser.parse_args()))
