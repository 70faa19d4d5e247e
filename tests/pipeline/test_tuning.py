import json
import re
import signal
import subprocess
import time

import numpy as np
import pyarrow.parquet as pq
import pytest

from lsegment.errors import InputError
from lsegment.evaluation.pq import mean_pq, unpack_counts
from lsegment.pipeline.detect import Detect
from lsegment.pipeline.job import SegmentJob
from lsegment.pipeline.recipe import load_recipe
from lsegment.pipeline.select import Gather
from lsegment.pipeline.stage import Item
from lsegment.pipeline.tuning.cases import make_cases, thing_counts
from lsegment.pipeline.tuning.settings import TuneSettings
from lsegment.pipeline.tuning.split import group_names, split
from lsegment.pipeline.tuning.studies import Studies
from lsegment.pipeline.tuning.sweep import Sweep, best_trial
from lsegment.selection.registry import SELECTORS
from lsegment.structures import Categories
from tests.support import ROOT, as_shapes, command, lsegment, make_dataset, rows, segment, snapshot


def sweep_for(data, output, *assignments):
    recipe = load_recipe("coco", ["cache_dir=null", *assignments], {"detections": str(data.results)})
    return Sweep(str(data.truth), str(output), recipe, None, False)


@pytest.mark.parametrize("name", SELECTORS)
def test_a_trial_scores_what_segment_scores(name, data, tmp_path):
    if name in ("dsa", "pop"):
        as_shapes(data)
    sweep = sweep_for(data, tmp_path / "sweep", f"selector.name={name}")
    plan, studies = (
        sweep.plan,
        Studies(sweep.spaces, {n: s.settings.model_dump() for n, s in sweep.selectors.items()}, [], 0),
    )
    items = Gather(plan, sweep.selector)(Detect(plan, keep_data=True)(list(map(Item, sweep.index.records()))))
    cases = list(make_cases(plan, items).values())
    for number in range(3):
        for each, changes in studies.ask(str(number)).items():
            settings = [
                f"selector.name={each}",
                *(f"selector.{key}={json.dumps(value)}" for key, value in changes.items()),
            ]
            run = segment(data, tmp_path / f"{each}{number}", *settings)
            counts = thing_counts(cases, sweep.selectors[each], changes, plan.categories)
            assert mean_pq(counts) == pytest.approx(run["pq"]["Things"]["pq"], abs=1e-12)
            for objective in ("count", "labels"):
                counts = thing_counts(cases, sweep.selectors[each], changes, plan.categories, objective)
                assert mean_pq(counts) == pytest.approx(run["counting"][objective]["accuracy"])


def test_of_trials_that_tie_the_recipes_own_wins_or_else_the_middle_one():
    trials = [{"score": s, "penalty": p} for s, p in [(0.5, 1.0), (1.0, 50.0), (1.0, 10.0), (1.0, 20.0)]]
    assert (best_trial(trials), best_trial(trials[1:])) == (3, 0)


@pytest.mark.parametrize(
    ("names", "groups"),
    [
        (["a_001.jpg", "a_002.jpg", "b_001.jpg"], [0, 0, 1]),
        (["7/0001.png", "7/0002.png", "8/0001.png"], [0, 0, 1]),
        (["clip1_01.png", "clip1_02.png", "clip2_01.png"], [0, 0, 1]),
        (["x/x_01_19_left8bit.png", "x/x_01_20_left8bit.png", "x/x_02_19_left8bit.png"], [0, 0, 1]),
        (["000139.jpg", "000285.jpg", "000632.jpg"], [0, 1, 2]),
        (["cat.jpg", "dog.jpg", "cow.jpg"], [0, 1, 2]),
    ],
)
def test_frames_are_grouped_by_their_names(names, groups):
    found = group_names(names, None)
    assert [list(dict.fromkeys(found)).index(name) for name in found] == groups


def test_a_pattern_names_the_group_and_must_match():
    assert group_names(["a-x.png", "a-y.png"], re.compile(r"(\w)-")) == ["a", "a"]
    with pytest.raises(InputError, match=r"does not match the file name b\.png"):
        group_names(["a-x.png", "b.png"], re.compile(r"(\w)-"))


@pytest.mark.parametrize("seed", range(20))
def test_no_group_is_divided_and_none_that_the_model_saw_is_used(seed):
    rng = np.random.default_rng(seed)
    groups, fitted = rng.integers(0, 12, 60).astype(str).tolist(), (rng.random(60) < 0.05).tolist()
    parts = split(groups, fitted, TuneSettings(), seed)
    assert len(set(zip(groups, parts, strict=True))) == len(set(groups))
    assert {"tune", "report"} <= set(parts)
    assert all(part == "fitted" for part, seen in zip(parts, fitted, strict=True) if seen)


def test_a_sweep_with_nothing_to_report_on_is_refused():
    with pytest.raises(InputError, match="fitted on 2 of the 3 images"):
        split(["a", "b", "c"], [True, True, False], TuneSettings(), 0)


@pytest.mark.parametrize(
    ("space", "cause"),
    [
        ("{sigma: [1]}", "heuristic can search min_score, overlap, order"),
        ("{overlap: {low: 0.5, high: 3}}", "less than or equal to 1"),
        ("{overlap: {low: 0.5, high: 0.1}}", "a low below its high"),
        ("{order: [random]}", "got 'random'"),
    ],
)
def test_a_wrong_space_is_refused(space, cause, data, tmp_path):
    with pytest.raises(InputError, match=cause):
        sweep_for(data, tmp_path / "sweep", "selector.name=heuristic", f"tune.space={space}")


@pytest.mark.ray
def test_an_interrupted_sweep_resumes_and_its_recipe_reproduces_its_best_trial(tmp_path):
    data, out = make_dataset(tmp_path / "data", count=16), tmp_path / "sweep"
    call = ["tune", data.truth, "--detections", data.results, "--output", out, "--selector", "mpps"]
    call += [
        "--set",
        f"cache_dir={tmp_path}/cache",
        "--set",
        "tune.trials=150",
        "--set",
        "tune.space={order: [score]}",
    ]
    log, first = out / "checkpoints/trials.json", subprocess.Popen(command(*call), cwd=ROOT)
    while first.poll() is None and not log.exists():
        time.sleep(0.05)
    first.send_signal(signal.SIGINT)
    assert first.wait(120) != 0
    earlier = json.loads(log.read_text())
    resumed = lsegment(*call)
    assert resumed.returncode == 0 and f"Resuming after {len(earlier)} trials" in resumed.stderr
    assert "against the tuned heuristic" in resumed.stdout

    trials = pq.read_table(out / "trials.parquet").to_pylist()
    ours = [row for row in trials if row["selector"] == "mpps"]
    assert len(ours) == 150 == len(trials) - len(ours) and {row["order"] for row in ours} == {"score"}
    assert [row["sigma"] for row in ours[: len(earlier)]] == [trial["mpps"]["sigma"] for trial in earlier]

    recipe = load_recipe(str(out / "recipe.yaml"), flags={"detections": str(data.results)})
    manifest = SegmentJob(str(data.truth), str(tmp_path / "run"), recipe).run()
    assert manifest["counts"]["computed"] == {}
    categories = Categories.from_coco(manifest["categories"])
    part_of = {row["image_id"]: row["part"] for row in pq.read_table(out / "split.parquet").to_pylist()}
    counts = {part: np.zeros((4, len(categories), 4)) for part in ("tune", "report")}
    for row in rows(tmp_path / "run"):
        unpack_counts(row["pq_counts"], categories, counts[part_of[row["image_id"]]])
    best = json.loads((out / "summary.json").read_text())["results"]["mpps"]
    assert mean_pq(counts["tune"][0, categories.isthing]) == pytest.approx(
        max(row["score"] for row in ours), abs=1e-12
    )
    assert mean_pq(counts["report"][0, categories.isthing]) == pytest.approx(best["report_score"], abs=1e-12)

    before = snapshot(out)
    assert lsegment(*call).stdout == resumed.stdout and snapshot(out) == before
    assert lsegment(*call, "--set", "seed=1").returncode == 2
